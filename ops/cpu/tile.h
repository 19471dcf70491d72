// Moves tiles between operands of any type and stride, and vectors in the L1 cache. Formulas see
// only those vectors, so each is compiled once and serves every mix of types.
#pragma once

#include "ops/cpu/runtime.h"
#include "ops/cpu/vec_math.h"
#include "ops/kernel/reduction.h"
#include "ops/math/math.h"

namespace lossops::cpu {
inline namespace LOSSOPS_ISA {

// A tile has this many vectors, which share the cost of finding each operand.
inline constexpr int kTileVectors = kVectorBytes == 64 ? 64 : 128;

// The lanes of a vector are neighbouring columns of one row or, if `column_major`, one column of
// neighbouring rows. Each vector of rows is then a slice of the tile, and in a buffer the slices
// follow one another.
struct TileShape {
  int columns;
  int rows;  // This counts only if `column_major`.
  bool column_major;

  // Returns the number of vectors in a slice.
  template <class Real>
  [[nodiscard]] LOSSOPS_INLINE int vectors() const {
    return column_major ? columns : ceil_div(columns, Vec<Real>::kLanes);
  }
};

// The vectors of a tile in memory, `stride` bytes apart.
template <class Real>
struct TileView {
  const char* data;
  int64_t stride;
  int64_t slice_stride = 0;

  [[nodiscard]] LOSSOPS_INLINE TileView slice(int index) const {
    return {data + index * slice_stride, stride};
  }

  LOSSOPS_INLINE Vec<Real> operator[](int vector) const {
    Vec<Real> vec;
    __builtin_memcpy(&vec.lanes, data + vector * stride, sizeof(vec));
    return vec;
  }
};

// Says whether a tile lies in the operand just as it would in a buffer.
template <class Real>
LOSSOPS_INLINE bool is_packed(const Operand& operand, const TileShape& shape) {
  return !shape.column_major && operand.type == kTypeOf<Real> &&
         operand.col_stride == sizeof(Real) && shape.columns % Vec<Real>::kLanes == 0;
}

// tile.cpp defines these for float and double. Lanes that the shape does not fill hold anything.
// The shape goes by reference, as packing it into registers stalls on the stores that made it.
template <class Real>
void copy_tile(const Operand& operand, const char* at, const TileShape& shape, Vec<Real>* buffer);
template <class Real>
void store_tile(const Operand& operand, char* at, const TileShape& shape, const Vec<Real>* tile);
template <class Real>
Vec<Real> load_lanes(Type type, const char* at, const Array<int64_t, Vec<Real>::kLanes>& offsets);
// Lanes beyond `rows` repeat the last row's label.
template <class Real>
void load_labels(const Operand& operand, const char* at, int rows,
                 Array<int64_t, Vec<Real>::kLanes>& labels);

double load(const char* at, Type type);
void store(char* at, Type type, double value);

// Uses the buffer only if the operand's own memory will not do.
template <class Real>
LOSSOPS_INLINE TileView<Real> load_tile(const Operand& operand, const char* at,
                                        const TileShape& shape, Vec<Real>* buffer) {
  constexpr int kLanes = Vec<Real>::kLanes;
  constexpr int64_t kBytes = sizeof(*buffer);
  const auto* buffered = reinterpret_cast<const char*>(buffer);
  if (is_packed<Real>(operand, shape)) {
    return {at, kBytes};
  }
  const bool has_equal_rows = !shape.column_major || operand.strides[0] == 0;
  if (has_equal_rows && operand.col_stride == 0) {
    *buffer = Vec<Real>(operand.data == nullptr ? operand.fill : load(at, operand.type));
    return {buffered, 0};
  }
  if (has_equal_rows) {
    copy_tile(operand, at, {shape.columns, kLanes, shape.column_major}, buffer);
    return {buffered, kBytes};
  }
  if (operand.type == kTypeOf<Real> && operand.strides[0] == sizeof(Real) &&
      shape.rows % kLanes == 0) {
    return {at, operand.col_stride, kBytes};
  }
  copy_tile(operand, at, shape, buffer);
  return {buffered, kBytes, shape.columns * kBytes};
}

struct Memory {
  template <class Real>
  static LOSSOPS_INLINE Real get(const ScalarRef& scalar) {
    if (scalar.data == nullptr) {
      return static_cast<Real>(scalar.value);
    }
    // The usual type should not wait for a call.
    return scalar.type == Type::f32 ? *reinterpret_cast<const float*>(scalar.data)
                                    : static_cast<Real>(load(scalar.data, scalar.type));
  }

  static LOSSOPS_INLINE void put(const ScalarRef& scalar, double value) {
    if (scalar.type == Type::f32) {
      *reinterpret_cast<float*>(scalar.data) = static_cast<float>(value);
    } else {
      store(scalar.data, scalar.type, value);
    }
  }

  [[noreturn]] static LOSSOPS_INLINE void reject(IndexName name, int64_t index, int64_t limit) {
    reject_index(name, index, limit);
  }

  [[noreturn]] static LOSSOPS_INLINE void reject(IndexName name, double label) {
    reject_fraction(name, label);
  }
};

// The same tile of several operands, to be read.
template <class Real, int kCount>
struct InputViews {
  Array<TileView<Real>, kCount> views;

  [[nodiscard]] LOSSOPS_INLINE Array<Vec<Real>, kCount> get(int vector) const {
    Array<Vec<Real>, kCount> values;
    LOSSOPS_UNROLL
    for (int i = 0; i < kCount; ++i) {
      values[i] = views[i][vector];
    }
    return values;
  }

  [[nodiscard]] LOSSOPS_INLINE InputViews slice(int index) const {
    InputViews sliced;
    LOSSOPS_UNROLL
    for (int i = 0; i < kCount; ++i) {
      sliced.views[i] = views[i].slice(index);
    }
    return sliced;
  }
};

// The same tile of several operands, to be written. Each has its vectors side by side.
template <class Real, int kCount>
struct OutputViews {
  Array<char*, kCount> data;

  LOSSOPS_INLINE void set(int vector, const Array<Vec<Real>, kCount>& values) const {
    LOSSOPS_UNROLL
    for (int i = 0; i < kCount; ++i) {
      __builtin_memcpy(data[i] + vector * sizeof(values[i]), &values[i].lanes, sizeof(values[i]));
    }
  }
};

// Storage for the same tile of several operands.
template <class Real, int kCount, int kVectors = kTileVectors>
struct Tiles {
  Vec<Real> vectors[kCount > 0 ? kCount : 1][kVectors];

  LOSSOPS_INLINE InputViews<Real, kCount> load(const Operand* operands,
                                               const Array<char*, kCount>& at,
                                               const TileShape& shape) {
    InputViews<Real, kCount> inputs;
    LOSSOPS_UNROLL
    for (int i = 0; i < kCount; ++i) {
      inputs.views[i] = load_tile(operands[i], at[i], shape, vectors[i]);
    }
    return inputs;
  }

  // Points into the operands themselves where it can, so that their writes overlap the formula's
  // reads. `flush` must follow, for the others.
  LOSSOPS_INLINE OutputViews<Real, kCount> outputs(const Operand* operands,
                                                   const Array<char*, kCount>& at,
                                                   const TileShape& shape) {
    OutputViews<Real, kCount> views;
    LOSSOPS_UNROLL
    for (int i = 0; i < kCount; ++i) {
      views.data[i] =
          is_packed<Real>(operands[i], shape) ? at[i] : reinterpret_cast<char*>(vectors[i]);
    }
    return views;
  }

  LOSSOPS_INLINE void flush(const Operand* operands, const Array<char*, kCount>& at,
                            const TileShape& shape) const {
    for (int i = 0; i < kCount; ++i) {
      if (operands[i].data != nullptr && !is_packed<Real>(operands[i], shape)) {
        store_tile(operands[i], at[i], shape, vectors[i]);
      }
    }
  }
};

// Asks for the tile after next, a vector at a time, while the formula works on this one. Without it
// the memory bus would idle between loads.
template <class Real, int kCount>
class Prefetcher {
 public:
  Prefetcher() = default;

  LOSSOPS_INLINE Prefetcher(const Operand* operands, const Array<char*, kCount>& at,
                            const TileShape& shape) {
    constexpr int kLanes = Vec<Real>::kLanes;
    constexpr int kRowsAhead = 128;
    LOSSOPS_UNROLL
    for (int i = 0; i < kCount; ++i) {
      const Operand& operand = operands[i];
      const bool planar = shape.column_major && operand.strides[0] < operand.col_stride;
      const int64_t ahead =
          shape.column_major ? operand.strides[0] * kRowsAhead
                             : operand.col_stride * 2 * (shape.columns < 512 ? 512 : shape.columns);
      next_[i] = reinterpret_cast<uintptr_t>(at[i]) + ahead;
      stride_[i] = planar ? operand.col_stride : operand.col_stride * kLanes;
      slice_stride_[i] = operand.strides[0] * kLanes;
    }
  }

  [[nodiscard]] LOSSOPS_INLINE Prefetcher slice(int index) const {
    Prefetcher sliced = *this;
    LOSSOPS_UNROLL
    for (int i = 0; i < kCount; ++i) {
      sliced.next_[i] += index * slice_stride_[i];
    }
    return sliced;
  }

  LOSSOPS_INLINE void advance() {
    LOSSOPS_UNROLL
    for (int i = 0; i < kCount; ++i) {
      // NOLINTNEXTLINE(performance-no-int-to-ptr): as a pointer it could not pass the tensor's end.
      __builtin_prefetch(reinterpret_cast<const void*>(next_[i]));
      next_[i] += stride_[i];
    }
  }

 private:
  Array<uintptr_t, kCount> next_;
  Array<int64_t, kCount> stride_;
  Array<int64_t, kCount> slice_stride_;
};

}  // namespace LOSSOPS_ISA
}  // namespace lossops::cpu
