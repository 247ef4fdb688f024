"""A planned scatter that visits the bins in order, each with all of its updates.

Threads take ranges of bins with equal numbers of updates, and need neither scratch nor a filter. It
suits sorted labels, whose values stream; `source`, whose values are fetched at random anyway; and
wide rows.
"""

from libc.stdint cimport INT64_MAX, int64_t
from libc.string cimport memset
from libcpp.algorithm cimport lower_bound, upper_bound

from ctensor._core.abi cimport INT64, Access, Grouping, Operand, Scatter, item_size
from ctensor._core.reducers cimport REDUCERS
from ctensor._core.threads cimport parallel_for, part_start
from ctensor._cpu.scatter.apply cimport (
    Block, Job, Share, apply_block, job_of, keep_owned, source_items, values_of, whole_share,
)
from ctensor._cpu.blocks.load cimport Items, Span, convert_items, items_of
from ctensor._cpu.loop cimport BLOCK
from ctensor._cpu.blocks.resolve cimport ALL_KEPT, masked
from ctensor._cpu.scratch cimport Scratch, borrow_scratch, return_scratch
from ctensor._cpu.blocks.slices cimport Slice, elements_per_update, has_wide_rows, slice_at

cdef enum:
    LONG_RUN = 8  # from this mean length on, looping over runs beats reading every label
    LONG_ROW_RUN = 3
    # Between these sizes, weights are put in order first, while no rows push them out of the cache.
    FEWEST_SORTED_BYTES = 1 << 20
    MOST_SORTED_BYTES = 16 << 20
    BLOCKS_PER_TASK = 32

cdef struct Groups:
    Job job
    int64_t parts
    bint numbered  # whether the job needs each update's own number


cdef int64_t source_row_bytes(const Access* access) noexcept nogil:
    return elements_per_update(access) * item_size(access.stream.dtype)


