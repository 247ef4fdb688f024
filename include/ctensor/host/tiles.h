// Folds rows into one row, a register-sized tile at a time.
#pragma once

#include <algorithm>

#include "ctensor/host/loop.h"

namespace ct {

// Compilers keep an array of a few vectors in registers, but not one of many scalars.
template <class T, int Count>
struct Vector;

template <class T>
struct Vector<T, 1> {
  using type = T;
  struct InMemory {
    type value;
  };
};

#if defined(__GNUC__)
constexpr int VECTOR_BYTES = 32;

template <class T, int Count>
struct Vector {
  typedef T type __attribute__((vector_size(Count * sizeof(T))));
  struct __attribute__((packed, may_alias)) InMemory {
    type value;
  };
};
#else
constexpr int VECTOR_BYTES = 0;
#endif

// Wide tiles are requested twice, since a processor may drop a request: from memory, then from L2.
constexpr int FAR_ROWS = 24;
constexpr int NEAR_ROWS = 8;

template <int Locality, int Bytes>
CT_INLINE void request_tile(const void* tile) {
  for (int byte = 0; byte < Bytes - 1; byte += 64) request<Locality>(tile, byte, 1);
  request<Locality>(tile, Bytes - 1, 1);
}

enum class Fold { SUM, WEIGHTED_SUM, LOWEST, HIGHEST };

template <int Columns, Fold fold, class Cell, class Value>
CT_INLINE void fold_tile(Cell* target, int64_t column, const Value* const* rows, const Cell* weights,
                         int64_t count, const Cell* next_target) {
  constexpr int lanes = std::clamp<int>(VECTOR_BYTES / sizeof(Cell), 1, Columns & -Columns);
  constexpr int parts = Columns / lanes;
  using Cells = typename Vector<Cell, lanes>::type;
  using Values = typename Vector<Value, lanes>::InMemory;
  const auto cells = reinterpret_cast<typename Vector<Cell, lanes>::InMemory*>(target + column);
  Cells sums[parts];
  request_tile<3, Columns * sizeof(Cell)>(next_target + column);
  for (int j = 0; j < parts; ++j) sums[j] = cells[j].value;
  for (int64_t k = 0; k < count; ++k) {
    request_tile<(Columns < 8 ? 3 : 2), Columns * sizeof(Value)>(rows[k + FAR_ROWS] + column);
    if (Columns >= 8) request_tile<3, Columns * sizeof(Value)>(rows[k + NEAR_ROWS] + column);
    const auto values = reinterpret_cast<const Values*>(rows[k] + column);
    for (int j = 0; j < parts; ++j) {
      Cells term;
      if constexpr (lanes == 1) term = values[j].value;
#if defined(__GNUC__)
      else term = __builtin_convertvector(values[j].value, Cells);
#endif
      if constexpr (fold == Fold::WEIGHTED_SUM) {
        sums[j] += term * weights[k];
      } else if constexpr (fold == Fold::SUM) {
        sums[j] += term;
      } else {  // as `beats` decides
        const auto loses = fold == Fold::HIGHEST ? term <= sums[j] : term >= sums[j];
        sums[j] = (loses | (sums[j] != sums[j])) ? sums[j] : term;
      }
    }
  }
  for (int j = 0; j < parts; ++j) cells[j].value = sums[j];
}

// `weights` may be null. `next_target`, and the FAR_ROWS entries of `rows` after `count`, are only
// prefetched.
template <class Cell, class Value, int Columns = 256 / sizeof(Cell)>
CT_INLINE void add_rows(Cell* target, int64_t width, const Value* const* rows, const Cell* weights,
                        int64_t count, const Cell* next_target, int64_t column = 0) {
  for (; column + Columns <= width; column += Columns) {
    if (!weights) fold_tile<Columns, Fold::SUM>(target, column, rows, weights, count, next_target);
    else fold_tile<Columns, Fold::WEIGHTED_SUM>(target, column, rows, weights, count, next_target);
  }
  if constexpr (Columns > 1) {
    if (column == width) return;
    // Each tile is a pass over the rows, so the last few columns go in one.
    constexpr int next = Columns > 8 ? Columns / 2 : Columns - 1;
    add_rows<Cell, Value, next>(target, width, rows, weights, count, next_target, column);
  }
}

// Keeps each column's highest or lowest value. It prefetches as `add_rows` does.
template <class Cell, int Columns = 256 / sizeof(Cell)>
CT_INLINE void compare_rows(Cell* target, int64_t width, const Cell* const* rows, bool highest,
                            int64_t count, const Cell* next_target, int64_t column = 0) {
  const Cell* const none = nullptr;
  for (; column + Columns <= width; column += Columns) {
    if (highest) fold_tile<Columns, Fold::HIGHEST>(target, column, rows, none, count, next_target);
    else fold_tile<Columns, Fold::LOWEST>(target, column, rows, none, count, next_target);
  }
  if constexpr (Columns > 1) {
    if (column == width) return;
    compare_rows<Cell, Columns / 2>(target, width, rows, highest, count, next_target, column);
  }
}

// Rows whose columns have weights of their own, such as one for each head of an attention layer.
template <class Value, class Weight>
struct HeadedRows {
  const Value* const* values;
  const Weight* const* weights;
  const int64_t* weight_offsets;  // of each column, within a row of weights
  int64_t count;
};

template <int Lanes, int Parts, class Cell, class Value, class Weight>
CT_INLINE void add_headed_tile(Cell* target, int64_t column, const HeadedRows<Value, Weight>& rows,
                               const Cell* next_target) {
  using Cells = typename Vector<Cell, Lanes>::type;
  using Values = typename Vector<Value, Lanes>::InMemory;
  const auto cells = reinterpret_cast<typename Vector<Cell, Lanes>::InMemory*>(target + column);
  Cells sums[Parts];
  int64_t at[Parts];
  request_tile<3, Lanes * Parts * sizeof(Cell)>(next_target + column);
  for (int j = 0; j < Parts; ++j) {
    sums[j] = cells[j].value;
    at[j] = rows.weight_offsets[column + j * Lanes];
  }
  for (int64_t k = 0; k < rows.count; ++k) {
    request_tile<2, Lanes * Parts * sizeof(Value)>(rows.values[k + FAR_ROWS] + column);
    request_tile<3, Lanes * Parts * sizeof(Value)>(rows.values[k + NEAR_ROWS] + column);
    prefetch(rows.weights[k + FAR_ROWS] + at[0]);
    prefetch(rows.weights[k + FAR_ROWS] + at[Parts - 1]);
    const auto values = reinterpret_cast<const Values*>(rows.values[k] + column);
    for (int j = 0; j < Parts; ++j) {
      Cells term;
      if constexpr (Lanes == 1) term = values[j].value;
#if defined(__GNUC__)
      else term = __builtin_convertvector(values[j].value, Cells);
#endif
      sums[j] += term * Cell(rows.weights[k][at[j]]);
    }
  }
  for (int j = 0; j < Parts; ++j) cells[j].value = sums[j];
}

// Each `span` consecutive columns share a weight. It prefetches as `add_rows` does.
template <class Cell, class Value, class Weight>
CT_INLINE void add_headed_rows(Cell* target, int64_t width, int64_t span, const Value* const* values,
                               const Weight* const* weights, const int64_t* weight_offsets,
                               int64_t count, const Cell* next_target) {
  constexpr int lanes = std::max<int>(VECTOR_BYTES / sizeof(Cell), 1);
  const HeadedRows<Value, Weight> rows{values, weights, weight_offsets, count};
  int64_t at = 0;
  if (span % lanes == 0) {
    for (; at + 8 * lanes <= width; at += 8 * lanes) {
      add_headed_tile<lanes, 8>(target, at, rows, next_target);
    }
    for (; at + 2 * lanes <= width; at += 2 * lanes) {
      add_headed_tile<lanes, 2>(target, at, rows, next_target);
    }
  }
  for (; at + 4 <= width; at += 4) add_headed_tile<1, 4>(target, at, rows, next_target);
  for (; at < width; ++at) add_headed_tile<1, 1>(target, at, rows, next_target);
}

}  // namespace ct
