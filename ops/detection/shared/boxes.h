// From a box to the object that CenterNet learns: a cell, a size, an offset and a Gaussian's
// radius. All of it is float64, so that every back end rounds a radius the same way.
#pragma once

#include "ops/detection/shared/maps.h"

namespace lossops {

struct Boxes {
  View corners;  // The shape is [images, slots, 4].
  View labels;   // The shape is [images, slots].
  int64_t slots;
  Extent heatmap;  // Its height, and its width times its classes, fit an int32_t.
  double min_overlap;
  int32_t min_radius;
  bool exact_radius;
  double stride;  // The corners are in pixels, and a cell is this many wide.
};

struct alignas(16) Object {
  int32_t label = -1;  // A label of -1 marks an empty slot.
  int32_t x = 0;
  int32_t y = 0;
  int32_t radius = 0;
};

// A box along x or y, in cells.
struct Interval {
  double centre;
  double size;

  template <class Memory>
  static LOSSOPS_INLINE Interval of(const Boxes& boxes, int64_t image, int64_t slot, int axis) {
    const auto low =
        Memory::template get<double>(boxes.corners.at(image, slot, axis)) / boxes.stride;
    const auto high =
        Memory::template get<double>(boxes.corners.at(image, slot, axis + 2)) / boxes.stride;
    return {(low + high) / 2, high - low};
  }

  // This is also false if a corner is not finite.
  [[nodiscard]] LOSSOPS_INLINE bool lies_within(int64_t cells) const {
    return size > 0 && centre >= 0 && centre < static_cast<double>(cells);
  }

  [[nodiscard]] LOSSOPS_INLINE double offset() const {
    return centre - static_cast<int32_t>(centre);
  }
};

// This product is never fused into an addition: that would move some radii across a whole number.
LOSSOPS_INLINE double rounded_product(double a, double b) {
#ifdef __CUDACC__
  return __dmul_rn(a, b);
#else
  const volatile double product = a * b;
  return product;
#endif
}

// Returns how far a box's corners may move while it keeps `min_overlap` with the truth: the least
// root of three quadratics. The original rule picks and scales those roots wrongly, and is the
// usual one.
LOSSOPS_INLINE double radius_of(const Boxes& boxes, double width, double height) {
  const double overlap = boxes.min_overlap;
  const double sum = width + height;
  const double sum_squared = rounded_product(sum, sum);
  const double lost = rounded_product(width * height, 1 - overlap);
  const double scaled = rounded_product(2 * overlap, sum);
  const auto root = [](double x) { return sqrt(max(0.0, x)); };
  const double q1 = root(sum_squared - 4 * lost / (1 + overlap));
  const double q2 = root(4 * sum_squared - 16 * lost);
  const double q3 = root(rounded_product(scaled, scaled) + rounded_product(16 * overlap, lost));
  if (boxes.exact_radius) {
    return min(min((sum - q1) / 2, (2 * sum - q2) / 8), (q3 - scaled) / (8 * overlap));
  }
  return min(min((sum + q1) / 2, (2 * sum + q2) / 2), (q3 - scaled) / 2);
}

struct Slot {
  Object object;
  Interval intervals[2];
};

template <class Memory>
LOSSOPS_INLINE Slot read_slot(const Boxes& boxes, int64_t image, int64_t slot, const char* op) {
  const Interval x = Interval::of<Memory>(boxes, image, slot, 0);
  const Interval y = Interval::of<Memory>(boxes, image, slot, 1);
  const Extent& map = boxes.heatmap;
  const int64_t label =
      checked_index<Memory>(boxes.labels.at(image, slot), map.channels, op, "labels");
  if (label < 0 || !x.lies_within(map.width) || !y.lies_within(map.height)) {
    return {};
  }
  // At the largest radius a Gaussian is flat on any map. An overflow's NaN gets that radius too.
  const double radius = min<double>(radius_of(boxes, x.size, y.size), INT32_MAX);
  return {
      {static_cast<int32_t>(label), static_cast<int32_t>(x.centre), static_cast<int32_t>(y.centre),
       static_cast<int32_t>(max(static_cast<double>(boxes.min_radius), radius))},
      {x, y}};
}

// Returns y * width + x, or -1 for an empty slot.
LOSSOPS_INLINE int64_t cell_of(const Object& object, const Extent& map) {
  return object.label < 0 ? -1 : object.y * map.width + object.x;
}

}  // namespace lossops
