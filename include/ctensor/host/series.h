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
constexpr int64_t NEARBY_BYTES = 1 << 17;  // values this close need no prefetch
constexpr int64_t HELD_BYTES = 16 << 10;  // of states on the stack

using Doubles = Vector<double, 4>::type;
using Flags = Vector<int64_t, 4>::type;

template <class R>
struct FourStates<R, std::enable_if_t<(has_tiles<R> && std::is_same_v<typename R::State, double>) ||
                                      R::action == SKIPS_NAN>> : std::true_type {
  Doubles held;
  FourStates() = default;
  CT_INLINE FourStates(double a, double b, double c, double d) : held{a, b, c, d} {}
  CT_INLINE double operator[](int j) const { return held[j]; }
  CT_INLINE void update(const Doubles& values, const Doubles& weights, const Flags& kept) {
    if constexpr (R::action == ADDS) {
      held += kept ? values * weights : -Doubles{};
    } else if constexpr (R::action == SKIPS_NAN) {
      held = (((R::highest ? values > held : values < held) | (held != held)) & kept) ? values : held;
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
  FourStates() = default;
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
  FourStates() = default;
  CT_INLINE FourStates(int64_t a, int64_t b, int64_t c, int64_t d) : held{a, b, c, d} {}
  CT_INLINE int64_t operator[](int j) const { return held[j]; }
  CT_INLINE void update(const Doubles&, const Doubles&, const Flags& kept) { held -= kept; }
};

template <>
struct FourStates<Mean<double>> : std::true_type {
  using State = Mean<double>::State;
  Doubles sum, weight;
  FourStates() = default;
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
  FourStates() = default;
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

// Consecutive updates to one place. They end where the next run begins.
struct PlaceRun {
  int64_t place, first;
};

struct RunList {
  PlaceRun runs[MOST_ROWS + NEAR_ROWS];  // those after the last only say where it ends
  int64_t count;
};
static_assert(sizeof(RunList) <= LOOP_BUFFER_BYTES);

// Fills the buffer of the updates, up to the first invalid place. `longest` is a power of two, GROUP or more.
CT_NOINLINE inline const RunList& find_runs(const Updates* updates, int64_t longest) {
  const Updates u = *updates;
  RunList& found = *reinterpret_cast<RunList*>(u.buffer);
  int64_t count = 0, k = 0;
  if (u.runs.ends) {
    for (int64_t place = u.runs.place; k < u.count;) {
      while (u.runs.ends[place] - u.runs.start <= k) ++place;
      found.runs[count++] = {place, k};
      k = std::min({u.runs.ends[place] - u.runs.start, k + longest, u.count});
    }
  } else {
    uint64_t previous = u.limit, group[GROUP];
    const auto note = [&](uint64_t place) CT_LAMBDA {
      found.runs[count] = {int64_t(place), k++};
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
  std::fill_n(found.runs + count, NEAR_ROWS, PlaceRun{0, k});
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

// The `count` columns from `first`, up to eight. Unless `Varied`, they share their weights, and there
// is no mask.
template <class R, class Given, bool Dense, bool Varied>
struct EightColumns {
  using State = typename R::State;
  struct Held {
    FourStates<R> low, high;
  };

  const Updates& u;
  State* const table;
  const int64_t count, step;
  const Columns<Dense> values, states;  // the offsets of the states count items
  const Columns<false> mask, weights;
  const bool picks_rows;
  const Flags keeps_nan;

  CT_INLINE EightColumns(const Updates& u, State* table, int64_t first, int64_t count)
      : u(u), table(table + first * u.step), count(count), step(Dense ? 1 : u.step),
        values(u.values, sizeof(Given), first, count), states({nullptr, 0, 0, nullptr, step}, 1, 0, count),
        mask(u.mask, 1, first, count), weights(u.weights, u.weights.dtype == FLOAT32 ? 4 : 8, first, count),
        picks_rows(values.offsets && std::abs(u.values.step) <= std::abs(u.values.stride)),
        keeps_nan(Flags{} - int64_t(!u.skip_nan)) {}

  CT_INLINE Held load(int64_t place) const {
    const auto state = [&](int j) CT_LAMBDA -> State& { return table[place * u.stride + states.at[j]]; };
    return {{state(0), state(1), state(2), state(3)}, {state(4), state(5), state(6), state(7)}};
  }

  CT_INLINE void store(int64_t place, const Held& held) const {
    State* cell = table + place * u.stride;
    CT_UNROLL
    for (int j = 0; j < 8; ++j, cell += step) {
      if (j < count) *cell = j < 4 ? held.low[j % 4] : held.high[j % 4];
    }
  }

  CT_INLINE void update_four(FourStates<R>& held, const char* row, int64_t k, int j) const {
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
  }

  CT_INLINE void update(Held& held, int64_t k) const {
    const char* const row = values.row(k);
    const char* const later = picks_rows ? values.row(std::min(k + FAR_ROWS, u.count - 1)) : row + SERIES_AHEAD;
    prefetch_at(later, Dense ? 0 : k & 3, values.at[1]);  // series take turns
    if (!Dense && count > 4) prefetch_at(later, (k & 3) + 4, values.at[1]);
    update_four(held.low, row, k, 0);
    if (count > 4) update_four(held.high, row, k, 4);
  }

  CT_INLINE void fold(const PlaceRun* run, const PlaceRun* end) const {
    for (; run < end; ++run) {
      if (u.readable) {
        constexpr int64_t size = sizeof(State);
        prefetch_row(reinterpret_cast<char*>(table), run[NEAR_ROWS].place, u.stride * size, 8 * size);
      }
      Held held = load(run->place);
      for (int64_t k = run->first, last = run[1].first; k < last; ++k) update(held, k);
      store(run->place, held);
    }
  }

  // Loading and storing eight states costs more than an update. So where short runs come back to a few
  // places, their states stay in vectors for the whole batch.
  static constexpr uint64_t FEW_PLACES = HELD_BYTES / sizeof(Held);
  CT_INLINE void fold_few_places(const PlaceRun* run, const PlaceRun* end, const bool* is_named) const {
    Held held[FEW_PLACES];
    for (uint64_t place = 0; place < u.limit; ++place) {
      if (is_named[place]) held[place] = load(place);
    }
    for (int64_t k = run->first; k < end->first; ++k) {
      update(held[run->place], k);
      run += run[1].first == k + 1;
    }
    for (uint64_t place = 0; place < u.limit; ++place) {
      if (is_named[place]) store(place, held[place]);
    }
  }
};

// One column without a mask, as in the product of a sparse matrix and a vector. If it `Blends`, it takes the
// vector update, which skips NaN without a branch.
template <class R, class Given, bool Blends>
CT_INLINE void fold_column(const Updates& u, typename R::State* table, const RunList& list, int64_t column) {
  using Value = typename R::Value;
  const Columns<true> values(u.values, sizeof(Given), column, 1);
  const auto weights = reinterpret_cast<const Value*>(u.weights.data);
  const Flags keeps_nan = Flags{} - int64_t(!u.skip_nan);
  const bool lie_apart = std::abs(values.row(u.count / 2) - values.row(0)) > NEARBY_BYTES;
  for (const PlaceRun* run = list.runs; run < list.runs + list.count; ++run) {
    auto& cell = table[run->place * u.stride + column * u.step];
    auto state = cell;
    FourStates<R> held(state, state, state, state);
    const int64_t last = run[1].first, ahead = std::min<int64_t>(FAR_ROWS, u.count - last);
    for (int64_t k = run->first; k < last; ++k) {
      if (lie_apart) prefetch(values.row(k + ahead));
      const Value value = *reinterpret_cast<const Given*>(values.row(k)), weight = weights[k * u.weights.stride];
      const Doubles four = {value, value, value, value};
      if constexpr (Blends) held.update(four, Doubles{weight, weight, weight, weight}, (four == four) | keeps_nan);
      else if constexpr (R::takes_weights) R::update(state, value, weight, 0);
      else R::update(state, value, 0);
    }
    cell = Blends ? held[0] : state;
  }
}

template <class R, class Given = typename R::Value>
int64_t fold_series(const Updates* updates, char* cells) {
  using Usual = EightColumns<R, Given, false, false>;
  static constexpr typename R::Value ONE = 1;
  constexpr int dtype = dtype_code<typename R::Value>;
  Updates u = *updates;
  if (!u.weights.data) u.weights = {reinterpret_cast<const char*>(&ONE), dtype, 0, nullptr, 0};
  if (u.weight_span >= u.width) u.weights.step = 0;
  const auto table = reinterpret_cast<typename R::State*>(cells) + u.origin;
  const bool plain = !(u.mask.data || u.weights.step || u.weights.offsets) && u.weights.dtype == dtype;
  const bool varied = !plain || (updates->weights.data && !is_often_weighted<R>);
  const bool dense = u.step == 1 && u.values.step == 1;
  // Series are followed through the whole batch. Rows are read a few at a time, from end to end.
  const bool are_rows = u.width > 8 && std::abs(u.values.step) < std::abs(u.values.stride);
  const RunList& list = find_runs(updates, are_rows ? ROWS_TOGETHER : MOST_ROWS);
  const PlaceRun* const last = list.runs + list.count;
  if (plain && u.width <= (u.sorted ? 2 : 1)) {
    for (int64_t column = 0; column < u.width; ++column) {
      // GCC packs and unpacks a Mean's two sums at every scalar update.
      if (u.skip_nan || std::is_same_v<R, Mean<double>>) fold_column<R, Given, true>(u, table, list, column);
      else fold_column<R, Given, false>(u, table, list, column);
    }
    return last->first;
  }
  if (!(varied || are_rows || dense) && u.limit <= std::min<uint64_t>(Usual::FEW_PLACES, list.count / 4)) {
    bool is_named[Usual::FEW_PLACES] = {};  // another thread may own the other places
    for (const PlaceRun* run = list.runs; run < last; ++run) is_named[run->place] = true;
    for (int64_t first = 0; first < u.width; first += 8) {
      Usual(u, table, first, u.width - first).fold_few_places(list.runs, last, is_named);
    }
    return last->first;
  }
  for (const PlaceRun *run = list.runs, *end; run < last; run = end) {
    end = are_rows ? run + 1 : last;
    int64_t first = 0;
    for (; dense && !varied && first + 8 <= u.width; first += 8) {
      EightColumns<R, Given, true, false>(u, table, first, 8).fold(run, end);
    }
    for (; first < u.width; first += 8) {
      // These are one call, compiled for the usual cases.
      if (varied) EightColumns<R, Given, false, true>(u, table, first, u.width - first).fold(run, end);
      else if (first + 8 <= u.width) Usual(u, table, first, 8).fold(run, end);
      else Usual(u, table, first, u.width - first).fold(run, end);
    }
  }
  return last->first;
}
#if !defined(__clang__)
#pragma GCC diagnostic pop
#endif
#endif

}  // namespace ct
