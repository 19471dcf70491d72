// The pointwise family on CUDA: one kernel for forward, backward and both in one pass.
#pragma once

#include <algorithm>

#include "ops/cuda/packing.h"
#include "ops/cuda/slope_notes.cuh"
#include "ops/cuda/totals.cuh"
#include "ops/families/pointwise_formula.h"

namespace lossops {
namespace cuda {

inline constexpr int kPointwiseThreads = 256;

// Enough loads in flight to fill the memory bus, from three blocks on each multiprocessor.
template <class Real, int kWidth, class Formula>
inline constexpr int kPointwisePacks = sizeof(Real) == 8 ? 2
                                       : kWidth == 1     ? 4
                                                         : (Formula::kInputs > 2 ? 8 : 16) / kWidth;

// Rows are cut into pieces, and each piece goes to a team.
struct Cut {
  int team;
  int piece;  // columns
  int64_t pieces_per_row;
  int64_t blocks;
};

inline Cut cut_up(const Work& work, int tile) {
  // Longer pieces spread the cost of finding them, once there are enough to fill the GPU.
  constexpr int64_t kLongPiecesFrom = 1 << 24;
  const int tiles = work.rows * work.width >= kLongPiecesFrom ? 4 : 1;
  Cut cut{};
  cut.team = power_of_two_above(ceil_div<int64_t>(work.width, tile * tiles), kPointwiseThreads);
  cut.piece = cut.team * tile * tiles;
  cut.pieces_per_row = ceil_div<int64_t>(work.width, cut.piece);
  cut.blocks = ceil_div<int64_t>(work.rows * cut.pieces_per_row, kPointwiseThreads / cut.team);
  return cut;
}

template <class Real, class Formula>
struct PointwiseSweep {
  static constexpr int kInputs = Formula::kInputs;
  static constexpr int kGrads = Formula::kGrads;
  using Place = Row<kInputs, kGrads>;

  const Job& job;
  const Formula& formula;
  const Work& work;
  Real scale;
  Real loss = 0;
  Real weight = 0;

  template <class Where>
  LOSSOPS_INLINE void visit(const Place& row, const Where& spots) {
    Tiles<Real, Where, kGrads> grads;
    if (!recall_slopes(row, spots, grads)) {
      Tiles<Real, Where, kInputs> inputs;
      inputs.load(work.inputs, row.inputs, spots);
      if (kGrads == 0 || !job.gradients) {
        return forward(row, spots, inputs);
      }
      if constexpr (kGrads > 0) {
        // The terms share most of their arithmetic with the slopes, so backward sums them too.
        every_element(spots, [&](int pack, int i) {
          add_term(inputs.get(pack, i), spots.has(pack));
          grads.set(pack, i, slopes_at(formula, inputs.get(pack, i)));
        });
      }
    }
    if constexpr (kGrads > 0) {
      scale_and_store(row, spots, grads);
    }
  }

 private:
  LOSSOPS_INLINE Real add_term(const Values<Real, kInputs>& x, bool exists) {
    const Real term = value_at(formula, x);
    loss = exists ? loss + term : loss;
    if constexpr (Formula::kCountedInput >= 0) {
      weight = exists ? weight + weight_at(formula, x) : weight;
    }
    return term;
  }

  template <class Where>
  LOSSOPS_INLINE void forward(const Place& row, const Where& spots,
                              const Tiles<Real, Where, kInputs>& inputs) {
    if constexpr (Formula::kUnitSlopes) {
      if (work.notes.data != nullptr) {
        SlopeNotes<Where> notes;
        every_element(spots, [&](int pack, int i) {
          notes.set(pack, i, note_of_slope(slopes_at(formula, inputs.get(pack, i))[0]));
        });
        notes.store(work.notes, row.notes, spots);
      }
    }
    Tile<Real, Where> terms;
    every_element(spots, [&](int pack, int i) {
      terms.packs[pack][i] = add_term(inputs.get(pack, i), spots.has(pack));
    });
    terms.store(work.terms, row.terms, spots);
  }

  template <class Where>
  LOSSOPS_INLINE bool recall_slopes(const Place& row, const Where& spots,
                                    Tiles<Real, Where, kGrads>& slopes) const {
    if constexpr (Formula::kUnitSlopes) {
      SlopeNotes<Where> notes;
      if (!job.loss && work.notes.data != nullptr && notes.load(work.notes, row.notes, spots)) {
        every_element(spots, [&](int pack, int i) {
          slopes.set(pack, i, slopes_of_note<kGrads>(static_cast<Real>(notes.get(pack, i))));
        });
        return true;
      }
    }
    return false;
  }

