// Adds rows to one row, a register-sized tile at a time.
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

template <int Columns, bool Weighted, class Cell, class Value>
CT_INLINE void add_tile(Cell* target, int64_t column, const Value* const* rows, const Cell* weights,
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
      if constexpr (Weighted) sums[j] += term * weights[k];
      else sums[j] += term;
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
    if (weights) add_tile<Columns, true>(target, column, rows, weights, count, next_target);
    else add_tile<Columns, false>(target, column, rows, weights, count, next_target);
  }
  if constexpr (Columns > 1) {
    if (column == width) return;
    // Each tile is a pass over the rows, so the last few columns go in one.
    constexpr int next = Columns > 8 ? Columns / 2 : Columns - 1;
    add_rows<Cell, Value, next>(target, width, rows, weights, count, next_target, column);
  }
}

}  // namespace ct
