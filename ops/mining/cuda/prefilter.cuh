// The search of Note [The prefilter]. A warp finds one anchor's positive, or its negative, in a
// part of the references.
#pragma once

#include "ops/mining/cuda/round_points.cuh"
#include "ops/mining/cuda/segment_product.cuh"

namespace lossops::mining {

// A block takes one anchor, as the time of a search varies too much to wait for others. It has
// this many threads for each part. There is one part, unless the anchors are too few to fill the
// GPU.
inline constexpr int kSearchThreads = 2 * kWarp;
inline constexpr int kMinSegmentsInPart = 256;  // A warp has the bounds of this many in flight.
inline constexpr int kShortTry = 16;            // Nearly every search takes less work than this.
// Each part measures references of its own, so with more the slowest of them takes longer.
inline constexpr int kMaxSearchParts = 4;
// With more parts on an SM, the loads of a segment's product would not fit in the registers.
inline constexpr int kSearchPartsPerSm = 12;

template <bool kAlignedF32>
struct PrefilterArgs {
  ScoredTile scored;
  Vec4Matrix<float, kAlignedF32> anchor_points;
  Vec4Matrix<float, kAlignedF32> reference_points;
  // This bounds the error of a score, relative to the sum of its points' squared norms.
  float sum_error;
  int max_work;  // See HardestSearch::run.
  int segments_in_part;
};

// A candidate's value is a positive's distance or a negative's negated distance, or the most that
// this can be. A segment has the index of its first reference. All lanes call `run` together.
template <bool kAlignedF32>
class HardestSearch {
 public:
  LOSSOPS_INLINE HardestSearch(const PrefilterArgs<kAlignedF32>& args, int64_t row, bool positive)
      : args_(args),
        scored_(args.scored),
        row_(row),
        positive_(positive),
        own_(scored_.anchors.magnitudes[anchor()]) {}

  // Returns false if it gives up, after `max_work` segments and measurements.
  LOSSOPS_INLINE bool run(int max_work) {
    work_left_ = max_work;
    // Lane i takes the part's segments i, i + 32 and so on.
    Candidate<float> of_lane = Candidate<float>::none();
    float largest_sq_norm = 0;
    constexpr int kInFlight = 8;
    LOSSOPS_NO_UNROLL
    for (int first = lane(); first < segments(); first += kInFlight * kWarp) {
      Array<Segment, kInFlight> fetched;
      LOSSOPS_UNROLL
      for (int i = 0; i < kInFlight; ++i) {
        const int index = first + i * kWarp;
        fetched[i] = fetch_segment(index < segments() ? index : first);
      }
      LOSSOPS_UNROLL
      for (int i = 0; i < kInFlight; ++i) {
        largest_sq_norm = max(largest_sq_norm, fetched[i].magnitudes.sq_norm);
        of_lane.consider(bound_of(fetched[i]));
      }
    }
    return __all_sync(kEveryLane, is_in_range(own_.sq_norm) && is_in_range(largest_sq_norm)) &&
           visit_best_first<1>({of_lane}, [&](int first) {
             return search_segments(first / kSegment - first_segment());
           });
  }

  // Returns the hardest reference, with its signed squared distance.
  LOSSOPS_INLINE Candidate<float> result() const { return best_; }

  // Takes the result of another part, so that only what beats that is looked at.
  LOSSOPS_INLINE void consider(const Candidate<float>& other) { best_.consider(other); }

 private:
  struct Segment {
    float best_score;
    Magnitudes magnitudes;
    int first;
  };

  static LOSSOPS_INLINE int lane() { return threadIdx.x % kWarp; }
  LOSSOPS_INLINE int64_t anchor() const { return scored_.tile.first + row_; }
  LOSSOPS_INLINE int first_segment() const {
    return threadIdx.x / kSearchThreads * args_.segments_in_part;
  }
  LOSSOPS_INLINE int segments() const {
    return min(args_.segments_in_part, scored_.segments - first_segment());
  }
  LOSSOPS_INLINE float sign() const { return positive_ ? 1 : -1; }
  LOSSOPS_INLINE bool has_products() const { return scored_.tile.sq_dists.data != nullptr; }

