"""Sorts points by tile, into records that hold all that a tile's loop needs."""

from libc.stdint cimport int64_t, uint8_t, uint32_t, uint64_t
from libc.string cimport memcpy, memset

from ctensor._core.abi cimport FLOAT32, item_size
from ctensor._core.grid cimport GRID_AXES, GridAxis
from ctensor._core.threads cimport parallel_for, part_start
from ctensor._cpu.grid.points cimport (
    BATCH, Batch, any_wild, load_tame_values, load_values, place_batch, place_inside,
)
from ctensor._cpu.grid.tiles cimport (
    BATCHES_AHEAD, CHUNK_POINTS, FEWEST_CHUNKS, POINTS_AHEAD, RECORDS_AHEAD, RUN_POINTS, RUNS_AHEAD,
    STRANDS, UNSORTED_POINTS, carve, corner_of, divide_up, offset_in, real, request_nodes,
)
from ctensor._cpu.common.loop cimport CACHE_LINE, GROUP, prefetch_far, prefetch_row
from ctensor._cpu.common.scratch cimport workspace
from ctensor._cpu.common.views cimport vector

# The bits of a real.
ctypedef fused word_t:
    uint32_t
    uint64_t

ctypedef void (*Sorter)(const Sorted*, int64_t, int64_t, int64_t, int) noexcept nogil


cdef extern from "ctensor/host/loop.h" nogil:
    Sorter widest "CT_WIDEST"(Sorter function)


cdef enum:
    TALLIED_BUCKETS = 64  # by one task
    REQUESTED_POINTS = 16


# One worker's chunk, in the points' own order.
cdef struct Staging:
    uint32_t* keys   # the bucket, then the strand
    uint32_t* ranks  # among the points with that key
    char* heads      # the records, without their values
    uint32_t* counters
    int64_t strands
    uint8_t* tamed


cdef int64_t lay_out_staging(const Sorted* sort, char* base, Staging* staging) noexcept nogil:
    cdef int64_t used = 0, length = sort.chunk_points + CACHE_LINE
    cdef int64_t buckets = sort.tiling.tiles + FATES
    staging.strands = STRANDS if sort.chunk_points >= STRANDS * buckets else 1
    staging.keys = <uint32_t*> carve(base, &used, length * sizeof(uint32_t))
    staging.ranks = <uint32_t*> carve(base, &used, length * sizeof(uint32_t))
    staging.heads = carve(base, &used, length * (1 + sort.transfer.dims) * item_size(sort.transfer.dtype))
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
    sort.tamed = <uint8_t*> carve(base, used, threads)
    sort.ranks = NULL
    if ranked:
        sort.ranks = <uint32_t*> carve(base, used, slots * sort.chunk_points * sizeof(uint32_t))


cdef inline void interleave(
    const Batch* batch, int dims, int64_t count, word_t* heads
) noexcept nogil:
    cdef const uint32_t[::1] offsets = vector(<const uint32_t*> batch.offsets, count)
    cdef const word_t[::1] x = vector(<const word_t*> batch.rounded[0], count)
    cdef const word_t[::1] y = vector(<const word_t*> batch.rounded[1], count)
    cdef const word_t[::1] z = vector(<const word_t*> batch.rounded[2], count)
    cdef int64_t k
    if dims == 1:
        for k in range(count):
            heads[2 * k], heads[2 * k + 1] = offsets[k], z[k]
    elif dims == 2:
        for k in range(count):
            heads[3 * k], heads[3 * k + 1], heads[3 * k + 2] = offsets[k], y[k], z[k]
    else:
        for k in range(count):
            heads[4 * k], heads[4 * k + 1] = offsets[k], x[k]
            heads[4 * k + 2], heads[4 * k + 3] = y[k], z[k]


cdef inline void stage_heads(
    const Transfer* transfer, const Batch* batch, int64_t at, int64_t count, char* heads
) noexcept nogil:
    if transfer.dtype == FLOAT32:
        interleave(batch, transfer.dims, count, <uint32_t*> heads + at * (1 + transfer.dims))
    else:
        interleave(batch, transfer.dims, count, <uint64_t*> heads + at * (1 + transfer.dims))


# Memory that is requested as the points go by.
cdef struct Stream:
    const char* data
    int64_t step


