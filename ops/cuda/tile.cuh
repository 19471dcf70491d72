// A thread's share of a row: a few packs of each operand, all loaded before any is used.
#pragma once

#include "ops/cuda/access.cuh"

namespace lossops::cuda {

// Where a tile lies. Its packs are `gap` columns apart, and those from `end` on do not exist.
// A whole tile is known to have them all.
template <int kPackWidth, int kPackCount, bool kWhole = false>
struct Spots {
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
  LOSSOPS_INLINE bool is_constant(const Operand& operand) const { return operand.step == 0; }

  LOSSOPS_INLINE size_t offset_of_constant(const Operand& /*operand*/, int /*pack*/) const {
    return 0;
  }

  template <class T, class Byte>
  LOSSOPS_INLINE Byte* at(const Operand& /*operand*/, Byte* row, int pack) const {
    return row + sizeof(T) * static_cast<size_t>(column(pack));
  }
};

// Visits the packs that do not exist too, as is right for filling registers.
template <class Where, class Visit>
LOSSOPS_INLINE void every_pack(const Where& /*spots*/, Visit visit) {
  LOSSOPS_UNROLL
  for (int pack = 0; pack < Where::kPacks; ++pack) {
    visit(pack);
  }
}

template <class Where, class Visit>
LOSSOPS_INLINE void each_pack(const Where& spots, Visit visit) {
  every_pack(spots, [&](int pack) {
    if (spots.has(pack)) {
      visit(pack);
    }
  });
}

template <class Where, class Visit>
LOSSOPS_INLINE void each_in_pack(const Where& /*spots*/, Visit visit) {
  LOSSOPS_UNROLL
  for (int i = 0; i < Where::kWidth; ++i) {
    visit(i);
  }
}

template <class T, class Where>
class PackedTile {
 public:
  LOSSOPS_INLINE float get(int pack, int i) const { return packs_[pack][i]; }

  static LOSSOPS_INLINE bool is_plain(const Operand& operand, const char* row, const Where& spots) {
    const auto address = reinterpret_cast<uintptr_t>(spots.template at<T>(operand, row, 0));
    return operand.data == nullptr ||
           (!spots.is_constant(operand) && address % Unit::kAlignment == 0);
  }

  template <Reuse kReuse, bool kOptional>
  LOSSOPS_INLINE void load_plain(const Operand& operand, const char* row, const Where& spots) {
    if (kOptional && operand.data == nullptr) {
      every_pack(spots, [&](int pack) {
        packs_[pack] = Unit::of([&](int /*i*/) { return operand.fill; });
      });
    } else {
      every_pack(spots, [&](int pack) {
        packs_[pack] = Unit::template load<kReuse>(spots.template at<T>(operand, row, pack));
      });
    }
  }

  template <Reuse kReuse>
  LOSSOPS_INLINE void load(const Operand& operand, const char* row, const Where& spots) {
    if (is_plain(operand, row, spots)) {
      load_plain<kReuse, true>(operand, row, spots);
    } else if (spots.is_constant(operand)) {
      every_pack(spots, [&](int pack) {
        packs_[pack] = Unit::gather(row + spots.offset_of_constant(operand, pack), 0);
      });
    } else {
      every_pack(spots, [&](int pack) {
        packs_[pack] = Unit::gather(spots.template at<T>(operand, row, pack), sizeof(T));
      });
    }
  }

  // From an aligned copy of the row in shared memory.
  LOSSOPS_INLINE void load_shared(const char* row, const Where& spots) {
    every_pack(spots, [&](int pack) {
      packs_[pack] = *reinterpret_cast<const Unit*>(row + spots.column(pack) * uint32_t{sizeof(T)});
    });
  }

 private:
  using Unit = Pack<T, Where::kWidth>;

  Unit packs_[Where::kPacks];
};

template <class Real, class Where>
class GeneralTile {
 public:
  LOSSOPS_INLINE Real get(int pack, int /*i*/) const { return values_[pack]; }

