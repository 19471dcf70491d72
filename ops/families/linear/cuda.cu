// The kernels of the general path on CUDA.
#include "ops/cuda/launch.cuh"
#include "ops/families/linear/row_scale.cuh"

namespace lossops::linear {
namespace {

using cuda::Memory;

// A wide row gets a whole large block. Few rows are then in flight, so the second read finds much
// of its row in L2.
constexpr int kMaxRowThreads = 1024;
constexpr int kMinThreads = 128;
constexpr int kRowWidth = 4;  // A pack of products has this many elements.

template <class Real>
constexpr int kRowPacks = sizeof(Real) == 4 ? 4 : 1;

template <class Real, int kWidth>
struct alignas(sizeof(Real) * kWidth) Values : Array<Real, kWidth> {};

template <int kWidth, class Real>
LOSSOPS_INLINE Values<Real, kWidth> load_or(const Real* values, int column, Real fill) {
  Values<Real, kWidth> pack;
  LOSSOPS_UNROLL
  for (Real& item : pack.items) {
    item = fill;
  }
  return values == nullptr
             ? pack
             : cuda::read<Values<Real, kWidth>>(reinterpret_cast<const char*>(values + column));
}

// Writes neighbouring elements, which are aligned as a pack.
template <int kWidth, class Real, class Value>
LOSSOPS_INLINE void store_values(const Matrix& matrix, char* at, Value value) {
  if constexpr (sizeof(Real) == 4) {
    cuda::with_narrow_type(matrix.type,
                           [&]<class T>() { cuda::Pack<T, kWidth>::of(value).store(at); });
  } else {
    LOSSOPS_UNROLL
    for (int i = 0; i < kWidth; ++i) {
      cuda::write<double>(at + i * sizeof(double), value(i));
    }
  }
}

// A thread's tile of logits.
template <class Real, class Indexing>
struct LogitTile {
  Values<Real, Indexing::kWidth> packs[Indexing::kPacks];

  LOSSOPS_INLINE LogitTile(const Batch<Real>& batch, const Real* products,
                           const Indexing& tile_index) {
    cuda::for_packs(tile_index, [&](int pack) {
      packs[pack] = cuda::read<Values<Real, Indexing::kWidth>>(
          reinterpret_cast<const char*>(products + tile_index.column(pack)));
    });
    cuda::for_packs(tile_index, [&](int pack) {
      const auto bias = load_or<Indexing::kWidth>(batch.bias, tile_index.column(pack), Real(0));
      cuda::each_in_pack(
          tile_index, [&](int i) { packs[pack][i] = batch.transform(packs[pack][i] + bias[i]); });
    });
  }
};

// A thread group's row. A group with no row, or an ignored one, has a label of -1.
template <class Real>
struct LogitRow {
  const Batch<Real>& batch;
  cuda::ThreadGroup group;
  const Real* products;
  int label;

  // Adds a tile's columns other than the label's to `own`, and leaves -inf in the label's.
  template <class Indexing>
  LOSSOPS_INLINE void add_tile(RowSums<Real>& own, LogitTile<Real, Indexing>& tile,
                               const Indexing& tile_index, Real anchor) const {
    RowSums<Real> part{own.offset};
    cuda::for_packs(tile_index, [&](int pack) {
      const int label_at = label - static_cast<int>(tile_index.column(pack));
      cuda::each_in_pack(tile_index, [&](int i) {
        Real& logit = tile.packs[pack][i];
        logit = i == label_at ? -infinity<Real>() : logit;
        part.offset = max(part.offset, logit);
      });
    });
    if (batch.objective.smooths()) {
      cuda::for_valid_packs(tile_index, [&](int pack) {
        const int column = tile_index.column(pack);
        const auto weights = load_or<Indexing::kWidth>(batch.class_weight, column, Real(1));
        cuda::each_in_pack(tile_index, [&](int i) {
          part.add_with_smoothing(tile.packs[pack][i], column + i == label ? 0 : weights[i],
                                  anchor);
        });
      });
    } else {
      cuda::for_valid_packs(tile_index, [&](int pack) {
        cuda::each_in_pack(tile_index, [&](int i) { part.add(tile.packs[pack][i]); });
      });
    }
    own.merge(part);
  }

