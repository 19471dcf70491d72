// The row kernels that depend on no loss's formula.
#include "ops/families/rows/cuda/rows.cuh"
#include "ops/families/rows/total.h"

namespace lossops {
namespace cuda {
namespace {

constexpr int kWeighingThreads = 256;
constexpr int kLabelsPerThread = 8;

__global__ void __launch_bounds__(kWeighingThreads)
    weigh_labels_kernel(const __grid_constant__ GridReduction reduction,
                        const __grid_constant__ KernelArgs args, bool contiguous) {
  constexpr int kPerBlock = kWeighingThreads * kLabelsPerThread;
  Sums sums{};
  for (int64_t first = int64_t{blockIdx.x} * kPerBlock + threadIdx.x; first < args.rows;
       first += int64_t{gridDim.x} * kPerBlock) {
    int64_t labels[kLabelsPerThread];
    const auto fetch_each = [&](auto fetch) {
      LOSSOPS_UNROLL
      for (int i = 0; i < kLabelsPerThread; ++i) {
        const int64_t row = first + i * kWeighingThreads;
        labels[i] = row < args.rows ? fetch(row) : -1;
      }
    };
    // The usual case has a branch of its own, so that nothing comes between its loads.
    if (contiguous) {
      fetch_each(
          [&](int64_t row) { return read<int64_t>(args.target.data + row * sizeof(int64_t)); });
    } else {
      fetch_each(
          [&](int64_t row) { return label_at(args.target, RowPointers<0, 0>(args, row).target); });
    }
    LOSSOPS_UNROLL
    for (const int64_t label : labels) {
      if (has_weight(args, label)) {
        sums[1] += class_weight<double>(args, label);
      }
    }
  }
  grid_reduce(reduction, sums);
}

constexpr int kTotalThreads = 256;
constexpr int kTotalRowsPerThread = 8;

__global__ void __launch_bounds__(kTotalThreads)
    total_kernel(const __grid_constant__ GridReduction reduction, const Sums* rows, int64_t count) {
  Sums sums{};
  for (int64_t i = blockIdx.x * kTotalThreads + threadIdx.x; i < count;
       i += gridDim.x * kTotalThreads) {
    sums = {sums[0] + rows[i][0], sums[1] + rows[i][1]};
  }
  grid_reduce(reduction, sums);
}

// Returns whether the labels are int64, and lie back to back.
bool has_contiguous_int64_labels(const KernelArgs& args) {
  int64_t stride = sizeof(int64_t);
  for (int dim = 0; dim < args.dims; stride *= args.sizes[dim++]) {
    if (args.target.strides[dim] != stride) {
      return false;
    }
  }
  return args.target.type == Type::i64;
}

}  // namespace
}  // namespace cuda

template <Backend kBackendTag>
void LabelKernels<kBackendTag>::weigh(const KernelFlags& flags, const KernelArgs& args) {
  using namespace cuda;
  launch_reduce(
      weigh_labels_kernel, flags,
      {ceil_div<int64_t>(args.rows, kWeighingThreads * kLabelsPerThread), kWeighingThreads}, args,
      has_contiguous_int64_labels(args));
}

template <Backend kBackendTag>
void TotalKernels<kBackendTag>::run(const KernelFlags& flags, const Array<double, 2>* rows,
                                    int64_t count) {
  using namespace cuda;
  launch_reduce(total_kernel, flags,
                {ceil_div<int64_t>(count, kTotalRowsPerThread * kTotalThreads), kTotalThreads},
                rows, count);
}

template struct TotalKernels<kBackend>;
template struct LabelKernels<kBackend>;
template struct RowKernels<kBackend, PlainSum>;

}  // namespace lossops
