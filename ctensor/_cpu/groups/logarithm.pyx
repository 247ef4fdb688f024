"""The last step of a log-sum-exp. NumPy's `log` would follow the processor and the C library."""

from libc.stdint cimport int64_t

from ctensor._core.abi cimport FLOAT64
from ctensor._core.layout cimport count_of, is_dense
from ctensor._core.storage cimport Strided
from ctensor._core.threads cimport parallel_for, threads_for
from ctensor._cpu.common.loop cimport BLOCK

cdef enum:
    TASK_ELEMENTS = 16 * BLOCK

cdef struct Totals:
    double* data
    int64_t count

ctypedef void (*Runner)(double*, int64_t) noexcept nogil


cdef extern from "ctensor/host/loop.h" nogil:
    Runner widest "CT_WIDEST"(Runner function)


cdef extern from "ctensor/host/logarithm.h" namespace "ct" nogil:
    double log_of_total(double x)


cdef void replace(double* totals, int64_t count) noexcept nogil:
    cdef int64_t k
    for k in range(count):
        totals[k] = log_of_total(totals[k])


cdef Runner widest_replace = widest(replace)


cdef void replace_task(void* context, int64_t task, int worker) noexcept nogil:
    cdef const Totals* totals = <Totals*> context
    cdef int64_t first = task * TASK_ELEMENTS
    widest_replace(totals.data + first, min(totals.count - first, TASK_ELEMENTS))


def take_logarithms(Strided totals not None):
    """In place, in a private tensor on the CPU. Each total is 0, NaN, or positive and normal."""
    if totals.layout.dtype != FLOAT64 or not is_dense(&totals.layout, False):
        raise ValueError("expected dense float64 totals")
    cdef Totals job = Totals(<double*> totals.layout.data, count_of(&totals.layout))
    cdef int threads = threads_for(4 * job.count)
    with nogil:
        parallel_for(replace_task, &job, (job.count + TASK_ELEMENTS - 1) // TASK_ELEMENTS, threads)
