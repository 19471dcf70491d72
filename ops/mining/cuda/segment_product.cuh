// A warp's products of rounded anchors with a segment's references, on tensor cores.
#pragma once

#include "ops/mining/cuda/block.cuh"
#include "ops/mining/prefilter_args.h"

namespace lossops::mining {

// mma multiplies a tile of 16 rows, and gives four neighbouring lanes, a quad, the same two of
// them, 8 apart. A segment is four such tiles, and each lane of a quad keeps the results of one.
inline constexpr int kQuad = 4;
static_assert(kSegment == 16 * kQuad);

LOSSOPS_INLINE int reference_in_tile(int tile, int half) {
  return 16 * tile + 8 * half + threadIdx.x % kWarp / kQuad;
}

// Returns one of this lane's two references, counted from the segment's first.
LOSSOPS_INLINE int own_reference(int half) { return reference_in_tile(threadIdx.x % kQuad, half); }

// Adds the products of 16 coordinates to `sums`. Each quad gives one column of the right factor.
LOSSOPS_INLINE void add_products(float4& sums, uint2 upper, uint2 lower, uint2 anchor) {
#if __CUDA_ARCH__ >= 800
  asm("mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, "
      "{%8, %9}, {%0, %1, %2, %3};"
      : "+f"(sums.x), "+f"(sums.y), "+f"(sums.z), "+f"(sums.w)
      : "r"(upper.x), "r"(lower.x), "r"(upper.y), "r"(lower.y), "r"(anchor.x), "r"(anchor.y));
#else
  __trap();  // The prefilter does not run on older cards.
#endif
}

// Multiplies a segment by eight anchors of `bytes` each, one from each quad. A lane gets the
// products with those of quads 2i and 2i + 1, where i is its place in its own. `load(tile, half,
// byte)` reads a part of one of the lane's references.
template <class Load>
LOSSOPS_INLINE Array<float4, kQuad> multiply_tiles(const char* anchor, int bytes, Load load) {
  Array<float4, kQuad> sums{};
  // A sum may take its coordinates in any order, so a lane takes those that one load brings.
  LOSSOPS_NO_UNROLL
  for (int start = 0; start < bytes; start += kQuad * sizeof(uint4)) {
    const int own_start = start + threadIdx.x % kQuad * sizeof(uint4);
    const int at = own_start < bytes ? own_start : 0;
    Array<uint4, 2 * kQuad> others;
    LOSSOPS_UNROLL
    for (int i = 0; i < 2 * kQuad; ++i) {
      others[i] = load(i / 2, i % 2, at);
    }
    const uint4 own = own_start < bytes ? cuda::read<uint4>(anchor + at) : uint4{};
    LOSSOPS_UNROLL
    for (int tile = 0; tile < kQuad; ++tile) {
      const uint4 upper = others[2 * tile];
      const uint4 lower = others[2 * tile + 1];
      add_products(sums[tile], {upper.x, upper.y}, {lower.x, lower.y}, {own.x, own.y});
      add_products(sums[tile], {upper.z, upper.w}, {lower.z, lower.w}, {own.z, own.w});
    }
  }
  return sums;
}

// Returns one anchor's products with this lane's two references. One that is not `wanted` is not
// read.
LOSSOPS_INLINE Array<float, 2> multiply_segment(const char* anchor, const Matrix& references,
                                                int first, Array<bool, 2> wanted) {
  const int lane = threadIdx.x % kWarp;
  const unsigned of_quad[] = {__ballot_sync(kEveryLane, wanted[0]) >> (lane & -kQuad),
                              __ballot_sync(kEveryLane, wanted[1]) >> (lane & -kQuad)};
  const char* segment = references.address(first);
  const auto bytes = static_cast<int>(references.strides[0]);
  // With this prefetch, only the first loads of the product wait for memory.
  LOSSOPS_UNROLL
  for (int half = 0; half < 2; ++half) {
    LOSSOPS_NO_UNROLL
    for (int at = 0; wanted[half] && at < bytes; at += cuda::kLineBytes) {
      cuda::prefetch(segment + own_reference(half) * bytes + at);
    }
  }
  const auto sums = multiply_tiles(anchor, bytes, [&](int tile, int half, int at) {
    // Loads have no condition, or each would wait for the one before. So the segment's first row
    // stands in for one that is not wanted.
    const int row = (of_quad[half] >> tile & 1) != 0 ? reference_in_tile(tile, half) : 0;
    return cuda::read<uint4>(segment + static_cast<uint32_t>(row * bytes + at));
  });
  Array<float, 2> products{};
  LOSSOPS_UNROLL
  for (int tile = 0; tile < kQuad; ++tile) {
    products = tile == lane % kQuad ? Array<float, 2>{sums[tile].x, sums[tile].z} : products;
  }
  return products;
}

}  // namespace lossops::mining
