// Registration: which kernel serves which dispatch key, for every operator.
#include <ATen/autocast_mode.h>

#include <deque>
#include <utility>

#include "ops/dispatch/operator.h"
#include "ops/dispatch/transforms.h"

namespace lossops {
namespace {

using c10::DispatchKey;
using torch::jit::Stack;
using Handler = void (*)(const Operator&, c10::DispatchKeySet, Stack&);

// A deque keeps references valid while it grows.
std::deque<Operator>& operators() {
  static std::deque<Operator> all;
  return all;
}

// The kernel is boxed, because calls from Python and TorchScript arrive so, and it then fits any
// schema.
class Kernel : public c10::OperatorKernel {
 public:
  Kernel(const Operator& op, Handler handler) : op_(op), handler_(handler) {}

  void operator()(const c10::OperatorHandle& /*handle*/, c10::DispatchKeySet keys,
                  Stack* stack) const {
    handler_(op_, keys, *stack);
  }

 private:
  const Operator& op_;
  Handler handler_;
};

void run_without_autograd(const Operator& op, c10::DispatchKeySet /*keys*/, Stack& stack) {
  const Call call = op.call_on(stack);
  return_from(call, op.run_forward(call, /*wanted=*/std::nullopt), stack);
}

void composite(const Operator& op, c10::DispatchKeySet /*keys*/, Stack& stack) {
  const Call call = op.call_on(stack);
  return_from(call, op.run_composite(call, op.plan(call)), stack);
}

void cast_for_autocast(const Operator& op, Stack& stack) {
  const Call call = op.call_on(stack);
  for (const TensorArg i : call.given_tensors()) {
    const c10::DeviceType device = call.tensor(i).device().type();
    if (contains(op.definition.autocast, i) && at::autocast::is_autocast_available(device) &&
        at::autocast::is_autocast_enabled(device)) {
      torch::jit::peek(stack, i, call.size()) = at::autocast::cached_cast(
          at::autocast::get_autocast_dtype(device), call.tensor(i), device);
    }
  }
}

// torch.func runs the forward operator through each of its levels, where autograd records it.
void transformed(const Operator& op, c10::DispatchKeySet /*keys*/, Stack& stack) {
  cast_for_autocast(op, stack);  // The dispatcher comes to autocast only after this key.
  const Call call = op.call_on(stack);
  const Plan plan = op.plan(call);
  if (!plan.fused || !needs_only_reverse_mode(call.values())) {
    return return_from(call, op.run_composite(call, plan), stack);
  }
  stack.emplace_back(0);  // The levels say which gradients are wanted.
  op.forward.callBoxed(stack);
  const Tensors results = torch::jit::pop(stack).toTensorVector();
  stack.insert(stack.end(), results.begin(), results.begin() + std::ssize(plan.outputs));
}

void autocast(const Operator& op, c10::DispatchKeySet /*keys*/, Stack& stack) {
  cast_for_autocast(op, stack);
  const c10::impl::ExcludeDispatchKeyGuard no_autocast(c10::autocast_dispatch_keyset);
  op.handle.callBoxed(stack);
}

// No kernel takes a nested tensor, but the dispatcher's own error would not say so.
void refuse_nested(const c10::OperatorHandle& handle, Stack* stack) {
  const c10::FunctionSchema& schema = handle.schema();
  Call(schema, torch::jit::last(*stack, schema.arguments().size())).check_dense();
  TORCH_INTERNAL_ASSERT(false, "lossops: no argument of ", schema.name(), " is nested");
}

void forward(const Operator& op, c10::DispatchKeySet /*keys*/, Stack& stack) {
  const auto wanted = static_cast<ArgumentSet>(torch::jit::pop(stack).toInt());
  const Call call = op.call_on(stack);
  Tensors results = op.run_forward(call, wanted);
  torch::jit::drop(stack, call.size());
  stack.emplace_back(std::move(results));
}

void backward(const Operator& op, c10::DispatchKeySet /*keys*/, Stack& stack) {
  const auto [call, grad_outputs, saved, wanted] = BackwardCall(op, stack);
  Tensors grads = op.run_backward(call, grad_outputs, saved, wanted);
  torch::jit::drop(stack, op.backward.schema().arguments().size());
  stack.emplace_back(std::move(grads));
}

c10::OperatorHandle define(torch::Library& library, const std::string& name,
                           const std::string& arguments, const char* returns,
                           std::vector<at::Tag> tags = {}) {
  tags.push_back(at::Tag::pt2_compliant_tag);
  library.def(c10::str(name, "(", arguments, ") -> ", returns).c_str(), std::as_const(tags));
  return c10::Dispatcher::singleton().findSchemaOrThrow(("lossops::" + name).c_str(), "");
}

void refuse_nested_tensors(torch::Library& library, const char* name) {
  for (const DispatchKey key : {DispatchKey::AutogradNestedTensor, DispatchKey::NestedTensorCPU,
                                DispatchKey::NestedTensorCUDA}) {
    library.impl(name,
                 torch::dispatch(key, torch::CppFunction::makeFromBoxedFunction<refuse_nested>()));
  }
}

}  // namespace

const Operator& operator_at(int index) { return operators().at(index); }

void define_operator(torch::Library& library, const Definition& definition) {
  const auto [name, arguments, returns] = definition.schema;
  const bool has_gradients = definition.predictions != 0;
  // Without this tag Inductor passes arguments by name, and fails on one that is named `kernel`.
  const auto tags = has_gradients ? std::vector<at::Tag>() : std::vector{at::Tag::flexible_layout};
  Operator& op =
      operators().emplace_back(Operator{definition, define(library, name, arguments, returns, tags),
                                        static_cast<int>(operators().size())});
  TORCH_INTERNAL_ASSERT(op.handle.schema().arguments().size() <= kMaxArguments, name);
  refuse_nested_tensors(library, name);

  const auto serve = [&](const c10::OperatorHandle& handle, DispatchKey key, Handler handler) {
    library.impl(handle.schema().name().c_str(),
                 torch::dispatch(key, torch::CppFunction::makeFromBoxedFunctor(
                                          std::make_unique<Kernel>(op, handler))));
  };
  if (!has_gradients) {
    serve(op.handle, DispatchKey::CompositeExplicitAutograd, run_without_autograd);
    // With this fallthrough the outputs never require a gradient.
    library.impl(name,
                 torch::dispatch(DispatchKey::Autograd, torch::CppFunction::makeFallthrough()));
    return;
  }
  op.forward = define(library, c10::str("_", name, "_forward"),
                      c10::str(arguments, ", *, int wanted=-1"), "Tensor[]");
  op.backward = define(
      library, c10::str("_", name, "_backward"),
      c10::str("Tensor[] grads, Tensor[] saved, int wanted, ", arguments, ", *, int used=-1"),
      "Tensor[]");
  // A build without CUDA takes that key too, so that it can say how to get a build with CUDA.
  for (const DispatchKey key : {DispatchKey::CPU, DispatchKey::CUDA, DispatchKey::Meta}) {
    serve(op.handle, key, run_without_autograd);
    serve(op.forward, key, forward);
    serve(op.backward, key, backward);
  }
  serve(op.handle, DispatchKey::Autograd, loss_with_autograd);
  serve(op.forward, DispatchKey::Autograd, forward_with_autograd);
  serve(op.backward, DispatchKey::Autograd, backward_with_autograd);
  serve(op.handle, DispatchKey::CompositeExplicitAutograd, composite);
  serve(op.handle, DispatchKey::FuncTorchDynamicLayerFrontMode, transformed);
  if (definition.autocast != 0) {
    serve(op.handle, DispatchKey::AutocastCPU, autocast);
    serve(op.handle, DispatchKey::AutocastCUDA, autocast);
  }
}

// Each operator's op.cpp adds a fragment.
TORCH_LIBRARY(lossops, library) { static_cast<void>(library); }

}  // namespace lossops
