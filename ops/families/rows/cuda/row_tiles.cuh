// What the kernels that give each row to a thread group do with a tile of it.
#pragma once

#include "ops/families/rows/cuda/row_ends.cuh"

namespace lossops::cuda {

template <class LoadPolicy, class Program, class Indexing>
LOSSOPS_INLINE void reduce_tile(const Program& program,
                                State<typename LoadPolicy::Real, Program>& state,
                                Inputs<LoadPolicy, Program, Indexing>& x,
                                const Indexing& tile_index) {
  if constexpr (Program::kMaxima > 0) {
    auto maxima = state.maxima;
    for_packs(tile_index, [&](int pack) {
      each_in_pack(tile_index, [&](int i) { program.update_max(maxima, x.get(pack, i)); });
    });
    program.rescale(state, maxima);
  }
  auto part = state.with_zero_sums();
  for_valid_packs(tile_index, [&](int pack) {
    each_in_pack(tile_index, [&](int i) { program.add(part, x.get(pack, i)); });
  });
  state.add_sums(part);
}

template <class LoadPolicy, class Program, class Indexing, class GradCoefs>
LOSSOPS_INLINE void store_tile_gradients(const KernelArgs& args, const Program& program,
                                         const GradCoefs& coefs,
                                         const Array<char*, Program::kGrads>& rows,
                                         Inputs<LoadPolicy, Program, Indexing>& x,
                                         const Indexing& tile_index) {
  for_valid_packs(tile_index, [&](int pack) {
    store_gradients<LoadPolicy>(args, rows, tile_index, pack,
                                [&](int i) { return program.gradient(coefs, x.get(pack, i)); });
  });
}

}  // namespace lossops::cuda
