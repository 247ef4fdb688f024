"""Loops over the rows of a CSR matrix: checks, and products with dense and with CSR matrices.

One thread computes a whole row, in the order of its entries, so the bits of a product do not depend
on the thread count. A kernel that meets a bad index stops and raises IndexError.
"""

cimport numpy as cnp
from libc.stdint cimport INT32_MAX, int32_t, int64_t, uint64_t
from libc.string cimport memset
from libcpp.algorithm cimport sort

from ctensor._core.abi cimport (
    COMPLEX64, COMPLEX128, FLOAT32, FLOAT64, INT64, UINT64,
)
from ctensor._core.dtype cimport code_of
from ctensor._core.threads cimport Task, parallel_for, part_start, threads_for
from ctensor._cpu.csr_arrays cimport (
    Complex64, Complex128, Integers, add, elements, integers, load, load_ahead, multiply, outside,
    prefetch, read_once, store, unlikely,
)

import numpy as np

cnp.import_array()

cdef enum:
    TASKS_PER_THREAD = 8
    # Coordinates checked at a time, so that all of their axes are read from cache.
    CHECKED_TOGETHER = 64
    MAX_AXES = 32
    ENTRIES_AHEAD = 128

ctypedef fused value_t:
    uint64_t
    float
    double
    Complex64
    Complex128

ctypedef fused index_t:
    int32_t
    int64_t

# How many columns of a dense product are summed in registers at once: a pointer's type says it.
cdef struct Tile1:
    char columns[1]
cdef struct Tile4:
    char columns[4]
cdef struct Tile16:
    char columns[16]

ctypedef fused tile_t:
    Tile1
    Tile4
    Tile16


cdef struct Matrix:
    Integers indptr
    Integers indices
    const char* values
    int64_t col_count


cdef struct RowJob:
    Matrix left
    int64_t tasks
    const int64_t* first_row  # of each task
    bint failed
    int dtype
    char* result
    # A dense right operand, of left.col_count rows:
    const char* dense
    int64_t width
    # A CSR right operand, the product's structure, and (workers, right.col_count) of scratch:
    Matrix right
    int64_t* indptr
    Integers indices
    int64_t* seen_in_row
    char* sums


cdef struct BoundsJob:
    Integers axes[MAX_AXES]
    int64_t extents[MAX_AXES]
    int axis_count
    int64_t tasks
    bint failed


cdef Matrix matrix(indptr, indices, int64_t col_count) except *:
    cdef Matrix result
    result.indptr, result.indices = integers(indptr), integers(indices)
    result.values = NULL
    result.col_count = col_count
    if (
        result.indptr.length == 0
        or col_count < 0
        or load(result.indptr, 0) != 0
        or load(result.indptr, result.indptr.length - 1) != result.indices.length
    ):
        raise IndexError("indptr does not span the entries")
    return result


cdef inline bint find_row(
    const Matrix* matrix, int64_t row, int64_t* start, int64_t* stop
) noexcept nogil:
    start[0], stop[0] = load(matrix.indptr, row), load(matrix.indptr, row + 1)
    return not (outside(stop[0], matrix.indices.length + 1) or outside(start[0], stop[0] + 1))


cdef bint run_rows(Task run, RowJob* job, int threads) except -1:
    """Run over tasks of about equal entries plus rows; False if any task failed."""
    cdef Integers indptr = job.left.indptr
    cdef int64_t rows = indptr.length - 1, task, low = 0, high, middle, goal
    cdef int64_t whole[2]
    cdef int64_t[::1] first_row
    job.failed = False
    if threads == 1:
        whole[0], whole[1] = 0, rows
        job.tasks, job.first_row = 1, whole
    else:
        job.tasks = threads * TASKS_PER_THREAD
        first_row = np.empty(job.tasks + 1, np.int64)
        for task in range(job.tasks):
            goal, high = part_start(job.left.indices.length + rows, job.tasks, task), rows
            while task and low < high:
                middle = low + (high - low) // 2
                if load(indptr, middle) < goal - middle:
                    low = middle + 1
                else:
                    high = middle
            first_row[task] = low
        first_row[job.tasks] = rows
        job.first_row = &first_row[0]
    with nogil:
        parallel_for(run, job, job.tasks, threads)
    return not job.failed


