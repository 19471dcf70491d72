#include "ops/mining/composite.h"
#include "ops/mining/pipeline.h"

namespace lossops::mining {
namespace {

// Kernels count references, and two choices an anchor, in 32 bits.
constexpr int64_t kMaxRows = int64_t{1} << 29;

void check_point_set(const Call& call, TensorArg embeddings, TensorArg labels) {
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
  call.check_option(kRefOffset, offset >= -1 && offset <= kMaxRows,
                    "-1 or a row of ref_embeddings");
  check_point_set(call, kRefEmbeddings, kRefLabels);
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
  check_point_set(call, kEmbeddings, kLabels);
  check_references(call);
  plan.mean = Mean::weights_or_one;
  plan.one_pass = false;
  const c10::SymInt anchors = call.tensor(kEmbeddings).sym_size(0);
  if (options.mining == Mining::hard) {
    plan.stats = {{{{anchors, 2}, at::kInt}}, {{{anchors, 2}, plan.losses.type}}};
    return;
  }
  // The buffer has room for padded rows. A branch on the sizes would make torch.compile start again
  // for others.
  const c10::SymInt references =
      options.has_references ? call.tensor(kRefLabels).sym_size(0) : anchors;
  const c10::SymInt pairs = (anchors * (references + kPadding)).min(kMaxSavedPairGrads);
  plan.stats.push_back({{{pairs}, plan.losses.type}});
}

void write_zeros(const Invocation& invocation) {
  const auto zero = [](c10::ArrayRef<Tensor> tensors) {
    for (const Tensor& tensor : tensors) {
      if (tensor.defined()) {
        tensor.zero_();
      }
    }
  };
  zero(invocation.grads);
  if (invocation.is_forward()) {
    zero(invocation.outputs);
    zero(invocation.stats);
    zero(invocation.divisor);
  }
}

template <Backend kBackendTag, class Real>
void run_as(const Invocation& invocation) {
  Pipeline<kBackendTag, Real> pipeline(invocation);
  invocation.is_forward() ? pipeline.forward() : pipeline.backward();
}

void run(const Invocation& invocation) {
  const Call& call = invocation.call;
  bool has_work = invocation.is_forward() || call.tensor(kEmbeddings).size(1) > 0;
  for (const TensorArg point_set : {kEmbeddings, kRefEmbeddings}) {
    const int64_t rows = call.has(point_set) ? call.tensor(point_set).size(0) : 1;
    if (rows > kMaxRows) {
      call.fail_shape(point_set, c10::str("at most ", kMaxRows, " rows"));
    }
    has_work = has_work && rows > 0;
  }
  if (!has_work) {
    return write_zeros(invocation);
  }
  on_backend(invocation.plan.device, [&]<Backend kBackendTag>() {
    invocation.plan.losses.type == at::kDouble ? run_as<kBackendTag, double>(invocation)
                                               : run_as<kBackendTag, float>(invocation);
  });
}

std::vector<Tensor> composite(const Call& call, const Plan& plan) {
  return {Composite(call, plan).loss()};
}

constexpr Definition kDefinition{
    .schema = kSchema,
    .predictions = set_of(kEmbeddings, kRefEmbeddings),
    .plan = plan,
    .run = run,
    .composite = composite,
};

}  // namespace

TORCH_LIBRARY_FRAGMENT(lossops, library) { define_operator(library, kDefinition); }

}  // namespace lossops::mining
