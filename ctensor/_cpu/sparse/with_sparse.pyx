"""The matrix product of two CSR matrices, by Gustavson's method.

Each row is summed in a table that is sized for the longest row, so time and memory follow the terms
of the product and not the size of the right operand. One pass counts the entries and one writes
them. The second checks those counts, since the operands may have changed in between.
"""

cimport numpy as cnp
from libc.stdint cimport int32_t, int64_t, uint64_t
from libc.string cimport memset
from libcpp.algorithm cimport sort

from ctensor._core.abi cimport COMPLEX64, COMPLEX128, FLOAT32, FLOAT64
from ctensor._core.threads cimport threads_for
from ctensor._core.overflow cimport has_overflowed, report_overflow, watch_overflow
from ctensor._cpu.sparse.arrays cimport (
    Complex64, Complex128, add, load, multiply, outside, read_once, unlikely,
)
from ctensor._cpu.sparse.csr cimport (
    MAX_TASKS, Matrix, Rows, accumulate_sizes, common_dtype, find_row, index_t, new_result,
    read_matrix, require_tasks, split_rows, tasks_for, value_t,
)

import numpy as np

cnp.import_array()

cdef enum:
    # A hash table has at least this many cells for each entry of a row.
    CELLS_PER_ENTRY = 4

cdef uint64_t GOLDEN_RATIO = 0x9E3779B97F4A7C15


cdef struct Cell:
    int64_t stamp  # says which row of which pass the cell serves, so that it needs no clearing
    int64_t col

cdef struct Table:
    Cell* cells
    int64_t size
    uint64_t factor  # a column's first cell is col * factor >> shift
    int shift

cdef struct Product:
    Rows rows  # of the left operand
    Matrix right
    int dtype
    int64_t longest[<int> MAX_TASKS]  # the most terms in a row of each task
    int64_t starts[<int> MAX_TASKS + 1]  # each task's terms, and later its first entry
    int64_t row_limit  # the most entries that a row can have
    Table table  # the first worker's
    char* sums  # one for each cell
    int64_t* indptr
    char* indices
    char* values


cdef void count_terms(void* context, int64_t task, int _worker) noexcept nogil:
    cdef Product* job = <Product*> context
    cdef Matrix left = job.rows.matrix, right = job.right
    cdef int64_t row, at, start, stop, middle, first, last, terms, total = 0, longest = 0
    for row in range(job.rows.first[task], job.rows.first[task + 1]):
        if not find_row(&left, row, &start, &stop):
            job.rows.failed = True
            return
        terms = 0
        for at in range(start, stop):
            middle = load(left.indices, at)
            if outside(middle, left.col_count) or not find_row(&right, middle, &first, &last):
                job.rows.failed = True
                return
            terms += last - first
        total, longest = total + terms, max(longest, terms)
    job.starts[task + 1], job.longest[task] = total, longest


cdef inline int64_t cell_of(Table table, int64_t col, int64_t stamp) noexcept nogil:
    """The cell that holds this column, or else the free one that is to."""
    cdef int64_t at = <uint64_t> col * table.factor >> table.shift
    while unlikely(table.cells[at].stamp == stamp and table.cells[at].col != col):
        at = (at + 1) & (table.size - 1)
    return at


cdef inline bint multiply_rows(
    Product* job, int64_t task, int worker, bint writing, index_t* cols, value_t* result
) noexcept nogil:
    cdef Matrix left = job.rows.matrix, right = job.right
    cdef const index_t* right_cols = <const index_t*> right.indices.data
    cdef value_t* left_values = <value_t*> left.values
    cdef value_t* right_values = <value_t*> right.values
    cdef Table table = job.table
    cdef value_t* sums = <value_t*> job.sums + worker * table.size
    cdef int64_t row, at, start, stop, middle, k, first, last, col, cell, stamp, begin, limit
    cdef int64_t slot = job.starts[task] if writing else 0
    table.cells += worker * table.size
    for row in range(job.rows.first[task], job.rows.first[task + 1]):
        if not find_row(&left, row, &start, &stop):
            return False
        stamp, begin, limit = 2 * row + 1 + writing, slot, slot + job.row_limit
        if writing:
            limit = min(limit, job.starts[task + 1])
        for at in range(start, stop):
            middle = load(left.indices, at)
            if outside(middle, left.col_count) or not find_row(&right, middle, &first, &last):
                return False
            for k in range(first, last):
                col = read_once(right_cols + k)
                if outside(col, right.col_count):
                    return False
                cell = cell_of(table, col, stamp)
                if table.cells[cell].stamp != stamp:
                    if unlikely(slot == limit):
                        return False
                    table.cells[cell].stamp, table.cells[cell].col = stamp, col
                    if writing:
                        cols[slot] = <index_t> col
                        memset(sums + cell, 0, sizeof(value_t))
                    slot += 1
                if writing:
                    sums[cell] = add(sums[cell], multiply(left_values[at], right_values[k]))
        if writing:
            sort(cols + begin, cols + slot)
            for at in range(begin, slot):
                result[at] = sums[cell_of(table, cols[at], stamp)]
            job.indptr[row + 1] = slot
    if not writing:
        job.starts[task + 1] = slot
    return slot == job.starts[task + 1]


