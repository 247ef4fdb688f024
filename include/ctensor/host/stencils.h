// One point's nodes, for the Cython loops: in a tile's padded buffer, or in the grid itself.
//
// A null `Window*` carries the order, and a null `Axes*` the dimensions. A *record* is a row of
// reals: the first holds the bits of the anchor's offset in the buffer, and the fractions follow.
#pragma once

#include "ctensor/grid.h"
#include "ctensor/host/tiles.h"

#if defined(__GNUC__) && !defined(__clang__)
#define CT_UNROLL_4 _Pragma("GCC unroll 4")
#else
#define CT_UNROLL_4
#endif

namespace ct {

constexpr int CHANNEL_GROUP = 4;  // channels that one vector holds

// A buffer has no edges to check, and CHANNEL_GROUP spare reals at its end.
struct BufferLayout {
  int64_t channels;
  int64_t steps[GRID_AXES];
};

template <int Count>
struct Axes {};

// A few reals in vector registers, where the compiler has them.
template <class Real, int Count>
struct Lanes {
  static constexpr int each = VECTOR_BYTES ? std::min<int>(16 / sizeof(Real), Count) : 1;
  static constexpr int parts = Count / each;
  using Stored = typename Vector<Real, each>::InMemory;
  using Part = typename Vector<Real, each>::type;
  Part part[parts] = {};

  static CT_INLINE Lanes at(const Real* data) {
    Lanes lanes;
    for (int p = 0; p < parts; ++p) lanes.part[p] = reinterpret_cast<const Stored*>(data)[p].value;
    return lanes;
  }

  // As `at`, for scalars that are in registers.
  static CT_INLINE Lanes of(const Real* items) {
    Lanes lanes;
    for (int p = 0; p < parts; ++p) {
      if constexpr (each == 1) lanes.part[p] = items[p];
      else if constexpr (each == 2) lanes.part[p] = Part{items[2 * p], items[2 * p + 1]};
      else lanes.part[p] = Part{items[0], items[1], items[2], items[3]};
    }
    return lanes;
  }

  CT_INLINE void store(Real* data) const {
    for (int p = 0; p < parts; ++p) reinterpret_cast<Stored*>(data)[p].value = part[p];
  }

  CT_INLINE Real get(int lane) const {
    if constexpr (each == 1) return part[lane];
    else return part[lane / each][lane % each];
  }

  CT_INLINE Lanes operator*(Real factor) const {
    Lanes product;
    for (int p = 0; p < parts; ++p) product.part[p] = part[p] * factor;
    return product;
  }

  CT_INLINE Lanes operator+(const Lanes& other) const {
    Lanes sum;
    for (int p = 0; p < parts; ++p) sum.part[p] = part[p] + other.part[p];
    return sum;
  }
};

template <class Real>
CT_INLINE uint32_t offset_in(const Real* record) {
  std::conditional_t<sizeof(Real) == 4, uint32_t, uint64_t> offset;
  memcpy(&offset, record, sizeof offset);
  return uint32_t(offset);
}

// As Stencil, with the same order of operations.
template <class Real, int Order, int Dims>
struct PaddedStencil {
  static constexpr int width = Order + 1;
  static constexpr int planes = Dims > 2 ? width : 1, lines = planes * (Dims > 1 ? width : 1);
  using Line = Lanes<Real, width == 3 ? 4 : width>;
  using Group = Lanes<Real, CHANNEL_GROUP>;
  Real weights[Dims][width];
  const BufferLayout& layout;