  template <class Indexing>
  LOSSOPS_INLINE void store_exps(__nv_bfloat16* exps, const LogitTile<Real, Indexing>& tile,
                                 const Indexing& tile_index, Real offset) const {
    cuda::for_valid_packs(tile_index, [&](int pack) {
      const auto exp_at = [&](int i) -> float {
        const Real logit = tile.packs[pack][i];
        return exp(logit - offset) * batch.transform.damping(logit);
      };
      cuda::Pack<__nv_bfloat16, Indexing::kWidth>::of(exp_at).store(
          reinterpret_cast<char*>(exps + tile_index.column(pack)));
    });
  }

  // All groups of a warp call this together. If `exps` is given, it gets E for the label's offset.
  LOSSOPS_INLINE RowSummary<Real> summarize(__nv_bfloat16* exps) const {
    const Real label_logit =
        label < 0 ? 0
                  : batch.transform(products[label] + load_or<1>(batch.bias, label, Real(0))[0]);
    const Real anchor = anchor_of(label_logit);
    RowSums<Real> own{kLowestOffset<Real>};
    const int count = label < 0 ? 0 : static_cast<int>(batch.classes);
    group.for_each_tile<kRowWidth, kRowPacks<Real>>(
        {}, count, [&]<class Indexing>(Indexing tile_index) {
          LogitTile<Real, Indexing> tile(batch, products, tile_index);
          add_tile(own, tile, tile_index, anchor);
          if (sizeof(Real) == 4 && exps != nullptr) {
            store_exps(exps, tile, tile_index, anchor);
          }
        });
    own.rescale(group.largest(Array<Real, 1>{own.offset})[0]);
    own.sums = group.total(own.sums);
    return {own, largest_logit<Real>(own), label_logit};
  }

