// A thread's share of a row: kPacks packs of kWidth neighbouring elements, moved with 128-bit
// accesses where the address allows, and one by one where it does not.
#pragma once

#include <type_traits>

#include "ops/cuda/element.cuh"

namespace lossops::cuda {

// Note [Packed kernels]
// Each kernel is built in two ways. The packed one takes float32 and half-precision operands that
// are contiguous or constant along a row, with outputs that all reach a 16-byte boundary at the
// same column. The general one, whose packs are single elements, takes every type and stride.
// Keeping the general paths out of the packed kernel is what lets it fit its registers.

// Where a tile lies. Its packs are `gap` columns apart, and those from `end` on do not exist.
template <int kPackWidth, int kPackCount, bool kInPackedKernel>
struct Spots {
  static constexpr int kWidth = kPackWidth;
  static constexpr int kPacks = kPackCount;
  static constexpr bool kPacked = kInPackedKernel;

  int first, gap, end;

  LOSSOPS_INLINE bool has(int pack) const { return pack == 0 || first + pack * gap < end; }

  // A pack that does not exist repeats the first, so that loads need no condition. A register that
  // is only set under one stays reserved for the whole kernel.
  LOSSOPS_INLINE int column(int pack) const { return has(pack) ? first + pack * gap : first; }
  LOSSOPS_INLINE bool is_constant(const Operand& operand) const { return operand.step == 0; }

  template <class Byte>
  LOSSOPS_INLINE Byte* at(const Operand& operand, Byte* row, int pack) const {
    if constexpr (kPacked) {
      return row + static_cast<uint64_t>(static_cast<uint32_t>(column(pack))) *
                       static_cast<uint32_t>(operand.step);
    } else {
      return row + column(pack) * operand.step;
    }
  }

  // Whether every pack starts on a multiple of `bytes`.
  LOSSOPS_INLINE bool is_aligned(const Operand& operand, const char* row, int bytes) const {
    return reinterpret_cast<uintptr_t>(at(operand, row, 0)) % bytes == 0;
  }
};

template <class Where, class Visit>
LOSSOPS_INLINE void each_pack(const Where& spots, Visit visit) {
  LOSSOPS_UNROLL
  for (int pack = 0; pack < Where::kPacks; ++pack) {
    if (spots.has(pack)) {
      visit(pack);
    }
  }
}

template <class Where, class Visit>
LOSSOPS_INLINE void each_element(const Where& spots, Visit visit) {
  each_pack(spots, [&](int pack) {
    LOSSOPS_UNROLL
    for (int i = 0; i < Where::kWidth; ++i) {
      visit(pack, i);
    }
  });
}

// The same two, but also for the packs that do not exist: for filling registers.
template <class Where, class Visit>
LOSSOPS_INLINE void every_pack(const Where& /*spots*/, Visit visit) {
  LOSSOPS_UNROLL
  for (int pack = 0; pack < Where::kPacks; ++pack) {
    visit(pack);
  }
}

template <class Where, class Visit>
LOSSOPS_INLINE void every_element(const Where& spots, Visit visit) {
  every_pack(spots, [&](int pack) {
    LOSSOPS_UNROLL
    for (int i = 0; i < Where::kWidth; ++i) {
      visit(pack, i);
    }
  });
}

enum class Reuse : bool { later, never };

// Reads kWords 32-bit words into the start of a pack, in as few instructions as possible.
template <int kWidth, int kWords, Reuse kReuse>
LOSSOPS_INLINE Values<float, kWidth> read_words(const char* at) {
  const auto fetch = [](const auto* address) {
    return kReuse == Reuse::never ? __ldcs(address) : __ldg(address);
  };
  if constexpr (kWords == 2) {
    const float2 pair = fetch(reinterpret_cast<const float2*>(at));
    return {pair.x, pair.y};
  } else if constexpr (kWords == 4) {
    const float4 quad = fetch(reinterpret_cast<const float4*>(at));
    return {quad.x, quad.y, quad.z, quad.w};
  } else {
    const float4 low = fetch(reinterpret_cast<const float4*>(at));
    const float4 high = fetch(reinterpret_cast<const float4*>(at) + 1);
    return {low.x, low.y, low.z, low.w, high.x, high.y, high.z, high.w};
  }
}

// Streamed: an output that is not read again should not push inputs out of L2.
template <int kWords>
LOSSOPS_INLINE void write_words(char* at, const float* words) {
  if constexpr (kWords == 2) {
    __stcs(reinterpret_cast<float2*>(at), make_float2(words[0], words[1]));
  } else {
    LOSSOPS_UNROLL
    for (int i = 0; i < kWords; i += 4) {
      __stcs(reinterpret_cast<float4*>(at) + i / 4,
             make_float4(words[i], words[i + 1], words[i + 2], words[i + 3]));
    }
  }
}

template <class Real, class Where>
struct Tile {
  static constexpr int kWidth = Where::kWidth;
  static constexpr bool kFloat = std::is_same_v<Real, float>;
  using Pack = Values<Real, kWidth>;

