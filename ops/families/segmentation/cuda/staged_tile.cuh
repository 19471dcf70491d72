// A block's tile in shared memory, and its two ways through it. See Note [Tiles of positions].
#pragma once

#include "ops/families/segmentation/cuda/tile_layout.cuh"
#include "ops/families/segmentation/position.h"

namespace lossops::segmentation {

// A class's probability at a position is exp(logit - offset) * factor.
template <class Real>
struct alignas(kPackBytes) Position {
  Real offset;
  Real factor;  // This is 0 if the position is ignored.
  Real shift;   // See PositionGrads.
  int label;

  // The bound drops a NaN, which the factor brings back unless the position is ignored.
  [[nodiscard]] LOSSOPS_INLINE Real exp_of(Real logit) const {
    return exp(-max(offset - logit, Real(-80)));
  }
};

// How a launch divides its work. All of it is the same for every block.
struct Partition {
  TileLayout layout;
  int threads;
  int slices;  // Along the positions, this many threads share a class.
  int parts = 1;
  int64_t tiles = 0;  // Each image has this many.

  [[nodiscard]] LOSSOPS_ANYWHERE int items() const { return layout.classes * slices; }
};

template <class T, class Real>
class StagedTile {
 public:
  // Returns the bytes that this takes at the start of a block's dynamic shared memory.
  static LOSSOPS_ANYWHERE int bytes(const Partition& partition) {
    return partition.layout.positions * sizeof(Position<Real>) + partition.threads * sizeof(Sums) +
           round_up<int>(partition.layout.elements() * sizeof(T), kPackBytes);
  }

  LOSSOPS_INLINE StagedTile(const Images<Real>& images, const Partition& partition, char* shared)
      : images_(images),
        partition_(partition),
        layout_(partition.layout),
        positions_(reinterpret_cast<Position<Real>*>(shared)),
        shares_(reinterpret_cast<Sums*>(positions_ + layout_.positions)),
        logits_(reinterpret_cast<T*>(shares_ + partition.threads)),
        slice_(threadIdx.x / layout_.classes) {}

  [[nodiscard]] LOSSOPS_INLINE int64_t image() const { return blockIdx.x / partition_.parts; }

  // Calls `visit()` for each tile of the block's part, once it is loaded.
  template <class Visit>
  LOSSOPS_INLINE void for_each_tile(Visit visit) {
    for (int64_t index = blockIdx.x % partition_.parts; index < partition_.tiles;
         index += partition_.parts) {
      tile_ = images_.tile(image(), index, layout_.positions);
      TileCopy<T>(layout_, images_.loop.inputs[0], tile_.input, tile_.positions)
          .start_load(logits_);
      load_labels();
      __pipeline_wait_prior(0);
      __syncthreads();
      visit();
      __syncthreads();
    }
  }

  // Finds each position's softmax. For one that counts, one thread calls
  // `finish(label, the label's logit in the tile, softmax, weighted rest)`, which returns the
  // shift. With `kWeighs`, each class has a weight for its term of the rest.
  template <bool kWeighs, class Finish>
  LOSSOPS_INLINE void along_classes(const Real* weights, Finish finish) const {
    // If the tile has fewer positions than the block has threads, groups of them share the classes.
    const int lanes = min(layout_.positions, partition_.threads);  // This is a power of two.
    const int groups = partition_.threads >> (__ffs(lanes) - 1);
    const int group = threadIdx.x >> (__ffs(lanes) - 1);
    const int share = (layout_.classes + groups - 1) >> (__ffs(groups) - 1);
    const int begin = group * share;
    const int end = min(begin + share, layout_.classes);
    for (int first = 0; first < tile_.positions; first += lanes) {
      const int position = first + (threadIdx.x & (lanes - 1));
      const int label = position < tile_.positions ? positions_[position].label : -1;
      T* logits = logits_ + position * layout_.position_stride();
      // The label's logit is nearly always a safe offset, and spares a pass for the maximum.
      const Real label_logit = label < 0 ? 0 : static_cast<Real>(of_class(logits, label));
      Real offset = label_logit;
      Sums sums =
          label < 0 ? Sums{} : sum_rest<kWeighs>(logits, label, offset, begin, end, weights);
      if (groups > 1) {
        sums = add_groups(sums, lanes);
      }
      if (group == 0 && label >= 0) {
        if (!(sums[0] < Real(1e30))) {
          for (int column = 0; column < layout_.classes; ++column) {
            offset = max(offset, static_cast<Real>(of_class(logits, column)));
          }
          sums = sum_rest<kWeighs>(logits, label, offset, 0, layout_.classes, weights);
        }
        const RowSoftmax<Real> softmax = softmax_of(sums[0], label_logit - offset);
        const Real shift = finish(label, of_class(logits, label), softmax, sums[1]);
        positions_[position] = {offset, softmax.exp_to_p, shift, label};
      }
    }
    __syncthreads();
  }

