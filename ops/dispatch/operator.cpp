#include "ops/dispatch/operator.h"

#include <ATen/ops/empty.h>
#include <ATen/ops/empty_like.h>
#include <c10/core/DeviceGuard.h>
#include <c10/core/impl/LocalDispatchKeySet.h>

#include "ops/cpu/runtime.h"

namespace lossops {
namespace {

Tensor allocate(const Call& call, const Plan& plan, const Buffer& buffer) {
  if (buffer.like >= 0) {
    return at::empty_like(call.tensor(buffer.like), at::dtype(buffer.type));
  }
  return at::empty_symint(buffer.shape, at::device(plan.device).dtype(buffer.type));
}

Buffer scalar_of(const Plan& plan) { return {{}, plan.terms.type}; }

Buffer output_of(const Plan& plan) {
  return plan.reduction == Reduction::none ? plan.terms : scalar_of(plan);
}

// The outputs, then the divisor if there is one to find and `saves`.
Tensors allocate_results(const Call& call, const Plan& plan, bool saves) {
  Tensors results;
  results.reserve(plan.outputs + 1 + plan.notes.size());
  for (int i = 0; i < plan.outputs; ++i) {
    results.push_back(allocate(call, plan, output_of(plan)));
  }
  if (saves && plan.finds_divisor()) {
    results.push_back(allocate(call, plan, scalar_of(plan)));
  }
  return results;
}

Tensors allocate_grads(const Call& call, ArgumentSet wanted) {
  Tensors grads;
  for (int i = 0; i < call.size(); ++i) {
    if (contains(wanted, i)) {
      grads.push_back(at::empty_like(call.tensor(i)));
    }
  }
  return grads;
}

void attach_saved(Pass& pass, c10::ArrayRef<Tensor> saved) {
  if (pass.plan.finds_divisor() && !saved.empty()) {
    pass.divisor = saved.front();
    saved = saved.slice(1);
  }
  pass.notes = saved;
}

Pass forward_pass(const Call& call, const Plan& plan, c10::ArrayRef<Tensor> results) {
  Pass pass{.call = call, .plan = plan, .outputs = results.slice(0, plan.outputs)};
  attach_saved(pass, results.slice(plan.outputs));
  return pass;
}

Pass backward_pass(const Call& call, const Plan& plan, const Tensors& upstream,
                   const Tensors& saved) {
  Pass pass{.call = call, .plan = plan, .upstream = upstream};
  attach_saved(pass, saved);
  return pass;
}

void run(const Loss& loss, Pass pass, ArgumentSet wanted = 0, const Tensors& grads = {}) {
  if (pass.plan.device.is_meta()) {
    return;
  }
  pass.call.check_memory();
  for (const Tensor& upstream : pass.upstream) {
    pass.call.check_memory(upstream, "the upstream gradient");
  }
  pass.call.check_memory(pass.divisor, "the saved divisor");
  for (const Tensor& notes : pass.notes) {
    pass.call.check_memory(notes, "the saved notes");
  }
  auto grad = grads.begin();
  for (int i = 0; i < pass.call.size(); ++i) {
    const Tensor& input = pass.call.tensor(i);
    if (contains(wanted, i)) {
      // In one pass the gradient is older than this call, and `.data` may have been replaced since.
      TORCH_CHECK(grad->sizes() == input.sizes() && grad->options().type_equal(input.options()) &&
                      grad->device() == input.device(),
                  pass.call.prefix(), pass.call.name(i),
                  " has changed its shape, type or device since forward");
      if (grad->is_cpu()) {
        cpu::prefer_huge_pages(grad->mutable_data_ptr(), grad->nbytes());
      }
      pass.grads.at(i) = *grad++;
    }
  }
  const c10::DeviceGuard on_device(pass.plan.device);
  loss.run(pass);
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

void check_backward(const Loss& loss, const Call& call, const Plan& plan, const Tensors& upstream,
                    const Tensors& saved, int64_t wanted) {
  TORCH_CHECK(plan.fused, call.prefix(), "these arguments have no fused backward");
  TORCH_CHECK_VALUE((wanted & ~int64_t{loss.fused_grads()}) == 0, call.prefix(),
                    "expected wanted to be within the bits ", loss.fused_grads(), ", but got ",
                    wanted);
  for (int i = 0; i < call.size(); ++i) {
    TORCH_CHECK_VALUE(!contains(wanted, i) || (call.has(i) && call.tensor(i).is_floating_point()),
                      call.prefix(), "expected wanted to leave out ", call.name(i),
                      ", which is no floating tensor, but got ", wanted);
  }
  check_buffers(call, plan, "grads", upstream,
                c10::SmallVector<Buffer, 3>(plan.outputs, output_of(plan)));
  c10::SmallVector<Buffer, 2> buffers(plan.finds_divisor() ? 1 : 0, scalar_of(plan));
  if (saved.size() > buffers.size()) {
    buffers.append(plan.notes);
  }
  check_buffers(call, plan, "saved", saved, buffers);
}

}  // namespace

void plan_normalizer(const Call& call, Plan& plan, int normalizer) {
  call.check_real(normalizer);
  call.check_one_element(normalizer);
  if (call.has(normalizer)) {
    plan.normalizer = normalizer;
    plan.mean = Mean::known_or_one;
  }
}

Plan Operator::plan(const Call& call) const {
  Plan plan;
  plan.device = call.device(loss.takes_host_scalars);
  plan.fused = plan.device.is_cpu() || plan.device.is_cuda() || plan.device.is_meta();
  plan.terms.type = at::kFloat;
  for (int i = 0; i < call.size(); ++i) {
    if (!call.has(i)) {
      continue;
    }
    const Tensor& tensor = call.tensor(i);
    plan.fused = plan.fused && tensor.dim() <= kMaxDims && tensor.device() == plan.device;
    if (contains(loss.predictions, i)) {
      call.check_floating(i);
      plan.terms.type = tensor.scalar_type() == at::kDouble ? at::kDouble : plan.terms.type;
    }
  }
  loss.plan(call, plan);
  if (!plan.fused) {
    plan.terms.like = -1;
    plan.notes.clear();
  }
  return plan;
}

Tensors Operator::composite(const Call& call, const Plan& plan) const {
  torch::jit::Stack values = call.values().vec();
  copy_inference_tensors(values);
  for (int i = 0; i < call.size(); ++i) {
    if (call.has(i) && !contains(loss.predictions | loss.differentiable, i)) {
      values[i] = values[i].toTensor().detach();
    }
  }
  const c10::impl::ExcludeDispatchKeyGuard no_autocast(c10::autocast_dispatch_keyset);
  Tensors outputs = loss.composite(Call(call.schema(), values), plan);
  for (Tensor& output : outputs) {
    output = plan.fused ? output : output.contiguous();  // as the meta kernel says it is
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
    for (const Buffer& note : plan.notes) {
      results.push_back(allocate(call, plan, note));
    }
  }
  run(loss, forward_pass(call, plan, results));
  return results;
}

Tensors Operator::run_backward(const Call& call, const Tensors& upstream, const Tensors& saved,
                               int64_t wanted) const {
  const Plan plan = this->plan(call);
  check_backward(loss, call, plan, upstream, saved, wanted);
  Tensors grads = allocate_grads(call, wanted);
  if (!grads.empty()) {
    run(loss, backward_pass(call, plan, upstream, saved), wanted, grads);
  }
  return grads;
}

Tensors Operator::run_one_pass(const Call& call, const Plan& plan, ArgumentSet wanted,
                               double expected, Tensors& grads) const {
  mistakes.check(call, plan.device);
  Tensors results = allocate_results(call, plan, /*saves=*/true);
  grads = allocate_grads(call, wanted);
  Pass pass = forward_pass(call, plan, results);
  pass.expected = expected;
  run(loss, std::move(pass), wanted, grads);
  return results;
}

void Operator::confirm_one_pass(const Call& call, const Tensors& upstream, const Tensors& saved,
                                ArgumentSet wanted, double expected, const Tensors& grads) const {
  const Plan plan = this->plan(call);
  check_backward(loss, call, plan, upstream, saved, wanted);
  Pass pass = backward_pass(call, plan, upstream, saved);
  pass.expected = expected;
  run(loss, std::move(pass), wanted, grads);
}

BackwardCall::BackwardCall(const Operator& op, const torch::jit::Stack& stack)
    : call(op.call_on(stack)) {
  const auto own = torch::jit::last(stack, call.size() + kLeading);
  upstream = own[0].toTensorVector();
  saved = own[1].toTensorVector();
  wanted = own[2].toInt();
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
