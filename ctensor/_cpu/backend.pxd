from libc.stdint cimport int64_t

from ctensor._core.abi cimport View
from ctensor._core.storage cimport Backend, Strided

cdef enum:
    LARGE_FROM = 1 << 13  # elements; `run_broadcast` and `reductions` take no smaller call


cdef class CpuBackend(Backend):
    cdef int64_t largest_label(self, const View* labels) except -2

    # These are described in math/elementwise.pyx. A `table` is a value of `loop_tables`.
    cdef Strided run_direct(
        self, object table, int inputs, object first, object second, Strided target,
        Strided (*new_result)(View* layout, bint fortran),
    )
    cdef tuple run_broadcast(self, object table, tuple inputs, tuple outs)
