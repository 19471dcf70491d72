// A tile is a thread's share of a row: a few packs of each operand, all loaded before any is used.
#pragma once

#include "ops/cuda/load_policy.cuh"

namespace lossops::cuda {

// Says where a tile lies. Its packs are `gap` columns apart, and those from `end` on do not exist.
// A whole tile is known to have them all.
template <int kPackWidth, int kPackCount, bool kWhole = false>
struct TileIndex {
  static constexpr int kWidth = kPackWidth;
  static constexpr int kPacks = kPackCount;

  int first, gap, end;

  LOSSOPS_INLINE bool has(int pack) const {
    return kWhole || pack == 0 || first + pack * gap < end;
  }

  // A pack that does not exist repeats the first, so that loads need no condition. A register that
  // is only set under one stays reserved for the whole kernel.
  LOSSOPS_INLINE uint32_t column(int pack) const { return has(pack) ? first + pack * gap : first; }

  // Whether neighbours in a pack are the same element.
  LOSSOPS_INLINE bool is_constant(const Operand& operand) const { return operand.col_stride == 0; }

  LOSSOPS_INLINE size_t offset_of_constant(const Operand& /*operand*/, int /*pack*/) const {
    return 0;
  }

  template <class T, class Byte>
  LOSSOPS_INLINE Byte* at(const Operand& /*operand*/, Byte* row, int pack) const {
    return row + sizeof(T) * static_cast<size_t>(column(pack));
  }
};

// Visits the packs that do not exist too, as is right for filling registers.
template <class Indexing, class Visit>
LOSSOPS_INLINE void for_packs(const Indexing& /*tile_index*/, Visit visit) {
  LOSSOPS_UNROLL
  for (int pack = 0; pack < Indexing::kPacks; ++pack) {
    visit(pack);
  }
}

template <class Indexing, class Visit>
LOSSOPS_INLINE void for_valid_packs(const Indexing& tile_index, Visit visit) {
  for_packs(tile_index, [&](int pack) {
    if (tile_index.has(pack)) {
      visit(pack);
    }
  });
}

template <class Indexing, class Visit>
LOSSOPS_INLINE void each_in_pack(const Indexing& /*tile_index*/, Visit visit) {
  LOSSOPS_UNROLL
  for (int i = 0; i < Indexing::kWidth; ++i) {
    visit(i);
  }
}

// Calls `visit` with 0 to `count` - 1, in order. The compiler's own unrolling leaves a remainder
// loop, which costs more than a short row does.
template <int kUnroll, class Visit>
LOSSOPS_INLINE void for_each_unrolled(int count, Visit visit) {
  static_assert((kUnroll & (kUnroll - 1)) == 0, "the remainder is taken bit by bit");
  int first = 0;
  const auto some = [&](int size) {
    LOSSOPS_UNROLL
    for (int i = 0; i < size; ++i) {
      visit(first + i);
    }
    first += size;
  };
  LOSSOPS_NO_UNROLL
  while (first + kUnroll <= count) {
    some(kUnroll);
  }
  LOSSOPS_UNROLL
  for (int size = kUnroll / 2; size > 0; size /= 2) {
    if ((count & size) != 0) {
      some(size);
    }
  }
}

template <class T, class Indexing>
class VectorizedTile {
 public:
  LOSSOPS_INLINE float get(int pack, int i) const { return packs_[pack][i]; }

  static LOSSOPS_INLINE bool is_aligned(const Operand& operand, const char* row,
                                        const Indexing& tile_index) {
    const auto address = reinterpret_cast<uintptr_t>(tile_index.template at<T>(operand, row, 0));
    return operand.data == nullptr ||
           (!tile_index.is_constant(operand) && address % Unit::kAlignment == 0);
  }

  template <Eviction kEviction, bool kOptional>
  LOSSOPS_INLINE void load_aligned(const Operand& operand, const char* row,
                                   const Indexing& tile_index) {
    if (kOptional && operand.data == nullptr) {
      for_packs(tile_index, [&](int pack) {
        packs_[pack] = Unit::of([&](int /*i*/) { return operand.fill; });
      });
    } else {
      for_packs(tile_index, [&](int pack) {
        packs_[pack] =
            Unit::template load<kEviction>(tile_index.template at<T>(operand, row, pack));
      });
    }
  }

