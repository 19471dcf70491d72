#include <ATen/ops/eye.h>

#include "ops/families/linear/host.h"

namespace lossops::info_nce {
namespace {

/// The loss of CLIP and of sentence embeddings: each query must pick out its own key.
///
///     z    = normalize(query) @ normalize(keys).T / temperature
///     loss = cross_entropy(z, arange(N))
///
/// The similarities are made a chunk of queries at a time, so memory does not grow with `N * M`.
///
/// Args:
///     query: `[N, D]`.
///     keys: `[M, D]` with `M >= N`, of the query's type. Key `i` is the positive of query `i`, and
///         all others are its negatives. Beside a half query they may be float32.
///     temperature: The similarities are divided by this. It is above 0.
///     scale: One element that replaces `1 / temperature`, and gets a gradient. For CLIP it is
///         `logit_scale.exp()`.
///     symmetric: Whether row `i`'s loss is the mean of that of query `i` and that of key `i`
///         against the `N` queries.
///     normalize: Whether to use unit vectors, which are rounded to the query's type. A zero vector
///         stays 0.
///     key_ids: Integers, `[M]`. Query `i` and key `j != i` do not meet if
///         `key_ids[j] == key_ids[i]`.
///
/// Returns:
///     A scalar, or with reduction "none" a tensor of shape `[N]`.
///
/// Example:
///     >>> query = torch.randn(6, 8, requires_grad=True)
///     >>> keys, ids = torch.randn(9, 8), torch.randint(7, (9,))
///     >>> loss = lossops.info_nce_loss(query, keys, key_ids=ids, symmetric=True)
///     >>> loss.backward()
///
/// Module: InfoNCELoss
constexpr Schema kSchema{
    .name = "info_nce_loss",
    .arguments =
        "Tensor query, Tensor keys, float temperature=0.05, Tensor? scale=None, "
        "bool symmetric=False, bool normalize=True, Tensor? key_ids=None, str reduction='mean', "
        "int? chunk_size=None",
};

constexpr auto kQuery = kSchema.tensor("query");
constexpr auto kKeys = kSchema.tensor("keys");
constexpr auto kScale = kSchema.tensor("scale");
constexpr auto kKeyIds = kSchema.tensor("key_ids");

linear::Options options_of(const Call& call) {
  const double temperature = call.factor(kSchema.number("temperature"));
  return {.input = kQuery,
          .weight = kKeys,
          .transform = {call.has(kScale) ? 1 : 1 / temperature, 1, 1, false},
          .chunk_size = linear::chunk_size_of(call, kSchema.integer("chunk_size")),
          .scale = linear::if_given(call, kScale),
          .key_ids = call.tensor(kKeyIds),
          .normalizes = call.flag(kSchema.flag("normalize")),
          .is_symmetric = call.flag(kSchema.flag("symmetric"))};
}

void plan(const Call& call, Plan& plan) {
  const linear::Options options = options_of(call);
  call.check_dims(kQuery, 2);
  linear::check_weight(call, options, "M");
  const c10::SymInt queries = call.tensor(kQuery).sym_size(0);
  const c10::SymInt keys = call.tensor(kKeys).sym_size(0);
  if (!queries.sym_le(keys).expect_true(__FILE__, __LINE__)) {
    call.fail_shape(kKeys, c10::str("at least ", queries, " rows, one for each row of query"));
  }
  call.check_floating(kScale);
  call.check_one_element(kScale);
  call.check_labels(kKeyIds);
  call.check_shape(kKeyIds, keys);
  plan.losses.shape = {queries};
  linear::plan_stats(call, plan, options);
}

void run(const Invocation& invocation) { linear::run(invocation, options_of(invocation.call)); }

std::vector<Tensor> composite(const Call& call, const Plan& plan) {
  const linear::Options options = options_of(call);
  const auto operand = [&](TensorArg argument) {
    Tensor vectors = promoted(call, plan, argument);
    if (options.normalizes) {
      // The floor comes before the root, whose derivative at a zero vector is infinite.
      vectors = vectors.div(vectors.square().sum(1, /*keepdim=*/true).clamp_min(1e-24).sqrt());
    }
    return linear::rounded_as_input(call, options, vectors);
  };
  const c10::SymInt queries = plan.losses.shape[0];
  Tensor logits = operand(kQuery).mm(operand(kKeys).t());
  logits = options.scale ? logits.mul(promoted(call, plan, kScale).sum())
                         : logits.mul(options.transform.scale.f64);
  if (call.has(kKeyIds)) {
    const Tensor ids = call.tensor(kKeyIds).to(at::kLong);
    const Tensor is_own = at::eye_symint(queries, ids.sym_size(0), ids.options().dtype(at::kBool));
    const Tensor is_duplicate = ids.narrow_symint(0, 0, queries).unsqueeze(1).eq(ids);
    logits = logits.masked_fill(is_duplicate.logical_and(is_own.logical_not()), -INFINITY);
  }
  Tensor log_p = softmax::log_softmax(logits, 1).diagonal();
  if (options.is_symmetric) {
    log_p = log_p.add(softmax::log_softmax(logits, 0).diagonal()).div(2);
  }
  return {reduce(call, plan, log_p.neg())};
}

constexpr Definition kDefinition{
    .schema = kSchema,
    .predictions = set_of(kQuery, kKeys),
    .also_fused = set_of(kScale),
    .autocast = set_of(kQuery),
    .plan = plan,
    .run = run,
    .composite = composite,
};

}  // namespace

TORCH_LIBRARY_FRAGMENT(lossops, library) { define_operator(library, kDefinition); }

}  // namespace lossops::info_nce
