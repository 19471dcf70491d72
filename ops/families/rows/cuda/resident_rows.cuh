// One pass over rows that stay in shared memory between their loss and their gradients. A warp
// writes the gradients of some columns, has those of its group's next row copied in their place,
// and reduces them an iteration later. So reads, writes and arithmetic overlap even where one row
// fills an SM. What does not fit is read twice.
#pragma once

#include <bit>

#include "ops/families/rows/cuda/row_tiles.cuh"
#include "ops/families/rows/cuda/stage.cuh"

namespace lossops::cuda {

struct ResidentPlan {
  int group;    // A thread group is a warp or the block.
  int columns;  // A group has room for this many columns.
  int bytes;    // A group takes this much shared memory.
  // Each input starts at this byte of it. One with -1 is read from global memory.
  int starts[kMaxInputs];
};

// A thread group's row, whose resident columns are whole packs from the first that is aligned.
template <class LoadPolicy, class Program>
struct ResidentRow {
  static constexpr int kWidth = LoadPolicy::kWidth;
  using Element = Pack<typename LoadPolicy::Prediction, 1>;

  Array<char*, Program::kInputs> inputs{};  // These point to the first resident column.
  Array<char*, Program::kGrads> grads{};
  int prologue = 0;  // This many columns come before that.
  int count = 0;     // This many columns are resident, or none if the row is ignored.
  int label = kIgnored;
  bool exists = false;
  // This is the input in the label's column. Widening it here would wait for its load.
  Element picked{};

  ResidentRow() = default;

  LOSSOPS_INLINE ResidentRow(const KernelArgs& args, const Program& program,
                             const ResidentPlan& plan, uint32_t index, int64_t unchecked_label)
      : exists(index < args.rows) {
    if (exists) {
      RowOf<Program> row(args, index);
      const int width = static_cast<int>(args.cols);
      label = static_cast<int>(check_label(args, program, unchecked_label));
      if (label >= 0) {
        picked = Element::gather(row.inputs[0] + size_t{Element::kBytes} * label, 0);
      }
      prologue = ThreadGroup(plan.group)
                     .store_alignment()
                     .then(args.inputs[0], row.inputs[0])
                     .template prologue<kWidth>(width);
      count = label == kIgnored ? 0 : min((width - prologue) & -kWidth, plan.columns);
      row.skip_columns(args, prologue);
      inputs = row.inputs;
      grads = row.grads;
    }
  }

  LOSSOPS_INLINE Alignment alignment(const ThreadGroup& group) const {
    return {static_cast<uint32_t>(-prologue), group.store_alignment().packs};
  }

  template <int kCount>
  LOSSOPS_INLINE Array<char*, kCount> from_start(Array<char*, kCount> rows,
                                                 const Operand* operands) const {
    LOSSOPS_UNROLL
    for (int i = 0; i < kCount; ++i) {
      rows[i] -= prologue * static_cast<int>(operands[i].col_stride);
    }
    return rows;
  }
};

template <class LoadPolicy, class Program>
struct ResidentGroup {
  static constexpr int kWidth = LoadPolicy::kWidth;
  static constexpr int kPacks = Program::kInputs == 1 ? 2 : 1;
  using Resident = ResidentRow<LoadPolicy, Program>;

  const KernelArgs& args;
  const Program& program;
  const ResidentPlan& plan;
  char* shared;

  Resident last;  // This row is reduced, and its gradients are still to be written.
  Resident next;
  typename Program::template GradCoefs<float> coefs;  // These belong to the last row.
  float label_gradient;

  // Writes the last row's gradients while it reduces the next, and returns that one's loss.
  // `following()` gives the row after it.
  template <class Following>
  LOSSOPS_INLINE float advance(float scale, Following following) {
    const ThreadGroup group = ThreadGroup::of_whole_warps(plan.group);
    auto state = State<float, Program>::template empty<float>();
    const auto reduce = [&](auto& x, const auto& tile_index) {
      reduce_tile(program, state, x, tile_index);
    };
    const auto write = [&](auto& x, const auto& tile_index) {
      store_tile_gradients(args, program, coefs, last.grads, x, tile_index);
    };
    write_rest();  // The columns that are not resident go first, while they are still in the cache.

    // `first` is where this warp's tile starts, and the same in all its lanes.
    const int iteration_columns = plan.group * kWidth * kPacks;
    const int start = (group.lane() & -kWarp) * kWidth;
    int first = start;
    const auto iterate = [&]<bool kWhole>() {
      visit_resident<kWhole>(last, first, write);
      __syncwarp();
      fetch<kWhole>(next, first);
      if (kWhole || first > start) {
        __pipeline_wait_prior(1);
        __syncwarp();
        visit_resident<kWhole>(next, first - iteration_columns, reduce);
      }
      first += iteration_columns;
    };
    const int last_whole =
        min(last.count, next.count) - iteration_columns + (plan.group - kWarp) * kWidth;
    LOSSOPS_NO_UNROLL
    while (first < plan.columns) {
      iterate.template operator()<false>();
      // Whole tiles need no bounds checks. With more inputs, this second loop would crowd the
      // instruction cache.
      if constexpr (Program::kInputs == 1) {
        LOSSOPS_NO_UNROLL
        while (first <= last_whole) {
          iterate.template operator()<true>();
        }
      }
    }
    write_label();

    // The work on the columns that are not resident fills the wait for the last tile.
    last = next;
    next = following();
    if (last.label != kIgnored) {
      for_each_other_tile<Eviction::normal>(last, reduce);
    }
    wait_for_stages();
    if (first > start) {
      visit_resident<false>(last, first - iteration_columns, reduce);
    }

    merge_lanes(program, state, group);
    const auto target = row_target<float, Program>(args, nullptr, last.label,
                                                   [&](int /*column*/) { return last.picked[0]; });
    const auto result = program.finish(state, target);
    coefs = program.prepare(result.stats, scale);
    label_gradient = program.label_gradient(coefs, target);
    return group.lane() == 0 && last.label != kIgnored ? result.term : 0;
  }