  // Calls `visit(index)` for the warp's bounds while one could win. Returns false as soon as
  // `visit` returns false.
  template <int kCount, class Visit>
  LOSSOPS_INLINE bool visit_best_first(Array<Candidate<float>, kCount> bounds, Visit visit) const {
    while (true) {
      Candidate<float> top = Candidate<float>::none();
      LOSSOPS_UNROLL
      for (const Candidate<float>& bound : bounds.items) {
        top.consider(bound);
      }
      top = best_in_warp(top);
      if (!top.beats({copysignf(sqrt(abs(best_.value)), best_.value), best_.index})) {
        return true;
      }
      if (!visit(top.index)) {
        return false;
      }
      LOSSOPS_UNROLL
      for (Candidate<float>& bound : bounds.items) {
        bound = bound.index == top.index ? Candidate<float>::none() : bound;
      }
    }
  }

  // Searches the segments of the lane whose best is `best_segment`, starting with the 32 around
  // that.
  LOSSOPS_INLINE bool search_segments(int best_segment) {
    constexpr int kStride = kWarp * kWarp;
    const int rounds = ceil_div(segments(), kStride);
    for (int round = 0; round < rounds; ++round) {
      const int segment = (best_segment / kStride + round) % rounds * kStride + lane() * kWarp +
                          best_segment % kWarp;
      const Candidate<float> bound =
          segment < segments() ? bound_of(fetch_segment(segment)) : Candidate<float>::none();
      if (!visit_best_first<1>({bound}, [&](int first) { return search_references(first); })) {
        return false;
      }
    }
    return true;
  }

  // Searches the segment that starts at `first`.
  LOSSOPS_INLINE bool search_references(int first) {
    const Array<bool, 2> wanted{is_wanted(first + own_reference(0)),
                                is_wanted(first + own_reference(1))};
    Array<float, 2> made{};
    if (!has_products()) {
      made = multiply_segment(scored_.anchors.points.address(anchor()), scored_.references.points,
                              first, wanted);
    }
    Array<Candidate<float>, 2> bounds{Candidate<float>::none(), Candidate<float>::none()};
    LOSSOPS_UNROLL
    for (int i = 0; i < 2; ++i) {
      if (const int index = first + own_reference(i); wanted[i]) {
        const Magnitudes other = scored_.references.magnitudes[index];
        const float product = has_products() ? scored_.tile.sq_dists.row(row_)[index] : made[i];
        bounds[i] = bound_of(score_of(other.sq_norm, product), other, index);
      }
    }
    return --work_left_ >= 0 && visit_best_first(bounds, [&](int index) {
      best_.consider({sign() * measure(index), index});
      return --work_left_ >= 0;
    });
  }

  LOSSOPS_INLINE Candidate<float> bound_of(float score, const Magnitudes& other, int index) const {
    const float error = (own_.sq_norm + other.sq_norm) * args_.sum_error;
    const float rounded = rough_sqrt(max(own_.sq_norm + score + sign() * error, 0.0F));
    const float bound = sign() * rounded + own_.error_bound + other.error_bound;
    // No distance is below 0, so of many duplicates only the first need be measured.
    return {positive_ ? bound : min(bound, 0.0F), index};
  }

  LOSSOPS_INLINE Candidate<float> bound_of(const Segment& segment) const {
    const Candidate<float> bound =
        bound_of(sign() * segment.best_score, segment.magnitudes, segment.first);
    return segment.best_score == -kInfinity<float> ? Candidate<float>::none() : bound;
  }

  LOSSOPS_INLINE Segment fetch_segment(int in_part) const {
    const int index = first_segment() + in_part;
    return {scored_.best_scores[row_ * scored_.segments + index][positive_ ? 0 : 1],
            scored_.of_segments[index], index * kSegment};
  }

  LOSSOPS_INLINE bool is_wanted(int index) const {
    const Batch& batch = scored_.tile.batch;
    return index < batch.references.points.rows() &&
           Batch::role_of(batch.references.labels[index] == batch.anchors.labels[anchor()],
                          index == batch.self_index_of(anchor())) ==
               (positive_ ? Role::positive : Role::negative);
  }

