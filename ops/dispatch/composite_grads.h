// Gradients from a loss's composite, for all that the kernels do not compute.
#pragma once

#include "ops/dispatch/operator.h"

namespace lossops {

// The gradients of the `wanted` arguments. An output that was not used has an undefined `upstream`.
Tensors composite_grads(const Operator& op, c10::ArrayRef<c10::IValue> arguments,
                        const Tensors& upstream, ArgumentSet wanted);

// The same one order higher: `upstream` are the gradients of the gradients of the arguments
// `first`. `values` are the arguments and then the outputs' gradients, and `wanted` may name any of
// them.
Tensors second_composite_grads(const Operator& op, c10::ArrayRef<c10::IValue> values,
                               ArgumentSet first, const Tensors& upstream, ArgumentSet wanted);

}  // namespace lossops
