#include "ops/cuda/runtime.h"

#include <c10/cuda/CUDACachingAllocator.h>
#include <c10/cuda/CUDAFunctions.h>
#include <c10/cuda/CUDAGuard.h>
#include <c10/cuda/CUDAStream.h>

#include <algorithm>
#include <charconv>
#include <cstdlib>
#include <cstring>
#include <limits>

#include "ops/dispatch/cuda/takes.h"

namespace lossops::cuda {
namespace {

int max_multiprocessors() {
  const char* setting = std::getenv("LOSSOPS_MULTIPROCESSORS");  // NOLINT(concurrency-mt-unsafe)
  int most = std::numeric_limits<int>::max();
  if (setting != nullptr) {
    const char* end = setting + std::strlen(setting);
    const auto [stop, error] = std::from_chars(setting, end, most);
    TORCH_CHECK_VALUE(
        error == std::errc() && stop == end && most > 0,
        "lossops: expected LOSSOPS_MULTIPROCESSORS to be a positive integer, but got '", setting,
        "'");
  }
  return most;
}

int attribute(cudaDeviceAttr which) {
  int value = 0;
  check(cudaDeviceGetAttribute(&value, which, c10::cuda::current_device()));
  return value;
}

}  // namespace

bool takes(c10::DeviceType type) { return type == c10::kCUDA; }

cudaStream_t current_stream() { return c10::cuda::getCurrentCUDAStream().stream(); }

int multiprocessors() {
  static const int most = max_multiprocessors();
  // Each thread remembers the last device it asked about, as a call asks several times.
  thread_local c10::DeviceIndex device = -1;
  thread_local int count = 0;
  if (const c10::DeviceIndex current = c10::cuda::current_device(); current != device) {
    count = attribute(cudaDevAttrMultiProcessorCount);
    device = current;
  }
  return std::min(count, most);
}

int shared_bytes_per_block() { return attribute(cudaDevAttrMaxSharedMemoryPerBlockOptin); }

int compute_capability_major() { return attribute(cudaDevAttrComputeCapabilityMajor); }

int64_t capture_id(int device) {
  const c10::cuda::CUDAGuard on_device(static_cast<c10::DeviceIndex>(device));
  cudaStreamCaptureStatus status{};
  unsigned long long id = 0;
  check(cudaStreamGetCaptureInfo(current_stream(), &status, &id));
  return status == cudaStreamCaptureStatusActive ? static_cast<int64_t>(id) + 1 : 0;
}

Scratch::Scratch(size_t bytes) {
  if (bytes > 0) {
    const auto owner =
        std::make_shared<c10::DataPtr>(c10::cuda::CUDACachingAllocator::get()->allocate(bytes));
    memory_ = std::shared_ptr<void>(owner, owner->get());
  }
}

}  // namespace lossops::cuda
