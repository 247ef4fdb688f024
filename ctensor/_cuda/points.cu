// Deposits and interpolation.
//
// A reproducible deposit sorts the points by the first node of their stencils. It then makes one
// launch for each place in the stencil, in which no two runs of equal keys meet at a node.
#include "ctensor/cuda/points.h"

#include "ctensor/cuda/sorting.h"

namespace ct::gpu {
namespace {

// These decide the order of a reproducible deposit's additions, and so its bits.
constexpr int64_t ROUND_VALUES = 1 << 27;  // sorted at a time, counting each point as four more
constexpr int SPAN_BITS = 5;               // a long run is summed as a tree of this many branches

constexpr int MAX_LEVELS = 27 / SPAN_BITS;
constexpr int64_t CHANNELS_PER_ITEM = 4;
constexpr int64_t CELLS_PER_VALUE = 8;  // with more, a grid of doubles takes more room than a sort

// Returns a Status, or 0 if the point counts.
CT_DEVICE int find_point(const Transfer& transfer, int64_t at, Point& point) {
  if (transfer.masked && transfer.masked[at]) return UNDEFINED;
  double status = 0;
  CT_EACH_NODE(a, GRID_AXES) {
    const GridAxis& axis = transfer.axes[a];
    Location location{0, 0};
    if (a >= GRID_AXES - transfer.dims) location = locate(axis, position_at(axis, at));
    point.anchors[a] = int64_t(location.anchor), point.fractions[a] = location.fraction;
    if (location.anchor < status) status = location.anchor;
  }
  return int(status);
}

CT_DEVICE void lower_to(uint64_t* cell, uint64_t value) {
  for (uint64_t seen = *cell; value < seen;) {
    const uint64_t held = compare_and_swap(cell, seen, value);
    if (held == seen) return;
    seen = held;
  }
}

int64_t first_refused(const Transfer& transfer, Workspace& workspace) {
  bool can_refuse = false;
  for (int a = GRID_AXES - transfer.dims; a < GRID_AXES; ++a) {
    can_refuse |= transfer.axes[a].mode != DROP;
  }
  if (!can_refuse || !transfer.count) return -1;
  uint64_t* first = workspace.take<uint64_t>(1);
  set_bytes(first, 0xff, sizeof *first);
  launch(transfer.count, CT_LAMBDA(int64_t at) {
    Point point;
    if (find_point(transfer, at, point) == REFUSED) lower_to(first, at);
  });
  int64_t found;
  download(&found, first, sizeof found);
  return found;
}

// The transfer on a patch of Reals for each point, whatever the grid's dtype.
template <class Real>
Transfer in_patches(const Transfer& transfer, Workspace& workspace) {
  Transfer patched = transfer;
  int64_t cells = transfer.channels;
  for (int a = GRID_AXES - 1; a >= 0; --a) {
    patched.axes[a].stride = cells;
    cells *= transfer.axes[a].order + 1;
  }
  Real* patches = workspace.take<Real>(transfer.count * cells);
  patched.grid = reinterpret_cast<char*>(patches), patched.dtype = dtype_code<Real>;
  patched.channel_stride = 1, patched.patch_stride = cells;
  launch(transfer.count * cells, CT_LAMBDA(int64_t item) {
    Point point;
    if (find_point(transfer, item / cells, point)) return;
    int64_t rest = item / transfer.channels;
    int64_t offset = item % transfer.channels * transfer.channel_stride;
    CT_EACH_NODE(back, GRID_AXES) {
      const int a = GRID_AXES - 1 - back, width = transfer.axes[a].order + 1;
      const int64_t node = node_at(transfer.axes[a], point.anchors[a] + rest % width);
      if (node < 0) return;
      offset += node * transfer.axes[a].stride;
      rest /= width;
    }
    patches[item] = load_converted<Real>(transfer.grid, transfer.dtype, offset);
  });
  return patched;
}

// In these two, a work item takes a few channels of one point.
template <class Real, int Order>
void read_points(const Transfer& transfer) {
  const int64_t groups = divide_up(transfer.channels, CHANNELS_PER_ITEM);
  launch(transfer.count * groups, CT_LAMBDA(int64_t item) {
    const int64_t at = groups == 1 ? item : item / groups;
    Real* results = reinterpret_cast<Real*>(transfer.values) + at * transfer.value_stride;
    const Real* nodes = reinterpret_cast<Real*>(transfer.grid) + at * transfer.patch_stride;
    Point point;
    const int status = find_point(transfer, at, point);
    if (status) point = {};
    CT_NO_UNROLL
    for (int output = 0; output < transfer.outputs; ++output) {
      const Stencil<Real, Order> stencil(transfer, point, output);
      CT_NO_UNROLL
      for (int64_t channel = item - at * groups; channel < transfer.channels; channel += groups) {
        const Real* grid = nodes + channel * transfer.channel_stride;
        Real value = status == OUTSIDE ? Real(0) : Real(NAN);
        if (!status) value = scaled(transfer, output, stencil.read(grid));
        if (!status && !is_finite<Real>(value)) {
          value = read_non_finite<Real, Order>(transfer, point, output, grid);
        }
        results[(channel * transfer.outputs + output) * transfer.value_channel_stride] = value;
      }
    }
  });
}

// The grid holds doubles.
template <int Order>
void add_atomically(const Transfer& transfer) {
  const int64_t groups = divide_up(transfer.channels, CHANNELS_PER_ITEM);
  launch(transfer.count * groups, CT_LAMBDA(int64_t item) {
    const int64_t at = groups == 1 ? item : item / groups;
    Point point;
    if (find_point(transfer, at, point)) return;
    const Stencil<double, Order> stencil(transfer, point);
    CT_NO_UNROLL
    for (int64_t channel = item - at * groups; channel < transfer.channels; channel += groups) {
      double* grid = reinterpret_cast<double*>(transfer.grid) + channel * transfer.channel_stride;
      const auto add = [&](int, int64_t offset, double share) { atomic_add(grid + offset, share); };
      spread(transfer, point, stencil, value_at(transfer, at, channel), add);
    }
  });
}

int64_t cells_of(const Transfer& transfer) {
  return transfer.axes[0].size * transfer.axes[1].size * transfer.axes[2].size * transfer.channels;
}

// Float32 atomics would round at every point, so they go to a dense grid of doubles first.
template <int Order>
void add_through_doubles(const Transfer& transfer, Workspace& workspace) {
  const int64_t cells = cells_of(transfer);
  double* sums = workspace.take<double>(cells);
  set_bytes(sums, 0, cells * sizeof(double));
  Transfer wide = transfer;
  wide.grid = reinterpret_cast<char*>(sums), wide.dtype = FLOAT64, wide.channel_stride = 1;
  int64_t stride = transfer.channels;
  for (int a = GRID_AXES - 1; a >= 0; --a) wide.axes[a].stride = stride, stride *= wide.axes[a].size;
  add_atomically<Order>(wide);
  launch(cells, CT_LAMBDA(int64_t cell) {
    if (sums[cell] == 0) return;
    int64_t rest = cell / transfer.channels;
    int64_t offset = cell % transfer.channels * transfer.channel_stride;
    CT_EACH_NODE(back, GRID_AXES) {
      const GridAxis& axis = transfer.axes[GRID_AXES - 1 - back];
      offset += rest % axis.size * axis.stride;
      rest /= axis.size;
    }
    float* node = reinterpret_cast<float*>(transfer.grid) + offset;
    *node = float(*node + sums[cell]);
  });
}

// Under CLIP, several anchors would meet at an edge node. Their points share a key instead.
CT_DEVICE int64_t keyed_anchor(const GridAxis& axis, int64_t anchor) {
  if (axis.mode != CLIP) return anchor;
  const int64_t lowered = anchor < axis.size - 1 ? anchor : axis.size - 1;
  return lowered > axis.shift ? lowered : axis.shift;
}

// One place in the stencil.
struct Corner {
  int steps[GRID_AXES];
};

// The points of one round, in the order of their keys. Skipped points come last.
template <class Real, int Order>
struct SortedPoints {
  Transfer transfer;
  int64_t skipped_key;
  Integers keys;
  Integers order;   // each point's number in the transfer
  Real* fractions;  // packed, in a column for each real axis
  int8_t* moves;    // the same, of each anchor less its keyed anchor
  Real* values;
  // Level l has the sums of those aligned spans of 2^(SPAN_BITS * l) points that have one key.
  double* span_sums[MAX_LEVELS + 1];

