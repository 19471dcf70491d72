#include "ops/families/pointwise/family.h"
#include "ops/losses/binary_cross_entropy/formula.h"

namespace lossops::binary_cross_entropy {
namespace {

/// The cross-entropy of independent yes-or-no labels, as `F.binary_cross_entropy_with_logits`.
///
///     loss = weight * (pos_weight * target * softplus(-input) + (1 - target) * softplus(input))
///
/// Args:
///     input: Logits, of any shape.
///     target: Of the input's shape, in [0, 1]. It has any real type, or bool.
///     weight: It broadcasts to `input`, and may be bool. An element of weight 0 adds nothing.
///     pos_weight: The factor of the positive class. It broadcasts to `input`.
///
/// Example:
///     >>> logits, present = torch.randn(6, 37, requires_grad=True), torch.rand(6, 37) < 0.2
///     >>> loss = lossops.binary_cross_entropy_with_logits(logits, present)
///     >>> loss.backward()
///
/// Module: BCEWithLogitsLoss
/// Buffers: weight, pos_weight
constexpr Schema kSchema{
    .name = "binary_cross_entropy_with_logits",
    .arguments =
        "Tensor input, Tensor target, Tensor? weight=None, str reduction='mean', "
        "Tensor? pos_weight=None, float? expected_grad=None",
};

constexpr auto kInput = kSchema.tensor("input");
constexpr auto kTarget = kSchema.tensor("target");
constexpr auto kWeight = kSchema.tensor("weight");
constexpr auto kPosWeight = kSchema.tensor("pos_weight");
constexpr TensorArg kInputs[] = {kInput, kTarget, kWeight, kPosWeight};

// The usual call has kernels of its own, which spend no registers on absent weights.
std::variant<BinaryCrossEntropy<2>, Weighted<BinaryCrossEntropy<3>>> formula_of(const Call& call) {
  if (call.has(kWeight) || call.has(kPosWeight)) {
    return Weighted<BinaryCrossEntropy<3>>();
  }
  return BinaryCrossEntropy<2>();
}

using Family = pointwise::Family<formula_of, kInputs>;

constexpr Definition kDefinition{
    .schema = kSchema,
    .predictions = set_of(kInput),
    .differentiable = set_of(kTarget, kWeight, kPosWeight),
    .check = Family::check_binary_targets,
    .plan = Family::plan,
    .run = Family::run,
    .composite = Family::composite,
    .mistakes = {.values = Family::warn_of_binary_targets},
};

}  // namespace

TORCH_LIBRARY_FRAGMENT(lossops, library) { define_operator(library, kDefinition); }

}  // namespace lossops::binary_cross_entropy
