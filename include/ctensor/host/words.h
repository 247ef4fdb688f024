// Keys and values as signed words that compare as they do, and what hashing and selecting need.
#pragma once

#include <algorithm>
#include <atomic>

#include "ctensor/number.h"

#if defined(_MSC_VER)
#include <intrin.h>
#endif

namespace ct {

constexpr uint64_t SIGN_BIT = uint64_t{1} << 63;
constexpr int64_t TOP_WORD = INT64_MAX;

// Up to eight bytes of a byte string, and two characters of a Unicode one.
struct Octet {
  uint8_t bytes[8];
};
struct GlyphPair {
  uint32_t first, second;
};

// Both zeros share a word, and every NaN is TOP_WORD.
template <class T>
CT_INLINE int64_t word_at(const T*, const char* address) {
  T item;
  memcpy(&item, address, sizeof(T));
  if constexpr (std::is_same_v<T, Octet>) {
    uint64_t word = 0;
    for (int k = 0; k < 8; ++k) word = word << 8 | item.bytes[k];
    return int64_t(word ^ SIGN_BIT);
  } else if constexpr (std::is_same_v<T, GlyphPair>) {
    return int64_t((uint64_t(item.first) << 32 | item.second) ^ SIGN_BIT);
  } else if constexpr (std::is_same_v<T, uint64_t>) {
    return int64_t(item ^ SIGN_BIT);
  } else if constexpr (std::is_same_v<T, Bool> || std::is_integral_v<T>) {
    return convert<int64_t>(item);
  } else {
    const uint64_t bits = bit_cast<uint64_t>(convert<double>(item));
    const uint64_t magnitude = bits & ~SIGN_BIT, negative = 0 - (bits >> 63);
    const uint64_t unordered = 0 - (((uint64_t{0x7ff} << 52) - magnitude) >> 63);
    return int64_t((((magnitude ^ negative) - negative) & ~unordered) | unordered >> 1);
  }
}

CT_INLINE double float_of(int64_t word) {
  return bit_cast<double>(word < 0 ? uint64_t(-word) | SIGN_BIT : uint64_t(word));
}

// The same order for a float32, in half a word. NaN is the largest.
CT_INLINE int32_t short_word_at(const char* address) {
  int32_t bits;
  memcpy(&bits, address, sizeof(bits));
  const int32_t magnitude = bits & INT32_MAX, negative = -(bits < 0);
  const int32_t unordered = -(magnitude > 0x7f800000);
  return (((magnitude ^ negative) - negative) & ~unordered) | (INT32_MAX & unordered);
}

CT_INLINE int64_t full_word(int32_t short_word) {
  const float value = bit_cast<float>(short_word < 0 ? -short_word | INT32_MIN : short_word);
  return word_at(&value, reinterpret_cast<const char*>(&value));
}

// Leaves the lesser of each pair in the first row.
template <class T>
CT_INLINE void order_rows(T* __restrict first, T* __restrict second, int count) {
  for (int k = 0; k < count; ++k) {
    const T x = first[k], y = second[k];
    first[k] = x < y ? x : y;
    second[k] = x < y ? y : x;
  }
}

// The nearest number of a float dtype.
CT_INLINE double round_to(int dtype, double value) {
  if (dtype == FLOAT16) return half_to_float(double_to_half(value));
  return dtype == FLOAT32 ? double(float(value)) : value;
}

// One to one for each seed, which must be odd, and which itself gives zero. Every bit of the word
// reaches the high bits.
CT_INLINE uint64_t scramble(uint64_t word, uint64_t seed) {
  word = (word ^ seed) * 0x9e3779b97f4a7c15;
  return (word ^ word >> 32) * seed;
}

// floor(fraction / 2^64 * count).
CT_INLINE uint64_t scale_down(uint64_t fraction, uint64_t count) {
#if defined(_MSC_VER)
  return __umulh(fraction, count);
#else
  return uint64_t(static_cast<unsigned __int128>(fraction) * count >> 64);
#endif
}

// Words that several threads share. They order nothing else: the end of the parallel loop does that.
CT_INLINE std::atomic<uint64_t>& shared(uint64_t* word) {
  static_assert(sizeof(std::atomic<uint64_t>) == sizeof(uint64_t));
  return *reinterpret_cast<std::atomic<uint64_t>*>(word);
}

CT_INLINE uint64_t peek(uint64_t* word) { return shared(word).load(std::memory_order_relaxed); }

// Stores `value` if the word is zero. Returns what it holds afterwards.
CT_INLINE uint64_t claim(uint64_t* word, uint64_t value) {
  uint64_t held = 0;
  return shared(word).compare_exchange_strong(held, value, std::memory_order_relaxed) ? value : held;
}

CT_INLINE void raise_to(uint64_t* word, uint64_t value) {
  uint64_t held = peek(word);
  while (held < value && !shared(word).compare_exchange_weak(held, value, std::memory_order_relaxed)) {
  }
}

// Batcher's odd-even merge network, which has no branch to mispredict.
CT_INLINE void sort_eight(int64_t* words) {
  const auto order = [words](int a, int b) {
    const int64_t x = words[a], y = words[b], least = x < y ? x : y;
    words[a] = least;
    words[b] = x ^ y ^ least;
  };
  order(0, 1), order(2, 3), order(4, 5), order(6, 7);
  order(0, 2), order(1, 3), order(4, 6), order(5, 7);
  order(1, 2), order(5, 6);
  order(0, 4), order(1, 5), order(2, 6), order(3, 7);
  order(2, 4), order(3, 5);
  order(1, 2), order(3, 4), order(5, 6);
}

}  // namespace ct
