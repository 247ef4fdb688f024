"""Sums and means along the last axis, of several series side by side.

One series alone would wait for each addition before the next. Each cell still gets its updates one
by one and in order, so the bits are a plain loop's.
"""

from libc.stdint cimport int64_t, uint64_t

from ctensor._core.abi cimport FLOAT32
from ctensor._cpu.common.loop cimport unlikely
from ctensor._cpu.scatter.leaves cimport Updates, place_at

ctypedef fused value_t:
    float
    double

ctypedef int64_t (*Summer)(const Series*) noexcept nogil


cdef extern from "ctensor/host/series.h" nogil:
    void add_abreast "ct::add_abreast"(...)
    Summer widest "CT_WIDEST"(Summer function)


cdef inline int64_t sum_as(const Series* job, const value_t* values) noexcept nogil:
    cdef Updates b = job.block[0]
    cdef int64_t first = 0, last
    cdef uint64_t place
    while first < b.count:
        place, last = place_at(&b, first), first + 1
        if unlikely(place >= b.limit):
            break
        while last < b.count and place_at(&b, last) == place:
            last += 1
        add_abreast(
            b.cells + <int64_t> place * b.place_step, b.cell_column_step, values, job.step,
            job.values.stride, job.values.offsets, first, last, job.counts, job.skip_nan,
        )
        first = last
    return first


cdef int64_t sum_any(const Series* job) noexcept nogil:
    if job.values.dtype == FLOAT32:
        return sum_as(job, <const float*> job.values.data)
    return sum_as(job, <const double*> job.values.data)


cdef Summer widest_sum = widest(sum_any)


cdef int64_t sum_series(const Series* job) noexcept nogil:
    return widest_sum(job)
