// Neighbouring elements in the type of the arithmetic, and their loads and stores.
#pragma once

#include "ops/cuda/launch.cuh"
#include "ops/families/linear/args.h"

namespace lossops::linear {

using cuda::Memory;

template <class Real, int kWidth>
struct alignas(sizeof(Real) * kWidth) Values : Array<Real, kWidth> {};

template <int kWidth, class Real>
LOSSOPS_INLINE Values<Real, kWidth> load_or(const Real* values, int column, Real fill) {
  Values<Real, kWidth> pack;
  LOSSOPS_UNROLL
  for (Real& item : pack.items) {
    item = fill;
  }
  return values == nullptr
             ? pack
             : cuda::read<Values<Real, kWidth>>(reinterpret_cast<const char*>(values + column));
}

// Reads neighbouring elements, which are aligned as a pack unless there is only one.
template <int kWidth, class Real, cuda::Eviction kEviction>
LOSSOPS_INLINE Array<Real, kWidth> load_values(const Matrix& matrix, int64_t row, int64_t column) {
  Array<Real, kWidth> values;
  if constexpr (kWidth == 1) {
    values[0] = Memory::get<Real>(matrix.at(row, column));
  } else {
    cuda::with_narrow_type(matrix.type, [&]<class T>() {
      const auto pack =
          cuda::Pack<T, kWidth>::template load<kEviction>(matrix.address(row, column));
      LOSSOPS_UNROLL
      for (int i = 0; i < kWidth; ++i) {
        values[i] = pack[i];
      }
    });
  }
  return values;
}

// Writes neighbouring elements, which are aligned as a pack.
template <int kWidth, class Real, class Value>
LOSSOPS_INLINE void store_values(const Matrix& matrix, char* at, Value value) {
  if constexpr (sizeof(Real) == 4) {
    cuda::with_narrow_type(matrix.type,
                           [&]<class T>() { cuda::Pack<T, kWidth>::of(value).store(at); });
  } else {
    LOSSOPS_UNROLL
    for (int i = 0; i < kWidth; ++i) {
      cuda::write<double>(at + i * sizeof(double), value(i));
    }
  }
}

}  // namespace lossops::linear
