// What CUDA kernels need from PyTorch, without its headers.
#pragma once

#include <cuda_runtime_api.h>

#include <cstddef>
#include <cstdint>
#include <memory>

namespace lossops::cuda {

// These functions describe the current device, which the operator has set to its inputs'.
cudaStream_t current_stream();
int shared_bytes_per_block();  // A kernel can ask for at most this much.
int compute_capability_major();

// Returns the number of SMs that launches are planned for: the device's, or LOSSOPS_MULTIPROCESSORS
// if that is fewer. With it, tests take small inputs down the paths of large ones.
int multiprocessors();

// Identifies the CUDA graph that the current stream is being captured into; 0 if there is none.
int64_t capture_id(int device);

// Throws if a launch has failed.
void check(cudaError_t status);

// Memory from PyTorch's allocator for the kernels of one call. It may be released as soon as they
// are queued, because the allocator reuses it only on the same stream. A workspace kept between
// calls would break CUDA graph capture.
class Scratch {
 public:
  explicit Scratch(size_t bytes);

  template <class T>
  [[nodiscard]] T* as() const {
    return static_cast<T*>(memory_.get());
  }

 private:
  std::shared_ptr<void> memory_;
};

}  // namespace lossops::cuda
