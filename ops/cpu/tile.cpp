#include "ops/cpu/tile.h"

#include "ops/cpu/half.h"

namespace lossops::cpu {
inline namespace LOSSOPS_ISA {
namespace {

template <class T>
constexpr bool kIsHalf = std::is_class_v<T> && sizeof(T) == 2;

template <class T>
constexpr bool kIsBool = std::is_class_v<T> && sizeof(T) == 1;

// The type that holds the bits of a T in a vector.
template <class T>
using Element =
    std::conditional_t<kIsHalf<T>, uint16_t, std::conditional_t<kIsBool<T>, uint8_t, T>>;

// Kernels write only floating types, and the int8 codes of derivatives.
template <class T>
constexpr bool kIsWritten = std::is_floating_point_v<T> || kIsHalf<T> || std::is_same_v<T, int8_t>;

// A vector's worth of T, as it lies in memory.
template <class T, class Real>
using Stored = Native<Element<T>, Vec<Real>::kLanes>;

template <class T, class Real>
LOSSOPS_INLINE Vec<Real> widen(Stored<T, Real> stored) {
  using V = Vec<Real>;
  if constexpr (kIsBool<T>) {
    return select(widen<uint8_t, Real>(stored) == V(0), V(static_cast<double>(T{0})), V(1));
  } else if constexpr (!kIsHalf<T>) {
    // Small integers go by way of 32 bits, or GCC converts them lane by lane.
    if constexpr (sizeof(T) < 4) {
      using Ints = Native<int32_t, V::kLanes>;
      using Shorts = Native<std::conditional_t<sizeof(T) == 1, int16_t, T>, V::kLanes>;
      const Ints ints = __builtin_convertvector(__builtin_convertvector(stored, Shorts), Ints);
      return V::of(__builtin_convertvector(ints, typename V::Reals));
    } else {
      return V::of(__builtin_convertvector(stored, typename V::Reals));
    }
  } else if constexpr (sizeof(Real) == 4) {
    return V::of(T::widen(stored));
  } else {
    Halves halves{};
    __builtin_memcpy(&halves, &stored, sizeof(stored));
    const Floats floats = T::widen(halves);
    Stored<float, Real> used;
    __builtin_memcpy(&used, &floats, sizeof(used));
    return widen<float, Real>(used);
  }
}

template <class T, class Real>
LOSSOPS_INLINE Stored<T, Real> narrow(Vec<Real> vec) {
  using Result = Stored<T, Real>;
  if constexpr (std::is_integral_v<T>) {
    using Ints = Native<int32_t, Vec<Real>::kLanes>;
    using Shorts = Native<int16_t, Vec<Real>::kLanes>;
    const Ints ints = __builtin_convertvector(vec.lanes, Ints);
    return __builtin_convertvector(__builtin_convertvector(ints, Shorts), Result);
  } else if constexpr (!kIsHalf<T>) {
    return __builtin_convertvector(vec.lanes, Result);
  } else if constexpr (sizeof(Real) == 4) {
    return T::narrow(vec.lanes);
  } else {
    const auto used = narrow<float, Real>(vec);
    Floats floats{};
    __builtin_memcpy(&floats, &used, sizeof(used));
    const Halves halves = T::narrow(floats);
    Result result;
    __builtin_memcpy(&result, &halves, sizeof(result));
    return result;
  }
}

// Where a tile's vectors and lanes lie in an operand.
struct Spacing {
  int64_t lane_stride;
  int64_t vector_stride;
  int full;     // This many vectors have every lane.
  int vectors;  // There are this many vectors in all.
  int lanes;    // Each partial vector has this many lanes.

  Spacing(const Operand& operand, const TileShape& shape, int width)
      : lane_stride(shape.column_major ? operand.strides[0] : operand.col_stride),
        vector_stride(shape.column_major ? operand.col_stride : operand.col_stride * width),
        full(shape.column_major ? (shape.rows == width ? shape.columns : 0)
                                : shape.columns / width),
        vectors(shape.column_major ? shape.columns : ceil_div(shape.columns, width)),
        lanes(shape.column_major ? shape.rows : shape.columns % width) {}
};

template <class T, class Real, class Address>
LOSSOPS_INLINE Stored<T, Real> gather(Address address) {
  return [&]<int... kLane>(std::integer_sequence<int, kLane...> /*lanes*/) {
    return Stored<T, Real>{*reinterpret_cast<const Element<T>*>(address(kLane))...};
  }
  (std::make_integer_sequence<int, Vec<Real>::kLanes>());
}

template <class T, class Real>
LOSSOPS_INLINE Stored<T, Real> gather(const char* at, int64_t stride) {
  return gather<T, Real>([&](int lane) { return at + lane * stride; });
}

// Reads no byte beyond the first `lanes`.
template <class T, class Real>
LOSSOPS_INLINE Stored<T, Real> gather_some(const char* at, int64_t stride, int lanes) {
#ifdef __AVX512F__
  if constexpr (sizeof(Real) == 4 && sizeof(T) == 4) {
    if (stride == sizeof(T)) {
      return __builtin_bit_cast(Stored<T, Real>, _mm512_maskz_loadu_epi32((1U << lanes) - 1, at));
    }
  } else if constexpr (sizeof(Real) == 4 && sizeof(T) == 2) {
    if (stride == sizeof(T)) {
      return __builtin_bit_cast(Stored<T, Real>, _mm256_maskz_loadu_epi16((1U << lanes) - 1, at));
    }
  }
#endif
  Stored<T, Real> stored{};
  for (int lane = 0; lane < lanes; ++lane) {
    __builtin_memcpy(reinterpret_cast<char*>(&stored) + lane * sizeof(T), at + lane * stride,
                     sizeof(T));
  }
  return stored;
}

template <class T, class Real>
__attribute__((flatten)) void load_as(const char* at, const Spacing spacing, Vec<Real>* tile) {
  int vector = 0;
  if (spacing.lane_stride == sizeof(T)) {
    for (; vector < spacing.full; ++vector) {
      Stored<T, Real> stored;
      __builtin_memcpy(&stored, at + vector * spacing.vector_stride, sizeof(stored));
      tile[vector] = widen<T, Real>(stored);
    }
  } else if (spacing.lane_stride == 0) {
    for (; vector < spacing.full; ++vector) {
      tile[vector] = widen<T, Real>(gather<T, Real>(at + vector * spacing.vector_stride, 0));
    }
  }
  for (; vector < spacing.vectors; ++vector) {
    const char* first = at + vector * spacing.vector_stride;
    tile[vector] = widen<T, Real>(
        vector < spacing.full ? gather<T, Real>(first, spacing.lane_stride)
                              : gather_some<T, Real>(first, spacing.lane_stride, spacing.lanes));
  }
}

template <class T, class Real>
void store_as(char* at, const Spacing spacing, const Vec<Real>* tile) {
  int vector = 0;
  if (spacing.lane_stride == sizeof(T)) {
    for (; vector < spacing.full; ++vector) {
      const auto stored = narrow<T>(tile[vector]);
      __builtin_memcpy(at + vector * spacing.vector_stride, &stored, sizeof(stored));
    }
  }
  for (; vector < spacing.full; ++vector) {
    const auto stored = narrow<T>(tile[vector]);
    LOSSOPS_UNROLL
    for (int lane = 0; lane < Vec<Real>::kLanes; ++lane) {
      const auto element = stored[lane];
      __builtin_memcpy(at + vector * spacing.vector_stride + lane * spacing.lane_stride, &element,
                       sizeof(T));
    }
  }
  for (; vector < spacing.vectors; ++vector) {
    const auto stored = narrow<T>(tile[vector]);
    for (int lane = 0; lane < spacing.lanes; ++lane) {
      __builtin_memcpy(at + vector * spacing.vector_stride + lane * spacing.lane_stride,
                       reinterpret_cast<const char*>(&stored) + lane * sizeof(T), sizeof(T));
    }
  }
}

}  // namespace

template <class Real>
TileView<Real> load_tile(const Operand& operand, const char* at, const TileShape& shape,
                         Vec<Real>* buffer) {
  const Spacing spacing(operand, shape, Vec<Real>::kLanes);
  const auto* buffered = reinterpret_cast<const char*>(buffer);
  if (spacing.lane_stride == 0 && spacing.vector_stride == 0) {
    *buffer = Vec<Real>(operand.data == nullptr ? operand.fill : load(at, operand.type));
    return {buffered, 0};
  }
  if (operand.type == kTypeOf<Real> && spacing.lane_stride == sizeof(Real) &&
      spacing.full == spacing.vectors) {
    return {at, spacing.vector_stride};
  }
  visit_type<Float16, BFloat16>(operand.type, [&]<class T>() { load_as<T>(at, spacing, buffer); });
  return {buffered, sizeof(*buffer)};
}

template <class Real>
__attribute__((flatten)) Vec<Real> load_lanes(Type type, const char* at,
                                              const Array<int64_t, Vec<Real>::kLanes>& offsets) {
  return visit_type<Float16, BFloat16>(type, [&]<class T>() {
    return widen<T, Real>(gather<T, Real>([&](int lane) { return at + offsets[lane]; }));
  });
}

template <class Real>
void store_tile(const Operand& operand, char* at, const TileShape& shape, const Vec<Real>* tile) {
  const Spacing spacing(operand, shape, Vec<Real>::kLanes);
  visit_type<Float16, BFloat16>(operand.type, [&]<class T>() {
    if constexpr (kIsWritten<T>) {
      store_as<T>(at, spacing, tile);
    }
  });
}

double load(const char* at, Type type) {
  return visit_type<Float16, BFloat16>(type, [&]<class T>() {
    const T element = *reinterpret_cast<const T*>(at);
    if constexpr (kIsHalf<T>) {
      return static_cast<double>(T::widen(Halves{element.bits})[0]);
    } else {
      return static_cast<double>(element);
    }
  });
}

void store(char* at, Type type, double value) {
  visit_type<Float16, BFloat16>(type, [&]<class T>() {
    if constexpr (kIsHalf<T>) {
      reinterpret_cast<T*>(at)->bits = T::narrow(Floats{static_cast<float>(value)})[0];
    } else if constexpr (kIsWritten<T>) {
      *reinterpret_cast<T*>(at) = static_cast<T>(value);
    }
  });
}

template TileView<float> load_tile(const Operand&, const char*, const TileShape&, Vec<float>*);
template Vec<float> load_lanes<float>(Type, const char*, const Array<int64_t, Vec<float>::kLanes>&);
template TileView<double> load_tile(const Operand&, const char*, const TileShape&, Vec<double>*);
template Vec<double> load_lanes<double>(Type, const char*,
                                        const Array<int64_t, Vec<double>::kLanes>&);
template void store_tile(const Operand&, char*, const TileShape&, const Vec<float>*);
template void store_tile(const Operand&, char*, const TileShape&, const Vec<double>*);

}  // namespace LOSSOPS_ISA
}  // namespace lossops::cpu
