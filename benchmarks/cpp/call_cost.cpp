// The cost of a call from C++ on small inputs, host included, beside ATen's own losses.
#include <ATen/ATen.h>
#include <benchmark/benchmark.h>
#include <lossops/functional.h>
#include <torch/csrc/autograd/autograd.h>
#include <torch/cuda.h>

#include <functional>
#include <string>
#include <vector>

namespace {

struct Case {
  std::string name;
  std::vector<at::Tensor> predictions;
  std::function<at::Tensor()> loss;
};

std::vector<Case> cases(at::Device device) {
  const auto data = [&](at::IntArrayRef shape) { return at::rand(shape, device); };
  const auto leaf = [&](at::IntArrayRef shape) { return data(shape).requires_grad_(); };
  const auto a = leaf({32, 128}), p = leaf({32, 128}), n = leaf({32, 128});
  const auto x = leaf({1024}), y = leaf({1024}), signs = (data({1024}) - 0.5).sign();
  const auto logits = leaf({256, 1000}), labels = (data({256}) * 999).to(at::kLong);
  const auto hm = leaf({1, 3, 32, 32}), wh = leaf({1, 2, 32, 32}), reg = leaf({1, 2, 32, 32});
  const auto gt_hm = (data(hm.sizes()) * 1.01).clamp_max(1), gt = data(wh.sizes());
  const auto mask = (gt_hm == 1).any(1);
  return {
      {"triplet/lossops", {a, p, n}, [=] { return lossops::triplet_margin_loss(a, p, n); }},
      {"triplet/aten", {a, p, n}, [=] { return at::triplet_margin_loss(a, p, n); }},
      {"ranking/lossops", {x, y}, [=] { return lossops::margin_ranking_loss(x, y, signs); }},
      {"ranking/aten", {x, y}, [=] { return at::margin_ranking_loss(x, y, signs); }},
      {"hinge/lossops", {x}, [=] { return lossops::hinge_embedding_loss(x, signs); }},
      {"hinge/aten", {x}, [=] { return at::hinge_embedding_loss(x, signs); }},
      {"poly/lossops", {logits}, [=] { return lossops::poly_loss(logits, labels); }},
      {"cross_entropy/aten", {logits}, [=] { return at::cross_entropy_loss(logits, labels); }},
      {"centernet/lossops",
       {hm, wh, reg},
       [=] { return lossops::centernet_loss(hm, gt_hm, wh, gt, reg, gt, mask); }},
      {"sum/aten", {x}, [=] { return x.sum(); }},
      {"mse/aten", {x}, [=] { return at::mse_loss(x, signs); }},
  };
}

void run(benchmark::State& state, const Case& row, bool backward) {
  const at::AutoGradMode mode(backward);
  const auto upstream = at::ones_like(row.loss());
  benchmark::IterationCount left = state.max_iterations;
  for (auto _ : state) {
    const auto loss = row.loss();
    if (backward) torch::autograd::grad({loss}, row.predictions, {upstream});
    // Work still queued on the device belongs to the time.
    if (--left == 0 && loss.is_cuda()) torch::cuda::synchronize();
  }
}

}  // namespace

int main(int argc, char** argv) {
  benchmark::Initialize(&argc, argv);
  if (benchmark::ReportUnrecognizedArguments(argc, argv)) return 1;
  std::vector<at::Device> devices{at::kCPU};
  if (torch::cuda::is_available()) devices.emplace_back(at::kCUDA);
  for (const auto& device : devices) {
    for (const auto& row : cases(device)) {
      for (const bool backward : {false, true}) {
        const auto name = device.str() + "/" + row.name + (backward ? "/step" : "/forward");
        benchmark::RegisterBenchmark(name.c_str(), run, row, backward)
            ->Unit(benchmark::kMicrosecond)
            ->UseRealTime();
      }
    }
  }
  benchmark::RunSpecifiedBenchmarks();
  // The registered cases hold CUDA tensors, which must go before the driver does.
  benchmark::ClearRegisteredBenchmarks();
  benchmark::Shutdown();
}
