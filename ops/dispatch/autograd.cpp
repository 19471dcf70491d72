// Autograd for every loss. It is in C++ so that a program with no Python can train.
//
// Each kernel here does what ATen's own do: it computes below autograd, and then gives the results
// a history. So torch.func can run it once for each level of nested transforms.
#include <ATen/SavedTensorHooks.h>
#include <torch/csrc/autograd/custom_function.h>

#include <algorithm>
#include <cmath>
#include <string>

#include "ops/dispatch/composite_grads.h"
#include "ops/dispatch/transforms.h"

#ifdef LOSSOPS_WITH_CUDA
#include "ops/cuda/runtime.h"
#endif

namespace lossops {
namespace {

using torch::autograd::AutogradContext;
using torch::jit::Stack;

template <class Predicate>
ArgumentSet tensors_where(c10::ArrayRef<c10::IValue> values, Predicate predicate) {
  ArgumentSet set = 0;
  for (int i = 0; i < std::ssize(values); ++i) {
    set |= holds_tensor(values[i]) && predicate(values[i].toTensor()) ? set_of(TensorArg(i)) : 0;
  }
  return set;
}

// The values that autograd must track. Those after the arguments are the outputs' gradients.
ArgumentSet edges_of(const Operator& op, c10::ArrayRef<c10::IValue> values) {
  const ArgumentSet after_arguments = ~0U << op.handle.schema().arguments().size();
  const ArgumentSet differentiable = op.definition.all_grads() | after_arguments;
  return at::GradMode::is_enabled()
             ? differentiable & tensors_where(values, std::mem_fn(&Tensor::requires_grad))
             : 0;
}

// Returns whether forward should write the gradients: whether that was asked for, and can help.
// Under saved-tensor hooks it cannot, as checkpointing exists to keep such tensors out of memory.
bool takes_one_pass(const Operator& op, const Call& call, const Plan& plan) {
  return op.expected_grad && call.is_given(*op.expected_grad) &&
         std::isfinite(call.values()[*op.expected_grad].toDouble()) && plan.one_pass &&
         plan.reduction != Reduction::none &&
         tensors_where(call.values(), std::not_fn(is_plain)) == 0 &&
         !at::SavedTensorDefaultHooks::get_hooks().has_value();
}

// What forward tells backward. But for its tensors it is one tuple of plain values in `saved_data`,
// which is what compiled autograd can trace.
struct Record {
  const Operator& op;
  Stack values;              // The arguments and, if `grads_of` is set, the outputs' gradients.
  ArgumentSet edges;         // The values that required a gradient.
  ArgumentSet grads_of = 0;  // If set, the results are the gradients of these, and not the loss.
  Tensors saved{};           // What the forward kernels have left.

  void save(AutogradContext& context) && {
    const ArgumentSet tensors = tensors_where(values, [](const Tensor&) { return true; });
    Tensors variables = tensors_of(values, tensors);
    variables.insert(variables.end(), saved.begin(), saved.end());
    context.save_for_backward(std::move(variables));
    std::ranges::replace_if(values, &c10::IValue::isTensor, c10::IValue());
    values.insert(values.end(), {op.index, int64_t{tensors}, int64_t{edges}, int64_t{grads_of}});
    context.saved_data["record"] = c10::ivalue::Tuple::create(std::move(values));
  }

  static Record load(const AutogradContext& context) {
    Stack values = context.saved_data.at("record").toTupleRef().elements().vec();
    const auto grads_of = static_cast<ArgumentSet>(torch::jit::pop(values).toInt());
    const auto edges = static_cast<ArgumentSet>(torch::jit::pop(values).toInt());
    const auto tensors = static_cast<ArgumentSet>(torch::jit::pop(values).toInt());
    const auto op = static_cast<int>(torch::jit::pop(values).toInt());
    Tensors saved = context.get_saved_variables();
    auto variable = saved.begin();
    for (int i = 0; i < std::ssize(values); ++i) {
      if (contains(tensors, i)) {
        values[i] = std::move(*variable++);
      }
    }
    saved.erase(saved.begin(), variable);
    return {operator_at(op), std::move(values), edges, grads_of, std::move(saved)};
  }

