"""Merges tables of reducer states that were filled apart."""

from libc.stdint cimport int64_t

from ctensor._indexed.casting cimport keeps_overflow, reducer_for
from ctensor._core.dtype cimport code_of
from ctensor._core.reducers cimport REDUCERS
from ctensor._core.overflow cimport has_overflowed, report_overflow, watch_overflow
from ctensor._cpu.scatter.leaves cimport leaves_of

import numpy as np


def merge(str op not None, dtype, int64_t[::1] states not None, const int64_t[::1] later not None):
    """Fold `later`, whose updates come after those of `states`, into them."""
    cdef int code = code_of(np.dtype(dtype))
    cdef int reducer = reducer_for(op, code, code)
    cdef int64_t size = REDUCERS[reducer].state_size
    cdef int64_t byte_count = states.shape[0] * sizeof(int64_t)
    if later.shape[0] != states.shape[0] or byte_count % size:
        raise ValueError(f"cannot merge {later.shape[0]} words of {op} into {states.shape[0]}")
    cdef int64_t count = byte_count // size
    watch_overflow()
    if count:
        with nogil:
            leaves_of(reducer).merge(<char*> &states[0], size, <char*> &later[0], count)
    if has_overflowed() and keeps_overflow(op):
        report_overflow(b"aggregate")
