// The target heatmap, a chunk at a time. Kernels draw the few Gaussians that reach a chunk into a
// tile in the cache or in shared memory, so a loss never has to store the heatmap.
#pragma once

#include "ops/detection/shared/boxes.h"

namespace lossops {

inline constexpr int kChunkElements = 8192;

// Consecutive elements of one image, in the extent's order.
struct Chunk {
  int64_t image;
  uint32_t number;  // This counts the chunks of one image.
  int count;

  static LOSSOPS_ANYWHERE int64_t in_image(const Extent& map) {
    return ceil_div<int64_t>(map.elements(), kChunkElements);
  }

  static LOSSOPS_ANYWHERE int64_t in_batch(const Extent& map) { return map.images * in_image(map); }

  LOSSOPS_INLINE Chunk(const Extent& map, int64_t index)
      : image(index / in_image(map)),
        number(static_cast<uint32_t>(index - image * in_image(map))),
        count(static_cast<int>(min<int64_t>(kChunkElements, map.elements() - first()))) {}

  [[nodiscard]] LOSSOPS_INLINE int64_t first() const { return int64_t{number} * kChunkElements; }
};

// The cells that an object's Gaussian covers. The bounds are inclusive.
struct Window {
  int left, right, top, bottom;

  LOSSOPS_INLINE Window(const Object& object, const Extent& map)
      : left(object.x - min(object.radius, object.x)),
        right(object.x + min(object.radius, static_cast<int>(map.width) - 1 - object.x)),
        top(object.y - min(object.radius, object.y)),
        bottom(object.y + min(object.radius, static_cast<int>(map.height) - 1 - object.y)) {}
};

// The chunks from a window's first cell to its last. Every chunk tests every slot's range, so this
// struct is kept small.
struct alignas(8) ChunkRange {
  uint32_t first = 0;
  uint32_t count = 0;

  static LOSSOPS_INLINE ChunkRange of(const Object& object, const Extent& map) {
    if (object.label < 0) {
      return {};
    }
    const Window window(object, map);
    const int64_t first = map.element(object.label, window.top, window.left) / kChunkElements;
    const int64_t last = map.element(object.label, window.bottom, window.right) / kChunkElements;
    return {static_cast<uint32_t>(first), static_cast<uint32_t>(last + 1 - first)};
  }

  [[nodiscard]] LOSSOPS_INLINE bool includes(const Chunk& chunk) const {
    return chunk.number - first < count;
  }
};

// Returns the object's window without the rows that lie wholly outside the chunk. The chunk must be
// in the object's range.
LOSSOPS_INLINE Window window_in(const Object& object, const Extent& map, const Chunk& chunk) {
  Window window(object, map);
  const int64_t pitch = map.element(0, 1, 0);
  const int64_t before = chunk.first() - map.element(object.label, window.top, window.right);
  const int64_t after =
      map.element(object.label, window.bottom, window.left) - (chunk.first() + chunk.count - 1);
  window.top += before > 0 ? static_cast<int>(ceil_div(before, pitch)) : 0;
  window.bottom -= after > 0 ? static_cast<int>(ceil_div(after, pitch)) : 0;
  return window;
}

// A cell's target is exp(decay * its squared distance from the centre), rounded to float32.
template <class Real>
LOSSOPS_INLINE Real decay_of(int32_t radius) {
  // Sigma is a sixth of the diameter.
  return Real(-18) * reciprocal(square(Real(2) * static_cast<Real>(radius) + Real(1)));
}

}  // namespace lossops
