// One kernel reads the boxes, and another sweeps the logits. Forward sums the L1 terms in the
// first; backward scatters their gradients in a third.
#include "ops/detection/cuda/canvas.cuh"
#include "ops/detection/cuda/regression.cuh"
#include "ops/losses/centernet_box/work.h"

namespace lossops {
namespace cuda {
namespace {

using SlotSums = Values<double, 3>;  // of the two L1 terms, and of the objects

// What the first kernel leaves to the second in forward.
struct SlotTotals {
  Values<Job, 2> jobs;
  SlotSums* of_block;  // null in backward
  int blocks;

  // Writes the two L1 terms, and returns the number of objects. One whole block calls this.
  LOSSOPS_INLINE double finish() const {
    SlotSums sums{};
    for (int block = threadIdx.x; block < blocks; block += blockDim.x) {
      LOSSOPS_UNROLL
      for (int i = 0; i < 3; ++i) {
        sums[i] += of_block[block][i];
      }
    }
    sums = Team(blockDim.x).total(sums);
    if (threadIdx.x > 0) {
      return 0;
    }
    write_total<Cells>(jobs[0], sums[0], sums[2]);
    write_total<Cells>(jobs[1], sums[1], sums[2]);
    return sums[2];
  }
};

__global__ void __launch_bounds__(kSlotThreads)
    box_slots_kernel(const __grid_constant__ BoxRegressions regressions, Object* objects,
                     SlotSums* of_block) {
  const Boxes& boxes = regressions[0].source.boxes;
  SlotSums sums{};
  read_slots(boxes, objects, BoxLoss::kName, [&](int64_t image, int64_t slot, const Slot& found) {
    if (of_block != nullptr && found.object.label >= 0) {
      const int64_t cell = cell_of(found.object, boxes.heatmap);
      LOSSOPS_UNROLL
      for (int i = 0; i < 4; ++i) {
        sums[i / 2] += regressions[i / 2].term<Cells>(image, slot, i % 2, cell);
      }
      sums[2] += 1;
    }
  });
  if (of_block != nullptr) {
    sums = Team(kSlotThreads).total(sums);
    if (threadIdx.x == 0) {
      of_block[blockIdx.x] = sums;
    }
  }
}

// A thread's share of a piece of dense, aligned logits. It is loaded before the piece is painted.
template <class T>
struct PackedShare {
  using Real = float;
  static constexpr int kWidth = 16 / sizeof(T);
  static constexpr int kPacks = 4;
  static constexpr int kElements = kCanvasThreads * kPacks * kWidth;

  Spots<kWidth, kPacks> spots;
  Pack<T, kWidth> logits[kPacks];

  LOSSOPS_INLINE PackedShare(const BoxLoss& loss, const Piece& piece)
      : spots{static_cast<int>(threadIdx.x) * kWidth, kCanvasThreads * kWidth, piece.count} {
    const char* start = loss.logits.at(piece.image).data + piece.first * sizeof(T);
    every_pack(spots, [&](int pack) {
      const uint32_t column = exists() ? spots.column(pack) : 0;
      logits[pack] = loss.job.gradients
                         ? Pack<T, kWidth>::template load<Reuse::never>(start + column * sizeof(T))
                         : Pack<T, kWidth>::template load<Reuse::later>(start + column * sizeof(T));
    });
  }

  LOSSOPS_INLINE bool exists() const { return spots.first < spots.end; }

  // Gives each logit and its target to `visit`, and in backward stores what that returns.
  template <bool kGradients, class Visit>
  LOSSOPS_INLINE void map(const BoxLoss& loss, const Piece& piece, const float* canvas,
                          Visit visit) const {
    const auto map_with = [&](auto targets_at) {
      each_pack(spots, [&](int pack) {
        const Pack<float, kWidth> targets = targets_at(spots.column(pack));
        const auto grads =
            Pack<T, kWidth>::of([&](int i) { return visit(logits[pack][i], targets[i]); });
        if constexpr (kGradients) {
          grads.store(loss.grad.at(piece.image).data +
                      (piece.first + spots.column(pack)) * sizeof(T));
        }
      });
    };
    if (!exists()) {
      return;
    }
    if (canvas == nullptr) {
      map_with([](int /*column*/) { return Pack<float, kWidth>{}; });  // most of it folds away
    } else {
      map_with([&](int column) {
        return *reinterpret_cast<const Pack<float, kWidth>*>(canvas + column);
      });
    }
  }
};

// The same for every other type and stride.
template <class RealType>
struct GeneralShare {
  using Real = RealType;
  static constexpr int kElements = kCanvasThreads * 16;

  LOSSOPS_INLINE GeneralShare(const BoxLoss& /*loss*/, const Piece& /*piece*/) {}

