# Cython's view of include/ctensor/host/total.h, where these names are documented.

from libc.stdint cimport int64_t

from ctensor._core.abi cimport COMPLEX64, FLOAT32, item_size


cdef extern from "ctensor/host/total.h" namespace "ct" nogil:
    cdef cppclass Total[T]:
        void add(T value)
        T rounded()

    bint widens(...)
    void carry(...)
    void round_totals(...)


cdef inline int64_t wide_size(int dtype) noexcept nogil:
    """The size of a Total that is wider than the dtype, or else 0."""
    return 2 * item_size(dtype) if dtype in (FLOAT32, COMPLEX64) else 0
