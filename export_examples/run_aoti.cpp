// Runs an AOTInductor package that calls lossops, with no Python in the process.
#include <torch/csrc/inductor/aoti_package/model_package_loader.h>

#include <iomanip>
#include <iostream>
#include <string>

#include "program.h"

int main(int argc, char** argv) {
  if (argc != 4) {
    std::cerr << "usage: lossops_run_aoti PACKAGE INPUTS DEVICE\n"
                 "  PACKAGE  from torch._inductor.aoti_compile_and_package; returns scalars\n"
                 "  INPUTS   a tuple of tensors from torch.save\n";
    return 2;
  }
  return examples::report_errors([&] {
    const auto inputs = examples::load_tensors(argv[2], at::Device(std::string(argv[3])));
    torch::inductor::AOTIModelPackageLoader model(argv[1]);
    for (const at::Tensor& loss : model.run(inputs)) {
      std::cout << "loss " << std::setprecision(9) << loss.item<double>() << '\n';
    }
  });
}
