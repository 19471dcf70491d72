// From the parts' sums to forward's results. See Note [Tiles of positions].
//
// These are written for a `Group` of threads, which has `lane()`, `size()` and `total(values)`.
#pragma once

#include "ops/families/segmentation/dice.h"

namespace lossops::segmentation {

template <class Real>
struct PartSums {
  Real intersection;
  Real predicted;
  int32_t labelled;
};

template <class Real>
struct Parts {
  int count;             // Each image has this many.
  PartSums<Real>* sums;  // This is [images, count, classes].
  double* losses;        // This is [images, count], with sums of the weighted cross-entropies.
};

// Writes the sums at `index` of [images, classes], if there is such an index.
template <class Real, class Group>
LOSSOPS_INLINE void add_parts(const Images<Real>& images, const Parts<Real>& parts,
                              const ClassSums<Real>& out, int64_t index, const Group& group) {
  const int classes = images.classes();
  const bool exists = index < images.count * classes;
  const int64_t first = index / classes * parts.count * classes + index % classes;
  Array<double, 3> sums{};
  for (int part = group.lane(); exists && part < parts.count; part += group.size()) {
    const PartSums<Real> own = parts.sums[first + int64_t{part} * classes];
    sums = {sums[0] + own.intersection, sums[1] + own.predicted, sums[2] + own.labelled};
  }
  sums = group.total(sums);
  if (exists && group.lane() == 0) {
    out.intersection[index] = static_cast<Real>(sums[0]);
    out.predicted[index] = static_cast<Real>(sums[1]);
    out.labelled[index] = static_cast<int64_t>(sums[2]);
  }
}

// Returns the lane's share of the Dice loss, and writes its derivatives.
template <class Real, class Group>
LOSSOPS_INLINE double dice_share(const Images<Real>& images, const Results<Real>& results,
                                 const Group& group) {
  const DiceOptions& options = results.options;
  const int classes = images.classes();
  const int64_t terms = options.joins_images ? classes : images.count * classes;
  const int64_t counted = terms / classes * (classes - options.first_class);
  double sum = 0;
  for (int64_t term = group.lane(); term < terms; term += group.size()) {
    Array<double, 3> sums{};
    for (int64_t i = term; i < images.count * classes; i += terms) {
      sums = {sums[0] + results.sums.intersection[i], sums[1] + results.sums.predicted[i],
              sums[2] + static_cast<double>(results.sums.labelled[i])};
    }
    const Dice<double> dice(options, sums[0], sums[1], sums[2]);
    const double share = term % classes < options.first_class ? 0 : 1;
    sum += mul_no_nan(share, dice.loss());
    if (results.dice_grads != nullptr) {
      const Array<double, 2> derivatives = dice.derivatives();
      for (int i = 0; i < 2; ++i) {
        results.dice_grads[term][i] =
            static_cast<Real>(mul_no_nan(share, derivatives[i]) / static_cast<double>(counted));
      }
    }
  }
  return sum / static_cast<double>(counted);
}

// Writes the scalar results, once the class sums are there.
template <class Memory, class Real, class Group>
LOSSOPS_INLINE void write_totals(const Images<Real>& images, const Parts<Real>& parts,
                                 const Results<Real>& results, const Group& group) {
  double losses = 0;
  for (int64_t part = group.lane(); part < images.count * parts.count; part += group.size()) {
    losses += parts.losses[part];
  }
  double weights = 0;
  for (int64_t i = group.lane(); i < images.count * images.classes(); i += group.size()) {
    weights += mul_no_nan<double>(static_cast<double>(results.sums.labelled[i]),
                                  images.weight_of(static_cast<int>(i % images.classes())));
  }
  const bool has_dice = results.dice != nullptr || results.dice_grads != nullptr;
  const Array<double, 3> totals = group.total(
      Array<double, 3>{losses, weights, has_dice ? dice_share(images, results, group) : 0});
  if (group.lane() == 0) {
    write_total<Memory>(results.cross_entropy, totals[0], totals[1] == 0 ? 1 : totals[1]);
    if (results.dice != nullptr) {
      *results.dice = static_cast<Real>(totals[2]);
    }
  }
}

}  // namespace lossops::segmentation
