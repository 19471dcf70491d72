// The arguments of one call of an operator, and the checks on them.
//
// Checks use symbolic sizes, so the same code and the same messages serve CPU, CUDA and meta, and
// torch.compile does not fix a shape because of them.
#pragma once

#include <ATen/core/Tensor.h>
#include <ATen/core/function_schema.h>
#include <ATen/core/ivalue.h>

#include <cstdint>
#include <initializer_list>
#include <string>
#include <string_view>

#include "ops/dispatch/schema.h"

namespace lossops {

using at::Tensor;
using Shape = c10::SymDimVector;

using TensorArgs = c10::ArrayRef<TensorArg>;

enum class Reduction : uint8_t { none, sum, mean };

class Call {
 public:
  Call(const c10::FunctionSchema& schema, c10::ArrayRef<c10::IValue> values)
      : schema_(schema), values_(values) {}

  [[nodiscard]] int size() const { return static_cast<int>(values_.size()); }
  [[nodiscard]] const c10::FunctionSchema& schema() const { return schema_; }
  [[nodiscard]] c10::ArrayRef<c10::IValue> values() const { return values_; }
  [[nodiscard]] const std::string& name(int argument) const;

  // Returns the arguments that hold a tensor.
  [[nodiscard]] c10::SmallVector<TensorArg, kMaxArguments> given_tensors() const;

  // The tensor is undefined if the argument is None.
  [[nodiscard]] const Tensor& tensor(TensorArg argument) const;
  [[nodiscard]] bool has(TensorArg argument) const { return tensor(argument).defined(); }
  [[nodiscard]] bool is_given(int option) const { return !values_[option].isNone(); }
  [[nodiscard]] bool flag(BoolArg argument) const { return values_[argument].toBool(); }
  [[nodiscard]] int64_t integer(IntArg argument) const { return values_[argument].toInt(); }
  [[nodiscard]] c10::SymInt length(IntArg argument) const { return values_[argument].toSymInt(); }

  // These check what they return. A number is never NaN.
  [[nodiscard]] double number(FloatArg argument) const;
  [[nodiscard]] double finite_number(FloatArg argument) const;
  [[nodiscard]] double non_negative(FloatArg argument) const;  // This one is finite too.
  [[nodiscard]] double share(FloatArg argument) const;         // A share is in [0, 1].
  // A factor is in [1e-12, 1e12], so that a product or ratio of three fits in float32.
  [[nodiscard]] double factor(FloatArg argument) const;
  [[nodiscard]] int choice(StringArg argument,
                           std::initializer_list<std::string_view> choices) const;
  [[nodiscard]] Reduction reduction(StringArg argument) const;

  // Throws a ValueError unless `holds`: "expected <argument> to be <expected>, but got <its
  // value>".
  void check_option(int argument, bool holds, std::string_view expected) const;

  // These throw a TypeError. They and the checks below pass over an argument that is None.
  void check_floating(TensorArgs arguments) const;
  void check_labels(TensorArg argument) const;
  void check_signs(TensorArg argument) const;
  void check_mask(TensorArg argument) const;
  void check_real(TensorArg argument) const;
  void check_dense() const;
  [[noreturn]] void fail_type(TensorArg argument, std::string_view expected,
                              std::string_view advice = {}) const;

  // Where symbolic sizes cannot tell, this is true, and becomes an assertion at run time.
  [[nodiscard]] bool has_shape(TensorArg argument, c10::SymIntArrayRef shape) const;

  // These throw a RuntimeError.
  void check_dims(TensorArg argument, int64_t dims) const;
  void check_same_dims(TensorArgs arguments) const;
  void check_shape(TensorArg argument, c10::SymIntArrayRef shape) const;
  void check_one_element(TensorArg argument) const;
  void check_broadcasts_to(TensorArg argument, c10::SymIntArrayRef shape) const;
  [[noreturn]] void fail_shape(TensorArg argument, std::string_view expected,
                               std::string_view advice = {}) const;
  // Leaves out each argument's last `dropped` dimensions.
  [[nodiscard]] Shape broadcast_shape(TensorArgs arguments, size_t dropped = 0) const;

  // Checks that all tensors are there, strided and on one device, and returns that. PyTorch's
  // pointwise losses also take a 0-d CPU tensor beside another device's; `host_scalars` allows that
  // too.
  [[nodiscard]] at::Device device(bool host_scalars) const;

  // Sharded training frees a tensor's storage and keeps its shape. The tensors must not be meta.
  void check_memory() const;
  // This form is for a tensor that is no argument.
  void check_memory(const Tensor& tensor, std::string_view name) const;

  // The start of every message: "lossops::<operator>: ".
  [[nodiscard]] std::string prefix() const { return schema_.name() + ": "; }

 private:
  void check_type(TensorArg argument, bool (*allowed)(at::ScalarType), const char* expected,
                  const char* conversion = nullptr) const;
  [[noreturn]] void fail_shapes(TensorArgs arguments, const char* expected) const;

  const c10::FunctionSchema& schema_;
  c10::ArrayRef<c10::IValue> values_;
};

// These are also false where symbolic sizes cannot tell.
bool known_equal(const c10::SymInt& a, const c10::SymInt& b);
bool known_equal(c10::SymIntArrayRef a, c10::SymIntArrayRef b);

}  // namespace lossops
