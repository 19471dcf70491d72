#include "ops/detection/shared/host.h"
#include "ops/detection/shared/mistakes.h"
#include "ops/detection/targets/args.h"
#include "ops/dispatch/no_grad_op.h"

namespace lossops::targets {
namespace {

enum : uint8_t {
  kBoxes,
  kLabels,
  kClasses,
  kHeight,
  kWidth,
  kMinOverlap,
  kMinRadius,
  kRadiusRule,
  kStride,
};
constexpr detection::BoxArguments kBoxArguments{kBoxes,     kLabels,     kMinOverlap,
                                                kMinRadius, kRadiusRule, kStride};

std::vector<Buffer> plan(const Call& call) {
  detection::check_boxes(call, kBoxArguments);
  const Tensor& boxes = call.tensor(kBoxes);
  Shape heatmap{boxes.sym_size(0)};
  for (const int size : {kClasses, kHeight, kWidth}) {
    heatmap.push_back(call.length(size));
    call.check_option(size, heatmap.back().sym_ge(0).expect_true(__FILE__, __LINE__), "at least 0");
  }
  detection::check_heatmap_size(call, heatmap);
  const Buffer pairs{{boxes.sym_size(0), boxes.sym_size(1), c10::SymInt(2)},
                     boxes.scalar_type() == at::kDouble ? at::kDouble : at::kFloat};
  return {{heatmap, at::kFloat}, {{boxes.sym_size(0), boxes.sym_size(1)}, at::kLong}, pairs, pairs};
}

void run(const Call& call, c10::ArrayRef<Tensor> outputs) {
  const Tensor& heatmap = outputs[0];
  const Targets targets{detection::boxes_of(call, kBoxArguments, detection::extent_of(heatmap)),
                        heatmap.mutable_data_ptr<float>(), outputs[1].mutable_data_ptr<int64_t>(),
                        detection::view_of(outputs[2]), detection::view_of(outputs[3])};
  on_backend(call, heatmap.device(),
             [&]<Backend kBackendTag>() { TargetKernels<kBackendTag>::run(targets); });
}

void warn_of_values(const Call& call) {
  detection::warn_of_dropped_boxes(call, kBoxArguments, call.integer(kHeight),
                                   call.integer(kWidth));
}

constexpr NoGradOp kTargets{
    .name = Targets::kName,
    .arguments =
        "Tensor boxes, Tensor labels, SymInt num_classes, SymInt height, SymInt width, "
        "float min_overlap=0.7, int min_radius=0, str radius_rule='original', float stride=1.0",
    .returns = "(Tensor heatmap, Tensor index, Tensor wh, Tensor reg)",
    .plan = plan,
    .run = run,
    .mistakes = {.values = warn_of_values},
};

}  // namespace

TORCH_LIBRARY_FRAGMENT(lossops, library) { define_no_grad_op(library, kTargets); }

}  // namespace lossops::targets
