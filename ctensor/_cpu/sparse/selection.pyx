"""Finds, copies and clears the entries of a CSR matrix that rows and columns select."""

cimport numpy as cnp
from libc.stdint cimport int64_t, uint8_t
from libc.string cimport memcpy

from ctensor._core.threads cimport part_start, threads_for
from ctensor._cpu.sparse.arrays cimport (
    Integers, elements, integers, load, move_item, outside, prefetch, store, unlikely,
)
from ctensor._cpu.sparse.csr cimport (
    MAX_TASKS, Matrix, Rows, accumulate_sizes, find_row, new_result, read_matrix, require_tasks,
    require_valid, split_rows, tasks_for,
)
from ctensor._cpu.common.views cimport vector

import numpy as np

cnp.import_array()

cdef enum:
    ROWS_AHEAD = 8

cdef enum:
    NOWHERE = -1


cdef struct Items:
    char* data
    int64_t stride  # in bytes
    int64_t size

# Where the source's columns go in the result: by a table if there is one, and otherwise by a range.
cdef struct Columns:
    int64_t start
    int64_t step
    int64_t count
    const int64_t* first_place  # of each column, or NOWHERE
    const int64_t* next_place  # of the same column, after each place; null if none repeats

cdef struct Selection:
    Rows rows  # the tasks divide `chosen`
    Integers chosen
    Items values
    Columns columns
    bint whole_rows
    int64_t starts[<int> MAX_TASKS + 1]  # of each task's entries in the result
    Integers indptr
    Integers indices
    char* result

cdef struct Search:
    Rows rows  # the tasks divide the pairs
    Integers chosen
    Integers cols
    bint ascending
    int64_t* positions

cdef struct Clearing:
    Rows rows
    Items values
    const uint8_t* fixed


cdef Items read_items(cnp.ndarray values, int64_t count) except *:
    if values.ndim != 1 or values.shape[0] != count or values.itemsize not in (1, 2, 4, 8, 16):
        raise ValueError(f"expected a vector of {count} numbers")
    return Items(cnp.PyArray_BYTES(values), cnp.PyArray_STRIDE(values, 0), values.itemsize)


cdef int split_chosen(Rows* job, int64_t count) except -1:
    """Divide `count` chosen rows between tasks, and return the threads that they are worth."""
    cdef int64_t task, row_length = job.matrix.indices.length // job.matrix.indptr.length
    cdef int threads = threads_for(count * (min(row_length, 1 << 16) + 1))
    job.tasks = tasks_for(threads)
    for task in range(job.tasks + 1):
        job.first[task] = part_start(count, job.tasks, task)
    return threads


cdef inline bint find_chosen(
    const Matrix* matrix, Integers chosen, int64_t at, int64_t* start, int64_t* stop
) noexcept nogil:
    cdef int64_t row = load(chosen, at)
    return not outside(row, matrix.indptr.length - 1) and find_row(matrix, row, start, stop)


cdef inline void prefetch_chosen(
    const Matrix* matrix, Integers chosen, int64_t at, Items values
) noexcept nogil:
    cdef int64_t start, stop
    if at + 2 * ROWS_AHEAD >= chosen.length:
        return
    start = load(chosen, at + 2 * ROWS_AHEAD)
    prefetch(<size_t> matrix.indptr.data + <size_t> start * matrix.indptr.stride)
    if find_chosen(matrix, chosen, at + ROWS_AHEAD, &start, &stop):
        prefetch(<size_t> matrix.indices.data + start * matrix.indices.stride)
        prefetch(<size_t> values.data + start * values.stride)


cdef inline int64_t place_of(Columns columns, int64_t col) noexcept nogil:
    if columns.first_place:
        return columns.first_place[col]
    col -= columns.start
    if columns.step != 1:
        col = NOWHERE if col % columns.step else col // columns.step
    return col if 0 <= col < columns.count else NOWHERE


