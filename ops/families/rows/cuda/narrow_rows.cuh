// Narrow rows, a thread for each. A thread that read its own row would waste most of each access,
// so its warp moves a chunk of rows through shared memory, 128 bits a lane, and works on them
// there. Warps never wait for each other, so some are loading while others compute.
#pragma once

#include "ops/families/rows/cuda/row_ends.cuh"
#include "ops/families/rows/cuda/stage.cuh"

namespace lossops::cuda {

struct Chunking {
  int rows;   // in a full chunk
  int bytes;  // of a warp's shared memory
  int starts[kMaxInputs];
  int pitches[kMaxInputs];  // 0 for an input that all rows share
  uint32_t by_width;        // reciprocals for a Stage
  uint32_t by_units[kMaxInputs];
  uint32_t chunks_per_run;  // a run is the innermost dimension of the rows
  uint32_t chunks;
};

template <class Access, class Program>
struct NarrowChunk {
  using Prediction = typename Access::Prediction;
  using Other = typename Access::Other;
  static constexpr int kInputs = Program::kInputs;

  const Work& work;
  const Program& program;
  const Chunking& plan;
  RowOf<Program> start;
  int rows;
  char* shared;

  LOSSOPS_INLINE void load() const {
    each_input([&]<class T>(int i) { stage<T>(i).load(work.inputs[i], start.inputs[i]); });
    wait_for_stages();
  }

  LOSSOPS_INLINE void store() const {
    __syncwarp();
    LOSSOPS_UNROLL
    for (int i = 0; i < Program::kGrads; ++i) {
      stage<Prediction>(i).store(work.grads[i], start.grads[i]);
    }
  }

  LOSSOPS_INLINE int64_t label_of(uint32_t row) const {
    const uint32_t existing = smaller<uint32_t>(row, rows - 1);
    return fetch_labels<Program, 1>(work, start.target + existing * work.target.strides[0])[0];
  }

  // Those after the first turn's.
  LOSSOPS_INLINE void prefetch_labels(int lane) const {
    constexpr int kLabelsPerLane = 8;
    const int row = kWarp + lane * kLabelsPerLane;
    if (Program::kLabelled && work.target.data != nullptr && row < rows) {
      prefetch(start.target + row * work.target.strides[0]);
    }
  }

  // Leaves the row's gradients in the place of its inputs.
  template <int kWidth>
  LOSSOPS_INLINE void process(const Job& job, uint32_t row, int label, float scale,
                              Values<float, 2>& sums) const {
    const auto target = row_target<float, Program>(
        work, start.target + row * work.target.strides[0], label,
        [&](int column) { return pack_at<Prediction, 1>(0, row, column)[0]; });
    auto state = State<float, Program>::template empty<float>();
    if constexpr (Program::kPeaks > 0) {
      each_element<kWidth>(row, [&](const auto& x) { program.raise(state.peaks, x); });
    }
    each_element<kWidth>(row, [&](const auto& x) { program.add(state, x); });
    const auto result = program.finish(state, target);
    if (job.loss) {
      record_row(work, start, row, label, result, target, sums);
    }
    if (!job.gradients) {
      return;
    }

    const auto slopes = program.prepare(
        result.notes, row_scale(work, start.upstream + row * work.upstream.strides[0], scale));
    each_pack<kWidth>(row, [&](int pack, const auto& x) {
      Values<float, Program::kGrads> grads[kWidth];
      LOSSOPS_UNROLL
      for (int i = 0; i < kWidth; ++i) {
        grads[i] =
            label == kIgnored ? Values<float, Program::kGrads>{} : program.gradient(slopes, x[i]);
      }
      LOSSOPS_UNROLL
      for (int grad = 0; grad < Program::kGrads; ++grad) {
        pack_at<Prediction, kWidth>(grad, row, pack) =
            Pack<Prediction, kWidth>::of([&](int i) { return grads[i][grad]; });
      }
    });
    if constexpr (Program::kLabelled) {
      if (label >= 0) {
        pack_at<Prediction, 1>(0, row, label) = Pack<Prediction, 1>::of(
            [&](int /*i*/) { return program.label_gradient(slopes, target); });
      }
    }
  }

