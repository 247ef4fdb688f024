"""A scatter from start to end: choose a method, check what must be checked first, and run it."""

cimport cython
from libc.stdint cimport INT64_MAX, int64_t
from libc.string cimport memset
from libcpp.vector cimport vector

from ctensor._core.abi cimport (
    DROP, MAX_REDUCTIONS, Access, Grouping, Operand, Scatter, offset_of, product,
)
from ctensor._core.layout cimport magnitude
from ctensor._core.storage cimport Storage
from ctensor._cpu.common.blocks cimport elements_per_update
from ctensor._cpu.common.check cimport check_access
from ctensor._cpu.common.lanes cimport Lanes
from ctensor._cpu.common.load cimport moves_within_updates
from ctensor._cpu.common.loop cimport CACHE_LINE
from ctensor._cpu.common.scratch cimport Scratch, borrow_scratch, return_scratch
from ctensor._cpu.common.workers cimport Part, Task, Workers, Workspace, divide_up, part_start
from ctensor._cpu.scatter.buckets cimport new_buckets
from ctensor._cpu.scatter.census cimport MOST_ADDITIONS, Census, find_busy_bins
from ctensor._cpu.scatter.choose cimport (
    BY_BUCKETS, BY_SEGMENTS, BY_SLICES, Method, choose_division, choose_lanes, workers_for_scatter,
)
from ctensor._cpu.scatter.divide cimport Divider, divider_for
from ctensor._cpu.scatter.fold cimport (
    Fold, Portion, fold_portion, prepare_fold, state_size, take_whole,
)
from ctensor._cpu.scatter.loops cimport FoldLoops, loops_of
from ctensor._cpu.scatter.planned cimport scatter_by_segments, sort_rows
from ctensor._cpu.scatter.tables cimport reset_states
from ctensor._cpu.scatter.tally cimport scatter_by_tally, suits_tally
from ctensor._cpu.scatter.wide cimport (
    ADD_TO_SUMS, ADD_TO_TARGET, REPLACE_TARGET, Outline, WideSums, cell_count, make_dense,
    may_drift, wide_sums,
)

import numpy as np

cdef enum:
    BRIEF = 1 << 13  # elements that take too little time to be worth releasing the GIL

# When float64 sums for the whole table cost less than finding the busy places. Changing one of
# these changes the bits of `reproducible` results.
cdef enum:
    # For updates of fewer than SHORT_ROW elements, in a table that has lanes and in a larger one.
    UPDATES_PER_CACHED_CELL = 4
    UPDATES_PER_CELL = 32
    CACHED_CELLS = 3 << 19
    SHORT_ROW = 4
    # Once some place is known to be busy. Rows of LONG_ROW elements or more need more updates.
    CELLS_PER_ELEMENT = 2
    LONG_ROWS_PER_PLACE = 8
    LONG_ROW = 16
    # Quiet places that share a counter with a busy one may join it, as long as they are this few.
    UPDATES_PER_LISTED = 8
    MOST_LISTED = 1 << 18


cdef bint run_scatter(const Access* access, const Scatter* work) except -1:
    """`Backend.scatter`."""
    if suits_tally(access, work):
        scatter_by_tally(access, work)
        return True
    cdef Workers workers = workers_for_scatter(product(access.shape, access.ndim))
    cdef vector[Access] planned  # one more Access would overflow a small thread's stack
    if access.ndim == 2 and product(access.shape, 2) > BRIEF:
        planned.resize(1)
        plan = sort_rows(planned.data(), access, work)
        access = access if plan is None else planned.data()
    if may_drift(access, work):
        return scatter_accurately(access, work, workers)
    return scatter_plainly(access, work, workers)


