"""Reads a batch of points: their anchors, fractions, tiles and values.

A position is checked as it is read, so another thread that rewrites it cannot send a later loop
out of bounds. Each loop here is short enough for the compiler to vectorise.
"""

from libc.float cimport DBL_MAX, FLT_MAX
from libc.math cimport fabs, floor, ilogb
from libc.stdint cimport UINT64_MAX, int32_t, int64_t, uint32_t, uint64_t
from libc.string cimport memchr, memcpy, memset

from ctensor._core.abi cimport CLIP, FLOAT32, FLOAT64, STRICT, WRAP, item_size
from ctensor._core.grid cimport (
    UNDEFINED, GridAxis, Location, coordinate_of, integer_positions, lifted, locate, locate_bounded,
    pack_fraction, split_coordinate, wrap_nearby,
)
from ctensor._cpu.common.loop cimport CACHE_LINE, prefetch_far
from ctensor._cpu.common.workers cimport STAGE_BYTES
from ctensor._cpu.grid.tiles cimport real

# A position or a value as the caller gave it. The grid's dtype is `real`.
ctypedef fused given_t:
    float
    double

ctypedef void (*Locator)(const Transfer*, int64_t, int64_t, Batch*) noexcept nogil
ctypedef bint (*Placer)(const Transfer*, const Tiling*, int64_t, int64_t, Batch*) noexcept nogil
ctypedef bint (*Loader)(const Transfer*, int64_t, int64_t, int64_t, Batch*) noexcept nogil

cdef extern from "ctensor/host/loop.h" nogil:
    Locator widest_locator "CT_WIDEST"(Locator function)
    Placer widest_placer "CT_WIDEST"(Placer function)
    Loader widest_loader "CT_WIDEST"(Loader function)
    uint64_t to_bits "ct::bit_cast<uint64_t>"(double number)
    double from_bits "ct::bit_cast<double>"(uint64_t bits)

assert sizeof(Batch) <= STAGE_BYTES