 private:
  LOSSOPS_INLINE int width() const { return static_cast<int>(work.width); }

  template <class Visit>
  static LOSSOPS_INLINE void each_input(Visit visit) {
    LOSSOPS_UNROLL
    for (int i = 0; i < kInputs; ++i) {
      i < Program::kGrads ? visit.template operator()<Prediction>(i)
                          : visit.template operator()<Other>(i);
    }
  }

  template <class T>
  LOSSOPS_INLINE Stage<T> stage(int input) const {
    return {shared + plan.starts[input], plan.pitches[input] == 0 ? 1 : rows, width(),
            plan.by_width, plan.by_units[input]};
  }

  template <class T, int kWidth>
  LOSSOPS_INLINE Pack<T, kWidth>& pack_at(int input, int row, int pack) const {
    char* line = shared + (input == 0 ? 0 : plan.starts[input]) + row * plan.pitches[input];
    return reinterpret_cast<Pack<T, kWidth>*>(line)[pack];
  }

  template <int kWidth, class Visit>
  LOSSOPS_INLINE void each_pack(int row, Visit visit) const {
    const auto at = [&](int pack) {
      Values<Values<float, kInputs>, kWidth> x;
      each_input([&]<class T>(int input) {
        const Pack<T, kWidth> values = pack_at<T, kWidth>(input, row, pack);
        LOSSOPS_UNROLL
        for (int i = 0; i < kWidth; ++i) {
          x[i][input] = values[i];
        }
      });
      visit(pack, x);
    };
    if constexpr (kWidth == 1) {
      // Unrolled by hand: the compiler's own remainder loop costs more than a short row does.
      const auto some = [&]<int kCount>(int first) {
        LOSSOPS_UNROLL
        for (int i = 0; i < kCount; ++i) {
          at(first + i);
        }
      };
      LOSSOPS_NO_UNROLL
      for (int first = width() & 7; first < width(); first += 8) {
        some.template operator()<8>(first);
      }
      if ((width() & 4) != 0) {
        some.template operator()<4>(width() & 3);
      }
      if ((width() & 2) != 0) {
        some.template operator()<2>(width() & 1);
      }
      if ((width() & 1) != 0) {
        at(0);
      }
    } else {
      // Rows that would meet in one bank visit their packs in different orders.
      const int packs = static_cast<uint32_t>(width()) / kWidth;
      const int spread = smaller(packs & -packs, 8);
      const int twist = (row * spread >> 3) & (spread - 1);
#pragma unroll(Program::kInputs == 1 ? 2 : 1)
      for (int pack = 0; pack < packs; ++pack) {
        at(pack ^ twist);
      }
    }
  }

