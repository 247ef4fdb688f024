"""Reads positions: locates them a batch at a time, and sorts them by tile into records.

Each position is read once and checked as it is read, so another thread that rewrites it cannot
send a later loop out of bounds.
"""

from libc.math cimport floor
from libc.stdint cimport int32_t, int64_t, uint32_t
from libc.string cimport memset

import numpy as np

from ctensor._core.abi cimport FLOAT32, WRAP, item_size
from ctensor._core.cloud cimport (
    REFUSED, UNDEFINED, GridAxis, Spot, coordinate_of, locate, locate_bounded, wrap_nearby,
)
from ctensor._core.threads cimport parallel_for, part_start, threads_for
from ctensor._cpu.grid.tiles cimport (
    CHUNK_POINTS, FEWEST_CHUNKS, RUN_POINTS, STRANDS, TASKS_PER_THREAD, UNSORTED_POINTS, carve,
    corner_of, divide_up, offset_in, real, set_offset,
)
from ctensor._cpu.loop cimport GROUP, prefetch_far, prefetch_row
from ctensor._cpu.scratch cimport workspace
from ctensor._cpu.views cimport vector

ctypedef fused given_t:
    float
    double

ctypedef void (*Locator)(const Cloud*, int64_t, int64_t, Batch*) noexcept nogil
ctypedef void (*Stager)(const Sorted*, Batch*, const Staging*, int64_t, int64_t) noexcept nogil


cdef extern from "ctensor/host/loop.h" nogil:
    Locator widest_locator "CT_WIDEST"(Locator function)
    Stager widest_stager "CT_WIDEST"(Stager function)


cdef enum:
    TALLIED_BUCKETS = 64  # by one task
    COLUMN_GAP = 80       # keeps the staged columns out of each other's cache sets


# One worker's chunk, in the points' own order.
cdef struct Staging:
    uint32_t* keys     # the bucket, then the strand
    uint32_t* ranks    # among the points with that key
    uint32_t* offsets
    char* fractions    # a column for each real axis
    int64_t column_length
    uint32_t* counters
    int64_t strands


cdef int threads_for_cloud(const Cloud* cloud) except -1:
    cdef double work = cloud.channels / 4.0
    for _ in range(cloud.dims):
        work *= cloud.order + 1
    return threads_for(<int64_t> min(cloud.count * (cloud.dims + work), 2.0 ** 62))


cdef inline void widen(const given_t[:] given, double[::1] positions) noexcept nogil:
    cdef int64_t k
    for k in range(positions.shape[0]):
        positions[k] = given[k]


cdef inline void locate_axis(
    GridAxis axis, const double[::1] positions, double[::1] anchors, double[::1] fractions
) noexcept nogil:
    cdef int64_t k, count = positions.shape[0], far = 0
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


cdef void locate_into(const Cloud* cloud, int64_t first, int64_t count, Batch* batch) noexcept nogil:
    cdef double[::1] positions = vector(batch.tiles, count)
    cdef double[::1] fates = vector(batch.fates, count)
    cdef double[::1] anchors, fractions
    cdef const float[:] singles
    cdef const double[:] doubles
    cdef const GridAxis* axis
    cdef int64_t k, stride
    cdef int a
    memset(batch.fates, 0, count * sizeof(double))
    for a in range(GRID_AXES - cloud.dims, GRID_AXES):
        axis = &cloud.axes[a]
        stride = axis.position_stride
        if axis.position_dtype == FLOAT32:
            singles = vector(<const float*> axis.positions + first * stride, count, stride)
            widen(singles, positions)
        else:
            doubles = vector(<const double*> axis.positions + first * stride, count, stride)
            widen(doubles, positions)
        anchors, fractions = vector(batch.anchors[a], count), vector(batch.fractions[a], count)
        locate_axis(axis[0], positions, anchors, fractions)
        for k in range(count):
            fates[k] = min(fates[k], anchors[k])
    for k in range(count if cloud.masked != NULL else 0):
        fates[k] = UNDEFINED if cloud.masked[first + k] else fates[k]


