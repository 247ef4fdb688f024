"""Kernels that read a row of a table for each edge of a graph. They wait on memory, so they request
rows well ahead.
"""

cimport cython
from libc.stdint cimport INT32_MAX, int32_t, int64_t, uint32_t, uint64_t
from libc.string cimport memset

from ctensor._core.abi cimport INT32, View, item_size
from ctensor._core.storage cimport Strided
from ctensor._cpu.common.loop cimport prefetch_at, prefetch_row
from ctensor._cpu.common.partition cimport Partition
from ctensor._cpu.common.scratch cimport Scratch, borrow_scratch, return_scratch
from ctensor._cpu.common.segments cimport Piece, Segments
from ctensor._cpu.common.workers cimport Part, Task, Workers, Workspace, divide_up, workers_for
from ctensor._cpu.groups.indices cimport Indices, index_at

import numpy as np

from ctensor._cpu.groups.sort import is_scattered

cdef enum:
    TASK_ELEMENTS = 1 << 18
    ROWS_AHEAD = 16
    REQUESTED_BYTES = 512  # of a row; the processor follows a longer one by itself
    BAND = 1024            # columns whose extremes are held at once
    # When edges are sorted into tiles, and the bytes of each table in a tile.
    UNCACHED_BYTES = 16 << 20  # of the smaller table
    SORTED_ROW_BYTES = 128
    EDGES_PER_ROW = 4
    SHARED_BYTES = 8 << 20
    OWN_BYTES = 128 << 10
    TILES = 1024  # at most

ctypedef fused real_t:
    float
    double


cdef extern from "ctensor/host/edges.h" namespace "ct" nogil:
    cdef struct EdgeDots:
        View a, i, b, j, result
        const int32_t* numbers

    uint64_t row_at(const View& index, int64_t edge, int64_t rows)
    bint store_dots(const EdgeDots& dots, int64_t first, int64_t last)
    bint overtakes(...)
    void challenge(...)


