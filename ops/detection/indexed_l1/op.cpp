#include "ops/detection/indexed_l1/args.h"
#include "ops/detection/shared/host.h"
#include "ops/dispatch/buckets.h"
#include "ops/dispatch/composite.h"

namespace lossops::indexed_l1 {
namespace {

/// The L1 loss of a regression map, read only at the cells that hold objects.
///
/// With `index[b, k] = y * W + x`:
///
///     loss[b, k, c] = weight[b, k, c] * abs(input[b, c, y, x] - target[b, k, c])
///
/// The mean divides by `max(1, count(index >= 0))`.
///
/// Args:
///     input: The regression map, `[B, C, H, W]`.
///     index: `[B, K]`: each object's cell, or -1 in an empty slot. Slots may share a cell.
///     target: `[B, K, C]`.
///     weight: `[B, K]`, or three dimensions that broadcast to `[B, K, C]`. It may be bool. An
///         element of weight 0 adds nothing, but its slot stays in the divisor.
///
/// Returns:
///     A scalar, or with reduction "none" `[B, K, C]`.
///
/// Example:
///     >>> pred_wh = torch.randn(2, 2, 5, 7, requires_grad=True)
///     >>> index, wh = torch.tensor([[3, 20, -1], [8, 8, 34]]), torch.rand(2, 3, 2)
///     >>> loss = lossops.indexed_l1_loss(pred_wh, index, wh)
///     >>> loss.backward()
///
/// Module: IndexedL1Loss
constexpr Schema kSchema{
    .name = "indexed_l1_loss",
    .arguments =
        "Tensor input, Tensor index, Tensor target, Tensor? weight=None, Tensor? normalizer=None, "
        "str reduction='mean'",
};

constexpr auto kInput = kSchema.tensor("input");
constexpr auto kIndex = kSchema.tensor("index");
constexpr auto kTarget = kSchema.tensor("target");
constexpr auto kWeight = kSchema.tensor("weight");

void plan(const Call& call, Plan& plan) {
  call.check_labels(kIndex);
  call.check_floating(kTarget);
  call.check_mask(kWeight);
  call.check_dims(kInput, 4);
  call.check_dims(kIndex, 2);
  const Tensor& input = call.tensor(kInput);
  plan.losses.shape = {input.sym_size(0), call.tensor(kIndex).sym_size(1), input.sym_size(1)};
  const c10::SymIntArrayRef shape = plan.losses.shape;
  call.check_shape(kIndex, shape.slice(0, 2));
  call.check_shape(kTarget, shape);
  if (call.has(kWeight) && call.tensor(kWeight).dim() == 2) {
    call.check_shape(kWeight, shape.slice(0, 2));
  } else if (call.has(kWeight) && call.tensor(kWeight).dim() != 3) {
    call.fail_shape(kWeight, "shape [B, K], or three dimensions that broadcast to [B, K, C]");
  } else {
    call.check_broadcasts_to(kWeight, shape);
  }
  plan.mean = Mean::weights_or_one;
}

// The sort keeps the order of each cell's sum fixed. Atomics would be faster, as sorted slots are
// read in no order of memory, but their bits would vary.
Buckets sort_slots_if_many(const Invocation& invocation, const Extent& map) {
  constexpr int64_t kMinSlots = 8192;  // A block looks through fewer in the time of a sort.
  const Tensor& index = invocation.call.tensor(kIndex);
  const auto ranges = ceil_div<int64_t>(map.cells(), kScatterCells);
  if (!index.is_cuda() || invocation.is_forward() || index.size(1) < kMinSlots || ranges <= 1) {
    return {};
  }
  // An empty slot goes to its image's first range.
  const int64_t count = map.images * ranges;
  const Tensor buckets = index.to(at::kLong).div(kScatterCells, "trunc").to(bucket_type(count));
  buckets.add_(at::arange(0, count, ranges, buckets.options()).unsqueeze(1));
  return sort_into_buckets(buckets, count, invocation.workspace);
}

void run(const Invocation& invocation) {
  const Call& call = invocation.call;
  const Extent map = detection::extent_of(call.tensor(kInput));
  const Regression<IndexedTargets> regression{
      .flags = flags_of(invocation),
      .input = view_of<4>(call.tensor(kInput)),
      .grad = view_of<4>(invocation.grads[kInput]),
      .grad_output = view_of<4>(grad_losses_of(invocation)),
      .map = map,
      .slots = call.tensor(kIndex).size(1),
      .source = {view_of<4>(call.tensor(kIndex)), view_of<4>(call.tensor(kTarget)),
                 view_of<4>(call.tensor(kWeight)), map.cells()},
      .by_range = sort_slots_if_many(invocation, map),
  };
  on_backend(invocation.plan.device, [&]<Backend kBackendTag>() {
    IndexedL1Kernels<kBackendTag>::run(regression, view_of<4>(losses_of(invocation)));
  });
}

std::vector<Tensor> composite(const Call& call, const Plan& plan) {
  Tensor weight;
  if (call.has(kWeight)) {
    weight = promoted(call, plan, kWeight);
    weight = weight.dim() == 2 ? weight.unsqueeze(2) : weight;
  }
  const Tensor index = call.tensor(kIndex).to(at::kLong);
  const Tensor losses = detection::regression_losses(promoted(call, plan, kInput), index,
                                                     promoted(call, plan, kTarget), weight);
  return {reduce(call, plan, losses, index.ge(0))};
}

void warn_of_values(const Call& call) { warn_of_byte_mask(call, kWeight); }

constexpr Definition kDefinition{
    .schema = kSchema,
    .predictions = set_of(kInput),
    .differentiable = set_of(kTarget, kWeight),
    .plan = plan,
    .run = run,
    .composite = composite,
    .mistakes = {.values = warn_of_values},
};

}  // namespace

TORCH_LIBRARY_FRAGMENT(lossops, library) { define_operator(library, kDefinition); }

}  // namespace lossops::indexed_l1
