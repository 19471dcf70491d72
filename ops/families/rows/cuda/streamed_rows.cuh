// The kernel for rows of any width and stride, which streams each through a thread group's
// registers.
#pragma once

#include "ops/families/rows/cuda/row_tiles.cuh"

namespace lossops::cuda {

template <class LoadPolicy, bool kGradients, class Program>
constexpr int max_streamed_threads() {
  return (LoadPolicy::kVectorized and kGradients and Program::kInputs == 1)
             ? StreamedTuning::kMaxThreads
             : StreamedTuning::kThreads;
}

template <class LoadPolicy, bool kGradients, class Program>
constexpr int min_streamed_blocks() {
  if (max_streamed_threads<LoadPolicy, kGradients, Program>() == StreamedTuning::kMaxThreads) {
    return 1;
  }
  const bool has_large_state = kGradients || Program::kSums > 3 || Program::kInputs > 1;
  return has_large_state ? StreamedTuning::kMinLargeStateBlocksPerSm
                         : StreamedTuning::kMinBlocksPerSm;
}

template <class LoadPolicy, class Program>
constexpr int streamed_packs() {
  constexpr int kPacks = packs_per_tile<LoadPolicy, Program>();
  constexpr int kPackValues = LoadPolicy::kWidth * Program::kInputs;
  return Program::kWideRows ? min(kPacks, StreamedTuning::kMaxWideTileValues / kPackValues)
                            : kPacks;
}

// A row that is cut into chunks takes up to three launches: to reduce the chunks, to merge their
// states, and to write their gradients.
enum class Phase : uint8_t { whole, reduce_chunks, merge_chunks, write_chunks };

struct StreamedPlan {
  Phase phase;
  int group;
  int chunk;       // A chunk has this many columns.
  int64_t chunks;  // A row has this many chunks.
  void* states;    // Each chunk has a State here.
  char* stats;     // Each row has its stats here, if the caller saves none.
};

// A thread group's chunk of a row. Each function finds the row's operands for itself, which is
// cheaper than keeping their addresses in registers.
template <class LoadPolicy, class Program>
class StreamedChunk {
 public:
  using Real = typename LoadPolicy::Real;
  using Stats = Array<Real, Program::kStats>;

  LOSSOPS_INLINE StreamedChunk(const KernelArgs& args, const Program& program,
                               const StreamedPlan& plan, int64_t item)
      : args_(args), program_(program), plan_(plan), row_(item) {
    if (plan.chunks > 1 && plan.phase != Phase::merge_chunks) {
      // Neighbouring groups take what is neighbouring in memory.
      const int64_t inner = args.column_major ? args.rows : plan.chunks;
      const int64_t outer = item / inner;
      row_ = args.column_major ? item - outer * inner : outer;
      chunk_ = static_cast<int>(args.column_major ? outer : item - outer * inner);
    }
    label_ = fetch_labels<Program, 1>(args, row().target)[0];
  }

  LOSSOPS_INLINE Stats load_stats() {
    // With soft targets no row is skipped, so its inputs need not wait for its stats.
    if (LoadPolicy::kVectorized && Program::kLabelled && !Program::kWideRows &&
        args_.target.data == nullptr) {
      prefetch_inputs();
    }
    const auto stats = read<Stats>(stats_at(row()));
    label_ = check_label(args_, program_, label_);
    return stats;
  }

  // A group that is not `in_range` writes nothing. It runs only because its whole warp must
  // shuffle.
  LOSSOPS_INLINE Stats reduce(bool in_range, Real scale, Sums& sums) {
    const ThreadGroup group(plan_.group);
    auto state = RowState::template empty<Real>();
    if constexpr (Program::kEarlierStats > 0) {
      state.earlier = read<decltype(state.earlier)>(row().stats);
    }
    if (plan_.phase == Phase::merge_chunks) {
      reduce_states(state);
    } else if (!is_worth_skipping()) {
      reduce_columns(state);
    }
    merge_lanes(program_, state, group);
    if (plan_.phase == Phase::reduce_chunks) {
      if (in_range && group.lane() == 0) {
        states()[chunk_] = state;
      }
      return {};
    }
    label_ = check_label(args_, program_, label_);
    const auto pointers = row();
    const auto target = target_of(pointers);
    const auto result = program_.finish(state, target);
    if (in_range && group.lane() == 0) {
      const Real term = label_ == kIgnored ? 0 : result.term;
      sums[0] += term;
      sums[1] += target.value;
      record_term<Real, Program>(args_, pointers.losses, term, scale);
      if (Program::kStats > 0 && stats_at(pointers) != nullptr) {
        write(stats_at(pointers), result.stats);
      }
    }
    return result.stats;
  }

  // This goes backwards, to start with what `reduce` has just brought into the caches.
  LOSSOPS_INLINE void write_gradients(const Stats& stats, Real scale) const {
    auto pointers = row();
    const auto coefs = program_.prepare(stats, row_scale(args_, pointers.grad_output, scale));
    const bool active = label_ != kIgnored && coefs.active;
    pointers.skip_columns(args_, first());
    const ThreadGroup group(plan_.group);
    const Alignment alignment = group.store_alignment().then(args_.grads, pointers.grads);
    group.for_each_tile<kWidth, kPacks, true>(
        alignment, count(), [&]<class Indexing>(Indexing tile_index) {
          if (!active) {
            return store_zeros<LoadPolicy>(args_, pointers.grads, tile_index);
          }
          Inputs<LoadPolicy, Program, Indexing> x;
          // Only a whole row has just been brought into the caches by `reduce`. Chunks gain from
          // the normal priority only in float32, and with several inputs a second set of loads
          // would cost too many registers.
          constexpr bool kHasFloatPacks = kWidth == 4;
          if (kHasFloatPacks && Program::kInputs == 1 && plan_.phase != Phase::whole) {
            x.load(args_, pointers.inputs, tile_index);
          } else {
            x.template load<Eviction::first>(args_, pointers.inputs, tile_index);
          }
          store_tile_gradients(args_, program_, coefs, pointers.grads, x, tile_index);
        });
    if constexpr (Program::kLabelled) {
      // The lane that has written the label's column writes it again.
      const int64_t column = label_ - first();
      if (column >= 0 && column < count() &&
          group.owns_column<kWidth>(alignment, count(), column)) {
        store(pointers.grads[0] + column * args_.grads[0].col_stride, args_.grads[0].type,
              program_.label_gradient(coefs, target_of(row())));
      }
    }
  }

