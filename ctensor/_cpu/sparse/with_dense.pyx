"""Products of a CSR matrix with a dense vector or matrix."""

cimport numpy as cnp
from libc.stdint cimport int32_t, int64_t, uint64_t
from libc.string cimport memset

from ctensor._core.abi cimport COMPLEX64, COMPLEX128, FLOAT32, FLOAT64
from ctensor._core.threads cimport threads_for
from ctensor._core.overflow cimport has_overflowed, report_overflow, watch_overflow
from ctensor._cpu.sparse.csr cimport (
    Matrix, Rows, common_dtype, find_row, fit_together, index_t, new_result, read_matrix,
    require_tasks, require_valid, split_rows, tasks_for, value_t,
)
from ctensor._cpu.sparse.arrays cimport (
    Complex64, Complex128, Integers, add, multiply, outside, prefetch, read_once,
)

cnp.import_array()

cdef enum:
    ENTRIES_AHEAD = 256
    UNROLL = 4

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


cdef struct Product:
    Rows rows
    int dtype
    const char* dense
    int64_t width
    char* result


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


cdef inline bint add_terms(
    const index_t* indices, const value_t* values, int64_t count, const value_t* vector,
    int64_t size, value_t* total,
) noexcept nogil:
    cdef int64_t at, col
    for at in range(count):
        col = read_once(indices + at)
        if outside(col, size):
            return False
        total[0] = add(total[0], multiply(<value_t> values[at], <value_t> vector[col]))
    return True


cdef bint multiply_vector(
    const Product* job, int64_t task, const index_t* indices, value_t* result
) noexcept nogil:
    cdef Matrix left = job.rows.matrix
    cdef const value_t* values = <const value_t*> left.values
    cdef const value_t* vector = <const value_t*> job.dense
    cdef int64_t row, start, stop, size = left.col_count
    cdef value_t total
    for row in range(job.rows.first[task], job.rows.first[task + 1]):
        if not find_row(&left, row, &start, &stop):
            return False
        prefetch(<size_t> (indices + start) + ENTRIES_AHEAD * sizeof(index_t))
        prefetch(<size_t> (values + start) + ENTRIES_AHEAD * sizeof(value_t))
        memset(&total, 0, sizeof(value_t))
        while start + UNROLL <= stop:
            if not add_terms(indices + start, values + start, UNROLL, vector, size, &total):
                return False
            start += UNROLL
        if not add_terms(indices + start, values + start, stop - start, vector, size, &total):
            return False
        result[row] = total
    return True


cdef bint multiply_matrix(
    const Product* job, int64_t task, const index_t* indices, value_t* result
) noexcept nogil:
    cdef Matrix left = job.rows.matrix
    cdef const value_t* values = <const value_t*> left.values
    cdef const value_t* dense = <const value_t*> job.dense
    cdef int64_t row, start, stop, done, width = job.width
    cdef bint valid = True
    for row in range(job.rows.first[task], job.rows.first[task + 1]):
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


cdef inline bint multiply_with(
    const Product* job, int64_t task, const index_t* indices, value_t* result
) noexcept nogil:
    if job.width == 1:
        return multiply_vector(job, task, indices, result)
    return multiply_matrix(job, task, indices, result)


cdef bint multiply_as(const Product* job, int64_t task, value_t* result) noexcept nogil:
    if job.rows.matrix.indices.size == 8:
        return multiply_with(job, task, <int64_t*> job.rows.matrix.indices.data, result)
    return multiply_with(job, task, <int32_t*> job.rows.matrix.indices.data, result)


cdef void multiply_rows(void* context, int64_t task, int _worker) noexcept nogil:
    cdef Product* job = <Product*> context
    cdef bint valid
    if job.dtype == FLOAT32:
        valid = multiply_as(job, task, <float*> job.result)
    elif job.dtype == FLOAT64:
        valid = multiply_as(job, task, <double*> job.result)
    elif job.dtype == COMPLEX64:
        valid = multiply_as(job, task, <Complex64*> job.result)
    elif job.dtype == COMPLEX128:
        valid = multiply_as(job, task, <Complex128*> job.result)
    else:
        valid = multiply_as(job, task, <uint64_t*> job.result)
    if not valid:
        job.rows.failed = True


cdef bint meets(cnp.ndarray out, const char* data, int64_t byte_count) noexcept:
    cdef const char* first = cnp.PyArray_BYTES(out)
    return data < first + cnp.PyArray_NBYTES(out) and first < data + byte_count


cdef bint can_receive(
    cnp.ndarray out, cnp.ndarray dense, const Matrix* matrix, const cnp.npy_intp* shape
) noexcept:
    """Whether `out` has the product's dtype, shape and layout, and overlaps no operand."""
    cdef Integers indptr = matrix.indptr, indices = matrix.indices
    return (
        cnp.PyArray_TYPE(out) == cnp.PyArray_TYPE(dense)
        and cnp.PyArray_ISCARRAY(out)
        and out.ndim == dense.ndim
        and cnp.PyArray_CompareLists(<cnp.npy_intp*> shape, out.shape, out.ndim)
        and indptr.stride == indptr.size
        and not meets(out, indptr.data, indptr.length * indptr.size)
        and not meets(out, indices.data, indices.length * indices.size)
        and not meets(out, matrix.values, indices.length * out.itemsize)
        and not meets(out, cnp.PyArray_BYTES(dense), cnp.PyArray_NBYTES(dense))
    )


def times_dense(
    indptr, cnp.ndarray indices not None, cnp.ndarray values not None, int64_t col_count,
    cnp.ndarray dense not None, cnp.ndarray out, bint check_first,
):
    """`matrix @ dense`, or None if the loops cannot take these arrays as they are.

    With `check_first`, a bad index is found before anything is written.
    """
    cdef Product job
    cdef cnp.npy_intp shape[2]
    if not (
        0 < dense.ndim < 3 and dense.shape[0] == col_count and fit_together(indices, values, dense)
    ):
        return None
    job.rows.matrix = read_matrix(indptr, indices, values, col_count)
    job.dtype, job.width = common_dtype(values, dense), 1 if dense.ndim == 1 else dense.shape[1]
    shape[0], shape[1] = job.rows.matrix.indptr.length - 1, job.width
    if out is None:
        out = new_result((shape[0], shape[1])[:dense.ndim], values.descr)
    elif not can_receive(out, dense, &job.rows.matrix, shape):
        return None
    if check_first:
        require_valid(&job.rows.matrix)
    job.dense, job.result = cnp.PyArray_BYTES(dense), cnp.PyArray_BYTES(out)
    cdef int threads = threads_for((indices.shape[0] + shape[0]) * min(job.width, 1024))
    split_rows(&job.rows, tasks_for(threads))
    watch_overflow()
    require_tasks(multiply_rows, &job.rows, threads)
    if has_overflowed():
        report_overflow(b"matmul")
    return out
