// What the CPU's tiles of L1 terms have in common, whether their lanes are slots or channels.
#pragma once

#include "ops/cpu/tile.h"
#include "ops/detection/shared/regression.h"

namespace lossops::cpu {
inline namespace LOSSOPS_ISA {

inline constexpr int kTileTerms = 256;

// A task takes this many terms, which cost more than the elements of a dense loop.
inline constexpr int64_t kTaskTerms = kTaskElements / 4;

// This holds a value for each term of a tile.
using TileTerms = Array<Vec<double>, kTileTerms / Vec<double>::kLanes>;

// Returns the operand whose columns are the view's dimension `dim`. An absent view reads as 1.
inline Operand operand_of(const View& view, int dim) {
  return {view.data, view.strides[dim], {}, 1, view.type, view.bytes};
}

// Tiles write only the cells that have slots, so this comes first.
inline void zero_gradient(const Extent& map, const View& grad) {
  const int64_t elements = map.images * map.elements();
  each_task(ceil_div(elements, kTaskElements), [&](int64_t task) {
    const int64_t first = task * kTaskElements;
    __builtin_memset(grad.data + first * grad.bytes, 0,
                     min(kTaskElements, elements - first) * grad.bytes);
  });
}

}  // namespace LOSSOPS_ISA
}  // namespace lossops::cpu
