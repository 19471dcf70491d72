#include "ops/families/linear/host.h"

namespace lossops::linear_probs {
namespace {

/// Each label's log-probability under a linear head, by chunks of logits in float32.
///
///     z = logit_scale * (input @ linear_weight.T + linear_bias)
///     z = softcap * tanh(z / softcap), if softcap is given
///     p = softmax(z / temperature)
///
/// Preference and policy losses are a few lines of PyTorch on these results.
///
/// Args:
///     input: Hidden states, `[..., H]`.
///     target: Labels, `[...]`. Nothing is shifted.
///     temperature: The logits are divided by this last. It is above 0.
///     ignore_index: A label whose row gives 0, 0, 0 and false.
///
/// Returns:
///     `log_prob`, `entropy` and `logsumexp`, which are differentiable, and `is_top1`, which says
///     whether no logit is above the label's. Each has the target's shape.
///
/// Example:
///     >>> hidden = torch.randn(2, 3, 8, requires_grad=True)
///     >>> head, labels = torch.randn(37, 8), torch.randint(37, (2, 3))
///     >>> results = lossops.linear_log_probs(hidden, head, labels, temperature=0.7)
///     >>> results.log_prob.sum().backward()
///
/// Named tuple: LogProbs
constexpr Schema kSchema{
    .name = "linear_log_probs",
    .arguments =
        "Tensor input, Tensor linear_weight, Tensor target, Tensor? linear_bias=None, "
        "float temperature=1.0, float logit_scale=1.0, float? softcap=None, int ignore_index=-100, "
        "int? chunk_size=None",
    .returns = "(Tensor log_prob, Tensor entropy, Tensor logsumexp, Tensor is_top1)",
};

constexpr auto kInput = kSchema.tensor("input");
constexpr auto kLinearWeight = kSchema.tensor("linear_weight");
constexpr linear::HeadArguments kArguments(kSchema);

linear::Options options_of(const Call& call) {
  linear::Options options = kArguments.options_of(call, call.factor(kSchema.number("temperature")));
  options.gives_log_probs = true;
  return options;
}

void plan(const Call& call, Plan& plan) {
  plan.reduction = Reduction::none;
  kArguments.plan(call, plan, options_of(call));
  softmax::plan_log_probs(call, plan);
  if (softmax::is_for_a_shard(call)) {
    plan.stats.clear();  // A shard's logsumexp always gets a gradient, which makes G anew.
  }
}

void run(const Invocation& invocation) { linear::run(invocation, options_of(invocation.call)); }

std::vector<Tensor> composite(const Call& call, const Plan& plan) {
  return linear::stored_logits(call, plan, options_of(call)).log_probs(call, plan);
}

constexpr Definition kDefinition{
    .schema = kSchema,
    .predictions = set_of(kInput, kLinearWeight),
    .also_fused = set_of(kArguments.linear_bias),
    .autocast = set_of(kInput),
    .plan = plan,
    .run = run,
    .composite = composite,
};

constexpr Definition kShard = softmax::for_a_shard(kDefinition, "_linear_log_probs_of_shard");

}  // namespace

TORCH_LIBRARY_FRAGMENT(lossops, library) {
  define_operator(library, kDefinition);
  define_operator(library, kShard);
}

}  // namespace lossops::linear_probs
