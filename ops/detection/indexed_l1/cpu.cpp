#include "ops/detection/indexed_l1/channel_tile.h"

namespace lossops {

template <>
cpu::InputViews<double, 2> cpu::SlotTile<IndexedTargets>::load_targets(
    int64_t channel, Array<TileTerms, 2>& buffers) const {
  const IndexedTargets& source = regression_.source;
  return {load(source.values, channel, buffers[0]), load(source.weights, channel, buffers[1])};
}

template <Backend kBackendTag>
void IndexedL1Kernels<kBackendTag>::run(const Regression<IndexedTargets>& regression,
                                        const View& losses) {
  using namespace cpu;
  const bool by_channel = ChannelTile::suits(regression);
  if (!regression.flags.gradients) {
    const auto sum_losses = [&](const ChannelTile& tile) { return tile.sum_losses(losses); };
    const Sums sums = by_channel ? ChannelTile::sum_each(regression, sum_losses)
                                 : sum_regression(regression, losses);
    write_total<Memory>(regression.flags, sums.losses, sums.weights);
  } else if (!by_channel) {
    scatter_gradient(regression);
  } else if (regression.grad.data != nullptr) {
    zero_gradient(regression.map, regression.grad);
    const auto scale = gradient_scale<Memory, double>(regression.flags);
    ChannelTile::sum_each(regression, [&](const ChannelTile& tile) {
      tile.write_gradients(scale);
      return Sums{};
    });
  }
}

template struct IndexedL1Kernels<kBackend>;

}  // namespace lossops