  template <bool kGradients, class Visit>
  LOSSOPS_INLINE void map(const BoxLoss& loss, const Piece& piece, const float* canvas,
                          Visit visit) const {
    const Extent& extent = loss.boxes.heatmap;
    LOSSOPS_NO_UNROLL
    for (int i = threadIdx.x; i < piece.count; i += kCanvasThreads) {
      const Real logit = Cells::get<Real>(extent.at(loss.logits, piece.image, piece.first + i));
      const Real grad = visit(logit, static_cast<Real>(canvas == nullptr ? 0 : canvas[i]));
      if constexpr (kGradients) {
        store(extent.at(loss.grad, piece.image, piece.first + i).data, loss.grad.type, grad);
      }
    }
  }
};

template <class Share, bool kGradients>
__global__ void __launch_bounds__(kCanvasThreads, 4)
    box_focal_kernel(const __grid_constant__ Totals totals, const __grid_constant__ BoxLoss loss,
                     const __grid_constant__ Scene scene,
                     const __grid_constant__ SlotTotals slot_totals, int64_t pieces) {
  using Real = typename Share::Real;
  __shared__ alignas(16) float canvas[Share::kElements];
  const Real scale = kGradients ? gradient_scale<Cells, Real>(totals.job) : 0;
  Sums sums{};
  if (!kGradients && blockIdx.x == 0) {
    sums[1] = slot_totals.finish();
  }
  for (int64_t turn = blockIdx.x; turn < pieces; turn += gridDim.x) {
    // Gradients start at the end, which forward may have left in L2.
    const Piece piece =
        Piece::at(scene.map, Share::kElements, kGradients ? pieces - 1 - turn : turn);
    const Share share(loss, piece);
    const bool painted = scene.paint(piece, canvas);
    Real sum = 0;
    share.template map<kGradients>(loss, piece, painted ? canvas : nullptr,
                                   [&](Real logit, Real target) {
                                     const BoxLoss::Focal focal{};
                                     if constexpr (kGradients) {
                                       return times(focal.slopes(logit, target)[0], scale);
                                     } else {
                                       return sum += focal.value(logit, target);
                                     }
                                   });
    sums[0] += sum;
  }
  if constexpr (!kGradients) {
    contribute(totals, sums);
  }
}

template <class Share>
void launch_focal(const BoxLoss& loss, const Scene& scene, const SlotTotals& slot_totals) {
  const int64_t pieces = Piece::in_batch(scene.map, Share::kElements);
  launch(loss.job.gradients ? box_focal_kernel<Share, true> : box_focal_kernel<Share, false>,
         loss.job,
         {pieces, kCanvasThreads, 0, /*most_summing_per_multiprocessor=*/knob("BOXSUM", 16)}, loss,
         scene, slot_totals, pieces);
}

bool is_packable(const Extent& map, const View& view) {
  const int64_t starts = reinterpret_cast<int64_t>(view.data) | view.strides[0];
  return view.data == nullptr ||
         (map.is_dense(view) && (starts | map.elements() * view.bytes) % 16 == 0);
}

void launch_focal(const BoxLoss& loss, const Scene& scene, const SlotTotals& slot_totals) {
  if (loss.job.in_double) {
    launch_focal<GeneralShare<double>>(loss, scene, slot_totals);
  } else if (!is_packable(scene.map, loss.logits) || !is_packable(scene.map, loss.grad)) {
    launch_focal<GeneralShare<float>>(loss, scene, slot_totals);
  } else if (loss.logits.type == Type::f32) {
    launch_focal<PackedShare<float>>(loss, scene, slot_totals);
  } else if (loss.logits.type == Type::f16) {
    launch_focal<PackedShare<__half>>(loss, scene, slot_totals);
  } else {
    launch_focal<PackedShare<__nv_bfloat16>>(loss, scene, slot_totals);
  }
}

}  // namespace
}  // namespace cuda

template <Backend kTarget>
void BoxLossKernels<kTarget>::run(const BoxLoss& loss, BoxRegressions regressions) {
  using namespace cuda;
  const Boxes& boxes = loss.boxes;
  const int blocks = slot_blocks(boxes);
  const Scratch objects(boxes.heatmap.images * boxes.slots * sizeof(Object));
  const Scratch sums(loss.job.loss ? blocks * sizeof(SlotSums) : 0);
  for (Regression<BoxTargets>& regression : regressions.items) {
    regression.source.objects = objects.as<Object>();
  }
  launch_plain(box_slots_kernel, blocks, kSlotThreads, regressions, objects.as<Object>(),
               sums.as<SlotSums>());
  if (loss.job.loss || loss.grad.data != nullptr) {
    launch_focal(loss, {boxes.heatmap, boxes.slots, objects.as<Object>()},
                 {{regressions[0].job, regressions[1].job}, sums.as<SlotSums>(), blocks});
  }
  if (regressions[0].grad.data != nullptr || regressions[1].grad.data != nullptr) {
    scatter_gradients(regressions);
  }
}

template struct BoxLossKernels<kBackend>;

}  // namespace lossops