  template <Reuse kReuse>
  LOSSOPS_INLINE void load(const Operand& operand, const char* row, const Where& spots) {
    const auto load_each = [&](auto element) {
      every_pack(spots, [&](int pack) {
        values_[pack] = element(row + spots.column(pack) * operand.step);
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
  Real values_[Where::kPacks];
};

template <class Access, class T, class Where>
using Tile = std::conditional_t<Access::kPacked, PackedTile<T, Where>,
                                GeneralTile<typename Access::Real, Where>>;

// The same tile of all inputs of a formula or row program.
template <class Access, class Kernel, class Where>
class Inputs {
 public:
  // The caller may vouch that the first `kKnownPlain` inputs are aligned and not constant.
  template <Reuse kReuse = Reuse::later, int kKnownPlain = 0>
  LOSSOPS_INLINE void load(const Work& work, const Values<char*, Kernel::kInputs>& rows,
                           const Where& spots) {
    if constexpr (Access::kPacked) {
      bool plain = true;
      each([&](auto& tile, int i) {
        plain &= i < kKnownPlain || tile.is_plain(work.inputs[i], rows[i], spots);
      });
      if (plain) {
        // The usual case has a branch of its own, so that nothing comes between its loads.
        return each([&](auto& tile, int i) {
          i < Kernel::kGrads
              ? tile.template load_plain<kReuse, false>(work.inputs[i], rows[i], spots)
              : tile.template load_plain<kReuse, true>(work.inputs[i], rows[i], spots);
        });
      }
    }
    each([&](auto& tile, int i) { tile.template load<kReuse>(work.inputs[i], rows[i], spots); });
  }

  LOSSOPS_INLINE Values<typename Access::Real, Kernel::kInputs> get(int pack, int element) {
    Values<typename Access::Real, Kernel::kInputs> values;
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

  Values<Tile<Access, typename Access::Prediction, Where>, kPredictions<Kernel>> predictions_;
  Values<Tile<Access, typename Access::Other, Where>, kOthers> others_;
};

template <int kVarying, class Kernel, class Where>
class Inputs<Pairs<kVarying>, Kernel, Where> {
 public:
  template <Reuse kReuse = Reuse::later>
  LOSSOPS_INLINE void load(const Work& work, const Values<char*, Kernel::kInputs>& rows,
                           const Where& spots) {
    LOSSOPS_UNROLL
    for (int i = 0; i < Kernel::kInputs; ++i) {
      constants_[i] = work.inputs[i].data == nullptr ? work.inputs[i].fill : read<float>(rows[i]);
    }
    varying_.template load<Reuse::later>(work.inputs[kVarying], rows[kVarying], spots);
  }

  LOSSOPS_INLINE Values<float, Kernel::kInputs> get(int pack, int element) const {
    auto values = constants_;
    values[kVarying] = varying_.get(pack, element);
    return values;
  }

 private:
  Values<float, Kernel::kInputs> constants_;
  PackedTile<float, Where> varying_;
};

// Writes one pack, whose element i is `value(i)`, if the operand is wanted.
template <class Access, class T, class Where, class Value>
LOSSOPS_INLINE void store_pack(const Operand& operand, char* row, const Where& spots, int pack,
                               Value value) {
  if (operand.data == nullptr) {
    return;
  }
  if constexpr (Access::kPacked) {
    Pack<T, Where::kWidth>::of(value).store(spots.template at<T>(operand, row, pack));
  } else {
    store(row + spots.column(pack) * operand.step, operand.type, value(0));
  }
}

// The same for all gradients: `gradients(i)` gives each one's element i.
template <class Access, int kGrads, class Where, class Gradients>
LOSSOPS_INLINE void store_gradients(const Work& work, const Values<char*, kGrads>& rows,
                                    const Where& spots, int pack, Gradients gradients) {
  Values<typename Access::Real, kGrads> values[Where::kWidth];
  each_in_pack(spots, [&](int i) { values[i] = gradients(i); });
  LOSSOPS_UNROLL
  for (int grad = 0; grad < kGrads; ++grad) {
    store_pack<Access, typename Access::Prediction>(work.grads[grad], rows[grad], spots, pack,
                                                    [&](int i) { return values[i][grad]; });
  }
}

template <class Access, int kGrads, class Where>
LOSSOPS_INLINE void store_zeros(const Work& work, const Values<char*, kGrads>& rows,
                                const Where& spots) {
  each_pack(spots, [&](int pack) {
    store_gradients<Access>(work, rows, spots, pack,
                            [](int /*i*/) { return Values<typename Access::Real, kGrads>{}; });
  });
}

}  // namespace lossops::cuda
