// The order of the kernels in forward and backward, and their scratch.
//
// Anchors are taken a tile at a time: their squares against every reference, then the mining of
// each row. Hard mining leaves its choices for backward. The others leave a pull for each pair if
// those are few; if not, backward mines again, and sums the pulls of each tile.
#pragma once

#include <ATen/ops/empty.h>
#include <ATen/ops/mm.h>

#include <algorithm>
#include <vector>

#include "ops/core/launch.h"
#include "ops/losses/batch_triplet/arguments.h"

namespace lossops::mining {

inline Matrix matrix_of(const Tensor& tensor) {
  const int64_t bytes = tensor.element_size();
  const Cell first = cell_of(tensor);
  return {first.data,
          tensor.size(0),
          tensor.size(1),
          tensor.stride(0) * bytes,
          tensor.stride(1) * bytes,
          first.type,
          static_cast<uint8_t>(bytes)};
}

template <Backend kTarget, class Real>
class Passes {
 public:
  // There must be anchors and references.
  explicit Passes(const Pass& pass)
      : pass_(pass),
        job_(job_of(pass)),
        options_(pass.call),
        batch_{{}, {}, options_.offset, options_.distance, options_.cost} {
    Side& anchors = batch_.anchors;
    Side& references = batch_.references;
    anchors = side_of(kEmbeddings, kLabels);
    references = options_.has_references ? side_of(kRefEmbeddings, kRefLabels) : anchors;
    if (options_.distance == Distance::cosine) {
      Real* centre = scratch<Real>(width());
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
    Tile<Real> tile{.batch = batch_, .tallies = scratch<Tally>(anchors())};
    if (has_choices()) {
      tile.choices = noted_choices();
    } else if (has_pulls()) {
      tile.pulls = noted_pulls();
    }
    mine(tile, [](const Tile<Real>&) {});
    if (has_pulls() && !options_.has_references) {
      Run::merge_pulls(tile.pulls, anchors());
    }
    Run::total(job_, tile.tallies, anchors());
  }

  void backward() { options_.mining == Mining::hard ? backward_of_choices() : backward_of_pairs(); }

 private:
  using Run = Kernels<kTarget, Real>;
  static constexpr at::ScalarType kReal = c10::CppTypeToScalarType<Real>::value;
  static constexpr int64_t kMebibyte = 1 << 20;

  [[nodiscard]] int64_t anchors() const { return batch_.anchors.input.rows; }
  [[nodiscard]] int64_t references() const { return batch_.references.input.rows; }
  [[nodiscard]] int64_t width() const { return batch_.anchors.input.columns; }

  Tensor keep(Tensor tensor) { return kept_.emplace_back(std::move(tensor)); }

  Tensor allocate(c10::IntArrayRef shape, at::ScalarType type) {
    return keep(at::empty(shape, at::device(pass_.plan.device).dtype(type)));
  }

  template <class T>
  T* scratch(int64_t count) {
    return static_cast<T*>(allocate(count * int64_t{sizeof(T)}, at::kByte).mutable_data_ptr());
  }

  Tensor allocate_planes(int count, int64_t rows, int64_t columns) {
    return allocate({count, rows, round_up(columns, kPadding)}, kReal);
  }

  static Planes<Real> planes_of(const Tensor& tensor) {
    return {tensor.mutable_data_ptr<Real>(), tensor.size(2), tensor.size(1) * tensor.size(2),
            static_cast<int>(tensor.size(0))};
  }

  static Matrix first_plane(const Planes<Real>& planes, int64_t rows, int64_t columns) {
    constexpr int64_t kBytes = sizeof(Real);
    return {reinterpret_cast<char*>(planes.data), rows,  columns, planes.pitch * kBytes, kBytes,
            kBytes == 4 ? Type::f32 : Type::f64,  kBytes};
  }

  Side side_of(int embeddings, int labels) {
    const Matrix input = matrix_of(pass_.call.tensor(embeddings));
    const Tensor wide = keep(pass_.call.tensor(labels).to(at::kLong).contiguous());
    return {input, input, wide.const_data_ptr<int64_t>()};
  }

  void normalise(Side& side, const Real* centre) {
    const int64_t rows = side.input.rows;
    side.points = first_plane(planes_of(allocate_planes(1, rows, width())), rows, width());
    side.lengths = scratch<double>(rows);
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
    return reinterpret_cast<T*>(cell_of(keep(pass_.notes[index].contiguous())).data);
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

  // Mines every tile, and shows each to `then`.
  template <class Then>
  void mine(Tile<Real> tile, Then then) {
    const int64_t rows = tile_rows();
    const bool screens = uses_screen();
    const bool symmetric = !options_.has_references && rows == anchors() && !screens;
    const int planes = screens ? 1 : Run::planes_for(rows, references(), width(), symmetric);
    const Tensor squares = allocate_planes(planes, rows, references());
    tile.squares = planes_of(squares);
    tile.pending = screens ? scratch<uint8_t>(rows) : nullptr;
    for (; tile.first < anchors(); tile.first += rows) {
      tile.rows = std::min(rows, anchors() - tile.first);
      if (screens) {
        screen(tile, squares);
      }
      Run::sum_squares({.left = batch_.anchors.points.slice(tile.first, tile.rows),
                        .right = batch_.references.points,
                        .out = tile.squares,
                        .symmetric = symmetric,
                        .pending = tile.pending});
      Run::mine(options_.mining, tile);
      then(tile);
    }
  }

  static constexpr bool kCanScreen = kTarget == Backend::cuda && std::is_same_v<Real, float>;

  [[nodiscard]] bool uses_screen() const {
    if constexpr (kCanScreen) {
      // Below these, the screen's own launches and measurements cost more than it saves.
      constexpr double kLeastTerms = 0x1p29;
      constexpr int64_t kLeastReferences = 256;
      const double terms = static_cast<double>(anchors() * references()) * width();
      return options_.mining == Mining::hard && terms >= kLeastTerms &&
             references() >= kLeastReferences && Screen::is_supported();
    }
    return false;
  }

  struct Sketched {
    Tensor rounded;
    Sketch* sketches = nullptr;
  };

  Sketched sketch(const Side& side, const float* centre) {
    const int64_t rows = side.points.rows;
    Sketched sketched{
        allocate({round_up(rows, kPadding), round_up(width(), kPadding)}, at::kBFloat16),
        scratch<Sketch>(rows)};
    Screen::sketch(side, centre, matrix_of(sketched.rounded), sketched.sketches);
    return sketched;
  }

  void screen(const Tile<Real>& tile, const Tensor& squares) {
    if constexpr (kCanScreen) {
      if (tile.first == 0) {
        auto* centre = scratch<float>(width());
        Run::find_centre(batch_.references.points, /*of_units=*/false, centre);
        sketched_anchors_ = sketch(batch_.anchors, centre);
        sketched_references_ =
            options_.has_references ? sketch(batch_.references, centre) : sketched_anchors_;
      }
      Tensor products = squares.select(0, 0).narrow(0, 0, tile.rows);
      at::mm_out(products, sketched_anchors_.rounded.narrow(0, tile.first, tile.rows),
                 sketched_references_.rounded.t(), at::kFloat);
      Screen::mine(tile, sketched_anchors_.sketches, sketched_references_.sketches);
    }
  }

  void backward_of_choices() {
    Choices<Real> choices;
    if (!has_choices()) {
      choices = {scratch<int32_t>(2 * anchors()), scratch<Real>(2 * anchors())};
      mine({.batch = batch_, .choices = choices}, [](const Tile<Real>&) {});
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
    const Planes<Real> sums = planes_of(allocate_planes(work.planes, grad.rows, width()));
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
      return planes_of(
          allocate_planes(static_cast<int>(std::clamp<int64_t>(room, 1, planes)), count, width()));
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
      mine({.batch = batch_, .pulls = planes_of(allocate_planes(1, rows, references()))},
           sum_pulls);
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
  Sketched sketched_anchors_;
  Sketched sketched_references_;
  std::vector<Tensor> kept_;  // until the kernels are queued
};

}  // namespace lossops::mining
