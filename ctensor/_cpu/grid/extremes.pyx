"""The lowest and highest coordinate on each axis of a sample, in one pass over it."""

from libc.math cimport INFINITY, NAN
from libc.stdint cimport int64_t

from ctensor._core.abi cimport FLOAT32, FLOAT64, MAX_DIMS, View, item_size
from ctensor._core.storage cimport Strided
from ctensor._core.threads cimport parallel_for, threads_for
from ctensor._cpu.common.views cimport vector

import numpy as np

ctypedef fused real_t:
    float
    double

cdef struct Column:
    const char* data
    int64_t stride
    int dtype

ctypedef void (*Scanner)(const Column*, int64_t, int64_t, double*) noexcept nogil


cdef extern from "ctensor/host/loop.h" nogil:
    Scanner widest "CT_WIDEST"(Scanner function)


# These affect only speed.
cdef enum:
    LANES = 32    # running extremes, which the compiler keeps in vectors
    RUN = 2048    # points of one axis, after which the next finds the same rows in cache
    TASK_POINTS = 1 << 16

cdef struct Search:
    Column columns[MAX_DIMS]
    int64_t axes, points
    double* found  # for each task and axis, the lowest and the highest


cdef inline void scan(const real_t[:] x, double* found) noexcept nogil:
    cdef real_t lows[LANES]
    cdef real_t highs[LANES]
    cdef real_t value
    cdef int64_t first = 0, k
    cdef int unordered = 0
    for k in range(LANES):
        lows[k], highs[k] = INFINITY, -INFINITY
    while first < x.shape[0]:
        for k in range(min(LANES, x.shape[0] - first)):
            value = x[first + k]
            lows[k] = lows[k] if lows[k] < value else value
            highs[k] = highs[k] if highs[k] > value else value
            unordered |= value != value
        first += LANES
    for k in range(LANES):
        found[0] = lows[k] if lows[k] < found[0] else found[0]
        found[1] = highs[k] if highs[k] > found[1] else found[1]
    if unordered:
        found[0] = found[1] = NAN


cdef inline void scan_as(
    const real_t* data, int64_t count, int64_t stride, double* found
) noexcept nogil:
    if stride == 1:  # the same call, compiled for whole vectors
        scan[real_t](vector(data, count, 1), found)
    else:
        scan[real_t](vector(data, count, stride), found)


cdef void scan_column(
    const Column* column, int64_t first, int64_t count, double* found
) noexcept nogil:
    cdef const char* data = column.data + first * column.stride * item_size(column.dtype)
    if column.dtype == FLOAT32:
        scan_as(<const float*> data, count, column.stride, found)
    else:
        scan_as(<const double*> data, count, column.stride, found)


cdef Scanner scanner = widest(scan_column)


cdef void search_task(void* context, int64_t task, int worker) noexcept nogil:
    cdef const Search* search = <const Search*> context
    cdef int64_t first = task * TASK_POINTS, last = min(first + TASK_POINTS, search.points), axis
    cdef double found[MAX_DIMS][2]
    for axis in range(search.axes):
        found[axis][0], found[axis][1] = INFINITY, -INFINITY
    while first < last:
        for axis in range(search.axes):
            scanner(&search.columns[axis], first, min(RUN, last - first), found[axis])
        first += RUN
    for axis in range(2 * search.axes):
        search.found[2 * task * search.axes + axis] = found[axis // 2][axis % 2]


def extremes(list columns not None):
    """(lowest, highest) for each of some float vectors of one length; NaN if it has any."""
    cdef Search search
    cdef const View* view
    cdef Strided column
    cdef int axis
    held = tuple(columns)
    if not 0 < len(held) <= MAX_DIMS:
        raise ValueError(f"expected 1 to {MAX_DIMS} vectors")
    storages = []
    for axis, column in enumerate(held):
        if column is None or not column.memory.backend.is_host:
            raise TypeError("expected tensors on the CPU")
        view = &column.layout
        if axis == 0:
            search.points = view.shape[0] if view.ndim == 1 else 0
        if not search.points or view.ndim != 1 or view.shape[0] != search.points or (
            view.dtype not in (FLOAT32, FLOAT64)
        ):
            raise ValueError("expected float32 or float64 vectors of one length, not 0")
        search.columns[axis] = Column(view.data, view.strides[0], view.dtype)
        storages.append(column.memory)  # another thread may rebind the tensor
    search.axes = len(held)
    found = np.empty(((search.points - 1) // TASK_POINTS + 1, search.axes, 2))
    cdef double[:, :, ::1] parts = found
    cdef int threads = threads_for(search.points)
    search.found = &parts[0, 0, 0]
    with nogil:
        parallel_for(search_task, &search, parts.shape[0], threads)
    found[0, :, 0], found[0, :, 1] = found[..., 0].min(0), found[..., 1].max(0)
    return found[0]
