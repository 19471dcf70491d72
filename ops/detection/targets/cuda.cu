#include "ops/detection/shared/cuda/draw.cuh"
#include "ops/detection/targets/args.h"

namespace lossops {
namespace cuda {
namespace {

__global__ void __launch_bounds__(kSlotThreads)
    target_slots_kernel(const __grid_constant__ Targets targets,
                        const __grid_constant__ ObjectTable table) {
  table.read_slots(targets.boxes, Targets::kName,
                   [&](int64_t image, int64_t slot, const Slot& found) {
                     targets.record<Memory>(image, slot, found);
                   });
}

#if __CUDA_ARCH__ == 750
constexpr int kDrawBlocks = 4;  // A multiprocessor of Turing holds only 1024 threads.
#else
constexpr int kDrawBlocks = 6;
#endif

// Every cell is written once, with its final value.
template <class Real>
__global__ void __launch_bounds__(kDrawThreads, kDrawBlocks)
    draw_kernel(const __grid_constant__ ObjectTable table, float* heatmap) {
  __shared__ alignas(16) float target_tile[kTileCells];
  const Extent& map = table.map;
  for (int64_t index = blockIdx.x; index < Chunk::in_batch(map); index += gridDim.x) {
    const Chunk chunk(map, index);
    const bool drawn = table.draw<Real>(chunk, target_tile);
    const auto copy_in = [&]<class Unit>() {
      auto* units = reinterpret_cast<Unit*>(heatmap + chunk.image * map.elements() + chunk.first());
      const int count = chunk.count * sizeof(float) / sizeof(Unit);
#pragma unroll 4
      for (int i = threadIdx.x; i < count; i += kDrawThreads) {
        units[i] = drawn ? reinterpret_cast<const Unit*>(target_tile)[i] : Unit{};
      }
    };
    map.elements() % 4 == 0 ? copy_in.template operator()<float4>()
                            : copy_in.template operator()<float>();
  }
}

}  // namespace
}  // namespace cuda

template <Backend kBackendTag>
void TargetKernels<kBackendTag>::run(const Targets& targets) {
  using namespace cuda;
  const Boxes& boxes = targets.boxes;
  const Scratch memory(ObjectTable::bytes(boxes));
  const ObjectTable table(boxes, memory);
  launch(target_slots_kernel, slot_blocks(boxes), kSlotThreads, targets, table);
  launch(boxes.corners.type == Type::f64 ? draw_kernel<double> : draw_kernel<float>,
         min(Chunk::in_batch(boxes.heatmap), kMaxBlocks), kDrawThreads, table, targets.heatmap);
}

template struct TargetKernels<kBackend>;

}  // namespace lossops
