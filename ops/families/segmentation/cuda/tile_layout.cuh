// Where a tile lies in shared memory, and how it gets there and back.
#pragma once

#include <cuda_pipeline_primitives.h>

#include "ops/cuda/launch.cuh"
#include "ops/families/segmentation/args.h"

namespace lossops::segmentation {

inline constexpr int kPackBytes = sizeof(uint4);

// A tile keeps the input's order: its lines are classes if it is planar, and otherwise positions.
struct TileLayout {
  int positions;
  int classes;
  bool planar;
  int pitch;  // This many elements lie between the starts of two lines.

  [[nodiscard]] LOSSOPS_ANYWHERE int elements() const {
    return pitch * (planar ? classes : positions);
  }
  [[nodiscard]] LOSSOPS_INLINE int class_stride() const { return planar ? pitch : 1; }
  [[nodiscard]] LOSSOPS_INLINE int position_stride() const { return planar ? 1 : pitch; }
};

// Lines of whole packs get an odd number of them, which spreads a column over the banks. Other
// lines have no gaps, so that a tile of them is one run of packs.
inline TileLayout layout_of(int positions, int classes, bool has_planes, int element_bytes) {
  const bool planar = has_planes && positions * element_bytes >= kPackBytes;
  const int length = planar ? positions : classes;
  const int gap = length * element_bytes % (2 * kPackBytes) == 0 ? kPackBytes / element_bytes : 0;
  return {positions, classes, planar, length + gap};
}

// A tile's place in global memory. The whole block copies it, by packs where they are aligned.
template <class T>
class TileCopy {
 public:
  LOSSOPS_INLINE TileCopy(const TileLayout& layout, const Operand& operand, char* first,
                          int positions)
      : first_(first),
        line_stride_(layout.planar ? operand.col_stride : operand.strides[0]),
        element_stride_(layout.planar ? operand.strides[0] : operand.col_stride),
        lines_(layout.planar ? layout.classes : positions),
        length_(layout.planar ? positions : layout.classes),
        pitch_(layout.pitch) {
    if (pitch_ == length_ && line_stride_ == length_ * element_stride_) {
      length_ *= lines_;
      lines_ = 1;
      line_stride_ = pitch_ = 0;
    }
    const bool has_packs =
        element_stride_ == sizeof(T) &&
        (reinterpret_cast<int64_t>(first) | line_stride_ | pitch_ * sizeof(T)) % kPackBytes == 0;
    packed_ = has_packs ? length_ / kWidth * kWidth : 0;
  }

  // The caller commits the asynchronous copies, and waits for them.
  LOSSOPS_INLINE void start_load(T* tile) const {
    for_each<kWidth, 1>(0, packed_, [&](const auto& places) {
      __pipeline_memcpy_async(tile + places[0].index, places[0].at, kPackBytes);
    });
    // Each of these loads is waited for, so several go out before the first is stored.
    constexpr int kAtOnce = 5;
    for_each<1, kAtOnce>(packed_, length_, [&](const auto& places) {
      T values[kAtOnce];
      LOSSOPS_UNROLL
      for (int i = 0; i < kAtOnce; ++i) {
        values[i] = __ldg(reinterpret_cast<const T*>(places[i].at));
      }
      LOSSOPS_UNROLL
      for (int i = 0; i < kAtOnce; ++i) {
        tile[places[i].index] = values[i];
      }
    });
  }

  LOSSOPS_INLINE void store(const T* tile) const {
    for_each<kWidth, 1>(0, packed_, [&](const auto& places) {
      __stcs(reinterpret_cast<uint4*>(places[0].at),
             *reinterpret_cast<const uint4*>(tile + places[0].index));
    });
    for_each<1, 1>(packed_, length_,
                   [&](const auto& places) { cuda::write(places[0].at, tile[places[0].index]); });
  }

 private:
  static constexpr int kWidth = kPackBytes / sizeof(T);

  struct Place {
    int index;  // This is in the tile.
    char* at;
  };

  // Shows `visit` a place for every `kStep` elements of [begin, end) of each line, `kAtOnce` at a
  // time. The last may be repeated.
  template <int kStep, int kAtOnce, class Visit>
  LOSSOPS_INLINE void for_each(int begin, int end, Visit visit) const {
    if (begin == end) {
      return;
    }
    // Neighbouring threads go along a line, and each then steps across the lines. A single line is
    // cut into lines of one step.
    const int64_t step_bytes = kStep > 1 ? kPackBytes : element_stride_;
    const bool is_cut = lines_ == 1;
    const int steps = is_cut ? 1 : (end - begin) / kStep;
    const int lines = is_cut ? (end - begin) / kStep : lines_;
    const int pitch = is_cut ? kStep : pitch_;
    const int64_t line_stride = is_cut ? step_bytes : line_stride_;
    const int lane_bits = min(32 - __clz(steps - 1), 31 - __clz(blockDim.x));
    const int first_line = threadIdx.x >> lane_bits;
    const int lines_at_once = blockDim.x >> lane_bits;
    LOSSOPS_NO_UNROLL
    for (int step = threadIdx.x & ((1 << lane_bits) - 1); step < steps; step += 1 << lane_bits) {
      Place next{first_line * pitch + begin + step * kStep,
                 first_ + first_line * line_stride + (begin / kStep + step) * step_bytes};
#pragma unroll(kAtOnce == 1 ? 4 : 1)
      for (int line = first_line; line < lines;) {
        Array<Place, kAtOnce> places;
        LOSSOPS_UNROLL
        for (int i = 0; i < kAtOnce; ++i) {
          places[i] = next;
          line += lines_at_once;
          if (kAtOnce == 1 || line < lines) {
            next = {next.index + lines_at_once * pitch, next.at + lines_at_once * line_stride};
          }
        }
        visit(places);
      }
    }
  }

  char* first_;
  int64_t line_stride_;
  int64_t element_stride_;
  int lines_;
  int length_;
  int pitch_;
  int packed_;  // This many elements of each line go by packs.
};

}  // namespace lossops::segmentation
