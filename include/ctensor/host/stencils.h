// The innermost loops of deposits and interpolation, compiled for each dtype, order and number of
// axes: over records in a tile's buffer, and over points in the grid itself.
#pragma once

#include <type_traits>

#include "ctensor/grid.h"
#include "ctensor/host/vectors.h"

namespace ct {

constexpr int CHANNEL_GROUP = 4;  // channels that one vector holds
constexpr int POINTS_AHEAD = 8;   // whose nodes are requested before they are needed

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
  const char* ahead;  // as many records from here are requested meanwhile
};

template <class Real>
CT_INLINE uint32_t offset_in(const Real* record) {
  std::conditional_t<sizeof(Real) == 4, uint32_t, uint64_t> offset;
  memcpy(&offset, record, sizeof offset);
  return uint32_t(offset);
}

// A few reals in vector registers, where the compiler has them.
template <class Real, int Count>
struct Pack {
  static constexpr int each = VECTOR_BYTES ? std::min<int>(16 / sizeof(Real), Count) : 1;
  static constexpr int parts = Count / each;
  using Stored = typename Vector<Real, each>::InMemory;
  using Part = typename Vector<Real, each>::type;
  Part part[parts] = {};

  static CT_INLINE Pack at(const Real* data) {
    Pack pack;
    for (int p = 0; p < parts; ++p) pack.part[p] = reinterpret_cast<const Stored*>(data)[p].value;
    return pack;
  }