cdef Locator widest_locate = widest_locator(locate_into)


cdef Batch* locate_batch(const Cloud* cloud, int64_t first, int64_t count) noexcept nogil:
    """At most BATCH points, in this thread's workspace."""
    cdef Batch* batch = <Batch*> workspace().stage
    widest_locate(cloud, first, count, batch)
    return batch


cdef void list_points(const Cloud* cloud, Batch* batch, int64_t count) noexcept nogil:
    """Fill `batch.points`."""
    cdef int64_t k
    cdef int a
    for a in range(GRID_AXES - cloud.dims, GRID_AXES):
        for k in range(count):
            batch.points[k].anchors[a] = <int64_t> batch.anchors[a][k]
            batch.points[k].fractions[a] = batch.fractions[a][k]


cdef void decode_records(
    const Cloud* cloud, const Tiling* tiling, int64_t tile, const char* records, int64_t count,
    Point* points,
) noexcept nogil:
    """Turn a tile's records back into points."""
    cdef int64_t corner[GRID_AXES]
    cdef int a, first_real = GRID_AXES - cloud.dims
    cdef uint32_t offset
    cdef int64_t k
    cdef const char* record
    corner_of(tiling, tile, corner)
    for k in range(count):
        record = records + k * tiling.record_bytes
        offset = offset_in(record)
        for a in range(first_real, GRID_AXES):
            points[k].anchors[a] = corner[a] + offset // <uint32_t> tiling.layout.steps[a]
            offset %= <uint32_t> tiling.layout.steps[a]
            if cloud.dtype == FLOAT32:
                points[k].fractions[a] = (<const float*> record)[1 + a - first_real]
            else:
                points[k].fractions[a] = (<const double*> record)[1 + a - first_real]


cdef inline void copy_values(
    const given_t* given, int64_t stride, int64_t channels, real* row
) noexcept nogil:
    cdef int64_t channel
    for channel in range(channels):
        row[channel] = <real> given[channel * stride]


cdef inline void load_as(const Cloud* cloud, int64_t point, real* row) noexcept nogil:
    cdef int64_t at = point * cloud.value_stride, stride = cloud.value_channel_stride
    if cloud.value_dtype == FLOAT32:
        copy_values(<const float*> cloud.values + at, stride, cloud.channels, row)
    else:
        copy_values(<const double*> cloud.values + at, stride, cloud.channels, row)


cdef void load_values(const Cloud* cloud, int64_t point, char* row) noexcept nogil:
    """One point's channels, in the grid's dtype."""
    if cloud.dtype == FLOAT32:
        load_as(cloud, point, <float*> row)
    else:
        load_as(cloud, point, <double*> row)


cdef struct Search:
    const Cloud* cloud
    int64_t parts
    int64_t* found


cdef void search_part(void* context, int64_t part, int worker) noexcept nogil:
    cdef const Search* search = <const Search*> context
    cdef int64_t first = part_start(search.cloud.count, search.parts, part), count, k
    cdef int64_t last = part_start(search.cloud.count, search.parts, part + 1)
    cdef const Batch* batch
    while first < last:
        count = min(<int64_t> BATCH, last - first)
        batch = locate_batch(search.cloud, first, count)
        for k in range(count):
            if batch.fates[k] == REFUSED:
                search.found[part] = first + k
                return
        first += count


cdef int64_t first_refused(const Cloud* cloud) except -2:
    """The first point that its modes refuse, or -1."""
    cdef int threads = threads_for(cloud.count * cloud.dims)
    cdef int64_t only = -1, part
    cdef int64_t[::1] found
    cdef Search search = Search(cloud, 1, &only)
    if threads > 1:
        found = np.full(threads * TASKS_PER_THREAD, -1, np.int64)
        search.parts, search.found = found.shape[0], &found[0]
    with nogil:
        parallel_for(search_part, &search, search.parts, threads)
    for part in range(search.parts):
        if search.found[part] >= 0:
            return search.found[part]
    return -1


