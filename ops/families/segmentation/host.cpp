#include "ops/families/segmentation/host.h"

#include <ATen/ops/arange.h>

#include <ATen/ops/_assert_async.h>

#include "ops/dispatch/transforms.h"
#include "ops/families/softmax/host.h"

namespace lossops::segmentation {
namespace {

// Returns the labels as [B, d1, ...].
Tensor labels_of(const Call& call, const Arguments& at) {
  const Tensor& target = call.tensor(at.target);
  return target.dim() == call.tensor(at.input).dim() ? target.squeeze(1) : target;
}

// Returns the labels as int64, for the composite. Under a transform no value can be asserted, so a
// label that is not whole also becomes one that is out of range.
Tensor whole_labels(const Call& call, const Arguments& at) {
  const Tensor labels = labels_of(call, at);
  if (!labels.is_floating_point()) {
    return labels.to(at::kLong);
  }
  const Tensor is_whole = labels.frac().eq(0);
  if (is_plain(is_whole)) {
    at::_assert_async(is_whole.all(), call.prefix() + "expected target to hold whole numbers");
  }
  return labels.to(at::kLong).where(is_whole, INT64_MAX);
}

template <class Real>
Real* data_or_null(const Tensor& tensor) {
  return tensor.defined() ? tensor.mutable_data_ptr<Real>() : nullptr;
}

template <class Real>
Images<Real> images_of(const Invocation& invocation, const Arguments& at) {
  const Call& call = invocation.call;
  const Tensor& input = call.tensor(at.input);
  const Tensor& grad = invocation.grads[at.input];
  const Tensor labels = labels_of(call, at);
  KernelArgs loop;
  loop.rows = 0;
  loop.cols = input.size(1);
  if (input.numel() > 0) {
    loop = args_of(
        {.inputs = {input[0]}, .grads = {grad.defined() ? grad[0] : grad}, .target = labels[0]},
        input.sizes().slice(1), /*column_dim=*/0);
  }
  loop.ignore_index = call.integer(at.ignore_index);
  const auto stride_of = [](const Tensor& x) {
    return x.defined() ? x.stride(0) * x.element_size() : 0;
  };
  return {call.schema().name() == "lossops::dice_cross_entropy",
          input.size(0),
          loop,
          stride_of(input),
          stride_of(grad),
          stride_of(labels),
          call.has(at.weight)
              ? invocation.workspace.contiguous<Real>(promoted(call, invocation.plan, at.weight))
              : nullptr};
}

// Calls `visit(kernels, images)` for the call's back end and type.
template <class Visit>
void with_kernels(const Invocation& invocation, const Arguments& at, Visit visit) {
  on_backend(invocation.plan.device, [&]<Backend kBackendTag>() {
    if (invocation.plan.losses.type == at::kDouble) {
      visit(Kernels<kBackendTag, double>(), images_of<double>(invocation, at));
    } else {
      visit(Kernels<kBackendTag, float>(), images_of<float>(invocation, at));
    }
  });
}

}  // namespace

Shape plan(const Call& call, Plan& plan, const Arguments& at) {
  const c10::SymIntArrayRef shape = call.tensor(at.input).sym_sizes();
  if (shape.size() < 3) {
    call.fail_shape(at.input, "shape [B, C, d1, ...]");
  }
  if (!shape[1].sym_ge(2).expect_true(__FILE__, __LINE__)) {
    call.fail_shape(at.input, "at least 2 classes in dimension 1",
                    "The softmax of one channel is 1. For its sigmoid, pass "
                    "torch.cat([torch.zeros_like(input), input], 1)");
  }
  call.check_real(at.target);
  Shape without_classes(shape);
  without_classes.erase(without_classes.begin() + 1);
  Shape with_a_channel(shape);
  with_a_channel[1] = 1;
  const bool has_channel = call.tensor(at.target).dim() == std::ssize(shape);
  if (!call.has_shape(at.target, has_channel ? with_a_channel : without_classes)) {
    const bool is_one_hot = known_equal(call.tensor(at.target).sym_sizes(), shape);
    call.fail_shape(at.target,
                    c10::str("shape ", c10::SymIntArrayRef(without_classes), " or ",
                             c10::SymIntArrayRef(with_a_channel)),
                    is_one_hot ? "For a one-hot target, pass target.argmax(1)" : "");
  }
  call.check_floating(at.weight);
  call.check_shape(at.weight, shape[1]);
  plan.mean = Mean::weights;
  plan.fused = plan.fused && TORCH_GUARD_OR_TRUE(shape[1].sym_le(kMaxClasses));
  return {shape[0], shape[1]};
}

void forward(const Invocation& invocation, const Arguments& at, const SumTensors& sums,
             const KernelFlags& cross_entropy, const DiceRequest& dice) {
  with_kernels(invocation, at, [&]<class Real>(auto kernels, const Images<Real>& images) {
    kernels.forward(images,
                    {{data_or_null<Real>(sums.intersection), data_or_null<Real>(sums.predicted),
                      data_or_null<int64_t>(sums.labelled)},
                     cross_entropy,
                     dice.options,
                     data_or_null<Real>(dice.loss),
                     reinterpret_cast<Array<Real, 2>*>(data_or_null<Real>(dice.grads))});
  });
}

void backward(const Invocation& invocation, const Arguments& at, const Upstream& upstream) {
  with_kernels(invocation, at,
               [&](auto kernels, const auto& images) { kernels.backward(images, upstream); });
}

std::pair<SumTensors, Tensor> composite(const Call& call, const Plan& plan, const Arguments& at) {
  // From here on the labels are [B, 1, positions], and the logits [B, C, positions].
  Tensor labels = whole_labels(call, at).flatten(1).unsqueeze(1);
  const Tensor ignored = labels.eq(call.integer(at.ignore_index));
  labels = labels.masked_fill(ignored, 0);
  const Tensor log_p =
      softmax::log_softmax(promoted(call, plan, at.input).flatten(2).masked_fill(ignored, 0), 1);
  const Tensor p = log_p.exp().masked_fill(ignored, 0);
  const Tensor classes = at::arange(p.sym_size(1), labels.options()).unsqueeze(1);
  const Tensor is_label = classes.eq(labels).logical_and(ignored.logical_not());
  const SumTensors sums{p.where(is_label, 0).sum(2), p.sum(2), is_label.sum(2)};

  Tensor weights = ignored.logical_not().to(plan.losses.type);
  if (call.has(at.weight)) {
    weights = promoted(call, plan, at.weight).index({labels}).masked_fill(ignored, 0);
  }
  const Tensor nll = log_p.gather(1, labels).neg().masked_fill(weights.eq(0), 0);
  const Tensor divisor = weights.sum();
  return {sums, nll.mul(weights).sum().div(divisor.masked_fill(divisor.eq(0), 1))};
}

}  // namespace lossops::segmentation
