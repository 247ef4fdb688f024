// The reducers of `summation="exact"`, which only the CPU runs. reducers.h describes the protocol.
//
// A sum is kept unrounded, as pairs of doubles. A term is added to a pair without error (Knuth's
// TwoSum) while the pair spans about 106 bits or fewer. Whatever does not fit goes to integer
// digits in a Spill (host/spill.h), to which the state links. So these reducers take a Spill in
// place of a position, and a copy of a state shares memory with the original. Results follow from
// the true sums alone, never from how they are held.
#pragma once

#include "ctensor/access.h"
#include "ctensor/statistics.h"

#if (defined(__SSE2__) || defined(_M_X64)) && !defined(__CUDACC__)
#include <emmintrin.h>
#define CT_HAS_SSE2
#endif

namespace ct::exact {

// The number high + low.
struct Pair {
  double high, low;
};

// Below this, a few additions cannot overflow.
constexpr double LARGE = 0x1p900;

inline bool is_finite(double x) { return std::fabs(x) < infinity(); }

inline Pair two_sum(double a, double b) {
  const double sum = a + b, taken = sum - a;
  return {sum, (a - (sum - taken)) + (b - taken)};
}

// Dekker's product, which is exact far from overflow and underflow.
inline Pair two_product(double a, double b) {
  const auto halves = [](double x) {
    const double raised = x * (0x1p27 + 1), high = raised - (raised - x);
    return Pair{high, x - high};
  };
  const Pair x = halves(a), y = halves(b);
  const double product = a * b;
  return {product, x.high * y.high - product + x.high * y.low + x.low * y.high + x.low * y.low};
}

// False, with no change, if the pair would lose a bit or anything is not finite.
inline bool try_add(double& high, double& low, double term) {
  const Pair sum = two_sum(high, term);
  const double rest = low + sum.low;
  // Subtracting the larger operand is exact, so both differences are right only if `rest` is.
  if (CT_UNLIKELY((rest - low != sum.low) | (rest - sum.low != low))) return false;
  high = sum.high;
  low = rest;
  return true;
}

// `try_add` for two distinct pairs, in about the time of one. Both change, or neither.
inline bool try_add_both(Pair& first, Pair& second, double first_term, double second_term) {
#ifdef CT_HAS_SSE2
  const __m128d a = _mm_loadu_pd(&first.high), b = _mm_loadu_pd(&second.high);
  const __m128d high = _mm_unpacklo_pd(a, b), low = _mm_unpackhi_pd(a, b);
  const __m128d term = _mm_set_pd(second_term, first_term);
  const __m128d sum = _mm_add_pd(high, term), taken = _mm_sub_pd(sum, high);
  const __m128d error = _mm_add_pd(_mm_sub_pd(high, _mm_sub_pd(sum, taken)), _mm_sub_pd(term, taken));
  const __m128d rest = _mm_add_pd(low, error);
  const __m128d lost = _mm_or_pd(_mm_cmpneq_pd(_mm_sub_pd(rest, low), error),
                                 _mm_cmpneq_pd(_mm_sub_pd(rest, error), low));
  if (CT_UNLIKELY(_mm_movemask_pd(lost))) return false;
  _mm_storeu_pd(&first.high, _mm_unpacklo_pd(sum, rest));
  _mm_storeu_pd(&second.high, _mm_unpackhi_pd(sum, rest));
#else
  Pair a = first, b = second;
  if (!try_add(a.high, a.low, first_term) || !try_add(b.high, b.low, second_term)) return false;
  first = a;
  second = b;
#endif
  return true;
}

// Returns what did not fit. The pair stays finite, but the processor's overflow flag may be set.
inline double add_to_pair(double& high, double& low, double term) {
  if (try_add(high, low, term)) return 0;
  if (!(std::fabs(high) + std::fabs(low) + std::fabs(term) < LARGE)) return term;
  const Pair sum = two_sum(high, term), rest = two_sum(low, sum.low), both = two_sum(sum.high, rest.high);
  high = both.high;
  low = both.low;
  return try_add(high, low, rest.low) ? 0 : rest.low;
}

struct Window;  // host/spill.h

// One sum within a state: its pairs, and then its link. A pair's `high` records an infinity or NaN.
struct Total {
  Pair* pairs;
  int count;

