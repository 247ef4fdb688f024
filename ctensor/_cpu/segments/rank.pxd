from ctensor._core.abi cimport View


cdef tuple rank_rows(const View* keys, const View* labels)
