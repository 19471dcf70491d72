// What the detection operators share on the host.
#pragma once

#include "ops/detection/shared/boxes.h"
#include "ops/dispatch/launch.h"

namespace lossops::detection {

// The view is absent if the tensor is undefined or empty.
View view_of(const Tensor& tensor);

// `map` is [B, C, H, W]. The extent counts elements in the order that is nearer to the tensor's
// own.
Extent extent_of(const Tensor& map);

// Checks that `argument` is [B, 2, H, W], where `heatmap` is [B, C, H, W].
void check_pair_map(const Call& call, TensorArg argument, TensorArg heatmap);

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
