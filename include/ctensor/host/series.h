// Adds one run of several series to their cells, with a vector lane for each series.
#pragma once

#include <cstring>

#include "ctensor/host/fold.h"
#include "ctensor/host/tiles.h"

namespace ct {

constexpr int ABREAST = 8;

// Value k of series j lies at j * step + (offsets ? offsets[k] : k) * stride. Its cell is a
// Mean<double>::State if `counts`, and otherwise a double.
template <class Value>
CT_INLINE void add_abreast(char* cells, int64_t cell_step, const Value* values, int64_t step,
                           int64_t stride, const int64_t* offsets, int64_t first, int64_t last,
                           bool counts, bool skip_nan) {
  using State = Mean<double>::State;
  const auto state = [&](int j) -> State& { return *reinterpret_cast<State*>(cells + j * cell_step); };
  const auto sum = [&](int j) -> double& { return *reinterpret_cast<double*>(cells + j * cell_step); };
  static_assert(offsetof(State, sum) == 0);
#if defined(__GNUC__)
  constexpr int parts = ABREAST / 4;
  using Doubles = Vector<double, 4>::type;
  using Flags = Vector<int64_t, 4>::type;
  using Values = typename Vector<Value, 4>::type;
  const Flags keeps_nan = Flags{} - int64_t(!skip_nan);
  double so_far[ABREAST];
  for (int j = 0; j < ABREAST; ++j) so_far[j] = sum(j);
  Doubles sums[parts];
  std::memcpy(sums, so_far, sizeof sums);
  Flags kept[parts] = {};
  for (int64_t k = first; k < last; ++k) {
    for (int p = 0; p < parts; ++p) {
      const Value* at = values + (offsets ? offsets[k] : k) * stride + 4 * p * step;
      const Values given = {at[0], at[step], at[2 * step], at[3 * step]};
      const Doubles terms = __builtin_convertvector(given, Doubles);
      const Flags wanted = Flags(terms == terms) | keeps_nan;
      sums[p] += Doubles(Flags(terms) & wanted);
      kept[p] -= wanted;
    }
  }
  for (int j = 0; j < ABREAST; ++j) {
    sum(j) = sums[j / 4][j % 4];
    if (counts) state(j).weight += double(kept[j / 4][j % 4]);
  }
#else
  for (int64_t k = first; k < last; ++k) {
    for (int j = 0; j < ABREAST; ++j) {
      const double term = values[(offsets ? offsets[k] : k) * stride + j * step];
      const bool wanted = !(skip_nan && is_nan(term));
      sum(j) += zero_unless(wanted, term);
      if (counts) state(j).weight += wanted;
    }
  }
#endif
}

}  // namespace ct
