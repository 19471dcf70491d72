// The shape of a launch of the streamed row kernel: how many threads share a row, and whether rows
// are cut into pieces.
#pragma once

#include "ops/families/rows/cuda/streamed_rows.cuh"

namespace lossops::cuda {

template <class Access, class Program>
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
          {Phase::merge_pieces, power_of_two_below(pieces, kThreads), piece, pieces,
           states.as<void>(), notes.as<char>()},
          work_.rows);
    if (job_.gradients) {
      write_pieces(notes.as<char>());
    }
  }

 private:
  using Real = typename Access::Real;
  static constexpr int kThreads = 256;
  static constexpr int kTile = Access::kWidth * packs_per_tile<Access, Program>();

  [[nodiscard]] int64_t busy_threads() const { return int64_t{multiprocessors_} * 1024; }

  // Gives each thread about `tiles`, or fewer if that would leave the GPU idle or a team under
  // `least`, whose accesses would be too short.
  [[nodiscard]] int team_for(int tiles, int least, int most) const {
    if (work_.across) {
      return 1;
    }
    const int64_t to_fill_gpu = 2 * busy_threads() / std::max<int64_t>(work_.rows, 1);
    const int64_t wanted = std::max({work_.width / (tiles * kTile), int64_t{least}, to_fill_gpu});
    return power_of_two_below(std::min(wanted, work_.width / Access::kWidth), most);
  }

  // Merging a team costs as much as a tile, and more across warps, so each thread gets several.
  [[nodiscard]] int folding_team() const {
    constexpr int kTilesToFold = Program::kPeaks > 0 ? 4 : 2;  // peaks make it two merges
    if (job_.gradients) {
      // A large team keeps few rows in flight, so that the second walk finds its row in cache.
      return team_for(kTilesToFold, 8, max_streamed_threads<Access, true, Program>());
    }
    return std::max(team_for(kTilesToFold, 4, kWarp), team_for(16, 4, kThreads));
  }

  // The whole row, unless rows are too few to fill the GPU, or very wide.
  [[nodiscard]] int folding_piece(int team) const {
    constexpr int64_t kWorthTwoLaunches = 1 << 20;
    constexpr int64_t kMaxStates = (3 << 19) / sizeof(State<Real, Program>);  // 1.5 MB of scratch
    int64_t columns = kMaxTilesInASum * kTile;                                // of a thread
    const int64_t elements = work_.rows * work_.width;
    if (work_.rows * team < 2 * busy_threads() && elements >= kWorthTwoLaunches) {
      const int64_t most_pieces = std::max<int64_t>(1, kMaxStates / work_.rows);
      columns = std::min(columns, std::max({int64_t{128}, elements / (4 * busy_threads()),
                                            ceil_div(work_.width, most_pieces * team)}));
    }
    return static_cast<int>(round_up<int64_t>(columns, kTile) * team);
  }

  // With the notes at hand the pieces of a row are independent, so they can be short.
  void write_pieces(char* notes) const {
    const int team = team_for(2, 16, kThreads / 2);
    const int64_t pieces = std::max<int64_t>(1, work_.width / (team * kTile * 2));
    const int piece =
        static_cast<int>(round_up<int64_t>(ceil_div(work_.width, pieces), team * kTile));
    const Streaming plan{
        Phase::write_pieces, team, piece, ceil_div<int64_t>(work_.width, piece), nullptr, notes};
    Job job = job_;
    job.reduces = false;
    start(job, plan, work_.rows * plan.pieces);
  }

  void start(const Job& job, const Streaming& plan, int64_t items) const {
    constexpr bool kHasGradients = Program::kGrads > 0;
    const int threads = plan.team > kWarp ? plan.team : kThreads / 2;
    // The general kernel is built once, for both jobs.
    const bool fits_forward = !job.gradients && threads <= kThreads;
    Grid grid{ceil_div<int64_t>(items, threads / plan.team), threads};
    if (job.gradients) {
      grid.most_summing_per_multiprocessor = kMostSummingWriters;
    }
    grid.resident_per_multiprocessor = threads <= kThreads ? 3 : 1;
    launch(fits_forward ? streamed_rows_kernel < Access, kHasGradients && !Access::kPacked,
           Program >    : streamed_rows_kernel<Access, kHasGradients, Program>, job, grid, work_,
           program_, plan, items);
  }

  const Job& job_;
  const Work& work_;
  const Program& program_;
  int multiprocessors_ = multiprocessors();
};

// False if the work does not suit the packed kernel.
template <class Access, class Program>
bool launch_streamed(const Job& job, const Work& work, const Program& program) {
  const Operand* outputs[] = {work.grads, work.grads + 1, work.grads + 2};
  if (Access::kPacked && !(std::ranges::all_of(work.inputs, is_contiguous_or_constant) &&
                           can_write_packs(outputs, Access::kWidth))) {
    return false;
  }
  StreamedLaunch<Access, Program>(job, work, program).run();
  return true;
}

}  // namespace lossops::cuda
