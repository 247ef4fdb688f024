"""The sum, the difference and the element-wise product of two sorted CSR matrices.

Counting a row's entries would take as long as merging it. So each task merges once, into scratch
that has room for the worst case, and the pieces are then packed together.
"""

cimport numpy as cnp
from libc.stdint cimport int32_t, int64_t, uint64_t
from libc.string cimport memcpy

from ctensor._core.abi cimport COMPLEX64, COMPLEX128, FLOAT32, FLOAT64, item_size
from ctensor._core.threads cimport threads_for
from ctensor._core.overflow cimport has_overflowed, report_overflow, watch_overflow
from ctensor._cpu.common.scratch cimport Scratch, borrow_scratch, return_scratch
from ctensor._cpu.sparse.arrays cimport (
    Complex64, Complex128, Integers, add, integers, load, multiply, negate, outside, read_once,
    store, unlikely,
)
from ctensor._cpu.sparse.csr cimport (
    MAX_TASKS, Matrix, Rows, accumulate_sizes, common_dtype, find_row, index_t, new_result,
    read_matrix, run_tasks, split_rows, tasks_for, value_t,
)

import numpy as np

cnp.import_array()


cdef struct Merge:
    Rows rows  # of the left operand
    Matrix right
    bint adding
    bint negating  # the right operand
    int dtype
    int64_t staged[<int> MAX_TASKS + 1]  # where each task's entries begin in the scratch
    int64_t packed[<int> MAX_TASKS + 1]  # and in the result
    char* staged_indices
    char* staged_values
    Integers indptr
    char* indices
    char* values


cdef inline bint merge_rows(
    Merge* job, int64_t task, bint adding, index_t* cols, value_t* result
) noexcept nogil:
    """False unless every row is valid and strictly ascends."""
    cdef Matrix left = job.rows.matrix, right = job.right
    cdef Integers indptr = job.indptr
    cdef const index_t* left_cols = <const index_t*> left.indices.data
    cdef const index_t* right_cols = <const index_t*> right.indices.data
    cdef value_t* left_values = <value_t*> left.values
    cdef value_t* right_values = <value_t*> right.values
    cdef int64_t row, i, i_stop, j, j_stop, a, b, col, previous
    cdef bint negating = job.negating
    cdef int64_t slot = 0, room = job.staged[task + 1] - job.staged[task]
    cols += job.staged[task]
    result += job.staged[task]
    for row in range(job.rows.first[task], job.rows.first[task + 1]):
        if not (find_row(&left, row, &i, &i_stop) and find_row(&right, row, &j, &j_stop)):
            return False
        if unlikely(slot + (j_stop - j) + adding * (i_stop - i) > room):
            return False
        previous = -1
        while i < i_stop and j < j_stop:
            a, b = read_once(left_cols + i), read_once(right_cols + j)
            if a == b:
                col = a
                if adding:
                    result[slot] = add(left_values[i], signed_as(right_values[j], negating))
                else:
                    result[slot] = multiply(left_values[i], right_values[j])
                i, j = i + 1, j + 1
            elif a < b:
                col = a
                if adding:
                    result[slot] = left_values[i]
                i += 1
            else:
                col = b
                if adding:
                    result[slot] = signed_as(right_values[j], negating)
                j += 1
            if unlikely(col <= previous):
                return False
            previous = col
            if adding or a == b:
                cols[slot] = <index_t> col
                slot += 1
        while i < i_stop or j < j_stop:
            col = read_once(left_cols + i if i < i_stop else right_cols + j)
            if unlikely(col <= previous):
                return False
            previous = col
            if adding:
                cols[slot] = <index_t> col
                if i < i_stop:
                    result[slot] = left_values[i]
                else:
                    result[slot] = signed_as(right_values[j], negating)
                slot += 1
            i, j = i + 1, j + (i >= i_stop)
        if unlikely(previous >= left.col_count):
            return False
        store(indptr, row + 1, slot)
    job.packed[task + 1] = slot
    return True


cdef inline value_t signed_as(value_t value, bint negating) noexcept nogil:
    return negate(value) if negating else value


cdef bint merge_with(Merge* job, int64_t task, index_t* cols, value_t* result) noexcept nogil:
    # A constant lets the compiler drop the other operation from the loop.
    if job.adding:
        return merge_rows(job, task, True, cols, result)
    return merge_rows(job, task, False, cols, result)


cdef bint merge_as(Merge* job, int64_t task, value_t* result) noexcept nogil:
    if job.right.indices.size == 8:
        return merge_with(job, task, <int64_t*> job.staged_indices, result)
    return merge_with(job, task, <int32_t*> job.staged_indices, result)


