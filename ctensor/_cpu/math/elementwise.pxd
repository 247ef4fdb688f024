cimport numpy as cnp
from libc.stdint cimport int64_t

from ctensor._cpu.math.loops cimport Loop


cdef int run_strided(Loop loop, char** data, const cnp.npy_intp* steps, int64_t count) except -1
cdef list run_broadcast(Loop loop, list arrays, int64_t cost)
