"""Turns coordinates into places by the rule of include/ctensor/binning.h, a step at a time."""

from libc.stdint cimport INT64_MIN, UINT32_MAX, int32_t, int64_t, uint32_t, uint64_t

from ctensor._core.abi cimport FLOAT32, FLOAT64, INT64, UINT64, Access, Index, item_size
from ctensor._core.binning cimport (
    EVEN, INTEGRAL, LOGARITHMIC, Binning, bin_from_cell, bin_from_guess, bin_of_integer, binning_of,
    even_cell, fixed_point, integer_edges_of, magnitude_of, mirrored, starts_of, table_cell,
    tops_of,
)
from ctensor._cpu.common.load cimport Items, Span, convert_items, items_of
from ctensor._cpu.common.loop cimport CACHE_LINE, prefetch_once

ctypedef fused real_t:
    float
    double

ctypedef void (*Placer)(const Access*, const Axes*, Span, int32_t*) noexcept nogil
ctypedef bint (*Widener)(const int32_t*, int64_t, int32_t, int64_t*) noexcept nogil


cdef extern from "ctensor/host/wide.h" nogil:
    Placer widest_placer "CT_WIDEST_512"(Placer function)
    Widener widest_widener "CT_WIDEST_512"(Widener function)


# This affects only speed.
cdef enum:
    BURST = 128  # points between two rounds of prefetching


