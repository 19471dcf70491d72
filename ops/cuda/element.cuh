// Loads and stores of single elements of any type.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <cstdio>

#include "ops/cuda/assert_fail.cuh"
#include "ops/kernel/args.h"
#include "ops/math/math.h"

namespace lossops::cuda {

template <class T>
LOSSOPS_INLINE T read(const char* at) {
  __builtin_assume(__isGlobal(at));
  return *reinterpret_cast<const T*>(at);
}

template <class T>
LOSSOPS_INLINE void write(char* at, T value) {
  __builtin_assume(__isGlobal(at));
  *reinterpret_cast<T*>(at) = value;
}

// Calls `visit` with one of the types that float arithmetic writes.
template <class Visit>
LOSSOPS_INLINE void with_narrow_type(Type type, Visit visit) {
  if (type == Type::f32) {
    visit.template operator()<float>();
  } else if (type == Type::bf16) {
    visit.template operator()<__nv_bfloat16>();
  } else {
    visit.template operator()<__half>();
  }
}

// These two are not inlined, to keep kernels small and quick to build.
template <class Real>
__device__ __noinline__ Real load_rare(const char* at, Type type) {
  return visit_type<__half, __nv_bfloat16>(
      type, [&]<class T>() { return static_cast<Real>(read<T>(at)); });
}

template <class Real>
__device__ __noinline__ void store_rare(char* at, Type type, Real value) {
  with_narrow_type(type, [&]<class T>() { write(at, static_cast<T>(value)); });
}

template <class Real>
LOSSOPS_INLINE Real load(const char* at, Type type) {
  if (type == Type::f32) {
    return read<float>(at);
  }
  return load_rare<Real>(at, type);
}

template <class Real>
LOSSOPS_INLINE Real load(const Operand& operand, const char* at) {
  return operand.data == nullptr ? operand.fill : load<Real>(at, operand.type);
}

template <class Real>
LOSSOPS_INLINE void store(char* at, Type type, Real value) {
  if (type == kTypeOf<Real>) {
    write(at, value);
  } else if (sizeof(Real) == 4 && type == Type::bf16) {
    write(at, static_cast<__nv_bfloat16>(value));
  } else {
    store_rare(at, type, value);
  }
}

// Stops the kernel, as PyTorch does. `assert` would vanish under NDEBUG.
[[noreturn]] static __device__ __noinline__ void reject_index(IndexName name, int64_t index,
                                                              int64_t limit) {
  printf("lossops::%s: expected %s to be in [0, %lld) or %s, but got %lld\n", name.op,
         name.argument, static_cast<long long>(limit), name.exception,
         static_cast<long long>(index));
  __assert_fail("lossops: index out of range", __FILE__, __LINE__, name.op);
  __trap();
  __builtin_unreachable();
}

[[noreturn]] static __device__ __noinline__ void reject_fraction(IndexName name, double label) {
  printf("lossops::%s: expected %s to hold whole numbers, but got %g\n", name.op, name.argument,
         label);
  __assert_fail("lossops: a label is not a whole number", __FILE__, __LINE__, name.op);
  __trap();
  __builtin_unreachable();
}

}  // namespace lossops::cuda
