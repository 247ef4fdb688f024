// The innermost loops of deposits and interpolation, compiled for each dtype, order and number of
// axes: over records in a tile's buffer, and over points in the grid itself.
#pragma once

#include <type_traits>

#include "ctensor/grid.h"
#include "ctensor/host/vectors.h"

namespace ct {

constexpr int CHANNEL_GROUP = 4;   // channels that one vector holds
constexpr int PASS_CHANNELS = 16;  // more channels take more passes over the points
constexpr int POINTS_AHEAD = 8;    // whose nodes are requested before they are needed

// Calls `f` with `value`, which lies from Low to High, as a compile-time constant. These two are
// not CT_INLINE, which would stop GCC from compiling `f` into a CT_WIDEST function.
template <int Low, int High, class F>
inline void with_constant(int value, F f) {
  if constexpr (Low < High) {
    if (value > Low) return with_constant<Low + 1, High>(value, f);
  }
  f(std::integral_constant<int, Low>{});
}

// Calls `f` with a zero of the grid's type, and the order as a constant.
template <class F>
inline void with_window(const Transfer& transfer, F f) {
  with_constant<0, 3>(transfer.order, [&](auto order) {
    if (transfer.dtype == FLOAT32) f(0.0f, order);
    else f(0.0, order);
  });
}

// ---- In a tile's buffer, which has no edges to check, and CHANNEL_GROUP spare cells at its end.
// A deposit's cells are doubles, so that their error does not grow with the points.

// A *record* is a row of `width` reals. The first holds the bits of the anchor's offset in the
// buffer. The fractions follow, and then a deposit's values. An interpolation's results replace it.
struct BufferLayout {
  int64_t steps[GRID_AXES];
  int64_t channels, width;
};

// Consecutive records of one tile.
struct Run {
  char* records;
  int64_t count;
  const char* ahead;  // later records, of which `pace` bytes are requested for each of these
  int64_t pace;

  CT_INLINE void request() { prefetch(ahead), ahead += pace; }
};

template <class Real>
CT_INLINE uint32_t offset_in(const Real* record) {
  std::conditional_t<sizeof(Real) == 4, uint32_t, uint64_t> offset;
  memcpy(&offset, record, sizeof offset);
  return uint32_t(offset);
}

// One, two or four reals in a vector, where the compiler has them.
template <class Real, int Count>
struct Pack {
  static constexpr int each = VECTOR_BYTES ? Count : 1;
  static constexpr int parts = Count / each;
  using Stored = typename Vector<Real, each>::InMemory;
  using Part = typename Vector<Real, each>::type;
  Part part[parts] = {};

  static CT_INLINE Pack at(const Real* data) {
    Pack pack;
    for (int p = 0; p < parts; ++p) pack.part[p] = reinterpret_cast<const Stored*>(data)[p].value;
    return pack;
  }

  // As `at`, for scalars that are in registers, or are narrower. Zeros follow the `Given` ones.
  template <int Given = Count, class Item>
  static CT_INLINE Pack of(const Item* items) {
    Pack pack;
    if constexpr (each == 1) std::copy_n(items, Given, pack.part);
    else if constexpr (each == 2) pack.part[0] = Part{items[0], items[1]};
    else pack.part[0] = Part{items[0], items[1], items[2], items[Given - 1]};
    // GCC would put a literal 0 in place through memory, and then wait for that.
    if constexpr (each > Given) pack.part[0] *= Part{1, 1, 1, 0};
    return pack;
  }

  CT_INLINE void store(Real* data) const {
    for (int p = 0; p < parts; ++p) reinterpret_cast<Stored*>(data)[p].value = part[p];
  }

  CT_INLINE Real get(int k) const {
    if constexpr (each == 1) return part[k];
    else return part[k / each][k % each];
  }

  CT_INLINE Pack operator*(Real factor) const {
    Pack product;
    for (int p = 0; p < parts; ++p) product.part[p] = part[p] * factor;
    return product;
  }

