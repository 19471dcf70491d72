#include "ops/families/distance/host.h"
#include "ops/losses/contrastive/formula.h"

namespace lossops::contrastive {
namespace {

/// The hinge embedding loss of the Euclidean distance between two rows, in one pass.
///
///     d    = norm(input1 - input2 + eps, 2) over the last dimension
///     loss = (target != 1 ? max(margin - d, 0) : 0) + (target != -1 ? d : 0)
///
/// Args:
///     input1: Embeddings, `[..., D]`.
///     input2: `[..., D]`. It has as many dimensions as `input1`, and the two broadcast.
///     target: `[...]`, exactly the shape of `d`: 1 or true for a similar pair, and -1 or false for
///         a dissimilar one.
///     margin: The distance from which a dissimilar pair costs nothing.
///     eps: Added to each difference before the norm.
///     squared: Whether each of the two terms is half its square (Hadsell et al., 2006).
///
/// Returns:
///     A scalar, or with reduction "none" one loss for each pair, `[...]`.
///
/// Example:
///     >>> left = torch.randn(6, 37, requires_grad=True)
///     >>> right, similar = torch.randn(6, 37), torch.arange(6) < 3
///     >>> loss = lossops.contrastive_loss(left, right, similar, margin=10.0)
///     >>> loss.backward()
///
/// Module: ContrastiveLoss
constexpr Schema kSchema{
    .name = "contrastive_loss",
    .arguments =
        "Tensor input1, Tensor input2, Tensor target, float margin=1.0, float eps=1e-6, "
        "bool squared=False, str reduction='mean', float? expected_grad=None",
};

constexpr auto kInput1 = kSchema.tensor("input1");
constexpr auto kInput2 = kSchema.tensor("input2");
constexpr auto kTarget = kSchema.tensor("target");
constexpr auto kMargin = kSchema.number("margin");
constexpr auto kEps = kSchema.number("eps");
constexpr auto kSquared = kSchema.flag("squared");
constexpr TensorArg kInputs[] = {kInput1, kInput2};

Contrastive formula_of(const Call& call) {
  return {{{}, call.number(kMargin)}, call.flag(kSquared)};
}

distance::Metric metric_of(const Call& call) {
  return {
      .inputs = kInputs, .pairs = 1, .p = 2, .eps = call.finite_number(kEps), .target = kTarget};
}

using Family = distance::Family<formula_of, metric_of>;

std::vector<Tensor> composite(const Call& call, const Plan& plan) {
  const auto differences = distance::differences(call, plan, metric_of(call));
  Tensor losses = Family::losses(call, plan, differences);
  if (call.flag(kSquared)) {
    // A distance of 0 has no derivatives, but its square has. This adds them, and no value.
    const Tensor target = promoted_signs(call, plan, kTarget);
    const Tensor& difference = differences.front();
    const Tensor left_out = difference.ne(0).any(-1).logical_or(target.eq(-1)).unsqueeze(-1);
    losses = losses.add(difference.masked_fill(left_out, 0).square().sum(-1), 0.5);
  }
  return {reduce(call, plan, losses)};
}

void warn_of_values(const Call& call) {
  warn_of_zeros_for_signs(call, kTarget, "Pass target.bool(), where false is -1.");
}

constexpr Definition kDefinition{
    .schema = kSchema,
    .predictions = set_of(kInput1, kInput2),
    .plan = Family::plan,
    .run = Family::run_euclidean,
    .composite = composite,
    .mistakes = {.values = warn_of_values},
};

}  // namespace

TORCH_LIBRARY_FRAGMENT(lossops, library) { define_operator(library, kDefinition); }

}  // namespace lossops::contrastive
