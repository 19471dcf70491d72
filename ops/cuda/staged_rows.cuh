// Narrow rows. A thread that read its own row would waste most of each access, so a block moves a
// chunk of rows through shared memory with full-width loads and stores, and works on them there.
#pragma once

#include <algorithm>

#include "ops/cuda/packing.h"
#include "ops/cuda/row_ends.cuh"

namespace lossops::cuda {

inline constexpr int kStagingThreads = 256;
inline constexpr int kStagedFloats = 8192;  // 32 KB, so that several blocks overlap their phases

struct Staging {
  int team;
  int rows;                // in a full chunk
  int spread;              // the largest power of two, up to a warp, that divides the width
  int64_t chunks_per_run;  // a run is the innermost dimension of the rows
  int64_t chunks;
};

// A chunk lies in shared memory in the order it has in global memory: as lines that are rows or, if
// the work goes across rows, columns. This is a Spots for a tile of it.
template <int kPackWidth, int kPackCount, bool kInPackedKernel>
struct StagedSpots : Spots<kPackWidth, kPackCount, kInPackedKernel> {
  bool across;
  int line;
  uint32_t inverse;  // 2^31 / line, rounded up: exact for every index in a chunk

  LOSSOPS_INLINE bool is_constant(const Operand& /*operand*/) const { return false; }

  template <class Byte>
  LOSSOPS_INLINE Byte* at(const Operand& operand, Byte* chunk, int pack) const {
    const uint32_t index = this->column(pack);
    if (kInPackedKernel && !across) {
      return chunk + index * operand.bytes;
    }
    const uint32_t lines = __umulhi(2 * index, inverse);
    const uint32_t rest = index - lines * line;
    if constexpr (kInPackedKernel) {
      return chunk + lines * operand.step + rest * operand.bytes;
    } else {
      return chunk + (across ? lines : rest) * operand.step +
             (across ? rest : lines) * operand.strides[0];
    }
  }

  LOSSOPS_INLINE bool is_aligned(const Operand& operand, const char* chunk, int bytes) const {
    return (reinterpret_cast<uintptr_t>(chunk) | (across ? operand.step : 0)) % bytes == 0;
  }
};

template <int kWidth, class Program>
struct StagedChunk {
  const Job& job;
  const Work& work;
  const Program& program;
  const Staging& plan;
  RowOf<Program> start;
  int rows;
  float* shared;

  LOSSOPS_INLINE int width() const { return static_cast<int>(work.width); }
  LOSSOPS_INLINE float* stage(int input) const { return shared + input * plan.rows * width(); }

  template <class Visit>
  LOSSOPS_INLINE void each_tile(Visit visit) const {
    const int line = work.across ? rows : width();
    const uint32_t inverse = ceil_div<uint32_t>(1U << 31, line);
    constexpr int kPacks =
        kWidth == 1 ? (Program::kInputs == 1 ? 8 : 4) : (Program::kInputs == 1 ? 24 : 8) / kWidth;
    constexpr int kGap = kStagingThreads * kWidth;
    const int body = rows * width() & -kWidth;
    for (int first = threadIdx.x * kWidth; first < body; first += kGap * kPacks) {
      visit(StagedSpots<kWidth, kPacks, (kWidth > 1)>{
          {first, kGap, body}, work.across, line, inverse});
    }
    if constexpr (kWidth > 1) {
      const int edge = body + threadIdx.x;
      if (edge < rows * width()) {
        visit(StagedSpots<1, 1, true>{{edge, 0, edge + 1}, work.across, line, inverse});
      }
    }
  }

  LOSSOPS_INLINE void load() const {
    each_tile([&]<class Where>(const Where& spots) {
      Tiles<float, Where, Program::kInputs> x;
      x.load(work.inputs, start.inputs, spots);
      LOSSOPS_UNROLL
      for (int i = 0; i < Program::kInputs; ++i) {
        each_pack(spots,
                  [&](int pack) { pack_at(stage(i), spots, pack) = {x.tiles[i].packs[pack]}; });
      }
    });
  }

