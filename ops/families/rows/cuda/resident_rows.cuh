// One pass over rows that stay in shared memory between their loss and their gradients. A warp
// writes the gradients of some columns, has those of its team's next row copied in their place, and
// folds them a turn later. So reads, writes and arithmetic overlap even where one row fills a
// multiprocessor. What does not fit is read twice.
#pragma once

#include <bit>

#include "ops/families/rows/cuda/row_tiles.cuh"
#include "ops/families/rows/cuda/stage.cuh"

namespace lossops::cuda {

// Of a multiprocessor. More inputs take more registers.
template <class Program>
inline constexpr int kResidentThreads = Program::kInputs == 1 ? 1024 : 768;

struct Residence {
  int team;                // a warp or the block
  int columns;             // that a team has room for
  int bytes;               // of a team
  int starts[kMaxInputs];  // in those bytes; -1 for an input that is read where it lies
};

// A team's row, whose resident columns are whole packs from the first that is aligned.
template <class Access, class Program>
struct ResidentRow {
  static constexpr int kWidth = Access::kWidth;
  using Element = Pack<typename Access::Prediction, 1>;

  Values<char*, Program::kInputs> inputs{};  // at the first resident column
  Values<char*, Program::kGrads> grads{};
  int head = 0;   // the columns before that
  int count = 0;  // 0 if it is ignored
  int label = kIgnored;
  bool exists = false;
  Element picked{};  // in the label's column. Widening it here would wait for its load.

  ResidentRow() = default;

  LOSSOPS_INLINE ResidentRow(const Work& work, const Residence& plan, uint32_t index,
                             int64_t unchecked_label)
      : exists(index < work.rows) {
    if (exists) {
      RowOf<Program> row(work, index);
      const int width = static_cast<int>(work.width);
      label = static_cast<int>(check_label<Program>(work, unchecked_label));
      if (label >= 0) {
        picked = Element::gather(row.inputs[0] + size_t{Element::kBytes} * label, 0);
      }
      head = Team(plan.team)
                 .lead_for_writing()
                 .then(work.inputs[0], row.inputs[0])
                 .template head<kWidth>(width);
      count = label == kIgnored ? 0 : smaller((width - head) & -kWidth, plan.columns);
      row.skip_columns(work, head);
      inputs = row.inputs;
      grads = row.grads;
    }
  }

  LOSSOPS_INLINE Lead lead(const Team& team) const {
    return {static_cast<uint32_t>(-head), team.lead_for_writing().packs};
  }

  template <int kCount>
  LOSSOPS_INLINE Values<char*, kCount> from_start(Values<char*, kCount> rows,
                                                  const Operand* operands) const {
    LOSSOPS_UNROLL
    for (int i = 0; i < kCount; ++i) {
      rows[i] -= head * static_cast<int>(operands[i].step);
    }
    return rows;
  }
};

template <class Access, class Program>
struct ResidentTeam {
  static constexpr int kWidth = Access::kWidth;
  static constexpr int kPacks = Program::kInputs == 1 ? 2 : 1;
  using Resident = ResidentRow<Access, Program>;

  const Work& work;
  const Program& program;
  const Residence& plan;
  char* shared;

  Resident last;  // folded, with its gradients still to write
  Resident next;
  typename Program::template Slopes<float> slopes;  // of the last
  float label_gradient;

  // Writes the last row's gradients while it folds the next, and returns that one's term.
  // `following()` gives the row after it.
  template <class Following>
  LOSSOPS_INLINE float advance(float scale, Following following) {
    const Team team = Team::of_whole_warps(plan.team);
    auto state = State<float, Program>::template empty<float>();
    const auto fold = [&](auto& x, const auto& spots) { fold_tile(program, state, x, spots); };
    const auto write = [&](auto& x, const auto& spots) {
      store_tile_gradients(work, program, slopes, last.grads, x, spots);
    };
    write_rest();  // first, while it is still in the cache

    // `first` is where this warp's tile starts, and the same in all its lanes.
    const int turn = plan.team * kWidth * kPacks;
    const int start = (team.lane() & -kWarp) * kWidth;
    int first = start;
    const auto take_turn = [&]<bool kWhole>() {
      visit_resident<kWhole>(last, first, write);
      __syncwarp();
      fetch<kWhole>(next, first);
      if (kWhole || first > start) {
        __pipeline_wait_prior(1);
        __syncwarp();
        visit_resident<kWhole>(next, first - turn, fold);
      }
      first += turn;
    };
    const int last_whole = smaller(last.count, next.count) - turn + (plan.team - kWarp) * kWidth;
    LOSSOPS_NO_UNROLL
    while (first < plan.columns) {
      take_turn.template operator()<false>();
      // Whole tiles need no tests. With more inputs, the copy would crowd the instruction cache.
      if constexpr (Program::kInputs == 1) {
        LOSSOPS_NO_UNROLL
        while (first <= last_whole) {
          take_turn.template operator()<true>();
        }
      }
    }
    write_label();

    // This fills the wait for the last tile.
    last = next;
    next = following();
    if (last.label != kIgnored) {
      walk_rest<Reuse::later>(last, fold);
    }
    wait_for_stages();
    if (first > start) {
      visit_resident<false>(last, first - turn, fold);
    }

    merge_lanes(program, state, team);
    const auto target = row_target<float, Program>(work, nullptr, last.label,
                                                   [&](int /*column*/) { return last.picked[0]; });
    const auto result = program.finish(state, target);
    slopes = program.prepare(result.notes, scale);
    label_gradient = program.label_gradient(slopes, target);
    return team.lane() == 0 && last.label != kIgnored ? result.term : 0;
  }

