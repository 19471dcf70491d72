// The loss from ATen operators. No shape depends on a value, so that it can be traced and mapped.
// It takes memory for each pair and, only for a soft "all", for each triplet.
#pragma once

#include <ATen/ops/arange.h>
#include <ATen/ops/cdist.h>
#include <ATen/ops/linalg_vector_norm.h>
#include <ATen/ops/searchsorted.h>
#include <ATen/ops/where.h>

#include <limits>

#include "ops/dispatch/composite.h"
#include "ops/mining/options.h"

namespace lossops::mining {

class Composite {
 public:
  Composite(const Call& call, const Plan& plan) : options_(call), type_(plan.losses.type) {
    const bool own = !options_.has_references;
    // Derivatives come from a matrix product, which in float32 would cancel and obey TF32.
    const at::ScalarType wide = widest_type(plan);
    anchors_ = call.tensor(kEmbeddings).to(wide);
    references_ = own ? anchors_ : call.tensor(kRefEmbeddings).to(wide);

    const Tensor labels = call.tensor(kLabels).to(at::kLong);
    const Tensor ref_labels = own ? labels : call.tensor(kRefLabels).to(at::kLong);
    positive_ = labels.unsqueeze(1).eq(ref_labels);
    negative_ = positive_.logical_not();
    if (options_.offset >= 0) {
      const auto indices = [](const Tensor& of) {
        return at::arange(of.sym_size(0), of.options());
      };
      const Tensor self_indices = indices(labels).add(options_.offset).unsqueeze(1);
      positive_ = positive_.logical_and(self_indices.ne(indices(ref_labels)));
    }
    valid_ = positive_.any(1, true).logical_and(negative_.any(1, true));
    positive_ = positive_.logical_and(valid_);
    negative_ = negative_.logical_and(valid_);
  }

  [[nodiscard]] Tensor loss() const {
    if (known_equal(anchors_.sym_size(0), 0) || known_equal(references_.sym_size(0), 0)) {
      return anchors_.narrow(0, 0, 0).sum().add(references_.narrow(0, 0, 0).sum()).to(type_);
    }
    const Tensor distances = this->distances();
    const auto among = [](const Tensor& role, const Tensor& holds) {
      return role.logical_and(holds).any(1);
    };
    Tensor undefined = among(positive_.logical_or(negative_), distances.isnan());
    Tensor mean;
    if (options_.mining == Mining::hard) {
      mean = hard(distances);
    } else if (options_.mining == Mining::semihard) {
      mean = semihard(distances);
    } else {
      mean = options_.cost.soft ? all_soft(distances) : all_hinges(distances);
      const Tensor infinite = distances.isinf();
      undefined =
          undefined.logical_or(among(positive_, infinite).logical_and(among(negative_, infinite)));
    }
    return mean.mul(at::where(undefined.any(), kNotANumber, 1.0)).to(type_);
  }

 private:
  static constexpr double kFar = std::numeric_limits<double>::infinity();
  static constexpr double kNotANumber = std::numeric_limits<double>::quiet_NaN();

  // Values come from differences, which autograd does not see. See Note [Differences, not
  // products].
  [[nodiscard]] Tensor sq_dists(const Tensor& left, const Tensor& right) const {
    constexpr int64_t kNoMatrixProduct = 2;
    const Tensor exact = at::cdist(left.detach(), right.detach(), 2, kNoMatrixProduct).square();
    const auto finite = [](const Tensor& x) { return at::where(x.isfinite(), x, 0); };
    const Tensor centre = finite(right.detach().select(0, 0));
    const Tensor x = finite(left).sub(centre);
    const Tensor y = finite(right).sub(centre);
    const Tensor expanded = x.square().sum(1, true).add(y.square().sum(1)).sub(x.mm(y.t()), 2);
    // The values are rounded as the kernels' are, which also undoes the error of cdist's root.
    return exact.to(type_).to(exact.scalar_type()).add(expanded.sub(expanded.detach()));
  }

  [[nodiscard]] Tensor distances() const {
    if (options_.distance == Distance::cosine) {
      const auto [left, left_is_zero] = units(anchors_);
      const auto [right, right_is_zero] = units(references_);
      const Tensor sq_dist = sq_dists(left, right);
      const Tensor has_zero = left_is_zero.logical_or(right_is_zero.t());
      return sq_dist.masked_fill(has_zero.logical_and(sq_dist.isfinite()), kOrthogonal).div(2);
    }
    Tensor sq_dist = sq_dists(anchors_, references_);
    if (options_.distance == Distance::squared) {
      return sq_dist;
    }
    // At 0 and at infinity autograd would find NaNs, so there the root is a constant.
    const Tensor smooth = sq_dist.gt(0).logical_and(sq_dist.isfinite());
    return at::where(smooth, at::where(smooth, sq_dist, 1).sqrt(), sq_dist.detach());
  }