  CT_DEVICE bool is_one_run(int64_t first, int level) const {
    const int64_t last = first + (int64_t{1} << SPAN_BITS * level) - 1;
    return last < transfer.count && keys[first] == keys[last] && keys[first] != skipped_key;
  }

  CT_DEVICE int64_t cell_of(int64_t at, int a) const {
    return (a - (GRID_AXES - transfer.dims)) * transfer.count + at;
  }

  template <class Fraction>
  CT_DEVICE double weight_at(int64_t at, const Corner& corner, Fraction fraction_along) const {
    double product = 1;
    CT_EACH_NODE(a, GRID_AXES) {
      if (a < GRID_AXES - transfer.dims) continue;
      const GridAxis& axis = transfer.axes[a];
      const int move = axis.mode == CLIP ? moves[cell_of(at, a)] : 0;
      const int last = axis.mode == CLIP && axis.size <= Order ? int(axis.size) - 1 : Order;
      double weights[Order + 1], weight = 0;
      Window<Order>::weigh_derivative(fraction_along(a), transfer.derivatives[0].orders[a], weights);
      CT_EACH_NODE(k, Order + 1) {
        const int step = k + move < 0 ? 0 : k + move > last ? last : k + move;
        if (step == corner.steps[a]) weight += weights[k];
      }
      product *= weight;
    }
    return product;
  }

