#include "ops/detection/cuda/canvas.cuh"
#include "ops/detection/targets/work.h"

namespace lossops {
namespace cuda {
namespace {

constexpr int kPieceElements = 8192;

__global__ void __launch_bounds__(kSlotThreads)
    target_slots_kernel(const __grid_constant__ Targets targets, Object* objects) {
  read_slots(targets.boxes, objects, Targets::kName,
             [&](int64_t image, int64_t slot, const Slot& found) {
               targets.record<Cells>(image, slot, found);
             });
}

// Every cell is written once, with its final value. `Unit` is float or float4.
template <class Unit>
__global__ void __launch_bounds__(kCanvasThreads, 5)
    draw_kernel(const __grid_constant__ Scene scene, float* heatmap, int64_t pieces) {
  constexpr int kWidth = sizeof(Unit) / sizeof(float);
  __shared__ alignas(16) float canvas[kPieceElements];
  for (int64_t index = blockIdx.x; index < pieces; index += gridDim.x) {
    const Piece piece = Piece::at(scene.map, kPieceElements, index);
    const bool painted = scene.paint(piece, canvas);
    auto* units =
        reinterpret_cast<Unit*>(heatmap + piece.image * scene.map.elements() + piece.first);
    for (int i = threadIdx.x; i < piece.count / kWidth; i += kCanvasThreads) {
      units[i] = painted ? reinterpret_cast<const Unit*>(canvas)[i] : Unit{};
    }
  }
}

}  // namespace
}  // namespace cuda

template <Backend kTarget>
void TargetKernels<kTarget>::run(const Targets& targets) {
  using namespace cuda;
  const Boxes& boxes = targets.boxes;
  const Scratch objects(boxes.heatmap.images * boxes.slots * sizeof(Object));
  launch_plain(target_slots_kernel, slot_blocks(boxes), kSlotThreads, targets,
               objects.as<Object>());
  const int64_t pieces = Piece::in_batch(boxes.heatmap, kPieceElements);
  launch_plain(boxes.heatmap.elements() % 4 == 0 ? draw_kernel<float4> : draw_kernel<float>,
               capped_blocks(pieces), kCanvasThreads,
               Scene{boxes.heatmap, boxes.slots, objects.as<Object>()}, targets.heatmap, pieces);
}

template struct TargetKernels<kBackend>;

}  // namespace lossops
