// The reducer protocol, and the reducers whose state is the target's own cell. The CPU and the GPU
// share them. statistics.h has the others, and reducer_list.h names every one that is compiled.
//
// A reducer derives from Reducer, and has a Value (one update), a State (one cell) and:
//   order                                    what splitting the updates and merging the parts does
//   identity()                               the state before any update
//   update(state, value, position)           `position` is the update's number
//   update(state, value, weight, position)
//   merge(state, later)                      `later` holds updates that all come after state's
//   finalize(state, as::Value)               its result; further overloads give further results
//
// Unless it is `in_cell`, a scatter into an existing target gives each state the cell's value as its
// first update, and writes back its as::Value.
#pragma once

#include "ctensor/number.h"

namespace ct {

enum Order : int {
  EXACT,       // the same bits as one loop
  ROUNDED,     // equal within rounding, so not under `serial`
  SEQUENTIAL,  // never split
};

// What an update does to a state that is a plain number, for kernels with a vector or atomic form.
enum Action : int { OTHER, ASSIGNS, ADDS, MULTIPLIES, KEEPS_LOWEST, KEEPS_HIGHEST, COUNTS, SKIPS_NAN };

// The space that kernels keep for one state on the GPU.
constexpr int MAX_STATE_BYTES = 64;

// The traits, with their defaults. Kernels test these, and never which reducer they have.
struct Reducer {
  static constexpr bool in_cell = false;  // the state is a plain number, and is its own result
  static constexpr Action action = OTHER;
  static constexpr bool takes_weights = true;     // if not, kernels need no weighted loop for it
  static constexpr bool keeps_position = false;   // in an int64_t that ends the state; -1 for none
  static constexpr bool reports_overflow = false;  // an overflow on the way shows in the result
  static constexpr bool spills = false;  // its states may own memory in a Spill; see host/exact.h
  // Most updates change nothing, and `loses` finds those cheaply. It must hold for later states too.
  static constexpr bool is_contest = false;
  template <class State, class Value>
  static CT_INLINE bool loses(const State&, Value) { return false; }
  template <class State>
  static CT_INLINE bool had_negative_weight(const State&) { return false; }
};

// The results that a reducer may offer. An op of `aggregate` takes the one with its own name, or else
// Value. Count is the number of values; Occupied only tells whether there were any. Odd is
// the sum rounded to odd, which a narrower dtype can round again as if for the first time.
#define CT_RESULTS(X)                                                                  \
  X(Value) X(Sum) X(Mean) X(Var) X(Std) X(Min) X(Max) X(Any) X(All) X(Position) X(Count) \
  X(Occupied) X(Odd)

namespace as {

// What `finalize` knows beside the state.
struct Bin {
  int64_t count;  // of the bin's values; set only for a Mean of a reducer that does not count them
  double ddof;
};

#define CT_TAG(name) struct name : Bin {};
CT_RESULTS(CT_TAG)
#undef CT_TAG

}  // namespace as

template <class R, class As>
using ResultOf = decltype(R::finalize(R::identity(), As{}));

template <class R, class As, class = void>
constexpr bool offers = false;
template <class R, class As>
constexpr bool offers<R, As, std::void_t<ResultOf<R, As>>> = true;

// Supplies the weighted update of reducers for which a weight scales the value.
#define CT_WEIGHT_SCALES_VALUE                                                              \
  static CT_INLINE void update(State& state, Value value, Value weight, int64_t position) { \
    update(state, weigh(value, weight), position);                                          \
  }

// Which of two NaNs survives a sum differs from loop to loop, so only one is ever given out.
CT_INLINE double quotient(double total, double divisor) {
  return (is_nan(total) ? double(NAN) : total + 0.0) / divisor;
}

// As NumPy divides by a complex number with no imaginary part.
CT_INLINE Complex<double> quotient(Complex<double> total, double divisor) {
  if (divisor == 0) return {total.real / divisor, total.imag / divisor};
  const double zero = 0 / divisor, factor = 1 / divisor;
  return {(total.real + total.imag * zero) * factor, (total.imag - total.real * zero) * factor};
}

template <class T, Action what>
struct InCell : Reducer {
  static constexpr bool in_cell = true;
  static constexpr Action action = what;
  static CT_INLINE T finalize(T state, as::Value) { return state; }
};

template <class T>
struct Set : InCell<T, ASSIGNS> {
  using State = T;
  using Value = T;
  static constexpr Order order = SEQUENTIAL;  // no state can say "not written"
  static CT_INLINE State identity() { return {}; }
  static CT_INLINE void update(State& state, Value value, int64_t) { state = value; }
  static CT_INLINE void merge(State& state, const State& later) { state = later; }
  CT_WEIGHT_SCALES_VALUE
};

// A Value wider than the State computes each step in the Value's type and rounds, as np.add.at.
template <class S, class V = S>
struct Sum : InCell<S, std::is_same_v<S, V> ? ADDS : OTHER> {
  using State = S;
  using Value = V;
  static constexpr Order order =
      !std::is_same_v<S, V> ? SEQUENTIAL : std::is_integral_v<S> ? EXACT : ROUNDED;
  static constexpr bool reports_overflow = true;
  // -0.0, since adding 0.0 would turn an untouched -0.0 into 0.0.
  static CT_INLINE State identity() { return convert<S>(negate(V{})); }
  static CT_INLINE void update(State& state, Value value, int64_t) {
    state = convert<S>(add(convert<V>(state), value));
  }
  static CT_INLINE void merge(State& state, const State& later) {
    update(state, convert<V>(later), 0);
  }
  static CT_INLINE S finalize(State state, as::Value) { return state; }
  static CT_INLINE S finalize(State state, as::Sum) { return add(state, S{}); }  // never -0.0
  static CT_INLINE auto finalize(State state, as::Mean bin) {
    using Wide = std::conditional_t<is_complex<S>, Complex<double>, double>;
    return quotient(convert<Wide>(state), double(bin.count));
  }
  CT_WEIGHT_SCALES_VALUE
};

template <class S, class V = S>
struct Prod : InCell<S, std::is_same_v<S, V> ? MULTIPLIES : OTHER> {
  using State = S;
  using Value = V;
  // A partial product can overflow where the running one would not, and 0 * inf is NaN.
  static constexpr Order order = std::is_integral_v<S> ? EXACT : SEQUENTIAL;
  static constexpr bool reports_overflow = true;
  static CT_INLINE State identity() { return convert<S>(1); }
  static CT_INLINE void update(State& state, Value value, int64_t) {
    state = convert<S>(multiply(convert<V>(state), value));
  }
  static CT_INLINE void merge(State& state, const State& later) {
    update(state, convert<V>(later), 0);
  }
  CT_WEIGHT_SCALES_VALUE
};

// Whether `value` replaces `held`: the earlier of equals stays, and so does the first NaN.
template <bool Highest, class T>
CT_INLINE bool beats(T value, T held) {
  return !(Highest ? less_equal(value, held) : less_equal(held, value)) && !is_nan(held);
}

// Every number can be an extreme, so this state cannot tell that it is empty. A Pick can.
template <class T, bool Highest>
struct Extreme : InCell<T, Highest ? KEEPS_HIGHEST : KEEPS_LOWEST> {
  using State = T;
  using Value = T;
  static constexpr Order order = EXACT;
  static CT_INLINE State identity() { return bound<T, !Highest>(); }
  static CT_INLINE void update(State& state, Value value, int64_t) {
    if constexpr (std::is_floating_point_v<T>) {
      // This form compiles to one min or max instruction and a branch that is never taken.
      const T held = state;
      if (CT_UNLIKELY(is_nan(value))) state = is_nan(held) ? held : value;
      else state = (Highest ? value > held : value < held) ? value : held;
    } else {
      state = beats<Highest>(value, state) ? value : state;
    }
  }
  static CT_INLINE void merge(State& state, const State& later) { update(state, later, 0); }
  CT_WEIGHT_SCALES_VALUE
};

template <class T, bool Any>
struct Bitwise : InCell<T, OTHER> {
  using State = T;
  using Value = T;
  static constexpr Order order = EXACT;
  static CT_INLINE State identity() { return bound<T, !Any>(); }
  static CT_INLINE void update(State& state, Value value, int64_t) {
    state = Any ? state | value : state & value;
  }
  static CT_INLINE void merge(State& state, const State& later) { update(state, later, 0); }
  CT_WEIGHT_SCALES_VALUE
};

}  // namespace ct
