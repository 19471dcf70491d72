// Trains a saved model with no Python in the process. Linking lossops::lossops is all it takes for
// the model to find its operators: nothing here names one.
#include <lossops/compiled_step.h>
#include <torch/optim/adam.h>
#include <torch/script.h>

#include <algorithm>
#include <cstdint>
#include <iostream>
#include <sstream>
#include <stdexcept>
#include <string>
#include <vector>

#include "program.h"

namespace {

constexpr const char* kUsage =
    "usage: lossops_train MODEL DATA OUTPUT STEPS BATCH_SIZE LEARNING_RATE DEVICE\n"
    "  MODEL   a TorchScript module whose forward takes a batch and returns the loss,\n"
    "          or a .pt2 package from lossops.aoti.compile_step\n"
    "  DATA    a tuple of tensors from torch.save; a batch takes the same rows of each\n"
    "  OUTPUT  where the trained module is saved, or for a package its weights\n";

struct Schedule {
  int64_t steps;
  int64_t batch_size;
  double learning_rate;
};

template <class Number>
Number parse_positive(const std::string& name, const std::string& text) {
  std::istringstream stream(text);
  Number number{};
  if (!(stream >> number) || !stream.eof() || number <= 0) {
    throw std::invalid_argument(name + " must be a positive number, not '" + text + "'");
  }
  return number;
}

// This gives a TorchScript module the interface of lossops::CompiledStep.
class ScriptedStep {
 public:
  ScriptedStep(const std::string& path, at::Device device)
      : module_(torch::jit::load(path, device)) {
    module_.train();
  }

  [[nodiscard]] std::vector<at::Tensor> parameters() const {
    std::vector<at::Tensor> parameters;
    for (const at::Tensor& parameter : module_.parameters()) {
      parameters.push_back(parameter);
    }
    return parameters;
  }

  at::Tensor operator()(const std::vector<at::Tensor>& batch) {
    at::Tensor loss = module_.forward({batch.begin(), batch.end()}).toTensor();
    loss.backward();
    return loss;
  }

  void save(const std::string& path) const { module_.save(path); }

 private:
  torch::jit::Module module_;
};

std::vector<at::Tensor> draw_batch(const std::vector<at::Tensor>& data, int64_t size) {
  const at::Tensor rows = at::randint(data[0].size(0), {size}, data[0].options().dtype(at::kLong));
  std::vector<at::Tensor> batch;
  batch.reserve(data.size());
  for (const at::Tensor& tensor : data) {
    batch.push_back(tensor.index_select(0, rows));
  }
  return batch;
}

// Falls in a straight line to zero, after a short rise: a fresh Adam takes full-sized first steps,
// which would undo earlier training.
double learning_rate_at(int64_t step, const Schedule& schedule) {
  const double progress = static_cast<double>(step) / static_cast<double>(schedule.steps);
  const double warm_up = std::min(1.0, static_cast<double>(step + 1) / 20);
  return schedule.learning_rate * warm_up * (1 - progress);
}

template <class Step>
void train(Step model, const std::string& data_path, const std::string& output_path,
           const Schedule& schedule, at::Device device) {
  const std::vector<at::Tensor> data = examples::load_tensors(data_path, device);
  torch::optim::Adam optimizer(model.parameters());
  for (int64_t step = 0; step < schedule.steps; ++step) {
    optimizer.param_groups()[0].options().set_lr(learning_rate_at(step, schedule));
    optimizer.zero_grad();
    const at::Tensor loss = model(draw_batch(data, schedule.batch_size));
    optimizer.step();
    std::cout << "step " << step + 1 << " loss " << loss.item<double>() << '\n' << std::flush;
  }
  model.save(output_path);
}

}  // namespace

int main(int argc, char** argv) {
  if (argc != 8) {
    std::cerr << kUsage;
    return 2;
  }
  return examples::report_errors([&] {
    const Schedule schedule{.steps = parse_positive<int64_t>("STEPS", argv[4]),
                            .batch_size = parse_positive<int64_t>("BATCH_SIZE", argv[5]),
                            .learning_rate = parse_positive<double>("LEARNING_RATE", argv[6])};
    const at::Device device{std::string(argv[7])};
    at::manual_seed(0);
    if (const std::string model = argv[1]; model.ends_with(".pt2")) {
      train(lossops::CompiledStep(model, device), argv[2], argv[3], schedule, device);
    } else {
      train(ScriptedStep(model, device), argv[2], argv[3], schedule, device);
    }
  });
}
