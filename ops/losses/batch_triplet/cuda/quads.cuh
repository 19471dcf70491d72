// Four neighbouring elements of a matrix of any type.
#pragma once

#include "ops/losses/batch_triplet/cuda/team.cuh"

namespace lossops::mining {

inline constexpr int kQuad = 4;

template <class Real>
struct alignas(16) Quad : Values<Real, kQuad> {};

// Reading takes two steps, so that several loads can be in flight before the first is converted.
// Whatever lies outside the matrix reads as 0.
template <class Real>
struct Quads {
  Matrix matrix;
  bool packed;  // a quad is one aligned load

  explicit Quads(const Matrix& of)
      : matrix(of),
        packed(of.step == of.bytes &&
               (reinterpret_cast<uintptr_t>(of.data) | of.stride) % (kQuad * of.bytes) == 0) {}

  // For float, the bits as they lie in memory. `column` is a multiple of four.
  LOSSOPS_INLINE Quad<Real> fetch(int64_t row, int64_t column) const {
    Quad<Real> quad{};
    if (row >= matrix.rows || column >= matrix.columns) {
      return quad;
    }
    const char* at = matrix.at(row, column);
    if constexpr (sizeof(Real) == 4) {
      if (packed && column + kQuad <= matrix.columns) {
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
          if (column + i < matrix.columns) {
            words[i / 2] |= unsigned{cuda::read<uint16_t>(at + i * matrix.step)} << (i % 2 * 16);
          }
        }
        return {{__uint_as_float(words[0]), __uint_as_float(words[1]), 0, 0}};
      }
    }
    LOSSOPS_UNROLL
    for (int i = 0; i < kQuad; ++i) {
      if (column + i < matrix.columns) {
        const char* element = at + i * matrix.step;
        quad[i] = sizeof(Real) == 4 || matrix.type == Type::f64
                      ? cuda::read<Real>(element)
                      : cuda::load<Real>(element, matrix.type);
      }
    }
    return quad;
  }

  LOSSOPS_INLINE Quad<Real> widen(const Quad<Real>& fetched) const {
    if constexpr (sizeof(Real) == 4) {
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
