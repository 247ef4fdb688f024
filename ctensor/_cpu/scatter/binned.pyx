"""A scatter into a table that no cache holds, one cache-sized bucket of it at a time.

Missing the caches on every update costs more than sorting. A round takes as many chunks of updates
as its scratch allows, and sorts each by bucket unless a Plan has done so. Then each bucket gets its
segment of every chunk in turn, so each cell still gets its updates in their order. Single values
are copied into the sorted order; wide rows are fetched from where they are.
"""

from libc.stdint cimport INT64_MAX, int32_t, int64_t, uint16_t, uint32_t, uint64_t
from libc.string cimport memcpy, memset

from ctensor._core.abi cimport INT32, INT64, Access, Scatter, item_size, product
from ctensor._core.reducers cimport REDUCERS
from ctensor._core.threads cimport Task, parallel_for, part_start
from ctensor._cpu.blocks.from_index cimport stream_items
from ctensor._cpu.blocks.load cimport Items, Span, convert_items
from ctensor._cpu.blocks.producer cimport Block, Producer, find_weights, set_up
from ctensor._cpu.blocks.resolve cimport SOME_INVALID, next_span, resolve_places
from ctensor._cpu.blocks.slices cimport Slice, has_wide_rows, slice_at
from ctensor._cpu.loop cimport (
    BLOCK, CACHE_LINE, GROUP, load_lines, prefetch_at, prefetch_far, prefetch_row,
)
from ctensor._cpu.scatter.apply cimport Job, Share, apply_block, job_of, state_bytes, whole_share
from ctensor._cpu.scatter.buckets cimport CHUNK, MOST_BINS, Buckets, buckets_for, sort_chunk
from ctensor._cpu.scratch cimport Scratch, borrow_scratch, return_scratch, workspace
from ctensor._cpu.views cimport vector

ctypedef fused item_t:
    uint32_t
    uint64_t

cdef enum:
    UNCACHED_BYTES = 16 << 20
    SCRATCH_BYTES = 64 << 20
    PLANNED_SCRATCH_BYTES = 128 << 20
    UPDATES_PER_LINE = 3  # in each round, for its sweep of the table to pay
    MOST_SORTERS = 32     # threads, each with a chunk of scratch
    SAMPLES = 4
    PAGE = 4096
    PAGE_SET_WORDS = 1024

cdef struct Round:
    Job job
    const Buckets* layout  # the Plan's, or NULL
    Buckets buckets        # of this round's chunks
    int64_t updates
    int64_t first_chunk
    int64_t task_chunks    # consecutive ones, so that each can prefetch the next
    int64_t moved_size     # bytes of each value that are copied: 0 for rows and for a scalar
    char* moved
    char* sorters
    bint failed

cdef struct Sorter:
    int32_t labels[<int> CHUNK]
    uint16_t origins[<int> CHUNK]


cdef inline bint by_rows(const Job* job) noexcept nogil:
    return job.access.ndim > job.access.update_ndim


cdef bint can_move_values(const Access* access, const Scatter* work) noexcept:
    """The copies lose their numbers, which weights, a source and some reducers would need."""
    for r in range(work.reduction_count):
        if REDUCERS[work.reductions[r].reducer].keeps_position:
            return False
    return (
        access.ndim == 1 and access.weights.data == NULL and access.source.operand.data == NULL
        and (
            access.stream.strides[0] == 0
            or access.stream.strides[0] == 1 and item_size(access.stream.dtype) in (4, 8)
        )
    )


