// A loop on PyTorch's threads.
#pragma once

#include <c10/util/FunctionRef.h>

#include <cstdint>

namespace lossops {

// Calls `body` with ranges that together cover [0, count), and rethrows its first exception.
// Use this and not at::parallel_for, whose OpenMP pragmas are inline: under Clang they would bring
// a second OpenMP runtime, which ignores torch.set_num_threads. lossops is built without OpenMP.
void parallel_for(int64_t count, c10::function_ref<void(int64_t begin, int64_t end)> body);

}  // namespace lossops
