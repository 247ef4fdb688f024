// The CPU scatter's innermost loops for rows, and what they share with those of fold.h.
#pragma once

#include "ctensor/host/float_flags.h"
#include "ctensor/host/one_call.h"
#include "ctensor/host/tiles.h"

namespace ct {

constexpr int LOOKAHEAD = 48;  // cache lines of cells requested ahead of their use

// These also get loops for fixed steps, which would cost too much build time for all.
template <class R, class Value = typename R::Value>
constexpr bool is_tuned = R::order != SEQUENTIAL && (std::is_floating_point_v<Value> ||
                                                     (R::action == ADDS && std::is_same_v<Value, uint64_t>) ||
                                                     std::is_same_v<R, IntegerMean<Value>>);

template <class R>
CT_INLINE void update(typename R::State& state, typename R::Value value, int64_t number) {
  if constexpr (std::is_same_v<typename R::State, Half> && R::reports_overflow) {
    // float16 is rounded in software, which would leave the processor's overflow flag unset.
    const auto is_infinite = [](Half half) { return (half.bits & 0x7fff) == 0x7c00; };
    const Half before = state;
    R::update(state, value, number);
    if (CT_UNLIKELY(is_infinite(state)) && !is_infinite(before) && std::isfinite(convert<double>(value))) {
      raise_overflow();
    }
  } else {
    R::update(state, value, number);
  }
}

template <class R>
CT_INLINE typename R::State* table_of(const Updates& u, char* cells) {
  return reinterpret_cast<typename R::State*>(cells) + u.origin;
}

// Rows

// How many bytes of cells and of values to request, for the update that comes `distance` later.
struct Requests {
  int64_t distance, cell_bytes, value_bytes;
};

CT_INLINE void request_update(const Addresses& at, int64_t k, Requests requests) {
  for (int64_t byte = 0; byte < requests.cell_bytes; byte += 64) prefetch_at(at.cells[k], byte, 1);
  for (int64_t byte = 0; byte < requests.value_bytes; byte += 64) prefetch_at(at.values[k], byte, 1);
}

// Plans the requests, and makes those for the first updates.
CT_NOINLINE inline Requests start_requests(const Updates* u, const Addresses& at, int64_t state_size) {
  static_assert(LOOKAHEAD / 2 <= FAR_ROWS);
  const auto reach = [&](int64_t step, int64_t size) {  // wherever the row starts in a cache line
    return step == 1 ? std::min<int64_t>(u->width * size, 512) + 64 - size : 1;
  };
  const int64_t bytes = reach(u->step, state_size);
  const Requests requests = {LOOKAHEAD / (bytes / 64 + 2), u->readable > 0 ? bytes : 0,
                             u->values.offsets ? reach(u->values.step, item_size(u->values.dtype)) : 0};
  for (int64_t k = 0; k < requests.distance; ++k) request_update(at, k, requests);
  return requests;
}

template <class R, class Given, bool Dense, bool Weighted>
CT_INLINE void fold_rows_as(const Updates* updates, const Addresses& at) {
  using State = typename R::State;
  using Value = typename R::Value;
  const Updates u = *updates;
  const int64_t width = u.width, step = Dense ? 1 : u.step, value_step = Dense ? 1 : u.values.step;
  const Requests requests = start_requests(updates, at, sizeof(State));
  const int64_t ahead = u.values.offsets || width * sizeof(Given) > 64 ? 0 : u.values_ahead;
  for (int64_t k = 0; k < at.count; ++k) {
    request_update(at, k + requests.distance, requests);
    if (ahead) prefetch_once(at.values[k], ahead);
    if (Weighted) prefetch(at.weights[k + requests.distance]);
    State* const row = reinterpret_cast<State*>(at.cells[k]);
    const Given* const values = reinterpret_cast<const Given*>(at.values[k]);
    const int64_t number = number_at(u, k);
    if constexpr (!Weighted) {
      for (int64_t j = 0; j < width; ++j) update<R>(row[j * step], Value(values[j * value_step]), number);
    } else if (auto weights = reinterpret_cast<const Value*>(at.weights[k]); Dense && u.weight_span == 1) {
      for (int64_t j = 0; j < width; ++j) R::update(row[j], Value(values[j]), weights[j], number);
    } else {
      for (int64_t j = 0; j < width; weights += u.weights.step) {
        const Value weight = *weights;
        for (const int64_t last = std::min(j + u.weight_span, width); j < last; ++j) {
          R::update(row[j * step], Value(values[j * value_step]), weight, number);
        }
      }
    }
  }
}

template <class R>
constexpr int LONGEST_SHORT_ROW = R::action == ADDS ? 12 : 4;

// In vectors of falling lengths.
template <int Width, class Cell, int Length = vector_length<Cell>, class Given, class... Weight>
CT_INLINE void add_row(Cell* row, const Given* values, Weight... weight) {
  for (int j = 0; j + Length <= Width; j += Length) {
    typename Vector<Cell, Length>::type term;
    read_vector<Length>(values + j, term);
    reinterpret_cast<typename Vector<Cell, Length>::InMemory*>(row + j)->value += (term * ... * weight);
  }
  constexpr int rest = Width % Length;
  if constexpr (rest > 0) add_row<rest, Cell, Length / 2>(row + Width - rest, values + Width - rest, weight...);
}

// A loop over so few columns would cost more than its body. A sum may have a weight for each row.
template <class R, class Given, int Width = 2>
CT_INLINE int64_t fold_short_rows(const Updates& u, char* cells) {
  using Value = typename R::Value;
  if constexpr (Width < LONGEST_SHORT_ROW<R>) {
    if (u.width > Width) return fold_short_rows<R, Given, Width + 1>(u, cells);
  }
  constexpr int64_t size = sizeof(typename R::State), distance = LOOKAHEAD / 2;
  const auto table = table_of<R>(u, cells);
  auto values = reinterpret_cast<const Given*>(u.values.data);
  for (int64_t k = 0; k < u.count;) {
    if (u.values_ahead) {
      prefetch_once(u.places, k * u.place_size + u.places_ahead);
      for (size_t at = 0; at < GROUP * Width * sizeof(Given); at += 64) request<0>(values, u.values_ahead + at, 1);
    }
    if (uint64_t later[GROUP]; k + distance + GROUP <= u.readable) {
      read_group(u, k + distance, later);
      for (uint64_t at : later) prefetch_row(reinterpret_cast<char*>(table), at, u.stride * size, Width * size);
    }
    for (const int64_t last = std::min(k + GROUP, u.count); k < last; ++k, values += u.values.stride) {
      const uint64_t place = place_at(u, k);
      if (CT_UNLIKELY(place >= u.limit)) return k;
      const auto row = table + int64_t(place) * u.stride;
      if constexpr (R::action != ADDS) {
        for (int j = 0; j < Width; ++j) R::update(row[j], values[j], 0);
      } else if (u.weights.data) {
        add_row<Width>(row, values, reinterpret_cast<const Value*>(u.weights.data)[k * u.weights.stride]);
      } else {
        add_row<Width>(row, values);
      }
    }
  }
  return u.count;
}

// A function of its own. Inlined beside every other loop for rows, it would be left too few registers.
template <class R, class Given>
int64_t fold_short_rows_apart(const Updates* updates, char* cells) {
  return fold_short_rows<R, Given>(Updates(*updates), cells);
}

template <class R, class Given = typename R::Value>
int64_t fold_rows(const Updates* updates, char* cells) {
  if constexpr (can_skip_nan<R>) {
    if (updates->skip_nan) return fold_rows<SkippingNan<R>, Given>(updates, cells);
  }
  const Updates u = *updates;
  const bool dense = u.step == 1 && u.values.step == 1;
  if constexpr (is_tuned<R> && R::in_cell) {
    const bool weighs_rows = R::action == ADDS && u.weight_span >= u.width && !u.weights.offsets;
    if (dense && u.width > 1 && u.width <= LONGEST_SHORT_ROW<R> && (!u.weights.data || weighs_rows) &&
        !u.values.offsets && !u.runs.ends && !(has_tiles<R> && u.sorted)) {
      constexpr FoldLoop loop = fold_short_rows_apart<R, Given>;
      const volatile FoldLoop widest_loop = CT_WIDEST(loop);  // or it would be inlined after all
      return widest_loop(updates, cells);
    }
  }
  if constexpr (has_tiles<R>) {
    if (dense && suits_tiles<R, Given>(u)) return fold_tiles<R, Given>(updates, cells);
  }
  const Addresses& at = find_addresses(updates, cells, sizeof(typename R::State));
  if (!u.weights.data) {
    // Only plain states gain from a loop that the compiler can vectorise.
    if (R::action != OTHER && dense) fold_rows_as<R, Given, true, false>(updates, at);
    else fold_rows_as<R, Given, false, false>(updates, at);
  } else if constexpr (R::takes_weights) {
    if (is_tuned<R> && R::action == ADDS && dense && (u.weight_span > 1 || u.weights.step == 1)) {
      fold_rows_as<R, Given, true, true>(updates, at);
    } else {
      fold_rows_as<R, Given, false, true>(updates, at);
    }
  }
  return at.count;
}

// An element-wise index. A cell's updates all lie in one row of it, or all in one column.

struct Steps {
  int64_t cells, index, values;
};

// Folds `lines` rows or columns of `length` updates each, from row `first` on.
template <class R, class Index>
CT_INLINE bool fold_lines(const Access& access, char* cells, int64_t first, int64_t stride, int64_t lines,
                          Steps between, int64_t length, Steps within) {
  const ct::Index& index = access.indices[0];
  Steps start = {first * access.table.strides[0], first * index.operand.strides[0],
                 first * access.stream.strides[0]};
  bool valid = true;
  for (const int64_t size = index.size; lines--;) {
    const auto line = reinterpret_cast<typename R::State*>(cells) + start.cells;
    const auto given = reinterpret_cast<const Index*>(index.operand.data) + start.index;
    const auto values = reinterpret_cast<const typename R::Value*>(access.stream.data) + start.values;
    for (int64_t j = 0; j < length; ++j) {
      int64_t at = read_once(given + j * within.index);
      if (CT_UNLIKELY(uint64_t(at) >= uint64_t(size))) {
        at = resolve(at, size, index.mode);
        valid &= at != INVALID;
        if (at < 0) continue;
      }
      update<R>((line + j * within.cells)[at * stride], values[j * within.values], 0);
    }
    start = {start.cells + between.cells, start.index + between.index, start.values + between.values};
  }
  return valid;
}

// For dense rows of 2 to 8. Returns how many came before an index that needs its mode applied.
template <class R, int Width = 2>
CT_INLINE int64_t fold_unrolled(const Access& access, char* cells, Steps down, bool along_row) {
  if constexpr (Width < 8) {
    if (access.shape[1] != Width) return fold_unrolled<R, Width + 1>(access, cells, down, along_row);
  }
  const int64_t rows = access.shape[0], size = access.indices[0].size, stride = access.indices[0].stride;
  const auto given = reinterpret_cast<const int64_t*>(access.indices[0].operand.data);
  const auto values = reinterpret_cast<const typename R::Value*>(access.stream.data);
  typename R::Value terms[Width];  // read first, so that no load waits for a store
  for (int64_t k = 0, at[Width]; k < rows; ++k) {
    CT_UNROLL for (int j = 0; j < Width; ++j) {
      at[j] = read_once(given + k * down.index + j);
      if (CT_UNLIKELY(uint64_t(at[j]) >= uint64_t(size))) return k;
      terms[j] = values[k * down.values + j];
    }
    const auto row = reinterpret_cast<typename R::State*>(cells) + k * down.cells;
    if (along_row) for (int j = 0; j < Width; ++j) R::update(row[at[j]], terms[j], 0);
    else for (int j = 0; j < Width; ++j) R::update(row[at[j] * stride + j], terms[j], 0);
  }
  return rows;
}

template <class R>
bool fold_along(const Access* access, char* cells) {
  const Index& index = access->indices[0];
  const Steps down = {access->table.strides[0], index.operand.strides[0], access->stream.strides[0]};
  const Steps across = {access->table.strides[1], index.operand.strides[1], access->stream.strides[1]};
  const int64_t rows = access->shape[0], width = access->shape[1];
  const bool along_row = across.cells == 0 && index.stride == 1, is_short = width >= 2 && width <= 8;
  int64_t first = 0;
  if constexpr ((is_tuned<R> || R::action == ASSIGNS) && std::is_arithmetic_v<typename R::State>) {
    if (index.operand.dtype == INT64 && across.index == 1 && across.values == 1) {
      if (along_row && !is_short) return fold_lines<R, int64_t>(*access, cells, 0, 1, rows, down, width, {0, 1, 1});
      if (is_short && (along_row || across.cells == 1)) first = fold_unrolled<R>(*access, cells, down, along_row);
    }
  }
  const auto fold = index.operand.dtype == INT32 ? &fold_lines<R, int32_t> : &fold_lines<R, int64_t>;
  if (across.cells || (!is_short && across.index)) {
    return fold(*access, cells, first, index.stride, rows - first, down, width, across);
  }
  // Going down the columns of a tile makes the inner loop long, and keeps one cell's updates apart.
  bool valid = true;
  for (constexpr int64_t tile = 32; first < rows; first += tile) {
    valid &= fold(*access, cells, first, index.stride, width, across, std::min(tile, rows - first), down);
  }
  return valid;
}

}  // namespace ct
