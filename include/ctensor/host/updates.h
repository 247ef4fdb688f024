// What the CPU's fold engine hands to a reducer's innermost loops. fold.h has the loops.
#pragma once

#include "ctensor/access.h"
#include "ctensor/host/loop.h"

namespace ct {

// Item j of row k lies (offsets ? offsets[k] : k) * stride + j * step items after `data`.
struct Rows {
  const char* data;  // null if there is no such operand
  int dtype;
  int64_t stride;
  const int64_t* offsets;
  int64_t step;
};

// Updates in a Plan's order: the run of place p ends at update ends[p] of the whole sequence. These
// updates begin at `start`, which is not before the run of `place`.
struct Runs {
  const int64_t* ends;
  int64_t place, start;
};

// Some updates, each with `width` elements. Element j of an update to place p goes to the cell
// origin + p * stride + j * step.
struct Updates {
  int64_t count, width;
  const char* places;  // may be the caller's own index, so a loop checks each one that it uses
  int place_size;      // int32 or int64
  uint64_t limit;      // of the valid places
  Runs runs;           // unless `ends` is null, `rows` and `float_rows` take these for the places
  int64_t origin, stride, step;
  int64_t first;  // update k is number picks[k], or first + k without picks
  const int64_t* picks;
  int64_t first_position;  // the Scatter's
  Rows values, weights, mask;
  int64_t weight_span;  // how many consecutive elements share a weight; `width` or more for all
  bool skip_nan;
  Spill* spill;

  // These affect only speed.
  bool sorted;                         // the places ascend, and no other thread can change them
  int64_t readable;                    // places that may be looked at to prefetch cells; 0 for none
  int64_t places_ahead, values_ahead;  // bytes to what is read later; 0 if the inputs are cached
  char* buffer;                        // LOOP_BUFFER_BYTES for the loop's own use
};

constexpr int64_t MOST_POINTS = 4096, MOST_ROWS = 1024;  // in one call of a loop
constexpr int64_t LOOP_BUFFER_BYTES = 32 << 10;

// Applies updates whose values and weights have the reducer's dtype. It stops at the first invalid
// place, and returns how many it applied.
using FoldLoop = int64_t (*)(const Updates* updates, char* cells);

// Updates that each lie in a record: a value of the reducer's dtype, and then an int32 place.
struct Records {
  const char* data;
  int64_t count;
  uint64_t limit;  // of the places

  // These affect only speed.
  int64_t following;                  // how many records after `data` those of the next call start
  bool is_cached;                     // the cells need no request
  int64_t later_place, later_places;  // cells to request for a later call: the first, and how many for each group
};

// Takes one step on each state of a dense table, with one operand for each.
using TableLoop = void (*)(char* cells, const char* operands, int64_t count);

// The loops of one reducer. Those marked optional may be null.
struct FoldLoops {
  FoldLoop points;  // for a width of 1, and operands without offsets
  // Optional: as `points` without weights, for float32 values where the reducer takes float64.
  FoldLoop float_points;
  FoldLoop rows;  // for any width
  void (*records)(const Records* records, char* cells);  // optional; for a dense table
  // Optional: as `rows`, for float32 values where the reducer takes float64. The weights may be float32
  // too, if each element has its own and all steps are 1.
  FoldLoop float_rows;
  // Optional: as `rows`, with a `weight_span` of 1 or the whole width, and weights of either float dtype.
  // It heeds `skip_nan`, and is the only loop that heeds the mask. It stores unwanted cells back unchanged.
  FoldLoop series;
  FoldLoop float_series;  // as `float_rows` is to `rows`
  bool skips_nan;         // the loops for points and rows heed `skip_nan` in the same way
  // Optional: applies a whole access that `has_short_rows`, whose values have the reducer's dtype.
  // Returns false if some index was invalid; the other updates are applied.
  bool (*along)(const Access* access, char* cells);
  // Sets each state to the identity. One that is not `in_cell` may be given its first value too.
  TableLoop reset;
  TableLoop merge;  // the operands are later states; null if the reducer `spills`
  // As `merge`, into cells that are `step` apart; null for a SEQUENTIAL reducer. It neither reads nor
  // writes a cell whose later state is the identity, since another thread may own it.
  void (*merge_named)(char* cells, int64_t step, const char* later, int64_t count, Spill* spill);
  // Optional: gives cell k of a dense table `times[k]` updates of one value, and leaves it alone for 0.
  // Fresh cells are reset first.
  void (*repeat)(char* cells, bool fresh, const int64_t* times, int64_t count, const char* value);
};

// Without an Index type, `place_size` decides.
template <class Index = void>
CT_INLINE uint64_t place_at(const Updates& u, int64_t k) {
  if constexpr (std::is_void_v<Index>) {
    return u.place_size == 8 ? place_at<int64_t>(u, k) : place_at<int32_t>(u, k);
  } else {
    return int64_t(read_once(reinterpret_cast<const Index*>(u.places) + k));
  }
}

CT_INLINE int64_t number_at(const Updates& u, int64_t k) {
  return u.first_position + (u.picks ? u.picks[k] : u.first + k);
}

}  // namespace ct
