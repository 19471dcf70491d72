// Scales the rows of a matrix, and normalizes them. See Scaling and Normalization.
#pragma once

#include "ops/families/linear/cuda/values.cuh"

namespace lossops::linear {

inline constexpr int kScaleThreads = 256;
inline constexpr int kScaleWidth = 8;

template <int kWidth, class Real>
LOSSOPS_INLINE void store_scaled(const Scaling<Real>& scaling, int64_t row, int64_t column,
                                 const Array<Real, kWidth>& values, const Array<Real, 2>& factors) {
  const auto shift = load_or<kWidth>(scaling.shift, column, Real(0));
  const auto scaled = [&](int i) {
    return Scaling<Real>::scaled(values[i], shift[i], factors[0], factors[1]);
  };
  char* at = scaling.out.address(row, column);
  if constexpr (kWidth > 1) {
    store_values<kWidth, Real>(scaling.out, at, scaled);
  } else if (scaling.out.type == Type::f64) {
    cuda::write<double>(at, scaled(0));  // A bias may be float64 beside narrower operands.
  } else {
    cuda::store(at, scaling.out.type, scaled(0));
  }
}

// A thread takes `kWidth` neighbouring elements.
template <class Real, int kWidth>
__global__ void __launch_bounds__(kScaleThreads)
    scale_rows_kernel(const __grid_constant__ Scaling<Real> scaling) {
  const Matrix& in = scaling.in;
  const int64_t first = (int64_t{blockIdx.x} * kScaleThreads + threadIdx.x) * kWidth;
  const int64_t row = first / in.columns();
  const int64_t column = first - row * in.columns();
  if (row < in.rows()) {
    const auto values = load_values<kWidth, Real, cuda::Eviction::first>(in, row, column);
    store_scaled(scaling, row, column, values, scaling.template factors<Memory>(row));
  }
}

// A thread group takes a row, and reads it twice.
template <class Real, int kWidth>
__global__ void __launch_bounds__(kScaleThreads)
    normalize_rows_kernel(const __grid_constant__ Scaling<Real> scaling,
                          const __grid_constant__ Matrix vectors, bool is_grad, int group_size) {
  using Pack = Array<Real, kWidth>;
  const cuda::ThreadGroup group(group_size);
  const int64_t row = int64_t{blockIdx.x} * group.per_block() + group.index();
  const bool exists = row < vectors.rows();
  const auto for_each_pack = [&](auto visit) {
    for (int64_t column = group.lane() * kWidth; exists && column < vectors.columns();
         column += group_size * kWidth) {
      const Pack x = load_values<kWidth, Real, cuda::Eviction::normal>(vectors, row, column);
      visit(
          column,
          is_grad ? load_values<kWidth, Real, cuda::Eviction::normal>(scaling.in, row, column) : x,
          x);
    }
  };
  const auto factors = scaling.template factors<Memory>(exists ? row : 0);
  Array<Real, 2> sums{};
  for_each_pack([&](int64_t /*column*/, const Pack& in, const Pack& x) {
    LOSSOPS_UNROLL
    for (int i = 0; i < kWidth; ++i) {
      sums[0] += x[i] * x[i];
      sums[1] += in[i] * x[i];
    }
  });
  sums = group.total(sums);
  const Normalization<Real> normalized(sums[0], is_grad ? sums[1] : 0);
  for_each_pack([&](int64_t column, Pack in, const Pack& x) {
    LOSSOPS_UNROLL
    for (int i = 0; i < kWidth; ++i) {
      in[i] = normalized(in[i], x[i]);
    }
    store_scaled(scaling, row, column, in, factors);
  });
}

}  // namespace lossops::linear
