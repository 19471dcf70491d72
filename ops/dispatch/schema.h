// An operator's signature, and typed handles to its arguments.
#pragma once

#include <cstdint>
#include <stdexcept>
#include <string_view>

namespace lossops {

inline constexpr int kMaxArguments = 16;

// The position of an argument in a schema. `Held` is what the argument holds, so that a number
// cannot be read as a tensor.
template <class Held>
class Argument {
 public:
  constexpr explicit Argument(int position) : position_(position) {}
  constexpr operator int() const { return position_; }

 private:
  int position_;
};

using TensorArg = Argument<struct TensorValue>;
using FloatArg = Argument<double>;
using IntArg = Argument<int64_t>;
using BoolArg = Argument<bool>;
using StringArg = Argument<std::string_view>;

struct Schema {
  const char* name;
  // These are written as for TORCH_LIBRARY. Saved models depend on them, so only ever append.
  const char* arguments;
  const char* returns = "Tensor";

  // Each of these fails to compile unless the schema has an argument of that name and type.
  [[nodiscard]] consteval TensorArg tensor(std::string_view argument) const {
    return TensorArg(position_of(argument, "Tensor"));
  }
  [[nodiscard]] consteval FloatArg number(std::string_view argument) const {
    return FloatArg(position_of(argument, "float"));
  }
  [[nodiscard]] consteval IntArg integer(std::string_view argument) const {
    return IntArg(position_of(argument, "int"));
  }
  [[nodiscard]] consteval BoolArg flag(std::string_view argument) const {
    return BoolArg(position_of(argument, "bool"));
  }
  [[nodiscard]] consteval StringArg string(std::string_view argument) const {
    return StringArg(position_of(argument, "str"));
  }

 private:
  // The arguments read "<type>[?] <name>[=<default>], ...".
  [[nodiscard]] consteval int position_of(std::string_view argument, std::string_view type) const {
    std::string_view rest = arguments;
    for (int position = 0; !rest.empty(); ++position) {
      const std::string_view declaration = rest.substr(0, rest.find(", "));
      const std::string_view declared_type = declaration.substr(0, declaration.find_first_of("? "));
      const std::string_view named = declaration.substr(declaration.find(' ') + 1);
      if (named.substr(0, named.find('=')) == argument) {
        if (declared_type != type && (declared_type != "SymInt" || type != "int")) {
          throw std::invalid_argument("the argument has another type in the schema");
        }
        return position;
      }
      rest.remove_prefix(declaration.size() == rest.size() ? rest.size() : declaration.size() + 2);
    }
    throw std::invalid_argument("the schema has no argument of that name");
  }
};

}  // namespace lossops
