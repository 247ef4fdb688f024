// The reducers that only `aggregate` uses. reducers.h describes the protocol.
#pragma once

#include "ctensor/host/logarithm.h"
#include "ctensor/reducers.h"

namespace ct {

template <class T>
CT_INLINE double real_part(T value) { return convert<double>(value); }

template <class T>
CT_INLINE T scale(T value, double factor) {
  if constexpr (is_complex<T>) return {value.real * factor, value.imag * factor};
  else return value * factor;
}

template <class T>
CT_INLINE double squared_norm(T value) {
  if constexpr (is_complex<T>) return value.real * value.real + value.imag * value.imag;
  else return value * value;
}

// By its bits, which leaves the floating-point units free.
template <class T>
CT_INLINE bool is_inf_or_nan(T value) {
  if constexpr (is_complex<T>) return is_inf_or_nan(value.real) || is_inf_or_nan(value.imag);
  else return bit_cast<uint64_t>(value) << 1 >= bit_cast<uint64_t>(infinity()) << 1;
}

template <class T>
struct Count : InCell<int64_t, COUNTS> {
  using State = int64_t;
  using Value = T;
  static constexpr Order order = EXACT;
  static constexpr bool takes_weights = false;
  static CT_INLINE State identity() { return 0; }
  static CT_INLINE void update(State& state, Value, int64_t) { ++state; }
  static CT_INLINE void merge(State& state, const State& later) { state += later; }
  CT_WEIGHT_SCALES_VALUE
};

// Bit 0 says that a true value came, bit 1 a false one.
template <class T>
struct Truth : Reducer {
  using State = int64_t;
  using Value = T;
  static constexpr Order order = EXACT;
  static constexpr bool takes_weights = false;
  static CT_INLINE State identity() { return 0; }
  static CT_INLINE void update(State& state, Value value, int64_t) {
    state |= 2 - convert<Bool>(value).byte;
  }
  static CT_INLINE void merge(State& state, const State& later) { state |= later; }
  static CT_INLINE uint8_t finalize(State state, as::Any) { return state & 1; }
  static CT_INLINE uint8_t finalize(State state, as::All) { return state < 2; }
  static CT_INLINE int64_t finalize(State state, as::Occupied) { return state != 0; }
  CT_WEIGHT_SCALES_VALUE
};

enum Choice : int { FIRST, LAST, LOWEST, HIGHEST };

// Keeps one update and its position, which is -1 while there is none.
template <class T, Choice choice>
struct Pick : Reducer {
  struct State {
    T value;
    int64_t position;
  };
  using Value = T;
  static constexpr Order order = EXACT;
  static constexpr bool takes_weights = choice >= LOWEST;
  static constexpr bool keeps_position = true;
  static constexpr bool is_contest = choice >= LOWEST && std::is_arithmetic_v<T>;
  static CT_INLINE State identity() { return {bound<T, choice == LOWEST>(), -1}; }
  // No value loses to the identity.
  static CT_INLINE bool loses(const State& state, Value value) {
    if constexpr (is_contest) return choice == HIGHEST ? value < state.value : value > state.value;
    else return false;
  }
  static CT_INLINE void update(State& state, Value value, int64_t position) {
    if (loses(state, value)) return;
    bool wins = choice == LAST;  // asked first, since emptiness is the harder to predict
    if constexpr (choice >= LOWEST) wins = beats<choice == HIGHEST>(value, state.value);
    if (wins || state.position < 0) {
      state.value = value;
      state.position = position;
    }
  }
  static CT_INLINE void merge(State& state, const State& later) {
    if (later.position >= 0) update(state, later.value, later.position);
  }
  static CT_INLINE T finalize(const State& state, as::Value) { return state.value; }
  static CT_INLINE int64_t finalize(const State& state, as::Position) { return state.position; }
  static CT_INLINE int64_t finalize(const State& state, as::Occupied) { return state.position >= 0; }
  CT_WEIGHT_SCALES_VALUE
};

// Its weight is the count of its values, unless they came with weights. So is that of Moments.
template <class T>
struct Mean : Reducer {
  struct State {
    T sum;
    double weight;
  };
  using Value = T;
  static constexpr Order order = ROUNDED;
  static constexpr bool reports_overflow = true;
  static CT_INLINE State identity() { return {}; }
  static CT_INLINE void update(State& state, Value value, int64_t) { merge(state, {value, 1}); }
  static CT_INLINE void update(State& state, Value value, Value weight, int64_t) {
    const double factor = real_part(weight);
    if (factor != 0) merge(state, {scale(value, factor), factor});
  }
  static CT_INLINE void merge(State& state, const State& later) {
    state.sum = add(state.sum, later.sum);
    state.weight += later.weight;
  }
  static CT_INLINE T finalize(const State& state, as::Value) {
    return quotient(state.sum, state.weight);
  }
  static CT_INLINE T finalize(const State& state, as::Sum) { return state.sum; }
  static CT_INLINE int64_t finalize(const State& state, as::Count) { return int64_t(state.weight); }
};

// The mean of 64-bit integers, which a double would round. Their total is wraps * 2^64 + sum.
template <class T>
struct IntegerMean : Reducer {
  struct State {
    T sum;
    int64_t wraps;
    int64_t count;
  };
  using Value = T;
  static constexpr Order order = EXACT;
  static constexpr bool takes_weights = false;
  static CT_INLINE State identity() { return {}; }
  static CT_INLINE void update(State& state, Value value, int64_t) { merge(state, {value, 0, 1}); }
  static CT_INLINE void merge(State& state, const State& later) {
    const T sum = add(state.sum, later.sum);
    state.wraps += later.wraps + (sum < state.sum);
    if constexpr (std::is_signed_v<T>) state.wraps -= later.sum < 0;
    state.sum = sum;
    state.count += later.count;
  }
  static CT_INLINE double finalize(const State& state, as::Value) {
    return quotient(double(state.wraps) * 0x1p64 + double(state.sum), double(state.count));
  }
  static CT_INLINE T finalize(const State& state, as::Sum) { return state.sum; }
  static CT_INLINE int64_t finalize(const State& state, as::Count) { return state.count; }
  CT_WEIGHT_SCALES_VALUE
};

// Welford's update and Chan's merge: `spread` sums squared distances from the running mean, so a
// large common offset does not cancel. A negative weight sets `weight` to -inf, which stays.
template <class T>
struct Moments : Reducer {
  struct State {
    T mean;
    double spread;
    double weight;
  };
  using Value = T;
  static constexpr Order order = ROUNDED;
  static constexpr bool reports_overflow = true;
  static CT_INLINE State identity() { return {}; }
  // Returns what the spread gains.
  template <bool Weighted>
  static CT_INLINE double absorb(State& state, T mean, double weight) {
    const double before = state.weight;
    state.weight = before + weight;
    const T distance = add(mean, negate(state.mean));
    const T step = scale(distance, weight / state.weight);
    // Stepping from the lighter side would lose the heavier one's digits.
    if (Weighted && weight > before) {
      state.mean = add(mean, scale(distance, -before / state.weight));
    } else {
      state.mean = add(state.mean, step);
    }
    // Scaling before squaring keeps a huge first value (before == 0) from overflowing.
    if constexpr (is_complex<T>) return before * step.real * distance.real + before * step.imag * distance.imag;
    else return before * step * distance;
  }
  // An infinite value has no distance from the mean. The branch also keeps compilers from storing the
  // mean and the spread as one vector, which would make the next update's mean wait for this spread.
  static CT_INLINE void add_spread(State& state, double gain, Value value) {
    if (CT_UNLIKELY(is_inf_or_nan(value))) state.spread = infinity() - infinity();
    else state.spread += gain;
  }
  static CT_INLINE void update(State& state, Value value, int64_t) {
    add_spread(state, absorb<false>(state, value, 1), value);
  }
  static CT_INLINE void update(State& state, Value value, Value weight, int64_t) {
    const double factor = real_part(weight);
    if (factor == 0) return;
    add_spread(state, absorb<true>(state, value, CT_UNLIKELY(factor < 0) ? -infinity() : factor), value);
  }
  static CT_INLINE void merge(State& state, const State& later) {
    if (later.weight == 0) return;
    const double gain = absorb<true>(state, later.mean, later.weight);
    state.spread = state.spread + gain + later.spread;
  }
  static CT_INLINE bool had_negative_weight(const State& state) { return state.weight < 0; }
  static CT_INLINE double finalize(const State& state, as::Var bin) {
    const bool has_no_freedom = state.weight == 0 || state.weight < bin.ddof;
    return quotient(state.spread, has_no_freedom ? 0 : state.weight - bin.ddof);
  }
  static CT_INLINE double finalize(const State& state, as::Std bin) {
    return std::sqrt(finalize(state, as::Var{{bin.count, bin.ddof}}));
  }
  static CT_INLINE int64_t finalize(const State& state, as::Count) { return int64_t(state.weight); }
};

// The moments of 64-bit integers, taken of their exact distances from the first of them.
template <class T>
struct ShiftedMoments : Reducer {
  using Shifted = Moments<double>;
  struct State {
    Shifted::State moments;
    T origin;
  };
  using Value = T;
  static constexpr Order order = ROUNDED;
  static constexpr bool takes_weights = false;
  static CT_INLINE State identity() { return {}; }
  static CT_INLINE double distance(T from, T to) {
    // The halves subtract without overflow, and their sum rounds once.
    return double(int64_t(to >> 32) - int64_t(from >> 32)) * 0x1p32 +
           double(int64_t(to & 0xffffffff) - int64_t(from & 0xffffffff));
  }
  static CT_INLINE void update(State& state, Value value, int64_t) {
    if (state.moments.weight == 0) state.origin = value;
    state.moments.spread += Shifted::absorb<false>(state.moments, distance(state.origin, value), 1);
  }
  static CT_INLINE void merge(State& state, const State& later) {
    if (state.moments.weight == 0) state.origin = later.origin;
    Shifted::State moved = later.moments;
    moved.mean += distance(state.origin, later.origin);
    Shifted::merge(state.moments, moved);
  }
  template <class As>
  static CT_INLINE ResultOf<Shifted, As> finalize(const State& state, As result) {
    return Shifted::finalize(state.moments, result);
  }
  CT_WEIGHT_SCALES_VALUE
};

// Sums the exponentials of the distances from the largest value so far, which cannot overflow.
template <class T>
struct LogSumExp : Reducer {
  struct State {
    T sum;
    double peak;
  };
  using Value = T;
  static constexpr Order order = ROUNDED;
  static constexpr bool takes_weights = false;
  static CT_INLINE State identity() { return {T{}, -infinity()}; }
  static CT_INLINE void update(State& state, Value value, int64_t) {
    if constexpr (is_complex<T>) merge(state, {{cos(value.imag), sin(value.imag)}, value.real});
    else merge(state, {1.0, value});
  }
  static CT_INLINE void merge(State& state, const State& later) {
    // Equal peaks are a case of their own because inf - inf is NaN.
    const double rise = later.peak == state.peak ? 0 : later.peak - state.peak;
#ifdef __CUDA_ARCH__
    const double ratio = exp(-fabs(rise));
#else
    const double ratio = exp_by_table(-fabs(rise));  // the same bits on every system
#endif
    if (rise > 0) {
      state.sum = add(scale(state.sum, ratio), later.sum);
      state.peak = later.peak;
    } else {
      state.sum = add(state.sum, scale(later.sum, ratio));
    }
  }
  static CT_INLINE T finalize(const State& state, as::Value) {
    if constexpr (is_complex<T>) {
      const T sum = state.sum;
      return {log(hypot(sum.real, sum.imag)) + state.peak, atan2(sum.imag, sum.real)};
    } else {
#ifdef __CUDA_ARCH__
      return log(state.sum) + state.peak;
#else
      return log_of_total(state.sum) + state.peak;
#endif
    }
  }
  CT_WEIGHT_SCALES_VALUE
};

// A product as mantissa * 2^exponent, for parts that are merged: one part's product may leave the range
// of a double where the whole does not. Scaling is exact, so the bits are those of a plain product
// wherever that stays normal.
template <class T>
struct ScaledProd : Reducer {
  struct State {
    T mantissa;
    int64_t exponent;
  };
  using Value = T;
  static constexpr Order order = SEQUENTIAL;
  static constexpr bool takes_weights = false;
  static CT_INLINE State identity() { return {convert<T>(1), 0}; }
  static CT_INLINE double power_of_two(int64_t exponent) {
    return bit_cast<double>(uint64_t(1023 + exponent) << 52);
  }
  // Brings a finite mantissa so near to 1 that the product of two is a normal number.
  static CT_INLINE State normalized(State state) {
    double size = std::fabs(real_part(state.mantissa));
    if constexpr (is_complex<T>) size = std::fmax(size, std::fabs(state.mantissa.imag));
    const int64_t exponent = int64_t(bit_cast<uint64_t>(size) >> 52) - 1023;
    if (CT_UNLIKELY(exponent < -128 || exponent > 128) && size != 0 && exponent != 1024) {
      const int64_t shift = exponent > 1000 ? 1000 : exponent;
      return {scale(state.mantissa, power_of_two(-shift)), add(state.exponent, shift)};
    }
    return state;
  }
  static CT_INLINE void update(State& state, Value value, int64_t) { merge(state, {value, 0}); }
  static CT_INLINE void merge(State& state, const State& later) {
    const State factor = normalized(later);
    state = normalized({multiply(state.mantissa, factor.mantissa), add(state.exponent, factor.exponent)});
  }
  // Only the last of the three steps can round or overflow.
  static CT_INLINE T finalize(const State& state, as::Value) {
    const int64_t exponent = state.exponent < -1290 ? -1290 : state.exponent > 1290 ? 1290 : state.exponent;
    const double third = power_of_two(exponent / 3);
    return scale(scale(scale(state.mantissa, third), third), power_of_two(exponent - exponent / 3 * 2));
  }
  CT_WEIGHT_SCALES_VALUE
};

// Moments and both extremes in one cell, so that an update touches one cache line for all of them.
struct Summary : Reducer {
  struct State {
    Moments<double>::State moments;
    double sum;
    double lowest;
    double highest;
  };
  using Value = double;
  static constexpr Order order = ROUNDED;
  static constexpr bool takes_weights = false;
  static constexpr bool reports_overflow = true;
  static CT_INLINE State identity() { return {{}, 0, infinity(), -infinity()}; }
  static CT_INLINE void update(State& state, Value value, int64_t) {
    state.sum += value;
    state.lowest = value < state.lowest ? value : state.lowest;
    state.highest = value > state.highest ? value : state.highest;
    Moments<double>::update(state.moments, value, 0);
    // The first NaN stays in both extremes, since it loses no comparison.
    if (CT_UNLIKELY(is_inf_or_nan(value)) && is_nan(value) && !is_nan(state.lowest)) {
      state.lowest = state.highest = value;
    }
  }
  static CT_INLINE void merge(State& state, const State& later) {
    Moments<double>::merge(state.moments, later.moments);
    state.sum += later.sum;
    Extreme<double, false>::merge(state.lowest, later.lowest);
    Extreme<double, true>::merge(state.highest, later.highest);
  }
  static CT_INLINE double finalize(const State& state, as::Sum) { return state.sum; }
  static CT_INLINE double finalize(const State& state, as::Min) { return state.lowest; }
  static CT_INLINE double finalize(const State& state, as::Max) { return state.highest; }
  static CT_INLINE double finalize(const State& state, as::Mean) {
    return quotient(state.sum, state.moments.weight);
  }
  template <class As>
  static CT_INLINE ResultOf<Moments<double>, As> finalize(const State& state, As result) {
    return Moments<double>::finalize(state.moments, result);
  }
  CT_WEIGHT_SCALES_VALUE
};

}  // namespace ct
