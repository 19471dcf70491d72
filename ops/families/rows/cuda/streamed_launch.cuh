// The shape of a launch of the streamed row kernel: how many threads share a row, and whether rows
// are cut into chunks.
#pragma once

#include "ops/families/rows/cuda/streamed_rows.cuh"

namespace lossops::cuda {

template <class LoadPolicy, class Program>
class StreamedLaunch {
 public:
  StreamedLaunch(const KernelFlags& flags, const KernelArgs& args, const Program& program)
      : flags_(flags), args_(args), program_(program) {}

  void run() const {
    const bool has_stats = !flags_.loss && args_.stats.data != nullptr;
    if (has_stats && args_.cols > 0) {
      return write_chunks(nullptr);
    }
    const int group = reducing_group();
    const int chunk = reducing_chunk(group);
    if (chunk >= args_.cols) {
      return start(flags_, {Phase::whole, group, chunk, 1, nullptr, nullptr}, args_.rows);
    }

    const int64_t chunks = ceil_div<int64_t>(args_.cols, chunk);
    const Scratch states(args_.rows * chunks * sizeof(State<Real, Program>));
    const Scratch stats(flags_.gradients ? args_.rows * Program::kStats * sizeof(Real) : 0);
    KernelFlags flags = flags_;
    flags.gradients = flags.reduces = false;
    start(flags, {Phase::reduce_chunks, group, chunk, chunks, states.as<void>(), nullptr},
          args_.rows * chunks);
    flags.reduces = flags_.reduces;
    start(flags,
          {Phase::merge_chunks, power_of_two_below(chunks, kThreads), chunk, chunks,
           states.as<void>(), stats.as<char>()},
          args_.rows);
    if (flags_.gradients) {
      write_chunks(stats.as<char>());
    }
  }

  [[nodiscard]] int reducing_group() const {
    constexpr bool kHasMaxima = Program::kMaxima > 0;
    if (flags_.gradients) {
      return group_for(Tuning::kOnePass<kHasMaxima, LoadPolicy::kWidth == 4>,
                       max_streamed_threads<LoadPolicy, true, Program>());
    }
    return std::max(group_for(Tuning::kWithinWarp<kHasMaxima>, kWarp),
                    group_for(Tuning::kAcrossWarps, kThreads));
  }

  // A chunk is the whole row, unless rows are too few to fill the GPU, or very wide.
  [[nodiscard]] int reducing_chunk(int group) const {
    constexpr int64_t kMaxStates = Tuning::kMaxStateBytes / sizeof(State<Real, Program>);
    int64_t columns = kMaxTilesInASum * kTile;  // A thread takes this many columns.
    const int64_t elements = args_.rows * args_.cols;
    if (args_.rows * group < 2 * busy_threads() && elements >= Tuning::kMinElementsToChunk) {
      const int64_t max_chunks = std::max<int64_t>(1, kMaxStates / args_.rows);
      columns = std::min(columns, std::max({int64_t{Tuning::kMinChunkColumnsPerThread},
                                            elements / (4 * busy_threads()),
                                            ceil_div(args_.cols, max_chunks * group)}));
    }
    return static_cast<int>(round_up<int64_t>(columns, kTile) * group);
  }

 private:
  using Real = typename LoadPolicy::Real;
  using Tuning = StreamedTuning;
  static constexpr int kThreads = Tuning::kThreads;
  static constexpr int kTile = LoadPolicy::kWidth * streamed_packs<LoadPolicy, Program>();

  [[nodiscard]] int64_t busy_threads() const {
    return int64_t{multiprocessors_} * Tuning::kBusyThreadsPerSm;
  }

  // Returns the threads of a group, which are more than `target` asks if the GPU would be idle.
  [[nodiscard]] int group_for(Tuning::Group target, int max_threads) const {
    if (args_.column_major) {
      return 1;
    }
    const int64_t to_fill_gpu = 2 * busy_threads() / std::max<int64_t>(args_.rows, 1);
    // A row that falls just short of filling a group gets that group all the same.
    const int64_t for_tiles = args_.cols * 9 / 8 / (target.tiles * kTile);
    const int64_t wanted = std::max({for_tiles, int64_t{target.min_threads}, to_fill_gpu});
    return power_of_two_below(std::min(wanted, args_.cols / LoadPolicy::kWidth), max_threads);
  }

  void write_chunks(char* stats) const {
    const int group = group_for(Tuning::kFromStats, kThreads / 2);
    const int64_t chunks =
        std::max<int64_t>(1, args_.cols / (group * kTile * Tuning::kFromStats.tiles));
    const int chunk =
        static_cast<int>(round_up<int64_t>(ceil_div(args_.cols, chunks), group * kTile));
    const StreamedPlan plan{
        Phase::write_chunks, group, chunk, ceil_div<int64_t>(args_.cols, chunk), nullptr, stats};
    KernelFlags flags = flags_;
    flags.reduces = false;
    start(flags, plan, args_.rows * plan.chunks);
  }

  void start(const KernelFlags& flags, const StreamedPlan& plan, int64_t items) const {
    constexpr bool kHasGradients = Program::kGrads > 0;
    const int threads = plan.group > kWarp ? plan.group : kThreads / 2;
    // The strided kernel is built once, for forward and backward.
    constexpr bool kForwardHasGradients = kHasGradients && !LoadPolicy::kVectorized;
    const bool fits_forward = !flags.gradients && threads <= kThreads;
    Grid grid{ceil_div<int64_t>(items, threads / plan.group), threads};
    if (flags.gradients) {
      grid.max_summing_per_multiprocessor = kMaxSummingWithGradients;
    }
    grid.resident_per_multiprocessor = threads <= kThreads ? Tuning::kMinLargeStateBlocksPerSm : 1;
    launch_reduce(fits_forward ? streamed_rows_kernel<LoadPolicy, kForwardHasGradients, Program>
                               : streamed_rows_kernel<LoadPolicy, kHasGradients, Program>,
                  flags, grid, args_, program_, plan, items);
  }

  const KernelFlags& flags_;
  const KernelArgs& args_;
  const Program& program_;
  int multiprocessors_ = multiprocessors();
};

// Returns false if the arguments do not suit the vectorized kernel.
template <class LoadPolicy, class Program>
bool launch_streamed(const KernelFlags& flags, const KernelArgs& args, const Program& program) {
  if (LoadPolicy::kVectorized && !(std::ranges::all_of(args.inputs, is_contiguous_or_constant) &&
                                   can_write_packs(grads_of(args), LoadPolicy::kWidth))) {
    return false;
  }
  StreamedLaunch<LoadPolicy, Program>(flags, args, program).run();
  return true;
}

}  // namespace lossops::cuda
