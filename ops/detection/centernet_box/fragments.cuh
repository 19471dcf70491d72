// A fragment is a thread's share of a chunk of the logits. `map` gives each logit and its target to
// `visit`, and in backward stores what that returns. A null target tile is all background.
#pragma once

#include "ops/detection/centernet_box/args.h"
#include "ops/detection/shared/cuda/draw.cuh"

namespace lossops::cuda {

// This takes dense, aligned logits. Their loads are in flight while the chunk's targets are drawn.
template <class T, bool kGradients>
class VectorizedFragment {
 public:
  using Real = float;
  // This many blocks fit an SM without spilling registers.
  static constexpr int kBlocks = sizeof(T) == 2 ? 4 : 3;

  static bool suits(const Extent& map, const View& view) {
    const int64_t starts = reinterpret_cast<int64_t>(view.data) | view.strides[0];
    return view.data == nullptr ||
           (map.is_dense(view) && (starts | map.elements() * view.bytes) % sizeof(Logits) == 0);
  }

  LOSSOPS_INLINE VectorizedFragment(const BoxLoss& loss, const Chunk& chunk) {
    const char* start = start_of(loss.logits, chunk);
    LOSSOPS_UNROLL
    for (int pack = 0; pack < kPacks; ++pack) {
      // A pack past the end repeats the last, so that loads need no condition.
      const uint32_t at = min(column(pack), chunk.count - kWidth) * sizeof(T);
      logits_[pack] = Logits::template load<Eviction::normal>(start + at);
    }
  }

  template <class Visit>
  LOSSOPS_INLINE void map(const BoxLoss& loss, const Chunk& chunk, const float* target_tile,
                          Visit visit) const {
    // With a target that is known to be 0, a third of the formula folds away.
    target_tile == nullptr ? map_packs<false>(loss, chunk, target_tile, visit)
                           : map_packs<true>(loss, chunk, target_tile, visit);
  }

 private:
  static constexpr int kWidth = 16 / sizeof(T);
  static constexpr int kPacks = kChunkElements / kDrawThreads / kWidth;
  using Logits = Pack<T, kWidth>;
  using Targets = Pack<float, kWidth>;

  static LOSSOPS_INLINE int column(int pack) {
    return (pack * kDrawThreads + static_cast<int>(threadIdx.x)) * kWidth;
  }

  static LOSSOPS_INLINE char* start_of(const View& view, const Chunk& chunk) {
    return view.data + chunk.image * view.strides[0] + chunk.first() * sizeof(T);
  }

  template <bool kDrawn, class Visit>
  LOSSOPS_INLINE void map_packs(const BoxLoss& loss, const Chunk& chunk, const float* target_tile,
                                Visit& visit) const {
    char* start = start_of(loss.grad, chunk);
    LOSSOPS_UNROLL
    for (int pack = 0; pack < kPacks; ++pack) {
      if (column(pack) < chunk.count) {
        const Targets targets =
            kDrawn ? *reinterpret_cast<const Targets*>(target_tile + column(pack)) : Targets{};
        float grads[kWidth];
        LOSSOPS_UNROLL
        for (int i = 0; i < kWidth; ++i) {
          grads[i] = visit(logits_[pack][i], targets[i]);
        }
        if constexpr (kGradients) {
          Logits::of([&](int i) { return grads[i]; }).store(start + column(pack) * sizeof(T));
        }
      }
    }
  }

  Logits logits_[kPacks];
};

// This takes every other type and stride.
template <class RealType, bool kGradients>
struct StridedFragment {
  using Real = RealType;
  static constexpr int kBlocks = 4;

  LOSSOPS_INLINE StridedFragment(const BoxLoss& /*loss*/, const Chunk& /*chunk*/) {}

  template <class Visit>
  LOSSOPS_INLINE void map(const BoxLoss& loss, const Chunk& chunk, const float* target_tile,
                          Visit visit) const {
    const Extent& extent = loss.boxes.heatmap;
    LOSSOPS_NO_UNROLL
    for (int i = threadIdx.x; i < chunk.count; i += kDrawThreads) {
      const Real logit = Memory::get<Real>(extent.at(loss.logits, chunk.image, chunk.first() + i));
      const Real grad =
          visit(logit, static_cast<Real>(target_tile == nullptr ? 0 : target_tile[i]));
      if constexpr (kGradients) {
        store(extent.at(loss.grad, chunk.image, chunk.first() + i).data, loss.grad.type, grad);
      }
    }
  }
};

}  // namespace lossops::cuda
