// The table of operators that drives the generic C++ tests, which also run under ASan. It covers
// every kind of kernel and of wrapper, so a new loss in an existing family needs no row.
#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <tuple>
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
  bool takes_hint = true;
};

// The losses. The operators that have no gradient are in no_grad_op_test.cpp.
const std::vector<Operator>& operator_table();

// Its rows from detection_rows.cpp and embedding_rows.cpp.
std::vector<Operator> detection_rows();
std::vector<Operator> embedding_rows();

template <class Options>
Options with_hint(Options options, Hint hint) {
  return options.expected_grad(hint);
}

// One number that tells several terms apart.
inline at::Tensor weighted_sum(const std::tuple<at::Tensor, at::Tensor, at::Tensor>& terms) {
  return std::get<0>(terms).add(std::get<1>(terms), 0.5).add(std::get<2>(terms), 2);
}

}  // namespace lossops::testing
