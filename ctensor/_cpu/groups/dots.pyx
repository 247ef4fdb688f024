"""The dot products of rows that two indices name."""

from libc.stdint cimport int32_t, int64_t, uint64_t

from ctensor._core.abi cimport COMPLEX64, COMPLEX128, FLOAT32, FLOAT64, INT32, UINT64, View
from ctensor._core.storage cimport Strided
from ctensor._core.threads cimport parallel_for, threads_for
from ctensor._cpu.common.loop cimport (
    BLOCK, Complex64, Complex128, prefetch_far_row, prefetch_row, read_once,
)
from ctensor._cpu.common.scratch cimport workspace
from ctensor._cpu.common.views cimport vector

# These affect only speed.
cdef enum:
    TASK_ELEMENTS = 1 << 18
    ROWS_AHEAD = 16  # a row is requested into the second-level cache, and later into the first
    NEAR_ROWS_AHEAD = 4
    REQUESTED_BYTES = 512  # of a row; the processor follows a longer one by itself

ctypedef fused value_t:
    float
    double
    uint64_t
    Complex64
    Complex128

cdef struct Dots:
    const View* a
    const View* i
    const View* b
    const View* j
    const View* result
    int64_t task_edges
    bint failed

ctypedef void (*Runner)(Dots*, int64_t, int64_t) noexcept nogil


cdef extern from "ctensor/host/edges.h" nogil:
    void store_dots "ct::store_dots"(...)
    Runner widest "CT_WIDEST"(Runner function)


cdef inline bint find_rows(
    const View* table, const View* index, int64_t first, int64_t[::1] starts
) noexcept nogil:
    """Where the rows from edge `first` on start in `table`. False if an index is bad."""
    cdef int64_t rows = table.shape[0], stride = table.strides[0], k, row
    cdef int64_t turn = 0 if index.dtype == UINT64 else rows
    cdef const int32_t* narrow = <const int32_t*> index.data if index.dtype == INT32 else NULL
    cdef const int64_t* wide = <const int64_t*> index.data
    for k in range(starts.shape[0]):
        row = read_once(wide + first + k) if narrow == NULL else read_once(narrow + first + k)
        row += turn if row < 0 else 0
        if <uint64_t> row >= <uint64_t> rows:
            return False
        starts[k] = row * stride
    return True


cdef inline void multiply_rows(
    const Dots* job, int64_t[::1] left, int64_t[::1] right, int64_t first, int64_t count,
    value_t* result,
) noexcept nogil:
    """The starts of the rows may go on past `count`, to be requested ahead."""
    cdef const value_t* a = <const value_t*> job.a.data
    cdef const value_t* b = <const value_t*> job.b.data
    cdef int64_t heads = job.a.shape[1], width = job.a.shape[2], k
    cdef int64_t a_step = job.a.strides[1], b_step = job.b.strides[1]
    cdef int64_t size = min(heads * width * <int64_t> sizeof(value_t), REQUESTED_BYTES)
    result += first * heads
    for k in range(count):
        if k + ROWS_AHEAD < left.shape[0]:
            prefetch_far_row(<const char*> a, left[k + ROWS_AHEAD], sizeof(value_t), size)
            prefetch_far_row(<const char*> b, right[k + ROWS_AHEAD], sizeof(value_t), size)
            prefetch_row(<const char*> a, left[k + NEAR_ROWS_AHEAD], sizeof(value_t), size)
            prefetch_row(<const char*> b, right[k + NEAR_ROWS_AHEAD], sizeof(value_t), size)
        store_dots(result + k * heads, a + left[k], a_step, b + right[k], b_step, heads, width)


cdef inline bint multiply_block(
    const Dots* job, int64_t[::1] left, int64_t[::1] right, int64_t first, int64_t count
) noexcept nogil:
    cdef int dtype = job.result.dtype
    cdef char* result = job.result.data
    if not (find_rows(job.a, job.i, first, left) and find_rows(job.b, job.j, first, right)):
        return False
    if dtype == FLOAT32:
        multiply_rows(job, left, right, first, count, <float*> result)
    elif dtype == FLOAT64:
        multiply_rows(job, left, right, first, count, <double*> result)
    elif dtype == COMPLEX64:
        multiply_rows(job, left, right, first, count, <Complex64*> result)
    elif dtype == COMPLEX128:
        multiply_rows(job, left, right, first, count, <Complex128*> result)
    else:
        multiply_rows(job, left, right, first, count, <uint64_t*> result)
    return True


cdef void multiply_any(Dots* job, int64_t first, int64_t last) noexcept nogil:
    cdef int64_t count, known
    while first < last:
        count, known = min(last - first, BLOCK - ROWS_AHEAD), min(last - first, BLOCK)
        if not multiply_block(
            job, vector(workspace().places, known), vector(workspace().picks, known), first, count
        ):
            job.failed = True
            return
        first += count


cdef Runner widest_multiply = widest(multiply_any)


cdef void dots_task(void* context, int64_t task, int worker) noexcept nogil:
    cdef Dots* job = <Dots*> context
    cdef int64_t first = task * job.task_edges
    widest_multiply(job, first, min(first + job.task_edges, job.result.shape[0]))


def dot_rows(
    Strided a not None, Strided i not None, Strided b not None, Strided j not None,
    Strided result not None,
):
    """`result[k, h] = a[i[k], h] . b[j[k], h]`. False if an index is bad.

    The views are private and not empty. The tables have three axes, the last one dense, and the
    dense result's dtype, which has at least 32 bits, or 64 for integers. The indices are dense
    vectors of int32, int64 or uint64.
    """
    cdef int64_t edges = result.layout.shape[0], row = a.layout.shape[1] * a.layout.shape[2]
    cdef int threads = threads_for(edges * min(row, <int64_t> TASK_ELEMENTS))
    cdef int64_t task_edges = max(min(TASK_ELEMENTS // row, edges // (4 * threads)), 1)
    cdef Dots job = Dots(
        &a.layout, &i.layout, &b.layout, &j.layout, &result.layout, task_edges, False
    )
    with nogil:
        parallel_for(dots_task, &job, (edges - 1) // task_edges + 1, threads)
    return not job.failed