cdef int require_rows(Task run, RowJob* job, int threads) except -1:
    if not run_rows(run, job, threads):
        raise IndexError("an index is out of bounds")
    return 0


cdef void check_bounds(void* context, int64_t task, int _worker) noexcept nogil:
    cdef BoundsJob* job = <BoundsJob*> context
    cdef int64_t start = part_start(job.axes[0].length, job.tasks, task), at, extent
    cdef int64_t stop = part_start(job.axes[0].length, job.tasks, task + 1)
    cdef Integers indices
    cdef int axis
    while start < stop:
        for axis in range(job.axis_count):
            indices, extent = job.axes[axis], job.extents[axis]
            for at in range(start, min(stop, start + CHECKED_TOGETHER)):
                if outside(load_ahead(indices, at), extent):
                    job.failed = True
                    return
        start += CHECKED_TOGETHER


def in_bounds(tuple coordinates not None, tuple extents not None):
    """Whether each 1-D array of `coordinates`, all of one length, stays below its extent."""
    cdef BoundsJob job
    cdef int axis
    if not 0 < len(coordinates) == len(extents) <= MAX_AXES:
        raise ValueError("expected one array for each extent")
    job.axis_count, job.failed = len(extents), False
    for axis in range(job.axis_count):
        job.axes[axis], job.extents[axis] = integers(coordinates[axis]), extents[axis]
        if job.axes[axis].length != job.axes[0].length:
            raise ValueError("the arrays differ in length")
    cdef int threads = threads_for(job.axes[0].length)
    job.tasks = threads * TASKS_PER_THREAD
    with nogil:
        parallel_for(check_bounds, &job, job.tasks, threads)
    return not job.failed


cdef void check_ascending(void* context, int64_t task, int _worker) noexcept nogil:
    cdef RowJob* job = <RowJob*> context
    cdef Matrix left = job.left
    cdef int64_t row, at, start, stop, col, previous
    for row in range(job.first_row[task], job.first_row[task + 1]):
        if not find_row(&left, row, &start, &stop):
            job.failed = True
            return
        previous = -1
        for at in range(start, stop):
            col = load(left.indices, at)
            if col <= previous or col >= left.col_count:
                job.failed = True
                return
            previous = col


def is_canonical(indptr, indices, col_count):
    """Whether the structure is valid, and the columns of every row strictly ascend."""
    cdef RowJob job
    job.left = matrix(indptr, indices, col_count)
    return run_rows(check_ascending, &job, threads_for(job.left.indices.length))


cdef void write_rows(void* context, int64_t task, int _worker) noexcept nogil:
    cdef RowJob* job = <RowJob*> context
    cdef Matrix left = job.left
    cdef Integers rows = job.indices
    cdef int64_t row, at, start, stop
    for row in range(job.first_row[task], job.first_row[task + 1]):
        if not find_row(&left, row, &start, &stop):
            job.failed = True
            return
        for at in range(start, stop):
            store(rows, at, row)


def expand_rows(indptr, indices, dtype):
    """The row of each entry, as an array of `dtype`."""
    cdef RowJob job
    job.left = matrix(indptr, indices, 0)
    rows = np.empty(job.left.indices.length, dtype)
    job.indices = integers(rows)
    require_rows(write_rows, &job, threads_for(job.left.indices.length))
    return rows


cdef inline bint multiply_tile(
    const tile_t* tile, const index_t* indices, const value_t* values, int64_t count,
    const value_t* dense, int64_t dense_rows, int64_t width, value_t* result,
) noexcept nogil:
    """One sparse row times the first columns of `dense`."""
    cdef value_t sums[16]
    cdef value_t value
    cdef const value_t* source
    cdef int64_t at, col
    cdef size_t k
    for k in range(sizeof(tile.columns)):
        memset(sums + k, 0, sizeof(value_t))
    for at in range(count):
        col = read_once(indices + at)
        if outside(col, dense_rows):
            return False
        value, source = values[at], dense + col * width
        for k in range(sizeof(tile.columns)):
            sums[k] = add(sums[k], multiply(value, <value_t> source[k]))
    for k in range(sizeof(tile.columns)):
        result[k] = sums[k]
    return True


