// The host's side of cuda/prefilter.cuh: when it pays, and its matrix products.
#pragma once

#include <ATen/ops/mm.h>

#include "ops/dispatch/layout.h"
#include "ops/dispatch/workspace.h"
#include "ops/mining/args.h"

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

  Prefilter(const Batch& batch, bool has_references, Workspace& workspace) {
    auto* centre = workspace.array<float>(batch.references.points.columns());
    Kernels<kBackendTag, float>::find_centre(batch.references.points, /*of_units=*/false, centre);
    anchors_ = round_points(batch.anchors, centre, workspace);
    references_ = has_references ? round_points(batch.references, centre, workspace) : anchors_;
  }

  // `sq_dists` is the tensor behind the tile's.
  void mine(const Tile<float>& tile, const at::Tensor& sq_dists) const {
    at::Tensor products = sq_dists.select(0, 0).narrow(0, 0, tile.rows);
    at::mm_out(products, anchors_.rounded.narrow(0, tile.first, tile.rows), references_.rounded.t(),
               at::kFloat);
    PrefilterKernels::mine(tile, anchors_.rounded_points, references_.rounded_points);
  }

 private:
  struct RoundedSet {
    at::Tensor rounded;  // This is padded both ways, which cuBLAS's best kernels need.
    RoundedPoint* rounded_points = nullptr;
  };

  static RoundedSet round_points(const PointSet& point_set, const float* centre,
                                 Workspace& workspace) {
    const Matrix& points = point_set.points;
    RoundedSet rounded_set{
        workspace.tensor({round_up(points.rows(), kPadding), round_up(points.columns(), kPadding)},
                         at::kBFloat16),
        workspace.array<RoundedPoint>(points.rows())};
    PrefilterKernels::round_points(point_set, centre, view_of<2>(rounded_set.rounded),
                                   rounded_set.rounded_points);
    return rounded_set;
  }

  RoundedSet anchors_;
  RoundedSet references_;
};

}  // namespace lossops::mining