cdef bint scatter_accurately(const Access* access, const Scatter* work, Workers workers) except -1:
    """Sums at least the busy places in float64. Which others it does follows sizes and data alone.

    Under `in_order`, it does not even follow how the elements are grouped into updates.
    """
    cdef int64_t elements = product(access.shape, access.ndim), cells = cell_count(access)
    cdef int64_t per_cell = elements // cells
    cdef bint all_or_none = not work.in_order and (
        per_cell >= LONG_ROWS_PER_PLACE and cells <= CACHED_CELLS if has_long_rows(access)
        else cells <= CELLS_PER_ELEMENT * elements
    )
    cdef int64_t[::1] busy_bins
    cdef Fold fold
    cdef Method method
    if access.grouping.offsets != NULL and access.indices[0].size <= CELLS_PER_ELEMENT * elements:
        busy_bins = find_busy_bins(&access.grouping, access.indices[0].size, workers)
        if busy_bins.shape[0] == 0:
            return scatter_plainly(access, work, workers)
        prepare_fold(&fold, access, work, False, INT64_MAX)
        choose_lanes(&method, &fold, workers.count)
        if method.division == BY_SEGMENTS and has_long_rows(access) and not work.in_order:
            if not (work.trusted or check_access(access, False, workers)):
                return False
            scatter_by_segments(&fold, wide_sums(access, work, busy_bins), workers)
            return True
        if all_or_none:
            return scatter_widely(access, work, workers)
    cdef int64_t row = (
        magnitude(access.indices[0].stride) if work.in_order else elements_per_update(access)
    )
    if per_cell > MOST_ADDITIONS or row < SHORT_ROW and per_cell >= (
        UPDATES_PER_CACHED_CELL if cells <= CACHED_CELLS else UPDATES_PER_CELL
    ):
        return scatter_widely(access, work, workers)
    return scatter_by_census(access, work, all_or_none, workers)


cdef inline bint has_long_rows(const Access* access) noexcept:
    """A row may span several axes, as when each head of an attention layer has a weight."""
    cdef int axis = access.ndim - 1
    cdef int64_t length = 1
    while axis >= access.update_ndim and access.table.strides[axis] == length:
        length *= access.shape[axis]
        axis -= 1
    return length >= LONG_ROW and access.shape[access.ndim - 1] >= SHORT_ROW


