// Points on a regular grid: where a point lies, its B-spline weights, and the nodes that it touches.
//
// A point's *stencil* is `order + 1` consecutive nodes of each axis. Its *anchor* is the first of
// them, plus the axis's `shift`, so that anchors run from 0 to `extent` whatever the mode. Its
// *fraction*, from 0 to 1, sets the weights. Every CPU method and the GPU use these definitions.
#pragma once

#include <cfloat>
#include <cmath>

#include "ctensor/access.h"
#include "ctensor/number.h"

#if defined(__CUDA_ARCH__)
#define CT_EACH_NODE(k, count) _Pragma("unroll") for (int k = 0; k < (count); ++k)
#else
#define CT_EACH_NODE(k, count) for (int k = 0; k < (count); ++k)
#endif

namespace ct {

constexpr int GRID_AXES = 3;

// Stands in for the anchor of a point that has none. Of a point's axes, the lowest decides.
enum Status : int {
  OUTSIDE = -1,    // skipped, and reads 0
  UNDEFINED = -2,  // skipped, and reads NaN
  REFUSED = -3,
};

struct GridAxis {
  int64_t size, stride;
  int mode;  // STRICT, DROP, WRAP or CLIP
  double origin, spacing;  // the spacing may be negative
  bool single;  // whether either of those was given as a float32
  const char* positions;
  int position_dtype;  // FLOAT32, FLOAT64, INT64 or UINT64
  int64_t position_stride;

  // Integer positions are measured from `base`, which has their dtype, and so is `origin`. `step` is
  // the spacing if that is whole and `origin` is above -1 and at most 0; otherwise it is 0.
  uint64_t base, step;
  // All ones if such an axis descends. The positions' bits are then inverted, which reverses their
  // order, and the other fields describe that mirror image.
  uint64_t mirror;

