#include "ops/dispatch/call.h"

#include <ATen/EmptyTensor.h>

#include <algorithm>
#include <cmath>
#include <sstream>

namespace lossops {
namespace {

bool is_floating(at::ScalarType type) {
  return type == at::kFloat || type == at::kBFloat16 || type == at::kHalf || type == at::kDouble;
}

bool is_integer(at::ScalarType type) { return c10::isIntegralType(type, /*includeBool=*/false); }

bool is_real(at::ScalarType type) { return is_floating(type) || is_integer(type); }

// Where symbolic sizes cannot tell, this becomes an assertion at run time.
bool expect_equal(const c10::SymInt& a, const c10::SymInt& b) {
  return a.sym_eq(b).expect_true(__FILE__, __LINE__);
}

// Joins the items as in "a, b and c".
template <class Items, class Print>
std::string listed(const Items& items, const char* conjunction, Print print) {
  std::ostringstream text;
  size_t left = items.size();
  for (const auto& item : items) {
    print(text, item);
    --left;
    if (left > 0) {
      text << (left > 1 ? ", " : conjunction);
    }
  }
  return text.str();
}

}  // namespace

bool known_equal(const c10::SymInt& a, const c10::SymInt& b) {
  return TORCH_GUARD_OR_FALSE(a.sym_eq(b));
}

bool known_equal(c10::SymIntArrayRef a, c10::SymIntArrayRef b) {
  return std::ranges::equal(a, b, [](const auto& x, const auto& y) { return known_equal(x, y); });
}

const std::string& Call::name(int argument) const { return schema_.arguments()[argument].name(); }

c10::SmallVector<TensorArg, kMaxArguments> Call::given_tensors() const {
  c10::SmallVector<TensorArg, kMaxArguments> given;
  for (int i = 0; i < size(); ++i) {
    if (has(TensorArg(i))) {
      given.emplace_back(i);
    }
  }
  return given;
}

const Tensor& Call::tensor(TensorArg argument) const {
  static const Tensor none;
  return values_[argument].isTensor() ? values_[argument].toTensor() : none;
}

double Call::number(FloatArg argument) const {
  const double value = values_[argument].toDouble();
  check_option(argument, !std::isnan(value), "a number");
  return value;
}

double Call::finite_number(FloatArg argument) const {
  const double value = number(argument);
  check_option(argument, std::isfinite(value), "finite");
  return value;
}

double Call::non_negative(FloatArg argument) const {
  const double value = finite_number(argument);
  check_option(argument, value >= 0, "at least 0");
  return value;
}

double Call::factor(FloatArg argument) const {
  const double value = finite_number(argument);
  check_option(argument, value > 0, "greater than 0");
  check_option(argument, value >= 1e-12 && value <= 1e12, "in [1e-12, 1e12]");
  return value;
}

double Call::share(FloatArg argument) const {
  const double value = number(argument);
  check_option(argument, value >= 0 && value <= 1, "in [0, 1]");
  return value;
}

int Call::choice(StringArg argument, std::initializer_list<std::string_view> choices) const {
  const auto* found = std::ranges::find(choices, values_[argument].toStringView());
  if (found == choices.end()) {
    check_option(argument, false, listed(choices, " or ", [](auto& text, std::string_view choice) {
                   text << '"' << choice << '"';
                 }));
  }
  return static_cast<int>(found - choices.begin());
}

Reduction Call::reduction(StringArg argument) const {
  constexpr Reduction kReductions[] = {Reduction::mean, Reduction::sum, Reduction::none};
  return kReductions[choice(argument, {"mean", "sum", "none"})];
}

void Call::check_option(int argument, bool holds, std::string_view expected) const {
  if (holds) {
    return;
  }
  const c10::IValue& value = values_[argument];
  const std::string got = value.isDouble()   ? c10::str(value.toDouble())
                          : value.isString() ? c10::str('"', value.toStringView(), '"')
                                             : c10::str(value);
  TORCH_CHECK_VALUE(false, prefix(), "expected ", name(argument), " to be ", expected, ", but got ",
                    got);
}

void Call::fail_type(TensorArg argument, std::string_view expected, std::string_view advice) const {
  C10_THROW_ERROR(TypeError,
                  c10::str(prefix(), "expected ", name(argument), " to be ", expected, ", but got ",
                           c10::getDtypeNames(tensor(argument).scalar_type()).first,
                           advice.empty() ? "" : ". ", advice));
}

void Call::check_type(TensorArg argument, bool (*allowed)(at::ScalarType), const char* expected,
                      const char* conversion) const {
  if (has(argument) && !allowed(tensor(argument).scalar_type())) {
    const bool converts = conversion != nullptr && is_real(tensor(argument).scalar_type());
    fail_type(argument, expected, converts ? c10::str("Pass ", name(argument), conversion) : "");
  }
}

void Call::check_floating(TensorArgs arguments) const {
  for (const TensorArg argument : arguments) {
    check_type(argument, is_floating, "float32, float64, float16 or bfloat16", ".float()");
  }
}

void Call::check_labels(TensorArg argument) const {
  check_type(argument, is_integer, "of an integer type", ".long()");
}

void Call::check_signs(TensorArg argument) const {
  if (has(argument) && tensor(argument).scalar_type() == at::kBool) {
    fail_type(argument, "1 or -1", "For true as 1 and false as -1, pass 2 * target - 1");
  }
  check_type(argument, is_real, "1 or -1 in a floating or integer type");
}

void Call::check_mask(TensorArg argument) const {
  check_type(
      argument, [](at::ScalarType type) { return type == at::kBool || is_real(type); },
      "of a bool, floating or integer type");
}

void Call::check_real(TensorArg argument) const {
  check_type(argument, is_real, "of a floating or integer type");
}

void Call::fail_shape(TensorArg argument, std::string_view expected,
                      std::string_view advice) const {
  TORCH_CHECK(false, prefix(), "expected ", name(argument), " to have ", expected,
              ", but got shape ", tensor(argument).sym_sizes(), advice.empty() ? "" : ". ", advice);
}

void Call::fail_shapes(TensorArgs arguments, const char* expected) const {
  c10::SmallVector<TensorArg> given;
  std::ranges::copy_if(arguments, std::back_inserter(given), [&](TensorArg i) { return has(i); });
  TORCH_CHECK(false, prefix(), "expected ",
              listed(given, " and ", [&](auto& text, TensorArg i) { text << name(i); }), " to ",
              expected, ", but got shapes ", listed(given, " and ", [&](auto& text, TensorArg i) {
                text << tensor(i).sym_sizes();
              }));
}

void Call::check_dims(TensorArg argument, int64_t dims) const {
  if (has(argument) && tensor(argument).dim() != dims) {
    fail_shape(argument, c10::str(dims, dims == 1 ? " dimension" : " dimensions"));
  }
}

void Call::check_same_dims(TensorArgs arguments) const {
  for (const TensorArg argument : arguments) {
    if (has(argument) && tensor(argument).dim() != tensor(arguments[0]).dim()) {
      fail_shapes(arguments, "have the same number of dimensions");
    }
  }
}

bool Call::has_shape(TensorArg argument, c10::SymIntArrayRef shape) const {
  return std::ranges::equal(tensor(argument).sym_sizes(), shape, expect_equal);
}

void Call::check_shape(TensorArg argument, c10::SymIntArrayRef shape) const {
  if (has(argument) && !has_shape(argument, shape)) {
    fail_shape(argument, c10::str("shape ", shape));
  }
}

void Call::check_one_element(TensorArg argument) const {
  if (has(argument) && !expect_equal(tensor(argument).sym_numel(), 1)) {
    fail_shape(argument, "one element");
  }
}

void Call::check_broadcasts_to(TensorArg argument, c10::SymIntArrayRef shape) const {
  const auto fits = [](const c10::SymInt& size, const c10::SymInt& whole) {
    return known_equal(size, 1) || expect_equal(size, whole);
  };
  if (!has(argument)) {
    return;
  }
  const c10::SymIntArrayRef sizes = tensor(argument).sym_sizes();
  if (sizes.size() > shape.size() ||
      !std::ranges::equal(sizes, shape.slice(shape.size() - sizes.size()), fits)) {
    fail_shape(argument, c10::str("a shape that broadcasts to ", shape));
  }
}

Shape Call::broadcast_shape(TensorArgs arguments, size_t dropped) const {
  Shape shape;
  for (const TensorArg argument : arguments) {
    if (!has(argument)) {
      continue;
    }
    c10::SymIntArrayRef sizes = tensor(argument).sym_sizes();
    sizes = sizes.slice(0, sizes.size() - std::min(dropped, sizes.size()));
    if (sizes.size() > shape.size()) {
      shape.insert(shape.begin(), sizes.size() - shape.size(), c10::SymInt(1));
    }
    auto* joint = shape.end() - sizes.size();
    for (const c10::SymInt& size : sizes) {
      if (known_equal(*joint, 1)) {
        *joint = size;
      } else if (!known_equal(size, 1) && !expect_equal(size, *joint)) {
        fail_shapes(arguments, "broadcast together");
      }
      ++joint;
    }
  }
  return shape;
}

void Call::check_dense() const {
  for (const TensorArg i : given_tensors()) {
    TORCH_CHECK_TYPE(tensor(i).layout() == at::kStrided && !tensor(i).is_nested(), prefix(),
                     "expected ", name(i), " to be a dense tensor, but got a ",
                     tensor(i).is_nested() ? "nested" : c10::str(tensor(i).layout()), " one");
  }
}

at::Device Call::device(bool host_scalars) const {
  check_dense();
  const auto is_host_scalar = [&](TensorArg i) {
    return host_scalars && tensor(i).dim() == 0 && tensor(i).is_cpu();
  };
  TensorArg lead(0);
  for (int position = 0; position < size(); ++position) {
    const TensorArg i(position);
    if (!has(i)) {
      // Python lets None through to a required tensor, as an undefined one.
      TORCH_CHECK_TYPE(schema_.arguments()[i].type()->kind() != c10::TypeKind::TensorType, prefix(),
                       "expected ", name(i), " to be a tensor, but got None");
      continue;
    }
    lead = is_host_scalar(lead) ? i : lead;
    TORCH_CHECK(is_host_scalar(i) || tensor(i).device() == tensor(lead).device(), prefix(),
                "expected ", name(i), " to be on the same device as ", name(lead), " (",
                tensor(lead).device(), "), but got ", tensor(i).device());
  }
  return tensor(lead).device();
}

void Call::check_memory() const {
  for (const TensorArg i : given_tensors()) {
    check_memory(tensor(i), name(i));
  }
}

void Call::check_memory(const Tensor& tensor, std::string_view name) const {
  if (!tensor.defined() || tensor.numel() == 0) {
    return;
  }
  const size_t needed = at::detail::computeStorageNbytes(
      tensor.sizes(), tensor.strides(), tensor.itemsize(), tensor.storage_offset());
  const size_t present = tensor.storage().nbytes();
  TORCH_CHECK(present >= needed, prefix(), "expected ", name, " to have memory (", needed,
              " bytes), but its storage has been freed or shrunk to ", present);
}

}  // namespace lossops
