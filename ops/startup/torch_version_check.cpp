// Note [Loading under another torch]
// torch's C++ ABI changes with every minor version. Left alone, the loader would stop at the first
// missing symbol and print its mangled name, before any code of ours could explain. So the build
// marks our torch imports weak (cmake/weaken_torch_imports.cpp), and this check runs ahead of the
// initialisers that call them. A nightly or a vendor's torch may have our version and still lack a
// symbol, which would then be null, so the check also looks each one up. An initialiser cannot make
// dlopen fail, so a mismatch ends the process; `import lossops` checks before it loads, and raises
// ImportError.
#include <dlfcn.h>
#include <torch/version.h>

#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <string>
#include <string_view>

#include "lossops_build_config.h"
#include "ops/startup/torch_imports.h"

// This is part of torch's stable C interface, and null under releases that predate it.
extern "C" [[gnu::weak, gnu::visibility("default")]] uint64_t aoti_torch_abi_version();

namespace lossops {
namespace {

// The build fills this in after linking. The attribute keeps the compiler from assuming its value.
[[gnu::used]] char imports_record[kImportsRecordBytes] = LOSSOPS_IMPORTS_MARKER;

std::string minor_version(uint64_t abi_version) {
  return std::to_string(abi_version >> 56) + "." + std::to_string((abi_version >> 48) & 0xff);
}

[[noreturn]] void refuse(const std::string& loaded) {
  std::fprintf(stderr,
               "lossops was built for torch " LOSSOPS_TORCH_VERSION
               ", but this process has %s. Rebuild it from its source folder against this "
               "torch: `pip install --no-build-isolation --force-reinstall --no-deps .`, or "
               "`cmake --fresh -S . -B build -DCMAKE_PREFIX_PATH=<libtorch> && cmake --build "
               "build`.\n",
               loaded.c_str());
  std::_Exit(EXIT_FAILURE);
}

bool is_loaded(const char* library) { return dlopen(library, RTLD_LAZY | RTLD_NOLOAD) != nullptr; }

// The prebuilt library also serves a CPU-only torch, which has no tensor that could reach
// c10::cuda. That namespace is mangled as 3c104cuda.
bool is_unreachable(const std::string& name) {
  return name.find("3c104cuda") != std::string::npos && !is_loaded("libc10_cuda.so") &&
         !is_loaded("libc10_hip.so");
}

[[gnu::constructor(101)]] void check_torch() {
  const std::string loaded =
      aoti_torch_abi_version != nullptr ? minor_version(aoti_torch_abi_version()) : "2.8 or older";
  if (loaded != minor_version(TORCH_ABI_VERSION)) {
    refuse("torch " + loaded);
  }
  std::string_view names = imports_record + sizeof(LOSSOPS_IMPORTS_MARKER) - 1;
  while (!names.empty()) {
    const std::string name(names.substr(0, names.find(' ')));
    if (dlsym(RTLD_DEFAULT, name.c_str()) == nullptr && !is_unreachable(name)) {
      refuse("a torch that lacks " + name);
    }
    names.remove_prefix(name.size() + 1);
  }
}

}  // namespace
}  // namespace lossops
