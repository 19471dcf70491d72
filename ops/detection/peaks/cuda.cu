// The heatmap is read once: several blocks each take the top k of a part of an image, and one more
// ranks their lists. A `k` above kMaxK takes further rounds, each for the peaks below the last.
#include "ops/cuda/launch.cuh"
#include "ops/detection/peaks/args.h"
#include "ops/detection/peaks/top_k.cuh"

namespace lossops {
namespace cuda {
namespace {

// A peak as one integer that is larger for a better one: its value, then its position reversed.
template <class RealType, class Half, class Whole>
struct Keys {
  using Real = RealType;
  using Key = Whole;
  static constexpr int kBits = 8 * sizeof(Half);

  static LOSSOPS_INLINE Key of(Real value, int64_t position) {
    constexpr Half kSign = Half{1} << (kBits - 1);
    const Real canonical = value == 0 ? 0 : value;  // -0 must tie with 0.
    Half bits;
    memcpy(&bits, &canonical, sizeof(bits));
    const Half ordered = (bits & kSign) != 0 ? ~bits : bits | kSign;
    return static_cast<Key>(ordered) << kBits | ~static_cast<Half>(position);
  }

  static LOSSOPS_INLINE int64_t position(Key key) { return ~static_cast<Half>(key); }
};

using ShortKeys = Keys<float, uint32_t, uint64_t>;
using LongKeys = Keys<double, uint64_t, unsigned __int128>;

template <class Key>
struct Round {
  int64_t first;  // The round fills the ranks from `first` to `end`.
  int64_t end;
  int k;          // Each list holds this many keys.
  int parts;      // Each image is cut into this many parts.
  int64_t tiles;  // Each image has this many tiles.
  Key* lists;     // The shape is [images, parts, k], padded with 0.
  Key* ceilings;  // Each image has the last key of the round before, or 0 if that ran out.
};

// A thread's tile is a few rows of one column. T is void for any type.
template <class Coding, class T>
struct Column {
  using Real = typename Coding::Real;
  static constexpr int kRows = TopK<typename Coding::Key>::kMaxPushes;

  static LOSSOPS_ANYWHERE int64_t bands(const Extent& map) {
    return ceil_div<int64_t>(map.height, kRows);
  }

