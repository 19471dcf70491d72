// Neighbouring elements, as they lie in memory, that one instruction loads or stores.
#pragma once

#include <type_traits>

#include "ops/cuda/element.cuh"

namespace lossops::cuda {

// A load's priority in the caches. Being evicted first suits memory that was brought there for this
// read. On inputs that only stream through, it slows a kernel that also writes by up to 8%.
enum class Eviction : bool { normal, first };

inline constexpr int kLineBytes = 128;

// Brings a line into L2, and does not wait for it.
LOSSOPS_INLINE void prefetch(const char* at) { asm volatile("prefetch.global.L2 [%0];" ::"l"(at)); }

template <class T, int kWidth>
struct alignas(min<int>(16, sizeof(T) * kWidth)) Pack {
  static constexpr int kBytes = sizeof(T) * kWidth;
  static constexpr int kAlignment = min(16, kBytes);
  static constexpr bool kPaired = sizeof(T) == 2 && kWidth > 1;  // Two such elements share a word.

  using Word = std::conditional_t<kBytes == 2, uint16_t, uint32_t>;
  static constexpr int kWords = kBytes / sizeof(Word);

  Word words[kWords];

  LOSSOPS_INLINE float operator[](int i) const {
    const uint32_t word = words[kPaired ? i / 2 : i];
    const bool high = kPaired && i % 2 == 1;
    if constexpr (std::is_same_v<T, __nv_bfloat16>) {
      return __uint_as_float(high ? word & 0xffff0000U : word << 16);
    } else if constexpr (std::is_same_v<T, __half>) {
      return __half2float(__ushort_as_half(high ? word >> 16 : word));
    } else {
      return __uint_as_float(word);
    }
  }

  // Element i is `value(i)`, rounded to nearest.
  template <class Value>
  static LOSSOPS_INLINE Pack of(Value value) {
    return of_words([&](int i) {
      if constexpr (!kPaired) {
        return bits_of(static_cast<T>(value(i)));
      } else if constexpr (std::is_same_v<T, __half>) {
        return bits_of(__floats2half2_rn(value(2 * i), value(2 * i + 1)));
      } else {
        return bits_of(__floats2bfloat162_rn(value(2 * i), value(2 * i + 1)));
      }
    });
  }

  // Loads from any address, with `stride` bytes between the elements.
  static LOSSOPS_INLINE Pack gather(const char* at, int stride) {
    return of_words([&](int i) -> Word {
      if constexpr (kPaired) {
        return __byte_perm(read<uint16_t>(at + 2 * i * stride),
                           read<uint16_t>(at + (2 * i + 1) * stride), 0x5410);
      } else {
        return read<Word>(at + i * stride);
      }
    });
  }

  template <Eviction kEviction>
  static LOSSOPS_INLINE Pack load(const char* at) {
    Unit units[kUnits];
    LOSSOPS_UNROLL
    for (int i = 0; i < kUnits; ++i) {
      const auto* address = reinterpret_cast<const Unit*>(at) + i;
      units[i] = kEviction == Eviction::first ? __ldcs(address) : __ldg(address);
    }
    Pack pack;
    memcpy(&pack, units, kBytes);
    return pack;
  }

  LOSSOPS_INLINE void store(char* at) const {
    Unit units[kUnits];
    memcpy(units, this, kBytes);
    LOSSOPS_UNROLL
    for (int i = 0; i < kUnits; ++i) {
      __stcs(reinterpret_cast<Unit*>(at) + i, units[i]);
    }
  }

 private:
  using Unit =
      std::conditional_t<kAlignment == 16, uint4, std::conditional_t<kAlignment == 8, uint2, Word>>;
  static constexpr int kUnits = kBytes / kAlignment;

  template <class Value>
  static LOSSOPS_INLINE Word bits_of(Value value) {
    Word word;
    memcpy(&word, &value, sizeof(Word));
    return word;
  }

  template <class Make>
  static LOSSOPS_INLINE Pack of_words(Make make) {
    Pack pack;
    LOSSOPS_UNROLL
    for (int i = 0; i < kWords; ++i) {
      pack.words[i] = make(i);
    }
    return pack;
  }
};

}  // namespace lossops::cuda
