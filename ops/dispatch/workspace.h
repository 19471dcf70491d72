// The scratch tensors of one invocation. A CUDA launcher, which sees no tensors, has cuda::Scratch.
#pragma once

#include <ATen/ops/empty.h>

namespace lossops {

// Holds what kernels have pointers to, until they are queued.
class Workspace {
 public:
  explicit Workspace(at::Device device) : device_(device) {}

  at::Tensor keep(at::Tensor tensor) { return kept_.emplace_back(std::move(tensor)); }

  at::Tensor tensor(c10::IntArrayRef shape, at::ScalarType type) {
    return keep(at::empty(shape, at::device(device_).dtype(type)));
  }

  template <class T>
  T* array(int64_t count) {
    return static_cast<T*>(tensor(count * int64_t{sizeof(T)}, at::kByte).mutable_data_ptr());
  }

  // Returns the elements of a tensor that kernels take to be contiguous.
  template <class T>
  T* contiguous(const at::Tensor& tensor) {
    return const_cast<T*>(keep(tensor.contiguous()).const_data_ptr<T>());
  }

 private:
  at::Device device_;
  c10::SmallVector<at::Tensor, 2> kept_;
};

}  // namespace lossops
