#include "ops/families/pointwise/family.h"
#include "ops/losses/poly_focal/formula.h"

namespace lossops::poly_focal {
namespace {

/// The sigmoid focal loss (Lin et al., 2017) with a Poly-1 term.
///
/// With `p = sigmoid(input)`, `t = target` and `BCE` the binary cross-entropy:
///
///     p_t     = t * p + (1 - t) * (1 - p)
///     alpha_t = t * alpha + (1 - t) * (1 - alpha)
///     loss    = weight * alpha_t * ((1 - p_t)^gamma * BCE + epsilon * (1 - p_t)^(gamma + 1))
///
/// The mean divides by the number of elements, whatever their weights.
///
/// Args:
///     input: Logits, of any shape.
///     target: Of the input's shape, in [0, 1]. It has any real type, or bool.
///     epsilon: The factor of the Poly-1 term. With 0 the loss is the plain focal loss.
///     alpha: The weight of the positive class. A negative one makes `alpha_t` 1.
///     gamma: The exponent that turns easy elements down. Others than 2 are slower.
///     weight: It broadcasts to `input`, and may be bool. An element of weight 0 adds nothing,
///         whatever its target holds.
///
/// Example:
///     >>> logits = torch.randn(6, 37, requires_grad=True)
///     >>> present = torch.rand(6, 37) < 0.2
///     >>> loss = lossops.poly_focal_loss(logits, present, normalizer=present.sum())
///     >>> loss.backward()
///
/// Module: PolyFocalLoss
/// Checked in Python: epsilon
constexpr Schema kSchema{
    .name = "poly_focal_loss",
    .arguments =
        "Tensor input, Tensor target, float epsilon=1.0, float alpha=0.25, float gamma=2.0, "
        "str reduction='mean', float? expected_grad=None, Tensor? weight=None, "
        "Tensor? normalizer=None",
};

constexpr auto kInput = kSchema.tensor("input");
constexpr auto kTarget = kSchema.tensor("target");
constexpr auto kEpsilon = kSchema.number("epsilon");
constexpr auto kAlpha = kSchema.number("alpha");
constexpr auto kGamma = kSchema.number("gamma");
constexpr auto kWeight = kSchema.tensor("weight");
constexpr TensorArg kInputs[] = {kInput, kTarget, kWeight};

using Usual = PolyFocal<FixedPower<2>>;

std::variant<Usual, Weighted<Usual>, Weighted<PolyFocal<AnyPower>>> formula_of(const Call& call) {
  const double epsilon = call.finite_number(kEpsilon);
  const double alpha = call.number(kAlpha);
  call.check_option(kAlpha, alpha <= 1, "in [0, 1], or negative for no class balance");
  const double gamma = call.non_negative(kGamma);
  const auto weighted = [&]<class Power>(Power power) {
    return Weighted<PolyFocal<Power>>{
        {}, {{}, power, epsilon, alpha < 0 ? 1 : alpha, alpha < 0 ? 1 : 1 - alpha}};
  };
  if (gamma != 2) {
    return weighted(AnyPower{gamma});
  }
  if (call.has(kWeight)) {
    return weighted(FixedPower<2>());
  }
  // The usual call has kernels of its own, as arithmetic bounds it in half precision.
  return weighted(FixedPower<2>()).formula;
}

using Family = pointwise::Family<formula_of, kInputs>;

constexpr Definition kDefinition{
    .schema = kSchema,
    .predictions = set_of(kInput),
    .differentiable = set_of(kTarget, kWeight),
    .check = Family::check_binary_targets,
    .plan = Family::plan,
    .run = Family::run,
    .composite = Family::composite,
    .mistakes = {.values = Family::warn_of_binary_targets},
};

}  // namespace

TORCH_LIBRARY_FRAGMENT(lossops, library) { define_operator(library, kDefinition); }

}  // namespace lossops::poly_focal
