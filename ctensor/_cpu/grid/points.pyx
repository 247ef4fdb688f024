"""Reads positions a batch at a time, and finds their anchors, fractions and tiles.

A position is checked as it is read, so another thread that rewrites it cannot send a later loop
out of bounds. Each loop here is short enough for the compiler to vectorise.
"""

from libc.float cimport DBL_MAX, FLT_MAX
from libc.math cimport fabs, floor, frexp
from libc.stdint cimport int32_t, int64_t, uint32_t
from libc.string cimport memchr, memset

import numpy as np

from ctensor._core.abi cimport CLIP, FLOAT32, FLOAT64, STRICT, WRAP, item_size
from ctensor._core.grid cimport (
    REFUSED, UNDEFINED, GridAxis, Spot, coordinate_of, integer_positions, lifted, locate,
    locate_bounded, split_coordinate, value_at, wrap_nearby,
)
from ctensor._core.threads cimport parallel_for, part_start, threads_for
from ctensor._cpu.grid.tiles cimport (
    CHANNEL_GROUP, TASKS_PER_THREAD, has_wild_values, padded_channels, real,
)
from ctensor._cpu.common.scratch cimport workspace
from ctensor._cpu.common.views cimport vector

ctypedef fused given_t:
    float
    double

ctypedef void (*Locator)(const Transfer*, int64_t, int64_t, Batch*) noexcept nogil
ctypedef bint (*Placer)(const Transfer*, const Tiling*, int64_t, int64_t, Batch*) noexcept nogil
ctypedef bint (*Scanner)(const Transfer*, int64_t, int64_t) noexcept nogil


cdef extern from "ctensor/host/loop.h" nogil:
    Locator widest_locator "CT_WIDEST"(Locator function)
    Placer widest_placer "CT_WIDEST"(Placer function)
    Scanner widest_scanner "CT_WIDEST"(Scanner function)


cdef enum:
    NEAR = 1 << 30    # the short way takes coordinates below this
    RETRY_BATCHES = 8


cdef int threads_for_cloud(const Transfer* transfer) except -1:
    cdef double work = transfer.channels / 4.0
    for _ in range(transfer.dims):
        work *= transfer.order + 1
    return threads_for(<int64_t> min(transfer.count * (transfer.dims + work), 2.0 ** 62))


cdef inline void widen(const given_t[:] given, double* positions) noexcept nogil:
    cdef int64_t k
    cdef const given_t* dense = &given[0]
    if given.strides[0] == sizeof(given_t):
        for k in range(given.shape[0]):
            positions[k] = dense[k]
    else:
        for k in range(given.shape[0]):
            positions[k] = given[k]


cdef inline void lift(const float[:] given, double* positions) noexcept nogil:
    cdef int64_t k
    for k in range(given.shape[0]):
        positions[k] = lifted(given[k])


cdef inline void load_positions(
    const GridAxis* axis, int64_t first, int64_t count, double* positions
) noexcept nogil:
    """`position_at` for each of the points."""
    cdef int64_t stride = axis.position_stride
    cdef const char* start = axis.positions + first * stride * item_size(axis.position_dtype)
    cdef const float[:] singles = vector(<const float*> start, count, stride)
    cdef const double[:] doubles = vector(<const double*> start, count, stride)
    if axis.lifts:
        lift(singles, positions)
    elif axis.position_dtype == FLOAT32:
        widen(singles, positions)
    elif axis.position_dtype == FLOAT64:
        widen(doubles, positions)
    else:
        integer_positions(axis[0], first, count, positions)


cdef inline void locate_axis(GridAxis axis, int a, int64_t count, Batch* batch) noexcept nogil:
    cdef const double[::1] positions = vector(batch.coordinates, count)
    cdef double[::1] anchors = vector(batch.anchors[a], count)
    cdef double[::1] fractions = vector(batch.fractions[a], count)
    cdef int64_t k, far = 0
    cdef Spot spot
    if axis.mode != WRAP:
        for k in range(count):
            spot = locate_bounded(axis, positions[k])
            anchors[k], fractions[k] = spot.anchor, spot.fraction
        return
    for k in range(count):
        spot = wrap_nearby(axis, coordinate_of(axis, positions[k]))
        anchors[k], fractions[k] = spot.anchor, spot.fraction
        far += 1 if spot.anchor < 0 else 0
    for k in range(count if far else 0):
        if anchors[k] < 0:
            spot = locate(axis, positions[k])
            anchors[k], fractions[k] = spot.anchor, spot.fraction


