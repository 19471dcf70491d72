#include "ops/cpu/runtime.h"

#include <ATen/Version.h>
#include <c10/util/Exception.h>
#include <sys/mman.h>

#include <memory>
#include <string>
#include <vector>

#include "ops/dispatch/parallel.h"

namespace lossops::cpu {

Backend best_backend() {
#ifdef LOSSOPS_X86_KERNELS
  static const Backend best = [] {
    const std::string capability = at::get_cpu_capability();
    if (capability == "AVX512") {
      return Backend::avx512;
    }
    return capability == "AVX2" ? Backend::avx2 : Backend::portable;
  }();
  return best;
#else
  return Backend::portable;
#endif
}

const char* isa_name() {
  switch (best_backend()) {
    case Backend::avx512:
      return "avx512";
    case Backend::avx2:
      return "avx2";
    default:
      return "portable";
  }
}

Sums sum_tasks(int64_t tasks, Sums (*run)(const void* context, int64_t task), const void* context) {
  if (tasks == 1) {
    return run(context, 0);
  }
  std::vector<Sums> results(tasks);
  parallel_for(tasks, [&](int64_t begin, int64_t end) {
    for (int64_t task = begin; task < end; ++task) {
      results[task] = run(context, task);
    }
  });
  Sums total{};
  for (const Sums& result : results) {
    total.losses += result.losses;
    total.weights += result.weights;
  }
  return total;
}

void prefer_huge_pages([[maybe_unused]] void* data, [[maybe_unused]] size_t bytes) {
#ifdef MADV_HUGEPAGE
  constexpr size_t kHugePage = size_t{2} << 20;
  if (std::align(kHugePage, kHugePage, data, bytes) != nullptr) {
    // This is only advice, so a refusal does not matter.
    madvise(data, bytes / kHugePage * kHugePage, MADV_HUGEPAGE);
  }
#endif
}

void reject_index(IndexName name, int64_t index, int64_t limit) {
  C10_THROW_ERROR(IndexError,
                  c10::str("lossops::", name.op, ": expected ", name.argument, " to be in [0, ",
                           limit, ") or ", name.exception, ", but got ", index));
}

void reject_fraction(IndexName name, double label) {
  C10_THROW_ERROR(ValueError, c10::str("lossops::", name.op, ": expected ", name.argument,
                                       " to hold whole numbers, but got ", label,
                                       ". Resample labels with nearest-neighbour interpolation"));
}

}  // namespace lossops::cpu
