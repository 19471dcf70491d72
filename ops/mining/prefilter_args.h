// Hard mining at the speed of tensor cores, with the results of exact distances. It is for CUDA and
// float only.
//
// Note [The prefilter]
// Points are centred, rounded to bfloat16 and multiplied. The rounded points' distance is then
// known but for the error of a float32 sum, and the real points' differs from it by no more than
// each was moved. That bounds how far a positive and how near a negative can be, first for a whole
// segment of references and then for each of them. Only those whose bound beats the best so far are
// measured, which is one or two for most anchors. An anchor that needs many, or meets a number that
// is not finite, is left to the exact kernels.
#pragma once

#include "ops/kernel/candidate.h"
#include "ops/mining/args.h"

namespace lossops::mining {

inline constexpr int kSegment = 64;  // A segment has this many neighbouring references.

// Up to these sizes, a bank is scored while it is rounded. See cuda/few_anchors.cuh.
inline constexpr int kMaxFewAnchors = 128;
inline constexpr int kMaxFewAnchorsWidth = 256;

// What bounds the distances of a rounded point. A segment has the largest of its references'.
struct alignas(8) Magnitudes {
  float sq_norm;
  float error_bound;  // The rounded point is at most this far from the real one.
};

struct RoundedSet {
  Matrix points;  // These are bfloat16, and padded both ways, which cuBLAS's best kernels need.
  Magnitudes* magnitudes = nullptr;
};

// A reference's score is its rounded squared distance from an anchor, less that one's squared norm.
LOSSOPS_INLINE float score_of(float sq_norm, float product) {
  return std::fma(-2.0F, product, sq_norm);
}

// A segment's highest score of a positive, and highest negated score of a negative. Each is -inf if
// there is none. It may be too high, as that only costs a closer look. So kernels let the anchor
// count as its own positive, and the padding as more of the last reference.
struct alignas(8) BestScores : Array<float, 2> {
  static LOSSOPS_INLINE BestScores none() { return {{-kInfinity<float>, -kInfinity<float>}}; }

  LOSSOPS_INLINE void consider(float score, bool is_positive) {
    items[0] = is_positive ? fmaxf(items[0], score) : items[0];
    items[1] = is_positive ? items[1] : fmaxf(items[1], -score);
  }
};

// A tile with all that the prefilter knows of it. Its `sq_dists` hold the products, if those are
// stored.
struct ScoredTile {
  Tile<float> tile;
  RoundedSet anchors{};
  RoundedSet references{};
  Magnitudes* of_segments = nullptr;
  BestScores* best_scores = nullptr;  // The shape is [the tile's rows, segments].
  int segments = 0;
};

struct PrefilterKernels {
  // Returns whether the prefilter beats the exact kernels on this many squared differences.
  static bool pays_for(double multiplications);

  static void round_points(const PointSet& point_set, const Matrix& centre, const RoundedSet& out);
  static void bound_segments(const ScoredTile& scored);

  // Each of these fills `best_scores`. The second makes the products itself and stores none. It
  // exists only where the linear losses have their tuned path.
  static void score_products(const ScoredTile& scored);
  static void multiply_and_score(const ScoredTile& scored);
  // This fills `best_scores` for all anchors while it rounds the references.
  static void round_and_score(const ScoredTile& scored, const Matrix& centre);

  // Mines each row of the tile, or marks it as pending.
  static void mine(const ScoredTile& scored);
};

}  // namespace lossops::mining
