// One kernel reads the boxes, and another sweeps the logits. Forward sums the L1 terms in the
// first, and backward scatters their gradients in further blocks of the second.
#include "ops/detection/centernet_box/shares.cuh"
#include "ops/detection/shared/cuda/regression.cuh"

namespace lossops {
namespace cuda {
namespace {

using SlotSums = Values<double, 3>;  // of the two L1 terms, and of the objects

// What the first kernel leaves to the second in forward.
struct SlotTotals {
  Values<Job, 2> jobs;
  SlotSums* of_block;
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
    box_slots_kernel(const __grid_constant__ BoxRegressions regressions,
                     const __grid_constant__ Scene scene, SlotSums* of_block) {
  const Boxes& boxes = regressions[0].source.boxes;
  SlotSums sums{};
  scene.read_slots(boxes, BoxLoss::kName, [&](int64_t image, int64_t slot, const Slot& found) {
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

template <class Share>
__global__ void __launch_bounds__(kCanvasThreads, Share::kBlocks)
    box_loss_kernel(const __grid_constant__ Totals totals, const __grid_constant__ BoxLoss loss,
                    const __grid_constant__ Scene scene,
                    const __grid_constant__ SlotTotals slot_totals) {
  using Real = typename Share::Real;
  __shared__ alignas(16) float canvas[kCanvasCells];
  Sums sums{};
  if (blockIdx.x == 0) {
    sums[1] = slot_totals.finish();
  }
  for (int64_t index = blockIdx.x; index < Piece::in_batch(scene.map); index += gridDim.x) {
    const Piece piece(scene.map, index);
    const Share share(loss, piece);
    const bool painted = scene.paint<Real>(piece, canvas);
    Real sum = 0;
    share.map(loss, piece, painted ? canvas : nullptr, [&](Real logit, Real target) {
      return sum += BoxLoss::Focal{}.value(logit, target);
    });
    sums[0] += sum;
  }
  contribute(totals, sums);
}

// Where each kind of work ends among the blocks' turns.
struct Turns {
  int64_t wh, reg, logits;
};

template <class Share>
__global__ void __launch_bounds__(kCanvasThreads, Share::kBlocks)
    box_gradient_kernel(const __grid_constant__ BoxLoss loss, const __grid_constant__ Scene scene,
                        const __grid_constant__ BoxRegressions regressions, Turns ends) {
  static_assert(kScatterThreads == kCanvasThreads);
  using Real = typename Share::Real;
  __shared__ union alignas(16) {
    float canvas[kCanvasCells];
    ScatterRange range;
  } shared;
  int64_t turn = blockIdx.x;
  for (; turn < ends.reg; turn += gridDim.x) {
    const bool reg = turn >= ends.wh;
    scatter_gradient(regressions[reg], reg ? turn - ends.wh : turn, shared.range);
  }
  for (; turn < ends.logits; turn += gridDim.x) {
    // From the end, which forward may have left in L2.
    const Piece piece(scene.map, ends.logits - 1 - turn);
    const Share share(loss, piece);
    const Real scale = gradient_scale<Cells, Real>(loss.job);
    const bool painted = scene.paint<Real>(piece, shared.canvas);
    if (scale == 0) {  // See Note [Unused outputs].
      share.map(loss, piece, nullptr, [](Real /*logit*/, Real /*target*/) { return Real(0); });
      continue;
    }
    share.map(loss, piece, painted ? shared.canvas : nullptr, [&](Real logit, Real target) {
      return scale * BoxLoss::Focal{}.slopes(logit, target)[0];
    });
  }
}

// Calls `visit` with the share that fits the logits.
template <bool kGradients, class Visit>
void with_share(const BoxLoss& loss, Visit visit) {
  using Packed = PackedShare<float, kGradients>;
  const Extent& map = loss.boxes.heatmap;
  if (loss.job.in_double) {
    visit.template operator()<GeneralShare<double, kGradients>>();
  } else if (!Packed::suits(map, loss.logits) || !Packed::suits(map, loss.grad)) {
    visit.template operator()<GeneralShare<float, kGradients>>();
  } else if (loss.logits.type == Type::f32) {
    visit.template operator()<Packed>();
  } else if (loss.logits.type == Type::f16) {
    visit.template operator()<PackedShare<__half, kGradients>>();
  } else {
    visit.template operator()<PackedShare<__nv_bfloat16, kGradients>>();
  }
}

}  // namespace
}  // namespace cuda

template <Backend kTarget>
void BoxLossKernels<kTarget>::run(const BoxLoss& loss, BoxRegressions regressions) {
  using namespace cuda;
  const Scratch memory(Scene::bytes(loss.boxes));
  const Scene scene(loss.boxes, memory);
  const int blocks = slot_blocks(loss.boxes);
  const Scratch sums(loss.job.loss ? blocks * sizeof(SlotSums) : 0);
  for (Regression<BoxTargets>& regression : regressions.items) {
    regression.source.objects = scene.objects;
  }
  launch_plain(box_slots_kernel, blocks, kSlotThreads, regressions, scene, sums.as<SlotSums>());

  const int64_t pieces = Piece::in_batch(scene.map);
  if (loss.job.loss) {
    const SlotTotals totals{{regressions[0].job, regressions[1].job}, sums.as<SlotSums>(), blocks};
    return with_share<false>(loss, [&]<class Share>() {
      launch(box_loss_kernel<Share>, loss.job,
             {pieces, kCanvasThreads, 0, /*most_summing_per_multiprocessor=*/16, Share::kBlocks},
             loss, scene, totals);
    });
  }
  Turns ends{};
  ends.wh = scatter_items(regressions[0]);
  ends.reg = ends.wh + scatter_items(regressions[1]);
  ends.logits = ends.reg + (loss.grad.data == nullptr ? 0 : pieces);
  with_share<true>(loss, [&]<class Share>() {
    launch_plain(box_gradient_kernel<Share>, capped_blocks(ends.logits), kCanvasThreads, loss,
                 scene, regressions, ends);
  });
}

template struct BoxLossKernels<kBackend>;

}  // namespace lossops