  // Between `fetch` and `decode`, those of a half-precision operand hold its bits, two to a word.
  Pack packs[Where::kPacks];

  // Starts the loads and does not use their results, so that those of all inputs are in flight
  // together.
  template <Reuse kReuse>
  static LOSSOPS_INLINE Tile fetch(const Operand& operand, const char* row, const Where& spots) {
    if (operand.data == nullptr) {
      return filled(operand.fill);
    }
    if constexpr (kFloat) {
      if (Where::kPacked ? operand.bytes == 2 : is_half(operand.type)) {
        return fetch_floats<uint16_t, kReuse>(operand, row, spots);
      }
    }
    if constexpr (!Where::kPacked) {
      if (operand.type != kTypeOf<Real>) {
        return from_packs([&](int pack) {
          return Pack{load_rare<Real>(spots.at(operand, row, pack), operand.type)};
        });
      }
    }
    return fetch_floats<Real, kReuse>(operand, row, spots);
  }

  LOSSOPS_INLINE void decode(const Operand& operand) {
    if constexpr (kFloat) {
      if (operand.type == Type::bf16) {
        widen([](uint32_t bits) { return __uint_as_float(bits << 16); },
              [](uint32_t bits) { return __uint_as_float(bits & 0xffff0000U); });
      } else if (operand.type == Type::f16) {
        widen([](uint32_t bits) { return __half2float(__ushort_as_half(bits)); },
              [](uint32_t bits) { return __half2float(__ushort_as_half(bits >> 16)); });
      }
    }
  }

  LOSSOPS_INLINE void store(const Operand& operand, char* row, const Where& spots) const {
    if (operand.data == nullptr) {
      return;
    }
    if constexpr (!kFloat) {
      each_pack(spots, [&](int pack) {
        cuda::store(spots.at(operand, row, pack), operand.type, packs[pack][0]);
      });
    } else if constexpr (kWidth == 1) {
      with_narrow_type(operand.type, [&]<class T>() {
        each_pack(spots, [&](int pack) {
          write(spots.at(operand, row, pack), static_cast<T>(packs[pack][0]));
        });
      });
    } else if (operand.type == Type::f32) {
      each_pack(spots, [&](int pack) {
        write_words<kWidth>(spots.at(operand, row, pack), packs[pack].items);
      });
    } else if (operand.type == Type::bf16) {
      narrow(operand, row, spots, [](float a, float b) { return __floats2bfloat162_rn(a, b); });
    } else {
      narrow(operand, row, spots, [](float a, float b) { return __floats2half2_rn(a, b); });
    }
  }

 private:
  template <class Make>
  static LOSSOPS_INLINE Tile from_packs(Make make) {
    Tile tile;
    LOSSOPS_UNROLL
    for (int pack = 0; pack < Where::kPacks; ++pack) {
      tile.packs[pack] = make(pack);
    }
    return tile;
  }

  // Of kWords words; the rest of the pack is 0.
  template <int kWords, class Make>
  static LOSSOPS_INLINE Pack from_words(Make make) {
    Pack pack;
    LOSSOPS_UNROLL
    for (int i = 0; i < kWidth; ++i) {
      pack[i] = i < kWords ? make(i) : 0;
    }
    return pack;
  }

