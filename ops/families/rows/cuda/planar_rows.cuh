// The kernel for rows that lie across memory, as the classes of [N, C, H, W] do. A thread takes a
// pack of neighbouring rows, so every access is contiguous across its warp.
#pragma once

#include "ops/families/rows/cuda/planar_columns.cuh"

namespace lossops::cuda {

// Runs a thread's pack of rows. Returns the sums of the losses and, in forward, of their weights.
template <bool kGradients, class Columns, class Program>
LOSSOPS_INLINE Array<float, 2> run_planar_pack(const KernelFlags& flags, const KernelArgs& args,
                                               const Program& program, uint32_t first,
                                               float scale) {
  const RowOf<Program> start(args, first);
  const Columns columns{args, program, start};
  const auto fetched = fetch_labels<Program, kPlanarRows>(args, start.target);
  columns.start_loading();
  PerRow<State<float, Program>> states;
  each_row([&](int row) { states[row] = State<float, Program>::template empty<float>(); });
  const bool computes_stats = !kGradients || flags.loss || args.stats.data == nullptr;
  columns.reduce(states, computes_stats ? static_cast<int>(args.cols) : 0);

  PerRow<int> labels;
  each_row(
      [&](int row) { labels[row] = static_cast<int>(check_label(args, program, fetched[row])); });
  // These loads have no condition, or each would wait for the one before.
  PerRow<typename Columns::Element> picked;
  each_row([&](int row) { picked[row] = columns.pick(row, labels[row] < 0 ? 0 : labels[row]); });
  PerRow<RowTarget<float>> targets;
  each_row([&](int row) {
    targets[row] = row_target<float, Program>(args, nullptr, labels[row],
                                              [&](int /*column*/) { return picked[row][0]; });
  });
  if (!kGradients) {
    Array<float, 2> pack_sums{};
    each_row([&](int row) {
      record_row(args, start, row, labels[row], program.finish(states[row], targets[row]),
                 targets[row], pack_sums);
    });
    return pack_sums;
  }

  PerRow<PlanarGradients<Program>> gradients;
  float loss = 0;
  each_row([&](int row) {
    auto result = program.finish(states[row], targets[row]);
    loss += labels[row] == kIgnored ? 0 : result.term;
    if (!computes_stats) {
      result.stats = read<decltype(result.stats)>(start.stats + row * args.stats.strides[0]);
    }
    const auto coefs = program.prepare(
        result.stats,
        row_scale(args, start.grad_output + row * args.grad_output.strides[0], scale));
    gradients[row] = {coefs, labels[row], program.label_gradient(coefs, targets[row])};
  });
  columns.write_gradients(gradients);
  return {loss, 0};
}

template <class Columns, bool kGradients, class Program>
__global__ void __launch_bounds__(PlanarTuning::kThreads, Columns::kMinBlocksPerSm)
    planar_rows_kernel(const __grid_constant__ GridReduction reduction,
                       const __grid_constant__ KernelArgs args,
                       const __grid_constant__ Program program) {
  const KernelFlags& flags = reduction.flags;
  if (kGradients && is_done<Memory>(flags)) {
    return;
  }
  const float scale = kGradients ? gradient_scale<Memory, float>(flags) : 0;
  Sums sums{};
  // The loop is the same for a whole block, which keeps its addresses in uniform registers. Threads
  // past the end repeat the last pack.
  constexpr uint32_t kBlockRows = PlanarTuning::kThreads * kPlanarRows;
  const auto rows = static_cast<uint32_t>(args.rows);
  for (uint32_t first = blockIdx.x * kBlockRows; first < rows; first += gridDim.x * kBlockRows) {
    const uint32_t row = first + threadIdx.x * kPlanarRows;
    const Array<float, 2> pack_sums = run_planar_pack<kGradients, Columns>(
        flags, args, program, min(row, rows - kPlanarRows), scale);
    sums[0] += row < rows ? pack_sums[0] : 0;
    sums[1] += row < rows ? pack_sums[1] : 0;
  }
  grid_reduce(reduction, sums);
}

template <class Columns, class Program>
void start_planar(const KernelFlags& flags, const KernelArgs& args, const Program& program,
                  size_t shared_bytes) {
  launch_reduce(
      flags.gradients ? planar_rows_kernel<Columns, true, Program>
                      : planar_rows_kernel<Columns, false, Program>,
      flags,
      {ceil_div<int64_t>(args.rows, PlanarTuning::kThreads * kPlanarRows), PlanarTuning::kThreads,
       shared_bytes, flags.gradients ? kMaxSummingWithGradients : PlanarTuning::kMaxSummingPerSm},
      args, program);
}

// Returns false if the arguments do not suit this kernel.
template <class LoadPolicy, class Program>
bool launch_planar(const KernelFlags& flags, const KernelArgs& args, const Program& program) {
  using Tiled = TiledColumns<LoadPolicy, Program>;
  constexpr int64_t kMaxWidth = kMaxTilesInASum * Tiled::kPacks;
  const auto is_readable = [](const Operand& x) {
    return x.col_stride <= UINT32_MAX &&
           (x.strides[0] == 0 ||
            (x.strides[0] == x.bytes && x.col_stride % (kPlanarRows * x.bytes) == 0));
  };
  const auto is_aligned = [&](const Operand& x) {
    auto starts = reinterpret_cast<int64_t>(x.data);
    for (int dim = 1; dim < args.dims; ++dim) {
      starts |= x.strides[dim];
    }
    return x.data == nullptr ||
           (x.strides[0] != 0 && is_readable(x) && starts % (kPlanarRows * x.bytes) == 0);
  };
  const bool fills_gpu =
      args.cols <= kNarrowRow ||
      args.rows >= int64_t{multiprocessors()} * PlanarTuning::kMinThreadsPerSm * kPlanarRows;
  if (!args.column_major || args.cols == 0 || args.cols > kMaxWidth || !fills_gpu ||
      args.sizes[0] % kPlanarRows != 0 || !std::ranges::all_of(args.inputs, is_readable) ||
      !is_aligned(args.inputs[0]) || !is_aligned(args.grads[0])) {
    return false;
  }
  if constexpr (Program::kInputs == 1) {
    using Staged = StagedColumns<LoadPolicy, Program>;
    if (const int64_t bytes = Staged::shared_bytes(args.cols); bytes <= kMaxStagedBytes) {
      start_planar<Staged>(flags, args, program, bytes);
      return true;
    }
  }
  start_planar<Tiled>(flags, args, program, 0);
  return true;
}

}  // namespace lossops::cuda
