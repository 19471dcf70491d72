#include <cmath>
#include <limits>

#include "ops/families/distance/host.h"
#include "ops/losses/triplet_margin/formula.h"

namespace lossops::triplet_margin {
namespace {

/// The triplet loss: an anchor should be nearer to its positive than to its negative.
///
///     d(x, y) = norm(x - y + eps, p) over the last dimension
///     loss    = max(d(anchor, positive) - d(anchor, negative) + margin, 0)
///
/// The inputs have the same number of dimensions, and each pair broadcasts on its own.
///
/// Args:
///     anchor: Embeddings, `[..., D]`.
///     positive: `[..., D]`, of the anchor's class.
///     negative: `[..., D]`, of another class.
///     margin: How much farther the negative should be. It is above 0.
///     p: The order of the norm. Others than 1 and 2 are several times slower.
///     eps: Added to each difference before the norm.
///     swap: Whether the negative's distance is the smaller of those to the anchor and the
///         positive.
///
/// Returns:
///     A scalar, or with reduction "none" one loss for each triplet, `[...]`.
///
/// Example:
///     >>> anchor = torch.randn(6, 37, requires_grad=True)
///     >>> positive, negative = torch.randn(2, 6, 37)
///     >>> loss = lossops.triplet_margin_loss(anchor, positive, negative, margin=0.5)
///     >>> loss.backward()
///
/// Module: TripletMarginLoss
constexpr Schema kSchema{
    .name = "triplet_margin_loss",
    .arguments =
        "Tensor anchor, Tensor positive, Tensor negative, float margin=1.0, float p=2.0, "
        "float eps=1e-6, bool swap=False, str reduction='mean', float? expected_grad=None",
};

constexpr auto kAnchor = kSchema.tensor("anchor");
constexpr auto kPositive = kSchema.tensor("positive");
constexpr auto kNegative = kSchema.tensor("negative");
constexpr auto kMargin = kSchema.number("margin");
constexpr auto kP = kSchema.number("p");
constexpr auto kEps = kSchema.number("eps");
constexpr auto kSwap = kSchema.flag("swap");
constexpr TensorArg kInputs[] = {kAnchor, kPositive, kNegative};

TripletMargin formula_of(const Call& call) {
  call.check_option(kMargin, call.number(kMargin) > 0, "greater than 0");
  return {call.number(kMargin), call.flag(kSwap)};
}

distance::Metric metric_of(const Call& call) {
  return {.inputs = kInputs,
          .pairs = call.flag(kSwap) ? 3 : 2,
          .p = call.number(kP),
          .eps = call.finite_number(kEps)};
}

void check_norm(const Call& call, const Plan& plan, double p, const c10::SymInt& width) {
  if (p < 0 || std::isinf(p)) {
    call.check_option(kP, !known_equal(width, 0), "finite and at least 0 for rows of no width");
  } else if (p > 0 && p < 1) {
    const double largest = plan.losses.type == at::kDouble ? std::numeric_limits<double>::max()
                                                           : std::numeric_limits<float>::max();
    const double widest = std::min(std::pow(largest, p), 0x1p62);
    call.check_option(
        kP, widest >= 2 && !TORCH_GUARD_OR_FALSE(width.sym_gt(static_cast<int64_t>(widest))),
        "large enough that max(width, 2)^(1/p) does not overflow");
  }
}

using Family = distance::Family<formula_of, metric_of>;

void plan(const Call& call, Plan& plan) {
  Family::plan(call, plan);
  const distance::Metric metric = metric_of(call);
  for (int pair = 0; pair < metric.pairs && metric.p != 2; ++pair) {
    check_norm(call, plan, metric.p, distance::width_of(call, metric, pair));
  }
}

constexpr Definition kDefinition{
    .schema = kSchema,
    .predictions = set_of(kAnchor, kPositive, kNegative),
    .plan = plan,
    .run = Family::run,
    .composite = Family::composite,
    .takes_host_scalars = true,
};

}  // namespace

TORCH_LIBRARY_FRAGMENT(lossops, library) { define_operator(library, kDefinition); }

}  // namespace lossops::triplet_margin
