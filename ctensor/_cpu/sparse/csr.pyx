"""Checks on the structure of a sparse tensor, and the parallel loop over a CSR matrix's rows.

One thread takes a whole row, in the order of its entries, so no result's bits depend on the thread
count. A kernel that meets a bad index stops and raises IndexError.
"""

cimport numpy as cnp
from libc.stdint cimport int64_t, uint64_t

from ctensor._core.abi cimport COMPLEX64, COMPLEX128, FLOAT32, FLOAT64, INT64, MAX_DIMS, UINT64
from ctensor._core.dtype cimport code_of
from ctensor._core.threads cimport Task, parallel_for, part_start, threads_for
from ctensor._cpu.sparse.arrays cimport (
    BYTES_AHEAD, Integers, elements, integers, load, outside, prefetch, store,
)

import numpy as np

cnp.import_array()

cdef enum:
    TASKS_PER_THREAD = 8
    # Coordinates checked at a time, so that all of their axes are read from cache.
    CHECKED_TOGETHER = 8


cdef struct Expansion:
    Rows rows
    Integers result


cdef struct BoundsJob:
    Integers axes[MAX_DIMS]
    int64_t extents[MAX_DIMS]
    int axis_count
    int64_t tasks
    bint failed


cdef Matrix read_matrix(indptr, indices, values, int64_t col_count) except *:
    """The caller keeps the arrays alive. `values` may be None."""
    cdef Matrix result
    result.indptr, result.indices = integers(indptr), integers(indices)
    result.values = NULL
    if values is not None:
        result.values = elements(values, result.indices.length, False)
    result.col_count = col_count
    if (
        result.indptr.length == 0
        or col_count < 0
        or load(result.indptr, 0) != 0
        or load(result.indptr, result.indptr.length - 1) != result.indices.length
    ):
        raise IndexError("indptr does not span the entries")
    return result


cdef int common_dtype(cnp.ndarray left, cnp.ndarray right) except -1:
    cdef int dtype = code_of(left.descr)
    if dtype != code_of(right.descr) or dtype not in (
        INT64, UINT64, FLOAT32, FLOAT64, COMPLEX64, COMPLEX128
    ):
        raise TypeError(f"no kernel combines {left.dtype} with {right.dtype}")
    return dtype


cdef bint run_rows(Task run, Rows* job, int threads) except -1:
    """Run over tasks of about equal entries plus rows; False if any task failed."""
    cdef Integers indptr = job.matrix.indptr
    cdef int64_t rows = indptr.length - 1, task, low = 0, high, middle, goal
    cdef int64_t tasks = 1 if threads == 1 else threads * TASKS_PER_THREAD
    cdef int64_t whole[2]
    cdef int64_t[::1] first_row
    job.failed = False
    if threads == 1:
        whole[0], whole[1] = 0, rows
        job.first = whole
    else:
        first_row = np.empty(tasks + 1, np.int64)
        for task in range(tasks):
            goal, high = part_start(job.matrix.indices.length + rows, tasks, task), rows
            while task and low < high:
                middle = low + (high - low) // 2
                if load(indptr, middle) < goal - middle:
                    low = middle + 1
                else:
                    high = middle
            first_row[task] = low
        first_row[tasks] = rows
        job.first = &first_row[0]
    with nogil:
        parallel_for(run, job, tasks, threads)
    return not job.failed


cdef int require_rows(Task run, Rows* job, int threads) except -1:
    if not run_rows(run, job, threads):
        raise IndexError("an index is out of bounds")
    return 0


cdef inline uint64_t largest_of(Integers indices, int64_t start, int64_t count) noexcept nogil:
    """The largest of these indices, taking a negative one as huge."""
    cdef uint64_t largest = 0
    cdef int64_t at
    prefetch(<size_t> indices.data + start * indices.stride + BYTES_AHEAD)
    prefetch(<size_t> indices.data + (start + count // 2) * indices.stride + BYTES_AHEAD)
    for at in range(count):
        largest = max(largest, <uint64_t> load(indices, start + at))
    return largest


cdef void check_bounds(void* context, int64_t task, int _worker) noexcept nogil:
    cdef BoundsJob* job = <BoundsJob*> context
    cdef int64_t start = part_start(job.axes[0].length, job.tasks, task)
    cdef int64_t stop = part_start(job.axes[0].length, job.tasks, task + 1)
    cdef uint64_t largest
    cdef int axis
    while start < stop:
        for axis in range(job.axis_count):
            if start + CHECKED_TOGETHER <= stop:  # a constant count lets the compiler unroll
                largest = largest_of(job.axes[axis], start, CHECKED_TOGETHER)
            else:
                largest = largest_of(job.axes[axis], start, stop - start)
            if outside(largest, job.extents[axis]):
                job.failed = True
                return
        start += CHECKED_TOGETHER


def in_bounds(tuple coordinates not None, tuple extents not None):
    """Whether each 1-D array of `coordinates`, all of one length, stays below its extent."""
    cdef BoundsJob job
    cdef int axis
    if not 0 < len(coordinates) == len(extents) <= MAX_DIMS:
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
    cdef Rows* job = <Rows*> context
    cdef Matrix matrix = job.matrix
    cdef int64_t row, at, start, stop, col, previous
    for row in range(job.first[task], job.first[task + 1]):
        if not find_row(&matrix, row, &start, &stop):
            job.failed = True
            return
        previous = -1
        for at in range(start, stop):
            col = load(matrix.indices, at)
            if col <= previous or col >= matrix.col_count:
                job.failed = True
                return
            previous = col


def is_canonical(indptr, indices, col_count):
    """Whether the structure is valid, and the columns of every row strictly ascend."""
    cdef Rows job
    job.matrix = read_matrix(indptr, indices, None, col_count)
    return run_rows(check_ascending, &job, threads_for(job.matrix.indices.length))


cdef void write_rows(void* context, int64_t task, int _worker) noexcept nogil:
    cdef Rows* job = <Rows*> context
    cdef Matrix matrix = job.matrix
    cdef Integers rows = (<Expansion*> context).result
    cdef int64_t row, at, start, stop
    for row in range(job.first[task], job.first[task + 1]):
        if not find_row(&matrix, row, &start, &stop):
            job.failed = True
            return
        for at in range(start, stop):
            store(rows, at, row)


def expand_rows(indptr, indices, dtype):
    """The row of each entry, as an array of `dtype`."""
    cdef Expansion job
    job.rows.matrix = read_matrix(indptr, indices, None, 0)
    rows = np.empty(job.rows.matrix.indices.length, dtype)
    job.result = integers(rows)
    require_rows(write_rows, &job.rows, threads_for(job.result.length))
    return rows
