// What CPU kernels need from PyTorch, without its headers.
#pragma once

#include <cstddef>
#include <cstdint>

#include "ops/kernel/args.h"

namespace lossops::cpu {

// Returns the instruction set that PyTorch itself uses, so ATEN_CPU_CAPABILITY selects it.
Backend best_backend();
const char* isa_name();

struct Sums {
  double losses;
  double weights;
};

// A task takes this many elements whatever the number of threads, so a sum does not depend on that.
inline constexpr int64_t kTaskElements = 32768;

// Note [Small stacks]
// Tasks also run on the caller's thread, whose stack may be as small as 128 KiB: that is musl's
// default, and common in servers. So a task keeps anything larger than 40 KiB on the heap.

// Runs the tasks on PyTorch's threads, and adds their results in order.
Sums sum_tasks(int64_t tasks, Sums (*run)(const void* context, int64_t task), const void* context);

template <class Task>
LOSSOPS_INLINE Sums sum_tasks(int64_t tasks, const Task& task) {
  return sum_tasks(
      tasks,
      [](const void* context, int64_t index) {
        return (*static_cast<const Task*>(context))(index);
      },
      &task);
}

template <class Task>
Sums run_for_effect(const void* task, int64_t index) {
  (*static_cast<const Task*>(task))(index);
  return {};
}

// Does the same for tasks that return nothing.
template <class Task>
LOSSOPS_INLINE void each_task(int64_t tasks, const Task& task) {
  sum_tasks(tasks, run_for_effect<Task>, &task);
}

// Asks for huge pages for memory that is about to be written for the first time, as its page faults
// would take longer than the kernel that fills it. The advice belongs to the addresses, so it
// outlives the tensor unless the allocator unmaps them.
void prefer_huge_pages(void* data, size_t bytes);

[[noreturn]] void reject_index(IndexName name, int64_t index, int64_t limit);
[[noreturn]] void reject_fraction(IndexName name, double label);

}  // namespace lossops::cpu