  CT_INLINE Pack operator+(const Pack& other) const {
    Pack sum;
    for (int p = 0; p < parts; ++p) sum.part[p] = part[p] + other.part[p];
    return sum;
  }
};

// As Stencil, but in a buffer; `read` has the same order of operations. With several channels,
// `values` is padded to whole groups.
template <class Real, int Order, int Dims>
struct TileStencil {
  static constexpr int width = Order + 1;
  static constexpr int planes = Dims > 2 ? width : 1, rows = Dims > 1 ? width : 1;
  static constexpr int lines = planes * rows;
  using Line = Pack<Real, width == 3 ? 4 : width>;  // a line of three is stored as four
  using Group = Pack<Real, CHANNEL_GROUP>;
  Real weights[Dims][width];
  const BufferLayout& layout;

  // `derivative` is null for the window itself.
  template <class Stored>
  CT_INLINE TileStencil(const BufferLayout& layout, const Stored* record,
                        const Derivative* derivative = nullptr)
      : layout(layout) {
    if constexpr (VECTOR_BYTES && (sizeof(Stored) < sizeof(Real) || Order > 1) && Dims > 1) {
      if (!derivative) {
        weigh_together(record + 1);
        return;
      }
    }
    for (int a = 0; a < Dims; ++a) {
      Real fraction = record[1 + a];
      if constexpr (sizeof(Stored) < sizeof(Real)) fraction = unpack_fraction(record[1 + a]);
      const int order = derivative ? derivative->orders[GRID_AXES - Dims + a] : 0;
      Window<Order>::weigh_derivative(fraction, order, weights[a]);
    }
  }

  // The same, several axes at a time.
  template <class Stored>
  CT_INLINE void weigh_together(const Stored* fractions) {
    constexpr int lanes = Order > 1 && Dims == 3 ? 4 : 2;  // wide vectors are slow to take apart
    using Axes = Pack<Real, lanes>;
    using Part = typename Axes::Part;
    for (int first = 0; first < Dims; first += lanes) {
      Part given, together[width];
      if constexpr (sizeof(Stored) < sizeof(Real)) {  // a value follows, and may fill the last lane
        const Part zero{};
        given = Axes::of(fractions + first).part[0];
        given += given < zero ? zero + 1 : zero;
      } else {  // the record may end with its fractions, so four lanes start at its offset
        given = Axes::at(fractions + Dims - lanes).part[0];
        if constexpr (lanes == 4) given = Part{given[1], given[2], given[3], given[3]};
      }
      Window<Order>::template weigh<Real>(given, together);
      for (int a = first; a < std::min(first + lanes, Dims); ++a) {
        for (int k = 0; k < width; ++k) weights[a][k] = together[k][a - first];
      }
    }
  }

  CT_INLINE int64_t offset(int line) const {
    return line / width * layout.steps[0] + line % width * layout.steps[1];
  }

  CT_INLINE Real weight(int line) const {
    if constexpr (Dims == 3) return weights[0][line / width] * weights[1][line % width];
    else return Dims == 2 ? weights[0][line] : 1;
  }

  template <class Stored>
  CT_INLINE void spread(Real* nodes, const Stored* values) const {
    if (layout.channels == 1) {
      const Line shares = Line::template of<width>(weights[Dims - 1]) * values[0];
      for (int i = 0; i < planes; ++i, nodes += layout.steps[0]) {
        const Line plane = Dims == 3 ? shares * weights[0][i] : shares;
        Line sums[rows];
        for (int j = 0; j < rows; ++j) {
          const Line row = Dims == 1 ? plane : plane * weights[Dims == 3][j];
          sums[j] = Line::at(nodes + j * layout.steps[1]) + row;
        }
        for (int j = 0; j < rows; ++j) sums[j].store(nodes + j * layout.steps[1]);
      }
      return;
    }
    for (int64_t channel = 0; channel < layout.channels; channel += CHANNEL_GROUP) {
      const Group group = Group::of(values + channel);
      for (int line = 0; line < lines; ++line) {
        for (int k = 0; k < width; ++k) {
          Real* node = nodes + channel + offset(line) + k * layout.steps[2];
          (Group::at(node) + group * weights[Dims - 1][k] * weight(line)).store(node);
        }
      }
    }
  }

