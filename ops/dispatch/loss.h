// What a loss tells the shared glue, which gives it every dispatch key and autograd.
#pragma once

#include <torch/library.h>

#include <array>
#include <concepts>
#include <optional>
#include <vector>

#include "ops/dispatch/call.h"
#include "ops/dispatch/mistakes.h"
#include "ops/kernel/args.h"

namespace lossops {

// Bit i stands for argument i.
using ArgumentSet = uint32_t;

constexpr ArgumentSet set_of(std::same_as<TensorArg> auto... arguments) {
  return ((1U << arguments) | ... | 0U);
}

constexpr bool contains(ArgumentSet set, int argument) { return (set >> argument & 1U) != 0; }

// A tensor that is yet to be allocated.
struct Buffer {
  Shape shape;
  at::ScalarType type;
  // If this names an argument of that shape, the buffer follows its order in memory.
  std::optional<TensorArg> like{};
};

// What a checked call will do. It depends on no tensor's values or strides.
struct Plan {
  at::Device device = at::kCPU;
  Buffer losses{};  // This describes the unreduced loss.
  int outputs = 1;

  Reduction reduction = Reduction::mean;
  // The known divisor is the number of losses, unless there is a normalizer.
  Mean mean = Mean::known;
  std::optional<TensorArg> normalizer;  // This argument replaces the divisor.

  // Forward saves these stats for backward, which must also work without them.
  c10::SmallVector<Buffer, 1> stats;

  bool fused = true;     // This is false for the rare calls that only the composite serves.
  bool one_pass = true;  // The kernels can give the loss and its gradients together.

  [[nodiscard]] bool finds_divisor() const {
    return reduction == Reduction::mean && needs_weights(mean);
  }
};

// One run of a loss's kernels: forward, backward, or both at once.
struct Invocation {
  const Call& call;
  const Plan& plan;

  c10::ArrayRef<Tensor> outputs{};  // Forward writes these. Backward has none.
  Tensor divisor{};                 // Forward writes this, if the plan finds a divisor.
  c10::ArrayRef<Tensor> stats{};    // Forward writes these, if a backward will follow.

  c10::ArrayRef<Tensor> grad_outputs{};  // These are the outputs' gradients. Forward has none.
  // The kernels write those that are defined. They are indexed by argument.
  std::array<Tensor, kMaxArguments> grads{};

  // In forward, this is the grad_output to write `grads` for. In backward, it is the one that they
  // were written for.
  std::optional<double> expected_grad{};

  [[nodiscard]] bool is_forward() const { return !outputs.empty(); }
};

struct Loss {
  // The glue itself serves the arguments `reduction`, `normalizer` and `expected_grad`.
  Schema schema;

  ArgumentSet predictions;  // These decide the result's type, and get gradients from the kernels.
  ArgumentSet differentiable = 0;  // These other arguments get gradients from the composite.
  ArgumentSet fused_targets = 0;   // These among them get theirs from kernels too, in backward.

  // Checks what is particular to a loss whose family supplies the next three functions.
  void (*check)(const Call& call) = nullptr;

  // Checks the arguments, and completes a plan that already has its device, type and reduction.
  void (*plan)(const Call& call, Plan& plan);

  void (*run)(const Invocation& invocation);

  // Computes the same loss from ATen operators, for second derivatives, forward mode, vmap, rare
  // gradients and devices that have no kernels.
  std::vector<Tensor> (*composite)(const Call& call, const Plan& plan);

  MistakeChecks mistakes{};
  bool takes_host_scalars = false;  // See Call::device.

  [[nodiscard]] constexpr ArgumentSet fused_grads() const { return predictions | fused_targets; }
};

// Defines `lossops::<name>` and its private forward and backward operators. `loss` is static.
void define_loss(torch::Library& library, const Loss& loss);

}  // namespace lossops
