#include "ops/detection/indexed_l1/channel_tile.h"
#include "ops/detection/shared/cpu/regression.h"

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
  if (regression.flags.gradients) {
    return by_channel ? scatter_by_channel(regression) : scatter_gradient(regression);
  }
  const Sums sums =
      by_channel ? sum_by_channel(regression, losses) : sum_regression(regression, losses);
  write_total<Memory>(regression.flags, sums.losses, sums.weights);
}

template struct IndexedL1Kernels<kBackend>;

}  // namespace lossops
