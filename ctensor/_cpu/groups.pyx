"""A planned scatter that visits the bins in order, each with all of its updates.

Threads take ranges of bins with equal numbers of updates, and need neither scratch nor a filter. It
suits sorted labels, whose values stream, and `source`, whose values are fetched at random anyway.
"""

from libc.stdint cimport INT64_MAX, int64_t, uint64_t
from libc.string cimport memset, strcmp
from libcpp.algorithm cimport lower_bound, upper_bound

from ctensor._core.abi cimport INT64, SERIAL, SKIPPED, Access, Grouping, Operand, Scatter, item_size
from ctensor._core.reducers cimport REDUCERS
from ctensor._core.threads cimport parallel_for, part_start
from ctensor._cpu.apply cimport (
    Block, Job, Share, apply_block, job_of, keep_owned, source_items, values_of, whole_share,
)
from ctensor._cpu.load cimport Items, Span, convert_items
from ctensor._cpu.loop cimport BLOCK, GROUP
from ctensor._cpu.resolve cimport ALL_KEPT, masked
from ctensor._cpu.slices cimport Slice, elements_per_update, slice_at

cdef enum:
    LONG_RUN = 8  # from this mean length on, looping over runs beats reading every label
    # A sum over source rows may take one window of the source at a time, so that its rows stay in
    # the last-level cache. Each window costs another sweep of the target.
    WINDOW_BYTES = 8 << 20
    WINDOW_ROW_BYTES = 128
    UPDATES_PER_WINDOW = 4

cdef struct Groups:
    Job job
    int64_t parts
    int64_t first_row, last_row  # the window of the source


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
    # Weights come in the caller's order: fetching them at random only pays beside a whole row.
    return (
        plan.source != NULL and plan.offsets[bins] >= bins
        and (access.weights.data == NULL or source_row_bytes(access) >= 32)
    )


cdef int64_t window_count(const Access* access, const Scatter* work) noexcept:
    """It changes the order of a sum, so it depends on sizes alone."""
    cdef int64_t bins = access.indices[0].size, row_bytes = source_row_bytes(access)
    if (
        access.grouping.source == NULL or row_bytes < WINDOW_ROW_BYTES or work.summation == SERIAL
        or work.reduction_count > 1 or strcmp(REDUCERS[work.reductions[0].reducer].op, b"sum")
    ):
        return 1
    cdef int64_t wanted = access.source.size // (WINDOW_BYTES // row_bytes + 1)
    # Windows that are still too large to be cached would only add sweeps.
    if wanted > min(8, access.grouping.offsets[bins] // bins // UPDATES_PER_WINDOW):
        return 1
    return max(wanted, 1)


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
    cdef bint windowed = groups.last_row - groups.first_row != INT64_MAX
    cdef bint as_runs = (
        piece.width == 1 and not (masking or windowed or job.work.skip_nan)
        and access.weights.data == NULL
        and end - stretch.first >= LONG_RUN * (share.last_place - place)
    )
    cdef Block block
    block.run_ends = ends if as_runs else NULL
    block.places, block.place_size, block.owning = <char*> places, 8, False
    while stretch.first < end:
        stretch.count = min(end - stretch.first, BLOCK)
        block.span = stretch
        if plan.order != NULL:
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
        if masking:
            masked(access, block.span, places, ALL_KEPT)
        if plan.source != NULL:
            read_source(access, stretch, rows)
            if masking or windowed:
                block.span = keep_window(groups, block.span, places, picks, rows)
            block.values = source_items(access, rows)
        else:
            if masking:
                block.span = keep_owned(block.span, places, share, picks)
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


cdef Span keep_window(
    const Groups* groups, Span span, int64_t* places, int64_t* picks, int64_t* rows
) noexcept nogil:
    """Drop the skipped updates, and those that read another window of the source."""
    cdef uint64_t first_row = groups.first_row, extent = groups.last_row - groups.first_row
    cdef int64_t kept = 0, k = 0, j
    cdef bint wanted[GROUP]
    cdef int positions[BLOCK]
    for j in range(span.count, (span.count + GROUP - 1) // GROUP * GROUP):
        rows[j] = places[j] = SKIPPED
    while k < span.count:
        for j in range(GROUP):
            wanted[j] = <uint64_t> (rows[k + j] | places[k + j] >> 63) - first_row < extent
        for j in range(GROUP):
            positions[kept] = k + j
            kept += wanted[j]
        k += GROUP
    for k in range(kept):
        rows[k], places[k] = rows[positions[k]], places[positions[k]]
        picks[k] = span.first + positions[k] if span.picks == NULL else picks[positions[k]]
    return Span(0, kept, picks)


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


cdef int scatter_by_groups(const Access* access, const Scatter* work, int threads) except -1:
    cdef Groups groups
    cdef int64_t windows = window_count(access, work), window
    groups.job = job_of(access, work, INT64_MAX)
    groups.parts = 1 if threads == 1 else (8 * threads - 1) // groups.job.slices.count + 1
    groups.first_row, groups.last_row = 0, INT64_MAX
    with nogil:
        for window in range(windows):
            if windows > 1:
                groups.first_row = part_start(access.source.size, windows, window)
                groups.last_row = part_start(access.source.size, windows, window + 1)
            parallel_for(group_task, &groups, groups.parts * groups.job.slices.count, threads)
    return 0
