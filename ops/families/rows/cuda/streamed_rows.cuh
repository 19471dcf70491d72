// Rows of any width and stride, streamed through the registers of a team each.
#pragma once

#include "ops/families/rows/cuda/row_tiles.cuh"

namespace lossops::cuda {

// With one input, gradients fit in few enough registers for the largest block.
template <class Access, bool kGradients, class Program>
constexpr int max_streamed_threads() {
  return (Access::kPacked and kGradients and Program::kInputs == 1) ? 1024 : 256;
}

template <class Access, bool kGradients, class Program>
constexpr int min_streamed_blocks() {
  if (max_streamed_threads<Access, kGradients, Program>() == 1024) {
    return 1;
  }
  const bool needs_more_registers = kGradients || Program::kSums > 3;
  return needs_more_registers ? 3 : 4;
}

// A row that is cut into pieces takes up to three launches, one for each of the last three.
enum class Phase : uint8_t { whole, fold_pieces, merge_pieces, write_pieces };

struct Streaming {
  Phase phase;
  int team;
  int piece;       // columns
  int64_t pieces;  // in a row
  void* states;    // of each piece
  char* notes;     // of each row, if the caller keeps none
};

// A team's piece of a row. Each step finds the row's operands for itself, which is cheaper than
// keeping their addresses in registers.
template <class Access, class Program>
class StreamedPiece {
 public:
  using Real = typename Access::Real;
  using Notes = Values<Real, Program::kNotes>;

  LOSSOPS_INLINE StreamedPiece(const Work& work, const Program& program, const Streaming& plan,
                               int64_t item)
      : work_(work), program_(program), plan_(plan), row_(item) {
    if (plan.pieces > 1 && plan.phase != Phase::merge_pieces) {
      // Neighbouring teams take what is neighbouring in memory.
      const int64_t inner = work.across ? work.rows : plan.pieces;
      const int64_t outer = item / inner;
      row_ = work.across ? item - outer * inner : outer;
      piece_ = static_cast<int>(work.across ? outer : item - outer * inner);
    }
    label_ = fetch_labels<Program, 1>(work, row().target)[0];
  }

  LOSSOPS_INLINE Notes recall() {
    const auto notes = read<Notes>(notes_at(row()));
    label_ = check_label<Program>(work_, label_);
    return notes;
  }

  // A team that is not `real` only keeps the others in its warp company.
  LOSSOPS_INLINE Notes fold(bool real, Real scale, Sums& sums) {
    const Team team(plan_.team);
    auto state = Folded::template empty<Real>();
    if (plan_.phase == Phase::merge_pieces) {
      fold_states(state);
    } else if (!is_worth_skipping()) {
      fold_columns(state);
    }
    merge_lanes(program_, state, team);
    if (plan_.phase == Phase::fold_pieces) {
      if (real && team.lane() == 0) {
        states()[piece_] = state;
      }
      return {};
    }
    label_ = check_label<Program>(work_, label_);
    const auto place = row();
    const auto target = target_of(place);
    const auto result = program_.finish(state, target);
    if (real && team.lane() == 0) {
      const Real term = label_ == kIgnored ? 0 : result.term;
      sums[0] += term;
      sums[1] += target.value;
      record_term<Real, Program>(work_, place.terms, term, scale);
      if (Program::kNotes > 0 && notes_at(place) != nullptr) {
        write(notes_at(place), result.notes);
      }
    }
    return result.notes;
  }

  // Walks backwards, to start with what `fold` has just brought into the caches.
  LOSSOPS_INLINE void write_gradients(const Notes& notes, Real scale) const {
    auto place = row();
    const auto slopes = program_.prepare(notes, row_scale(work_, place.upstream, scale));
    const bool active = label_ != kIgnored && slopes.active;
    place.skip_columns(work_, first());
    const Team team(plan_.team);
    const Lead lead = team.lead_for_writing().then(work_.grads, place.grads);
    team.walk<kWidth, kPacks, true>(lead, count(), [&]<class Where>(Where spots) {
      if (!active) {
        return store_zeros<Access>(work_, place.grads, spots);
      }
      Inputs<Access, Program, Where> x;
      x.template load<Reuse::never>(work_, place.inputs, spots);
      store_tile_gradients(work_, program_, slopes, place.grads, x, spots);
    });
    if constexpr (Program::kLabelled) {
      // The lane that has written the label's column writes it again.
      const int64_t column = label_ - first();
      if (column >= 0 && column < count() && team.walks<kWidth>(lead, count(), column)) {
        store(place.grads[0] + column * work_.grads[0].step, work_.grads[0].type,
              program_.label_gradient(slopes, target_of(row())));
      }
    }
  }

