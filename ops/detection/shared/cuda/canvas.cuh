// Objects and their Gaussians on CUDA. A block paints a piece into its shared memory.
#pragma once

#include "ops/cuda/totals.cuh"
#include "ops/detection/shared/canvas.h"

namespace lossops::cuda {

inline constexpr int kCanvasThreads = 256;
// The cell after a piece's last takes what falls outside it, which saves the painter a branch.
inline constexpr int kCanvasCells = kPieceElements + 1;
inline constexpr int kSlotThreads = 128;

inline int slot_blocks(const Boxes& boxes) {
  const auto blocks = ceil_div<int64_t>(boxes.heatmap.images * boxes.slots, kSlotThreads);
  return static_cast<int>(std::clamp<int64_t>(blocks, 1, 8 * multiprocessors()));
}

class Scene {
 public:
  static size_t bytes(const Boxes& boxes) {
    return boxes.heatmap.images * boxes.slots * (sizeof(Object) + sizeof(Reach));
  }

  Scene(const Boxes& boxes, const Scratch& memory)
      : map(boxes.heatmap),
        slots(boxes.slots),
        objects(memory.as<Object>()),
        reaches(reinterpret_cast<Reach*>(objects + map.images * slots)) {}

  // For a kernel of `slot_blocks`, which runs first. Calls `visit(image, slot, Slot)`.
  template <class Visit>
  LOSSOPS_INLINE void read_slots(const Boxes& boxes, const char* op, Visit visit) const {
    for (int64_t i = blockIdx.x * kSlotThreads + threadIdx.x; i < map.images * slots;
         i += gridDim.x * kSlotThreads) {
      const int64_t image = i / slots;
      const Slot slot = read_slot<Cells>(boxes, image, i - image * slots, op);
      objects[i] = slot.object;
      reaches[i] = Reach::of(slot.object, map);
      visit(image, i - image * slots, slot);
    }
  }

  // All threads call this. It starts with a barrier, so they may have just read the last canvas.
  // False, and `canvas` is left alone, if the piece is all background.
  template <class Real>
  LOSSOPS_INLINE bool paint(const Piece& piece, float* canvas) const {
    const Reach* own = reaches + piece.image * slots;
    bool reached = false;
    LOSSOPS_NO_UNROLL
    for (const Reach* reach = own + threadIdx.x; reach < own + slots && !reached;
         reach += kCanvasThreads) {
      reached = reach->includes(piece);
    }
    if (!__syncthreads_or(reached)) {
      return false;
    }
    LOSSOPS_UNROLL
    for (int i = 0; i < kPieceElements / 4; i += kCanvasThreads) {
      reinterpret_cast<float4*>(canvas)[i + threadIdx.x] = {};
    }
    __syncthreads();
    paint_objects<Real>(piece, canvas);
    __syncthreads();
    return true;
  }

  Extent map;
  int64_t slots;
  Object* objects;  // [images, slots]
  Reach* reaches;

 private:
  // The part of a window that lies in the piece's rows, relative to the object's centre.
  struct Patch {
    int left = 0, right = 0, top = 0, bottom = -1;
    uint32_t centre = 0;  // its place on the canvas, modulo 2^32
    int radius = 0;
  };

  // Lanes test a slot each, and the whole warp paints those that pass.
  // Neighbouring slots go to different warps, as the slots in use tend to come first.
  template <class Real>
  LOSSOPS_INLINE void paint_objects(const Piece& piece, float* canvas) const {
    constexpr int kWarps = kCanvasThreads / kWarp;
    const int own = threadIdx.x % kWarp * kWarps + threadIdx.x / kWarp;
    LOSSOPS_NO_UNROLL
    for (int64_t first = piece.image * slots, end = first + slots; first < end;
         first += kCanvasThreads) {
      Patch patch;
      if (first + own < end && reaches[first + own].includes(piece)) {
        const Object object = objects[first + own];
        const Window window = window_in(object, map, piece);
        patch = {
            window.left - object.x,
            window.right - object.x,
            window.top - object.y,
            window.bottom - object.y,
            static_cast<uint32_t>(map.element(object.label, object.y, object.x) - piece.first()),
            object.radius};
      }
      for (uint32_t left = __ballot_sync(~0U, patch.top <= patch.bottom); left != 0;
           left &= left - 1) {
        const auto of_lane = [&](auto field) { return __shfl_sync(~0U, field, __ffs(left) - 1); };
        paint_patch<Real>({of_lane(patch.left), of_lane(patch.right), of_lane(patch.top),
                           of_lane(patch.bottom), of_lane(patch.centre), of_lane(patch.radius)},
                          piece, canvas);
      }
    }
  }

  // A warp takes two rows of sixteen cells at a time.
  template <class Real>
  LOSSOPS_INLINE void paint_patch(const Patch& patch, const Piece& piece, float* canvas) const {
    constexpr int kColumns = kWarp / 2;
    const int lane = threadIdx.x % kWarp;
    const auto step = static_cast<uint32_t>(map.interleaved ? map.channels : 1);
    const uint32_t pitch = step * static_cast<uint32_t>(map.width);
    const Real decay = decay_of<Real>(patch.radius);
    LOSSOPS_NO_UNROLL
    for (int dx = patch.left + lane % kColumns; dx <= patch.right; dx += kColumns) {
      const Real across = square<Real>(dx);
      int dy = patch.top + lane / kColumns;
      LOSSOPS_NO_UNROLL
      for (uint32_t at = patch.centre + dx * step + dy * pitch; dy <= patch.bottom;
           dy += 2, at += 2 * pitch) {
        const auto value = static_cast<float>(exp(decay * (across + square<Real>(dy))));
        // Positive floats sort as integers do, and a maximum is the same in any order.
        atomicMax(reinterpret_cast<int*>(canvas) + smaller<uint32_t>(at, piece.count),
                  __float_as_int(value));
      }
    }
  }
};

}  // namespace lossops::cuda