  Window*& link() const { return *reinterpret_cast<Window**>(pairs + count); }
};

// host/spill.h and host/exact_results.h define these.
inline void add_slowly(Total total, int pair, double term, Spill* spill);
inline void add_extreme_moments(Total sum, Total squares, double value, double weight,
                                Spill* spill);
inline void add_compact_slowly(Pair& state, double term, Spill* spill);
inline void note_overflow(Spill* spill);
inline double rounded_sum(Total sum, bool odd);
inline double rounded_mean(Total sum, Total weight);
inline double rounded_variance(Total weight, Total real, Total imag, Total squares,
                               double ddof, bool root);

// A template, so that only code which calls it needs those definitions.
template <class Arena>
void add_term(Total total, int pair, double term, Arena* spill) {
  Pair& held = total.pairs[pair];
  if (!try_add(held.high, held.low, term)) add_slowly(total, pair, term, spill);
}

// A value times its weight, rounded.
template <class V, class Arena>
V weighted_term(V value, V weight, Arena* spill) {
  const auto finite = [](V number) { return !is_nan(add(number, negate(number))); };
  const V term = weigh(value, weight);
  if (CT_UNLIKELY(!finite(term)) && finite(value) && finite(weight)) note_overflow(spill);
  return term;
}

enum Part : int { REAL_PART, IMAG_PART, WEIGHT_PART, SQUARES_PART, PART_COUNT };

// A state is the count of its values, and then each sum that has any pairs. It starts as zero bits.
struct Layout {
  int pairs[PART_COUNT];

  constexpr int words_before(int part) const {
    int words = 1;
    for (int k = 0; k < part; ++k) words += pairs[k] ? 2 * pairs[k] + 1 : 0;
    return words;
  }
  Total total(const void* state, int part) const {
    const auto words = static_cast<int64_t*>(const_cast<void*>(state));
    return {reinterpret_cast<Pair*>(words + words_before(part)), pairs[part]};
  }
};

// A 64-bit integer, as two doubles. The second is 0 unless it is needed.
template <class Integer>
Pair split_integer(Integer value) {
  const bool fits = uint64_t(value) + (std::is_signed_v<Integer> ? uint64_t{1} << 52 : 0) < uint64_t{1} << 53;
  const Integer low = fits ? 0 : value & 0x7ff;
  return {double(value - low), double(low)};
}

// T is the type of the sum. Terms of unlike size get a pair each, so that ordinary data rarely spill.
template <class T, class V, int SumPairs, int WeightPairs, int SquarePairs>
struct ExactReducer : Reducer {
  static constexpr Layout layout = {{SumPairs, is_complex<T> ? SumPairs : 0, WeightPairs, SquarePairs}};
  struct State {
    int64_t count;
    int64_t words[layout.words_before(PART_COUNT) - 1];
  };
  using Value = V;
  static constexpr Order order = EXACT;
  static constexpr bool spills = true;
  static constexpr bool takes_weights = !std::is_integral_v<V>;
  static State identity() { return {}; }
  static Total part(const State& state, int which) { return layout.total(&state, which); }

  static void add_value(State& state, Value value, Spill* spill) {
    if constexpr (std::is_integral_v<V>) {
      const Pair both = split_integer(value);
      add_term(part(state, REAL_PART), 0, both.high, spill);
      if (both.low != 0) add_term(part(state, REAL_PART), 0, both.low, spill);
    } else if constexpr (is_complex<V>) {
      const Total real = part(state, REAL_PART), imag = part(state, IMAG_PART);
      if (try_add_both(*real.pairs, *imag.pairs, value.real, value.imag)) return;
      add_slowly(real, 0, value.real, spill);
      add_slowly(imag, 0, value.imag, spill);
    } else {
      add_term(part(state, REAL_PART), 0, value, spill);
    }
  }