  // Calls `visit(value, y)` for the cells that are at least as high as their nearest neighbours.
  template <class Visit>
  static LOSSOPS_INLINE void scan(const PeakSearch& search, int64_t image, int64_t channel,
                                  int64_t top, int64_t x, Visit visit) {
    const View& heatmap = search.heatmap;
    const auto element = [&](const char* at) -> Real {
      if constexpr (std::is_void_v<T>) {
        return load<Real>(at, heatmap.type);
      } else {
        return Pack<T, 1>::gather(at, 0)[0];
      }
    };
    // The map's edge stands in for what lies beyond it, so that no load has a condition.
    const int64_t left = x > 0 ? heatmap.strides[3] : 0;
    const int64_t right = x + 1 < search.map.width ? heatmap.strides[3] : 0;
    const int rows_left = min<int64_t>(kRows + 1, search.map.height - top);
    const char* at = heatmap.address(image, channel, top > 0 ? top - 1 : 0, x);
    Real values[kRows + 2];
    Real row_maxima[kRows + 2];
    LOSSOPS_UNROLL
    for (int i = 0; i < kRows + 2; ++i) {
      values[i] = element(at);
      row_maxima[i] = max(values[i], max(element(at - left), element(at + right)));
      at += (i == 0 ? top > 0 : i < rows_left) ? heatmap.strides[2] : 0;
    }
    LOSSOPS_UNROLL
    for (int i = 1; i <= kRows; ++i) {
      const Real around = search.radius == 0
                              ? values[i]
                              : max(row_maxima[i], max(row_maxima[i - 1], row_maxima[i + 1]));
      if (values[i] == around && i <= rows_left) {
        visit(values[i], top + i - 1);
      }
    }
  }
};

template <class Real>
__device__ __noinline__ bool is_max_of_window(const PeakSearch& search, Real value, int64_t image,
                                              int64_t channel, int64_t y, int64_t x) {
  return search.is_max_of_window<Memory>(value, image, channel, y, x);
}

template <class Coding, class T>
__global__ void __launch_bounds__(kTopKThreads, 3)
    select_peaks_kernel(const __grid_constant__ PeakSearch search,
                        const __grid_constant__ Round<typename Coding::Key> round) {
  using Key = typename Coding::Key;
  using Tile = Column<Coding, T>;
  __shared__ typename TopK<Key>::Shared shared;
  const Extent& map = search.map;
  const int64_t bands = Tile::bands(map);
  for (int64_t item = blockIdx.x; item < map.images * round.parts; item += gridDim.x) {
    const int64_t image = item / round.parts;
    const int64_t part = item - image * round.parts;
    const Key ceiling = round.first == 0 ? ~Key{0} : round.ceilings[image];
    TopK<Key> list(shared, round.k);
    const int64_t end = round.tiles * (part + 1) / round.parts;
    for (int64_t tile = round.tiles * part / round.parts; tile < end;) {
      // Neighbouring threads take the columns that are neighbours in memory.
      const int64_t column = tile / bands * kTopKThreads + threadIdx.x;
      const int64_t inner = map.channels_last ? map.channels : map.width;
      const int64_t channel = map.channels_last ? column % inner : column / inner;
      const int64_t x = map.channels_last ? column / inner : column % inner;
      for (int64_t band = tile % bands; band < bands && tile < end; ++band, ++tile) {
        if (column < map.channels * map.width) {
          Tile::scan(search, image, channel, band * Tile::kRows, x, [&](auto value, int64_t y) {
            const Key key = Coding::of(value, search.position(channel, y, x));
            if (list.passes_threshold(key) && key < ceiling &&
                (search.radius <= 1 || is_max_of_window(search, value, image, channel, y, x))) {
              list.push(key);
            }
          });
        }
        list.prune_if_full();
      }
    }
    const int count = list.finish();
    for (int i = threadIdx.x; i < round.k; i += kTopKThreads) {
      round.lists[item * round.k + i] = i < count ? shared.keys[i] : 0;
    }
  }
}

template <class Coding>
__global__ void __launch_bounds__(kTopKThreads)
    rank_peaks_kernel(const __grid_constant__ PeakSearch search,
                      const __grid_constant__ Round<typename Coding::Key> round) {
  using Key = typename Coding::Key;
  constexpr int kMaxPushes = TopK<Key>::kMaxPushes;
  __shared__ typename TopK<Key>::Shared shared;
  const int listed = round.parts * round.k;
  for (int64_t image = blockIdx.x; image < search.map.images; image += gridDim.x) {
    TopK<Key> list(shared, round.k);
    for (int first = 0; first < listed; first += kMaxPushes * kTopKThreads) {
      Key keys[kMaxPushes];
      LOSSOPS_UNROLL
      for (int i = 0; i < kMaxPushes; ++i) {
        const int at = first + i * kTopKThreads + threadIdx.x;
        keys[i] = at < listed ? round.lists[image * listed + at] : 0;
      }
      LOSSOPS_UNROLL
      for (const Key key : keys) {
        if (list.passes_threshold(key)) {
          list.push(key);
        }
      }
      list.prune_if_full();
    }
    const int count = list.finish();
    for (int64_t i = threadIdx.x; i < round.end - round.first; i += kTopKThreads) {
      const Key key = i < count ? shared.keys[i] : 0;
      int64_t rank = i;
      if (i < count) {
        int better = 0;
        for (int other = 0; other < count; ++other) {
          better += shared.keys[other] > key ? 1 : 0;
        }
        rank = better;
      }
      search.record<Memory>(image, round.first + rank, i < count ? Coding::position(key) : -1);
      if (rank == round.k - 1) {
        round.ceilings[image] = key;
      }
    }
  }
}

template <class Coding, class T>
void find_peaks(const PeakSearch& search) {
  using Key = typename Coding::Key;
  // An image lists at most this many keys, as one block ranks them.
  constexpr int64_t kMaxListed = 16384;
  const Extent& map = search.map;
  const int64_t wanted_peaks = std::clamp<int64_t>(map.elements(), 1, search.k);
  Round<Key> round{};
  round.k = static_cast<int>(std::min<int64_t>(wanted_peaks, kMaxK));
  round.tiles =
      ceil_div<int64_t>(map.channels * map.width, kTopKThreads) * Column<Coding, T>::bands(map);
  round.parts = static_cast<int>(std::max<int64_t>(
      1, std::min({round.tiles / 2, kMaxListed / round.k, 3 * multiprocessors() / map.images})));
  const Scratch scratch(map.images * (round.parts * round.k + 1) * sizeof(Key));
  round.ceilings = scratch.as<Key>();
  round.lists = round.ceilings + map.images;
  for (; round.first < wanted_peaks; round.first = round.end) {
    round.k = static_cast<int>(std::min<int64_t>(round.k, wanted_peaks - round.first));
    round.end = round.first + round.k < wanted_peaks ? round.first + round.k : search.k;
    launch(select_peaks_kernel<Coding, T>, min(map.images * round.parts, kMaxBlocks), kTopKThreads,
           search, round);
    launch(rank_peaks_kernel<Coding>, min(map.images, kMaxBlocks), kTopKThreads, search, round);
  }
}

}  // namespace
}  // namespace cuda

template <Backend kBackendTag>
void PeakKernels<kBackendTag>::run(const PeakSearch& search) {
  using namespace cuda;
  const Type type = search.heatmap.type;
  if (type == Type::f64 || search.map.elements() > UINT32_MAX) {
    find_peaks<LongKeys, void>(search);
  } else if (type == Type::f32) {
    find_peaks<ShortKeys, float>(search);
  } else if (type == Type::f16) {
    find_peaks<ShortKeys, __half>(search);
  } else {
    find_peaks<ShortKeys, __nv_bfloat16>(search);
  }
}

template struct PeakKernels<kBackend>;

}  // namespace lossops
