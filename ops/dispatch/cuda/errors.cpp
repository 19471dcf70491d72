// Turns CUDA's errors into exceptions, with the remedy where the build is the cause.
#include <c10/util/Exception.h>

#include "lossops_build_config.h"
#include "ops/cuda/runtime.h"

namespace lossops::cuda {

void check(cudaError_t status) {
  if (status == cudaSuccess) {
    return;
  }
  cudaGetLastError();  // Otherwise the next launch would be blamed for this error.
  constexpr const char* kRebuild =
      "Rebuild lossops on this machine, or with the GPU's compute capability in "
      "TORCH_CUDA_ARCH_LIST";
  TORCH_CHECK(status != cudaErrorNoKernelImageForDevice,
              "lossops: this build has no kernels for this GPU, only for " LOSSOPS_CUDA_ARCH_LIST
              ". ",
              kRebuild);
  TORCH_CHECK(status != cudaErrorUnsupportedPtxVersion,
              "lossops: this build has only PTX for this GPU, and the driver is too old to compile "
              "the PTX of CUDA " LOSSOPS_CUDA_VERSION ". ",
              kRebuild, ", or update the driver");
  TORCH_CHECK(false, "lossops: CUDA error: ", cudaGetErrorString(status));
}

}  // namespace lossops::cuda