  // The count stands for the weight if there is none. `room` then holds it, as a sum with no link.
  static Total weight_of(const State& state, Pair (&room)[2]) {
    room[0] = {double(state.count), 0};
    room[1] = {};
    return WeightPairs ? part(state, WEIGHT_PART) : Total{room, 1};
  }

  template <class Finish>
  static T by_parts(const State& state, Finish finish) {
    if constexpr (is_complex<T>) return {finish(part(state, REAL_PART)), finish(part(state, IMAG_PART))};
    else return finish(part(state, REAL_PART));
  }
  static T finalize(const State& state, as::Sum) {
    return by_parts(state, [](Total sum) { return rounded_sum(sum, false); });
  }
  static T finalize(const State& state, as::Odd) {
    return by_parts(state, [](Total sum) { return rounded_sum(sum, true); });
  }
  static T finalize(const State& state, as::Mean) {
    Pair room[2];
    const Total weight = weight_of(state, room);
    return by_parts(state, [=](Total sum) { return rounded_mean(sum, weight); });
  }
  static int64_t finalize(const State& state, as::Count) { return state.count; }
  static int64_t finalize(const State& state, as::Occupied) { return state.count != 0; }
};

// A weight scales the value, and the product is rounded. With `KeepsWeight`, it serves a weighted mean.
template <class T, class V = T, bool KeepsWeight = false>
struct Sum : ExactReducer<T, V, 1, KeepsWeight, 0> {
  using Base = ExactReducer<T, V, 1, KeepsWeight, 0>;
  using State = typename Base::State;

  static void update(State& state, V value, Spill* spill) {
    ++state.count;
    Base::add_value(state, value, spill);
    if constexpr (KeepsWeight) add_term(Base::part(state, WEIGHT_PART), 0, 1, spill);
  }
  static void update(State& state, V value, V weight, Spill* spill) {
    ++state.count;
    if constexpr (KeepsWeight) {
      if (convert<double>(weight) == 0) return;
      add_term(Base::part(state, WEIGHT_PART), 0, convert<double>(weight), spill);
    }
    Base::add_value(state, weighted_term(value, weight, spill), spill);
  }
};

// A sum in half the space, and so up to twice as fast in a large table, for states that end with
// their call. One that spills moves into the Spill, and leaves a NaN and its address. An update
// never leaves `low` at -0.0, which therefore means that none came.
template <class V>
struct CompactSum : Reducer {
  static constexpr Layout layout = {};
  using State = Pair;
  using Value = V;
  static constexpr Order order = EXACT;
  static constexpr bool spills = true;
  static State identity() { return {0.0, -0.0}; }
  static bool is_empty(const State& state) { return bit_cast<uint64_t>(state.low) == uint64_t{1} << 63; }

  // Where it has moved to, or null.
  static Pair* moved(const State& state) {
    return is_nan(state.high) ? reinterpret_cast<Pair*>(uintptr_t(bit_cast<uint64_t>(std::fabs(state.low)))) : nullptr;
  }
  static void update(State& state, V value, Spill* spill) {
    if (!try_add(state.high, state.low, value)) add_compact_slowly(state, value, spill);
  }
  static void update(State& state, V value, V weight, Spill* spill) {
    update(state, weighted_term(value, weight, spill), spill);
  }

