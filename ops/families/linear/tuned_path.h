// Which calls take the tuned path. See Note [Exponentials from the accumulators].
#pragma once

#include <cstdlib>

#include "ops/dispatch/launch.h"
#include "ops/families/linear/host.h"

#ifdef LOSSOPS_WITH_CUTLASS
#include "ops/cuda/runtime.h"
#endif

namespace lossops::linear {

#ifdef LOSSOPS_WITH_CUTLASS
inline constexpr bool kWithCutlass = true;
#else
inline constexpr bool kWithCutlass = false;
#endif

// With fewer classes or rows than this, the tiles are not filled, and the logits cost little.
inline constexpr int64_t kMinTunedSize = 256;

// Returns whether the build, the environment and the current CUDA device allow the tuned path.
inline bool has_tuned_path() {
  if constexpr (kWithCutlass) {
    // NOLINTNEXTLINE(concurrency-mt-unsafe)
    return std::getenv("LOSSOPS_GENERAL_PATH") == nullptr && HopperKernels::available();
  }
  return false;
}

// Returns whether the head's type and size and the options allow it, on any device.
inline bool suits_tuned_path(const Call& call, const Options& options) {
  const LogitTransform& transform = options.transform;
  // Smoothing must add one constant to G. See Note [Smoothing of rank one].
  const bool smooths_unevenly =
      options.label_smoothing > 0 && (transform.capped || options.class_weight.defined());
  return call.tensor(options.input).scalar_type() == at::kBFloat16 &&
         call.tensor(options.weight).size(0) >= kMinTunedSize &&
         transform.cap.f64 <= kMaxTunedCap && !smooths_unevenly;
}

// Returns the rows for which G W gives each SM one of cuBLAS's best tiles, 128 x 256, or 0.
inline int64_t rows_in_a_wave([[maybe_unused]] int64_t width) {
#ifdef LOSSOPS_WITH_CUTLASS
  return width > 0 && width % 256 == 0 ? cuda::multiprocessors() / (width / 256) * 128 : 0;
#else
  return 0;
#endif
}

inline bool is_tma_operand(const Tensor& matrix) {
  return matrix.numel() > 0 && view_of<2>(matrix).has_packs_of(8) &&
         matrix.stride(0) >= matrix.size(1);
}

}  // namespace lossops::linear
