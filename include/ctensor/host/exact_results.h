// Rounds exact sums, and what is computed from them, by way of long integers.
#pragma once

#include "ctensor/host/spill.h"

namespace ct::exact {

// The number fraction * 2^exponent, which no double need hold.
struct Scaled {
  double fraction;
  int exponent;

  bool is_near_overflow() const { return exponent >= 19 * DIGIT_BITS; }  // for a fraction below 2^52

  // Rounds at most once, and overflows by real arithmetic, which sets the processor's flag.
  double value() const {
    const auto power = [](int n) { return bit_cast<double>(uint64_t(1023 + n) << 52); };
    const int whole = std::clamp(exponent, -1400, 1400);
    return fraction * power(whole / 2) * power(whole - whole / 2);
  }
};

// Of the two doubles around an inexact `two_sum`, the one whose last bit is set.
inline double to_odd(Pair sum) {
  const uint64_t bits = bit_cast<uint64_t>(sum.high);
  if (sum.low == 0) return sum.high;
  return bit_cast<double>((bits - ((sum.low < 0) != (sum.high < 0))) | 1);
}

// A number with room for the product of two sums. Only the digits from `first` up to `last` are set.
class Long {
 public:
  int first = 0, last = 0;

  Long() {}
  explicit Long(Total total) {
    for (int k = 0; k < total.count; ++k) {
      add(total.pairs[k].high);
      add(total.pairs[k].low);
    }
    if (Window* const window = total.count ? total.link() : nullptr) {
      cover(window->first, window->first + window->count);
      for (int k = 0; k < window->count; ++k) at(window->first + k) += window->digits()[k];
    }
    normalize();
  }

  int64_t operator[](int place) const { return first <= place && place < last ? digits[place + ORIGIN] : 0; }
  int sign() const { return first == last ? 0 : (*this)[last - 1] > 0 ? 1 : -1; }

  void add(double term) {
    if (term == 0) return;
    const Digits parts = digits_of(term);
    cover(parts.place, parts.place + 2);
    at(parts.place) += parts.low;
    at(parts.place + 1) += parts.high;
  }

  // Adds factor * a * b, where the factor is 1 or -1, and both numbers are normalized.
  void add_product(const Long& a, const Long& b, int64_t factor) {
    constexpr int half = DIGIT_BITS / 2;
    constexpr int64_t mask = (int64_t{1} << half) - 1;
    if (a.sign() == 0 || b.sign() == 0) return;
    cover(a.first + b.first, a.last + b.last);
    for (int i = a.first; i < a.last; ++i) {
      const int64_t a_high = factor * a[i] >> half, a_low = factor * a[i] & mask;
      for (int j = b.first; j < b.last; ++j) {
        const int64_t b_high = b[j] >> half, b_low = b[j] & mask, middle = a_high * b_low + a_low * b_high;
        at(i + j) += a_low * b_low + ((middle & mask) << half);
        at(i + j + 1) += a_high * b_high + (middle >> half);
      }
    }
  }

  // Gives the number its one form with digits from -2^51 up to 2^51, and no zero at either end.
  void normalize() {
    int64_t carry = 0;
    for (int place = first; place < last || carry; ++place) {
      if (place == last) at(last++) = 0;
      const int64_t digit = at(place) + carry;
      carry = (digit + (int64_t{1} << (DIGIT_BITS - 1))) >> DIGIT_BITS;
      at(place) = digit - carry * (DIGIT_MASK + 1);
    }
    while (first < last && at(last - 1) == 0) --last;
    while (first < last && at(first) == 0) ++first;
  }

  // To 53 bits, for a normalized number. Three digits decide, and then the sign of the rest. Their
  // sum rounds once if its lower part is rounded to odd (Boldo and Melquiond, 2008).
  Scaled rounded(bool odd = false) const {
    int64_t rest = 0;
    for (int place = last - 4; place >= first && !rest; --place) rest = (*this)[place];
    const double third = (double((*this)[last - 3]) + 0.5 * ((rest > 0) - (rest < 0))) * 0x1p-104;
    const Pair upper = two_sum(double((*this)[last - 1]), double((*this)[last - 2]) * 0x1p-52);
    const Pair sum = two_sum(upper.high, to_odd(two_sum(upper.low, third)));
    return {odd ? to_odd(sum) : sum.high, DIGIT_BITS * (last - 1)};
  }

 private:
  static constexpr int ORIGIN = -2 * LOWEST_PLACE;
  int64_t digits[ORIGIN + 2 * (HIGHEST_PLACE + 4)];

