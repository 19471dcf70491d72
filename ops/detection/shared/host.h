// What the detection operators share on the host.
#pragma once

#include "ops/detection/shared/boxes.h"
#include "ops/detection/shared/heatmap_loss.h"
#include "ops/dispatch/launch.h"

namespace lossops::detection {

// `map` is [B, C, H, W]. The extent counts elements in the order that is nearer to the tensor's
// own.
Extent extent_of(const Tensor& map);

// Checks that `argument` is [B, 2, H, W], where `heatmap` is [B, C, H, W].
void check_pair_map(const Call& call, TensorArg argument, TensorArg heatmap);

// One pass counts the objects before it writes a gradient. Returns the marks of the target's
// chunks, or null where they would not pay. See Note [Zero chunks].
const bool* count_objects_first(const Invocation& invocation, KernelFlags& flags,
                                const Tensor& target, const KernelArgs& focal);

// `heatmaps` are the prediction and the target.
template <class Focal>
void run_heatmap_loss(const Invocation& invocation, const Focal& formula, TensorArgs heatmaps,
                      const L1Terms& l1 = {}) {
  const LoopTensors tensors = loop_tensors_of(invocation, heatmaps);
  const BoundFormula<Focal> focal{formula, args_of(tensors, tensors.inputs[0].sizes())};
  KernelFlags flags = flags_of(invocation);
  const bool* nonzero = count_objects_first(invocation, flags, tensors.inputs[1], focal.args);
  on_backend(invocation.plan.device, [&]<Backend kBackendTag>() {
    HeatmapLossKernels<kBackendTag, Focal>::run(flags, focal, l1, nonzero);
  });
}

// The arguments that describe boxes and their Gaussians.
struct BoxArguments {
  TensorArg boxes;
  TensorArg labels;
  FloatArg min_overlap;
  IntArg min_radius;
  StringArg radius_rule;
  FloatArg stride;

  consteval explicit BoxArguments(const Schema& schema)
      : boxes(schema.tensor("boxes")),
        labels(schema.tensor("labels")),
        min_overlap(schema.number("min_overlap")),
        min_radius(schema.integer("min_radius")),
        radius_rule(schema.string("radius_rule")),
        stride(schema.number("stride")) {}
};

void check_boxes(const Call& call, const BoxArguments& at);
void check_heatmap_size(const Call& call, c10::SymIntArrayRef shape);
Boxes boxes_of(const Call& call, const BoxArguments& at, const Extent& heatmap);

// Returns the losses of WeightedL1, [B, K, C], from ATen operators. `index` is int64, and `weight`
// has three dimensions.
Tensor regression_losses(const Tensor& input, const Tensor& index, const Tensor& target,
                         const Tensor& weight = {});

}  // namespace lossops::detection
