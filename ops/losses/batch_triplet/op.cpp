#include "ops/losses/batch_triplet/composite.h"
#include "ops/losses/batch_triplet/passes.h"

namespace lossops::mining {
namespace {

// Kernels count references, and two choices an anchor, in 32 bits.
constexpr int64_t kMostRows = int64_t{1} << 29;

void check_side(const Call& call, int embeddings, int labels) {
  call.check_labels(labels);
  call.check_dims(embeddings, 2);
  call.check_shape(labels, call.tensor(embeddings).sym_size(0));
}

void check_references(const Call& call) {
  const int64_t offset = call.integer(kRefOffset);
  const bool has_references = call.has(kRefEmbeddings);
  TORCH_CHECK_VALUE(has_references == call.has(kRefLabels), call.prefix(),
                    "expected ref_embeddings and ref_labels together, but got only ",
                    call.name(has_references ? kRefEmbeddings : kRefLabels));
  if (!has_references) {
    return call.check_option(kRefOffset, offset == -1, "-1 without ref_embeddings");
  }
  call.check_option(kRefOffset, offset >= -1 && offset <= kMostRows,
                    "-1 or a row of ref_embeddings");
  check_side(call, kRefEmbeddings, kRefLabels);
  const c10::SymIntArrayRef anchors = call.tensor(kEmbeddings).sym_sizes();
  const c10::SymInt references = call.tensor(kRefEmbeddings).sym_size(0);
  call.check_shape(kRefEmbeddings, {references, anchors[1]});
  if (offset >= 0 && !(anchors[0] + offset).sym_le(references).expect_true(__FILE__, __LINE__)) {
    call.fail_shape(kRefEmbeddings, c10::str("at least ", anchors[0] + offset,
                                             " rows, to hold the anchors from ref_offset on"));
  }
}

void plan(const Call& call, Plan& plan) {
  const Options options(call);
  check_side(call, kEmbeddings, kLabels);
  check_references(call);
  plan.mean = Mean::weights_or_one;
  plan.one_pass = false;
  const c10::SymInt anchors = call.tensor(kEmbeddings).sym_size(0);
  if (options.mining == Mining::hard) {
    plan.notes = {{{anchors, 2}, at::kInt}, {{anchors, 2}, plan.terms.type}};
    return;
  }
  // Room for padded rows. A branch on the sizes would make torch.compile start again for others.
  const c10::SymInt references =
      options.has_references ? call.tensor(kRefLabels).sym_size(0) : anchors;
  plan.notes = {{{(anchors * (references + kPadding)).min(kMostNotedPulls)}, plan.terms.type}};
}

void write_zeros(const Pass& pass) {
  const auto zero = [](c10::ArrayRef<Tensor> tensors) {
    for (const Tensor& tensor : tensors) {
      if (tensor.defined()) {
        tensor.zero_();
      }
    }
  };
  zero(pass.grads);
  if (pass.is_forward()) {
    zero(pass.outputs);
    zero(pass.notes);
    zero(pass.divisor);
  }
}

template <Backend kTarget, class Real>
void run_as(const Pass& pass) {
  Passes<kTarget, Real> passes(pass);
  pass.is_forward() ? passes.forward() : passes.backward();
}

void run(const Pass& pass) {
  const Call& call = pass.call;
  bool has_work = pass.is_forward() || call.tensor(kEmbeddings).size(1) > 0;
  for (const int side : {kEmbeddings, kRefEmbeddings}) {
    const int64_t rows = call.has(side) ? call.tensor(side).size(0) : 1;
    if (rows > kMostRows) {
      call.fail_shape(side, c10::str("at most ", kMostRows, " rows"));
    }
    has_work = has_work && rows > 0;
  }
  if (!has_work) {
    return write_zeros(pass);
  }
  on_backend(call, pass.plan.device, [&]<Backend kTarget>() {
    pass.plan.terms.type == at::kDouble ? run_as<kTarget, double>(pass)
                                        : run_as<kTarget, float>(pass);
  });
}

std::vector<Tensor> composite(const Call& call, const Plan& plan) {
  return {Composite(call, plan).loss()};
}

/// The triplet loss over triplets that are mined from the labels of a batch.
///
/// Each row is an anchor. Its positives are the other rows with its label, and its negatives are
/// the rest. A triplet costs
///
///     max(d(anchor, positive) - d(anchor, negative) + margin, 0)
///
/// docs/embeddings.md has the rules for ties, memory banks and several ranks.
///
/// Args:
///     embeddings: `[N, D]`.
///     labels: `[N]`. They are only compared, so any integer will do and none is ignored.
///     margin: How much farther the negative should be. It is any finite number.
///     mining: "hard" takes each anchor's farthest positive and nearest negative. "semihard" takes,
///         for each positive, the nearest negative beyond it, or else the farthest. "all" takes
///         every triplet, and without `soft` averages over those that cost more than 0.
///     distance: "euclidean", "squared" or "cosine", which is `1 - cos(x, y)`.
///     soft: Whether a softplus takes the place of `max(x, 0)`.
///     ref_embeddings: `[M, D]`. If it is given, positives and negatives come from there alone.
///     ref_labels: `[M]`, the labels of `ref_embeddings`.
///     ref_offset: Anchor `i` is row `ref_offset + i` of the references, and so not its own
///         positive. With -1 the anchors are not among them.
///
/// Returns:
///     The mean cost of the triplets, a scalar. It is 0 if there is none.
///
/// Example:
///     >>> embeddings = torch.randn(6, 37, requires_grad=True)
///     >>> labels = torch.tensor([0, 0, 1, 1, 2, 2])
///     >>> loss = lossops.batch_triplet_loss(embeddings, labels, margin=0.2)
///     >>> loss.backward()
///
/// Module: BatchTripletLoss
/// Passed to forward: ref_offset
constexpr Loss kLoss{
    .name = "batch_triplet_loss",
    .arguments =
        "Tensor embeddings, Tensor labels, float margin=1.0, str mining='hard', "
        "str distance='euclidean', bool soft=False, Tensor? ref_embeddings=None, "
        "Tensor? ref_labels=None, int ref_offset=-1",
    .predictions = set_of(kEmbeddings, kRefEmbeddings),
    .plan = plan,
    .run = run,
    .composite = composite,
};

}  // namespace

TORCH_LIBRARY_FRAGMENT(lossops, library) { define_loss(library, kLoss); }

}  // namespace lossops::mining
