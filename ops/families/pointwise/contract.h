// The contract between the pointwise kernels and a loss's formula.
#pragma once

#include "ops/families/rows/contract.h"
#include "ops/kernel/args.h"
#include "ops/math/formula.h"

namespace lossops {

struct PointwiseFormula {
  // If set, the first derivative is nearly always -1, 0 or 1, and a second is its negative. Forward
  // then saves it in a byte, and backward reads that in place of the inputs.
  static constexpr bool kUnitDerivatives = false;

  // If set, the mean divides by the sum of the formula's `weight(inputs...)`, and not by a count.
  // Such a formula needs its own launch, as in detection/shared/heatmap_loss.h. This is a flag
  // because nvcc makes a concept false if it takes the address of a device function.
  static constexpr bool kHasWeight = false;

  // An input that is left out reads as this.
  static constexpr float kIfAbsent[kMaxInputs] = {};

  // If set, this input holds 1 or -1, and may be a bool.
  static constexpr int kSignInput = -1;

  // If set, the formula is often given all pairs of its first two inputs, as [N, 1] and [1, M].
  static constexpr bool kServesPairs = false;

  // If set, half types get vectorized kernels too, which costs build time.
  static constexpr bool kSpecializeDtypes = true;
};

// A formula takes kInputs values, and gives the derivatives by the first kGrads of them.
template <class Formula>
concept IsPointwiseFormula = std::derived_from<Formula, PointwiseFormula> && requires {
  requires Formula::kInputs <= kMaxInputs;
  requires Formula::kGrads <= kMaxGrads;
  requires HasValueAndDerivatives<Formula, Formula::kInputs, Formula::kGrads>;
};

template <class Formula, class V>
LOSSOPS_INLINE V value_at(const Formula& formula, const Array<V, Formula::kInputs>& inputs) {
  return apply([&](const auto&... x) LOSSOPS_INLINE_LAMBDA { return formula.value(x...); }, inputs);
}

template <class Formula, class V>
LOSSOPS_INLINE Array<V, Formula::kGrads> derivatives_at(const Formula& formula,
                                                        const Array<V, Formula::kInputs>& inputs) {
  return apply([&](const auto&... x) LOSSOPS_INLINE_LAMBDA { return formula.derivatives(x...); },
               inputs);
}

template <class Formula, class V>
LOSSOPS_INLINE V weight_at(const Formula& formula, const Array<V, Formula::kInputs>& inputs) {
  return apply([&](const auto&... x) LOSSOPS_INLINE_LAMBDA { return formula.weight(x...); },
               inputs);
}

// This byte stands for any other derivative, which backward computes again.
inline constexpr int kNotEncoded = 127;

template <class V>
LOSSOPS_INLINE V encode_derivative(V derivative) {
  return select(derivative == V(0) || abs(derivative) == V(1), derivative, V(kNotEncoded));
}

template <int kGrads, class V>
LOSSOPS_INLINE Array<V, kGrads> decode_derivatives(V stat) {
  if constexpr (kGrads == 1) {
    return {stat};
  } else {
    return {stat, -stat};
  }
}

template <class Formula>
struct BoundFormula {
  Formula formula;
  KernelArgs args;
};

// cpu/pointwise.h and cuda/pointwise.cuh define this, and each loss instantiates it.
template <Backend kBackendTag, class Formula>
struct PointwiseKernels {
  static void run(const KernelFlags& flags, const BoundFormula<Formula>& bound);
};

// The gradient of a broadcast input: its derivatives are summed along a row, and never stored one
// by one. grad_output comes as one more input.
template <class Formula>
struct DerivativeSum : PlainSum {
  static constexpr int kInputs = Formula::kInputs + 1;
  static constexpr bool kScalesLosses = true;
  static constexpr bool kServesPairs = Formula::kServesPairs;

  Formula formula;
  int input;

  template <class V>
  LOSSOPS_INLINE void add(State<V, DerivativeSum>& state, const Array<V, kInputs>& x) const {
    Array<V, Formula::kInputs> inputs;
    LOSSOPS_UNROLL
    for (int i = 0; i < Formula::kInputs; ++i) {
      inputs[i] = x[i];
    }
    const auto derivatives = derivatives_at(formula, inputs);
    V derivative = derivatives[0];
    if constexpr (!Formula::kUnitDerivatives) {
      LOSSOPS_UNROLL
      for (int i = 1; i < Formula::kGrads; ++i) {
        // The candidate is read first, or nvcc would index the derivatives in local memory.
        const V candidate = derivatives[i];
        derivative = i == input ? candidate : derivative;
      }
    }
    state.sums[0] = fma_no_nan(derivative, x[Formula::kInputs], state.sums[0]);
  }

  // Where the second derivative is the first's negative, the sign can wait until here.
  template <class V>
  LOSSOPS_INLINE RowResult<V, 0> finish(const State<V, DerivativeSum>& state,
                                        const RowTarget<V>& /*target*/) const {
    return {Formula::kUnitDerivatives && input == 1 ? -state.sums[0] : state.sums[0], {}};
  }
};

}  // namespace lossops
