// Adds rows to one row, a register-sized tile at a time.
#pragma once

#include <algorithm>

#include "ctensor/host/loop.h"

namespace ct {

// Compilers keep an array of a few vectors in registers, but not one of many scalars.
#if defined(__GNUC__)
constexpr int VECTOR_BYTES = 32;

template <class T, int Count>
struct Vector {
  typedef T type __attribute__((vector_size(Count * sizeof(T)), aligned(sizeof(T)), may_alias));
};
#define CT_CONVERT_VECTOR(vector, Type) __builtin_convertvector(vector, Type)
#else
constexpr int VECTOR_BYTES = 0;

template <class T, int Count>
struct Vector {
  using type = T;
};
#define CT_CONVERT_VECTOR(vector, Type) Type(vector)
#endif

// Rows are requested twice, since a processor may drop a request: from memory, then from L2.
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
  constexpr int lanes = std::clamp<int>(VECTOR_BYTES / sizeof(Cell), 1, Columns);
  constexpr int parts = Columns / lanes;
  using Cells = typename Vector<Cell, lanes>::type;
  using Values = typename Vector<Value, lanes>::type;
  Cells* const cells = reinterpret_cast<Cells*>(target + column);
  Cells sums[parts];
  request_tile<3, Columns * sizeof(Cell)>(next_target + column);
  for (int j = 0; j < parts; ++j) sums[j] = cells[j];
  for (int64_t k = 0; k < count; ++k) {
    request_tile<2, Columns * sizeof(Value)>(rows[k + FAR_ROWS] + column);
    request_tile<3, Columns * sizeof(Value)>(rows[k + NEAR_ROWS] + column);
    const Values* const values = reinterpret_cast<const Values*>(rows[k] + column);
    for (int j = 0; j < parts; ++j) {
      if constexpr (Weighted) sums[j] += CT_CONVERT_VECTOR(values[j], Cells) * weights[k];
      else sums[j] += CT_CONVERT_VECTOR(values[j], Cells);
    }
  }
  for (int j = 0; j < parts; ++j) cells[j] = sums[j];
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
    add_rows<Cell, Value, Columns / 2>(target, width, rows, weights, count, next_target, column);
  }
}

}  // namespace ct
