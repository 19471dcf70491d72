#include "ops/families/softmax/log_probs_host.h"
#include "ops/losses/log_probs/formula.h"

namespace lossops::logit_probs {
namespace {

/// Each label's log-probability under logits whose classes are last, with no softmax stored.
///
///     z = softcap * tanh(input / softcap), if softcap is given, and otherwise input
///     p = softmax(z / temperature)
///
/// Preference and policy losses are a few lines of PyTorch on these results.
///
/// Args:
///     input: Logits, `[..., V]`. A class whose logit is -inf is masked.
///     target: Labels, `[...]`. Nothing is shifted.
///     temperature: The logits are divided by this last. It is above 0.
///     ignore_index: A label whose row gives 0, 0, 0 and false.
///
/// Returns:
///     `log_prob`, `entropy` and `logsumexp`, which are differentiable, and `is_top1`, which says
///     whether no logit is above the label's. Each has the target's shape.
///
/// Example:
///     >>> logits = torch.randn(2, 3, 37, requires_grad=True)
///     >>> labels = torch.randint(37, (2, 3))
///     >>> results = lossops.log_probs(logits, labels, temperature=0.7)
///     >>> (results.log_prob + 0.01 * results.entropy).sum().backward()
///
/// Named tuple: LogProbs
constexpr Schema kSchema{
    .name = "log_probs",
    .arguments =
        "Tensor input, Tensor target, float temperature=1.0, float? softcap=None, "
        "int ignore_index=-100",
    .returns = "(Tensor log_prob, Tensor entropy, Tensor logsumexp, Tensor is_top1)",
};

constexpr auto kInput = kSchema.tensor("input");
constexpr auto kTarget = kSchema.tensor("target");
constexpr auto kIgnoreIndex = kSchema.integer("ignore_index");

LogitTransform transform_of(const Call& call) {
  return softmax::transform_of(call, 1, kSchema.number("softcap"),
                               call.factor(kSchema.number("temperature")));
}

void plan(const Call& call, Plan& plan) {
  transform_of(call);
  call.check_labels(kTarget);
  plan.losses.shape = softmax::rows_of_logits(call, kInput);
  call.check_shape(kTarget, plan.losses.shape);
  softmax::plan_log_probs(call, plan);
  plan.stats.push_back({plan.losses});
  plan.stats.back().shape.push_back(LogProbStats::kCount);
}

// Writes the stats or, if `grad` is defined, reads them and writes that.
void run_kernel(const Invocation& invocation, const Tensor& stats, const Tensor& grad) {
  const Call& call = invocation.call;
  const Tensor& input = call.tensor(kInput);
  KernelArgs args =
      args_of({.inputs = {input}, .grads = {grad}, .stats = stats, .target = call.tensor(kTarget)},
              input.sizes(), input.dim() - 1);
  args.ignore_index = call.integer(kIgnoreIndex);
  KernelFlags flags;
  flags.gradients = grad.defined();
  flags.loss = !flags.gradients;
  flags.in_double = stats.scalar_type() == at::kDouble;
  const LogitTransform transform = transform_of(call);
  const bool is_shard = softmax::is_for_a_shard(call);
  if (transform.capped) {
    run_rows(input.device(), flags, args, LogProbs<true>{{}, transform, is_shard});
  } else {
    run_rows(input.device(), flags, args, LogProbs<false>{{}, transform, is_shard});
  }
}

void run(const Invocation& invocation) {
  const Buffer& planned = invocation.plan.stats[0];
  const auto scratch = [&] {
    return invocation.workspace.tensor(concrete(planned.shape), planned.type);
  };
  const Tensor& saved = invocation.stats[0];
  Tensor stats = saved.defined() ? saved : scratch();
  if (invocation.is_forward() || !saved.defined()) {
    run_kernel(invocation, stats, {});
  } else {
    stats = scratch().copy_(saved);  // Another backward may need the saved stats.
  }
  const auto of_output = [&](int output) {
    return stats.select(-1, LogProbStats::kLogProb + output);
  };
  if (invocation.is_forward()) {
    for (int output = 0; output < softmax::kMax; ++output) {
      invocation.outputs[output].copy_(of_output(output));
    }
    if (softmax::is_for_a_shard(invocation.call)) {
      const Expr input_max(stats.select(-1, LogProbStats::kInputMax));
      invocation.outputs[softmax::kMax].copy_(transform_of(invocation.call)(input_max).tensor());
    }
    return;
  }
  for (int output = 0; output < softmax::kIsTop1; ++output) {
    const Tensor& grad = invocation.grad_outputs[output];
    grad.defined() ? of_output(output).copy_(grad) : of_output(output).zero_();
  }
  run_kernel(invocation, stats, invocation.grads[kInput]);
}

std::vector<Tensor> composite(const Call& call, const Plan& plan) {
  softmax::StoredLogits stored(call.tensor(kTarget), call.integer(kIgnoreIndex));
  stored.logits = transform_of(call)(Expr(stored.rows_of(promoted(call, plan, kInput)))).tensor();
  return stored.log_probs(call, plan);
}

constexpr Definition kDefinition{
    .schema = kSchema,
    .predictions = set_of(kInput),
    .plan = plan,
    .run = run,
    .composite = composite,
};

constexpr Definition kShard = softmax::for_a_shard(kDefinition, "_log_probs_of_shard");

}  // namespace

TORCH_LIBRARY_FRAGMENT(lossops, library) {
  define_operator(library, kDefinition);
  define_operator(library, kShard);
}

}  // namespace lossops::logit_probs
