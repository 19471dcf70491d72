#include "ops/detection/shared/host.h"
#include "ops/detection/shared/mistakes.h"
#include "ops/detection/targets/args.h"

namespace lossops::targets {
namespace {

/// CenterNet's training targets: a heatmap of Gaussians, and each box's cell, size and offset.
///
/// With the boxes divided by `stride`, `c` a box's centre and `(x, y) = floor(c)`:
///
///     index = y * width + x,  wh = (x2 - x1, y2 - y1),  reg = c - floor(c)
///     r     = max(min_radius, floor(radius)),  sigma = (2 * r + 1) / 6
///
/// A box draws `exp(-(dx^2 + dy^2) / (2 * sigma^2))` up to `r` cells from `(x, y)` on each axis,
/// and the heatmap is the maximum over a class's boxes. docs/detection.md gives the radius.
///
/// Args:
///     labels: `[B, K]`: each box's class, or -1 in an empty slot.
///     num_classes: The channels of the heatmap.
///     height: The rows of the heatmap.
///     width: The columns of the heatmap.
///
/// Returns:
///     `heatmap`, `[B, num_classes, height, width]` in float32; `index`, `[B, K]`; and `wh` and
///     `reg`, `[B, K, 2]`. An empty slot has index -1 and zeros. None has a gradient.
///
/// Example:
///     >>> boxes = torch.tensor([[[1.0, 0.0, 8.0, 6.0], [0.0, 0.0, 0.0, 0.0]]])
///     >>> labels = torch.tensor([[1, -1]])
///     >>> heatmap, index, wh, reg = lossops.centernet_targets(boxes, labels, 2, 8, 10)
///     >>> index.tolist(), wh[0, 0].tolist(), reg[0, 0].tolist()
///     ([[34, -1]], [7.0, 6.0], [0.5, 0.0])
constexpr Schema kSchema{
    .name = "centernet_targets",
    .arguments =
        "Tensor boxes, Tensor labels, SymInt num_classes, SymInt height, SymInt width, "
        "float min_overlap=0.7, int min_radius=0, str radius_rule='original', float stride=1.0",
    .returns = "(Tensor heatmap, Tensor index, Tensor wh, Tensor reg)",
};

constexpr auto kBoxes = kSchema.tensor("boxes");
constexpr auto kNumClasses = kSchema.integer("num_classes");
constexpr auto kHeight = kSchema.integer("height");
constexpr auto kWidth = kSchema.integer("width");
constexpr detection::BoxArguments kBoxArguments(kSchema);

void plan(const Call& call, Plan& plan) {
  detection::check_boxes(call, kBoxArguments);
  const Tensor& boxes = call.tensor(kBoxes);
  Shape heatmap{boxes.sym_size(0)};
  for (const IntArg size : {kNumClasses, kHeight, kWidth}) {
    heatmap.push_back(call.length(size));
    call.check_option(size, heatmap.back().sym_ge(0).expect_true(__FILE__, __LINE__), "at least 0");
  }
  detection::check_heatmap_size(call, heatmap);
  const Buffer pairs{{boxes.sym_size(0), boxes.sym_size(1), c10::SymInt(2)},
                     boxes.scalar_type() == at::kDouble ? at::kDouble : at::kFloat};
  const Buffer index{{boxes.sym_size(0), boxes.sym_size(1)}, at::kLong};
  plan.outputs = {{{heatmap, at::kFloat}}, {index}, {pairs}, {pairs}};
}

void run(const Invocation& invocation) {
  const c10::ArrayRef<Tensor> outputs = invocation.outputs;
  const Tensor& heatmap = outputs[0];
  const Targets targets{
      detection::boxes_of(invocation.call, kBoxArguments, detection::extent_of(heatmap)),
      heatmap.mutable_data_ptr<float>(), outputs[1].mutable_data_ptr<int64_t>(),
      view_of<4>(outputs[2]), view_of<4>(outputs[3])};
  on_backend(heatmap.device(),
             [&]<Backend kBackendTag>() { TargetKernels<kBackendTag>::run(targets); });
}

void warn_of_values(const Call& call) {
  detection::warn_of_dropped_boxes(call, kBoxArguments, call.integer(kHeight),
                                   call.integer(kWidth));
}

constexpr Definition kTargets{
    .schema = kSchema,
    .plan = plan,
    .run = run,
    .mistakes = {.values = warn_of_values},
};

}  // namespace

TORCH_LIBRARY_FRAGMENT(lossops, library) { define_operator(library, kTargets); }

}  // namespace lossops::targets
