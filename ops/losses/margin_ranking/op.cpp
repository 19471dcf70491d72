#include "ops/families/pointwise/family.h"
#include "ops/losses/margin_ranking/formula.h"

namespace lossops::margin_ranking {
namespace {

/// A hinge on the difference of two scores, one of which should rank higher.
///
///     loss = max(-target * (input1 - input2) + margin, 0)
///
/// The three tensors have the same number of dimensions, and broadcast. All pairs of `[N, 1]` and
/// `[1, M]` take O(N + M) memory, unless the reduction is "none".
///
/// Args:
///     input1: Scores, of any shape.
///     input2: The scores to compare them with.
///     target: 1 where `input1` should rank higher, and -1 where `input2` should.
///     margin: The lead from which a pair costs nothing.
///
/// Returns:
///     A scalar, or with reduction "none" a tensor of the broadcast shape.
///
/// Example:
///     >>> first = torch.randn(37, requires_grad=True)
///     >>> second, signs = torch.randn(37), torch.randn(37).sign()
///     >>> loss = lossops.margin_ranking_loss(first, second, signs, margin=0.1)
///     >>> loss.backward()
///
/// Module: MarginRankingLoss
constexpr Schema kSchema{
    .name = "margin_ranking_loss",
    .arguments =
        "Tensor input1, Tensor input2, Tensor target, float margin=0.0, "
        "str reduction='mean', float? expected_grad=None",
};

constexpr auto kInput1 = kSchema.tensor("input1");
constexpr auto kInput2 = kSchema.tensor("input2");
constexpr auto kTarget = kSchema.tensor("target");
constexpr auto kMargin = kSchema.number("margin");
constexpr TensorArg kInputs[] = {kInput1, kInput2, kTarget};

MarginRanking formula_of(const Call& call) { return {{}, call.number(kMargin)}; }

using Family = pointwise::Family<formula_of, kInputs>;

void check(const Call& call) {
  call.check_signs(kTarget);
  call.check_same_dims(kInputs);
}

void warn_of_values(const Call& call) {
  warn_of_zeros_for_signs(call, kTarget, "Pass 2 * target.bool() - 1.");
}

constexpr Definition kDefinition{
    .schema = kSchema,
    .predictions = set_of(kInput1, kInput2),
    .differentiable = set_of(kTarget),
    .check = check,
    .plan = Family::plan,
    .run = Family::run_broadcast,
    .composite = Family::composite,
    .mistakes = {.shapes = Family::warn_of_stray_broadcast, .values = warn_of_values},
    .takes_host_scalars = true,
};

}  // namespace

TORCH_LIBRARY_FRAGMENT(lossops, library) { define_operator(library, kDefinition); }

}  // namespace lossops::margin_ranking
