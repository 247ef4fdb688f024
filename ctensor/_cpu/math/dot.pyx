"""The dot product of two float vectors, with the same bits on any threads and any processor.

BLAS's bits follow its thread count, and its idle threads compete with ours. Here a block is summed
in a fixed number of interleaved partial sums, and the blocks in pairs of halves, as doubles.
"""

cimport cython
from libc.stdint cimport int64_t
from libcpp.atomic cimport atomic

from ctensor._core.abi cimport FLOAT32, FLOAT64, View, item_size
from ctensor._core.layout cimport count_of
from ctensor._core.overflow cimport report_float_errors, take_float_errors
from ctensor._cpu.common.workers cimport Part, Task, Workers, Workspace, divide_up, workers_for
from ctensor._cpu.math.loops cimport MOST_TASKS, TASK_WORK, collect_float_errors, read_view

from functools import partial

import numpy as np

# These fix the bits.
cdef enum:
    DOT_FROM = 1 << 13  # elements; OpenBLAS starts its own threads above 10,000
    BLOCK = 4096
    SUMS = 32           # enough to keep the widest vector units busy

ctypedef fused real_t:
    float
    double

ctypedef double (*BlockSum)(const View* vectors, int64_t start, int64_t count) noexcept nogil


cdef extern from "ctensor/host/loop.h" nogil:
    BlockSum widest "CT_WIDEST"(BlockSum function)


cdef inline double sum_products(
    const real_t* left, int64_t a, const real_t* right, int64_t b, int64_t count
) noexcept nogil:
    cdef real_t sums[<int> SUMS]
    cdef double totals[<int> SUMS]
    cdef int64_t rounds = count // SUMS, turn
    cdef int k, width = SUMS // 4
    for k in range(SUMS):
        sums[k] = 0
    for turn in range(rounds):
        for k in range(SUMS):
            sums[k] += left[(turn * SUMS + k) * a] * right[(turn * SUMS + k) * b]
    for k in range(count % SUMS):
        sums[k] += left[(rounds * SUMS + k) * a] * right[(rounds * SUMS + k) * b]
    for k in range(width):
        totals[k] = (<double> sums[k] + sums[k + width]) + (
            <double> sums[k + 2 * width] + sums[k + 3 * width]
        )
    while width > 1:
        width //= 2
        for k in range(width):
            totals[k] += totals[k + width]
    return totals[0]


cdef inline double sum_block(
    const real_t* left, const View* vectors, int64_t start, int64_t count
) noexcept nogil:
    cdef const real_t* right = <const real_t*> vectors[1].data
    cdef int64_t a = vectors[0].strides[0], b = vectors[1].strides[0]
    if a == 1 and b == 1:  # as constants, the strides let the loop use vectors
        return sum_products(left + start, 1, right + start, 1, count)
    return sum_products(left + start * a, a, right + start * b, b, count)


cdef double sum_floats(const View* vectors, int64_t start, int64_t count) noexcept nogil:
    return sum_block(<const float*> vectors.data, vectors, start, count)


cdef double sum_doubles(const View* vectors, int64_t start, int64_t count) noexcept nogil:
    return sum_block(<const double*> vectors.data, vectors, start, count)


cdef double sum_pairwise(const double* values, int64_t count) noexcept nogil:
    if count == 1:
        return values[0]
    return sum_pairwise(values, count // 2) + sum_pairwise(values + count // 2, count - count // 2)


@cython.final
@cython.no_gc
cdef class DotProduct:
    cdef View vectors[2]  # both FLOAT32 or both FLOAT64
    cdef BlockSum sum_block
    cdef double totals[<int> MOST_TASKS]
    cdef atomic[int] errors

    cdef double sum_blocks(self, int64_t first, int64_t last) noexcept nogil:
        cdef int64_t middle = first + (last - first) // 2, start = first * BLOCK
        if last - first > 1:
            return self.sum_blocks(first, middle) + self.sum_blocks(middle, last)
        return self.sum_block(
            self.vectors, start, min(<int64_t> BLOCK, self.vectors[0].shape[0] - start)
        )

    cdef void sum_part(self, Part part, Workspace _space) noexcept nogil:
        take_float_errors()
        self.totals[part.number] = self.sum_blocks(part.first, part.last)
        collect_float_errors(&self.errors)


cdef bint is_long_and_float(object array, View* view) except -1:
    return (
        read_view(array, view) and view.dtype in (FLOAT32, FLOAT64) and count_of(view) >= DOT_FROM
    )


cdef object dot_product(bytes name, left, right):
    """A NumPy scalar, or None for other operands. Floating-point errors are reported as `name`."""
    cdef View first, second
    if not (is_long_and_float(left, &first) and is_long_and_float(right, &second)):
        return None
    if first.ndim != 1 or second.ndim != 1 or first.shape[0] != second.shape[0]:
        return None
    if first.dtype != second.dtype:
        return dot_product(name, np.asarray(left, np.float64), np.asarray(right, np.float64))
    cdef int64_t work = first.shape[0] // 8 * item_size(first.dtype)
    cdef int64_t tasks = max(1, min(work // TASK_WORK, MOST_TASKS))
    cdef Workers workers = workers_for(work)
    cdef DotProduct kernel = DotProduct.__new__(DotProduct)
    kernel.vectors[0], kernel.vectors[1] = first, second
    kernel.sum_block = widest(sum_floats) if first.dtype == FLOAT32 else widest(sum_doubles)
    kernel.errors.store(0)
    with nogil:
        workers.split(<Task> DotProduct.sum_part, kernel, divide_up(first.shape[0], BLOCK), tasks)
    take_float_errors()
    kernel.totals[0] = sum_pairwise(kernel.totals, tasks)
    if first.dtype == FLOAT32:
        kernel.totals[0] = <float> kernel.totals[0]
    collect_float_errors(&kernel.errors)
    if name is not None:
        report_float_errors(name, kernel.errors.load())
    return (np.float32 if first.dtype == FLOAT32 else np.float64)(kernel.totals[0])


def dot(bytes name, tuple args, dict kwargs):
    if kwargs:
        axis = kwargs.get("axis")
        if name != b"vecdot" or len(kwargs) > 1 or type(axis) is not int or axis not in (-1, 0):
            return None
    return dot_product(name, args[0], args[1]) if len(args) == 2 else None


def norm(tuple args, dict kwargs):
    """NumPy computes the Euclidean norm as a dot product too."""
    cdef View view
    if len(args) != 1 or kwargs or not is_long_and_float(args[0], &view):
        return None
    if view.ndim > 1 and not args[0].flags.forc:
        return None
    vector = args[0] if view.ndim == 1 else args[0].ravel("K")
    return np.sqrt(dot_product(b"dot", vector, vector))


DOT_PRODUCTS = {
    **dict.fromkeys([np.dot, np.inner], partial(dot, b"dot")),
    **dict.fromkeys([np.matmul, np.linalg.matmul], partial(dot, b"matmul")),
    **dict.fromkeys([np.vecdot, np.linalg.vecdot], partial(dot, b"vecdot")),
    np.vdot: partial(dot, None),  # NumPy reports no errors there
    np.linalg.norm: norm,
}
