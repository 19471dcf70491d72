// The steps between inputs and points.
//
// A step is what a team does for one row. It is written once: the team is a CUDA block
// (cuda/team.cuh) or a single CPU thread (cpu/team.h).
#pragma once

#include "ops/core/totals.h"
#include "ops/losses/batch_triplet/work.h"

namespace lossops::mining {

template <class Team>
LOSSOPS_INLINE double length_of(const Team& team, const Matrix& matrix, int64_t row) {
  Values<double, 1> sum{};
  for (int64_t column = team.lane(); column < matrix.columns; column += team.size()) {
    sum[0] += square<double>(Team::get(matrix, row, column));
  }
  return std::sqrt(team.total(sum)[0]);
}

// A point among the others, to take as the origin before anything is rounded. The median of three
// rows is as good as the mean for that, and no outlier or NaN can move it far.
template <class Real>
struct FindCentre {
  Matrix points;
  bool of_units;
  Real* centre;

  template <class Team>
  LOSSOPS_INLINE void operator()(const Team& team, int64_t /*row*/) const {
    const Values<int64_t, 3> rows{0, points.rows / 2, points.rows - 1};
    Values<double, 3> lengths;
    LOSSOPS_UNROLL
    for (int i = 0; i < 3; ++i) {
      lengths[i] = of_units ? length_of(team, points, rows[i]) : 1;
    }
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
  Side side;
  const Real* centre;

  template <class Team>
  LOSSOPS_INLINE void operator()(const Team& team, int64_t row) const {
    const double length = length_of(team, side.input, row);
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
