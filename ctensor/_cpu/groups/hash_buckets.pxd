from libc.stdint cimport int64_t, uint64_t

from ctensor._core.abi cimport View
from ctensor._cpu.groups.rank cimport Bitmap
from ctensor._cpu.groups.words cimport Rows


cdef Bitmap number_by_buckets(const Rows* rows, uint64_t seed, const View* codes)
cdef int64_t count_by_buckets(const Rows* rows, uint64_t seed) except -1
