// Note [Vectorized kernels]
// Each kernel is built for two load policies. A vectorized one knows its element types, and moves
// 128 bits at a time. It takes predictions of one type (float32 or half precision), and other
// inputs of that type or float32, all contiguous or constant along a row. The strided one takes
// every type and stride, an element at a time. One kernel cannot serve both: branches on types
// between its loads make each wait for the one before. Some vectorized kernels also have an
// Aligned version.
#pragma once

#include <algorithm>
#include <array>
#include <span>

#include "ops/cuda/pack.cuh"

namespace lossops::cuda {

template <class PredictionType, class OtherType>
struct Vectorized {
  using Real = float;
  using Index = uint32_t;  // This type counts rows.
  using Prediction = PredictionType;
  using Other = OtherType;
  static constexpr bool kVectorized = true;
  static constexpr bool kAligned = false;
  static constexpr int kVarying = -1;
  static constexpr int kWidth = 16 / sizeof(Prediction);
};

// The policy for all pairs of two vectors: one float32 input varies along a row, and the others do
// not. Arithmetic bounds such a kernel, so it pays to know which at compile time.
template <int kInput>
struct Pairs : Vectorized<float, float> {
  static constexpr int kVarying = kInput;
};

// A vectorized policy for rows of one dimension that consist of whole, aligned packs, as most do.
// It needs no code for a row's edges or for misaligned loads, and so fewer registers.
template <class LoadPolicy>
struct Aligned : LoadPolicy {
  static constexpr bool kAligned = true;
};

template <class RealType>
struct Strided {
  using Real = RealType;
  using Index = int64_t;
  using Prediction = void;
  using Other = void;
  static constexpr bool kVectorized = false;
  static constexpr bool kAligned = false;
  static constexpr int kVarying = -1;
  static constexpr int kWidth = 1;
};

inline constexpr int64_t kMaxVectorizedRows = INT32_MAX;

// This many leading inputs of a formula or row program have the type of its predictions.
template <class Kernel>
inline constexpr int kPredictions = Kernel::kGrads > 0 ? Kernel::kGrads : Kernel::kInputs;

// Note [Spills]
// Spilled registers share the caches with the inputs that stream through them. A few of them cost a
// kernel that only reads up to a tenth of its speed, while a quarter fewer warps cost it nothing.
// So its launch bounds leave it the registers for its tile and its pointers.

// A thread's tile has this many packs: enough loads in flight to fill the memory bus, in 32
// registers.
template <class LoadPolicy, class Kernel, int kWidth = LoadPolicy::kWidth>
constexpr int packs_per_tile() {
  if constexpr (LoadPolicy::kVarying >= 0) {
    return 8;
  } else if constexpr (LoadPolicy::kVectorized) {
    constexpr int kBytes =
        kWidth * (kPredictions<Kernel> * sizeof(typename LoadPolicy::Prediction) +
                  (Kernel::kInputs - kPredictions<Kernel>)*sizeof(typename LoadPolicy::Other));
    return kBytes <= 8 ? 8 : kBytes <= 32 ? 4 : kBytes <= 64 ? 2 : 1;
  } else {
    return sizeof(typename LoadPolicy::Real) == 8 ? 2 : Kernel::kInputs == 1 ? 8 : 4;
  }
}

// Only a kernel whose inputs take so many bytes that its tile has few packs is short of registers.
// For the others, an Aligned version would not repay its build time.
template <class LoadPolicy, class Kernel>
inline constexpr bool kHasAlignedVersion = (Kernel::kSpecializeDtypes and
                                            packs_per_tile<LoadPolicy, Kernel>() <= 2);

inline std::array<const Operand*, kMaxGrads> grads_of(const KernelArgs& args) {
  return {args.grads, args.grads + 1, args.grads + 2};
}

// Whether the Aligned policy suits the inputs and `outputs`.
template <int kWidth>
bool has_aligned_packs(const KernelArgs& args, std::span<const Operand* const> outputs) {
  const auto is_aligned = [](const Operand& x) {
    const int64_t starts = reinterpret_cast<int64_t>(x.data) | x.strides[0];
    return x.data == nullptr ||
           (x.col_stride == x.bytes && starts % min(16, kWidth * x.bytes) == 0);
  };
  return args.dims <= 1 && args.cols % kWidth == 0 &&
         std::ranges::all_of(args.inputs, is_aligned) &&
         std::ranges::all_of(outputs, [&](const Operand* x) { return is_aligned(*x); });
}

inline int power_of_two_below(int64_t count, int limit) {
  int power = 1;
  while (2 * power <= count && power < limit) {
    power *= 2;
  }
  return power;
}

inline bool is_contiguous_or_constant(const Operand& input) {
  return input.col_stride == 0 || input.col_stride == input.bytes;
}

// Whether packs of `width` that are aligned in one of the outputs are so in all, in every row. An
// input may be misaligned, which only makes it slower.
inline bool can_write_packs(std::span<const Operand* const> outputs, int width) {
  const Operand* lead = nullptr;
  for (const Operand* output : outputs) {
    if (output->data == nullptr) {
      continue;
    }
    lead = lead == nullptr ? output : lead;
    const auto in_step = [&](int64_t own, int64_t leading) {
      return (own / output->bytes - leading / lead->bytes) % width == 0;
    };
    if (output->col_stride != output->bytes ||
        !in_step(reinterpret_cast<int64_t>(output->data), reinterpret_cast<int64_t>(lead->data)) ||
        !std::ranges::equal(output->strides, lead->strides, in_step)) {
      return false;
    }
  }
  return true;
}

// Calls `visit` with the Vectorized policy for the operands' types, and returns its result. Returns
// false if no policy fits.
template <class Kernel, class Visit>
bool with_vectorized(const KernelFlags& flags, const KernelArgs& args, Visit visit) {
  const auto all_are = [](std::span<const Operand> operands, Type type) {
    return std::ranges::all_of(
        operands, [&](const Operand& x) { return x.data == nullptr || x.type == type; });
  };
  const std::span inputs(args.inputs, Kernel::kInputs);
  const auto others = inputs.subspan(kPredictions<Kernel>);
  const Type type = inputs.front().type;
  if (flags.in_double || args.rows > kMaxVectorizedRows ||
      !all_are(inputs.first(kPredictions<Kernel>), type) || !all_are(args.grads, type)) {
    return false;
  }
  if constexpr (Kernel::kServesPairs) {
    const auto varies = [](const Operand& input) { return input.col_stride != 0; };
    if (all_are(inputs, Type::f32) && !flags.gradients &&
        std::ranges::count_if(inputs, varies) == 1 &&
        (varies(inputs[0]) ? visit(Pairs<0>()) : varies(inputs[1]) && visit(Pairs<1>()))) {
      return true;
    }
  }
  const auto with_others = [&]<class T>() {
    if (all_are(others, type)) {
      return visit(Vectorized<T, T>());
    }
    if constexpr (Kernel::kInputs > kPredictions<Kernel>) {
      return all_are(others, Type::f32) && visit(Vectorized<T, float>());
    }
    return false;
  };
  if constexpr (Kernel::kSpecializeDtypes) {
    if (is_half(type)) {
      return type == Type::f16 ? with_others.template operator()<__half>()
                               : with_others.template operator()<__nv_bfloat16>();
    }
  }
  return type == Type::f32 && with_others.template operator()<float>();
}

}  // namespace lossops::cuda
