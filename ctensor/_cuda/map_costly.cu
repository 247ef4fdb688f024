// Division and the mathematical functions, with NumPy's results at the edges.
#include <math.h>

#include "ctensor/cuda/map.h"

namespace ct::gpu {
namespace {

#define CT_CASE(name, ...) \
  case Operation::name: return __VA_ARGS__;

template <class T>
CT_DEVICE T whole_power(T base, uint64_t exponent) {
  T result = convert<T>(1);
  for (; exponent; exponent >>= 1) {
    if (exponent & 1) result = multiply(result, base);
    base = multiply(base, base);
  }
  return result;
}

// Division by zero gives zero, and the lowest value divided by -1 wraps.
template <class T>
CT_DEVICE T on_integers(Operation operation, T a, T b) {
  const auto is_negative = [](T value) { return std::is_signed_v<T> && int64_t(value) < 0; };
  switch (operation) {
    CT_CASE(absolute, is_negative(a) ? negate(a) : a)
    CT_CASE(sign, is_negative(a) ? T(-1) : T(a != 0))
    CT_CASE(power, whole_power(a, b))
    case Operation::floor_divide:
    case Operation::remainder:
    case Operation::fmod: break;
    default: return a;  // the roundings
  }
  if (b == 0) return 0;
  const T quotient = is_negative(b) && b == T(-1) ? negate(a) : a / b;
  const T rest = add(a, negate(multiply(quotient, b)));
  const bool rounded_up = rest != 0 && is_negative(rest) != is_negative(b);
  if (operation == Operation::floor_divide) return quotient - rounded_up;
  return operation == Operation::remainder && rounded_up ? rest + b : rest;
}

template <class T>
CT_DEVICE T divide_floored(Operation operation, T a, T b) {
  const T rest = fmod(a, b);
  if (operation == Operation::fmod) return rest;
  const bool rounded_up = rest != 0 && (rest < 0) != (b < 0);
  if (operation == Operation::remainder) {
    return rest == 0 ? copysign(T(0), b) : rounded_up ? rest + b : rest;
  }
  if (b == 0) return a / b;
  // This is a whole number but for rounding, so it goes to the nearest one.
  const T quotient = (a - rest) / b - T(rounded_up);
  if (quotient == 0) return copysign(T(0), a / b);
  const T below = floor(quotient);
  return quotient - below > T(0.5) ? below + 1 : below;
}

template <class T>
CT_DEVICE T log_add_exp(T a, T b) {
  if (a == b) return a + T(M_LN2);  // inf - inf would be NaN
  return (a > b ? a : b) + log1p(exp(-fabs(a - b)));
}

template <class T>
CT_DEVICE T on_reals(Operation operation, T a, T b) {
  switch (operation) {
    CT_CASE(absolute, fabs(a))
    CT_CASE(sign, a > 0 ? T(1) : a < 0 ? T(-1) : a == 0 ? T(0) : a)
    CT_CASE(divide, a / b)
    CT_CASE(reciprocal, 1 / a)
    CT_CASE(power, b == 2 ? a * a : T(pow(double(a), double(b))))
    CT_CASE(floor, floor(a))
    CT_CASE(ceil, ceil(a))
    CT_CASE(trunc, trunc(a))
    CT_CASE(rint, rint(a))
    CT_CASE(sqrt, sqrt(a))
    CT_CASE(cbrt, cbrt(a))
    CT_CASE(exp, exp(a))
    CT_CASE(exp2, exp2(a))
    CT_CASE(expm1, expm1(a))
    CT_CASE(log, log(a))
    CT_CASE(log2, log2(a))
    CT_CASE(log10, log10(a))
    CT_CASE(log1p, log1p(a))
    CT_CASE(logaddexp, log_add_exp(a, b))
    CT_CASE(sin, sin(a))
    CT_CASE(cos, cos(a))
    CT_CASE(tan, tan(a))
    CT_CASE(arcsin, asin(a))
    CT_CASE(arccos, acos(a))
    CT_CASE(arctan, atan(a))
    CT_CASE(arctan2, atan2(a, b))
    CT_CASE(sinh, sinh(a))
    CT_CASE(cosh, cosh(a))
    CT_CASE(tanh, tanh(a))
    CT_CASE(arcsinh, asinh(a))
    CT_CASE(arccosh, acosh(a))
    CT_CASE(arctanh, atanh(a))
    CT_CASE(hypot, hypot(a, b))
    CT_CASE(copysign, copysign(a, b))
    CT_CASE(signbit, T(copysign(T(1), a) < 0))
    CT_CASE(deg2rad, a * T(M_PI / 180))
    CT_CASE(rad2deg, a * T(180 / M_PI))
    default: return divide_floored(operation, a, b);
  }
}

using Number = Complex<double>;

// Scaling by the divisor's larger part keeps the intermediate products in range.
CT_DEVICE_CALL Number quotient_of(Number a, Number b) {
  if (b.real == 0 && b.imag == 0) return {a.real / fabs(b.real), a.imag / fabs(b.imag)};
  if (fabs(b.real) < fabs(b.imag)) a = {a.imag, -a.real}, b = {b.imag, -b.real};
  const double slope = b.imag / b.real, scale = 1 / (b.real + b.imag * slope);
  return {(a.real + a.imag * slope) * scale, (a.imag - a.real * slope) * scale};
}

CT_DEVICE_CALL Number exp_of(Number a) {
  const double length = exp(a.real);
  if (a.imag == 0) return {length, a.imag};
  if (a.real == -infinity() && a.imag - a.imag != 0) return {0, 0};
  return {length * cos(a.imag), length * sin(a.imag)};
}

CT_DEVICE_CALL Number log_of(Number a) {
  const double length = hypot(a.real, a.imag), angle = atan2(a.imag, a.real);
  if (!(length > 0.7 && length < 1.4)) return {log(length), angle};
  // Near the unit circle, rounding the length would lose the digits of its logarithm.
  const double large = fmax(fabs(a.real), fabs(a.imag)), small = fmin(fabs(a.real), fabs(a.imag));
  return {log1p((large - 1) * (large + 1) + small * small) / 2, angle};
}

CT_DEVICE Number sqrt_of(Number a) {
  if (fabs(a.imag) == infinity()) return {infinity(), a.imag};
  if (a.real == 0 && a.imag == 0) return {0, a.imag};
  // Scaled by an even power of two, so that the sum neither overflows nor loses digits.
  const double root_scale = fmax(fabs(a.real), fabs(a.imag)) > 1 ? 0.5 : 0x1p32;
  const double x = a.real * root_scale * root_scale, y = a.imag * root_scale * root_scale;
  const double large = sqrt((fabs(x) + hypot(x, y)) / 2) / root_scale;
  const double small = fabs(a.imag) / (2 * large);
  if (a.real >= 0) return {large, copysign(small, a.imag)};
  return {small, copysign(large, a.imag)};
}

CT_DEVICE Number power_of(Number a, Number b) {
  if (b.real == 0 && b.imag == 0) return {1, 0};
  if (a.real == 0 && a.imag == 0) return b.real > 0 ? Number{0, 0} : Number{NAN, NAN};
  if (b.imag != 0 || b.real != rint(b.real) || fabs(b.real) >= 100) {
    return exp_of(multiply(b, log_of(a)));
  }
  const Number result = whole_power(a, uint64_t(fabs(b.real)));
  return b.real < 0 ? quotient_of({1, 0}, result) : result;
}

CT_DEVICE Number sign_of(Number a) {
  const double length = hypot(a.real, a.imag);
  if (length == 0) return {0, 0};
  if (length == infinity() && fabs(a.real) != fabs(a.imag)) {
    if (fabs(a.real) == infinity()) return {copysign(1.0, a.real), 0};
    if (fabs(a.imag) == infinity()) return {0, copysign(1.0, a.imag)};
  }
  return {a.real / length, a.imag / length};
}

CT_DEVICE Number on_complex(Operation operation, Number a, Number b) {
  switch (operation) {
    CT_CASE(absolute, {hypot(a.real, a.imag), 0})
    CT_CASE(sign, sign_of(a))
    CT_CASE(divide, quotient_of(a, b))
    CT_CASE(reciprocal, quotient_of({1, 0}, a))
    CT_CASE(power, power_of(a, b))
    CT_CASE(sqrt, sqrt_of(a))
    CT_CASE(exp, exp_of(a))
    CT_CASE(log, log_of(a))
    CT_CASE(sin, {sin(a.real) * cosh(a.imag), cos(a.real) * sinh(a.imag)})
    CT_CASE(cos, {cos(a.real) * cosh(a.imag), -sin(a.real) * sinh(a.imag)})
    default: return {rint(a.real), rint(a.imag)};
  }
}

#undef CT_CASE

struct Costly {
  static constexpr int batch = 1, inputs = 2;
  using SmallComplex = Number;

  template <class T>
  static CT_DEVICE void apply(Operation operation, const T (&values)[MAX_INPUTS][1],
                              T (&results)[1]) {
    const T a = values[0][0], b = values[1][0];
    if constexpr (is_complex<T>) results[0] = on_complex(operation, a, b);
    else if constexpr (std::is_integral_v<T>) results[0] = on_integers(operation, a, b);
    else results[0] = on_reals(operation, a, b);
  }
};

}  // namespace

void map_costly(const MapTask& task) { map_with<Costly>(task); }

}  // namespace ct::gpu
