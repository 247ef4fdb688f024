// Takes unwanted updates out of a block, without a branch on any of them.
#pragma once

#include "ctensor/platform.h"

#if defined(__GNUC__) && defined(__x86_64__)
#include <immintrin.h>
#endif

namespace ct {

#if defined(__GNUC__) && defined(__x86_64__)
// `sift` for a multiple of 32 places. It compares 32 before it stores any, so that no store waits for its address.
__attribute__((target("avx2"))) inline int64_t sift_fours(int64_t* places, int64_t count, uint64_t first,
                                                          uint64_t extent, int64_t number, const int64_t* given,
                                                          int64_t* picks) {
  typedef uint64_t Four __attribute__((vector_size(32), aligned(8)));
  // For each subset of four places, the numbers of its 32-bit words, a nibble each.
  static constexpr uint32_t WORDS[16] = {0,    0x10,   0x32,   0x3210,   0x54,   0x5410,   0x5432,   0x543210,
                                         0x76, 0x7610, 0x7632, 0x763210, 0x7654, 0x765410, 0x765432, 0x76543210};
  const __m256i nibbles = _mm256_setr_epi32(0, 4, 8, 12, 16, 20, 24, 28);
  int64_t kept = 0;
  for (int64_t k = 0; k < count;) {
    uint32_t bits = 0;
    for (int j = 0; j < 32; j += 4) {
      bits |= uint32_t(_mm256_movemask_pd(__m256d(*(Four*) (places + k + j) - first < extent))) << j;
    }
    for (int j = 0; j < 32; j += 4, k += 4, bits >>= 4) {
      const auto order = _mm256_srlv_epi32(_mm256_set1_epi32(WORDS[bits & 15]), nibbles);
      const Four numbers = given ? *(const Four*) (given + k) : Four{0, 1, 2, 3} + uint64_t(number + k);
      *(Four*) (places + kept) = Four(_mm256_permutevar8x32_epi32(__m256i(*(Four*) (places + k)), order));
      *(Four*) (picks + kept) = Four(_mm256_permutevar8x32_epi32(__m256i(numbers), order));
      kept += __builtin_popcount(bits & 15);
    }
  }
  return kept;
}
#endif

// Moves the places in [first, first + extent) to the front, and returns how many there are. `picks` gets their
// numbers: given[k], or number + k if `given` is null. It needs room for `count`, and may be `given` itself.
inline int64_t sift(int64_t* places, int64_t count, uint64_t first, uint64_t extent, int64_t number,
                    const int64_t* given, int64_t* picks) {
  int64_t kept = 0, k = 0;
#if defined(__GNUC__) && defined(__x86_64__)
  k = __builtin_cpu_supports("avx2") ? count / 32 * 32 : 0;
  if (k) kept = sift_fours(places, k, first, extent, number, given, picks);
#endif
  for (; k < count; ++k) {
    const int64_t place = places[kept] = places[k];
    picks[kept] = given ? given[k] : number + k;
    kept += uint64_t(place) - first < extent;
  }
  return kept;
}

}  // namespace ct