cdef void locate_into(
    const Transfer* transfer, int64_t first, int64_t count, Batch* batch
) noexcept nogil:
    cdef double[::1] fates = vector(batch.fates, count)
    cdef int64_t k
    cdef int a
    memset(batch.fates, 0, count * sizeof(double))
    for a in range(GRID_AXES - transfer.dims, GRID_AXES):
        load_positions(&transfer.axes[a], first, count, batch.coordinates)
        locate_axis(transfer.axes[a], a, count, batch)
        for k in range(count):
            fates[k] = min(fates[k], batch.anchors[a][k])
    for k in range(count if transfer.masked != NULL else 0):
        fates[k] = UNDEFINED if transfer.masked[first + k] else fates[k]


cdef Locator widest_locate = widest_locator(locate_into)


cdef Batch* locate_batch(const Transfer* transfer, int64_t first, int64_t count) noexcept nogil:
    """At most BATCH points, in this thread's workspace."""
    cdef Batch* batch = <Batch*> workspace().stage
    widest_locate(transfer, first, count, batch)
    return batch


cdef inline void round_fractions(const double* exact, real* rounded, int64_t count) noexcept nogil:
    cdef int64_t k
    for k in range(count):
        rounded[k] = <real> exact[k]


cdef bint place_any(
    const Transfer* transfer, const Tiling* tiling, int64_t first, int64_t count, Batch* batch
) noexcept nogil:
    """The long way, which takes any point."""
    cdef double[::1] tiles = vector(batch.coordinates, count)
    cdef int32_t[::1] offsets = vector(batch.offsets, count)
    cdef int32_t[::1] buckets = vector(batch.buckets, count)
    cdef double edge, inverse, across, step, tile, last_tile = tiling.tiles - 1
    cdef int64_t k
    cdef int a
    widest_locate(transfer, first, count, batch)
    memset(batch.coordinates, 0, count * sizeof(double))
    memset(batch.offsets, 0, count * sizeof(int32_t))
    for a in range(GRID_AXES - transfer.dims, GRID_AXES):
        edge, across, step = tiling.edges[a], tiling.counts[a], tiling.layout.steps[a]
        inverse = 1 / edge if across > 1 else 0
        for k in range(count):
            tile = floor(batch.anchors[a][k] * inverse)
            tiles[k] = tiles[k] * across + tile
            offsets[k] += <int32_t> ((batch.anchors[a][k] - tile * edge) * step)
        if transfer.dtype == FLOAT32:
            round_fractions(batch.fractions[a], <float*> batch.rounded[a], count)
        else:
            round_fractions(batch.fractions[a], batch.rounded[a], count)
    for k in range(count):
        buckets[k] = <int32_t> (last_tile - batch.fates[k] if batch.fates[k] < 0 else tiles[k])
    return True


cdef inline void scale_positions(GridAxis axis, double[::1] positions) noexcept nogil:
    cdef int exponent
    cdef double inverse = 1 / axis.spacing
    cdef int64_t k
    if frexp(axis.spacing, &exponent) != 0.5 or abs(exponent) > 1000:
        for k in range(positions.shape[0]):
            positions[k] = coordinate_of(axis, positions[k])
    elif axis.origin != 0 or axis.spacing != 1:  # the inverse is exact
        for k in range(positions.shape[0]):
            positions[k] = (positions[k] - axis.origin) * inverse


cdef inline void split_near(
    const double[::1] coordinates, double limit, int parity, int32_t[::1] wholes, real* fractions
) noexcept nogil:
    """A coordinate beyond `limit`, or NaN, becomes one that is refused later."""
    cdef double near
    cdef int64_t k
    cdef Spot spot
    for k in range(coordinates.shape[0]):
        near = coordinates[k] if coordinates[k] > -limit else -limit
        near = near if near < limit else limit
        spot = split_coordinate(near, 1) if parity else split_coordinate(near, 0)
        wholes[k], fractions[k] = <int32_t> spot.anchor, <real> spot.fraction


