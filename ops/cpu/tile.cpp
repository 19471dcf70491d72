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

// A tile as runs of elements, along which the lanes lie: its one row, or each of its columns.
struct Runs {
  int count;
  int length;
  int64_t stride;       // Runs start this many bytes apart.
  int64_t lane_stride;  // A run's elements lie this many bytes apart.

  Runs(const Operand& operand, const TileShape& shape)
      : count(shape.column_major ? shape.columns : 1),
        length(shape.column_major ? shape.rows : shape.columns),
        stride(shape.column_major ? operand.col_stride : 0),
        lane_stride(shape.column_major ? operand.strides[0] : operand.col_stride) {}

  // Calls `whole(offset, index)` for each whole vector, and `partial(offset, index, lanes)` for a
  // run's rest. The offset is in the operand, and the index in the buffer. A run is finished before
  // the next begins, as the planes of an image often compete for one set of the cache.
  template <int kLanes, class Whole, class Partial>
  LOSSOPS_INLINE void for_each_vector(Whole whole, Partial partial) const {
    const int full = length / kLanes;
    for (int run = 0; run < count; ++run) {
      int64_t offset = run * stride;
      int64_t index = run;
#pragma GCC unroll 4
      for (int vector = 0; vector < full; ++vector) {
        whole(offset, index);
        offset += lane_stride * kLanes;
        index += count;
      }
      if (length % kLanes != 0) {
        partial(offset, index, length % kLanes);
      }
    }
  }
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
  return gather<T, Real>([&](int lane) { return at + (lane < lanes ? lane : 0) * stride; });
}

template <class T, class Real>
LOSSOPS_INLINE void load_as(const char* at, const Runs runs, Vec<Real>* tile) {
  const auto load_with = [&](auto read) {
    runs.for_each_vector<Vec<Real>::kLanes>(
        [&](int64_t offset, int64_t index) { tile[index] = widen<T, Real>(read(at + offset)); },
        [&](int64_t offset, int64_t index, int lanes) {
          tile[index] = widen<T, Real>(gather_some<T, Real>(at + offset, runs.lane_stride, lanes));
        });
  };
  if (runs.lane_stride == sizeof(T)) {
    load_with([](const char* first) {
      Stored<T, Real> stored;
      __builtin_memcpy(&stored, first, sizeof(stored));
      return stored;
    });
  } else if (runs.lane_stride == 0) {
    load_with([](const char* first) { return gather<T, Real>(first, 0); });
  } else {
    load_with([&](const char* first) { return gather<T, Real>(first, runs.lane_stride); });
  }
}

// Does what `load_as` does for rows of `kColumns` that lie back to back. Its shuffles of whole
// vectors take the place of a load for each element.
template <int kColumns, class Real>
LOSSOPS_INLINE void transpose(const char* at, int rows, Vec<Real>* tile) {
  using V = Vec<Real>;
  constexpr int kLanes = V::kLanes;
  const auto lanes = std::make_integer_sequence<int, kLanes>();
  for (int slice = 0; slice < rows / kLanes; ++slice) {
    const TileView<Real> in{at + sizeof(V) * kColumns * slice, sizeof(V)};
    const auto column = [&]<int kColumn, int... kLane>(std::integer_sequence<int, kLane...>) {
      V values{};
      LOSSOPS_UNROLL
      for (int part = 0; part < kColumns; ++part) {
        const V source = in[part];
        const V moved =
            V::of(typename V::Reals{source.lanes[(kLane * kColumns + kColumn) % kLanes]...});
        const typename V::Mask is_here{
            typename V::Ints{((kLane * kColumns + kColumn) / kLanes == part ? -1 : 0)...}};
        values = select(is_here, moved, values);
      }
      return values;
    };
    [&]<int... kColumn>(std::integer_sequence<int, kColumn...>) {
      ((tile[slice * kColumns + kColumn] = column.template operator()<kColumn>(lanes)), ...);
    }
    (std::make_integer_sequence<int, kColumns>());
  }
}

