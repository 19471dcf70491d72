// Rows of any width and stride, streamed through the registers of a team each.
#pragma once

#include <algorithm>

#include "ops/cuda/packing.h"
#include "ops/cuda/row_ends.cuh"

namespace lossops::cuda {

template <class Real, int kWidth, class Program>
struct StreamedShape {
  // One input leaves room for more packs, and for the large teams that keep few rows in flight, so
  // that a second walk finds its row in L2.
  static constexpr bool kLean = Program::kInputs == 1 && sizeof(Real) == 4;
  static constexpr int kPacks = sizeof(Real) == 8 ? 2
                                : kWidth == 1     ? (kLean ? 8 : 4)
                                                  : (kLean ? 4 : 16 / kWidth);
  static constexpr int kMaxThreads = kLean ? 1024 : 256;
  static constexpr int kMinBlocks = kLean ? 1 : kWidth == 1 ? 3 : 2;
};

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
template <class Real, int kWidth, class Program>
class StreamedPiece {
 public:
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
    label_ = fetch_label<Program>(work, row().target);
  }

  LOSSOPS_INLINE Notes recall() const { return read<Notes>(notes_at(row())); }

  LOSSOPS_INLINE void check() { label_ = check_label<Program>(work_, label_); }

  LOSSOPS_INLINE Notes fold(Real scale, Sums& sums) const {
    const Team team(plan_.team);
    auto state = Folded::template empty<Real>();
    if (label_ != kIgnored) {
      plan_.phase == Phase::merge_pieces ? fold_states(state) : fold_columns(state);
      merge_lanes(program_, state, team);
    }
    if (plan_.phase == Phase::fold_pieces) {
      if (team.lane() == 0) {
        states()[piece_] = state;
      }
      return {};
    }
    const auto place = row();
    const auto target = target_of(place);
    const auto result = program_.finish(state, target);
    if (team.lane() == 0) {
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
    const Lead lead = Lead().then(work_.grads, place.grads);
    team.walk<kWidth, kPacks, true>(lead, count(), [&]<class Where>(Where spots) {
      Tiles<Real, Where, Program::kGrads> grads;
      if (active) {
        Tiles<Real, Where, Program::kInputs> x;
        x.template load<Reuse::never>(work_.inputs, place.inputs, spots);
        every_element(spots, [&](int pack, int i) {
          grads.set(pack, i, program_.gradient(slopes, x.get(pack, i)));
        });
      } else {
        every_element(spots, [&](int pack, int i) { grads.set(pack, i, {}); });
      }
      grads.store(work_.grads, place.grads, spots);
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
  static constexpr int kPacks = StreamedShape<Real, kWidth, Program>::kPacks;
  using Folded = State<Real, Program>;

  LOSSOPS_INLINE RowOf<Program> row() const { return {work_, row_}; }
  LOSSOPS_INLINE int64_t first() const { return int64_t{piece_} * plan_.piece; }
  LOSSOPS_INLINE int count() const { return smaller<int64_t>(plan_.piece, work_.width - first()); }
  LOSSOPS_INLINE Folded* states() const {
    return static_cast<Folded*>(plan_.states) + row_ * plan_.pieces;
  }
  LOSSOPS_INLINE char* notes_at(const RowOf<Program>& place) const {
    return plan_.notes != nullptr ? plan_.notes + row_ * sizeof(Notes) : place.notes;
  }

  LOSSOPS_INLINE RowTarget<Real> target_of(const RowOf<Program>& place) const {
    return row_target<Real, Program>(work_, place.target, label_, [&](int64_t column) {
      return load<Real>(place.inputs[0] + column * work_.inputs[0].step, work_.inputs[0].type);
    });
  }

  LOSSOPS_INLINE void fold_columns(Folded& state) const {
    auto place = row();
    place.skip_columns(work_, first());
    const Lead lead = Lead().then(work_.inputs[0], place.inputs[0]);
    Team(plan_.team).walk<kWidth, kPacks>(lead, count(), [&]<class Where>(Where spots) {
      Tiles<Real, Where, Program::kInputs> x;
      x.load(work_.inputs, place.inputs, spots);
      if constexpr (Program::kPeaks > 0) {
        auto peaks = state.peaks;
        every_element(spots, [&](int pack, int i) { program_.raise(peaks, x.get(pack, i)); });
        program_.rebase(state, peaks);
      }
      each_element(spots, [&](int pack, int i) { program_.add(state, x.get(pack, i)); });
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
  int64_t row_;
  int piece_ = 0;
  int64_t label_;
};

template <class Real, int kWidth, class Program>
__global__ void __launch_bounds__(StreamedShape<Real, kWidth, Program>::kMaxThreads,
                                  StreamedShape<Real, kWidth, Program>::kMinBlocks)
    streamed_rows_kernel(const __grid_constant__ Totals totals, const __grid_constant__ Work work,
                         const __grid_constant__ Program program,
                         const __grid_constant__ Streaming plan, int64_t items) {
  const Job& job = totals.job;
  if (is_done<Cells>(job)) {
    return;
  }
  const Real scale = job.gradients || Program::kScalesTerms ? gradient_scale<Cells, Real>(job) : 0;
  const Team team(plan.team);
  Sums sums{};
  for (int64_t item = int64_t{blockIdx.x} * team.per_block() + team.index(); item < items;
       item += gridDim.x * team.per_block()) {
    StreamedPiece<Real, kWidth, Program> piece(work, program, plan, item);
    Values<Real, Program::kNotes> notes{};
    if (plan.phase == Phase::write_pieces) {
      notes = piece.recall();
    }
    piece.check();
    if (plan.phase != Phase::write_pieces) {
      notes = piece.fold(scale, sums);
    }
    if constexpr (Program::kGrads > 0) {
      if (job.gradients) {
        piece.write_gradients(notes, scale);
      }
    }
  }
  contribute(totals, sums);
}

inline int streamed_pack_width(const Work& work) {
  const Operand* outputs[] = {work.grads, work.grads + 1, work.grads + 2};
  const bool packed = std::ranges::all_of(work.inputs, can_read_packs) &&
                      can_write_packs(outputs, pack_width(work));
  return packed ? pack_width(work) : 1;
}

template <class Real, int kWidth, class Program>
class StreamedLaunch {
 public:
  StreamedLaunch(const Job& job, const Work& work, const Program& program)
      : job_(job), work_(work), program_(program) {}

  void run() const {
    const bool has_notes = !job_.loss && work_.notes.data != nullptr;
    if (has_notes) {
      return write_pieces(nullptr);
    }
    const int team = folding_team();
    const int piece = folding_piece(team);
    if (piece >= work_.width) {
      return start(job_, {Phase::whole, team, piece, 1, nullptr, nullptr}, work_.rows);
    }

    const int64_t pieces = ceil_div<int64_t>(work_.width, piece);
    const Scratch states(work_.rows * pieces * sizeof(State<Real, Program>));
    const Scratch notes(job_.gradients ? work_.rows * Program::kNotes * sizeof(Real) : 0);
    Job job = job_;
    job.gradients = job.reduces = false;
    start(job, {Phase::fold_pieces, team, piece, pieces, states.as<void>(), nullptr},
          work_.rows * pieces);
    job.reduces = job_.reduces;
    start(job,
          {Phase::merge_pieces, power_of_two_above(pieces, kThreads), piece, pieces,
           states.as<void>(), notes.as<char>()},
          work_.rows);
    if (job_.gradients) {
      write_pieces(notes.as<char>());
    }
  }

 private:
  using Shape = StreamedShape<Real, kWidth, Program>;
  static constexpr int kThreads = 256;
  static constexpr int kTile = kWidth * Shape::kPacks;
  // Bounds the rounding error of a thread's running sums, and keeps columns within 32 bits.
  static constexpr int kMaxColumnsPerThread = 1024;

  int team_for(int columns_per_thread, int limit) const {
    return work_.across
               ? 1
               : power_of_two_above(ceil_div<int64_t>(work_.width, columns_per_thread), limit);
  }

  // Merging a team costs about as much as a tile, so each thread gets several.
  int folding_team() const {
    if (job_.gradients) {
      return team_for(32, Shape::kMaxThreads);
    }
    return std::max(team_for(32, kWarp), team_for(128, kThreads));
  }

  // The whole row, unless rows are too few to fill the GPU, or very wide.
  int folding_piece(int team) const {
    constexpr int64_t kWorthTwoLaunches = 1 << 20;
    int64_t columns = kMaxColumnsPerThread;
    const int64_t busy_threads = int64_t{multiprocessors()} * 1024;
    if (work_.rows * team < 4 * busy_threads && work_.rows * work_.width >= kWorthTwoLaunches) {
      columns = std::clamp<int64_t>(work_.rows * work_.width / (8 * busy_threads), 128, columns);
    }
    return static_cast<int>(ceil_div<int64_t>(columns, kTile) * kTile * team);
  }

  // With the notes at hand the pieces of a row are independent, so they can be short.
  void write_pieces(char* notes) const {
    const int team = team_for(32, kThreads);
    const int64_t pieces = std::max<int64_t>(1, work_.width / (team * 64));
    const int piece = static_cast<int>(
        ceil_div<int64_t>(ceil_div(work_.width, pieces), team * kWidth) * team * kWidth);
    const Streaming plan{
        Phase::write_pieces, team, piece, ceil_div<int64_t>(work_.width, piece), nullptr, notes};
    Job job = job_;
    job.reduces = false;
    start(job, plan, work_.rows * plan.pieces);
  }

  void start(const Job& job, const Streaming& plan, int64_t items) const {
    const int threads = plan.team > kWarp ? plan.team : kThreads / 2;
    launch(streamed_rows_kernel<Real, kWidth, Program>, job,
           {ceil_div<int64_t>(items, threads / plan.team), threads}, work_, program_, plan, items);
  }

  const Job& job_;
  const Work& work_;
  const Program& program_;
};

}  // namespace lossops::cuda
