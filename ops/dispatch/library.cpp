// Registration: which kernel serves which dispatch key, for every operator.
#include <ATen/ops/empty.h>
#include <c10/core/DeviceGuard.h>

#include <deque>
#include <utility>

#include "ops/dispatch/no_grad_op.h"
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

void run_loss(const Operator& op, c10::DispatchKeySet /*keys*/, Stack& stack) {
  const Call call = op.call_on(stack);
  return_from(call, op.run_forward(call, /*saves=*/false), stack);
}

void composite(const Operator& op, c10::DispatchKeySet /*keys*/, Stack& stack) {
  const Call call = op.call_on(stack);
  return_from(call, op.run_composite(call, op.plan(call)), stack);
}

// torch.func runs the forward operator through each of its levels, where autograd records it.
void transformed(const Operator& op, c10::DispatchKeySet /*keys*/, Stack& stack) {
  const Call call = op.call_on(stack);
  const Plan plan = op.plan(call);
  if (!plan.fused || !needs_only_reverse_mode(call.values())) {
    return return_from(call, op.run_composite(call, plan), stack);
  }
  op.forward.callBoxed(stack);
  const Tensors results = torch::jit::pop(stack).toTensorVector();
  stack.insert(stack.end(), results.begin(), results.begin() + plan.outputs);
}

// No kernel takes a nested tensor, but the dispatcher's own error would not say so.
void refuse_nested(const c10::OperatorHandle& handle, Stack* stack) {
  const c10::FunctionSchema& schema = handle.schema();
  Call(schema, torch::jit::last(*stack, schema.arguments().size())).check_dense();
  TORCH_INTERNAL_ASSERT(false, "lossops: no argument of ", schema.name(), " is nested");
}

void forward(const Operator& op, c10::DispatchKeySet /*keys*/, Stack& stack) {
  const Call call = op.call_on(stack);
  Tensors results = op.run_forward(call, /*saves=*/true);
  torch::jit::drop(stack, call.size());
  stack.emplace_back(std::move(results));
}

void backward(const Operator& op, c10::DispatchKeySet /*keys*/, Stack& stack) {
  const auto [call, grad_outputs, saved, output_mask] = BackwardCall(op, stack);
  Tensors grads = op.run_backward(call, grad_outputs, saved, output_mask);
  torch::jit::drop(stack, BackwardCall::kLeading + call.size());
  stack.emplace_back(std::move(grads));
}

class NoGradKernel : public c10::OperatorKernel {
 public:
  explicit NoGradKernel(const NoGradOp& op) : op_(op), mistakes_(op.mistakes) {}

  void operator()(const c10::OperatorHandle& handle, c10::DispatchKeySet /*keys*/,
                  Stack* stack) const {
    const c10::FunctionSchema& schema = handle.schema();
    const Call call(schema, torch::jit::last(*stack, schema.arguments().size()));
    const at::Device device = call.device(/*host_scalars=*/false);
    TORCH_CHECK(device.is_cpu() || device.is_cuda() || device.is_meta(), call.prefix(),
                "expected tensors on the CPU or CUDA, but got ", device);
    Tensors outputs;
    for (const Buffer& buffer : op_.plan(call)) {
      outputs.push_back(at::empty_symint(buffer.shape, at::device(device).dtype(buffer.type)));
    }
    mistakes_.check(call, device);
    if (!device.is_meta()) {
      call.check_memory();
      const c10::DeviceGuard on_device(device);
      op_.run(call, outputs);
    }
    return_from(call, std::move(outputs), *stack);
  }

 private:
  const NoGradOp& op_;
  MistakeChecker mistakes_;
};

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

void define_loss(torch::Library& library, const Loss& loss) {
  const auto [name, arguments, returns] = loss.schema;
  const std::string hidden = c10::str("_", name);
  const c10::OperatorHandle handle = define(library, name, arguments, returns);
  TORCH_INTERNAL_ASSERT(handle.schema().arguments().size() <= kMaxArguments, name);
  const Operator& op = operators().emplace_back(Operator{
      loss, handle, define(library, hidden + "_forward", arguments, "Tensor[]"),
      define(library, hidden + "_backward",
             c10::str("Tensor[] grads, Tensor[] saved, int wanted, ", arguments), "Tensor[]"),
      static_cast<int>(operators().size())});

  const auto serve = [&](const c10::OperatorHandle& handle, DispatchKey key, Handler handler) {
    library.impl(handle.schema().name().c_str(),
                 torch::dispatch(key, torch::CppFunction::makeFromBoxedFunctor(
                                          std::make_unique<Kernel>(op, handler))));
  };
  // A build without CUDA takes that key too, so that it can say how to get a build with CUDA.
  for (const DispatchKey key : {DispatchKey::CPU, DispatchKey::CUDA, DispatchKey::Meta}) {
    serve(op.loss_op, key, run_loss);
    serve(op.forward, key, forward);
    serve(op.backward, key, backward);
  }
  serve(op.loss_op, DispatchKey::Autograd, loss_with_autograd);
  serve(op.forward, DispatchKey::Autograd, forward_with_autograd);
  serve(op.backward, DispatchKey::Autograd, backward_with_autograd);
  serve(op.loss_op, DispatchKey::CompositeExplicitAutograd, composite);
  serve(op.loss_op, DispatchKey::FuncTorchDynamicLayerFrontMode, transformed);
  refuse_nested_tensors(library, name);
}

void define_no_grad_op(torch::Library& library, const NoGradOp& op) {
  const auto [name, arguments, returns] = op.schema;
  // Any strides will do. Without that tag Inductor passes arguments by name, and fails on `kernel`.
  define(library, name, arguments, returns, {at::Tag::flexible_layout});
  library.impl(name, torch::dispatch(DispatchKey::CompositeExplicitAutograd,
                                     torch::CppFunction::makeFromBoxedFunctor(
                                         std::make_unique<NoGradKernel>(op))));
  // With this fallthrough the outputs never require a gradient.
  library.impl(name, torch::dispatch(DispatchKey::Autograd, torch::CppFunction::makeFallthrough()));
  refuse_nested_tensors(library, name);
}

// Each operator's op.cpp adds a fragment.
TORCH_LIBRARY(lossops, library) { static_cast<void>(library); }

}  // namespace lossops