  // Returns the unit vectors, and which rows are zero. Those, and rows that are not finite, are
  // constants.
  static std::pair<Tensor, Tensor> units(const Tensor& rows) {
    const Tensor length = at::linalg_vector_norm(rows.detach(), 2, 1, /*keepdim=*/true);
    const Tensor smooth = length.gt(0).logical_and(length.isfinite());
    const Tensor safe = at::where(smooth, rows, 1);
    const Tensor unit = safe.div(safe.square().sum(1, true).sqrt());
    return {at::where(smooth, unit, length.mul(0)), length.eq(0)};
  }

  static Tensor mean_of(const Tensor& sum, const Tensor& counts) {
    return sum.div(counts.sum().clamp_min(1));
  }

  [[nodiscard]] Tensor mean_cost(const Tensor& counts, const Tensor& to_positive,
                                 const Tensor& to_negative) const {
    const Cost& cost = options_.cost;
    const Tensor excess = cost.excess(Expr(to_positive), Expr(to_negative)).tensor();
    const Tensor costs = cost.value_and_derivative(Expr(at::where(counts, excess, 0)))[0].tensor();
    return mean_of(at::where(counts, costs, 0).sum(), counts);
  }

  // Unlike amax, this gives a tie's whole gradient to the lowest index.
  static Tensor largest(const Tensor& role, const Tensor& values) {
    const Tensor masked = at::where(role, values, -kFar);
    return masked.gather(1, masked.detach().argmax(1, true));
  }

  static Tensor sorted(const Tensor& role, const Tensor& values, double otherwise) {
    return std::get<0>(at::where(role, values, otherwise).sort(/*stable=*/true, 1, false));
  }

  // Counts each row's sorted values that lie below each limit or, with `or_equal`, not above it.
  static Tensor below(const Tensor& sorted, const Tensor& limits, bool or_equal) {
    return at::searchsorted(sorted.detach().contiguous(), limits.detach().contiguous(),
                            /*out_int32=*/false, or_equal);
  }

  [[nodiscard]] Tensor hard(const Tensor& distances) const {
    return mean_cost(valid_, largest(positive_, distances), -largest(negative_, -distances));
  }

  [[nodiscard]] Tensor semihard(const Tensor& distances) const {
    const Tensor negatives = sorted(negative_, distances, kFar);
    const Tensor rank = below(negatives, distances, /*or_equal=*/true);
    const Tensor has_farther = rank.lt(negative_.sum(1, true));
    const Tensor farther = negatives.gather(1, at::where(has_farther, rank, 0));
    return mean_cost(positive_, distances,
                     at::where(has_farther, farther, largest(negative_, distances)));
  }

  // This counts the active triplets, as AllHinges does.
  [[nodiscard]] Tensor all_hinges(const Tensor& distances) const {
    const Tensor limits = distances.add(options_.cost.margin.f64);
    const Tensor of_positive =
        below(sorted(negative_, distances, kFar), limits, /*or_equal=*/false).mul(positive_);
    const Tensor of_negative =
        below(sorted(positive_, -limits, kFar), -distances, /*or_equal=*/false).mul(negative_);
    const auto weighted = [](const Tensor& counts, const Tensor& values) {
      return at::where(counts.gt(0), values, 0).mul(counts).sum();
    };
    return mean_of(weighted(of_positive, limits).sub(weighted(of_negative, distances)),
                   of_positive);
  }

  [[nodiscard]] Tensor all_soft(const Tensor& distances) const {
    return mean_cost(positive_.unsqueeze(2).logical_and(negative_.unsqueeze(1)),
                     distances.unsqueeze(2), distances.unsqueeze(1));
  }

  Options options_;
  at::ScalarType type_;
  Tensor anchors_;
  Tensor references_;
  Tensor positive_;  // This and `negative_` are indexed by anchor and reference.
  Tensor negative_;
  // An anchor is valid if it has both. The two masks above are false where it is not.
  Tensor valid_;
};

}  // namespace lossops::mining
