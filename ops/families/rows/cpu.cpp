// The row kernels that depend on no loss's formula.
#include "ops/families/rows/cpu/rows.h"

namespace lossops {

template <Backend kTarget>
void LabelKernels<kTarget>::weigh(const Job& job, const Work& work) {
  using namespace cpu;
  const Sums sums = sum_tasks(ceil_div(work.rows, kTaskElements), [&](int64_t task) {
    const Operand& by_class = work.class_weight;
    double weights = 0;
    const int64_t end = smaller(work.rows, (task + 1) * kTaskElements);
    for (int64_t row = task * kTaskElements; row < end;) {
      const char* at = Row<0, 0>(work, row).target;
      const int64_t run_end = smaller(end, row + work.sizes[0] - row % work.sizes[0]);
      for (; row < run_end; ++row, at += work.target.strides[0]) {
        const int64_t label = label_at(work.target, at);
        if (has_weight(work, label)) {
          weights += by_class.data == nullptr
                         ? 1
                         : load(by_class.data + label * by_class.step, by_class.type);
        }
      }
    }
    return Sums{0, weights};
  });
  write_total<Cells>(job, sums.terms, sums.weights);
}

template struct LabelKernels<kBackend>;
template struct RowKernels<kBackend, RowSum>;

}  // namespace lossops