  // The whole warp finds the squared distance of a real reference.
  LOSSOPS_INLINE float measure(int reference) const {
    constexpr int kInFlight = 2;
    Array<double, 1> sum{};
    for (int64_t column = lane() * kVec4; column < args_.anchor_points.matrix.columns();
         column += kInFlight * kWarp * kVec4) {
      Array<Vec4<float>, kInFlight> lefts;
      Array<Vec4<float>, kInFlight> rights;
      LOSSOPS_UNROLL
      for (int i = 0; i < kInFlight; ++i) {
        lefts[i] = args_.anchor_points.fetch(anchor(), column + i * kWarp * kVec4);
        rights[i] = args_.reference_points.fetch(reference, column + i * kWarp * kVec4);
      }
      float run = 0;
      LOSSOPS_UNROLL
      for (int i = 0; i < kInFlight; ++i) {
        const Vec4<float> left = args_.anchor_points.widen(lefts[i]);
        const Vec4<float> right = args_.reference_points.widen(rights[i]);
        LOSSOPS_UNROLL
        for (int j = 0; j < kVec4; ++j) {
          run = SqDistTerm::add(run, left[j], right[j], 0.0F);
        }
      }
      sum[0] += run;
    }
    const auto total = static_cast<float>(cuda::ThreadGroup(kWarp).total(sum)[0]);
    return scored_.tile.batch.sq_dist(anchor(), reference, total);
  }

  // The error is within two units in the last place.
  static LOSSOPS_INLINE float rough_sqrt(float x) {
    float root;
    asm("sqrt.approx.ftz.f32 %0, %1;" : "=f"(root) : "f"(x));
    return root;
  }

  const PrefilterArgs<kAlignedF32>& args_;
  const ScoredTile& scored_;
  int64_t row_;
  bool positive_;
  Magnitudes own_;
  int work_left_ = 0;
  Candidate<float> best_ = Candidate<float>::none();  // Its value is squared, and keeps its sign.
};

template <bool kAlignedF32>
__global__ void __launch_bounds__(kMaxSearchParts* kSearchThreads,
                                  kSearchPartsPerSm / kMaxSearchParts)
    prefilter_kernel(const __grid_constant__ PrefilterArgs<kAlignedF32> args) {
  __shared__ Candidate<float> of_warp[2 * kMaxSearchParts];
  const Tile<float>& tile = args.scored.tile;
  const int64_t row = blockIdx.x;
  const int warp = threadIdx.x / kWarp;
  const int warps = blockDim.x / kWarp;
  // Even warps search for the positive, and odd ones for the negative.
  const auto hardest_of_parts = [&](int first_warp) {
    Candidate<float> hardest = Candidate<float>::none();
    for (int i = first_warp; i < warps; i += 2) {
      hardest.consider(of_warp[i]);
    }
    return hardest;
  };
  HardestSearch<kAlignedF32> search(args, row, /*positive=*/warp % 2 == 0);
  bool found = false;
  bool all_found = false;
  // A part may be full of ties that another part beats, as the unused rows of a bank are. So each
  // first gets a short try, and one that needs more goes on from the best of all.
  LOSSOPS_NO_UNROLL
  for (int tries = warps > 2 ? 2 : 1; tries > 0 && !all_found; --tries) {
    found = found || search.run(tries > 1 ? kShortTry : args.max_work);
    if (threadIdx.x % kWarp == 0) {
      of_warp[warp] = search.result();
    }
    all_found = __syncthreads_and(found);
    if (tries > 1 && !all_found) {
      search.consider(hardest_of_parts(warp % 2));
      __syncthreads();
    }
  }
  if (threadIdx.x == 0) {
    tile.pending[tile.first + row] = all_found ? 0 : 1;
    if (all_found) {
      const Candidate<float> positive = hardest_of_parts(0);
      const Candidate<float> negative = hardest_of_parts(1);
      record_hardest<Block<float>>(tile, row,
                                   {{abs(positive.value), positive.index},
                                    {abs(negative.value), negative.index},
                                    {},
                                    false});
    }
  }
}

}  // namespace lossops::mining
