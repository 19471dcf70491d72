// An operator that has no gradient, such as one that draws targets or decodes predictions.
#pragma once

#include "ops/dispatch/loss.h"

namespace lossops {

struct NoGradOp {
  Schema schema;

  // Checks the arguments, and says what the outputs are.
  std::vector<Buffer> (*plan)(const Call& call);

  // The outputs are contiguous.
  void (*run)(const Call& call, c10::ArrayRef<Tensor> outputs);

  MistakeChecks mistakes{};
};

// Defines `lossops::<name>`. `op` is static.
void define_no_grad_op(torch::Library& library, const NoGradOp& op);

}  // namespace lossops
