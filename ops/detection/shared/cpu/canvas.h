// Objects and their Gaussians on the CPU.
#pragma once

#include <vector>

#include "ops/cpu/tile.h"
#include "ops/detection/shared/canvas.h"

namespace lossops::cpu {
inline namespace LOSSOPS_ISA {

class Scene {
 public:
  // Reads every slot, and calls `visit(image, slot, Slot)`.
  template <class Visit>
  Scene(const Boxes& boxes, const char* op, Visit visit)
      : map_(boxes.heatmap),
        slots_(boxes.slots),
        objects_(map_.images * slots_),
        reaches_(objects_.size()) {
    constexpr int64_t kTaskSlots = 1024;
    const int64_t count = map_.images * slots_;
    each_task(ceil_div(count, kTaskSlots), [&](int64_t task) {
      for (int64_t i = task * kTaskSlots; i < smaller(count, (task + 1) * kTaskSlots); ++i) {
        const Slot slot = read_slot<Cells>(boxes, i / slots_, i % slots_, op);
        objects_[i].object = slot.object;
        reaches_[i].reach = Reach::of(slot.object, map_);
        visit(i / slots_, i % slots_, slot);
      }
    });
  }

  // [images, slots]
  [[nodiscard]] const Object* objects() const {
    return reinterpret_cast<const Object*>(objects_.data());
  }

  // False, and `canvas` is left alone, if the piece is all background.
  bool paint(const Piece& piece, float* canvas) const {
    bool painted = false;
    for (int64_t slot = 0; slot < slots_; ++slot) {
      if (reaches_[piece.image * slots_ + slot].reach.includes(piece)) {
        if (!painted) {
          __builtin_memset(canvas, 0, piece.count * sizeof(float));
        }
        painted = true;
        paint(objects_[piece.image * slots_ + slot].object, piece, canvas);
      }
    }
    return painted;
  }

 private:
  // Types of this namespace, so that their vectors' code is not shared between instruction sets.
  struct OwnObject {
    Object object;
  };
  struct OwnReach {
    Reach reach;
  };

  // The Gaussian is a product of one along x and one along y, which saves most of the calls of exp.
  void paint(const Object& object, const Piece& piece, float* canvas) const {
    constexpr int kColumns = 64;
    const Window window = window_in(object, map_, piece);
    const auto decay = decay_of<double>(object.radius);
    const int64_t step = map_.element(0, 0, 1);
    for (int64_t left = window.left; left <= window.right && window.top <= window.bottom;
         left += kColumns) {
      const auto columns = static_cast<int>(smaller<int64_t>(kColumns, window.right + 1 - left));
      double across[kColumns];
      for (int i = 0; i < columns; ++i) {
        across[i] = lossops::exp(decay * square(static_cast<double>(left + i - object.x)));
      }
      for (int y = window.top; y <= window.bottom; ++y) {
        const double down = lossops::exp(decay * square<double>(y - object.y));
        int64_t at = map_.element(object.label, y, left) - piece.first();
        for (int i = 0; i < columns; ++i, at += step) {
          if (at >= 0 && at < piece.count) {
            const auto value = static_cast<float>(across[i] * down);
            canvas[at] = value > canvas[at] ? value : canvas[at];
          }
        }
      }
    }
  }

  Extent map_;
  int64_t slots_;
  std::vector<OwnObject> objects_;
  std::vector<OwnReach> reaches_;
};

}  // namespace LOSSOPS_ISA
}  // namespace lossops::cpu
