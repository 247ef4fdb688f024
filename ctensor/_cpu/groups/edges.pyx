"""Kernels that read a row of a table for each edge of a graph. They wait on memory, so they request
rows well ahead.
"""

cimport cython
from libc.stdint cimport int32_t, int64_t, uint64_t
from libc.string cimport memset

from ctensor._core.abi cimport COMPLEX64, COMPLEX128, FLOAT32, FLOAT64, UINT64, View
from ctensor._core.storage cimport Strided
from ctensor._cpu.common.loop cimport BLOCK, Complex64, Complex128, prefetch_far_row, prefetch_row
from ctensor._cpu.common.segments cimport Piece, Segments
from ctensor._cpu.common.workers cimport Part, Task, Workers, Workspace, divide_up, workers_for
from ctensor._cpu.groups.indices cimport Indices, index_at

import numpy as np

cdef enum:
    TASK_ELEMENTS = 1 << 18
    ROWS_AHEAD = 16  # a row is requested into the second-level cache, and later into the first
    NEAR_ROWS_AHEAD = 4
    REQUESTED_BYTES = 512  # of a row; the processor follows a longer one by itself
    BAND = 1024            # columns whose extremes are held at once

ctypedef fused real_t:
    float
    double

ctypedef fused value_t:
    float
    double
    uint64_t
    Complex64
    Complex128


@cython.final
cdef class Table:
    """Rows of any dtype, and the index that names one for each edge."""

    cdef View rows
    cdef Indices index
    cdef int64_t turn  # what a negative index gains

    def __cinit__(self, Strided rows not None, Strided index not None):
        self.rows = rows.layout
        if index.layout.dtype == UINT64:
            self.index = Indices(np.asarray(index).view(np.int64))
        else:
            self.index, self.turn = Indices(index), self.rows.shape[0]

    cdef bint find_rows(self, int64_t first, int64_t[::1] starts) noexcept nogil:
        """Where the rows of the edges from `first` start. False if an index is bad."""
        cdef int64_t count = self.rows.shape[0], stride = self.rows.strides[0], turn = self.turn
        cdef int64_t row, k
        self.index.read(first, starts)
        for k in range(starts.shape[0]):
            row = starts[k] + (turn if starts[k] < 0 else 0)
            if <uint64_t> row >= <uint64_t> count:
                return False
            starts[k] = row * stride
        return True


@cython.final
cdef class Dots:
    cdef Table a, b
    cdef View result
    cdef bint failed


@cython.final
cdef class Winners(Segments):
    """A piece that starts inside a group keeps those winners apart, to be merged in order."""

    cdef Indices rows
    cdef bint is_single  # which table is set
    cdef const float[:, ::1] single_table
    cdef const double[:, ::1] double_table
    cdef int sign  # -1 turns a minimum into a maximum
    cdef int32_t[:, ::1] winners, latecomers  # a row for each group, and for each piece

    cdef void visit(self, int64_t column, Piece piece, Workspace space) noexcept nogil:
        widest_visit(self, piece, space)


ctypedef void (*DotsTask)(Dots, Part, Workspace) noexcept nogil
ctypedef void (*Visitor)(Winners, Piece, Workspace) noexcept nogil


cdef extern from "ctensor/host/edges.h" namespace "ct" nogil:
    void store_dots(...)
    bint overtakes(...)
    void challenge(...)


cdef extern from "ctensor/host/loop.h" nogil:
    DotsTask widest_dots "CT_WIDEST"(DotsTask function)
    Visitor widest_visitor "CT_WIDEST"(Visitor function)


cdef inline void multiply_rows(
    Dots kernel, int64_t[::1] left, int64_t[::1] right, int64_t first, int64_t count,
    value_t* result,
) noexcept nogil:
    """The starts of the rows may go on past `count`, to be requested ahead."""
    cdef const value_t* a = <const value_t*> kernel.a.rows.data
    cdef const value_t* b = <const value_t*> kernel.b.rows.data
    cdef int64_t heads = kernel.a.rows.shape[1], width = kernel.a.rows.shape[2], k
    cdef int64_t a_step = kernel.a.rows.strides[1], b_step = kernel.b.rows.strides[1]
    cdef int64_t size = min(heads * width * <int64_t> sizeof(value_t), REQUESTED_BYTES)
    result += first * heads
    for k in range(count):
        if k + ROWS_AHEAD < left.shape[0]:
            prefetch_far_row(<const char*> a, left[k + ROWS_AHEAD], sizeof(value_t), size)
            prefetch_far_row(<const char*> b, right[k + ROWS_AHEAD], sizeof(value_t), size)
            prefetch_row(<const char*> a, left[k + NEAR_ROWS_AHEAD], sizeof(value_t), size)
            prefetch_row(<const char*> b, right[k + NEAR_ROWS_AHEAD], sizeof(value_t), size)
        store_dots(result + k * heads, a + left[k], a_step, b + right[k], b_step, heads, width)


