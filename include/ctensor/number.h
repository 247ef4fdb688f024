// Element types that C++ lacks, and arithmetic with NumPy's meaning on all of them.
#pragma once

#include <cmath>
#include <cstring>
#include <type_traits>

#include "ctensor/view.h"

namespace ct {

template <class To, class From>
CT_INLINE To bit_cast(From from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
  memcpy(&to, &from, sizeof(To));
  return to;
}

// NumPy's bool: one byte, and any non-zero byte is true. C++'s bool allows only 0 and 1.
struct Bool {
  uint8_t byte;
};

// IEEE binary16. Arithmetic goes through float.
struct Half {
  uint16_t bits;
};

template <class T>
struct Complex {
  T real, imag;
};

template <class T>
constexpr bool is_complex = false;
template <class T>
constexpr bool is_complex<Complex<T>> = true;

template <class T>
constexpr int dtype_code = -1;
#define CT_CODE(code, type) \
  template <>               \
  inline constexpr int dtype_code<type> = code;
CT_DTYPES(CT_CODE)
#undef CT_CODE

CT_INLINE double infinity() { return bit_cast<double>(uint64_t{0x7ff} << 52); }

CT_INLINE float half_to_float(Half half) {
  const uint32_t sign = uint32_t(half.bits & 0x8000) << 16;
  const uint32_t magnitude = half.bits & 0x7fff;
  if (magnitude >= 0x7c00) return bit_cast<float>(sign | 0x7f800000 | magnitude << 13);
  if (magnitude >= 0x0400) return bit_cast<float>(sign | (magnitude + (112 << 10)) << 13);
  return bit_cast<float>(sign | bit_cast<uint32_t>(float(magnitude) * 0x1p-24f));
}

// Rounds once, to nearest even. A float widens to double exactly, so this serves both.
CT_INLINE Half double_to_half(double value) {
  const uint64_t bits = bit_cast<uint64_t>(value);
  const uint64_t sign = bits >> 48 & 0x8000;
  const int exponent = int(bits >> 52 & 0x7ff) - 1023;
  const uint64_t fraction = bits & ((uint64_t{1} << 52) - 1);
  if (exponent == 1024 && fraction) {
    const uint64_t payload = fraction >> 42;
    return {uint16_t(sign | 0x7c00 | (payload ? payload : 1))};
  }
  if (exponent > 15) return {uint16_t(sign | 0x7c00)};
  if (exponent < -25) return {uint16_t(sign)};
  const bool subnormal = exponent < -14;
  const int dropped = subnormal ? 28 - exponent : 42;
  const uint64_t significand = fraction | uint64_t{1} << 52;
  const uint64_t odd = significand >> dropped & 1;
  const uint64_t rounded = (significand + (uint64_t{1} << (dropped - 1)) - 1 + odd) >> dropped;
  // The leading bit, and any carry out of the rounding, add themselves to the exponent field.
  return {uint16_t(sign | ((subnormal ? 0 : uint64_t(exponent + 14) << 10) + rounded))};
}

// NumPy's `astype`. Floats outside an integer type's range give unspecified values there too.
template <class To, class From>
CT_INLINE To convert(From from) {
  if constexpr (std::is_same_v<From, Bool>) {
    return convert<To>(uint8_t(from.byte != 0));
  } else if constexpr (std::is_same_v<To, From>) {
    return from;
  } else if constexpr (std::is_same_v<From, Half>) {
    return convert<To>(half_to_float(from));
  } else if constexpr (is_complex<From> && is_complex<To>) {
    return {decltype(To::real)(from.real), decltype(To::real)(from.imag)};
  } else if constexpr (is_complex<From> && std::is_same_v<To, Bool>) {
    return {uint8_t(from.real != 0 || from.imag != 0)};
  } else if constexpr (is_complex<From>) {
    return convert<To>(from.real);
  } else if constexpr (is_complex<To>) {
    return {decltype(To::real)(from), 0};
  } else if constexpr (std::is_same_v<To, Bool>) {
    return {uint8_t(from != 0)};
  } else if constexpr (std::is_same_v<To, Half>) {
    return double_to_half(double(from));
  } else {
    return To(from);
  }
}

// Integers wrap: the detour through uint64_t avoids C++'s undefined signed overflow.
template <class T>
CT_INLINE T add(T a, T b) {
  if constexpr (is_complex<T>) return {a.real + b.real, a.imag + b.imag};
  else if constexpr (std::is_same_v<T, Half>) return convert<T>(half_to_float(a) + half_to_float(b));
  else if constexpr (std::is_integral_v<T>) return T(uint64_t(a) + uint64_t(b));
  else return a + b;
}

template <class T>
CT_INLINE T negate(T a) {
  if constexpr (is_complex<T>) return {-a.real, -a.imag};
  else if constexpr (std::is_same_v<T, Half>) return {uint16_t(a.bits ^ 0x8000)};
  else if constexpr (std::is_integral_v<T>) return T(0 - uint64_t(a));
  else return -a;
}

template <class T>
CT_INLINE T multiply(T a, T b) {
  if constexpr (is_complex<T>) {
    return {a.real * b.real - a.imag * b.imag, a.real * b.imag + a.imag * b.real};
  } else if constexpr (std::is_same_v<T, Half>) {
    return convert<Half>(half_to_float(a) * half_to_float(b));
  } else if constexpr (std::is_integral_v<T>) {
    return T(uint64_t(a) * uint64_t(b));
  } else {
    return a * b;
  }
}

// A real weight leaves an infinite part infinite, where a full complex product would give NaN.
template <class T>
CT_INLINE T weigh(T value, T weight) {
  if constexpr (is_complex<T>) {
    if (weight.imag == 0) return {value.real * weight.real, value.imag * weight.real};
  }
  return multiply(value, weight);
}

template <class T>
CT_INLINE bool is_nan(T a) {
  if constexpr (is_complex<T>) return a.real != a.real || a.imag != a.imag;
  else if constexpr (std::is_same_v<T, Half>) return (a.bits & 0x7fff) > 0x7c00;
  else if constexpr (std::is_floating_point_v<T>) return a != a;
  else return false;
}

// False when either side is NaN. Complex numbers order by real part, then imaginary part.
template <class T>
CT_INLINE bool less_equal(T a, T b) {
  if constexpr (is_complex<T>) {
    return !is_nan(a) && !is_nan(b) && (a.real < b.real || (a.real == b.real && a.imag <= b.imag));
  } else if constexpr (std::is_same_v<T, Half>) {
    return half_to_float(a) <= half_to_float(b);
  } else {
    return a <= b;
  }
}

// The value that nothing exceeds (Highest) or undercuts.
template <class T, bool Highest>
CT_INLINE T bound() {
  if constexpr (is_complex<T>) {
    return {bound<decltype(T::real), Highest>(), bound<decltype(T::real), Highest>()};
  } else if constexpr (std::is_unsigned_v<T>) {
    return Highest ? T(~uint64_t{0}) : T(0);
  } else if constexpr (std::is_integral_v<T>) {
    return T((uint64_t{1} << (8 * sizeof(T) - 1)) - Highest);
  } else {
    return convert<T>(Highest ? infinity() : -infinity());
  }
}

}  // namespace ct