  static LOSSOPS_INLINE Tile filled(Real value) {
    return from_packs(
        [&](int /*pack*/) { return from_words<kWidth>([&](int /*i*/) { return value; }); });
  }

  // The word that holds elements `low` and, in half precision, `high`.
  template <class T>
  static LOSSOPS_INLINE Real word(const char* low, const char* high) {
    if constexpr (sizeof(T) != 2) {
      return read<T>(low);
    } else if constexpr (kWidth == 1) {
      return __uint_as_float(read<T>(low));
    } else {
      return __uint_as_float(__byte_perm(read<T>(low), read<T>(high), 0x5410));
    }
  }

  template <class T, Reuse kReuse>
  static LOSSOPS_INLINE Tile fetch_floats(const Operand& operand, const char* row,
                                          const Where& spots) {
    if constexpr (kWidth == 1) {
      return from_packs([&](int pack) { return Pack{word<T>(spots.at(operand, row, pack), row)}; });
    } else {
      constexpr int kWords = kWidth * sizeof(T) / 4;
      if (spots.is_constant(operand)) {
        return filled(word<T>(row, row));
      }
      if (spots.is_aligned(operand, row, smaller(16, 4 * kWords))) {
        return from_packs([&](int pack) {
          return read_words<kWidth, kWords, kReuse>(spots.at(operand, row, pack));
        });
      }
      return from_packs([&](int pack) {
        const char* at = spots.at(operand, row, pack);
        return from_words<kWords>([&](int i) { return word<T>(at + 4 * i, at + 4 * i + 2); });
      });
    }
  }

  template <class Low, class High>
  LOSSOPS_INLINE void widen(Low low, High high) {
    LOSSOPS_UNROLL
    for (auto& pack : packs) {
      // Backwards, because word i / 2 is overwritten by element i / 2.
      LOSSOPS_UNROLL
      for (int i = kWidth - 1; i >= 0; --i) {
        const uint32_t bits = __float_as_uint(pack[i / 2]);
        pack[i] = i % 2 == 0 ? low(bits) : high(bits);
      }
    }
  }

  template <class Round>
  LOSSOPS_INLINE void narrow(const Operand& operand, char* row, const Where& spots,
                             Round round) const {
    each_pack(spots, [&](int pack) {
      float words[kWidth / 2];
      LOSSOPS_UNROLL
      for (int i = 0; i < kWidth / 2; ++i) {
        const auto pair = round(packs[pack][2 * i], packs[pack][2 * i + 1]);
        memcpy(&words[i], &pair, sizeof(float));
      }
      write_words<kWidth / 2>(spots.at(operand, row, pack), words);
    });
  }
};

// The same tile of several operands.
template <class Real, class Where, int kCount>
struct Tiles {
  Values<Tile<Real, Where>, kCount> tiles;

  template <Reuse kReuse = Reuse::later>
  LOSSOPS_INLINE void load(const Operand* operands, const Values<char*, kCount>& rows,
                           const Where& spots) {
    LOSSOPS_UNROLL
    for (int i = 0; i < kCount; ++i) {
      tiles[i] = Tile<Real, Where>::template fetch<kReuse>(operands[i], rows[i], spots);
    }
    LOSSOPS_UNROLL
    for (int i = 0; i < kCount; ++i) {
      tiles[i].decode(operands[i]);
    }
  }

  LOSSOPS_INLINE void store(const Operand* operands, const Values<char*, kCount>& rows,
                            const Where& spots) const {
    LOSSOPS_UNROLL
    for (int i = 0; i < kCount; ++i) {
      tiles[i].store(operands[i], rows[i], spots);
    }
  }

  LOSSOPS_INLINE Values<Real, kCount> get(int pack, int element) const {
    Values<Real, kCount> values;
    LOSSOPS_UNROLL
    for (int i = 0; i < kCount; ++i) {
      values[i] = tiles[i].packs[pack][element];
    }
    return values;
  }

  LOSSOPS_INLINE void set(int pack, int element, const Values<Real, kCount>& values) {
    LOSSOPS_UNROLL
    for (int i = 0; i < kCount; ++i) {
      tiles[i].packs[pack][element] = values[i];
    }
  }
};

}  // namespace lossops::cuda
