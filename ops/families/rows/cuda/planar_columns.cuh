// The two ways in which a thread of the planar kernel goes along its rows: through its registers, a
// tile at a time, or through a copy in shared memory.
#pragma once

#include "ops/families/rows/cuda/row_ends.cuh"
#include "ops/families/rows/cuda/stage.cuh"

namespace lossops::cuda {

inline constexpr int kPlanarRows = PlanarTuning::kRowsPerThread;

template <class T>
using PerRow = Array<T, kPlanarRows>;

template <class Visit>
LOSSOPS_INLINE void each_row(Visit visit) {
  each_in_pack(TileIndex<kPlanarRows, 1>(), visit);
}

// What a row's gradients are made from.
template <class Program>
struct PlanarGradients {
  typename Program::template GradCoefs<float> coefs;
  int label;
  float of_label;
};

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

// Rows of any width are read once for their states, and again for their gradients.
template <class LoadPolicy, class Program>
struct TiledColumns {
  using Element = Pack<typename LoadPolicy::Prediction, 1>;
  static constexpr int kPacks = packs_per_tile<LoadPolicy, Program, kPlanarRows>();
  static constexpr int kMinBlocksPerSm = PlanarTuning::kMinTiledBlocksPerSm<Program::kInputs>;

  const KernelArgs& args;
  const Program& program;
  const RowOf<Program>& start;

  // One instruction asks for the columns after the first tile, each lane for another, so that the
  // tiles of a narrow row do not wait for memory one after the other.
  LOSSOPS_INLINE void start_loading() const {
    constexpr int kLanesPerLine =
        kLineBytes / (kPlanarRows * sizeof(typename LoadPolicy::Prediction));
    const uint32_t column = kPacks + threadIdx.x % kLanesPerLine;
    if (column < args.cols) {
      prefetch(start.inputs[0] + column * args.inputs[0].col_stride);
    }
  }

  LOSSOPS_INLINE void reduce(PerRow<State<float, Program>>& states, int width) const {
    each_tile(width, [&]<class Indexing>(const Indexing& tile_index) {
      auto x = load<Eviction::normal>(tile_index);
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

  LOSSOPS_INLINE Element pick(int row, uint32_t column) const {
    return Element::gather(start.inputs[0] + row * Element::kBytes +
                               size_t{column} * static_cast<uint32_t>(args.inputs[0].col_stride),
                           0);
  }

  LOSSOPS_INLINE void write_gradients(const PerRow<PlanarGradients<Program>>& rows) const {
    each_tile(static_cast<int>(args.cols), [&]<class Indexing>(const Indexing& tile_index) {
      auto x = load<Eviction::first>(tile_index);
      for_valid_packs(tile_index, [&](int pack) {
        store_gradients<LoadPolicy>(
            args, start.grads, tile_index, pack, [&](int row) -> Array<float, 1> {
              const float gradient = program.gradient(rows[row].coefs, x.get(pack, row))[0];
              return {rows[row].label == tile_index.first + pack ? rows[row].of_label
                      : rows[row].label == kIgnored              ? 0
                                                                 : gradient};
            });
      });
    });
  }

 private:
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
  template <Eviction kEviction, class Indexing>
  LOSSOPS_INLINE Inputs<LoadPolicy, Program, Indexing> load(const Indexing& tile_index) const {
    Inputs<LoadPolicy, Program, Indexing> x;
    x.template load<kEviction, Program::kGrads>(args, start.inputs, tile_index);
    return x;
  }
};

// Narrow rows of one input are copied to shared memory. So all their loads are in flight at once,
// their sums are never rescaled, and a label's gradient is written apart. Each thread uses only its
// own copy.
template <class LoadPolicy, class Program>
struct StagedColumns {
  using Element = Pack<typename LoadPolicy::Prediction, 1>;
  using Column = Pack<typename LoadPolicy::Prediction, kPlanarRows>;
  static constexpr int kMinBlocksPerSm = PlanarTuning::kMinStagedBlocksPerSm;

  const KernelArgs& args;
  const Program& program;
  const RowOf<Program>& start;

  static int64_t shared_bytes(int64_t width) {
    return width * PlanarTuning::kThreads * sizeof(Column);
  }

  LOSSOPS_INLINE void start_loading() const {
    const char* from = start.inputs[0];
    each_column([&](Column& copy) {
      __pipeline_memcpy_async(&copy, from, sizeof(copy));
      from += args.inputs[0].col_stride;
    });
  }

  // A row that is staged is too narrow to have saved stats, so it is always reduced.
  LOSSOPS_INLINE void reduce(PerRow<State<float, Program>>& states, int /*width*/) const {
    wait_for_stages();
    each_column([&](Column x) {
      each_row([&](int row) { program.update_max(states[row].maxima, {x[row]}); });
    });
    each_column([&](Column x) { each_row([&](int row) { program.add(states[row], {x[row]}); }); });
  }

  LOSSOPS_INLINE Element& pick(int row, uint32_t column) const {
    return reinterpret_cast<Element*>(&copy_of(column))[row];
  }

  LOSSOPS_INLINE void write_gradients(const PerRow<PlanarGradients<Program>>& rows) const {
    __syncwarp();  // These keep the compiler from reordering accesses of different types.
    each_column([&](Column& copy) {
      const Column x = copy;
      copy = Column::of([&](int row) {
        const float gradient = program.gradient(rows[row].coefs, {x[row]})[0];
        return rows[row].label == kIgnored ? 0 : gradient;
      });
    });
    __syncwarp();
    each_row([&](int row) {
      if (rows[row].label >= 0) {
        pick(row, rows[row].label) = Element::of([&](int /*i*/) { return rows[row].of_label; });
      }
    });
    __syncwarp();
    if (char* to = start.grads[0]; args.grads[0].data != nullptr) {
      each_column([&](Column gradients) {
        gradients.store(to);
        to += args.grads[0].col_stride;
      });
    }
  }

 private:
  static LOSSOPS_INLINE Column& copy_of(int column) {
    extern __shared__ uint4 shared[];
    return reinterpret_cast<Column*>(shared)[column * PlanarTuning::kThreads + threadIdx.x];
  }

  template <class Visit>
  LOSSOPS_INLINE void each_column(Visit visit) const {
    for_each_unrolled<4>(static_cast<int>(args.cols), [&](int column) { visit(copy_of(column)); });
  }
};

}  // namespace lossops::cuda
