#include "ops/families/segmentation/host.h"

namespace lossops::class_sums {
namespace {

/// The sums that overlap losses are made of, and the cross-entropy, in one read of the logits.
///
/// With `p = softmax(input, 1)`, and sums over the positions of an image that are not ignored:
///
///     intersection[b, c] = sum of p[c] where the label is c
///     predicted[b, c]    = sum of p[c]
///     labelled[b, c]     = count of the label c
///
/// Args:
///     input: Logits, `[B, C, d1, ...]`, with at least 2 classes.
///     target: Labels, `[B, d1, ...]` or `[B, 1, d1, ...]`, as integers or whole floating numbers.
///     weight: The weight of each class in the cross-entropy, `[C]`. It gets no gradient.
///     ignore_index: A label whose positions add to nothing.
///
/// Returns:
///     The three sums, of which `labelled` is int64, and `cross_entropy`, the mean as in
///     `F.cross_entropy`, or 0 if no position counts.
///
/// Example:
///     >>> logits = torch.randn(2, 3, 5, 7, requires_grad=True)
///     >>> labels = torch.randint(3, (2, 5, 7))
///     >>> sums = lossops.segmentation_sums(logits, labels)
///     >>> iou = sums.intersection / (sums.predicted + sums.labelled - sums.intersection)
///     >>> (1 - iou.mean()).backward()
///
/// Named tuple: SegmentationSums
constexpr Schema kSchema{
    .name = "segmentation_sums",
    .arguments = "Tensor input, Tensor target, Tensor? weight=None, int ignore_index=-100",
    .returns = "(Tensor intersection, Tensor predicted, Tensor labelled, Tensor cross_entropy)",
};

enum Result : uint8_t { kIntersection, kPredicted, kLabelled, kCrossEntropy };

constexpr auto kInput = kSchema.tensor("input");
constexpr segmentation::Arguments kArguments(kSchema);

void plan(const Call& call, Plan& plan) {
  const Shape shape = segmentation::plan(call, plan, kArguments);
  const Output sums{{shape, plan.losses.type}};
  plan.outputs = {sums, sums, Output{{shape, at::kLong}}, plan.loss_output()};
}

void run(const Invocation& invocation) {
  const KernelFlags cross_entropy = flags_of(invocation, kCrossEntropy);
  if (invocation.is_forward()) {
    const c10::ArrayRef<Tensor> out = invocation.outputs;
    segmentation::forward(invocation, kArguments,
                          {out[kIntersection], out[kPredicted], out[kLabelled]}, cross_entropy);
  } else {
    const c10::ArrayRef<Tensor> grads = invocation.grad_outputs;
    segmentation::backward(
        invocation, kArguments,
        {view_of<2>(grads[kIntersection]), view_of<2>(grads[kPredicted]), {}, cross_entropy});
  }
}

std::vector<Tensor> composite(const Call& call, const Plan& plan) {
  const auto [sums, cross_entropy] = segmentation::composite(call, plan, kArguments);
  return {sums.intersection, sums.predicted, sums.labelled, cross_entropy};
}

constexpr Definition kDefinition{
    .schema = kSchema,
    .predictions = set_of(kInput),
    .plan = plan,
    .run = run,
    .composite = composite,
};

}  // namespace

TORCH_LIBRARY_FRAGMENT(lossops, library) { define_operator(library, kDefinition); }

}  // namespace lossops::class_sums
