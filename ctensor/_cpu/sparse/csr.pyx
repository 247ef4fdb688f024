"""The operands of the sparse kernels, the parallel loop over rows, and checks on a structure.

A kernel takes a CSR matrix as the tuple (indptr, indices, values, number of columns). One thread
takes a whole row, in the order of its entries, so no result's bits depend on the thread count. A
kernel that meets a bad index stops and raises IndexError.
"""

cimport cython
cimport numpy as cnp
from cpython.ref cimport PyObject
from libc.stdint cimport int64_t, uint64_t

from ctensor._core.abi cimport (
    COMPLEX64, COMPLEX128, FLOAT32, FLOAT64, INT8, INT16, INT32, INT64, MAX_DIMS, UINT8, UINT64,
)
from ctensor._core.dtype cimport code_of, dtype_of
from ctensor._cpu.common.loop cimport GROUP, STREAM_AHEAD, prefetch_at
from ctensor._cpu.common.recycling cimport RECYCLED_FROM, start_recycling, stop_recycling
from ctensor._cpu.common.workers cimport Part, Task, Workers, Workspace, part_start, workers_for

import numpy as np

cnp.import_array()


cdef int bad_index() except -1:
    raise IndexError("an index is out of bounds")


cdef cnp.ndarray new_array(object shape, cnp.dtype dtype):
    """`np.empty`, in recycled memory if it is large: fresh pages can cost as much as the kernel."""
    size = dtype.itemsize
    for extent in shape if type(shape) is tuple else (shape,):
        size *= extent
    previous = start_recycling() if size >= RECYCLED_FROM else None
    try:
        return np.empty(shape, dtype)
    finally:
        stop_recycling(previous)


cdef cnp.ndarray as_dense(cnp.ndarray array, cnp.dtype dtype, int64_t count):
    """An array of `count` elements, copied unless it is C-contiguous and of this dtype."""
    if array.descr is not dtype or not cnp.PyArray_ISCARRAY_RO(array):
        array = np.require(array, dtype, ["C", "A", "E"])
    if cnp.PyArray_NBYTES(array) != count * dtype.itemsize:
        raise ValueError(f"expected {count} elements, not {array.size}")
    return array


@cython.no_gc
cdef class Arrays:
    pass

cdef class Int8Arrays(Arrays):
    pass

cdef class Int16Arrays(Arrays):
    pass

cdef class Int32Arrays(Arrays):
    pass

cdef class Int64Arrays(Arrays):
    pass

cdef class Float32Arrays(Arrays):
    pass

cdef class Float64Arrays(Arrays):
    pass

cdef class Complex64Arrays(Arrays):
    pass

cdef class Complex128Arrays(Arrays):
    pass


cdef object flattened(cnp.ndarray array, cnp.dtype signed_dtype):
    if array is None:
        return None
    if signed_dtype is not None:
        array = array.view(signed_dtype)
    return array if array.ndim == 1 else array.reshape(-1)


cdef Arrays acquire(arrays_t arrays, int dtype, source, result):
    arrays.dtype, arrays.source, arrays.result = dtype, source, result
    return arrays


cdef Arrays hold(cnp.dtype dtype, source, result):
    """Memoryviews of C-contiguous arrays of this dtype. Either may be None."""
    cdef int code = code_of(dtype)
    cdef cnp.dtype view = None
    if UINT8 <= code <= UINT64:
        code += INT8 - UINT8
        view = dtype_of(code)
    source, result = flattened(source, view), flattened(result, view)
    if code == INT8:
        return acquire(Int8Arrays(), code, source, result)
    if code == INT16:
        return acquire(Int16Arrays(), code, source, result)
    if code == INT32:
        return acquire(Int32Arrays(), code, source, result)
    if code == INT64:
        return acquire(Int64Arrays(), code, source, result)
    if code == FLOAT32:
        return acquire(Float32Arrays(), code, source, result)
    if code == FLOAT64:
        return acquire(Float64Arrays(), code, source, result)
    if code == COMPLEX64:
        return acquire(Complex64Arrays(), code, source, result)
    if code == COMPLEX128:
        return acquire(Complex128Arrays(), code, source, result)
    raise TypeError(f"the sparse kernels do not compute in {dtype}")


