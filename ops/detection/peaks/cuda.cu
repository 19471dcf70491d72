// The heatmap is read once: several blocks shortlist a part of each image, and one more ranks their
// lists. A `k` above kMostPlaces takes further rounds, each for the peaks below the last.
#include "ops/cuda/totals.cuh"
#include "ops/detection/peaks/shortlist.cuh"
#include "ops/detection/peaks/work.h"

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
    const Real canonical = value == 0 ? 0 : value;  // -0 ties with 0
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
  int64_t first;  // the ranks that it fills
  int64_t end;
  int places;     // of each list
  int parts;      // of each image
  int64_t tiles;  // in each image
  Key* lists;     // [images, parts, places], padded with 0
  Key* ceilings;  // [images]: the last key of the round before, or 0 if that ran out
};

// A thread's tile is a few rows of one column. T is void for any type.
template <class Coding, class T>
struct Column {
  using Real = typename Coding::Real;
  static constexpr int kRows = Shortlist<typename Coding::Key>::kOffers;

  static LOSSOPS_ANYWHERE int64_t bands(const Extent& map) {
    return ceil_div<int64_t>(map.height, kRows);
  }

  // Calls `visit(value, y)` for the cells that top their nearest neighbours.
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
    const int rows_left = smaller<int64_t>(kRows + 1, search.map.height - top);
    const char* at = heatmap.at(image, channel, top > 0 ? top - 1 : 0, x).data;
    Real values[kRows + 2];
    Real highs[kRows + 2];
    LOSSOPS_UNROLL
    for (int i = 0; i < kRows + 2; ++i) {
      values[i] = element(at);
      highs[i] = larger(values[i], larger(element(at - left), element(at + right)));
      at += (i == 0 ? top > 0 : i < rows_left) ? heatmap.strides[2] : 0;
    }
    LOSSOPS_UNROLL
    for (int i = 1; i <= kRows; ++i) {
      const Real around =
          search.reach == 0 ? values[i] : larger(highs[i], larger(highs[i - 1], highs[i + 1]));
      if (values[i] == around && i <= rows_left) {
        visit(values[i], top + i - 1);
      }
    }
  }
};

template <class Real>
__device__ __noinline__ bool tops_far_neighbours(const PeakSearch& search, Real value,
                                                 int64_t image, int64_t channel, int64_t y,
                                                 int64_t x) {
  return search.tops_far_neighbours<Cells>(value, image, channel, y, x);
}

template <class Coding, class T>
__global__ void __launch_bounds__(kShortlistThreads, 3)
    shortlist_peaks_kernel(const __grid_constant__ PeakSearch search,
                           const __grid_constant__ Round<typename Coding::Key> round) {
  using Key = typename Coding::Key;
  using Tile = Column<Coding, T>;
  __shared__ typename Shortlist<Key>::Shared shared;
  const Extent& map = search.map;
  const int64_t bands = Tile::bands(map);
  for (int64_t item = blockIdx.x; item < map.images * round.parts; item += gridDim.x) {
    const int64_t image = item / round.parts;
    const int64_t part = item - image * round.parts;
    const Key ceiling = round.first == 0 ? ~Key{0} : round.ceilings[image];
    Shortlist<Key> list(shared, round.places);
    const int64_t end = round.tiles * (part + 1) / round.parts;
    for (int64_t tile = round.tiles * part / round.parts; tile < end;) {
      // Neighbouring threads take the columns that are neighbours in memory.
      const int64_t column = tile / bands * kShortlistThreads + threadIdx.x;
      const int64_t inner = map.interleaved ? map.channels : map.width;
      const int64_t channel = map.interleaved ? column % inner : column / inner;
      const int64_t x = map.interleaved ? column / inner : column % inner;
      for (int64_t band = tile % bands; band < bands && tile < end; ++band, ++tile) {
        if (column < map.channels * map.width) {
          Tile::scan(search, image, channel, band * Tile::kRows, x, [&](auto value, int64_t y) {
            const Key key = Coding::of(value, search.position(channel, y, x));
            if (list.admits(key) && key < ceiling &&
                (search.reach <= 1 || tops_far_neighbours(search, value, image, channel, y, x))) {
              list.offer(key);
            }
          });
        }
        list.settle();
      }
    }
    const int count = list.finish();
    for (int i = threadIdx.x; i < round.places; i += kShortlistThreads) {
      round.lists[item * round.places + i] = i < count ? shared.keys[i] : 0;
    }
  }
}

