// The prefilter's product on Hopper, whose epilogue keeps only the segments' best scores. See
// Note [The prefilter].
#include "ops/cuda/hopper/product.cuh"
#include "ops/mining/cuda/best_scores.cuh"

namespace lossops::mining {

using namespace cuda::hopper;

// A subtile's columns are one segment. Of the lanes that share a row, each keeps the scores of one
// segment.
class ScoreEpilogue {
  static constexpr int kSegmentsInTile = kTileColumns / kSegment;
  static_assert(kSubtileColumns == kSegment && kSegmentsInTile <= kLanesPerRow);

 public:
  static constexpr bool kStores = false;
  using Args = ScoredTile;

  struct Shared {
    ByColumn<int64_t> reference_labels;
    ByColumn<float> reference_hashes;
    ByColumn<float> sq_norms;
    ByRow<int64_t> anchor_labels;
    ByRow<float> anchor_hashes;
  };

  template <class Tile>
  LOSSOPS_INLINE void begin(const Tile& tile, const ScoredTile& scored) {
    const Batch& batch = scored.tile.batch;
    kept_ = {};
    const auto own_label = [&](int row) { return batch.anchors.labels[scored.tile.first + row]; };
    const auto other_label = [&](int index) { return batch.references.labels[index]; };
    tile.fetch(tile.shared.anchor_labels, own_label);
    tile.fetch(tile.shared.reference_labels, other_label);
    tile.fetch(tile.shared.anchor_hashes, [&](int row) { return hash_of(own_label(row)); });
    tile.fetch(tile.shared.reference_hashes,
               [&](int index) { return hash_of(other_label(index)); });
    tile.fetch(tile.shared.sq_norms,
               [&](int index) { return scored.references.magnitudes[index].sq_norm; });
  }

  template <class Tile>
  LOSSOPS_INLINE Fragment visit(const Tile& tile, const ScoredTile& /*scored*/, int subtile_row,
                                int subtile_column, Fragment scores) {
    const auto for_each = [&](auto step) { tile.for_each(subtile_row, subtile_column, step); };
    const auto& shared = tile.shared;
    Array<BestScores, 2> of_rows{BestScores::none(), BestScores::none()};
    // Most threads meet no positive, which the labels' hashes show in half the instructions.
    bool may_have_positive = false;
    for_each([&](int i, int slot, int column) {
      scores[i] = score_of(shared.sq_norms[column], scores[i]);
      may_have_positive |=
          shared.reference_hashes[column] == tile.of_slot(shared.anchor_hashes, slot);
    });
    if (may_have_positive) {
      for_each([&](int i, int slot, int column) {
        if (shared.reference_labels[column] == tile.of_slot(shared.anchor_labels, slot)) {
          of_rows[slot % 2].consider(scores[i], /*is_positive=*/true);
          scores[i] = kInfinity<float>;  // As a negative, it then never wins.
        }
      });
    }
    for_each([&](int i, int slot, int) {
      of_rows[slot % 2].consider(scores[i], /*is_positive=*/false);
    });

    LOSSOPS_UNROLL
    for (int i = 0; i < 2; ++i) {
      const BestScores best = best_of_lanes<kLanesPerRow>(of_rows[i]);
      if (threadIdx.x % kLanesPerRow == subtile_column) {
        kept_[2 * subtile_row + i] = best;
      }
    }
    tile.finish_now(kept_[2 * subtile_row][0], kept_[2 * subtile_row][1],
                    kept_[2 * subtile_row + 1][0], kept_[2 * subtile_row + 1][1]);
    return {};
  }

  template <class Tile>
  LOSSOPS_INLINE void end(const Tile& tile, const ScoredTile& scored) const {
    const int own = threadIdx.x % kLanesPerRow;
    const int segment = tile.column / kSegment + own;
    LOSSOPS_UNROLL
    for (int slot = 0; slot < kSlots; ++slot) {
      if (own < kSegmentsInTile && segment < scored.segments && tile.row_of(slot) < tile.rows) {
        scored.best_scores[int64_t{tile.row_of(slot)} * scored.segments + segment] = kept_[slot];
      }
    }
  }

 private:
  static LOSSOPS_INLINE float hash_of(int64_t label) { return static_cast<int>(label) & 0xffffff; }

  Array<BestScores, kSlots> kept_;
};

void PrefilterKernels::multiply_and_score(const ScoredTile& scored) {
  const Tile<float>& tile = scored.tile;
  launch_product<ScoreEpilogue>(
      {slice_rows(scored.anchors.points, tile.first, tile.rows),
       slice_rows(scored.references.points, 0, tile.batch.references.points.rows())},
      scored, nullptr);
}

}  // namespace lossops::mining
