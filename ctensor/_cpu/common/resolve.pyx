"""Turns indices of any dtype, layout and mode into checked places, a block at a time."""

from libc.stdint cimport INT32_MAX, int32_t, int64_t, uint8_t, uint32_t, uint64_t
from libc.string cimport memchr

from ctensor._core.abi cimport (
    DROP, FROM_END, INT32, INT64, INVALID, SKIPPED, UINT8, UINT64, WRAP, Access, Index, product,
    resolve, resolve_unsigned,
)
from ctensor._core.binning cimport BINNED
from ctensor._core.layout cimport magnitude
from ctensor._cpu.common.load cimport (
    Items, Span, convert_items, items_of, left_range, moves_within_updates, operand_items,
    take_range_flags,
)
from ctensor._cpu.common.loop cimport (
    BLOCK, CACHE_LINE, STREAM_AHEAD, STREAMING_ELEMENTS, prefetch_once,
)
from ctensor._cpu.common.workers cimport Workspace
from ctensor._cpu.grid.bins cimport Axes, place_points

ctypedef fused index_t:
    int32_t
    int64_t

ctypedef bint (*Reader)(Items, int64_t, int64_t, int64_t[::1]) noexcept nogil
ctypedef bint (*Adder)(const Index*, const char*, int64_t, bint, int64_t[::1]) noexcept nogil


cdef extern from "ctensor/host/loop.h" nogil:
    Reader widest "CT_WIDEST"(Reader function)
    Adder widest_adder "CT_WIDEST"(Adder function)


cdef enum:
    BURST = 64      # indices read between two rounds of prefetching
    LONG_RUN = 128  # from this length on, a block stops at the end of a row of the index


cdef inline bint is_still(const Access* access) noexcept nogil:
    """Whether only the indices move the table from one update to the next."""
    cdef int d
    for d in range(access.update_ndim):
        if access.table.strides[d]:
            return False
    return True


cdef Places places_of(const Access* access) noexcept nogil:
    cdef const Index* first = &access.indices[0]
    cdef Places places = Places(0, first.stride, first.size, first.size, is_still(access))
    cdef int d
    if places.is_index and access.index_count == 1:
        return places
    places = Places(0, 1, 1, 0, False)
    for d in range(access.index_count):
        widen(&places, access.indices[d].size, access.indices[d].stride)
    places.reach = places.limit
    for d in range(access.update_ndim):
        widen(&places, access.shape[d], access.table.strides[d])
    return places


cdef inline void widen(Places* places, int64_t extent, int64_t stride) noexcept nogil:
    places.limit += (extent - 1) * magnitude(stride)
    places.origin += (extent - 1) * min(stride, 0)


cdef const char* raw_places(const Access* access, const Places* places) noexcept nogil:
    """The caller's own index, if those of its values that are below the limit are places."""
    cdef const Index* index = &access.indices[0]
    if (
        places.is_index and access.update_ndim == 1 and access.where.data == NULL
        and index.operand.dtype in (INT32, INT64, UINT64) and index.operand.strides[0] == 1
        and index.mode != BINNED
    ):
        return index.operand.data
    return NULL


cdef Span next_span(const Access* access, int64_t first, int64_t last) noexcept nogil:
    cdef int64_t run = access.shape[access.update_ndim - 1]
    if access.update_ndim > 1 and run >= LONG_RUN:
        last = min(last, first + run - first % run)
    return Span(first, min(last - first, BLOCK), NULL)


cdef inline bint read_plain(
    const index_t* index, int64_t count, int64_t size, int64_t[::1] out
) noexcept nogil:
    """Copy the index, and say whether the copy lies in 0..size-1. It vectorises: no branches."""
    cdef uint64_t signs = 0, value
    cdef int64_t k
    for k in range(count):
        value = <int64_t> index[k]
        out[k] = value
        signs |= value | (<uint64_t> size - 1 - value)
    return <int64_t> signs >= 0


