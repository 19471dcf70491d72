// Rows that lie across memory, as the classes of [N, C, H, W] do. A thread takes a pack of
// neighbouring rows, so every access is contiguous across its warp.
#pragma once

#include "ops/families/rows/cuda/row_ends.cuh"

namespace lossops::cuda {

inline constexpr int kPlanarThreads = 128;
inline constexpr int kPlanarRows = 4;  // of a thread; the states of more would not fit in registers

// A tile whose packs are consecutive columns, each of kPlanarRows rows.
template <int kPackCount, bool kFull>
struct PlanarSpots {
  static constexpr int kWidth = kPlanarRows;
  static constexpr int kPacks = kPackCount;

  int first, end;

  LOSSOPS_INLINE bool has(int pack) const { return kFull || pack == 0 || first + pack < end; }
  LOSSOPS_INLINE uint32_t column(int pack) const { return has(pack) ? first + pack : first; }
  LOSSOPS_INLINE bool is_constant(const Operand& operand) const { return operand.strides[0] == 0; }

  LOSSOPS_INLINE size_t offset_of_constant(const Operand& operand, int pack) const {
    return static_cast<size_t>(this->column(pack)) * static_cast<uint32_t>(operand.step);
  }

  template <class T, class Byte>
  LOSSOPS_INLINE Byte* at(const Operand& operand, Byte* row, int pack) const {
    return row + offset_of_constant(operand, pack);
  }
};

template <class Access, class Program>
struct PlanarPack {
  static constexpr int kPacks = packs_per_tile<Access, Program, kPlanarRows>();

  const Work& work;
  const Program& program;
  RowOf<Program> start;

