"""A scatter from start to end: choose a method, check what must be checked first, and run it."""

cimport cython
from libc.stdint cimport INT64_MAX, int64_t
from libcpp.algorithm cimport lower_bound

from ctensor._core.abi cimport BOOL, MAX_REDUCTIONS, Access, Scatter, item_size, offset_of, product
from ctensor._cpu.common.blocks cimport elements_per_update, read_integers
from ctensor._cpu.common.check cimport check_access
from ctensor._cpu.common.lanes cimport Lanes
from ctensor._cpu.common.load cimport Span, convert_items, moves_within_updates, operand_items
from ctensor._cpu.common.loop cimport BLOCK, CACHE_LINE
from ctensor._cpu.common.scratch cimport Scratch, borrow_scratch, return_scratch
from ctensor._cpu.common.segments cimport Piece, Segments
from ctensor._cpu.common.workers cimport Part, Task, Workers, Workspace, divide_up, part_start
from ctensor._cpu.scatter.buckets cimport new_buckets
from ctensor._cpu.scatter.census cimport Census, find_busy_bins
from ctensor._cpu.scatter.choose cimport (
    BY_BUCKETS, BY_SEGMENTS, BY_SLICES, Method, choose_division, choose_lanes, workers_for_scatter,
)
from ctensor._cpu.scatter.divide cimport Divider, divider_for
from ctensor._cpu.scatter.fold cimport (
    Fold, Portion, fold_portion, prepare_fold, state_size, take_whole,
)
from ctensor._cpu.scatter.loops cimport FoldLoops, loops_of
from ctensor._cpu.scatter.tables cimport reset_states
from ctensor._cpu.scatter.tally cimport scatter_by_tally, suits_tally
from ctensor._cpu.scatter.wide cimport (
    Outline, WideSums, cell_count, make_dense, may_drift, wide_sums,
)

import numpy as np

cdef enum:
    BRIEF = 1 << 13  # elements that take too little time to be worth releasing the GIL
    PIECES_PER_WORKER = 8
    FEWEST_SORTED_BYTES = 1 << 20
    MOST_SORTED_BYTES = 16 << 20

# When float64 sums for the whole table cost less than finding the busy places. Changing one of
# these changes the bits of `reproducible` results.
cdef enum:
    UPDATES_PER_CELL = 80
    SHORT_UPDATES_PER_CELL = 16  # for updates of fewer than SHORT_ROW elements
    SHORT_ROW = 4
    # Once some place is known to be busy, and the updates are not rows of LONG_ROW elements.
    CELLS_PER_ELEMENT = 2
    LONG_ROW = 16


cdef bint run_scatter(const Access* access, const Scatter* work) except -1:
    """`Backend.scatter`."""
    if suits_tally(access, work):
        scatter_by_tally(access, work)
        return True
    cdef Workers workers = workers_for_scatter(product(access.shape, access.ndim))
    if may_drift(access, work):
        return scatter_accurately(access, work, workers)
    return scatter_plainly(access, work, workers)


cdef bint scatter_accurately(const Access* access, const Scatter* work, Workers workers) except -1:
    """Sums at least the busy places in float64. Which others it does follows sizes and data alone.

    Under `in_order`, it does not even follow how the elements are grouped into updates.
    """
    cdef int64_t elements = product(access.shape, access.ndim), cells = cell_count(access)
    cdef int64_t[::1] busy_bins = None
    if access.grouping.offsets != NULL and access.indices[0].size <= CELLS_PER_ELEMENT * elements:
        busy_bins = find_busy_bins(&access.grouping, access.indices[0].size, workers)
        if busy_bins.shape[0] == 0:
            return scatter_plainly(access, work, workers)
    cdef bint is_short = elements_per_update(access) < SHORT_ROW and not work.in_order
    if elements // cells >= (SHORT_UPDATES_PER_CELL if is_short else UPDATES_PER_CELL):
        return scatter_widely(access, work, workers)

    if not (work.trusted or check_access(access, False, workers)):
        return False
    cdef Fold fold
    cdef Method method
    prepare_fold(&fold, access, work, False, INT64_MAX)
    choose_lanes(&method, &fold, workers.count)
    if method.division == BY_SEGMENTS and busy_bins is not None:
        return scatter_by_segments(&fold, wide_sums(access, work, busy_bins), workers)

    cdef Census census = Census.__new__(Census)
    cdef bint all_or_none = (
        (fold.slices.tile < LONG_ROW or fold.side_by_side) and not work.in_order
        and cells <= CELLS_PER_ELEMENT * elements
    )
    census.start(access, workers, all_or_none)
    if all_or_none and census.any_over:
        return scatter_widely(access, work, workers)
    census.narrow_down()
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
    wide.deliver(workers)
    return True


