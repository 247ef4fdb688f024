"""Private lanes, the scatter for tables that are small beside the number of updates.

The updates are cut into consecutive lanes. Each lane folds into a table of its own, and the tables
are then merged into the target in lane order. The target is untouched until every index has passed,
so no separate check is needed. Where merging rounds, the number of lanes depends on sizes alone, so
the bits do not depend on the threads.
"""

from libc.stdint cimport int64_t, uint8_t

from ctensor._core.abi cimport (
    FASTEST, MAX_DIMS, MAX_REDUCTIONS, SERIAL, Access, Scatter, collapse, offset_of, product,
)
from ctensor._core.layout cimport magnitude
from ctensor._core.reducers cimport EXACT, REDUCERS, ROUNDED
from ctensor._core.threads cimport parallel_for, part_start, threads_for
from ctensor._cpu.scatter.apply cimport Job, Share, apply_share, state_bytes, whole_share
from ctensor._cpu.scatter.leaves cimport leaves_of
from ctensor._cpu.scatter.ordered cimport Division, divide, narrow_share
from ctensor._cpu.scratch cimport Scratch, borrow_scratch, return_scratch
from ctensor._cpu.blocks.slices cimport elements_per_update
from ctensor._cpu.views cimport matrix

cdef enum:
    MAX_LANES = 64
    LANE_WORK = 1 << 15          # elements that make a lane worth starting
    UPDATES_PER_CELL = 4         # in each lane, so that clearing and merging it stay cheap
    WIDE_SLICES = 1024           # slices this large divide well without lanes
    PAIR_BYTES = 24 << 20        # the most scratch, which only two lanes may take
    MANY_BYTES = 8 << 20
    PADDING = 128                # keeps lanes off each other's cache lines
    MERGE_CHUNK = 2048

# All the axes of the table, in the order of the lanes' dense layout.
cdef struct Outline:
    int ndim
    int64_t shape[2 * MAX_DIMS]
    int64_t strides[2 * MAX_DIMS]

cdef struct Lanes:
    Job job
    Division division
    Outline outline
    int64_t count
    int64_t cells
    int64_t first_private  # fresh cells serve as lane 0 themselves
    int64_t lane_bytes
    uint8_t* scratch
    int64_t starts[<int> MAX_REDUCTIONS]  # of each reduction's table within a lane
    bint failed


cdef int64_t cell_count(const Access* access) noexcept nogil:
    cdef int64_t cells = elements_per_update(access)
    cdef int part
    for part in range(access.index_count):
        cells *= access.indices[part].size
    return cells


