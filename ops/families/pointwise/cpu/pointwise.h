// The pointwise family on the CPU: forward, backward and both in one pass.
#pragma once

#include "ops/cpu/direct_views.h"
#include "ops/families/pointwise/contract.h"

namespace lossops {
namespace cpu {
inline namespace LOSSOPS_ISA {

template <class Real, class Formula>
class PointwiseLoop {
 public:
  PointwiseLoop(const KernelFlags& flags, const BoundFormula<Formula>& bound)
      : flags_(flags),
        formula_(bound.formula),
        args_(bound.args),
        scale_(flags.gradients ? gradient_scale<Memory, Real>(flags) : 0) {}

  [[nodiscard]] Sums run() const {
    const int64_t elements = args_.rows * args_.cols;
    return sum_tasks(ceil_div(elements, kTaskElements), [&](int64_t task) {
      Sums sums{};
      const int64_t end = min(elements, (task + 1) * kTaskElements);
      for (int64_t next = task * kTaskElements; next < end;) {
        const int64_t column = next % args_.cols;
        const auto columns = static_cast<int>(
            min<int64_t>(kTileVectors * V::kLanes, min(end - next, args_.cols - column)));
        Pointers pointers(args_, next / args_.cols);
        pointers.skip_columns(args_, column);
        run_tile(pointers, {columns, 1, false}, sums);
        next += columns;
      }
      return sums;
    });
  }

 private:
  static constexpr int kInputs = Formula::kInputs;
  static constexpr int kGrads = Formula::kGrads;
  using V = Vec<Real>;
  using Pointers = RowPointers<kInputs, kGrads>;

  void run_tile(const Pointers& pointers, const TileShape& shape, Sums& sums) const {
    if constexpr (kGrads > 0) {
      if (flags_.gradients) {
        return backward(pointers, shape, sums);
      }
    }
    Tiles<Real, 1> loss_buffer;
    const auto losses = loss_buffer.outputs(&args_.losses, {pointers.losses}, shape);
    if constexpr (Formula::kUnitDerivatives) {
      if (args_.stats.data != nullptr) {
        Tiles<Real, 1> stat_buffer;
        const auto stats = stat_buffer.outputs(&args_.stats, {pointers.stats}, shape);
        sum_losses(pointers, shape, sums,
                   [=](const Formula& formula, int vector, const auto& x, V term) {
                     losses.set(vector, {term});
                     stats.set(vector, {encode_derivative(derivatives_at(formula, x)[0])});
                   });
        stat_buffer.flush(&args_.stats, {pointers.stats}, shape);
        return loss_buffer.flush(&args_.losses, {pointers.losses}, shape);
      }
    }
    sum_losses(pointers, shape, sums,
               [=](const Formula& /*formula*/, int vector, const auto& /*x*/, V term) {
                 losses.set(vector, {term});
               });
    loss_buffer.flush(&args_.losses, {pointers.losses}, shape);
  }

  // This is flattened, so that `visit` shares the formula's arithmetic.
  template <class Visit>
  __attribute__((flatten)) void sum_losses(const Pointers& pointers, const TileShape& shape,
                                           Sums& sums, Visit visit) const {
    Tiles<Real, kInputs> buffers;
    const Formula formula = formula_;  // No store can alias this copy.
    V loss(0);
    V weight(0);
    const auto add_all = [&](const auto inputs, auto prefetcher) LOSSOPS_INLINE_LAMBDA {
      const auto term_at = [&](int vector, auto only_existing) LOSSOPS_INLINE_LAMBDA {
        prefetcher.advance();
        const auto x = inputs.get(vector);
        const V term = value_at(formula, x);
        if constexpr (Formula::kHasWeight) {
          weight = weight + only_existing(weight_at(formula, x));
        }
        visit(formula, vector, x, term);
        return only_existing(term);
      };
      const auto all = [](V values) { return values; };
      const int full = shape.columns / V::kLanes;
      int vector = 0;
      if constexpr (Formula::kUnitDerivatives) {
        // Such a formula takes less time than an addition waits for the one before.
        for (; vector + 2 <= full; vector += 2) {
          const V first = term_at(vector, all);
          loss = loss + (first + term_at(vector + 1, all));
        }
      }
      for (; vector < full; ++vector) {
        loss = loss + term_at(vector, all);
      }
      if (full < shape.vectors<Real>()) {
        loss = loss + term_at(full, [&](V values) {
                 return select(V::first(shape.columns % V::kLanes), values, V(0));
               });
      }
    };
    with_pair_views<Formula::kServesPairs>(buffers.load(args_.inputs, pointers.inputs, shape),
                                           {args_.inputs, pointers.inputs, shape}, add_all);
    sums.losses += loss.total().lanes[0];
    sums.weights += weight.total().lanes[0];
  }

  // Calls `visit(vector, derivatives)` with what forward saved, and says whether that was all.
  template <class Visit>
  [[nodiscard]] bool load_derivatives(const Pointers& pointers, const TileShape& shape,
                                      Visit visit) const {
    if constexpr (Formula::kUnitDerivatives) {
      if (args_.stats.data != nullptr) {
        Tiles<Real, 1> buffer;
        const auto stats = buffer.load(&args_.stats, {pointers.stats}, shape);
        V others(0);
        for (int vector = 0; vector < shape.vectors<Real>(); ++vector) {
          const V stat = stats.get(vector)[0];
          others = select(stat == V(kNotEncoded), V(1), others);
          visit(vector, decode_derivatives<kGrads>(stat));
        }
        return others.total().lanes[0] == 0;
      }
    }
    return false;
  }

  void backward(const Pointers& pointers, const TileShape& shape, Sums& sums) const {
    const V scale(scale_);
    Tiles<Real, 1> buffer;
    const TileView<Real> grad_output =
        args_.grad_output.data == nullptr
            ? TileView<Real>{reinterpret_cast<const char*>(&scale), 0}
            : load_tile(args_.grad_output, pointers.grad_output, shape, buffer.vectors[0]);
    Tiles<Real, kGrads> grad_buffers;
    const auto grads = grad_buffers.outputs(args_.grads, pointers.grads, shape);
    const auto write = [=](int vector, Array<V, kGrads> derivatives) {
      LOSSOPS_UNROLL
      for (V& derivative : derivatives.items) {
        derivative = mul_no_nan(derivative, grad_output[vector]);
      }
      grads.set(vector, derivatives);
    };
    if (!load_derivatives(pointers, shape, write)) {
      sum_losses(pointers, shape, sums,
                 [=](const Formula& formula, int vector, const auto& x, V /*term*/) {
                   write(vector, derivatives_at(formula, x));
                 });
    }
    grad_buffers.flush(args_.grads, pointers.grads, shape);
  }

  const KernelFlags& flags_;
  const Formula& formula_;
  const KernelArgs& args_;
  Real scale_;
};

template <class Formula>
Sums run_pointwise(const KernelFlags& flags, const BoundFormula<Formula>& bound) {
  return flags.in_double ? PointwiseLoop<double, Formula>(flags, bound).run()
                         : PointwiseLoop<float, Formula>(flags, bound).run();
}

}  // namespace LOSSOPS_ISA
}  // namespace cpu

template <Backend kBackendTag, class Formula>
void PointwiseKernels<kBackendTag, Formula>::run(const KernelFlags& flags,
                                                 const BoundFormula<Formula>& bound) {
  if (is_done<cpu::Memory>(flags)) {
    return;
  }
  const cpu::Sums sums = cpu::run_pointwise(flags, bound);
  if (flags.reduces) {
    write_total<cpu::Memory>(flags, sums.losses, sums.weights);
  }
}

}  // namespace lossops
