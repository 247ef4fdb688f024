// Points on a regular grid: where a point lies, its B-spline weights, and the nodes that it touches.
//
// A point touches `order + 1` consecutive nodes of each axis. Its *anchor* is the first of them, plus
// the axis's `shift`, so that anchors run from 0 to `extent` whatever the mode. Its *fraction*, from
// 0 to 1, sets the weights. Every CPU method and the GPU use these definitions.
#pragma once

#include <cfloat>
#include <cmath>
#include <initializer_list>

#include "ctensor/access.h"

#if defined(__CUDA_ARCH__)
#define CT_EACH_NODE(k, count) _Pragma("unroll") for (int k = 0; k < (count); ++k)
#else
#define CT_EACH_NODE(k, count) for (int k = 0; k < (count); ++k)
#endif

namespace ct {

constexpr int GRID_AXES = 3;

// In place of an anchor. Of a point's axes, the lowest decides.
enum Fate : int {
  OUTSIDE = -1,    // skipped, and reads 0
  UNDEFINED = -2,  // skipped, and reads NaN
  REFUSED = -3,
};

struct GridAxis {
  int64_t size, stride;
  int mode;  // STRICT, DROP, WRAP or CLIP
  double origin, spacing;
  const char* positions;
  int position_dtype;  // FLOAT32 or FLOAT64
  int64_t position_stride;

  // Set by `prepare_axis`. The four bounds are in units of nodes.
  int order;
  int64_t shift, extent;
  double least_accepted, most_accepted, least, most;
};

// One call. Strides count elements, and a complex number is two channels.
struct Cloud {
  int dims, order;
  GridAxis axes[GRID_AXES];  // the last `dims` are real; any before them have one node
  int64_t count;
  char* grid;
  int dtype;  // FLOAT32 or FLOAT64
  int64_t channels, channel_stride;
  char* values;  // read by a deposit; written, in the grid's dtype, by an interpolation
  int value_dtype;
  int64_t value_stride, value_channel_stride;
  const uint8_t* masked;  // null, or dense flags of the points to skip
};

inline void prepare_axis(GridAxis& axis, int order) {
  const double size = double(axis.size), offset = (order - 1) / 2.0;
  const auto below = [](double value) { return std::nextafter(value, -DBL_MAX); };
  axis.order = order;
  axis.shift = axis.mode == DROP || axis.mode == CLIP ? order : 0;
  axis.extent = axis.size + axis.shift;
  axis.least = offset - axis.shift;
  if (axis.mode == CLIP) axis.most = size - 1 + offset;
  else if (axis.mode == STRICT && order) axis.most = size - order + offset;
  else axis.most = below(size + offset);
  axis.least_accepted = axis.mode == CLIP ? -HUGE_VAL : axis.least;
  axis.most_accepted = axis.mode == CLIP ? HUGE_VAL : axis.most;
  if (axis.size == 0 || axis.least > axis.most) {
    if (axis.mode != DROP) axis.mode = STRICT;
    axis.least_accepted = 1, axis.most_accepted = 0;
  } else if (axis.mode == STRICT && order) {
    // A point at `origin + bound * spacing` is on the bound, however that rounds there and back.
    for (const double bound : {axis.least, axis.most}) {
      double place = axis.origin + bound * axis.spacing;
      if (axis.position_dtype == FLOAT32 && std::fabs(place) <= FLT_MAX) place = float(place);
      const double back = (place - axis.origin) / axis.spacing;
      if (!(std::fabs(back - bound) < 0.125)) continue;
      axis.least_accepted = std::fmin(axis.least_accepted, back);
      axis.most_accepted = std::fmax(axis.most_accepted, back);
    }
    // So is `high`, when `spacing = (high - low) / (size - 1)` was rounded down.
    int exponent;
    if (std::frexp(axis.spacing, &exponent) != 0.5) {
      const double epsilon = axis.position_dtype == FLOAT32 ? FLT_EPSILON : DBL_EPSILON;
      const double slack = std::fmin(2 * epsilon * axis.most, 0x1p-10);
      axis.most_accepted = std::fmax(axis.most_accepted, axis.most + slack);
    }
  }
}

// The points from `first` on, and the channels from `first_channel` on, at most so many of each.
inline Cloud part_of(Cloud cloud, int64_t first, int64_t count, int64_t first_channel,
                     int64_t channels) {
  for (int a = GRID_AXES - cloud.dims; a < GRID_AXES; ++a) {
    GridAxis& axis = cloud.axes[a];
    axis.positions += first * axis.position_stride * item_size(axis.position_dtype);
  }
  cloud.grid += first_channel * cloud.channel_stride * item_size(cloud.dtype);
  cloud.values += (first * cloud.value_stride + first_channel * cloud.value_channel_stride) *
                  item_size(cloud.value_dtype);
  if (cloud.masked) cloud.masked += first;
  cloud.count = count < cloud.count - first ? count : cloud.count - first;
  cloud.channels =
      channels < cloud.channels - first_channel ? channels : cloud.channels - first_channel;
  return cloud;
}

// Anchors are whole numbers, kept as doubles so that a loop over points vectorises.
struct Spot {
  double anchor, fraction;
};

// Even orders centre on the nearest node. Adding a half first would round 0.49999999999999994 up.
CT_INLINE Spot split_coordinate(double coordinate, int order) {
  const double whole = floor(coordinate), rest = coordinate - whole;
  if (order % 2) return {whole - double(order / 2), rest};
  const double up = rest >= 0.5 ? 1.0 : 0.0;
  return {whole + up - double(order / 2), rest + (0.5 - up)};
}

CT_INLINE double coordinate_of(const GridAxis& axis, double position) {
  return (position - axis.origin) / axis.spacing;
}

// For any mode but WRAP.
CT_INLINE Spot locate_bounded(const GridAxis& axis, double position) {
  const double coordinate = coordinate_of(axis, position);
  const double raised = coordinate > axis.least ? coordinate : axis.least;
  const Spot spot = split_coordinate(raised < axis.most ? raised : axis.most, axis.order);
  const bool accepted = (coordinate >= axis.least_accepted) & (coordinate <= axis.most_accepted);
  const double outside = axis.mode == DROP ? OUTSIDE : REFUSED;
  const double undefined = axis.mode == DROP ? UNDEFINED : REFUSED;
  const double anchor = accepted ? spot.anchor + double(axis.shift) : outside;
  return {fabs(position) <= DBL_MAX ? anchor : undefined, spot.fraction};
}

// Refuses a coordinate so large that this arithmetic would round.
CT_INLINE Spot wrap_nearby(const GridAxis& axis, double coordinate) {
  const Spot spot = split_coordinate(coordinate, axis.order);
  const double size = double(axis.size);
  // Half a node keeps the quotient clear of whole numbers, where its rounding would matter.
  const double anchor = spot.anchor - size * floor((spot.anchor + 0.5) * (1 / size));
  return {fabs(coordinate) < 0x1p48 ? anchor : double(REFUSED), spot.fraction};
}

CT_INLINE Spot locate(const GridAxis& axis, double position) {
  if (axis.mode != WRAP) return locate_bounded(axis, position);
  double coordinate = coordinate_of(axis, position);
  if (CT_UNLIKELY(!(fabs(coordinate) < 0x1p48)) && fabs(position) <= DBL_MAX) {
    coordinate = fabs(coordinate) <= DBL_MAX ? fmod(coordinate, double(axis.size)) : 0;
  }
  return wrap_nearby(axis, coordinate);
}

// The node that stands `place` steps after anchor 0, or -1 if there is none.
CT_INLINE int64_t node_at(const GridAxis& axis, int64_t place) {
  int64_t node = place - axis.shift;
  if (!CT_UNLIKELY(uint64_t(node) >= uint64_t(axis.size))) return node;
  if (axis.mode == CLIP) return node < 0 ? 0 : axis.size - 1;
  if (axis.mode != WRAP) return -1;
  while (node >= axis.size) node -= axis.size;
  return node;
}

// The B-splines: nearest grid point, cloud in cell, triangular-shaped cloud and piecewise cubic.
template <int Order>
struct Window {
  static constexpr int width = Order + 1;

