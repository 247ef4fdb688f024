"""Private lanes, the scatter for tables that are small beside the number of updates.

The updates are cut into consecutive lanes. Each lane folds into a table of its own, and the tables
are then merged into the target in lane order. The target is untouched until every index has passed,
so no separate check is needed. Where merging rounds, the number of lanes depends on sizes alone, so
the bits do not depend on the threads.
"""

from libc.stdint cimport int64_t, uint8_t

from ctensor._core.abi cimport MAX_DIMS, MAX_REDUCTIONS, Access, Scatter, collapse, offset_of
from ctensor._core.layout cimport magnitude
from ctensor._core.reducers cimport REDUCERS
from ctensor._core.threads cimport parallel_for, part_start, threads_for
from ctensor._cpu.scatter.apply cimport Share, whole_share
from ctensor._cpu.scatter.choose cimport takes_turns
from ctensor._cpu.scatter.leaves cimport Leaves, leaves_of
from ctensor._cpu.scatter.ordered cimport Parts, apply_part, cut_into_parts, take_turn, turn_bytes
from ctensor._cpu.scatter.survey cimport Course, set_course, sizes_of
from ctensor._cpu.common.scratch cimport Scratch, borrow_scratch, return_scratch
from ctensor._cpu.common.views cimport matrix

cdef enum:
    PADDING = 128  # keeps lanes off each other's cache lines
    MERGE_CHUNK = 2048
    RESET_CHUNK = 1 << 15

# All the axes of the table, in the order of the lanes' dense layout.
cdef struct Outline:
    int ndim
    int64_t shape[2 * MAX_DIMS]
    int64_t strides[2 * MAX_DIMS]

cdef struct Lanes:
    Course course
    Parts parts
    Outline outline
    int64_t count
    int64_t cells
    int64_t first_private  # fresh cells serve as lane 0 themselves
    int64_t lane_bytes
    uint8_t* scratch
    int64_t starts[<int> MAX_REDUCTIONS]  # of each reduction's table within a lane
    bint failed


cdef void make_dense(Access* access, Outline* outline) noexcept:
    """Give the table dense strides in the same axis order, and record the real ones."""
    cdef int64_t* strides[2 * MAX_DIMS]
    cdef int64_t step = 1
    cdef int64_t* stride
    cdef int64_t extent
    cdef int count = 0, at, d
    for d in range(access.index_count + access.ndim - access.update_ndim):
        if d < access.index_count:
            stride = &access.indices[d].stride
            extent = access.indices[d].size
        else:
            at = d - access.index_count + access.update_ndim
            stride = &access.table.strides[at]
            extent = access.shape[at]
        at = count
        while at and magnitude(strides[at - 1][0]) < magnitude(stride[0]):
            strides[at], outline.shape[at] = strides[at - 1], outline.shape[at - 1]
            at -= 1
        strides[at], outline.shape[at] = stride, extent
        count += 1
    for d in range(count - 1, -1, -1):
        outline.strides[d] = strides[d][0]
        strides[d][0] = step
        step *= outline.shape[d]
    strides[0] = outline.strides
    outline.ndim = collapse(outline.shape, strides, 1, 0, count, 0)
    if outline.ndim == 0:
        outline.ndim = outline.shape[0] = outline.strides[0] = 1


cdef inline char* lane_cells(const Lanes* lanes, int r, int64_t lane) noexcept nogil:
    if lane < lanes.first_private:
        return lanes.course.job.work.reductions[r].cells
    cdef uint8_t[:, ::1] tables = matrix(
        lanes.scratch, lanes.count - lanes.first_private, lanes.lane_bytes, lanes.lane_bytes
    )
    return <char*> &tables[lane - lanes.first_private, lanes.starts[r]]


cdef void reset_cells(
    const Lanes* lanes, int64_t lane, int64_t first, int64_t count
) noexcept nogil:
    cdef const Scatter* work = lanes.course.job.work
    cdef int reducer, r
    for r in range(work.reduction_count):
        reducer = work.reductions[r].reducer
        leaves_of(reducer).reset(
            lane_cells(lanes, r, lane) + first * REDUCERS[reducer].state_size, count
        )


cdef void reset_task(void* context, int64_t chunk, int worker) noexcept nogil:
    cdef const Lanes* lanes = <Lanes*> context
    cdef int64_t first = chunk * MERGE_CHUNK, lane
    for lane in range(lanes.count):
        reset_cells(lanes, lane, first, min(MERGE_CHUNK, lanes.cells - first))


cdef Share lane_share(const Lanes* lanes, int64_t lane) noexcept nogil:
    cdef Share share = whole_share(&lanes.course.job)
    cdef int64_t updates = share.last_update
    cdef int r
    share.first_update = part_start(updates, lanes.count, lane)
    share.last_update = part_start(updates, lanes.count, lane + 1)
    for r in range(lanes.course.job.work.reduction_count):
        share.cells[r] = lane_cells(lanes, r, lane)
    return share