 private:
  static LOSSOPS_INLINE int bytes_of(int input) {
    return input < Program::kGrads ? sizeof(typename LoadPolicy::Prediction)
                                   : sizeof(typename LoadPolicy::Other);
  }

  LOSSOPS_INLINE bool is_resident(int input) const {
    return input < Program::kGrads || plan.starts[input] >= 0;
  }

  LOSSOPS_INLINE char* copy_of(int input) const {
    return input == 0 ? shared : shared + plan.starts[input];
  }

  // Lanes copy neighbouring units, so where a pack has two, they copy for each other.
  template <bool kWhole>
  LOSSOPS_INLINE void fetch(const Resident& row, int first) const {
    LOSSOPS_UNROLL
    for (int input = 0; input < Program::kInputs; ++input) {
      const int bytes = bytes_of(input);
      const int unit = 16 / bytes;
      LOSSOPS_UNROLL
      for (int i = 0; i < kPacks * kWidth; i += unit) {
        const int column = first + i / kWidth * plan.group * kWidth + i % kWidth * kWarp +
                           static_cast<int>(threadIdx.x % kWarp) * unit;
        if (is_resident(input) && (kWhole || column < row.count)) {
          __pipeline_memcpy_async(copy_of(input) + column * bytes,
                                  row.inputs[input] + static_cast<uint32_t>(column * bytes), 16);
        }
      }
    }
    __pipeline_commit();
  }

  // Calls `visit(inputs, tile_index)`, with columns counted from the first that is resident.
  template <bool kWhole, class Visit>
  LOSSOPS_INLINE void visit_resident(const Resident& row, int first, Visit visit) const {
    using Indexing = TileIndex<kWidth, kPacks, kWhole>;
    const Indexing tile_index{first + static_cast<int>(threadIdx.x % kWarp) * kWidth,
                              plan.group * kWidth, row.count};
    if (kWhole || tile_index.first < tile_index.end) {
      Inputs<LoadPolicy, Program, Indexing> x;
      x.each([&](auto& tile, int input) {
        is_resident(input) ? tile.load_shared(copy_of(input), tile_index)
                           : tile.template load<Eviction::normal>(args.inputs[input],
                                                                  row.inputs[input], tile_index);
      });
      visit(x, tile_index);
    }
  }

  // Does the same for the columns that are not resident, counted from the row's start.
  template <Eviction kEviction, class Visit>
  LOSSOPS_INLINE void for_each_other_tile(const Resident& row, Visit visit) const {
    if (row.count == args.cols) {
      return;
    }
    const auto inputs = row.from_start(row.inputs, args.inputs);
    const auto visit_loaded = [&]<class Rest>(const Rest& tile_index) {
      Inputs<LoadPolicy, Program, Rest> x;
      x.each([&](auto& tile, int i) {
        i < Program::kGrads
            ? tile.template load_aligned<kEviction, false>(args.inputs[i], inputs[i], tile_index)
            : tile.template load<kEviction>(args.inputs[i], inputs[i], tile_index);
      });
      visit(x, tile_index);
    };
    const ThreadGroup group(plan.group);
    group.for_each_tile<kWidth, kPacks>(row.alignment(group), static_cast<int>(args.cols),
                                        visit_loaded, row.count);
  }

  LOSSOPS_INLINE void write_rest() const {
    const ThreadGroup group(plan.group);
    const int width = static_cast<int>(args.cols);
    const auto grads = last.from_start(last.grads, args.grads);
    if (last.label != kIgnored) {
      for_each_other_tile<Eviction::first>(last, [&](auto& x, const auto& tile_index) {
        store_tile_gradients(args, program, coefs, grads, x, tile_index);
      });
    } else if (last.exists) {
      group.for_each_tile<kWidth, 1>(last.alignment(group), width, [&](const auto& tile_index) {
        store_zeros<LoadPolicy>(args, grads, tile_index);
      });
    }
  }