@cython.final
cdef class Dots(Partition):
    """A bucket is a tile: a range of `a` for the shared cache, by one of `b` for a core's own."""

    cdef EdgeDots dots
    cdef int a_shift, b_shift
    cdef int64_t b_ranges
    cdef int32_t* edges  # for each sorted one, its rows of `a`, of `b` and of the result
    # Scattered stores are slow. So where a row of the result fits in 8 bytes, `edges` holds only
    # the rows of `a` and `b`. The dots overwrite those, and `restore_order` gathers them.
    cdef int32_t* slots  # then, for each edge, its place in `edges`; otherwise NULL
    cdef View result

    cdef bint sort(self, Workers workers, int64_t count, int64_t row_bytes) except -1:
        """Make the dots read `edges`. False if an index is bad, or changes meanwhile."""
        cdef int64_t a_rows = self.dots.a.shape[0], b_rows = self.dots.b.shape[0]
        # Each range of `a` takes a pass over `b`, in which a row should serve several edges.
        cdef int64_t a_ranges = min(count // (EDGES_PER_ROW * b_rows), 8)
        self.a_shift = int(max(SHARED_BYTES // row_bytes - 1, a_rows // a_ranges)).bit_length()
        a_ranges = (a_rows >> self.a_shift) + 1
        self.b_shift = int(max(OWN_BYTES // row_bytes - 1, b_rows * a_ranges // TILES)).bit_length()
        self.b_ranges = (b_rows >> self.b_shift) + 1
        if not self.count(workers, count, a_ranges * self.b_ranges):
            return False
        cursors = np.asarray(self.cursors)[:, :self.buckets]
        ends = np.vstack((cursors[1:], self.starts[1:]))
        if not (self.spread(workers) and np.array_equal(cursors, ends)):
            return False
        self.dots.i.dtype, self.dots.i.data = INT32, <char*> self.edges
        self.dots.i.strides[0] = 2 if self.slots else 3
        self.dots.j = self.dots.i
        self.dots.j.data = <char*> &self.edges[1]
        if self.slots:
            self.dots.result.data = <char*> self.edges
            self.dots.result.strides[0] = 8 // item_size(self.result.dtype)
        else:
            self.dots.numbers = &self.edges[2]
        return True

    cdef bint read_keys(self, int64_t first, uint32_t[::1] keys, Workspace space) noexcept nogil:
        cdef View a_index = self.dots.i, b_index = self.dots.j
        cdef int64_t[::1] left = space.places, right = space.picks
        cdef int64_t a_shift = self.a_shift, b_shift = self.b_shift, b_ranges = self.b_ranges, k
        cdef uint64_t a_rows = self.dots.a.shape[0], b_rows = self.dots.b.shape[0], i, j
        for k in range(keys.shape[0]):
            i, j = row_at(a_index, first + k, a_rows), row_at(b_index, first + k, b_rows)
            if i >= a_rows or j >= b_rows:
                return False
            left[k], right[k], keys[k] = i, j, (i >> a_shift) * b_ranges + (j >> b_shift)
        return True

    cdef bint move(self, int64_t first, const int64_t[::1] slots, Workspace space) noexcept nogil:
        cdef int64_t[::1] left = space.places, right = space.picks
        cdef int32_t* edges = self.edges
        cdef int64_t at, k
        for k in range(slots.shape[0]):
            at = (2 if self.slots else 3) * slots[k]
            prefetch_at(<char*> edges, at + 24, sizeof(int32_t))
            edges[at], edges[at + 1] = left[k], right[k]
            if self.slots:
                self.slots[first + k] = slots[k]
            else:
                edges[at + 2] = first + k
        return True

    cdef void multiply(self, Part part, Workspace space) noexcept nogil:
        if not store_dots(self.dots, part.first, part.last):
            self.failed = True

    cdef void restore_order(self, Part part, Workspace space) noexcept nogil:
        cdef int64_t words = self.result.shape[1] * item_size(self.result.dtype) // 4, at, k
        cdef int32_t* out = <int32_t*> self.result.data
        for k in range(part.first, part.last):
            at = 2 * <int64_t> self.slots[k]
            prefetch_at(<char*> self.edges, at + 24, 4)
            out[k * words] = self.edges[at]
            if words == 2:
                out[k * words + 1] = self.edges[at + 1]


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


ctypedef void (*Visitor)(Winners, Piece, Workspace) noexcept nogil


cdef extern from "ctensor/host/loop.h" nogil:
    Visitor widest_visitor "CT_WIDEST"(Visitor function)


def dot_rows(
    Strided a not None, Strided i not None, Strided b not None, Strided j not None,
    Strided result not None,
):
    """`result[k, h] = a[i[k], h] . b[j[k], h]`. False if an index is bad.

    The tensors are private and not empty. The tables have three axes, the last one dense, and the
    dense result's dtype, which has at least 32 bits, or 64 for integers. The indices are dense
    vectors of int32, int64 or uint64.
    """
    cdef Dots kernel = Dots()
    cdef const View* rows = &a.layout
    kernel.dots.a, kernel.dots.b, kernel.dots.result = a.layout, b.layout, result.layout
    kernel.dots.i, kernel.dots.j = i.layout, j.layout
    cdef int64_t edges = result.layout.shape[0], a_rows = rows.shape[0], b_rows = b.layout.shape[0]
    cdef int64_t row = min(rows.shape[1] * rows.shape[2], TASK_ELEMENTS)
    cdef int64_t row_bytes = row * item_size(rows.dtype)
    cdef Workers workers = workers_for(edges * row)
    cdef int64_t length = min(TASK_ELEMENTS // row, divide_up(edges, workers.parts_for(edges)))
    cdef Scratch scratch = None
    if (
        row_bytes >= SORTED_ROW_BYTES and min(a_rows, b_rows) >= UNCACHED_BYTES // row_bytes
        and max(a_rows, b_rows) <= edges // EDGES_PER_ROW and edges <= INT32_MAX
        and is_scattered(np.asarray(i), row_bytes) and is_scattered(np.asarray(j), row_bytes)
    ):
        scratch = borrow_scratch(3 * edges * sizeof(int32_t))
        kernel.edges, kernel.result = <int32_t*> scratch.data, result.layout
        if rows.shape[1] * item_size(rows.dtype) <= 8:
            kernel.slots = kernel.edges + 2 * edges
        if not kernel.sort(workers, edges, row_bytes):
            return False
        length = divide_up(edges, 8 * workers.parts_for(edges))  # so that few tiles are shared
    with nogil:
        workers.chunks(<Task> Dots.multiply, kernel, edges, length)
        if kernel.slots:
            workers.chunks(<Task> Dots.restore_order, kernel, edges, length)
    if scratch is not None:
        return_scratch(scratch)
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
