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
    // The slots that reach the chunk are listed a batch at a time, in no order.
    __shared__ uint16_t listed[kBatchSlots];
    __shared__ int listed_in_all;
    unsigned hits = hits_in_batch(chunk, 0);
    bool reached = hits != 0;
    LOSSOPS_NO_UNROLL
    for (int64_t first = kBatchSlots; first < slots; first += kBatchSlots) {
      reached |= hits_in_batch(chunk, first) != 0;
    }
    if (threadIdx.x == 0) {
      listed_in_all = 0;
    }
    if (!__syncthreads_or(reached)) {
      return false;
    }
    LOSSOPS_UNROLL
    for (int i = 0; i < kChunkElements / 4; i += kDrawThreads) {
      reinterpret_cast<float4*>(target_tile)[i + threadIdx.x] = {};
    }
    const ChunkFrame frame(map, chunk);
    int drawn = 0;
    LOSSOPS_NO_UNROLL
    for (int64_t first = 0; first < slots; first += kBatchSlots) {
      hits = first == 0 ? hits : hits_in_batch(chunk, first);
      LOSSOPS_NO_UNROLL
      for (; hits != 0; hits &= hits - 1) {
        listed[atomicAdd(&listed_in_all, 1) - drawn] =
            (__ffs(hits) - 1) * kDrawThreads + threadIdx.x;
      }
      __syncthreads();
      const int found = listed_in_all - drawn;
      // The fewer the objects, the more threads each gets. A group shares no values, so it may span
      // several warps without being the whole block.
      const int last_group = min<uint32_t>(found - 1, kDrawThreads / kMinGroup - 1);
      const ThreadGroup group(kDrawThreads >> (32 - __clz(last_group)));
      LOSSOPS_NO_UNROLL
      for (int i = group.index(); i < found; i += group.per_block()) {
        const Object object = objects[chunk.image * slots + first + listed[i]];
        draw_object<Real>(group, object, frame, chunk.count, target_tile);
      }
      drawn += found;
      __syncthreads();
    }
    return true;
  }

  Extent map;
  int64_t slots;
  Object* objects;  // The shape is [images, slots].
  ChunkRange* chunk_ranges;

 private:
  static constexpr int kBatchSlots = 1024;
  // A thread group takes at most this many cells of a row, and as many rows as it has threads for.
  static constexpr uint32_t kMaxColumns = 8;
  // Each thread of a group places its object anew, so crowded chunks need small groups. But a large
  // Gaussian would hold up the block if its group were too small.
  static constexpr int kMinGroup = 2;

  // Returns a bit for each of this thread's slots from `first` on, which says if it reaches the
  // chunk.
  LOSSOPS_INLINE unsigned hits_in_batch(const Chunk& chunk, int64_t first) const {
    const ChunkRange* batch = chunk_ranges + chunk.image * slots + first;
    const auto count = static_cast<unsigned>(min<int64_t>(kBatchSlots, slots - first));
    unsigned hits = 0;
    LOSSOPS_UNROLL
    for (int i = 0; i < kBatchSlots / kDrawThreads; ++i) {
      const unsigned slot = i * kDrawThreads + threadIdx.x;
      hits |= (slot < count ? batch[slot] : ChunkRange()).includes(chunk) ? 1U << i : 0;
    }
    return hits;
  }

  template <class Real>
  static LOSSOPS_INLINE void draw_object(const ThreadGroup& group, const Object& object,
                                         const ChunkFrame& frame, int count, float* target_tile) {
    const Patch patch = frame.patch_of(object);
    const Real decay = decay_of<Real>(object.radius);
    const int columns = min<uint32_t>(group.size(), kMaxColumns);
    const int rows = ceil_div<uint32_t>(group.size(), kMaxColumns);
    LOSSOPS_NO_UNROLL
    for (int dx = patch.left + group.lane() % kMaxColumns; dx <= patch.right; dx += columns) {
      const Real along_x = square<Real>(dx);
      LOSSOPS_NO_UNROLL
      for (int dy = patch.top + group.lane() / kMaxColumns; dy <= patch.bottom; dy += rows) {
        const auto value = static_cast<float>(exp(decay * (along_x + square<Real>(dy))));
        // Positive floats sort as integers do, and a maximum is the same in any order.
        atomicMax(reinterpret_cast<int*>(target_tile) +
                      min<uint32_t>(frame.index_of(patch, dx, dy), count),
                  __float_as_int(value));
      }
    }
  }
};

}  // namespace lossops::cuda
