#include "ops/detection/shared/cuda/canvas.cuh"
#include "ops/detection/targets/work.h"

namespace lossops {
namespace cuda {
namespace {

__global__ void __launch_bounds__(kSlotThreads)
    target_slots_kernel(const __grid_constant__ Targets targets,
                        const __grid_constant__ Scene scene) {
  scene.read_slots(targets.boxes, Targets::kName,
                   [&](int64_t image, int64_t slot, const Slot& found) {
                     targets.record<Cells>(image, slot, found);
                   });
}

#if __CUDA_ARCH__ == 750
constexpr int kDrawBlocks = 4;  // A multiprocessor of Turing holds only 1024 threads.
#else
constexpr int kDrawBlocks = 6;
#endif

// Every cell is written once, with its final value.
template <class Real>
__global__ void __launch_bounds__(kCanvasThreads, kDrawBlocks)
    draw_kernel(const __grid_constant__ Scene scene, float* heatmap) {
  __shared__ alignas(16) float canvas[kCanvasCells];
  const Extent& map = scene.map;
  for (int64_t index = blockIdx.x; index < Piece::in_batch(map); index += gridDim.x) {
    const Piece piece(map, index);
    const bool painted = scene.paint<Real>(piece, canvas);
    const auto copy_in = [&]<class Unit>() {
      auto* units = reinterpret_cast<Unit*>(heatmap + piece.image * map.elements() + piece.first());
      const int count = piece.count * sizeof(float) / sizeof(Unit);
#pragma unroll 4
      for (int i = threadIdx.x; i < count; i += kCanvasThreads) {
        units[i] = painted ? reinterpret_cast<const Unit*>(canvas)[i] : Unit{};
      }
    };
    map.elements() % 4 == 0 ? copy_in.template operator()<float4>()
                            : copy_in.template operator()<float>();
  }
}

}  // namespace
}  // namespace cuda

template <Backend kTarget>
void TargetKernels<kTarget>::run(const Targets& targets) {
  using namespace cuda;
  const Boxes& boxes = targets.boxes;
  const Scratch memory(Scene::bytes(boxes));
  const Scene scene(boxes, memory);
  launch_plain(target_slots_kernel, slot_blocks(boxes), kSlotThreads, targets, scene);
  launch_plain(boxes.corners.type == Type::f64 ? draw_kernel<double> : draw_kernel<float>,
               capped_blocks(Piece::in_batch(boxes.heatmap)), kCanvasThreads, scene,
               targets.heatmap);
}

template struct TargetKernels<kBackend>;

}  // namespace lossops
