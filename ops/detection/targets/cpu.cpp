#include "ops/detection/shared/cpu/draw.h"
#include "ops/detection/targets/args.h"

namespace lossops {

template <Backend kBackendTag>
void TargetKernels<kBackendTag>::run(const Targets& targets) {
  using namespace cpu;
  const ObjectTable table(targets.boxes, Targets::kName,
                          [&](int64_t image, int64_t slot, const Slot& found) {
                            targets.record<Memory>(image, slot, found);
                          });
  const Extent& map = targets.boxes.heatmap;
  prefer_huge_pages(targets.heatmap, map.images * map.elements() * sizeof(float));
  each_task(Chunk::in_batch(map), [&](int64_t task) {
    const Chunk chunk(map, task);
    float* cells = targets.heatmap + chunk.image * map.elements() + chunk.first();
    if (!table.draw(chunk, cells)) {
      __builtin_memset(cells, 0, chunk.count * sizeof(float));
    }
  });
}

template struct TargetKernels<kBackend>;

}  // namespace lossops
