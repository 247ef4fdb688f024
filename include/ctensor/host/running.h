// The states of `accumulate`. Null pointers carry the op and the values' type, as in loop.h.
#pragma once

#include "ctensor/number.h"

namespace ct::running {

struct Sum {};
struct Product {};
struct Least {};
struct Greatest {};
struct Latest {};

template <class Op>
constexpr bool picks = !std::is_same_v<Op, Sum> && !std::is_same_v<Op, Product>;

template <class Op, class T, bool = picks<Op>>
struct State {
  T value;
};

// Until it has seen a value, it holds the result of an empty group.
template <class Op, class T>
struct State<Op, T, true> {
  T value;
  bool seen;
};

template <class Op, class T>
CT_INLINE int64_t bytes_of(Op*, T*) { return sizeof(State<Op, T>); }

template <class Op, class T>
CT_INLINE State<Op, T>& state_at(const char* states, int64_t place) {
  return reinterpret_cast<State<Op, T>*>(const_cast<char*>(states))[place];
}

template <class Op, class T>
CT_INLINE void clear(Op*, T*, char* states, int64_t place) {
  State<Op, T> state{};
  if constexpr (std::is_same_v<Op, Product>) state.value = convert<T>(1);
  if constexpr (picks<Op> && !std::is_integral_v<T>) state.value = convert<T>(NAN);
  state_at<Op, T>(states, place) = state;
}

// NaN wins, and of equal values the earlier stays.
template <class Op, class T>
CT_INLINE State<Op, T> after(State<Op, T> state, T value) {
  if constexpr (std::is_same_v<Op, Sum>) {
    return {add(state.value, value)};
  } else if constexpr (std::is_same_v<Op, Product>) {
    return {multiply(state.value, value)};
  } else if constexpr (std::is_same_v<Op, Latest>) {
    return {value, true};
  } else {
    const T held = state.value;
    const bool holds = std::is_same_v<Op, Least> ? less_equal(held, value) : less_equal(value, held);
    return {state.seen & (is_nan(held) | holds) ? held : value, true};
  }
}

template <class Op, class T>
CT_INLINE void advance(Op*, char* states, int64_t place, const T* value, bool skip, T* result) {
  State<Op, T>& state = state_at<Op, T>(states, place);
  // Indexed, so as not to branch. A skipped value gives way to zero, which cannot overflow.
  const T operands[2] = {*value, T{}};
  const T choices[2] = {after(state, operands[!picks<Op> && skip]).value, state.value};
  if constexpr (picks<Op>) state.seen |= !skip;
  *result = state.value = choices[skip];
}

template <class Op, class T>
CT_INLINE void advance(Op*, char* states, int64_t place, const T* value, T* result) {
  State<Op, T>& state = state_at<Op, T>(states, place);
  *result = (state = after(state, *value)).value;
}

// Makes a state that began empty what it would be had it begun as the earlier one.
template <class Op, class T>
CT_INLINE void follow(Op*, T*, const char* earlier, char* later, int64_t place) {
  State<Op, T>& state = state_at<Op, T>(later, place);
  const State<Op, T> before = state_at<Op, T>(earlier, place);
  if constexpr (picks<Op>) state = state.seen ? after(before, state.value) : before;
  else state = after(before, state.value);
}

}  // namespace ct::running
