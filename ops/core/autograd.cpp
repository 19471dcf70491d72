// Autograd for every loss. It is in C++ so that a program with no Python can train.
#include <ATen/SavedTensorHooks.h>
#include <ATen/TensorSubclassLikeUtils.h>
#include <ATen/ops/zeros_like.h>
#include <torch/csrc/autograd/autograd.h>
#include <torch/csrc/autograd/custom_function.h>

#include <algorithm>
#include <cmath>
#include <string>

#include "ops/core/operator.h"

#ifdef LOSSOPS_WITH_CUDA
#include "ops/cuda/runtime.h"
#endif

namespace lossops {
namespace {

using torch::autograd::AutogradContext;
using torch::jit::Stack;

bool has_tangent(const Tensor& tensor) {
  return tensor.defined() && tensor._fw_grad(/*level=*/0).defined();
}

// Whether a kernel may read the tensor's memory with no dispatcher in between.
bool is_plain(const Tensor& tensor) {
  return !tensor.defined() ||
         (!at::isTensorSubclassLike(tensor) && !tensor.is_neg() && !tensor._is_zerotensor());
}

bool is_batched(const Tensor& tensor) {
  return tensor.key_set().has_any(
      c10::DispatchKeySet({c10::DispatchKey::Batched, c10::DispatchKey::FuncTorchBatched,
                           c10::DispatchKey::FuncTorchGradWrapper}));
}

template <class Predicate>
ArgumentSet tensors_where(const Call& call, Predicate predicate) {
  ArgumentSet set = 0;
  for (int i = 0; i < call.size(); ++i) {
    set |= call.has(i) && predicate(call.tensor(i)) ? set_of(i) : 0;
  }
  return set;
}

Tensors tensors_of(const Call& call, ArgumentSet set) {
  Tensors tensors;
  for (int i = 0; i < call.size(); ++i) {
    if (contains(set, i)) {
      tensors.push_back(call.tensor(i));
    }
  }
  return tensors;
}

// The upstream gradient to write gradients for in forward, if that was asked for and can help.
// Under saved-tensor hooks it cannot: checkpointing exists to keep such tensors out of memory.
std::optional<double> useful_hint(const Operator& op, const Call& call, const Plan& plan) {
  if (op.expected_grad < 0 || call.values()[op.expected_grad].isNone()) {
    return std::nullopt;
  }
  const double expected = call.values()[op.expected_grad].toDouble();
  const bool helps = std::isfinite(expected) && plan.one_pass &&
                     plan.reduction != Reduction::none &&
                     tensors_where(call, std::not_fn(is_plain)) == 0 &&
                     !at::SavedTensorDefaultHooks::get_hooks().has_value();
  return helps ? std::optional(expected) : std::nullopt;
}

// What forward tells backward, besides tensors. It is one tuple of plain values in `saved_data`,
// which is what compiled autograd can trace.
struct Record {
  int op;
  ArgumentSet tensors;  // the arguments that are among the saved variables
  ArgumentSet edges;    // the arguments that required a gradient
  Stack arguments;

  void save(AutogradContext& context) && {
    arguments.insert(arguments.end(), {op, int64_t{tensors}, int64_t{edges}});
    context.saved_data["record"] = c10::ivalue::Tuple::create(std::move(arguments));
  }

