// Vector loops that fold rows a tile of columns at a time. The tile stays in registers over a run of
// updates to one place.
#pragma once

#include <algorithm>

#include "ctensor/host/updates.h"
#include "ctensor/host/vectors.h"
#include "ctensor/statistics.h"

#if defined(__GNUC__)
#define CT_NOINLINE __attribute__((noinline))
#define CT_LAMBDA __attribute__((always_inline))
#define CT_UNROLL _Pragma("GCC unroll 16")
#else
#define CT_NOINLINE
#define CT_LAMBDA
#define CT_UNROLL
#endif

namespace ct {

// Some processors hold a load back until every earlier store has its address. So a loop reads this
// many places before it stores anything.
constexpr int GROUP = 8;

CT_INLINE void read_group(const Updates& u, int64_t k, uint64_t* group) {
  if (u.place_size == 8) {
    for (int j = 0; j < GROUP; ++j) group[j] = place_at<int64_t>(u, k + j);
  } else {
    for (int j = 0; j < GROUP; ++j) group[j] = place_at<int32_t>(u, k + j);
  }
}

// Wide tiles are requested twice, since a processor may drop a request: from memory, then from L2.
constexpr int FAR_ROWS = 24;
constexpr int NEAR_ROWS = 8;
constexpr int64_t LONGEST_RUN = 32;  // rows, which stay cached from one tile to the next

template <int Locality, int Bytes>
CT_INLINE void request_tile(const void* tile) {
  for (int byte = 0; byte < Bytes - 1; byte += 64) request<Locality>(tile, byte, 1);
  request<Locality>(tile, Bytes - 1, 1);
}

// Where each update's cells and operands start. FAR_ROWS more entries follow, only to be prefetched.
struct Addresses {
  char* cells[MOST_ROWS + FAR_ROWS];
  const char* values[MOST_ROWS + FAR_ROWS];
  const char* weights[MOST_ROWS + FAR_ROWS];
  int64_t weight_offsets[256];  // for `fold_tiles`: of each column, within a row of weights
  int64_t count;                // of the updates before the first invalid place