cdef int64_t lane_count(const Access* access, const Scatter* work, int threads) noexcept:
    """How many lanes to use, or 0 for none."""
    cdef int64_t elements = product(access.shape, access.ndim)
    cdef int order = EXACT
    if elements < 2 * LANE_WORK or elements_per_update(access) >= WIDE_SLICES:
        return 0
    for r in range(work.reduction_count):
        order = max(order, REDUCERS[work.reductions[r].reducer].order)
    if order > (EXACT if work.summation == SERIAL else ROUNDED):
        return 0
    for d in range(access.update_ndim):
        if access.table.strides[d]:
            return 0
    cdef int64_t cells = cell_count(access)
    cdef int64_t most = min(MAX_LANES, elements // LANE_WORK, elements // cells // UPDATES_PER_CELL)
    if most < 2 or cells > PAIR_BYTES // 2 // state_bytes(work):
        return 0
    most = min(most, MANY_BYTES // (cells * state_bytes(work)))
    cdef int64_t lanes = 2
    while 2 * lanes <= most:
        lanes *= 2
    return min(lanes, threads) if order == EXACT or work.summation == FASTEST else lanes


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
        return lanes.job.work.reductions[r].cells
    cdef uint8_t[:, ::1] tables = matrix(
        lanes.scratch, lanes.count - lanes.first_private, lanes.lane_bytes, lanes.lane_bytes
    )
    return <char*> &tables[lane - lanes.first_private, lanes.starts[r]]


cdef void reset_task(void* context, int64_t lane, int worker) noexcept nogil:
    cdef Lanes* lanes = <Lanes*> context
    cdef const Scatter* work = lanes.job.work
    cdef int r
    for r in range(work.reduction_count):
        leaves_of(work.reductions[r].reducer).reset(lane_cells(lanes, r, lane), lanes.cells)


cdef void lane_task(void* context, int64_t task, int worker) noexcept nogil:
    cdef Lanes* lanes = <Lanes*> context
    cdef int64_t lane = task // lanes.division.parts
    cdef Share share = whole_share(&lanes.job)
    cdef int64_t updates = share.last_update
    cdef int r
    if lanes.division.parts == 1:
        reset_task(context, lane, worker)  # here, the lane starts out in this core's cache
    share.first_update = part_start(updates, lanes.count, lane)
    share.last_update = part_start(updates, lanes.count, lane + 1)
    for r in range(lanes.job.work.reduction_count):
        share.cells[r] = lane_cells(lanes, r, lane)
    narrow_share(&lanes.division, task % lanes.division.parts, &share)
    if not apply_share(&lanes.job, &share):
        lanes.failed = True


cdef void merge_task(void* context, int64_t chunk, int worker) noexcept nogil:
    cdef Lanes* lanes = <Lanes*> context
    cdef const Scatter* work = lanes.job.work
    cdef const Outline* outline = &lanes.outline
    cdef int64_t row = outline.shape[outline.ndim - 1], step = outline.strides[outline.ndim - 1]
    cdef int64_t first = chunk * MERGE_CHUNK, last = min(first + MERGE_CHUNK, lanes.cells)
    cdef int64_t count, offset, size, lane
    cdef int r
    while first < last:
        count = min(last - first, row - first % row)
        offset = offset_of(first, outline.ndim, outline.shape, outline.strides)
        for r in range(work.reduction_count):
            size = REDUCERS[work.reductions[r].reducer].state_size
            for lane in range(lanes.first_private, lanes.count):
                leaves_of(work.reductions[r].reducer).merge(
                    work.reductions[r].cells + offset * size, step * size,
                    lane_cells(lanes, r, lane) + first * size, count,
                )
        first += count


cdef bint scatter_by_lanes(
    const Access* access, const Scatter* work, int64_t count, int threads
) except -1:
    cdef Access private = access[0]
    cdef Lanes lanes
    make_dense(&private, &lanes.outline)
    lanes.job = divide(&private, work, (threads - 1) // count + 1, &lanes.division)
    lanes.count = count
    lanes.cells = cell_count(access)
    lanes.first_private = work.fresh_cells != 0
    lanes.failed = False
    lanes.lane_bytes = 0
    for r in range(work.reduction_count):
        lanes.starts[r] = lanes.lane_bytes
        lanes.lane_bytes += lanes.cells * REDUCERS[work.reductions[r].reducer].state_size
        lanes.lane_bytes += PADDING + -<size_t> lanes.lane_bytes % PADDING
    cdef Scratch scratch = borrow_scratch(lanes.lane_bytes * (count - lanes.first_private))
    lanes.scratch = <uint8_t*> scratch.data
    cdef int merging_threads = threads_for(lanes.cells * count)
    with nogil:
        if lanes.division.parts > 1:
            parallel_for(reset_task, &lanes, count, threads)
        parallel_for(lane_task, &lanes, count * lanes.division.parts, threads)
        if not lanes.failed:
            parallel_for(merge_task, &lanes, (lanes.cells - 1) // MERGE_CHUNK + 1, merging_threads)
    return_scratch(scratch)
    return not lanes.failed


cdef void reset_chunk(void* context, int64_t chunk, int worker) noexcept nogil:
    cdef const Scatter* work = <const Scatter*> context
    cdef int64_t first = chunk * LANE_WORK
    cdef int reducer, r
    for r in range(work.reduction_count):
        reducer = work.reductions[r].reducer
        leaves_of(reducer).reset(
            work.reductions[r].cells + first * REDUCERS[reducer].state_size,
            min(LANE_WORK, work.fresh_cells - first),
        )


cdef int reset_fresh_cells(const Scatter* work) except -1:
    cdef int threads = threads_for(work.fresh_cells)
    with nogil:
        parallel_for(reset_chunk, <void*> work, (work.fresh_cells - 1) // LANE_WORK + 1, threads)
    return 0
