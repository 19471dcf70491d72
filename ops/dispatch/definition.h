// What an operator tells the shared glue, which gives it every dispatch key and autograd.
#pragma once

#include <torch/library.h>

#include <array>
#include <concepts>
#include <optional>
#include <vector>

#include "ops/dispatch/call.h"
#include "ops/dispatch/mistakes.h"
#include "ops/dispatch/workspace.h"
#include "ops/kernel/args.h"

namespace lossops {

// Bit i stands for argument i.
using ArgumentSet = uint32_t;
inline constexpr ArgumentSet kEveryArgument = ~0U;

constexpr ArgumentSet set_of(std::same_as<TensorArg> auto... arguments) {
  return ((1U << arguments) | ... | 0U);
}

constexpr bool contains(ArgumentSet set, int argument) { return (set >> argument & 1U) != 0; }

inline constexpr int kMaxStats = 8;

// A tensor that is yet to be allocated.
struct Buffer {
  Shape shape;
  at::ScalarType type;
  // If this names an argument of that shape, the buffer follows its order in memory.
  std::optional<TensorArg> like{};
};

struct Output : Buffer {
  bool reduced = false;        // It is the sum or the mean of losses.
  bool differentiable = true;  // An output that is not floating never is.
};

// Forward saves a stat only if one of the gradients that it `serves` is wanted.
struct Stat : Buffer {
  ArgumentSet serves = kEveryArgument;
};

// What a checked call will do. It depends on no tensor's values or strides.
struct Plan {
  at::Device device = at::kCPU;
  Buffer losses{};  // This describes the unreduced loss.
  // If this is left empty, the only output is `loss_output()`.
  c10::SmallVector<Output, 1> outputs;

  Reduction reduction = Reduction::mean;
  // The known divisor is the number of losses, unless there is a normalizer.
  Mean mean = Mean::known;
  std::optional<TensorArg> normalizer;  // This argument replaces the divisor.

  c10::SmallVector<Stat, 1> stats;  // Backward must also work without these.

  bool fused = true;     // This is false for the rare calls that only the composite serves.
  bool one_pass = true;  // The kernels can give the loss and its gradients together.

  [[nodiscard]] Output loss_output() const {
    return reduction == Reduction::none ? Output{losses} : Output{{{}, losses.type}, true};
  }

  [[nodiscard]] bool finds_divisor() const {
    return reduction == Reduction::mean && needs_weights(mean);
  }
};

enum class Mode : uint8_t {
  forward,   // The kernels write the outputs and the stats.
  backward,  // They write the gradients.
  one_pass,  // They write the outputs, and the gradients for a grad_output of `expected_grad`.
  confirm,   // They write those gradients again if another grad_output has come.
};

// One run of an operator's kernels.
struct Invocation {
  const Call& call;
  const Plan& plan;
  Mode mode;
  ArgumentSet wanted;  // These gradients are asked for now or, in forward, may be later.
  double expected_grad = 1;

  c10::ArrayRef<Tensor> outputs{};
  // These are the outputs' gradients. That of an output that was not used is undefined.
  c10::ArrayRef<Tensor> grad_outputs{};
  // The kernels write those that are defined. They are indexed by argument.
  std::array<Tensor, kMaxArguments> grads{};

  // Forward writes these for backward. Each is undefined if it is not saved.
  Tensor divisor{};
  std::array<Tensor, kMaxStats> stats{};

  mutable Workspace workspace{plan.device};

  [[nodiscard]] bool is_forward() const { return mode == Mode::forward || mode == Mode::one_pass; }
};

struct Definition {
  // The glue itself serves the arguments `reduction`, `normalizer` and `expected_grad`.
  Schema schema;

  // These decide the result's type, and get gradients from the kernels. An operator with none has
  // no gradient, and needs only `plan` and `run`.
  ArgumentSet predictions = 0;
  // These get gradients from the kernels too, but decide no type: soft targets, or a learned scale.
  ArgumentSet also_fused = 0;
  ArgumentSet differentiable = 0;  // These get gradients from the composite.
  ArgumentSet autocast = 0;        // Autocast rounds these to half, as it does those of F.linear.

  // Checks what is particular to a loss whose family supplies the next three functions.
  void (*check)(const Call& call) = nullptr;

  // Checks the arguments, and completes a plan that already has its device, type and reduction.
  void (*plan)(const Call& call, Plan& plan);

  // Autocast is off while this and the composite run.
  void (*run)(const Invocation& invocation);

  // Computes the same outputs from ATen operators, for second derivatives, forward mode, vmap, rare
  // gradients and devices that have no kernels.
  std::vector<Tensor> (*composite)(const Call& call, const Plan& plan) = nullptr;

  MistakeChecks mistakes{};
  bool takes_host_scalars = false;  // See Call::device.

  [[nodiscard]] constexpr ArgumentSet fused_grads() const { return predictions | also_fused; }
  [[nodiscard]] constexpr ArgumentSet all_grads() const { return fused_grads() | differentiable; }
};

// Defines `lossops::<name>` and any private forward and backward operators. `definition` is static.
void define_operator(torch::Library& library, const Definition& definition);

}  // namespace lossops