cdef void stage_rows(void* context, int64_t task, int _worker) noexcept nogil:
    cdef Merge* job = <Merge*> context
    cdef bint valid
    if job.dtype == FLOAT32:
        valid = merge_as(job, task, <float*> job.staged_values)
    elif job.dtype == FLOAT64:
        valid = merge_as(job, task, <double*> job.staged_values)
    elif job.dtype == COMPLEX64:
        valid = merge_as(job, task, <Complex64*> job.staged_values)
    elif job.dtype == COMPLEX128:
        valid = merge_as(job, task, <Complex128*> job.staged_values)
    else:
        valid = merge_as(job, task, <uint64_t*> job.staged_values)
    if not valid:
        job.rows.failed = True


cdef void pack_rows(void* context, int64_t task, int _worker) noexcept nogil:
    cdef const Merge* job = <const Merge*> context
    cdef Integers indptr = job.indptr
    cdef int64_t row, source = job.staged[task], target = job.packed[task]
    cdef int64_t count = job.packed[task + 1] - target, size = job.right.indices.size
    memcpy(job.indices + target * size, job.staged_indices + source * size, count * size)
    size = item_size(job.dtype)
    memcpy(job.values + target * size, job.staged_values + source * size, count * size)
    for row in range(job.rows.first[task], job.rows.first[task + 1]):
        store(indptr, row + 1, load(indptr, row + 1) + target)


cdef int64_t entries_of(const Matrix* matrix, int64_t first, int64_t last) noexcept:
    """How many entries these rows have. Where indptr is bad, the merge will find that out."""
    cdef int64_t count = <uint64_t> load(matrix.indptr, last) - load(matrix.indptr, first)
    return 0 if outside(count, matrix.indices.length + 1) else count


def merge(tuple left not None, tuple right not None, int64_t col_count, ufunc, indptr_dtype):
    """Apply NumPy's add, subtract or multiply to two matrices, each (indptr, indices, values).

    The result is None unless both are valid, and the columns of their rows strictly ascend.
    """
    cdef Merge job
    cdef bint adding = ufunc is not np.multiply
    dtype = np.promote_types(np.promote_types(left[1].dtype, right[1].dtype), np.int32)
    left_cols = np.ascontiguousarray(left[1], dtype)
    right_cols = np.ascontiguousarray(right[1], dtype)
    job.rows.matrix = read_matrix(left[0], left_cols, left[2], col_count)
    job.right = read_matrix(right[0], right_cols, right[2], col_count)
    job.adding, job.negating = adding, ufunc is np.subtract
    job.dtype = common_dtype(left[2], right[2])
    if job.rows.matrix.indptr.length != job.right.indptr.length:
        raise ValueError("the shapes do not match")

    cdef int threads = threads_for(len(left_cols) + len(right_cols) + job.right.indptr.length)
    cdef int64_t task, first, last
    cdef Matrix left_matrix = job.rows.matrix
    if len(left_cols) < len(right_cols):  # the larger operand decides where to cut
        job.rows.matrix = job.right
    split_rows(&job.rows, tasks_for(threads))
    job.rows.matrix = left_matrix
    for task in range(job.rows.tasks):
        first, last = job.rows.first[task], job.rows.first[task + 1]
        job.staged[task + 1] = (
            entries_of(&job.right, first, last) + adding * entries_of(&job.rows.matrix, first, last)
        )
    cdef int64_t room = accumulate_sizes(job.staged, job.rows.tasks)
    if room > len(left_cols) + len(right_cols):
        return None
    cdef int64_t value_bytes = (room + room % 2) * item_size(job.dtype)  # aligns the indices
    cdef Scratch scratch = borrow_scratch(value_bytes + room * job.right.indices.size)
    job.staged_values, job.staged_indices = scratch.data, scratch.data + value_bytes
    indptr = new_result((job.right.indptr.length,), indptr_dtype)
    indptr[0], job.indptr = 0, integers(indptr)
    watch_overflow()
    if not run_tasks(stage_rows, &job.rows, threads):
        return_scratch(scratch)
        return None
    cdef bint overflowed = has_overflowed()

    cdef int64_t count = accumulate_sizes(job.packed, job.rows.tasks)
    indices, values = new_result((count,), dtype), new_result((count,), left[2].dtype)
    job.indices, job.values = cnp.PyArray_BYTES(indices), cnp.PyArray_BYTES(values)
    run_tasks(pack_rows, &job.rows, threads)
    return_scratch(scratch)
    if overflowed:
        report_overflow(ufunc.__name__.encode())
    return indptr, indices, values
