// The first step of Note [The prefilter]: the rounded points and their magnitudes.
#pragma once

#include "ops/mining/cuda/vec4.cuh"
#include "ops/mining/prefilter_args.h"

namespace lossops::mining {

template <bool kAlignedF32>
struct Rounding {
  PointSet point_set;
  Vec4Matrix<float, kAlignedF32> points;
  Vec4Matrix<float, kAlignedF32> centre;  // This has one row.
  RoundedSet out;
  int group_size;
};

// A thread group rounds a point. Those beyond the last repeat it. `keep(column, pack)` is shown
// the rounded coordinates. Returns the squared norm.
template <bool kAlignedF32, class Keep>
LOSSOPS_INLINE float round_point(const Rounding<kAlignedF32>& rounding, int64_t index, Keep keep) {
  constexpr int kInFlight = 4;
  const auto& points = rounding.points;
  const RoundedSet& out = rounding.out;
  const cuda::ThreadGroup group(rounding.group_size);
  const int64_t row = min(index, out.points.rows() - 1);
  const int gap = group.size() * kVec4;
  const auto columns = static_cast<int>(out.points.columns());
  // These belong to the rounded point, and to what rounding took away.
  Array<double, 2> sq_norms{};
  for (int first = group.lane() * kVec4; first < columns; first += kInFlight * gap) {
    Array<Vec4<float>, kInFlight> fetched;
    LOSSOPS_UNROLL
    for (int load = 0; load < kInFlight; ++load) {
      fetched[load] = points.fetch(row, first + load * gap);
    }
    Array<float, 2> run{};
    LOSSOPS_UNROLL
    for (int load = 0; load < kInFlight; ++load) {
      if (const int column = first + load * gap; column < columns) {
        Vec4<float> vec = points.widen(fetched[load]);
        const Vec4<float> centre = rounding.centre.widen(rounding.centre.fetch(0, column));
        LOSSOPS_UNROLL
        for (int i = 0; i < kVec4; ++i) {
          vec[i] -= centre[i];
        }
        const auto rounded = cuda::Pack<__nv_bfloat16, kVec4>::of([&](int i) { return vec[i]; });
        cuda::write(out.points.address(row) + column * sizeof(__nv_bfloat16), rounded);
        keep(column, rounded);
        LOSSOPS_UNROLL
        for (int i = 0; i < kVec4; ++i) {
          run = {run[0] + square(rounded[i]), run[1] + square(vec[i] - rounded[i])};
        }
      }
    }
    sq_norms = {sq_norms[0] + run[0], sq_norms[1] + run[1]};
  }
  sq_norms = group.total(sq_norms);
  const bool exists = row < points.matrix.rows();
  // A zero vector is as far from all others as a unit vector in a dimension of its own.
  const auto own_sq_norm =
      static_cast<float>(sq_norms[0] + (exists && rounding.point_set.is_zero(row) ? 1 : 0));
  if (group.lane() == 0 && exists) {
    // This covers every float32 rounding on the way, as no distance exceeds two lengths together.
    constexpr float kRoundings = 0x1p-17F;
    out.magnitudes[row] = {own_sq_norm,
                           sqrt(static_cast<float>(sq_norms[1])) + kRoundings * sqrt(own_sq_norm)};
  }
  return own_sq_norm;
}

template <bool kAlignedF32>
__global__ void __launch_bounds__(kThreads)
    round_points_kernel(const __grid_constant__ Rounding<kAlignedF32> rounding) {
  const cuda::ThreadGroup group(rounding.group_size);
  round_point(rounding, int64_t{blockIdx.x} * group.per_block() + group.index(), [](int, auto) {});
}

// Calls `launch(rounding)`. A block then has no more thread groups than a segment has references.
template <class Launch>
void with_rounding(const PointSet& point_set, const Matrix& centre, const RoundedSet& out,
                   Launch launch) {
  constexpr int kColumnsPerThread = 4 * kVec4;
  const int group =
      std::max(cuda::power_of_two_below(out.points.columns() / kColumnsPerThread, kWarp),
               kThreads / kSegment);
  with_alignment<float>({point_set.points, centre}, [&](auto aligned_f32) {
    constexpr bool kAlignedF32 = decltype(aligned_f32)::value;
    using Points = Vec4Matrix<float, kAlignedF32>;
    launch(Rounding<kAlignedF32>{point_set, Points(point_set.points), Points(centre), out, group});
  });
}

// Sums of squares and products of points with such a squared norm cannot overflow.
LOSSOPS_INLINE bool is_in_range(float sq_norm) { return sq_norm < 0x1p120F; }

// A warp takes a segment.
static __global__ void __launch_bounds__(kThreads)
    bound_segments_kernel(const __grid_constant__ ScoredTile scored) {
  const cuda::ThreadGroup warp(kWarp);
  const int64_t segment = blockIdx.x * kWarps + warp.index();
  const int64_t last = scored.tile.batch.references.points.rows() - 1;
  Array<float, 2> largest{};
  LOSSOPS_UNROLL
  for (int i = 0; i < kSegment; i += kWarp) {
    const Magnitudes own =
        scored.references.magnitudes[min(segment * kSegment + i + warp.lane(), last)];
    largest = {max(largest[0], is_in_range(own.sq_norm) ? own.sq_norm : kInfinity<float>),
               max(largest[1], own.error_bound)};
  }
  largest = warp.largest(largest);
  if (warp.lane() == 0 && segment < scored.segments) {
    scored.of_segments[segment] = {largest[0], largest[1]};
  }
}

}  // namespace lossops::mining