cdef Vector as_vector(cnp.ndarray array) except *:
    if not (
        array is not None
        and array.ndim == 1
        and cnp.PyArray_ISBEHAVED_RO(array)
        and code_of(array.descr) >= 0
    ):
        raise TypeError("expected an aligned 1-D array of numbers")
    return Vector(
        cnp.PyArray_BYTES(array), cnp.PyArray_DIM(array, 0), cnp.PyArray_STRIDE(array, 0),
        cnp.PyArray_ITEMSIZE(array),
    )


cdef Vector as_integers(cnp.ndarray array) except *:
    """A Vector for `load` and `store`."""
    cdef Vector vector = as_vector(array)
    if vector.size == 1 or not cnp.PyArray_ISSIGNED(array):
        raise TypeError("expected an array of int16, int32 or int64")
    return vector


cdef Matrix as_matrix(tuple arrays) except *:
    cdef Matrix matrix
    indptr, indices, values, matrix.cols = arrays
    matrix.indptr, matrix.indices = as_integers(indptr), as_integers(indices)
    matrix.values = as_vector(values)
    matrix.rows, matrix.entries = matrix.indptr.length - 1, matrix.indices.length
    if matrix.rows < 0 or matrix.cols < 0 or matrix.values.length != matrix.entries:
        raise ValueError("these arrays are not those of a CSR matrix")
    if load(matrix.indptr, 0) != 0 or load(matrix.indptr, matrix.rows) != matrix.entries:
        bad_index()
    return matrix


cdef cnp.dtype loop_index_dtype(int64_t size):
    """The `index_t` in which the loops read indices of `size` bytes."""
    return dtype_of(INT64 if size == 8 else INT32)


cdef bint is_value_dtype(cnp.dtype dtype) except -1:
    """Whether `hold` gives a `values_t` for it."""
    return code_of(dtype) in (INT64, UINT64, FLOAT32, FLOAT64, COMPLEX64, COMPLEX128)


@cython.final
@cython.no_gc
cdef class RowParts:
    """Runs of consecutive rows, and the parallel loop over them.

    The segments engine would need int64 offsets that it can trust, and an indptr is neither.
    """

    cdef Part rows(self, int64_t number) noexcept nogil:
        return Part(number, self.first[number], self.first[number + 1])

    cdef bint attempt(self, RowTask task, object kernel) noexcept:
        """Run a task for each part. False if any of them failed."""
        self.task, self.kernel, self.failed = task, <PyObject*> kernel, False
        with nogil:
            self.workers.each(<Task> RowParts.run_part, self, self.count)
        return not self.failed

    cdef int run(self, RowTask task, object kernel) except -1:
        return 0 if self.attempt(task, kernel) else bad_index()

    cdef int64_t accumulate(self) noexcept:
        """Returns the total of the sizes."""
        cdef int64_t number
        for number in range(self.count):
            self.starts[number + 1] += self.starts[number]
        return self.starts[self.count]

    cdef void run_part(self, Part part, Workspace space) noexcept nogil:
        if not self.task(<object> self.kernel, self.rows(part.number), space):
            self.failed = True


cdef RowParts split_evenly(int64_t rows, Workers workers, int64_t count=0):
    """Parts of about equal rows: `count` of them, or enough for the workers."""
    cdef RowParts parts = RowParts.__new__(RowParts)
    cdef int64_t number
    parts.workers, parts.count = workers, count or workers.parts_for(rows)
    parts.first.resize(parts.count + 1)
    parts.starts.resize(parts.count + 1)
    for number in range(parts.count + 1):
        parts.first[number] = part_start(rows, parts.count, number)
    return parts


cdef RowParts split_rows(const Matrix* matrix, Workers workers, int64_t count=0):
    """As `split_evenly`, but the parts have about equal entries plus rows."""
    cdef RowParts parts = split_evenly(matrix.rows, workers, count)
    cdef int64_t work = matrix.entries + matrix.rows, slack = work // (8 * parts.count)
    cdef int64_t number, low = 0, high, middle, goal, reached
    for number in range(1, parts.count):
        goal, high = part_start(work, parts.count, number), matrix.rows
        middle = max(low, parts.first[number])  # right at once if the rows are alike
        while low < high:
            reached = load(matrix.indptr, middle)
            if reached < goal - middle - slack:
                low = min(middle + 1, high)
            elif reached > goal - middle + slack:
                high = middle
            else:
                low = high = middle
            middle = low + (high - low) // 2
        parts.first[number] = low
    return parts


