// Converting a scatter's values and weights to a float type that may not hold them.
//
// A block is first converted as a whole, and the processor's flags tell whether anything left the
// type's range. Only then does `make_terms` look at each element.
#pragma once

#include <cfenv>
#include <cfloat>

#include "ctensor/host/float_flags.h"
#include "ctensor/number.h"

namespace ct {

// Clears the flags of a range error, and returns those that were set.
inline int take_range_flags() {
  const int flags = std::fetestexcept(FE_OVERFLOW | FE_UNDERFLOW);
  if (flags) std::feclearexcept(flags);
  return flags;
}

// Ends a trial that `take_range_flags` began by returning `earlier`, and says whether a number left
// the range. A tiny one matters only as a factor, which the other may bring back.
inline bool left_range(int earlier, bool weighted) {
  const int flags = take_range_flags();
  if (earlier & FE_OVERFLOW) raise_overflow();
  return weighted ? flags : flags & FE_OVERFLOW;
}

template <class T>
CT_INLINE bool is_finite(T a) {
  if constexpr (is_complex<T>) return is_finite(a.real) && is_finite(a.imag);
  else if constexpr (std::is_same_v<T, Half>) return (a.bits & 0x7c00) != 0x7c00;
  else if constexpr (std::is_floating_point_v<T>) return std::isfinite(a);
  else return true;
}

// float16 is rounded in software, which would leave the processor's overflow flag unset.
template <class To, class From>
CT_INLINE void convert_flagging(To* to, const From* from) {
  const From given = *from;
  if constexpr (std::is_same_v<From, Half> && std::is_floating_point_v<To>) {  // by masks, which vectorise
    const int32_t magnitude = given.bits & 0x7fff, is_tiny = -int32_t(magnitude < 0x0400);
    const int32_t bias = (112 << 10) + ((112 << 10) & -int32_t(magnitude >= 0x7c00));
    const int32_t tiny = bit_cast<int32_t>(float(magnitude) * 0x1p-24f), other = (magnitude + bias) << 13;
    *to = bit_cast<float>(uint32_t(given.bits & 0x8000) << 16 | uint32_t((tiny & is_tiny) | (other & ~is_tiny)));
  } else {
    *to = convert<To>(given);
  }
  if constexpr (std::is_same_v<To, Half>) {
    if (CT_UNLIKELY(!is_finite(*to)) && is_finite(given)) raise_overflow();
  }
}

// Whether `narrow` lost more of `wide` than its last digits.
template <class Narrow, class Wide>
CT_INLINE bool is_spoiled(Narrow narrow, Wide wide) {
  if constexpr (is_complex<Narrow>) {
    return is_spoiled(narrow.real, wide.real) || is_spoiled(narrow.imag, wide.imag);
  } else {
    const double kept = convert<double>(narrow);
    const double smallest = std::is_same_v<Narrow, Half> ? 0x1p-14 : FLT_MIN;
    return kept != wide && (std::isinf(kept) || std::fabs(kept) < smallest);
  }
}

// An operand's dense items, converted twice: to the reducer's dtype, and to the widest of its kind.
struct Converted {
  char* narrow;  // null if there is no such operand
  char* wide;
};

template <class Narrow>
bool make_terms_as(Converted values, Converted weights, int64_t count, double harmless) {
  using Wide = std::conditional_t<is_complex<Narrow>, Complex<double>, double>;
  bool overflowed = false;
  for (int64_t k = 0; k < count; ++k) {
    Narrow& term = reinterpret_cast<Narrow*>(values.narrow)[k];
    const Wide value = reinterpret_cast<const Wide*>(values.wide)[k];
    bool was_finite = is_finite(value);
    if (weights.narrow) {
      const Narrow factor = reinterpret_cast<const Narrow*>(weights.narrow)[k];
      const Wide weight = reinterpret_cast<const Wide*>(weights.wide)[k];
      const bool spoiled = is_spoiled(term, value) || is_spoiled(factor, weight);
      term = spoiled ? convert<Narrow>(weigh(value, weight)) : weigh(term, factor);
      was_finite &= is_finite(weight);
    }
    overflowed |= was_finite && !is_finite(term) && convert<double>(term) != harmless;
  }
  return overflowed;
}

// Overwrites each narrow value with its weighted term, which has the bits of the usual loops unless a
// factor is spoiled. Returns whether a finite term overflowed, other than to `harmless`.
inline bool make_terms(int dtype, Converted values, Converted weights, int64_t count, double harmless) {
  if (dtype == FLOAT16) return make_terms_as<Half>(values, weights, count, harmless);
  if (dtype == FLOAT32) return make_terms_as<float>(values, weights, count, harmless);
  if (dtype == FLOAT64) return make_terms_as<double>(values, weights, count, harmless);
  return make_terms_as<Complex<float>>(values, weights, count, harmless);
}

}  // namespace ct
