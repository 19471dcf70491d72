#include "ops/families/softmax/host.h"
#include "ops/losses/poly/formula.h"

namespace lossops::plain_cross_entropy {
namespace {

/// The cross-entropy of logits and their labels or probabilities, as `F.cross_entropy`.
///
/// With `p = softmax(input)` over the classes, and `q` the target distribution after smoothing:
///
///     loss = -sum over c of weight[c] * q[c] * log(p[c])
///
/// The mean divides by the sum of `weight[label]` over the labels that count, or for probabilities
/// by the number of positions.
///
/// Args:
///     input: Logits: `[C]`, `[N, C]` or `[N, C, d1, ...]`.
///     target: Labels, of the input's shape without `C`, or probabilities, of the input's shape.
///     weight: The weight of each class, `[C]`, or 1 if it is left out.
///
/// Returns:
///     A scalar, or with reduction "none" a tensor of the input's shape without `C`.
///
/// Example:
///     >>> logits = torch.randn(6, 37, requires_grad=True)
///     >>> labels = torch.randint(37, (6,))
///     >>> loss = lossops.cross_entropy(logits, labels, label_smoothing=0.1)
///     >>> loss.backward()
///
/// Module: CrossEntropyLoss
/// Buffers: weight
constexpr Schema kSchema{
    .name = "cross_entropy",
    .arguments =
        "Tensor input, Tensor target, Tensor? weight=None, int ignore_index=-100, "
        "str reduction='mean', float label_smoothing=0.0, Tensor? normalizer=None, "
        "float? expected_grad=None",
};

constexpr auto kInput = kSchema.tensor("input");
constexpr softmax::Arguments kArguments(kSchema);

// This is poly_loss's formula, so this loss compiles no kernels.
Poly formula_of(const Call& /*call*/) { return {.epsilon = 0, .as_cross_entropy = true}; }

using Family = softmax::Family<formula_of, kArguments>;

constexpr Definition kDefinition{
    .schema = kSchema,
    .predictions = set_of(kInput),
    .also_fused = set_of(kArguments.target),
    .differentiable = set_of(kArguments.weight),
    .plan = Family::plan,
    .run = Family::run,
    .composite = Family::composite,
    .mistakes = {.values = Family::warn_of_values},
};

}  // namespace

TORCH_LIBRARY_FRAGMENT(lossops, library) { define_operator(library, kDefinition); }

}  // namespace lossops::plain_cross_entropy