cdef bint has_hot_bin(const int64_t* offsets, int64_t bins) noexcept:
    """Whether one bin has over a quarter of the updates, and so would keep one thread busy."""
    cdef int64_t total = offsets[bins], quarter, end
    for quarter in range(1, 4):
        end = upper_bound(offsets, offsets + bins + 1, total // 4 * quarter) - offsets
        if offsets[end] - offsets[end - 1] > total // 4:
            return True
    return False


cdef bint suits_groups(const Access* access, const Scatter* work, bint has_lanes) noexcept:
    cdef const Grouping* plan = &access.grouping
    cdef int64_t bins = access.indices[0].size
    # Many short slices would each pay for finding their bins.
    if plan.offsets[bins] < BLOCK or (has_lanes and has_hot_bin(plan.offsets, bins)):
        return False
    if plan.order == NULL:
        return True
    if plan.source == NULL:
        return not has_lanes and plan.offsets[bins] >= 2 * bins and has_wide_rows(access)
    # Weights come in the caller's order: fetching them at random only pays beside a whole row.
    return plan.offsets[bins] >= bins and (
        access.weights.data == NULL or source_row_bytes(access) >= 32
    )


cdef inline void read_integers(const char* data, int dtype, Span span, int64_t* out) noexcept nogil:
    cdef Items items = Items(data + span.first * item_size(dtype), dtype, 1, NULL)
    convert_items(items, span.count, INT64, <char*> out, 1)


cdef void expand_places(const int64_t* ends, int64_t place, Span span, int64_t* out) noexcept nogil:
    """Write the bin of each sorted update, given that of the first."""
    cdef int64_t k
    memset(out, 0, span.count * sizeof(int64_t))
    out[0] = place
    while ends[place] < span.first + span.count:
        out[ends[place] - span.first] = place + 1
        place += 1
    place = 0
    for k in range(span.count):
        place = max(place, out[k])
        out[k] = place


cdef void apply_range(const Groups* groups, const Share* share, const Slice* piece) noexcept nogil:
    cdef const Job* job = &groups.job
    cdef const Access* access = job.access
    cdef const Grouping* plan = &access.grouping
    cdef const Operand* labels = &access.indices[0].operand
    cdef const int64_t* ends = plan.offsets + 1
    cdef int64_t places[BLOCK]
    cdef int64_t picks[BLOCK]
    cdef int64_t rows[BLOCK]
    cdef int64_t end = plan.offsets[share.last_place], place = share.first_place
    cdef Span stretch = Span(plan.offsets[place], 0, NULL)  # of the sorted updates
    cdef bint masking = access.where.data != NULL
    cdef int64_t mean_run = (end - stretch.first) // max(share.last_place - place, 1)
    cdef bint as_runs = not (masking or job.work.skip_nan) and (
        mean_run >= LONG_RUN and access.weights.data == NULL if piece.width == 1
        else mean_run >= LONG_ROW_RUN and job.sums_rows
    )
    cdef Block block
    block.run_ends = ends if as_runs else NULL
    block.places, block.place_size, block.owning = <char*> places, 8, False
    while stretch.first < end:
        stretch.count = min(end - stretch.first, BLOCK)
        block.span = stretch
        if plan.order != NULL and groups.numbered:
            block.span.picks = &picks[0]
            read_integers(plan.order, plan.order_dtype, stretch, picks)
        if as_runs or plan.order != NULL:
            while ends[place] <= stretch.first:
                place += 1
        if as_runs:
            block.run_place, block.run_start = place, stretch.first
        elif plan.order != NULL:
            expand_places(ends, place, stretch, places)
        else:
            read_integers(labels.data, labels.dtype, stretch, places)
        if plan.source != NULL:
            read_source(access, stretch, rows)
        if masking:
            masked(access, block.span, places, ALL_KEPT)
            if plan.source != NULL:
                keep_rows(block.span.count, places, rows)
            block.span = keep_owned(block.span, places, share, picks)
        if plan.source != NULL:
            block.values = source_items(access, rows)
        else:
            block.values = values_of(access, block.span, rows)
        block.readable = block.span.count if piece.width > 1 and job.large else 0
        apply_block(job, share, piece, &block)
        stretch.first += stretch.count


cdef void read_source(const Access* access, Span stretch, int64_t* rows) noexcept nogil:
    """The sorted source is private, and valid wherever `where` keeps an update."""
    cdef int64_t size = access.source.size, k
    read_integers(access.grouping.source, access.source.operand.dtype, stretch, rows)
    for k in range(stretch.count):
        rows[k] += size & (rows[k] >> 63)


cdef void keep_rows(int64_t count, const int64_t* places, int64_t* rows) noexcept nogil:
    """Drop the source rows of the skipped updates."""
    cdef int64_t kept = 0, k
    for k in range(count):
        rows[kept] = rows[k]
        kept += places[k] >= 0


cdef inline int64_t first_bin(const Groups* groups, int64_t part) noexcept nogil:
    cdef const int64_t* offsets = groups.job.access.grouping.offsets
    cdef int64_t bins = groups.job.places.limit
    cdef int64_t update = part_start(offsets[bins], groups.parts, part)
    return lower_bound(offsets, offsets + bins, update) - offsets


cdef void group_task(void* context, int64_t task, int worker) noexcept nogil:
    cdef const Groups* groups = <Groups*> context
    cdef Share share = whole_share(&groups.job)
    cdef Slice piece = slice_at(groups.job.access, &groups.job.slices, task // groups.parts)
    share.first_place = first_bin(groups, task % groups.parts)
    share.last_place = first_bin(groups, task % groups.parts + 1)
    apply_range(groups, &share, &piece)


cdef struct Weights:
    const Access* access
    int64_t count
    int dtype
    char* sorted


cdef void sort_weights_task(void* context, int64_t task, int worker) noexcept nogil:
    cdef const Weights* job = <Weights*> context
    cdef const Access* access = job.access
    cdef const Operand* given = &access.weights
    cdef int64_t picks[BLOCK]
    cdef int64_t first = task * BLOCKS_PER_TASK * BLOCK
    cdef int64_t last = min(first + BLOCKS_PER_TASK * BLOCK, job.count)
    cdef Span span
    while first < last:
        span = Span(first, min(last - first, BLOCK), &picks[0])
        read_integers(access.grouping.order, access.grouping.order_dtype, span, picks)
        convert_items(
            items_of(access, given.data, given.dtype, given.strides, span, NULL), span.count,
            job.dtype, job.sorted + first * item_size(job.dtype), 1,
        )
        first += span.count


cdef Scratch sort_weights(Access* access, const Scatter* work, int threads):
    """Where that pays, give a sum over source rows its weights in the Plan's order."""
    cdef int dtype = REDUCERS[work.reductions[0].reducer].value_dtype
    cdef int64_t count = access.grouping.offsets[access.indices[0].size]
    if (
        access.grouping.order == NULL or access.grouping.source == NULL
        or access.weights.data == NULL or access.where.data != NULL
        or access.update_ndim != 1 or access.weights.strides[0] == 0
        or not FEWEST_SORTED_BYTES <= count * item_size(dtype) <= MOST_SORTED_BYTES
    ):
        return None
    cdef Scratch scratch = borrow_scratch(count * item_size(dtype))
    cdef Weights job = Weights(access, count, dtype, scratch.data)
    with nogil:
        parallel_for(sort_weights_task, &job, (count - 1) // (BLOCKS_PER_TASK * BLOCK) + 1, threads)
    access.weights.data, access.weights.dtype, access.weights.strides[0] = scratch.data, dtype, 1
    return scratch


cdef int scatter_by_groups(const Access* access, const Scatter* work, int threads) except -1:
    cdef Access private = access[0]
    cdef Groups groups
    groups.job = job_of(&private, work, INT64_MAX)
    groups.parts = 1 if threads == 1 else (8 * threads - 1) // groups.job.slices.count + 1
    cdef Scratch scratch = sort_weights(&private, work, threads) if groups.job.sums_rows else None
    groups.numbered = scratch is None
    with nogil:
        parallel_for(group_task, &groups, groups.parts * groups.job.slices.count, threads)
    if scratch is not None:
        return_scratch(scratch)
    return 0
