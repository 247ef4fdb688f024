// Vector loops that fold eight columns at a time, however far apart they lie: series side by side, rows
// with gaps, and rows of states that are not plain numbers. The states stay in registers over a run of
// updates to one place. Each column has a plain loop's bits.
#pragma once

#include <cstdlib>

#include "ctensor/host/tiles.h"

namespace ct {

// FourStates<R> holds four states in vectors, and has an update that `kept` turns off without a branch.
// Values that are not kept are zero or NaN. Updates without weights have a weight of 1, which changes no bit.
template <class R, class = void>
struct FourStates : std::false_type {};

#if defined(__GNUC__)
#if !defined(__clang__)
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wmaybe-uninitialized"  // GCC 12 builds these vectors half by half
#endif
constexpr int64_t ROWS_TOGETHER = 16;  // more would be too many streams for the processor to follow
constexpr int64_t SERIES_AHEAD = 128;  // bytes

using Doubles = Vector<double, 4>::type;
using Flags = Vector<int64_t, 4>::type;

template <class R>
struct FourStates<R, std::enable_if_t<has_tiles<R> && std::is_same_v<typename R::State, double>>>
    : std::true_type {
  Doubles held;
  CT_INLINE FourStates(double a, double b, double c, double d) : held{a, b, c, d} {}
  CT_INLINE double operator[](int j) const { return held[j]; }
  CT_INLINE void update(const Doubles& values, const Doubles& weights, const Flags& kept) {
    if constexpr (R::action == ADDS) {
      held += kept ? values * weights : -Doubles{};
    } else {
      const Doubles terms = values * weights;
      const Flags loses = R::action == KEEPS_HIGHEST ? terms <= held : terms >= held;
      held = (loses | (held != held) | ~kept) ? held : terms;
    }
  }
};

// A product of two floats is exact in double precision, so it is still rounded once.
template <>
struct FourStates<Sum<float>> : std::true_type {
  using Floats = Vector<float, 4>::type;
  Floats held;
  CT_INLINE FourStates(float a, float b, float c, float d) : held{a, b, c, d} {}
  CT_INLINE float operator[](int j) const { return held[j]; }
  CT_INLINE void update(const Doubles& values, const Doubles& weights, const Flags& kept) {
    held += __builtin_convertvector(kept ? values * weights : -Doubles{}, Floats);
  }
};

template <class R>
struct FourStates<R, std::enable_if_t<R::action == COUNTS && std::is_same_v<typename R::Value, double>>>
    : std::true_type {
  Flags held;
  CT_INLINE FourStates(int64_t a, int64_t b, int64_t c, int64_t d) : held{a, b, c, d} {}
  CT_INLINE int64_t operator[](int j) const { return held[j]; }
  CT_INLINE void update(const Doubles&, const Doubles&, const Flags& kept) { held -= kept; }
};

template <>
struct FourStates<Mean<double>> : std::true_type {
  using State = Mean<double>::State;
  Doubles sum, weight;
  CT_INLINE FourStates(State a, State b, State c, State d)
      : sum{a.sum, b.sum, c.sum, d.sum}, weight{a.weight, b.weight, c.weight, d.weight} {}
  CT_INLINE State operator[](int j) const { return {sum[j], weight[j]}; }
  CT_INLINE void update(const Doubles& values, const Doubles& weights, const Flags& kept) {
    const Flags counted = kept & (weights != 0);
    sum += Doubles(Flags(values * weights) & counted);
    weight += Doubles(Flags(weights) & kept);
  }
};

template <>
struct FourStates<Moments<double>> : std::true_type {
  using State = Moments<double>::State;
  Doubles mean, spread, weight;
  CT_INLINE FourStates(State a, State b, State c, State d)
      : mean{a.mean, b.mean, c.mean, d.mean}, spread{a.spread, b.spread, c.spread, d.spread},
        weight{a.weight, b.weight, c.weight, d.weight} {}
  CT_INLINE State operator[](int j) const { return {mean[j], spread[j], weight[j]}; }
  CT_INLINE void update(const Doubles& given, const Doubles& weights, const Flags& kept) {
    const Flags counted = kept & (weights != 0);
    const Doubles values = Doubles(Flags(given) & counted), before = weight;
    const Doubles factor = Doubles(Flags(weights < 0 ? Doubles{} - infinity() : weights) & counted);
    weight += factor;
    const Doubles distance = values - mean, step = distance * (factor / weight);
    const Flags heavier = factor > before;
    const Doubles moved = (heavier ? values : mean) + (heavier ? distance * (-before / weight) : step);
    mean = counted ? moved : mean;
    spread += Doubles(Flags(before * step * distance + values * 0) & counted);
  }
};

template <class R>
constexpr bool is_often_weighted = R::action == ADDS || R::action == OTHER;

// The updates as runs of one place.
struct RunList {
  struct Run {
    char* cells;
    int64_t first;
  } runs[MOST_ROWS + NEAR_ROWS];  // those after the last only say where it ends
  int64_t count;
};
static_assert(sizeof(RunList) <= LOOP_BUFFER_BYTES);

// Fills the buffer of the updates, up to the first invalid place. `longest` is a power of two, GROUP or more.
CT_NOINLINE inline const RunList& find_runs(const Updates* updates, char* cells, int64_t state_size,
                                            int64_t longest) {
  const Updates u = *updates;
  RunList& found = *reinterpret_cast<RunList*>(u.buffer);
  char* const table = cells + u.origin * state_size;
  int64_t count = 0, k = 0;
  if (u.runs.ends) {
    for (int64_t place = u.runs.place; k < u.count;) {
      while (u.runs.ends[place] - u.runs.start <= k) ++place;
      found.runs[count++] = {table + place * u.stride * state_size, k};
      k = std::min({u.runs.ends[place] - u.runs.start, k + longest, u.count});
    }
  } else {
    uint64_t previous = u.limit, group[GROUP];
    const auto note = [&](uint64_t place) CT_LAMBDA {
      found.runs[count] = {table + int64_t(place) * u.stride * state_size, k++};
      count += place != previous;
      previous = place;
    };
    while (k + GROUP <= u.count) {
      if ((k & (longest - 1)) == 0) previous = u.limit;
      read_group(u, k, group);
      uint64_t changes = 0, highest = 0;
      for (int j = 0; j < GROUP; ++j) changes |= group[j] ^ previous, highest = std::max(highest, group[j]);
      if (CT_UNLIKELY(highest >= u.limit)) break;
      if (changes == 0) k += GROUP;
      for (int j = 0; j < GROUP && changes; ++j) note(group[j]);
    }
    for (uint64_t place; k < u.count && (place = place_at(u, k)) < u.limit;) note(place);
  }
  std::fill_n(found.runs + count, NEAR_ROWS, RunList::Run{table, k});
  found.count = count;
  return found;
}

// Up to eight columns of an operand. Of fewer, the last is read several times.
template <bool Dense>
struct Columns {
  const char* data;
  const int64_t* offsets;
  int64_t stride, at[8];  // in bytes

