#include <algorithm>
#include <atomic>
#include <map>
#include <tuple>

#include "ops/cuda/launch.cuh"

namespace lossops::cuda {
namespace {

constexpr int kFinishThreads = 1024;

// A backward that will most likely return at once should not wait for many blocks to do so.
constexpr int kCheckingThreadsPerMultiprocessor = 1024;

__global__ void __launch_bounds__(kFinishThreads)
    finish_kernel(const __grid_constant__ GridReduction reduction, int blocks) {
  const Sums sums = sum_blocks(reduction.of_block, blocks);
  if (threadIdx.x == 0) {
    write_total<Memory>(reduction.flags, sums[0], sums[1]);
  }
}

int occupancy(const void* kernel, int threads, size_t shared_bytes) {
  int blocks = 0;
  check(cudaOccupancyMaxActiveBlocksPerMultiprocessor(&blocks, kernel, threads, shared_bytes));
  return blocks;
}

// Note [Refused cooperative launches]
// CUDA refuses a cooperative grid that is not resident at once. That is harmless in an eager call,
// which launches again in two steps, but it invalidates a graph capture. So the occupancy is asked
// first: once for eager calls, and anew in a capture, as the context's cache configuration may have
// changed. The occupancy does not show that a context has only a share of the GPU. The warm-up
// before a capture does, by a refusal, after which no launch is cooperative.
std::atomic<bool> was_refused = false;

bool is_capturing(cudaStream_t stream) {
  cudaStreamCaptureStatus status{};
  check(cudaStreamIsCapturing(stream, &status));
  return status != cudaStreamCaptureStatusNone;
}

bool can_cooperate(const void* kernel, int blocks, const Grid& grid, cudaStream_t stream) {
  if (was_refused.load(std::memory_order_relaxed)) {
    return false;
  }
  if (blocks <= multiprocessors()) {
    return true;
  }
  int device = 0;
  check(cudaGetDevice(&device));
  thread_local std::map<std::tuple<int, const void*, int, size_t>, int> occupancies;
  int& resident = occupancies[{device, kernel, grid.threads, grid.shared_bytes}];
  if (resident == 0 || is_capturing(stream)) {
    resident = occupancy(kernel, grid.threads, grid.shared_bytes);
  }
  return blocks <= multiprocessors() * resident;
}

}  // namespace

int blocks_that_fit(const void* kernel, int threads, size_t shared_bytes, int max_bytes) {
  check(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, max_bytes));
  return std::max(occupancy(kernel, threads, shared_bytes), 1);
}

void launch_reduce(const void* kernel, const KernelFlags& flags, Grid grid, void** arguments) {
  int64_t limit =
      flags.reduces ? int64_t{multiprocessors()} * grid.max_summing_per_multiprocessor : kMaxBlocks;
  if (flags.confirms) {
    limit = multiprocessors() * (kCheckingThreadsPerMultiprocessor / grid.threads);
  }
  // Every block gets the same number of iterations, or nearly.
  const int64_t wanted = std::max<int64_t>(grid.blocks, 1);
  int blocks = static_cast<int>(ceil_div(wanted, ceil_div(wanted, limit)));
  const bool sums_blocks = flags.reduces && blocks > 1;
  const Scratch scratch(sums_blocks ? blocks * sizeof(Sums) : 0);
  const cudaStream_t stream = current_stream();
  const bool one_wave = blocks <= multiprocessors() * grid.resident_per_multiprocessor;
  GridReduction reduction{flags, scratch.as<Sums>(),
                          sums_blocks && one_wave && can_cooperate(kernel, blocks, grid, stream)};
  arguments[0] = &reduction;

  if (reduction.cooperative) {
    const cudaError_t status = cudaLaunchCooperativeKernel(kernel, blocks, grid.threads, arguments,
                                                           grid.shared_bytes, stream);
    if (status != cudaErrorCooperativeLaunchTooLarge && status != cudaErrorNotSupported) {
      return check(status);
    }
    cudaGetLastError();  // See Note [Refused cooperative launches].
    was_refused.store(true, std::memory_order_relaxed);
    reduction.cooperative = false;
  }
  check(cudaLaunchKernel(kernel, blocks, grid.threads, arguments, grid.shared_bytes, stream));
  if (sums_blocks) {
    void* finish_arguments[] = {&reduction, &blocks};
    // One wave is added in the order of a cooperative launch, so that a refusal changes no bit.
    const int threads = one_wave ? grid.threads : kFinishThreads;
    check(cudaLaunchKernel(reinterpret_cast<const void*>(finish_kernel), 1, threads,
                           finish_arguments, 0, stream));
  }
}

}  // namespace lossops::cuda
