// Reducers behind untyped pointers.
//
// A null `R*` carries a reducer's type, since Cython can specialise on types but not call their
// static members.
#pragma once

#include "ctensor/host/float_flags.h"
#include "ctensor/host/loop.h"
#include "ctensor/statistics.h"

namespace ct {

template <class R>
CT_INLINE int64_t state_size(R*) { return sizeof(typename R::State); }

template <class R>
CT_INLINE int64_t value_size(R*) { return sizeof(typename R::Value); }

template <class R>
CT_INLINE typename R::State& state_at(char* cell) {
  return *reinterpret_cast<typename R::State*>(cell);
}

template <class R>
CT_INLINE typename R::Value value_at(const char* value) {
  return *reinterpret_cast<const typename R::Value*>(value);
}

template <class R>
CT_INLINE void reset(R*, char* cell) { state_at<R>(cell) = R::identity(); }

template <class R>
CT_INLINE void update(R*, char* cell, const char* value, int64_t position) {
  R::update(state_at<R>(cell), value_at<R>(value), position);
}

// float16 is rounded in software, which would leave the processor's overflow flag unset.
template <template <class, class> class Arithmetic, class V>
CT_INLINE void update(Arithmetic<Half, V>*, char* cell, const char* given, int64_t position) {
  using R = Arithmetic<Half, V>;
  const auto is_infinite = [](Half half) { return (half.bits & 0x7fff) == 0x7c00; };
  const Half before = state_at<R>(cell);
  R::update(state_at<R>(cell), value_at<R>(given), position);
  if (CT_UNLIKELY(is_infinite(state_at<R>(cell))) && !is_infinite(before) &&
      std::isfinite(convert<double>(value_at<R>(given)))) {
    raise_overflow();
  }
}

// An update without a branch, for values that are left out at random: those add zero instead.
CT_INLINE double zero_unless(bool kept, double value) {
  return bit_cast<double>(bit_cast<uint64_t>(value) & (0 - uint64_t(kept)));
}

CT_INLINE void blend(Sum<double>*, char* cell, double value, bool kept) {
  state_at<Sum<double>>(cell) += zero_unless(kept, value);
}

CT_INLINE void blend(Mean<double>*, char* cell, double value, bool kept) {
  Mean<double>::merge(state_at<Mean<double>>(cell),
                      {zero_unless(kept, value), zero_unless(kept, 1)});
}

CT_INLINE void blend(Count<double>*, char* cell, double, bool kept) {
  state_at<Count<double>>(cell) += kept;
}

// Where most updates lose to the state, a loop may sift those out first, without a branch.
template <class R>
CT_INLINE bool sifts(R*) { return false; }

template <class T, Choice choice>
CT_INLINE bool sifts(Pick<T, choice>*) { return Pick<T, choice>::is_contest; }

template <class R>
CT_INLINE bool loses(R*, char*, const char*) { return false; }

template <class T, Choice choice, class R = Pick<T, choice>>
CT_INLINE bool loses(Pick<T, choice>*, char* cell, const char* value) {
  return R::loses(state_at<R>(cell), value_at<R>(value));
}

template <class R>
CT_INLINE void update_weighted(R*, char* cell, const char* value, const char* weight,
                               int64_t position) {
  R::update(state_at<R>(cell), value_at<R>(value), value_at<R>(weight), position);
}

template <class R>
CT_INLINE void merge(R*, char* cell, char* later) {
  R::merge(state_at<R>(cell), state_at<R>(later));
}

template <class R>
CT_INLINE bool holds_nan(R*, const char* value) { return is_nan(value_at<R>(value)); }

// Room for one state or value. As a local that only `move_*` and the calls above touch, it stays in
// registers.
struct alignas(16) Slot {
  char bytes[MAX_STATE_BYTES];
};

template <class R>
CT_INLINE void move_state(R*, char* to, char* from) {
  state_at<R>(to) = state_at<R>(from);
}

template <class R>
CT_INLINE void move_value(R*, char* to, const char* from) {
  *reinterpret_cast<typename R::Value*>(to) = value_at<R>(from);
}

}  // namespace ct
