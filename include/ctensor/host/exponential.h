// The exponential of a number that is not positive, in a form that compilers turn into vector code.
// Unlike the C library's, it gives the same bits on every system. The error is about one ulp.
#pragma once

#include "ctensor/number.h"

namespace ct {

template <class T>
struct ExpConstants;

template <>
struct ExpConstants<float> {
  using Bits = uint32_t;
  static constexpr int fraction_bits = 23, bias = 127, degree = 7;
  static constexpr float floor = -110, ln2_high = 0x1.62e4p-1f, ln2_low = 0x1.7f7d1cp-20f;
};

template <>
struct ExpConstants<double> {
  using Bits = uint64_t;
  static constexpr int fraction_bits = 52, bias = 1023, degree = 13;
  static constexpr double floor = -750, ln2_high = 0x1.62e42feep-1, ln2_low = 0x1.a39ef35793c76p-33;
};

constexpr double factorial(int n) { return n ? n * factorial(n - 1) : 1; }

// The Taylor series from its term in r^Power on, divided by r^Power. Taking the terms in pairs halves
// the chain of operations that wait for each other.
template <int Power, class T>
CT_INLINE T exp_series(T r, T squared) {
  constexpr T even = T(1 / factorial(Power)), odd = T(1 / factorial(Power + 1));
  if constexpr (Power + 1 == ExpConstants<T>::degree) return even + odd * r;
  else return even + odd * r + squared * exp_series<Power + 2>(r, squared);
}

// NaN gives NaN, and -inf gives 0.
template <class T>
CT_INLINE T exp_nonpositive(T x) {
  using C = ExpConstants<T>;
  using Bits = typename C::Bits;
  // By masks, since a conditional would become a branch.
  const Bits vanishes = Bits{0} - Bits(x < C::floor);
  x = bit_cast<T>((bit_cast<Bits>(x) & ~vanishes) | (bit_cast<Bits>(T{C::floor}) & vanishes));
  // x = n ln 2 + r. Adding `rounder` rounds n, and leaves it in the low bits.
  constexpr T rounder = T(Bits{3} << (C::fraction_bits - 1));
  const T marked = x * T(1.4426950408889634) + rounder, n = marked - rounder;
  const T r = x - n * C::ln2_high - n * C::ln2_low;
  // 2^n is applied in two steps, so that it may be subnormal.
  const T raised = bit_cast<T>(Bits((bit_cast<Bits>(marked) + C::bias + 64) << C::fraction_bits));
  const T squared = r * r;
  return (1 + (r + squared * exp_series<2>(r, squared))) * raised * T(0x1p-64);
}

// 2^(k / 256), for k up to 255.
struct PowersOfTwo {
  double at[256] = {};
  constexpr PowersOfTwo() {
    for (int k = 0; k < 256; ++k) {
      for (int n = 20; n > 0; --n) at[k] = 1 + at[k] * (k * (0.6931471805599453 / 256)) / n;
    }
  }
};

// As `exp_nonpositive`, for loops that take one value at a time, where a table is twice as fast.
// What would be subnormal gives 0. The error is about two ulps.
inline double exp_by_table(double x) {
  using C = ExpConstants<double>;
  static constexpr PowersOfTwo powers;
  if (x < -708) return 0;
  const double marked = x * (256 * 1.4426950408889634) + 0x3p51, n = marked - 0x3p51;
  const double r = x - n * (C::ln2_high / 256) - n * (C::ln2_low / 256), squared = r * r;
  const uint64_t steps = bit_cast<uint64_t>(marked), twos = steps >> 8 << C::fraction_bits;
  const double power = bit_cast<double>(bit_cast<uint64_t>(powers.at[steps & 255]) + twos);
  return power + power * (r + squared * (0.5 + r * (1.0 / 6) + squared * (1.0 / 24)));
}

}  // namespace ct
