// Prints the compute capability of each GPU that CUDA can see. Unlike nvidia-smi, the driver obeys
// CUDA_VISIBLE_DEVICES. It is opened by name because a build machine need not have one.
#include <dlfcn.h>

#include <cstdio>

namespace {

// These are CUdevice_attribute's numbers for the compute capability.
constexpr int kMajor = 75;
constexpr int kMinor = 76;

template <class... Arguments>
bool succeeds(void* driver, const char* name, Arguments... arguments) {
  auto* function = reinterpret_cast<int (*)(Arguments...)>(dlsym(driver, name));
  return function != nullptr && function(arguments...) == 0;
}

}  // namespace

int main() {
  void* driver = dlopen("libcuda.so.1", RTLD_NOW);
  if (driver == nullptr || !succeeds(driver, "cuInit", 0U)) {
    return 0;
  }
  for (int index = 0, device = 0; succeeds(driver, "cuDeviceGet", &device, index); ++index) {
    int major = 0;
    int minor = 0;
    if (succeeds(driver, "cuDeviceGetAttribute", &major, kMajor, device) &&
        succeeds(driver, "cuDeviceGetAttribute", &minor, kMinor, device)) {
      std::printf("%d.%d\n", major, minor);
    }
  }
}
