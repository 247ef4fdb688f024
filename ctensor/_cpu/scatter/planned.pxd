from ctensor._core.abi cimport Access, Scatter
from ctensor._cpu.common.workers cimport Workers
from ctensor._cpu.scatter.fold cimport Fold
from ctensor._cpu.scatter.wide cimport WideSums


cdef object sort_rows(Access* planned, const Access* access, const Scatter* work)
cdef int scatter_by_segments(const Fold* fold, WideSums wide, Workers workers) except -1
