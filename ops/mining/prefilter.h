// The host's side of Note [The prefilter]: when it pays, and the order of its kernels.
#pragma once

#include <ATen/ops/mm.h>

#include "ops/dispatch/layout.h"
#include "ops/dispatch/workspace.h"
#include "ops/families/linear/tuned_path.h"
#include "ops/mining/prefilter_args.h"

namespace lossops::mining {

template <Backend kBackendTag>
class Prefilter {
 public:
  // Below these sizes, the prefilter's own launches and measurements cost more than it saves.
  static bool pays_for(const Batch& batch) {
    constexpr int64_t kMinReferences = 256;
    const Matrix& references = batch.references.points;
    const auto pairs = static_cast<double>(batch.anchors.points.rows() * references.rows());
    return references.rows() >= kMinReferences &&
           PrefilterKernels::pays_for(pairs * static_cast<double>(references.columns()));
  }

  // `results` names the places of the results, and of the marks of the pending anchors.
  Prefilter(const Tile<float>& results, bool has_references, at::Device device)
      : workspace_(device),
        scored_{.tile = results},
        has_references_(has_references),
        centre_(workspace_.tensor({1, results.batch.references.points.columns()}, at::kFloat)) {
    const Batch& batch = results.batch;
    Kernels<kBackendTag, float>::find_centre(batch.references.points, /*of_units=*/false,
                                             centre_.mutable_data_ptr<float>());
    anchors_ = allocate_rounded(batch.anchors.points, scored_.anchors);
    PrefilterKernels::round_points(batch.anchors, view_of<2>(centre_), scored_.anchors);
    scored_.references = scored_.anchors;
    references_ =
        has_references ? allocate_rounded(batch.references.points, scored_.references) : anchors_;
    scored_.segments = static_cast<int>(ceil_div<int64_t>(references_.size(0), kSegment));
    scored_.of_segments = workspace_.array<Magnitudes>(scored_.segments);
  }

  // There is room for the products of `tile_rows` anchors.
  void mine(int64_t tile_rows) {
    // Without stored products, a closer look at a segment makes them again. With fewer references
    // than this for each coordinate, that costs more than storing all of them.
    constexpr int64_t kMinReferencesPerCoordinate = 32;
    const bool has_few_references =
        references_.size(0) < kMinReferencesPerCoordinate * references_.size(1);
    if (has_references_ && !has_few_references && anchors_.size(0) <= kMaxFewAnchors &&
        anchors_.size(1) <= kMaxFewAnchorsWidth) {
      return each_tile(kMaxFewAnchors, [&] {
        PrefilterKernels::round_and_score(scored_, view_of<2>(centre_));
        PrefilterKernels::bound_segments(scored_);
      });
    }
    if (has_references_) {
      PrefilterKernels::round_points(scored_.tile.batch.references, view_of<2>(centre_),
                                     scored_.references);
    }
    PrefilterKernels::bound_segments(scored_);
    if constexpr (linear::kWithCutlass) {
      if (linear::has_tuned_path() && !has_few_references) {
        constexpr int64_t kTilesAtOnce = 8;  // Their scores take a quarter of that room.
        return each_tile(kTilesAtOnce * tile_rows,
                         [&] { PrefilterKernels::multiply_and_score(scored_); });
      }
    }
    Tile<float>& tile = scored_.tile;
    const at::Tensor room = workspace_.tensor({tile_rows, references_.size(0)}, at::kFloat);
    tile.sq_dists = {room.mutable_data_ptr<float>(), room.size(1), 0, 1};
    each_tile(tile_rows, [&] {
      at::Tensor products = room.narrow(0, 0, tile.rows);
      at::mm_out(products, anchors_.narrow(0, tile.first, tile.rows), references_.t(), at::kFloat);
      PrefilterKernels::score_products(scored_);
    });
  }

 private:
  // Returns the tensor behind `out.points`.
  at::Tensor allocate_rounded(const Matrix& points, RoundedSet& out) {
    at::Tensor rounded = workspace_.tensor(
        {round_up(points.rows(), kPadding), round_up(points.columns(), kPadding)}, at::kBFloat16);
    out = {view_of<2>(rounded), workspace_.array<Magnitudes>(points.rows())};
    return rounded;
  }

  void each_tile(int64_t rows, c10::function_ref<void()> score) {
    Tile<float>& tile = scored_.tile;
    const int64_t anchors = tile.batch.anchors.points.rows();
    scored_.best_scores = workspace_.array<BestScores>(std::min(rows, anchors) * scored_.segments);
    for (; tile.first < anchors; tile.first += rows) {
      tile.rows = std::min(rows, anchors - tile.first);
      score();
      PrefilterKernels::mine(scored_);
    }
  }

  // The exact kernels come later, and so can use this memory again.
  Workspace workspace_;
  ScoredTile scored_;
  bool has_references_;
  at::Tensor centre_;
  // These are the rounded points, with their padding.
  at::Tensor anchors_;
  at::Tensor references_;
};

}  // namespace lossops::mining
