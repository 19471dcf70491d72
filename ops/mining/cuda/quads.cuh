// Four neighbouring elements of a matrix of any type.
#pragma once

#include "ops/mining/cuda/team.cuh"

namespace lossops::mining {

inline constexpr int kQuad = 4;

template <class Real>
struct alignas(16) Quad : Values<Real, kQuad> {};

inline bool has_packed_quads(const Matrix& matrix) {
  const auto places = reinterpret_cast<uintptr_t>(matrix.data) | matrix.stride;
  return matrix.step == matrix.bytes && places % (kQuad * matrix.bytes) == 0;
}

// Calls `launch` with whether all the matrices are plain: whole, packed quads of float32. Those get
// kernels of their own, as a choice between kinds of load keeps several from being in flight.
template <class Real, class Launch>
void with_plainness(std::initializer_list<Matrix> matrices, Launch launch) {
  if constexpr (sizeof(Real) == 4) {
    if (std::all_of(matrices.begin(), matrices.end(), [](const Matrix& matrix) {
          return matrix.type == Type::f32 && matrix.columns % kQuad == 0 &&
                 has_packed_quads(matrix);
        })) {
      return launch(std::true_type());
    }
  }
  launch(std::false_type());
}

// Reading takes two steps, so that several loads can be in flight before the first is converted.
// Whatever lies outside the matrix reads as 0.
template <class Real, bool kPlain = false>
struct Quads {
  Matrix matrix;
  bool packed;  // a quad is one aligned load

  explicit Quads(const Matrix& of) : matrix(of), packed(has_packed_quads(of)) {}

  // For float, the bits as they lie in memory. `column` is a multiple of four.
  LOSSOPS_INLINE Quad<Real> fetch(int64_t row, int64_t column) const {
    const bool inside = row < matrix.rows && column < matrix.columns;
    const auto count = static_cast<int>(smaller<int64_t>(matrix.columns - column, kQuad));
    return fetch_some(matrix.at(row, column), inside ? count : 0);
  }

  LOSSOPS_INLINE Quad<Real> fetch_some(const char* at, int count) const {
    if constexpr (kPlain) {
      const float4 floats = count > 0 ? cuda::read<float4>(at) : float4{};
      return {{floats.x, floats.y, floats.z, floats.w}};
    } else {
      return fetch_any(at, count);
    }
  }

  LOSSOPS_INLINE Quad<Real> fetch_any(const char* at, int count) const {
    Quad<Real> quad{};
    if constexpr (sizeof(Real) == 4) {
      if (packed && count == kQuad) {
        if (matrix.bytes == 4) {
          const auto floats = cuda::read<float4>(at);
          return {{floats.x, floats.y, floats.z, floats.w}};
        }
        const auto halves = cuda::read<float2>(at);
        return {{halves.x, halves.y, 0, 0}};
      }
      if (matrix.bytes == 2) {
        Values<unsigned, 2> words{};
        LOSSOPS_UNROLL
        for (int i = 0; i < kQuad; ++i) {
          if (i < count) {
            words[i / 2] |= unsigned{cuda::read<uint16_t>(at + i * matrix.step)} << (i % 2 * 16);
          }
        }
        return {{__uint_as_float(words[0]), __uint_as_float(words[1]), 0, 0}};
      }
    }
    LOSSOPS_UNROLL
    for (int i = 0; i < kQuad; ++i) {
      if (i < count) {
        const char* element = at + i * matrix.step;
        quad[i] = sizeof(Real) == 4 || matrix.type == Type::f64
                      ? cuda::read<Real>(element)
                      : cuda::load<Real>(element, matrix.type);
      }
    }
    return quad;
  }

  LOSSOPS_INLINE Quad<Real> widen(const Quad<Real>& fetched) const {
    if constexpr (sizeof(Real) == 4 && !kPlain) {
      if (matrix.bytes == 2) {
        Quad<Real> quad;
        LOSSOPS_UNROLL
        for (int i = 0; i < kQuad; ++i) {
          const auto bits = static_cast<uint16_t>(__float_as_uint(fetched[i / 2]) >> (i % 2 * 16));
          quad[i] = matrix.type == Type::bf16 ? __uint_as_float(unsigned{bits} << 16)
                                              : __half2float(__ushort_as_half(bits));
        }
        return quad;
      }
    }
    return fetched;
  }

  LOSSOPS_INLINE Quad<Real> read(int64_t row, int64_t column) const {
    return widen(fetch(row, column));
  }

  // `shift` is in bytes, and keeps a quad's alignment.
  LOSSOPS_INLINE void write(int64_t row, int64_t column, const Quad<Real>& quad,
                            int64_t shift = 0) const {
    if (row >= matrix.rows) {
      return;
    }
    char* at = matrix.at(row, column) + shift;
    if (packed && matrix.type == cuda::kTypeOf<Real> && column + kQuad <= matrix.columns) {
      return cuda::write(at, quad);
    }
    LOSSOPS_UNROLL
    for (int i = 0; i < kQuad; ++i) {
      if (column + i < matrix.columns) {
        cuda::store(at + i * matrix.step, matrix.type, quad[i]);
      }
    }
  }
};

}  // namespace lossops::mining
