// The one description that every indexed read and write lowers to, on every device.
//
// An access walks one iteration space. At each point `p` of it,
//
//     cell = dot(p, table.strides) + sum over k of resolve(indices[k] at p) * indices[k].stride
//     item = dot(p, stream.strides) + resolve(source at p) * source.stride
//
// A gather copies table[cell] to stream[item]. A scatter folds stream[item] into table[cell].
//
// The first `update_ndim` axes are update axes: their C order numbers the updates, and a scatter
// applies the updates of one cell in that order. The rest are slice axes, along which no index
// moves. Both groups are collapsed, there is at least one update axis, and no extent is
// zero. An axis with a non-zero table stride never reaches the same cell from two coordinates.
#pragma once

#include "ctensor/view.h"

namespace ct {

enum Mode : int {
  FROM_END,  // -size..size-1 are valid, and negatives count from the end
  STRICT,    // only 0..size-1 are valid
  DROP,
  WRAP,
  CLIP,
  BINNED,  // the index holds coordinates, which Index::binning resolves; outsiders are dropped
};

constexpr int64_t SKIPPED = -1;
constexpr int64_t INVALID = -2;

// Returns a position in 0..size-1, SKIPPED or INVALID.
CT_INLINE int64_t resolve(int64_t index, int64_t size, int mode) {
  if (uint64_t(index) < uint64_t(size)) return index;
  if (mode == DROP) return SKIPPED;
  if (mode == STRICT || size == 0) return INVALID;
  if (mode == CLIP) return index < 0 ? 0 : size - 1;
  if (index < 0 && index >= -size) return index + size;
  if (mode == FROM_END) return INVALID;
  const int64_t remainder = index % size;
  return remainder < 0 ? remainder + size : remainder;
}

// A uint64 index never turns negative.
CT_INLINE int64_t resolve_unsigned(uint64_t index, int64_t size, int mode) {
  if (int64_t(index) >= 0) return resolve(int64_t(index), size, mode);
  return mode == WRAP && size ? int64_t(index % uint64_t(size)) : resolve(size, size, mode);
}

struct Operand {
  char* data;  // null when an optional operand is absent; its other fields are then unset
  int dtype;
  int64_t strides[MAX_DIMS];  // elements, one per axis of the iteration space
};

struct Binning;  // binning.h

struct Index {
  Operand operand;  // any integer dtype; under BINNED, any real one
  int64_t size;     // extent of the indexed axis
  int64_t stride;   // elements between neighbours on the indexed axis
  int mode;
  const Binning* binning;  // in the device's memory; set only under BINNED
};

// What a Plan knows about indices[0], the only index. A kernel may ignore it and still be right.
struct Grouping {
  const int64_t* offsets;  // size + 1 entries, or null without a Plan
  // Bin b receives the updates order[offsets[b] .. offsets[b + 1]), which ascend. Null stands for
  // 0, 1, 2, ...
  const char* order;
  int order_dtype;     // INT32 or INT64
  const char* source;  // source[order[j]] at j, in the dtype of Access::source; null without one
};

struct Access {
  int ndim;
  int update_ndim;
  int64_t shape[MAX_DIMS];
  Operand table;    // a scatter takes only the strides: each Reduction brings its own cells
  Operand stream;   // a gather's has the table's dtype; a scatter converts it to each reducer's
  Operand weights;  // scatter only; converted like the stream
  Operand where;    // scatter only; BOOL. Indices are not checked where it is false.
  Index source;     // scatter only; FROM_END
  Grouping grouping;
  int index_count;
  Index indices[MAX_DIMS];
};

enum Summation : int { REPRODUCIBLE, SERIAL, FASTEST, EXACT_SUMS };

constexpr int MAX_REDUCTIONS = 12;

struct Reduction {
  int reducer;    // a ReducerId from reducer_list.h
  bool weighted;  // whether Access::weights applies to it
  char* cells;    // its states, addressed by the table's strides
};

class Spill;  // host/spill.h

// What one pass of a scatter computes.
struct Scatter {
  int summation;
  bool skip_nan;  // leave out the stream's NaNs
  bool negate;    // fold in -value; the reducer is a sum
  bool trusted;   // the indices and the source are private and known to be valid
  bool in_order;  // no cell's updates may be summed in parts
  Spill* spill;   // set only if some reducer `spills`
  int64_t first_position;  // what a reducer that `keeps_position` records for update 0; CPU only
  // The cells are a new, dense allocation of this many states each: the kernel first fills them
  // with the identity, and may leave them in any state on failure. Otherwise 0.
  int64_t fresh_cells;
  int reduction_count;
  Reduction reductions[MAX_REDUCTIONS];
};

// One result of each state in a dense table.
struct Finalize {
  int reducer;
  int result;        // a ResultId from reducer_list.h
  int result_dtype;  // what the reducer gives; signed if signed values shared an unsigned reducer
  const char* states;  // null if the reducer only counts, and `counts` stands in for its states
  int64_t cells;
  double ddof;
  bool weighted;  // whether to look for negative weights
  // Where the number of values in cell k comes from: the state's own `count_result` unless that is
  // -1, or else counts[k / row % bins] unless `counts` is null.
  int count_result;
  const int64_t* counts;
  int64_t bins, row;
  int64_t min_count;  // a cell with fewer values gets `fill`
  alignas(8) char fill[16];
  int dtype;  // of `fill` and `out`; not BOOL or BFLOAT16
  char* out;  // dense. It may be `states`, if those are of this dtype.
};

}  // namespace ct