template <class Coding>
__global__ void __launch_bounds__(kShortlistThreads)
    rank_peaks_kernel(const __grid_constant__ PeakSearch search,
                      const __grid_constant__ Round<typename Coding::Key> round) {
  using Key = typename Coding::Key;
  constexpr int kOffers = Shortlist<Key>::kOffers;
  __shared__ typename Shortlist<Key>::Shared shared;
  const int listed = round.parts * round.places;
  for (int64_t image = blockIdx.x; image < search.map.images; image += gridDim.x) {
    Shortlist<Key> list(shared, round.places);
    for (int first = 0; first < listed; first += kOffers * kShortlistThreads) {
      Key keys[kOffers];
      LOSSOPS_UNROLL
      for (int i = 0; i < kOffers; ++i) {
        const int at = first + i * kShortlistThreads + threadIdx.x;
        keys[i] = at < listed ? round.lists[image * listed + at] : 0;
      }
      LOSSOPS_UNROLL
      for (const Key key : keys) {
        if (list.admits(key)) {
          list.offer(key);
        }
      }
      list.settle();
    }
    const int count = list.finish();
    for (int64_t i = threadIdx.x; i < round.end - round.first; i += kShortlistThreads) {
      const Key key = i < count ? shared.keys[i] : 0;
      int64_t rank = i;
      if (i < count) {
        int better = 0;
        for (int other = 0; other < count; ++other) {
          better += shared.keys[other] > key ? 1 : 0;
        }
        rank = better;
      }
      search.record<Cells>(image, round.first + rank, i < count ? Coding::position(key) : -1);
      if (rank == round.places - 1) {
        round.ceilings[image] = key;
      }
    }
  }
}

template <class Coding, class T>
void find_peaks(const PeakSearch& search) {
  using Key = typename Coding::Key;
  constexpr int64_t kMostListed = 16384;  // for each image, as one block ranks them
  const Extent& map = search.map;
  const int64_t most = std::clamp<int64_t>(map.elements(), 1, search.k);
  Round<Key> round{};
  round.places = static_cast<int>(std::min<int64_t>(most, kMostPlaces));
  round.tiles = ceil_div<int64_t>(map.channels * map.width, kShortlistThreads) *
                Column<Coding, T>::bands(map);
  round.parts = static_cast<int>(std::max<int64_t>(
      1,
      std::min({round.tiles / 2, kMostListed / round.places, 3 * multiprocessors() / map.images})));
  const Scratch scratch(map.images * (round.parts * round.places + 1) * sizeof(Key));
  round.ceilings = scratch.as<Key>();
  round.lists = round.ceilings + map.images;
  for (; round.first < most; round.first = round.end) {
    round.places = static_cast<int>(std::min<int64_t>(round.places, most - round.first));
    round.end = round.first + round.places < most ? round.first + round.places : search.k;
    launch_plain(shortlist_peaks_kernel<Coding, T>, capped_blocks(map.images * round.parts),
                 kShortlistThreads, search, round);
    launch_plain(rank_peaks_kernel<Coding>, capped_blocks(map.images), kShortlistThreads, search,
                 round);
  }
}

}  // namespace
}  // namespace cuda

template <Backend kTarget>
void PeakKernels<kTarget>::run(const PeakSearch& search) {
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
