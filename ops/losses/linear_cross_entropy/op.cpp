#include "ops/families/linear/host.h"

namespace lossops::linear_loss {
namespace {

/// A linear head and its cross-entropy, by chunks of logits in float32.
///
///     z    = logit_scale * (input @ linear_weight.T + linear_bias)
///     z    = softcap * tanh(z / softcap), if softcap is given
///     loss = poly_loss(z, target, epsilon, weight, ...) + z_loss * logsumexp(z)^2
///
/// The mean divides by the sum of `weight[label]` over the labels that count.
///
/// Args:
///     input: Hidden states, `[..., H]`.
///     target: Labels, `[...]`. Nothing is shifted.
///     weight: The weight of each class, `[V]`, or 1 if it is left out. It gets no gradient.
///     ignore_index: A label that does not count.
///     epsilon: The factor of the Poly-1 term. With 0 the loss is cross-entropy.
///     z_loss: The factor of the squared logsumexp of each row that counts, at least 0.
///
/// Returns:
///     A scalar, or with reduction "none" a tensor of the target's shape.
///
/// Example:
///     >>> hidden = torch.randn(2, 3, 8, requires_grad=True)
///     >>> head, labels = torch.randn(37, 8), torch.randint(37, (2, 3))
///     >>> loss = lossops.linear_cross_entropy(hidden, head, labels, z_loss=1e-4)
///     >>> loss.backward()
///
/// Module: LinearCrossEntropyLoss
/// Buffers: weight
constexpr Schema kSchema{
    .name = "linear_cross_entropy",
    .arguments =
        "Tensor input, Tensor linear_weight, Tensor target, Tensor? linear_bias=None, "
        "Tensor? weight=None, str reduction='mean', int ignore_index=-100, "
        "float label_smoothing=0.0, float epsilon=0.0, float z_loss=0.0, float logit_scale=1.0, "
        "float? softcap=None, Tensor? normalizer=None, int? chunk_size=None",
};

constexpr auto kInput = kSchema.tensor("input");
constexpr auto kLinearWeight = kSchema.tensor("linear_weight");
constexpr auto kWeight = kSchema.tensor("weight");
constexpr linear::HeadArguments kArguments(kSchema);

linear::Options options_of(const Call& call) {
  linear::Options options = kArguments.options_of(call);
  options.class_weight = call.tensor(kWeight);
  options.label_smoothing = call.share(kSchema.number("label_smoothing"));
  options.epsilon = call.finite_number(kSchema.number("epsilon"));
  options.z_loss = call.non_negative(kSchema.number("z_loss"));
  return options;
}

void plan(const Call& call, Plan& plan) {
  kArguments.plan(call, plan, options_of(call));
  call.check_floating(kWeight);
  call.check_shape(kWeight, call.tensor(kLinearWeight).sym_size(0));
}

void run(const Invocation& invocation) { linear::run(invocation, options_of(invocation.call)); }

// This goes through the dispatcher, so that a trace or a transform sees the operator.
Tensor poly_losses(const softmax::StoredLogits& stored, const linear::Options& options) {
  static const auto op = c10::Dispatcher::singleton().findSchemaOrThrow("lossops::poly_loss", "");
  constexpr int64_t kIgnored = INT64_MIN;
  torch::jit::Stack stack{
      stored.logits,
      stored.labels.masked_fill(stored.ignored, kIgnored),
      options.epsilon,
      options.class_weight.defined() ? c10::IValue(options.class_weight) : c10::IValue(),
      kIgnored,
      "none",
      options.label_smoothing};
  op.schema().checkAndNormalizeInputs(stack);
  op.callBoxed(stack);
  return stack.back().toTensor();
}

std::vector<Tensor> composite(const Call& call, const Plan& plan) {
  const linear::Options options = options_of(call);
  const softmax::StoredLogits stored = linear::stored_logits(call, plan, options);
  const Tensor z_terms = stored.logits.logsumexp(1).masked_fill(stored.ignored, 0).square();
  const Tensor losses = poly_losses(stored, options).add(z_terms, options.z_loss);
  Tensor weights = stored.ignored.logical_not().to(plan.losses.type);
  if (call.has(kWeight)) {
    weights =
        promoted(call, plan, kWeight).index_select(0, stored.labels).masked_fill(stored.ignored, 0);
  }
  return {reduce(call, plan, losses.view_symint(plan.losses.shape), weights)};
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

}  // namespace lossops::linear_loss
