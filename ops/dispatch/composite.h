// How a composite reads its arguments, and reduces its losses.
#pragma once

#include "ops/dispatch/definition.h"
#include "ops/dispatch/expr.h"

namespace lossops {

// Returns an argument in the type of the plan's arithmetic.
Tensor promoted(const Call& call, const Plan& plan, TensorArg argument);

// Does the same for an argument that holds 1 or -1, where a bool's false is -1.
Tensor promoted_signs(const Call& call, const Plan& plan, TensorArg argument);

// Returns float64 on the devices that are known to have it, and elsewhere the plan's type.
at::ScalarType widest_type(const Plan& plan);

// Reduces the losses as the plan says. `weights` are needed only if it finds its divisor.
Tensor reduce(const Call& call, const Plan& plan, const Tensor& losses, const Tensor& weights = {});

}  // namespace lossops
