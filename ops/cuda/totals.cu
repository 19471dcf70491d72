#include <algorithm>

#include "ops/cuda/totals.cuh"

namespace lossops::cuda {
namespace {

constexpr int kFinishThreads = 1024;

// A backward that will most likely return at once should not wait for many blocks to do so.
constexpr int kCheckingThreadsPerMultiprocessor = 1024;

__global__ void __launch_bounds__(kFinishThreads)
    finish_kernel(const __grid_constant__ Totals totals, int blocks) {
  const Sums sums = sum_blocks(totals.of_block, blocks);
  if (threadIdx.x == 0) {
    write_total<Cells>(totals.job, sums[0], sums[1]);
  }
}

}  // namespace

int blocks_that_fit(const void* kernel, int threads, size_t shared_bytes, int most_bytes) {
  check(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, most_bytes));
  int blocks = 0;
  check(cudaOccupancyMaxActiveBlocksPerMultiprocessor(&blocks, kernel, threads, shared_bytes));
  return std::max(blocks, 1);
}

void launch(const void* kernel, const Job& job, Grid grid, void** arguments) {
  int64_t limit =
      job.reduces ? int64_t{multiprocessors()} * grid.most_summing_per_multiprocessor : kMaxBlocks;
  if (may_be_done(job)) {
    limit = multiprocessors() * (kCheckingThreadsPerMultiprocessor / grid.threads);
  }
  // Every block gets the same number of turns, or nearly.
  const int64_t wanted = std::max<int64_t>(grid.blocks, 1);
  int blocks = static_cast<int>(ceil_div(wanted, ceil_div(wanted, limit)));
  const bool sums_blocks = job.reduces && blocks > 1;
  const Scratch scratch(sums_blocks ? blocks * sizeof(Sums) : 0);
  Totals totals{job, scratch.as<Sums>(),
                sums_blocks && blocks <= multiprocessors() * grid.resident_per_multiprocessor};
  arguments[0] = &totals;
  const cudaStream_t stream = current_stream();

  if (totals.cooperative) {
    const cudaError_t status = cudaLaunchCooperativeKernel(kernel, blocks, grid.threads, arguments,
                                                           grid.shared_bytes, stream);
    if (status != cudaErrorCooperativeLaunchTooLarge && status != cudaErrorNotSupported) {
      return check(status);
    }
    cudaGetLastError();  // the process has only a share of the GPU; two launches still work
    totals.cooperative = false;
  }
  check(cudaLaunchKernel(kernel, blocks, grid.threads, arguments, grid.shared_bytes, stream));
  if (sums_blocks) {
    void* finish_arguments[] = {&totals, &blocks};
    check(cudaLaunchKernel(reinterpret_cast<const void*>(finish_kernel), 1, kFinishThreads,
                           finish_arguments, 0, stream));
  }
}

}  // namespace lossops::cuda
