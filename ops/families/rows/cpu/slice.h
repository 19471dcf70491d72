// A row program's loops over one slice of a tile. They take the program and the views by value, so
// that no store can alias those.
#pragma once

#include "ops/cpu/tile.h"
#include "ops/families/rows/contract.h"

namespace lossops::cpu {
inline namespace LOSSOPS_ISA {

template <class V, int kCount>
LOSSOPS_INLINE void keep(typename V::Mask lanes, const Array<V, kCount>& from,
                         Array<V, kCount>& into) {
  LOSSOPS_UNROLL
  for (int i = 0; i < kCount; ++i) {
    into[i] = select(lanes, from[i], into[i]);
  }
}

template <class Real, class Program>
LOSSOPS_INLINE State<Vec<Real>, Program> add_slice(const Program program,
                                                   State<Vec<Real>, Program> state,
                                                   const auto inputs, const TileShape& shape,
                                                   auto prefetcher) {
  using V = Vec<Real>;
  const int full = shape.column_major ? shape.columns : shape.columns / V::kLanes;
  const bool ragged = full < shape.vectors<Real>();
  const auto exists = V::first(shape.columns % V::kLanes);
  if constexpr (Program::kMaxima > 0) {
    auto maxima = state.maxima;
    // Two chains of maxima run side by side, as each takes several cycles.
    auto other_maxima = maxima;
    for (int vector = 0; vector < full; vector += 2) {
      program.update_max(maxima, inputs.get(vector));
      program.update_max(other_maxima, inputs.get(min(vector + 1, full - 1)));
    }
    maxima = max_of(maxima, other_maxima);
    if (ragged) {
      auto updated = maxima;
      program.update_max(updated, inputs.get(full));
      keep(exists, updated, maxima);
    }
    program.rescale(state, maxima);
  }
  const auto add = [&](auto& to, int vector) LOSSOPS_INLINE_LAMBDA {
    prefetcher.advance();
    program.add(to, inputs.get(vector));
  };
  int vector = 0;
  if constexpr (Program::kMaxima == 0 && Program::kSums == 1) {
    // A plain sum takes less time than an addition waits for the one before.
    for (; vector + 2 <= full; vector += 2) {
      auto part = state.with_zero_sums();
      add(part, vector);
      add(part, vector + 1);
      state.add_sums(part);
    }
  }
  for (; vector < full; ++vector) {
    add(state, vector);
  }
  if (ragged) {
    auto added = state;
    program.add(added, inputs.get(full));
    keep(exists, added.sums, state.sums);
  }
  return state;
}

// Does the same for an empty state and a column-major tile, where `add_slice` would take longer to
// start than to run.
template <class V, class Program>
LOSSOPS_INLINE State<V, Program> add_few_columns(const Program program, State<V, Program> state,
                                                 const auto inputs, int columns) {
  if constexpr (Program::kMaxima > 0) {
    for (int column = 0; column < columns; ++column) {
      program.update_max(state.maxima, inputs.get(column));
    }
  }
  for (int column = 0; column < columns; ++column) {
    program.add(state, inputs.get(column));
  }
  return state;
}

template <class Program>
LOSSOPS_INLINE void write_slice(const Program program, const auto coefs, const auto inputs,
                                auto prefetcher, const auto grads, int slice, int vectors) {
  for (int vector = 0; vector < vectors; ++vector) {
    prefetcher.advance();
    decltype(program.gradient(coefs, inputs.get(vector))) kept{};
    keep(coefs.active, program.gradient(coefs, inputs.get(vector)), kept);
    grads.set(slice * vectors + vector, kept);
  }
}

}  // namespace LOSSOPS_ISA
}  // namespace lossops::cpu
