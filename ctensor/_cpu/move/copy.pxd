from ctensor._core.abi cimport View


cdef int strided_copy(const View* target, const View* source) except -1
