// The innermost arithmetic of _cpu/groups/softmax.pyx and edges.pyx.
//
// Packs of eight elements fix the order of every sum, whatever the width of the vectors.
#pragma once

#include <limits>

#include "ctensor/host/exponential.h"

// GCC would unroll such a loop before it tries vectors, and then often keep the scalars.
#if defined(__GNUC__) && !defined(__clang__)
#define CT_EACH_IN_PACK(k) _Pragma("GCC unroll 1") for (int k = 0; k < ct::PACK; ++k)
#else
#define CT_EACH_IN_PACK(k) for (int k = 0; k < ct::PACK; ++k)
#endif

namespace ct {

constexpr int PACK = 8;

// A float32 dot product moves its sums into float64 after this many elements.
constexpr int64_t DOT_STRETCH = 512;

// Below, `scores` holds whole packs: rows of 1, 2, 4 or 8 `columns`, padded with -inf. So
// element k of a pack belongs to column k % columns, and in a result it gets its column's figure.

template <int Half = PACK / 2, class T, class Combine>
CT_INLINE void spread_over_columns(T* pack, int columns, Combine combine) {
  if (Half < columns) return;
  T partners[PACK];
  for (int k = 0; k < PACK; ++k) partners[k] = pack[k ^ Half];
  CT_EACH_IN_PACK(k) pack[k] = combine(pack[k], partners[k]);
  if constexpr (Half > 1) spread_over_columns<Half / 2>(pack, columns, combine);
}

template <class T>
CT_INLINE void pad_scores(T* end) {
  CT_EACH_IN_PACK(k) end[k] = -std::numeric_limits<T>::infinity();
}

// A peak is never -inf, since -inf - -inf would be NaN. It passes over NaN, which the total keeps.
template <class T>
CT_INLINE void find_peaks(const T* __restrict scores, int64_t count, int columns,
                          T* __restrict peaks) {
  const auto higher = [](T peak, T score) { return score > peak ? score : peak; };
  CT_EACH_IN_PACK(k) peaks[k] = std::numeric_limits<T>::lowest();
  for (int64_t at = 0; at < count; at += PACK) {
    CT_EACH_IN_PACK(k) peaks[k] = higher(peaks[k], scores[at + k]);
  }
  spread_over_columns(peaks, columns, higher);
}

// Replaces each score by exp(score - peak), and totals those.
template <class T>
CT_INLINE void exponentiate(T* __restrict scores, int64_t count, int columns,
                            const T* __restrict peaks, double* __restrict totals) {
  CT_EACH_IN_PACK(k) totals[k] = 0;
  for (int64_t at = 0; at < count; at += PACK) {
    CT_EACH_IN_PACK(k) {
      scores[at + k] = exp_nonpositive(scores[at + k] - peaks[k]);
      totals[k] += scores[at + k];
    }
  }
  spread_over_columns(totals, columns, [](double a, double b) { return a + b; });
}

template <class T>
CT_INLINE void divide_by_totals(T* __restrict scores, int64_t count,
                                const double* __restrict totals) {
  T factors[PACK];
  // A total is at least 1, unless every score was -inf. Then any factor but inf gives zeros.
  CT_EACH_IN_PACK(k) factors[k] = T(1) / (T(totals[k]) + std::numeric_limits<T>::min());
  for (int64_t at = 0; at < count; at += PACK) {
    CT_EACH_IN_PACK(k) scores[at + k] *= factors[k];
  }
}

template <class T>
CT_INLINE T short_dot(const T* a, const T* b, int64_t width) {
  T total{};
  int64_t at = 0;
  if constexpr (std::is_floating_point_v<T>) {
    if (width >= PACK) {
      T sums[PACK];
      CT_EACH_IN_PACK(k) sums[k] = a[k] * b[k];
      for (at = PACK; at + PACK <= width; at += PACK) {
        CT_EACH_IN_PACK(k) sums[k] += a[at + k] * b[at + k];
      }
      T halves[PACK / 2];
      for (int k = 0; k < PACK / 2; ++k) halves[k] = sums[k] + sums[k + PACK / 2];
      total += (halves[0] + halves[2]) + (halves[1] + halves[3]);
    }
  }
  for (; at < width; ++at) total = add(total, multiply(a[at], b[at]));
  return total;
}

template <class T>
CT_INLINE T long_dot(const T* a, const T* b, int64_t width) {
  std::conditional_t<is_complex<T>, Complex<double>, double> total{};
  for (int64_t at = 0; at < width; at += DOT_STRETCH) {
    const int64_t count = width - at < DOT_STRETCH ? width - at : DOT_STRETCH;
    total = add(total, convert<decltype(total)>(short_dot(a + at, b + at, count)));
  }
  return convert<T>(total);
}

template <class T>
CT_INLINE void multiply_each(T* __restrict result, const T* a, const T* b, int64_t count) {
  for (int64_t k = 0; k < count; ++k) result[k] = short_dot(a + k, b + k, 1);
}

// One product for each head of two rows.
template <class T>
CT_INLINE void store_dots(T* result, const T* a, int64_t a_step, const T* b, int64_t b_step,
                          int64_t heads, int64_t width) {
  const auto each_head = [&](auto dot) {
    for (int64_t head = 0; head < heads; ++head) {
      result[head] = dot(a + head * a_step, b + head * b_step);
    }
  };
  // For the usual narrow heads, a loop over the width would cost more than the arithmetic.
  if (width == 1 && a_step == 1 && b_step == 1) {
    multiply_each(result, a, b, heads);
  } else if (std::is_floating_point_v<T> && width == PACK) {
    each_head([](const T* x, const T* y) { return short_dot(x, y, PACK); });
  } else if (std::is_floating_point_v<T> && width == 2 * PACK) {
    each_head([](const T* x, const T* y) { return short_dot(x, y, 2 * PACK); });
  } else if (std::is_integral_v<T> || width <= DOT_STRETCH) {
    each_head([=](const T* x, const T* y) { return short_dot(x, y, width); });
  } else {
    each_head([=](const T* x, const T* y) { return long_dot(x, y, width); });
  }
}

// The first NaN beats every number.
template <class T>
CT_INLINE bool overtakes(T value, T best) {
  return !(value <= best) & (best == best);
}

template <class T>
CT_INLINE void challenge(T* __restrict best, int32_t* __restrict winners,
                         const T* __restrict values, T sign, int32_t row, int64_t count) {
  using Bits = std::conditional_t<sizeof(T) == 4, uint32_t, uint64_t>;
  for (int64_t k = 0; k < count; ++k) {
    // By masks, since conditional stores would be slow or stay scalar.
    const T value = sign * values[k];
    const Bits taken = Bits{0} - Bits(overtakes(value, best[k]));
    best[k] = bit_cast<T>((bit_cast<Bits>(value) & taken) | (bit_cast<Bits>(best[k]) & ~taken));
    winners[k] = int32_t((Bits(row) & taken) | (Bits(winners[k]) & ~taken));
  }
}

}  // namespace ct
