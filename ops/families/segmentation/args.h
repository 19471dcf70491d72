// What the kernels of the segmentation family are told, and which there are.
//
// Note [Tiles of positions]
// A softmax runs along the classes of a position, and the sums along the positions of a class. So a
// kernel brings a tile of both into shared memory or the cache, and goes through it both ways. An
// image's tiles are dealt out to a fixed number of parts, whose sums are then added in order.
// Nothing is kept for a position, so backward computes each softmax again.
#pragma once

#include "ops/kernel/reduction.h"
#include "ops/kernel/view.h"
#include "ops/math/math.h"

namespace lossops::segmentation {

// A block has threads and shared memory for this many classes on every GPU.
inline constexpr int64_t kMaxClasses = 1024;

// Neighbouring positions of one image, with all their classes.
struct Tile {
  char* input;
  char* grad;
  char* target;
  int positions;
};

template <class Real>
struct Images {
  bool is_for_dice;  // This says which operator errors name.
  int64_t count;
  KernelArgs loop;  // This describes the first image, whose positions are the rows.
  // These step between images, in bytes.
  int64_t input_stride;
  int64_t grad_stride;
  int64_t target_stride;
  const Real* class_weight;  // This is null if it is absent.

  [[nodiscard]] LOSSOPS_ANYWHERE int classes() const { return static_cast<int>(loop.cols); }

  [[nodiscard]] LOSSOPS_INLINE Real weight_of(int label) const {
    return class_weight == nullptr ? 1 : class_weight[label];
  }

  // Returns an image's number of tiles. A tile lies within the loop's innermost dimension.
  [[nodiscard]] LOSSOPS_ANYWHERE int64_t tiles(int size) const {
    return loop.rows == 0 ? 0 : loop.rows / loop.sizes[0] * ceil_div<int64_t>(loop.sizes[0], size);
  }

  [[nodiscard]] LOSSOPS_INLINE Tile tile(int64_t image, int64_t index, int size) const {
    const int64_t line = loop.sizes[0];
    int64_t outer = 0;
    if (loop.dims > 1) {
      outer = index / ceil_div<int64_t>(line, size);
      index %= ceil_div<int64_t>(line, size);
    }
    const RowPointers<1, 1> at(loop, outer * line + index * size);
    return {at.inputs[0] + image * input_stride, at.grads[0] + image * grad_stride,
            at.target + image * target_stride,
            static_cast<int>(min<int64_t>(size, line - index * size))};
  }

  // Returns -1 if the position is ignored.
  template <class Memory, class T>
  [[nodiscard]] LOSSOPS_INLINE int checked_label(T stored) const {
    const IndexName what{is_for_dice ? "dice_cross_entropy" : "segmentation_sums", "target",
                         "ignore_index"};
    int64_t label = 0;
    if constexpr (std::is_integral_v<T>) {
      // NOLINTNEXTLINE(bugprone-signed-char-misuse): an int8 label is a signed number.
      label = static_cast<int64_t>(stored);
    } else {
      constexpr T kBeyondInt64 = 0x1p63;
      label = stored > -kBeyondInt64 && stored < kBeyondInt64 ? static_cast<int64_t>(stored) : 0;
      if (static_cast<T>(label) != stored) {
        Memory::reject(what, stored);
      }
    }
    if (label != loop.ignore_index && (label < 0 || label >= loop.cols)) {
      Memory::reject(what, label, loop.cols);
    }
    return label == loop.ignore_index ? -1 : static_cast<int>(label);
  }
};

// Each array is [images, classes].
template <class Real>
struct ClassSums {
  Real* intersection;
  Real* predicted;
  int64_t* labelled;
};

struct DiceOptions {
  Scalar alpha = 0;
  Scalar beta = 0;
  Scalar half_smooth = 0;
  int first_class = 0;
  bool joins_images = false;
};

// What forward writes.
template <class Real>
struct Results {
  ClassSums<Real> sums;
  KernelFlags cross_entropy;

  // The rest is for the Dice loss. Each pointer is null if its result is not wanted.
  DiceOptions options{};
  Real* dice = nullptr;
  // These are its derivatives by the intersection and by the predicted sum, as [images, classes]
  // or, if the images are joined, [1, classes].
  Array<Real, 2>* dice_grads = nullptr;
};

// What backward starts from.
struct Upstream {
  // Each is [images, classes], or absent if it is 0. Both are multiplied by `factor`.
  Matrix by_intersection{};
  Matrix by_predicted{};
  ScalarRef factor{};
  KernelFlags cross_entropy;

  template <class Memory, class Real>
  [[nodiscard]] LOSSOPS_INLINE Real of(const Matrix& grads, int64_t image, int column) const {
    return grads.data == nullptr ? 0
                                 : Memory::template get<Real>(grads.at(image, column)) *
                                       Memory::template get<Real>(factor);
  }
};

// cpu.cpp and cuda.cu define these, for float and double.
template <Backend kBackendTag, class Real>
struct Kernels {
  static void forward(const Images<Real>& images, const Results<Real>& results);
  static void backward(const Images<Real>& images, const Upstream& upstream);
};

}  // namespace lossops::segmentation
