#include "ops/detection/centernet_box/work.h"
#include "ops/detection/shared/cpu/canvas.h"
#include "ops/detection/shared/cpu/regression.h"
#include "ops/families/pointwise/cpu/pointwise.h"

namespace lossops {
namespace cpu {
inline namespace LOSSOPS_ISA {
namespace {

// Hands a piece to the pointwise family, in runs whose elements are evenly spaced.
Sums sweep_piece(const BoxLoss& loss, const Scene& scene, const Piece& piece) {
  const Extent& map = loss.boxes.heatmap;
  alignas(kVectorBytes) float canvas[kPieceElements];
  const bool painted = scene.paint(piece, canvas);
  const bool dense = map.is_dense(loss.logits) && map.is_dense(loss.grad);
  const int64_t run = dense ? map.elements() : map.interleaved ? map.channels : map.width;

  // Absent logits read as 0, whose slopes are finite. See Note [Unused outputs].
  const bool unused = loss.job.gradients && gradient_scale<Cells, double>(loss.job) == 0;

  Part<BoxLoss::Focal> part{};
  Work& work = part.work;
  Sums sums{};
  for (int64_t done = 0; done < piece.count; done += work.width) {
    const int64_t first = piece.first() + done;
    const auto bind = [&](Operand& operand, const View& view) {
      operand.data = map.at(view, piece.image, first).data;
      operand.step = dense ? view.bytes : view.strides[map.interleaved ? 1 : 3];
      operand.type = view.type;
      operand.bytes = view.bytes;
    };
    work.width = smaller(piece.count - done, run - first % run);
    if (!unused) {
      bind(work.inputs[0], loss.logits);
    }
    if (loss.job.gradients) {
      bind(work.grads[0], loss.grad);
    }
    if (painted) {
      work.inputs[1].data = reinterpret_cast<char*>(canvas + done);
      work.inputs[1].step = sizeof(float);
    }
    sums.terms += sweep(loss.job, part).terms;
  }
  return sums;
}

}  // namespace
}  // namespace LOSSOPS_ISA
}  // namespace cpu

template <Backend kTarget>
void BoxLossKernels<kTarget>::run(const BoxLoss& loss, BoxRegressions regressions) {
  using namespace cpu;
  const Scene scene(loss.boxes, BoxLoss::kName, [](const auto&... /*slot*/) {});
  double objects = 0;
  for (Regression<BoxTargets>& regression : regressions.items) {
    regression.source.objects = scene.objects();
    if (loss.job.loss) {
      const Sums sums = sum_regression(regression, {});
      objects = sums.weights;
      write_total<Cells>(regression.job, sums.terms, objects);
    }
    scatter_gradient(regression);
  }
  if (loss.job.loss || loss.grad.data != nullptr) {
    const Extent& map = loss.boxes.heatmap;
    const Sums sums = sum_tasks(Piece::in_batch(map), [&](int64_t task) {
      return sweep_piece(loss, scene, Piece(map, task));
    });
    write_total<Cells>(loss.job, sums.terms, objects);
  }
}

template struct BoxLossKernels<kBackend>;

}  // namespace lossops
