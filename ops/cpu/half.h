// The two half-precision types, converted a vector at a time.
#pragma once

#include "ops/cpu/vec.h"

namespace lossops::cpu {
inline namespace LOSSOPS_ISA {

using Floats = Vec<float>::Reals;
using Words = Native<uint32_t, Vec<float>::kLanes>;
using Halves = Native<uint16_t, Vec<float>::kLanes>;

LOSSOPS_INLINE Floats floats_of(Words bits) { return __builtin_bit_cast(Floats, bits); }
LOSSOPS_INLINE Words bits_of(Floats floats) { return __builtin_bit_cast(Words, floats); }

LOSSOPS_INLINE Words zero_extend(Halves halves) {
#ifdef __AVX512F__
  return __builtin_bit_cast(
      Words, _mm512_maskz_cvtepu16_epi32(0xffff, __builtin_bit_cast(__m256i, halves)));
#elif defined(__AVX2__)
  return __builtin_bit_cast(Words, _mm256_cvtepu16_epi32(__builtin_bit_cast(__m128i, halves)));
#else
  return __builtin_convertvector(halves, Words);
#endif
}

// Each word must fit in 16 bits.
LOSSOPS_INLINE Halves truncate(Words words) {
#if defined(__AVX2__) && !defined(__AVX512F__)
  const auto both = __builtin_bit_cast(__m256i, words);
  return __builtin_bit_cast(
      Halves, _mm_packus_epi32(_mm256_castsi256_si128(both), _mm256_extracti128_si256(both, 1)));
#else
  return __builtin_convertvector(words, Halves);
#endif
}

struct BFloat16 {
  uint16_t bits;

  static LOSSOPS_INLINE Floats widen(Halves halves) { return floats_of(zero_extend(halves) << 16); }

  // Rounds to nearest, with ties to even.
  static LOSSOPS_INLINE Halves narrow(Floats floats) {
    const Words bits = bits_of(floats);
    const Words rounded = (bits + 0x7fff + ((bits >> 16) & 1)) >> 16;
    return truncate(floats != floats ? Words{} + 0x7fc0 : rounded);
  }
};

struct Float16 {
  uint16_t bits;

  static LOSSOPS_INLINE Floats widen(Halves halves) {
#ifdef __AVX512F__
    return _mm512_maskz_cvtph_ps(0xffff, __builtin_bit_cast(__m256i, halves));
#elif defined(__AVX2__)
    return _mm256_cvtph_ps(__builtin_bit_cast(__m128i, halves));
#else
    const Words bits = zero_extend(halves);
    const Words size = bits & 0x7fff;
    const Words normal =
        (size << 13) + (size >= 0x7c00 ? Words{} + (224U << 23) : Words{} + (112U << 23));
    const Words subnormal = bits_of(__builtin_convertvector(size, Floats) * 0x1p-24F);
    return floats_of((size < 0x400 ? subnormal : normal) | (bits & 0x8000) << 16);
#endif
  }

  // Rounds to nearest, with ties to even.
  static LOSSOPS_INLINE Halves narrow(Floats floats) {
#ifdef __AVX512F__
    return __builtin_bit_cast(Halves,
                              _mm512_maskz_cvtps_ph(0xffff, floats, _MM_FROUND_TO_NEAREST_INT));
#elif defined(__AVX2__)
    return __builtin_bit_cast(Halves, _mm256_cvtps_ph(floats, _MM_FROUND_TO_NEAREST_INT));
#else
    const Words bits = bits_of(floats);
    const Words size = bits & 0x7fffffff;
    // A float of 0.5 or a little more counts in steps of 2^-24, as a subnormal half does.
    const Words subnormal = bits_of(floats_of(size) + 0.5F) - (126U << 23);
    const Words normal = (size - (112U << 23) + 0xfff + ((size >> 13) & 1)) >> 13;
    const Words beyond = size > 0x7f800000 ? Words{} + 0x7e00 : Words{} + 0x7c00;
    const Words half = size < (113U << 23) ? subnormal : size < (143U << 23) ? normal : beyond;
    return truncate(half | ((bits >> 16) & 0x8000));
#endif
  }
};

}  // namespace LOSSOPS_ISA
}  // namespace lossops::cpu