  // The position of a value among the edges.
  [[nodiscard]] int edge_of(int value) const {
    return std::popcount(edges & (set_of(TensorArg(value)) - 1));
  }
};

// A backward that is replayed from a CUDA graph without its forward would find, in place of the
// precomputed gradients, what its last replay left. So they serve only within one capture, or
// outside any.
int64_t capture_of([[maybe_unused]] const Tensor& tensor) {
#ifdef LOSSOPS_WITH_CUDA
  if (tensor.is_cuda()) {
    return cuda::capture_id(tensor.get_device());
  }
#endif
  return 0;
}

// Each gradient has a key of its own, as compiled autograd cannot trace a list of tensors in
// `saved_data`.
void keep_precomputed_grads(AutogradContext& context, Tensors grads) {
  context.saved_data["capture"] = capture_of(grads.front());
  for (size_t i = 0; i < grads.size(); ++i) {
    context.saved_data[std::to_string(i)] = std::move(grads[i]);
  }
}

// Returns the precomputed gradients, if nothing else holds them. Taking them out of the context
// lets autograd move them into `.grad`, and keeps a second backward from overwriting them.
Tensors take_precomputed_grads(AutogradContext& context) {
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

bool can_fuse_backward(const Record& record, const Tensors& grad_outputs) {
  if (!at::GradMode::is_enabled() && std::ranges::none_of(grad_outputs, is_transformed)) {
    return std::ranges::none_of(grad_outputs, has_tangent);
  }
  return needs_only_reverse_mode(record.values) &&
         needs_only_reverse_mode(Stack(grad_outputs.begin(), grad_outputs.end()));
}

struct History {
  Record record;
  Tensors results;
  Tensors precomputed_grads{};
};

struct LossFunction : torch::autograd::Function<LossFunction> {
  static constexpr bool is_traceable = true;

  static Tensors forward(AutogradContext* context, at::TensorList /*edges*/, History* history) {
    if (!history->precomputed_grads.empty()) {
      keep_precomputed_grads(*context, std::move(history->precomputed_grads));
    }
    std::move(history->record).save(*context);
    // Zeros for an unused output would cost memory, and pass that output's NaNs on.
    context->set_materialize_grads(false);
    return std::move(history->results);
  }

  static Tensors backward(AutogradContext* context, const Tensors& grad_outputs) {
    const Record record = Record::load(*context);
    const auto& [op, values, edges, grads_of, saved] = record;
    Tensors results(std::popcount(edges) + 1);  // The last is for `history`, which is no tensor.
    if (std::ranges::none_of(grad_outputs, &Tensor::defined)) {
      return results;
    }
    ArgumentSet wanted = 0;
    for (int i = 0; i < std::ssize(values); ++i) {
      wanted |= contains(edges, i) && context->needs_input_grad(record.edge_of(i))
                    ? set_of(TensorArg(i))
                    : 0;
    }
    const auto deliver = [&](ArgumentSet set, Tensors grads) {
      auto grad = grads.begin();
      for (int i = 0; i < std::ssize(record.values); ++i) {
        if (contains(set, i)) {
          results[record.edge_of(i)] = std::move(*grad++);
        }
      }
      wanted &= ~set;
    };
    if (grads_of != 0) {
      deliver(wanted, second_composite_grads(op, values, grads_of, grad_outputs, wanted));
      return results;
    }

    Tensors precomputed = take_precomputed_grads(*context);
    const bool fuses = can_fuse_backward(record, grad_outputs);
    const ArgumentSet predictions = edges & op.definition.predictions;
    if (!precomputed.empty() && fuses && !at::GradMode::is_enabled() &&
        (predictions & ~wanted) == 0 && std::ranges::all_of(grad_outputs, is_plain)) {
      op.confirm_one_pass(op.call_on(values), grad_outputs, saved, predictions, precomputed);
      deliver(predictions, std::exchange(precomputed, {}));
    }
    precomputed.clear();
    if (const ArgumentSet fused = wanted & op.definition.fused_grads(); fuses && fused != 0) {
      deliver(fused, op.call_backward(values, grad_outputs, saved, fused));
    }
    if (wanted != 0) {
      deliver(wanted, composite_grads(op, values, grad_outputs, wanted));
    }
    return results;
  }
};

// Returns the results, which autograd now tracks.
Tensors attach(History history) {
  copy_inference_tensors(history.record.values);
  const Tensors inputs = tensors_of(history.record.values, history.record.edges);
  const HideTransformsGuard no_transforms;
  return LossFunction::apply(at::TensorList(inputs), &history);
}

// `results` are those of the forward operator. Returns the outputs among them.
Tensors attach_to_loss(const Operator& op, const Plan& plan, Stack arguments, ArgumentSet edges,
                       Tensors results, Tensors precomputed_grads = {}) {
  const auto outputs = std::ssize(plan.outputs);
  Tensors saved(results.begin() + outputs, results.end());
  results.resize(outputs);
  Record record{op, std::move(arguments), edges, 0, std::move(saved)};
  return detach_constants(
      plan, attach({std::move(record), std::move(results), std::move(precomputed_grads)}));
}

void redispatch(const c10::OperatorHandle& handle, c10::DispatchKeySet keys, Stack& stack) {
  const at::AutoDispatchBelowADInplaceOrView below_autograd;
  handle.redispatchBoxed(keys & c10::after_ADInplaceOrView_keyset, &stack);
}

}  // namespace

void loss_with_autograd(const Operator& op, c10::DispatchKeySet keys, Stack& stack) {
  const Call call = op.call_on(stack);
  const ArgumentSet edges = edges_of(op, call.values());
  const bool forward_mode = tensors_where(call.values(), has_tangent) != 0;
  if (edges == 0 && !forward_mode) {
    return redispatch(op.handle, keys, stack);  // Function::apply would cost microseconds even so.
  }
  const Plan plan = op.plan(call);
  if (forward_mode || !plan.fused) {
    return return_from(call, op.run_composite(call, plan), stack);
  }
  Tensors results;
  Tensors precomputed_grads;
  const ArgumentSet precomputed = edges & op.definition.predictions;
  if (precomputed != 0 && takes_one_pass(op, call, plan)) {
    const at::AutoDispatchBelowADInplaceOrView below_autograd;
    results = op.run_one_pass(call, plan, precomputed, precomputed_grads);
  } else {
    Stack arguments = call.values().vec();
    arguments.emplace_back(int64_t{edges});
    redispatch(op.forward, keys, arguments);
    results = torch::jit::pop(arguments).toTensorVector();
  }
  return_from(call,
              attach_to_loss(op, plan, call.values().vec(), edges, std::move(results),
                             std::move(precomputed_grads)),
              stack);
}

void forward_with_autograd(const Operator& op, c10::DispatchKeySet keys, Stack& stack) {
  Stack arguments = op.call_on(stack, /*trailing=*/1).values().vec();
  const ArgumentSet edges = edges_of(op, arguments);
  // Under torch.func, each level adds the gradients that it may want.
  stack.back() = stack.back().toInt() | edges;
  redispatch(op.forward, keys, stack);
  if (edges != 0) {
    const Plan plan = op.plan(op.call_on(arguments));
    Tensors results = stack.back().toTensorVector();
    std::ranges::move(attach_to_loss(op, plan, std::move(arguments), edges, results),
                      results.begin());
    stack.back() = std::move(results);
  }
}

void backward_with_autograd(const Operator& op, c10::DispatchKeySet keys, Stack& stack) {
  if (!at::GradMode::is_enabled()) {
    return redispatch(op.backward, keys, stack);
  }
  const BackwardCall backward(op, stack);
  Stack values = backward.call.values().vec();
  values.insert(values.end(), backward.grad_outputs.begin(), backward.grad_outputs.end());
  redispatch(op.backward, keys, stack);
  if (const ArgumentSet edges = edges_of(op, values); edges != 0 && backward.wanted != 0) {
    stack.back() =
        attach({{op, std::move(values), edges, static_cast<ArgumentSet>(backward.wanted)},
                stack.back().toTensorVector()});
  }
}

}  // namespace lossops
