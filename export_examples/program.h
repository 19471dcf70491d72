// What the example programs share: reading tensors that Python saved, and reporting errors.
#pragma once

#include <torch/csrc/jit/serialization/pickle.h>

#include <cstdlib>
#include <exception>
#include <fstream>
#include <iostream>
#include <iterator>
#include <stdexcept>
#include <string>
#include <vector>

namespace examples {

// Reads a file written by `torch.save((tensor, ...), path)`.
inline std::vector<at::Tensor> load_tensors(const std::string& path, at::Device device) {
  std::ifstream file(path, std::ios::binary);
  if (!file) {
    throw std::runtime_error("cannot open " + path);
  }
  const std::vector<char> bytes(std::istreambuf_iterator<char>(file), {});
  const c10::IValue saved = torch::jit::pickle_load(bytes);
  if (!saved.isTuple() || saved.toTupleRef().size() == 0) {
    throw std::runtime_error(path + " does not hold a tuple of tensors");
  }
  std::vector<at::Tensor> tensors;
  for (const c10::IValue& element : saved.toTupleRef().elements()) {
    tensors.push_back(element.toTensor().to(device));
  }
  return tensors;
}

// Calls `body`, and returns the program's exit status.
template <class Body>
int report_errors(const Body& body) {
  try {
    body();
    return EXIT_SUCCESS;
  } catch (const c10::Error& error) {
    std::cerr << "error: " << error.what_without_backtrace() << '\n';
  } catch (const std::exception& error) {
    std::cerr << "error: " << error.what() << '\n';
  }
  return EXIT_FAILURE;
}

}  // namespace examples
