#include "ops/dispatch/composite_grads.h"

#include <ATen/ops/zeros_like.h>
#include <torch/csrc/autograd/autograd.h>

#include <algorithm>

#include "ops/dispatch/transforms.h"

namespace lossops {
namespace {

// Returns the vector-Jacobian product of `function` by the values in `wanted`.
Tensors vjp(c10::function_ref<Tensors(const torch::jit::Stack&)> function, torch::jit::Stack values,
            const Tensors& grad_outputs, ArgumentSet wanted) {
  const bool grad_mode = at::GradMode::is_enabled();
  const at::AutoGradMode recording(true);
  bool has_history = std::ranges::any_of(grad_outputs, requires_grad_at_any_level);
  for (int i = 0; i < std::ssize(values); ++i) {
    if (holds_tensor(values[i])) {
      // Each value gets a fresh node, or a tensor that is passed twice would count twice. It has no
      // history if the transform that tracked it has returned, as before the backward of jacrev.
      const Tensor fresh = grad_mode ? values[i].toTensor().alias() : values[i].toTensor().detach();
      has_history = has_history || requires_grad_at_any_level(fresh);
      values[i] = contains(wanted, i) && !fresh.requires_grad() ? fresh.requires_grad_() : fresh;
    }
  }
  const bool create_graph = grad_mode && has_history;
  const Tensors inputs = tensors_of(values, wanted);
  const Tensors outputs = function(values);

  // An output need not depend on what is wanted: it may be another term, or have an exponent of 0.
  Tensors roots;
  Tensors seeds;
  for (size_t i = 0; i < outputs.size(); ++i) {
    if (grad_outputs[i].defined() && outputs[i].requires_grad()) {
      roots.push_back(outputs[i]);
      seeds.push_back(grad_outputs[i]);
    }
  }
  Tensors grads = roots.empty() ? Tensors(inputs.size())
                                : torch::autograd::grad(roots, inputs, seeds, create_graph,
                                                        create_graph, /*allow_unused=*/true);
  for (size_t i = 0; i < grads.size(); ++i) {
    grads[i] = grads[i].defined() ? grads[i] : at::zeros_like(inputs[i]);
  }
  return grads;
}

}  // namespace

Tensors composite_grads(const Operator& op, c10::ArrayRef<c10::IValue> arguments,
                        const Tensors& grad_outputs, ArgumentSet wanted) {
  const auto loss = [&](const torch::jit::Stack& fresh) {
    const Call call = op.call_on(fresh);
    return op.composite(call, op.plan(call));
  };
  return vjp(loss, arguments.vec(), grad_outputs, wanted);
}

Tensors second_composite_grads(const Operator& op, c10::ArrayRef<c10::IValue> values,
                               ArgumentSet first, const Tensors& grad_outputs, ArgumentSet wanted) {
  const size_t count = op.handle.schema().arguments().size();
  const auto first_grads = [&](const torch::jit::Stack& fresh) {
    const c10::ArrayRef<c10::IValue> all = fresh;
    return composite_grads(op, all.slice(0, count), tensors_of(all.slice(count), ~0U), first);
  };
  return vjp(first_grads, values.vec(), grad_outputs, wanted);
}

}  // namespace lossops
