"""Checks on the structure of a sparse tensor, and the parallel loop over a CSR matrix's rows.

One thread takes a whole row, in the order of its entries, so no result's bits depend on the thread
count. A kernel that meets a bad index stops and raises IndexError.
"""

cimport numpy as cnp
from libc.stdint cimport int32_t, int64_t, uint64_t

from ctensor._core.abi cimport COMPLEX64, COMPLEX128, FLOAT32, FLOAT64, INT64, MAX_DIMS, UINT64
from ctensor._core.dtype cimport code_of
from ctensor._core.threads cimport Task, parallel_for, part_start, threads_for
from ctensor._cpu.common.recycling cimport RECYCLED_FROM, start_recycling, stop_recycling
from ctensor._cpu.sparse.arrays cimport (
    BYTES_AHEAD, Integers, elements, integers, load, outside, prefetch, store, widest,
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


cdef inline bint has_loops(int dtype) noexcept:
    return dtype in (INT64, UINT64, FLOAT32, FLOAT64, COMPLEX64, COMPLEX128)


cdef int common_dtype(cnp.ndarray left, cnp.ndarray right) except -1:
    cdef int dtype = code_of(left.descr)
    if dtype != code_of(right.descr) or not has_loops(dtype):
        raise TypeError(f"no kernel combines {left.dtype} with {right.dtype}")
    return dtype


cdef bint fit_together(cnp.ndarray indices, cnp.ndarray values, cnp.ndarray dense) except -1:
    """Whether the loops of a product can take these arrays as they are."""
    return (
        cnp.PyArray_TYPE(values) == cnp.PyArray_TYPE(dense)
        and has_loops(code_of(values.descr))
        and cnp.PyArray_ITEMSIZE(indices) >= 4
        and cnp.PyArray_ISCARRAY_RO(indices)
        and cnp.PyArray_ISCARRAY_RO(values)
        and cnp.PyArray_ISCARRAY_RO(dense)
    )


cdef cnp.ndarray new_result(tuple shape, object dtype):
    """`np.empty`, in recycled memory if it is large: fresh pages can cost as much as the kernel."""
    size = dtype.itemsize
    for extent in shape:
        size *= extent
    if size < RECYCLED_FROM:
        return np.empty(shape, dtype)
    previous = start_recycling()
    try:
        return np.empty(shape, dtype)
    finally:
        stop_recycling(previous)


cdef int64_t tasks_for(int threads) noexcept:
    return 1 if threads == 1 else min(threads * TASKS_PER_THREAD, <int> MAX_TASKS)


cdef void split_rows(Rows* job, int64_t tasks) noexcept:
    """Cut the rows into tasks of about equal entries plus rows."""
    cdef Integers indptr = job.matrix.indptr
    cdef int64_t rows = indptr.length - 1, work = job.matrix.indices.length + rows
    cdef int64_t task, low = 0, high, middle, goal, reached, slack = work // (8 * tasks)
    job.tasks, job.first[0], job.first[tasks] = tasks, 0, rows
    for task in range(1, tasks):
        goal, high = part_start(work, tasks, task), rows
        middle = max(low, part_start(rows, tasks, task))  # right at once if the rows are alike
        while low < high:
            reached = load(indptr, middle)
            if reached < goal - middle - slack:
                low = min(middle + 1, high)
            elif reached > goal - middle + slack:
                high = middle
            else:
                low = high = middle
            middle = low + (high - low) // 2
        job.first[task] = low


cdef bint run_tasks(Task run, Rows* job, int threads) noexcept:
    """False if any task failed."""
    job.failed = False
    with nogil:
        parallel_for(run, job, job.tasks, threads)
    return not job.failed


cdef int require_tasks(Task run, Rows* job, int threads) except -1:
    if not run_tasks(run, job, threads):
        raise IndexError("an index is out of bounds")
    return 0


cdef int64_t accumulate_sizes(int64_t* starts, int64_t count) noexcept:
    """Turn the sizes in starts[1:count + 1] into where each part starts. Returns their total."""
    cdef int64_t part
    starts[0] = 0
    for part in range(count):
        starts[part + 1] += starts[part]
    return starts[count]


cdef inline int64_t falls_in(const index_t* data, int64_t count, bint or_stays) noexcept nogil:
    cdef int64_t at, falls = 0
    for at in range(1, count):
        falls += data[at] <= data[at - 1] if or_stays else data[at] < data[at - 1]
    return falls


cdef inline int64_t count_falls(
    Integers array, int64_t start, int64_t stop, bint or_stays
) noexcept nogil:
    """How many of these numbers are below the one before, or with `or_stays`, not above it."""
    cdef int64_t at, before, after, falls = 0
    if array.stride == array.size == 8:
        return falls_in(<int64_t*> array.data + start, stop - start, or_stays)
    if array.stride == array.size == 4:
        return falls_in(<int32_t*> array.data + start, stop - start, or_stays)
    for at in range(start + 1, stop):
        before, after = load(array, at - 1), load(array, at)
        falls += after < before or (or_stays and after == before)
    return falls


cdef inline (int64_t, int64_t) extremes_in(const index_t* data, int64_t count) noexcept nogil:
    # Four quarters at once, since each minimum has to wait for the one before.
    cdef index_t low = data[0], high = data[0], a, b, c, d
    cdef int64_t at, quarter = count // 4
    for at in range(quarter):
        a, b, c, d = data[at], data[at + quarter], data[at + 2 * quarter], data[at + 3 * quarter]
        low, high = min(low, min(min(a, b), min(c, d))), max(high, max(max(a, b), max(c, d)))
    for at in range(4 * quarter, count):
        low, high = min(low, data[at]), max(high, data[at])
    return low, high


cdef inline (int64_t, int64_t) extremes(Integers array, int64_t start, int64_t stop) noexcept nogil:
    """The least and the greatest of one or more numbers."""
    cdef int64_t at, low = load(array, start), high = low
    if array.stride == array.size == 8:
        return extremes_in(<int64_t*> array.data + start, stop - start)
    if array.stride == array.size == 4:
        return extremes_in(<int32_t*> array.data + start, stop - start)
    for at in range(start, stop):
        low, high = min(low, load(array, at)), max(high, load(array, at))
    return low, high


cdef inline bint find_entries(
    const Rows* job, int64_t task, int64_t* start, int64_t* stop
) noexcept nogil:
    """Where the entries of a task's rows start and stop. False if indptr is bad there."""
    cdef Integers indptr = job.matrix.indptr
    start[0], stop[0] = load(indptr, job.first[task]), load(indptr, job.first[task + 1])
    return (
        0 <= start[0] <= stop[0] <= job.matrix.indices.length
        and count_falls(indptr, job.first[task], job.first[task + 1] + 1, False) == 0
    )


cdef void survey_rows(void* context, int64_t task, int _worker) noexcept nogil:
    cdef Survey* job = <Survey*> context
    cdef int64_t start, stop, low, high
    job.low[task], job.high[task] = job.rows.matrix.col_count, 0
    if not find_entries(&job.rows, task, &start, &stop):
        job.rows.failed = True
    elif start < stop:
        low, high = extremes(job.rows.matrix.indices, start, stop)
        if low < 0 or high >= job.rows.matrix.col_count:
            job.rows.failed = True
        else:
            job.low[task], job.high[task] = low, high + 1


cdef int require_survey(Survey* job, int threads) except -1:
    """Check the whole structure, and find the columns that each task's rows reach."""
    return require_tasks(widest(survey_rows), &job.rows, threads)


cdef int require_valid(const Matrix* matrix) except -1:
    cdef Survey job
    cdef int threads = threads_for((matrix.indices.length + matrix.indptr.length) // 4)
    job.rows.matrix = matrix[0]
    split_rows(&job.rows, tasks_for(threads))
    return require_survey(&job, threads)


def is_valid(indptr, indices, col_count):
    """Whether indptr rises from 0 to the number of entries, and every column is within bounds."""
    cdef Matrix matrix
    try:
        matrix = read_matrix(indptr, indices, None, col_count)
        require_valid(&matrix)
    except IndexError:
        return False
    return True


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
    """The columns may fall only from one row to the next, so count the falls there and in all."""
    cdef Rows* job = <Rows*> context
    cdef Matrix matrix = job.matrix
    cdef int64_t row, start, stop, first, last = -1
    if not find_entries(job, task, &start, &stop):
        job.failed = True
        return
    cdef int64_t falls = count_falls(matrix.indices, start, stop, True)
    for row in range(job.first[task], job.first[task + 1]):
        if not find_row(&matrix, row, &start, &stop):
            job.failed = True
            return
        if start < stop:
            first = load(matrix.indices, start)
            falls -= first <= last
            last = load(matrix.indices, stop - 1)
            if outside(first, matrix.col_count) or outside(last, matrix.col_count):
                job.failed = True
                return
    if falls:
        job.failed = True


def is_canonical(indptr, indices, col_count):
    """Whether the structure is valid, and the columns of every row strictly ascend."""
    cdef Rows job
    job.matrix = read_matrix(indptr, indices, None, col_count)
    cdef int threads = threads_for(job.matrix.indices.length)
    split_rows(&job, tasks_for(threads))
    return run_tasks(widest(check_ascending), &job, threads)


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
    rows = new_result((job.rows.matrix.indices.length,), dtype)
    job.result = integers(rows)
    cdef int threads = threads_for(job.result.length)
    split_rows(&job.rows, tasks_for(threads))
    require_tasks(write_rows, &job.rows, threads)
    return rows