 private:
  static LOSSOPS_INLINE int bytes_of(int input) {
    return input < Program::kGrads ? sizeof(typename Access::Prediction)
                                   : sizeof(typename Access::Other);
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
        const int column = first + i / kWidth * plan.team * kWidth + i % kWidth * kWarp +
                           static_cast<int>(threadIdx.x % kWarp) * unit;
        if (is_resident(input) && (kWhole || column < row.count)) {
          __pipeline_memcpy_async(copy_of(input) + column * bytes,
                                  row.inputs[input] + static_cast<uint32_t>(column * bytes), 16);
        }
      }
    }
    __pipeline_commit();
  }

  // Calls `visit(inputs, spots)`, with columns counted from the first that is resident.
  template <bool kWhole, class Visit>
  LOSSOPS_INLINE void visit_resident(const Resident& row, int first, Visit visit) const {
    using Where = Spots<kWidth, kPacks, kWhole>;
    const Where spots{first + static_cast<int>(threadIdx.x % kWarp) * kWidth, plan.team * kWidth,
                      row.count};
    if (kWhole || spots.first < spots.end) {
      Inputs<Access, Program, Where> x;
      x.each([&](auto& tile, int input) {
        is_resident(input)
            ? tile.load_shared(copy_of(input), spots)
            : tile.template load<Reuse::later>(work.inputs[input], row.inputs[input], spots);
      });
      visit(x, spots);
    }
  }

  // The same for the other columns, counted from the row's start.
  template <Reuse kReuse, class Visit>
  LOSSOPS_INLINE void walk_rest(const Resident& row, Visit visit) const {
    if (row.count == work.width) {
      return;
    }
    const auto inputs = row.from_start(row.inputs, work.inputs);
    const auto visit_loaded = [&]<class Rest>(const Rest& spots) {
      Inputs<Access, Program, Rest> x;
      x.each([&](auto& tile, int i) {
        i < Program::kGrads
            ? tile.template load_plain<kReuse, false>(work.inputs[i], inputs[i], spots)
            : tile.template load<kReuse>(work.inputs[i], inputs[i], spots);
      });
      visit(x, spots);
    };
    const Team team(plan.team);
    team.walk<kWidth, kPacks>(row.lead(team), static_cast<int>(work.width), visit_loaded,
                              row.count);
  }

  LOSSOPS_INLINE void write_rest() const {
    const Team team(plan.team);
    const int width = static_cast<int>(work.width);
    const auto grads = last.from_start(last.grads, work.grads);
    if (last.label != kIgnored) {
      walk_rest<Reuse::never>(last, [&](auto& x, const auto& spots) {
        store_tile_gradients(work, program, slopes, grads, x, spots);
      });
    } else if (last.exists) {
      team.walk<kWidth, 1>(last.lead(team), width,
                           [&](const auto& spots) { store_zeros<Access>(work, grads, spots); });
    }
  }

  // The lane that has written the label's column writes it again.
  LOSSOPS_INLINE void write_label() const {
    const Team team(plan.team);
    if (last.label >= 0 &&
        team.walks<kWidth>(last.lead(team), static_cast<int>(work.width), last.label)) {
      Resident::Element::of([&](int /*i*/) {
        return label_gradient;
      }).store(last.grads[0] + (last.label - last.head) * bytes_of(0));
    }
  }
};

