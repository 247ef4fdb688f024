from ctensor._cpu.common.workers cimport Workers
from ctensor._cpu.scatter.fold cimport Fold
from ctensor._cpu.scatter.wide cimport WideSums


cdef int scatter_by_segments(const Fold* fold, WideSums wide, Workers workers) except -1