cdef void count_entries(void* context, int64_t task, int worker) noexcept nogil:
    cdef Product* job = <Product*> context
    if not (
        multiply_rows(job, task, worker, False, <int64_t*> NULL, <double*> NULL)
        if job.right.indices.size == 8
        else multiply_rows(job, task, worker, False, <int32_t*> NULL, <double*> NULL)
    ):
        job.rows.failed = True


cdef bint write_as(Product* job, int64_t task, int worker, value_t* result) noexcept nogil:
    if job.right.indices.size == 8:
        return multiply_rows(job, task, worker, True, <int64_t*> job.indices, result)
    return multiply_rows(job, task, worker, True, <int32_t*> job.indices, result)


cdef void write_entries(void* context, int64_t task, int worker) noexcept nogil:
    cdef Product* job = <Product*> context
    cdef bint valid
    if job.dtype == FLOAT32:
        valid = write_as(job, task, worker, <float*> job.values)
    elif job.dtype == FLOAT64:
        valid = write_as(job, task, worker, <double*> job.values)
    elif job.dtype == COMPLEX64:
        valid = write_as(job, task, worker, <Complex64*> job.values)
    elif job.dtype == COMPLEX128:
        valid = write_as(job, task, worker, <Complex128*> job.values)
    else:
        valid = write_as(job, task, worker, <uint64_t*> job.values)
    if not valid:
        job.rows.failed = True


cdef Table plan_table(int64_t col_count, int64_t row_limit, int64_t terms_per_thread) noexcept:
    """A cell for each column, unless a hash table is smaller and clearing them would not pay."""
    cdef int bits = 1
    while (<int64_t> 1 << bits) < CELLS_PER_ENTRY * row_limit:
        bits += 1
    if col_count <= max(<int64_t> 1 << bits, terms_per_thread):
        return Table(NULL, col_count, 1, 0)
    return Table(NULL, <int64_t> 1 << bits, GOLDEN_RATIO, 64 - bits)


def times_sparse(tuple left not None, tuple right not None, int64_t col_count):
    """The product of two matrices, each (indptr, indices, values), with ascending columns."""
    cdef Product job
    job.dtype = common_dtype(left[2], right[2])
    right_cols = np.ascontiguousarray(right[1], np.promote_types(right[1].dtype, np.int32))
    job.right = read_matrix(right[0], right_cols, right[2], col_count)
    job.rows.matrix = read_matrix(left[0], left[1], left[2], job.right.indptr.length - 1)
    cdef int threads = threads_for(job.rows.matrix.indices.length)
    split_rows(&job.rows, tasks_for(threads))
    require_tasks(count_terms, &job.rows, threads)

    cdef int64_t task, terms = accumulate_sizes(job.starts, job.rows.tasks)
    job.row_limit = 0
    for task in range(job.rows.tasks):
        job.row_limit = max(job.row_limit, min(job.longest[task], col_count))
    # Each thread has its own table; together they stay in proportion to the terms.
    threads = min(threads_for(terms), max(terms // max(job.row_limit, 1), 1))
    job.table = plan_table(col_count, job.row_limit, terms // threads)
    cells = np.zeros((threads, job.table.size, 2), np.int64)
    sums = np.empty((threads, job.table.size), left[2].dtype)
    job.table.cells, job.sums = <Cell*> cnp.PyArray_DATA(cells), cnp.PyArray_BYTES(sums)
    split_rows(&job.rows, tasks_for(threads))
    require_tasks(count_entries, &job.rows, threads)

    cdef int64_t count = accumulate_sizes(job.starts, job.rows.tasks)
    indptr = np.empty(job.rows.matrix.indptr.length, np.int64)
    indices, values = new_result((count,), right_cols.dtype), new_result((count,), sums.dtype)
    job.indptr = <int64_t*> cnp.PyArray_DATA(indptr)
    job.indptr[0] = 0
    job.indices, job.values = cnp.PyArray_BYTES(indices), cnp.PyArray_BYTES(values)
    watch_overflow()
    require_tasks(write_entries, &job.rows, threads)
    if has_overflowed():
        report_overflow(b"matmul")
    return indptr, indices, values