  template <class Where>
  LOSSOPS_INLINE void scale_and_store(const Place& row, const Where& spots,
                                      Tiles<Real, Where, kGrads>& grads) const {
    const auto multiply = [&](auto factor) {
      every_element(spots, [&](int pack, int i) {
        LOSSOPS_UNROLL
        for (auto& grad : grads.tiles.items) {
          grad.packs[pack][i] = times(grad.packs[pack][i], factor(pack, i));
        }
      });
    };
    if (work.upstream.data == nullptr) {
      multiply([&](int /*pack*/, int /*i*/) { return scale; });
    } else {
      Tiles<Real, Where, 1> upstream;
      upstream.load(&work.upstream, {row.upstream}, spots);
      multiply([&](int pack, int i) { return upstream.get(pack, i)[0]; });
    }
    grads.store(work.grads, row.grads, spots);
  }
};

template <class Real, int kWidth, class Formula>
LOSSOPS_INLINE void sweep_block(const Job& job, const Part<Formula>& part, const Cut& cut,
                                int64_t block, Real scale, Sums& sums) {
  const Work& work = part.work;
  const Team team(cut.team);
  const int64_t item = block * team.per_block() + team.index();
  const int64_t row_index = cut.pieces_per_row == 1 ? item : item / cut.pieces_per_row;
  if (row_index >= work.rows) {
    return;
  }
  const int64_t first = (item - row_index * cut.pieces_per_row) * cut.piece;
  const int count = static_cast<int>(smaller<int64_t>(cut.piece, work.width - first));
  Row<Formula::kInputs, Formula::kGrads> row(work, row_index);
  row.skip_columns(work, first);

  // An input may be misaligned, but no output.
  const Lead lead = Lead()
                        .then(work.inputs[0], row.inputs[0])
                        .then(work.terms, row.terms)
                        .then(work.notes, row.notes)
                        .then(work.grads, row.grads);
  PointwiseSweep<Real, Formula> sweep{job, part.formula, work, scale};
  team.walk<kWidth, kPointwisePacks<Real, kWidth, Formula>>(
      lead, count, [&](const auto& spots) { sweep.visit(row, spots); });
  sums[0] += sweep.loss;
  sums[1] += sweep.weight;
}

template <class Side>
struct Cuts {
  Cut main;
  Values<Cut, SideParts<Side>::kCount> sides;
  int64_t blocks;
};

inline int pointwise_pack_width(const Work& work) {
  const Operand* outputs[] = {work.grads, work.grads + 1, work.grads + 2, &work.terms, &work.notes};
  const bool packed = std::ranges::all_of(work.inputs, can_read_packs) &&
                      can_read_packs(work.upstream) && can_write_packs(outputs, pack_width(work));
  return packed ? pack_width(work) : 1;
}

template <class Real, int kWidth, class Formula, class Side>
__global__ void __launch_bounds__(kPointwiseThreads, 3)
    pointwise_kernel(const __grid_constant__ Totals totals,
                     const __grid_constant__ Part<Formula> main,
                     const __grid_constant__ SideParts<Side> sides,
                     const __grid_constant__ Cuts<Side> cuts) {
  const Job& job = totals.job;
  if (is_done<Cells>(job)) {
    return;
  }
  const Real scale = job.gradients ? gradient_scale<Cells, Real>(job) : 0;
  Sums sums{};
  for (int64_t turn = blockIdx.x; turn < cuts.blocks; turn += gridDim.x) {
    // Backward starts at the end, which forward may have left in L2.
    int64_t block = job.loss ? turn : cuts.blocks - 1 - turn;
    if (block < cuts.main.blocks) {
      sweep_block<Real, kWidth>(job, main, cuts.main, block, scale, sums);
    } else if constexpr (SideParts<Side>::kCount > 0) {
      block -= cuts.main.blocks;
      int side = 0;
      while (block >= cuts.sides[side].blocks) {
        block -= cuts.sides[side++].blocks;
      }
      // Side parts are small, and often have masks, so they take the general path.
      sweep_block<Real, 1>(job, sides.parts[side], cuts.sides[side], block, scale, sums);
    }
  }
  contribute(totals, sums);
}

}  // namespace cuda

template <Backend kTarget, class Formula, class Side>
void PointwiseKernels<kTarget, Formula, Side>::run(const Job& job, const Part<Formula>& main,
                                                   const SideParts<Side>& sides) {
  using namespace cuda;
  with_pack(job, pointwise_pack_width(main.work), [&]<class Real, int kWidth>() {
    Cuts<Side> cuts{};
    cuts.main = cut_up(main.work, kWidth * kPointwisePacks<Real, kWidth, Formula>);
    cuts.blocks = cuts.main.blocks;
    if constexpr (SideParts<Side>::kCount > 0) {
      for (int i = 0; i < SideParts<Side>::kCount; ++i) {
        cuts.sides[i] = cut_up(sides.parts[i].work, kPointwisePacks<Real, 1, Side>);
        cuts.blocks += cuts.sides[i].blocks;
      }
    }
    launch(pointwise_kernel<Real, kWidth, Formula, Side>, job, {cuts.blocks, kPointwiseThreads},
           main, sides, cuts);
  });
}

}  // namespace lossops