@cython.final
@cython.no_gc
cdef class Survey:
    """A pass over all the indices of a matrix.

    Its loops run across the ends of rows, and so vectorise. What they find is only used to size
    tables and to refuse a call, so they need not read each index once.
    """


cdef Survey new_survey(const Matrix* matrix, Arrays indices, RowParts parts):
    cdef Survey survey = Survey.__new__(Survey)
    survey.matrix, survey.indices = matrix[0], indices
    survey.low.resize(parts.count)
    survey.high.resize(parts.count)
    return survey


cdef inline (int64_t, int64_t) extremes(
    const index_t[::1] indices, int64_t start, int64_t stop
) noexcept nogil:
    # Four quarters at once, since each minimum has to wait for the one before.
    cdef index_t low = indices[start], high = low, a, b, c, d
    cdef int64_t at, quarter = (stop - start) // 4
    for at in range(start, start + quarter):
        a, b = indices[at], indices[at + quarter]
        c, d = indices[at + 2 * quarter], indices[at + 3 * quarter]
        low, high = min(low, min(min(a, b), min(c, d))), max(high, max(max(a, b), max(c, d)))
    for at in range(start + 4 * quarter, stop):
        low, high = min(low, indices[at]), max(high, indices[at])
    return low, high


cdef bint find_window(Survey survey, Part rows, Workspace _space) noexcept nogil:
    cdef int64_t start, stop, low, high
    survey.low[rows.number], survey.high[rows.number] = survey.matrix.cols, 0
    if not find_entries(&survey.matrix, rows, &start, &stop):
        return False
    if start == stop:
        return True
    if survey.indices.dtype == INT64:
        low, high = extremes((<Int64Arrays> survey.indices).source, start, stop)
    else:
        low, high = extremes((<Int32Arrays> survey.indices).source, start, stop)
    if low < 0 or high >= survey.matrix.cols:
        return False
    survey.low[rows.number], survey.high[rows.number] = low, high + 1
    return True


cdef Survey find_windows(const Matrix* matrix, Arrays indices, RowParts parts):
    cdef Survey survey = new_survey(matrix, indices, parts)
    parts.run(<RowTask> widest(find_window), survey)
    return survey


cdef bint check_rows(Survey survey, Part rows, Workspace space) noexcept nogil:
    cdef Vector indptr = survey.matrix.indptr
    cdef int64_t row, start = 0, stop
    for row in range(rows.first, rows.last + 1):
        stop = load(indptr, row)
        if stop < start:
            return False
        start = stop
    return find_window(survey, rows, space)


cdef inline int64_t count_falls(
    const index_t[::1] indices, int64_t start, int64_t stop
) noexcept nogil:
    """How many of these indices are not above the one before."""
    cdef int64_t at, falls = 0
    for at in range(start + 1, stop):
        falls += indices[at] <= indices[at - 1]
    return falls


cdef bint check_ascending(Survey survey, Part rows, Workspace _space) noexcept nogil:
    """The columns may fall only from one row to the next, so count the falls there and in all."""
    cdef Matrix matrix = survey.matrix
    cdef int64_t row, start, stop, falls, first, last = -1
    if not find_entries(&matrix, rows, &start, &stop):
        return False
    if survey.indices.dtype == INT64:
        falls = count_falls((<Int64Arrays> survey.indices).source, start, stop)
    else:
        falls = count_falls((<Int32Arrays> survey.indices).source, start, stop)
    for row in range(rows.first, rows.last):
        if not find_row(&matrix, row, &start, &stop):
            return False
        if start < stop:
            first = load(matrix.indices, start)
            falls -= first <= last
            last = load(matrix.indices, stop - 1)
            if outside(first, matrix.cols) or outside(last, matrix.cols):
                return False
    return falls == 0