cdef inline bint place_axis(
    const GridAxis* axis, const Tiling* tiling, int a, int64_t count, Batch* batch
) noexcept nogil:
    cdef const int32_t[::1] wholes = vector(batch.wholes, count)
    cdef uint32_t[::1] offsets = vector(<uint32_t*> batch.offsets, count)
    cdef uint32_t[::1] buckets = vector(<uint32_t*> batch.buckets, count)
    cdef uint32_t period = axis.size if axis.mode == WRAP else 0, anchor, highest = 0
    cdef uint32_t shift = axis.shift - axis.order // 2, bits = 0
    cdef uint32_t across = tiling.counts[a], step = tiling.layout.steps[a]
    cdef int64_t k
    while (<int64_t> 1 << bits) < tiling.edges[a]:
        bits += 1
    cdef uint32_t within = (<uint32_t> 1 << bits) - 1
    for k in range(count):
        anchor = wholes[k] + shift
        anchor = min(anchor, anchor + period, anchor - period)
        highest = max(highest, anchor)
        buckets[k] = buckets[k] * across + (anchor >> bits)
        offsets[k] += (anchor & within) * step
    if axis.mode == STRICT:
        return highest < axis.size - axis.order
    return highest < axis.extent - (axis.mode == CLIP)


cdef bint place_near(
    const Transfer* transfer, const Tiling* tiling, int64_t first, int64_t count, Batch* batch
) noexcept nogil:
    """The short way, in 32-bit integers. False unless all are inside, or within one period."""
    cdef double[::1] coordinates = vector(batch.coordinates, count)
    cdef int32_t[::1] wholes = vector(batch.wholes, count)
    cdef const GridAxis* axis
    cdef double limit
    cdef int a
    memset(batch.buckets, 0, count * sizeof(int32_t))
    memset(batch.offsets, 0, count * sizeof(int32_t))
    for a in range(GRID_AXES - transfer.dims, GRID_AXES):
        axis = &transfer.axes[a]
        limit = 2.0 * axis.extent + 8
        if limit > NEAR or axis.size == 0:
            return False
        load_positions(axis, first, count, batch.coordinates)
        scale_positions(axis[0], coordinates)
        if transfer.dtype == FLOAT32:
            split_near(coordinates, limit, transfer.order % 2, wholes, <float*> batch.rounded[a])
        else:
            split_near(coordinates, limit, transfer.order % 2, wholes, batch.rounded[a])
        if not place_axis(axis, tiling, a, count, batch):
            return False
    return True


cdef Placer widest_place_any = widest_placer(place_any)
cdef Placer widest_place_near = widest_placer(place_near)


cdef bint place_inside(
    const Transfer* transfer, const Tiling* tiling, int64_t first, int64_t count, Batch* batch
) noexcept nogil:
    """As `place_batch`, if the short way shows that every point counts."""
    if transfer.masked != NULL and memchr(transfer.masked + first, True, count) != NULL:
        return False
    return widest_place_near(transfer, tiling, first, count, batch)


cdef void place_batch(
    const Transfer* transfer, const Tiling* tiling, int64_t first, int64_t count, Batch* batch
) noexcept nogil:
    """Fill the batch's `buckets`, `offsets` and `rounded`. Both ways give the same."""
    if batch.misses > 0:
        batch.misses -= 1
    elif place_inside(transfer, tiling, first, count, batch):
        return
    else:
        batch.misses = RETRY_BATCHES
    widest_place_any(transfer, tiling, first, count, batch)


cdef void list_points(const Transfer* transfer, Batch* batch, int64_t count) noexcept nogil:
    """Fill `batch.points`."""
    cdef int64_t k
    cdef int a
    for a in range(GRID_AXES - transfer.dims, GRID_AXES):
        for k in range(count):
            batch.points[k].anchors[a] = <int64_t> batch.anchors[a][k]
            batch.points[k].fractions[a] = batch.fractions[a][k]


