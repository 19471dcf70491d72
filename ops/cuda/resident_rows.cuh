// Rows that are read once, and stay in shared memory between their loss and their gradients. As a
// warp finishes with some columns it has those of its team's next row copied in their place, so
// reads overlap writes even where one row fills a multiprocessor. What does not fit is read twice.
#pragma once

#include "ops/cuda/row_tiles.cuh"
#include "ops/cuda/stage.cuh"

namespace lossops::cuda {

inline constexpr int kResidentThreads = 1024;  // of a multiprocessor

struct Residence {
  int team;                // a warp or the block
  int columns;             // that a team has room for
  int bytes;               // of a team
  int starts[kMaxInputs];  // in those bytes; -1 for an input that is read where it lies
};

template <class Access, class Program>
class ResidentRow {
 public:
  // A row past the last is empty.
  LOSSOPS_INLINE ResidentRow(const Work& work, const Residence& plan, uint32_t row)
      : work_(work), plan_(plan), row_(row), label_(kIgnored) {
    if (row < work.rows) {
      label_ = check_label<Program>(work, fetch_labels<Program, 1>(work, place().target)[0]);
    }
  }

  LOSSOPS_INLINE void advance_to(const ResidentRow& next) {
    row_ = next.row_;
    label_ = next.label_;
  }

  LOSSOPS_INLINE void fetch_all() const {
    const Span own = span();
    each_turn(own.count, [&](int first) { fetch(own, first); });
  }

  // Leaves `next` on its way into shared memory.
  LOSSOPS_INLINE void run(const Job& job, const Program& program, const ResidentRow& next,
                          float scale, Sums& sums) const {
    const Team team(plan_.team);
    const auto target = target_of_row<Access, Program>(work_, place(), label_);
    auto state = State<float, Program>::template empty<float>();
    const auto fold = [&](auto& x, const auto& spots) { fold_tile(program, state, x, spots); };
    if (label_ != kIgnored) {
      walk_rest<Reuse::later>(fold);  // first, so that it overlaps the copy
    }
    wait_for_stages();
    walk_resident(fold, job.gradients ? Span{} : next.span());
    merge_lanes(program, state, team);
    const auto result = program.finish(state, target);
    if (team.lane() == 0) {
      Values<float, 2> row_sums{};
      record_row(work_, place(), 0, label_, result, target, row_sums);
      sums[0] += row_sums[0];
      sums[1] += row_sums[1];
    }
    if (job.gradients) {
      write_gradients(program, program.prepare(result.notes, scale), target, next);
    }
  }

 private:
  static constexpr int kWidth = Access::kWidth;
  static constexpr int kPacks = Program::kInputs == 3 ? 1 : 2;
  using Where = Spots<kWidth, kPacks>;

  // The columns that are resident: whole packs, from the first that is aligned.
  struct Span {
    Values<char*, Program::kInputs> inputs;
    int head;
    int count;
  };

  LOSSOPS_INLINE RowOf<Program> place() const { return {work_, row_}; }
  LOSSOPS_INLINE int width() const { return static_cast<int>(work_.width); }
  LOSSOPS_INLINE Lead lead(const RowOf<Program>& row) const {
    return Lead().then(work_.inputs[0], row.inputs[0]);
  }

  LOSSOPS_INLINE char* shared(int input) const {
    extern __shared__ uint4 memory[];
    return reinterpret_cast<char*>(memory) + Team(plan_.team).index() * plan_.bytes +
           plan_.starts[input];
  }

  LOSSOPS_INLINE bool is_resident(int input) const {
    return input < Program::kGrads || plan_.starts[input] >= 0;
  }

  LOSSOPS_INLINE Span span() const {
    auto row = place();
    const int head = lead(row).template head<kWidth>(width());
    row.skip_columns(work_, head);
    return {row.inputs, head,
            label_ == kIgnored ? 0 : smaller((width() - head) & -kWidth, plan_.columns)};
  }

  // Calls `visit` with the first column of each of this warp's tiles, the same in all its lanes.
  template <class Visit>
  LOSSOPS_INLINE void each_turn(int count, Visit visit) const {
    LOSSOPS_NO_UNROLL
    for (int first = (Team(plan_.team).lane() & -kWarp) * kWidth; first < count;
         first += plan_.team * kWidth * kPacks) {
      visit(first);
    }
  }

  // Lanes copy neighbouring units, so where a pack has two, they copy for each other.
  LOSSOPS_INLINE void fetch(const Span& from, int first) const {
    LOSSOPS_UNROLL
    for (int input = 0; input < Program::kInputs; ++input) {
      const int bytes = input < Program::kGrads ? sizeof(typename Access::Prediction)
                                                : sizeof(typename Access::Other);
      const int unit = 16 / bytes;
      LOSSOPS_UNROLL
      for (int i = 0; i < kPacks * kWidth; i += unit) {
        const int column = first + i / kWidth * plan_.team * kWidth + i % kWidth * kWarp +
                           threadIdx.x % kWarp * unit;
        if (is_resident(input) && column < from.count) {
          __pipeline_memcpy_async(shared(input) + column * bytes,
                                  from.inputs[input] + static_cast<uint32_t>(column * bytes), 16);
        }
      }
    }
  }

  // Calls `visit(inputs, spots)`, with columns counted from the span's start.
  template <class Visit>
  LOSSOPS_INLINE void walk_resident(Visit visit, const Span& successor) const {
    const Span own = span();
    each_turn(own.count > successor.count ? own.count : successor.count, [&](int first) {
      const Where spots{first + static_cast<int>(threadIdx.x % kWarp) * kWidth, plan_.team * kWidth,
                        own.count};
      if (spots.first < spots.end) {
        Inputs<Access, Program, Where> x;
        x.each([&](auto& tile, int input) {
          is_resident(input)
              ? tile.load_shared(shared(input), spots)
              : tile.template load<Reuse::later>(work_.inputs[input], own.inputs[input], spots);
        });
        visit(x, spots);
      }
      if (first < successor.count) {
        __syncwarp();
        fetch(successor, first);
      }
    });
  }

