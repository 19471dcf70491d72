// What a kernel is told: pointers, strides and sizes. Kernels include no torch header, which would
// make each file ten times slower to compile.
#pragma once

#include <cstdint>

#include "ops/math/basics.h"

namespace lossops {

enum class Backend : uint8_t { portable, avx2, avx512, cuda };

// `boolean` and `sign` are both a bool in memory. False reads as 0 in one, and as -1 in the other.
enum class Type : uint8_t {
  f32,
  f16,
  bf16,
  f64,
  i64,
  i32,
  i16,
  i8,
  u64,
  u32,
  u16,
  u8,
  boolean,
  sign
};

template <class Real>
inline constexpr Type kTypeOf = sizeof(Real) == 4 ? Type::f32 : Type::f64;

// Any byte but 0 is true, as in PyTorch. Pillow's 1-bit masks hold 255.
template <int kFalse>
struct Bool {
  uint8_t byte;

  template <class Real>
  LOSSOPS_INLINE explicit operator Real() const {
    return byte == 0 ? kFalse : 1;
  }
};

LOSSOPS_ANYWHERE constexpr bool is_half(Type type) {
  return type == Type::f16 || type == Type::bf16;
}

// Calls `visit` with the C++ type of `type`, which is an integer type.
template <class Visit>
LOSSOPS_INLINE auto visit_integer_type(Type type, Visit visit) {
  switch (type) {
    case Type::i64:
      return visit.template operator()<int64_t>();
    case Type::i32:
      return visit.template operator()<int32_t>();
    case Type::i16:
      return visit.template operator()<int16_t>();
    case Type::i8:
      return visit.template operator()<int8_t>();
    case Type::u64:
      return visit.template operator()<uint64_t>();
    case Type::u32:
      return visit.template operator()<uint32_t>();
    case Type::u16:
      return visit.template operator()<uint16_t>();
    default:
      return visit.template operator()<uint8_t>();
  }
}

// Does the same for any type. Each back end has its own two half types.
template <class Half, class BFloat, class Visit>
LOSSOPS_INLINE auto visit_type(Type type, Visit visit) {
  switch (type) {
    case Type::f32:
      return visit.template operator()<float>();
    case Type::f16:
      return visit.template operator()<Half>();
    case Type::bf16:
      return visit.template operator()<BFloat>();
    case Type::f64:
      return visit.template operator()<double>();
    case Type::boolean:
      return visit.template operator()<Bool<0>>();
    case Type::sign:
      return visit.template operator()<Bool<-1>>();
    default:
      return visit_integer_type(type, visit);
  }
}

// Reads a label or an index as `Tensor.long()` would.
LOSSOPS_INLINE int64_t integer_at(const char* at, Type type) {
  if (type == Type::i64) {  // The usual type should not wait for a jump table.
    return *reinterpret_cast<const int64_t*>(at);
  }
  return visit_integer_type(type, [&]<class T>() LOSSOPS_INLINE_LAMBDA {
    return static_cast<int64_t>(*reinterpret_cast<const T*>(at));
  });
}

// What an error says of a label or index that is out of range.
struct IndexName {
  const char* op;
  const char* argument;
  const char* exception;  // This names the value that is allowed all the same.
};

inline constexpr int kMaxDims = 8;
inline constexpr int kMaxInputs = 5;
inline constexpr int kMaxGrads = 3;

// A tensor seen as rows of columns. Strides are in bytes, and 0 where it is broadcast.
struct Operand {
  char* data = nullptr;  // This is null if the operand is absent.
  int64_t col_stride = 0;
  int64_t strides[kMaxDims - 1] = {};  // These step between rows, innermost dimension first.
  float fill = 0;                      // An absent input reads as this.
  Type type = Type::f32;
  uint8_t bytes = 4;  // An element has this many bytes.

