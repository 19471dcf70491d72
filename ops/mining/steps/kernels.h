// The kernels that are steps, the same for every back end.
#pragma once

#include "ops/mining/steps/all.h"
#include "ops/mining/steps/hard.h"
#include "ops/mining/steps/points.h"
#include "ops/mining/steps/semihard.h"

namespace lossops::mining {

// Such a step is also given a Room, in memory that its team shares.
template <class Step>
concept NeedsRoom = requires {
  typename Step::Room;
};

// Such a step needs only `total` of its team, which may then be of any size.
template <class Step>
concept AlongCoordinates = Step::kAlongCoordinates;

// Runs `step` for each row, with a team that suits their width. Each back end defines it.
template <Backend kTarget, class Real, class Step>
void each_row(const Step& step, int64_t rows, int64_t width);

template <Backend kTarget, class Real>
void Kernels<kTarget, Real>::find_centre(const Matrix& points, bool of_units, Real* centre) {
  each_row<kTarget, Real>(FindCentre<Real>{points, of_units, centre}, 1, points.columns);
}

template <Backend kTarget, class Real>
void Kernels<kTarget, Real>::normalise(const Side& side, const Real* centre) {
  each_row<kTarget, Real>(Normalise<Real>{side, centre}, side.input.rows, side.input.columns);
}

template <Backend kTarget, class Real>
void Kernels<kTarget, Real>::mine(Mining mining, const Tile<Real>& tile) {
  const int64_t width = tile.batch.references.points.rows;
  if (mining == Mining::hard) {
    each_row<kTarget, Real>(MineHard<Real>{tile}, tile.rows, width);
  } else if (mining == Mining::semihard) {
    each_row<kTarget, Real>(MineEachPositive<Real, Semihard>{tile}, tile.rows, width);
  } else if (tile.batch.cost.soft) {
    each_row<kTarget, Real>(MineEachPositive<Real, AllSoft>{tile}, tile.rows, width);
  } else {
    each_row<kTarget, Real>(MineEachPositive<Real, AllHinges>{tile}, tile.rows, width);
  }
}

template <Backend kTarget, class Real>
void Kernels<kTarget, Real>::merge_pulls(const Planes<Real>& pulls, int64_t rows) {
  each_row<kTarget, Real>(MergePulls<Real>{pulls, rows},
                          ceil_div<int64_t>(rows, MergePulls<Real>::kRows), rows);
}

template <Backend kTarget, class Real>
void Kernels<kTarget, Real>::finish(const Finish<Real>& finish) {
  each_row<kTarget, Real>(FinishGradient<Real>{finish}, finish.grad.rows, finish.grad.columns);
}

}  // namespace lossops::mining
