// The innermost arithmetic of _cpu/groups/softmax.pyx and edges.pyx.
//
// Packs of eight elements fix the order of every sum, whatever the width of the vectors.
#pragma once

#include <limits>

#include "ctensor/host/exponential.h"
#include "ctensor/host/vectors.h"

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
      constexpr int length = std::max<int>(VECTOR_BYTES / sizeof(T), 1), count = PACK / length;
      using InMemory = const typename Vector<T, length>::InMemory;
      const auto x = reinterpret_cast<InMemory*>(a), y = reinterpret_cast<InMemory*>(b);
      typename Vector<T, length>::type parts[count];
      for (int k = 0; k < count; ++k) parts[k] = x[k].value * y[k].value;
      for (at = PACK; at + PACK <= width; at += PACK) {
        for (int k = 0; k < count; ++k) parts[k] += x[at / length + k].value * y[at / length + k].value;
      }
      T sums[PACK];
      std::memcpy(sums, parts, sizeof(sums));
      total += ((sums[0] + sums[4]) + (sums[2] + sums[6])) + ((sums[1] + sums[5]) + (sums[3] + sums[7]));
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

// The row that a vector of int32, int64 or uint64 names for an edge. Not below `rows` if that is bad.
CT_INLINE uint64_t row_at(const View& index, int64_t edge, int64_t rows) {
  const int64_t at = edge * index.strides[0];
  const int64_t row = index.dtype == INT32 ? read_once(reinterpret_cast<const int32_t*>(index.data) + at)
                                           : read_once(reinterpret_cast<const int64_t*>(index.data) + at);
  return CT_UNLIKELY(row < 0) && index.dtype != UINT64 ? row + rows : row;
}

// As `dot_rows` in edges.pyx takes them.
struct EdgeDots {
  View a, i, b, j, result;
  const int32_t* numbers;  // every third is an edge's row of the result; null if the rows are in order
};

template <class T>
CT_INLINE bool store_dots_as(const EdgeDots& d, int64_t first, int64_t last, int64_t heads, int64_t width) {
  constexpr int64_t ahead = 12, size = sizeof(T);
  const int64_t a_rows = d.a.shape[0], b_rows = d.b.shape[0];
  const int64_t bytes = std::min<int64_t>(heads * width * size, 512);  // the processor follows a longer row
  for (int64_t k = first; k < last; ++k) {
    if (k + ahead < last) {
      prefetch_row(d.a.data, row_at(d.i, k + ahead, a_rows), d.a.strides[0] * size, bytes);
      prefetch_row(d.b.data, row_at(d.j, k + ahead, b_rows), d.b.strides[0] * size, bytes);
      if (d.numbers) prefetch_at(d.result.data, d.numbers[3 * (k + ahead)], heads * size);
    }
    const uint64_t i = row_at(d.i, k, a_rows), j = row_at(d.j, k, b_rows);
    if (CT_UNLIKELY(i >= uint64_t(a_rows) || j >= uint64_t(b_rows))) return false;
    const T* a = reinterpret_cast<const T*>(d.a.data) + int64_t(i) * d.a.strides[0];
    const T* b = reinterpret_cast<const T*>(d.b.data) + int64_t(j) * d.b.strides[0];
    T* const result = reinterpret_cast<T*>(d.result.data) + (d.numbers ? d.numbers[3 * k] : k) * d.result.strides[0];
    if (width == 1 && d.a.strides[1] == 1 && d.b.strides[1] == 1) {
      multiply_each(result, a, b, heads);
      continue;
    }
    for (int64_t head = 0; head < heads; ++head, a += d.a.strides[1], b += d.b.strides[1]) {
      const bool is_short = std::is_integral_v<T> || width <= DOT_STRETCH;
      result[head] = is_short ? short_dot(a, b, width) : long_dot(a, b, width);
    }
  }
  return true;
}

template <class T>
bool store_dots_of(EdgeDots d, int64_t first, int64_t last) {
  const int64_t heads = d.a.shape[1], width = d.a.shape[2];
  if constexpr (std::is_floating_point_v<T>) {  // a loop over a usual extent costs more than its body
    if (heads == 1 && width == 32) return store_dots_as<T>(d, first, last, 1, 32);
    if (heads == 1 && width == 64) return store_dots_as<T>(d, first, last, 1, 64);
    if (width == 8) return store_dots_as<T>(d, first, last, heads, 8);
    if (width == 16) return store_dots_as<T>(d, first, last, heads, 16);
    if (heads == 1) return store_dots_as<T>(d, first, last, 1, width);
  }
  return store_dots_as<T>(d, first, last, heads, width);
}

// One product for each head of each edge. False if an index is bad.
inline bool store_dots(const EdgeDots& d, int64_t first, int64_t last) {
  return (d.a.dtype == FLOAT32      ? CT_WIDEST(store_dots_of<float>)
          : d.a.dtype == FLOAT64    ? CT_WIDEST(store_dots_of<double>)
          : d.a.dtype == COMPLEX64  ? CT_WIDEST(store_dots_of<Complex64>)
          : d.a.dtype == COMPLEX128 ? CT_WIDEST(store_dots_of<Complex128>)
                                    : CT_WIDEST(store_dots_of<uint64_t>))(d, first, last);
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
