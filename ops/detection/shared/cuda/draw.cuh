// Objects and their Gaussians on CUDA. A block draws a chunk into its shared memory.
#pragma once

#include "ops/cuda/launch.cuh"
#include "ops/detection/shared/draw.h"

namespace lossops::cuda {

inline constexpr int kDrawThreads = 256;
// A tile has one cell more than a chunk. It takes what falls outside, which saves a branch.
inline constexpr int kTileCells = kChunkElements + 1;
inline constexpr int kSlotThreads = 128;

inline int slot_blocks(const Boxes& boxes) {
  const auto blocks = ceil_div<int64_t>(boxes.heatmap.images * boxes.slots, kSlotThreads);
  return static_cast<int>(std::clamp<int64_t>(blocks, 1, 8 * multiprocessors()));
}

class ObjectTable {
 public:
  static size_t bytes(const Boxes& boxes) {
    return boxes.heatmap.images * boxes.slots * (sizeof(Object) + sizeof(ChunkRange));
  }

  ObjectTable(const Boxes& boxes, const Scratch& memory)
      : map(boxes.heatmap),
        slots(boxes.slots),
        objects(memory.as<Object>()),
        chunk_ranges(reinterpret_cast<ChunkRange*>(objects + map.images * slots)) {}

  // A kernel of `slot_blocks` blocks calls this first. It calls `visit(image, slot, Slot)`.
  template <class Visit>
  LOSSOPS_INLINE void read_slots(const Boxes& boxes, const char* op, Visit visit) const {
    for (int64_t i = blockIdx.x * kSlotThreads + threadIdx.x; i < map.images * slots;
         i += gridDim.x * kSlotThreads) {
      const int64_t image = i / slots;
      const Slot slot = read_slot<Memory>(boxes, image, i - image * slots, op);
      objects[i] = slot.object;
      chunk_ranges[i] = ChunkRange::of(slot.object, map);
      visit(image, i - image * slots, slot);
    }
  }

  // All threads call this. It starts with a barrier, so they may have just read the last tile. It
  // returns false, and leaves `target_tile` alone, if the chunk is all background.
  template <class Real>
  LOSSOPS_INLINE bool draw(const Chunk& chunk, float* target_tile) const {
    const ChunkRange* own = chunk_ranges + chunk.image * slots;
    bool reached = false;
    LOSSOPS_NO_UNROLL
    for (const ChunkRange* chunk_range = own + threadIdx.x; chunk_range < own + slots && !reached;
         chunk_range += kDrawThreads) {
      reached = chunk_range->includes(chunk);
    }
    if (!__syncthreads_or(reached)) {
      return false;
    }
    LOSSOPS_UNROLL
    for (int i = 0; i < kChunkElements / 4; i += kDrawThreads) {
      reinterpret_cast<float4*>(target_tile)[i + threadIdx.x] = {};
    }
    __syncthreads();
    draw_objects<Real>(chunk, target_tile);
    __syncthreads();
    return true;
  }

  Extent map;
  int64_t slots;
  Object* objects;  // The shape is [images, slots].
  ChunkRange* chunk_ranges;

 private:
  // The part of a window that lies in the chunk's rows, relative to the object's centre.
  struct Patch {
    int left = 0, right = 0, top = 0, bottom = -1;
    uint32_t centre = 0;  // This is the centre's index in the tile, modulo 2^32.
    int radius = 0;
  };

  // Lanes test a slot each, and the whole warp draws those that pass. Neighbouring slots go to
  // different warps, as the slots in use tend to come first.
  template <class Real>
  LOSSOPS_INLINE void draw_objects(const Chunk& chunk, float* target_tile) const {
    constexpr int kWarps = kDrawThreads / kWarp;
    const int own = threadIdx.x % kWarp * kWarps + threadIdx.x / kWarp;
    LOSSOPS_NO_UNROLL
    for (int64_t first = chunk.image * slots, end = first + slots; first < end;
         first += kDrawThreads) {
      Patch patch;
      if (first + own < end && chunk_ranges[first + own].includes(chunk)) {
        const Object object = objects[first + own];
        const Window window = window_in(object, map, chunk);
        patch = {
            window.left - object.x,
            window.right - object.x,
            window.top - object.y,
            window.bottom - object.y,
            static_cast<uint32_t>(map.element(object.label, object.y, object.x) - chunk.first()),
            object.radius};
      }
      for (uint32_t left = __ballot_sync(kEveryLane, patch.top <= patch.bottom); left != 0;
           left &= left - 1) {
        const auto of_lane = [&](auto field) {
          return __shfl_sync(kEveryLane, field, __ffs(left) - 1);
        };
        draw_patch<Real>({of_lane(patch.left), of_lane(patch.right), of_lane(patch.top),
                          of_lane(patch.bottom), of_lane(patch.centre), of_lane(patch.radius)},
                         chunk, target_tile);
      }
    }
  }

  // A warp takes two rows of sixteen cells at a time.
  template <class Real>
  LOSSOPS_INLINE void draw_patch(const Patch& patch, const Chunk& chunk, float* target_tile) const {
    constexpr int kColumns = kWarp / 2;
    const int lane = threadIdx.x % kWarp;
    const auto stride = static_cast<uint32_t>(map.channels_last ? map.channels : 1);
    const uint32_t pitch = stride * static_cast<uint32_t>(map.width);
    const Real decay = decay_of<Real>(patch.radius);
    LOSSOPS_NO_UNROLL
    for (int dx = patch.left + lane % kColumns; dx <= patch.right; dx += kColumns) {
      const Real along_x = square<Real>(dx);
      int dy = patch.top + lane / kColumns;
      LOSSOPS_NO_UNROLL
      for (uint32_t at = patch.centre + dx * stride + dy * pitch; dy <= patch.bottom;
           dy += 2, at += 2 * pitch) {
        const auto value = static_cast<float>(exp(decay * (along_x + square<Real>(dy))));
        // Positive floats sort as integers do, and a maximum is the same in any order.
        atomicMax(reinterpret_cast<int*>(target_tile) + min<uint32_t>(at, chunk.count),
                  __float_as_int(value));
      }
    }
  }
};

}  // namespace lossops::cuda
