// What this library was built with, and which CPU kernels it chose.
#include <torch/library.h>

#include <string>

#include "lossops_build_config.h"
#include "ops/cpu/runtime.h"

namespace lossops {
namespace {

// The Python package finds this text in the file, so that it can refuse a library before loading
// it.
[[gnu::used]] constexpr char kBuildRecord[] =
    "lossops build record: {"
    "\"version\": \"" LOSSOPS_VERSION
    "\", "
    "\"torch\": \"" LOSSOPS_TORCH_VERSION
    "\", "
    "\"cuda\": \"" LOSSOPS_CUDA_VERSION
    "\", "
    "\"cuda_architectures\": \"" LOSSOPS_CUDA_ARCH_LIST
    "\", "
    "\"why_no_cuda\": \"" LOSSOPS_WHY_NO_CUDA
    "\", "
    "\"cutlass\": \"" LOSSOPS_CUTLASS_VERSION
    "\", "
    "\"why_no_cutlass\": \"" LOSSOPS_WHY_NO_CUTLASS
#if LOSSOPS_PREBUILT
    "\", \"prebuilt\": true}";
#else
    "\"}";
#endif

}  // namespace

TORCH_LIBRARY_FRAGMENT(lossops, library) {
  library.def("_cpu_isa() -> str", [] { return std::string(cpu::isa_name()); });
  library.def("_version() -> str", [] { return std::string(LOSSOPS_VERSION); });
}

}  // namespace lossops
