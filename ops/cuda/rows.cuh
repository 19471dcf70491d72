// Row programs on CUDA: the choice of kernel.
#pragma once

#include "ops/cuda/staged_rows.cuh"
#include "ops/cuda/streamed_rows.cuh"

namespace lossops {

template <Backend kTarget, class Program>
void RowKernels<kTarget, Program>::run(const Job& job, const Work& work, const Program& program) {
  using namespace cuda;
  if constexpr (Program::kAlwaysDouble) {
    StreamedLaunch<double, 1, Program>(job, work, program).run();
  } else {
    if constexpr (Program::kCommon) {
      if (!job.in_double && suits_staging(work)) {
        return launch_staged(job, work, program);
      }
    }
    with_pack(job, streamed_pack_width(work), [&]<class Real, int kWidth>() {
      constexpr int kBuiltWidth = Program::kCommon ? kWidth : smaller(kWidth, 4);
      StreamedLaunch<Real, kBuiltWidth, Program>(job, work, program).run();
    });
  }
}

}  // namespace lossops