cdef inline bint select_rows(Selection* job, int64_t task, bint writing) noexcept nogil:
    """Count the task's entries, or write them and check that their number is still the same."""
    cdef Matrix matrix = job.rows.matrix
    cdef Integers chosen = job.chosen, indptr = job.indptr, indices = job.indices
    cdef Items values = job.values
    cdef Columns columns = job.columns
    cdef char* result = job.result
    cdef bint copying = (
        job.whole_rows and values.stride == values.size and matrix.indices.stride == indices.size
        and matrix.indices.size == indices.size
    )
    cdef int64_t row, at, start, stop, col, place
    cdef int64_t slot = job.starts[task] if writing else 0
    cdef int64_t limit = job.starts[task + 1] if writing else 0
    for row in range(job.rows.first[task], job.rows.first[task + 1]):
        if not find_chosen(&matrix, chosen, row, &start, &stop):
            return False
        if job.whole_rows and not writing:
            slot += stop - start
            continue
        prefetch_chosen(&matrix, chosen, row, values)
        if copying:
            if unlikely(slot + stop - start > limit):
                return False
            memcpy(
                indices.data + slot * indices.size, matrix.indices.data + start * indices.size,
                (stop - start) * indices.size,
            )
            memcpy(
                result + slot * values.size, values.data + start * values.size,
                (stop - start) * values.size,
            )
            slot, start = slot + stop - start, stop
        for at in range(start, stop):
            col = load(matrix.indices, at)
            if outside(col, matrix.col_count):
                return False
            place = place_of(columns, col)
            while place != NOWHERE:
                if writing:
                    if unlikely(slot == limit):
                        return False
                    store(indices, slot, place)
                    move_item(
                        result + slot * values.size, values.data + at * values.stride, values.size
                    )
                slot += 1
                if not columns.next_place:
                    break
                place = columns.next_place[place]
        if writing:
            store(indptr, row + 1, slot)
    if not writing:
        job.starts[task + 1] = slot
    return slot == job.starts[task + 1]


cdef void count_selected(void* context, int64_t task, int _worker) noexcept nogil:
    if not select_rows(<Selection*> context, task, False):
        (<Rows*> context).failed = True


cdef void write_selected(void* context, int64_t task, int _worker) noexcept nogil:
    if not select_rows(<Selection*> context, task, True):
        (<Rows*> context).failed = True


cdef bint link_places(
    Integers cols, int64_t[::1] first_place, int64_t[::1] next_place
) except -1 nogil:
    """Chain the places of each column, in rising order. True if any column repeats."""
    cdef int64_t place, col
    cdef bint repeats = False
    first_place[:] = NOWHERE
    for place in range(cols.length - 1, -1, -1):
        col = load(cols, place)
        if outside(col, first_place.shape[0] - 1):
            raise IndexError("a column is out of bounds")
        next_place[place] = first_place[col]
        repeats |= first_place[col] != NOWHERE
        first_place[col] = place
    return repeats


def select(
    indptr, indices, cnp.ndarray values not None, int64_t col_count, rows, cols, indices_dtype
):
    """The int64 indptr, the indices and the values of a submatrix, in the source's order.

    `rows` is an array, and `cols` an array or a range, all within bounds.
    """
    cdef Selection job
    cdef int64_t[::1] first_place, next_place
    job.rows.matrix = read_matrix(indptr, indices, None, col_count)
    job.values, job.chosen = read_items(values, job.rows.matrix.indices.length), integers(rows)
    job.whole_rows = isinstance(cols, range) and cols == range(col_count)
    if isinstance(cols, range):
        job.columns = Columns(cols.start, cols.step if len(cols) > 1 else 1, len(cols), NULL, NULL)
    else:
        first_place = np.empty(<object> col_count + 1, np.int64)
        next_place = np.empty(len(cols) + 1, np.int64)
        job.columns = Columns(0, 1, len(cols), &first_place[0], NULL)
        if link_places(integers(cols), first_place, next_place):
            job.columns.next_place = &next_place[0]
    new_indptr = np.empty(job.chosen.length + 1, np.int64)
    new_indptr[0], job.indptr = 0, integers(new_indptr)
    job.indices = job.indptr  # a placeholder: counting writes no entries
    job.result = NULL
    cdef int threads = split_chosen(&job.rows, job.chosen.length)
    require_tasks(count_selected, &job.rows, threads)

    cdef int64_t count = accumulate_sizes(job.starts, job.rows.tasks)
    new_indices = new_result((count,), indices_dtype)
    new_values = new_result((count,), values.dtype)
    job.indices, job.result = integers(new_indices), cnp.PyArray_BYTES(new_values)
    require_tasks(write_selected, &job.rows, threads)
    cdef Matrix result = read_matrix(new_indptr, new_indices, None, job.columns.count)
    if job.whole_rows:  # their columns were copied unread
        require_valid(&result)
    return new_indptr, new_indices, new_values


