#include "ops/dispatch/parallel.h"

#include <c10/util/Exception.h>
#include <torch/csrc/stable/c/shim.h>

#include <atomic>
#include <exception>

namespace lossops {

void parallel_for(int64_t count, c10::function_ref<void(int64_t begin, int64_t end)> body) {
  // torch's C interface would turn an exception into a status, and lose its type and message.
  std::atomic_flag failed;
  std::exception_ptr error;
  auto guarded = [&](int64_t begin, int64_t end) {
    try {
      body(begin, end);
    } catch (...) {
      if (!failed.test_and_set()) {
        error = std::current_exception();
      }
    }
  };
  const ParallelFunc run = [](int64_t begin, int64_t end, void* context) {
    (*static_cast<decltype(guarded)*>(context))(begin, end);
  };
  TORCH_CHECK(torch_parallel_for(0, count, /*grain_size=*/1, run, &guarded) == AOTI_TORCH_SUCCESS,
              "lossops: torch could not run a parallel loop");
  if (error) {
    std::rethrow_exception(error);
  }
}

}  // namespace lossops