cdef int64_t lay_out_staging(const Sorted* sort, char* base, Staging* staging) noexcept nogil:
    cdef int64_t used = 0, length = sort.chunk_points + COLUMN_GAP
    cdef int64_t buckets = sort.tiling.tiles + FATES
    staging.column_length = length
    staging.strands = STRANDS if sort.chunk_points >= STRANDS * buckets else 1
    staging.keys = <uint32_t*> carve(base, &used, length * sizeof(uint32_t))
    staging.ranks = <uint32_t*> carve(base, &used, length * sizeof(uint32_t))
    staging.offsets = <uint32_t*> carve(base, &used, length * sizeof(uint32_t))
    staging.fractions = carve(base, &used, length * sort.cloud.dims * item_size(sort.cloud.dtype))
    staging.counters = <uint32_t*> carve(base, &used, buckets * staging.strands * sizeof(uint32_t))
    return used


cdef void lay_out_sort(
    Sorted* sort, int64_t points, bint ranked, int threads, char* base, int64_t* used
) noexcept nogil:
    """Room for rounds of `points`. With one tile there is instead one chunk for each worker."""
    cdef int64_t tiles = sort.tiling.tiles, slots
    cdef Staging staging
    if tiles == 1:
        sort.chunk_points, slots = UNSORTED_POINTS, threads
    else:
        sort.chunk_points = min(RUN_POINTS * tiles, points // FEWEST_CHUNKS)
        sort.chunk_points = min(max(sort.chunk_points, tiles, <int64_t> CHUNK_POINTS), points)
        slots = divide_up(points, sort.chunk_points)
    sort.row_length = divide_up(tiles + FATES + 1, 32) * 32 + 16
    sort.staging_bytes = lay_out_staging(sort, NULL, &staging)
    sort.records = carve(base, used, slots * sort.chunk_points * sort.tiling.record_bytes)
    sort.starts = <uint32_t*> carve(base, used, slots * sort.row_length * sizeof(uint32_t))
    sort.totals = <int64_t*> carve(base, used, (tiles + FATES) * sizeof(int64_t))
    sort.staging = carve(base, used, min(slots, threads) * sort.staging_bytes)
    sort.runs = <Run*> carve(base, used, threads * slots * sizeof(Run))
    sort.ranks = NULL
    if ranked:
        sort.ranks = <uint32_t*> carve(base, used, slots * sort.chunk_points * sizeof(uint32_t))


cdef inline void narrow(const double[::1] fractions, real* column) noexcept nogil:
    cdef int64_t k
    for k in range(fractions.shape[0]):
        column[k] = <real> fractions[k]


cdef void stage_batch(
    const Sorted* sort, Batch* batch, const Staging* staging, int64_t at, int64_t count
) noexcept nogil:
    cdef const Tiling* tiling = sort.tiling
    cdef double[::1] tiles = vector(batch.tiles, count)
    cdef double[::1] offsets = vector(batch.offsets, count)
    cdef const double[::1] fates = vector(batch.fates, count)
    cdef const double[::1] anchors, fractions
    cdef uint32_t[::1] staged_keys = vector(staging.keys + at, count)
    cdef uint32_t[::1] staged_offsets = vector(staging.offsets + at, count)
    cdef double edge, inverse, across, step, tile, last_tile = tiling.tiles - 1
    cdef int a, k, first_real = GRID_AXES - sort.cloud.dims
    cdef uint32_t strands = staging.strands
    cdef int64_t column
    memset(batch.tiles, 0, count * sizeof(double))
    memset(batch.offsets, 0, count * sizeof(double))
    for a in range(first_real, GRID_AXES):
        anchors, fractions = vector(batch.anchors[a], count), vector(batch.fractions[a], count)
        edge, across, step = tiling.edges[a], tiling.counts[a], tiling.layout.steps[a]
        inverse = 1 / edge if across > 1 else 0
        for k in range(<int> count):
            tile = floor(anchors[k] * inverse)
            tiles[k] = tiles[k] * across + tile
            offsets[k] += (anchors[k] - tile * edge) * step
        column = (a - first_real) * staging.column_length + at
        if sort.cloud.dtype == FLOAT32:
            narrow(fractions, <float*> staging.fractions + column)
        else:
            narrow(fractions, <double*> staging.fractions + column)
    for k in range(<int> count):
        tile = last_tile - fates[k] if fates[k] < 0 else tiles[k]
        staged_keys[k] = <uint32_t> <int32_t> tile * strands + (k & (strands - 1))
        staged_offsets[k] = <int32_t> offsets[k]


cdef Stager widest_stage = widest_stager(stage_batch)


cdef inline void rank_batch(
    Staging staging, int64_t at, int64_t count, const char* records, int64_t record_bytes
) noexcept nogil:
    """Count the keys, and meanwhile request the memory that their records will take."""
    cdef const uint32_t[::1] keys = vector(staging.keys + at, count)
    cdef uint32_t[::1] ranks = vector(staging.ranks + at, count)
    cdef uint32_t group[GROUP]
    cdef uint32_t rank
    cdef int64_t group_index, k, j, whole = count - count % GROUP
    for group_index in range(divide_up(whole, GROUP)):
        k = group_index * GROUP
        for j in range(0, GROUP * record_bytes, 64):
            prefetch_far(records + j, at + k, record_bytes)
        for j in range(GROUP):
            group[j] = keys[k + j]
        for j in range(GROUP):
            rank = staging.counters[group[j]]
            ranks[k + j], staging.counters[group[j]] = rank, rank + 1
    for k in range(whole, count):
        ranks[k] = staging.counters[keys[k]]
        staging.counters[keys[k]] += 1


cdef void write_records(
    const Sorted* sort, Staging staging, const uint32_t[::1] ranks, int64_t first, real* records
) noexcept nogil:
    cdef Cloud cloud = sort.cloud[0]
    cdef const real* fractions = <const real*> staging.fractions
    cdef int64_t width = sort.tiling.record_width, carried = sort.tiling.carried
    cdef int64_t length = staging.column_length, count = ranks.shape[0], k, channel
    cdef uint32_t rank = ranks[0]
    cdef real* record
    for k in range(count):
        record = records + rank * width
        rank = ranks[min(k + 1, count - 1)]
        set_offset(record, staging.offsets[k])
        record[1] = fractions[k]
        if cloud.dims > 1:
            record[2] = fractions[length + k]
        if cloud.dims > 2:
            record[3] = fractions[2 * length + k]
        record += 1 + cloud.dims
        if carried == 1 and cloud.value_dtype == FLOAT32:
            record[0] = (<const float*> cloud.values)[(first + k) * cloud.value_stride]
        elif carried == 1:
            record[0] = <real> (<const double*> cloud.values)[(first + k) * cloud.value_stride]
        elif carried:
            for channel in range(1, 4):
                record[carried - channel] = 0
            load_as(&cloud, first + k, record)


cdef void sort_chunk(
    const Sorted* sort, int64_t first, int64_t count, int64_t slot, int worker
) noexcept nogil:
    """A counting sort of `count` points, at least one, into chunk `slot`.

    Points that arrive in order would each wait for the last one's counter, and later for its nodes.
    Dealing them into strands keeps neighbours apart.
    """
    cdef Staging staging
    lay_out_staging(sort, sort.staging + worker * sort.staging_bytes, &staging)
    cdef int64_t batch_index, buckets = sort.tiling.tiles + FATES, record_bytes = sort.tiling.record_bytes
    cdef char* records = sort.records + slot * sort.chunk_points * record_bytes
    cdef uint32_t[::1] starts = vector(sort.starts + slot * sort.row_length, buckets + 1)
    cdef uint32_t[::1] counters = vector(staging.counters, buckets * staging.strands)
    cdef uint32_t[::1] ranks = vector(
        staging.ranks if sort.ranks == NULL else sort.ranks + slot * sort.chunk_points, count
    )
    cdef int64_t at, size, k
    cdef uint32_t total = 0
    memset(staging.counters, 0, counters.shape[0] * sizeof(uint32_t))
    for batch_index in range(divide_up(count, BATCH)):
        at = batch_index * BATCH
        size = min(<int64_t> BATCH, count - at)
        widest_stage(sort, locate_batch(sort.cloud, first + at, size), &staging, at, size)
        rank_batch(staging, at, size, records, record_bytes)
    for k in range(counters.shape[0]):
        counters[k], total = total, total + counters[k]
    for k in range(buckets):
        starts[k] = counters[k * staging.strands]
    starts[buckets] = total
    for k in range(count):
        ranks[k] = staging.ranks[k] + counters[staging.keys[k]]
    if sort.cloud.dtype == FLOAT32:
        write_records(sort, staging, ranks, first, <float*> records)
    else:
        write_records(sort, staging, ranks, first, <double*> records)


cdef void sort_task(void* context, int64_t chunk, int worker) noexcept nogil:
    cdef const Sorted* sort = <const Sorted*> context
    cdef int64_t first = chunk * sort.chunk_points
    sort_chunk(sort, first, min(sort.chunk_points, sort.cloud.count - first), chunk, worker)


cdef void tally_task(void* context, int64_t task, int worker) noexcept nogil:
    cdef const Sorted* sort = <const Sorted*> context
    cdef int64_t first = task * TALLIED_BUCKETS, chunk, k
    cdef int64_t count = min(<int64_t> TALLIED_BUCKETS, sort.tiling.tiles + FATES - first)
    cdef int64_t[::1] totals = vector(sort.totals + first, count)
    cdef const uint32_t[::1] starts
    memset(&totals[0], 0, count * sizeof(int64_t))
    for chunk in range(sort.chunks):
        starts = vector(sort.starts + chunk * sort.row_length + first, count + 1)
        prefetch_row(<const char*> &starts[0], 4 * sort.row_length, 4, 4 * count)
        for k in range(count):
            totals[k] += starts[k + 1] - starts[k]


cdef bint sort_points(Sorted* sort, int threads) noexcept nogil:
    """Sort all of the cloud's points. False if one is refused."""
    cdef int64_t buckets = sort.tiling.tiles + FATES
    sort.chunks = divide_up(sort.cloud.count, sort.chunk_points)
    parallel_for(sort_task, sort, sort.chunks, <int> min(threads, sort.chunks))
    parallel_for(tally_task, sort, divide_up(buckets, TALLIED_BUCKETS), threads)
    return sort.totals[buckets - 1] == 0


cdef int64_t list_runs(
    const Sorted* sort, int64_t tile, int64_t piece, int64_t pieces, Run* runs
) noexcept nogil:
    """List the records of one of a tile's equal pieces. Returns the number of runs."""
    cdef int64_t first = part_start(sort.totals[tile], pieces, piece), seen = 0, found = 0
    cdef int64_t last = part_start(sort.totals[tile], pieces, piece + 1), chunk, low, high, size
    cdef const uint32_t* start
    for chunk in range(sort.chunks):
        start = sort.starts + chunk * sort.row_length + tile
        prefetch_far(<const char*> start, 16 * sort.row_length, 4)
        size = start[1] - start[0]
        low, high = max(first - seen, 0), min(last - seen, size)
        seen += size
        if low < high:
            runs[found].count = high - low
            runs[found].records = sort.records + sort.tiling.record_bytes * (
                chunk * sort.chunk_points + start[0] + low
            )
            found += 1
        if seen >= last:
            break
    return found