cdef void lane_task(void* context, int64_t task, int worker) noexcept nogil:
    cdef Lanes* lanes = <Lanes*> context
    cdef int64_t lane = task // lanes.parts.count, part = task % lanes.parts.count
    if lanes.parts.count == 1:
        reset_cells(lanes, lane, 0, lanes.cells)  # here, the lane starts out in this core's cache
    if not apply_part(&lanes.course, &lanes.parts, part, lane_share(lanes, lane)):
        lanes.failed = True


cdef void merge_task(void* context, int64_t chunk, int worker) noexcept nogil:
    """Fold the lanes into the first, and that into the target's cells that an update has named."""
    cdef Lanes* lanes = <Lanes*> context
    cdef const Scatter* work = lanes.course.job.work
    cdef const Outline* outline = &lanes.outline
    cdef int64_t row = outline.shape[outline.ndim - 1], step = outline.strides[outline.ndim - 1]
    cdef int64_t start = chunk * MERGE_CHUNK, last = min(start + MERGE_CHUNK, lanes.cells)
    cdef int64_t first, count, offset, size, lane
    cdef const Leaves* leaves
    cdef int r
    for r in range(work.reduction_count):
        leaves = leaves_of(work.reductions[r].reducer)
        size = REDUCERS[work.reductions[r].reducer].state_size
        for lane in range(1, lanes.count):
            leaves.merge(
                lane_cells(lanes, r, 0) + start * size, size,
                lane_cells(lanes, r, lane) + start * size, last - start,
            )
        first = start
        while first < last and not work.fresh_cells:
            count = min(last - first, row - first % row)
            offset = offset_of(first, outline.ndim, outline.shape, outline.strides)
            leaves.merge_named(
                work.reductions[r].cells + offset * size, step * size,
                lane_cells(lanes, r, 0) + first * size, count,
            )
            first += count


cdef void fill_lanes(Lanes* lanes, int threads, int merging_threads, char* scratch) noexcept nogil:
    cdef bint in_turns = takes_turns(lanes.course.method)
    cdef int64_t lane
    cdef Share share
    cut_into_parts(&lanes.course, &lanes.parts)
    if in_turns or lanes.parts.count > 1:
        parallel_for(reset_task, lanes, (lanes.cells - 1) // MERGE_CHUNK + 1, merging_threads)
    if not in_turns:
        parallel_for(lane_task, lanes, lanes.count * lanes.parts.count, threads)
        return
    for lane in range(lanes.count):
        share = lane_share(lanes, lane)
        lanes.failed |= not take_turn(&lanes.course, &share, scratch)


cdef bint scatter_by_lanes(const Access* access, const Scatter* work, int threads) except -1:
    cdef Access private = access[0]
    cdef Lanes lanes
    make_dense(&private, &lanes.outline)
    set_course(&lanes.course, &private, work, threads)
    lanes.count, lanes.cells = lanes.course.method.lanes, sizes_of(&lanes.course.job).cells
    lanes.first_private = work.fresh_cells != 0
    lanes.failed = False
    lanes.lane_bytes = 0
    for r in range(work.reduction_count):
        lanes.starts[r] = lanes.lane_bytes
        lanes.lane_bytes += lanes.cells * REDUCERS[work.reductions[r].reducer].state_size
        lanes.lane_bytes += PADDING + -<size_t> lanes.lane_bytes % PADDING
    cdef int64_t table_bytes = lanes.lane_bytes * (lanes.count - lanes.first_private)
    cdef int64_t updates = whole_share(&lanes.course.job).last_update // lanes.count
    cdef Scratch scratch = borrow_scratch(table_bytes + turn_bytes(&lanes.course, updates))
    lanes.scratch = <uint8_t*> scratch.data
    cdef int merging_threads = min(threads_for(lanes.cells * lanes.count), threads)
    with nogil:
        fill_lanes(&lanes, threads, merging_threads, scratch.data + table_bytes)
        if not lanes.failed:
            parallel_for(merge_task, &lanes, (lanes.cells - 1) // MERGE_CHUNK + 1, merging_threads)
    return_scratch(scratch)
    return not lanes.failed


cdef void reset_chunk(void* context, int64_t chunk, int worker) noexcept nogil:
    cdef const Scatter* work = <const Scatter*> context
    cdef int64_t first = chunk * RESET_CHUNK
    cdef int reducer, r
    for r in range(work.reduction_count):
        reducer = work.reductions[r].reducer
        leaves_of(reducer).reset(
            work.reductions[r].cells + first * REDUCERS[reducer].state_size,
            min(RESET_CHUNK, work.fresh_cells - first),
        )


cdef int reset_fresh_cells(const Scatter* work) except -1:
    cdef int threads = threads_for(work.fresh_cells)
    with nogil:
        parallel_for(reset_chunk, <void*> work, (work.fresh_cells - 1) // RESET_CHUNK + 1, threads)
    return 0
