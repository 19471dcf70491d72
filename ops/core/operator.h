// A loss as the dispatcher sees it: three operators, whose kernels all losses share.
//
//   name(arguments) -> outputs
//   _name_forward(arguments) -> [outputs..., saved...]
//   _name_backward([gradients of outputs], [saved], wanted, arguments) -> [wanted gradients]
//
// Backward is an operator of its own so that torch.compile can trace it.
#pragma once

#include <ATen/core/dispatch/Dispatcher.h>

#include "ops/core/loss.h"

namespace lossops {

using Tensors = std::vector<Tensor>;

struct Operator {
  const Loss& loss;
  c10::OperatorHandle whole;
  c10::OperatorHandle forward;
  c10::OperatorHandle backward;
  int index;          // for `operator_at`
  int expected_grad;  // the position of that argument, or -1

  // The call whose arguments are on top of the stack.
  [[nodiscard]] Call call_on(const torch::jit::Stack& stack) const {
    const c10::FunctionSchema& schema = whole.schema();
    return {schema, torch::jit::last(stack, schema.arguments().size())};
  }

  [[nodiscard]] Plan plan(const Call& call) const;
  [[nodiscard]] Tensors composite(const Call& call, const Plan& plan) const;

  // Returns the outputs and, if `saves`, what backward needs.
  [[nodiscard]] Tensors run_forward(const Call& call, bool saves) const;
  [[nodiscard]] Tensors run_backward(const Call& call, const Tensors& upstream,
                                     const Tensors& saved, int64_t wanted) const;

  // Forward that also writes the `wanted` gradients for an `expected` upstream gradient, into
  // `grads`; and the backward that corrects those if another has come.
  [[nodiscard]] Tensors run_one_pass(const Call& call, const Plan& plan, ArgumentSet wanted,
                                     double expected, Tensors& grads) const;
  void confirm_one_pass(const Call& call, const Tensors& upstream, const Tensors& saved,
                        ArgumentSet wanted, double expected, const Tensors& grads) const;
};

const Operator& operator_at(int index);

// Autograd cannot save a tensor that was made under inference_mode, as a frozen teacher's outputs
// are: it has no version counter. So such arguments, on top of the stack, are replaced by copies.
void copy_inference_tensors(const Call& call, torch::jit::Stack& stack);

// Replaces the call's arguments, on top of the stack, with its results.
void return_from(const Call& call, Tensors results, torch::jit::Stack& stack);

// In autograd.cpp.
void run_with_autograd(const Operator& op, c10::DispatchKeySet keys, torch::jit::Stack& stack);

}  // namespace lossops