cdef bint scatter_by_census(
    const Access* access, const Scatter* work, bint all_or_none, Workers workers
) except -1:
    if not (work.trusted or check_access(access, False, workers)):
        return False
    cdef Census census = Census.__new__(Census)
    census.start(access, workers, all_or_none)
    if all_or_none and census.any_over:
        return scatter_widely(access, work, workers)
    census.narrow_down(
        0 if work.in_order else min(census.updates // UPDATES_PER_LISTED, MOST_LISTED)
    )
    if census.failed:
        return False
    cdef Scatter checked = work[0]
    checked.trusted = True
    if census.any_over:
        return scatter_apart(access, &checked, census, workers)
    return scatter_plainly(access, &checked, workers)


cdef bint scatter_widely(const Access* access, const Scatter* work, Workers workers) except -1:
    cdef WideSums wide = wide_sums(access, work, None)
    if not scatter_plainly(&wide.access, &wide.work, workers):
        return False
    wide.run(ADD_TO_TARGET, workers)
    return True


cdef bint scatter_apart(
    const Access* access, const Scatter* work, Census census, Workers workers
) except -1:
    """Float64 sums of the listed places replace what a plain scatter gives them.

    Leaving their updates out of the plain scatter pays only if they are long rows.
    """
    cdef bint skips = has_long_rows(access) and not moves_within_updates(access, &access.where)
    cdef WideSums wide = wide_sums(access, work, census.list_places(skips))
    cdef Access plain = access[0]
    point_at(&wide.access.indices[0].operand, census.rows, access)
    wide.access.indices[0].mode = DROP
    memset(&wide.access.grouping, 0, sizeof(Grouping))
    if skips:
        point_at(&plain.where, census.unlisted, access)
    if census.failed or not scatter_plainly(&wide.access, &wide.work, workers):
        return False
    wide.run(ADD_TO_SUMS, workers)
    if not scatter_plainly(&plain, work, workers):
        return False
    wide.run(REPLACE_TARGET, workers)
    return True


cdef void point_at(Operand* operand, Storage array, const Access* access) noexcept:
    """Make an operand of an array that has one item for each update."""
    cdef int64_t step = 1
    operand.data, operand.dtype = array.data, array.dtype_code
    for d in range(access.ndim - 1, -1, -1):
        operand.strides[d] = step if d < access.update_ndim else 0
        step *= access.shape[d] if d < access.update_ndim else 1


cdef bint scatter_plainly(const Access* access, const Scatter* work, Workers workers) except -1:
    """In the reducers' own states."""
    cdef Fold fold
    cdef Method method
    prepare_fold(&fold, access, work, work.fresh_cells != 0, INT64_MAX)
    choose_lanes(&method, &fold, workers.count)
    # Lanes and fresh cells can be thrown away, so they check the indices as they go.
    cdef bint disposable = method.lanes or work.fresh_cells
    cdef bint planned = access.grouping.offsets != NULL
    cdef bint checks = not (work.trusted or disposable or planned)
    if not (work.trusted or checks or check_access(access, False, workers)):
        return False
    if method.lanes:
        return scatter_by_lanes(access, work, &method, workers)
    if work.fresh_cells:
        clear_fresh_cells(work)
    if method.division == BY_SEGMENTS:
        scatter_by_segments(&fold, None, workers)
        return True
    return scatter_in_order(&fold, &method, checks, workers)


cdef bint scatter_in_order(
    const Fold* fold, Method* method, bint checks, Workers workers
) except -1:
    """After a check, an invalid index is another thread's doing, and too late to raise."""
    cdef Portion whole
    cdef bint valid
    take_whole(&whole, fold)
    choose_division(method, fold, workers.count, workers.own)
    if checks and (method.division != BY_BUCKETS or fold.access.source.operand.data != NULL):
        if not check_access(fold.access, True, workers):
            return False
        checks = False
    if method.division == BY_SLICES and method.threads == 1 and method.crowd_count == 0:
        if product(fold.access.shape, fold.access.ndim) <= BRIEF:
            return fold_portion(fold, &whole, workers.own) or not fold.own_cells
        with nogil:
            valid = fold_portion(fold, &whole, workers.own)
        return valid or not fold.own_cells
    cdef Divider divider = new_divider(fold, method)
    cdef int64_t size = divider.set_up(fold.updates, workers)
    cdef Scratch scratch = borrow_scratch(size) if size else None
    if size:
        divider.take_scratch(bytes_of(scratch, scratch.data))
    take_whole(&whole, &divider.fold)  # which may have more slices
    divider.checks = checks
    with nogil:
        divider.apply(whole, workers)
    if size:
        return_scratch(scratch)
    return not (divider.failed and (divider.checks or fold.own_cells))


cdef Divider new_divider(const Fold* fold, const Method* method):
    cdef Divider divider = new_buckets() if method.division == BY_BUCKETS else divider_for(method)
    divider.fold, divider.method = fold[0], method[0]
    return divider


cdef object bytes_of(Scratch scratch, const char* start):
    """The rest of the scratch, as an ndarray."""
    return np.asarray(scratch.memory)[start - <char*> &scratch.memory[0]:]


cdef void clear_states(
    const Scatter* work, char** cells, int64_t first, int64_t last
) noexcept nogil:
    cdef int r
    for r in range(work.reduction_count):
        loops_of(work.reductions[r].reducer).reset(
            cells[r] + first * state_size(work, r), NULL, last - first
        )


cdef int clear_fresh_cells(const Scatter* work) except -1:
    cdef int r
    for r in range(work.reduction_count):
        reset_states(work.reductions[r].reducer, work.reductions[r].cells, work.fresh_cells, NULL)
    return 0


@cython.final
cdef class LaneScatter(Lanes):
    """For tables that are small beside the number of updates.

    The target is untouched until every index has passed. Fresh cells serve as lane 0 themselves.
    """

    cdef const Scatter* work
    cdef Divider divider  # of each lane, if there are more threads than lanes
    cdef Outline outline
    cdef int64_t cells, divider_bytes
    cdef int64_t offsets[<int> MAX_REDUCTIONS + 1]  # of each reduction's states within a table

    cdef int64_t table_bytes(self, int64_t lane) noexcept nogil:
        cdef bint is_private = lane or not self.work.fresh_cells
        cdef int64_t size = self.offsets[self.work.reduction_count] * is_private
        return size + self.divider_bytes * (lane == self.count - 1)

    cdef char* states(self, int64_t lane, int reduction) noexcept nogil:
        if lane == 0 and self.work.fresh_cells:
            return self.work.reductions[reduction].cells
        return <char*> self.table(lane) + self.offsets[reduction]

    cdef Portion portion(self, int64_t lane) noexcept nogil:
        cdef int64_t updates = self.divider.fold.updates
        cdef Portion portion
        cdef int r
        take_whole(&portion, &self.divider.fold)
        portion.first = part_start(updates, self.count, lane)
        portion.last = part_start(updates, self.count, lane + 1)
        for r in range(self.work.reduction_count):
            portion.cells[r] = self.states(lane, r)
        return portion

    cdef bint fold(self, Part lane, Workspace space) noexcept nogil:
        cdef Portion portion = self.portion(lane.number)
        clear_states(self.work, portion.cells, 0, self.cells)  # into this core's cache
        return self.divider.apply_part(0, portion, space)

    cdef bint fold_divided(self, Workers workers) noexcept nogil:
        """`fold_all`, with several threads for each lane."""
        cdef int64_t lane
        workers.split(<Task> LaneScatter.clear, self, self.cells, workers.parts_for(self.cells))
        if self.divider.parts:
            workers.each(<Task> LaneScatter.fold_part, self, self.count * self.divider.parts)
        else:
            for lane in range(self.count):
                self.divider.apply(self.portion(lane), workers)
        return not (self.failed or self.divider.failed)

    cdef void clear(self, Part cells, Workspace space) noexcept nogil:
        cdef Portion portion
        cdef int64_t lane
        for lane in range(self.count):
            portion = self.portion(lane)
            clear_states(self.work, portion.cells, cells.first, cells.last)

    cdef void fold_part(self, Part task, Workspace space) noexcept nogil:
        cdef int64_t parts = self.divider.parts
        if not self.divider.apply_part(
            task.number % parts, self.portion(task.number // parts), space
        ):
            self.failed = True

    cdef void merge(self, int64_t lane, Part cells) noexcept nogil:
        cdef int64_t count = cells.last - cells.first, start
        cdef const FoldLoops* loops
        cdef int r
        for r in range(self.work.reduction_count):
            loops = loops_of(self.work.reductions[r].reducer)
            start = cells.first * state_size(self.work, r)
            if loops.merge != NULL:
                loops.merge(self.states(0, r) + start, self.states(lane, r) + start, count)
            else:
                loops.merge_named(
                    self.states(0, r) + start, 1, self.states(lane, r) + start, count,
                    self.work.spill,
                )

    cdef void finish(self, Part cells, Workspace space) noexcept nogil:
        """Merge lane 0 into the target, one run of its last axis at a time."""
        cdef const Outline* outline = &self.outline
        cdef int64_t row = outline.shape[outline.ndim - 1], count, offset, size
        cdef int r
        while cells.first < cells.last and not self.work.fresh_cells:
            count = min(cells.last - cells.first, row - cells.first % row)
            offset = offset_of(cells.first, outline.ndim, outline.shape, outline.strides)
            for r in range(self.work.reduction_count):
                size = state_size(self.work, r)
                loops_of(self.work.reductions[r].reducer).merge_named(
                    self.work.reductions[r].cells + offset * size,
                    outline.strides[outline.ndim - 1], self.states(0, r) + cells.first * size,
                    count, self.work.spill,
                )
            cells.first += count


cdef bint scatter_by_lanes(
    const Access* access, const Scatter* work, Method* method, Workers workers
) except -1:
    cdef LaneScatter lanes = LaneScatter.__new__(LaneScatter)
    cdef Access dense = access[0]
    cdef Fold fold
    make_dense(&dense, &lanes.outline)
    prepare_fold(&fold, &dense, work, True, INT64_MAX)
    choose_division(method, &fold, workers.count, workers.own)
    cdef Divider divider = new_divider(&fold, method)
    lanes.work, lanes.divider = work, divider
    lanes.cells = product(lanes.outline.shape, lanes.outline.ndim)
    for r in range(work.reduction_count):
        lanes.offsets[r + 1] = lanes.offsets[r] + CACHE_LINE * (
            divide_up(lanes.cells * state_size(work, r), CACHE_LINE) + 1
        )
    # Only one buffer is kept between calls, so the divider's scratch follows the last table.
    lanes.divider_bytes = divider.set_up(divide_up(fold.updates, method.lanes), workers)
    lanes.allocate(method.lanes)
    cdef int64_t last = method.lanes - 1
    if lanes.divider_bytes:
        divider.take_scratch(bytes_of(
            lanes.scratch, <char*> lanes.table(last) + lanes.table_bytes(last) - lanes.divider_bytes
        ))
    cdef bint valid
    with nogil:
        if divider.parts == 1:
            valid = lanes.fold_all(workers, fold.updates)
        else:
            valid = lanes.fold_divided(workers)
        if valid:
            lanes.merge_all(workers, lanes.cells)
    lanes.release()
    return valid