cdef void multiply_part(Dots kernel, Part edges, Workspace space) noexcept nogil:
    cdef int64_t[::1] left, right
    cdef int64_t first = edges.first, count, known
    cdef int dtype = kernel.result.dtype
    cdef char* result = kernel.result.data
    while first < edges.last:
        count, known = min(edges.last - first, BLOCK - ROWS_AHEAD), min(edges.last - first, BLOCK)
        left, right = space.places[:known], space.picks[:known]
        if not (kernel.a.find_rows(first, left) and kernel.b.find_rows(first, right)):
            kernel.failed = True
            return
        if dtype == FLOAT32:
            multiply_rows(kernel, left, right, first, count, <float*> result)
        elif dtype == FLOAT64:
            multiply_rows(kernel, left, right, first, count, <double*> result)
        elif dtype == COMPLEX64:
            multiply_rows(kernel, left, right, first, count, <Complex64*> result)
        elif dtype == COMPLEX128:
            multiply_rows(kernel, left, right, first, count, <Complex128*> result)
        else:
            multiply_rows(kernel, left, right, first, count, <uint64_t*> result)
        first += count


def dot_rows(a, i, b, j, Strided result not None):
    """`result[k, h] = a[i[k], h] . b[j[k], h]`. False if an index is bad.

    The tensors are private and not empty. The tables have three axes, the last one dense, and the
    dense result's dtype, which has at least 32 bits, or 64 for integers. The indices are dense
    vectors of int32, int64 or uint64.
    """
    cdef Dots kernel = Dots()
    kernel.a, kernel.b, kernel.result = Table(a, i), Table(b, j), result.layout
    cdef int64_t edges = result.layout.shape[0]
    cdef int64_t row = min(kernel.a.rows.shape[1] * kernel.a.rows.shape[2], TASK_ELEMENTS)
    cdef Workers workers = workers_for(edges * row)
    cdef int64_t length = min(TASK_ELEMENTS // row, divide_up(edges, workers.parts_for(edges)))
    with nogil:
        workers.chunks(<Task> widest_dots(multiply_part), kernel, edges, length)
    return not kernel.failed


cdef inline void find_winners(
    Winners kernel, const real_t[:, ::1] table, int64_t first, int64_t last, int32_t* winners,
    Workspace space,
) noexcept nogil:
    """Among the members from `first` up to `last`, which are at least one."""
    cdef real_t* best = <real_t*> &space.stage[0]
    cdef real_t sign = kernel.sign
    cdef int64_t end = kernel.offsets[kernel.groups], length = table.shape[0]
    cdef int64_t left = 0, count, size, member, row, k
    while left < table.shape[1]:
        count = min(table.shape[1] - left, BAND)
        size = min(count * <int64_t> sizeof(real_t), REQUESTED_BYTES)
        for member in range(first, last):
            row = index_at(kernel.rows, min(member + ROWS_AHEAD, end - 1))
            prefetch_row(<const char*> &table[0, left], row, table.strides[0], size)
            row = index_at(kernel.rows, member)
            row += length if row < 0 else 0
            if member > first:
                challenge(best, winners + left, &table[row, left], sign, <int32_t> row, count)
            else:
                for k in range(count):
                    best[k], winners[left + k] = sign * table[row, left + k], row
        left += BAND


cdef void visit_piece(Winners kernel, Piece piece, Workspace space) noexcept nogil:
    cdef int64_t group, first, last
    cdef int32_t* winners
    for group in range(piece.first_group, piece.last_group):
        first, last = kernel.offsets[group], min(kernel.offsets[group + 1], piece.last)
        winners = &kernel.winners[group, 0]
        if first < piece.first:
            first, winners = piece.first, &kernel.latecomers[piece.number, 0]
        if first == last:
            memset(winners, 0, kernel.winners.shape[1] * sizeof(int32_t))
        elif kernel.is_single:
            find_winners(kernel, kernel.single_table, first, last, winners, space)
        else:
            find_winners(kernel, kernel.double_table, first, last, winners, space)


cdef Visitor widest_visit = widest_visitor(visit_piece)


cdef void merge_latecomers(Winners kernel, const real_t[:, ::1] table) noexcept nogil:
    cdef int64_t number, held, late, k
    cdef Piece piece
    for number in range(kernel.pieces):
        piece = kernel.piece(number)
        if piece.starts_inside:
            for k in range(table.shape[1]):
                held, late = kernel.winners[piece.first_group, k], kernel.latecomers[number, k]
                if overtakes(kernel.sign * table[late, k], kernel.sign * table[held, k]):
                    kernel.winners[piece.first_group, k] = late


def winning_rows(
    const int64_t[::1] offsets not None, rows, table, int32_t[:, ::1] winners not None, bint highest
):
    """For each group and column, the first row that holds the extreme; 0 for an empty group.

    It keeps 32-bit row numbers beside the values, and so vectorises where `argmax` does not.
    `table` is a dense float32 or float64 matrix with fewer than 2^31 rows, in which NaN beats every
    number. `rows` gives each sorted member a valid one, with negatives counting from the end.
    """
    cdef Winners kernel = Winners()
    cdef int64_t groups = winners.shape[0], members = offsets[groups]
    cdef Workers workers = workers_for(members * winners.shape[1])
    kernel.rows, kernel.winners, kernel.sign = Indices(rows), winners, 1 if highest else -1
    kernel.is_single = table.itemsize == 4
    if kernel.is_single:
        kernel.single_table = table
    else:
        kernel.double_table = table
    kernel.cut(&offsets[0], groups, (members + groups) // workers.parts_for(members) + 1, True)
    kernel.latecomers = np.empty((kernel.pieces, winners.shape[1]), np.int32)
    with nogil:
        kernel.visit_all(workers, 1)
        if kernel.is_single:
            merge_latecomers(kernel, kernel.single_table)
        else:
            merge_latecomers(kernel, kernel.double_table)