  // Calls `visit(item, class, walk)` for the thread's items, each of which is a class and a slice
  // of the positions. `walk(step)` calls `step(logit, position)` along that slice. With `kWrites`,
  // the step may change the logit.
  template <bool kWrites, class Visit>
  LOSSOPS_INLINE void along_positions(Visit visit) const {
    const int slices = partition_.slices;
    const int stride = slices * layout_.position_stride();
    LOSSOPS_NO_UNROLL
    for (int item = threadIdx.x; item < partition_.items(); item += partition_.threads) {
      const int column = item - slice_ * layout_.classes;
      visit(item, column, [&](auto step) {
        T* logit = &of_class(logits_ + slice_ * layout_.position_stride(), column);
        const Position<Real>* position = positions_ + slice_;
        const auto walk_by = [&]<int kCount>() {
          LOSSOPS_NO_UNROLL
          while (position < positions_ + tile_.positions - (kCount - 1) * slices) {
            // All loads come first, as they could not pass a store.
            T values[kCount];
            Position<Real> positions[kCount];
            LOSSOPS_UNROLL
            for (int i = 0; i < kCount; ++i) {
              values[i] = logit[i * stride];
              positions[i] = position[i * slices];
            }
            LOSSOPS_UNROLL
            for (int i = 0; i < kCount; ++i) {
              step(values[i], positions[i]);
              if constexpr (kWrites) {
                logit[i * stride] = values[i];
              }
            }
            logit += kCount * stride;
            position += kCount * slices;
          }
        };
        walk_by.template operator()<4>();
        walk_by.template operator()<1>();
      });
    }
  }

  // Writes the tile as its gradient.
  LOSSOPS_INLINE void store() const {
    __syncthreads();
    TileCopy<T>(layout_, images_.loop.grads[0], tile_.grad, tile_.positions).store(logits_);
  }

 private:
  struct alignas(2 * sizeof(Real)) Sums : Array<Real, 2> {};  // These are the rest, and weighted.

  [[nodiscard]] LOSSOPS_INLINE T& of_class(T* logits, int column) const {
    return logits[column * layout_.class_stride()];
  }

  template <bool kWeighs>
  LOSSOPS_INLINE Sums sum_rest(T* logits, int label, Real offset, int begin, int end,
                               const Real* weights) const {
    Sums sums{};
    const T* logit = &of_class(logits, begin);
#pragma unroll 4
    for (int column = begin; column < end; ++column) {
      const Real e = exp(static_cast<Real>(*logit) - offset);
      sums[0] = column == label ? sums[0] : sums[0] + e;
      if constexpr (kWeighs) {
        const Real weighted = sums[1] + e * weights[column];
        sums[1] = column == label ? sums[1] : weighted;
      }
      logit += layout_.class_stride();
    }
    return sums;
  }

  // The first group gets the totals. With several groups, a tile needs this only once.
  LOSSOPS_INLINE Sums add_groups(Sums sums, int lanes) const {
    shares_[threadIdx.x] = sums;
    __syncthreads();
    for (int other = threadIdx.x + lanes; threadIdx.x < lanes && other < partition_.threads;
         other += lanes) {
      sums[0] += shares_[other][0];
      sums[1] += shares_[other][1];
    }
    return sums;
  }

  // Each position starts as an ignored one.
  LOSSOPS_INLINE void load_labels() const {
    const Operand& target = images_.loop.target;
    const auto load = [&](auto read) {
      constexpr int kAtOnce = 2;  // Both loads are in flight before either label is checked.
      for (int first = threadIdx.x; first < tile_.positions; first += kAtOnce * blockDim.x) {
        const int second = min<int>(first + blockDim.x, tile_.positions - 1);
        const auto stored = [&](int position) {
          return read(tile_.target + position * target.strides[0]);
        };
        const Array<decltype(stored(0)), kAtOnce> labels{stored(first), stored(second)};
        positions_[first] = {0, 0, 0, images_.template checked_label<cuda::Memory>(labels[0])};
        if (first + blockDim.x < tile_.positions) {
          positions_[second] = {0, 0, 0, images_.template checked_label<cuda::Memory>(labels[1])};
        }
      }
    };
    if (target.type == Type::i64) {
      load([](const char* at) { return cuda::read<int64_t>(at); });
    } else if (target.type == Type::u8) {
      load([](const char* at) { return cuda::read<uint8_t>(at); });
    } else if (target.type == Type::f32) {
      load([](const char* at) { return cuda::read<float>(at); });
    } else {
      load([&](const char* at) { return cuda::load_rare<double>(at, target.type); });
    }
  }

  const Images<Real>& images_;
  const Partition& partition_;
  const TileLayout& layout_;
  Position<Real>* positions_;
  Sums* shares_;
  T* logits_;
  int slice_;
  Tile tile_;
};

}  // namespace lossops::segmentation