cdef inline void request(const char* ahead, int64_t first, int64_t size) noexcept nogil:
    cdef int64_t line
    for line in range(BURST * size // CACHE_LINE):
        prefetch_once(ahead, first * size + line * CACHE_LINE)


cdef inline void bin_evenly(
    const Binning* rule, const real_t* x, int64_t stride, int64_t count, const char* ahead,
    int32_t* bins,
) noexcept nogil:
    """Compare points with the edges only if one of them is so near an edge as to be in doubt."""
    cdef Binning head = rule[0]  # a local copy cannot alias the bins
    cdef uint32_t nearest = UINT32_MAX
    cdef uint64_t fixed
    cdef int64_t first = 0, k
    while first + BURST <= count:
        request(ahead, first, sizeof(real_t))
        for k in range(BURST):
            fixed = fixed_point(&head, x[(first + k) * stride])
            bins[first + k] = even_cell(fixed)
            nearest = min(nearest, <uint32_t> fixed)
        first += BURST
    for k in range(first, count):
        fixed = fixed_point(&head, x[k * stride])
        bins[k] = bin_from_guess(rule, even_cell(fixed), x[k * stride])
    if nearest <= head.doubt:
        for k in range(first):
            bins[k] = bin_from_guess(rule, bins[k], x[k * stride])


cdef inline void bin_by_table(
    const Binning* rule, const real_t* x, int64_t stride, int64_t count, const char* ahead,
    int32_t* bins,
) noexcept nogil:
    cdef Binning head = rule[0]
    cdef const double* starts = starts_of(rule)
    cdef const int32_t* tops = tops_of(rule)
    cdef int64_t first = 0, last, k
    while first < count:
        last = min(first + BURST, count)
        request(ahead, first, sizeof(real_t))
        if head.spacing == LOGARITHMIC:
            for k in range(first, last):
                bins[k] = table_cell(&head, fixed_point(&head, magnitude_of(x[k * stride])))
        else:
            for k in range(first, last):
                bins[k] = table_cell(&head, fixed_point(&head, x[k * stride]))
        for k in range(first, last):
            bins[k] = bin_from_cell(starts, tops, bins[k], x[k * stride])
        first = last


cdef inline void bin_reals(
    const Binning* rule, const real_t* x, int64_t stride, int64_t count, const char* ahead,
    int32_t* bins,
) noexcept nogil:
    if rule.spacing != EVEN:
        bin_by_table(rule, x, stride, count, ahead, bins)
    else:
        bin_evenly(rule, x, stride, count, ahead, bins)


cdef inline void bin_integers(
    const Binning* rule, const int64_t* bits, int64_t count, int dtype, int32_t* bins
) noexcept nogil:
    """Such edges are mostly times, and about even. Search only where that guess is wrong."""
    cdef const int64_t* edges = integer_edges_of(rule)
    cdef int64_t size = rule.count, flip = INT64_MIN if dtype == UINT64 else 0, misses = 0, k, x
    cdef double low = edges[0], scale = size / max(<double> edges[size] - low, 1.0)
    cdef double last = max(rule.cells - 1.0, 0.0)
    cdef int32_t missed[<int> STRETCH]
    cdef int32_t guess
    for k in range(count):
        x = bits[k] ^ flip
        guess = <int32_t> min(max((<double> x - low) * scale, 0.0), last)
        bins[k] = mirrored(size, guess) if rule.descends else guess
        missed[misses] = <int32_t> k
        misses += (x < edges[guess]) | (x >= edges[guess + 1]) | (x >= edges[size])
    for k in range(misses):
        bins[missed[k]] = bin_of_integer(rule, bits[missed[k]], dtype)


cdef inline void bin_axis(
    const Access* access, const Index* index, int axis, Span span, int32_t* bins
) noexcept nogil:
    cdef const Binning* rule = binning_of(index)
    cdef int dtype = index.operand.dtype
    cdef int64_t converted[<int> STRETCH]
    cdef int64_t offsets[<int> STRETCH]
    cdef int64_t k
    cdef Items items = items_of(
        access, index.operand.data, dtype, index.operand.strides, span, offsets
    )
    # The columns of one array share its cache lines, so each asks for its own part of them.
    cdef const char* ahead = <const char*> (
        <size_t> items.data
        + STRETCH * item_size(dtype) * (items.stride + axis * (items.stride > 1))
    )
    if rule.spacing == INTEGRAL:
        convert_items(items, span.count, INT64, <char*> converted, 1)
        bin_integers(rule, converted, span.count, dtype, bins)
        return
    if items.offsets != NULL or dtype not in (FLOAT32, FLOAT64):
        convert_items(items, span.count, FLOAT64, <char*> converted, 1)
        items = Items(<char*> converted, FLOAT64, 1, NULL)
    if items.dtype == FLOAT32:
        bin_reals(rule, <const float*> items.data, items.stride, span.count, ahead, bins)
    else:
        bin_reals(rule, <const double*> items.data, items.stride, span.count, ahead, bins)
    if rule.descends:
        for k in range(span.count):
            bins[k] = mirrored(index.size, bins[k])


cdef void place_all_axes(
    const Access* access, const Axes* axes, Span span, int32_t* places
) noexcept nogil:
    cdef int32_t bins[<int> STRETCH]
    cdef uint32_t size, step, start = axes.start
    cdef int64_t k
    cdef int axis
    for axis in range(axes.count):
        bin_axis(access, &axes.indices[axis], axis, span, bins)
        size = axes.indices[axis].size
        step = axes.indices[axis].stride if axes.stepping else 1
        if axis == 0:
            for k in range(span.count):
                places[k] = (start + bins[k] * step) | -<int32_t> (<uint32_t> bins[k] >= size)
        else:
            for k in range(span.count):
                places[k] = (
                    (places[k] + bins[k] * step) | -<int32_t> (<uint32_t> bins[k] >= size)
                    | places[k] >> 31
                )


cdef bint widen(const int32_t* places, int64_t count, int32_t outside, int64_t* out) noexcept nogil:
    cdef int32_t signs = 0, place
    cdef int64_t k
    for k in range(count):
        place = outside if places[k] < 0 else places[k]
        out[k] = place
        signs |= place
    return signs >= 0


cdef Placer placer = widest_placer(place_all_axes)
cdef Widener widener = widest_widener(widen)


cdef void place_stretch(
    const Access* access, const Axes* axes, Span span, int32_t* places
) noexcept nogil:
    """Write the places of up to STRETCH points, or -1. Every place must fit in 31 bits."""
    placer(access, axes, span, places)


cdef bint place_points(
    const Access* access, const Axes* axes, Span span, int64_t[::1] out
) noexcept nogil:
    """As `place_stretch` for a whole block, and say whether no point was skipped."""
    cdef int32_t places[<int> STRETCH]
    cdef int32_t outside = binning_of(axes.indices).outside
    cdef int64_t done = 0
    cdef bint kept = True
    cdef Span part = span
    while done < span.count:
        part.first, part.count = span.first + done, min(STRETCH, span.count - done)
        if span.picks != NULL:
            part.picks = span.picks + done
        placer(access, axes, part, places)
        kept &= widener(places, part.count, outside, &out[done])
        done += part.count
    return kept