cdef bint multiply_vector(
    const RowJob* job, int64_t task, const index_t* indices, value_t* result
) noexcept nogil:
    cdef Matrix left = job.left
    cdef const value_t* values = <const value_t*> left.values
    cdef const value_t* vector = <const value_t*> job.dense
    cdef int64_t row, start, stop
    for row in range(job.first_row[task], job.first_row[task + 1]):
        if not find_row(&left, row, &start, &stop):
            return False
        prefetch(<size_t> (indices + start) + ENTRIES_AHEAD * sizeof(index_t))
        prefetch(<size_t> (values + start) + ENTRIES_AHEAD * sizeof(value_t))
        if not multiply_tile(
            <Tile1*> NULL, indices + start, values + start, stop - start, vector, left.col_count,
            1, result + row,
        ):
            return False
    return True


cdef bint multiply_matrix(
    const RowJob* job, int64_t task, const index_t* indices, value_t* result
) noexcept nogil:
    cdef Matrix left = job.left
    cdef const value_t* values = <const value_t*> left.values
    cdef const value_t* dense = <const value_t*> job.dense
    cdef int64_t row, start, stop, done, width = job.width
    cdef bint valid = True
    for row in range(job.first_row[task], job.first_row[task + 1]):
        if not find_row(&left, row, &start, &stop):
            return False
        done = 0
        while done + 16 <= width:
            valid &= multiply_tile(
                <Tile16*> NULL, indices + start, values + start, stop - start, dense + done,
                left.col_count, width, result + row * width + done,
            )
            done += 16
        while done + 4 <= width:
            valid &= multiply_tile(
                <Tile4*> NULL, indices + start, values + start, stop - start, dense + done,
                left.col_count, width, result + row * width + done,
            )
            done += 4
        while done < width:
            valid &= multiply_tile(
                <Tile1*> NULL, indices + start, values + start, stop - start, dense + done,
                left.col_count, width, result + row * width + done,
            )
            done += 1
    return valid


cdef bint multiply_sparse_rows(
    const RowJob* job, int64_t task, int worker, value_t* result
) noexcept nogil:
    """Gustavson's method. Without a `result`, it only counts each row's entries into indptr."""
    cdef Matrix left = job.left, right = job.right
    cdef Integers indices = job.indices
    cdef int64_t* seen_in_row = job.seen_in_row + worker * right.col_count
    cdef value_t* sums = <value_t*> job.sums + worker * right.col_count
    cdef int64_t row, at, start, stop, middle, k, first, last, col, slot, limit
    cdef value_t* left_values = <value_t*> left.values
    cdef value_t* right_values = <value_t*> right.values
    for row in range(job.first_row[task], job.first_row[task + 1]):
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


cdef void count_product(void* context, int64_t task, int worker) noexcept nogil:
    cdef RowJob* job = <RowJob*> context
    if not multiply_sparse_rows(job, task, worker, <float*> NULL):
        job.failed = True


cdef bint multiply_rows_as(
    const RowJob* job, int64_t task, int worker, value_t* result
) noexcept nogil:
    cdef char* indices = job.left.indices.data
    if job.dense == NULL:
        return multiply_sparse_rows(job, task, worker, result)
    if job.left.indices.size == 8:
        if job.width == 1:
            return multiply_vector(job, task, <int64_t*> indices, result)
        return multiply_matrix(job, task, <int64_t*> indices, result)
    if job.width == 1:
        return multiply_vector(job, task, <int32_t*> indices, result)
    return multiply_matrix(job, task, <int32_t*> indices, result)


