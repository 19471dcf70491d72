// A tile in the cache, as a line of vectors for each class. A vector's lanes are positions.
#pragma once

#include <memory>

#include "ops/cpu/half.h"
#include "ops/cpu/tile.h"
#include "ops/families/segmentation/args.h"
#include "ops/families/segmentation/position.h"

namespace lossops::cpu {
inline namespace LOSSOPS_ISA {

template <class Real>
class StagedTile {
 public:
  using V = Vec<Real>;
  static constexpr int kMaxVectors = 32;

  // Returns a tile's number of positions. Planes are read in long runs, for the hardware's
  // prefetcher. Interleaved classes are gathered, which needs the whole tile in L1.
  static int size_for(const segmentation::Images<Real>& images) {
    const int bytes = images.loop.column_major ? 256 << 10 : 16 << 10;
    const int vectors = bytes / (images.classes() * int{sizeof(V)});
    return (vectors < 1 ? 1 : min(vectors, kMaxVectors)) * V::kLanes;
  }

  explicit StagedTile(const segmentation::Images<Real>& images)
      : images_(images),
        pitch_(size_for(images) / V::kLanes),
        lines_(new V[int64_t{pitch_} * images.classes()]) {}

  [[nodiscard]] int vectors() const { return shape_.vectors<Real>(); }
  [[nodiscard]] V* line(int column) const { return lines_.get() + int64_t{column} * pitch_; }

  // Calls `visit(position, label)` for each position that counts.
  template <class Visit>
  LOSSOPS_INLINE void for_each_label(Visit visit) const {
    for (int position = 0; position < shape_.columns; ++position) {
      if (labels_[position] >= 0) {
        visit(position, labels_[position]);
      }
    }
  }

  static LOSSOPS_INLINE Real& at(V* vectors, int position) {
    return reinterpret_cast<Real*>(vectors)[position];
  }

  // Leaves exp(logit - largest logit) in the lines. That is 0 for a label, and for all classes of a
  // position that does not count, whose `label_gaps` are 0.
  LOSSOPS_INLINE void load(const segmentation::Tile& tile) {
    shape_ = {tile.positions, 1, false};
    load_labels(tile);
    V tops[kMaxVectors];
    for (int vector = 0; vector < vectors(); ++vector) {
      tops[vector] = -infinity<V>();
      counts_[vector] = label_gaps[vector] = rests[vector] = V(0);
    }
    const Operand& input = images_.loop.inputs[0];
    for (int column = 0; column < images_.classes(); ++column) {
      V* out = line(column);
      const auto logits =
          load_tile(along_positions(input), tile.input + column * input.col_stride, shape_, out);
      // A view of a constant has only vector 0, so the loop overwrites vector 0 last.
      for (int vector = vectors() - 1; vector >= 0; --vector) {
        out[vector] = logits[vector];
        tops[vector] = max(tops[vector], out[vector]);
      }
    }
    for_each_label([&](int position, int label) {
      at(counts_, position) = 1;
      at(label_gaps, position) = at(line(label), position) - at(tops, position);
      at(line(label), position) = -infinity<Real>();
    });
    for (int column = 0; column < images_.classes(); ++column) {
      V* values = line(column);
      for (int vector = 0; vector < vectors(); ++vector) {
        values[vector] = select(counts_[vector] > V(0), exp(values[vector] - tops[vector]), V(0));
        rests[vector] = rests[vector] + values[vector];
      }
    }
  }

  // Writes the lines as the tile's gradient.
  LOSSOPS_INLINE void store(const segmentation::Tile& tile) const {
    const Operand& grad = images_.loop.grads[0];
    for (int column = 0; column < images_.classes(); ++column) {
      store_tile(along_positions(grad), tile.grad + column * grad.col_stride, shape_, line(column));
    }
  }

  // These are the arguments of segmentation::softmax_of.
  V rests[kMaxVectors];
  V label_gaps[kMaxVectors];

 private:
  static LOSSOPS_INLINE Operand along_positions(Operand operand) {
    operand.col_stride = operand.strides[0];
    return operand;
  }

  LOSSOPS_INLINE void load_labels(const segmentation::Tile& tile) {
    const Operand& target = images_.loop.target;
    visit_type<Float16, BFloat16>(target.type, [&]<class T>() {
      for (int position = 0; position < tile.positions; ++position) {
        const char* at = tile.target + position * target.strides[0];
        if constexpr (std::is_arithmetic_v<T>) {
          labels_[position] =
              images_.template checked_label<Memory>(*reinterpret_cast<const T*>(at));
        } else {
          labels_[position] = images_.template checked_label<Memory>(cpu::load(at, target.type));
        }
      }
    });
  }

  const segmentation::Images<Real>& images_;
  int pitch_;
  std::unique_ptr<V[]> lines_;
  TileShape shape_{};
  int labels_[kMaxVectors * V::kLanes];
  V counts_[kMaxVectors];  // A lane is 1 if its position counts, and otherwise 0.
};

}  // namespace LOSSOPS_ISA
}  // namespace lossops::cpu
