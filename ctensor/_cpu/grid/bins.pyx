"""Turns coordinates into places by the rule of include/ctensor/binning.h, a step at a time."""

from libc.stdint cimport INT64_MIN, UINT32_MAX, int32_t, int64_t, uint32_t, uint64_t

from ctensor._core.abi cimport FLOAT32, FLOAT64, INT64, UINT64, Access, Index, item_size
from ctensor._core.binning cimport (
    EVEN, INTEGRAL, LOGARITHMIC, MAX_CELLS, Binning, bin_from_cell, bin_from_guess, bin_of_integer,
    binning_of, even_cell, even_point, fixed_point, integer_edges_of, magnitude_of, mirrored,
    starts_of, table_cell, tops_of,
)
from ctensor._cpu.common.load cimport Items, Span, convert_items, operand_items
from ctensor._cpu.common.loop cimport BLOCK, CACHE_LINE, GROUP, prefetch_once
from ctensor._cpu.common.workers cimport Workspace

ctypedef fused real_t:
    float
    double

# On the stack these would be too large for a small thread.
cdef struct Buffers:
    char* converted   # 8 bytes for each point, on each of up to EVEN_AXES axes
    int64_t* offsets  # one for each point

ctypedef void (*Placer)(const Access*, const Axes*, Span, int32_t*, Buffers) noexcept nogil
ctypedef bint (*Widener)(const int32_t*, int64_t, int32_t, int64_t*) noexcept nogil


cdef extern from "ctensor/host/bins.h" namespace "ct" nogil:
    cdef struct EvenAxis:
        const char* data
        const char* ahead
        int64_t stride
        uint32_t step
        int32_t sure
        const Binning* rule

    ctypedef void (*EvenPlacer)(const EvenAxis*, uint32_t, int, int32_t*, Counters) noexcept nogil
    EvenPlacer even_placer(int axes, bint singles, bint dense)
    void count_places(Counters to, int32_t* places, int count)
    Placer widest_placer "CT_WIDEST"(Placer function)
    Widener widest_widener "CT_WIDEST"(Widener function)


# These affect only speed.
cdef enum:
    BURST = 128  # points between two rounds of prefetching
    POINTS_AHEAD = 192
    EVEN_AXES = 3


cdef inline const char* later_items(Items items, int64_t points, int64_t share) noexcept nogil:
    """The columns of one array share its cache lines, so each asks for its own part of them."""
    cdef int64_t lead = points * items.stride + (share if items.stride > 1 else 0)
    return <const char*> (<size_t> items.data + lead * item_size(items.dtype))


cdef inline void bin_evenly(
    const Binning* rule, const real_t* x, int64_t stride, int64_t count, int32_t* bins
) noexcept nogil:
    """Compare points with the edges only if one of them is so near an edge as to be in doubt."""
    cdef Binning head = rule[0]  # a local copy cannot alias the bins
    cdef uint32_t nearest = UINT32_MAX
    cdef uint64_t fixed
    cdef int64_t k
    for k in range(count):
        fixed = even_point(&head, x[k * stride])
        bins[k] = even_cell(fixed)
        nearest = min(nearest, <uint32_t> fixed)
    for k in range(count if nearest <= head.doubt else 0):
        bins[k] = bin_from_guess(rule, bins[k], x[k * stride])


cdef inline void bin_by_table(
    const Binning* rule, const real_t* x, int64_t stride, int64_t count, int32_t* bins
) noexcept nogil:
    cdef Binning head = rule[0]
    cdef const double* starts = starts_of(rule)
    cdef const int32_t* tops = tops_of(rule)
    cdef int64_t k
    if head.spacing == LOGARITHMIC:
        for k in range(count):
            bins[k] = table_cell(&head, fixed_point(&head, magnitude_of(x[k * stride])))
    else:
        for k in range(count):
            bins[k] = table_cell(&head, fixed_point(&head, x[k * stride]))
    for k in range(count):
        bins[k] = bin_from_cell(starts, tops, bins[k], x[k * stride])


