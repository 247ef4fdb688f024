"""A planned scatter that visits the bins in order, each with all of its updates.

Threads take ranges of bins with equal numbers of updates, and need neither scratch nor a filter. It
suits sorted labels, whose values stream; `source`, whose values are fetched at random anyway; and
wide rows.
"""

from libc.stdint cimport INT64_MAX, int64_t
from libcpp.algorithm cimport lower_bound, upper_bound

from ctensor._core.abi cimport Access, Grouping, Operand, Scatter, item_size
from ctensor._core.reducers cimport REDUCERS
from ctensor._core.threads cimport parallel_for, part_start
from ctensor._cpu.common.from_plan cimport PlanProducer, produce_from_plan, read_integers
from ctensor._cpu.common.load cimport Span, convert_items, items_of
from ctensor._cpu.common.producer cimport set_up
from ctensor._cpu.common.slices cimport elements_per_update, has_wide_rows, slice_at
from ctensor._cpu.common.loop cimport BLOCK
from ctensor._cpu.scatter.apply cimport Job, Share, apply_blocks, job_of, whole_share
from ctensor._cpu.scatter.narrowing cimport left_range, take_range_flags
from ctensor._cpu.common.scratch cimport Scratch, borrow_scratch, return_scratch, workspace
from ctensor._cpu.scatter.tuning cimport (
    FEWEST_SORTED_BYTES, HOT_BIN, LONG_ROW_RUN, LONG_RUN, MOST_SORTED_BYTES, WEIGHTED_ROW_BYTES,
    WIDE_ROW_RUN,
)

cdef enum:
    BLOCKS_PER_TASK = 32

cdef struct Groups:
    Job job
    int64_t parts
    bint numbered  # whether the job needs each update's own number


cdef int64_t source_row_bytes(const Access* access) noexcept nogil:
    return elements_per_update(access) * item_size(access.stream.dtype)


cdef bint has_hot_bin(const int64_t* offsets, int64_t bins) noexcept:
    """Whether one bin has so many of the updates that it would keep one thread busy."""
    cdef int64_t total = offsets[bins], part, end
    for part in range(1, HOT_BIN):
        end = upper_bound(offsets, offsets + bins + 1, total // HOT_BIN * part) - offsets
        if offsets[end] - offsets[end - 1] > total // HOT_BIN:
            return True
    return False


cdef bint suits_groups(const Access* access, bint has_lanes, bint may_crowd) noexcept:
    cdef const Grouping* plan = &access.grouping
    cdef int64_t bins = access.indices[0].size
    # Many short slices would each pay for finding their bins.
    if plan.offsets[bins] < BLOCK or ((has_lanes or may_crowd) and has_hot_bin(plan.offsets, bins)):
        return False
    if plan.order == NULL:
        return True
    if plan.source == NULL:
        return not has_lanes and plan.offsets[bins] >= WIDE_ROW_RUN * bins and has_wide_rows(access)
    return plan.offsets[bins] >= bins and (
        access.weights.data == NULL or source_row_bytes(access) >= WEIGHTED_ROW_BYTES
    )


cdef inline int64_t first_bin(const Groups* groups, int64_t part) noexcept nogil:
    cdef const int64_t* offsets = groups.job.access.grouping.offsets
    cdef int64_t bins = groups.job.places.limit
    cdef int64_t update = part_start(offsets[bins], groups.parts, part)
    return lower_bound(offsets, offsets + bins, update) - offsets


cdef void group_task(void* context, int64_t task, int worker) noexcept nogil:
    cdef const Groups* groups = <Groups*> context
    cdef const Job* job = &groups.job
    cdef const Access* access = job.access
    cdef int64_t first_place = first_bin(groups, task % groups.parts)
    cdef int64_t last_place = first_bin(groups, task % groups.parts + 1)
    cdef const int64_t* offsets = access.grouping.offsets
    cdef int64_t first = offsets[first_place], last = offsets[last_place]
    cdef int64_t mean_run = (last - first) // max(last_place - first_place, 1)
    cdef Share share = whole_share(job)
    share.first_slice = task // groups.parts
    share.last_slice = share.first_slice + 1
    cdef bint as_rows = slice_at(access, &job.slices, share.first_slice).width > 1
    cdef bint as_runs = access.where.data == NULL and not job.work.skip_nan and (
        mean_run >= LONG_ROW_RUN and job.sums_rows if as_rows
        else mean_run >= LONG_RUN and access.weights.data == NULL
    )
    cdef PlanProducer plan
    set_up(&plan.producer, access, first, last, first_place, last_place, as_rows and job.large)
    produce_from_plan(&plan, as_runs, groups.numbered)
    apply_blocks(job, &share, &plan.producer)


cdef struct Weights:
    const Access* access
    int64_t count
    int dtype
    char* sorted


cdef void sort_weights_task(void* context, int64_t task, int worker) noexcept nogil:
    cdef const Weights* job = <Weights*> context
    cdef const Access* access = job.access
    cdef const Operand* given = &access.weights
    cdef int64_t* picks = workspace().picks
    cdef int64_t first = task * BLOCKS_PER_TASK * BLOCK
    cdef int64_t last = min(first + BLOCKS_PER_TASK * BLOCK, job.count)
    cdef Span span
    while first < last:
        span = Span(first, min(last - first, BLOCK), picks)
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
    cdef int flags = take_range_flags()
    with nogil:
        parallel_for(sort_weights_task, &job, (count - 1) // (BLOCKS_PER_TASK * BLOCK) + 1, threads)
    if left_range(flags, True):
        return_scratch(scratch)
        return None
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
