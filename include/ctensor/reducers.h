// Reducers: how updates fold into a cell. The CPU and the GPU share them.
//
// A reducer has a State (one cell), a Value (one update) and four functions:
//   identity()                               the state before any update
//   update(state, value, position)           `position` is the update's number
//   update(state, value, weight, position)
//   merge(state, later)                      `later` holds updates that all come after state's
// Its `order` says what splitting the updates into consecutive parts and merging them does.
// Its `fields` name the parts of a State, which Python reads as a NumPy record.
#pragma once

#include <cstddef>

#include "ctensor/number.h"

namespace ct {

enum Order : int {
  EXACT,       // the same bits as one loop
  ROUNDED,     // equal within rounding, so not under `serial`
  SEQUENTIAL,  // never split
};

template <class T>
constexpr Order sum_order = std::is_integral_v<T> ? EXACT : ROUNDED;

// The room that kernels keep for one state, on the CPU and on the GPU.
constexpr int MAX_STATE_BYTES = 64;

struct StateField {
  const char* name;
  int dtype;
  int64_t offset;
};

template <class State, class Member, size_t offset>
constexpr StateField state_field(const char* name) {
  static_assert(sizeof(State) <= MAX_STATE_BYTES);
  static_assert(dtype_code<Member> >= 0, "a field needs a dtype");
  static_assert(offset % sizeof(Member) == 0 && sizeof(State) % sizeof(Member) == 0,
                "a tensor's offset and strides count whole elements");
  return {name, dtype_code<Member>, offset};
}

#define CT_WHOLE_STATE(name) state_field<State, State, 0>(#name)
#define CT_FIELD_AT(name, member) \
  state_field<State, decltype(State{}.member), offsetof(State, member)>(#name)
#define CT_FIELD(member) CT_FIELD_AT(member, member)

// Supplies the weighted update of reducers for which a weight scales the value.
#define CT_WEIGHT_SCALES_VALUE                                                              \
  static CT_INLINE void update(State& state, Value value, Value weight, int64_t position) { \
    update(state, weigh(value, weight), position);                                          \
  }

template <class T>
struct Set {
  using State = T;
  using Value = T;
  static constexpr Order order = SEQUENTIAL;  // no state can say "not written"
  static constexpr StateField fields[] = {CT_WHOLE_STATE(value)};
  static CT_INLINE State identity() { return {}; }
  static CT_INLINE void update(State& state, Value value, int64_t) { state = value; }
  static CT_INLINE void merge(State& state, const State& later) { state = later; }
  CT_WEIGHT_SCALES_VALUE
};

// A Value wider than the State computes each step in the Value's type and rounds, as np.add.at.
template <class S, class V = S>
struct Sum {
  using State = S;
  using Value = V;
  static constexpr Order order = std::is_same_v<S, V> ? sum_order<S> : SEQUENTIAL;
  static constexpr StateField fields[] = {CT_WHOLE_STATE(sum)};
  // -0.0, since adding 0.0 would turn an untouched -0.0 into 0.0.
  static CT_INLINE State identity() { return convert<S>(negate(V{})); }
  static CT_INLINE void update(State& state, Value value, int64_t) {
    state = convert<S>(add(convert<V>(state), value));
  }
  static CT_INLINE void merge(State& state, const State& later) {
    update(state, convert<V>(later), 0);
  }
  CT_WEIGHT_SCALES_VALUE
};

template <class S, class V = S>
struct Prod {
  using State = S;
  using Value = V;
  // A partial product can overflow where the running one would not, and 0 * inf is NaN.
  static constexpr Order order = std::is_integral_v<S> ? EXACT : SEQUENTIAL;
  static constexpr StateField fields[] = {CT_WHOLE_STATE(prod)};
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

template <class T, bool Highest>
struct Extreme {
  using State = T;
  using Value = T;
  static constexpr Order order = EXACT;
  static constexpr StateField fields[] = {CT_WHOLE_STATE(value)};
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
struct Bitwise {
  using State = T;
  using Value = T;
  static constexpr Order order = EXACT;
  static constexpr StateField fields[] = {CT_WHOLE_STATE(value)};
  static CT_INLINE State identity() { return bound<T, !Any>(); }
  static CT_INLINE void update(State& state, Value value, int64_t) {
    state = Any ? state | value : state & value;
  }
  static CT_INLINE void merge(State& state, const State& later) { update(state, later, 0); }
  CT_WEIGHT_SCALES_VALUE
};

}  // namespace ct
