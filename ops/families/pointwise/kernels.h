// The pointwise kernels of the back end that is being compiled, for a `kernels.cpp` to instantiate.
#pragma once

#ifdef __CUDACC__
#include "ops/families/pointwise/cuda/pointwise.cuh"
#else
#include "ops/families/pointwise/cpu/pointwise.h"
#endif
