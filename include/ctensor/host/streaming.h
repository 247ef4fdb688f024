// Ways to write long outputs without waiting for memory. The `stream` ones bypass the caches.
#pragma once

#include <cstdint>
#include <cstring>

#include "ctensor/platform.h"

#if defined(__SSE2__) || defined(_M_X64)
#include <emmintrin.h>
#endif

namespace ct {

// Requests a cache line with leave to write it. GCC's own hint would only ask to read, on x86-64.
CT_INLINE void prefetch_to_write(const void* base, int64_t offset) {
  [[maybe_unused]] const auto address = reinterpret_cast<const char*>(uintptr_t(base) + offset);
#if defined(__GNUC__) && defined(__x86_64__)
  asm volatile("prefetchw %a0" : : "p"(address));
#elif defined(__GNUC__)
  __builtin_prefetch(address, 1);
#endif
}

// Writes 16 bytes, at an address that is a multiple of 16.
CT_INLINE void stream_out(void* target, const void* bytes) {
#if defined(__SSE2__) || defined(_M_X64)
  _mm_stream_si128(static_cast<__m128i*>(target), _mm_loadu_si128(static_cast<const __m128i*>(bytes)));
#else
  std::memcpy(target, bytes, 16);
#endif
}

// Writes any number of bytes, from an address that is a multiple of 16 on.
CT_INLINE void stream_bytes(void* target, const void* source, size_t count) {
  const auto out = static_cast<char*>(target);
  const auto bytes = static_cast<const char*>(source);
  const size_t whole = count - count % 16;
  for (size_t k = 0; k < whole; k += 16) stream_out(out + k, bytes + k);
  if (whole < count) std::memcpy(out + whole, bytes + whole, count - whole);
}

// Call it before another thread reads what was streamed.
CT_INLINE void finish_streaming() {
#if defined(__SSE2__) || defined(_M_X64)
  _mm_sfence();
#endif
}

}  // namespace ct
