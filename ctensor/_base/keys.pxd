from ctensor._base.tensor cimport TensorBase


cdef class Indexable(TensorBase):
    pass