  CT_INLINE Columns(const Rows& rows, int64_t size, int64_t first, int64_t count)
      : data(rows.data + first * rows.step * size), offsets(rows.offsets), stride(rows.stride * size) {
    for (int j = 0; j < 8; ++j) at[j] = Dense ? j * size : std::min<int64_t>(j, count - 1) * rows.step * size;
  }
  CT_INLINE const char* row(int64_t k) const { return data + (offsets ? offsets[k] : k) * stride; }
  template <class T, class Four>
  CT_INLINE void read(const char* row, int j, Four& out) const {
    const auto item = [&](int i) CT_LAMBDA { return *reinterpret_cast<const T*>(row + at[j + i]); };
    if constexpr (sizeof(T) == 1) {
      out = Four{item(0), item(1), item(2), item(3)};
    } else {
      typename Vector<T, 4>::type items = {item(0), item(1), item(2), item(3)};
      if (Dense) items = reinterpret_cast<const typename Vector<T, 4>::InMemory*>(row + at[j])->value;
      out = Four{items[0], items[1], items[2], items[3]};
    }
  }
};

// Folds some runs into the `count` columns from `first`. Unless `Varied`, the columns share their
// weights, and there is no mask.
template <class R, class Given, bool Dense, bool Varied>
CT_INLINE void fold_columns(const Updates& u, const RunList::Run* run, const RunList::Run* end, int64_t first,
                            int64_t count) {
  using State = typename R::State;
  const Columns<Dense> values(u.values, sizeof(Given), first, count);
  const Columns<Dense> states({nullptr, 0, 0, nullptr, u.step}, sizeof(State), 0, count);
  const Columns<false> mask(u.mask, 1, first, count);
  const Columns<false> weights(u.weights, u.weights.dtype == FLOAT32 ? 4 : 8, first, count);
  const int64_t step = Dense ? 1 : u.step;
  const bool picks_rows = values.offsets && std::abs(u.values.step) <= std::abs(u.values.stride);
  const Flags keeps_nan = Flags{} - int64_t(!u.skip_nan);
  for (; run < end; ++run) {
    char* const cells = run->cells + first * step * sizeof(State);
    if (u.readable) prefetch_row(run[NEAR_ROWS].cells, first, step * sizeof(State), 8 * sizeof(State));
    const auto state = [&](int j) CT_LAMBDA -> State& { return *reinterpret_cast<State*>(cells + states.at[j]); };
    FourStates<R> low(state(0), state(1), state(2), state(3)), high(state(4), state(5), state(6), state(7));
    for (int64_t k = run->first, last = run[1].first; k < last; ++k) {
      const char* const row = values.row(k);
      const char* const later = picks_rows ? values.row(std::min(k + FAR_ROWS, u.count - 1)) : row + SERIES_AHEAD;
      prefetch_at(later, Dense ? 0 : k & 3, values.at[1]);  // series take turns
      if (!Dense && count > 4) prefetch_at(later, (k & 3) + 4, values.at[1]);
      const auto update = [&](FourStates<R>& held, int j) CT_LAMBDA {
        Doubles given, factors;
        values.template read<Given>(row, j, given);
        Flags kept = (given == given) | keeps_nan, wanted;
        if (!Varied) {
          const auto shared = reinterpret_cast<const typename R::Value*>(weights.data + k * weights.stride);
          const double weight = is_often_weighted<R> ? *shared : 1;
          factors = Doubles{weight, weight, weight, weight};
        } else if (u.weights.dtype == FLOAT32) {
          weights.template read<float>(weights.row(k), j, factors);
        } else {
          weights.template read<double>(weights.row(k), j, factors);
        }
        if (Varied && u.mask.data) {
          mask.template read<uint8_t>(mask.row(k), j, wanted);
          kept &= wanted != 0;
          given = Doubles(Flags(given) & kept);
        }
        held.update(given, factors, kept);
      };
      update(low, 0);
      if (count > 4) update(high, 4);
    }
    State* cell = reinterpret_cast<State*>(cells);
    CT_UNROLL
    for (int j = 0; j < 8; ++j, cell += step) {
      if (j < count) *cell = j < 4 ? low[j % 4] : high[j % 4];
    }
  }
}

template <class R, class Given = typename R::Value>
int64_t fold_series(const Updates* updates, char* cells) {
  static constexpr typename R::Value ONE = 1;
  constexpr int dtype = dtype_code<typename R::Value>;
  Updates u = *updates;
  if (!u.weights.data) u.weights = {reinterpret_cast<const char*>(&ONE), dtype, 0, nullptr, 0};
  if (u.weight_span >= u.width) u.weights.step = 0;
  const bool varied = u.mask.data || u.weights.step || u.weights.offsets || u.weights.dtype != dtype ||
                      (updates->weights.data && !is_often_weighted<R>);
  const bool dense = u.step == 1 && u.values.step == 1;
  // Series are followed through the whole batch. Rows are read a few at a time, from end to end.
  const bool are_rows = u.width > 8 && std::abs(u.values.step) < std::abs(u.values.stride);
  const RunList& list = find_runs(updates, cells, sizeof(typename R::State), are_rows ? ROWS_TOGETHER : MOST_ROWS);
  for (const RunList::Run *run = list.runs, *last = run + list.count, *end; run < last; run = end) {
    end = are_rows ? run + 1 : last;
    int64_t first = 0;
    for (; dense && !varied && first + 8 <= u.width; first += 8) {
      fold_columns<R, Given, true, false>(u, run, end, first, 8);
    }
    for (; first < u.width; first += 8) {
      // These are one call, compiled for the usual cases.
      if (varied) fold_columns<R, Given, false, true>(u, run, end, first, u.width - first);
      else if (first + 8 <= u.width) fold_columns<R, Given, false, false>(u, run, end, first, 8);
      else fold_columns<R, Given, false, false>(u, run, end, first, u.width - first);
    }
  }
  return list.runs[list.count].first;
}
#if !defined(__clang__)
#pragma GCC diagnostic pop
#endif
#endif

}  // namespace ct