  template <Eviction kEviction>
  LOSSOPS_INLINE void load(const Operand& operand, const char* row, const Indexing& tile_index) {
    if (is_aligned(operand, row, tile_index)) {
      load_aligned<kEviction, true>(operand, row, tile_index);
    } else if (tile_index.is_constant(operand)) {
      for_packs(tile_index, [&](int pack) {
        packs_[pack] = Unit::gather(row + tile_index.offset_of_constant(operand, pack), 0);
      });
    } else {
      for_packs(tile_index, [&](int pack) {
        packs_[pack] = Unit::gather(tile_index.template at<T>(operand, row, pack), sizeof(T));
      });
    }
  }

  // Loads from an aligned copy of the row in shared memory.
  LOSSOPS_INLINE void load_shared(const char* row, const Indexing& tile_index) {
    for_packs(tile_index, [&](int pack) {
      packs_[pack] =
          *reinterpret_cast<const Unit*>(row + tile_index.column(pack) * uint32_t{sizeof(T)});
    });
  }

 private:
  using Unit = Pack<T, Indexing::kWidth>;

  Unit packs_[Indexing::kPacks];
};

template <class Real, class Indexing>
class StridedTile {
 public:
  LOSSOPS_INLINE Real get(int pack, int /*i*/) const { return values_[pack]; }

  template <Eviction kEviction>
  LOSSOPS_INLINE void load(const Operand& operand, const char* row, const Indexing& tile_index) {
    const auto load_each = [&](auto element) {
      for_packs(tile_index, [&](int pack) {
        values_[pack] = element(row + tile_index.column(pack) * operand.col_stride);
      });
    };
    if (operand.data == nullptr) {
      load_each([&](const char* /*at*/) { return operand.fill; });
    } else if (operand.type == kTypeOf<Real>) {
      load_each([](const char* at) { return read<Real>(at); });
    } else if (sizeof(Real) == 4 && is_half(operand.type)) {
      load_each([&](const char* at) {
        const auto bits = read<uint16_t>(at);
        return operand.type == Type::f16 ? __half2float(__ushort_as_half(bits))
                                         : __uint_as_float(bits << 16U);
      });
    } else {
      load_each([&](const char* at) { return load_rare<Real>(at, operand.type); });
    }
  }

 private:
  Real values_[Indexing::kPacks];
};

template <class LoadPolicy, class T, class Indexing>
using Tile = std::conditional_t<LoadPolicy::kVectorized, VectorizedTile<T, Indexing>,
                                StridedTile<typename LoadPolicy::Real, Indexing>>;

// The same tile of all inputs of a formula or row program.
template <class LoadPolicy, class Kernel, class Indexing>
class Inputs {
 public:
  // The caller may vouch that the first `kKnownAligned` inputs are aligned and not constant.
  template <Eviction kEviction = Eviction::normal, int kKnownAligned = 0>
  LOSSOPS_INLINE void load(const KernelArgs& args, const Array<char*, Kernel::kInputs>& rows,
                           const Indexing& tile_index) {
    if constexpr (LoadPolicy::kVectorized) {
      bool aligned = true;
      each([&](auto& tile, int i) {
        aligned &= i < kKnownAligned || tile.is_aligned(args.inputs[i], rows[i], tile_index);
      });
      if (LoadPolicy::kAligned || aligned) {
        // The usual case has a branch of its own, so that nothing comes between its loads.
        return each([&](auto& tile, int i) {
          i < Kernel::kGrads
              ? tile.template load_aligned<kEviction, false>(args.inputs[i], rows[i], tile_index)
              : tile.template load_aligned<kEviction, true>(args.inputs[i], rows[i], tile_index);
        });
      }
    }
    each([&](auto& tile, int i) {
      tile.template load<kEviction>(args.inputs[i], rows[i], tile_index);
    });
  }

