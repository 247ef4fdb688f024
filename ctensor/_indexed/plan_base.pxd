from ctensor._array.tensor cimport TensorBase
from ctensor._core.abi cimport Grouping


# What kernels need of a Plan. Its tensors are private, so their contents stay valid.
cdef class PlanBase:
    cdef readonly TensorBase _labels  # the bin of each update, or -1; has the index's shape
    cdef readonly TensorBase _offsets
    cdef readonly TensorBase _order   # None if the labels ascend
    cdef readonly TensorBase _source
    cdef readonly TensorBase _grouped_source
    cdef readonly object _source_span  # the shortest axis on which the source is valid
    cdef readonly object _layout
    cdef readonly tuple _sizes
    cdef readonly tuple _modes
    cdef object __weakref__

    cdef int describe(self, Grouping* grouping) except -1