 private:
  static constexpr int kWidth = LoadPolicy::kWidth;
  static constexpr int kPacks = streamed_packs<LoadPolicy, Program>();
  using RowState = State<Real, Program>;

  LOSSOPS_INLINE RowOf<Program> row() const { return {args_, row_}; }
  LOSSOPS_INLINE int64_t first() const { return int64_t{chunk_} * plan_.chunk; }
  LOSSOPS_INLINE int count() const { return min<int64_t>(plan_.chunk, args_.cols - first()); }
  LOSSOPS_INLINE RowState* states() const {
    return static_cast<RowState*>(plan_.states) + int64_t{row_} * plan_.chunks;
  }
  LOSSOPS_INLINE char* stats_at(const RowOf<Program>& pointers) const {
    return plan_.stats != nullptr ? plan_.stats + row_ * sizeof(Stats) : pointers.stats;
  }

  // A short row is read whatever its target, to save waiting for that first.
  LOSSOPS_INLINE bool is_worth_skipping() const {
    constexpr int64_t kLongRow = 4096;
    if ((Program::kLabelled || Program::kMasked) && args_.cols >= kLongRow &&
        args_.target.data != nullptr) {
      return Program::kMasked ? target_of(row()).value == 0 : label_ == args_.ignore_index;
    }
    return false;
  }

  LOSSOPS_INLINE RowTarget<Real> target_of(const RowOf<Program>& pointers) const {
    return row_target<Real, Program>(args_, pointers.target, label_, [&](int64_t column) {
      const char* at = pointers.inputs[0] + column * args_.inputs[0].col_stride;
      if constexpr (LoadPolicy::kVectorized) {
        return Pack<typename LoadPolicy::Prediction, 1>::gather(at, 0)[0];
      } else {
        return load<Real>(at, args_.inputs[0].type);
      }
    });
  }

  // Each lane asks for a line of each input.
  LOSSOPS_INLINE void prefetch_inputs() const {
    auto pointers = row();
    pointers.skip_columns(args_, first());
    const uint32_t byte = ThreadGroup(plan_.group).lane() * kLineBytes;
    LOSSOPS_UNROLL
    for (int i = 0; i < Program::kInputs; ++i) {
      if (byte < count() * static_cast<uint32_t>(args_.inputs[i].col_stride)) {
        prefetch(pointers.inputs[i] + byte);
      }
    }
  }

  LOSSOPS_INLINE void reduce_columns(RowState& state) const {
    auto pointers = row();
    pointers.skip_columns(args_, first());
    const Alignment alignment = Alignment().then(args_.inputs[0], pointers.inputs[0]);
    ThreadGroup(plan_.group)
        .for_each_tile<kWidth, kPacks>(alignment, count(),
                                       [&]<class Indexing>(Indexing tile_index) {
                                         Inputs<LoadPolicy, Program, Indexing> x;
                                         x.load(args_, pointers.inputs, tile_index);
                                         reduce_tile(program_, state, x, tile_index);
                                       });
  }

  LOSSOPS_INLINE void reduce_states(RowState& state) const {
    const ThreadGroup group(plan_.group);
    LOSSOPS_NO_UNROLL
    for (int chunk = group.lane(); chunk < plan_.chunks; chunk += group.size()) {
      merge(program_, state, states()[chunk]);
    }
  }

  const KernelArgs& args_;
  const Program& program_;
  const StreamedPlan& plan_;
  typename LoadPolicy::Index row_;
  int chunk_ = 0;
  int64_t label_;
};

template <class LoadPolicy, bool kGradients, class Program>
__global__ void __launch_bounds__((max_streamed_threads<LoadPolicy, kGradients, Program>()),
                                  (min_streamed_blocks<LoadPolicy, kGradients, Program>()))
    streamed_rows_kernel(const __grid_constant__ GridReduction reduction,
                         const __grid_constant__ KernelArgs args,
                         const __grid_constant__ Program program,
                         const __grid_constant__ StreamedPlan plan, int64_t items) {
  using Real = typename LoadPolicy::Real;
  const KernelFlags& flags = reduction.flags;
  if (is_done<Memory>(flags)) {
    return;
  }
  const Real scale = (kGradients && flags.gradients) || Program::kScalesLosses
                         ? gradient_scale<Memory, Real>(flags)
                         : 0;
  const ThreadGroup group(plan.group);
  Sums sums{};
  for (int64_t first = int64_t{blockIdx.x} * group.per_block(); first < items;
       first += gridDim.x * group.per_block()) {
    const bool in_range = first + group.index() < items;
    StreamedChunk<LoadPolicy, Program> chunk(args, program, plan,
                                             in_range ? first + group.index() : first);
    const auto stats = kGradients && plan.phase == Phase::write_chunks
                           ? chunk.load_stats()
                           : chunk.reduce(in_range, scale, sums);
    if constexpr (kGradients) {
      if (flags.gradients && in_range) {
        chunk.write_gradients(stats, scale);
      }
    }
  }
  grid_reduce(reduction, sums);
}

}  // namespace lossops::cuda