  LOSSOPS_INLINE void store() const {
    each_tile([&]<class Where>(const Where& spots) {
      LOSSOPS_UNROLL
      for (int i = 0; i < Program::kGrads; ++i) {
        Tile<float, Where> grad;
        every_pack(spots,
                   [&](int pack) { grad.packs[pack] = pack_at(stage(i), spots, pack).values; });
        grad.store(work.grads[i], start.grads[i], spots);
      }
    });
  }

  LOSSOPS_INLINE int64_t label_of(int row) const {
    return row < rows ? fetch_label<Program>(work, start.target + row * work.target.strides[0]) : 0;
  }

  // Leaves the row's gradients in the place of its inputs.
  LOSSOPS_INLINE void process(const Team& team, int row, int64_t label, float scale,
                              Values<float, 2>& sums) const {
    const int origin = work.across ? row : row * width();
    const int pitch = work.across ? rows : 1;
    // Rows that would meet in one bank visit their columns in different orders.
    const int twist = (row * plan.spread / kWarp * team.size()) & (plan.spread - 1);
    const auto each_column = [&](auto visit) {
      const auto at = [&](int index) {
        Values<float, Program::kInputs> x;
        LOSSOPS_UNROLL
        for (int i = 0; i < Program::kInputs; ++i) {
          x[i] = stage(i)[index];
        }
        visit(index, x);
      };
      if (team.size() == 1 && plan.spread <= 2) {
#pragma unroll 4
        for (int column = 0; column < width(); ++column) {
          at(origin + column * pitch);
        }
      } else {
#pragma unroll 2
        for (int column = team.lane(); column < width(); column += team.size()) {
          at(origin + (column ^ twist) * pitch);
        }
      }
    };

    const auto target = row_target<float, Program>(
        work, start.target + row * work.target.strides[0], label,
        [&](int64_t column) { return stage(0)[origin + static_cast<int>(column) * pitch]; });
    auto state = State<float, Program>::template empty<float>();
    if constexpr (Program::kPeaks > 0) {
      each_column([&](int /*index*/, const auto& x) { program.raise(state.peaks, x); });
      state.peaks = team.largest(state.peaks);
    }
    each_column([&](int /*index*/, const auto& x) { program.add(state, x); });
    state.sums = team.total(state.sums);
    const auto result = program.finish(state, target);

    const bool counts = label != kIgnored;
    if (team.lane() == 0) {
      const float term = counts ? result.term : 0;
      sums[0] += term;
      sums[1] += target.value;
      record_term<float, Program>(work, start.terms + row * work.terms.strides[0], term, scale);
    }
    if (!job.gradients) {
      return;
    }
    const auto slopes = program.prepare(
        result.notes, row_scale(work, start.upstream + row * work.upstream.strides[0], scale));
    sync(team);  // every lane has picked the label's input
    each_column([&](int index, const auto& x) {
      const auto grads = program.gradient(slopes, x);
      LOSSOPS_UNROLL
      for (int i = 0; i < Program::kGrads; ++i) {
        stage(i)[index] = counts ? grads[i] : 0;
      }
    });
    if constexpr (Program::kLabelled) {
      sync(team);
      if (label >= 0 && team.lane() == 0) {
        stage(0)[origin + static_cast<int>(label) * pitch] = program.label_gradient(slopes, target);
      }
    }
  }

 private:
  template <int kCount>
  struct alignas(kCount == 1 ? 4 : 16) AlignedPack {
    Values<float, kCount> values;
  };

  template <class Where>
  static LOSSOPS_INLINE auto& pack_at(float* stage, const Where& spots, int pack) {
    return *reinterpret_cast<AlignedPack<Where::kWidth>*>(stage + spots.column(pack));
  }

