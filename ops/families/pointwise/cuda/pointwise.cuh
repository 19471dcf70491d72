// The pointwise family on CUDA: a kernel for the loss, and one for its gradients, which can give
// the loss in the same pass.
#pragma once

#include "ops/cuda/totals.cuh"
#include "ops/families/pointwise/contract.h"
#include "ops/families/pointwise/cuda/slope_notes.cuh"

namespace lossops {
namespace cuda {

inline constexpr int kPointwiseThreads = 256;

// Rows are cut into pieces, and each piece goes to a team.
struct Cut {
  int team;
  int piece;  // columns
  int64_t pieces_per_row;
  int64_t blocks;
};

// `tile` is the elements in a thread's tile.
inline Cut cut_up(const Work& work, int tile, int blocks_per_multiprocessor) {
  // Longer pieces spread the cost of finding them, once there are enough to fill the GPU.
  constexpr int64_t kMaxTiles = 32;
  const int64_t wanted = int64_t{multiprocessors()} * blocks_per_multiprocessor;
  const auto columns =
      tile * std::clamp<int64_t>(work.rows * work.width / (wanted * kPointwiseThreads * tile), 1,
                                 kMaxTiles);
  Cut cut{};
  cut.team = power_of_two_below(
      std::max(work.width / columns, std::min<int64_t>(work.width / tile, 8)), kPointwiseThreads);
  const int64_t pieces = std::max<int64_t>(1, work.width / (cut.team * columns));
  cut.piece = static_cast<int>(
      round_up<int64_t>(std::max<int64_t>(1, ceil_div(work.width, pieces)), cut.team * tile));
  cut.pieces_per_row = ceil_div<int64_t>(work.width, cut.piece);
  cut.blocks = ceil_div<int64_t>(work.rows * cut.pieces_per_row, kPointwiseThreads / cut.team);
  return cut;
}

template <class Access, bool kGradients, class Formula>
struct PointwiseSweep {
  using Real = typename Access::Real;
  using Place = Row<Formula::kInputs, Formula::kGrads>;
  using Slopes = Values<Real, Formula::kGrads>;

  const Job& job;
  const Formula& formula;
  const Work& work;
  Place row;
  Real scale;
  Real loss = 0;
  Real weight = 0;

  template <class Where>
  LOSSOPS_INLINE void visit(const Where& spots) {
    if constexpr (kGradients) {
      if (Access::kPacked || job.gradients) {
        return backward(spots);
      }
    }
    if constexpr (!kGradients || !Access::kPacked) {
      forward(spots);
    }
  }

 private:
  // Whether the tile has nothing but zeros for terms and slopes, so that its inputs need no
  // reading.
  template <class Where>
  LOSSOPS_INLINE bool is_masked(const Where& spots) const {
    if constexpr (Formula::kMaskInput >= 0) {
      Tile<Access, typename Access::Other, Where> mask;
      mask.template load<Reuse::later>(work.inputs[Formula::kMaskInput],
                                       row.inputs[Formula::kMaskInput], spots);
      bool masked = work.terms.data == nullptr;
      every_pack(spots, [&](int pack) {
        each_in_pack(spots, [&](int i) { masked &= mask.get(pack, i) != 1; });
      });
      return masked;
    }
    return false;
  }

  // Adds a pack's terms to the sums, and hands each to `visit`.
  template <class Where, class Visit>
  LOSSOPS_INLINE void sum_pack(Inputs<Access, Formula, Where>& inputs, const Where& spots, int pack,
                               Visit visit) {
    Real sum = 0;
    each_in_pack(spots, [&](int i) {
      const auto x = inputs.get(pack, i);
      const Real term = value_at(formula, x);
      sum = i == 0 ? term : sum + term;
      // In one pass the divisor is known by now.
      if constexpr (Formula::kCountedInput >= 0 && !(kGradients && Access::kPacked)) {
        weight += weight_at(formula, x);
      }
      visit(i, x, term);
    });
    loss += sum;
  }

  template <class Where>
  LOSSOPS_INLINE void forward(const Where& spots) {
    if (is_masked(spots)) {
      return;
    }
    Inputs<Access, Formula, Where> inputs;
    inputs.load(work, row.inputs, spots);
    each_pack(spots, [&](int pack) {
      Values<Real, Where::kWidth> terms;
      sum_pack(inputs, spots, pack, [&](int i, const auto& /*x*/, Real term) { terms[i] = term; });
      store_pack<Access, float>(work.terms, row.terms, spots, pack,
                                [&](int i) { return terms[i]; });
      if constexpr (Formula::kUnitSlopes) {
        if (work.notes.data != nullptr) {
          SlopeNotes<Access, Where>::store(work.notes, row.notes, spots, pack, [&](int i) {
            return note_of_slope(slopes_at(formula, inputs.get(pack, i))[0]);
          });
        }
      }
    });
  }

