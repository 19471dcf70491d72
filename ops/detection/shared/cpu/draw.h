// Objects and their Gaussians on the CPU.
#pragma once

#include <vector>

#include "ops/cpu/tile.h"
#include "ops/detection/shared/draw.h"

namespace lossops::cpu {
inline namespace LOSSOPS_ISA {

class ObjectTable {
 public:
  // Reads every slot, and calls `visit(image, slot, Slot)`.
  template <class Visit>
  ObjectTable(const Boxes& boxes, const char* op, Visit visit)
      : map_(boxes.heatmap),
        slots_(boxes.slots),
        objects_(map_.images * slots_),
        chunk_ranges_(objects_.size()) {
    constexpr int64_t kTaskSlots = 1024;
    const int64_t count = map_.images * slots_;
    each_task(ceil_div(count, kTaskSlots), [&](int64_t task) {
      for (int64_t i = task * kTaskSlots; i < min(count, (task + 1) * kTaskSlots); ++i) {
        const Slot slot = read_slot<Memory>(boxes, i / slots_, i % slots_, op);
        objects_[i].object = slot.object;
        chunk_ranges_[i].chunk_range = ChunkRange::of(slot.object, map_);
        visit(i / slots_, i % slots_, slot);
      }
    });
  }

  // The shape is [images, slots].
  [[nodiscard]] const Object* objects() const {
    return reinterpret_cast<const Object*>(objects_.data());
  }

  // Returns false, and leaves `target_tile` alone, if the chunk is all background.
  bool draw(const Chunk& chunk, float* target_tile) const {
    const ChunkFrame frame(map_, chunk);
    bool drawn = false;
    for (int64_t slot = 0; slot < slots_; ++slot) {
      if (chunk_ranges_[chunk.image * slots_ + slot].chunk_range.includes(chunk)) {
        if (!drawn) {
          __builtin_memset(target_tile, 0, chunk.count * sizeof(float));
        }
        drawn = true;
        draw(objects_[chunk.image * slots_ + slot].object, frame, chunk.count, target_tile);
      }
    }
    return drawn;
  }

 private:
  // These types belong to this namespace, so that instruction sets do not share std::vector's code.
  struct OwnObject {
    Object object;
  };
  struct OwnChunkRange {
    ChunkRange chunk_range;
  };

  // The Gaussian is a product of one along x and one along y, which saves most of the calls of exp.
  static void draw(const Object& object, const ChunkFrame& frame, int count, float* target_tile) {
    constexpr int kColumns = 64;
    const Patch patch = frame.patch_of(object);
    const auto decay = decay_of<double>(object.radius);
    for (int left = patch.left; left <= patch.right && patch.top <= patch.bottom;
         left += kColumns) {
      const int columns = min(kColumns, patch.right + 1 - left);
      double along_x[kColumns];
      for (int i = 0; i < columns; ++i) {
        along_x[i] = lossops::exp(decay * square<double>(left + i));
      }
      for (int dy = patch.top; dy <= patch.bottom; ++dy) {
        const double along_y = lossops::exp(decay * square<double>(dy));
        for (int i = 0; i < columns; ++i) {
          if (const int at = frame.index_of(patch, left + i, dy); at >= 0 && at < count) {
            const auto value = static_cast<float>(along_x[i] * along_y);
            target_tile[at] = value > target_tile[at] ? value : target_tile[at];
          }
        }
      }
    }
  }

  Extent map_;
  int64_t slots_;
  std::vector<OwnObject> objects_;
  std::vector<OwnChunkRange> chunk_ranges_;
};

}  // namespace LOSSOPS_ISA
}  // namespace lossops::cpu
