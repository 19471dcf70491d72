// A loss as the dispatcher sees it: three operators, whose kernels all losses share.
//
//   name(arguments) -> outputs
//   _name_forward(arguments, *, wanted) -> [outputs..., saved...]
//   _name_backward([grad_outputs], [saved], wanted, arguments, *, used) -> [gradients]
//
// Bit i of `wanted` asks for the gradient of argument i. Bit i of `used` says that the gradient of
// output i is in the list. Backward is an operator of its own so that torch.compile can trace it.
#pragma once

#include <ATen/core/dispatch/Dispatcher.h>

#include "ops/dispatch/definition.h"

namespace lossops {

using Tensors = std::vector<Tensor>;

struct Operator {
  const Definition& definition;
  c10::OperatorHandle handle;
  int index;  // `operator_at` finds the operator by this.
  // An operator with no gradient has only its own handle in these.
  c10::OperatorHandle forward = handle;
  c10::OperatorHandle backward = handle;
  MistakeChecker mistakes{definition.mistakes};

  // These arguments mean the same in every loss that has them.
  std::optional<StringArg> reduction{handle.schema().argumentIndexWithName("reduction")};
  std::optional<TensorArg> normalizer{handle.schema().argumentIndexWithName("normalizer")};
  std::optional<FloatArg> expected_grad{handle.schema().argumentIndexWithName("expected_grad")};

  // The call whose arguments are on top of the stack, but for `trailing` other values.
  [[nodiscard]] Call call_on(const torch::jit::Stack& stack, size_t trailing = 0) const {
    const size_t count = handle.schema().arguments().size();
    return {handle.schema(), torch::jit::last(stack, count + trailing).slice(0, count)};
  }

  [[nodiscard]] Plan plan(const Call& call) const;
  [[nodiscard]] Tensors composite(const Call& call, const Plan& plan) const;

  // The composite in the place of forward, which also warns of mistakes.
  [[nodiscard]] Tensors run_composite(const Call& call, const Plan& plan) const;

  // Returns the outputs and, if a backward may ask for the gradients in `wanted`, what it needs.
  [[nodiscard]] Tensors run_forward(const Call& call, std::optional<ArgumentSet> wanted) const;
  [[nodiscard]] Tensors run_backward(const Call& call, const Tensors& grad_outputs,
                                     const Tensors& saved, int64_t wanted) const;

  // These run Mode::one_pass, which allocates `grads`, and Mode::confirm.
  [[nodiscard]] Tensors run_one_pass(const Call& call, const Plan& plan, ArgumentSet wanted,
                                     Tensors& grads) const;
  void confirm_one_pass(const Call& call, const Tensors& grad_outputs, const Tensors& saved,
                        ArgumentSet wanted, const Tensors& grads) const;

  // Calls the backward operator through the dispatcher.
  [[nodiscard]] Tensors call_backward(c10::ArrayRef<c10::IValue> arguments,
                                      const Tensors& grad_outputs, const Tensors& saved,
                                      ArgumentSet wanted) const;
};

const Operator& operator_at(int index);

// The arguments of the backward operator, which are on top of the stack.
struct BackwardCall {
  Call call;
  Tensors grad_outputs;  // Each output has one, which is undefined if it was not used.
  Tensors saved;
  int64_t wanted;

  BackwardCall(const Operator& op, const torch::jit::Stack& stack);
};

inline bool holds_tensor(const c10::IValue& value) {
  return value.isTensor() && value.toTensor().defined();
}

// A value that is None gives an undefined tensor.
Tensors tensors_of(c10::ArrayRef<c10::IValue> values, ArgumentSet set);

// Autograd cannot save a tensor that was made under inference_mode, as a frozen teacher's outputs
// are: it has no version counter to show a later change. So it is given a copy.
void copy_inference_tensors(torch::jit::Stack& values);

// Cuts the outputs that the plan says are not differentiable out of the graph.
Tensors detach_constants(const Plan& plan, Tensors outputs);

// Replaces the call's arguments, on top of the stack, with its results.
void return_from(const Call& call, Tensors results, torch::jit::Stack& stack);

// The three operators' kernels for the Autograd key, in autograd.cpp.
void loss_with_autograd(const Operator& op, c10::DispatchKeySet keys, torch::jit::Stack& stack);
void forward_with_autograd(const Operator& op, c10::DispatchKeySet keys, torch::jit::Stack& stack);
void backward_with_autograd(const Operator& op, c10::DispatchKeySet keys, torch::jit::Stack& stack);

}  // namespace lossops
