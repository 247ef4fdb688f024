// Elements as plain bytes, and their transposition in registers.
#pragma once

#include "ctensor/platform.h"

#if defined(__SSE2__) || defined(_M_X64)
#include <emmintrin.h>
#endif

namespace ct {

// These need no alignment, since a complex element is only aligned for one of its parts.
template <int Size>
struct Bytes {
  char bytes[Size];
};
using Bytes1 = Bytes<1>;
using Bytes2 = Bytes<2>;
using Bytes4 = Bytes<4>;
using Bytes8 = Bytes<8>;
using Bytes16 = Bytes<16>;

// Transposes a square whose rows are 16 bytes long. The steps between rows count elements.
template <class Item>
CT_INLINE void transpose_square(Item* target, int64_t target_step, const Item* source,
                                int64_t source_step) {
  constexpr int side = 16 / sizeof(Item);
#if defined(__SSE2__) || defined(_M_X64)
  __m128i rows[side], mixed[side];
  for (int k = 0; k < side; ++k) {
    rows[k] = _mm_loadu_si128(reinterpret_cast<const __m128i*>(source + k * source_step));
  }
  // log2(side) perfect shuffles make a transposition.
  for (int done = 1; done < side; done *= 2) {
    for (int k = 0; k < side / 2; ++k) {
      const __m128i a = rows[k], b = rows[k + side / 2];
      mixed[2 * k] = side == 16  ? _mm_unpacklo_epi8(a, b)
                     : side == 8 ? _mm_unpacklo_epi16(a, b)
                     : side == 4 ? _mm_unpacklo_epi32(a, b)
                                 : _mm_unpacklo_epi64(a, b);
      mixed[2 * k + 1] = side == 16  ? _mm_unpackhi_epi8(a, b)
                         : side == 8 ? _mm_unpackhi_epi16(a, b)
                         : side == 4 ? _mm_unpackhi_epi32(a, b)
                                     : _mm_unpackhi_epi64(a, b);
    }
    for (int k = 0; k < side; ++k) rows[k] = mixed[k];
  }
  for (int k = 0; k < side; ++k) {
    _mm_storeu_si128(reinterpret_cast<__m128i*>(target + k * target_step), rows[k]);
  }
#else
  for (int row = 0; row < side; ++row) {
    for (int k = 0; k < side; ++k) target[row * target_step + k] = source[k * source_step + row];
  }
#endif
}

}  // namespace ct
