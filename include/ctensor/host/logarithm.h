// The logarithm of a sum of exponentials, in a form that compilers turn into vector code.
// Unlike the C library's, it gives the same bits on every system. The error is under one ulp.
#pragma once

#include "ctensor/host/exponential.h"

namespace ct {

// 2/N + 2z/(N + 2) + 2z^2/(N + 4) + ..., in pairs as in `exp_series`.
template <int N>
CT_INLINE double atanh_series(double z, double squared) {
  const double pair = 2.0 / N + 2.0 / (N + 2) * z;
  if constexpr (N == 19) return pair;
  else return pair + squared * atanh_series<N + 4>(z, squared);
}

// `x` is positive and normal, or else 0, which gives -inf, or NaN.
CT_INLINE double log_of_total(double x) {
  using C = ExpConstants<double>;
  // x = 2^n (1 + f), with 1 + f between the roots of 1/2 and 2.
  constexpr uint64_t one = uint64_t{C::bias} << C::fraction_bits, root_of_half = 0x3fe6a09e667f3bcd;
  const uint64_t bits = bit_cast<uint64_t>(x);
  const uint64_t exponent = (bits + (one - root_of_half)) >> C::fraction_bits;
  const double f = bit_cast<double>(bits + one - (exponent << C::fraction_bits)) - 1;
  const double n = bit_cast<double>(bit_cast<uint64_t>(0x1p52) | exponent) - (0x1p52 + C::bias);
  // log(1 + f) = 2 atanh(s), arranged so that its largest term is f, which is exact.
  const double s = f / (2 + f), z = s * s, half_square = 0.5 * f * f;
  const double small = s * (half_square + z * atanh_series<3>(z, z * z)) + n * C::ln2_low;
  const double edge = x == 0 ? -infinity() : 0;
  return n * C::ln2_high + (f - (half_square - small)) + (edge + x * 0);
}

}  // namespace ct