  // Where the run of one place that starts at `first` ends.
  CT_INLINE int64_t end_of_run(int64_t first) const {
    const int64_t stop = std::min(count, first + LONGEST_RUN);
    int64_t last = first + 1;
    while (last < stop && cells[last] == cells[first]) ++last;
    return last;
  }
};
static_assert(sizeof(Addresses) <= LOOP_BUFFER_BYTES);

inline void find_rows(Rows rows, int64_t count, const char** out) {
  const int64_t step = rows.stride * item_size(rows.dtype);
  for (int64_t k = 0; k < count; ++k) out[k] = rows.data + (rows.offsets ? rows.offsets[k] : k) * step;
  std::fill_n(out + count, FAR_ROWS, count ? out[count - 1] : rows.data);
}

// Returns how many updates have a valid place.
inline int64_t find_cells(const Updates& u, char* cells, int64_t state_size, char** out) {
  char* const table = cells + u.origin * state_size;
  int64_t k = 0;
  if (u.runs.ends) {
    for (int64_t place = u.runs.place; k < u.count; ++k) {
      while (u.runs.ends[place] - u.runs.start <= k) ++place;
      out[k] = table + place * u.stride * state_size;
    }
  } else {
    for (const int64_t wanted = std::clamp(u.readable, u.count, u.count + FAR_ROWS); k < wanted; ++k) {
      const uint64_t place = place_at(u, k);
      if (CT_UNLIKELY(place >= u.limit)) break;
      out[k] = table + int64_t(place) * u.stride * state_size;
    }
  }
  const int64_t count = std::min(k, u.count);
  std::fill(out + k, out + count + FAR_ROWS, k ? out[k - 1] : table);
  return count;
}

// Fills the buffer of the updates, but for its cells if `cells` is null. It serves every reducer,
// which keeps their own loops small.
CT_NOINLINE inline Addresses& find_addresses(const Updates* updates, char* cells, int64_t state_size) {
  const Updates u = *updates;
  Addresses& found = *reinterpret_cast<Addresses*>(u.buffer);
  found.count = cells ? find_cells(u, cells, state_size, found.cells) : u.count;
  find_rows(u.values, found.count, found.values);
  if (u.weights.data) find_rows(u.weights, found.count, found.weights);
  return found;
}

// Dense rows

// The reducers whose update has a vector form.
template <class R>
constexpr bool has_tiles = std::is_floating_point_v<typename R::State> &&
                           (R::action == ADDS || R::action == KEEPS_LOWEST || R::action == KEEPS_HIGHEST);

template <class Cell>
constexpr int vector_length = std::max<int>(VECTOR_BYTES / sizeof(Cell), 1);

constexpr int64_t WIDEST_TILED_BYTES = 1024;     // wider rows stream better whole
constexpr int64_t NARROWEST_TILED_BYTES = 128;  // narrower ones gain only in runs

// Whether each value has a weight of its own, and the two have one dtype and layout.
template <class Given>
CT_INLINE bool weighs_elements(const Updates& u) {
  return u.weights.data && u.weights.dtype == dtype_code<Given> && u.weight_span == 1 && u.weights.step == 1;
}

template <class R, class Given>
CT_INLINE bool suits_tiles(const Updates& u) {
  using Cell = typename R::State;
  if (!std::is_same_v<Given, Cell> && weighs_elements<Given>(u)) return true;  // no other loop widens those
  if (u.width * int64_t{sizeof(Cell)} > WIDEST_TILED_BYTES) return false;
  if (u.width * int64_t{sizeof(Given)} < NARROWEST_TILED_BYTES && !u.sorted) return false;
  if (!u.weights.data) return true;
  return R::action == ADDS && (u.weight_span >= u.width || u.weight_span % vector_length<Cell> == 0 ||
                               weighs_elements<Given>(u));
}

enum class Weights { NONE, FOR_EACH_ROW, FOR_EACH_VECTOR, FOR_EACH_ELEMENT };

// Consecutive updates of one place.
template <class Cell, class Given>
struct RowRun {
  Cell* cells;
  const Cell* next_cells;  // only prefetched
  int64_t count;
  const Given* const* values;
  const Cell* const* weights;  // FOR_EACH_ELEMENT, they are really Given
  const int64_t* weight_offsets;
};

template <int Length, class Given, class Cells>
CT_INLINE void read_vector(const Given* items, Cells& out) {
  using InMemory = typename Vector<Given, Length>::InMemory;
  if constexpr (sizeof(Cells) == sizeof(InMemory) || Length == 1) {
    out = reinterpret_cast<const InMemory*>(items)->value;
  } else if constexpr (Length == 2) {
    out = Cells{items[0], items[1]};
  } else {  // GCC makes one instruction of this, and five of __builtin_convertvector
    static_assert(Length == 4);
    out = Cells{items[0], items[1], items[2], items[3]};
  }
}

template <Action action, Weights weighting, int Columns, class Cell, class Given>
CT_INLINE void fold_tile(const RowRun<Cell, Given>& run, int64_t column) {
  constexpr int length = std::min(vector_length<Cell>, Columns & -Columns), parts = Columns / length;
  using Cells = typename Vector<Cell, length>::type;
  const auto cells = reinterpret_cast<typename Vector<Cell, length>::InMemory*>(run.cells + column);
  Cells held[parts];
  [[maybe_unused]] int64_t at[parts];
  request_tile<3, Columns * sizeof(Cell)>(run.next_cells + column);
  for (int j = 0; j < parts; ++j) {
    held[j] = cells[j].value;
    at[j] = weighting == Weights::FOR_EACH_VECTOR ? run.weight_offsets[column + j * length] : 0;
  }
  for (int64_t k = 0; k < run.count; ++k) {
    request_tile<(Columns < 8 ? 3 : 2), Columns * sizeof(Given)>(run.values[k + FAR_ROWS] + column);
    if (Columns >= 8) request_tile<3, Columns * sizeof(Given)>(run.values[k + NEAR_ROWS] + column);
    [[maybe_unused]] const auto factors = [&](int64_t row) CT_LAMBDA {
      return reinterpret_cast<const Given*>(run.weights[row]) + column;
    };
    if constexpr (weighting == Weights::FOR_EACH_ELEMENT) {
      request_tile<(Columns < 8 ? 3 : 2), Columns * sizeof(Given)>(factors(k + FAR_ROWS));
      if (Columns >= 8) request_tile<3, Columns * sizeof(Given)>(factors(k + NEAR_ROWS));
    } else if constexpr (weighting != Weights::NONE) {
      prefetch(run.weights[k + FAR_ROWS] + at[0]);
    }
    if (weighting == Weights::FOR_EACH_VECTOR) prefetch(run.weights[k + FAR_ROWS] + at[parts - 1]);
    for (int j = 0; j < parts; ++j) {
      [[maybe_unused]] Cells term, factor;
      read_vector<length>(run.values[k] + column + j * length, term);
      if constexpr (weighting == Weights::FOR_EACH_ELEMENT) {
        read_vector<length>(factors(k) + j * length, factor);
        term *= factor;
      } else if constexpr (weighting != Weights::NONE) {
        term *= run.weights[k][at[j]];
      }
      if constexpr (action == ADDS) {
        held[j] += term;
      } else {  // as `beats` decides
        const auto loses = action == KEEPS_HIGHEST ? term <= held[j] : term >= held[j];
        held[j] = (loses | (held[j] != held[j])) ? held[j] : term;
      }
    }
  }
  for (int j = 0; j < parts; ++j) cells[j].value = held[j];
}

template <Action action, Weights weighting, class Cell, class Given, int Columns = 256 / sizeof(Cell)>
CT_INLINE void fold_run(const RowRun<Cell, Given>& run, int64_t width, int64_t column = 0) {
  for (; column + Columns <= width; column += Columns) fold_tile<action, weighting, Columns>(run, column);
  if constexpr (Columns > (weighting == Weights::FOR_EACH_VECTOR ? vector_length<Cell> : 1)) {
    // Each tile is a pass over the rows, so a sum takes its last few columns in one.
    constexpr bool halves = Columns > 8 || action != ADDS || weighting >= Weights::FOR_EACH_VECTOR;
    constexpr int next = halves ? Columns / 2 : Columns - 1;
    if (column < width) fold_run<action, weighting, Cell, Given, next>(run, width, column);
  }
}

template <class R, class Given>
CT_INLINE int64_t fold_tiles(const Updates* updates, char* cells) {
  using Cell = typename R::State;
  const Updates u = *updates;
  Addresses& at = find_addresses(updates, u.runs.ends ? nullptr : cells, sizeof(Cell));
  const bool each = weighs_elements<Given>(u), weighs_vectors = u.weights.data && u.weight_span < u.width && !each;
  for (int64_t j = 0, offset = 0; weighs_vectors && j < u.width; j += u.weight_span, offset += u.weights.step) {
    std::fill_n(at.weight_offsets + j, u.weight_span, offset);
  }
  for (int k = 0; k < NEAR_ROWS; ++k) prefetch_row(at.values[k], 0, 0, u.width * sizeof(Given));
  for (int64_t first = 0, last, place = u.runs.place; first < at.count; first = last) {
    RowRun<Cell, Given> run;
    if (u.runs.ends) {
      while (u.runs.ends[place] - u.runs.start <= first) ++place;  // another thread may own an empty bin
      last = std::min({u.runs.ends[place] - u.runs.start, first + LONGEST_RUN, at.count});
      Cell* const table = reinterpret_cast<Cell*>(cells) + u.origin;
      run.cells = table + place * u.stride;
      run.next_cells = table + std::min<int64_t>(place + NEAR_ROWS / 2, u.limit - 1) * u.stride;
    } else {
      last = at.end_of_run(first);
      run.cells = reinterpret_cast<Cell*>(at.cells[first]);
      run.next_cells = reinterpret_cast<Cell*>(at.cells[last - 1 + NEAR_ROWS]);
    }
    run.count = last - first;
    run.values = reinterpret_cast<const Given**>(at.values + first);
    run.weights = reinterpret_cast<const Cell**>(at.weights + first);
    run.weight_offsets = at.weight_offsets;
    if (!u.weights.data) {
      fold_run<R::action, Weights::NONE>(run, u.width);
    } else if constexpr (R::action == ADDS) {
      if (each) fold_run<ADDS, Weights::FOR_EACH_ELEMENT>(run, u.width);
      else if (weighs_vectors) fold_run<ADDS, Weights::FOR_EACH_VECTOR>(run, u.width);
      else fold_run<ADDS, Weights::FOR_EACH_ROW>(run, u.width);
    }
  }
  return at.count;
}

}  // namespace ct
