// Row programs on CUDA: the choice of kernel.
#pragma once

#include "ops/families/rows/cuda/aligned_rows.cuh"
#include "ops/families/rows/cuda/narrow_rows.cuh"
#include "ops/families/rows/cuda/planar_rows.cuh"
#include "ops/families/rows/cuda/resident_rows.cuh"
#include "ops/families/rows/cuda/streamed_launch.cuh"

namespace lossops {

template <Backend kBackendTag, class Program>
void RowKernels<kBackendTag, Program>::run(const KernelFlags& flags, const KernelArgs& args,
                                           const Program& program) {
  using namespace cuda;
  if constexpr (!Program::kAlwaysDouble) {
    const bool launched =
        with_vectorized<Program>(flags, args, [&]<class LoadPolicy>(LoadPolicy /*policy*/) {
          if constexpr (Program::kLabelled && !Program::kWideRows) {
            if (launch_planar<LoadPolicy>(flags, args, program) ||
                launch_resident<LoadPolicy>(flags, args, program)) {
              return true;
            }
          }
          if constexpr (Program::kSpecializeDtypes && !Program::kWideRows) {
            if (launch_narrow<LoadPolicy>(flags, args, program)) {
              return true;
            }
          }
          if constexpr (kHasAlignedVersion<LoadPolicy, Program> && !Program::kWideRows) {
            if (launch_aligned<LoadPolicy>(flags, args, program)) {
              return true;
            }
          }
          return launch_streamed<LoadPolicy>(flags, args, program);
        });
    if (launched || (!flags.in_double && launch_streamed<Strided<float>>(flags, args, program))) {
      return;
    }
  }
  launch_streamed<Strided<double>>(flags, args, program);
}

}  // namespace lossops
