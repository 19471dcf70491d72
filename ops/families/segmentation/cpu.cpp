// The segmentation family's kernels on the CPU. A task takes one part of an image.
#include "ops/families/segmentation/cpu/staged_tile.h"
#include "ops/families/segmentation/totals.h"

namespace lossops {
namespace cpu {
inline namespace LOSSOPS_ISA {
namespace {

using namespace segmentation;

struct OneThread {
  static int lane() { return 0; }
  static int size() { return 1; }
  static Array<double, 3> total(const Array<double, 3>& values) { return values; }
};

// An image's parts do not depend on the number of threads, and so neither do its sums.
template <class Real>
int parts_of(const Images<Real>& images) {
  constexpr int64_t kMostTasks = 256;
  const int64_t most = ceil_div(kMostTasks, images.count + (images.count == 0 ? 1 : 0));
  return static_cast<int>(min(most, images.loop.rows * images.classes() / kTaskElements + 1));
}

// Calls `visit(tile, staged)` for each tile of a task, once it is loaded.
template <class Real, class Visit>
LOSSOPS_INLINE void for_each_tile(const Images<Real>& images, int64_t task, int parts,
                                  Visit visit) {
  StagedTile<Real> staged(images);
  const int size = staged.size_for(images);
  const int64_t tiles = images.tiles(size);
  const int64_t part = task % parts;
  for (int64_t index = tiles * part / parts; index < tiles * (part + 1) / parts; ++index) {
    const Tile tile = images.tile(task / parts, index, size);
    staged.load(tile);
    visit(tile, staged);
  }
}

template <class Real>
__attribute__((flatten)) void sum_part(const Images<Real>& images, const Parts<Real>& parts,
                                       int64_t task) {
  using V = Vec<Real>;
  using Staged = StagedTile<Real>;
  struct Totals {
    double intersection = 0;
    double others = 0;  // This is the predicted sum less the intersection.
    double nll = 0;
    int32_t labelled = 0;
  };
  const std::unique_ptr<Totals[]> totals(new Totals[images.classes()]);
  for_each_tile(images, task, parts.count, [&](const Tile& /*tile*/, const Staged& staged) {
    V factors[Staged::kMaxVectors];
    V pts[Staged::kMaxVectors];
    V nlls[Staged::kMaxVectors];
    for (int vector = 0; vector < staged.vectors(); ++vector) {
      const RowSoftmax<V> softmax = softmax_of(staged.rests[vector], staged.label_gaps[vector]);
      factors[vector] = softmax.exp_to_p;
      pts[vector] = softmax.pt;
      nlls[vector] = softmax.nll;
    }
    staged.for_each_label([&](int position, int label) {
      totals[label].intersection += Staged::at(pts, position);
      totals[label].nll += Staged::at(nlls, position);
      ++totals[label].labelled;
    });
    for (int column = 0; column < images.classes(); ++column) {
      V sum(0);
      for (int vector = 0; vector < staged.vectors(); ++vector) {
        sum = sum + staged.line(column)[vector] * factors[vector];
      }
      totals[column].others += sum.total().lanes[0];
    }
  });
  parts.losses[task] = 0;
  for (int column = 0; column < images.classes(); ++column) {
    const Totals& own = totals[column];
    parts.sums[task * images.classes() + column] = {
        static_cast<Real>(own.intersection), static_cast<Real>(own.others + own.intersection),
        own.labelled};
    parts.losses[task] +=
        own.labelled == 0 ? 0 : mul_no_nan<double>(images.weight_of(column), own.nll);
  }
}

template <class Real>
__attribute__((flatten)) void write_part_grads(const Images<Real>& images, const Upstream& upstream,
                                               int parts, int64_t task) {
  using V = Vec<Real>;
  using Staged = StagedTile<Real>;
  struct ClassGrads {
    Real by_predicted;
    Real by_label;
    Real by_nll;
  };
  const std::unique_ptr<ClassGrads[]> of_class(new ClassGrads[images.classes()]);
  const Real scale = gradient_scale<Memory, Real>(upstream.cross_entropy);
  for (int column = 0; column < images.classes(); ++column) {
    const auto of = [&](const Matrix& grads) {
      return upstream.of<Memory, Real>(grads, task / parts, column);
    };
    of_class[column] = {of(upstream.by_predicted),
                        of(upstream.by_predicted) + of(upstream.by_intersection),
                        scale * images.weight_of(column)};
  }
  for_each_tile(images, task, parts, [&](const Tile& tile, const Staged& staged) {
    V weighted_rests[Staged::kMaxVectors] = {};
    V by_labels[Staged::kMaxVectors] = {};
    V by_nlls[Staged::kMaxVectors] = {};
    staged.for_each_label([&](int position, int label) {
      Staged::at(by_labels, position) = of_class[label].by_label;
      Staged::at(by_nlls, position) = of_class[label].by_nll;
    });
    for (int column = 0; column < images.classes(); ++column) {
      const V by_predicted(of_class[column].by_predicted);
      for (int vector = 0; vector < staged.vectors(); ++vector) {
        weighted_rests[vector] =
            weighted_rests[vector] + staged.line(column)[vector] * by_predicted;
      }
    }
    V factors[Staged::kMaxVectors];
    V shifts[Staged::kMaxVectors];
    V of_labels[Staged::kMaxVectors];
    for (int vector = 0; vector < staged.vectors(); ++vector) {
      const RowSoftmax<V> softmax = softmax_of(staged.rests[vector], staged.label_gaps[vector]);
      const PositionGrads<V> grads(softmax, weighted_rests[vector], by_labels[vector],
                                   by_nlls[vector]);
      factors[vector] = softmax.exp_to_p;
      shifts[vector] = grads.shift;
      of_labels[vector] = grads.of_label;
    }
    for (int column = 0; column < images.classes(); ++column) {
      const V by_predicted(of_class[column].by_predicted);
      V* values = staged.line(column);
      for (int vector = 0; vector < staged.vectors(); ++vector) {
        values[vector] =
            mul_no_nan(values[vector] * factors[vector], by_predicted + shifts[vector]);
      }
    }
    staged.for_each_label([&](int position, int label) {
      Staged::at(staged.line(label), position) = Staged::at(of_labels, position);
    });
    staged.store(tile);
  });
}

}  // namespace
}  // namespace LOSSOPS_ISA
}  // namespace cpu

template <Backend kBackendTag, class Real>
void segmentation::Kernels<kBackendTag, Real>::forward(const Images<Real>& images,
                                                       const Results<Real>& results) {
  const int count = cpu::parts_of(images);
  const int64_t tasks = images.count * count;
  const std::unique_ptr<PartSums<Real>[]> sums(new PartSums<Real>[tasks * images.classes()]);
  const std::unique_ptr<double[]> losses(new double[tasks]);
  const Parts<Real> parts{count, sums.get(), losses.get()};
  cpu::each_task(tasks, [&](int64_t task) { cpu::sum_part(images, parts, task); });
  for (int64_t index = 0; index < images.count * images.classes(); ++index) {
    add_parts(images, parts, results.sums, index, cpu::OneThread());
  }
  write_totals<cpu::Memory>(images, parts, results, cpu::OneThread());
}

template <Backend kBackendTag, class Real>
void segmentation::Kernels<kBackendTag, Real>::backward(const Images<Real>& images,
                                                        const Upstream& upstream) {
  const int parts = cpu::parts_of(images);
  cpu::each_task(images.count * parts,
                 [&](int64_t task) { cpu::write_part_grads(images, upstream, parts, task); });
}

template struct segmentation::Kernels<kBackend, float>;
template struct segmentation::Kernels<kBackend, double>;

}  // namespace lossops