  template <class Real>
  static CT_INLINE void weigh(Real fraction, Real* weights) {
    [[maybe_unused]] const Real after = fraction, before = 1 - fraction;
    if constexpr (Order == 0) {
      weights[0] = 1;
    } else if constexpr (Order == 1) {
      weights[0] = before;
      weights[1] = after;
    } else if constexpr (Order == 2) {
      weights[0] = Real(0.5) * before * before;
      weights[1] = Real(0.5) + before * after;
      weights[2] = Real(0.5) * after * after;
    } else {
      weights[0] = before * before * before * Real(1.0 / 6);
      weights[1] = Real(2.0 / 3) - after * after * (1 - Real(0.5) * after);
      weights[2] = Real(2.0 / 3) - before * before * (1 - Real(0.5) * before);
      weights[3] = after * after * after * Real(1.0 / 6);
    }
  }
};

// A point that is neither skipped nor refused. Its entries for axes that are not real are unused.
struct Point {
  int64_t anchors[GRID_AXES];
  double fractions[GRID_AXES];
};

// The nodes around one point, in the grid itself.
template <class Real, int Order>
struct Stencil {
  static constexpr int width = Order + 1;
  int64_t offsets[GRID_AXES][width];
  Real weights[GRID_AXES][width];
  bool present[GRID_AXES][width];

  CT_INLINE Stencil(const Cloud& cloud, const Point& point) {
    CT_EACH_NODE(a, GRID_AXES) {
      if (a < GRID_AXES - cloud.dims) {
        CT_EACH_NODE(k, width) offsets[a][k] = 0, weights[a][k] = 1, present[a][k] = k == 0;
        continue;
      }
      Window<Order>::weigh(Real(point.fractions[a]), weights[a]);
      CT_EACH_NODE(k, width) {
        const int64_t node = node_at(cloud.axes[a], point.anchors[a] + k);
        offsets[a][k] = node * cloud.axes[a].stride, present[a][k] = node >= 0;
      }
    }
  }

  // `visit(offset, weight)` for each line of nodes along the last axis.
  template <class Visit>
  CT_INLINE void each_line(Visit visit) const {
    CT_EACH_NODE(i, width) {
      if (!present[0][i]) continue;
      CT_EACH_NODE(j, width) {
        if (present[1][j]) visit(offsets[0][i] + offsets[1][j], weights[0][i] * weights[1][j]);
      }
    }
  }

  // `add(offset, share)` for each node.
  template <class Add>
  CT_INLINE void spread(Real value, Add add) const {
    each_line([&](int64_t line, Real weight) {
      CT_EACH_NODE(k, width) {
        if (present[2][k]) add(line + offsets[2][k], value * weights[2][k] * weight);
      }
    });
  }

  // The lines are summed first, as vector code does, so that every method gives the same bits.
  CT_INLINE Real read(const Real* grid) const {
    Real sums[width] = {}, total = 0;
    each_line([&](int64_t line, Real weight) {
      CT_EACH_NODE(k, width) if (present[2][k]) sums[k] += grid[line + offsets[2][k]] * weight;
    });
    CT_EACH_NODE(k, width) total += sums[k] * weights[2][k];
    return total;
  }
};

}  // namespace ct
