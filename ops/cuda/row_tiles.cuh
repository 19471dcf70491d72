// What the kernels that give each row to a team do with a tile of it.
#pragma once

#include "ops/cuda/row_ends.cuh"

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

template <class Access, class Program>
LOSSOPS_INLINE auto target_of_row(const Work& work, const RowOf<Program>& place, int64_t label) {
  using Real = typename Access::Real;
  return row_target<Real, Program>(work, place.target, label, [&](int64_t column) {
    const char* at = place.inputs[0] + column * work.inputs[0].step;
    if constexpr (Access::kPacked) {
      return Pack<typename Access::Prediction, 1>::gather(at, 0)[0];
    } else {
      return load<Real>(at, work.inputs[0].type);
    }
  });
}

}  // namespace lossops::cuda
