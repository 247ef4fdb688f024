"""The lowest and highest coordinate on each axis of a sample, in one pass over it."""

cimport cython
from libc.math cimport INFINITY, NAN
from libc.stdint cimport int64_t

from ctensor._core.abi cimport FLOAT32, FLOAT64, MAX_DIMS, View
from ctensor._core.storage cimport Strided
from ctensor._cpu.common.workers cimport Part, Task, Workers, Workspace, workers_for

import numpy as np

ctypedef fused real:
    float
    double

# The columns of a sample may differ in dtype.
cdef struct Column:
    const char* data
    int64_t stride
    int dtype

ctypedef bint (*Scanner)(Column, int64_t, int64_t, double*) noexcept nogil

cdef extern from "ctensor/host/loop.h" nogil:
    Scanner widest "CT_WIDEST"(Scanner function)

cdef enum:
    WIDTH = 32  # running extremes, which the compiler keeps in vectors
    RUN = 2048  # points of one axis, after which the next axis finds the same rows in cache


cdef inline bint scan(const real* x, int64_t count, int64_t stride, double* ends) noexcept nogil:
    """Widen `ends`, a lowest and a highest number, to take in `x`. Returns whether it has NaN."""
    cdef real lows[WIDTH]
    cdef real highs[WIDTH]
    cdef real value
    cdef int64_t first = 0, k
    cdef int unordered = 0
    for k in range(WIDTH):
        lows[k], highs[k] = INFINITY, -INFINITY
    while first < count:
        for k in range(min(WIDTH, count - first)):
            value = x[(first + k) * stride]
            lows[k] = value if value < lows[k] else lows[k]
            highs[k] = value if value > highs[k] else highs[k]
            unordered |= value != value
        first += WIDTH
    for k in range(WIDTH):
        ends[0] = lows[k] if lows[k] < ends[0] else ends[0]
        ends[1] = highs[k] if highs[k] > ends[1] else ends[1]
    return unordered


cdef bint scan_column(Column column, int64_t first, int64_t count, double* ends) noexcept nogil:
    if column.dtype == FLOAT32:
        return scan(<const float*> column.data + first * column.stride, count, column.stride, ends)
    return scan(<const double*> column.data + first * column.stride, count, column.stride, ends)


cdef Scanner widest_scan = widest(scan_column)


@cython.final
cdef class Extremes:
    cdef Column columns[MAX_DIMS]
    cdef double[:, :, ::1] ends  # (parts, axes, 2): the lowest and the highest so far
    cdef bint skip_nan

    cdef void search(self, Part part, Workspace space) noexcept nogil:
        cdef int64_t axis, count
        cdef double* ends
        while part.first < part.last:
            count = min(<int64_t> RUN, part.last - part.first)
            for axis in range(self.ends.shape[1]):
                ends = &self.ends[part.number, axis, 0]
                if widest_scan(self.columns[axis], part.first, count, ends) and not self.skip_nan:
                    ends[0] = ends[1] = NAN  # for good, since it wins no comparison
            part.first += count


def extremes(columns, bint skip_nan=False):
    """(lowest, highest) for each of some private float vectors of one length.

    Unless NaN is skipped, a vector that has any gives NaN.
    """
    cdef Extremes kernel = Extremes.__new__(Extremes)
    cdef tuple held = tuple(columns)
    cdef const View* view
    if not 0 < len(held) <= MAX_DIMS:
        raise ValueError(f"expected 1 to {MAX_DIMS} vectors")
    cdef int64_t points = len(held[0])
    for axis in range(len(held)):
        if not (<Strided?> held[axis]).memory.backend.is_host:
            raise TypeError("expected tensors on the CPU")
        view = &(<Strided> held[axis]).layout
        if view.ndim != 1 or view.shape[0] != points or view.dtype not in (FLOAT32, FLOAT64):
            raise ValueError("expected float32 or float64 vectors of one length")
        kernel.columns[axis] = Column(view.data, view.strides[0], view.dtype)
    cdef Workers workers = workers_for(points)
    cdef int64_t parts = workers.parts_for(points)
    kernel.skip_nan = skip_nan
    kernel.ends = ends = np.full((parts, len(held), 2), (INFINITY, -INFINITY))
    with nogil:
        workers.split(<Task> Extremes.search, kernel, points, parts)
    return list(zip(ends[..., 0].min(0).tolist(), ends[..., 1].max(0).tolist()))