cdef bint read_index(Items index, int64_t count, int64_t size, int64_t[::1] out) noexcept nogil:
    if index.dtype == INT32:
        return read_plain(<const int32_t*> index.data, count, size, out)
    return read_plain(<const int64_t*> index.data, count, size, out)


cdef inline bint add_plain(
    const index_t* index, int64_t count, int64_t size, uint32_t stride, bint streaming,
    int64_t[::1] out,
) noexcept nogil:
    """As `read_plain`, but adds the scaled index. A 32-bit product is one that vectorises."""
    cdef uint64_t signs = 0, value
    cdef int64_t lines = BURST * sizeof(index_t) // CACHE_LINE if streaming else 0, start = 0, k
    while start < count:
        for k in range(lines):
            prefetch_once(<const char*> &index[start], STREAM_AHEAD + k * CACHE_LINE)
        for k in range(start, min(start + BURST, count)):
            value = <int64_t> index[k]
            out[k] += <uint64_t> <uint32_t> value * stride
            signs |= value | (<uint64_t> size - 1 - value)
        start += BURST
    return <int64_t> signs >= 0


cdef bint add_index(
    const Index* index, const char* data, int64_t count, bint streaming, int64_t[::1] out
) noexcept nogil:
    if index.operand.dtype == INT32:
        return add_plain(<const int32_t*> data, count, index.size, index.stride, streaming, out)
    return add_plain(<const int64_t*> data, count, index.size, index.stride, streaming, out)


cdef Reader read_widely = widest(read_index)
cdef Adder add_widely = widest_adder(add_index)


cdef bint add_plain_indices(
    const Access* access, Span span, int64_t[::1] out, Workspace space
) noexcept nogil:
    """The fast path for contiguous indices that are all in range. On False, `out` is spoiled."""
    cdef bint streaming = product(access.shape, access.update_ndim) >= STREAMING_ELEMENTS
    cdef const Index* index
    cdef Items items
    cdef int part
    for part in range(access.index_count):
        index = &access.indices[part]
        if (
            index.operand.dtype not in (INT32, INT64) or index.mode == BINNED
            or <uint64_t> (index.size | index.stride) >> 32
            or index.operand.strides[access.update_ndim - 1] != 1
        ):
            return False
        items = operand_items(access, &index.operand, span, &space.index_offsets[0])
        if items.offsets != NULL:
            return False
        if not add_widely(index, items.data, span.count, streaming, out):
            return False
    return True


cdef inline Outcome resolve_points(
    const Access* access, Axes axes, Span span, int64_t[::1] out, Workspace space
) noexcept nogil:
    cdef int flags = take_range_flags()
    cdef bint all_inside = place_points(access, &axes, span, out, space)
    left_range(flags, False)  # guessing a far point's bin may overflow, which harms no result
    return ALL_KEPT if all_inside else SOME_SKIPPED


cdef Outcome resolve_index(
    const Access* access, const Index* index, Span span, int64_t[::1] positions, Workspace space
) noexcept nogil:
    """Write each update's position on the indexed axis, or SKIPPED or INVALID."""
    if index.mode == BINNED:
        return resolve_points(access, Axes(index, 1, False, 0), span, positions, space)
    cdef int64_t size = index.size, lowest = 0, from_end, k
    cdef Items items = operand_items(access, &index.operand, span, &space.index_offsets[0])
    cdef bint plain
    if is_plain_index(items):
        plain = read_widely(items, span.count, size, positions)
    else:
        convert_items(items, span.count, INT64, <char*> &positions[0], 1)
        items = Items(<char*> &positions[0], INT64, 1, NULL)
        plain = read_widely(items, span.count, size, space.index_offsets)
    if plain:
        return ALL_KEPT
    if index.mode == DROP:  # a branch would be mispredicted where many are dropped
        for k in range(span.count):
            positions[k] |= (positions[k] | <int64_t> (<uint64_t> size - 1 - positions[k])) >> 63
        return SOME_SKIPPED
    if index.mode in (FROM_END, WRAP) and index.operand.dtype != UINT64:
        for k in range(span.count):  # likewise where many are negative
            from_end = <uint64_t> size + positions[k]
            positions[k] += size & ((positions[k] & ~from_end) >> 63)
    for k in range(span.count):
        if index.operand.dtype == UINT64:
            positions[k] = resolve_unsigned(positions[k], size, index.mode)
        else:
            positions[k] = resolve(positions[k], size, index.mode)
        lowest = min(lowest, positions[k])
    return SOME_INVALID if lowest == INVALID else SOME_SKIPPED if lowest == SKIPPED else ALL_KEPT


