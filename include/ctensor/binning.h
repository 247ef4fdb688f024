// Which bin a coordinate falls in, exactly, on every device.
//
// Arithmetic only guesses the bin. The guess never decreases as the coordinate grows, and is set up
// from the real edges so that it is never too low. Comparisons with those edges then lower it.
#pragma once

#include "ctensor/access.h"
#include "ctensor/number.h"

namespace ct {

enum Spacing : int {
  EVEN,         // a coordinate's cell is its bin, or the one above
  LINEAR,       // a table gives the highest bin that reaches into each cell
  LOGARITHMIC,  // the same, with cells that are about even in the logarithm
  INTEGRAL,     // the edges are 64-bit integers that a double would round
};

// The head of one allocation, which holds no pointers and so can be copied to a GPU.
struct Binning {
  int64_t count;    // of bins
  int64_t outside;  // what outside points and NaN resolve to: SKIPPED or a bin
  double origin, scale, offset;
  int32_t cells;   // INTEGRAL: the bins that start within the dtype's range
  uint32_t doubt;  // EVEN: no bin starts further into its cell than this
  int32_t sure;    // EVEN: an integer's cell is its bin, if it is below this
  int spacing;
  int descends;  // the bins are numbered from the highest down
};

// Doubles from 2^20 to 2^21 have 32 bits of fraction, so adding this leaves a fixed-point number in
// the bits, and no conversion can overflow.
constexpr double CELL_ZERO = 0x1p20 + 2;
constexpr int32_t CELL_ZERO_BITS = 0x41300002;
constexpr int32_t MAX_CELLS = (1 << 20) - 8;

// Entries -1 to count + 1: -inf, the least coordinate of each bin, the least one above them all
// (NaN if there is none), and NaN.
CT_INLINE double* starts_of(const Binning* rule) {
  return reinterpret_cast<double*>(const_cast<Binning*>(rule) + 1) + 1;
}

// Under INTEGRAL, the count + 1 edges instead. Unsigned ones have their top bit flipped.
CT_INLINE int64_t* integer_edges_of(const Binning* rule) {
  return reinterpret_cast<int64_t*>(starts_of(rule));
}

// Entries -2 to cells: the last of the starts whose cell is at most this one, or -1.
CT_INLINE int32_t* tops_of(const Binning* rule) {
  return reinterpret_cast<int32_t*>(starts_of(rule) + rule->count + 2) + 2;
}

inline int64_t binning_bytes(int64_t count, int64_t cells) {
  return int64_t(sizeof(Binning)) + 8 * (count + 3) + 4 * (cells + 3);
}

CT_INLINE int32_t high_word(uint64_t bits) { return int32_t(uint32_t(bits >> 32)); }

// Grows with a positive coordinate's logarithm.
CT_INLINE double magnitude_of(double x) {
  const int32_t high = high_word(bit_cast<uint64_t>(x));
  return double(high < 0 ? 0 : high);
}

CT_INLINE uint64_t fixed_point(const Binning* rule, double x) {
  return bit_cast<uint64_t>((x - rule->origin) * rule->scale + rule->offset);
}

// As `fixed_point`, under EVEN. Over MAX_CELLS bins, the offset is near 2^31, and the fraction has 21 bits.
CT_INLINE uint64_t even_point(const Binning* rule, double x) {
  const uint64_t bits = fixed_point(rule, x), wide = (bits << 12 >> 1) + (uint64_t(CELL_ZERO_BITS - 2) << 32);
  return rule->count <= MAX_CELLS ? bits : bits >> 52 == 1023 + 31 ? wide : UINT32_MAX;
}

// The guess under EVEN. For NaN, and whatever is clearly outside, it is not in 0..count.
CT_INLINE int32_t even_cell(uint64_t fixed) {
  return int32_t(uint32_t(fixed >> 32) - CELL_ZERO_BITS);
}

// The cell under LINEAR and LOGARITHMIC, from -1 to `cells`.
CT_INLINE int32_t table_cell(const Binning* rule, uint64_t fixed) {
  const int32_t lowest = CELL_ZERO_BITS - 1, highest = CELL_ZERO_BITS + rule->cells;
  const int32_t high = high_word(fixed), raised = high < lowest ? lowest : high;
  return (raised > highest ? highest : raised) - CELL_ZERO_BITS;
}

// The last of `starts[low .. high]` that `x` reaches, or `low`.
template <class T>
CT_INLINE int32_t last_reached(const T* starts, int32_t low, int32_t high, T x) {
  for (int32_t left = high - low + 1; left > 1; left -= left / 2) {
    low += x >= starts[low + left / 2] ? left / 2 : 0;
  }
  return low;
}

// A bin's number from the highest down. What is outside stays outside.
CT_INLINE int32_t mirrored(int64_t count, int32_t bin) {
  return int32_t(uint32_t(count - 1) - uint32_t(bin));
}

// The next two give a bin, counted from the lowest, or for an outside point a number that is
// negative or at least `count`. `bin_of_integer` and `bin_of` also heed `descends`.

CT_INLINE int32_t bin_from_guess(const Binning* rule, int32_t guess, double x) {
  const uint32_t beyond = uint32_t(rule->count + 1);
  const uint32_t bin = uint32_t(guess) < beyond ? uint32_t(guess) : beyond;
  return int32_t(bin) - (x < starts_of(rule)[bin]);
}

CT_INLINE int32_t bin_from_cell(const double* starts, const int32_t* tops, int32_t cell, double x) {
  const int32_t bin = tops[cell] - (x < starts[tops[cell]]);
  if (CT_UNLIKELY(!(x >= starts[bin]))) {
    return x != x ? -1 : last_reached(starts, tops[cell - 1], bin, x);
  }
  return bin;
}

CT_INLINE int32_t bin_of_integer(const Binning* rule, int64_t bits, int dtype) {
  const int64_t* edges = integer_edges_of(rule);
  const int64_t x = dtype == UINT64 ? bits ^ INT64_MIN : bits;
  if (x > edges[rule->count]) return -1;
  const int32_t bin = last_reached(edges, -1, rule->cells - 1, x);
  return rule->descends ? mirrored(rule->count, bin) : bin;
}

CT_INLINE int32_t cell_of(const Binning* rule, double x) {
  return table_cell(rule, fixed_point(rule, rule->spacing == LOGARITHMIC ? magnitude_of(x) : x));
}

// All the steps for one point. The CPU takes each step for many points at once.
CT_INLINE int32_t bin_of(const Binning* rule, double x) {
  const int32_t bin = rule->spacing == EVEN
                          ? bin_from_guess(rule, even_cell(even_point(rule, x)), x)
                          : bin_from_cell(starts_of(rule), tops_of(rule), cell_of(rule, x), x);
  return rule->descends ? mirrored(rule->count, bin) : bin;
}

CT_INLINE void set_binning(Index* index, const Binning* rule) {
  index->mode = BINNED;
  index->binning = rule;
}

CT_INLINE const Binning* binning_of(const Index* index) { return index->binning; }

}  // namespace ct