cdef inline void request_streams(Batch* batch, int dims, int64_t last) noexcept nogil:
    """Request the next share of a batch's streams. Call it three times for each axis.

    Requesting them all at once would stall.
    """
    cdef int64_t first = batch.requested, at, step
    cdef int s
    last = min(first + BATCH // (3 * dims) + 1, last)
    for s in range(batch.stream_count):
        step = batch.streams[s].step
        at = first * step
        while at < last * step:
            prefetch_far(<const char*> batch.streams[s].start, at, 1)
            at += max(step, <int64_t> CACHE_LINE)
    batch.requested = last


cdef inline void widen(
    const given_t* given, int64_t stride, int64_t count, double* positions
) noexcept nogil:
    cdef int64_t k
    for k in range(count):
        positions[k] = given[k * stride]


cdef inline void load_positions(
    const GridAxis* axis, int64_t first, int64_t count, double* positions
) noexcept nogil:
    """`position_at` for each of the points."""
    cdef int64_t stride = axis.position_stride, k
    cdef double lift = axis.lift
    cdef const char* start = axis.positions + first * stride * item_size(axis.position_dtype)
    if axis.lift:
        for k in range(count):
            positions[k] = lifted((<const float*> start)[k * stride], lift)
    elif axis.position_dtype == FLOAT32:
        widen(<const float*> start, stride, count, positions)
    elif axis.position_dtype == FLOAT64:
        widen(<const double*> start, stride, count, positions)
    else:
        integer_positions(axis[0], first, count, positions)


cdef inline void remove_periods(double size, int64_t count, double* coordinates) noexcept nogil:
    """Bring finite coordinates to within about half a period of the grid, exactly.

    A quotient keeps so few digits that its product with `size` is exact, and errs low, so that the
    product cannot overflow. Each sweep removes that many digits, at a hundredth of `fmod`'s cost.
    """
    cdef uint64_t kept = UINT64_MAX << (ilogb(size) + 1)
    cdef double inverse = (1 - 2.0 ** -50) / size, periods
    cdef int64_t k, distant
    while True:
        distant = 0
        for k in range(count):
            distant += 1 if fabs(coordinates[k] - size / 2) > size + 1 else 0
        if not distant:
            return
        for k in range(count):
            periods = from_bits(to_bits(floor(coordinates[k] * inverse + 0.5)) & kept)
            coordinates[k] -= periods * size


cdef inline void locate_axis(GridAxis axis, int a, int64_t count, Batch* batch) noexcept nogil:
    cdef int64_t k, far = 0
    cdef Location found
    if axis.mode != WRAP:
        for k in range(count):
            found = locate_bounded(axis, batch.coordinates[k])
            batch.anchors[a][k], batch.fractions[a][k] = found.anchor, found.fraction
        return
    for k in range(count):
        batch.anchors[a][k] = coordinate_of(axis, batch.coordinates[k])
    remove_periods(axis.size, count, batch.anchors[a])
    for k in range(count):
        found = wrap_nearby(axis, batch.anchors[a][k])
        batch.anchors[a][k], batch.fractions[a][k] = found.anchor, found.fraction
        far += 1 if found.anchor < 0 else 0
    for k in range(count if far else 0):
        if batch.anchors[a][k] < 0:
            found = locate(axis, batch.coordinates[k])
            batch.anchors[a][k], batch.fractions[a][k] = found.anchor, found.fraction


cdef void locate_all_axes(
    const Transfer* transfer, int64_t first, int64_t count, Batch* batch
) noexcept nogil:
    cdef int64_t k
    cdef int a
    memset(batch.status, 0, count * sizeof(double))
    for a in range(GRID_AXES - transfer.dims, GRID_AXES):
        request_streams(batch, transfer.dims, first + count)
        load_positions(&transfer.axes[a], first, count, batch.coordinates)
        request_streams(batch, transfer.dims, first + count)
        locate_axis(transfer.axes[a], a, count, batch)
        request_streams(batch, transfer.dims, first + count)
        for k in range(count):
            batch.status[k] = min(batch.status[k], batch.anchors[a][k])
    for k in range(count if transfer.masked != NULL else 0):
        batch.status[k] = UNDEFINED if transfer.masked[first + k] else batch.status[k]


cdef Locator widest_locate = widest_locator(locate_all_axes)


cdef void locate_points(
    const Transfer* transfer, int64_t first, int64_t count, Batch* batch
) noexcept nogil:
    batch.stream_count, batch.requested = 0, first
    widest_locate(transfer, first, count, batch)


cdef int64_t list_points(
    const Transfer* transfer, int64_t first, int64_t count, const Batch* batch, char* rows,
    int64_t row_bytes, ListedPoint* points,
) noexcept nogil:
    """List the located points that are not skipped, each with its row. Returns their number."""
    cdef ListedPoint* listed = points
    cdef int64_t k
    cdef int a
    for k in range(count):
        listed.number, listed.row = first + k, rows + k * row_bytes
        for a in range(GRID_AXES - transfer.dims, GRID_AXES):
            listed.point.anchors[a] = <int64_t> batch.anchors[a][k]
            listed.point.fractions[a] = batch.fractions[a][k]
        listed += batch.status[k] >= 0
    return listed - points


cdef inline void round_fraction(double fraction, real* rounded, bint packs) noexcept nogil:
    rounded[0] = pack_fraction(fraction) if real is float and packs else <real> fraction


cdef bint place_any(
    const Transfer* transfer, const Tiling* tiling, int64_t first, int64_t count, Batch* batch
) noexcept nogil:
    cdef double edge, inverse, across, step, tile, last_tile = tiling.tiles - 1
    cdef int64_t k, skipped = 0
    cdef bint packs = tiling.record_values > 0
    cdef int a
    widest_locate(transfer, first, count, batch)
    cdef double* tiles = batch.coordinates
    memset(tiles, 0, count * sizeof(double))
    memset(batch.offsets, 0, count * sizeof(uint32_t))
    for a in range(GRID_AXES - transfer.dims, GRID_AXES):
        edge, across, step = tiling.edges[a], tiling.counts[a], tiling.layout.steps[a]
        inverse = 1 / edge if across > 1 else 0
        for k in range(count):
            tile = floor(batch.anchors[a][k] * inverse)
            tiles[k] = tiles[k] * across + tile
            batch.offsets[k] += <int32_t> ((batch.anchors[a][k] - tile * edge) * step)
        if transfer.dtype == FLOAT32:
            for k in range(count):
                round_fraction(batch.fractions[a][k], <float*> batch.rounded[a] + k, packs)
        else:
            memcpy(batch.rounded[a], batch.fractions[a], count * sizeof(double))
    for k in range(count):
        tile = last_tile - batch.status[k] if batch.status[k] < 0 else tiles[k]
        batch.buckets[k] = <int32_t> tile
        skipped += 1 if batch.status[k] < 0 else 0
    return skipped == 0


cdef inline void scale_positions(GridAxis axis, int64_t count, double* positions) noexcept nogil:
    cdef int64_t k
    if not axis.inverse:
        for k in range(count):
            positions[k] = coordinate_of(axis, positions[k])
    elif axis.origin != 0 or axis.spacing != 1:
        for k in range(count):
            positions[k] = (positions[k] - axis.origin) * axis.inverse


cdef inline void split_coordinates(
    Batch* batch, int64_t count, double limit, int parity, real* fractions, bint packs
) noexcept nogil:
    """A coordinate beyond `limit`, or NaN, becomes one that `place_axis` finds to be outside."""
    cdef double near
    cdef int64_t k
    cdef Location found
    for k in range(count):
        near = batch.coordinates[k] if batch.coordinates[k] > -limit else -limit
        near = near if near < limit else limit
        found = split_coordinate(near, 1) if parity else split_coordinate(near, 0)
        batch.wholes[k] = <int32_t> found.anchor
        round_fraction(found.fraction, &fractions[k], packs)


cdef inline bint place_axis(
    const GridAxis* axis, const Tiling* tiling, int a, int64_t count, Batch* batch
) noexcept nogil:
    cdef uint32_t period = axis.size if axis.mode == WRAP else 0, anchor, highest = 0
    cdef uint32_t shift = axis.shift - axis.order // 2, bits = tiling.bits[a]
    cdef uint32_t across = tiling.counts[a], step = tiling.layout.steps[a]
    cdef uint32_t within = (<uint32_t> 1 << bits) - 1
    cdef int64_t k
    for k in range(count):
        anchor = batch.wholes[k] + shift
        anchor = min(anchor, anchor + period, anchor - period)
        highest = max(highest, anchor)
        batch.buckets[k] = batch.buckets[k] * across + (anchor >> bits)
        batch.offsets[k] += (anchor & within) * step
    if axis.mode == STRICT:
        return highest < axis.size - axis.order
    return highest < axis.extent - (axis.mode == CLIP)


cdef bint place_inside(
    const Transfer* transfer, const Tiling* tiling, int64_t first, int64_t count, Batch* batch
) noexcept nogil:
    """A fast path in 32-bit integers, bit-identical to `place_any`.

    False if a point is masked or outside the grid, or an axis is empty or has 2^29 nodes.
    """
    cdef const GridAxis* axis
    cdef double limit
    cdef int a, parity = transfer.order % 2
    cdef bint packs = tiling.record_values > 0
    if transfer.masked != NULL and memchr(transfer.masked + first, True, count) != NULL:
        return False
    memset(batch.buckets, 0, count * sizeof(uint32_t))
    memset(batch.offsets, 0, count * sizeof(uint32_t))
    for a in range(GRID_AXES - transfer.dims, GRID_AXES):
        axis = &transfer.axes[a]
        if not 0 < axis.size < 1 << 29:
            return False
        limit = 2.0 * axis.extent + 8
        request_streams(batch, transfer.dims, first + count)
        load_positions(axis, first, count, batch.coordinates)
        scale_positions(axis[0], count, batch.coordinates)
        if axis.mode == WRAP and batch.is_far:
            remove_periods(axis.size, count, batch.coordinates)
        request_streams(batch, transfer.dims, first + count)
        if transfer.dtype == FLOAT32:
            split_coordinates(batch, count, limit, parity, <float*> batch.rounded[a], packs)
        else:
            split_coordinates(batch, count, limit, parity, batch.rounded[a], False)
        request_streams(batch, transfer.dims, first + count)
        if not place_axis(axis, tiling, a, count, batch):
            return False
    return True


cdef Placer widest_place_any = widest_placer(place_any)
cdef Placer widest_place_inside = widest_placer(place_inside)


cdef bint place_points(
    const Transfer* transfer, const Tiling* tiling, int64_t first, int64_t count, Batch* batch,
    bint expects_inside,
) noexcept nogil:
    """Find the points' buckets, offsets and rounded fractions. True if every one is in a tile."""
    if expects_inside and widest_place_inside(transfer, tiling, first, count, batch):
        return True
    if expects_inside and not batch.is_far:  # the points may only be several periods away
        batch.is_far = True
        if widest_place_inside(transfer, tiling, first, count, batch):
            return True
    return widest_place_any(transfer, tiling, first, count, batch)


cdef inline bint copy_finite(
    const given_t* given, int64_t stride, int64_t count, real* values, int64_t step, bint screening
) noexcept nogil:
    cdef given_t value, largest = FLT_MAX if given_t is float or real is float else DBL_MAX
    cdef int64_t k
    cdef int found = 0, is_left
    for k in range(count):
        value = given[k * stride]
        is_left = screening & (not fabs(value) <= largest)
        values[k * step] = <real> (0 if is_left else value)
        found |= is_left
    return found


cdef inline bint copy_values(
    const Transfer* transfer, const given_t* given, int64_t count, real* rows, int64_t width
) noexcept nogil:
    cdef int64_t stride = transfer.value_stride, apart = transfer.value_channel_stride, channel
    # At order 0 every weight is 1, so only a value that has to be narrowed needs care.
    cdef bint screening = transfer.order > 0 or transfer.derived or sizeof(given_t) > sizeof(real)
    cdef bint found = False
    if width == stride == transfer.channels and (width == 1 or apart == 1):
        return copy_finite(given, 1, count * width, rows, 1, screening)
    if width == 1 and stride == 0:  # one value for every point, as by default
        return copy_finite(given, 0, count, rows, 1, screening)
    if width > transfer.channels:
        memset(rows, 0, count * width * sizeof(real))
    for channel in range(transfer.channels):
        found |= copy_finite(
            given + channel * apart, stride, count, rows + channel, width, screening
        )
    return found


cdef bint load_any_values(
    const Transfer* transfer, int64_t first, int64_t count, int64_t width, Batch* batch
) noexcept nogil:
    cdef const float* singles = <const float*> transfer.values + first * transfer.value_stride
    cdef const double* doubles = <const double*> transfer.values + first * transfer.value_stride
    if transfer.dtype == FLOAT32:
        if transfer.value_dtype == FLOAT32:
            return copy_values(transfer, singles, count, <float*> batch.values, width)
        return copy_values(transfer, doubles, count, <float*> batch.values, width)
    if transfer.value_dtype == FLOAT32:
        return copy_values(transfer, singles, count, <double*> batch.values, width)
    return copy_values(transfer, doubles, count, <double*> batch.values, width)


cdef Loader widest_load = widest_loader(load_any_values)


cdef bint load_values(
    const Transfer* transfer, int64_t first, int64_t count, int64_t width, Batch* batch
) noexcept nogil:
    """Copy the points' values into rows of `width`, padded with zeros.

    A value that is not finite in the grid's dtype becomes 0. Returns whether there was one.
    """
    return widest_load(transfer, first, count, width, batch)
