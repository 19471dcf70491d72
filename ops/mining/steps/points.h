// The steps between inputs and points.
//
// A step is what a team does for one row. It is written once: the team is a CUDA block
// (cuda/team.cuh) or a single CPU thread (cpu/team.h).
#pragma once

#include "ops/kernel/totals.h"
#include "ops/mining/work.h"

namespace lossops::mining {

template <class Team, int kCount>
LOSSOPS_INLINE Values<double, kCount> lengths_of(const Team& team, const Matrix& matrix,
                                                 const Values<int64_t, kCount>& rows) {
  Values<double, kCount> sums{};
  for (int64_t column = team.lane(); column < matrix.columns; column += team.size()) {
    Values<decltype(Team::get(matrix, 0, 0)), kCount> elements;
    LOSSOPS_UNROLL
    for (int i = 0; i < kCount; ++i) {
      elements[i] = Team::get(matrix, rows[i], column);
    }
    LOSSOPS_UNROLL
    for (int i = 0; i < kCount; ++i) {
      sums[i] += square<double>(elements[i]);
    }
  }
  sums = team.total(sums);
  LOSSOPS_UNROLL
  for (int i = 0; i < kCount; ++i) {
    sums[i] = std::sqrt(sums[i]);
  }
  return sums;
}

// A point among the others, to take as the origin before anything is rounded. The median of three
// rows is as good as the mean for that, and no outlier or NaN can move it far.
template <class Real>
struct FindCentre {
  static constexpr bool kAlongCoordinates = true;

  Matrix points;
  bool of_units;
  Real* centre;

  template <class Team>
  LOSSOPS_INLINE void operator()(const Team& team, int64_t /*row*/) const {
    const Values<int64_t, 3> rows{0, points.rows / 2, points.rows - 1};
    const auto lengths = of_units ? lengths_of(team, points, rows) : Values<double, 3>{1, 1, 1};
    for (int64_t column = team.lane(); column < points.columns; column += team.size()) {
      Values<Real, 3> samples;
      LOSSOPS_UNROLL
      for (int i = 0; i < 3; ++i) {
        const auto sample = static_cast<Real>(Team::get(points, rows[i], column) / lengths[i]);
        samples[i] = std::isfinite(sample) ? sample : 0;
      }
      const Real low = smaller(samples[0], samples[1]);
      const Real high = -smaller(-samples[0], -samples[1]);
      centre[column] = samples[2] < low ? low : smaller(high, samples[2]);
    }
  }
};

// Unit vectors, less the centre. In double, so that rows which all point nearly the same way keep
// their differences.
template <class Real>
struct Normalise {
  static constexpr bool kAlongCoordinates = true;

  Side side;
  const Real* centre;

  template <class Team>
  LOSSOPS_INLINE void operator()(const Team& team, int64_t row) const {
    const double length = lengths_of(team, side.input, Values<int64_t, 1>{row})[0];
    Real* point = reinterpret_cast<Real*>(side.points.at(row, 0));
    for (int64_t column = team.lane(); column < side.input.columns; column += team.size()) {
      const double unit = length == 0 ? 0 : Team::get(side.input, row, column) / length;
      point[column] = static_cast<Real>(unit - centre[column]);
    }
    if (team.lane() == 0) {
      side.lengths[row] = length;
    }
  }
};

template <class Real>
struct FinishGradient : Finish<Real> {
  static constexpr bool kAlongCoordinates = true;

  template <class Team>
  LOSSOPS_INLINE void operator()(const Team& team, int64_t row) const {
    const auto& [side, as_anchors, as_references, job, grad] =
        static_cast<const Finish<Real>&>(*this);
    const Real scale = gradient_scale<typename Team::Cells, Real>(job);
    const bool of_units = side.lengths != nullptr;
    const double length = of_units ? side.lengths[row] : 1;

    // Normalising takes away the part of the gradient that lies along the row. Zeros are passed
    // over, as a row that does not count may hold anything.
    Values<double, 1> along{};
    if (of_units) {
      LOSSOPS_NO_UNROLL
      for (int64_t column = team.lane(); column < grad.columns; column += team.size()) {
        const Real sum = as_anchors.sum(row, column) + as_references.sum(row, column);
        along[0] += sum == 0 ? 0 : sum * (Team::get(side.input, row, column) / length);
      }
      along = team.total(along);
    }
    LOSSOPS_NO_UNROLL
    for (int64_t column = team.lane(); column < grad.columns; column += team.size()) {
      Real sum = as_anchors.sum(row, column) + as_references.sum(row, column);
      if (of_units && (sum != 0 || along[0] != 0)) {
        const double unit = Team::get(side.input, row, column) / length;
        sum = static_cast<Real>((sum - along[0] * unit) / length);
      }
      Team::put(grad, row, column, sum == 0 ? 0 : sum * scale);
    }
  }
};

}  // namespace lossops::mining
