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
constexpr linear::Arguments kArguments(kSchema);

linear::Options options_of(const Call& call) {
  return {.at = kArguments,
          .temperature = call.positive_number(kSchema.number("temperature")),
          .gives_log_probs = true};
}

void plan(const Call& call, Plan& plan) {
  plan.reduction = Reduction::none;
  linear::plan(call, plan, options_of(call));
  plan.outputs.assign(3, plan.loss_output());
  plan.outputs.push_back({{plan.losses.shape, at::kBool}});
}

void run(const Invocation& invocation) { linear::run(invocation, options_of(invocation.call)); }

std::vector<Tensor> composite(const Call& call, const Plan& plan) {
  const linear::Options options = options_of(call);
  const linear::StoredLogits stored(call, plan, options);
  const Tensor& logits = stored.logits;
  const Tensor log_p = logits.log_softmax(1);
  std::vector<Tensor> outputs{stored.losses({}, options).neg(),
                              log_p.exp().mul(log_p.masked_fill(log_p.isneginf(), 0)).sum(1).neg(),
                              logits.logsumexp(1),
                              logits.le(logits.gather(1, stored.labels.unsqueeze(1))).all(1)};
  for (Tensor& output : outputs) {
    output = output.masked_fill(stored.ignored, 0).view_symint(plan.losses.shape);
  }
  return outputs;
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

}  // namespace

TORCH_LIBRARY_FRAGMENT(lossops, library) { define_operator(library, kDefinition); }

}  // namespace lossops::linear_probs
