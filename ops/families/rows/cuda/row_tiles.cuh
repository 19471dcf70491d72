// What the kernels that give each row to a team do with a tile of it.
#pragma once

#include "ops/families/rows/cuda/row_ends.cuh"

namespace lossops::cuda {

template <class Access, class Program, class Where>
LOSSOPS_INLINE void fold_tile(const Program& program, State<typename Access::Real, Program>& state,
                              Inputs<Access, Program, Where>& x, const Where& spots) {
  if constexpr (Program::kPeaks > 0) {
    auto peaks = state.peaks;
    every_pack(spots, [&](int pack) {
      each_in_pack(spots, [&](int i) { program.raise(peaks, x.get(pack, i)); });
    });
    program.rebase(state, peaks);
  }
  auto part = state.fresh();
  each_pack(spots, [&](int pack) {
    each_in_pack(spots, [&](int i) { program.add(part, x.get(pack, i)); });
  });
  state.absorb(part);
}

template <class Access, class Program, class Where, class Slopes>
LOSSOPS_INLINE void store_tile_gradients(const Work& work, const Program& program,
                                         const Slopes& slopes,
                                         const Values<char*, Program::kGrads>& rows,
                                         Inputs<Access, Program, Where>& x, const Where& spots) {
  each_pack(spots, [&](int pack) {
    store_gradients<Access>(work, rows, spots, pack,
                            [&](int i) { return program.gradient(slopes, x.get(pack, i)); });
  });
}

}  // namespace lossops::cuda
