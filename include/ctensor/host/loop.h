// What the Cython loops need from C++: hints to the processor, and conversions.
#pragma once

#include "ctensor/number.h"

#if defined(__SSE2__) || defined(_M_X64)
#include <emmintrin.h>
#endif

namespace ct {

// These must be inlined early: GCC finds no effect in a function that only prefetches, and drops
// calls to it. The address may come from an unchecked index, so it avoids pointer arithmetic.
template <int Locality>
CT_INLINE void request(const void* base, int64_t index, int64_t step) {
  const auto address = reinterpret_cast<const char*>(uintptr_t(base) + uintptr_t(index) * step);
#if defined(__GNUC__)
  __builtin_prefetch(address, 0, Locality);
#elif defined(_M_X64)
  _mm_prefetch(address, Locality == 0 ? _MM_HINT_NTA : Locality == 2 ? _MM_HINT_T1 : _MM_HINT_T0);
#endif
}

CT_INLINE void prefetch(const void* address) { request<3>(address, 0, 0); }

CT_INLINE void prefetch_at(const char* base, int64_t index, int64_t step) {
  request<3>(base, index, step);
}

// Into the second-level cache, which holds more and keeps more requests pending than the first.
CT_INLINE void prefetch_far(const char* base, int64_t index, int64_t step) {
  request<2>(base, index, step);
}

// For data that is read once: it should not push a table out of the caches.
CT_INLINE void prefetch_once(const char* base, int64_t offset) { request<0>(base, offset, 1); }

// Requests the first `size` bytes of a row, wherever it starts within a cache line.
template <int Locality = 3>
CT_INLINE void prefetch_row(const char* base, int64_t index, int64_t step, int64_t size) {
  for (int64_t byte = 0; byte < size - 1; byte += 64) request<Locality>(base + byte, index, step);
  request<Locality>(base + size - 1, index, step);
}

// Real loads, one for each cache line. A burst of prefetches this long would mostly be dropped.
CT_INLINE void load_lines(const char* data, int64_t size) {
  for (int64_t byte = 0; byte < size; byte += 64) (void) *static_cast<const volatile char*>(data + byte);
}

// Another thread may rewrite a caller's index: the value checked must be the value used.
template <class T>
CT_INLINE T read_once(const T* address) {
  return *static_cast<const volatile T*>(address);
}

// `chosen ? address : other` without a branch, which would be mispredicted half the time.
CT_INLINE char* choose(bool chosen, const char* base, int64_t index, int64_t step, char* other) {
  const uintptr_t address = uintptr_t(base) + uintptr_t(index) * uintptr_t(step);
  return reinterpret_cast<char*>(uintptr_t(other) ^ ((uintptr_t(other) ^ address) & (0 - uintptr_t(chosen))));
}

template <class To, class From>
CT_INLINE void convert_into(To* to, const From* from) { *to = convert<To>(*from); }

template <class T>
CT_INLINE void negate_in_place(T* value) { *value = negate(*value); }

using Complex64 = Complex<float>;
using Complex128 = Complex<double>;

// CT_WIDEST(f) is `f` compiled again for AVX2 where the processor has it, and otherwise `f`.
#if defined(__GNUC__) && defined(__x86_64__)
template <auto function, class... Arguments>
__attribute__((target("avx2"), flatten)) auto with_avx2(Arguments... arguments) {
  return function(arguments...);
}

template <auto function, class Result, class... Arguments>
auto widest(Result (*)(Arguments...)) -> Result (*)(Arguments...) {
  return __builtin_cpu_supports("avx2") ? with_avx2<function, Arguments...> : function;
}
#define CT_WIDEST(function) ct::widest<function>(function)
#else
#define CT_WIDEST(function) (function)
#endif

}  // namespace ct
