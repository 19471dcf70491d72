#include "ops/dispatch/operator.h"

#include <ATen/ops/empty.h>
#include <ATen/ops/empty_like.h>
#include <c10/core/DeviceGuard.h>
#include <c10/core/impl/LocalDispatchKeySet.h>

#include "ops/cpu/runtime.h"

namespace lossops {
namespace {

Tensor allocate(const Call& call, const Plan& plan, const Buffer& buffer) {
  if (buffer.like) {
    return at::empty_like(call.tensor(*buffer.like), at::dtype(buffer.type));
  }
  return at::empty_symint(buffer.shape, at::device(plan.device).dtype(buffer.type));
}

Buffer scalar_of(const Plan& plan) { return {{}, plan.losses.type}; }

Buffer output_of(const Plan& plan) {
  return plan.reduction == Reduction::none ? plan.losses : scalar_of(plan);
}

// Allocates the outputs, and then the divisor if there is one to find and `saves`.
Tensors allocate_results(const Call& call, const Plan& plan, bool saves) {
  Tensors results;
  results.reserve(plan.outputs + 1 + plan.stats.size());
  for (int i = 0; i < plan.outputs; ++i) {
    results.push_back(allocate(call, plan, output_of(plan)));
  }
  if (saves && plan.finds_divisor()) {
    results.push_back(allocate(call, plan, scalar_of(plan)));
  }
  return results;
}

Tensors allocate_grads(const Call& call, ArgumentSet output_mask) {
  Tensors grads;
  for (int i = 0; i < call.size(); ++i) {
    if (contains(output_mask, i)) {
      grads.push_back(at::empty_like(call.tensor(TensorArg(i))));
    }
  }
  return grads;
}

void attach_saved(Invocation& invocation, c10::ArrayRef<Tensor> saved) {
  if (invocation.plan.finds_divisor() && !saved.empty()) {
    invocation.divisor = saved.front();
    saved = saved.slice(1);
  }
  invocation.stats = saved;
}

Invocation forward_invocation(const Call& call, const Plan& plan, c10::ArrayRef<Tensor> results) {
  Invocation invocation{.call = call, .plan = plan, .outputs = results.slice(0, plan.outputs)};
  attach_saved(invocation, results.slice(plan.outputs));
  return invocation;
}

Invocation backward_invocation(const Call& call, const Plan& plan, const Tensors& grad_outputs,
                               const Tensors& saved) {
  Invocation invocation{.call = call, .plan = plan, .grad_outputs = grad_outputs};
  attach_saved(invocation, saved);
  return invocation;
}

void run(const Loss& loss, Invocation invocation, ArgumentSet output_mask = 0,
         const Tensors& grads = {}) {
  if (invocation.plan.device.is_meta()) {
    return;
  }
  invocation.call.check_memory();
  for (const Tensor& grad_outputs : invocation.grad_outputs) {
    invocation.call.check_memory(grad_outputs, "the upstream gradient");
  }
  invocation.call.check_memory(invocation.divisor, "the saved divisor");
  for (const Tensor& stats : invocation.stats) {
    invocation.call.check_memory(stats, "the saved statistics");
  }
  auto grad = grads.begin();
  for (int i = 0; i < invocation.call.size(); ++i) {
    const Tensor& input = invocation.call.tensor(TensorArg(i));
    if (contains(output_mask, i)) {
      // In one pass the gradient is older than this call, and `.data` may have been replaced since.
      TORCH_CHECK(grad->sizes() == input.sizes() && grad->options().type_equal(input.options()) &&
                      grad->device() == input.device(),
                  invocation.call.prefix(), invocation.call.name(i),
                  " has changed its shape, type or device since forward");
      if (grad->is_cpu()) {
        cpu::prefer_huge_pages(grad->mutable_data_ptr(), grad->nbytes());
      }
      invocation.grads.at(i) = *grad++;
    }
  }
  const c10::DeviceGuard on_device(invocation.plan.device);
  loss.run(invocation);
}

// Anyone can call a private operator, and a kernel trusts the sizes it is given.
void check_buffers(const Call& call, const Plan& plan, const char* name, const Tensors& tensors,
                   c10::ArrayRef<Buffer> buffers) {
  TORCH_CHECK(tensors.size() == buffers.size(), call.prefix(), "expected ", name, " to hold ",
              buffers.size(), " tensors, but got ", tensors.size());
  for (size_t i = 0; i < buffers.size(); ++i) {
    const Tensor& tensor = tensors[i];
    const Buffer& buffer = buffers[i];
    const bool fits = tensor.defined() && tensor.layout() == at::kStrided &&
                      tensor.device() == plan.device && tensor.scalar_type() == buffer.type &&
                      known_equal(tensor.sym_sizes(), buffer.shape);
    TORCH_CHECK(fits, call.prefix(), "expected ", name, "[", i, "] to be ", buffer.type,
                " of shape ", c10::SymIntArrayRef(buffer.shape), " on ", plan.device, ", but got ",
                tensor.defined() ? c10::str(tensor.scalar_type(), " of shape ", tensor.sym_sizes(),
                                            " on ", tensor.device())
                                 : "None");
  }
}

void check_backward(const Loss& loss, const Call& call, const Plan& plan,
                    const Tensors& grad_outputs, const Tensors& saved, int64_t output_mask) {
  TORCH_CHECK(plan.fused, call.prefix(), "these arguments have no fused backward");
  TORCH_CHECK_VALUE((output_mask & ~int64_t{loss.fused_grads()}) == 0, call.prefix(),
                    "expected wanted to be within the bits ", loss.fused_grads(), ", but got ",
                    output_mask);
  for (int i = 0; i < call.size(); ++i) {
    TORCH_CHECK_VALUE(!contains(output_mask, i) ||
                          (call.has(TensorArg(i)) && call.tensor(TensorArg(i)).is_floating_point()),
                      call.prefix(), "expected wanted to leave out ", call.name(i),
                      ", which is no floating tensor, but got ", output_mask);
  }
  check_buffers(call, plan, "grads", grad_outputs,
                c10::SmallVector<Buffer, 3>(plan.outputs, output_of(plan)));
  c10::SmallVector<Buffer, 2> buffers(plan.finds_divisor() ? 1 : 0, scalar_of(plan));
  if (saved.size() > buffers.size()) {
    buffers.append(plan.stats);
  }
  check_buffers(call, plan, "saved", saved, buffers);
}

void plan_normalizer(const Call& call, Plan& plan, TensorArg normalizer) {
  call.check_real(normalizer);
  call.check_one_element(normalizer);
  if (call.has(normalizer)) {
    plan.normalizer = normalizer;
    plan.mean = Mean::known_or_one;
  }
}

}  // namespace

Plan Operator::plan(const Call& call) const {
  Plan plan;
  plan.device = call.device(loss.takes_host_scalars);
  plan.fused = plan.device.is_cpu() || plan.device.is_cuda() || plan.device.is_meta();
  plan.losses.type = at::kFloat;
  for (const TensorArg i : call.given_tensors()) {
    const Tensor& tensor = call.tensor(i);
    plan.fused = plan.fused && tensor.dim() <= kMaxDims && tensor.device() == plan.device;
    if (contains(loss.predictions, i)) {
      call.check_floating(i);
      plan.losses.type = tensor.scalar_type() == at::kDouble ? at::kDouble : plan.losses.type;
    }
  }
  if (reduction) {
    plan.reduction = call.reduction(*reduction);
  }
  if (loss.check != nullptr) {
    loss.check(call);
  }
  loss.plan(call, plan);
  if (normalizer) {
    plan_normalizer(call, plan, *normalizer);
  }
  if (!plan.fused) {
    plan.losses.like.reset();
    plan.stats.clear();
  }
  return plan;
}

Tensors Operator::composite(const Call& call, const Plan& plan) const {
  torch::jit::Stack values = call.values().vec();
  copy_inference_tensors(values);
  for (const TensorArg i : call.given_tensors()) {
    if (!contains(loss.predictions | loss.differentiable, i)) {
      values[i] = values[i].toTensor().detach();
    }
  }
  const c10::impl::ExcludeDispatchKeyGuard no_autocast(c10::autocast_dispatch_keyset);
  Tensors outputs = loss.composite(Call(call.schema(), values), plan);
  for (Tensor& output : outputs) {
    // The meta kernel says that such an output is contiguous.
    output = plan.fused ? output : output.contiguous();
  }
  return outputs;
}

Tensors Operator::run_composite(const Call& call, const Plan& plan) const {
  mistakes.check(call, plan.device);
  return composite(call, plan);
}

Tensors Operator::run_forward(const Call& call, bool saves) const {
  const Plan plan = this->plan(call);
  if (!plan.fused && !plan.device.is_meta()) {
    return run_composite(call, plan);
  }
  mistakes.check(call, plan.device);
  saves = saves && plan.fused;
  Tensors results = allocate_results(call, plan, saves);
  if (saves) {
    for (const Buffer& stat : plan.stats) {
      results.push_back(allocate(call, plan, stat));
    }
  }
  run(loss, forward_invocation(call, plan, results));
  return results;
}

Tensors Operator::run_backward(const Call& call, const Tensors& grad_outputs, const Tensors& saved,
                               int64_t output_mask) const {
  const Plan plan = this->plan(call);
  check_backward(loss, call, plan, grad_outputs, saved, output_mask);
  Tensors grads = allocate_grads(call, output_mask);
  if (!grads.empty()) {
    run(loss, backward_invocation(call, plan, grad_outputs, saved), output_mask, grads);
  }
  return grads;
}

Tensors Operator::run_one_pass(const Call& call, const Plan& plan, ArgumentSet output_mask,
                               double expected_grad, Tensors& grads) const {
  mistakes.check(call, plan.device);
  Tensors results = allocate_results(call, plan, /*saves=*/true);
  grads = allocate_grads(call, output_mask);
  Invocation invocation = forward_invocation(call, plan, results);
  invocation.expected_grad = expected_grad;
  run(loss, std::move(invocation), output_mask, grads);
  return results;
}

void Operator::confirm_one_pass(const Call& call, const Tensors& grad_outputs, const Tensors& saved,
                                ArgumentSet output_mask, double expected_grad,
                                const Tensors& grads) const {
  const Plan plan = this->plan(call);
  check_backward(loss, call, plan, grad_outputs, saved, output_mask);
  Invocation invocation = backward_invocation(call, plan, grad_outputs, saved);
  invocation.expected_grad = expected_grad;
  run(loss, std::move(invocation), output_mask, grads);
}

BackwardCall::BackwardCall(const Operator& op, const torch::jit::Stack& stack)
    : call(op.call_on(stack)) {
  const auto own = torch::jit::last(stack, call.size() + kLeading);
  grad_outputs = own[0].toTensorVector();
  saved = own[1].toTensorVector();
  output_mask = own[2].toInt();
}

Tensors tensors_of(c10::ArrayRef<c10::IValue> values, ArgumentSet set) {
  Tensors tensors;
  for (int i = 0; i < std::ssize(values); ++i) {
    if (contains(set, i)) {
      tensors.push_back(values[i].toTensor());
    }
  }
  return tensors;
}

void copy_inference_tensors(torch::jit::Stack& values) {
  for (c10::IValue& value : values) {
    if (holds_tensor(value) && value.toTensor().is_inference() && at::GradMode::is_enabled()) {
      value = value.toTensor().clone();
    }
  }
}

void return_from(const Call& call, Tensors results, torch::jit::Stack& stack) {
  torch::jit::drop(stack, call.size());
  for (Tensor& result : results) {
    stack.emplace_back(std::move(result));
  }
}

}  // namespace lossops
