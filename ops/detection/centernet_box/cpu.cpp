#include "ops/detection/centernet_box/args.h"
#include "ops/detection/shared/cpu/draw.h"
#include "ops/detection/shared/cpu/regression.h"
#include "ops/families/pointwise/cpu/pointwise.h"

namespace lossops {
namespace cpu {
inline namespace LOSSOPS_ISA {

template <>
InputViews<double, 2> SlotTile<BoxTargets>::load_targets(int64_t channel,
                                                         Array<TileTerms, 2>& buffers) const {
  buffers = {};
  for_each_used([&](int i, int64_t /*cell*/) {
    const auto [target, weight] = regression_.source.target<Memory>(image_, first_ + i, channel);
    buffers[0][i / V::kLanes].lanes[i % V::kLanes] = target;
    buffers[1][i / V::kLanes].lanes[i % V::kLanes] = weight;
  });
  return {TileView<double>{reinterpret_cast<const char*>(&buffers[0]), sizeof(V)},
          TileView<double>{reinterpret_cast<const char*>(&buffers[1]), sizeof(V)}};
}

namespace {

// Hands a chunk to the pointwise family, in runs whose elements are evenly spaced.
Sums run_chunk(const BoxLoss& loss, const ObjectTable& table, const Chunk& chunk) {
  const Extent& map = loss.boxes.heatmap;
  alignas(kVectorBytes) float target_tile[kChunkElements];
  const bool drawn = table.draw(chunk, target_tile);
  const bool dense = map.is_dense(loss.logits) && map.is_dense(loss.grad);
  // A few channels would not fill a vector, so each is taken by itself along a line of the map.
  const bool by_channel = !dense && map.channels_last && map.channels < Vec<float>::kLanes;
  const bool along_channels = map.channels_last && !by_channel;
  const int64_t step = by_channel ? map.channels : 1;
  const int64_t line = dense ? map.elements() : along_channels ? map.channels : step * map.width;

  // Absent logits read as 0, whose derivatives are finite. See Note [Unused outputs].
  const bool unused = loss.flags.gradients && gradient_scale<Memory, double>(loss.flags) == 0;

  BoundFormula<BoxLoss::Focal> bound{};
  KernelArgs& args = bound.args;
  const auto sum_run = [&](int64_t begin, int64_t end) {
    const auto bind = [&](Operand& operand, const View& view) {
      operand.data = map.at(view, chunk.image, chunk.first() + begin).data;
      operand.col_stride = dense ? view.bytes : view.strides[along_channels ? 1 : 3];
      operand.type = view.type;
      operand.bytes = view.bytes;
    };
    args.cols = ceil_div(end - begin, step);
    if (!unused) {
      bind(args.inputs[0], loss.logits);
    }
    if (loss.flags.gradients) {
      bind(args.grads[0], loss.grad);
    }
    if (drawn) {
      args.inputs[1].data = reinterpret_cast<char*>(target_tile + begin);
      args.inputs[1].col_stride = step * int64_t{sizeof(float)};
    }
    return run_pointwise(loss.flags, bound).losses;
  };

  Sums sums{};
  for (int64_t begin = 0, end = 0; begin < chunk.count; begin = end) {
    end = min<int64_t>(chunk.count, begin + line - (chunk.first() + begin) % line);
    for (int64_t first = begin; first < min(begin + step, end); ++first) {
      sums.losses += sum_run(first, end);
    }
  }
  return sums;
}

}  // namespace
}  // namespace LOSSOPS_ISA
}  // namespace cpu

template <Backend kBackendTag>
void BoxLossKernels<kBackendTag>::run(const BoxLoss& loss, BoxRegressions regressions) {
  using namespace cpu;
  const ObjectTable table(loss.boxes, BoxLoss::kName, [](const auto&... /*slot*/) {});
  double objects = 0;
  for (Regression<BoxTargets>& regression : regressions.items) {
    regression.source.objects = table.objects();
    if (loss.flags.loss) {
      const Sums sums = sum_regression(regression, {});
      objects = sums.weights;
      write_total<Memory>(regression.flags, sums.losses, objects);
    }
    scatter_gradient(regression);
  }
  if (loss.flags.loss || loss.grad.data != nullptr) {
    const Extent& map = loss.boxes.heatmap;
    const Sums sums = sum_tasks(Chunk::in_batch(map), [&](int64_t task) {
      return run_chunk(loss, table, Chunk(map, task));
    });
    write_total<Memory>(loss.flags, sums.losses, objects);
  }
}

template struct BoxLossKernels<kBackend>;

}  // namespace lossops
