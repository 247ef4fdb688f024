// Sums the terms of one row of a sparse product by column, and delivers them in order.
#pragma once

#include <algorithm>
#include <utility>

#include "ctensor/host/bits.h"
#include "ctensor/host/loop.h"
#include "ctensor/host/total.h"
#include "ctensor/host/vectors.h"

namespace ct {

constexpr int RANKED_BYTES = 512;  // of a row's columns; more would cost too many comparisons
constexpr int RANKED_TOGETHER = 16;
constexpr int ROWS_AHEAD = 8;  // of the right operand, requested before they are needed

// A hash table with linear probing. A multiplier of 1 and no shift give each column its own cell.
struct RowTable {
  void *cells, *sums;  // each cell's column plus 1, or 0; and its Total, or null just to count
  void* found;         // the row's columns: up to `limit`, and room for RANKED_TOGETHER more
  uint64_t* bitmap;    // null, or zeros: a bit for each column, and then for each of those words
  uint64_t multiplier, shift, width, limit;

  CT_INLINE uint64_t home(uint64_t col) const { return col * multiplier >> shift; }
  CT_INLINE uint64_t after(uint64_t cell) const { return (cell + 1) & UINT64_MAX >> shift; }
};

// Adds `count` rows of a matrix, each times its factor. Each lies between a pair of `spans`, of
// which ROWS_AHEAD more are read. Returns how many columns they have, or -1 if an index is bad.
template <bool Summing, bool Direct, class Index, class Value>
int64_t add_rows(RowTable table, const int64_t* spans, const Value* factors, int64_t count,
                 const Index* cols, const Value* values, uint64_t entries) {
  using Key = std::make_unsigned_t<Index>;
  Key *cells = static_cast<Key*>(table.cells), *end = static_cast<Key*>(table.found), *begin = end;
  auto* sums = static_cast<Total<Value>*>(table.sums);
  for (int64_t row = 0; row < count; ++row, spans += 2) {
    const int64_t ahead = spans[2 * ROWS_AHEAD];
    prefetch_row(reinterpret_cast<const char*>(cols), ahead, sizeof(Index), 64);
    if (Summing) prefetch_row(reinterpret_cast<const char*>(values), ahead, sizeof(Value), 64);
    const uint64_t first = spans[0], last = spans[1];
    if (first >= last) continue;
    if (last > entries) return -1;
    if (std::min(end - begin + last - first, table.width) > table.limit) return -1;
    const Value factor = Summing ? factors[row] : Value{};
    Key next = Direct ? 0 : read_once(cols + first);
    for (uint64_t k = first; k < last; ++k) {
      // The next column is hashed before the stores, so that its own have their addresses early.
      const Key col = Direct ? Key(read_once(cols + k))
                             : std::exchange(next, read_once(cols + std::min(k + 1, last - 1)));
      if (CT_UNLIKELY(col >= table.width)) return -1;
      uint64_t cell = Direct ? col : table.home(col);
      if (Direct ? !cells[cell] : cells[cell] != col + 1) {
        while (CT_UNLIKELY(cells[cell] && cells[cell] != col + 1)) cell = table.after(cell);
        if (!cells[cell]) cells[cell] = col + 1, *end++ = col;
      }
      if (Summing) sums[cell].add(multiply(factor, values[k]));
    }
  }
  return end - begin;
}

// Puts each of distinct keys after as many as are smaller, with no branch to mispredict. It reads
// up to RANKED_TOGETHER past the last.
template <class Key>
CT_INLINE void rank_keys(const Key* keys, int64_t count, Key* ordered) {
  constexpr int lanes = VECTOR_BYTES ? VECTOR_BYTES / sizeof(Key) : 1, parts = VECTOR_BYTES ? 2 : 8;
  for (int64_t first = 0; first < count; first += lanes * parts) {
    auto* group = reinterpret_cast<const typename Vector<Key, lanes>::InMemory*>(keys + first);
    typename Vector<Key, lanes>::type ranks[parts] = {};
    for (int64_t other = 0; other < count; ++other) {
      for (int p = 0; p < parts; ++p) ranks[p] += group[p].value > keys[other];
    }
    Key places[lanes * parts], spare;
    memcpy(places, ranks, sizeof places);
    for (int k = 0; k < lanes * parts; ++k) {
      Key* place = ordered + (VECTOR_BYTES ? -places[k] : places[k]);  // a vector's `true` is -1
      *(first + k < count ? place : &spare) = keys[first + k];
    }
  }
}

// Copies distinct columns in order.
template <class Index>
void sort_columns(const Index* found, int64_t count, Index* cols, uint64_t* bitmap, int64_t width) {
  if (count * sizeof(Index) <= RANKED_BYTES) {
    rank_keys(found, count, cols);
  } else if (bitmap && width >> 12 < 32 * count) {
    uint64_t* summary = bitmap + (width >> 6) + 1;
    for (int64_t k = 0; k < count; ++k) {
      const Index col = found[k];
      bitmap[col >> 6] |= uint64_t{1} << (col & 63);
      summary[col >> 12] |= uint64_t{1} << (col >> 6 & 63);
    }
    for (int64_t k = 0; k <= width >> 12; ++k) {
      for (uint64_t words = std::exchange(summary[k], 0); words; words &= words - 1) {
        const int64_t at = 64 * k + lowest_bit(words);
        for (uint64_t bits = std::exchange(bitmap[at], 0); bits; bits &= bits - 1) {
          *cols++ = Index(64 * at + lowest_bit(bits));
        }
      }
    }
  } else {
    std::sort(cols, std::copy_n(found, count, cols));
  }
}

// Writes the table's `count` entries, and empties it.
template <bool Summing, bool Direct, class Index, class Value>
void drain(RowTable table, int64_t count, Index* cols, Value* values) {
  using Key = std::make_unsigned_t<Index>;
  Key* cells = static_cast<Key*>(table.cells);
  auto* sums = static_cast<Total<Value>*>(table.sums);
  Index* found = static_cast<Index*>(table.found);
  if (Summing) CT_WIDEST(sort_columns<Index>)(found, count, cols, table.bitmap, table.width);
  else cols = found;
  Key next = count ? cols[0] : 0;
  for (int64_t k = 0; k < count; ++k) {
    const Key col = std::exchange(next, cols[std::min(k + 1, count - 1)]);
    uint64_t cell = Direct ? col : table.home(col);
    while (!Direct && CT_UNLIKELY(cells[cell] != col + 1)) cell = table.after(cell);
    cells[cell] = 0;
    if (Summing) values[k] = std::exchange(sums[cell], Total<Value>{}).rounded();
  }
}

// The loops for a table. A call through a pointer leaves each of them all the registers.
template <class Value, class Index>
struct RowLoops {
  decltype(&add_rows<true, true, Index, Value>) add;
  decltype(&drain<true, true, Index, Value>) write;

  void choose(const RowTable& table) {
    if (table.sums && table.shift) add = add_rows<true, false>, write = drain<true, false>;
    else if (table.sums) add = add_rows<true, true>, write = drain<true, true>;
    else if (table.shift) add = add_rows<false, false>, write = drain<false, false>;
    else add = add_rows<false, true>, write = drain<false, true>;
  }
};

}  // namespace ct