  // The lane that has written the label's column writes it again.
  LOSSOPS_INLINE void write_label() const {
    const ThreadGroup group(plan.group);
    if (last.label >= 0 &&
        group.owns_column<kWidth>(last.alignment(group), static_cast<int>(args.cols), last.label)) {
      Resident::Element::of([&](int /*i*/) {
        return label_gradient;
      }).store(last.grads[0] + (last.label - last.prologue) * bytes_of(0));
    }
  }
};

template <class LoadPolicy, class Program>
__global__ void __launch_bounds__(ResidentTuning::kThreadsPerSm<Program::kInputs>, 1)
    resident_rows_kernel(const __grid_constant__ GridReduction reduction,
                         const __grid_constant__ KernelArgs args,
                         const __grid_constant__ Program program,
                         const __grid_constant__ ResidentPlan plan) {
  extern __shared__ uint4 shared[];
  const float scale = gradient_scale<Memory, float>(reduction.flags);
  const ThreadGroup group(plan.group);
  const uint32_t groups = gridDim.x * group.per_block();
  const auto label_of = [&](uint32_t row) {
    return row < args.rows ? fetch_labels<Program, 1>(args, RowPointers<0, 0>(args, row).target)[0]
                           : 0;
  };
  uint32_t index = blockIdx.x * group.per_block() + group.index();
  int64_t label = label_of(index);
  const auto following = [&] {
    const ResidentRow<LoadPolicy, Program> row(args, program, plan, index, label);
    index += groups;
    label = label_of(index);  // The label is loaded a row ahead, so that its latency is hidden.
    return row;
  };
  // The shuffle keeps the address in a register, or every access would work it out again.
  const auto address = static_cast<uint32_t>(__cvta_generic_to_shared(shared));
  void* storage =
      __cvta_shared_to_generic(__shfl_sync(kEveryLane, address + group.index() * plan.bytes, 0));
  ResidentGroup<LoadPolicy, Program> rows{args, program,    plan, static_cast<char*>(storage),
                                          {},   following()};
  Sums sums{};
  do {
    sums[0] += rows.advance(scale, following);
  } while (rows.last.exists);
  grid_reduce(reduction, sums);
}

// Returns false if the arguments do not suit this kernel.
template <class LoadPolicy, class Program>
bool launch_resident(const KernelFlags& flags, const KernelArgs& args, const Program& program) {
  using Tuning = ResidentTuning;
  if (!flags.loss || !flags.gradients || args.rows < multiprocessors() ||
      args.rows * args.cols < Tuning::kMinElementsPerSm * multiprocessors() ||
      !std::ranges::all_of(args.inputs, is_contiguous_or_constant)) {
    return false;
  }
  ResidentPlan plan{};
  int column_bytes = 0;
  for (int i = 0; i < Program::kInputs; ++i) {
    const Operand* in_step[] = {args.inputs, args.inputs + i, args.grads};
    const bool resident =
        args.inputs[i].data != nullptr && can_write_packs(in_step, LoadPolicy::kWidth);
    if (!resident && i < Program::kGrads) {
      return false;
    }
    plan.starts[i] = resident ? column_bytes : -1;
    column_bytes += resident ? args.inputs[i].bytes : 0;
  }
  const int shared_budget = shared_bytes_per_block() - Tuning::kReservedBytes;
  const int64_t row_bytes = args.cols * column_bytes;
  if (row_bytes < Tuning::kMinRowBytes || row_bytes > 2 * shared_budget) {
    return false;
  }

  // The group is the smallest that leaves room for all those threads, or that keeps the GPU busy.
  constexpr int kThreads = Tuning::kThreadsPerSm<Program::kInputs>;
  const int64_t to_fit =
      ceil_div<int64_t>(row_bytes * kThreads, shared_budget - shared_budget / 20);
  const int64_t to_fill = int64_t{multiprocessors()} * kThreads / args.rows;
  plan.group = power_of_two_below(
      std::max({int64_t{kWarp}, 2 * to_fit - 1, std::min(to_fill, args.cols / LoadPolicy::kWidth)}),
      std::bit_floor<unsigned>(kThreads));
  const int gap = plan.group * LoadPolicy::kWidth;
  plan.columns = row_bytes <= shared_budget ? static_cast<int>(args.cols) & -LoadPolicy::kWidth
                                            : shared_budget / column_bytes / gap * gap;
  plan.bytes = plan.columns * column_bytes;
  for (int& start : plan.starts) {
    start = start < 0 ? start : start * plan.columns;
  }
  const int groups = plan.group == kWarp ? Tuning::kWarpsPerBlock : 1;
  Grid grid{ceil_div<int64_t>(args.rows, groups), groups * plan.group,
            static_cast<size_t>(groups * plan.bytes)};
  const auto kernel = resident_rows_kernel<LoadPolicy, Program>;
  const int waves = plan.group <= Tuning::kSmallBlockThreads ? Tuning::kSmallBlockWaves : 1;
  grid.max_summing_per_multiprocessor =
      waves * blocks_that_fit(reinterpret_cast<const void*>(kernel), grid.threads,
                              grid.shared_bytes, shared_budget);
  launch_reduce(kernel, flags, grid, args, program, plan);
  return true;
}

}  // namespace lossops::cuda
