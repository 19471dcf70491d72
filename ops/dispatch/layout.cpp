#include "ops/dispatch/layout.h"

#include <algorithm>

namespace lossops {
namespace {

// A dimension shorter than this fills too little of a vector or a warp to be the innermost.
constexpr int64_t kShortDim = 16;

// Kernels write only to operands that they were given as outputs.
char* data_of(const at::Tensor& tensor) {
  return const_cast<char*>(static_cast<const char*>(tensor.const_data_ptr()));
}

Type type_of(const at::Tensor& tensor) {
  switch (tensor.scalar_type()) {
    case at::kFloat:
      return Type::f32;
    case at::kHalf:
      return Type::f16;
    case at::kBFloat16:
      return Type::bf16;
    case at::kDouble:
      return Type::f64;
    case at::kLong:
      return Type::i64;
    case at::kInt:
      return Type::i32;
    case at::kShort:
      return Type::i16;
    case at::kChar:
      return Type::i8;
    case at::kUInt64:
      return Type::u64;
    case at::kUInt32:
      return Type::u32;
    case at::kUInt16:
      return Type::u16;
    case at::kByte:
      return Type::u8;
    case at::kBool:
      return Type::boolean;
    default:
      TORCH_INTERNAL_ASSERT(false, "lossops: unchecked type ", tensor.scalar_type());
  }
}

// Sorts and merges the dimensions of the operands that it is given.
class Layout {
 public:
  Layout(KernelArgs& args, c10::IntArrayRef shape, int64_t column_dim)
      : args_(args),
        dims_(static_cast<int>(shape.size())),
        column_dim_(static_cast<int>(column_dim)) {
    TORCH_INTERNAL_ASSERT(dims_ <= kMaxDims);
    std::ranges::copy(shape, shape_.begin());
  }

  // Says which of the loop's dimensions a tensor has, counted from the right.
  enum class Dimensions : uint8_t { all, rows, columns, rows_and_stats };

  // The first operand to tell two dimensions apart decides their order. An empty tensor is left
  // absent too: its pointer may be null, and nothing in it is touched.
  void bind(Operand& operand, const at::Tensor& tensor, Dimensions has) {
    if (!tensor.defined() || tensor.numel() == 0) {
      return;
    }
    operand.data = data_of(tensor);
    operand.type = type_of(tensor);
    operand.bytes = static_cast<uint8_t>(tensor.element_size());
    Strides& strides = bound_.emplace_back(Bound{&operand, {}}).strides;
    int64_t own = tensor.dim();
    if (has == Dimensions::columns || has == Dimensions::rows_and_stats) {
      strides[column_dim_] = tensor.stride(--own) * operand.bytes;
    }
    for (int dim = dims_ - 1; dim >= 0 && own > 0; --dim) {
      if (has == Dimensions::all || dim != column_dim_) {
        --own;
        strides[dim] = tensor.sizes()[own] == 1 ? 0 : tensor.strides()[own] * operand.bytes;
      }
    }
  }

  // Writes the sizes and strides into the kernel's arguments.
  void finish() {
    Dims dims = merged_dims();
    int column_dim = column_dim_;
    if (column_dim < 0 && !dims.empty()) {
      const bool too_short =
          dims.size() > 1 && shape_[dims[0]] < kShortDim && shape_[dims[0]] < shape_[dims[1]];
      auto* chosen = dims.begin() + (too_short ? 1 : 0);
      column_dim = *chosen;
      dims.erase(chosen);
    } else if (!dims.empty()) {
      args_.column_major = shape_[dims[0]] >= kShortDim && lies_inside(dims[0], column_dim);
    }

    args_.cols = column_dim < 0 ? 1 : shape_[column_dim];
    args_.dims = static_cast<int>(dims.size());
    for (int i = 0; i < args_.dims; ++i) {
      args_.sizes[i] = shape_[dims[i]];
      args_.rows *= args_.sizes[i];
    }
    for (const auto& [operand, strides] : bound_) {
      // With one column any stride will do, and a contiguous one lets kernels take their fast path.
      operand->col_stride = args_.cols == 1 ? operand->bytes : strides[column_dim];
      for (int i = 0; i < args_.dims; ++i) {
        operand->strides[i] = strides[dims[i]];
      }
    }
  }

 private:
  using Strides = std::array<int64_t, kMaxDims>;
  using Dims = c10::SmallVector<int, kMaxDims>;

  struct Bound {
    Operand* operand;
    Strides strides;  // These are in bytes.
  };

  [[nodiscard]] bool lies_inside(int dim, int other) const {
    for (const Bound& bound : bound_) {
      const int64_t stride = bound.strides[dim];
      const int64_t other_stride = bound.strides[other];
      if (stride != 0 && other_stride != 0 && stride != other_stride) {
        return stride < other_stride;
      }
    }
    return false;
  }

  // Returns the dimensions other than the column's, innermost first. One that follows on from
  // another in every operand is merged into it.
  Dims merged_dims() {
    Dims sorted;
    for (int dim = dims_ - 1; dim >= 0; --dim) {
      if (dim != column_dim_ && shape_[dim] != 1) {
        sorted.insert(
            std::ranges::find_if(sorted, [&](int other) { return lies_inside(dim, other); }), dim);
      }
    }
    Dims merged;
    for (const int dim : sorted) {
      const auto follows_on = [&](const Bound& bound) {
        return bound.strides[dim] == bound.strides[merged.back()] * shape_[merged.back()];
      };
      if (!merged.empty() && std::ranges::all_of(bound_, follows_on)) {
        shape_[merged.back()] *= shape_[dim];
      } else {
        merged.push_back(dim);
      }
    }
    return merged;
  }

  KernelArgs& args_;
  Strides shape_{};
  int dims_;
  int column_dim_;
  c10::SmallVector<Bound, kMaxInputs + kMaxGrads + 4> bound_;
};

}  // namespace

ScalarRef scalar_ref_of(const at::Tensor& tensor) { return {data_of(tensor), type_of(tensor)}; }

KernelArgs args_of(const LoopTensors& tensors, c10::IntArrayRef shape, int64_t column_dim) {
  using enum Layout::Dimensions;
  KernelArgs args;
  Layout layout(args, shape, column_dim);
  for (int i = 0; i < kMaxInputs; ++i) {
    layout.bind(args.inputs[i], tensors.inputs.at(i), all);
    if (i < kMaxGrads) {
      layout.bind(args.grads[i], tensors.grads.at(i), all);
    }
  }
  layout.bind(args.target, tensors.target, rows);
  layout.bind(args.class_weight, tensors.class_weight, columns);
  layout.bind(args.losses, tensors.losses, rows);
  layout.bind(args.grad_output, tensors.grad_output, rows);
  layout.bind(args.stats, tensors.stats, column_dim < 0 ? all : rows_and_stats);
  layout.finish();
  return args;
}

}  // namespace lossops