  // Set by `prepare_axis`, which may also change `origin` and `spacing`, to suit `position_at`.
  int order;
  int64_t shift, extent;
  double least_accepted, most_accepted, least, most;  // in units of nodes
  double slack;    // a point this close to a node, in nodes, may be off it only by rounding
  double lead;     // under `step`, how far `base` lies past node 0
  double inverse;  // of the spacing, if that is a power of two; otherwise 0
  double lift;     // if not 0, a float32 position stands for the last number that rounds to it
  double turn;     // from this coordinate on, a point takes the stencil of the cell before it
};

// A derivative of the window by the point's position.
struct Derivative {
  int orders[GRID_AXES];
  double scale;  // from units of nodes to those of positions
};

// One deposit or interpolation. Strides count elements, and a complex number is two channels.
struct Transfer {
  int dims, order;
  GridAxis axes[GRID_AXES];  // the last `dims` are real; any before them have one node
  int64_t count;
  char* grid;
  int dtype;  // FLOAT32 or FLOAT64; but a GPU interpolates a grid of any real dtype
  int64_t channels, channel_stride;
  char* values;  // read by a deposit, and written by an interpolation
  int value_dtype;  // FLOAT32 or FLOAT64
  int64_t value_stride, value_channel_stride;
  const uint8_t* masked;  // null, or dense flags of the points to skip
  // If this is not 0, `grid` is a stack of *patches* this far apart: one for each point, which
  // holds only the nodes of its stencil. The axes' strides are then a patch's.
  int64_t patch_stride;
  // An interpolation has `outputs` consecutive results for each channel, and a deposit takes one.
  // Unless it is `derived`, there is one, and its derivative has orders of 0 and a scale of 1.
  Derivative derivatives[GRID_AXES];
  int outputs;
  bool derived;
};

// Each rounding of a float32 node may cost 2^-24 of it, and a deposit promises 1e-5 in all. One that
// would round a node more often writes nothing, and returns NEEDS_FLOAT64 for its refused point.
constexpr int64_t MOST_ROUNDINGS = 150, NEEDS_FLOAT64 = -2;

// In units of nodes: the most that is put down to rounding, within the grid and at its ends.
constexpr double MOST_SLACK = 0x1p-10, MOST_ALLOWANCE = 0.125;

inline int64_t stencil_nodes(const Transfer& transfer) {
  const GridAxis* axes = transfer.axes;
  return (axes[0].order + 1) * (axes[1].order + 1) * (axes[2].order + 1);
}

inline bool is_multiple(double number, double power_of_two) {
  return number / power_of_two == std::floor(number / power_of_two);
}

// How far rounding may have moved a node against a point that was meant to be on it, in nodes.
struct Rounding {
  double of_grid, of_positions;
};

inline Rounding rounding_of(const GridAxis& axis) {
  if (axis.step) return {0, 0};
  const double size = double(axis.size), origin = std::fabs(axis.origin);
  const double spacing = std::fabs(axis.spacing), reach = origin / spacing + size;
  const double last = axis.origin + (size - 1) * axis.spacing;
  const double of_positions = axis.position_dtype == FLOAT32 ? FLT_EPSILON / 2 * reach : 0;
  // Numbers such as 60 and 6.25 are taken to be exact, unlike 0.1.
  const double grain = std::fmin(std::ldexp(0x1p-9, std::ilogb(spacing)), 0.5);
  const bool is_round = is_multiple(spacing, grain) && size * spacing <= 0x1p52;
  if (is_round && is_multiple(origin, grain / 2) && reach * spacing <= 0x1p52) {
    return {0, float(origin) == origin && float(last) == last ? 0 : of_positions};
  }
  double of_grid = DBL_EPSILON * 2 * (reach + size) + (axis.single ? FLT_EPSILON / 2 * reach : 0);
  // `x[1] - x[0]` has only the digits of those two, and its error grows with every node.
  const double epsilon = axis.single ? FLT_EPSILON : DBL_EPSILON;
  const double next = std::fabs(axis.origin + axis.spacing);
  const auto last_digit = [&](double x) { return std::ldexp(epsilon, std::ilogb(x)); };
  if (!is_round && is_multiple(spacing, last_digit(std::fmax(std::fmin(origin, next), spacing)))) {
    of_grid += last_digit(std::fmax(origin, next)) / spacing * size;
  }
  return {of_grid, of_positions};
}

inline void prepare_axis(GridAxis& axis, int order) {
  const double size = double(axis.size), offset = (order - 1) / 2.0;
  const auto below = [](double value) { return std::nextafter(value, -DBL_MAX); };
  const Rounding rounding = rounding_of(axis);
  double allowance = rounding.of_grid + rounding.of_positions;
  axis.slack = std::fmin(allowance, MOST_SLACK);
  int exponent;
  const bool is_power_of_two = std::frexp(std::fabs(axis.spacing), &exponent) == 0.5;
  if (order == 0 && rounding.of_grid) {
    // A point on the edge between two cells belongs to the later one, however the edge rounded.
    const double nudge = std::fmin(rounding.of_grid, MOST_SLACK);
    axis.origin = std::fmin(std::fmax(axis.origin - nudge * axis.spacing, -DBL_MAX), DBL_MAX);
    if (rounding.of_positions && rounding.of_positions < MOST_ALLOWANCE) {
      axis.lift = std::copysign(0x1p-24, axis.spacing);
    }
    allowance *= 2;
  } else if (order && !is_power_of_two) {
    // `high` is on the last node, even if `(high - low) / (size - 1)` was rounded down.
    const double epsilon = axis.position_dtype == FLOAT32 ? FLT_EPSILON : DBL_EPSILON;
    allowance += std::fmin(2 * epsilon * size, MOST_SLACK);
  }
  if (axis.step) axis.lead = -axis.origin, axis.origin = 0, axis.spacing = 1;
  const bool inverts = axis.step || (is_power_of_two && std::abs(exponent) < 1000);
  axis.inverse = inverts ? 1 / axis.spacing : 0;

  axis.order = order;
  axis.turn = NAN;  // which no coordinate reaches
  axis.shift = axis.mode == DROP || axis.mode == CLIP ? order : 0;
  axis.extent = axis.size + axis.shift;
  axis.least = offset - axis.shift;
  if (axis.mode == CLIP) axis.most = size - 1 + offset;
  else if (axis.mode == STRICT && order) axis.most = size - order + offset;
  else axis.most = below(size + offset);
  allowance = axis.mode == STRICT ? std::fmin(allowance, MOST_ALLOWANCE) : 0;
  axis.least_accepted = axis.mode == CLIP ? -HUGE_VAL : axis.least - allowance;
  axis.most_accepted = axis.mode == CLIP ? HUGE_VAL : axis.most + allowance;
  if (axis.size == 0 || axis.least > axis.most) {
    if (axis.mode != DROP) axis.mode = STRICT;
    axis.least_accepted = 1, axis.most_accepted = 0;
  }
}

// A window's highest derivative jumps where the stencil moves, and a point there has the value of
// the next cell. At the end of a grid under STRICT there is no next cell, so it has the last one's.
inline void prepare_derivative(GridAxis& axis, int& order) {
  if (axis.mode != STRICT || order != axis.order || order == 0) return;
  if (axis.size > axis.order) axis.turn = axis.most;
  else ++order;  // with no cell at all, the derivative is 0
}

// Half way to the next float32 along the axis.
CT_INLINE double lifted(float position, double lift) {
  return position + lift * bit_cast<float>(bit_cast<uint32_t>(position) & 0x7f800000u);
}

constexpr uint64_t NEAR_BASE = uint64_t{1} << 48;  // too near for rounding to cross a cell's edge

// Integers are subtracted, and divided by a whole spacing, before anything is rounded.
CT_INLINE double integer_position(const GridAxis& axis, uint64_t given) {
  const uint64_t bits = given ^ axis.mirror;
  const bool before =
      axis.position_dtype == INT64 ? int64_t(bits) < int64_t(axis.base) : bits < axis.base;
  const uint64_t distance = before ? axis.base - bits : bits - axis.base, step = axis.step;
  if (!step) return before ? -double(distance) : double(distance);
  if (distance <= NEAR_BASE) return (double(int64_t(bits - axis.base)) + axis.lead) / double(step);
  uint64_t steps = distance / step, rest = distance % step;
  if (before && rest) ++steps, rest = step - rest;
  if (axis.mode == WRAP) steps %= uint64_t(axis.size);
  const double whole = before ? -double(steps) : double(steps);
  if (axis.order == 0) return whole + (rest + (axis.lead >= 0.5) >= step - rest);
  return whole + (double(rest) + axis.lead) / double(step);
}

// `integer_position` for `count` points. It vectorises if they are all near the base.
CT_INLINE void integer_positions(GridAxis axis, int64_t first, int64_t count, double* positions) {
  const int64_t stride = axis.position_stride;
  const uint64_t* given = reinterpret_cast<const uint64_t*>(axis.positions) + first * stride;
  const uint64_t sign = uint64_t{1} << 63, flip = axis.position_dtype == INT64 ? 0 : sign;
  const double divisor = axis.step ? double(axis.step) : 1, zero = 0x1.8p52;
  uint64_t far = 0;
  for (int64_t k = 0; k < count; ++k) {
    const uint64_t bits = given[k * stride] ^ axis.mirror, offset = bits - axis.base;
    const uint64_t wrapped = (bits ^ axis.base) & (bits ^ flip ^ offset) & sign;
    far |= wrapped | (offset + NEAR_BASE);
    positions[k] = (bit_cast<double>(bit_cast<uint64_t>(zero) + offset) - zero + axis.lead) / divisor;
  }
  if (far < 2 * NEAR_BASE) return;
  for (int64_t k = 0; k < count; ++k) positions[k] = integer_position(axis, given[k * stride]);
}

// What `locate` takes for point `at`.
CT_INLINE double position_at(const GridAxis& axis, int64_t at) {
  at *= axis.position_stride;
  if (axis.position_dtype == FLOAT64) return reinterpret_cast<const double*>(axis.positions)[at];
  if (axis.position_dtype != FLOAT32) {
    return integer_position(axis, reinterpret_cast<const uint64_t*>(axis.positions)[at]);
  }
  const float position = reinterpret_cast<const float*>(axis.positions)[at];
  return axis.lift ? lifted(position, axis.lift) : position;
}

// At most `count` points from `first` on, with `channels` channels from `first_channel` on.
inline Transfer part_of(Transfer transfer, int64_t first, int64_t count, int64_t first_channel,
                        int64_t channels) {
  for (int a = GRID_AXES - transfer.dims; a < GRID_AXES; ++a) {
    GridAxis& axis = transfer.axes[a];
    axis.positions += first * axis.position_stride * item_size(axis.position_dtype);
  }
  transfer.grid += first_channel * transfer.channel_stride * item_size(transfer.dtype);
  const int64_t column = first_channel * transfer.outputs;
  transfer.values += item_size(transfer.value_dtype) *
                     (first * transfer.value_stride + column * transfer.value_channel_stride);
  if (transfer.masked) transfer.masked += first;
  transfer.count = count < transfer.count - first ? count : transfer.count - first;
  transfer.channels = channels;
  return transfer;
}

// Anchors are whole numbers, kept as doubles so that a loop over points vectorises.
struct Location {
  double anchor, fraction;
};

// Even orders centre on the nearest node. Adding a half first would round 0.49999999999999994 up.
CT_INLINE Location split_coordinate(double coordinate, int order) {
  const double whole = floor(coordinate), rest = coordinate - whole;
  if (order % 2) return {whole - double(order / 2), rest};
  const double up = rest >= 0.5 ? 1.0 : 0.0;
  return {whole + up - double(order / 2), rest + (0.5 - up)};
}

CT_INLINE double coordinate_of(const GridAxis& axis, double position) {
  return (position - axis.origin) / axis.spacing;
}

// For any mode but WRAP.
CT_INLINE Location locate_bounded(const GridAxis& axis, double position) {
  const double coordinate = coordinate_of(axis, position);
  const double raised = coordinate > axis.least ? coordinate : axis.least;
  const Location location = split_coordinate(raised < axis.most ? raised : axis.most, axis.order);
  const bool accepted = (coordinate >= axis.least_accepted) & (coordinate <= axis.most_accepted);
  const double outside = axis.mode == DROP ? OUTSIDE : REFUSED;
  const double undefined = axis.mode == DROP ? UNDEFINED : REFUSED;
  const double back = raised >= axis.turn ? 1.0 : 0.0;
  const double anchor = accepted ? location.anchor + double(axis.shift) - back : outside;
  return {fabs(position) <= DBL_MAX ? anchor : undefined, location.fraction + back};
}

// Refuses a coordinate so large that this arithmetic would round.
CT_INLINE Location wrap_nearby(const GridAxis& axis, double coordinate) {
  const Location location = split_coordinate(coordinate, axis.order);
  const double size = double(axis.size);
  // Half a node keeps the quotient clear of whole numbers, where its rounding would matter.
  const double anchor = location.anchor - size * floor((location.anchor + 0.5) * (1 / size));
  return {fabs(coordinate) < 0x1p48 ? anchor : double(REFUSED), location.fraction};
}

CT_INLINE Location locate(const GridAxis& axis, double position) {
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

  // `Reals` is Real, or a vector of them.
  template <class Real, class Reals>
  static CT_INLINE void weigh(const Reals& fraction, Reals* weights) {
    [[maybe_unused]] const Reals after = fraction, before = 1 - fraction;
    if constexpr (Order == 0) {
      weights[0] = Reals{} + 1;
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

  // A B-spline's derivative is the difference of two of the next lower order.
  template <class Real>
  static CT_INLINE void weigh_derivative(Real fraction, int derivative, Real* weights) {
    if (derivative == 0) return weigh<Real>(fraction, weights);
    Real lower[width + 1] = {};
    if constexpr (Order > 0) Window<Order - 1>::weigh_derivative(fraction, derivative - 1, lower + 1);
    CT_EACH_NODE(k, width) weights[k] = lower[k] - lower[k + 1];
  }
};

// A deposit sorts its fractions as Reals. A float32 just below 1 would leave few digits for the
// small weight, so those above a half are kept less 1, and 1 itself as a tiny negative number.
template <class Real>
CT_INLINE Real pack_fraction(double fraction) {
  return Real(sizeof(Real) == 4 && fraction > 0.5 ? fraction - 1 - 0x1p-100 : fraction);
}

template <class Real>
CT_INLINE double unpack_fraction(Real packed) {
  if constexpr (sizeof(Real) == 8) return packed;
  // A comparison might become a branch, which would be mispredicted half the time.
  const int64_t negative = bit_cast<int64_t>(double(packed)) >> 63;
  return packed + bit_cast<double>(negative & bit_cast<int64_t>(1.0));
}

// A point that is neither skipped nor refused. Its entries for axes that are not real are unused.
struct Point {
  int64_t anchors[GRID_AXES];
  double fractions[GRID_AXES];
};

// The point, moved onto any node that it misses only by rounding.
CT_INLINE Point snapped(const Transfer& transfer, Point point) {
  CT_EACH_NODE(a, GRID_AXES) {
    if (a < GRID_AXES - transfer.dims) continue;
    const double fraction = point.fractions[a], slack = transfer.axes[a].slack;
    point.fractions[a] = fraction <= slack ? 0 : fraction >= 1 - slack ? 1 : fraction;
  }
  return point;
}

template <class Real>
constexpr double LARGEST = sizeof(Real) == 4 ? FLT_MAX : DBL_MAX;

// The usual loops multiply by every weight of a stencil, even by 0. So they leave values that are
// not finite as a Real to `spread` and `read_non_finite`.
template <class Real>
CT_INLINE bool is_finite(double value) {
  return fabs(value) <= LARGEST<Real>;
}

CT_INLINE double value_at(const Transfer& transfer, int64_t at, int64_t channel) {
  const int64_t offset = at * transfer.value_stride + channel * transfer.value_channel_stride;
  return transfer.value_dtype == FLOAT32 ? reinterpret_cast<const float*>(transfer.values)[offset]
                                         : reinterpret_cast<const double*>(transfer.values)[offset];
}

// A sum over a stencil, in the units of the positions.
template <class Real>
CT_INLINE Real scaled(const Transfer& transfer, int output, Real total) {
  return transfer.derived ? Real(total * transfer.derivatives[output].scale) : total;
}

// The nodes around one point, in the grid itself. Their *places* count from 0 to `width` cubed.
template <class Real, int Order>
struct Stencil {
  static constexpr int width = Order + 1;
  int64_t offsets[GRID_AXES][width];
  Real weights[GRID_AXES][width];
  bool present[GRID_AXES][width];

  CT_INLINE Stencil(const Transfer& transfer, const Point& point, int output = 0) {
    CT_EACH_NODE(a, GRID_AXES) {
      if (a < GRID_AXES - transfer.dims) {
        CT_EACH_NODE(k, width) offsets[a][k] = 0, weights[a][k] = 1, present[a][k] = k == 0;
        continue;
      }
      const int derivative = transfer.derivatives[output].orders[a];
      Window<Order>::weigh_derivative(Real(point.fractions[a]), derivative, weights[a]);
      CT_EACH_NODE(k, width) {
        const int64_t node = node_at(transfer.axes[a], point.anchors[a] + k);
        offsets[a][k] = (transfer.patch_stride ? k : node) * transfer.axes[a].stride;
        present[a][k] = node >= 0;
      }
    }
  }

  CT_INLINE void omit_unweighted() {
    CT_EACH_NODE(a, GRID_AXES) CT_EACH_NODE(k, width) present[a][k] &= weights[a][k] != 0;
  }

  // Under CLIP several places may be one node. The last of them then takes all their weight.
  CT_INLINE void merge_clipped(const Transfer& transfer) {
    CT_EACH_NODE(a, GRID_AXES) {
      if (transfer.axes[a].mode != CLIP) continue;
      CT_EACH_NODE(k, Order) {
        if (!present[a][k + 1] || offsets[a][k] != offsets[a][k + 1]) continue;
        weights[a][k + 1] += weights[a][k];
        present[a][k] = false;
      }
    }
  }

  // `visit(place, offset, weight)` for the start of each line of nodes along the last axis.
  template <class Visit>
  CT_INLINE void each_line(Visit visit) const {
    CT_EACH_NODE(i, width) {
      if (!present[0][i]) continue;
      CT_EACH_NODE(j, width) {
        if (!present[1][j]) continue;
        visit((i * width + j) * width, offsets[0][i] + offsets[1][j], weights[0][i] * weights[1][j]);
      }
    }
  }

  // One axis at a time, in the order of the vector code, so that every method gives the same bits.
  CT_INLINE Real read(const Real* grid) const {
    Real sums[width] = {}, total = 0;
    CT_EACH_NODE(i, width) {
      if (!present[0][i]) continue;
      Real plane[width] = {};
      CT_EACH_NODE(j, width) {
        if (!present[1][j]) continue;
        const int64_t line = offsets[0][i] + offsets[1][j];
        CT_EACH_NODE(k, width) if (present[2][k]) plane[k] += grid[line + offsets[2][k]] * weights[1][j];
      }
      CT_EACH_NODE(k, width) sums[k] += plane[k] * weights[0][i];
    }
    CT_EACH_NODE(k, width) total += sums[k] * weights[2][k];
    return total;
  }
};

// As `spread`, for a value that is not finite, and so only to nodes that have a weight.
template <int Order, class Add>
CT_INLINE void spread_non_finite(const Transfer& transfer, const Point& point, double value, Add add) {
  Stencil<double, Order> stencil(transfer, snapped(transfer, point));
  stencil.omit_unweighted();
  stencil.each_line([&](int place, int64_t line, double weight) {
    CT_EACH_NODE(k, Order + 1) {
      if (!stencil.present[2][k] || weight == 0) continue;
      add(place + k, line + stencil.offsets[2][k], value * stencil.weights[2][k] * weight);
    }
  });
}

// `add(place, offset, share)` for each node of the point's stencil whose share is not 0.
template <int Order, class Add>
CT_INLINE void spread(const Transfer& transfer, const Point& point,
                      const Stencil<double, Order>& stencil, double value, Add add) {
  value = scaled(transfer, 0, value);
  if (CT_UNLIKELY(!is_finite<double>(value))) {
    return spread_non_finite<Order>(transfer, point, value, add);
  }
  stencil.each_line([&](int place, int64_t line, double weight) {
    CT_EACH_NODE(k, Order + 1) {
      const double share = value * stencil.weights[2][k] * weight;
      if (stencil.present[2][k] && share != 0) add(place + k, line + stencil.offsets[2][k], share);
    }
  });
}

// A point's result, where `Stencil::read` gave no finite one.
template <class Real, int Order>
CT_INLINE Real read_non_finite(const Transfer& transfer, const Point& point, int output,
                               const Real* grid) {
  Stencil<Real, Order> stencil(transfer, snapped(transfer, point), output);
  stencil.omit_unweighted();
  Real non_finite = 0;
  stencil.each_line([&](int, int64_t line, Real weight) {
    CT_EACH_NODE(k, Order + 1) {
      const Real node = stencil.present[2][k] ? grid[line + stencil.offsets[2][k]] : 0;
      const Real sign = Real(copysign(1.0, double(weight * stencil.weights[2][k])));
      if (!is_finite<Real>(node)) non_finite += sign * node;
    }
  });
  if (non_finite != 0) return scaled(transfer, output, non_finite);
  const Real total = stencil.read(grid);
  if (is_finite<Real>(total)) return scaled(transfer, output, total);
  // A partial sum has overflowed. No derivative's weights add up to 2^10.
  CT_EACH_NODE(k, Order + 1) stencil.weights[1][k] *= Real(0x1p-10);
  const double result = stencil.read(grid) * transfer.derivatives[output].scale * 0x1p10;
  // A mean of finite nodes can pass the largest Real only by rounding.
  return Real(transfer.derived || is_finite<Real>(result) ? result : copysign(LARGEST<Real>, result));
}

}  // namespace ct