cdef Round first_round(const Access* access, const Scatter* work) noexcept:
    """Without its scratch. The table has at most MOST_BINS places."""
    cdef Round round
    round.job = job_of(access, work, INT64_MAX)
    round.job.streaming = False
    round.updates = product(access.shape, access.update_ndim)
    round.first_chunk, round.failed, round.moved_size = 0, False, 0
    round.layout = NULL
    if not by_rows(&round.job):
        round.moved_size = access.stream.strides[0] * item_size(access.stream.dtype)
        if access.where.data == NULL:
            round.layout = <const Buckets*> access.grouping.layout
    cdef int64_t room = PLANNED_SCRATCH_BYTES // max(round.moved_size, 1), fewest_rounds = 1
    if round.layout != NULL:
        round.buckets = round.layout[0]
    else:
        round.buckets = buckets_for(
            round.updates, round.job.places.limit, round.job.slices.tile * state_bytes(work)
        )
        room = SCRATCH_BYTES // (round.moved_size + 2 + 2 * by_rows(&round.job))
        fewest_rounds += round.moved_size > 0  # the scratch stays smaller than the values
    cdef int64_t rounds = max(fewest_rounds, (round.buckets.chunks - 1) // (room // CHUNK) + 1)
    round.buckets.chunks = (round.buckets.chunks - 1) // rounds + 1
    return round


cdef bint looks_scattered(const Round* round) noexcept:
    """Whether most of the updates in sampled blocks reach a page of their own."""
    cdef const Job* job = &round.job
    cdef int64_t[::1] places = vector(workspace().places, BLOCK)
    cdef uint64_t seen[PAGE_SET_WORDS]
    cdef int64_t place_bytes = job.slices.tile * state_bytes(job.work), pages = 0, total = 0
    cdef uint64_t page
    cdef Span span
    for sample in range(SAMPLES):
        span = next_span(job.access, part_start(round.updates, SAMPLES, sample), round.updates)
        resolve_places(job.access, &job.places, span, places)
        memset(seen, 0, sizeof(seen))
        total += span.count
        for k in range(span.count):
            if places[k] >= 0:
                page = places[k] * place_bytes // PAGE % (64 * PAGE_SET_WORDS)
                pages += not (seen[page // 64] >> page % 64) & 1
                seen[page // 64] |= <uint64_t> 1 << page % 64
    return 4 * pages >= 3 * total


cdef bint suits_buckets(const Access* access, const Scatter* work) noexcept:
    """It gives the bits of `ordered`, so any guess is safe."""
    if product(access.shape, access.update_ndim) < CHUNK:
        return False
    cdef Job job = job_of(access, work, INT64_MAX)
    cdef int64_t place_bytes = job.slices.tile * state_bytes(work)
    if job.slices.count > 1 or not UNCACHED_BYTES // place_bytes <= job.places.limit <= MOST_BINS:
        return False
    if by_rows(&job):
        if not (job.places.is_index and has_wide_rows(access)):
            return False
    elif job.places.stride != 1 or not can_move_values(access, work):
        return False
    cdef Round round = first_round(access, work)
    cdef int64_t lines = job.places.limit * min(place_bytes, CACHE_LINE) // CACHE_LINE
    return round.layout != NULL or (
        round.buckets.chunks * CHUNK >= UPDATES_PER_LINE * lines and looks_scattered(&round)
    )


cdef void sort_updates(Round* round, int64_t chunk, Sorter* sorter) noexcept nogil:
    cdef const Job* job = &round.job
    cdef int64_t[::1] places = vector(workspace().places, BLOCK)
    cdef int64_t start = (round.first_chunk + chunk) * CHUNK, first = start
    cdef int64_t last = min(start + CHUNK, round.updates)
    cdef Span span
    while first < last:
        span = next_span(job.access, first, last)
        if resolve_places(job.access, &job.places, span, places) == SOME_INVALID:
            round.failed = True
        convert_items(
            Items(<char*> &places[0], INT64, 1, NULL), span.count, INT32,
            <char*> (sorter.labels + first - start), 1,
        )
        first += span.count
    sort_chunk(
        &round.buckets, chunk, sorter.labels, last - start,
        round.buckets.origins + chunk * CHUNK if by_rows(job) else sorter.origins,
    )


cdef void reorder(
    item_t* out, const item_t* values, const uint16_t* origins, int64_t count
) noexcept nogil:
    cdef int64_t k = 0, j
    # Complex items may be aligned for their parts only, hence memcpy.
    while k + GROUP <= count:
        prefetch_far(<const char*> values, CHUNK + k, sizeof(item_t))
        for j in range(GROUP):
            memcpy(out + k + j, values + origins[k + j], sizeof(item_t))
        k += GROUP
    for j in range(k, count):
        memcpy(out + j, values + origins[j], sizeof(item_t))


cdef void chunk_task(void* context, int64_t task, int worker) noexcept nogil:
    cdef Round* round = <Round*> context
    cdef const Buckets* b = &round.buckets
    cdef const char* values
    cdef const uint16_t* origins
    cdef char* out
    cdef int64_t chunk, count
    for chunk in range(task * round.task_chunks, min((task + 1) * round.task_chunks, b.chunks)):
        if round.layout != NULL:
            origins = b.origins + chunk * CHUNK
        else:
            sort_updates(round, chunk, <Sorter*> round.sorters + worker)
            origins = (<Sorter*> round.sorters)[worker].origins
        count = b.starts[chunk * (b.count + 1) + b.count]
        out = round.moved + chunk * CHUNK * round.moved_size
        values = round.job.access.stream.data
        values += (round.first_chunk + chunk) * CHUNK * round.moved_size
        if round.moved_size == 8:
            reorder(<uint64_t*> out, <const uint64_t*> values, origins, count)
        elif round.moved_size == 4:
            reorder(<uint32_t*> out, <const uint32_t*> values, origins, count)


cdef void points_task(void* context, int64_t bucket, int worker) noexcept nogil:
    cdef const Round* round = <Round*> context
    cdef const Buckets* b = &round.buckets
    cdef const Scatter* work = round.job.work
    cdef int64_t size = round.moved_size, first_bin = bucket << b.shift
    cdef int64_t bins = min(1 << b.shift, round.job.places.limit - first_bin)
    cdef int64_t cell_size, chunk, slot, last
    cdef const uint16_t* starts = b.starts + bucket
    cdef const char* values = round.moved if size else round.job.access.stream.data
    cdef Share share = whole_share(&round.job)
    cdef Slice piece = Slice(first_bin, 0, 1, 0, 0)
    cdef Block block
    cdef int dtype = round.job.access.stream.dtype, r
    block.runs.ends = NULL
    block.place_size, block.readable, block.owning = 2, 0, False
    for r in range(work.reduction_count):
        cell_size = REDUCERS[work.reductions[r].reducer].state_size
        load_lines(
            share.cells[r] + (round.job.places.origin + first_bin) * cell_size, bins * cell_size
        )
    for chunk in range(b.chunks):
        if chunk + 2 < b.chunks:  # segments are too short for the hardware to follow
            slot = (chunk + 2) * CHUNK + starts[2 * (b.count + 1)]
            last = min(slot + 256, (chunk + 2) * CHUNK + starts[2 * (b.count + 1) + 1])
            prefetch_row(values, slot, size, (last - slot) * size + 1)
            prefetch_row(<const char*> b.places, slot, 2, (last - slot) * 2 + 1)
            prefetch_at(<const char*> starts, 8 * (b.count + 1), 2)
        slot, last = chunk * CHUNK + starts[0], chunk * CHUNK + starts[1]
        while slot < last:
            block.span = Span(0, min(last - slot, BLOCK), NULL)
            block.places = <const char*> (b.places + slot)
            block.stream = Items(values + slot * size, dtype, size > 0, NULL)
            slot += apply_block(&round.job, &share, &piece, &block)
        starts += b.count + 1


cdef void rows_task(void* context, int64_t bucket, int worker) noexcept nogil:
    cdef const Round* round = <Round*> context
    cdef const Buckets* b = &round.buckets
    cdef int64_t[::1] places = vector(workspace().places, BLOCK)
    cdef int64_t[::1] picks = vector(workspace().picks, BLOCK)
    cdef int64_t count = 0, chunk, slot
    cdef const uint16_t* starts = b.starts + bucket
    for chunk in range(b.chunks):
        for slot in range(chunk * CHUNK + starts[0], chunk * CHUNK + starts[1]):
            places[count] = (bucket << b.shift) + b.places[slot]
            picks[count] = (round.first_chunk + chunk) * CHUNK + b.origins[slot]
            count += 1
            if count == BLOCK:
                apply_rows(&round.job, &places[0], Span(0, count, &picks[0]))
                count = 0
        starts += b.count + 1
    if count:
        apply_rows(&round.job, &places[0], Span(0, count, &picks[0]))


cdef void apply_rows(const Job* job, const int64_t* places, Span span) noexcept nogil:
    cdef Share share = whole_share(job)
    cdef Slice piece = slice_at(job.access, &job.slices, 0)
    cdef Producer producer
    cdef Block* block = &producer.block
    set_up(&producer, job.access, 0, span.count, 0, job.places.limit, True)
    block.span, block.places, block.place_size = span, <const char*> places, 8
    block.readable = span.count
    block.stream = stream_items(job.access, span, workspace().stream_offsets)
    find_weights(&producer, workspace().weight_offsets)
    apply_block(job, &share, &piece, block)


cdef Scratch lend_scratch(Round* round, int sorters):
    cdef Buckets* b = &round.buckets
    cdef int64_t slots = b.chunks * CHUNK, moved_bytes = slots * round.moved_size
    cdef int64_t origins = slots * by_rows(&round.job), sorter_bytes = sorters * sizeof(Sorter)
    cdef int64_t sorted_bytes = sorter_bytes + 2 * (slots + origins + b.chunks * (b.count + 1))
    cdef Scratch scratch = borrow_scratch(moved_bytes + sorted_bytes * (round.layout == NULL))
    round.moved, round.sorters = scratch.data, scratch.data + moved_bytes
    if round.layout == NULL:
        b.places = <uint16_t*> (round.sorters + sorter_bytes)
        b.origins, b.starts = b.places + slots, b.places + slots + origins
    return scratch


cdef bint scatter_by_buckets(const Access* access, const Scatter* work, int threads) except -1:
    """False if some index was invalid; the other updates are applied."""
    cdef Round round = first_round(access, work)
    cdef Buckets* b = &round.buckets
    cdef int sorters = threads if round.layout != NULL else min(threads, MOST_SORTERS)
    cdef int64_t total = (round.updates - 1) // CHUNK + 1
    cdef Task bucket_task = rows_task if by_rows(&round.job) else points_task
    cdef Scratch scratch = lend_scratch(&round, sorters)
    round.task_chunks = b.chunks // (8 * sorters) + 1
    with nogil:
        while round.first_chunk < total:
            b.chunks = min(b.chunks, total - round.first_chunk)
            if round.layout != NULL:
                b.origins = round.layout.origins + round.first_chunk * CHUNK
                b.places = round.layout.places + round.first_chunk * CHUNK
                b.starts = round.layout.starts + round.first_chunk * (b.count + 1)
            parallel_for(chunk_task, &round, (b.chunks - 1) // round.task_chunks + 1, sorters)
            parallel_for(bucket_task, &round, b.count, threads)
            round.first_chunk += b.chunks
    return_scratch(scratch)
    return not round.failed