  // Makes a bool read as 1 or -1.
  LOSSOPS_ANYWHERE void read_as_signs() { type = type == Type::boolean ? Type::sign : type; }
};

// A number in the device's memory or, if `data` is null, one that the host knows.
struct ScalarRef {
  char* data = nullptr;
  Type type = Type::f32;
  double value = 1;
};

// The operands of one loop over `rows` x `cols` elements. Each element has a loss in the pointwise
// kernels, and each row in the row kernels.
struct KernelArgs {
  int64_t rows = 1;
  int64_t cols = 1;
  int dims = 0;  // The rows have this many dimensions, after merging.
  int64_t sizes[kMaxDims - 1] = {1};
  bool column_major = false;  // Neighbours in memory are in different rows, as in [N, C, H, W].

  Operand inputs[kMaxInputs];
  Operand grads[kMaxGrads];  // The first inputs have these. Each is absent if it is not wanted.
  Operand losses;            // This is the unreduced loss.
  Operand grad_output;       // This is the gradient of `losses`.
  Operand stats;             // Forward saves these for backward.

  Operand target;        // Each row has a number or a class label here.
  Operand class_weight;  // This is indexed by label.
  int64_t ignore_index = 0;
};

// Says what the sum of the losses is divided by.
enum class Mean : uint8_t {
  known,         // It is KernelFlags::divisor.
  known_or_one,  // It is the same, but 0 counts as 1.
  weights,       // It is the sum of the losses' weights, which is written to KernelFlags::divisor.
  weights_or_one,  // It is the same, but at least 1.
};

LOSSOPS_ANYWHERE constexpr bool needs_weights(Mean mean) {
  return mean == Mean::weights || mean == Mean::weights_or_one;
}

// Says what to compute. Forward sets `loss`, backward `gradients`, and one pass both.
struct KernelFlags {
  bool loss = false;
  bool gradients = false;
  bool confirms = false;  // One pass has written the gradients, and they are probably right.
  bool reduces = false;   // The losses are summed into `total`.
  bool in_double = false;
  Mean mean = Mean::known;
  ScalarRef total;
  ScalarRef divisor;
  ScalarRef grad_output;  // This is the gradient of `total`.

  // These are for `confirms`, which accepts a grad_output within `tolerance` of `expected_grad`.
  double expected_grad = 0;
  double tolerance = 0;
};

// Points to the start of one row in each operand. With `kOneDim` the caller vouches that the rows
// have no more dimensions, which saves registers.
template <int kInputs, int kGrads, bool kOneDim = false>
struct RowPointers {
  Array<char*, kInputs> inputs;
  Array<char*, kGrads> grads;
  char* losses;
  char* grad_output;
  char* stats;
  char* target;

  // A 32-bit index, where rows are few enough for one, halves the arithmetic.
  template <class Index>
  LOSSOPS_INLINE RowPointers(const KernelArgs& args, Index row) {
    each(args, [](char*& at, const Operand& operand) { at = operand.data; });
    const auto split_off = [&](int dim) LOSSOPS_INLINE_LAMBDA {
      const auto size = static_cast<Index>(args.sizes[dim]);
      move(args, dim, row % size);
      row /= size;
    };
    if (kOneDim || args.dims <= 1) {
      move(args, 0, row);
      return;
    }
    split_off(0);
    LOSSOPS_NO_UNROLL
    for (int dim = 1; dim + 1 < args.dims; ++dim) {
      split_off(dim);
    }
    move(args, args.dims - 1, row);
  }

  template <class Index>
  LOSSOPS_INLINE void move(const KernelArgs& args, int dim, Index count) {
    each(args, [&](char*& at, const Operand& operand) { at += count * operand.strides[dim]; });
  }

  LOSSOPS_INLINE void skip_columns(const KernelArgs& args, int64_t count) {
    each(args, [&](char*& at, const Operand& operand) { at += count * operand.col_stride; });
  }

 private:
  template <class Visit>
  LOSSOPS_INLINE void each(const KernelArgs& args, Visit visit) {
    LOSSOPS_UNROLL
    for (int i = 0; i < kInputs; ++i) {
      visit(inputs[i], args.inputs[i]);
    }
    LOSSOPS_UNROLL
    for (int i = 0; i < kGrads; ++i) {
      visit(grads[i], args.grads[i]);
    }
    visit(losses, args.losses);
    visit(grad_output, args.grad_output);
    visit(stats, args.stats);
    visit(target, args.target);
  }
};

}  // namespace lossops
