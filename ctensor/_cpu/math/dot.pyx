"""The dot product of two float vectors, with the same bits on any threads and any processor.

A block is summed in a fixed number of lanes, and the blocks in pairs of halves, as doubles.
"""

from libc.stdint cimport int64_t
from libcpp.atomic cimport atomic

from ctensor._core.abi cimport FLOAT32, View, item_size
from ctensor._core.threads cimport parallel_for, part_start, threads_for
from ctensor._core.overflow cimport take_float_errors
from ctensor._cpu.math.loops cimport collect_float_errors
from ctensor._cpu.math.tuning cimport DOT_BLOCK, DOT_LANES, MOST_TASKS, TASK_WORK
from ctensor._cpu.common.views cimport vector

ctypedef fused real_t:
    float
    double

ctypedef double (*BlockSum)(const Job* job, int64_t start, int64_t count) noexcept nogil

cdef struct Job:
    const View* left
    const View* right
    BlockSum sum_block
    int64_t blocks, tasks
    double* totals
    atomic[int] errors


cdef extern from "ctensor/host/loop.h" nogil:
    BlockSum widest "CT_WIDEST"(BlockSum function)


cdef inline double sum_products(const real_t[:] left, const real_t[:] right) noexcept nogil:
    cdef real_t lanes[<int> DOT_LANES]
    cdef double totals[<int> DOT_LANES]
    cdef int64_t rounds = left.shape[0] // DOT_LANES, turn
    cdef int k, width = DOT_LANES // 4
    for k in range(DOT_LANES):
        lanes[k] = 0
    for turn in range(rounds):
        for k in range(DOT_LANES):
            lanes[k] += left[turn * DOT_LANES + k] * right[turn * DOT_LANES + k]
    for k in range(left.shape[0] % DOT_LANES):
        lanes[k] += left[rounds * DOT_LANES + k] * right[rounds * DOT_LANES + k]
    for k in range(width):
        totals[k] = (<double> lanes[k] + lanes[k + width]) + (
            <double> lanes[k + 2 * width] + lanes[k + 3 * width]
        )
    while width > 1:
        width //= 2
        for k in range(width):
            totals[k] += totals[k + width]
    return totals[0]


cdef inline double sum_block(
    const real_t* left, const real_t* right, const Job* job, int64_t start, int64_t count
) noexcept nogil:
    cdef int64_t a = job.left.strides[0], b = job.right.strides[0]
    if a == 1 and b == 1:  # as constants, the strides let the loop use vectors
        return sum_products[real_t](vector(left + start, count, 1), vector(right + start, count, 1))
    return sum_products[real_t](
        vector(left + start * a, count, a), vector(right + start * b, count, b)
    )


cdef double sum_floats(const Job* job, int64_t start, int64_t count) noexcept nogil:
    return sum_block(<float*> job.left.data, <float*> job.right.data, job, start, count)


cdef double sum_doubles(const Job* job, int64_t start, int64_t count) noexcept nogil:
    return sum_block(<double*> job.left.data, <double*> job.right.data, job, start, count)


cdef double sum_blocks(const Job* job, int64_t first, int64_t count) noexcept nogil:
    if count > 1:
        return sum_blocks(job, first, count // 2) + sum_blocks(
            job, first + count // 2, count - count // 2
        )
    return job.sum_block(
        job, first * DOT_BLOCK, min(<int64_t> DOT_BLOCK, job.left.shape[0] - first * DOT_BLOCK)
    )


cdef void sum_part(void* context, int64_t task, int _worker) noexcept nogil:
    cdef Job* job = <Job*> context
    cdef int64_t first = part_start(job.blocks, job.tasks, task)
    take_float_errors()
    job.totals[task] = sum_blocks(job, first, part_start(job.blocks, job.tasks, task + 1) - first)
    collect_float_errors(&job.errors)


cdef double sum_pairwise(const double* values, int64_t count) noexcept nogil:
    if count == 1:
        return values[0]
    return sum_pairwise(values, count // 2) + sum_pairwise(values + count // 2, count - count // 2)


cdef int dot_product(char* result, const View* left, const View* right) except -1:
    """Of two non-empty vectors, both FLOAT32 or both FLOAT64. Returns the floating-point flags."""
    cdef double totals[<int> MOST_TASKS]
    cdef Job job
    cdef int64_t work = left.shape[0] // 8 * item_size(left.dtype)
    cdef int threads = threads_for(work)
    job.left, job.right, job.totals = left, right, totals
    job.sum_block = widest(sum_floats) if left.dtype == FLOAT32 else widest(sum_doubles)
    job.blocks = (left.shape[0] + DOT_BLOCK - 1) // DOT_BLOCK
    job.tasks = max(1, min(work // TASK_WORK, MOST_TASKS))
    job.errors.store(0)
    with nogil:
        parallel_for(sum_part, &job, job.tasks, threads)
    take_float_errors()
    if left.dtype == FLOAT32:
        (<float*> result)[0] = <float> sum_pairwise(totals, job.tasks)
    else:
        (<double*> result)[0] = sum_pairwise(totals, job.tasks)
    return job.errors.load() | take_float_errors()
