// Objects and their Gaussians on CUDA. A block paints a piece into its shared memory.
#pragma once

#include "ops/cuda/totals.cuh"
#include "ops/detection/canvas.h"

namespace lossops::cuda {

inline constexpr int kCanvasThreads = 256;
inline constexpr int kSlotThreads = 128;

inline int slot_blocks(const Boxes& boxes) {
  const auto blocks = ceil_div<int64_t>(boxes.heatmap.images * boxes.slots, kSlotThreads);
  return static_cast<int>(std::clamp<int64_t>(blocks, 1, 8 * multiprocessors()));
}

// For a kernel of `slot_blocks`: fills `objects`, and calls `visit(image, slot, Slot)`.
template <class Visit>
LOSSOPS_INLINE void read_slots(const Boxes& boxes, Object* objects, const char* op, Visit visit) {
  for (int64_t i = blockIdx.x * kSlotThreads + threadIdx.x; i < boxes.heatmap.images * boxes.slots;
       i += gridDim.x * kSlotThreads) {
    const int64_t image = i / boxes.slots;
    const Slot slot = read_slot<Cells>(boxes, image, i - image * boxes.slots, op);
    objects[i] = slot.object;
    visit(image, i - image * boxes.slots, slot);
  }
}

struct Scene {
  Extent map;
  int64_t slots;
  const Object* objects;  // [images, slots]

  // All threads call this. It starts with a barrier, so they may have just read the last canvas.
  // False, and `canvas` is left alone, if the piece is all background.
  template <int kElements>
  LOSSOPS_INLINE bool paint(const Piece& piece, float (&canvas)[kElements]) const {
    bool reached = false;
    for (int64_t slot = threadIdx.x; slot < slots; slot += kCanvasThreads) {
      reached |= may_reach(objects[piece.image * slots + slot], map, piece);
    }
    if (!__syncthreads_or(reached)) {
      return false;
    }
    LOSSOPS_UNROLL
    for (int i = 0; i < kElements / 4; i += kCanvasThreads) {
      reinterpret_cast<float4*>(canvas)[i + threadIdx.x] = {};
    }
    __syncthreads();
    paint_objects(piece, canvas);
    __syncthreads();
    return true;
  }

 private:
  // Lanes test a slot each, and the whole warp paints those that pass. Neighbouring slots go to
  // different warps, as the slots in use tend to come first.
  LOSSOPS_INLINE void paint_objects(const Piece& piece, float* canvas) const {
    constexpr int kWarps = kCanvasThreads / kWarp;
    const int lane = threadIdx.x % kWarp;
    LOSSOPS_NO_UNROLL
    for (int64_t first = threadIdx.x / kWarp; first < slots; first += kCanvasThreads) {
      const Object* group = objects + piece.image * slots + first;
      const bool passes =
          first + lane * kWarps < slots && may_reach(group[lane * kWarps], map, piece);
      for (uint32_t left = __ballot_sync(~0U, passes); left != 0; left &= left - 1) {
        paint_object(group[(__ffs(left) - 1) * kWarps], piece, canvas);
      }
    }
  }

  LOSSOPS_INLINE void paint_object(Object object, const Piece& piece, float* canvas) const {
    const int lane = threadIdx.x % kWarp;
    const Window window = window_in(object, map, piece);
    const int64_t pitch = map.element(0, 1, 0);
    LOSSOPS_NO_UNROLL
    for (int64_t top = window.top; top <= window.bottom; top += kWarp) {
      const double down = falloff(top + lane - object.y, object.radius);
      const int rows = smaller<int64_t>(kWarp, window.bottom + 1 - top);
      LOSSOPS_NO_UNROLL
      for (int64_t x = window.left + lane; x - lane <= window.right; x += kWarp) {
        const double across = falloff(x - object.x, object.radius);
        int64_t at = map.element(object.label, top, x) - piece.first;
        for (int row = 0; row < rows; ++row, at += pitch) {
          const auto value = static_cast<float>(across * __shfl_sync(~0U, down, row));
          if (x <= window.right && static_cast<uint64_t>(at) < static_cast<uint64_t>(piece.count)) {
            // Positive floats sort as integers do, and a maximum is the same in any order.
            atomicMax(reinterpret_cast<int*>(canvas) + at, __float_as_int(value));
          }
        }
      }
    }
  }
};

}  // namespace lossops::cuda
