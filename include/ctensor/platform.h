// Compiler differences, so that the other headers build as host and as device code.
#pragma once

#include <cstdint>

#if defined(__CUDACC__)
#define CT_INLINE __host__ __device__ __forceinline__
#elif defined(_MSC_VER)
#define CT_INLINE __forceinline
#else
#define CT_INLINE inline __attribute__((always_inline))
#endif

#if defined(__GNUC__)
#define CT_UNLIKELY(condition) __builtin_expect(!!(condition), 0)
#else
#define CT_UNLIKELY(condition) (condition)
#endif
