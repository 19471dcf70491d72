#include "ops/families/softmax/host.h"
#include "ops/losses/poly/formula.h"

namespace lossops::poly {
namespace {

/// Poly-1 (Leng et al., 2022): cross-entropy plus `epsilon * (1 - p_target)`.
///
/// With `p = softmax(input)` over the classes, and `q` the target distribution after smoothing:
///
///     loss = sum over c of weight[c] * q[c] * (-log(p[c]) + epsilon * (1 - p[c]))
///
/// The mean divides by the sum of `weight[label]` over the labels that count, or for probabilities
/// by the number of positions.
///
/// Args:
///     input: Logits: `[C]`, `[N, C]` or `[N, C, d1, ...]`.
///     target: Labels, of the input's shape without `C`, or probabilities, of the input's shape.
///     epsilon: The factor of the Poly-1 term. With 0 the loss is cross-entropy.
///     weight: The weight of each class, `[C]`, or 1 if it is left out.
///
/// Returns:
///     A scalar, or with reduction "none" a tensor of the input's shape without `C`.
///
/// Example:
///     >>> logits = torch.randn(6, 37, requires_grad=True)
///     >>> labels = torch.randint(37, (6,))
///     >>> loss = lossops.poly_loss(logits, labels, epsilon=2.0)
///     >>> loss.backward()
///
/// Module: PolyLoss
/// Buffers: weight
/// Checked in Python: epsilon
constexpr Schema kSchema{
    .name = "poly_loss",
    .arguments =
        "Tensor input, Tensor target, float epsilon=1.0, Tensor? weight=None, "
        "int ignore_index=-100, str reduction='mean', float label_smoothing=0.0, "
        "float? expected_grad=None, Tensor? normalizer=None",
};

constexpr auto kInput = kSchema.tensor("input");
constexpr auto kTarget = kSchema.tensor("target");
constexpr auto kEpsilon = kSchema.number("epsilon");
constexpr auto kWeight = kSchema.tensor("weight");
constexpr softmax::Arguments kArguments(kSchema);

Poly formula_of(const Call& call) { return {call.finite_number(kEpsilon)}; }

using Family = softmax::Family<formula_of, kArguments>;

constexpr Definition kDefinition{
    .schema = kSchema,
    .predictions = set_of(kInput),
    .also_fused = set_of(kTarget),
    .differentiable = set_of(kWeight),
    .plan = Family::plan,
    .run = Family::run,
    .composite = Family::composite,
    .mistakes = {.values = Family::warn_of_values},
};

}  // namespace

TORCH_LIBRARY_FRAGMENT(lossops, library) { define_operator(library, kDefinition); }

}  // namespace lossops::poly
