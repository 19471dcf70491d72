// Four neighbouring elements of a matrix of any type.
#pragma once

#include "ops/mining/cuda/block.cuh"

namespace lossops::mining {

inline constexpr int kVec4 = 4;

template <class Real>
struct alignas(16) Vec4 : Array<Real, kVec4> {};

inline bool has_aligned_vec4s(const Matrix& matrix) {
  const auto addresses = reinterpret_cast<uintptr_t>(matrix.data) | matrix.strides[0];
  return matrix.data == nullptr ||
         (matrix.strides[1] == matrix.bytes && addresses % (kVec4 * matrix.bytes) == 0);
}

// Calls `launch` with whether all the matrices are whole, aligned Vec4s of float32. Those get
// kernels of their own, as a choice between kinds of load keeps several from being in flight.
template <class Real, class Launch>
void with_alignment(std::initializer_list<Matrix> matrices, Launch launch) {
  if constexpr (sizeof(Real) == 4) {
    if (std::all_of(matrices.begin(), matrices.end(), [](const Matrix& matrix) {
          return matrix.type == Type::f32 && matrix.columns() % kVec4 == 0 &&
                 has_aligned_vec4s(matrix);
        })) {
      return launch(std::true_type());
    }
  }
  launch(std::false_type());
}

// Reading takes two steps, so that several loads can be in flight before the first is converted.
// Whatever lies outside the matrix reads as 0.
template <class Real, bool kAlignedF32 = false>
struct Vec4Matrix {
  Matrix matrix;
  bool aligned;  // A Vec4 is one aligned load.

  explicit Vec4Matrix(const Matrix& of) : matrix(of), aligned(has_aligned_vec4s(of)) {}

  // For float, this returns the bits as they lie in memory. `column` is a multiple of four.
  LOSSOPS_INLINE Vec4<Real> fetch(int64_t row, int64_t column) const {
    const bool inside = row < matrix.rows() && column < matrix.columns();
    if constexpr (kAlignedF32) {
      return fetch_some(matrix.address(row) + column * sizeof(float), inside ? kVec4 : 0);
    }
    const auto count = static_cast<int>(min<int64_t>(matrix.columns() - column, kVec4));
    return fetch_some(matrix.address(row, column), inside ? count : 0);
  }

  LOSSOPS_INLINE Vec4<Real> fetch_some(const char* at, int count) const {
    if constexpr (kAlignedF32) {
      const float4 floats = count > 0 ? cuda::read<float4>(at) : float4{};
      return {{floats.x, floats.y, floats.z, floats.w}};
    } else {
      return fetch_any(at, count);
    }
  }

  LOSSOPS_INLINE Vec4<Real> fetch_any(const char* at, int count) const {
    Vec4<Real> vec{};
    if constexpr (sizeof(Real) == 4) {
      if (aligned && count == kVec4) {
        if (matrix.bytes == 4) {
          const auto floats = cuda::read<float4>(at);
          return {{floats.x, floats.y, floats.z, floats.w}};
        }
        const auto halves = cuda::read<float2>(at);
        return {{halves.x, halves.y, 0, 0}};
      }
      if (matrix.bytes == 2) {
        Array<unsigned, 2> words{};
        LOSSOPS_UNROLL
        for (int i = 0; i < kVec4; ++i) {
          if (i < count) {
            words[i / 2] |= unsigned{cuda::read<uint16_t>(at + i * matrix.strides[1])}
                            << (i % 2 * 16);
          }
        }
        return {{__uint_as_float(words[0]), __uint_as_float(words[1]), 0, 0}};
      }
    }
    LOSSOPS_UNROLL
    for (int i = 0; i < kVec4; ++i) {
      if (i < count) {
        const char* element = at + i * matrix.strides[1];
        vec[i] = sizeof(Real) == 4 || matrix.type == Type::f64
                     ? cuda::read<Real>(element)
                     : cuda::load<Real>(element, matrix.type);
      }
    }
    return vec;
  }

  LOSSOPS_INLINE Vec4<Real> widen(const Vec4<Real>& fetched) const {
    if constexpr (sizeof(Real) == 4 && !kAlignedF32) {
      if (matrix.bytes == 2) {
        Vec4<Real> vec;
        LOSSOPS_UNROLL
        for (int i = 0; i < kVec4; ++i) {
          const auto bits = static_cast<uint16_t>(__float_as_uint(fetched[i / 2]) >> (i % 2 * 16));
          vec[i] = matrix.type == Type::bf16 ? __uint_as_float(unsigned{bits} << 16)
                                             : __half2float(__ushort_as_half(bits));
        }
        return vec;
      }
    }
    return fetched;
  }

  LOSSOPS_INLINE Vec4<Real> read(int64_t row, int64_t column) const {
    return widen(fetch(row, column));
  }

  // `shift` is in bytes, and keeps a Vec4's alignment.
  LOSSOPS_INLINE void write(int64_t row, int64_t column, const Vec4<Real>& vec,
                            int64_t shift = 0) const {
    if (row >= matrix.rows()) {
      return;
    }
    char* at = matrix.address(row, column) + shift;
    if (aligned && matrix.type == kTypeOf<Real> && column + kVec4 <= matrix.columns()) {
      return cuda::write(at, vec);
    }
    LOSSOPS_UNROLL
    for (int i = 0; i < kVec4; ++i) {
      if (column + i < matrix.columns()) {
        cuda::store(at + i * matrix.strides[1], matrix.type, vec[i]);
      }
    }
  }
};

}  // namespace lossops::mining
