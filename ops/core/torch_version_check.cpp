// Note [Loading under another torch]
// torch's C++ ABI changes with every minor version. Left alone, the loader would stop at the first
// missing symbol and print its mangled name, before any code of ours could explain. So the build
// marks our torch imports weak (cmake/weaken_torch_imports.cpp), and this check runs ahead of the
// initialisers that call them. An initialiser cannot make dlopen fail, so a mismatch ends the
// process; `import lossops` checks before it loads, and raises ImportError.
#include <torch/version.h>

#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <string>

#include "lossops_build_config.h"

// Part of torch's stable C interface; null under releases that predate it.
extern "C" [[gnu::weak, gnu::visibility("default")]] uint64_t aoti_torch_abi_version();

namespace lossops {
namespace {

std::string minor_version(uint64_t abi_version) {
  return std::to_string(abi_version >> 56) + "." + std::to_string((abi_version >> 48) & 0xff);
}

[[gnu::constructor(101)]] void check_torch_version() {
  const std::string loaded =
      aoti_torch_abi_version != nullptr ? minor_version(aoti_torch_abi_version()) : "2.8 or older";
  if (loaded == minor_version(TORCH_ABI_VERSION)) {
    return;
  }
  std::fprintf(stderr,
               "lossops was built for torch " LOSSOPS_TORCH_VERSION
               ", but this process has torch %s. Rebuild it from its source folder against this "
               "torch: `pip install --no-build-isolation --force-reinstall --no-deps .`, or "
               "`cmake --fresh -S . -B build -DCMAKE_PREFIX_PATH=<libtorch> && cmake --build "
               "build`.\n",
               loaded.c_str());
  std::_Exit(EXIT_FAILURE);
}

}  // namespace
}  // namespace lossops
