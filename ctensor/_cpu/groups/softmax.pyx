"""The softmax within groups, by two methods.

`softmax_by_group` visits one group at a time, so that it reads and writes each value once.
`normalize` has the element-wise steps of a softmax whose peaks and totals come from two scatters,
which is twice as fast for single values, since nothing has to be sorted.
"""

cimport cython
from libc.math cimport INFINITY
from libc.stdint cimport int64_t
from libc.string cimport memcpy

from ctensor._cpu.common.loop cimport BLOCK, prefetch
from ctensor._cpu.common.segments cimport Piece, Segments
from ctensor._cpu.common.workers cimport Part, Task, Workers, Workspace, divide_up, workers_for
from ctensor._cpu.groups.indices cimport Indices, index_at

import numpy as np

cdef enum:
    PIECE = 1024  # affects the bits; so many rows of eight doubles must fit in a Workspace's stage
    BAND = 128    # columns of a task, so that a few wide rows still occupy every thread
    ROWS_AHEAD = 24
    TASK_ROWS = 16 * BLOCK

# A group longer than a piece takes three passes. A shorter one is finished in the first.
cdef enum Phase:
    FIND   # the peak and the total of each of its pieces
    MERGE  # those, in order, by its first piece
    WRITE

ctypedef fused real_t:
    float
    double

cdef struct Partial:
    double peak
    double total

# The members `first` to `last` of a group, in at most eight columns. In the stage, copies of its
# last column pad each row to a power of two.
cdef struct Tile:
    int64_t first, last
    int64_t outer, column
    int columns


cdef extern from "ctensor/host/edges.h" namespace "ct" nogil:
    enum:
        PACK
    void pad_scores(...)
    void find_peaks(...)
    void exponentiate(...)
    void divide_by_totals(...)
    T exp_nonpositive[T](T x)


cdef extern from "ctensor/host/logarithm.h" namespace "ct" nogil:
    double log_of_total(double x)


@cython.final
cdef class GroupSoftmax(Segments):
    cdef Indices order
    cdef bint is_single  # which pair of views is set
    cdef const float[:, :, ::1] single_values
    cdef float[:, :, ::1] single_result
    cdef const double[:, :, ::1] double_values
    cdef double[:, :, ::1] double_result
    cdef int64_t inner, bands
    cdef bint log, has_long_group
    cdef Phase phase
    # (outer, 2 * pieces, inner, 2): each piece has the Partials of a group that began before it,
    # and then those of a group that begins in it and goes on.
    cdef double[:, :, :, ::1] partials

    cdef void visit(self, int64_t column, Piece piece, Workspace space) noexcept nogil:
        if self.phase == FIND or piece.starts_inside or piece.ends_inside:
            widest_visit(self, column, piece, space)

    cdef inline Partial* partials_at(
        self, int64_t outer, int64_t piece, bint begins_here
    ) noexcept nogil:
        return <Partial*> &self.partials[outer, 2 * piece + begins_here, 0, 0]


@cython.final
cdef class Normalization:
    cdef Indices labels
    cdef bint is_single
    cdef const float[:, :, ::1] single_values, single_peaks
    cdef float[:, :, ::1] single_result
    cdef const double[:, :, ::1] double_values, double_peaks, totals
    cdef double[:, :, ::1] double_result
    cdef int64_t edges


@cython.final
cdef class Logarithms:
    cdef double[::1] totals


ctypedef void (*Visitor)(GroupSoftmax, int64_t, Piece, Workspace) noexcept nogil
ctypedef void (*NormalizationTask)(Normalization, Part, Workspace) noexcept nogil
ctypedef void (*LogarithmTask)(Logarithms, Part, Workspace) noexcept nogil


cdef extern from "ctensor/host/loop.h" nogil:
    Visitor widest_visitor "CT_WIDEST"(Visitor function)
    NormalizationTask widest_normalization "CT_WIDEST"(NormalizationTask function)
    LogarithmTask widest_logarithms "CT_WIDEST"(LogarithmTask function)