cdef inline void bin_reals(
    const Binning* rule, const real_t* x, int64_t stride, int64_t count, const char* ahead,
    int32_t* bins,
) noexcept nogil:
    cdef int64_t first = 0, line
    while first < count:
        for line in range(BURST * <int> sizeof(real_t) // CACHE_LINE):
            prefetch_once(ahead, first * sizeof(real_t) + line * CACHE_LINE)
        if rule.spacing == EVEN:
            bin_evenly(rule, x + first * stride, stride, min(count - first, BURST), bins + first)
        else:
            bin_by_table(rule, x + first * stride, stride, min(count - first, BURST), bins + first)
        first += BURST


cdef inline void bin_integers(
    const Binning* rule, const int64_t* bits, int64_t count, int dtype, int32_t* bins
) noexcept nogil:
    """Such edges are mostly times, and about even. Search only where that guess is wrong."""
    cdef const int64_t* edges = integer_edges_of(rule)
    cdef int64_t size = rule.count, flip = INT64_MIN if dtype == UINT64 else 0, misses = 0, k, x
    cdef double low = edges[0], scale = size / max(<double> edges[size] - low, 1.0)
    cdef double last = max(rule.cells - 1.0, 0.0)
    cdef int32_t missed[<int> BLOCK]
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
    const Access* access, const Index* index, int axis, Span span, int32_t* bins, Buffers buffers
) noexcept nogil:
    cdef const Binning* rule = binning_of(index)
    cdef int dtype = index.operand.dtype
    cdef int64_t k
    cdef Items items = operand_items(access, &index.operand, span, buffers.offsets)
    cdef const char* ahead = later_items(items, BLOCK, axis * BLOCK)
    if rule.spacing == INTEGRAL:
        convert_items(items, span.count, INT64, buffers.converted, 1)
        bin_integers(rule, <const int64_t*> buffers.converted, span.count, dtype, bins)
        return
    if items.offsets != NULL or dtype not in (FLOAT32, FLOAT64):
        convert_items(items, span.count, FLOAT64, buffers.converted, 1)
        items = Items(buffers.converted, FLOAT64, 1, NULL)
    if items.dtype == FLOAT32:
        bin_reals(rule, <const float*> items.data, items.stride, span.count, ahead, bins)
    else:
        bin_reals(rule, <const double*> items.data, items.stride, span.count, ahead, bins)
    if rule.descends:
        for k in range(span.count):
            bins[k] = mirrored(index.size, bins[k])


cdef void place_all_axes(
    const Access* access, const Axes* axes, Span span, int32_t* places, Buffers buffers
) noexcept nogil:
    cdef int32_t bins[<int> BLOCK]
    cdef uint32_t size, step, start = axes.start
    cdef int64_t k
    cdef int axis
    for axis in range(axes.count):
        bin_axis(access, &axes.indices[axis], axis, span, bins, buffers)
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


cdef void place_block(
    const Access* access, const Axes* axes, Span span, int32_t* places, Buffers buffers,
    Counters counters,
) noexcept nogil:
    """Write the places or -1, or count them. A few EVEN axes that ascend are binned together."""
    cdef EvenAxis even[<int> EVEN_AXES]
    cdef const Index* index
    cdef const char* ahead
    cdef int32_t step, sure
    cdef Items items
    cdef int dtype = FLOAT32, axis
    cdef bint dense = True, are_even = axes.count <= EVEN_AXES and span.count % GROUP == 0
    for axis in range(axes.count):
        index = &axes.indices[axis]
        are_even &= binning_of(index).spacing == EVEN and not binning_of(index).descends
        are_even &= index.size <= MAX_CELLS
        dtype = dtype if index.operand.dtype == FLOAT32 else FLOAT64
    if not are_even or even_placer(axes.count, True, True) == NULL:
        placer(access, axes, span, places, buffers)
        count_places(counters, places, span.count if counters.table != NULL else 0)
        return
    for axis in range(axes.count):
        index = &axes.indices[axis]
        items = operand_items(access, &index.operand, span, buffers.offsets)
        ahead = later_items(items, POINTS_AHEAD if items.dtype == dtype else BLOCK, axis * GROUP)
        if items.offsets != NULL or items.dtype != dtype:
            convert_items(items, span.count, dtype, buffers.converted, 1)
            items = Items(buffers.converted, dtype, 1, NULL)
            buffers.converted += span.count * sizeof(double)
        step = index.stride if axes.stepping else 1
        sure = binning_of(index).sure if index.operand.dtype <= UINT64 else 0
        even[axis] = EvenAxis(items.data, ahead, items.stride, step, sure, binning_of(index))
        dense &= items.stride == 1
    even_placer(axes.count, dtype == FLOAT32, dense)(even, axes.start, span.count, places, counters)


cdef void count_points(
    const Access* access, int64_t first, int64_t last, Counters counters, Workspace space
) noexcept nogil:
    """Add a run of points to the counters of dense bins."""
    cdef Axes axes = Axes(&access.indices[0], access.index_count, True, 0)
    cdef int32_t places[<int> BLOCK]
    cdef Buffers buffers = Buffers(<char*> &space.stage[0], &space.index_offsets[0])
    cdef Span span
    while first < last:
        span = Span(first, min(last - first, BLOCK), NULL)
        place_block(access, &axes, span, places, buffers, counters)
        first += BLOCK


cdef bint place_points(
    const Access* access, const Axes* axes, Span span, int64_t[::1] out, Workspace space
) noexcept nogil:
    """Write up to BLOCK places, which must fit in 31 bits. Says whether no point was skipped.

    `out` has room for BLOCK, and first holds a stretch of each axis's converted coordinates.
    """
    cdef int32_t places[<int> BLOCK]
    cdef Buffers buffers = Buffers(<char*> &out[0], &space.index_offsets[0])
    cdef int64_t stretch = BLOCK // GROUP // min(axes.count, <int> EVEN_AXES) * GROUP, done = 0
    cdef Span part = span
    while done < span.count:
        part.first, part.count = span.first + done, min(stretch, span.count - done)
        if span.picks != NULL:
            part.picks = span.picks + done
        place_block(access, axes, part, places + done, buffers, Counters(NULL, 0, 0))
        done += stretch
    return widener(places, span.count, binning_of(axes.indices).outside, &out[0])
