// The kernel that folds segments, for every reducer.
//
// One thread folds one column of one segment, so the threads of a warp read along a row. A long
// segment would leave the device idle. Where the reducer may be split, earlier launches therefore
// fold each aligned span of 64, 64^2, ... visits that lies inside a long segment, and its thread
// merges those in order. The spans depend on the data alone, so the bits are the same on every run.
//
// Where a sum in single precision would drift, its thread moves it into float64 after every span's
// worth of visits. An update is then rounded at most 64 times, and once more for each level.
#pragma once

#include "ctensor/cuda/sorting.h"
#include "ctensor/cuda/updates.h"

namespace ct::gpu {

constexpr int SPAN_BITS = 6;
constexpr int MAX_LEVELS = 10;
constexpr int64_t LONG_SEGMENT = 3 << SPAN_BITS;

// The float64 sum of states that consist of floats.
template <class R>
struct WideSum {
  using State = typename R::State;
  static constexpr int PARTS = may_drift<R> ? sizeof(State) / sizeof(float) : 1;
  struct Floats {
    float part[PARTS];
  };
  double part[PARTS];

  CT_DEVICE WideSum() { CT_EACH(k, PARTS) part[k] = -0.0; }

  CT_DEVICE void take(State& state) {
    const Floats given = bit_cast<Floats>(state);
    CT_EACH(k, PARTS) part[k] += given.part[k];
    state = R::identity();
  }

  CT_DEVICE State rounded() const {
    Floats result;
    CT_EACH(k, PARTS) result.part[k] = float(part[k]);
    return bit_cast<State>(result);
  }
};

template <class R>
struct Fold {
  using State = typename R::State;
  // The large states belong to reducers whose arithmetic hides the loads.
  static constexpr int N = sizeof(State) <= 8 || is_pack<State> ? BATCH : 1;

  Task task;
  Segments segments;
  int levels;
  State* spans[MAX_LEVELS + 1];  // by level, from 1
  int level;                     // that this launch computes; 0 for the segments themselves

  CT_DEVICE bool inside_long_segment(int64_t begin, int64_t end) const {
    const int64_t* offsets = segments.offsets;
    if (!offsets) return true;
    const int64_t next = bisect(1, segments.count, [&](int64_t s) { return offsets[s] <= begin; });
    return offsets[next - 1] <= begin && end <= offsets[next] &&
           offsets[next] - offsets[next - 1] > LONG_SEGMENT;
  }

  CT_DEVICE void absorb(State& state, int64_t begin, int64_t end, int64_t column,
                        int64_t column_offset) const {
    CT_NO_UNROLL
    for (; begin < end; begin += N) {
      int64_t visits[N], columns[N], column_offsets[N];
      bool live[N];
      CT_EACH(u, N) {
        live[u] = begin + u < end;
        visits[u] = live[u] ? begin + u : begin;
        columns[u] = column;
        column_offsets[u] = column_offset;
      }
      task.updates.template visit<R>(visits, columns, column_offsets, live,
                                     [&](int, auto apply) { apply(state); });
    }
  }

  CT_DEVICE void operator()(int64_t item) const {
    const int64_t part = task.width.divide(item), column = item - part * task.width.value;
    int64_t begin = 0, end = segments.visits;
    State state = R::identity(), *home;
    int usable_levels;
    if (level) {
      begin = part << SPAN_BITS * level;
      end = (part + 1) << SPAN_BITS * level;
      if (!inside_long_segment(begin, end)) return;
      home = spans[level] + item;
      usable_levels = level - 1;
    } else {
      if (segments.offsets) begin = segments.offsets[part], end = segments.offsets[part + 1];
      if (begin >= end) return;
      const int64_t bin = segments.bins.data ? segments.bins[begin] : part;
      home = reinterpret_cast<State*>(task.cells.data) + task.cells.rows(bin) +
             task.cells.columns(column);
      state = *home;
      usable_levels = end - begin > LONG_SEGMENT ? levels : 0;
      if (R::action == ASSIGNS && !task.updates.skip_nan && !task.updates.mask) begin = end - 1;
    }
    const int64_t column_offset = task.updates.columns(column);
    [[maybe_unused]] const bool widens = task.summation != SERIAL && end - begin > MOST_ADDITIONS;
    [[maybe_unused]] WideSum<R> wide;
    CT_NO_UNROLL
    while (begin < end) {
      int64_t stop = end;
      if constexpr (may_drift<R>) {
        if (widens) wide.take(state);
        if (widens && end - begin > 1 << SPAN_BITS) stop = begin + (1 << SPAN_BITS);
      }
      if constexpr (R::order != SEQUENTIAL) {
        int taken = 0;
        CT_NO_UNROLL
        for (; taken < usable_levels; ++taken) {
          const int64_t larger = int64_t{1} << SPAN_BITS * (taken + 1);
          if (begin & (larger - 1) || larger > end - begin) break;
        }
        if (taken) {
          R::merge(state, spans[taken][(begin >> SPAN_BITS * taken) * task.width.value + column]);
          begin += int64_t{1} << SPAN_BITS * taken;
          continue;
        }
        const int64_t boundary = (begin | ((1 << SPAN_BITS) - 1)) + 1;
        if (usable_levels && boundary < end) stop = boundary;
      }
      absorb(state, begin, stop, column, column_offset);
      begin = stop;
    }
    if constexpr (may_drift<R>) {
      if (widens) wide.take(state), state = wide.rounded();
    }
    *home = state;
  }
};

template <class R>
void fold_with(const Task& task, const Segments& segments, Workspace& workspace) {
  Fold<R> body{task, segments, 0, {}, 0};
  const auto states_at = [&](int level) {
    return (segments.visits >> SPAN_BITS * level) * task.width.value;
  };
  const bool splits = R::order == EXACT || (R::order == ROUNDED && !task.in_order);
  if (splits && segments.visits > LONG_SEGMENT) {
    while (body.levels < MAX_LEVELS && states_at(body.levels + 1)) {
      ++body.levels;
      body.spans[body.levels] = workspace.take<typename R::State>(states_at(body.levels));
    }
  }
  for (body.level = 1; body.level <= body.levels; ++body.level) launch(states_at(body.level), body);
  body.level = 0;
  launch(segments.count * task.width.value, body);
}

// The reducers are compiled in families, one to a file, so that the files build in parallel.
enum class Family { ARITHMETIC, SELECTION, STATISTICS };

template <class R>
constexpr Family family_of = !R::in_cell          ? Family::STATISTICS
                             : R::reports_overflow ? Family::ARITHMETIC
                                                   : Family::SELECTION;

template <Family family, class R>
void fold_if_member(const Task& task, const Segments& segments, Workspace& workspace) {
  if constexpr (family_of<R> == family) fold_with<R>(task, segments, workspace);
}

// Does nothing if the task's reducer is of another family.
template <Family family>
void fold_family(const Task& task, const Segments& segments, Workspace& workspace) {
#define CT_TRY(name, ...) \
  if (task.reducer == name##Id) fold_if_member<family, name>(task, segments, workspace);
  CT_REDUCERS(CT_TRY)
#undef CT_TRY
}

void fold_arithmetic(const Task& task, const Segments& segments, Workspace& workspace);
void fold_selection(const Task& task, const Segments& segments, Workspace& workspace);
void fold_statistics(const Task& task, const Segments& segments, Workspace& workspace);

}  // namespace ct::gpu