  // As in `spread_non_finite`.
  CT_DEVICE double non_finite_share(int64_t at, int64_t channel, const Corner& corner) const {
    const double value = value_at(transfer, order[at], channel);
    Point point;
    find_point(transfer, order[at], point);
    if (!is_finite<double>(value)) point = snapped(transfer, point);
    const double weight = weight_at(at, corner, [&](int a) { return point.fractions[a]; });
    return weight == 0 ? 0 : value * weight;
  }

  CT_DEVICE double share(int64_t at, int64_t channel, const Corner& corner) const {
    const Real value = values[at * transfer.channels + channel];
    if (CT_UNLIKELY(!is_finite<Real>(value))) return non_finite_share(at, channel, corner);
    const auto fraction_along = [&](int a) { return unpack_fraction(fractions[cell_of(at, a)]); };
    return value * weight_at(at, corner, fraction_along);
  }

  CT_DEVICE double span_sum(int64_t first, int level, int64_t channel, const Corner& corner) const {
    if (level == 0) return share(first, channel, corner);
    return span_sums[level][(first >> SPAN_BITS * level) * transfer.channels + channel];
  }

  CT_DEVICE double run_sum(int64_t first, int levels, int64_t channel, const Corner& corner) const {
    double sum = 0;
    for (int64_t at = first; at < transfer.count && keys[at] == keys[first];) {
      int level = 0;
      while (level < levels && !(at & ((int64_t{1} << SPAN_BITS * (level + 1)) - 1)) &&
             is_one_run(at, level + 1)) {
        ++level;
      }
      sum += span_sum(at, level, channel, corner);
      at += int64_t{1} << SPAN_BITS * level;
    }
    return sum;
  }
};

// A key holds each axis's keyed anchor in a field of its own, so that no division decodes it.
struct KeyFields {
  int bits[GRID_AXES];
};

template <class Real, int Order>
SortedPoints<Real, Order> sort_points(const Transfer& transfer, KeyFields fields,
                                      Workspace& workspace) {
  const int64_t count = transfer.count;
  const int bits = fields.bits[0] + fields.bits[1] + fields.bits[2];
  SortedPoints<Real, Order> sorted{transfer, int64_t{1} << bits};
  const int64_t skipped_key = sorted.skipped_key;
  const Integers keys = Integers::take(count, skipped_key, workspace);
  const Integers given = Integers::take(count, count, workspace);
  const Integers order = sorted.order = Integers::take(count, count, workspace);
  sorted.keys = Integers::take(count, skipped_key, workspace);
  sorted.fractions = workspace.take<Real>(count * transfer.dims);
  sorted.moves = workspace.take<int8_t>(count * transfer.dims);
  sorted.values = workspace.take<Real>(count * transfer.channels);
  for (int level = 1; level <= MAX_LEVELS; ++level) {
    sorted.span_sums[level] =
        workspace.take<double>(((count >> SPAN_BITS * level) + 1) * transfer.channels);
  }
  launch(count, CT_LAMBDA(int64_t at) {
    Point point;
    int64_t key = skipped_key;
    if (!find_point(transfer, at, point)) {
      key = 0;
      CT_EACH_NODE(a, GRID_AXES) {
        key = key << fields.bits[a] | keyed_anchor(transfer.axes[a], point.anchors[a]);
      }
    }
    keys.store(at, key);
    given.store(at, at);
  });
  sort_pairs(keys, sorted.keys, given.data, order.data, order.item_bytes(), count, bits + 1);
  launch(count, CT_LAMBDA(int64_t at) {
    const Transfer& points = sorted.transfer;
    Point point;
    if (find_point(points, order[at], point)) return;
    CT_EACH_NODE(a, GRID_AXES) {
      if (a < GRID_AXES - points.dims) continue;
      const int64_t cell = sorted.cell_of(at, a), anchor = point.anchors[a];
      sorted.fractions[cell] = pack_fraction<Real>(point.fractions[a]);
      sorted.moves[cell] = int8_t(anchor - keyed_anchor(points.axes[a], anchor));
    }
    for (int64_t channel = 0; channel < points.channels; ++channel) {
      sorted.values[at * points.channels + channel] = Real(value_at(points, order[at], channel));
    }
  });
  return sorted;
}

// The highest level at which some span is one run.
template <class Real, int Order>
int count_levels(const SortedPoints<Real, Order>& sorted, Workspace& workspace) {
  uint64_t* unused = workspace.take<uint64_t>(1);
  set_bytes(unused, 0xff, sizeof *unused);
  launch(sorted.transfer.count >> SPAN_BITS, CT_LAMBDA(int64_t span) {
    const int64_t first = span << SPAN_BITS;
    for (int level = 1; level <= MAX_LEVELS && sorted.is_one_run(first, level); ++level) {
      if (first & ((int64_t{1} << SPAN_BITS * level) - 1)) break;
      lower_to(unused, MAX_LEVELS - level);
    }
  });
  int64_t found;
  download(&found, unused, sizeof found);
  return found < 0 ? 0 : MAX_LEVELS - int(found);
}

template <class Real, int Order>
void add_corner(const SortedPoints<Real, Order>& sorted, KeyFields fields, int levels,
                Corner corner) {
  const int64_t count = sorted.transfer.count, channels = sorted.transfer.channels;
  for (int level = 1; level <= levels; ++level) {
    launch((count >> SPAN_BITS * level) * channels, CT_LAMBDA(int64_t item) {
      const int64_t first = item / channels << SPAN_BITS * level, channel = item % channels;
      if (!sorted.is_one_run(first, level)) return;
      double sum = 0;
      CT_NO_UNROLL
      for (int64_t k = 0; k < 1 << SPAN_BITS; ++k) {
        sum += sorted.span_sum(first + (k << SPAN_BITS * (level - 1)), level - 1, channel, corner);
      }
      sorted.span_sums[level][item] = sum;
    });
  }
  launch(count * channels, CT_LAMBDA(int64_t item) {
    const Transfer& transfer = sorted.transfer;
    const int64_t at = channels == 1 ? item : item / channels, channel = item - at * channels;
    int64_t key = sorted.keys[at], offset = channel * transfer.channel_stride;
    if (key == sorted.skipped_key || (at && sorted.keys[at - 1] == key)) return;
    CT_EACH_NODE(back, GRID_AXES) {
      const int a = GRID_AXES - 1 - back;
      const int64_t anchor = key & ((int64_t{1} << fields.bits[a]) - 1);
      const int64_t node = node_at(transfer.axes[a], anchor + corner.steps[a]);
      if (node < 0) return;
      offset += node * transfer.axes[a].stride;
      key >>= fields.bits[a];
    }
    Real* cell = reinterpret_cast<Real*>(transfer.grid) + offset;
    const double sum = sorted.run_sum(at, levels, channel, corner);
    if (sum != 0) *cell = Real(*cell + scaled(transfer, 0, sum));
  });
}

int64_t round_points(const Transfer& transfer) {
  return std::max<int64_t>(ROUND_VALUES / (4 + transfer.channels), 1);
}

template <class Real, int Order>
void deposit_in_order(const Transfer& transfer) {
  const GridAxis* axes = transfer.axes;
  KeyFields fields;
  for (int a = 0; a < GRID_AXES; ++a) {
    fields.bits[a] = axes[a].extent > 1 ? bits_for(axes[a].extent - 1) : 0;
  }
  const int64_t longest = round_points(transfer);
  for (int64_t first = 0; first < transfer.count; first += longest) {
    // Each round reuses the first one's memory, so only the first can run out.
    Workspace workspace;
    const Transfer round = part_of(transfer, first, longest, 0, transfer.channels);
    const auto sorted = sort_points<Real, Order>(round, fields, workspace);
    const int levels = count_levels(sorted, workspace);
    for (int i = 0; i <= axes[0].order; ++i) {
      for (int j = 0; j <= axes[1].order; ++j) {
        for (int k = 0; k <= Order; ++k) add_corner(sorted, fields, levels, Corner{{i, j, k}});
      }
    }
  }
}

enum class Work { INTERPOLATE, ADD_ATOMICALLY, ADD_IN_ORDER };

template <class Real, int Order = 3>
void run_as(const Transfer& transfer, Work work, Workspace& workspace) {
  if constexpr (Order > 0) {
    if (transfer.order < Order) return run_as<Real, Order - 1>(transfer, work, workspace);
  }
  if (work == Work::INTERPOLATE) {
    const bool converts = transfer.dtype != dtype_code<Real>;
    return read_points<Real, Order>(converts ? in_patches<Real>(transfer, workspace) : transfer);
  }
  if (work == Work::ADD_IN_ORDER) deposit_in_order<Real, Order>(transfer);
  else if (sizeof(Real) == 4) add_through_doubles<Order>(transfer, workspace);
  else add_atomically<Order>(transfer);
}

int run(int device, const Transfer& transfer, Work work, int64_t* refused) {
  return guarded(device, [&](Workspace& workspace) {
    *refused = first_refused(transfer, workspace);
    if (*refused >= 0 || !transfer.channels) return;
    // An axis with no nodes drops every point, and would leave the keys no room.
    if (work != Work::INTERPOLATE && !cells_of(transfer)) return;
    const int dtype = work == Work::INTERPOLATE ? transfer.value_dtype : transfer.dtype;
    if (dtype == FLOAT32) run_as<float>(transfer, work, workspace);
    else if (dtype == FLOAT64) run_as<double>(transfer, work, workspace);
    else throw Failure{CT_CUDA_INTERNAL_ERROR};
  });
}

}  // namespace
}  // namespace ct::gpu

using namespace ct;
using namespace ct::gpu;

int ct_cuda_deposit(int device, const Transfer* transfer, bool reproducible, int64_t* refused) {
  const bool is_sparse = cells_of(*transfer) / CELLS_PER_VALUE > transfer->count * transfer->channels;
  reproducible |= transfer->dtype == FLOAT32 && is_sparse;
  const int64_t rounds = divide_up(transfer->count, round_points(*transfer));
  const int64_t roundings = rounds * stencil_nodes(*transfer);
  if (reproducible && transfer->dtype == FLOAT32 && roundings > MOST_ROUNDINGS) {
    *refused = NEEDS_FLOAT64;
    return 0;
  }
  return run(device, *transfer, reproducible ? Work::ADD_IN_ORDER : Work::ADD_ATOMICALLY, refused);
}

int ct_cuda_interpolate(int device, const Transfer* transfer, int64_t* refused) {
  return run(device, *transfer, Work::INTERPOLATE, refused);
}
