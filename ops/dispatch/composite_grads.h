// Gradients from a loss's composite, for all that the kernels do not compute.
#pragma once

#include "ops/dispatch/operator.h"

namespace lossops {

// Returns the gradients of the arguments in `wanted`. An unused output's gradient is
// undefined.
Tensors composite_grads(const Operator& op, c10::ArrayRef<c10::IValue> arguments,
                        const Tensors& grad_outputs, ArgumentSet wanted);

// Does the same one order higher: `grad_outputs` are the gradients of the gradients of the
// arguments in `first`. `values` are the arguments and then the outputs' gradients, and
// `wanted` may name any of them.
Tensors second_composite_grads(const Operator& op, c10::ArrayRef<c10::IValue> values,
                               ArgumentSet first, const Tensors& grad_outputs, ArgumentSet wanted);

}  // namespace lossops