  // As `at`, for scalars that are in registers.
  static CT_INLINE Pack of(const Real* items) {
    Pack pack;
    for (int p = 0; p < parts; ++p) {
      if constexpr (each == 1) pack.part[p] = items[p];
      else if constexpr (each == 2) pack.part[p] = Part{items[2 * p], items[2 * p + 1]};
      else pack.part[p] = Part{items[0], items[1], items[2], items[3]};
    }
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

// As Stencil, with the same order of operations, but in a buffer. With several channels, `values`
// is padded to whole groups.
template <class Real, int Order, int Dims>
struct TileStencil {
  static constexpr int width = Order + 1;
  static constexpr int planes = Dims > 2 ? width : 1, lines = planes * (Dims > 1 ? width : 1);
  using Line = Pack<Real, width == 3 ? 4 : width>;
  using Group = Pack<Real, CHANNEL_GROUP>;
  Real weights[Dims][width];
  const BufferLayout& layout;

  CT_INLINE TileStencil(const BufferLayout& layout, const Real* record) : layout(layout) {
    for (int a = 0; a < Dims; ++a) Window<Order>::weigh(record[1 + a], weights[a]);
  }

  CT_INLINE int64_t offset(int line) const {
    return line / width * layout.steps[0] + line % width * layout.steps[1];
  }

  CT_INLINE Real weight(int line) const {
    if constexpr (Dims == 3) return weights[0][line / width] * weights[1][line % width];
    else return Dims == 2 ? weights[0][line] : 1;
  }

  CT_INLINE void spread(Real* nodes, const Real* values) const {
    if (layout.channels == 1) {
      Real terms[4] = {};  // a line of three is stored as four
      for (int k = 0; k < width; ++k) terms[k] = values[0] * weights[Dims - 1][k];
      const Line shares = Line::of(terms);
      for (int line = 0; line < lines; ++line) {
        (Line::at(nodes + offset(line)) + shares * weight(line)).store(nodes + offset(line));
      }
      return;
    }
    for (int64_t channel = 0; channel < layout.channels; channel += CHANNEL_GROUP) {
      const Group group = Group::at(values + channel);
      for (int line = 0; line < lines; ++line) {
        for (int k = 0; k < width; ++k) {
          Real* node = nodes + channel + offset(line) + k * layout.steps[2];
          (Group::at(node) + group * weights[Dims - 1][k] * weight(line)).store(node);
        }
      }
    }
  }

  CT_INLINE void read(const Real* nodes, Real* values) const {
    if (layout.channels == 1) {
      Line sums;
      Real total = 0;
      for (int line = 0; line < lines; ++line) {
        sums = sums + Line::at(nodes + offset(line)) * weight(line);
      }
      for (int k = 0; k < width; ++k) total += sums.get(k) * weights[Dims - 1][k];
      values[0] = total;
      return;
    }
    for (int64_t channel = 0; channel < layout.channels; channel += CHANNEL_GROUP) {
      Group sums[width], total;
      for (int line = 0; line < lines; ++line) {
        for (int k = 0; k < width; ++k) {
          const Real* node = nodes + channel + offset(line) + k * layout.steps[2];
          sums[k] = sums[k] + Group::at(node) * weight(line);
        }
      }
      for (int k = 0; k < width; ++k) total = total + sums[k] * weights[Dims - 1][k];
      total.store(values + channel);
    }
  }
};

template <int Order, int Dims, class Cell, class Real>
CT_INLINE void spread_run(BufferLayout layout, Run run, Cell* buffer, const Real* records) {
  const int64_t last = (run.count - 1) * layout.width;
  uint32_t offset = offset_in(records);
  for (int64_t at = 0; at <= last; at += layout.width) {
    prefetch_at(run.ahead, at, sizeof(Real));
    Cell* nodes = buffer + offset;
    // The next offset is read before the stores, so that its own have their addresses early.
    offset = offset_in(records + std::min(at + layout.width, last));
    const Real* record = records + at;
    TileStencil<Cell, Order, Dims>(layout, record).spread(nodes, record + 1 + Dims);
  }
}

template <int Order, int Dims, class Real>
CT_INLINE void read_run(BufferLayout layout, Run run, const Real* buffer, Real* records) {
  for (int64_t at = 0; at < run.count * layout.width; at += layout.width) {
    prefetch_at(run.ahead, at, sizeof(Real));
    Real* record = records + at;
    TileStencil<Real, Order, Dims>(layout, record).read(buffer + offset_in(record), record);
  }
}

template <bool Depositing, int Order, int Dims, class Real>
inline void transfer_run_as(const BufferLayout& layout, Run run, char* buffer) {
  using Cell = Real;  // as `Tiling.cell_dtype` says
  Cell* cells = reinterpret_cast<Cell*>(buffer);
  Real* records = reinterpret_cast<Real*>(run.records);
  // What `layout` is for one channel, in constants, so that it gets a loop of its own.
  const BufferLayout single{{layout.steps[0], layout.steps[1], 1}, 1, 1 + Dims + Depositing};
  if constexpr (Depositing) {
    if (layout.channels == 1) spread_run<Order, Dims>(single, run, cells, records);
    else spread_run<Order, Dims>(layout, run, cells, records);
  } else {
    if (layout.channels == 1) read_run<Order, Dims>(single, run, cells, records);
    else read_run<Order, Dims>(layout, run, cells, records);
  }
}

// Adds a run of at least one record to a buffer, or reads a buffer at them.
template <bool Depositing>
inline void transfer_run(const Transfer* transfer, const BufferLayout* layout, Run run,
                         char* buffer) {
  with_window(*transfer, [&](auto real, auto order) {
    using Real = decltype(real);
    using Order = decltype(order);
    with_constant<1, GRID_AXES>(transfer->dims, [&](auto dims) {
      transfer_run_as<Depositing, Order::value, decltype(dims)::value, Real>(*layout, run, buffer);
    });
  });
}

// ---- In the grid itself.

struct ListedPoint {
  Point point;
  int64_t number;  // among the transfer's points, unless it was decoded from a record
  char* row;       // its values or results, in the grid's dtype
};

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

inline void spread_points(const Transfer& transfer, const ListedPoint* points, int64_t count) {
  each_point(transfer, points, count, [&](const ListedPoint& listed, auto* grid, auto order) {
    using Real = std::remove_pointer_t<decltype(grid)>;
    const Stencil<Real, decltype(order)::value> stencil(transfer, listed.point);
    const Real* values = reinterpret_cast<const Real*>(listed.row);
    for (int64_t channel = 0; channel < transfer.channels; ++channel) {
      Real* nodes = grid + channel * transfer.channel_stride;
      stencil.spread(values[channel], [&](int64_t offset, Real share) {
        if (share != 0) nodes[offset] += share;  // as when a tile's buffer joins the grid
      });
    }
  });
}

// A point's results lie `stride` apart.
inline void read_points(const Transfer& transfer, const ListedPoint* points, int64_t count,
                        int64_t stride) {
  each_point(transfer, points, count, [&](const ListedPoint& listed, auto* grid, auto order) {
    using Real = std::remove_pointer_t<decltype(grid)>;
    const Stencil<Real, decltype(order)::value> stencil(transfer, listed.point);
    Real* results = reinterpret_cast<Real*>(listed.row);
    for (int64_t channel = 0; channel < transfer.channels; ++channel) {
      results[channel * stride] = stencil.read(grid + channel * transfer.channel_stride);
    }
  });
}

// Adds only the values that are not finite in the grid's dtype, as the caller gave them.
inline void spread_non_finite_values(const Transfer& transfer, const ListedPoint* points,
                                     int64_t count) {
  each_point(transfer, points, count, [&](const ListedPoint& listed, auto* grid, auto order) {
    using Real = std::remove_pointer_t<decltype(grid)>;
    for (int64_t channel = 0; channel < transfer.channels; ++channel) {
      const double value = value_at(transfer, listed.number, channel);
      if (is_finite<Real>(value)) continue;
      Real* nodes = grid + channel * transfer.channel_stride;
      const auto add = [&](int64_t at, double share) { nodes[at] = Real(nodes[at] + share); };
      spread_non_finite<decltype(order)::value>(transfer, listed.point, value, add);
    }
  });
}

// Reads again those of the caller's results that are not finite.
inline void reread_non_finite_results(const Transfer& transfer, const ListedPoint* points,
                                      int64_t count) {
  each_point(transfer, points, count, [&](const ListedPoint& listed, auto* grid, auto order) {
    using Real = std::remove_pointer_t<decltype(grid)>;
    for (int64_t channel = 0; channel < transfer.channels; ++channel) {
      Real& result = reinterpret_cast<Real*>(listed.row)[channel * transfer.value_channel_stride];
      if (is_finite<Real>(result)) continue;
      const Real* nodes = grid + channel * transfer.channel_stride;
      result = read_non_finite<Real, decltype(order)::value>(transfer, listed.point, nodes);
    }
  });
}

}  // namespace ct
