#include <algorithm>

#include "ops/detection/shared/host.h"
#include "ops/detection/shared/mistakes.h"
#include "ops/families/pointwise/host.h"

namespace lossops::gaussian_focal {
namespace {

/// The focal loss against a heatmap of Gaussians, whose cells that equal 1 are the objects.
///
/// With `p = clamp(input, eps, 1 - eps)` and `t = target`:
///
///     loss = -(t == 1 ? (1 - p)^alpha * log(p) : abs(1 - t)^beta * p^alpha * log(1 - p))
///
/// The mean divides by `max(1, count(t == 1))`.
///
/// Args:
///     input: Probabilities or logits, of any shape.
///     target: A floating heatmap of the input's shape.
///     alpha: The exponent that turns easy cells down, at least 0. Others than 2 are slower.
///     beta: The exponent that spares cells near an object, at least 0. Others than 4 are slower.
///     from_logits: Whether `p = sigmoid(input)`, with no clamp.
///     eps: The distance that probabilities keep from 0 and 1, in [0, 0.5].
///
/// Example:
///     >>> logits = torch.randn(2, 3, 5, 7, requires_grad=True)
///     >>> heatmap = (1.1 * torch.rand(2, 3, 5, 7)).clamp(max=1)
///     >>> loss = lossops.gaussian_focal_loss(logits, heatmap, from_logits=True)
///     >>> loss.backward()
///
/// Module: GaussianFocalLoss
constexpr Schema kSchema{
    .name = "gaussian_focal_loss",
    .arguments =
        "Tensor input, Tensor target, float alpha=2.0, float beta=4.0, bool from_logits=False, "
        "float eps=1e-6, Tensor? normalizer=None, str reduction='mean', float? expected_grad=None",
};

constexpr auto kInput = kSchema.tensor("input");
constexpr auto kTarget = kSchema.tensor("target");
constexpr auto kAlpha = kSchema.number("alpha");
constexpr auto kBeta = kSchema.number("beta");
constexpr auto kFromLogits = kSchema.flag("from_logits");
constexpr auto kEps = kSchema.number("eps");
constexpr TensorArg kInputs[] = {kInput, kTarget};

// The clamp is never under the smallest normal number, whose reciprocal is finite.
double clamp_of(const Call& call) {
  const double eps = call.number(kEps);
  call.check_option(kEps, eps >= 0 && eps <= 0.5, "in [0, 0.5]");
  const Scalar least = smallest_normal();
  return std::max(eps, call.tensor(kInput).scalar_type() == at::kDouble ? least.f64 : least.f32);
}

template <class Visit>
auto with_formula(const Call& call, Visit visit) {
  const double alpha = call.non_negative(kAlpha);
  const double beta = call.non_negative(kBeta);
  const FromProbability clamped{clamp_of(call)};
  const auto with_prediction = [&]<class Prediction>(Prediction prediction) {
    return alpha == 2 && beta == 4 ? visit(GaussianFocal<Prediction>{{}, prediction})
                                   : visit(GaussianFocal<Prediction, AnyPower, AnyPower>{
                                         {}, prediction, {alpha}, {beta}});
  };
  return call.flag(kFromLogits) ? with_prediction(FromLogit()) : with_prediction(clamped);
}

void plan(const Call& call, Plan& plan) {
  call.check_floating(kTarget);
  call.check_shape(kTarget, call.tensor(kInput).sym_sizes());
  plan.mean = Mean::weights_or_one;
  with_formula(call, [&]<class Focal>(const Focal& /*focal*/) {
    pointwise::plan<Focal>(call, plan, kInputs);
  });
}

void run(const Invocation& invocation) {
  with_formula(invocation.call,
               [&](const auto& focal) { detection::run_heatmap_loss(invocation, focal, kInputs); });
}

std::vector<Tensor> composite(const Call& call, const Plan& plan) {
  return with_formula(
      call, [&](const auto& focal) { return pointwise::composite(call, plan, focal, kInputs); });
}

void warn_of_values(const Call& call) {
  detection::warn_of_heatmaps(call, kInput, kTarget, kFromLogits);
}

constexpr Definition kDefinition{
    .schema = kSchema,
    .predictions = set_of(kInput),
    .differentiable = set_of(kTarget),
    .plan = plan,
    .run = run,
    .composite = composite,
    .mistakes = {.values = warn_of_values},
};

}  // namespace

TORCH_LIBRARY_FRAGMENT(lossops, library) { define_operator(library, kDefinition); }

}  // namespace lossops::gaussian_focal
