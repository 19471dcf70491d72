// The kernel for rows that lie across memory, as the classes of [N, C, H, W] do. A thread takes a
// pack of neighbouring rows, so every access is contiguous across its warp.
#pragma once

#include "ops/families/rows/cuda/row_ends.cuh"

namespace lossops::cuda {

inline constexpr int kPlanarRows = PlanarTuning::kRowsPerThread;

// A tile whose packs are consecutive columns, each of kPlanarRows rows.
template <int kPackCount, bool kFull>
struct PlanarTileIndex {
  static constexpr int kWidth = kPlanarRows;
  static constexpr int kPacks = kPackCount;

  int first, end;

  LOSSOPS_INLINE bool has(int pack) const { return kFull || pack == 0 || first + pack < end; }
  LOSSOPS_INLINE uint32_t column(int pack) const { return has(pack) ? first + pack : first; }
  LOSSOPS_INLINE bool is_constant(const Operand& operand) const { return operand.strides[0] == 0; }

  LOSSOPS_INLINE size_t offset_of_constant(const Operand& operand, int pack) const {
    return static_cast<size_t>(this->column(pack)) * static_cast<uint32_t>(operand.col_stride);
  }

  template <class T, class Byte>
  LOSSOPS_INLINE Byte* at(const Operand& operand, Byte* row, int pack) const {
    return row + offset_of_constant(operand, pack);
  }
};

template <class LoadPolicy, class Program>
struct PlanarPack {
  static constexpr int kPacks = packs_per_tile<LoadPolicy, Program, kPlanarRows>();

  const KernelArgs& args;
  const Program& program;
  RowOf<Program> start;

  // Returns the sums of the losses and, in forward, of their weights.
  template <bool kGradients>
  LOSSOPS_INLINE Array<float, 2> run(const KernelFlags& flags, float scale) const {
    prefetch_columns();
    const auto fetched = fetch_labels<Program, kPlanarRows>(args, start.target);
    State<float, Program> states[kPlanarRows];
    const bool computes_stats = !kGradients || flags.loss || args.stats.data == nullptr;
    reduce(states, computes_stats ? static_cast<int>(args.cols) : 0);

    int labels[kPlanarRows];
    each_row(
        [&](int row) { labels[row] = static_cast<int>(check_label(args, program, fetched[row])); });
    // These loads have no condition, or each would wait for the one before.
    using Element = Pack<typename LoadPolicy::Prediction, 1>;
    Element picked[kPlanarRows];
    each_row([&](int row) {
      const uint32_t column = labels[row] < 0 ? 0 : labels[row];
      picked[row] =
          Element::gather(start.inputs[0] + row * Element::kBytes +
                              size_t{column} * static_cast<uint32_t>(args.inputs[0].col_stride),
                          0);
    });
    RowTarget<float> targets[kPlanarRows];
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

    typename Program::template GradCoefs<float> coefs[kPlanarRows];
    float label_gradients[kPlanarRows];
    float loss = 0;
    each_row([&](int row) {
      auto result = program.finish(states[row], targets[row]);
      loss += labels[row] == kIgnored ? 0 : result.term;
      if (!computes_stats) {
        result.stats = read<decltype(result.stats)>(start.stats + row * args.stats.strides[0]);
      }
      coefs[row] = program.prepare(
          result.stats,
          row_scale(args, start.grad_output + row * args.grad_output.strides[0], scale));
      label_gradients[row] = program.label_gradient(coefs[row], targets[row]);
    });
    each_tile(static_cast<int>(args.cols), [&]<class Indexing>(const Indexing& tile_index) {
      auto x = load<Reuse::never>(tile_index);
      for_valid_packs(tile_index, [&](int pack) {
        store_gradients<LoadPolicy>(
            args, start.grads, tile_index, pack, [&](int row) -> Array<float, 1> {
              const float gradient = program.gradient(coefs[row], x.get(pack, row))[0];
              return {labels[row] == tile_index.first + pack ? label_gradients[row]
                      : labels[row] == kIgnored              ? 0
                                                             : gradient};
            });
      });
    });
    return {loss, 0};
  }