  int64_t& at(int place) { return digits[place + ORIGIN]; }
  void cover(int from, int to) {
    if (first == last) first = last = from;
    while (first > from) at(--first) = 0;
    while (last < to) at(last++) = 0;
  }
};

// 0 for a finite sum, and otherwise its infinity or NaN.
inline double special_value(Total total) {
  double found = 0;
  for (int k = 0; k < total.count; ++k) found += is_finite(total.pairs[k].high) ? 0 : total.pairs[k].high;
  return is_nan(found) ? NAN : found;
}

inline bool is_one_pair(Total total) {
  const Pair pair = *total.pairs;
  return total.count == 1 && !total.link() && std::fabs(pair.high) < LARGE && std::fabs(pair.low) < LARGE;
}

// The exponent is 0 unless the sum is near overflow.
inline Scaled rounded_slowly(Total total, bool odd) {
  if (const double special = special_value(total); special != 0) return {special, 0};
  const Scaled sum = Long(total).rounded(odd);
  return sum.is_near_overflow() ? sum : Scaled{sum.value(), 0};
}

// Zero is always 0.0, since a state does not record the signs of its zeros.
inline double rounded_sum(Total sum, bool odd) {
  if (CT_UNLIKELY(!is_one_pair(sum))) return rounded_slowly(sum, odd).value();
  const Pair both = two_sum(sum.pairs->high, sum.pairs->low);
  return (odd ? to_odd(both) : both.high) + 0.0;
}

// The quotient of the rounded sums, which is finite if it fits, even where they do not.
inline double rounded_mean(Total sum, Total weight) {
  if (is_one_pair(sum) && is_one_pair(weight)) return quotient(rounded_sum(sum, false), rounded_sum(weight, false));
  const Scaled above = rounded_slowly(sum, false), below = rounded_slowly(weight, false);
  const bool is_plain = above.exponent == 0 && below.exponent == 0;
  if (is_plain || !is_finite(above.fraction) || !is_finite(below.fraction)) {
    return quotient(above.fraction, below.fraction);
  }
  int raised, lowered;
  const double ratio = std::frexp(above.fraction, &raised) / std::frexp(below.fraction, &lowered);
  return Scaled{ratio, above.exponent + raised - below.exponent - lowered}.value();
}

// (weight * squares - |sum|^2) / (weight * (weight - ddof)), with each of the three rounded once.
inline double rounded_variance(Total weight, Total real, Total imag, Total squares,
                               double ddof, bool root) {
  for (Total total : {weight, real, imag, squares}) {
    if (special_value(total) != 0) return NAN;
  }
  Long freedom(weight), spread;
  if (freedom.sign() <= 0) return NAN;
  spread.add_product(freedom, Long(squares), 1);
  for (Total total : {real, imag}) {
    const Long sum(total);
    spread.add_product(sum, sum, -1);
  }
  spread.normalize();
  if (!is_finite(ddof)) return quotient(spread.sign(), ddof > 0 ? 0 : -ddof);
  const Scaled whole = freedom.rounded();
  freedom.add(-ddof);
  freedom.normalize();
  if (freedom.sign() <= 0) return quotient(spread.sign(), 0);
  const Scaled above = spread.rounded(), below = freedom.rounded();
  const double ratio = above.fraction / (whole.fraction * below.fraction);
  const int exponent = above.exponent - whole.exponent - below.exponent;
  return (root ? Scaled{std::sqrt(ratio), exponent / 2} : Scaled{ratio, exponent}).value();
}

// Rewrites a sum in a form that depends on its value alone. Each double of its pairs is the nearest
// to what those before it leave, and the rest are normalized digits. So is a sum near overflow.
inline void canonicalize(Total total, Spill* spill) {
  if (is_one_pair(total)) {
    const Pair both = two_sum(total.pairs->high, total.pairs->low);
    *total.pairs = {both.high + 0.0, both.low + 0.0};
    return;
  }
  const double special = special_value(total);
  Long rest(total);
  double* const leading = &total.pairs->high;
  std::fill_n(leading, 2 * total.count, 0.0);
  total.link() = nullptr;
  leading[0] = special;
  if (special != 0) return;
  for (int k = 0; k < 2 * total.count && rest.sign() != 0 && !rest.rounded().is_near_overflow(); ++k) {
    leading[k] = rest.rounded().value() + 0.0;
    rest.add(-leading[k]);
    rest.normalize();
  }
  for (int place = rest.first; place < rest.last; ++place) add_digit(total.link(), place, rest[place], spill);
}

}  // namespace ct::exact