cdef void multiply_rows(void* context, int64_t task, int worker) noexcept nogil:
    cdef RowJob* job = <RowJob*> context
    cdef bint valid
    if job.dtype == FLOAT32:
        valid = multiply_rows_as(job, task, worker, <float*> job.result)
    elif job.dtype == FLOAT64:
        valid = multiply_rows_as(job, task, worker, <double*> job.result)
    elif job.dtype == COMPLEX64:
        valid = multiply_rows_as(job, task, worker, <Complex64*> job.result)
    elif job.dtype == COMPLEX128:
        valid = multiply_rows_as(job, task, worker, <Complex128*> job.result)
    else:
        valid = multiply_rows_as(job, task, worker, <uint64_t*> job.result)
    if not valid:
        job.failed = True


cdef int product_dtype(cnp.ndarray left, cnp.ndarray right) except -1:
    cdef int dtype = code_of(left.descr)
    if dtype != code_of(right.descr) or dtype not in (
        INT64, UINT64, FLOAT32, FLOAT64, COMPLEX64, COMPLEX128
    ):
        raise TypeError(f"no kernel multiplies {left.dtype} by {right.dtype}")
    return dtype


def times_dense(indptr, indices, cnp.ndarray values not None, cnp.ndarray dense not None):
    """The product with a contiguous vector or matrix of the values' dtype."""
    cdef RowJob job
    if cnp.PyArray_NDIM(dense) not in (1, 2):
        raise ValueError("expected a vector or a matrix")
    indices = np.ascontiguousarray(indices, np.promote_types(indices.dtype, np.int32))
    job.left = matrix(indptr, indices, len(dense))
    job.dtype = product_dtype(values, dense)
    job.width = 1 if cnp.PyArray_NDIM(dense) == 1 else cnp.PyArray_DIM(dense, 1)
    job.left.values = elements(values, job.left.indices.length, False)
    job.dense = elements(dense, job.left.col_count * job.width, False)
    cdef int64_t rows = job.left.indptr.length - 1
    result = np.empty((rows, *(<object> dense).shape[1:]), values.dtype)
    job.result = elements(result, rows * job.width, True)
    work = (job.left.indices.length + rows) * min(job.width, 1024)
    require_rows(multiply_rows, &job, threads_for(work))
    return result


def times_sparse(
    left_indptr, left_indices, cnp.ndarray left_values not None,
    right_indptr, right_indices, cnp.ndarray right_values not None, int64_t col_count,
):
    """The indptr (int64), sorted indices and values of a product of two CSR matrices."""
    cdef RowJob job
    job.right = matrix(right_indptr, right_indices, col_count)
    job.left = matrix(left_indptr, left_indices, job.right.indptr.length - 1)
    job.dtype = product_dtype(left_values, right_values)
    job.dense = NULL
    job.left.values = elements(left_values, job.left.indices.length, False)
    job.right.values = elements(right_values, job.right.indices.length, False)
    cdef int64_t entries = job.left.indices.length + job.right.indices.length
    # Each thread has a dense row of scratch; together those stay in proportion to the entries.
    cdef int threads = min(threads_for(4 * entries), 1 + 8 * entries // max(col_count, 1))
    seen_in_row = np.zeros((threads, col_count), np.int64)
    sums = np.empty((threads, col_count), left_values.dtype)
    indptr = np.zeros(job.left.indptr.length, np.int64)
    job.seen_in_row = <int64_t*> cnp.PyArray_DATA(seen_in_row)
    job.sums = cnp.PyArray_BYTES(sums)
    job.indptr = <int64_t*> cnp.PyArray_DATA(indptr)
    require_rows(count_product, &job, threads)

    np.cumsum(indptr, out=indptr)
    cdef int64_t count = job.indptr[job.left.indptr.length - 1]
    wide = job.right.indices.size == 8 or col_count > INT32_MAX
    indices = np.empty(count, np.int64 if wide else np.int32)
    values = np.empty(count, left_values.dtype)
    job.indices, job.result = integers(indices), elements(values, count, True)
    seen_in_row.fill(0)
    require_rows(multiply_rows, &job, threads)
    return indptr, indices, values