  template <int kWidth, class Visit>
  LOSSOPS_INLINE void each_element(int row, Visit visit) const {
    each_pack<kWidth>(row, [&](int /*pack*/, const auto& x) {
      LOSSOPS_UNROLL
      for (int i = 0; i < kWidth; ++i) {
        visit(x[i]);
      }
    });
  }
};

template <class Access, class Program>
__global__ void __launch_bounds__(4 * kWarp, 8)
    narrow_rows_kernel(const __grid_constant__ Totals totals, const __grid_constant__ Work work,
                       const __grid_constant__ Program program,
                       const __grid_constant__ Chunking plan) {
  extern __shared__ uint4 shared[];
  const Job& job = totals.job;
  if (is_done<Cells>(job)) {
    return;
  }
  const float scale = job.gradients ? gradient_scale<Cells, float>(job) : 0;
  const Team warp(kWarp);
  Sums sums{};
  for (uint32_t index = blockIdx.x * warp.per_block() + warp.index(); index < plan.chunks;
       index += gridDim.x * warp.per_block()) {
    const uint32_t run = work.dims > 1 ? index / plan.chunks_per_run : 0;
    const uint32_t first = (index - run * plan.chunks_per_run) * plan.rows;
    const auto run_length = static_cast<uint32_t>(work.sizes[0]);
    const NarrowChunk<Access, Program> chunk{
        work,
        program,
        plan,
        RowOf<Program>(work, run * run_length + first),
        static_cast<int>(smaller<uint32_t>(plan.rows, run_length - first)),
        reinterpret_cast<char*>(shared) + warp.index() * plan.bytes};
    // Each label is fetched a turn ahead, and a turn is long enough only if it is in L2 by then.
    int64_t next_label = chunk.label_of(warp.lane());
    chunk.prefetch_labels(warp.lane());
    chunk.load();
    Values<float, 2> chunk_sums{};
    const auto process_rows = [&]<int kWidth>() {
      LOSSOPS_NO_UNROLL
      for (int row = warp.lane(); row < chunk.rows; row += kWarp) {
        const auto label = static_cast<int>(check_label<Program>(work, next_label));
        next_label = chunk.label_of(row + kWarp);
        chunk.template process<kWidth>(job, row, label, scale, chunk_sums);
      }
    };
    work.width % Access::kWidth == 0 ? process_rows.template operator()<Access::kWidth>()
                                     : process_rows.template operator()<1>();
    sums[0] += chunk_sums[0];
    sums[1] += chunk_sums[1];
    if (job.gradients) {
      chunk.store();
    }
    __syncwarp();  // the next chunk overwrites this one
  }
  contribute(totals, sums);
}

// False if the work does not suit this kernel.
template <class Access, class Program>
bool launch_narrow(const Job& job, const Work& work, const Program& program) {
  constexpr int kMaxRowBytes = 520;      // wider rows would leave too few warps on a multiprocessor
  constexpr int kChunkBytes = 6144;      // which lets the most warps share it
  constexpr int kBlockBytes = 46 << 10;  // what a kernel gets without asking
  if (work.across || work.width == 0 || work.width > kMaxRowBytes || work.rows == 0 ||
      (work.dims > 1 && work.sizes[0] < kWarp)) {
    return false;
  }
  const int width = static_cast<int>(work.width);
  const auto row_bytes = [&](int i) -> int {
    return width * (i < Program::kGrads ? sizeof(typename Access::Prediction)
                                        : sizeof(typename Access::Other));
  };
  Chunking plan{};
  int pitch = 0;
  for (int i = 0; i < Program::kInputs; ++i) {
    plan.pitches[i] = i >= Program::kGrads && work.inputs[i].strides[0] == 0 ? 0 : row_bytes(i);
    pitch += plan.pitches[i];
  }
  if (pitch > kMaxRowBytes) {
    return false;
  }
  const int64_t turns_to_fill_gpu = work.rows / (int64_t{multiprocessors()} * 32 * kWarp);
  plan.rows = kWarp * static_cast<int>(std::max<int64_t>(
                          1, std::min<int64_t>(turns_to_fill_gpu, kChunkBytes / (kWarp * pitch))));
  for (int i = 0; i < Program::kInputs; ++i) {
    plan.starts[i] = plan.bytes;
    plan.bytes += round_up(std::max(plan.pitches[i] * plan.rows, row_bytes(i)), 16);
    plan.by_units[i] = stage_reciprocal(row_bytes(i) / 16);
  }
  plan.by_width = stage_reciprocal(width);
  plan.chunks_per_run = ceil_div<int64_t>(work.sizes[0], plan.rows);
  plan.chunks = plan.chunks_per_run * (work.rows / work.sizes[0]);
  const int warps = power_of_two_below(kBlockBytes / plan.bytes, 4);
  launch(narrow_rows_kernel<Access, Program>, job,
         {ceil_div<int64_t>(plan.chunks, warps), warps * kWarp,
          static_cast<size_t>(warps * plan.bytes), /*most_summing_per_multiprocessor=*/24},
         work, program, plan);
  return true;
}

}  // namespace lossops::cuda
