// The target heatmap, a piece at a time. Kernels paint the few Gaussians that reach a piece into a
// canvas in the cache, so a loss never has to store the heatmap.
#pragma once

#include "ops/detection/boxes.h"

namespace lossops {

// Consecutive elements of one image, in the extent's order.
struct Piece {
  int64_t image;
  int64_t first;
  int count;

  static LOSSOPS_ANYWHERE int64_t in_batch(const Extent& map, int size) {
    return map.images * ceil_div<int64_t>(map.elements(), size);
  }

  static LOSSOPS_INLINE Piece at(const Extent& map, int size, int64_t index) {
    const auto in_image = ceil_div<int64_t>(map.elements(), size);
    const int64_t image = index / in_image;
    const int64_t first = (index - image * in_image) * size;
    return {image, first, static_cast<int>(smaller<int64_t>(size, map.elements() - first))};
  }
};

// The cells that an object's Gaussian covers. The bounds are inclusive.
struct Window {
  int left, right, top, bottom;

  LOSSOPS_INLINE Window(const Object& object, const Extent& map)
      : left(object.x - smaller(object.radius, object.x)),
        right(object.x + smaller(object.radius, static_cast<int>(map.width) - 1 - object.x)),
        top(object.y - smaller(object.radius, object.y)),
        bottom(object.y + smaller(object.radius, static_cast<int>(map.height) - 1 - object.y)) {}
};

// A quick test, which errs towards yes.
LOSSOPS_INLINE bool may_reach(const Object& object, const Extent& map, const Piece& piece) {
  const Window window(object, map);
  return object.label >= 0 &&
         map.element(object.label, window.top, window.left) < piece.first + piece.count &&
         map.element(object.label, window.bottom, window.right) >= piece.first;
}

// Without the rows that lie wholly outside the piece. The object may reach it.
LOSSOPS_INLINE Window window_in(const Object& object, const Extent& map, const Piece& piece) {
  Window window(object, map);
  const int64_t pitch = map.element(0, 1, 0);
  const int64_t before = piece.first - map.element(object.label, window.top, window.right);
  const int64_t after =
      map.element(object.label, window.bottom, window.left) - (piece.first + piece.count - 1);
  window.top += before > 0 ? static_cast<int>(ceil_div(before, pitch)) : 0;
  window.bottom -= after > 0 ? static_cast<int>(ceil_div(after, pitch)) : 0;
  return window;
}

// The Gaussian along one axis. A cell's value is the product of two, rounded to float32.
LOSSOPS_INLINE double falloff(double distance, int32_t radius) {
  return exp(-18 * square(distance / (2.0 * radius + 1)));  // sigma is a sixth of the diameter
}

}  // namespace lossops
