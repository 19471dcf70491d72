// The kernel for narrow rows gives each a thread. A thread that read its own row would waste most
// of each access, so its warp moves a chunk of rows through shared memory, 128 bits a lane, and
// works on them there. Warps never wait for each other, so some are loading while others compute.
// A row's label and logarithm cost the same at any width, so the shortest rows are bound by
// instructions as well as by memory.
#pragma once

#include "ops/families/rows/cuda/row_ends.cuh"
#include "ops/families/rows/cuda/stage.cuh"

namespace lossops::cuda {

struct NarrowPlan {
  int rows;   // A full chunk has this many rows.
  int bytes;  // A warp takes this much shared memory.
  int starts[kMaxInputs];
  int pitches[kMaxInputs];  // A pitch is 0 for an input that all rows share.
  uint32_t by_width;        // This and `by_units` are reciprocals for a Stage.
  uint32_t by_units[kMaxInputs];
  uint32_t chunks_per_run;  // A run is the innermost dimension of the rows.
  uint32_t chunks;
};

template <class LoadPolicy, class Program>
struct NarrowChunk {
  using Prediction = typename LoadPolicy::Prediction;
  using Other = typename LoadPolicy::Other;
  static constexpr int kInputs = Program::kInputs;

  const KernelArgs& args;
  const Program& program;
  const NarrowPlan& plan;
  RowOf<Program> start;
  int rows;
  char* shared;

  LOSSOPS_INLINE void load() const {
    each_input([&]<class T>(int i) { stage<T>(i).load(args.inputs[i], start.inputs[i]); });
    wait_for_stages();
  }

  LOSSOPS_INLINE void store() const {
    __syncwarp();
    LOSSOPS_UNROLL
    for (int i = 0; i < Program::kGrads; ++i) {
      stage<Prediction>(i).store(args.grads[i], start.grads[i]);
    }
  }

  LOSSOPS_INLINE int64_t label_of(uint32_t row) const {
    const uint32_t existing = min<uint32_t>(row, rows - 1);
    return fetch_labels<Program, 1>(args, start.target + existing * args.target.strides[0])[0];
  }

  // Prefetches the labels of the rows that come after the warp's first 32.
  LOSSOPS_INLINE void prefetch_labels(int lane) const {
    constexpr int kLabelsPerLane = 8;
    const int row = kWarp + lane * kLabelsPerLane;
    if (Program::kLabelled && args.target.data != nullptr && row < rows) {
      prefetch(start.target + row * args.target.strides[0]);
    }
  }

  // Leaves the row's gradients in the place of its inputs.
  template <int kWidth>
  LOSSOPS_INLINE void process(const KernelFlags& flags, uint32_t row, int label, float scale,
                              Array<float, 2>& sums) const {
    const auto target = row_target<float, Program>(
        args, start.target + row * args.target.strides[0], label,
        [&](int column) { return pack_at<Prediction, 1>(0, row, column)[0]; });
    auto state = State<float, Program>::template empty<float>();
    if constexpr (Program::kMaxima > 0) {
      each_element<kWidth>(row, [&](const auto& x) { program.update_max(state.maxima, x); });
    }
    each_element<kWidth>(row, [&](const auto& x) { program.add(state, x); });
    const auto result = program.finish(state, target);
    if (flags.loss) {
      record_row(args, start, row, label, result, target, sums);
    }
    if (!flags.gradients) {
      return;
    }

    const auto coefs = program.prepare(
        result.stats,
        row_scale(args, start.grad_output + row * args.grad_output.strides[0], scale));
    for_valid_packs<kWidth>(row, [&](int pack, const auto& x) {
      Array<float, Program::kGrads> grads[kWidth];
      LOSSOPS_UNROLL
      for (int i = 0; i < kWidth; ++i) {
        grads[i] =
            label == kIgnored ? Array<float, Program::kGrads>{} : program.gradient(coefs, x[i]);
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
            [&](int /*i*/) { return program.label_gradient(coefs, target); });
      }
    }
  }

 private:
  LOSSOPS_INLINE int width() const { return static_cast<int>(args.cols); }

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
  LOSSOPS_INLINE void for_valid_packs(int row, Visit visit) const {
    const auto at = [&](int pack) {
      Array<Array<float, kInputs>, kWidth> x;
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
      for_each_unrolled<8>(width(), at);
    } else {
      // Rows that would meet in one bank visit their packs in different orders.
      const int packs = static_cast<uint32_t>(width()) / kWidth;
      const int bank_period = min(packs & -packs, 8);
      const int swizzle = (row * bank_period >> 3) & (bank_period - 1);
#pragma unroll(Program::kInputs == 1 ? 2 : 1)
      for (int pack = 0; pack < packs; ++pack) {
        at(pack ^ swizzle);
      }
    }
  }