  static LOSSOPS_INLINE void sync(const Team& team) {
    if (Program::kLabelled && team.size() > 1) {
      __syncwarp(team.mask());
    }
  }
};

template <int kWidth, class Program>
__global__ void __launch_bounds__(kStagingThreads, 4)
    staged_rows_kernel(const __grid_constant__ Totals totals, const __grid_constant__ Work work,
                       const __grid_constant__ Program program,
                       const __grid_constant__ Staging plan) {
  extern __shared__ float4 shared[];
  const Job& job = totals.job;
  if (is_done<Cells>(job)) {
    return;
  }
  const float scale = job.gradients ? gradient_scale<Cells, float>(job) : 0;
  const Team team(plan.team);
  Sums sums{};
  for (int64_t index = blockIdx.x; index < plan.chunks; index += gridDim.x) {
    const int64_t run = work.dims > 1 ? index / plan.chunks_per_run : 0;
    const int64_t first = (index - run * plan.chunks_per_run) * plan.rows;
    const StagedChunk<kWidth, Program> chunk{
        job,
        work,
        program,
        plan,
        RowOf<Program>(work, run * work.sizes[0] + first),
        static_cast<int>(smaller<int64_t>(plan.rows, work.sizes[0] - first)),
        reinterpret_cast<float*>(shared)};
    // Each label is fetched a turn ahead, so that its latency is hidden.
    int64_t next_label = chunk.label_of(team.index());
    chunk.load();
    __syncthreads();
    Values<float, 2> chunk_sums{};
    for (int row = team.index(); row < chunk.rows; row += team.per_block()) {
      const int64_t label = check_label<Program>(work, next_label);
      next_label = chunk.label_of(row + team.per_block());
      chunk.process(team, row, label, scale, chunk_sums);
    }
    sums[0] += chunk_sums[0];
    sums[1] += chunk_sums[1];
    __syncthreads();
    if (job.gradients) {
      chunk.store();
      __syncthreads();
    }
  }
  contribute(totals, sums);
}

// Short runs would leave most of each block idle.
inline bool suits_staging(const Work& work) {
  return work.width > 0 && work.width <= kNarrowRow && work.rows > 0 &&
         (work.dims <= 1 || work.sizes[0] * work.width >= 2 * kStagingThreads);
}

// Packs need each line of a chunk to be contiguous and, unless they follow each other, whole.
inline int staged_pack_width(const Work& work) {
  const int width = pack_width(work);
  const auto is_readable = [&](const Operand& operand) {
    const bool contiguous = work.across ? operand.strides[0] == operand.bytes
                                        : operand.step == operand.bytes &&
                                              operand.strides[0] == work.width * operand.bytes;
    return operand.data == nullptr || (has_packed_type(operand) && contiguous);
  };
  const auto is_writable = [&](const Operand& operand) {
    auto starts = reinterpret_cast<int64_t>(operand.data) | (work.across ? operand.step : 0);
    for (int dim = 1; dim < work.dims; ++dim) {
      starts |= operand.strides[dim];
    }
    return is_readable(operand) && starts % std::min(16, width * operand.bytes) == 0;
  };
  const bool packed = std::ranges::all_of(work.inputs, is_readable) &&
                      std::ranges::all_of(work.grads, is_writable) &&
                      (!work.across || work.sizes[0] % width == 0);
  return packed ? width : 1;
}

template <class Program>
void launch_staged(const Job& job, const Work& work, const Program& program) {
  const int width = static_cast<int>(work.width);
  const int row_floats = width * Program::kInputs;
  Staging plan{};
  plan.team = power_of_two_above(ceil_div(row_floats * kStagingThreads, kStagedFloats), kWarp);
  const int teams = kStagingThreads / plan.team;
  const int64_t turns_to_fill_gpu = work.rows / (int64_t{teams} * 4 * multiprocessors());
  plan.rows = teams * static_cast<int>(std::clamp<int64_t>(turns_to_fill_gpu, 1,
                                                           kStagedFloats / (teams * row_floats)));
  plan.spread = work.across ? 1 : std::min(width & -width, kWarp);
  plan.chunks_per_run = ceil_div<int64_t>(work.sizes[0], plan.rows);
  plan.chunks = plan.chunks_per_run * (work.rows / work.sizes[0]);
  const int pack = staged_pack_width(work);
  launch(pack == 8   ? staged_rows_kernel<8, Program>
         : pack == 4 ? staged_rows_kernel<4, Program>
                     : staged_rows_kernel<1, Program>,
         job, {plan.chunks, kStagingThreads, plan.rows * row_floats * sizeof(float)}, work, program,
         plan);
}

}  // namespace lossops::cuda
