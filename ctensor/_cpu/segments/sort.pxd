from ctensor._core.abi cimport View


cdef int group_labels(const View* labels, const View* offsets, const View* order) except -1
