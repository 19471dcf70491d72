// The row kernels of the back end that is being compiled, for a `kernels.cpp` to instantiate.
#pragma once

#ifdef __CUDACC__
#include "ops/families/rows/cuda/rows.cuh"
#else
#include "ops/families/rows/cpu/rows.h"
#endif
