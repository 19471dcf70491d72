// For each saved model, prints its loss before and after one gradient step. Names no lossops
// symbol.
#include <dlfcn.h>
#include <torch/csrc/jit/serialization/import.h>

#include <cstdlib>
#include <exception>
#include <iomanip>
#include <iostream>
#include <stdexcept>

int main(int argc, char** argv) try {
  const char* library = std::getenv("LIBRARY_TO_OPEN");
  if (library != nullptr && dlopen(library, RTLD_NOW) == nullptr) {
    throw std::runtime_error(dlerror());
  }
  for (int index = 1; index < argc; ++index) {
    torch::jit::Module model = torch::jit::load(argv[index]);
    const at::Tensor before = model.forward({}).toTensor();
    before.backward();
    for (const at::Tensor& parameter : model.parameters()) {
      parameter.detach().sub_(parameter.grad(), 0.01);
    }
    const at::Tensor after = model.forward({}).toTensor();
    std::cout << std::setprecision(9) << before.item<double>() << '\n'
              << after.item<double>() << '\n';
  }
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return EXIT_FAILURE;
}
