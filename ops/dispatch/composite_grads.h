// Gradients from a loss's composite, for all that the kernels do not compute.
#pragma once

#include "ops/dispatch/operator.h"

namespace lossops {

// The gradients of the `output_mask` arguments. An output that was not used has an undefined
// `grad_outputs`.
Tensors composite_grads(const Operator& op, c10::ArrayRef<c10::IValue> arguments,
                        const Tensors& grad_outputs, ArgumentSet output_mask);

// The same one order higher: `grad_outputs` are the gradients of the gradients of the arguments
// `first`. `values` are the arguments and then the outputs' gradients, and `output_mask` may name
// any of them.
Tensors second_composite_grads(const Operator& op, c10::ArrayRef<c10::IValue> values,
                               ArgumentSet first, const Tensors& grad_outputs,
                               ArgumentSet output_mask);

}  // namespace lossops
