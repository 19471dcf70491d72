// The table of operators that drives the generic C++ tests. A new loss adds a row.
#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <vector>

namespace lossops::testing {

using Tensors = std::vector<at::Tensor>;
using Loss = std::function<at::Tensor(const Tensors&)>;
using Hint = std::optional<double>;
using HintedLoss = std::function<at::Tensor(const Tensors&, Hint expected_grad)>;

struct Operator {
  std::string name;
  // Random float32 CPU inputs, in the schema's order.
  std::function<Tensors(int64_t rows, int64_t width)> make_inputs;
  // The positions of the inputs that get a gradient.
  std::vector<size_t> predictions;
  // The function and the module, with default options.
  Loss default_function;
  Loss default_module;
  // The same with every option changed, and what they should give, from ATen's own operators.
  HintedLoss function;
  HintedLoss module;
  Loss reference;
};

const std::vector<Operator>& operator_table();

}  // namespace lossops::testing
