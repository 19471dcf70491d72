#include "ops/dispatch/operator.h"

#include <ATen/ops/empty.h>
#include <ATen/ops/empty_like.h>
#include <c10/core/DeviceGuard.h>
#include <c10/core/impl/LocalDispatchKeySet.h>

#include "ops/dispatch/launch.h"

namespace lossops {
namespace {

Tensor allocate(const Call& call, const Plan& plan, const Buffer& buffer) {
  if (buffer.like) {
    return at::empty_like(call.tensor(*buffer.like), at::dtype(buffer.type));
  }
  return at::empty_symint(buffer.shape, at::device(plan.device).dtype(buffer.type));
}

Buffer divisor_of(const Plan& plan) { return {{}, plan.losses.type}; }

// Allocates the outputs, and then the divisor if there is one to find and `saves`.
Tensors allocate_results(const Call& call, const Plan& plan, bool saves) {
  Tensors results;
  results.reserve(plan.outputs.size() + 1 + plan.stats.size());
  for (const Output& output : plan.outputs) {
    results.push_back(allocate(call, plan, output));
  }
  if (saves && plan.finds_divisor()) {
    results.push_back(allocate(call, plan, divisor_of(plan)));
  }
  return results;
}

Tensors allocate_grads(const Call& call, ArgumentSet wanted) {
  Tensors grads = tensors_of(call.values(), wanted);
  for (Tensor& grad : grads) {
    grad = at::empty_like(grad);
  }
  return grads;
}

// `saved` holds the divisor, if the plan finds one, and then the stats. It may end early.
void attach_saved(Invocation& invocation, c10::ArrayRef<Tensor> saved) {
  if (invocation.plan.finds_divisor() && !saved.empty()) {
    invocation.divisor = saved.front();
    saved = saved.slice(1);
  }
  for (size_t i = 0; i < saved.size(); ++i) {
    if ((invocation.plan.stats[i].serves & invocation.wanted) != 0) {
      invocation.stats.at(i) = saved[i];
    }
  }
}

void attach_grads(Invocation& invocation, const Tensors& grads) {
  const Call& call = invocation.call;
  auto grad = grads.begin();
  for (int i = 0; grad != grads.end(); ++i) {
    if (contains(invocation.wanted, i)) {
      // In one pass the gradient is older than this call, and `.data` may have been replaced since.
      const Tensor& input = call.tensor(TensorArg(i));
      TORCH_CHECK(grad->sizes() == input.sizes() && grad->options().type_equal(input.options()) &&
                      grad->device() == input.device(),
                  call.prefix(), call.name(i),
                  " has changed its shape, type or device since forward");
      if (grad->is_cpu()) {
        cpu::prefer_huge_pages(grad->mutable_data_ptr(), grad->nbytes());
      }
      invocation.grads.at(i) = *grad++;
    }
  }
}

void run(const Operator& op, Invocation invocation, c10::ArrayRef<Tensor> saved,
         const Tensors& grads = {}) {
  const Call& call = invocation.call;
  if (invocation.plan.device.is_meta()) {
    return;
  }
  check_backend(call, invocation.plan.device);
  attach_saved(invocation, saved);
  call.check_memory();
  for (const Tensor& grad_output : invocation.grad_outputs) {
    call.check_memory(grad_output, "the upstream gradient");
  }
  for (const Tensor& tensor : saved) {
    call.check_memory(tensor, "the saved statistics");
  }
  attach_grads(invocation, grads);
  if (op.expected_grad && (invocation.mode == Mode::one_pass || invocation.mode == Mode::confirm)) {
    invocation.expected_grad = call.number(*op.expected_grad);
  }
  const c10::DeviceGuard on_device(invocation.plan.device);
  const c10::impl::ExcludeDispatchKeyGuard no_autocast(c10::autocast_dispatch_keyset);
  op.definition.run(invocation);
}

void run_into(const Operator& op, const Call& call, const Plan& plan, Mode mode, ArgumentSet wanted,
              c10::ArrayRef<Tensor> results, const Tensors& grads = {}) {
  const size_t outputs = plan.outputs.size();
  run(op,
      {.call = call,
       .plan = plan,
       .mode = mode,
       .wanted = wanted,
       .outputs = results.slice(0, outputs)},
      results.slice(outputs), grads);
}

// Anyone can call a private operator, and a kernel trusts the sizes it is given.
void check_buffer(const Call& call, const Plan& plan, const char* list, const Tensors& tensors,
                  size_t i, const Buffer& buffer) {
  const Tensor& tensor = tensors[i];
  const bool fits = tensor.defined() && tensor.layout() == at::kStrided &&
                    tensor.device() == plan.device && tensor.scalar_type() == buffer.type &&
                    known_equal(tensor.sym_sizes(), buffer.shape);
  TORCH_CHECK(fits, call.prefix(), "expected ", list, "[", i, "] to be ", buffer.type, " of shape ",
              c10::SymIntArrayRef(buffer.shape), " on ", plan.device, ", but got ",
              tensor.defined() ? c10::str(tensor.scalar_type(), " of shape ", tensor.sym_sizes(),
                                          " on ", tensor.device())
                               : "None");
}

void check_backward(const Definition& definition, const Call& call, const Plan& plan,
                    const Tensors& grad_outputs, const Tensors& saved, int64_t wanted) {
  TORCH_CHECK(plan.fused, call.prefix(), "these arguments have no fused backward");
  TORCH_CHECK_VALUE((wanted & ~int64_t{definition.fused_grads()}) == 0, call.prefix(),
                    "expected wanted to be within the bits ", definition.fused_grads(),
                    ", but got ", wanted);
  for (int i = 0; i < call.size(); ++i) {
    TORCH_CHECK_VALUE(!contains(wanted, i) ||
                          (call.has(TensorArg(i)) && call.tensor(TensorArg(i)).is_floating_point()),
                      call.prefix(), "expected wanted to leave out ", call.name(i),
                      ", which is no floating tensor, but got ", wanted);
  }
  for (size_t i = 0; i < grad_outputs.size(); ++i) {
    if (grad_outputs[i].defined()) {
      check_buffer(call, plan, "grads", grad_outputs, i, plan.outputs[i]);
    }
  }
  const size_t divisors = plan.finds_divisor() ? 1 : 0;
  TORCH_CHECK(saved.size() == divisors || saved.size() == divisors + plan.stats.size(),
              call.prefix(), "expected saved to hold ", divisors + plan.stats.size(),
              " tensors, but got ", saved.size());
  for (size_t i = 0; i < saved.size(); ++i) {
    if (i < divisors) {
      check_buffer(call, plan, "saved", saved, i, divisor_of(plan));
    } else if (const Stat& stat = plan.stats[i - divisors]; (stat.serves & wanted) != 0) {
      check_buffer(call, plan, "saved", saved, i, stat);
    }
  }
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
  plan.device = call.device(definition.takes_host_scalars);
  plan.fused = plan.device.is_cpu() || plan.device.is_cuda() || plan.device.is_meta();
  plan.losses.type = at::kFloat;
  for (const TensorArg i : call.given_tensors()) {
    const Tensor& tensor = call.tensor(i);
    plan.fused = plan.fused && tensor.dim() <= kMaxDims && tensor.device() == plan.device;
    if (contains(definition.predictions, i)) {
      call.check_floating(i);
      plan.losses.type = tensor.scalar_type() == at::kDouble ? at::kDouble : plan.losses.type;
    }
  }
  if (reduction) {
    plan.reduction = call.reduction(*reduction);
  }
  if (definition.check != nullptr) {
    definition.check(call);
  }
  definition.plan(call, plan);
  if (normalizer) {
    plan_normalizer(call, plan, *normalizer);
  }
  if (!plan.fused) {
    plan.losses.like.reset();
    plan.stats.clear();
  }
  if (plan.outputs.empty()) {
    plan.outputs.push_back(plan.loss_output());
  }
  return plan;
}

Tensors Operator::composite(const Call& call, const Plan& plan) const {
  TORCH_CHECK(definition.composite != nullptr, call.prefix(),
              "expected tensors on the CPU or CUDA, but got ", plan.device);
  torch::jit::Stack values = call.values().vec();
  copy_inference_tensors(values);
  for (const TensorArg i : call.given_tensors()) {
    if (!contains(definition.all_grads(), i)) {
      values[i] = values[i].toTensor().detach();
    }
  }
  const c10::impl::ExcludeDispatchKeyGuard no_autocast(c10::autocast_dispatch_keyset);
  Tensors outputs = definition.composite(Call(call.schema(), values), plan);
  for (Tensor& output : outputs) {
    // The meta kernel says that such an output is contiguous.
    output = plan.fused ? output : output.contiguous();
  }
  return detach_constants(plan, std::move(outputs));
}

Tensors Operator::run_composite(const Call& call, const Plan& plan) const {
  mistakes.check(call, plan.device);
  return composite(call, plan);
}

Tensors Operator::run_forward(const Call& call, std::optional<ArgumentSet> wanted) const {
  const Plan plan = this->plan(call);
  if (!plan.fused && !plan.device.is_meta()) {
    return run_composite(call, plan);
  }
  mistakes.check(call, plan.device);
  const bool saves = wanted && plan.fused;
  const ArgumentSet fused = wanted.value_or(0) & definition.fused_grads();
  Tensors results = allocate_results(call, plan, saves);
  for (size_t i = 0; saves && i < plan.stats.size(); ++i) {
    // An empty tensor holds the place of a stat that is not needed.
    const Stat& stat = plan.stats[i];
    results.push_back(
        allocate(call, plan, (stat.serves & fused) != 0 ? Buffer(stat) : Buffer{{0}, stat.type}));
  }
  run_into(*this, call, plan, Mode::forward, fused, results);
  return results;
}

Tensors Operator::run_backward(const Call& call, const Tensors& grad_outputs, const Tensors& saved,
                               int64_t wanted) const {
  const Plan plan = this->plan(call);
  check_backward(definition, call, plan, grad_outputs, saved, wanted);
  const auto set = static_cast<ArgumentSet>(wanted);
  Tensors grads = allocate_grads(call, set);
  if (!grads.empty()) {
    run(*this,
        {.call = call,
         .plan = plan,
         .mode = Mode::backward,
         .wanted = set,
         .grad_outputs = grad_outputs},
        saved, grads);
  }
  return grads;
}

Tensors Operator::run_one_pass(const Call& call, const Plan& plan, ArgumentSet wanted,
                               Tensors& grads) const {
  mistakes.check(call, plan.device);
  Tensors results = allocate_results(call, plan, /*saves=*/true);
  grads = allocate_grads(call, wanted);
  run_into(*this, call, plan, Mode::one_pass, wanted, results, grads);
  return results;
}

void Operator::confirm_one_pass(const Call& call, const Tensors& grad_outputs, const Tensors& saved,
                                ArgumentSet wanted, const Tensors& grads) const {
  const Plan plan = this->plan(call);
  check_backward(definition, call, plan, grad_outputs, saved, wanted);
  run(*this,
      {.call = call,
       .plan = plan,
       .mode = Mode::confirm,
       .wanted = wanted,
       .grad_outputs = grad_outputs},
      saved, grads);
}

// The list leaves unused outputs out. As a `Tensor?[]` it could hold them, but the dispatcher does
// not resolve negative views and zero tensors in such a list.
Tensors Operator::call_backward(c10::ArrayRef<c10::IValue> arguments, const Tensors& grad_outputs,
                                const Tensors& saved, ArgumentSet wanted) const {
  c10::List<Tensor> given;
  int64_t used = 0;
  for (size_t i = 0; i < grad_outputs.size(); ++i) {
    if (grad_outputs[i].defined()) {
      given.push_back(grad_outputs[i]);
      used |= int64_t{1} << i;
    }
  }
  torch::jit::Stack stack{std::move(given), saved, int64_t{wanted}};
  stack.insert(stack.end(), arguments.begin(), arguments.end());
  stack.emplace_back(used);
  backward.callBoxed(stack);
  return stack.back().toTensorVector();
}

BackwardCall::BackwardCall(const Operator& op, const torch::jit::Stack& stack)
    : call(op.call_on(stack, /*trailing=*/1)), grad_outputs(op.handle.schema().returns().size()) {
  const auto own = torch::jit::last(stack, op.backward.schema().arguments().size());
  // AOTInductor passes an empty list as None.
  saved = own[1].isNone() ? Tensors() : own[1].toTensorVector();
  wanted = own[2].toInt();
  const auto given = own[0].toListRef();
  const ArgumentSet used = own.back().toInt() & ((1 << grad_outputs.size()) - 1);
  TORCH_CHECK(std::ssize(given) == std::popcount(used), call.prefix(), "expected grads to hold ",
              std::popcount(used), " tensors, but got ", given.size());
  for (int i = 0, next = 0; i < std::ssize(grad_outputs); ++i) {
    if (contains(used, i)) {
      grad_outputs[i] = given[next++].toTensor();
    }
  }
}

Tensors tensors_of(c10::ArrayRef<c10::IValue> values, ArgumentSet set) {
  Tensors tensors;
  for (int i = 0; i < std::ssize(values); ++i) {
    if (contains(set, i)) {
      tensors.push_back(values[i].isNone() ? Tensor() : values[i].toTensor());
    }
  }
  return tensors;
}

// `mark_non_differentiable` would do this for the fused path alone, and asserts under compiled
// autograd in torch 2.14.
Tensors detach_constants(const Plan& plan, Tensors outputs) {
  for (size_t i = 0; i < outputs.size(); ++i) {
    if (!plan.outputs[i].differentiable) {
      outputs[i] = outputs[i].detach();
    }
  }
  return outputs;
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
