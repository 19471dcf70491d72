// One kernel reads the boxes, and another the logits. Forward sums the L1 terms in the first, and
// backward scatters their gradients in further blocks of the second.
#include "ops/detection/centernet_box/fragments.cuh"
#include "ops/detection/shared/cuda/regression.cuh"

namespace lossops {
namespace cuda {
namespace {

// These are the sums of the two L1 terms, and the number of objects.
using SlotSums = Array<double, 3>;

// What the first kernel leaves to the second in forward.
struct SlotTotals {
  Array<KernelFlags, 2> flags;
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
    sums = ThreadGroup(blockDim.x).total(sums);
    if (threadIdx.x > 0) {
      return 0;
    }
    write_total<Memory>(flags[0], sums[0], sums[2]);
    write_total<Memory>(flags[1], sums[1], sums[2]);
    return sums[2];
  }
};

__global__ void __launch_bounds__(kSlotThreads)
    box_slots_kernel(const __grid_constant__ BoxRegressions regressions,
                     const __grid_constant__ ObjectTable table, SlotSums* of_block) {
  const Boxes& boxes = regressions[0].source.boxes;
  SlotSums sums{};
  table.read_slots(boxes, BoxLoss::kName, [&](int64_t image, int64_t slot, const Slot& found) {
    if (of_block != nullptr && found.object.label >= 0) {
      const int64_t cell = cell_of(found.object, boxes.heatmap);
      LOSSOPS_UNROLL
      for (int i = 0; i < 4; ++i) {
        sums[i / 2] += slot_loss(regressions[i / 2], image, slot, i % 2, cell);
      }
      sums[2] += 1;
    }
  });
  if (of_block != nullptr) {
    sums = ThreadGroup(kSlotThreads).total(sums);
    if (threadIdx.x == 0) {
      of_block[blockIdx.x] = sums;
    }
  }
}

template <class Fragment>
__global__ void __launch_bounds__(kDrawThreads, Fragment::kBlocks)
    box_loss_kernel(const __grid_constant__ GridReduction reduction,
                    const __grid_constant__ BoxLoss loss, const __grid_constant__ ObjectTable table,
                    const __grid_constant__ SlotTotals slot_totals) {
  using Real = typename Fragment::Real;
  __shared__ alignas(16) float target_tile[kTileCells];
  Sums sums{};
  if (blockIdx.x == 0) {
    sums[1] = slot_totals.finish();
  }
  for (int64_t index = blockIdx.x; index < Chunk::in_batch(table.map); index += gridDim.x) {
    const Chunk chunk(table.map, index);
    const Fragment fragment(loss, chunk);
    const bool drawn = table.draw<Real>(chunk, target_tile);
    Real sum = 0;
    fragment.map(loss, chunk, drawn ? target_tile : nullptr, [&](Real logit, Real target) {
      return sum += BoxLoss::Focal{}.value(logit, target);
    });
    sums[0] += sum;
  }
  grid_reduce(reduction, sums);
}

// Says where each kind of work ends among the items that the blocks share.
struct WorkEnds {
  int64_t wh, reg, logits;
};

template <class Fragment>
__global__ void __launch_bounds__(kDrawThreads, Fragment::kBlocks)
    box_gradient_kernel(const __grid_constant__ BoxLoss loss,
                        const __grid_constant__ ObjectTable table,
                        const __grid_constant__ BoxRegressions regressions, WorkEnds ends) {
  static_assert(kScatterThreads == kDrawThreads);
  using Real = typename Fragment::Real;
  __shared__ union alignas(16) {
    float target_tile[kTileCells];
    ScatterRange range;
  } shared;
  int64_t item = blockIdx.x;
  for (; item < ends.reg; item += gridDim.x) {
    const bool reg = item >= ends.wh;
    scatter_gradient(regressions[reg], reg ? item - ends.wh : item, shared.range);
  }
  for (; item < ends.logits; item += gridDim.x) {
    // Backward starts at the end, which forward may have left in L2.
    const Chunk chunk(table.map, ends.logits - 1 - item);
    const Fragment fragment(loss, chunk);
    const Real scale = gradient_scale<Memory, Real>(loss.flags);
    const bool drawn = table.draw<Real>(chunk, shared.target_tile);
    if (scale == 0) {  // See Note [Unused outputs].
      fragment.map(loss, chunk, nullptr, [](Real /*logit*/, Real /*target*/) { return Real(0); });
      continue;
    }
    fragment.map(loss, chunk, drawn ? shared.target_tile : nullptr, [&](Real logit, Real target) {
      return scale * BoxLoss::Focal{}.derivatives(logit, target)[0];
    });
  }
}

// Calls `visit` with the fragment type that fits the logits.
template <bool kGradients, class Visit>
void with_fragment(const BoxLoss& loss, Visit visit) {
  using Vectorized = VectorizedFragment<float, kGradients>;
  const Extent& map = loss.boxes.heatmap;
  if (loss.flags.in_double) {
    visit.template operator()<StridedFragment<double, kGradients>>();
  } else if (!Vectorized::suits(map, loss.logits) || !Vectorized::suits(map, loss.grad)) {
    visit.template operator()<StridedFragment<float, kGradients>>();
  } else if (loss.logits.type == Type::f32) {
    visit.template operator()<Vectorized>();
  } else if (loss.logits.type == Type::f16) {
    visit.template operator()<VectorizedFragment<__half, kGradients>>();
  } else {
    visit.template operator()<VectorizedFragment<__nv_bfloat16, kGradients>>();
  }
}

}  // namespace
}  // namespace cuda

template <Backend kBackendTag>
void BoxLossKernels<kBackendTag>::run(const BoxLoss& loss, BoxRegressions regressions) {
  using namespace cuda;
  const Scratch memory(ObjectTable::bytes(loss.boxes));
  const ObjectTable table(loss.boxes, memory);
  const int blocks = slot_blocks(loss.boxes);
  const Scratch sums(loss.flags.loss ? blocks * sizeof(SlotSums) : 0);
  for (Regression<BoxTargets>& regression : regressions.items) {
    regression.source.objects = table.objects;
  }
  launch(box_slots_kernel, blocks, kSlotThreads, regressions, table, sums.as<SlotSums>());

  const int64_t chunks = Chunk::in_batch(table.map);
  if (loss.flags.loss) {
    const SlotTotals reduction{
        {regressions[0].flags, regressions[1].flags}, sums.as<SlotSums>(), blocks};
    return with_fragment<false>(loss, [&]<class Fragment>() {
      constexpr int kWaves = 5;  // Whole waves of blocks leave no SM idle at the end.
      launch_reduce(
          box_loss_kernel<Fragment>, loss.flags,
          {chunks, kDrawThreads, 0, /*max_summing_per_multiprocessor=*/kWaves * Fragment::kBlocks,
           Fragment::kBlocks},
          loss, table, reduction);
    });
  }
  WorkEnds ends{};
  ends.wh = scatter_items(regressions[0]);
  ends.reg = ends.wh + scatter_items(regressions[1]);
  ends.logits = ends.reg + (loss.grad.data == nullptr ? 0 : chunks);
  with_fragment<true>(loss, [&]<class Fragment>() {
    launch(box_gradient_kernel<Fragment>, min(ends.logits, kMaxBlocks), kDrawThreads, loss, table,
           regressions, ends);
  });
}

template struct BoxLossKernels<kBackend>;

}  // namespace lossops
