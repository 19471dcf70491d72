#include "ops/families/pointwise/family.h"
#include "ops/losses/logistic_ranking/formula.h"

namespace lossops::logistic_ranking {
namespace {

/// The pairwise logistic loss of RankNet, BPR and reward models.
///
///     loss = softplus(-target * (input1 - input2) + margin)
///
/// All four tensors broadcast, and the result is stored only if the reduction is "none".
///
/// Args:
///     input1: Scores, of any shape.
///     input2: The scores to compare them with.
///     target: 1 or true where `input1` should rank higher, and -1 or false where `input2` should.
///         It is 1 if it is left out.
///     margin: The lead that is asked of each pair, and 0 if it is left out.
///
/// Returns:
///     A scalar, or with reduction "none" a tensor of the broadcast shape.
///
/// Example:
///     >>> chosen = torch.randn(37, requires_grad=True)
///     >>> rejected = torch.randn(37)
///     >>> loss = lossops.logistic_ranking_loss(chosen, rejected, margin=0.5)
///     >>> loss.backward()
///
/// Module: LogisticRankingLoss
constexpr Schema kSchema{
    .name = "logistic_ranking_loss",
    .arguments =
        "Tensor input1, Tensor input2, Tensor? target=None, Tensor? margin=None, "
        "str reduction='mean', float? expected_grad=None",
};

constexpr auto kInput1 = kSchema.tensor("input1");
constexpr auto kInput2 = kSchema.tensor("input2");
constexpr auto kTarget = kSchema.tensor("target");
constexpr auto kMargin = kSchema.tensor("margin");
constexpr TensorArg kInputs[] = {kInput1, kInput2, kTarget, kMargin};

LogisticRanking formula_of(const Call& /*call*/) { return {}; }

using Family = pointwise::Family<formula_of, kInputs>;

void check(const Call& call) {
  call.check_mask(kTarget);
  call.check_real(kMargin);
}

void warn_of_values(const Call& call) {
  warn_of_zeros_for_signs(call, kTarget, "Pass target.bool(), where false is -1.");
}

constexpr Definition kDefinition{
    .schema = kSchema,
    .predictions = set_of(kInput1, kInput2),
    .differentiable = set_of(kTarget, kMargin),
    .check = check,
    .plan = Family::plan,
    .run = Family::run_broadcast,
    .composite = Family::composite,
    .mistakes = {.shapes = Family::warn_of_stray_broadcast, .values = warn_of_values},
};

}  // namespace

TORCH_LIBRARY_FRAGMENT(lossops, library) { define_operator(library, kDefinition); }

}  // namespace lossops::logistic_ranking