cdef inline void copy_values(
    const Transfer* transfer, const given_t* given, int64_t count, const uint32_t* places, int64_t width,
    real* rows,
) noexcept nogil:
    cdef int64_t channels = transfer.channels, stride = transfer.value_stride, k, channel
    cdef int64_t step = transfer.value_channel_stride, padded = padded_channels(channels)
    cdef real* row
    for k in range(count):
        row = rows + places[k] * width
        if channels == 1:
            row[0] = <real> given[k * stride]
            continue
        memset(row + padded - CHANNEL_GROUP, 0, CHANNEL_GROUP * sizeof(real))
        for channel in range(channels):
            row[channel] = <real> given[k * stride + channel * step]


cdef void load_values(
    const Transfer* transfer, int64_t first, int64_t count, const uint32_t* places, int64_t width,
    char* rows,
) noexcept nogil:
    """Copy values to `places` among rows of `width` reals, padded and in the grid's dtype."""
    cdef int64_t step = transfer.value_stride * item_size(transfer.value_dtype)
    cdef const char* given = transfer.values + first * step
    if transfer.value_dtype == FLOAT32 and transfer.dtype == FLOAT32:
        copy_values(transfer, <const float*> given, count, places, width, <float*> rows)
    elif transfer.value_dtype == FLOAT32:
        copy_values(transfer, <const float*> given, count, places, width, <double*> rows)
    elif transfer.dtype == FLOAT32:
        copy_values(transfer, <const double*> given, count, places, width, <float*> rows)
    else:
        copy_values(transfer, <const double*> given, count, places, width, <double*> rows)


cdef void load_tame_values(const Transfer* transfer, int64_t point, char* row) noexcept nogil:
    """As `load_values` for one point, with 0 for the values that `any_wild` looks for."""
    cdef bint taming = has_wild_values(transfer, point, 1)
    cdef double value, largest = FLT_MAX if transfer.dtype == FLOAT32 else DBL_MAX
    cdef int64_t channel
    for channel in range(padded_channels(transfer.channels)):
        value = value_at(transfer[0], point, channel) if channel < transfer.channels else 0
        if taming and not fabs(value) <= largest:
            value = 0
        if transfer.dtype == FLOAT32:
            (<float*> row)[channel] = <float> value
        else:
            (<double*> row)[channel] = value


cdef bint scan_values(const Transfer* transfer, int64_t first, int64_t count) noexcept nogil:
    return has_wild_values(transfer, first, count)


cdef Scanner widest_scan = widest_scanner(scan_values)


cdef bint any_wild(const Transfer* transfer, int64_t first, int64_t count) noexcept nogil:
    return widest_scan(transfer, first, count)


cdef struct Search:
    const Transfer* transfer
    int64_t parts
    int64_t* found


cdef void search_part(void* context, int64_t part, int worker) noexcept nogil:
    cdef const Search* search = <const Search*> context
    cdef int64_t first = part_start(search.transfer.count, search.parts, part), count, k
    cdef int64_t last = part_start(search.transfer.count, search.parts, part + 1)
    cdef const Batch* batch
    while first < last:
        count = min(<int64_t> BATCH, last - first)
        batch = locate_batch(search.transfer, first, count)
        for k in range(count):
            if batch.fates[k] == REFUSED:
                search.found[part] = first + k
                return
        first += count


cdef int64_t first_refused(const Transfer* transfer) except -2:
    """The first point that its modes refuse, or -1."""
    cdef int threads = threads_for(transfer.count * transfer.dims)
    cdef int64_t only = -1, part
    cdef int64_t[::1] found
    cdef Search search = Search(transfer, 1, &only)
    if threads > 1:
        found = np.full(threads * TASKS_PER_THREAD, -1, np.int64)
        search.parts, search.found = found.shape[0], &found[0]
    with nogil:
        parallel_for(search_part, &search, search.parts, threads)
    for part in range(search.parts):
        if search.found[part] >= 0:
            return search.found[part]
    return -1
