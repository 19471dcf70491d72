#include "ops/families/pointwise/family.h"
#include "ops/losses/hinge_embedding/formula.h"

namespace lossops::hinge_embedding {
namespace {

/// A loss on distances: similar pairs should be close, and others a margin apart.
///
///     loss = (target != 1 ? max(margin - input, 0) : 0) + (target != -1 ? input : 0)
///
/// Args:
///     input: Distances, of any shape.
///     target: 1 for a similar pair and -1 for a dissimilar one. It broadcasts with `input`.
///     margin: The distance from which a dissimilar pair costs nothing.
///
/// Returns:
///     A scalar, or with reduction "none" a tensor of the broadcast shape.
///
/// Example:
///     >>> distances = torch.rand(37, requires_grad=True)
///     >>> signs = torch.randn(37).sign()
///     >>> loss = lossops.hinge_embedding_loss(distances, signs, margin=0.5)
///     >>> loss.backward()
///
/// Module: HingeEmbeddingLoss
constexpr Schema kSchema{
    .name = "hinge_embedding_loss",
    .arguments =
        "Tensor input, Tensor target, float margin=1.0, str reduction='mean', "
        "float? expected_grad=None",
};

constexpr auto kInput = kSchema.tensor("input");
constexpr auto kTarget = kSchema.tensor("target");
constexpr auto kMargin = kSchema.number("margin");
constexpr TensorArg kInputs[] = {kInput, kTarget};

HingeEmbedding formula_of(const Call& call) { return {{}, call.number(kMargin)}; }

using Family = pointwise::Family<formula_of, kInputs>;

void check(const Call& call) { call.check_signs(kTarget); }

void warn_of_values(const Call& call) {
  warn_of_zeros_for_signs(call, kTarget, "Pass 2 * target.bool() - 1.");
}

constexpr Definition kDefinition{
    .schema = kSchema,
    .predictions = set_of(kInput),
    .check = check,
    .plan = Family::plan,
    .run = Family::run_broadcast,
    .composite = Family::composite,
    .mistakes = {.shapes = Family::warn_of_stray_broadcast, .values = warn_of_values},
    .takes_host_scalars = true,
};

}  // namespace

TORCH_LIBRARY_FRAGMENT(lossops, library) { define_operator(library, kDefinition); }

}  // namespace lossops::hinge_embedding