 private:
  // One instruction asks for the columns after the first tile, each lane for another, so that the
  // tiles of a narrow row do not wait for memory one after the other.
  LOSSOPS_INLINE void prefetch_columns() const {
    constexpr int kLanesPerLine =
        kLineBytes / (kPlanarRows * sizeof(typename LoadPolicy::Prediction));
    const uint32_t column = kPacks + threadIdx.x % kLanesPerLine;
    if (column < args.cols) {
      prefetch(start.inputs[0] + column * args.inputs[0].col_stride);
    }
  }

  template <class Visit>
  static LOSSOPS_INLINE void each_row(Visit visit) {
    each_in_pack(TileIndex<kPlanarRows, 1>(), visit);
  }

  template <class Visit>
  static LOSSOPS_INLINE void each_tile(int width, Visit visit) {
    int first = 0;
    LOSSOPS_NO_UNROLL
    for (; first + kPacks <= width; first += kPacks) {
      visit(PlanarTileIndex<kPacks, true>{first, width});
    }
    if constexpr (kPacks > 1) {
      LOSSOPS_NO_UNROLL
      for (; first < width; first += kPacks / 2) {
        visit(PlanarTileIndex<kPacks / 2, false>{first, width});
      }
    }
  }

  // The launch has checked that the predictions are aligned.
  template <Reuse kReuse, class Indexing>
  LOSSOPS_INLINE Inputs<LoadPolicy, Program, Indexing> load(const Indexing& tile_index) const {
    Inputs<LoadPolicy, Program, Indexing> x;
    x.template load<kReuse, Program::kGrads>(args, start.inputs, tile_index);
    return x;
  }

  LOSSOPS_INLINE void reduce(State<float, Program> (&states)[kPlanarRows], int width) const {
    each_row([&](int row) { states[row] = State<float, Program>::template empty<float>(); });
    each_tile(width, [&]<class Indexing>(const Indexing& tile_index) {
      auto x = load<Reuse::later>(tile_index);
      State<float, Program> parts[kPlanarRows];
      each_row([&](int row) {
        auto maxima = states[row].maxima;
        for_packs(tile_index, [&](int pack) { program.update_max(maxima, x.get(pack, row)); });
        program.rescale(states[row], maxima);
        parts[row] = states[row].with_zero_sums();
      });
      for_valid_packs(tile_index, [&](int pack) {
        each_row([&](int row) { program.add(parts[row], x.get(pack, row)); });
      });
      each_row([&](int row) { states[row].add_sums(parts[row]); });
    });
  }
};

template <class LoadPolicy, bool kGradients, class Program>
__global__ void __launch_bounds__(PlanarTuning::kThreads,
                                  (PlanarTuning::kMinBlocksPerSm<Program::kInputs, kGradients>))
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
    const PlanarPack<LoadPolicy, Program> pack{args, program, {args, min(row, rows - kPlanarRows)}};
    const Array<float, 2> pack_sums = pack.template run<kGradients>(flags, scale);
    sums[0] += row < rows ? pack_sums[0] : 0;
    sums[1] += row < rows ? pack_sums[1] : 0;
  }
  grid_reduce(reduction, sums);
}

// Returns false if the arguments do not suit this kernel.
template <class LoadPolicy, class Program>
bool launch_planar(const KernelFlags& flags, const KernelArgs& args, const Program& program) {
  constexpr int64_t kMaxWidth = kMaxTilesInASum * PlanarPack<LoadPolicy, Program>::kPacks;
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
  launch_reduce(
      flags.gradients ? planar_rows_kernel<LoadPolicy, true, Program>
                      : planar_rows_kernel<LoadPolicy, false, Program>,
      flags,
      {ceil_div<int64_t>(args.rows, PlanarTuning::kThreads * kPlanarRows), PlanarTuning::kThreads,
       0, flags.gradients ? kMaxSummingWithGradients : PlanarTuning::kMaxSummingPerSm},
      args, program);
  return true;
}

}  // namespace lossops::cuda