  // Returns the sums of the terms and, in forward, of their weights.
  template <bool kGradients>
  LOSSOPS_INLINE Values<float, 2> run(const Job& job, float scale) const {
    prefetch_columns();
    const auto fetched = fetch_labels<Program, kPlanarRows>(work, start.target);
    State<float, Program> states[kPlanarRows];
    const bool folds = !kGradients || job.loss || work.notes.data == nullptr;
    fold(states, folds ? static_cast<int>(work.width) : 0);

    int labels[kPlanarRows];
    each_row(
        [&](int row) { labels[row] = static_cast<int>(check_label<Program>(work, fetched[row])); });
    // With no condition, or each of these loads would wait for the one before.
    using Element = Pack<typename Access::Prediction, 1>;
    Element picked[kPlanarRows];
    each_row([&](int row) {
      const uint32_t column = labels[row] < 0 ? 0 : labels[row];
      picked[row] = Element::gather(start.inputs[0] + row * Element::kBytes +
                                        size_t{column} * static_cast<uint32_t>(work.inputs[0].step),
                                    0);
    });
    RowTarget<float> targets[kPlanarRows];
    each_row([&](int row) {
      targets[row] = row_target<float, Program>(work, nullptr, labels[row],
                                                [&](int /*column*/) { return picked[row][0]; });
    });
    if (!kGradients) {
      Values<float, 2> pack_sums{};
      each_row([&](int row) {
        record_row(work, start, row, labels[row], program.finish(states[row], targets[row]),
                   targets[row], pack_sums);
      });
      return pack_sums;
    }

    typename Program::template Slopes<float> slopes[kPlanarRows];
    float label_gradients[kPlanarRows];
    float loss = 0;
    each_row([&](int row) {
      auto result = program.finish(states[row], targets[row]);
      loss += labels[row] == kIgnored ? 0 : result.term;
      if (!folds) {
        result.notes = read<decltype(result.notes)>(start.notes + row * work.notes.strides[0]);
      }
      slopes[row] = program.prepare(
          result.notes, row_scale(work, start.upstream + row * work.upstream.strides[0], scale));
      label_gradients[row] = program.label_gradient(slopes[row], targets[row]);
    });
    each_tile(static_cast<int>(work.width), [&]<class Where>(const Where& spots) {
      auto x = load<Reuse::never>(spots);
      each_pack(spots, [&](int pack) {
        store_gradients<Access>(work, start.grads, spots, pack, [&](int row) -> Values<float, 1> {
          const float gradient = program.gradient(slopes[row], x.get(pack, row))[0];
          return {labels[row] == spots.first + pack ? label_gradients[row]
                  : labels[row] == kIgnored         ? 0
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
    constexpr int kLanesPerLine = kLineBytes / (kPlanarRows * sizeof(typename Access::Prediction));
    const uint32_t column = kPacks + threadIdx.x % kLanesPerLine;
    if (column < work.width) {
      prefetch(start.inputs[0] + column * work.inputs[0].step);
    }
  }

  template <class Visit>
  static LOSSOPS_INLINE void each_row(Visit visit) {
    each_in_pack(Spots<kPlanarRows, 1>(), visit);
  }

  template <class Visit>
  static LOSSOPS_INLINE void each_tile(int width, Visit visit) {
    int first = 0;
    LOSSOPS_NO_UNROLL
    for (; first + kPacks <= width; first += kPacks) {
      visit(PlanarSpots<kPacks, true>{first, width});
    }
    if constexpr (kPacks > 1) {
      LOSSOPS_NO_UNROLL
      for (; first < width; first += kPacks / 2) {
        visit(PlanarSpots<kPacks / 2, false>{first, width});
      }
    }
  }

  // The launch has checked that the predictions are aligned.
  template <Reuse kReuse, class Where>
  LOSSOPS_INLINE Inputs<Access, Program, Where> load(const Where& spots) const {
    Inputs<Access, Program, Where> x;
    x.template load<kReuse, Program::kGrads>(work, start.inputs, spots);
    return x;
  }

  LOSSOPS_INLINE void fold(State<float, Program> (&states)[kPlanarRows], int width) const {
    each_row([&](int row) { states[row] = State<float, Program>::template empty<float>(); });
    each_tile(width, [&]<class Where>(const Where& spots) {
      auto x = load<Reuse::later>(spots);
      State<float, Program> parts[kPlanarRows];
      each_row([&](int row) {
        auto peaks = states[row].peaks;
        every_pack(spots, [&](int pack) { program.raise(peaks, x.get(pack, row)); });
        program.rebase(states[row], peaks);
        parts[row] = states[row].fresh();
      });
      each_pack(spots, [&](int pack) {
        each_row([&](int row) { program.add(parts[row], x.get(pack, row)); });
      });
      each_row([&](int row) { states[row].absorb(parts[row]); });
    });
  }
};

template <class Access, bool kGradients, class Program>
__global__ void __launch_bounds__(kPlanarThreads, Program::kInputs > 1 ? 4
                                                  : kGradients         ? 6
                                                                       : 7)
    planar_rows_kernel(const __grid_constant__ Totals totals, const __grid_constant__ Work work,
                       const __grid_constant__ Program program) {
  const Job& job = totals.job;
  if (kGradients && is_done<Cells>(job)) {
    return;
  }
  const float scale = kGradients ? gradient_scale<Cells, float>(job) : 0;
  Sums sums{};
  // The loop is the same for a whole block, which keeps its addresses in uniform registers. Threads
  // past the end repeat the last pack.
  constexpr uint32_t kBlockRows = kPlanarThreads * kPlanarRows;
  const auto rows = static_cast<uint32_t>(work.rows);
  for (uint32_t first = blockIdx.x * kBlockRows; first < rows; first += gridDim.x * kBlockRows) {
    const uint32_t row = first + threadIdx.x * kPlanarRows;
    const PlanarPack<Access, Program> pack{work, program, {work, smaller(row, rows - kPlanarRows)}};
    const Values<float, 2> pack_sums = pack.template run<kGradients>(job, scale);
    sums[0] += row < rows ? pack_sums[0] : 0;
    sums[1] += row < rows ? pack_sums[1] : 0;
  }
  contribute(totals, sums);
}

// False if the work does not suit this kernel.
template <class Access, class Program>
bool launch_planar(const Job& job, const Work& work, const Program& program) {
  constexpr int64_t kMaxWidth = kMaxTilesInASum * PlanarPack<Access, Program>::kPacks;
  const auto is_readable = [](const Operand& x) {
    return x.step <= UINT32_MAX && (x.strides[0] == 0 || (x.strides[0] == x.bytes &&
                                                          x.step % (kPlanarRows * x.bytes) == 0));
  };
  const auto is_aligned = [&](const Operand& x) {
    auto starts = reinterpret_cast<int64_t>(x.data);
    for (int dim = 1; dim < work.dims; ++dim) {
      starts |= x.strides[dim];
    }
    return x.data == nullptr ||
           (x.strides[0] != 0 && is_readable(x) && starts % (kPlanarRows * x.bytes) == 0);
  };
  // A few wide rows need cutting up, which the streamed kernel does.
  const bool fills_gpu =
      work.width <= kNarrowRow || work.rows >= int64_t{multiprocessors()} * 256 * kPlanarRows;
  if (!work.across || work.width == 0 || work.width > kMaxWidth || !fills_gpu ||
      work.sizes[0] % kPlanarRows != 0 || !std::ranges::all_of(work.inputs, is_readable) ||
      !is_aligned(work.inputs[0]) || !is_aligned(work.grads[0])) {
    return false;
  }
  launch(job.gradients ? planar_rows_kernel<Access, true, Program>
                       : planar_rows_kernel<Access, false, Program>,
         job,
         {ceil_div<int64_t>(work.rows, kPlanarThreads * kPlanarRows), kPlanarThreads, 0,
          /*most_summing_per_multiprocessor=*/job.gradients ? kMostSummingWriters : 32},
         work, program);
  return true;
}

}  // namespace lossops::cuda
