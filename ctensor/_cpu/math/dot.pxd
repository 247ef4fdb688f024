from ctensor._core.abi cimport View


cdef int dot_product(char* result, const View* left, const View* right) except -1
