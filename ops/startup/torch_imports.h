// The record, in the library's file, of the torch symbols that it imports: the marker, then the
// names with a space after each. See Note [Loading under another torch] in torch_version_check.cpp.
#pragma once

#include <cstddef>

#define LOSSOPS_IMPORTS_MARKER "lossops imports: "

namespace lossops {

inline constexpr size_t kImportsRecordBytes = size_t{64} << 10;

}  // namespace lossops