cdef inline int padded(int columns) noexcept nogil:
    return 8 if columns > 4 else 4 if columns > 2 else columns


cdef inline void move_rows(
    GroupSoftmax kernel, const real_t* values, real_t* result, Tile tile, real_t* stage,
    bint inward, int columns,
) noexcept nogil:
    cdef int64_t inner = kernel.inner, last = kernel.offsets[kernel.groups] - 1, member, row, ahead
    cdef int k
    for member in range(tile.first, tile.last):
        row = index_at(kernel.order, member) * inner
        if inward:
            ahead = index_at(kernel.order, min(member + ROWS_AHEAD, last)) * inner
            prefetch(values + ahead + columns - 1)
            prefetch(result + ahead + columns - 1)
            if columns > 1:
                prefetch(values + ahead)
                prefetch(result + ahead)
            memcpy(stage, values + row, columns * sizeof(real_t))
            for k in range(columns, padded(columns)):
                stage[k] = values[row + columns - 1]
        else:
            memcpy(result + row, stage, columns * sizeof(real_t))
        stage += padded(columns)


cdef inline void move_tile(
    GroupSoftmax kernel, const real_t* values, real_t* result, Tile tile, real_t* stage, bint inward
) noexcept nogil:
    """Values into the stage, or the stage into the result. Each width gets its own loop."""
    if tile.columns == 8:
        move_rows(kernel, values, result, tile, stage, inward, 8)
    elif tile.columns == 7:
        move_rows(kernel, values, result, tile, stage, inward, 7)
    elif tile.columns == 6:
        move_rows(kernel, values, result, tile, stage, inward, 6)
    elif tile.columns == 5:
        move_rows(kernel, values, result, tile, stage, inward, 5)
    elif tile.columns == 4:
        move_rows(kernel, values, result, tile, stage, inward, 4)
    elif tile.columns == 3:
        move_rows(kernel, values, result, tile, stage, inward, 3)
    elif tile.columns == 2:
        move_rows(kernel, values, result, tile, stage, inward, 2)
    else:
        move_rows(kernel, values, result, tile, stage, inward, 1)


cdef inline void run_tile(
    GroupSoftmax kernel, const real_t[:, :, ::1] all_values, real_t[:, :, ::1] all_results,
    Tile tile, Partial* partials, Workspace space,
) noexcept nogil:
    """`partials` is NULL for a whole group; otherwise FIND fills it, and WRITE reads it."""
    cdef const real_t* values = &all_values[tile.outer, 0, tile.column]
    cdef real_t* result = &all_results[tile.outer, 0, tile.column]
    cdef real_t* stage = <real_t*> &space.stage[0]
    cdef int width = padded(tile.columns), k
    cdef int64_t count = (tile.last - tile.first) * width, member, row
    cdef real_t peaks[PACK]
    cdef real_t shifts[PACK]
    cdef double totals[PACK]
    move_tile(kernel, values, result, tile, stage, True)
    if width < PACK:
        pad_scores(stage + count)
    if kernel.phase == FIND:
        find_peaks(stage, count, width, peaks)
    else:
        for k in range(PACK):
            peaks[k] = <real_t> partials[tile.column + min(k % width, tile.columns - 1)].peak
    if kernel.phase == FIND or not kernel.log:
        exponentiate(stage, count, width, peaks, totals)
    if kernel.phase == WRITE:
        for k in range(PACK):
            totals[k] = partials[tile.column + min(k % width, tile.columns - 1)].total
    elif partials != NULL:
        for k in range(tile.columns):
            partials[tile.column + k] = Partial(peaks[k], totals[k])
        return
    if not kernel.log:
        divide_by_totals(stage, count, totals)
        move_tile(kernel, values, result, tile, stage, False)
        return
    for k in range(tile.columns):
        shifts[k] = 0 if totals[k] == 0 else <real_t> log_of_total(totals[k])
    for member in range(tile.first, tile.last):
        row = index_at(kernel.order, member) * kernel.inner
        for k in range(tile.columns):
            result[row + k] = values[row + k] - peaks[k] - shifts[k]


