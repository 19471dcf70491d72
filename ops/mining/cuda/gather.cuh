// The backward of hard mining.
//
// A block owns a few rows of the gradient, a quad of columns for each lane, and looks through the
// choices for those that name its rows. That is far less work than forward did, and needs no sort
// and no atomics. Its warps share the search, and so also a reference that every anchor has chosen.
#pragma once

#include "ops/mining/cuda/quads.cuh"

namespace lossops::mining {

inline constexpr int kGatherColumns = kWarp * kQuad;

template <class Real>
inline constexpr int kGatherRows = kWarps * sizeof(float) / sizeof(Real);

template <class Real, bool kPlain>
struct GatherLaunch {
  Gather<Real> gather;
  Quads<Real, kPlain> anchors;
  Quads<Real, kPlain> references;
  Quads<Real> out;
  unsigned groups;  // of rows
  unsigned slabs;   // of columns
  int plane_choices;
};

// A quad for each of a block's rows and each lane.
template <class Real>
using GatherSums = Quad<Real>[kGatherRows<Real>][kWarp];

template <class Real>
LOSSOPS_INLINE void add_pull(Quad<Real>& sum, Real pull, const Quad<Real>& partner,
                             const Quad<Real>& own) {
  LOSSOPS_UNROLL
  for (int i = 0; i < kQuad; ++i) {
    sum[i] = PullTerm::add(sum[i], pull, partner[i], own[i]);
  }
}

template <class Real>
LOSSOPS_INLINE void add_quad(Quad<Real>& sum, const Quad<Real>& more) {
  LOSSOPS_UNROLL
  for (int i = 0; i < kQuad; ++i) {
    sum[i] += more[i];
  }
}

// Adds this warp's share of the choices that name `rows` references from `first` on.
template <class Real, bool kPlain>
LOSSOPS_INLINE void add_choosers(const GatherLaunch<Real, kPlain>& work, int plane, unsigned first,
                                 unsigned rows, int64_t column, const GatherSums<Real>& own,
                                 GatherSums<Real>& sums) {
  constexpr int kLooks = 8;
  constexpr int kInFlight = 4;
  const Choices<Real>& choices = work.gather.choices;
  const int lane = threadIdx.x % kWarp;
  const int begin = plane * work.plane_choices;
  const auto end =
      static_cast<int>(smaller(int64_t{begin} + work.plane_choices, 2 * work.anchors.matrix.rows));
  for (int base = begin + threadIdx.x; base - lane < end; base += kLooks * kThreads) {
    unsigned hits = 0;
    LOSSOPS_UNROLL
    for (int look = 0; look < kLooks; ++look) {
      const int choice = base + look * kThreads;
      const unsigned index = choice < end ? choices.indices[choice] : kNobody;
      hits |= index - first < rows ? 1U << look : 0;
    }
    // Pulls on one row are summed apart first, or a long series would lose digits.
    Quad<Real> run{};
    unsigned run_row = 0;
    while (unsigned lanes = __ballot_sync(kEveryLane, hits != 0)) {
      const int own_choice = base + (__ffs(hits) - 1) * kThreads;
      hits &= hits - 1;
      while (lanes != 0) {
        const int count = __popc(lanes);
        Values<Quad<Real>, kInFlight> partners;
        Values<Real, kInFlight> pulls;
        Values<unsigned, kInFlight> targets;
        LOSSOPS_UNROLL
        for (int i = 0; i < kInFlight; ++i) {
          if (i < count) {
            const int choice = __shfl_sync(kEveryLane, own_choice, __ffs(lanes) - 1);
            lanes &= lanes - 1;
            partners[i] = work.anchors.fetch(choice / 2, column);
            pulls[i] = choices.pulls[choice];
            targets[i] = choices.indices[choice];
          }
        }
        LOSSOPS_UNROLL
        for (int i = 0; i < kInFlight; ++i) {
          if (i < count) {
            if (targets[i] - first != run_row) {
              add_quad(sums[run_row][lane], run);
              run = {};
              run_row = targets[i] - first;
            }
            add_pull(run, pulls[i], work.anchors.widen(partners[i]), own[run_row][lane]);
          }
        }
      }
    }
    add_quad(sums[run_row][lane], run);
  }
}

template <class Real, bool kPlain>
__global__ void __launch_bounds__(kThreads, sizeof(Real) == 4 ? 4 : 1)
    gather_kernel(const __grid_constant__ GatherLaunch<Real, kPlain> work) {
  constexpr int kRows = kGatherRows<Real>;
  __shared__ GatherSums<Real> points;
  __shared__ GatherSums<Real> of_warp[kWarps];
  const Gather<Real>& gather = work.gather;
  const int warp = threadIdx.x / kWarp;
  const int lane = threadIdx.x % kWarp;
  const int64_t column = int64_t{blockIdx.x % work.slabs} * kGatherColumns + lane * kQuad;
  const unsigned first = blockIdx.x / work.slabs % work.groups * kRows;
  const int plane = blockIdx.x / work.slabs / work.groups;
  const auto rows = static_cast<unsigned>(smaller<int64_t>(kRows, gather.out.rows - first));
  const bool has_row = warp < rows;
  const int64_t row = first + warp;

  Quad<Real> sum{};
  if (has_row) {
    const Quads<Real, kPlain>& side = gather.as_anchors ? work.anchors : work.references;
    const Quad<Real> fetched = side.fetch(row, column);
    Values<Quad<Real>, 2> partners{};
    Values<Real, 2> pulls{};
    if (gather.as_anchors) {
      const Values<unsigned, 2> indices{static_cast<unsigned>(gather.choices.indices[2 * row]),
                                        static_cast<unsigned>(gather.choices.indices[2 * row + 1])};
      LOSSOPS_UNROLL
      for (int i = 0; i < 2; ++i) {
        pulls[i] = gather.choices.pulls[2 * row + i];
        partners[i] = work.references.fetch(indices[i], column);
      }
    }
    const Quad<Real> own = side.widen(fetched);
    points[warp][lane] = own;
    LOSSOPS_UNROLL
    for (int i = 0; i < 2; ++i) {
      if (pulls[i] != 0) {
        // Each is rounded by itself, so that opposite pulls towards one point leave exactly 0.
        Quad<Real> term{};
        add_pull(term, pulls[i], work.references.widen(partners[i]), own);
        add_quad(sum, term);
      }
    }
  }
  const Real scale = gradient_scale<cuda::Cells, Real>(gather.job);
  if (gather.as_references) {
    LOSSOPS_UNROLL
    for (int i = 0; i < kRows; ++i) {
      of_warp[warp][i][lane] = {};
    }
    __syncthreads();
    add_choosers(work, plane, first, rows, column, points, of_warp[warp]);
    __syncthreads();
    if (has_row) {
      LOSSOPS_UNROLL
      for (int other = 0; other < kWarps; ++other) {
        add_quad(sum, of_warp[other][warp][lane]);
      }
    }
  }
  if (has_row) {
    LOSSOPS_UNROLL
    for (int i = 0; i < kQuad; ++i) {
      sum[i] = times(sum[i], scale);
    }
    work.out.write(row, column, sum, plane * gather.plane_bytes);
  }
}

template <class Real>
void launch_gather(const Gather<Real>& gather) {
  const Matrix& anchors = gather.batch.anchors.points;
  const int64_t groups = ceil_div<int64_t>(gather.out.rows, kGatherRows<Real>);
  const int64_t slabs = ceil_div<int64_t>(gather.out.columns, kGatherColumns);
  with_plainness<Real>({anchors, gather.batch.references.points}, [&](auto plain) {
    constexpr bool kPlain = decltype(plain)::value;
    launch(gather_kernel<Real, kPlain>, groups * slabs * gather.planes, kThreads,
           GatherLaunch<Real, kPlain>{gather, Quads<Real, kPlain>(anchors),
                                      Quads<Real, kPlain>(gather.batch.references.points),
                                      Quads<Real>(gather.out), static_cast<unsigned>(groups),
                                      static_cast<unsigned>(slabs),
                                      static_cast<int>(gather.choices_in_plane())});
  });
}

}  // namespace lossops::mining
