// The reducers that only `aggregate` uses; reducers.h describes the interface.
#pragma once

#include "ctensor/host/exponential.h"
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

// An 8-byte field that follows a T and keeps the record a whole number of Ts long.
template <class Field, class T>
struct Padded {
  Field field[sizeof(T) / 8];
  CT_INLINE Field& operator*() { return field[0]; }
  CT_INLINE Field operator*() const { return field[0]; }
};

template <class Field, class T>
inline constexpr int dtype_code<Padded<Field, T>> = dtype_code<Field>;

template <class T>
struct Count {
  using State = int64_t;
  using Value = T;
  static constexpr Order order = EXACT;
  static constexpr StateField fields[] = {CT_WHOLE_STATE(count)};
  static CT_INLINE State identity() { return 0; }
  static CT_INLINE void update(State& state, Value, int64_t) { ++state; }
  static CT_INLINE void merge(State& state, const State& later) { state += later; }
  CT_WEIGHT_SCALES_VALUE
};

// Bit 0 says that a true value came, bit 1 a false one.
template <class T>
struct Truth {
  using State = int64_t;
  using Value = T;
  static constexpr Order order = EXACT;
  static constexpr StateField fields[] = {CT_WHOLE_STATE(seen)};
  static CT_INLINE State identity() { return 0; }
  static CT_INLINE void update(State& state, Value value, int64_t) {
    state |= 2 - convert<Bool>(value).byte;
  }
  static CT_INLINE void merge(State& state, const State& later) { state |= later; }
  CT_WEIGHT_SCALES_VALUE
};

enum Choice : int { FIRST, LAST, LOWEST, HIGHEST };

// Keeps one update and its position, which is -1 while there is none.
template <class T, Choice choice>
struct Pick {
  struct State {
    T value;
    Padded<int64_t, T> position;
  };
  using Value = T;
  static constexpr Order order = EXACT;
  static constexpr StateField fields[] = {CT_FIELD(value), CT_FIELD(position)};
  static CT_INLINE State identity() { return {bound<T, choice == LOWEST>(), {{-1}}}; }
  static constexpr bool is_contest = choice >= LOWEST && std::is_arithmetic_v<T>;
  // Most values lose outright, and then to every later state too. None loses to the identity.
  static CT_INLINE bool loses(const State& state, Value value) {
    if constexpr (is_contest) return choice == HIGHEST ? value < state.value : value > state.value;
    else return false;
  }
  static CT_INLINE void update(State& state, Value value, int64_t position) {
    if (loses(state, value)) return;
    bool taken = choice == LAST || *state.position < 0;
    if constexpr (choice >= LOWEST) taken = taken || beats<choice == HIGHEST>(value, state.value);
    if (taken) {
      state.value = value;
      *state.position = position;
    }
  }
  static CT_INLINE void merge(State& state, const State& later) {
    if (*later.position >= 0) update(state, later.value, *later.position);
  }
  CT_WEIGHT_SCALES_VALUE
};

template <class R>
constexpr bool keeps_position = false;

template <class T, Choice choice>
constexpr bool keeps_position<Pick<T, choice>> = true;

template <class T>
struct Mean {
  struct State {
    T sum;
    Padded<double, T> weight;
  };
  using Value = T;
  static constexpr Order order = ROUNDED;
  static constexpr StateField fields[] = {CT_FIELD(sum), CT_FIELD(weight)};
  static CT_INLINE State identity() { return {}; }
  static CT_INLINE void update(State& state, Value value, int64_t) { merge(state, {value, {{1}}}); }
  static CT_INLINE void update(State& state, Value value, Value weight, int64_t) {
    const double factor = real_part(weight);
    if (factor != 0) merge(state, {scale(value, factor), {{factor}}});
  }
  static CT_INLINE void merge(State& state, const State& later) {
    state.sum = add(state.sum, later.sum);
    *state.weight += *later.weight;
  }
};

// The mean of 64-bit integers, which a double would round. Their total is wraps * 2^64 + sum.
template <class T>
struct ExactMean {
  struct State {
    T sum;
    int64_t wraps;
    int64_t count;
  };
  using Value = T;
  static constexpr Order order = EXACT;
  static constexpr StateField fields[] = {CT_FIELD(sum), CT_FIELD(wraps), CT_FIELD(count)};
  static CT_INLINE State identity() { return {}; }
  static CT_INLINE void update(State& state, Value value, int64_t) { merge(state, {value, 0, 1}); }
  static CT_INLINE void merge(State& state, const State& later) {
    const T sum = add(state.sum, later.sum);
    state.wraps += later.wraps + (sum < state.sum);
    if constexpr (std::is_signed_v<T>) state.wraps -= later.sum < 0;
    state.sum = sum;
    state.count += later.count;
  }
  CT_WEIGHT_SCALES_VALUE
};

