// The CPU scatter's innermost loops for rows, and what they share with those of fold.h.
#pragma once

#include "ctensor/host/float_flags.h"
#include "ctensor/host/tiles.h"

namespace ct {

constexpr int LOOKAHEAD = 48;  // cache lines of cells requested ahead of their use

// These also get loops for fixed steps, which would cost too much build time for all.
template <class R, class Value = typename R::Value>
constexpr bool is_tuned = R::order != SEQUENTIAL && (std::is_floating_point_v<Value> ||
                                                     (R::action == ADDS && std::is_same_v<Value, uint64_t>));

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

// Takes a row in vectors of falling lengths.
template <class R, int Length, class Cell, class Given, class... Weight>
CT_INLINE void fold_vectors(Cell* row, const Given* values, int64_t width, Weight... weight) {
  for (; width >= Length; width -= Length, row += Length, values += Length) {
    typename Vector<Cell, Length>::type held, term;
    read_vector<Length>(row, held);
    read_vector<Length>(values, term);
    ((term *= weight), ...);
    if constexpr (Length == 1) R::update(held, term, 0);
    else fold_vector<R::action>(held, term);
    reinterpret_cast<typename Vector<Cell, Length>::InMemory*>(row)->value = held;
  }
  if constexpr (Length > 1) {
    if (width) fold_vectors<R, Length / 2>(row, values, width, weight...);
  }
}

// For dense rows that follow each other. Their addresses cost less to work out than to look up.
template <class R, class Given, bool Weighted>
CT_INLINE int64_t fold_in_turn(const Updates& u, char* cells, int64_t width) {
  constexpr int length = vector_length<typename R::State>;
  const auto table = table_of<R>(u, cells);
  const auto weights = reinterpret_cast<const typename R::Value*>(u.weights.data);
  const int64_t step = u.stride * sizeof(*table), bytes = std::min<int64_t>(width * sizeof(*table), 512);
  const int64_t distance = LOOKAHEAD / (bytes / 64 + 2);
  auto values = reinterpret_cast<const Given*>(u.values.data);
  for (int64_t k = 0; k < u.count; ++k, values += u.values.stride) {
    if (u.values_ahead && bytes <= 64) {
      prefetch_once(u.places, k * u.place_size + u.places_ahead);
      prefetch_once(reinterpret_cast<const char*>(values), u.values_ahead);
    }
    if (k + distance < u.readable) {
      prefetch_row(reinterpret_cast<char*>(table), place_at(u, k + distance), step, bytes);
    }
    const uint64_t place = place_at(u, k);
    if (CT_UNLIKELY(place >= u.limit)) return k;
    const auto row = table + int64_t(place) * u.stride;
    if constexpr (Weighted) fold_vectors<R, length>(row, values, width, weights[k * u.weights.stride]);
    else fold_vectors<R, length>(row, values, width);
  }
  return u.count;
}

template <class R, class Given = typename R::Value>
int64_t fold_rows(const Updates* updates, char* cells) {
  const Updates u = *updates;
  const bool dense = u.step == 1 && u.values.step == 1;
  if constexpr (is_tuned<R> && (has_tiles<R> || R::action == ADDS)) {
    if (dense && !u.values.offsets && !u.runs.ends && !(has_tiles<R> && u.sorted)) {
      if (!u.weights.data) {  // the same call, compiled for rows that cost less than a loop over them
        if (u.width == 2) return fold_in_turn<R, Given, false>(u, cells, 2);
        if (u.width == 3) return fold_in_turn<R, Given, false>(u, cells, 3);
        if (u.width == 4) return fold_in_turn<R, Given, false>(u, cells, 4);
        return fold_in_turn<R, Given, false>(u, cells, u.width);
      }
      if constexpr (R::action == ADDS) {
        if (u.weight_span >= u.width && !u.weights.offsets && !weighs_elements<Given>(u)) {
          return fold_in_turn<R, Given, true>(u, cells, u.width);
        }
      }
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

// An element-wise index

template <class R, class Index>
CT_INLINE bool fold_along_as(const Access& access, char* cells, int64_t stride, int64_t step,
                             int64_t value_step) {
  const ct::Index& index = access.indices[0];
  const int64_t width = access.shape[1], size = index.size, table_stride = access.table.strides[0];
  const int64_t index_stride = index.operand.strides[0], value_stride = access.stream.strides[0];
  bool valid = true;
  for (int64_t k = 0, rows = access.shape[0]; k < rows; ++k) {
    const auto row = reinterpret_cast<typename R::State*>(cells) + k * table_stride;
    const auto given = reinterpret_cast<const Index*>(index.operand.data) + k * index_stride;
    const auto values = reinterpret_cast<const typename R::Value*>(access.stream.data) + k * value_stride;
    for (int64_t j = 0; j < width; ++j) {
      int64_t at = read_once(given + j);
      if (CT_UNLIKELY(uint64_t(at) >= uint64_t(size))) {
        at = resolve(at, size, index.mode);
        valid &= at != INVALID;
        if (at < 0) continue;
      }
      update<R>(row[j * step + at * stride], values[j * value_step], 0);
    }
  }
  return valid;
}

template <class R>
bool fold_along(const Access* access, char* cells) {
  const int64_t stride = access->indices[0].stride, step = access->table.strides[1];
  const int64_t value_step = access->stream.strides[1];
  if (access->indices[0].operand.dtype == INT32) {
    return fold_along_as<R, int32_t>(*access, cells, stride, step, value_step);
  }
  if constexpr (is_tuned<R>) {  // the same call, compiled for the usual layout
    if (stride == 1 && step == 0 && value_step == 1) return fold_along_as<R, int64_t>(*access, cells, 1, 0, 1);
  }
  return fold_along_as<R, int64_t>(*access, cells, stride, step, value_step);
}

}  // namespace ct