cdef void search_rows(void* context, int64_t task, int _worker) noexcept nogil:
    cdef Search* job = <Search*> context
    cdef Matrix matrix = job.rows.matrix
    cdef Integers chosen = job.chosen, cols = job.cols
    cdef int64_t[::1] positions = vector(job.positions, chosen.length)
    cdef int64_t pair, at, start, stop, wanted, col, found, matches, half
    for pair in range(job.rows.first[task], job.rows.first[task + 1]):
        if not find_chosen(&matrix, chosen, pair, &start, &stop):
            job.rows.failed = True
            return
        prefetch_chosen(&matrix, chosen, pair, Items(matrix.indices.data, 0, 0))
        wanted, found, matches = load(cols, pair), NOWHERE, 0
        while job.ascending and stop - start > 16:
            half = start + (stop - start) // 2
            if load(matrix.indices, half) <= wanted:
                start = half
            else:
                stop = half
        for at in range(start, stop):
            col = load(matrix.indices, at)
            if outside(col, matrix.col_count):
                job.rows.failed = True
                return
            found = at if col == wanted else found
            matches += col == wanted
        positions[pair] = found if matches < 2 else -2 - found


def locate(indptr, indices, int64_t col_count, rows, cols, bint ascending):
    """Where each (row, column) pair is stored: -1 if nowhere, and -2 - position if more than once.

    `ascending` promises that the columns of every row strictly ascend.
    """
    cdef Search job
    job.rows.matrix = read_matrix(indptr, indices, None, col_count)
    job.chosen, job.cols, job.ascending = integers(rows), integers(cols), ascending
    if job.chosen.length != job.cols.length:
        raise ValueError("the arrays differ in length")
    positions = np.empty(job.chosen.length, np.int64)
    job.positions = <int64_t*> cnp.PyArray_DATA(positions)
    require_tasks(search_rows, &job.rows, split_chosen(&job.rows, job.chosen.length))
    return positions


cdef void clear_rows(void* context, int64_t task, int _worker) noexcept nogil:
    cdef Clearing* job = <Clearing*> context
    cdef Matrix matrix = job.rows.matrix
    cdef Items values = job.values
    cdef uint8_t[::1] fixed = vector(job.fixed, matrix.col_count)
    cdef int64_t row, at, start, stop, col
    cdef int64_t[2] zero = [0, 0]
    for row in range(job.rows.first[task], job.rows.first[task + 1]):
        if not find_row(&matrix, row, &start, &stop):
            continue
        for at in range(start, stop):
            col = load(matrix.indices, at)
            if not outside(col, matrix.col_count) and fixed[row] | fixed[col]:
                move_item(values.data + at * values.stride, <char*> zero, values.size)


def clear_rows_columns(indptr, indices, cnp.ndarray values not None, cnp.ndarray fixed not None):
    """Zero the entries of a square matrix whose row or column is set in the mask `fixed`."""
    cdef Clearing job
    job.rows.matrix = read_matrix(indptr, indices, None, len(indptr) - 1)
    job.values = read_items(values, job.rows.matrix.indices.length)
    job.fixed = <const uint8_t*> elements(fixed, job.rows.matrix.col_count, False)
    if not cnp.PyArray_ISWRITEABLE(values):
        raise ValueError("the destination is read-only")
    require_valid(&job.rows.matrix)
    cdef int threads = threads_for(job.rows.matrix.indices.length)
    split_rows(&job.rows, tasks_for(threads))
    require_tasks(clear_rows, &job.rows, threads)