template <class Access, class Program>
__global__ void __launch_bounds__(kResidentThreads<Program>, 1)
    resident_rows_kernel(const __grid_constant__ Totals totals, const __grid_constant__ Work work,
                         const __grid_constant__ Program program,
                         const __grid_constant__ Residence plan) {
  extern __shared__ uint4 shared[];
  const float scale = gradient_scale<Cells, float>(totals.job);
  const Team team(plan.team);
  const uint32_t teams = gridDim.x * team.per_block();
  const auto label_of = [&](uint32_t row) {
    return row < work.rows ? fetch_labels<Program, 1>(work, Row<0, 0>(work, row).target)[0] : 0;
  };
  uint32_t index = blockIdx.x * team.per_block() + team.index();
  int64_t label = label_of(index);
  const auto following = [&] {
    const ResidentRow<Access, Program> row(work, plan, index, label);
    index += teams;
    label = label_of(index);  // a row ahead, so that its latency is hidden
    return row;
  };
  // The shuffle keeps the address in a register, or every access would work it out again.
  const auto address = static_cast<uint32_t>(__cvta_generic_to_shared(shared));
  void* room = __cvta_shared_to_generic(__shfl_sync(~0U, address + team.index() * plan.bytes, 0));
  ResidentTeam<Access, Program> rows{work, program,    plan, static_cast<char*>(room),
                                     {},   following()};
  Sums sums{};
  do {
    sums[0] += rows.advance(scale, following);
  } while (rows.last.exists);
  contribute(totals, sums);
}

// False if the work does not suit this kernel.
template <class Access, class Program>
bool launch_resident(const Job& job, const Work& work, const Program& program) {
  // For each multiprocessor. Fewer stay in L2, and cost the host less.
  constexpr int64_t kLeastElements = 8000;
  constexpr int kLeastRowBytes = 4000;   // shorter rows do as well in L1
  constexpr int kStaticBytes = 3 << 10;  // of a block, for its reductions and the system
  if (!job.loss || !job.gradients || work.rows < multiprocessors() ||
      work.rows * work.width < kLeastElements * multiprocessors() ||
      !std::ranges::all_of(work.inputs, is_contiguous_or_constant)) {
    return false;
  }
  Residence plan{};
  int column_bytes = 0;
  for (int i = 0; i < Program::kInputs; ++i) {
    const Operand* in_step[] = {work.inputs, work.inputs + i, work.grads};
    const bool resident =
        work.inputs[i].data != nullptr && can_write_packs(in_step, Access::kWidth);
    if (!resident && i < Program::kGrads) {
      return false;
    }
    plan.starts[i] = resident ? column_bytes : -1;
    column_bytes += resident ? work.inputs[i].bytes : 0;
  }
  const int room = shared_bytes_per_block() - kStaticBytes;
  const int64_t row_bytes = work.width * column_bytes;
  if (row_bytes < kLeastRowBytes || row_bytes > 2 * room) {
    return false;
  }

  // The smallest team that leaves room for all those threads, or that keeps the GPU busy.
  constexpr int kThreads = kResidentThreads<Program>;
  const int64_t to_fit = ceil_div<int64_t>(row_bytes * kThreads, room - room / 20);
  const int64_t to_fill = int64_t{multiprocessors()} * kThreads / work.rows;
  plan.team = power_of_two_below(
      std::max({int64_t{kWarp}, 2 * to_fit - 1, std::min(to_fill, work.width / Access::kWidth)}),
      std::bit_floor<unsigned>(kThreads));
  const int gap = plan.team * Access::kWidth;
  plan.columns = row_bytes <= room ? static_cast<int>(work.width) & -Access::kWidth
                                   : room / column_bytes / gap * gap;
  plan.bytes = plan.columns * column_bytes;
  for (int& start : plan.starts) {
    start = start < 0 ? start : start * plan.columns;
  }
  const int teams = plan.team == kWarp ? 4 : 1;
  Grid grid{ceil_div<int64_t>(work.rows, teams), teams * plan.team,
            static_cast<size_t>(teams * plan.bytes)};
  const auto kernel = resident_rows_kernel<Access, Program>;
  // Nothing overlaps a block's first read and last write. Small blocks hide that behind each other.
  const int waves = plan.team <= 256 ? 4 : 1;
  grid.most_summing_per_multiprocessor =
      waves *
      blocks_that_fit(reinterpret_cast<const void*>(kernel), grid.threads, grid.shared_bytes, room);
  launch(kernel, job, grid, work, program, plan);
  return true;
}

}  // namespace lossops::cuda
