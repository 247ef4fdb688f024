// Boolean bytes as 64-bit words.
#pragma once

#include <bitset>

#include "ctensor/platform.h"

#if defined(__SSE2__) || defined(_M_X64)
#include <emmintrin.h>
#endif
#if defined(_MSC_VER)
#include <intrin.h>
#endif

namespace ct {

// Bit k says whether bytes[k] is non-zero, for k < count <= 64.
CT_INLINE uint64_t pack_bits(const char* bytes, int count) {
  uint64_t word = 0;
  int k = 0;
#if defined(__SSE2__) || defined(_M_X64)
  for (; k + 16 <= count; k += 16) {
    const __m128i group = _mm_loadu_si128(reinterpret_cast<const __m128i*>(bytes + k));
    const int zeros = _mm_movemask_epi8(_mm_cmpeq_epi8(group, _mm_setzero_si128()));
    word |= uint64_t(zeros ^ 0xffff) << k;
  }
#endif
  for (; k + 8 <= count; k += 8) {
    uint64_t group = 0;
    for (int j = 0; j < 8; ++j) group |= uint64_t(uint8_t(bytes[k + j])) << 8 * j;
    // Set the top bit of each non-zero byte; the product then lines those bits up.
    constexpr uint64_t low = 0x7f7f7f7f7f7f7f7f;
    word |= (((((group & low) + low) | group) & ~low) * 0x0002040810204081 >> 56) << k;
  }
  for (; k < count; ++k) word |= uint64_t(bytes[k] != 0) << k;
  return word;
}

CT_INLINE int count_bits(uint64_t word) { return int(std::bitset<64>(word).count()); }

// The position of the lowest set bit of a non-zero word.
CT_INLINE int lowest_bit(uint64_t word) {
#if defined(_MSC_VER)
  unsigned long position;
  _BitScanForward64(&position, word);
  return int(position);
#else
  return __builtin_ctzll(word);
#endif
}

}  // namespace ct