  LOSSOPS_INLINE Array<typename LoadPolicy::Real, Kernel::kInputs> get(int pack, int element) {
    Array<typename LoadPolicy::Real, Kernel::kInputs> values;
    each([&](const auto& tile, int i) { values[i] = tile.get(pack, element); });
    return values;
  }

  // Calls `visit(tile, input)`.
  template <class Visit>
  LOSSOPS_INLINE void each(Visit visit) {
    LOSSOPS_UNROLL
    for (int i = 0; i < kPredictions<Kernel>; ++i) {
      visit(predictions_[i], i);
    }
    if constexpr (kOthers > 0) {
      LOSSOPS_UNROLL
      for (int i = 0; i < kOthers; ++i) {
        visit(others_[i], kPredictions<Kernel> + i);
      }
    }
  }

 private:
  static constexpr int kOthers = Kernel::kInputs - kPredictions<Kernel>;

  Array<Tile<LoadPolicy, typename LoadPolicy::Prediction, Indexing>, kPredictions<Kernel>>
      predictions_;
  Array<Tile<LoadPolicy, typename LoadPolicy::Other, Indexing>, kOthers> others_;
};

template <int kVarying, class Kernel, class Indexing>
class Inputs<Pairs<kVarying>, Kernel, Indexing> {
 public:
  template <Eviction kEviction = Eviction::normal>
  LOSSOPS_INLINE void load(const KernelArgs& args, const Array<char*, Kernel::kInputs>& rows,
                           const Indexing& tile_index) {
    LOSSOPS_UNROLL
    for (int i = 0; i < Kernel::kInputs; ++i) {
      constants_[i] = args.inputs[i].data == nullptr ? args.inputs[i].fill : read<float>(rows[i]);
    }
    varying_.template load<Eviction::normal>(args.inputs[kVarying], rows[kVarying], tile_index);
  }

  LOSSOPS_INLINE Array<float, Kernel::kInputs> get(int pack, int element) const {
    auto values = constants_;
    values[kVarying] = varying_.get(pack, element);
    return values;
  }

 private:
  Array<float, Kernel::kInputs> constants_;
  VectorizedTile<float, Indexing> varying_;
};

// Writes one pack, whose element i is `value(i)`, if the operand is wanted.
template <class LoadPolicy, class T, class Indexing, class Value>
LOSSOPS_INLINE void store_pack(const Operand& operand, char* row, const Indexing& tile_index,
                               int pack, Value value) {
  if (operand.data == nullptr) {
    return;
  }
  if constexpr (LoadPolicy::kVectorized) {
    Pack<T, Indexing::kWidth>::of(value).store(tile_index.template at<T>(operand, row, pack));
  } else {
    store(row + tile_index.column(pack) * operand.col_stride, operand.type, value(0));
  }
}

// Does the same for all gradients: `gradients(i)` gives each one's element i.
template <class LoadPolicy, int kGrads, class Indexing, class Gradients>
LOSSOPS_INLINE void store_gradients(const KernelArgs& args, const Array<char*, kGrads>& rows,
                                    const Indexing& tile_index, int pack, Gradients gradients) {
  Array<typename LoadPolicy::Real, kGrads> values[Indexing::kWidth];
  each_in_pack(tile_index, [&](int i) { values[i] = gradients(i); });
  LOSSOPS_UNROLL
  for (int grad = 0; grad < kGrads; ++grad) {
    store_pack<LoadPolicy, typename LoadPolicy::Prediction>(
        args.grads[grad], rows[grad], tile_index, pack, [&](int i) { return values[i][grad]; });
  }
}

template <class LoadPolicy, int kGrads, class Indexing>
LOSSOPS_INLINE void store_zeros(const KernelArgs& args, const Array<char*, kGrads>& rows,
                                const Indexing& tile_index) {
  for_valid_packs(tile_index, [&](int pack) {
    store_gradients<LoadPolicy>(args, rows, tile_index, pack, [](int /*i*/) {
      return Array<typename LoadPolicy::Real, kGrads>{};
    });
  });
}

}  // namespace lossops::cuda
