"""Finds, copies and clears the entries of a CSR matrix that rows and columns select.

A selection may be a tiny part of its matrix, so these loops read the arrays as they are.
"""

cimport cython
cimport numpy as cnp
from libc.stdint cimport int64_t, uint8_t, uint64_t
from libc.string cimport memcpy

from ctensor._cpu.common.loop cimport prefetch_at, unlikely
from ctensor._cpu.common.workers cimport Part, Workspace, workers_for
from ctensor._cpu.sparse.csr cimport (
    Matrix, RowParts, RowTask, Vector, as_integers, as_matrix, as_vector, bad_index, copy_item,
    find_row, load, new_array, outside, require_valid, split_evenly, split_rows, store,
)

import numpy as np

cnp.import_array()

cdef enum:
    ROWS_AHEAD = 8
    LONGEST_SCAN = 16  # entries of an ascending row; among more, a search bisects
    NOWHERE = -1


cdef RowParts split_chosen(const Matrix* matrix, int64_t count):
    cdef int64_t row_length = min(matrix.entries // (matrix.rows + 1), 1 << 16)
    return split_evenly(count, workers_for(count * (row_length + 1)))


cdef inline bint find_chosen(
    const Matrix* matrix, int64_t row, int64_t* start, int64_t* stop
) noexcept nogil:
    return not outside(row, matrix.rows) and find_row(matrix, row, start, stop)


cdef inline void prefetch_rows(const Matrix* matrix, int64_t soon, int64_t later) noexcept nogil:
    """Request the entries of one row, and the place in indptr of a later one."""
    cdef int64_t start, stop
    prefetch_at(matrix.indptr.data, later, matrix.indptr.stride)
    if find_chosen(matrix, soon, &start, &stop):
        prefetch_at(matrix.indices.data, start, matrix.indices.stride)
        prefetch_at(matrix.values.data, start, matrix.values.stride)


cdef inline void copy_run(
    Vector target, int64_t to, Vector source, int64_t at, int64_t count
) noexcept nogil:
    memcpy(target.data + to * target.size, source.data + at * target.size, count * target.size)


@cython.final
@cython.no_gc
cdef class Selection:
    cdef Matrix matrix
    cdef const int64_t[:] chosen
    cdef RowParts parts
    # The chosen columns are a range, or else a table that chains the places where each one goes.
    cdef int64_t first_col, col_step, col_count
    cdef bint by_table, repeats
    cdef bint whole_rows
    cdef int64_t[::1] first_place  # of each column, or NOWHERE
    cdef int64_t[::1] next_place   # of the same column, after each place
    cdef int64_t[::1] indptr
    cdef Vector indices, values

    cdef int link_places(self, const int64_t[:] cols) except -1:
        cdef int64_t place, col
        self.by_table = True
        self.first_place = np.full(self.matrix.cols, NOWHERE, np.int64)
        self.next_place = np.empty(cols.shape[0], np.int64)
        for place in range(cols.shape[0] - 1, -1, -1):
            col = cols[place]
            if outside(col, self.matrix.cols):
                bad_index()
            self.repeats |= self.first_place[col] != NOWHERE
            self.next_place[place], self.first_place[col] = self.first_place[col], place
        return 0

    cdef bint count(self, Part rows, Workspace _space) noexcept nogil:
        return select_rows(self, rows, False)

    cdef bint write(self, Part rows, Workspace _space) noexcept nogil:
        return select_rows(self, rows, True)


cdef inline bint select_rows(Selection kernel, Part rows, bint writing) noexcept nogil:
    """Count the part's entries, or write them and check that their number is still the same."""
    cdef Matrix matrix = kernel.matrix
    cdef const int64_t[:] chosen = kernel.chosen
    cdef const int64_t[::1] first_place = kernel.first_place, next_place = kernel.next_place
    cdef Vector indices = kernel.indices, values = kernel.values
    cdef int64_t first_col = kernel.first_col, step = kernel.col_step, width = kernel.col_count
    cdef bint by_table = kernel.by_table, repeats = kernel.repeats, whole_rows = kernel.whole_rows
    cdef int64_t row, at, start, stop, col, place
    cdef int64_t slot = kernel.parts.starts[rows.number] if writing else 0
    cdef int64_t limit = kernel.parts.starts[rows.number + 1] if writing else 0
    for row in range(rows.first, rows.last):
        if not find_chosen(&matrix, chosen[row], &start, &stop):
            return False
        if (writing or not whole_rows) and row + 2 * ROWS_AHEAD < rows.last:
            prefetch_rows(&matrix, chosen[row + ROWS_AHEAD], chosen[row + 2 * ROWS_AHEAD])
        if whole_rows:
            if writing:
                if unlikely(slot + stop - start > limit):
                    return False
                copy_run(indices, slot, matrix.indices, start, stop - start)
                copy_run(values, slot, matrix.values, start, stop - start)
            slot, start = slot + stop - start, stop
        for at in range(start, stop):
            col = load(matrix.indices, at)
            if outside(col, matrix.cols):
                return False
            if by_table:
                place = first_place[col]
            else:
                place = col - first_col
                if step != 1:
                    place = NOWHERE if place % step else place // step
            if not (writing or repeats):  # counted without a branch, which a mask would mispredict
                slot += <uint64_t> place < <uint64_t> width
                continue
            while 0 <= place < width:
                if writing:
                    if unlikely(slot == limit):
                        return False
                    store(indices, slot, place)
                    copy_item(values, slot, matrix.values, at)
                slot += 1
                if not repeats:
                    break
                place = next_place[place]
        if writing:
            kernel.indptr[row + 1] = slot
    if not writing:
        kernel.parts.starts[rows.number + 1] = slot
    return not writing or slot == limit


def select(
    tuple arrays not None, const int64_t[:] rows not None, cols, cnp.dtype index_dtype not None
):
    """The int64 indptr, the indices and the values of a submatrix, in the source's order.

    `cols` is an int64 array or a range.
    """
    cdef Selection kernel = Selection()
    kernel.first_place = kernel.next_place = None
    cdef Matrix matrix = as_matrix(arrays)
    kernel.matrix, kernel.chosen, kernel.col_count = matrix, rows, len(cols)
    if isinstance(cols, range):
        kernel.first_col, kernel.col_step = cols.start, cols.step if len(cols) > 1 else 1
        # Whole rows of contiguous arrays are copied in one piece and checked afterwards, which is
        # two to three times as fast.
        kernel.whole_rows = (
            cols == range(matrix.cols)
            and matrix.indices.stride == matrix.indices.size == index_dtype.itemsize
            and matrix.values.stride == matrix.values.size
        )
    else:
        kernel.link_places(cols)
    kernel.parts = split_chosen(&matrix, rows.shape[0])
    kernel.parts.run(<RowTask> Selection.count, kernel)

    count = kernel.parts.accumulate()
    indptr = new_array(rows.shape[0] + 1, np.dtype(np.int64))
    indices, values = new_array(count, index_dtype), new_array(count, arrays[2].dtype)
    kernel.indptr, kernel.indices, kernel.values = indptr, as_integers(indices), as_vector(values)
    kernel.indptr[0] = 0
    kernel.parts.run(<RowTask> Selection.write, kernel)
    if kernel.whole_rows:
        require_valid((indptr, indices, values, matrix.cols))
    return indptr, indices, values


@cython.final
@cython.no_gc
cdef class Search:
    cdef Matrix matrix
    cdef const int64_t[:] rows, cols
    cdef bint ascending
    cdef int64_t[::1] positions

    cdef bint search(self, Part pairs, Workspace _space) noexcept nogil:
        cdef Matrix matrix = self.matrix
        cdef const int64_t[:] rows = self.rows
        cdef int64_t pair, at, start, stop, wanted, col, found, matches, half
        matrix.values.stride = 0  # a search reads no values, so none should be fetched
        for pair in range(pairs.first, pairs.last):
            if not find_chosen(&matrix, rows[pair], &start, &stop):
                return False
            if pair + 2 * ROWS_AHEAD < pairs.last:
                prefetch_rows(&matrix, rows[pair + ROWS_AHEAD], rows[pair + 2 * ROWS_AHEAD])
            wanted, found, matches = self.cols[pair], NOWHERE, 0
            while self.ascending and stop - start > LONGEST_SCAN:
                half = start + (stop - start) // 2
                if load(matrix.indices, half) <= wanted:
                    start = half
                else:
                    stop = half
            for at in range(start, stop):
                col = load(matrix.indices, at)
                if outside(col, matrix.cols):
                    return False
                found = at if col == wanted else found
                matches += col == wanted
            self.positions[pair] = found if matches < 2 else -2 - found
        return True


def locate(
    tuple arrays not None, const int64_t[:] rows not None, const int64_t[:] cols not None,
    bint ascending,
):
    """Where each (row, column) pair is stored: -1 if nowhere, and -2 - position if more than once.

    `ascending` promises that the columns of every row strictly ascend.
    """
    cdef Search kernel = Search()
    if rows.shape[0] != cols.shape[0]:
        raise ValueError("the arrays differ in length")
    positions = np.empty(rows.shape[0], np.int64)
    kernel.matrix, kernel.rows, kernel.cols = as_matrix(arrays), rows, cols
    kernel.ascending, kernel.positions = ascending, positions
    split_chosen(&kernel.matrix, rows.shape[0]).run(<RowTask> Search.search, kernel)
    return positions


@cython.final
@cython.no_gc
cdef class Clearing:
    cdef Matrix matrix
    cdef const uint8_t[::1] fixed

    cdef bint clear(self, Part rows, Workspace _space) noexcept nogil:
        """It skips an index that has turned bad since the check, rather than stop half way."""
        cdef Matrix matrix = self.matrix
        cdef const uint8_t[::1] fixed = self.fixed
        cdef int64_t row, at, start, stop, col
        cdef int64_t[2] zero_bytes = [0, 0]
        cdef Vector zero = Vector(<char*> zero_bytes, 1, 0, matrix.values.size)
        for row in range(rows.first, rows.last):
            if find_row(&matrix, row, &start, &stop):
                for at in range(start, stop):
                    col = load(matrix.indices, at)
                    if not outside(col, matrix.cols) and fixed[row] | fixed[col]:
                        copy_item(matrix.values, at, zero, 0)
        return True


def clear_rows_columns(tuple arrays not None, const uint8_t[::1] fixed not None):
    """Zero the entries of a square matrix whose row or column is set in the mask `fixed`."""
    cdef Clearing kernel = Clearing()
    cdef Matrix matrix = as_matrix(arrays)
    if not matrix.rows == matrix.cols == fixed.shape[0]:
        raise ValueError("expected a square matrix, and a mask of its size")
    if not arrays[2].flags.writeable:
        raise ValueError("the destination is read-only")
    require_valid(arrays)
    kernel.matrix, kernel.fixed = matrix, fixed
    split_rows(&matrix, workers_for(matrix.entries)).run(<RowTask> Clearing.clear, kernel)
