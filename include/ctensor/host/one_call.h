// Reducers that the CPU runs in place of slower ones. Their own forms of state never outlive a call.
#pragma once

#include "ctensor/statistics.h"

namespace ct {

// Two doubles for one instruction. Left to itself, GCC pairs the wrong ones, or branches.
#if defined(__GNUC__) && !defined(__CUDACC__)
typedef double Pair __attribute__((vector_size(16), aligned(8)));
CT_INLINE Pair lesser(Pair held, Pair next) { return next < held ? next : held; }
CT_INLINE Pair zero_for_nan(double x, Pair terms) { return Pair{x, x} == Pair{x, x} ? terms : Pair{}; }
#else
struct Pair {
  double a, b;
  CT_INLINE double operator[](int j) const { return j ? b : a; }
  CT_INLINE Pair operator+(Pair other) const { return {a + other.a, b + other.b}; }
  CT_INLINE Pair operator-(Pair other) const { return {a - other.a, b - other.b}; }
  CT_INLINE Pair operator*(Pair other) const { return {a * other.a, b * other.b}; }
};
CT_INLINE Pair lesser(Pair p, Pair q) { return {q.a < p.a ? q.a : p.a, q.b < p.b ? q.b : p.b}; }
CT_INLINE Pair zero_for_nan(double x, Pair terms) { return x == x ? terms : Pair{}; }
#endif

// An Extreme of doubles that can tell that it is empty, in half the space of a Pick. Where its result
// is the very infinity that it starts from, it holds the NaN `REACHED` instead.
template <bool Highest>
struct MarkedExtreme : Reducer {
  using State = double;
  using Value = double;
  static constexpr Order order = EXACT;
  static constexpr bool takes_weights = false;
  static constexpr uint64_t REACHED = ~uint64_t{0} - 1;
  static CT_INLINE State identity() { return bound<double, !Highest>(); }
  static CT_INLINE bool is_reached(State state) { return bit_cast<uint64_t>(state) == REACHED; }
  static CT_INLINE bool exceeds(double a, double b) { return Highest ? a > b : a < b; }
  static CT_INLINE void update(State& state, Value value, int64_t) {
    if (CT_UNLIKELY(!exceeds(value, identity())) || CT_UNLIKELY(is_reached(state))) {
      double held = finalize(state, as::Value{});
      Extreme<double, Highest>::update(held, is_reached(value) ? double(NAN) : value, 0);
      state = held == identity() ? bit_cast<double>(REACHED) : held;
    } else {
      state = exceeds(value, state) ? value : state;
    }
  }
  static CT_INLINE void merge(State& state, const State& later) {
    if (later != identity()) update(state, finalize(later, as::Value{}), 0);
  }
  static CT_INLINE double finalize(State state, as::Value) { return is_reached(state) ? identity() : state; }
  static CT_INLINE int64_t finalize(State state, as::Occupied) { return state != identity(); }
};

// An Extreme of floats that passes over NaN by itself, and is NaN while it is empty.
template <class T, bool Highest>
struct NanExtreme : Extreme<T, Highest> {
  using Extreme<T, Highest>::finalize;
  static constexpr Action action = SKIPS_NAN;
  static constexpr bool takes_weights = false, highest = Highest;
  static CT_INLINE T identity() { return T(NAN); }
  static CT_INLINE T further(T held, T value) { return (Highest ? value > held : value < held) ? value : held; }
  static CT_INLINE void update(T& state, T value, int64_t) {
    // A mask vectorises, where a branch would be mispredicted once for each cell.
    using Bits = std::conditional_t<sizeof(T) == 8, uint64_t, uint32_t>;
    const Bits best = bit_cast<Bits>(further(state, value)), empty = Bits{0} - is_nan(state);
    state = bit_cast<T>(Bits(best ^ ((best ^ bit_cast<Bits>(value)) & empty)));
  }
  static CT_INLINE void merge(T& state, const T& later) { update(state, later, 0); }
  static CT_INLINE int64_t finalize(T state, as::Occupied) { return !is_nan(state); }
};

// Both extremes of doubles, which cross while there is no value.
struct Range : Reducer {
  struct State {
    Pair ends;  // the lowest, and the highest negated
  };
  using Value = double;
  static constexpr Order order = EXACT;
  static constexpr bool takes_weights = false;
  static CT_INLINE State identity() { return {Pair{infinity(), infinity()}}; }
  static CT_INLINE void update(State& state, Value value, int64_t) { merge(state, {Pair{value, -value}}); }
  static CT_INLINE void merge(State& state, const State& later) {
    if (CT_UNLIKELY(is_nan(later.ends[0])) && !is_nan(state.ends[0])) state = later;
    else state.ends = lesser(state.ends, later.ends);
  }
  static CT_INLINE double finalize(const State& state, as::Min) { return state.ends[0]; }
  static CT_INLINE double finalize(const State& state, as::Max) { return -state.ends[1]; }
  static CT_INLINE int64_t finalize(const State& state, as::Occupied) { return !(state.ends[0] > -state.ends[1]); }
};

// A Summary that seldom divides: it sums the distances from a centre, and their squares. The centre starts
// at the first value, and moves to the mean after FIRST values and at each multiple of PERIOD. So the squares
// sum to at most 16 times the spread at first, and twice the spread later. They can overflow where the spread
// would not, and the caller must then use a Summary.
struct CentredSummary : Summary {
  static constexpr int64_t FIRST = 16, PERIOD = 256;
  struct State {
    Pair sums;            // of the distances, and of the values
    Pair ends;            // as in a Range
    double squares;       // NaN if a value was
    double centre;        // always finite
    int64_t room, limit;  // the centre moves after `room` more values, when the count is `limit`
  };
  static CT_INLINE State identity() { return {Pair{}, Range::identity().ends, 0, 0, 0, 0}; }
  static CT_INLINE void recentre(State& state, int64_t count) {
    if (count == 0 || !(state.squares < infinity())) return;
    const double step = state.sums[0] / double(count);
    state.centre += step;
    state.squares -= step * state.sums[0];
    state.sums = Pair{0, state.sums[1]};
  }
  static CT_INLINE Moments<double>::State moments(State state) {
    const int64_t count = state.limit - state.room;
    recentre(state, count);
    return {state.centre, state.squares < 0 ? 0 : state.squares, double(count)};  // negative only by underflow
  }
  static CT_INLINE double finite_or_zero(double centre) { return is_inf_or_nan(centre) ? 0 : centre; }
  static CT_INLINE void update(State& state, Value value, int64_t) {
    if (CT_UNLIKELY(--state.room < 0)) {
      if (state.limit == 0) state.centre = finite_or_zero(value);
      recentre(state, state.limit);
      const int64_t more = state.limit == 0 ? FIRST : state.limit == FIRST ? PERIOD - FIRST : PERIOD;
      state.room += more;
      state.limit += more;
#if defined(__GNUC__)
      asm volatile("" ::: "memory");  // or GCC loads each field ahead of the branch, which is slower
#endif
    }
    const Pair twice = {value, value}, terms = twice - Pair{state.centre, 0};
    state.sums = state.sums + terms;
    state.squares += terms[0] * terms[0];
    state.ends = lesser(state.ends, twice * Pair{1, -1});
  }
  static CT_INLINE void merge(State& state, const State& later) {
    if (state.limit == 0 || later.limit == 0) return void(state = state.limit ? state : later);
    auto both = moments(state);
    Moments<double>::merge(both, moments(later));
    state = {Pair{0, state.sums[1] + later.sums[1]}, lesser(state.ends, later.ends), both.spread,
             finite_or_zero(both.mean), PERIOD, int64_t(both.weight) + PERIOD};
  }
  template <class As>
  static CT_INLINE ResultOf<Summary, As> finalize(const State& state, As result) {
    Summary::State plain = {moments(state), state.sums[1], state.ends[0], -state.ends[1]};
    if (is_nan(state.squares)) plain.lowest = plain.highest = NAN;
    if (plain.lowest == -infinity() || plain.highest == infinity()) plain.moments.spread = NAN;
    return Summary::finalize(plain, result);
  }
};

template <class R>
constexpr bool can_skip_nan =
    std::is_same_v<R, Sum<double>> || std::is_same_v<R, Count<double>> || std::is_same_v<R, Mean<double>> ||
    std::is_same_v<R, Pick<double, LOWEST>> || std::is_same_v<R, Pick<double, HIGHEST>>;

// R, but it leaves out NaN without a branch. It may store a state that it leaves unchanged.
template <class R>
struct SkippingNan : R {
  using State = typename R::State;
  static constexpr Action action = OTHER;
  static constexpr bool takes_weights = R::takes_weights && !R::is_contest;
  static CT_INLINE bool loses(const State& state, double value) { return R::loses(state, value) | is_nan(value); }
  template <class... Rest>
  static CT_INLINE void update(State& state, double value, Rest... rest) {
    State one = R::identity();
    R::update(one, value, rest...);
    if constexpr (R::is_contest) R::merge(state, loses(state, value) ? R::identity() : one);
    else if constexpr (R::action == COUNTS) state += !is_nan(value);
    else if constexpr (R::action == ADDS) state -= zero_for_nan(value, Pair{-one, -one})[0];  // keeps -0.0
    else state = bit_cast<State>(bit_cast<Pair>(state) + zero_for_nan(value, Pair{one.sum, one.weight}));
  }
};

}  // namespace ct