cdef inline void merge(Partial* into, Partial later) noexcept nogil:
    if later.peak > into.peak:
        into.total = into.total * exp_nonpositive(into.peak - later.peak) + later.total
        into.peak = later.peak
    else:
        into.total += later.total * exp_nonpositive(later.peak - into.peak)


cdef void visit_piece(
    GroupSoftmax kernel, int64_t band, Piece piece, Workspace space
) noexcept nogil:
    cdef int64_t left = band % kernel.bands * BAND, right = min(left + BAND, kernel.inner)
    cdef int64_t outer = band // kernel.bands, group, start, end, later, k
    cdef Partial* partials
    cdef Tile tile
    for group in range(piece.first_group, piece.last_group):
        start, end = kernel.offsets[group], kernel.offsets[group + 1]
        tile = Tile(max(start, piece.first), min(end, piece.last), outer, left, PACK)
        if end - start <= PIECE:
            if kernel.phase != FIND or start == end:
                continue
            partials = NULL
        elif kernel.phase == FIND:
            kernel.has_long_group = True
            partials = kernel.partials_at(outer, piece.number, start == tile.first)
        else:
            partials = kernel.partials_at(outer, piece.number - (tile.first - start) // PIECE, True)
        if kernel.phase == MERGE:
            for later in range(1, divide_up(end - start, PIECE) if start == tile.first else 0):
                for k in range(left, right):
                    merge(partials + k, kernel.partials_at(outer, piece.number + later, False)[k])
            continue
        while tile.column < right:
            tile.columns = min(right - tile.column, PACK)
            if kernel.is_single:
                run_tile(kernel, kernel.single_values, kernel.single_result, tile, partials, space)
            else:
                run_tile(kernel, kernel.double_values, kernel.double_result, tile, partials, space)
            tile.column += tile.columns


cdef Visitor widest_visit = widest_visitor(visit_piece)


def softmax_by_group(const int64_t[::1] offsets not None, order, values, result, bint log):
    """`offsets` and `order` are a Plan's. The members that it dropped are not written.

    The float32 or float64 values, and the result, which may be the same, are dense, not empty, and
    (outer, edges, inner).
    """
    cdef GroupSoftmax kernel = GroupSoftmax()
    cdef int64_t outer, edges
    outer, edges, kernel.inner = values.shape
    kernel.order, kernel.log, kernel.is_single = Indices(order), log, values.itemsize == 4
    if kernel.is_single:
        kernel.single_values, kernel.single_result = values, result
    else:
        kernel.double_values, kernel.double_result = values, result
    kernel.bands, kernel.phase = divide_up(kernel.inner, BAND), FIND
    kernel.cut(&offsets[0], offsets.shape[0] - 1, PIECE, True)
    if edges > PIECE:
        kernel.partials = np.empty((outer, 2 * kernel.pieces, kernel.inner, 2))
    cdef Workers workers = workers_for(4 * outer * edges * kernel.inner)
    with nogil:
        kernel.visit_all(workers, outer * kernel.bands)
        if kernel.has_long_group:
            kernel.phase = MERGE
            kernel.visit_all(workers, outer * kernel.bands)
            kernel.phase = WRITE
            kernel.visit_all(workers, outer * kernel.bands)


cdef inline void normalize_rows(
    const int64_t[::1] labels, const real_t* values, const real_t* peaks, const double* totals,
    real_t* result, int64_t inner,
) noexcept nogil:
    cdef real_t dropped = -INFINITY
    cdef int64_t row, cell, k
    if totals == NULL:
        for row in range(labels.shape[0]):
            for k in range(row * inner, (row + 1) * inner):
                cell = (labels[row] - row) * inner + k
                result[k] = dropped if labels[row] < 0 else values[k] - peaks[cell]
        for k in range(labels.shape[0] * inner):
            result[k] = exp_nonpositive(result[k])
        return
    for row in range(labels.shape[0]):
        for k in range(row * inner, (row + 1) * inner):
            cell = (labels[row] - row) * inner + k
            if labels[row] < 0:
                result[k] = 0 if peaks == NULL else dropped
            elif peaks == NULL:
                result[k] = <real_t> (values[k] / totals[cell])
            else:
                result[k] = values[k] - peaks[cell] - <real_t> totals[cell]


cdef inline void normalize_as(
    Normalization kernel, const real_t[:, :, ::1] values, const real_t[:, :, ::1] all_peaks,
    real_t[:, :, ::1] result, Part rows, Workspace space,
) noexcept nogil:
    cdef int64_t[::1] labels
    cdef int64_t inner = values.shape[2], outer, edge
    cdef const real_t* peaks = NULL
    cdef const double* totals = NULL
    cdef real_t* out
    while rows.first < rows.last:
        outer, edge = rows.first // kernel.edges, rows.first % kernel.edges
        labels = space.places[:min(rows.last - rows.first, kernel.edges - edge, <int64_t> BLOCK)]
        kernel.labels.read(edge, labels)
        if all_peaks is not None:
            peaks = &all_peaks[outer, 0, 0]
        if kernel.totals is not None:
            totals = &kernel.totals[outer, 0, 0]
        out = &result[outer, edge, 0]
        if inner == 1:  # the same call, with a constant that removes its inner loops
            normalize_rows(labels, &values[outer, edge, 0], peaks, totals, out, 1)
        else:
            normalize_rows(labels, &values[outer, edge, 0], peaks, totals, out, inner)
        rows.first += labels.shape[0]


cdef void normalize_part(Normalization kernel, Part rows, Workspace space) noexcept nogil:
    if kernel.is_single:
        normalize_as(
            kernel, kernel.single_values, kernel.single_peaks, kernel.single_result, rows, space
        )
    else:
        normalize_as(
            kernel, kernel.double_values, kernel.double_peaks, kernel.double_result, rows, space
        )


def normalize(labels, values, peaks, totals, result):
    """`exp(value - peak)`, `value / total` or, with both tables, `value - peak - total`.

    The tensors are private, dense and not empty. The float32 or float64 values, and the result,
    which may be the same, are (outer, edges, inner); the tables are (outer, bins, inner), and the
    totals are float64. A label is valid, or -1 for a member that gets 0, or with both tables -inf.
    """
    cdef Normalization kernel = Normalization()
    cdef int64_t outer, inner
    outer, kernel.edges, inner = values.shape
    kernel.labels, kernel.totals, kernel.is_single = Indices(labels), totals, values.itemsize == 4
    if kernel.is_single:
        kernel.single_values, kernel.single_peaks, kernel.single_result = values, peaks, result
    else:
        kernel.double_values, kernel.double_peaks, kernel.double_result = values, peaks, result
    cdef Workers workers = workers_for(outer * kernel.edges * inner)
    cdef Task task = <Task> widest_normalization(normalize_part)
    with nogil:
        workers.chunks(task, kernel, outer * kernel.edges, divide_up(TASK_ROWS, inner))


cdef void logarithm_part(Logarithms kernel, Part part, Workspace space) noexcept nogil:
    cdef double[::1] totals = kernel.totals
    cdef int64_t k
    for k in range(part.first, part.last):
        totals[k] = log_of_total(totals[k])


def take_logarithms(double[::1] totals not None):
    """In place, with the same bits on every machine. Each is 0, NaN, or positive and normal."""
    cdef Logarithms kernel = Logarithms()
    cdef Workers workers = workers_for(4 * totals.shape[0])
    kernel.totals = totals
    with nogil:
        workers.chunks(<Task> widest_logarithms(logarithm_part), kernel, totals.shape[0], TASK_ROWS)
