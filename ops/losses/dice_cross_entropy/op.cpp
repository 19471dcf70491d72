#include "ops/families/segmentation/dice.h"
#include "ops/families/segmentation/host.h"

namespace lossops::dice_loss {
namespace {

/// The soft Dice or Tversky loss and the cross-entropy, in one read of the logits.
///
/// With `I`, `P` and `L` the intersection, predicted and labelled sums of `segmentation_sums`:
///
///     dice = 1 - mean((I + smooth / 2) / (I + alpha * (P - I) + beta * (L - I) + smooth / 2))
///
/// The mean is over images and classes. With the default `alpha` and `beta` the quotient is
/// `(2 * I + smooth) / (P + L + smooth)`.
///
/// Args:
///     input: Logits, `[B, C, d1, ...]`, with at least 2 classes.
///     target: Labels, `[B, d1, ...]` or `[B, 1, d1, ...]`, as integers or whole floating numbers.
///     weight: The weight of each class in the cross-entropy alone, `[C]`. It gets no gradient.
///     ignore_index: A label whose positions add to nothing.
///     include_background: Whether class 0 is in the mean of `dice`.
///     batch: Whether the sums are first added over the images.
///     smooth: At least 0. It gives a class that is absent, and not predicted, a loss of 0.
///     alpha: The weight of false positives, at least 0.
///     beta: The weight of false negatives, at least 0.
///
/// Returns:
///     The scalars `dice` and `cross_entropy`, which is 0 if no position counts.
///
/// Example:
///     >>> logits = torch.randn(2, 3, 5, 7, requires_grad=True)
///     >>> labels = torch.randint(3, (2, 5, 7))
///     >>> terms = lossops.dice_cross_entropy(logits, labels, include_background=False)
///     >>> (terms.dice + terms.cross_entropy).backward()
///
/// Named tuple: DiceCrossEntropy
/// Module: DiceCrossEntropyLoss
/// Buffers: weight
/// Summed by the module: dice, cross_entropy
constexpr Schema kSchema{
    .name = "dice_cross_entropy",
    .arguments =
        "Tensor input, Tensor target, Tensor? weight=None, int ignore_index=-100, "
        "bool include_background=True, bool batch=False, float smooth=1e-5, float alpha=0.5, "
        "float beta=0.5",
    .returns = "(Tensor dice, Tensor cross_entropy)",
};

enum Result : uint8_t { kDice, kCrossEntropy };

constexpr auto kInput = kSchema.tensor("input");
constexpr segmentation::Arguments kArguments(kSchema);

segmentation::DiceOptions options_of(const Call& call) {
  return {.alpha = call.non_negative(kSchema.number("alpha")),
          .beta = call.non_negative(kSchema.number("beta")),
          .half_smooth = call.non_negative(kSchema.number("smooth")) / 2,
          .first_class = call.flag(kSchema.flag("include_background")) ? 0 : 1,
          .joins_images = call.flag(kSchema.flag("batch"))};
}

void plan(const Call& call, Plan& plan) {
  const bool joins_images = options_of(call).joins_images;
  const Shape sums = segmentation::plan(call, plan, kArguments);
  plan.outputs.assign(2, plan.loss_output());
  // These are the loss's derivatives by the sums.
  plan.stats = {Stat{{{joins_images ? 1 : sums[0], sums[1], 2}, plan.losses.type}}};
}

void run(const Invocation& invocation) {
  const at::ScalarType real = invocation.plan.losses.type;
  const c10::IntArrayRef shape = invocation.call.tensor(kInput).sizes().slice(0, 2);
  const auto run_forward = [&](const KernelFlags& flags, const Tensor& dice, const Tensor& grads) {
    const auto scratch = [&](at::ScalarType type) {
      return invocation.workspace.tensor(shape, type);
    };
    segmentation::forward(invocation, kArguments,
                          {scratch(real), scratch(real), scratch(at::kLong)}, flags,
                          {options_of(invocation.call), dice, grads});
  };
  const KernelFlags cross_entropy = flags_of(invocation, kCrossEntropy);
  Tensor grads = invocation.stats[0];
  if (invocation.is_forward()) {
    return run_forward(cross_entropy, invocation.outputs[kDice], grads);
  }

  segmentation::Upstream upstream{.cross_entropy = cross_entropy};
  if (const Tensor& by_dice = invocation.grad_outputs[kDice]; by_dice.defined()) {
    if (!grads.defined()) {
      grads = invocation.workspace.tensor(concrete(invocation.plan.stats[0].shape), real);
      run_forward({}, {}, grads);
    }
    upstream.by_intersection = view_of<2>(grads.select(2, 0).expand(shape));
    upstream.by_predicted = view_of<2>(grads.select(2, 1).expand(shape));
    upstream.factor = scalar_ref_of(by_dice);
  }
  segmentation::backward(invocation, kArguments, upstream);
}

std::vector<Tensor> composite(const Call& call, const Plan& plan) {
  const segmentation::DiceOptions options = options_of(call);
  const auto [sums, cross_entropy] = segmentation::composite(call, plan, kArguments);
  const auto terms = [&](const Tensor& values) {
    const Tensor counted = values.slice(1, options.first_class).to(plan.losses.type);
    return Expr(options.joins_images ? counted.sum(0) : counted);
  };
  const segmentation::Dice<Expr> dice(options, terms(sums.intersection), terms(sums.predicted),
                                      terms(sums.labelled));
  return {dice.loss().tensor().mean(), cross_entropy};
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

}  // namespace lossops::dice_loss
