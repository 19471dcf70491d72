// The host's side of cuda/screen.cuh: when it pays, and its matrix products.
#pragma once

#include <ATen/ops/mm.h>

#include "ops/mining/workspace.h"

namespace lossops::mining {

template <Backend kTarget>
class Screening {
 public:
  // Below these sizes, its own launches and measurements cost more than it saves.
  static bool pays_for(const Batch& batch) {
    constexpr int64_t kLeastReferences = 256;
    const Matrix& references = batch.references.points;
    const auto pairs = static_cast<double>(batch.anchors.points.rows * references.rows);
    return references.rows >= kLeastReferences &&
           Screen::pays_for(pairs * static_cast<double>(references.columns));
  }

  Screening(const Batch& batch, bool has_references, Workspace& workspace) {
    auto* centre = workspace.array<float>(batch.references.points.columns);
    Kernels<kTarget, float>::find_centre(batch.references.points, /*of_units=*/false, centre);
    anchors_ = sketch(batch.anchors, centre, workspace);
    references_ = has_references ? sketch(batch.references, centre, workspace) : anchors_;
  }

  // `squares` is the memory of the tile's.
  void mine(const Tile<float>& tile, const at::Tensor& squares) const {
    at::Tensor products = squares.select(0, 0).narrow(0, 0, tile.rows);
    at::mm_out(products, anchors_.rounded.narrow(0, tile.first, tile.rows), references_.rounded.t(),
               at::kFloat);
    Screen::mine(tile, anchors_.sketches, references_.sketches);
  }

 private:
  struct Sketched {
    at::Tensor rounded;  // padded both ways, which cuBLAS's best kernels need
    Sketch* sketches = nullptr;
  };

  static Sketched sketch(const Side& side, const float* centre, Workspace& workspace) {
    const Matrix& points = side.points;
    Sketched sketched{
        workspace.tensor({round_up(points.rows, kPadding), round_up(points.columns, kPadding)},
                         at::kBFloat16),
        workspace.array<Sketch>(points.rows)};
    Screen::sketch(side, centre, matrix_of(sketched.rounded), sketched.sketches);
    return sketched;
  }

  Sketched anchors_;
  Sketched references_;
};

}  // namespace lossops::mining