  // The same for the columns outside the span, counted from the row's start.
  template <Reuse kReuse, class Visit>
  LOSSOPS_INLINE void walk_rest(Visit visit) const {
    const auto row = place();
    Team(plan_.team)
        .template walk<kWidth, Program::kInputs == 1 ? 2 : 1>(
            lead(row), width(),
            [&]<class Rest>(const Rest& spots) {
              Inputs<Access, Program, Rest> x;
              x.each([&](auto& tile, int input) {
                input < Program::kGrads
                    ? tile.template load_plain<kReuse, false>(work_.inputs[input],
                                                              row.inputs[input], spots)
                    : tile.template load<kReuse>(work_.inputs[input], row.inputs[input], spots);
              });
              visit(x, spots);
            },
            span().count);
  }

  template <class Slopes>
  LOSSOPS_INLINE void write_gradients(const Program& program, const Slopes& slopes,
                                      const RowTarget<float>& target,
                                      const ResidentRow& next) const {
    const auto write_from = [&](int column) {
      auto row = place();
      row.skip_columns(work_, column);
      return [&, grads = row.grads](auto& x, const auto& spots) {
        store_tile_gradients(work_, program, slopes, grads, x, spots);
      };
    };
    walk_resident(write_from(span().head), next.span());
    const Team team(plan_.team);
    const auto row = place();
    if (Program::kLabelled && label_ == kIgnored) {
      return team.walk<kWidth, 1>(lead(row), width(), [&](const auto& spots) {
        store_zeros<Access>(work_, row.grads, spots);
      });
    }
    walk_rest<Reuse::never>(write_from(0));
    if constexpr (Program::kLabelled) {
      // The lane that has written the label's column writes it again.
      if (label_ >= 0 && team.walks<kWidth>(lead(row), width(), label_)) {
        store(row.grads[0] + label_ * work_.grads[0].step, work_.grads[0].type,
              program.label_gradient(slopes, target));
      }
    }
  }

  const Work& work_;
  const Residence& plan_;
  uint32_t row_;
  int label_;
};

template <class Access, class Program>
__global__ void __launch_bounds__(kResidentThreads, 1)
    resident_rows_kernel(const __grid_constant__ Totals totals, const __grid_constant__ Work work,
                         const __grid_constant__ Program program,
                         const __grid_constant__ Residence plan) {
  const Job& job = totals.job;
  const float scale = job.gradients ? gradient_scale<Cells, float>(job) : 0;
  const Team team(plan.team);
  const uint32_t teams = gridDim.x * team.per_block();
  uint32_t index = blockIdx.x * team.per_block() + team.index();
  ResidentRow<Access, Program> row(work, plan, index);
  row.fetch_all();
  Sums sums{};
  for (; index < work.rows; index += teams) {
    const ResidentRow<Access, Program> next(work, plan, index + teams);
    row.run(job, program, next, scale, sums);
    row.advance_to(next);
  }
  contribute(totals, sums);
}

// False if the work does not suit this kernel.
template <class Access, class Program>
bool launch_resident(const Job& job, const Work& work, const Program& program) {
  constexpr int64_t kLeastElements = 1 << 20;  // fewer stay in L2, and cost the host less
  constexpr int kStaticBytes = 3 << 10;        // of a block, for its reductions and the system
  if (!job.loss || !(job.gradients ? knob("RES", 1) : knob("RESF", 0)) ||
      work.rows < multiprocessors() || work.rows * work.width < kLeastElements ||
      !std::ranges::all_of(work.inputs, is_contiguous_or_constant)) {
    return false;
  }
  Residence plan{};
  int column_bytes = 0;
  for (int i = 0; i < Program::kInputs; ++i) {
    const Operand* in_step[] = {work.inputs, work.inputs + i, work.grads, work.grads + 1,
                                work.grads + 2};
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
  if (row_bytes < knob("RESMIN", 2000) || row_bytes > 2 * room) {
    return false;
  }

  // The smallest team that leaves room for kResidentThreads, or that keeps the GPU busy.
  const int64_t to_fit =
      ceil_div<int64_t>(row_bytes * kResidentThreads, room * knob("RESFIT", 95) / 100);
  const int64_t to_fill = int64_t{multiprocessors()} * kResidentThreads / work.rows;
  plan.team = power_of_two_below(
      std::max({int64_t{kWarp}, 2 * to_fit - 1, std::min(to_fill, work.width / Access::kWidth)}),
      kResidentThreads);
  const int gap = plan.team * Access::kWidth;
  plan.columns = row_bytes <= room ? static_cast<int>(work.width) & -Access::kWidth
                                   : room * knob("RESROOM", 100) / 100 / column_bytes / gap * gap;
  plan.bytes = plan.columns * column_bytes;
  for (int& start : plan.starts) {
    start = start < 0 ? start : start * plan.columns;
  }
  const int teams = plan.team == kWarp ? 4 : 1;
  Grid grid{ceil_div<int64_t>(work.rows, teams), teams * plan.team,
            static_cast<size_t>(teams * plan.bytes)};
  const auto kernel = resident_rows_kernel<Access, Program>;
  grid.most_summing_per_multiprocessor =
      knob("RESWAVES", 1) *
      blocks_that_fit(reinterpret_cast<const void*>(kernel), grid.threads, grid.shared_bytes, room);
  launch(kernel, job, grid, work, program, plan);
  return true;
}

}  // namespace lossops::cuda