  static Record load(const AutogradContext& context) {
    Stack values = context.saved_data.at("record").toTupleRef().elements().vec();
    const auto edges = static_cast<ArgumentSet>(torch::jit::pop(values).toInt());
    const auto tensors = static_cast<ArgumentSet>(torch::jit::pop(values).toInt());
    const auto op = static_cast<int>(torch::jit::pop(values).toInt());
    return {op, tensors, edges, std::move(values)};
  }
};

// A backward that is replayed from a CUDA graph without its forward would find, in place of the
// early gradients, what its last replay left. So they only serve within one capture, or outside
// any.
int64_t capture_of([[maybe_unused]] const Tensor& tensor) {
#ifdef LOSSOPS_WITH_CUDA
  if (tensor.is_cuda()) {
    return cuda::capture_id(tensor.get_device());
  }
#endif
  return 0;
}

// Each under a key of its own: compiled autograd cannot trace a list of tensors in `saved_data`.
void keep_early_grads(AutogradContext& context, Tensors grads) {
  context.saved_data["capture"] = capture_of(grads.front());
  for (size_t i = 0; i < grads.size(); ++i) {
    context.saved_data[std::to_string(i)] = std::move(grads[i]);
  }
}

// The gradients of the one pass, if nothing else holds them. Taking them out of the context lets
// autograd move them into `.grad`, and keeps a second backward from overwriting them.
Tensors take_early_grads(AutogradContext& context) {
  auto& data = context.saved_data;
  Tensors grads;
  for (auto it = data.find("0"); it != data.end(); it = data.find(std::to_string(grads.size()))) {
    grads.push_back(std::move(it->second).toTensor());
    data.erase(it);
  }
  const bool ours = std::ranges::all_of(
      grads, [](const Tensor& grad) { return grad.use_count() == 1 && is_plain(grad); });
  const bool usable =
      ours && !grads.empty() && data.at("capture").toInt() == capture_of(grads.front());
  return usable ? grads : Tensors();
}

// The kernels take zeros for an output that was not used. All outputs have one shape and type.
Tensors materialized(Tensors upstream) {
  const Tensor used = *std::ranges::find_if(upstream, &Tensor::defined);
  for (Tensor& grad : upstream) {
    grad = grad.defined() ? grad : at::zeros_like(used);
  }
  return upstream;
}

Tensors fused_grads(const Operator& op, const Call& call, const Tensors& upstream,
                    const Tensors& saved, ArgumentSet wanted) {
  Stack stack{materialized(upstream), saved, int64_t{wanted}};
  stack.insert(stack.end(), call.values().begin(), call.values().end());
  const at::AutoDispatchBelowADInplaceOrView below_autograd;
  op.backward.callBoxed(stack);
  return stack.back().toTensorVector();
}

Tensors composite_grads(const Operator& op, const Call& call, const Tensors& upstream,
                        ArgumentSet wanted) {
  const bool create_graph = at::GradMode::is_enabled();
  const at::AutoGradMode recording(true);
  Stack values = call.values().vec();
  for (int i = 0; i < call.size(); ++i) {
    if (call.has(i)) {
      // A fresh node for each argument, or a tensor that is passed twice would count twice.
      values[i] = create_graph ? call.tensor(i).alias()
                               : call.tensor(i).detach().requires_grad_(contains(wanted, i));
    }
  }
  const Call again(call.schema(), values);
  const Tensors inputs = tensors_of(again, wanted);
  const Tensors outputs = op.composite(again, op.plan(again));

  // An output need not depend on what is wanted: it may be another term, or have an exponent of 0.
  Tensors roots;
  Tensors seeds;
  for (size_t i = 0; i < outputs.size(); ++i) {
    if (upstream[i].defined() && outputs[i].requires_grad()) {
      roots.push_back(outputs[i]);
      seeds.push_back(upstream[i]);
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

struct Forward {
  const Operator& op;
  const Call& call;
  const Plan& plan;
  ArgumentSet edges;
};

struct LossFunction : torch::autograd::Function<LossFunction> {
  static constexpr bool is_traceable = true;

  static Tensors forward(AutogradContext* context, at::TensorList /*edges*/,
                         const Forward* forward) {
    const auto& [op, call, plan, edges] = *forward;
    const at::AutoDispatchBelowADInplaceOrView below_autograd;
    const ArgumentSet early = edges & op.loss.predictions;
    Tensors results;
    if (const auto expected = useful_hint(op, call, plan); expected && early != 0) {
      Tensors grads;
      results = op.run_one_pass(call, plan, early, *expected, grads);
      keep_early_grads(*context, std::move(grads));
    } else {
      Stack stack = call.values().vec();
      op.forward.callBoxed(stack);
      results = stack.back().toTensorVector();
    }

    Record record{op.index, tensors_where(call, [](const Tensor&) { return true; }), edges, {}};
    Tensors variables = tensors_of(call, record.tensors);
    variables.insert(variables.end(), results.begin() + plan.outputs, results.end());
    context->save_for_backward(std::move(variables));
    // With zeros for an unused output, the composite would pass that output's NaNs on.
    context->set_materialize_grads(false);
    for (const c10::IValue& value : call.values()) {
      record.arguments.push_back(value.isTensor() ? c10::IValue() : value);
    }
    std::move(record).save(*context);
    results.resize(plan.outputs);
    return results;
  }

  static Tensors backward(AutogradContext* context, const Tensors& upstream) {
    Record record = Record::load(*context);
    const Operator& op = operator_at(record.op);
    const Call call = op.call_on(record.arguments);
    Tensors saved = context->get_saved_variables();
    auto variable = saved.begin();
    ArgumentSet wanted = 0;
    int edges = 0;
    for (int i = 0; i < call.size(); ++i) {
      if (contains(record.tensors, i)) {
        record.arguments[i] = std::move(*variable++);
      }
      if (contains(record.edges, i) && context->needs_input_grad(edges++)) {
        wanted |= set_of(i);
      }
    }
    saved.erase(saved.begin(), variable);

    Tensors results(edges + 1);  // the last stands for `forward`
    if (std::ranges::none_of(upstream, &Tensor::defined)) {
      return results;
    }
    const auto deliver = [&](ArgumentSet set, Tensors grads) {
      auto grad = grads.begin();
      for (int i = 0; i < call.size(); ++i) {
        if (contains(set, i)) {
          results[std::popcount(record.edges & (set_of(i) - 1))] = std::move(*grad++);
        }
      }
    };
    Tensors early = take_early_grads(*context);
    const bool transformed = at::GradMode::is_enabled() ||
                             std::ranges::any_of(upstream, is_batched) ||
                             std::ranges::any_of(upstream, has_tangent);
    const ArgumentSet fused = transformed ? 0 : wanted & op.loss.predictions;
    if (!early.empty() && fused == (record.edges & op.loss.predictions) &&
        std::ranges::all_of(upstream, is_plain)) {
      op.confirm_one_pass(call, upstream, saved, fused, call.number(op.expected_grad), early);
      deliver(fused, std::move(early));
    } else if (fused != 0) {
      early.clear();
      deliver(fused, fused_grads(op, call, upstream, saved, fused));
    }
    if (wanted != fused) {
      deliver(wanted & ~fused, composite_grads(op, call, upstream, wanted & ~fused));
    }
    return results;
  }
};

}  // namespace

void run_with_autograd(const Operator& op, c10::DispatchKeySet keys, Stack& stack) {
  const Call call = op.call_on(stack);
  const ArgumentSet differentiable = op.loss.predictions | op.loss.differentiable;
  const ArgumentSet edges =
      at::GradMode::is_enabled()
          ? differentiable & tensors_where(call, std::mem_fn(&Tensor::requires_grad))
          : 0;
  const bool forward_mode = tensors_where(call, has_tangent) != 0;
  if (edges == 0 && !forward_mode) {
    // Function::apply would cost microseconds even so.
    const at::AutoDispatchBelowADInplaceOrView below_autograd;
    return op.whole.redispatchBoxed(keys & c10::after_ADInplaceOrView_keyset, &stack);
  }
  const Plan plan = op.plan(call);
  copy_inference_tensors(call, stack);
  if (forward_mode || !plan.fused) {
    return return_from(call, op.composite(call, plan), stack);
  }
  const Forward forward{op, call, plan, edges};
  const Tensors inputs = tensors_of(call, edges);
  return_from(call, LossFunction::apply(at::TensorList(inputs), &forward), stack);
}

}  // namespace lossops
