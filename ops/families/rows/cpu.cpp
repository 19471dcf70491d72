// The row kernels that depend on no loss's formula.
#include "ops/families/rows/cpu/rows.h"
#include "ops/families/rows/total.h"

namespace lossops {

template <Backend kBackendTag>
void LabelKernels<kBackendTag>::weigh(const KernelFlags& flags, const KernelArgs& args) {
  using namespace cpu;
  const Sums sums = sum_tasks(ceil_div(args.rows, kTaskElements), [&](int64_t task) {
    const Operand& by_class = args.class_weight;
    double weights = 0;
    const int64_t end = min(args.rows, (task + 1) * kTaskElements);
    for (int64_t row = task * kTaskElements; row < end;) {
      const char* at = RowPointers<0, 0>(args, row).target;
      const int64_t run_end = min(end, row + args.sizes[0] - row % args.sizes[0]);
      for (; row < run_end; ++row, at += args.target.strides[0]) {
        const int64_t label = label_at(args.target, at);
        if (has_weight(args, label)) {
          weights += by_class.data == nullptr
                         ? 1
                         : load(by_class.data + label * by_class.col_stride, by_class.type);
        }
      }
    }
    return Sums{0, weights};
  });
  write_total<Memory>(flags, sums.losses, sums.weights);
}

template <Backend kBackendTag>
void TotalKernels<kBackendTag>::run(const KernelFlags& flags, const Array<double, 2>* rows,
                                    int64_t count) {
  cpu::Sums sums{};
  for (int64_t i = 0; i < count; ++i) {
    sums = {sums.losses + rows[i][0], sums.weights + rows[i][1]};
  }
  write_total<cpu::Memory>(flags, sums.losses, sums.weights);
}

template struct TotalKernels<kBackend>;
template struct LabelKernels<kBackend>;
template struct RowKernels<kBackend, PlainSum>;

}  // namespace lossops