cdef Outcome resolve_places(
    const Access* access, const Places* places, Span span, Workspace space
) noexcept nogil:
    """Write each update's place to `space.places`, or SKIPPED or INVALID."""
    cdef Outcome outcome
    cdef Axes axes
    if places.is_index:
        outcome = resolve_index(access, &access.indices[0], span, space.places, space)
    elif access.indices[0].mode == BINNED and places.limit <= INT32_MAX and is_still(access):
        axes = Axes(&access.indices[0], access.index_count, True, -places.origin)
        outcome = resolve_points(access, axes, span, space.places, space)
    else:
        outcome = combine_indices(access, places, span, space.places, space.positions, space)
    return apply_mask(access, span, outcome, space)


cdef Outcome combine_indices(
    const Access* access, const Places* places, Span span, int64_t[::1] out,
    int64_t[::1] positions, Workspace space,
) noexcept nogil:
    cdef Outcome outcome = ALL_KEPT
    cdef int64_t stride, k
    cdef int part
    start_places(access, places, span, out)
    if add_plain_indices(access, span, out, space):
        return ALL_KEPT
    start_places(access, places, span, out)
    for part in range(access.index_count):
        stride = access.indices[part].stride
        outcome = max(outcome, resolve_index(access, &access.indices[part], span, positions, space))
        if outcome != ALL_KEPT:
            for k in range(span.count):
                if min(out[k], positions[k]) < 0:
                    out[k] = min(out[k], positions[k])
                else:
                    out[k] += positions[k] * stride
        else:
            for k in range(span.count):
                out[k] += positions[k] * stride
    return outcome


cdef inline void start_places(
    const Access* access, const Places* places, Span span, int64_t[::1] out
) noexcept nogil:
    """The part of each place that no index decides. It keeps every partial sum non-negative."""
    cdef Items items = items_of(access, NULL, UINT8, access.table.strides, span, &out[0])
    cdef int64_t place = <int64_t> <size_t> items.data - places.origin, k
    if items.offsets == &out[0]:
        for k in range(span.count if place else 0):
            out[k] += place
    elif items.offsets != NULL:
        for k in range(span.count):
            out[k] = place + items.offsets[k] * items.stride
    else:
        for k in range(span.count):
            out[k] = place
            place += items.stride


cdef Outcome apply_mask(
    const Access* access, Span span, Outcome outcome, Workspace space
) noexcept nogil:
    """In `space.places`, skip the updates for which `where` is false, invalid ones included."""
    if access.where.data == NULL or moves_within_updates(access, &access.where):
        return outcome
    cdef int64_t[::1] places = space.places
    cdef uint8_t[::1] wanted = space.wanted
    cdef Items mask = operand_items(access, &access.where, span, &space.index_offsets[0])
    cdef int64_t k
    convert_items(mask, span.count, UINT8, <char*> &wanted[0], 1)
    if memchr(&wanted[0], 0, span.count) == NULL:
        return outcome
    for k in range(span.count):
        places[k] |= <int64_t> wanted[k] - 1
    for k in range(span.count if outcome == SOME_INVALID else 0):
        if places[k] == INVALID:
            return SOME_INVALID
    return SOME_SKIPPED
