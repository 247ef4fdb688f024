from libc.stdint cimport int64_t

from ctensor._core.abi cimport View
from ctensor._cpu.scatter.divide cimport Divider


cdef Divider new_buckets()
cdef object bucket_layout(const View* labels, int64_t bins)
