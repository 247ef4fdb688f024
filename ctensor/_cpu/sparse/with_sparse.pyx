"""Sums, element-wise products and matrix products of two CSR matrices.

Each runs twice: once to count the entries of every row, and once to write them. The second run
checks those counts, since the operands may have changed in between.
"""

cimport numpy as cnp
from libc.stdint cimport INT32_MAX, INT64_MAX, int32_t, int64_t, uint64_t
from libc.string cimport memset
from libcpp.algorithm cimport sort

from ctensor._core.abi cimport COMPLEX64, COMPLEX128, FLOAT32, FLOAT64
from ctensor._core.threads cimport threads_for
from ctensor._cpu.sparse.csr cimport (
    Matrix, Rows, common_dtype, find_row, read_matrix, require_rows, value_t,
)
from ctensor._cpu.sparse.arrays cimport (
    Complex64, Complex128, Integers, add, integers, load, multiply, outside, store, unlikely,
)

import numpy as np

cnp.import_array()

cdef enum Operation:
    ADD, MULTIPLY, MATMUL

OPERATIONS = {"add": ADD, "multiply": MULTIPLY, "matmul": MATMUL}


cdef struct Combination:
    Rows rows  # of the left operand
    Matrix right
    Operation operation
    int dtype
    int64_t* indptr
    Integers indices
    char* result  # null while counting
    # Scratch for MATMUL, (workers, right.col_count) of each:
    int64_t* seen_in_row
    char* sums


cdef bint merge_rows(const Combination* job, int64_t task, value_t* result) noexcept nogil:
    """Walk the ascending columns of both operands together."""
    cdef Matrix left = job.rows.matrix, right = job.right
    cdef Integers indices = job.indices
    cdef value_t* left_values = <value_t*> left.values
    cdef value_t* right_values = <value_t*> right.values
    cdef bint adding = job.operation == ADD, in_left, in_right
    cdef int64_t row, i, left_stop, j, right_stop, left_col, right_col, slot, limit
    for row in range(job.rows.first[task], job.rows.first[task + 1]):
        if not (find_row(&left, row, &i, &left_stop) and find_row(&right, row, &j, &right_stop)):
            return False
        slot = job.indptr[row] if result else 0
        limit = job.indptr[row + 1] if result else right.col_count
        while i < left_stop or j < right_stop:
            left_col = load(left.indices, i) if i < left_stop else INT64_MAX
            right_col = load(right.indices, j) if j < right_stop else INT64_MAX
            if outside(min(left_col, right_col), right.col_count):
                return False
            in_left, in_right = left_col <= right_col, right_col <= left_col
            if adding or left_col == right_col:
                if unlikely(slot == limit):
                    return False
                if result:
                    store(indices, slot, min(left_col, right_col))
                    if left_col != right_col:
                        result[slot] = left_values[i] if in_left else right_values[j]
                    elif adding:
                        result[slot] = add(left_values[i], right_values[j])
                    else:
                        result[slot] = multiply(left_values[i], right_values[j])
                slot += 1
            i, j = i + in_left, j + in_right
        if not result:
            job.indptr[row + 1] = slot
        elif slot != limit:
            return False
    return True


cdef bint multiply_rows(
    const Combination* job, int64_t task, int worker, value_t* result
) noexcept nogil:
    """Gustavson's method: sum each row of the product in a dense row of scratch."""
    cdef Matrix left = job.rows.matrix, right = job.right
    cdef Integers indices = job.indices
    cdef int64_t* seen_in_row = job.seen_in_row + worker * right.col_count
    cdef value_t* sums = <value_t*> job.sums + worker * right.col_count
    cdef int64_t row, at, start, stop, middle, k, first, last, col, slot, limit
    cdef value_t* left_values = <value_t*> left.values
    cdef value_t* right_values = <value_t*> right.values
    for row in range(job.rows.first[task], job.rows.first[task + 1]):
        if not find_row(&left, row, &start, &stop):
            return False
        slot = job.indptr[row] if result else 0
        limit = job.indptr[row + 1] if result else right.col_count
        for at in range(start, stop):
            middle = load(left.indices, at)
            if outside(middle, left.col_count) or not find_row(&right, middle, &first, &last):
                return False
            for k in range(first, last):
                col = load(right.indices, k)
                if outside(col, right.col_count):
                    return False
                if seen_in_row[col] != row + 1:
                    if unlikely(slot == limit):
                        return False
                    seen_in_row[col] = row + 1
                    if result:
                        store(indices, slot, col)
                        memset(sums + col, 0, sizeof(value_t))
                    slot += 1
                if result:
                    sums[col] = add(sums[col], multiply(left_values[at], right_values[k]))
        if not result:
            job.indptr[row + 1] = slot
            continue
        if slot != limit:
            return False
        sort_columns(indices, job.indptr[row], limit)
        for slot in range(job.indptr[row], limit):
            result[slot] = sums[load(indices, slot)]
    return True


