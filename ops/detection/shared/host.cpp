#include "ops/detection/shared/host.h"

#include <ATen/ops/constant_pad_nd.h>
#include <ATen/ops/where.h>

#include <algorithm>

#include "ops/detection/shared/regression.h"
#include "ops/dispatch/composite.h"

namespace lossops::detection {
namespace {

bool has_exact_radius(const Call& call, const BoxArguments& at) {
  return call.choice(at.radius_rule, {"original", "exact"}) == 1;
}

}  // namespace

Extent extent_of(const Tensor& map) {
  const int64_t cell_stride = map.size(3) > 1 ? map.stride(3) : map.stride(2);
  return {map.size(0), map.size(1), map.size(2), map.size(3),
          map.size(1) > 1 && map.stride(1) < cell_stride};
}

void check_pair_map(const Call& call, TensorArg argument, TensorArg heatmap) {
  const c10::SymIntArrayRef sizes = call.tensor(heatmap).sym_sizes();
  call.check_shape(argument, Shape{sizes[0], c10::SymInt(2), sizes[2], sizes[3]});
}

const bool* count_objects_first(const Invocation& invocation, KernelFlags& flags,
                                const Tensor& target, const KernelArgs& focal) {
  // Up to this many elements, the target's second read comes from L2, and marks would save nothing.
  constexpr int64_t kFitsInCache = 1 << 22;
  bool* nonzero = nullptr;
  find_divisor_first(flags, [&](const KernelFlags& counting) {
    if (target.is_cuda() && focal.rows == 1 && focal.cols > kFitsInCache &&
        focal.inputs[1].col_stride == focal.inputs[1].bytes) {
      nonzero = invocation.workspace.array<bool>(ceil_div<int64_t>(focal.cols, kZeroChunkElements));
    }
    LoopTensors tensors;
    tensors.inputs[0] = target;
    const BoundFormula<CountObjects> bound{{}, args_of(tensors, target.sizes())};
    on_backend(target.device(), [&]<Backend kBackendTag>() {
      CountKernels<kBackendTag>::run(counting, bound, nonzero);
    });
  });
  return nonzero;
}

void check_boxes(const Call& call, const BoxArguments& at) {
  const double overlap = call.number(at.min_overlap);
  call.check_option(at.min_overlap, overlap > 0 && overlap <= 1, "in (0, 1]");
  call.check_option(at.min_radius, call.integer(at.min_radius) >= 0, "at least 0");
  has_exact_radius(call, at);  // This checks the choice.
  static_cast<void>(call.factor(at.stride));
  call.check_floating(at.boxes);
  call.check_labels(at.labels);
  call.check_dims(at.boxes, 3);
  const c10::SymIntArrayRef sizes = call.tensor(at.boxes).sym_sizes();
  call.check_shape(at.boxes, Shape{sizes[0], sizes[1], c10::SymInt(4)});
  call.check_shape(at.labels, sizes.slice(0, 2));
}

void check_heatmap_size(const Call& call, c10::SymIntArrayRef shape) {
  constexpr int64_t kLimit = 1 << 30;
  // A symbolic size is left to the real call, or it would be tied to this side of the limit.
  const auto known = [&](int dim) {
    return std::max<int64_t>(shape[dim].maybe_as_int().value_or(1), 1);
  };
  TORCH_CHECK(known(2) <= kLimit && known(3) <= kLimit / known(1), call.prefix(),
              "expected the height, and the width times the classes, to be at most 2^30, but got a "
              "heatmap of shape ",
              shape);
}

Boxes boxes_of(const Call& call, const BoxArguments& at, const Extent& heatmap) {
  return {view_of<4>(call.tensor(at.boxes)),
          view_of<4>(call.tensor(at.labels)),
          call.tensor(at.labels).size(1),
          heatmap,
          call.number(at.min_overlap),
          static_cast<int32_t>(std::min<int64_t>(call.integer(at.min_radius), INT32_MAX)),
          has_exact_radius(call, at),
          call.number(at.stride)};
}

Tensor regression_losses(const Tensor& input, const Tensor& index, const Tensor& target,
                         const Tensor& weight) {
  // An empty slot reads a cell of padding. That leaves every other bad index out of range.
  const Tensor padded = at::constant_pad_nd(input.flatten(2), {1, 0}).mT();
  const Tensor cells = index.unsqueeze(2).add(1);
  const Tensor picked = padded.gather(1, cells.expand_symint(target.sym_sizes()));
  const Tensor used = cells.ne(0);
  const Tensor weights = weight.defined() ? at::where(used, weight, 0) : used.to(input.dtype());
  return WeightedL1::value(Expr(picked), Expr(target), Expr(weights)).tensor();
}

}  // namespace lossops::detection
