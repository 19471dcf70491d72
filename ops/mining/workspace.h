// Tensors as the kernels see them, and the scratch of one invocation.
#pragma once

#include <ATen/ops/empty.h>

#include <vector>

#include "ops/dispatch/layout.h"
#include "ops/mining/args.h"

namespace lossops::mining {

inline Matrix matrix_of(const at::Tensor& tensor) {
  const int64_t bytes = tensor.element_size();
  const ScalarRef first = scalar_ref_of(tensor);
  return {first.data,
          tensor.size(0),
          tensor.size(1),
          tensor.stride(0) * bytes,
          tensor.stride(1) * bytes,
          first.type,
          static_cast<uint8_t>(bytes)};
}

template <class Real>
SplitK<Real> split_k_of(const at::Tensor& tensor) {
  return {tensor.mutable_data_ptr<Real>(), tensor.size(2), tensor.size(1) * tensor.size(2),
          static_cast<int>(tensor.size(0))};
}

template <class Real>
Matrix first_split(const SplitK<Real>& splits, int64_t rows, int64_t columns) {
  constexpr int64_t kBytes = sizeof(Real);
  constexpr Type kType = kBytes == 4 ? Type::f32 : Type::f64;
  auto* data = reinterpret_cast<char*>(splits.data);
  return {data, rows, columns, splits.pitch * kBytes, kBytes, kType, kBytes};
}

// Holds what kernels have pointers to, until they are queued.
class Workspace {
 public:
  explicit Workspace(at::Device device) : device_(device) {}

  template <class T>
  T* keep(at::Tensor tensor) {
    return reinterpret_cast<T*>(scalar_ref_of(kept_.emplace_back(std::move(tensor))).data);
  }

  at::Tensor tensor(c10::IntArrayRef shape, at::ScalarType type) {
    return kept_.emplace_back(at::empty(shape, at::device(device_).dtype(type)));
  }

  template <class T>
  T* array(int64_t count) {
    return static_cast<T*>(tensor(count * int64_t{sizeof(T)}, at::kByte).mutable_data_ptr());
  }

  template <class Real>
  at::Tensor padded(int splits, int64_t rows, int64_t columns) {
    return tensor({splits, rows, round_up(columns, kPadding)},
                  c10::CppTypeToScalarType<Real>::value);
  }

  template <class Real>
  SplitK<Real> splits(int count, int64_t rows, int64_t columns) {
    return split_k_of<Real>(padded<Real>(count, rows, columns));
  }

 private:
  at::Device device_;
  std::vector<at::Tensor> kept_;
};

}  // namespace lossops::mining
