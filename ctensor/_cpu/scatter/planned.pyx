"""Visits a Plan's bins in order, each with all its updates. That needs no scratch or filter."""

cimport cython
from libc.stdint cimport INT64_MAX, int32_t, int64_t
from libcpp.algorithm cimport lower_bound

from ctensor._core.abi cimport BOOL, DROP, INT32, Access, Grouping, Scatter, item_size
from ctensor._core.storage cimport Strided
from ctensor._cpu.common.blocks cimport Slice, read_integers, slice_at
from ctensor._cpu.common.check cimport locate_updates
from ctensor._cpu.common.load cimport Span, convert_items, moves_within_updates, operand_items
from ctensor._cpu.common.loop cimport BLOCK
from ctensor._cpu.common.scratch cimport Scratch, borrow_scratch, return_scratch
from ctensor._cpu.common.segments cimport Piece, Segments
from ctensor._cpu.common.workers cimport Part, Task, Workers, Workspace, divide_up
from ctensor._cpu.scatter.census cimport MOST_ADDITIONS
from ctensor._cpu.scatter.choose cimport CACHED_BYTES, HOT_BIN, WIDE_ROW_BYTES
from ctensor._cpu.scatter.fold cimport (
    Fold, Portion, fold_portion, prepare_fold, state_size, take_whole,
)
from ctensor._cpu.scatter.tables cimport reset_states
from ctensor._cpu.scatter.wide cimport ADD_TO_TARGET, WideSums

import numpy as np

from ctensor._cpu.groups.sort import group, is_scattered

cdef enum:
    PIECES_PER_WORKER = 8
    FEWEST_SORTED_BYTES = 1 << 20
    MOST_SORTED_BYTES = 16 << 20
    RUNS_TOGETHER = 6  # which fill most of a block
    # When rows without a Plan are sorted. Changing one changes the bits of `reproducible` results.
    ROWS_PER_BIN = 3
    MOST_SORTED_ROWS = 1 << 23  # which take 128 MiB to sort


@cython.final
cdef class BusyRows:
    """Sums the busy bins of a float32 sum of dense rows.

    Wide rows add faster in float32. So each run of MOST_ADDITIONS updates in the Plan's order
    stands in for a bin, and only its sum is added in float64.
    """

    cdef WideSums wide
    cdef const int64_t* offsets  # of the Plan's own bins
    cdef int64_t[::1] run_offsets
    cdef Access access
    cdef Fold fold
    cdef float[:, ::1] runs      # each worker's sums of the current runs

    cdef int set_up(self, const Fold* fold, WideSums wide, Workers workers) except -1:
        self.wide, self.access, self.offsets = wide, wide.access, fold.access.grouping.offsets
        cdef int64_t runs = divide_up(self.offsets[fold.places.limit], MOST_ADDITIONS)
        self.run_offsets = np.arange(runs + 1, dtype=np.int64) * MOST_ADDITIONS
        self.access.grouping.offsets = &self.run_offsets[0]
        self.access.indices[0].size = runs
        self.access.indices[0].operand.data = NULL
        prepare_fold(&self.fold, &self.access, fold.work, True, INT64_MAX)
        # One more row keeps the workers off each other's cache lines.
        shape = workers.count, (RUNS_TOGETHER + 1) * wide.width * wide.parts
        self.runs = np.full(shape, -0.0, np.float32)
        return reset_states(
            wide.work.reductions[0].reducer, wide.sums.data, wide.work.fresh_cells, NULL
        )

    cdef int64_t count_before(self, int64_t bin) noexcept nogil:
        cdef const int64_t* bins = &self.wide.listed[0]
        return lower_bound(bins, bins + self.wide.listed.shape[0], bin) - bins

    cdef void sum(self, int64_t row, Portion portion, Workspace space) noexcept nogil:
        """One slice of the busy bin that has this row of the float64 sums."""
        cdef const int64_t* bounds = self.offsets + self.wide.listed[row]
        cdef Slice piece = slice_at(&self.access, &self.fold.slices, portion.first_slice)
        cdef int64_t parts = self.wide.parts, length = self.wide.width * parts, first, run, k
        cdef double* sums = <double*> self.wide.sums.data + row * length
        cdef float* runs = &self.runs[space.worker, 0]
        portion.last = bounds[0]
        while portion.last < bounds[1]:
            portion.first, first = portion.last, portion.last // MOST_ADDITIONS
            portion.last = min((first + RUNS_TOGETHER) * MOST_ADDITIONS, bounds[1])
            portion.cells[0] = <char*> (<size_t> runs - first * length * sizeof(float))
            fold_portion(&self.fold, &portion, space)
            for run in range(divide_up(portion.last, MOST_ADDITIONS) - first):
                for k in range(
                    piece.table_offset * parts, (piece.table_offset + piece.width) * parts
                ):
                    sums[k] += runs[run * length + k]
                    runs[run * length + k] = -0.0


