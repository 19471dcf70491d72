// The order of the kernels in forward and backward, and their scratch.
//
// Anchors are taken a tile at a time: their squares against every reference, then the mining of
// each row. Hard mining leaves its choices for backward. The others leave a pull for each pair if
// those are few; if not, backward mines again, and sums the pulls of each tile.
#pragma once

#include <algorithm>

#include "ops/dispatch/launch.h"
#include "ops/mining/arguments.h"
#include "ops/mining/screening.h"

namespace lossops::mining {

template <Backend kTarget, class Real>
class Passes {
 public:
  // There must be anchors and references.
  explicit Passes(const Pass& pass)
      : pass_(pass),
        job_(job_of(pass)),
        options_(pass.call),
        batch_{{}, {}, options_.offset, options_.distance, options_.cost},
        workspace_(pass.plan.device) {
    Side& anchors = batch_.anchors;
    Side& references = batch_.references;
    anchors = side_of(kEmbeddings, kLabels);
    references = options_.has_references ? side_of(kRefEmbeddings, kRefLabels) : anchors;
    if (options_.distance == Distance::cosine) {
      Real* centre = workspace_.array<Real>(width());
      Run::find_centre(references.input, /*of_units=*/true, centre);
      normalise(anchors, centre);
      if (options_.has_references) {
        normalise(references, centre);
      } else {
        references = anchors;
      }
    }
  }

  void forward() {
    Tile<Real> tile{.batch = batch_, .tallies = workspace_.array<Tally>(anchors())};
    if (has_choices()) {
      tile.choices = noted_choices();
    } else if (has_pulls()) {
      tile.pulls = noted_pulls();
    }
    mine(tile);
    if (has_pulls() && !options_.has_references) {
      Run::merge_pulls(tile.pulls, anchors());
    }
    Run::total(job_, tile.tallies, anchors());
  }

  void backward() { options_.mining == Mining::hard ? backward_of_choices() : backward_of_pairs(); }

 private:
  using Run = Kernels<kTarget, Real>;
  static constexpr bool kCanScreen = kTarget == Backend::cuda && std::is_same_v<Real, float>;
  static constexpr int64_t kMebibyte = 1 << 20;

  [[nodiscard]] int64_t anchors() const { return batch_.anchors.input.rows; }
  [[nodiscard]] int64_t references() const { return batch_.references.input.rows; }
  [[nodiscard]] int64_t width() const { return batch_.anchors.input.columns; }

  Side side_of(int embeddings, int labels) {
    const Matrix input = matrix_of(pass_.call.tensor(embeddings));
    return {input, input,
            workspace_.keep<int64_t>(pass_.call.tensor(labels).to(at::kLong).contiguous())};
  }

  void normalise(Side& side, const Real* centre) {
    const int64_t rows = side.input.rows;
    side.points = first_plane(workspace_.planes<Real>(1, rows, width()), rows, width());
    side.lengths = workspace_.array<double>(rows);
    Run::normalise(side, centre);
  }

  [[nodiscard]] bool has_choices() const {
    return !pass_.notes.empty() && options_.mining == Mining::hard;
  }

  [[nodiscard]] bool has_pulls() const {
    return !pass_.notes.empty() && options_.mining != Mining::hard && tile_rows() == anchors() &&
           anchors() * round_up(references(), kPadding) <= pass_.notes[0].numel();
  }

  template <class T>
  T* note(int index) {
    return workspace_.keep<T>(pass_.notes[index].contiguous());
  }

  Choices<Real> noted_choices() { return {note<int32_t>(0), note<Real>(1)}; }
  Planes<Real> noted_pulls() { return {note<Real>(0), round_up(references(), kPadding), 0, 1}; }

  // Tiles grow past their usual size, up to a limit, to keep enough rows to occupy the device.
  [[nodiscard]] int64_t tile_rows() const {
    constexpr bool kOnGpu = kTarget == Backend::cuda;
    constexpr int64_t kUsualBytes = (kOnGpu ? 128 : 8) * kMebibyte;
    constexpr int64_t kMostBytes = 4 * kUsualBytes;
    constexpr int64_t kEnoughRows = kOnGpu ? 1024 : 256;
    const int64_t row_bytes = round_up(references(), kPadding) * int64_t{sizeof(Real)};
    const int64_t rows =
        std::max(kUsualBytes / row_bytes, std::min(kEnoughRows, kMostBytes / row_bytes));
    return std::min(anchors(), rows < kPatch ? std::max<int64_t>(rows, 1) : rows / kPatch * kPatch);
  }

  // Calls `visit` with each tile, which has room for its squares, and with that room's tensor.
  template <class Visit>
  void each_tile(Tile<Real> tile, int planes, Visit visit) {
    const int64_t rows = tile_rows();
    const Tensor squares = workspace_.padded<Real>(planes, rows, references());
    tile.squares = planes_of<Real>(squares);
    for (; tile.first < anchors(); tile.first += rows) {
      tile.rows = std::min(rows, anchors() - tile.first);
      visit(tile, squares);
    }
  }

  void mine_exactly(const Tile<Real>& tile, bool symmetric) const {
    Run::sum_squares({.left = batch_.anchors.points.slice(tile.first, tile.rows),
                      .right = batch_.references.points,
                      .out = tile.squares,
                      .symmetric = symmetric,
                      .pending = tile.pending});
    Run::mine(options_.mining, tile);
  }