cdef void sort_columns(Integers indices, int64_t start, int64_t stop) noexcept nogil:
    if indices.size == 8:
        sort(<int64_t*> indices.data + start, <int64_t*> indices.data + stop)
    else:
        sort(<int32_t*> indices.data + start, <int32_t*> indices.data + stop)


cdef bint combine_as(
    const Combination* job, int64_t task, int worker, value_t* result
) noexcept nogil:
    if job.operation == MATMUL:
        return multiply_rows(job, task, worker, result)
    return merge_rows(job, task, result)


cdef void combine_rows(void* context, int64_t task, int worker) noexcept nogil:
    cdef Combination* job = <Combination*> context
    cdef bint valid
    if job.dtype == FLOAT32:
        valid = combine_as(job, task, worker, <float*> job.result)
    elif job.dtype == FLOAT64:
        valid = combine_as(job, task, worker, <double*> job.result)
    elif job.dtype == COMPLEX64:
        valid = combine_as(job, task, worker, <Complex64*> job.result)
    elif job.dtype == COMPLEX128:
        valid = combine_as(job, task, worker, <Complex128*> job.result)
    else:
        valid = combine_as(job, task, worker, <uint64_t*> job.result)
    if not valid:
        job.rows.failed = True


def combine(str operation, tuple left not None, tuple right not None, int64_t col_count):
    """Apply "add", "multiply" or "matmul" to two matrices, each (indptr, indices, values).

    The first two need ascending columns. The result has `col_count` columns, which ascend, and an
    int64 indptr.
    """
    cdef Combination job
    job.operation, job.dtype = OPERATIONS[operation], common_dtype(left[2], right[2])
    job.right = read_matrix(right[0], right[1], right[2], col_count)
    cdef bint is_matmul = job.operation == MATMUL
    cdef int64_t left_cols = job.right.indptr.length - 1 if is_matmul else col_count
    job.rows.matrix = read_matrix(left[0], left[1], left[2], left_cols)
    cdef Matrix first = job.rows.matrix
    if not is_matmul and first.indptr.length != job.right.indptr.length:
        raise ValueError("the shapes do not match")

    cdef int64_t entries = first.indices.length + job.right.indices.length
    cdef int64_t scratch = col_count if is_matmul else 0
    # Each thread has its own scratch; together it stays in proportion to the entries.
    cdef int threads = min(threads_for(4 * entries), 1 + 8 * entries // max(scratch, 1))
    seen_in_row = np.zeros((threads, scratch), np.int64)
    sums = np.empty((threads, scratch), left[2].dtype)
    indptr = np.zeros(first.indptr.length, np.int64)
    job.seen_in_row = <int64_t*> cnp.PyArray_DATA(seen_in_row)
    job.sums = cnp.PyArray_BYTES(sums)
    job.indptr = <int64_t*> cnp.PyArray_DATA(indptr)
    job.indices = job.right.indices  # a placeholder: counting writes no indices
    job.result = NULL
    require_rows(combine_rows, &job.rows, threads)

    np.cumsum(indptr, out=indptr)
    cdef int64_t count = job.indptr[first.indptr.length - 1]
    wide = job.right.indices.size == 8 or col_count > INT32_MAX
    indices = np.empty(count, np.int64 if wide else np.int32)
    values = np.empty(count, sums.dtype)
    job.indices, job.result = integers(indices), cnp.PyArray_BYTES(values)
    seen_in_row.fill(0)
    require_rows(combine_rows, &job.rows, threads)
    return indptr, indices, values
