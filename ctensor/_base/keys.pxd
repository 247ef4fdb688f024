cimport cython
from ctensor._base.tensor cimport TensorBase


@cython.no_gc
cdef class Indexable(TensorBase):
    pass