  // This goes backwards, to start with what `summarize` has just brought into the caches. It may
  // write over the products, as each thread reads a tile before it writes it.
  LOSSOPS_INLINE void write_gradient(const LogitGradCoefs<Real>& coefs, const Matrix& grads,
                                     char* row) const {
    group.for_each_tile<kRowWidth, kRowPacks<Real>, /*kBackwards=*/true>(
        {}, static_cast<int>(batch.classes), [&]<class Indexing>(Indexing tile_index) {
          const LogitTile<Real, Indexing> tile(batch, products, tile_index);
          cuda::for_valid_packs(tile_index, [&](int pack) {
            const int64_t column = tile_index.column(pack);
            const auto weights = load_or<Indexing::kWidth>(batch.class_weight, column, Real(1));
            Array<Real, Indexing::kWidth> values;
            cuda::each_in_pack(tile_index, [&](int i) {
              const Real logit = tile.packs[pack][i];
              const Real other = coefs.gradient(logit, weights[i]) * batch.transform.damping(logit);
              values[i] = label < 0 ? 0 : column + i == label ? coefs.label_gradient : other;
            });
            store_values<Indexing::kWidth, Real>(grads, row + column * grads.bytes,
                                                 [&](int i) { return values[i]; });
          });
        });
  }
};

template <class Real>
__global__ void __launch_bounds__(kMaxRowThreads * 4 / sizeof(Real), 1)
    logit_rows_kernel(const __grid_constant__ Batch<Real> batch,
                      const __grid_constant__ Chunk chunk, int group_size) {
  const cuda::ThreadGroup group(group_size);
  const int64_t row = int64_t{blockIdx.x} * group.per_block() + group.index();
  const bool exists = row < chunk.input.rows();
  const int label = exists ? batch.template checked_label<Memory>(chunk.first + row) : -1;
  const LogitRow<Real> logits{batch, group, reinterpret_cast<const Real*>(chunk.input.address(row)),
                              label};
  // Where E will do for G, the row is read only once.
  auto* exps =
      chunk.may_store_exps ? reinterpret_cast<__nv_bfloat16*>(chunk.grads.address(row)) : nullptr;
  const RowSummary<Real> summary = logits.summarize(exps);
  LogitGradCoefs<Real> coefs{};
  if (label >= 0) {
    coefs = finish_row(batch, chunk.first + row, label, summary, group.lane() == 0);
  } else if (exists && group.lane() == 0) {
    record_ignored(batch, chunk.first + row);
  }
  __syncwarp();  // Every lane is done with the label's column before one writes it.
  const Real offset_error = anchor_of(summary.label_logit) - summary.sums.offset;
  if (exps != nullptr && label >= 0 && abs(offset_error) <= kMaxOffsetError) {
    if (group.lane() == 0) {
      exps[label] =
          record_row_scale(batch, chunk.first + row, coefs, summary.sums, exp(offset_error));
    }
  } else if (exists && chunk.grads.data != nullptr) {
    logits.write_gradient(coefs, chunk.grads, chunk.grads.address(row));
  }
}

constexpr int kScaleThreads = 256;
constexpr int kScaleWidth = 8;

// A thread takes `kWidth` neighbouring elements.
template <class Real, int kWidth>
__global__ void __launch_bounds__(kScaleThreads)
    scale_rows_kernel(const __grid_constant__ Scaling<Real> scaling) {
  const Matrix& in = scaling.in;
  const int64_t first = (int64_t{blockIdx.x} * kScaleThreads + threadIdx.x) * kWidth;
  const int64_t row = first / in.columns();
  const int64_t column = first - row * in.columns();
  if (row >= in.rows()) {
    return;
  }
  Array<Real, kWidth> values;
  if constexpr (kWidth == 1) {
    values[0] = Memory::get<Real>(in.at(row, column));
  } else {
    cuda::with_narrow_type(in.type, [&]<class T>() {
      const auto pack =
          cuda::Pack<T, kWidth>::template load<cuda::Reuse::never>(in.address(row, column));
      LOSSOPS_UNROLL
      for (int i = 0; i < kWidth; ++i) {
        values[i] = pack[i];
      }
    });
  }
  const Array<Real, 2> factors = scaling.template factors<Memory>(row);
  const auto shift = load_or<kWidth>(scaling.shift, column, Real(0));
  const auto scaled = [&](int i) {
    return Scaling<Real>::scaled(values[i], shift[i], factors[0], factors[1]);
  };
  char* at = scaling.out.address(row, column);
  if constexpr (kWidth > 1) {
    store_values<kWidth, Real>(scaling.out, at, scaled);
  } else if (scaling.out.type == Type::f64) {
    cuda::write<double>(at, scaled(0));  // A bias may be float64 beside narrower operands.
  } else {
    cuda::store(at, scaling.out.type, scaled(0));
  }
}

}  // namespace

template <Backend kBackendTag, class Real>
void Kernels<kBackendTag, Real>::run_rows(const Batch<Real>& batch, const Chunk& chunk) {
  const int group = cuda::power_of_two_below(batch.classes / (kRowWidth * kRowPacks<Real>),
                                             kMaxRowThreads * 4 / sizeof(Real));
  const int threads = group > cuda::kWarp ? group : kMinThreads;
  cuda::launch(logit_rows_kernel<Real>, ceil_div<int64_t>(chunk.input.rows(), threads / group),
               threads, batch, chunk, group);
}

template <Backend kBackendTag, class Real>
void Kernels<kBackendTag, Real>::scale_rows(const Scaling<Real>& scaling) {
  const int64_t elements = scaling.in.rows() * scaling.in.columns();
  if constexpr (sizeof(Real) == 4) {
    if (scaling.in.has_packs_of(kScaleWidth) && scaling.out.has_packs_of(kScaleWidth) &&
        scaling.out.type != Type::f64) {
      return cuda::launch(scale_rows_kernel<Real, kScaleWidth>,
                          ceil_div<int64_t>(elements, kScaleWidth * kScaleThreads), kScaleThreads,
                          scaling);
    }
  }
  cuda::launch(scale_rows_kernel<Real, 1>, ceil_div<int64_t>(elements, kScaleThreads),
               kScaleThreads, scaling);
}

template struct Kernels<kBackend, float>;
template struct Kernels<kBackend, double>;

}  // namespace lossops::linear