@cython.final
cdef class PlannedScatter(Segments):
    """Its columns are the slices of the fold, and then those of the busy rows."""

    cdef const Fold* fold
    cdef BusyRows busy  # or None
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
        cdef bint is_busy = column >= self.fold.slices.count
        cdef int64_t first = 0, last = 0, row
        cdef Portion portion
        take_whole(&portion, <const Fold*> &self.busy.fold if is_busy else self.fold)
        portion.first, portion.by_plan = piece.first, True
        portion.first_slice = column - self.fold.slices.count * is_busy
        portion.last_slice = portion.first_slice + 1
        portion.sorted_weights = self.sorted_weights
        if self.busy is not None:
            first = self.busy.count_before(piece.first_group)
            last = self.busy.count_before(piece.last_group)
        for row in range(first, last):
            if is_busy:
                self.busy.sum(row, portion, space)
            else:  # the bins before it
                portion.last = self.offsets[self.busy.wide.listed[row]]
                fold_portion(self.fold, &portion, space)
                portion.first = self.offsets[self.busy.wide.listed[row] + 1]
        if not is_busy:
            portion.last = piece.last
            fold_portion(self.fold, &portion, space)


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


cdef object sort_rows(Access* planned, const Access* access, const Scatter* work):
    """Make `planned` a copy of `access` with a Plan, if that pays. Returns its arrays, or None.

    It pays for wide rows that are scattered over a table that no cache holds. Each row of the table
    is then fetched once, and a float32 sum needs no census.
    """
    cdef int64_t count = access.shape[0], bins = access.indices[0].size, row_bytes = 0
    if not (
        access.grouping.offsets == NULL and access.ndim == 2
        and access.update_ndim == access.index_count == access.stream.strides[1] == 1
        and access.table.strides[0] == 0
        and bins <= count // ROWS_PER_BIN and count <= MOST_SORTED_ROWS
        and access.shape[1] >= WIDE_ROW_BYTES // item_size(access.stream.dtype)
    ):
        return None
    for r in range(work.reduction_count):
        row_bytes += access.shape[1] * state_size(work, r)
    if bins <= CACHED_BYTES // row_bytes:
        return None
    cdef int32_t[::1] labels = np.empty(count, np.int32), order
    cdef int64_t[::1] offsets
    planned[0] = access[0]
    planned.stream.data, planned.stream.dtype = <char*> &labels[0], INT32
    if not (locate_updates(planned) and is_scattered(labels.base, row_bytes)):
        return None
    sample = labels.base[:: count // 1024 + 1]  # beside a hot bin, the Plan would go unused
    counts = np.unique(sample[sample >= 0], return_counts=True)[1]
    if counts.max(initial=0) > len(sample) // HOT_BIN:
        return None
    cdef Strided vector = Strided.__new__(Strided)
    vector.layout.data, vector.layout.dtype = <char*> &labels[0], INT32
    vector.layout.shape[0] = count
    order, offsets = np.empty(count, np.int32), np.empty(bins + 1, np.int64)
    if group(vector, offsets, order.base):
        return None
    planned.stream = access.stream
    planned.grouping = Grouping(&offsets[0], <char*> &order[0], INT32, NULL)
    planned.indices[0].operand.data, planned.indices[0].operand.dtype = <char*> &labels[0], INT32
    planned.indices[0].operand.strides[0], planned.indices[0].mode = 1, DROP
    return labels, order, offsets


cdef int scatter_by_segments(const Fold* fold, WideSums wide, Workers workers) except -1:
    """The bins that `wide` lists, unless it is None, go through its sums."""
    cdef PlannedScatter kernel = PlannedScatter.__new__(PlannedScatter)
    cdef const int64_t* offsets = fold.access.grouping.offsets
    cdef int64_t bins = fold.places.limit, pieces = 1, columns = fold.slices.count
    if workers.count > 1:
        pieces = divide_up(PIECES_PER_WORKER * workers.count, fold.slices.count)
    kernel.fold = fold
    if wide is not None:
        kernel.busy = BusyRows.__new__(BusyRows)
        kernel.busy.set_up(fold, wide, workers)
        columns += kernel.busy.fold.slices.count
    cdef int64_t size = sorted_weight_bytes(fold.access)
    cdef Scratch scratch = borrow_scratch(size) if size else None
    with nogil:
        if size:
            kernel.sorted_weights = scratch.data
            workers.chunks(<Task> PlannedScatter.sort_weights, kernel, offsets[bins], BLOCK)
        kernel.cut(offsets, bins, divide_up(offsets[bins] + bins, pieces), False)
        kernel.visit_all(workers, columns)
    if size:
        return_scratch(scratch)
    if wide is not None:
        wide.run(ADD_TO_TARGET, workers)
    return 0