  // Mines every tile into the places that `results` names, and shows each to `then`.
  void mine(Tile<Real> results, c10::function_ref<void(const Tile<Real>&)> then = {}) {
    const int64_t rows = tile_rows();
    if constexpr (kCanScreen) {
      if (options_.mining == Mining::hard && Screening<kTarget>::pays_for(batch_)) {
        const Screening<kTarget> screening(batch_, options_.has_references, workspace_);
        results.pending = workspace_.array<uint8_t>(rows);
        return each_tile(results, 1, [&](const Tile<Real>& tile, const Tensor& squares) {
          screening.mine(tile, squares);
          mine_exactly(tile, /*symmetric=*/false);
        });
      }
    }
    const bool symmetric = !options_.has_references && rows == anchors();
    const int planes = Run::planes_for(rows, references(), width(), symmetric);
    each_tile(results, planes, [&](const Tile<Real>& tile, const Tensor& /*squares*/) {
      mine_exactly(tile, symmetric);
      if (then) {
        then(tile);
      }
    });
  }

  void backward_of_choices() {
    Choices<Real> choices;
    if (!has_choices()) {
      choices = {workspace_.array<int32_t>(2 * anchors()), workspace_.array<Real>(2 * anchors())};
      mine({.batch = batch_, .choices = choices});
    } else {
      choices = noted_choices();
    }
    if (const Tensor& grad = pass_.grads[kEmbeddings]; grad.defined()) {
      gather({batch_, choices, true, !options_.has_references, job_, matrix_of(grad)});
    }
    if (const Tensor& grad = pass_.grads[kRefEmbeddings]; grad.defined()) {
      constexpr int64_t kMostPlanes = 1024;
      const int64_t planes = std::min(kMostPlanes, ceil_div(anchors(), 4 * references() + 2048));
      gather({batch_, choices, false, true, job_, matrix_of(grad), static_cast<int>(planes)});
    }
  }

  void gather(Gather<Real> work) {
    if (work.planes == 1 && options_.distance != Distance::cosine) {
      return Run::gather(work);
    }
    const Matrix grad = work.out;
    const Planes<Real> sums = workspace_.planes<Real>(work.planes, grad.rows, width());
    work.job = {};  // the scale waits for the finish
    work.out = first_plane(sums, grad.rows, width());
    work.plane_bytes = sums.gap * int64_t{sizeof(Real)};
    Run::gather(work);
    Run::finish({work.as_anchors ? batch_.anchors : batch_.references, sums, {}, job_, grad});
  }

  void backward_of_pairs() {
    const bool has_references = options_.has_references;
    const Tensor& of_anchors = pass_.grads[kEmbeddings];
    const Tensor& of_references = pass_.grads[kRefEmbeddings];
    const bool sums_references = has_references ? of_references.defined() : !has_pulls();
    const int64_t rows = tile_rows();
    // For `count` points, which are summed `at_once` at a time over `partners`.
    const auto sums_for = [&](int64_t count, int64_t at_once, int64_t partners) {
      const int64_t room = 64 * kMebibyte / (count * width() * int64_t{sizeof(Real)});
      const int planes = Run::planes_for(at_once, width(), partners, /*symmetric=*/false);
      return workspace_.planes<Real>(static_cast<int>(std::clamp<int64_t>(room, 1, planes)), count,
                                     width());
    };
    const Planes<Real> as_anchors =
        of_anchors.defined() ? sums_for(anchors(), rows, references()) : Planes<Real>();
    const Planes<Real> as_references =
        sums_references ? sums_for(references(), references(), rows) : Planes<Real>();

    const auto sum_pulls = [&](const Tile<Real>& tile) {
      const Matrix pulls = first_plane(tile.pulls, tile.rows, references());
      const Matrix own = batch_.anchors.points.slice(tile.first, tile.rows);
      const Matrix& others = batch_.references.points;
      if (of_anchors.defined()) {
        Planes<Real> out = as_anchors;
        out.data = out.row(tile.first);
        Run::sum_pulls({pulls, others.transposed(), own, out});
      }
      if (sums_references) {
        Run::sum_pulls({.left = pulls.transposed(),
                        .right = own.transposed(),
                        .own = others,
                        .out = as_references,
                        .adds = tile.first > 0});
      }
    };
    if (has_pulls()) {
      sum_pulls({.batch = batch_, .rows = rows, .pulls = noted_pulls()});
    } else {
      mine({.batch = batch_, .pulls = workspace_.planes<Real>(1, rows, references())}, sum_pulls);
    }

    if (!has_references) {
      return Run::finish({batch_.anchors, as_anchors, as_references, job_, matrix_of(of_anchors)});
    }
    if (of_anchors.defined()) {
      Run::finish({batch_.anchors, as_anchors, {}, job_, matrix_of(of_anchors)});
    }
    if (of_references.defined()) {
      Run::finish({batch_.references, {}, as_references, job_, matrix_of(of_references)});
    }
  }

  const Pass& pass_;
  Job job_;
  Options options_;
  Batch batch_;
  Workspace workspace_;
};

}  // namespace lossops::mining