  CT_INLINE PaddedStencil(const BufferLayout& layout, const Real* record) : layout(layout) {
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
      Real terms[4] = {};  // a spare lane stays 0 even if the value is infinite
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

#if defined(__SSE2__)
// The commonest stencil, bit for bit, two lines to a vector. `record[0]` fills an unused lane.
CT_INLINE void spread_cube(const BufferLayout& layout, float* nodes, const float* record,
                           float value) {
  __m128 weights[2];
  Window<1>::weigh(_mm_loadu_ps(record), weights);
  const __m128 low = _mm_unpacklo_ps(weights[0], weights[1]);
  const __m128 high = _mm_unpackhi_ps(weights[0], weights[1]);
  const __m128 across[] = {_mm_shuffle_ps(low, low, 0xaa), _mm_shuffle_ps(low, low, 0xff)};
  const __m128 down = _mm_unpacklo_ps(high, high), shares = value * _mm_movehl_ps(high, high);
  for (int i = 0; i < 2; ++i) {
    const auto first = reinterpret_cast<__m64*>(nodes + i * layout.steps[0]);
    const auto second = reinterpret_cast<__m64*>(nodes + i * layout.steps[0] + layout.steps[1]);
    const __m128 line = _mm_castsi128_ps(_mm_loadl_epi64(reinterpret_cast<const __m128i*>(first)));
    const __m128 sums = _mm_loadh_pi(line, second) + shares * (across[i] * down);
    _mm_storel_pi(first, sums);
    _mm_storeh_pi(second, sums);
  }
}
#endif

// With several channels, `values` and each node are padded to whole groups.
template <int Order, int Dims, class Real>
CT_INLINE void spread_in_buffer(Window<Order>*, Axes<Dims>*, const BufferLayout& layout,
                                Real* nodes, const Real* record, const Real* values) {
#if defined(__SSE2__)
  if constexpr (Order == 1 && Dims == 3 && std::is_same_v<Real, float>) {
    if (layout.channels == 1) return spread_cube(layout, nodes, record, values[0]);
  }
#endif
  PaddedStencil<Real, Order, Dims>(layout, record).spread(nodes, values);
}

// The result replaces the record, in whole groups if there are several channels.
template <int Order, int Dims, class Real>
CT_INLINE void read_in_buffer(Window<Order>*, Axes<Dims>*, const BufferLayout& layout,
                              const Real* nodes, Real* record) {
  PaddedStencil<Real, Order, Dims>(layout, record).read(nodes, record);
}

template <int Order, class Real>
CT_INLINE void spread_in_grid(Window<Order>*, const Transfer& transfer, const Point& point,
                              const Real* values) {
  const Stencil<Real, Order> stencil(transfer, point);
  for (int64_t channel = 0; channel < transfer.channels; ++channel) {
    Real* grid = reinterpret_cast<Real*>(transfer.grid) + channel * transfer.channel_stride;
    stencil.spread(values[channel], [&](int64_t offset, Real share) { grid[offset] += share; });
  }
}

template <int Order, class Real>
CT_INLINE void read_in_grid(Window<Order>*, const Transfer& transfer, const Point& point, Real* values,
                            int64_t stride) {
  const Stencil<Real, Order> stencil(transfer, point);
  const Real* grid = reinterpret_cast<const Real*>(transfer.grid);
  for (int64_t channel = 0; channel < transfer.channels; ++channel) {
    values[channel * stride] = stencil.read(grid + channel * transfer.channel_stride);
  }
}

// Adds those of point `at`'s values that are wild.
template <int Order, class Real>
inline void spread_wild_in_grid(Window<Order>*, const Transfer& transfer, const Point& point, int64_t at,
                                Real* grid) {
  for (int64_t channel = 0; channel < transfer.channels; ++channel, grid += transfer.channel_stride) {
    const double value = value_at(transfer, at, channel);
    if (!is_wild<Real>(value)) continue;
    spread_wild<Order>(transfer, point, value, [&](int64_t offset, double share) {
      grid[offset] = Real(grid[offset] + share);
    });
  }
}

// Reads again those of a point's values that came out wild.
template <int Order, class Real>
inline void read_wild_in_grid(Window<Order>*, const Transfer& transfer, const Point& point, Real* values) {
  const Real* grid = reinterpret_cast<const Real*>(transfer.grid);
  for (int64_t channel = 0; channel < transfer.channels; ++channel, grid += transfer.channel_stride) {
    Real& value = values[channel * transfer.value_channel_stride];
    if (is_wild<Real>(value)) value = read_wild<Real, Order>(transfer, point, grid);
  }
}

// Whether some value is NaN or beyond `largest`. This compares bits, which vectorises.
template <class Value>
CT_INLINE bool exceeds(const Value* values, int64_t count, int64_t stride, Value largest) {
  using Word = std::conditional_t<sizeof(Value) == 4, uint32_t, uint64_t>;
  constexpr Word magnitude = Word(-1) >> 1;
  const Word limit = bit_cast<Word>(largest);
  Word borrows = 0;
  CT_UNROLL_4
  for (int64_t k = 0; k < count; ++k) {
    borrows |= limit - (bit_cast<Word>(values[k * stride]) & magnitude);
  }
  return borrows > magnitude;
}

template <class Value>
CT_INLINE bool rows_exceed(const Transfer& transfer, int64_t first, int64_t count, Value largest) {
  const int64_t stride = transfer.value_stride, step = transfer.value_channel_stride;
  const Value* values = reinterpret_cast<const Value*>(transfer.values) + first * stride;
  if (stride == transfer.channels && (step == 1 || stride == 1)) {
    return exceeds(values, count * stride, 1, largest);
  }
  bool found = false;
  for (int64_t channel = 0; channel < transfer.channels; ++channel) {
    found |= exceeds(values + channel * step, stride ? count : 1, stride, largest);
  }
  return found;
}

// Whether one of `count` points, at least one, has a wild value that the usual loops would get wrong.
CT_INLINE bool has_wild_values(const Transfer* transfer, int64_t first, int64_t count) {
  const bool narrows = transfer->dtype == FLOAT32 && transfer->value_dtype == FLOAT64;
  if (transfer->order == 0 && !narrows) return false;  // every weight is 1
  if (transfer->value_dtype == FLOAT32) return rows_exceed<float>(*transfer, first, count, FLT_MAX);
  return rows_exceed<double>(*transfer, first, count, narrows ? FLT_MAX : DBL_MAX);
}

// Requests the start of each line around a point. Edges are ignored, since a request cannot fault.
CT_INLINE void request_nodes(const Transfer& transfer, const Point& point) {
  const int64_t size = item_size(transfer.dtype);
  int64_t corner = 0;
  for (int a = GRID_AXES - transfer.dims; a < GRID_AXES; ++a) {
    corner += (point.anchors[a] - transfer.axes[a].shift) * transfer.axes[a].stride;
  }
  for (int i = 0; i <= transfer.axes[0].order; ++i) {
    for (int j = 0; j <= transfer.axes[1].order; ++j) {
      prefetch_at(transfer.grid, corner + i * transfer.axes[0].stride + j * transfer.axes[1].stride, size);
    }
  }
}

}  // namespace ct