  // The weighted sum of a Pack from each line. An axis at a time keeps chains of additions short.
  template <class Sum, int Axis = 0>
  CT_INLINE Sum sum_lines(const Real* nodes) const {
    if constexpr (Axis == Dims - 1) {
      return Sum::at(nodes);
    } else {
      const int64_t step = layout.steps[GRID_AXES - Dims + Axis];
      Sum sum = sum_lines<Sum, Axis + 1>(nodes) * weights[Axis][0];
      for (int k = 1; k < width; ++k) {
        sum = sum + sum_lines<Sum, Axis + 1>(nodes + k * step) * weights[Axis][k];
      }
      return sum;
    }
  }

  CT_INLINE void read_group(const Real* nodes, Real* values) const {
    Group total;
    for (int k = 0; k < width; ++k) {
      total = total + sum_lines<Group>(nodes + k * layout.steps[2]) * weights[Dims - 1][k];
    }
    total.store(values);
  }

  CT_INLINE void read(const Real* nodes, Real* values) const {
    if (layout.channels == 1) {
      const Line sums = sum_lines<Line>(nodes);
      Real total = 0;
      for (int k = 0; k < width; ++k) total += sums.get(k) * weights[Dims - 1][k];
      values[0] = total;
    } else if (layout.channels <= CHANNEL_GROUP) {  // setting up the loop would cost a tenth more
      read_group(nodes, values);
    } else {
      for (int64_t k = 0; k < layout.channels; k += CHANNEL_GROUP) read_group(nodes + k, values + k);
    }
  }
};

template <bool Derived, int Order, int Dims, class Real>
CT_INLINE void spread_run(const Transfer& transfer, BufferLayout layout, Run run, double* buffer,
                          const Real* records) {
  const Derivative derivative = transfer.derivatives[0];
  const int64_t last = (run.count - 1) * layout.width;
  uint32_t offset = offset_in(records);
  for (int64_t at = 0; at <= last; at += layout.width) {
    run.request();
    double* nodes = buffer + offset;
    // The next offset is read before the stores, so that its own have their addresses early.
    offset = offset_in(records + std::min(at + layout.width, last));
    const Real* record = records + at;
    TileStencil<double, Order, Dims> stencil(layout, record, Derived ? &derivative : nullptr);
    for (int k = 0; Derived && k <= Order; ++k) stencil.weights[Dims - 1][k] *= derivative.scale;
    stencil.spread(nodes, record + 1 + Dims);
  }
}

template <int Order, int Dims, class Real>
CT_INLINE void read_run(BufferLayout layout, Run run, const Real* buffer, Real* records) {
  for (int64_t at = 0; at < run.count * layout.width; at += layout.width) {
    run.request();
    Real* record = records + at;
    TileStencil<Real, Order, Dims>(layout, record).read(buffer + offset_in(record), record);
  }
}

template <int Order, int Dims, class Real>
CT_INLINE void read_derivatives(const Transfer& transfer, BufferLayout layout, Run run,
                                const Real* buffer, Real* records) {
  const int outputs = transfer.outputs;
  for (int64_t at = 0; at < run.count * layout.width; at += layout.width) {
    run.request();
    Real *record = records + at, head[1 + Dims], totals[PASS_CHANNELS];
    memcpy(head, record, sizeof head);
    for (int output = 0; output < outputs; ++output) {
      const Derivative& derivative = transfer.derivatives[output];
      TileStencil<Real, Order, Dims>(layout, head, &derivative).read(buffer + offset_in(head), totals);
      for (int64_t channel = 0; channel < layout.channels; ++channel) {
        record[channel * outputs + output] = Real(totals[channel] * derivative.scale);
      }
    }
  }
}

template <bool Depositing, bool Derived, int Order, int Dims, class Real>
inline void transfer_run_as(const Transfer& transfer, const BufferLayout& layout, const Run& run,
                            char* buffer) {
  auto* cells = reinterpret_cast<std::conditional_t<Depositing, double, Real>*>(buffer);
  Real* records = reinterpret_cast<Real*>(run.records);
  // What `layout` is for one channel, in constants, so that it gets a loop of its own.
  const BufferLayout single{{layout.steps[0], layout.steps[1], 1}, 1, 1 + Dims + Depositing};
  const bool is_single = !Derived && layout.channels == 1;
  if constexpr (Depositing) {
    if (is_single) spread_run<Derived, Order, Dims>(transfer, single, run, cells, records);
    else spread_run<Derived, Order, Dims>(transfer, layout, run, cells, records);
  } else if constexpr (Derived) {
    read_derivatives<Order, Dims>(transfer, layout, run, cells, records);
  } else {
    if (is_single) read_run<Order, Dims>(single, run, cells, records);
    else read_run<Order, Dims>(layout, run, cells, records);
  }
}

// Adds a run of at least one record to a buffer, or reads a buffer at them.
template <bool Depositing, bool Derived>
inline void transfer_run(const Transfer* transfer, const BufferLayout* layout, const Run* run,
                         char* buffer) {
  with_window(*transfer, [&](auto real, auto order) {
    using Real = decltype(real);
    using Order = decltype(order);
    with_constant<1, GRID_AXES>(transfer->dims, [&](auto dims) {
      transfer_run_as<Depositing, Derived, Order::value, decltype(dims)::value, Real>(
          *transfer, *layout, *run, buffer);
    });
  });
}

// ---- In the grid itself.

constexpr int SLOTS_PER_POINT = 8;  // with fewer, collisions cost more than a point's shares

struct ListedPoint {
  Point point;
  int64_t number;  // among the transfer's points, unless it was decoded from a record
  char* row;       // its results or its record's values, in the grid's dtype; or null
  // From `chain_by_anchor`.
  int32_t next;  // the next point with the same anchor, or -1
  bool follows;  // whether an earlier point has that anchor
  int32_t slots[SLOTS_PER_POINT];  // its part of the hash table that finds them
};

// A point's value, from its record if it has one. With `only_non_finite`, one that a record could
// hold reads 0, since it has been added already.
inline double listed_value(const Transfer& transfer, const ListedPoint& listed, int64_t channel,
                           bool only_non_finite) {
  const bool narrow = transfer.dtype == FLOAT32;
  if (listed.row) {
    return narrow ? reinterpret_cast<const float*>(listed.row)[channel]
                  : reinterpret_cast<const double*>(listed.row)[channel];
  }
  const double value = value_at(transfer, listed.number, channel);
  return only_non_finite && (narrow ? is_finite<float>(value) : is_finite<double>(value)) ? 0 : value;
}

// Links the points that have the same anchor, in their order.
inline void chain_by_anchor(const Transfer& transfer, ListedPoint* points, int32_t count) {
  const int first_axis = GRID_AXES - transfer.dims;
  const auto slot = [&](uint64_t at) -> int32_t& {
    return points[at / SLOTS_PER_POINT].slots[at % SLOTS_PER_POINT];
  };
  const uint64_t slots = SLOTS_PER_POINT * uint64_t(count);
  for (int32_t k = 0; k < count; ++k) std::fill_n(points[k].slots, SLOTS_PER_POINT, -1);
  for (int32_t k = count - 1; k >= 0; --k) {
    const int64_t* anchors = points[k].point.anchors;
    uint64_t hash = 0;
    for (int a = first_axis; a < GRID_AXES; ++a) hash = (hash + anchors[a]) * 0x9e3779b97f4a7c15;
    const auto differs = [&](int32_t other) {
      const int64_t* others = points[other].point.anchors;
      for (int a = first_axis; a < GRID_AXES; ++a) {
        if (others[a] != anchors[a]) return true;
      }
      return false;
    };
    uint64_t at = (hash >> 32) * slots >> 32;
    while (slot(at) >= 0 && differs(slot(at))) at = at + 1 < slots ? at + 1 : 0;
    points[k].next = slot(at), points[k].follows = false;
    if (slot(at) >= 0) points[slot(at)].follows = true;
    slot(at) = k;
  }
}

// Requests the start of each line around a point. Edges are ignored, since a request cannot fault.
CT_INLINE void request_nodes(const Transfer& transfer, const Point& point) {
  const GridAxis* axes = transfer.axes;
  int64_t corner = 0;
  for (int a = GRID_AXES - transfer.dims; a < GRID_AXES; ++a) {
    corner += (point.anchors[a] - axes[a].shift) * axes[a].stride;
  }
  for (int i = 0; i <= axes[0].order; ++i) {
    for (int j = 0; j <= axes[1].order; ++j) {
      const int64_t line = corner + i * axes[0].stride + j * axes[1].stride;
      prefetch_at(transfer.grid, line, item_size(transfer.dtype));
    }
  }
}

// Calls `f(listed, grid, order)` for each point, with the first channel of its grid or patch.
template <class F>
CT_INLINE void each_point(const Transfer& transfer, const ListedPoint* points, int64_t count, F f) {
  with_window(transfer, [&](auto real, auto order) {
    auto* grid = reinterpret_cast<decltype(real)*>(transfer.grid);
    for (int64_t k = -POINTS_AHEAD; k < count; ++k) {
      if (k + POINTS_AHEAD < count) request_nodes(transfer, points[k + POINTS_AHEAD].point);
      if (k >= 0) f(points[k], grid + points[k].number * transfer.patch_stride, order);
    }
  });
}

// Sums the shares of points that have one anchor, and then adds them.
template <int Order>
void spread_chain(const Transfer& transfer, const ListedPoint* points, int64_t first, float* grid,
                  bool only_non_finite) {
  constexpr int places = (Order + 1) * (Order + 1) * (Order + 1);
  for (int64_t channel = 0; channel < transfer.channels; ++channel) {
    double sums[places] = {};
    int64_t offsets[places];
    const auto add = [&](int place, int64_t at, double share) {
      sums[place] += share, offsets[place] = at;
    };
    for (int64_t k = first; k >= 0; k = points[k].next) {
      Stencil<double, Order> stencil(transfer, points[k].point);
      stencil.merge_clipped(transfer);
      const double value = listed_value(transfer, points[k], channel, only_non_finite);
      spread(transfer, points[k].point, stencil, value, add);
    }
    float* nodes = grid + channel * transfer.channel_stride;
    for (int place = 0; place < places; ++place) {
      if (sums[place] != 0) nodes[offsets[place]] = float(nodes[offsets[place]] + sums[place]);
    }
  }
}

// As `spread`, at twice the speed, for a finite value whose stencil meets no edge. Otherwise false.
template <int Order, int Dims, class Real>
CT_INLINE bool spread_inside(const GridAxis* axes, const Point& point, double value, Real* grid) {
  if (!is_finite<double>(value)) return false;
  double weights[GRID_AXES][Order + 1] = {{1}, {1}};
  for (int a = GRID_AXES - Dims; a < GRID_AXES; ++a) {
    const int64_t first = point.anchors[a] - axes[a].shift;
    if (first < 0 || first + Order >= axes[a].size) return false;
    grid += first * axes[a].stride;
    Window<Order>::template weigh<double>(point.fractions[a], weights[a]);
  }
  for (int i = 0; i <= (Dims > 2 ? Order : 0); ++i) {
    for (int j = 0; j <= (Dims > 1 ? Order : 0); ++j) {
      Real* line = grid + i * axes[0].stride + j * axes[1].stride;
      for (int k = 0; k <= Order; ++k) {
        const double share = value * weights[2][k] * (weights[0][i] * weights[1][j]);
        Real& node = line[k * axes[2].stride];
        if (share != 0) node = Real(node + share);
      }
    }
  }
  return true;
}

template <int Order, class Real>
void spread_point(const Transfer& transfer, const ListedPoint& listed, Real* grid,
                  bool only_non_finite) {
  Stencil<double, Order> stencil(transfer, listed.point);
  if constexpr (sizeof(Real) == 4) stencil.merge_clipped(transfer);
  for (int64_t channel = 0; channel < transfer.channels; ++channel) {
    Real* nodes = grid + channel * transfer.channel_stride;
    const auto add = [&](int, int64_t at, double share) { nodes[at] = Real(nodes[at] + share); };
    const double value = listed_value(transfer, listed, channel, only_non_finite);
    spread(transfer, listed.point, stencil, value, add);
  }
}

// A float32 node is rounded once for each anchor that reaches it, however many points have that.
inline void spread_points(const Transfer& transfer, ListedPoint* points, int64_t count,
                          bool only_non_finite) {
  if (transfer.dtype == FLOAT32) chain_by_anchor(transfer, points, int32_t(count));
  const bool is_plain = transfer.channels == 1 && !transfer.derived && !transfer.patch_stride;
  with_constant<1, GRID_AXES>(transfer.dims, [&](auto dims) {
    using Dims = decltype(dims);
    each_point(transfer, points, count, [&](const ListedPoint& listed, auto* grid, auto order) {
      constexpr int Order = decltype(order)::value;
      if constexpr (sizeof *grid == 4) {
        if (listed.follows) return;
        if (listed.next >= 0) {
          return spread_chain<Order>(transfer, points, &listed - points, grid, only_non_finite);
        }
      }
      if (is_plain) {
        const double value = listed_value(transfer, listed, 0, only_non_finite);
        if (spread_inside<Order, Dims::value>(transfer.axes, listed.point, value, grid)) return;
      }
      spread_point<Order>(transfer, listed, grid, only_non_finite);
    });
  });
}

// A point's results lie `stride` apart.
inline void read_points(const Transfer& transfer, const ListedPoint* points, int64_t count,
                        int64_t stride) {
  each_point(transfer, points, count, [&](const ListedPoint& listed, auto* grid, auto order) {
    using Real = std::remove_pointer_t<decltype(grid)>;
    for (int output = 0; output < transfer.outputs; ++output) {
      const Stencil<Real, decltype(order)::value> stencil(transfer, listed.point, output);
      Real* results = reinterpret_cast<Real*>(listed.row) + output * stride;
      for (int64_t channel = 0; channel < transfer.channels; ++channel) {
        const Real total = stencil.read(grid + channel * transfer.channel_stride);
        results[channel * transfer.outputs * stride] = scaled(transfer, output, total);
      }
    }
  });
}

// Reads again those of the caller's results that are not finite.
inline void reread_non_finite_results(const Transfer& transfer, const ListedPoint* points,
                                      int64_t count) {
  each_point(transfer, points, count, [&](const ListedPoint& listed, auto* grid, auto order) {
    using Real = std::remove_pointer_t<decltype(grid)>;
    for (int64_t column = 0; column < transfer.channels * transfer.outputs; ++column) {
      Real& result = reinterpret_cast<Real*>(listed.row)[column * transfer.value_channel_stride];
      if (is_finite<Real>(result)) continue;
      const Real* nodes = grid + column / transfer.outputs * transfer.channel_stride;
      const int output = int(column % transfer.outputs);
      result = read_non_finite<Real, decltype(order)::value>(transfer, listed.point, output, nodes);
    }
  });
}

}  // namespace ct
