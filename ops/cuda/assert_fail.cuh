// Declares the function behind `assert`, which <cassert> leaves out under NDEBUG.
#pragma once

#include <cassert>

#ifdef NDEBUG
extern "C" __host__ __device__ void __assert_fail(const char* assertion, const char* file,
                                                  unsigned int line, const char* function) noexcept
    __attribute__((noreturn));
#endif
