// Row programs on CUDA: the choice of kernel.
#pragma once

#include "ops/families/rows/cuda/narrow_rows.cuh"
#include "ops/families/rows/cuda/planar_rows.cuh"
#include "ops/families/rows/cuda/resident_rows.cuh"
#include "ops/families/rows/cuda/streamed_launch.cuh"

namespace lossops {

template <Backend kTarget, class Program>
void RowKernels<kTarget, Program>::run(const Job& job, const Work& work, const Program& program) {
  using namespace cuda;
  if constexpr (!Program::kAlwaysDouble) {
    const bool launched = with_packed<Program>(job, work, [&]<class Access>(Access /*access*/) {
      if constexpr (Program::kLabelled) {
        if (launch_planar<Access>(job, work, program) ||
            launch_resident<Access>(job, work, program)) {
          return true;
        }
      }
      if constexpr (Program::kCommon) {
        if (launch_narrow<Access>(job, work, program)) {
          return true;
        }
      }
      return launch_streamed<Access>(job, work, program);
    });
    if (launched || (!job.in_double && launch_streamed<General<float>>(job, work, program))) {
      return;
    }
  }
  launch_streamed<General<double>>(job, work, program);
}

}  // namespace lossops
