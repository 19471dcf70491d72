// How the detection kernels see a batch of maps.
#pragma once

#include "ops/kernel/reduction.h"
#include "ops/kernel/view.h"
#include "ops/math/math.h"

namespace lossops {

using View = TensorView<4>;

// The shape of a batch of maps, and the order in which kernels count an image's elements.
struct Extent {
  int64_t images;
  int64_t channels;
  int64_t height;
  int64_t width;
  bool channels_last = false;

  [[nodiscard]] LOSSOPS_ANYWHERE int64_t cells() const { return height * width; }
  [[nodiscard]] LOSSOPS_ANYWHERE int64_t elements() const { return channels * cells(); }

  [[nodiscard]] LOSSOPS_ANYWHERE int64_t element(int64_t channel, int64_t y, int64_t x) const {
    return channels_last ? (y * width + x) * channels + channel
                         : (channel * height + y) * width + x;
  }

  [[nodiscard]] LOSSOPS_INLINE ScalarRef at(const View& map, int64_t image, int64_t element) const {
    const int64_t inner = channels_last ? channels : cells();
    const int64_t outer = element / inner;
    return channels_last ? at(map, image, element - outer * inner, outer)
                         : at(map, image, outer, element - outer * inner);
  }

  [[nodiscard]] LOSSOPS_INLINE bool has_evenly_spaced_cells(const View& map) const {
    return map.strides[2] == width * map.strides[3];
  }

  // `cell` is y * width + x.
  [[nodiscard]] LOSSOPS_INLINE ScalarRef at(const View& map, int64_t image, int64_t channel,
                                            int64_t cell) const {
    if (has_evenly_spaced_cells(map)) {  // The usual layouts need no division.
      return map.at(image, channel, 0, cell);
    }
    const int64_t y = cell / width;
    return map.at(image, channel, y, cell - y * width);
  }

  // Whether each image's elements follow each other in memory, in this order.
  [[nodiscard]] LOSSOPS_ANYWHERE bool is_dense(const View& map) const {
    return map.data == nullptr ||
           ((channels == 1 || map.strides[1] == element(1, 0, 0) * map.bytes) &&
            (height == 1 || map.strides[2] == element(0, 1, 0) * map.bytes) &&
            (width == 1 || map.strides[3] == element(0, 0, 1) * map.bytes));
  }
};

// Returns a label or index in [0, limit), or -1 for an empty slot.
template <class Memory>
LOSSOPS_INLINE int64_t checked_index(const ScalarRef& cell, int64_t limit, const char* op,
                                     const char* argument) {
  const int64_t index = integer_at(cell.data, cell.type);
  if (index < -1 || index >= limit) {
    Memory::reject({op, argument, "-1"}, index, limit);
  }
  return index;
}

}  // namespace lossops
