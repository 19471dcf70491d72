// A block's tile in shared memory, and its two ways through it. See Note [Tiles of positions].
#pragma once

#include "ops/families/segmentation/cuda/tile_layout.cuh"
#include "ops/families/segmentation/position.h"

namespace lossops::segmentation {

// A class's probability at a position is exp(logit - offset) * factor.
template <class Real>
struct alignas(kPackBytes) Position {
  Real offset;
  Real factor;
  Real shift;  // See PositionGrads.
  int label;   // This is -1 if the position is ignored.

  [[nodiscard]] LOSSOPS_INLINE Real exp_of(Real logit) const { return exp(logit - offset); }
};

// Along the positions a thread takes this many classes, which share its loads of each Position.
inline constexpr int kOwnClasses = 2;

// How a launch divides its work. All of it is the same for every block.
struct Partition {
  TileLayout layout;
  int threads;
  // Along the positions, the threads form `slices` rows of `columns`. Neighbouring threads go down
  // `run` slices, and then to the next column, which spreads the loads of a planar tile over banks.
  int columns;
  int slices;
  int run;
  int parts;
  int64_t tiles;  // Each image has this many.
};

template <class T, class Real>
class StagedTile {
 public:
  // Returns the bytes that this takes at the start of a block's dynamic shared memory. Forward
  // reuses them for two doubles for each class of each thread.
  static LOSSOPS_ANYWHERE int bytes(const Partition& partition) {
    const int own = partition.layout.positions * sizeof(Position<Real>) +
                    shares(partition) * sizeof(Sums) +
                    2 * buffer_elements(partition.layout) * sizeof(T);
    return ::max(own, partition.threads * kOwnClasses * int{sizeof(double2)});
  }

  LOSSOPS_INLINE StagedTile(const Images<Real>& images, const Partition& partition, char* shared)
      : images_(images),
        partition_(partition),
        layout_(partition.layout),
        positions_(reinterpret_cast<Position<Real>*>(shared)),
        shares_(reinterpret_cast<Sums*>(positions_ + layout_.positions)),
        logits_(reinterpret_cast<T*>(shares_ + shares(partition))),
        column_(threadIdx.x / partition.run % partition.columns),
        slice_(threadIdx.x / (partition.run * partition.columns) * partition.run +
               threadIdx.x % partition.run) {}

  [[nodiscard]] LOSSOPS_INLINE int64_t image() const { return blockIdx.x / partition_.parts; }

  // Along the positions, the thread has these classes and this slice. Either may not exist.
  [[nodiscard]] LOSSOPS_INLINE int own_class(int i) const {
    return column_ + i * partition_.columns;
  }
  [[nodiscard]] LOSSOPS_INLINE int slice() const { return slice_; }

  // Calls `visit()` for each tile of the block's part, while the next one comes into the other
  // buffer.
  template <class Visit>
  LOSSOPS_INLINE void for_each_tile(Visit visit) {
    const int64_t own_image = image();
    Tile next{};
    T* other = logits_ + buffer_elements(layout_);
    const auto start_load = [&](int64_t index) {
      if (index < partition_.tiles) {
        next = images_.tile(own_image, index, layout_.positions);
        TileCopy<T>(layout_, images_.loop.inputs[0], next.input, next.positions).start_load(other);
        prefetch_labels(next);
      }
      __pipeline_commit();
    };
    int64_t index = blockIdx.x % partition_.parts;
    start_load(index);
    while (index < partition_.tiles) {
      tile_ = next;
      T* const loaded = other;
      other = logits_;
      logits_ = loaded;
      load_labels();
      index += partition_.parts;
      start_load(index);
      __pipeline_wait_prior(1);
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
        if (!(sums[0] < Real(kMaxRest))) {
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

  // Calls `step(i, logit, position)` for each of the thread's classes along its slice. With
  // `kWrites`, the step may change the logit.
  template <bool kWrites, class Step>
  LOSSOPS_INLINE void along_positions(Step step) const {
    static_assert(kOwnClasses == 2);
    const int slices = partition_.slices;
    const int stride = slices * layout_.position_stride();
    // A second class that does not exist repeats the first, whose store comes last.
    const bool has_both = own_class(1) < layout_.classes;
    const int apart = has_both ? partition_.columns * layout_.class_stride() : 0;
    T* logit = &of_class(logits_ + slice_ * layout_.position_stride(), column_);
    const Position<Real>* position = positions_ + slice_;
    const Position<Real>* end = positions_ + (slice_ < slices ? tile_.positions : 0);
    const auto walk_by = [&]<int kCount>() {
      LOSSOPS_NO_UNROLL
      while (position + (kCount - 1) * slices < end) {
        // All loads come first, as they could not pass a store.
        T values[kCount][kOwnClasses];
        Position<Real> positions[kCount];
        LOSSOPS_UNROLL
        for (int k = 0; k < kCount; ++k) {
          values[k][0] = logit[k * stride];
          values[k][1] = logit[k * stride + apart];
          positions[k] = position[k * slices];
        }
        LOSSOPS_UNROLL
        for (int k = 0; k < kCount; ++k) {
          step(0, values[k][0], positions[k]);
          step(1, values[k][1], positions[k]);
          if constexpr (kWrites) {
            logit[k * stride + apart] = values[k][1];
            logit[k * stride] = values[k][0];
          }
        }
        logit += kCount * stride;
        position += kCount * slices;
      }
    };
    walk_by.template operator()<3>();
    walk_by.template operator()<1>();
  }

  // Writes the tile as its gradient.
  LOSSOPS_INLINE void store() const {
    __syncthreads();
    TileCopy<T>(layout_, images_.loop.grads[0], tile_.grad, tile_.positions).store(logits_);
  }

 private:
  // Up to this, the rest times any likely upstream gradient is far from float32's overflow.
  static constexpr double kMaxRest = 1e18;

  // Threads exchange their sums only if several share a position.
  static LOSSOPS_ANYWHERE int shares(const Partition& partition) {
    return partition.layout.positions < partition.threads ? partition.threads : 0;
  }

  static LOSSOPS_ANYWHERE int buffer_elements(const TileLayout& layout) {
    return round_up<int>(layout.elements(), kPackBytes / sizeof(T));
  }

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

  LOSSOPS_INLINE void prefetch_labels(const Tile& tile) const {
    const int64_t stride = images_.loop.target.strides[0];
    // A cache line has at least this many labels, unless they are strided.
    constexpr int kLabels = cuda::kLineBytes / sizeof(int64_t);
    if (const int position = threadIdx.x * kLabels; position < tile.positions) {
      cuda::prefetch(tile.target + position * stride);
    }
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
  int column_;
  int slice_;
  Tile tile_;
};

}  // namespace lossops::segmentation