  static V rounded(const State& state, bool odd) {
    Pair room[2] = {state, {}};
    return rounded_sum({moved(state) ? moved(state) : room, 1}, odd);
  }
  static V finalize(const State& state, as::Sum) { return rounded(state, false); }
  static V finalize(const State& state, as::Odd) { return rounded(state, true); }
  static int64_t finalize(const State& state, as::Occupied) { return !is_empty(state); }
};

// Sums w, w * x and w * x * x with no product rounded, so the variance may cancel to any depth. A
// negative weight sets the sum of the weights to -inf, which stays.
template <class T, class V = T, bool Weighted = false>
struct Moments : ExactReducer<T, V, 1 + Weighted, Weighted, 2 + 2 * Weighted> {
  using Base = ExactReducer<T, V, 1 + Weighted, Weighted, 2 + 2 * Weighted>;
  using State = typename Base::State;
  using Base::finalize;
  using Base::part;
  static constexpr bool takes_weights = Weighted;

  // Whether products of three such numbers are far from overflow and underflow.
  static bool is_moderate(double x) { return (std::fabs(x) > 0x1p-280 && std::fabs(x) < 0x1p280) || x == 0; }

  static void add_pair(Total total, int first, Pair terms, Spill* spill) {
    if (try_add_both(total.pairs[first], total.pairs[first + 1], terms.high, terms.low)) return;
    add_slowly(total, first, terms.high, spill);
    add_slowly(total, first + 1, terms.low, spill);
  }
  static void add_part(State& state, int which, double value, double weight, Spill* spill) {
    const Total sum = part(state, which), squares = part(state, SQUARES_PART);
    if (CT_UNLIKELY(!is_moderate(value) || (Weighted && !is_moderate(weight)))) {
      add_extreme_moments(sum, squares, value, weight, spill);
    } else if constexpr (Weighted) {
      const Pair weighed = two_product(value, weight);
      add_pair(sum, 0, weighed, spill);
      add_pair(squares, 0, two_product(weighed.high, value), spill);
      add_pair(squares, 2, two_product(weighed.low, value), spill);
    } else {
      add_term(sum, 0, value, spill);
      add_pair(squares, 0, two_product(value, value), spill);
    }
  }
  static void add_moments(State& state, V value, double weight, Spill* spill) {
    if constexpr (std::is_integral_v<V>) {
      const auto [high, low] = split_integer(value);
      add_part(state, REAL_PART, high, 1, spill);
      if (low == 0) return;
      add_term(part(state, REAL_PART), 0, low, spill);
      const Pair cross = two_product(2 * high, low);
      add_term(part(state, SQUARES_PART), 1, cross.high, spill);
      add_term(part(state, SQUARES_PART), 1, cross.low + low * low, spill);
    } else if constexpr (is_complex<V>) {
      add_part(state, REAL_PART, value.real, weight, spill);
      add_part(state, IMAG_PART, value.imag, weight, spill);
    } else {
      add_part(state, REAL_PART, value, weight, spill);
    }
  }
  static void update(State& state, V value, Spill* spill) {
    ++state.count;
    if constexpr (Weighted) add_term(part(state, WEIGHT_PART), 0, 1, spill);
    add_moments(state, value, 1, spill);
  }
  static void update(State& state, V value, V weight, Spill* spill) {
    const double factor = convert<double>(weight);
    ++state.count;
    if (factor == 0) return;
    // An infinite or NaN weight spoils the other sums, and must not hide a negative one here.
    add_term(part(state, WEIGHT_PART), 0, factor < 0 ? -infinity() : is_finite(factor) ? factor : 1, spill);
    add_moments(state, value, factor, spill);
  }

  static bool had_negative_weight(const State& state) {
    return Weighted && part(state, WEIGHT_PART).pairs->high == -infinity();
  }
  static double variance(const State& state, double ddof, bool root) {
    Pair room[2];
    return rounded_variance(Base::weight_of(state, room), part(state, REAL_PART), part(state, IMAG_PART),
                            part(state, SQUARES_PART), ddof, root);
  }
  static double finalize(const State& state, as::Var bin) { return variance(state, bin.ddof, false); }
  static double finalize(const State& state, as::Std bin) { return variance(state, bin.ddof, true); }
};

}  // namespace ct::exact
