#include "ops/detection/shared/mistakes.h"

namespace lossops::detection {

void warn_of_heatmaps(const Call& call, TensorArg prediction, TensorArg target,
                      BoolArg from_logits) {
  if (!call.flag(from_logits)) {
    if (const ValueRange range(call.tensor(prediction)); range.leaves_unit_interval()) {
      warn(call, c10::str(call.name(prediction), " has ", range.describe(),
                          ", so it seems to hold logits. Outside [0, 1] a probability is clamped "
                          "and gets no gradient. Pass from_logits=True."));
    }
  }
  if (const ValueRange range(call.tensor(target)); range.leaves_unit_interval()) {
    warn(call, c10::str(call.name(target), " has ", range.describe(),
                        ", but a heatmap lies in [0, 1] and is exactly 1 at each object. If it "
                        "came from an image, divide it by 255."));
  }
}

void warn_of_dropped_boxes(const Call& call, const BoxArguments& at, int64_t height,
                           int64_t width) {
  const double stride = call.number(at.stride);
  const Tensor corners = call.tensor(at.boxes).detach().cpu().to(at::kDouble).div(stride);
  const Tensor low = corners.narrow(2, 0, 2);
  const Tensor high = corners.narrow(2, 2, 2);
  const Tensor centres = low.add(high).div(2);
  // Loaders also pad with boxes that are one point or not finite, under any label.
  const Tensor labelled = call.tensor(at.labels)
                              .cpu()
                              .to(at::kLong)
                              .ge(0)
                              .logical_and(low.ne(high).any(2))
                              .logical_and(corners.isfinite().all(2));
  const Tensor inverted = high.lt(low).any(2);
  const Tensor off_map = centres.lt(0)
                             .any(2)
                             .logical_or(centres.select(2, 0).ge(width))
                             .logical_or(centres.select(2, 1).ge(height));
  const auto count = [&](const Tensor& boxes) {
    return labelled.logical_and(boxes).sum().item<int64_t>();
  };
  const int64_t dropped = count(inverted.logical_or(off_map));
  if (2 * dropped <= count(labelled)) {
    return;
  }
  std::string message =
      c10::str(dropped, " of the ", count(labelled), " labelled boxes are dropped.");
  if (count(inverted) > 0) {
    message += c10::str(
        " In ", count(inverted),
        " the second corner lies before the first: pass x1, y1, x2, y2, and not x, y, w, h.");
  }
  if (count(off_map) > 0) {
    message += c10::str(" In ", count(off_map), " the centre is off the map of ", height, " x ",
                        width, " cells at stride=", stride,
                        ": if the boxes are in pixels, pass the pixels to a cell as stride.");
  }
  warn(call, message);
}

}  // namespace lossops::detection