// Welford's update and Chan's merge: `spread` sums squared distances from the running mean, so a
// large common offset does not cancel. A negative weight sets `weight` to -inf, which stays.
template <class T>
struct Moments {
  struct State {
    T mean;
    double spread;
    double weight;
  };
  using Value = T;
  static constexpr Order order = ROUNDED;
  static constexpr StateField fields[] = {CT_FIELD(mean), CT_FIELD(spread), CT_FIELD(weight)};
  static CT_INLINE State identity() { return {}; }
  template <bool Weighted>
  static CT_INLINE void absorb(State& state, T mean, double weight) {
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
    if constexpr (is_complex<T>) {
      state.spread += before * step.real * distance.real + before * step.imag * distance.imag;
    } else {
      state.spread += before * step * distance;
    }
  }
  // An infinite value has no distance from the mean.
  static CT_INLINE void spoil_unless_finite(State& state, Value value) {
    if (CT_UNLIKELY(is_nan(scale(value, 0)))) state.spread = infinity() - infinity();
  }
  static CT_INLINE void update(State& state, Value value, int64_t) {
    absorb<false>(state, value, 1);
    spoil_unless_finite(state, value);
  }
  static CT_INLINE void update(State& state, Value value, Value weight, int64_t) {
    const double factor = real_part(weight);
    if (factor == 0) return;
    absorb<true>(state, value, CT_UNLIKELY(factor < 0) ? -infinity() : factor);
    spoil_unless_finite(state, value);
  }
  static CT_INLINE void merge(State& state, const State& later) {
    if (later.weight == 0) return;
    absorb<true>(state, later.mean, later.weight);
    state.spread += later.spread;
  }
};

// The moments of 64-bit integers, taken of their exact distances from the first of them.
template <class T>
struct ShiftedMoments {
  using Shifted = Moments<double>;
  struct State {
    Shifted::State moments;
    T origin;
  };
  using Value = T;
  static constexpr Order order = ROUNDED;
  static constexpr StateField fields[] = {CT_FIELD_AT(spread, moments.spread),
                                          CT_FIELD_AT(weight, moments.weight)};
  static CT_INLINE State identity() { return {}; }
  static CT_INLINE double distance(T from, T to) {
    // The halves subtract without overflow, and their sum rounds once.
    return double(int64_t(to >> 32) - int64_t(from >> 32)) * 0x1p32 +
           double(int64_t(to & 0xffffffff) - int64_t(from & 0xffffffff));
  }
  static CT_INLINE void update(State& state, Value value, int64_t) {
    if (state.moments.weight == 0) state.origin = value;
    Shifted::absorb<false>(state.moments, distance(state.origin, value), 1);
  }
  static CT_INLINE void merge(State& state, const State& later) {
    if (state.moments.weight == 0) state.origin = later.origin;
    Shifted::State moved = later.moments;
    moved.mean += distance(state.origin, later.origin);
    Shifted::merge(state.moments, moved);
  }
  CT_WEIGHT_SCALES_VALUE
};

// The result is peak + log(sum).
template <class T>
struct LogSumExp {
  struct State {
    T sum;
    Padded<double, T> peak;
  };
  using Value = T;
  static constexpr Order order = ROUNDED;
  static constexpr StateField fields[] = {CT_FIELD(sum), CT_FIELD(peak)};
  static CT_INLINE State identity() { return {T{}, {{-infinity()}}}; }
  static CT_INLINE void update(State& state, Value value, int64_t) {
    if constexpr (is_complex<T>) merge(state, {{cos(value.imag), sin(value.imag)}, {{value.real}}});
    else merge(state, {1.0, {{value}}});
  }
  static CT_INLINE void merge(State& state, const State& later) {
    // Equal peaks are a case of their own because inf - inf is NaN.
    const double rise = *later.peak == *state.peak ? 0 : *later.peak - *state.peak;
#ifdef __CUDA_ARCH__
    const double ratio = exp(-fabs(rise));
#else
    const double ratio = exp_by_table(-fabs(rise));  // the same bits on every system
#endif
    if (rise > 0) {
      state.sum = add(scale(state.sum, ratio), later.sum);
      *state.peak = *later.peak;
    } else {
      state.sum = add(state.sum, scale(later.sum, ratio));
    }
  }
  CT_WEIGHT_SCALES_VALUE
};

// Moments and both extremes in one cell, so that an update touches one cache line for all of them.
struct Summary {
  struct State {
    Moments<double>::State moments;
    double sum;
    double lowest;
    double highest;
  };
  using Value = double;
  static constexpr Order order = ROUNDED;
  static constexpr StateField fields[] = {
      CT_FIELD_AT(mean, moments.mean), CT_FIELD_AT(spread, moments.spread),
      CT_FIELD_AT(weight, moments.weight), CT_FIELD(sum), CT_FIELD(lowest), CT_FIELD(highest)};
  static CT_INLINE State identity() { return {{}, 0, infinity(), -infinity()}; }
  static CT_INLINE void update(State& state, Value value, int64_t position) {
    Moments<double>::update(state.moments, value, position);
    state.sum += value;
    // As Extreme does, with one test for both: a NaN that is held loses no comparison.
    const double lowest = state.lowest, highest = state.highest;
    state.lowest = value < lowest ? value : lowest;
    state.highest = value > highest ? value : highest;
    if (CT_UNLIKELY(is_nan(value)) && !is_nan(lowest)) state.lowest = state.highest = value;
  }
  static CT_INLINE void merge(State& state, const State& later) {
    Moments<double>::merge(state.moments, later.moments);
    state.sum += later.sum;
    Extreme<double, false>::merge(state.lowest, later.lowest);
    Extreme<double, true>::merge(state.highest, later.highest);
  }
  CT_WEIGHT_SCALES_VALUE
};

// The CPU's vector update loads these as three pairs of doubles.
static_assert(offsetof(Summary::State, moments.mean) == 0 &&
              offsetof(Summary::State, moments.spread) == 8);
static_assert(offsetof(Summary::State, moments.weight) == 16 && offsetof(Summary::State, sum) == 24);
static_assert(offsetof(Summary::State, lowest) == 32 && offsetof(Summary::State, highest) == 40);

}  // namespace ct
