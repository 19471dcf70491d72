// A loss as the dispatcher sees it: three operators, whose kernels all losses share.
//
//   name(arguments) -> outputs
//   _name_forward(arguments) -> [outputs..., saved...]
//   _name_backward([grad_outputs], [saved], output_mask, arguments) -> [gradients]
//
// Bit i of output_mask asks for the gradient of argument i. Backward is an operator of its own so
// that torch.compile can trace it.
#pragma once

#include <ATen/core/dispatch/Dispatcher.h>

#include "ops/dispatch/loss.h"

namespace lossops {

using Tensors = std::vector<Tensor>;

struct Operator {
  const Loss& loss;
  c10::OperatorHandle loss_op;
  c10::OperatorHandle forward;
  c10::OperatorHandle backward;
  int index;  // `operator_at` finds the operator by this.
  MistakeChecker mistakes{loss.mistakes};

  // These arguments mean the same in every loss that has them.
  std::optional<StringArg> reduction{loss_op.schema().argumentIndexWithName("reduction")};
  std::optional<TensorArg> normalizer{loss_op.schema().argumentIndexWithName("normalizer")};
  std::optional<FloatArg> expected_grad{loss_op.schema().argumentIndexWithName("expected_grad")};

  // The call whose arguments are on top of the stack.
  [[nodiscard]] Call call_on(const torch::jit::Stack& stack) const {
    const c10::FunctionSchema& schema = loss_op.schema();
    return {schema, torch::jit::last(stack, schema.arguments().size())};
  }

  [[nodiscard]] Plan plan(const Call& call) const;
  [[nodiscard]] Tensors composite(const Call& call, const Plan& plan) const;

  // The composite in the place of forward, which also warns of mistakes.
  [[nodiscard]] Tensors run_composite(const Call& call, const Plan& plan) const;

  // Returns the outputs and, if `saves`, what backward needs.
  [[nodiscard]] Tensors run_forward(const Call& call, bool saves) const;
  [[nodiscard]] Tensors run_backward(const Call& call, const Tensors& grad_outputs,
                                     const Tensors& saved, int64_t output_mask) const;

  // The first is a forward that also writes `grads` for a grad_output of `expected_grad`. The
  // second is the backward that corrects them if another has come.
  [[nodiscard]] Tensors run_one_pass(const Call& call, const Plan& plan, ArgumentSet output_mask,
                                     double expected_grad, Tensors& grads) const;
  void confirm_one_pass(const Call& call, const Tensors& grad_outputs, const Tensors& saved,
                        ArgumentSet output_mask, double expected_grad, const Tensors& grads) const;
};

const Operator& operator_at(int index);

// The arguments of the backward operator, which are on top of the stack.
struct BackwardCall {
  static constexpr int kLeading = 3;  // The arguments before those of the loss.

  Call call;
  Tensors grad_outputs;
  Tensors saved;
  int64_t output_mask;

  BackwardCall(const Operator& op, const torch::jit::Stack& stack);
};

inline bool holds_tensor(const c10::IValue& value) {
  return value.isTensor() && value.toTensor().defined();
}

Tensors tensors_of(c10::ArrayRef<c10::IValue> values, ArgumentSet set);

// Autograd cannot save a tensor that was made under inference_mode, as a frozen teacher's outputs
// are: it has no version counter to show a later change. So it is given a copy.
void copy_inference_tensors(torch::jit::Stack& values);

// Replaces the call's arguments, on top of the stack, with its results.
void return_from(const Call& call, Tensors results, torch::jit::Stack& stack);

// The three operators' kernels for the Autograd key, in autograd.cpp.
void loss_with_autograd(const Operator& op, c10::DispatchKeySet keys, torch::jit::Stack& stack);
void forward_with_autograd(const Operator& op, c10::DispatchKeySet keys, torch::jit::Stack& stack);
void backward_with_autograd(const Operator& op, c10::DispatchKeySet keys, torch::jit::Stack& stack);

}  // namespace lossops