cdef bint scatter_apart(
    const Access* access, const Scatter* work, Census census, Workers workers
) except -1:
    """One scatter into float64 sums for the busy places, and one into the target for the rest."""
    census.separate()
    cdef WideSums wide = wide_sums(access, work, census.busy)
    cdef Access quiet = access[0]
    census.redirect(&wide.access, census.busy_index)
    census.redirect(&quiet, census.quiet_index)
    if census.failed or not scatter_plainly(&wide.access, &wide.work, workers):
        return False
    if not scatter_plainly(&quiet, work, workers):
        return False
    wide.deliver(workers)
    return True


cdef bint scatter_plainly(const Access* access, const Scatter* work, Workers workers) except -1:
    """In the reducers' own states."""
    cdef Fold fold
    cdef Method method
    prepare_fold(&fold, access, work, work.fresh_cells != 0, INT64_MAX)
    choose_lanes(&method, &fold, workers.count)
    # Lanes and fresh cells can be thrown away, so they check the indices as they go.
    cdef bint disposable = method.lanes or work.fresh_cells
    cdef bint planned = access.grouping.offsets != NULL
    if not work.trusted and not check_access(access, not (disposable or planned), workers):
        return False
    if method.lanes:
        return scatter_by_lanes(access, work, &method, workers)
    if work.fresh_cells:
        clear_fresh_cells(work)
    if method.division == BY_SEGMENTS:
        return scatter_by_segments(&fold, None, workers)
    # After the check, an invalid index is another thread's doing, and too late to raise.
    return scatter_in_order(&fold, &method, workers) or not disposable


