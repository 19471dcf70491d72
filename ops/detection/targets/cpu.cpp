#include "ops/detection/shared/cpu/canvas.h"
#include "ops/detection/targets/work.h"

namespace lossops {

template <Backend kTarget>
void TargetKernels<kTarget>::run(const Targets& targets) {
  using namespace cpu;
  const Scene scene(targets.boxes, Targets::kName,
                    [&](int64_t image, int64_t slot, const Slot& found) {
                      targets.record<Cells>(image, slot, found);
                    });
  const Extent& map = targets.boxes.heatmap;
  prefer_huge_pages(targets.heatmap, map.images * map.elements() * sizeof(float));
  each_task(Piece::in_batch(map), [&](int64_t task) {
    const Piece piece(map, task);
    float* cells = targets.heatmap + piece.image * map.elements() + piece.first();
    if (!scene.paint(piece, cells)) {
      __builtin_memset(cells, 0, piece.count * sizeof(float));
    }
  });
}

template struct TargetKernels<kBackend>;

}  // namespace lossops
