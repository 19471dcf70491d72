// The row kernels that depend on no loss's formula.
#include "ops/families/rows/cuda/rows.cuh"

namespace lossops {
namespace cuda {
namespace {

constexpr int kWeighingThreads = 256;
constexpr int kLabelsPerThread = 8;

__global__ void __launch_bounds__(kWeighingThreads)
    weigh_labels_kernel(const __grid_constant__ Totals totals, const __grid_constant__ Work work,
                        bool plain) {
  constexpr int kPerBlock = kWeighingThreads * kLabelsPerThread;
  Sums sums{};
  for (int64_t first = int64_t{blockIdx.x} * kPerBlock + threadIdx.x; first < work.rows;
       first += int64_t{gridDim.x} * kPerBlock) {
    int64_t labels[kLabelsPerThread];
    const auto fetch_each = [&](auto fetch) {
      LOSSOPS_UNROLL
      for (int i = 0; i < kLabelsPerThread; ++i) {
        const int64_t row = first + i * kWeighingThreads;
        labels[i] = row < work.rows ? fetch(row) : -1;
      }
    };
    // The usual case has a branch of its own, so that nothing comes between its loads.
    if (plain) {
      fetch_each(
          [&](int64_t row) { return read<int64_t>(work.target.data + row * sizeof(int64_t)); });
    } else {
      fetch_each([&](int64_t row) { return label_at(work.target, Row<0, 0>(work, row).target); });
    }
    LOSSOPS_UNROLL
    for (const int64_t label : labels) {
      if (has_weight(work, label)) {
        sums[1] += class_weight<double>(work, label);
      }
    }
  }
  contribute(totals, sums);
}

// Whether they are int64, and lie back to back.
bool has_plain_labels(const Work& work) {
  int64_t stride = sizeof(int64_t);
  for (int dim = 0; dim < work.dims; stride *= work.sizes[dim++]) {
    if (work.target.strides[dim] != stride) {
      return false;
    }
  }
  return work.target.type == Type::i64;
}

}  // namespace
}  // namespace cuda

template <Backend kTarget>
void LabelKernels<kTarget>::weigh(const Job& job, const Work& work) {
  using namespace cuda;
  launch(weigh_labels_kernel, job,
         {ceil_div<int64_t>(work.rows, kWeighingThreads * kLabelsPerThread), kWeighingThreads},
         work, has_plain_labels(work));
}

template struct LabelKernels<kBackend>;
template struct RowKernels<kBackend, RowSum>;

}  // namespace lossops
