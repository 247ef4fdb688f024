// Elements as plain bytes, and their transposition in registers.
#pragma once

#include "ctensor/host/loop.h"
#include "ctensor/host/streaming.h"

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

// Copies the item `offset` bytes past `base`. If it `streams`, it bypasses the caches where it can.
template <int Size>
CT_INLINE void store_item(char* out, const Bytes<Size>* base, int64_t offset,
                          [[maybe_unused]] bool streams) {
  const char* const item = reinterpret_cast<const char*>(base) + offset;
#if defined(__x86_64__) || defined(_M_X64)
  if (Size >= 4 && streams) {
    std::conditional_t<Size == 4, int, long long> word;
    for (size_t at = 0; at + sizeof(word) <= Size; at += sizeof(word)) {
      std::memcpy(&word, item + at, sizeof(word));
      if constexpr (Size == 4) _mm_stream_si32(reinterpret_cast<int*>(out), word);
      else _mm_stream_si64(reinterpret_cast<long long*>(out + at), word);
    }
    return;
  }
#endif
  std::memcpy(out, item, Size);
}

// `out` and `size` are multiples of 4. The ends are streamed too: a plain store would fetch its line.
CT_INLINE void stream_row(char* out, const char* row, int64_t size) {
  const auto words = reinterpret_cast<const Bytes4*>(row);
  int64_t at = 0;
  for (; at < size && uintptr_t(out + at) % 16; at += 4) store_item(out + at, words, at, true);
  for (; at <= size - 64; at += 64) stream_bytes(out + at, row + at, 64);
  for (; at <= size - 16; at += 16) stream_out(out + at, row + at);
  for (; at < size; at += 4) store_item(out + at, words, at, true);
}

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
