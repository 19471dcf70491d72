#ifdef __CUDACC__
#include "ops/detection/shared/cuda/heatmap_loss.cuh"
#else
#include "ops/detection/shared/cpu/heatmap_loss.h"
#endif

namespace lossops {

template struct CountKernels<kBackend>;
template struct HeatmapLossKernels<kBackend, GaussianFocal<FromLogit>>;
template struct HeatmapLossKernels<kBackend, GaussianFocal<FromProbability>>;
template struct HeatmapLossKernels<kBackend, GaussianFocal<FromLogit, AnyPower, AnyPower>>;
template struct HeatmapLossKernels<kBackend, GaussianFocal<FromProbability, AnyPower, AnyPower>>;

}  // namespace lossops