 private:
  static constexpr int kWidth = Access::kWidth;
  static constexpr int kPacks = packs_per_tile<Access, Program>();
  using Folded = State<Real, Program>;

  LOSSOPS_INLINE RowOf<Program> row() const { return {work_, row_}; }
  LOSSOPS_INLINE int64_t first() const { return int64_t{piece_} * plan_.piece; }
  LOSSOPS_INLINE int count() const { return smaller<int64_t>(plan_.piece, work_.width - first()); }
  LOSSOPS_INLINE Folded* states() const {
    return static_cast<Folded*>(plan_.states) + int64_t{row_} * plan_.pieces;
  }
  LOSSOPS_INLINE char* notes_at(const RowOf<Program>& place) const {
    return plan_.notes != nullptr ? plan_.notes + row_ * sizeof(Notes) : place.notes;
  }

  // A short row is read whatever its label, to save waiting for that first.
  LOSSOPS_INLINE bool is_worth_skipping() const {
    constexpr int64_t kLongRow = 4096;
    if (Program::kLabelled && work_.width >= kLongRow && work_.target.data != nullptr) {
      return label_ == work_.ignore_index;
    }
    return false;
  }

  LOSSOPS_INLINE RowTarget<Real> target_of(const RowOf<Program>& place) const {
    return row_target<Real, Program>(work_, place.target, label_, [&](int64_t column) {
      const char* at = place.inputs[0] + column * work_.inputs[0].step;
      if constexpr (Access::kPacked) {
        return Pack<typename Access::Prediction, 1>::gather(at, 0)[0];
      } else {
        return load<Real>(at, work_.inputs[0].type);
      }
    });
  }

  LOSSOPS_INLINE void fold_columns(Folded& state) const {
    auto place = row();
    place.skip_columns(work_, first());
    const Lead lead = Lead().then(work_.inputs[0], place.inputs[0]);
    Team(plan_.team).walk<kWidth, kPacks>(lead, count(), [&]<class Where>(Where spots) {
      Inputs<Access, Program, Where> x;
      x.load(work_, place.inputs, spots);
      fold_tile(program_, state, x, spots);
    });
  }

  LOSSOPS_INLINE void fold_states(Folded& state) const {
    const Team team(plan_.team);
    LOSSOPS_NO_UNROLL
    for (int piece = team.lane(); piece < plan_.pieces; piece += team.size()) {
      merge(program_, state, states()[piece]);
    }
  }

  const Work& work_;
  const Program& program_;
  const Streaming& plan_;
  typename Access::Index row_;
  int piece_ = 0;
  int64_t label_;
};

template <class Access, bool kGradients, class Program>
__global__ void __launch_bounds__((max_streamed_threads<Access, kGradients, Program>()),
                                  (min_streamed_blocks<Access, kGradients, Program>()))
    streamed_rows_kernel(const __grid_constant__ Totals totals, const __grid_constant__ Work work,
                         const __grid_constant__ Program program,
                         const __grid_constant__ Streaming plan, int64_t items) {
  using Real = typename Access::Real;
  const Job& job = totals.job;
  if (is_done<Cells>(job)) {
    return;
  }
  const Real scale =
      (kGradients && job.gradients) || Program::kScalesTerms ? gradient_scale<Cells, Real>(job) : 0;
  const Team team(plan.team);
  Sums sums{};
  for (int64_t first = int64_t{blockIdx.x} * team.per_block(); first < items;
       first += gridDim.x * team.per_block()) {
    const bool real = first + team.index() < items;
    StreamedPiece<Access, Program> piece(work, program, plan, real ? first + team.index() : first);
    const auto notes = kGradients && plan.phase == Phase::write_pieces
                           ? piece.recall()
                           : piece.fold(real, scale, sums);
    if constexpr (kGradients) {
      if (job.gradients && real) {
        piece.write_gradients(notes, scale);
      }
    }
  }
  contribute(totals, sums);
}

}  // namespace lossops::cuda