cdef int list_streams(
    const Sorted* sort, int64_t first, const char* records, Stream* streams
) noexcept nogil:
    """The records that a chunk will fill, its values, and the positions of later batches."""
    cdef const Transfer* transfer = sort.transfer
    cdef const GridAxis* axis
    cdef int64_t step
    cdef int count = 1, a
    cdef size_t start
    streams[0] = Stream(records, sort.tiling.record_bytes)
    if sort.tiling.carried:
        step = transfer.value_stride * item_size(transfer.value_dtype)
        streams[count] = Stream(transfer.values + first * step, step)
        count += 1
    for a in range(GRID_AXES - transfer.dims, GRID_AXES):
        axis = &transfer.axes[a]
        step = axis.position_stride * item_size(axis.position_dtype)
        start = <size_t> axis.positions + (first + BATCHES_AHEAD * BATCH) * step
        if step <= CACHE_LINE and start - <size_t> streams[count - 1].data >= CACHE_LINE:
            streams[count] = Stream(<const char*> start, step)
            count += 1
    return count


cdef inline void request_points(Stream stream, int64_t first) noexcept nogil:
    cdef int64_t line, start = first * stream.step
    for line in range(min(stream.step * REQUESTED_POINTS // CACHE_LINE, REQUESTED_POINTS)):
        prefetch_far(stream.data, start + line * CACHE_LINE, 1)


cdef inline void rank_batch(
    Staging staging, const Batch* batch, int64_t at, int64_t count, const Stream* streams,
    int stream_count,
) noexcept nogil:
    cdef uint32_t[::1] keys = vector(staging.keys + at, count)
    cdef uint32_t[::1] ranks = vector(staging.ranks + at, count)
    cdef uint32_t group[GROUP]
    cdef uint32_t rank, strands = staging.strands, lane
    cdef int64_t groups = count // GROUP, g, k, j
    cdef int s
    for lane in range(<uint32_t> count):
        keys[lane] = batch.buckets[lane] * strands + (lane & (strands - 1))
    for g in range(groups):
        k = g * GROUP
        for s in range(stream_count if k % REQUESTED_POINTS == 0 else 0):
            request_points(streams[s], at + k)
        for j in range(GROUP):
            group[j] = keys[k + j]
        for j in range(GROUP):
            rank = staging.counters[group[j]]
            ranks[k + j], staging.counters[group[j]] = rank, rank + 1
    for k in range(groups * GROUP, count):
        ranks[k] = staging.counters[keys[k]]
        staging.counters[keys[k]] += 1


cdef inline void move_heads(
    const uint32_t[::1] ranks, const word_t* heads, int words, const word_t* values, int64_t stride,
    word_t* records, int64_t width,
) noexcept nogil:
    """With one value each, unless `values` is NULL. `words` is a constant wherever this is used."""
    cdef word_t* group[GROUP]
    cdef int64_t groups = ranks.shape[0] // GROUP, g, j, k
    for g in range(groups):
        for j in range(GROUP):
            group[j] = records + ranks[g * GROUP + j] * width
        for j in range(GROUP):
            memcpy(group[j], heads + (g * GROUP + j) * words, words * sizeof(word_t))
            if values != NULL:
                group[j][words] = values[(g * GROUP + j) * stride]
    for k in range(groups * GROUP, ranks.shape[0]):
        memcpy(records + ranks[k] * width, heads + k * words, words * sizeof(word_t))
        if values != NULL:
            records[ranks[k] * width + words] = values[k * stride]


cdef inline void write_words(
    const Sorted* sort, const uint32_t[::1] ranks, int64_t first, const word_t* heads,
    word_t* records, uint8_t* tamed,
) noexcept nogil:
    cdef const Transfer* transfer = sort.transfer
    cdef int64_t width = sort.tiling.record_width, stride = transfer.value_stride
    cdef const word_t* values = NULL
    cdef int64_t k
    if sort.tiling.carried == 1 and transfer.value_dtype == transfer.dtype:
        values = <const word_t*> transfer.values + first * stride
    if transfer.dims == 1:
        move_heads(ranks, heads, 2, values, stride, records, width)
    elif transfer.dims == 2:
        move_heads(ranks, heads, 3, values, stride, records, width)
    else:
        move_heads(ranks, heads, 4, values, stride, records, width)
    if not sort.tiling.carried:
        return
    records += 1 + transfer.dims
    if any_wild(transfer, first, ranks.shape[0]):
        tamed[0] = True
        for k in range(ranks.shape[0]):
            load_tame_values(transfer, first + k, <char*> (records + ranks[k] * width))
    elif values == NULL:
        load_values(transfer, first, ranks.shape[0], &ranks[0], width, <char*> records)


cdef void write_records(
    const Sorted* sort, const uint32_t[::1] ranks, int64_t first, Staging staging, char* records
) noexcept nogil:
    cdef const char* heads = staging.heads
    if sort.transfer.dtype == FLOAT32:
        write_words(sort, ranks, first, <const uint32_t*> heads, <uint32_t*> records, staging.tamed)
    else:
        write_words(sort, ranks, first, <const uint64_t*> heads, <uint64_t*> records, staging.tamed)


cdef bint copy_in_order(
    const Sorted* sort, Staging staging, int64_t first, uint32_t[::1] ranks, char* records
) noexcept nogil:
    """Make records without sorting. False if some point may not count."""
    cdef Batch* batch = <Batch*> workspace().stage
    cdef bint only_heads = sort.tiling.record_width == 1 + sort.transfer.dims
    cdef int64_t at = 0, size, count = ranks.shape[0]
    cdef uint32_t rank
    while at < count:
        size = min(<int64_t> BATCH, count - at)
        if not place_inside(sort.transfer, sort.tiling, first + at, size, batch):
            return False
        stage_heads(sort.transfer, batch, at, size, records if only_heads else staging.heads)
        at += size
    for rank in range(<uint32_t> count):
        ranks[rank] = rank
    if not only_heads:
        write_records(sort, ranks, first, staging, records)
    return True


cdef void count_keys(
    const Sorted* sort, Staging staging, int64_t first, int64_t count, const char* records
) noexcept nogil:
    cdef Stream streams[2 + GRID_AXES]
    cdef int stream_count = list_streams(sort, first, records, streams)
    cdef Batch* batch = <Batch*> workspace().stage
    cdef int64_t at = 0, size
    memset(staging.counters, 0, (sort.tiling.tiles + FATES) * staging.strands * sizeof(uint32_t))
    batch.misses = 0
    while at < count:
        size = min(<int64_t> BATCH, count - at)
        place_batch(sort.transfer, sort.tiling, first + at, size, batch)
        stage_heads(sort.transfer, batch, at, size, staging.heads)
        rank_batch(staging, batch, at, size, streams, stream_count)
        at += size


cdef void counting_sort(
    const Sorted* sort, int64_t first, int64_t count, int64_t slot, int worker
) noexcept nogil:
    cdef Staging staging
    lay_out_staging(sort, sort.staging + worker * sort.staging_bytes, &staging)
    staging.tamed = sort.tamed + worker
    cdef int64_t buckets = sort.tiling.tiles + FATES, k
    cdef char* records = sort.records + slot * sort.chunk_points * sort.tiling.record_bytes
    cdef uint32_t[::1] starts = vector(sort.starts + slot * sort.row_length, buckets + 1)
    cdef uint32_t[::1] counters = vector(staging.counters, buckets * staging.strands)
    cdef uint32_t[::1] ranks = vector(
        staging.ranks if sort.ranks == NULL else sort.ranks + slot * sort.chunk_points, count
    )
    cdef uint32_t total = 0
    if sort.tiling.tiles == 1 and copy_in_order(sort, staging, first, ranks, records):
        for k in range(buckets + 1):
            starts[k] = count if k else 0
        return
    count_keys(sort, staging, first, count, records)
    for k in range(counters.shape[0]):
        counters[k], total = total, total + counters[k]
    for k in range(buckets):
        starts[k] = counters[k * staging.strands]
    starts[buckets] = total
    for k in range(count):
        ranks[k] = staging.ranks[k] + counters[staging.keys[k]]
    write_records(sort, ranks, first, staging, records)


cdef Sorter widest_sort = widest(counting_sort)


cdef void sort_chunk(
    const Sorted* sort, int64_t first, int64_t count, int64_t slot, int worker
) noexcept nogil:
    """Sort `count` points, at least one, into chunk `slot`.

    Points that arrive in order would each wait for the last one's counter, and later for its nodes.
    Dealing them into strands keeps neighbours apart.
    """
    widest_sort(sort, first, count, slot, worker)


cdef void sort_task(void* context, int64_t chunk, int worker) noexcept nogil:
    cdef const Sorted* sort = <const Sorted*> context
    cdef int64_t first = chunk * sort.chunk_points
    sort_chunk(sort, first, min(sort.chunk_points, sort.transfer.count - first), chunk, worker)


cdef void tally_task(void* context, int64_t task, int worker) noexcept nogil:
    cdef const Sorted* sort = <const Sorted*> context
    cdef int64_t first = task * TALLIED_BUCKETS, chunk, k
    cdef int64_t count = min(<int64_t> TALLIED_BUCKETS, sort.tiling.tiles + FATES - first)
    cdef int64_t[::1] totals = vector(sort.totals + first, count)
    cdef const uint32_t* starts
    memset(&totals[0], 0, count * sizeof(int64_t))
    for chunk in range(sort.chunks):
        starts = sort.starts + chunk * sort.row_length + first
        prefetch_row(<const char*> starts, 4 * sort.row_length, 4, 4 * count)
        for k in range(count):
            totals[k] += starts[k + 1] - starts[k]


cdef bint sort_points(Sorted* sort, int threads) noexcept nogil:
    """Sort all of the transfer's points. False if one is refused."""
    cdef int64_t buckets = sort.tiling.tiles + FATES
    sort.chunks = divide_up(sort.transfer.count, sort.chunk_points)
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


cdef Run take_run(const Tiling* tiling, const Run* runs, int64_t at, int64_t count) noexcept nogil:
    """Run `at`, with what to request meanwhile. A burst of requests would mostly be dropped."""
    cdef Run run = runs[at], later = runs[min(at + RUNS_AHEAD, count - 1)]
    cdef int64_t size = tiling.record_bytes, covered = run.count
    run.ahead = later.records
    if run.count > 2 * RECORDS_AHEAD:
        run.ahead, covered = run.records + RECORDS_AHEAD * size, 0
    later.count = min(later.count, <int64_t> RECORDS_AHEAD)
    if later.count >= covered:
        prefetch_row(later.records, covered, size, max((later.count - covered) * size, 1))
    return run


cdef inline void decode_record(
    const Sorted* sort, const int64_t* corner, const real* record, Point* point
) noexcept nogil:
    cdef int a, first_real = GRID_AXES - sort.transfer.dims
    cdef uint32_t offset = offset_in(record), step
    for a in range(first_real, GRID_AXES):
        step = sort.tiling.layout.steps[a]
        point.anchors[a] = corner[a] + offset // step
        point.fractions[a] = record[1 + a - first_real]
        offset %= step


cdef void visit_points(
    const Sorted* sort, int64_t tile, const Run* runs, int64_t count, Visit visit, const void* job
) noexcept nogil:
    """Turn a tile's records back into points, and visit each once its nodes have been requested."""
    cdef Point points[<int> POINTS_AHEAD]
    cdef char* records[<int> POINTS_AHEAD]
    cdef int64_t corner[GRID_AXES]
    cdef int64_t r, k, seen = 0, slot
    corner_of(sort.tiling, tile, corner)
    for r in range(count):
        prefetch_row(runs[min(r + RUNS_AHEAD, count - 1)].records, 0, 0, CACHE_LINE)
        for k in range(runs[r].count):
            slot = seen % POINTS_AHEAD
            if seen >= POINTS_AHEAD:
                visit(job, &points[slot], records[slot])
            records[slot] = runs[r].records + k * sort.tiling.record_bytes
            if sort.transfer.dtype == FLOAT32:
                decode_record(sort, corner, <const float*> records[slot], &points[slot])
            else:
                decode_record(sort, corner, <const double*> records[slot], &points[slot])
            request_nodes(sort.transfer[0], points[slot])
            seen += 1
    for k in range(max(seen - POINTS_AHEAD, 0), seen):
        visit(job, &points[k % POINTS_AHEAD], records[k % POINTS_AHEAD])
