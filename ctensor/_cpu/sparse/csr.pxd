cimport numpy as cnp
from libc.stdint cimport int32_t, int64_t, uint64_t

from ctensor._core.threads cimport Task
from ctensor._cpu.sparse.arrays cimport Complex64, Complex128, Integers, load, outside

ctypedef fused value_t:
    uint64_t
    float
    double
    Complex64
    Complex128

ctypedef fused index_t:
    int32_t
    int64_t

cdef enum:
    MAX_TASKS = 128


cdef struct Matrix:
    Integers indptr
    Integers indices
    const char* values
    int64_t col_count


# The first member of every job over the rows of a matrix, so that a Task's context is also this.
cdef struct Rows:
    Matrix matrix
    int64_t tasks
    int64_t first[<int> MAX_TASKS + 1]  # each task's first row, and then the number of rows
    bint failed


# The columns of each task's rows lie from `low` up to, but not including, `high`.
cdef struct Survey:
    Rows rows
    int64_t low[<int> MAX_TASKS]
    int64_t high[<int> MAX_TASKS]


cdef Matrix read_matrix(indptr, indices, values, int64_t col_count) except *
cdef int common_dtype(cnp.ndarray left, cnp.ndarray right) except -1
cdef bint fit_together(cnp.ndarray indices, cnp.ndarray values, cnp.ndarray dense) except -1
cdef cnp.ndarray new_result(tuple shape, object dtype)
cdef int64_t tasks_for(int threads) noexcept
cdef void split_rows(Rows* job, int64_t tasks) noexcept
cdef bint run_tasks(Task run, Rows* job, int threads) noexcept
cdef int require_tasks(Task run, Rows* job, int threads) except -1
cdef int require_survey(Survey* job, int threads) except -1
cdef int require_valid(const Matrix* matrix) except -1
cdef int64_t accumulate_sizes(int64_t* starts, int64_t count) noexcept


cdef inline bint find_row(
    const Matrix* matrix, int64_t row, int64_t* start, int64_t* stop
) noexcept nogil:
    start[0], stop[0] = load(matrix.indptr, row), load(matrix.indptr, row + 1)
    return not (outside(stop[0], matrix.indices.length + 1) or outside(start[0], stop[0] + 1))
