// The running result of an argmax.
#pragma once

#include "ops/math/basics.h"

namespace lossops {

template <class Real>
inline constexpr Real kInfinity = std::numeric_limits<Real>::infinity();

inline constexpr int kNone = std::numeric_limits<int>::max();

// An index, and a number that ranks it. The least of several is the best by negated values.
template <class Real>
struct Candidate {
  Real value;
  int index;

  static LOSSOPS_INLINE Candidate none() { return {-kInfinity<Real>, kNone}; }

  [[nodiscard]] LOSSOPS_INLINE bool exists() const { return index != kNone; }

  // Ties go to the lowest index.
  [[nodiscard]] LOSSOPS_INLINE bool beats(const Candidate& other) const {
    return value > other.value || (value == other.value && index < other.index);
  }

  LOSSOPS_INLINE void consider(const Candidate& other) {
    if (other.beats(*this)) {
      *this = other;
    }
  }

  // This does the same with fewer comparisons, where indices only rise.
  LOSSOPS_INLINE void consider_later(const Candidate& other) {
    if (other.value > value || !exists()) {
      *this = other;
    }
  }
};

}  // namespace lossops