cdef bint scatter_in_order(const Fold* fold, Method* method, Workers workers) except -1:
    """False if some index was invalid; the other updates are applied."""
    cdef Portion whole
    cdef bint valid
    take_whole(&whole, fold)
    choose_division(method, fold, workers.count, workers.own)
    if method.division == BY_SLICES and method.threads == 1 and method.crowd_count == 0:
        if product(fold.access.shape, fold.access.ndim) <= BRIEF:
            return fold_portion(fold, &whole, workers.own)
        with nogil:
            valid = fold_portion(fold, &whole, workers.own)
        return valid
    cdef Divider divider = new_divider(fold, method)
    cdef int64_t size = divider.set_up(fold.updates, workers)
    cdef Scratch scratch = borrow_scratch(size) if size else None
    if size:
        divider.take_scratch(bytes_of(scratch, scratch.data))
    take_whole(&whole, &divider.fold)  # which may have more slices
    with nogil:
        divider.apply(whole, workers)
    if size:
        return_scratch(scratch)
    return not divider.failed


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
cdef class PlannedScatter(Segments):
    """Visits a Plan's bins in order, each with all its updates. That needs no scratch or filter.

    The bins that `wide` lists go to its sums instead. Its slices are the columns after the others.
    """

    cdef const Fold* fold
    cdef WideSums wide
    cdef Fold wide_fold
    cdef const int64_t* busy_bins
    cdef int64_t busy_count
    cdef char* sorted_weights

    cdef void sort_weights(self, Part part, Workspace space) noexcept nogil:
        cdef const Access* access = self.fold.access
        cdef int dtype = access.weights.dtype
        cdef Span span = Span(0, part.last - part.first, &space.picks[0])
        read_integers(
            access.grouping.order, access.grouping.order_dtype, part.first, span.count, space.picks
        )
        convert_items(
            operand_items(access, &access.weights, span, &space.weight_offsets[0]), span.count,
            dtype, self.sorted_weights + part.first * item_size(dtype), 1,
        )

    cdef void visit(self, int64_t column, Piece piece, Workspace space) noexcept nogil:
        cdef bint is_wide = column >= self.fold.slices.count
        cdef const Fold* fold = <const Fold*> &self.wide_fold if is_wide else self.fold
        cdef int64_t start = piece.first, bin, k
        cdef Portion portion
        take_whole(&portion, fold)
        portion.by_plan, portion.sorted_weights = True, self.sorted_weights
        portion.first_slice = column - self.fold.slices.count * is_wide
        portion.last_slice = portion.first_slice + 1
        for k in range(self.busy_before(piece.first_group), self.busy_before(piece.last_group)):
            bin = self.busy_bins[k]
            portion.first, portion.last = start, self.offsets[bin]
            start = self.offsets[bin + 1]
            if is_wide:
                portion.first, portion.last = portion.last, start
                portion.cells[0] = fold.work.reductions[0].cells
                portion.cells[0] += k * self.wide.width * fold.cell_bytes
            fold_portion(fold, &portion, space)
        portion.first, portion.last = start, piece.last
        if not is_wide:
            fold_portion(fold, &portion, space)

    cdef inline int64_t busy_before(self, int64_t bin) noexcept nogil:
        return lower_bound(self.busy_bins, self.busy_bins + self.busy_count, bin) - self.busy_bins


cdef int64_t sorted_weight_bytes(const Access* access) noexcept:
    """0 unless it pays to put one weight for each update in the Plan's order first.

    It does if they outgrow a core's own cache, but fit the last while no rows push them out.
    """
    if (
        access.grouping.order == NULL or access.weights.data == NULL or access.where.data != NULL
        or access.weights.dtype == BOOL or moves_within_updates(access, &access.weights)
        or access.weights.strides[access.update_ndim - 1] == 0
    ):
        return 0
    cdef int64_t size = access.grouping.offsets[access.indices[0].size]
    size *= item_size(access.weights.dtype)
    return size if FEWEST_SORTED_BYTES <= size <= MOST_SORTED_BYTES else 0


cdef bint scatter_by_segments(const Fold* fold, WideSums wide, Workers workers) except -1:
    cdef PlannedScatter kernel = PlannedScatter.__new__(PlannedScatter)
    cdef const int64_t* offsets = fold.access.grouping.offsets
    cdef int64_t bins = fold.places.limit, pieces = 1
    if workers.count > 1:
        pieces = divide_up(PIECES_PER_WORKER * workers.count, fold.slices.count)
    kernel.fold = fold
    if wide is not None:
        kernel.wide, kernel.busy_bins, kernel.busy_count = wide, &wide.listed[0], len(wide.listed)
        wide.access.indices[0].size = bins
        wide.access.indices[0].stride = 0  # `visit` picks the row
        clear_fresh_cells(&wide.work)
        prepare_fold(&kernel.wide_fold, &wide.access, &wide.work, True, INT64_MAX)
    cdef int64_t size = sorted_weight_bytes(fold.access)
    cdef Scratch scratch = borrow_scratch(size) if size else None
    with nogil:
        if size:
            kernel.sorted_weights = scratch.data
            workers.chunks(<Task> PlannedScatter.sort_weights, kernel, offsets[bins], BLOCK)
        kernel.cut(offsets, bins, divide_up(offsets[bins] + bins, pieces), False)
        kernel.visit_all(workers, fold.slices.count + kernel.wide_fold.slices.count)
    if size:
        return_scratch(scratch)
    if wide is not None:
        wide.deliver(workers)
    return True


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