cdef bint check_all(const Matrix* matrix, Arrays indices, RowTask check) except -1:
    parts = split_rows(matrix, workers_for(matrix.entries // 4 + matrix.rows))
    return parts.attempt(check, new_survey(matrix, indices, parts))


cdef bint passes(tuple arrays, RowTask check) except -1:
    cdef Matrix matrix
    try:
        matrix = as_matrix(arrays)
    except IndexError:
        return False
    dtype = loop_index_dtype(matrix.indices.size)
    indices = as_dense(arrays[1], dtype, matrix.entries)
    return check_all(&matrix, hold(dtype, indices, None), check)


def is_valid(tuple arrays not None):
    """Whether indptr rises from 0 to the number of entries, and every column is within bounds."""
    return passes(arrays, <RowTask> widest(check_rows))


def is_canonical(tuple arrays not None):
    """Whether the structure is valid, and the columns of every row strictly ascend."""
    return passes(arrays, <RowTask> widest(check_ascending))


cdef int require_rows(const Matrix* matrix, Arrays indices) except -1:
    """`require_valid`, for a kernel that holds the indices already."""
    return 0 if check_all(matrix, indices, <RowTask> widest(check_rows)) else bad_index()


cdef int require_valid(tuple arrays) except -1:
    return 0 if is_valid(arrays) else bad_index()


@cython.final
cdef class BoundsCheck:
    cdef Vector axes[MAX_DIMS]
    cdef int64_t extents[MAX_DIMS]
    cdef int ndim

    cdef bint check(self, Part entries, Workspace _space) noexcept nogil:
        """A few entries at a time, so that axes which are interleaved are read from memory once."""
        cdef int64_t first = entries.first
        cdef uint64_t largest
        cdef int axis
        while first < entries.last:
            for axis in range(self.ndim):
                if first + GROUP <= entries.last:  # a constant count lets the compiler unroll
                    largest = largest_of(self.axes[axis], first, GROUP)
                else:
                    largest = largest_of(self.axes[axis], first, entries.last - first)
                if outside(largest, self.extents[axis]):
                    return False
            first += GROUP
        return True


cdef inline uint64_t largest_of(Vector indices, int64_t first, int64_t count) noexcept nogil:
    """The largest of these indices, taking a negative one as huge."""
    cdef uint64_t largest = 0
    cdef int64_t at
    prefetch_at(indices.data + STREAM_AHEAD, first, indices.stride)
    prefetch_at(indices.data + STREAM_AHEAD, first + count // 2, indices.stride)
    for at in range(count):
        largest = max(largest, <uint64_t> load(indices, first + at))
    return largest


def in_bounds(tuple coordinates not None, tuple extents not None):
    """Whether each 1-D array of `coordinates`, all of one length, stays below its extent."""
    cdef BoundsCheck kernel = BoundsCheck()
    cdef int axis
    if not 0 < len(coordinates) == len(extents) <= MAX_DIMS:
        raise ValueError("expected one array for each extent")
    kernel.ndim = len(extents)
    for axis in range(kernel.ndim):
        kernel.axes[axis], kernel.extents[axis] = as_integers(coordinates[axis]), extents[axis]
        if kernel.axes[axis].length != kernel.axes[0].length:
            raise ValueError("the arrays differ in length")
    cdef int64_t count = kernel.axes[0].length
    return split_evenly(count, workers_for(count)).attempt(<RowTask> BoundsCheck.check, kernel)


@cython.final
cdef class Expansion:
    cdef Matrix matrix
    cdef Vector result

    cdef bint write(self, Part rows, Workspace _space) noexcept nogil:
        cdef Matrix matrix = self.matrix
        cdef Vector result = self.result
        cdef int64_t row, at, start, stop
        for row in range(rows.first, rows.last):
            if not find_row(&matrix, row, &start, &stop):
                return False
            for at in range(start, stop):
                store(result, at, row)
        return True


def expand_rows(tuple arrays not None, cnp.dtype dtype not None):
    """The row of each entry, as an array of `dtype`."""
    cdef Expansion kernel = Expansion()
    kernel.matrix = as_matrix(arrays)
    rows = new_array(kernel.matrix.entries, dtype)
    kernel.result = as_integers(rows)
    split_rows(&kernel.matrix, workers_for(len(rows))).run(<RowTask> Expansion.write, kernel)
    return rows