  template <class Where>
  LOSSOPS_INLINE void backward(const Where& spots) {
    if constexpr (Formula::kUnitSlopes) {
      SlopeNotes<Access, Where> notes;
      if (work.notes.data != nullptr && notes.load(work.notes, row.notes, spots)) {
        return each_pack(spots, [&](int pack) {
          scale_and_store(spots, pack, [&](int i) {
            return slopes_of_note<Formula::kGrads>(static_cast<Real>(notes.get(pack, i)));
          });
        });
      }
    }
    if (is_masked(spots)) {
      return store_zeros<Access>(work, row.grads, spots);
    }
    Inputs<Access, Formula, Where> inputs;
    inputs.template load<Reuse::never>(work, row.inputs, spots);
    each_pack(spots, [&](int pack) {
      // The terms share most of their arithmetic with the slopes, so backward sums them too.
      Values<Slopes, Where::kWidth> slopes;
      sum_pack(inputs, spots, pack,
               [&](int i, const auto& x, Real /*term*/) { slopes[i] = slopes_at(formula, x); });
      scale_and_store(spots, pack, [&](int i) { return slopes[i]; });
    });
  }

  template <class Where, class SlopesOf>
  LOSSOPS_INLINE void scale_and_store(const Where& spots, int pack, SlopesOf slopes_of) const {
    const auto store_scaled = [&](auto scaled) {
      store_gradients<Access>(work, row.grads, spots, pack, [&](int i) {
        Slopes slopes = slopes_of(i);
        LOSSOPS_UNROLL
        for (int grad = 0; grad < Formula::kGrads; ++grad) {
          slopes[grad] = scaled(slopes[grad], i);
        }
        return slopes;
      });
    };
    if constexpr (kOverBlank<Formula>) {  // The loss is reduced, and the scale finite.
      store_scaled([&](Real slope, int /*i*/) { return slope * scale; });
    } else if (work.upstream.data == nullptr) {
      store_scaled([&](Real slope, int /*i*/) { return times(slope, scale); });
    } else {
      using One = Spots<Where::kWidth, 1>;
      Tile<Access, float, One> upstream;
      upstream.template load<Reuse::never>(work.upstream, row.upstream,
                                           One{static_cast<int>(spots.column(pack)), 0, 0});
      store_scaled([&](Real slope, int i) { return times(slope, upstream.get(0, i)); });
    }
  }
};

template <class Access, bool kGradients, class Formula>
LOSSOPS_INLINE void sweep_block(const Job& job, const Part<Formula>& part, const Cut& cut,
                                int64_t block, typename Access::Real scale, Sums& sums) {
  const Work& work = part.work;
  const Team team(cut.team);
  const int64_t item = block * team.per_block() + team.index();
  const int64_t row_index = work.rows == 1 ? 0 : item / cut.pieces_per_row;
  const int64_t first = (item - row_index * cut.pieces_per_row) * cut.piece;
  if (row_index >= work.rows || first >= work.width) {
    return;
  }
  // Returns the sum of this thread's terms.
  const auto sweep_piece = [&]<class Swept>(const Swept& formula) {
    PointwiseSweep<Access, kGradients, Swept> sweep{job, formula, work, {work, row_index}, scale};
    auto& row = sweep.row;
    row.skip_columns(work, first);
    const Lead lead = kGradients ? Lead().then(work.grads, row.grads)
                                 : Lead()
                                       .then(work.inputs[0], row.inputs[0])
                                       .then(work.terms, row.terms)
                                       .then(work.notes, row.notes);
    team.walk<Access::kWidth, packs_per_tile<Access, Swept>()>(
        lead, static_cast<int>(smaller<int64_t>(cut.piece, work.width - first)),
        [&](const auto& spots) { sweep.visit(spots); });
    sums[0] += sweep.loss;
    sums[1] += sweep.weight;
    return sweep.loss;
  };
  char* marks = part.blanks.marks;
  if constexpr (kGradients && Access::kPacked && Formula::kCountedInput >= 0) {
    if (marks != nullptr) {
      // Or the predictions would be asked for only once the mark has come.
      const int column = threadIdx.x * (kLineBytes / sizeof(typename Access::Prediction));
      if (column < Blanks::kPiece && first + column < work.width) {
        prefetch(work.inputs[0].data + (first + column) * work.inputs[0].step);
      }
      if (marks[item] == 0 && isfinite(scale)) {
        sweep_piece(OverBlank<Formula>{{}, part.formula});
        return;
      }
    }
  }
  const auto sum = sweep_piece(part.formula);
  if (std::is_same_v<Formula, CountOnes> && marks != nullptr && sum != 0) {
    marks[item] = 1;
  }
}

// Side parts are small, and have masks of any type. Not inlined, so that all kernels share it.
template <class Real, bool kGradients, class Side>
__device__ __noinline__ double sweep_side(const Job& job, const Part<Side>& part, const Cut& cut,
                                          int64_t block, Real scale) {
  Sums sums{};
  sweep_block<General<Real>, kGradients>(job, part, cut, block, scale, sums);
  return sums[0];
}

template <class Side>
struct Cuts {
  Cut main;
  Values<Cut, SideParts<Side>::kCount> sides;
  int64_t blocks;
};

template <class Access, bool kGradients, class Formula, class Side>
__global__ void __launch_bounds__(kPointwiseThreads, kGradients ? 3 : 4)
    pointwise_kernel(const __grid_constant__ Totals totals,
                     const __grid_constant__ Part<Formula> main,
                     const __grid_constant__ SideParts<Side> sides,
                     const __grid_constant__ Cuts<Side> cuts) {
  using Real = typename Access::Real;
  const Job& job = totals.job;
  if (kGradients && is_done<Cells>(job)) {
    return;
  }
  const Real scale = kGradients && job.gradients ? gradient_scale<Cells, Real>(job) : 0;
  Sums sums{};
  for (int64_t turn = blockIdx.x; turn < cuts.blocks; turn += gridDim.x) {
    // Gradients start at the end, which the pass before may have left in L2.
    int64_t block = kGradients ? cuts.blocks - 1 - turn : turn;
    if (block < cuts.main.blocks) {
      sweep_block<Access, kGradients>(job, main, cuts.main, block, scale, sums);
    } else if constexpr (SideParts<Side>::kCount > 0) {
      block -= cuts.main.blocks;
      const int side = block < cuts.sides[0].blocks ? 0 : 1;
      sums[0] += sweep_side<Real, kGradients>(job, sides.parts[side], cuts.sides[side],
                                              block - side * cuts.sides[0].blocks, scale);
    }
  }
  contribute(totals, sums);
}

template <class Access, bool kGradients, class Formula, class Side>
void launch_pointwise(const Job& job, const Part<Formula>& main, const SideParts<Side>& sides) {
  // For each multiprocessor. Short pieces keep the streams close together in memory, which pays
  // unless arithmetic, or a note that is all there is to read, makes their start count.
  const bool streams_floats = Access::kWidth == 4 && main.work.notes.data == nullptr;
  const int main_blocks = !kGradients ? 8 : streams_floats ? 96 : 48;
  constexpr int kSideBlocks = kGradients ? 1 : 2;
  Cuts<Side> cuts{};
  cuts.main = cut_up(main.work, Access::kWidth * packs_per_tile<Access, Formula>(), main_blocks);
  if (main.blanks.marks != nullptr) {
    const auto pieces = ceil_div<int64_t>(main.work.width, Blanks::kPiece);
    cuts.main = {kPointwiseThreads, Blanks::kPiece, pieces, pieces};
  }
  cuts.blocks = cuts.main.blocks;
  if constexpr (SideParts<Side>::kCount > 0) {
    for (int i = 0; i < SideParts<Side>::kCount; ++i) {
      cuts.sides[i] = cut_up(sides.parts[i].work,
                             packs_per_tile<General<typename Access::Real>, Side>(), kSideBlocks);
      cuts.blocks += cuts.sides[i].blocks;
    }
  }
  Grid grid{cuts.blocks, kPointwiseThreads};
  grid.resident_per_multiprocessor = 3;
  launch(pointwise_kernel<Access, kGradients, Formula, Side>, job, grid, main, sides, cuts);
}

}  // namespace cuda

template <Backend kTarget, class Formula, class Side>
void PointwiseKernels<kTarget, Formula, Side>::run(const Job& job, const Part<Formula>& main,
                                                   const SideParts<Side>& sides) {
  using namespace cuda;
  constexpr bool kHasGradients = Formula::kGrads > 0;
  const Work& work = main.work;
  const bool launched = with_packed<Formula>(job, work, [&]<class Access>(Access /*access*/) {
    const Operand* outputs[] = {work.grads, work.grads + 1, work.grads + 2, &work.terms,
                                &work.notes};
    const bool writes_gradients = std::ranges::any_of(work.grads, &Operand::data);
    if (!std::ranges::all_of(work.inputs, is_contiguous_or_constant) ||
        !is_contiguous_or_constant(work.upstream) || !can_write_packs(outputs, Access::kWidth) ||
        job.gradients != writes_gradients) {
      return false;
    }
    job.gradients
        ? launch_pointwise<Access, (kHasGradients and Access::kVarying < 0)>(job, main, sides)
        : launch_pointwise<Access, false>(job, main, sides);
    return true;
  });
  if (!launched) {
    job.in_double ? launch_pointwise<General<double>, kHasGradients>(job, main, sides)
                  : launch_pointwise<General<float>, kHasGradients>(job, main, sides);
  }
}

}  // namespace lossops
