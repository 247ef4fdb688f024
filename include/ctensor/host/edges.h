// The innermost arithmetic of the kernels in _cpu/edges.
//
// Eight lanes fix the order of every sum, whatever the width of the processor's vectors.
#pragma once

#include <limits>

#include "ctensor/host/exponential.h"

// GCC would unroll such a loop before it tries vectors, and then often keep the scalars.
#if defined(__GNUC__) && !defined(__clang__)
#define CT_EACH_LANE(k) _Pragma("GCC unroll 1") for (int k = 0; k < ct::LANES; ++k)
#else
#define CT_EACH_LANE(k) for (int k = 0; k < ct::LANES; ++k)
#endif

namespace ct {

constexpr int LANES = 8;

// A float32 dot product moves its sums into float64 after this many elements.
constexpr int64_t DOT_STRETCH = 512;

// Below, `scores` holds whole sets of lanes: rows of 1, 2, 4 or 8 `columns`, padded with -inf. So
// lane k belongs to column k % columns, and each lane of a result gets its column's figure.

template <int Half = LANES / 2, class T, class Combine>
CT_INLINE void spread_over_columns(T* lanes, int columns, Combine combine) {
  if (Half < columns) return;
  T partners[LANES];
  for (int k = 0; k < LANES; ++k) partners[k] = lanes[k ^ Half];
  CT_EACH_LANE(k) lanes[k] = combine(lanes[k], partners[k]);
  if constexpr (Half > 1) spread_over_columns<Half / 2>(lanes, columns, combine);
}

template <class T>
CT_INLINE void pad_scores(T* end) {
  CT_EACH_LANE(k) end[k] = -std::numeric_limits<T>::infinity();
}

// A peak is never -inf, since -inf - -inf would be NaN. It passes over NaN, which the total keeps.
template <class T>
CT_INLINE void find_peaks(const T* __restrict scores, int64_t count, int columns,
                          T* __restrict peaks) {
  const auto higher = [](T peak, T score) { return score > peak ? score : peak; };
  CT_EACH_LANE(k) peaks[k] = std::numeric_limits<T>::lowest();
  for (int64_t at = 0; at < count; at += LANES) {
    CT_EACH_LANE(k) peaks[k] = higher(peaks[k], scores[at + k]);
  }
  spread_over_columns(peaks, columns, higher);
}

// Replaces each score by exp(score - peak), and totals those.
template <class T>
CT_INLINE void exponentiate(T* __restrict scores, int64_t count, int columns,
                            const T* __restrict peaks, double* __restrict totals) {
  CT_EACH_LANE(k) totals[k] = 0;
  for (int64_t at = 0; at < count; at += LANES) {
    CT_EACH_LANE(k) {
      scores[at + k] = exp_nonpositive(scores[at + k] - peaks[k]);
      totals[k] += scores[at + k];
    }
  }
  spread_over_columns(totals, columns, [](double a, double b) { return a + b; });
}

template <class T>
CT_INLINE void divide_by_totals(T* __restrict scores, int64_t count,
                                const double* __restrict totals) {
  T factors[LANES];
  // A total is at least 1, unless every score was -inf. Then any factor but inf gives zeros.
  CT_EACH_LANE(k) factors[k] = T(1) / (T(totals[k]) + std::numeric_limits<T>::min());
  for (int64_t at = 0; at < count; at += LANES) {
    CT_EACH_LANE(k) scores[at + k] *= factors[k];
  }
}

template <class T>
CT_INLINE T short_dot(const T* a, const T* b, int64_t width) {
  T total{};
  int64_t at = 0;
  if constexpr (std::is_floating_point_v<T>) {
    if (width >= LANES) {
      T sums[LANES];
      CT_EACH_LANE(k) sums[k] = a[k] * b[k];
      for (at = LANES; at + LANES <= width; at += LANES) {
        CT_EACH_LANE(k) sums[k] += a[at + k] * b[at + k];
      }
      T halves[LANES / 2];
      for (int k = 0; k < LANES / 2; ++k) halves[k] = sums[k] + sums[k + LANES / 2];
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
  if (std::is_floating_point_v<T> && width == LANES) {
    each_head([](const T* x, const T* y) { return short_dot(x, y, LANES); });
  } else if (std::is_floating_point_v<T> && width == 2 * LANES) {
    each_head([](const T* x, const T* y) { return short_dot(x, y, 2 * LANES); });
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