  template <int kWidth, class Visit>
  LOSSOPS_INLINE void each_element(int row, Visit visit) const {
    for_valid_packs<kWidth>(row, [&](int /*pack*/, const auto& x) {
      LOSSOPS_UNROLL
      for (int i = 0; i < kWidth; ++i) {
        visit(x[i]);
      }
    });
  }
};

template <class LoadPolicy, class Program>
__global__ void __launch_bounds__(NarrowTuning::kMaxWarps* kWarp, NarrowTuning::kMinBlocksPerSm)
    narrow_rows_kernel(const __grid_constant__ GridReduction reduction,
                       const __grid_constant__ KernelArgs args,
                       const __grid_constant__ Program program,
                       const __grid_constant__ NarrowPlan plan) {
  extern __shared__ uint4 shared[];
  const KernelFlags& flags = reduction.flags;
  if (is_done<Memory>(flags)) {
    return;
  }
  const float scale = flags.gradients ? gradient_scale<Memory, float>(flags) : 0;
  const ThreadGroup warp(kWarp);
  Sums sums{};
  for (uint32_t index = blockIdx.x * warp.per_block() + warp.index(); index < plan.chunks;
       index += gridDim.x * warp.per_block()) {
    const uint32_t run = args.dims > 1 ? index / plan.chunks_per_run : 0;
    const uint32_t first = (index - run * plan.chunks_per_run) * plan.rows;
    const auto run_length = static_cast<uint32_t>(args.sizes[0]);
    const NarrowChunk<LoadPolicy, Program> chunk{
        args,
        program,
        plan,
        RowOf<Program>(args, run * run_length + first),
        static_cast<int>(min<uint32_t>(plan.rows, run_length - first)),
        reinterpret_cast<char*>(shared) + warp.index() * plan.bytes};
    // Each label is loaded an iteration ahead, which is long enough only if it is in L2 by then.
    int64_t next_label = chunk.label_of(warp.lane());
    chunk.prefetch_labels(warp.lane());
    chunk.load();
    Array<float, 2> chunk_sums{};
    const auto process_rows = [&]<int kWidth>() {
      LOSSOPS_NO_UNROLL
      for (int row = warp.lane(); row < chunk.rows; row += kWarp) {
        const auto label = static_cast<int>(check_label(args, program, next_label));
        next_label = chunk.label_of(row + kWarp);
        chunk.template process<kWidth>(flags, row, label, scale, chunk_sums);
      }
    };
    args.cols % LoadPolicy::kWidth == 0 ? process_rows.template operator()<LoadPolicy::kWidth>()
                                        : process_rows.template operator()<1>();
    sums[0] += chunk_sums[0];
    sums[1] += chunk_sums[1];
    if (flags.gradients) {
      chunk.store();
    }
    __syncwarp();  // The next chunk overwrites this one.
  }
  grid_reduce(reduction, sums);
}

// Returns false if the arguments do not suit this kernel.
template <class LoadPolicy, class Program>
bool launch_narrow(const KernelFlags& flags, const KernelArgs& args, const Program& program) {
  using Tuning = NarrowTuning;
  if (args.column_major || args.cols == 0 || args.cols > Tuning::kMaxRowBytes || args.rows == 0 ||
      (args.dims > 1 && args.sizes[0] < kWarp)) {
    return false;
  }
  const int width = static_cast<int>(args.cols);
  const auto row_bytes = [&](int i) -> int {
    return width * (i < Program::kGrads ? sizeof(typename LoadPolicy::Prediction)
                                        : sizeof(typename LoadPolicy::Other));
  };
  NarrowPlan plan{};
  int pitch = 0;
  for (int i = 0; i < Program::kInputs; ++i) {
    plan.pitches[i] = i >= Program::kGrads && args.inputs[i].strides[0] == 0 ? 0 : row_bytes(i);
    pitch += plan.pitches[i];
  }
  if (pitch > Tuning::kMaxRowBytes) {
    return false;
  }
  constexpr int64_t kThreadsPerSm = Tuning::kMinBlocksPerSm * Tuning::kMaxWarps * kWarp;
  const int64_t iterations_to_fill_gpu = args.rows / (multiprocessors() * kThreadsPerSm);
  plan.rows =
      kWarp *
      static_cast<int>(std::max<int64_t>(
          1, std::min<int64_t>(iterations_to_fill_gpu, Tuning::kChunkBytes / (kWarp * pitch))));
  for (int i = 0; i < Program::kInputs; ++i) {
    plan.starts[i] = plan.bytes;
    plan.bytes += round_up(std::max(plan.pitches[i] * plan.rows, row_bytes(i)), 16);
    plan.by_units[i] = stage_reciprocal(row_bytes(i) / 16);
  }
  plan.by_width = stage_reciprocal(width);
  plan.chunks_per_run = ceil_div<int64_t>(args.sizes[0], plan.rows);
  plan.chunks = plan.chunks_per_run * (args.rows / args.sizes[0]);
  const int warps = power_of_two_below(kMaxStagedBytes / plan.bytes, Tuning::kMaxWarps);
  launch_reduce(narrow_rows_kernel<LoadPolicy, Program>, flags,
                {ceil_div<int64_t>(plan.chunks, warps), warps * kWarp,
                 static_cast<size_t>(warps * plan.bytes),
                 flags.gradients ? kMaxSummingWithGradients : Tuning::kMaxSummingPerSm},
                args, program, plan);
  return true;
}

}  // namespace lossops::cuda
