cimport numpy as cnp
from libc.stdint cimport int64_t, uint64_t

from ctensor._core.threads cimport Task
from ctensor._cpu.sparse.arrays cimport Complex64, Complex128, Integers, load, outside

ctypedef fused value_t:
    uint64_t
    float
    double
    Complex64
    Complex128


cdef struct Matrix:
    Integers indptr
    Integers indices
    const char* values
    int64_t col_count


# The first member of every job over the rows of a matrix, so that a Task's context is also this.
cdef struct Rows:
    Matrix matrix
    const int64_t* first  # each task's first row, and then the number of rows
    bint failed


cdef Matrix read_matrix(indptr, indices, values, int64_t col_count) except *
cdef int common_dtype(cnp.ndarray left, cnp.ndarray right) except -1
cdef int require_rows(Task run, Rows* job, int threads) except -1


cdef inline bint find_row(
    const Matrix* matrix, int64_t row, int64_t* start, int64_t* stop
) noexcept nogil:
    start[0], stop[0] = load(matrix.indptr, row), load(matrix.indptr, row + 1)
    return not (outside(stop[0], matrix.indices.length + 1) or outside(start[0], stop[0] + 1))