template <class T, class Real>
LOSSOPS_INLINE void store_as(char* at, const Runs runs, const Vec<Real>* tile) {
  constexpr int kLanes = Vec<Real>::kLanes;
  const auto store_with = [&](auto write) {
    runs.for_each_vector<kLanes>(
        [&](int64_t offset, int64_t index) { write(at + offset, narrow<T>(tile[index])); },
        [&](int64_t offset, int64_t index, int lanes) {
          const auto stored = narrow<T>(tile[index]);
          for (int lane = 0; lane < lanes; ++lane) {
            __builtin_memcpy(at + offset + lane * runs.lane_stride,
                             reinterpret_cast<const char*>(&stored) + lane * sizeof(T), sizeof(T));
          }
        });
  };
  if (runs.lane_stride == sizeof(T)) {
    store_with([](char* first, auto stored) { __builtin_memcpy(first, &stored, sizeof(stored)); });
  } else {
    store_with([&](char* first, auto stored) {
      LOSSOPS_UNROLL
      for (int lane = 0; lane < kLanes; ++lane) {
        const auto element = stored[lane];
        __builtin_memcpy(first + lane * runs.lane_stride, &element, sizeof(T));
      }
    });
  }
}

}  // namespace

template <class Real>
__attribute__((flatten)) void copy_tile(const Operand& operand, const char* at,
                                        const TileShape& shape, Vec<Real>* buffer) {
  const bool is_dense = shape.column_major && operand.type == kTypeOf<Real> &&
                        operand.col_stride == sizeof(Real) &&
                        operand.strides[0] == shape.columns * operand.col_stride &&
                        shape.rows % Vec<Real>::kLanes == 0;
  if (is_dense && (shape.columns == 2 || shape.columns == 3)) {
    return shape.columns == 2 ? transpose<2>(at, shape.rows, buffer)
                              : transpose<3>(at, shape.rows, buffer);
  }
  visit_type<Float16, BFloat16>(operand.type,
                                [&]<class T>() { load_as<T>(at, Runs(operand, shape), buffer); });
}

template <class Real>
__attribute__((flatten)) Vec<Real> load_lanes(Type type, const char* at,
                                              const Array<int64_t, Vec<Real>::kLanes>& offsets) {
  return visit_type<Float16, BFloat16>(type, [&]<class T>() {
    return widen<T, Real>(gather<T, Real>([&](int lane) { return at + offsets[lane]; }));
  });
}

// The labels are stored as a vector, as a vector's load would wait long for a store to each lane.
template <class Real>
__attribute__((flatten)) void load_labels(const Operand& operand, const char* at, int rows,
                                          Array<int64_t, Vec<Real>::kLanes>& labels) {
  const int64_t stride = operand.strides[0];
  visit_integer_type(operand.type, [&]<class T>() {
    const auto stored =
        rows == Vec<Real>::kLanes
            ? gather<T, Real>(at, stride)
            : gather<T, Real>([&](int lane) { return at + min(lane, rows - 1) * stride; });
    const auto wide = __builtin_convertvector(stored, Stored<int64_t, Real>);
    __builtin_memcpy(&labels, &wide, sizeof(labels));
  });
}

template <class Real>
__attribute__((flatten)) void store_tile(const Operand& operand, char* at, const TileShape& shape,
                                         const Vec<Real>* tile) {
  visit_type<Float16, BFloat16>(operand.type, [&]<class T>() {
    if constexpr (kIsWritten<T>) {
      store_as<T>(at, Runs(operand, shape), tile);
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

template void copy_tile(const Operand&, const char*, const TileShape&, Vec<float>*);
template Vec<float> load_lanes<float>(Type, const char*, const Array<int64_t, Vec<float>::kLanes>&);
template void copy_tile(const Operand&, const char*, const TileShape&, Vec<double>*);
template Vec<double> load_lanes<double>(Type, const char*,
                                        const Array<int64_t, Vec<double>::kLanes>&);
template void load_labels<float>(const Operand&, const char*, int,
                                 Array<int64_t, Vec<float>::kLanes>&);
template void load_labels<double>(const Operand&, const char*, int,
                                  Array<int64_t, Vec<double>::kLanes>&);
template void store_tile(const Operand&, char*, const TileShape&, const Vec<float>*);
template void store_tile(const Operand&, char*, const TileShape&, const Vec<double>*);

}  // namespace LOSSOPS_ISA
}  // namespace lossops::cpu
