// Which tensors go to the CUDA kernels.
#pragma once

#include <c10/core/DeviceType.h>

namespace lossops::cuda {

// This is out of line so that tests/cpp/simulated_gpu.cpp can take CPU tensors instead.
bool takes(c10::DeviceType type);

}  // namespace lossops::cuda
