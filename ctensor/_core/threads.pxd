# Kernels use these through `Workers`, in _cpu/common/workers.pyx.

from libc.stdint cimport int64_t

ctypedef void (*Task)(void* context, int64_t task, int worker) noexcept nogil

cdef int threads_for(int64_t work) except -1
cdef void parallel_for(Task run, void* context, int64_t tasks, int threads) noexcept nogil
