from ctensor._array.tensor cimport TensorBase
from ctensor._core.abi cimport MAX_DIMS, Access, View
from ctensor._core.storage cimport Backend
from ctensor._indexed.access cimport Lowering


cdef class Indexer:
    cdef tuple arrays  # private tensors that broadcast to one shape: labels, or coordinates
    cdef int modes[MAX_DIMS]          # one for each array
    cdef readonly tuple _sizes        # the bins on each axis, or None if the call decides that
    cdef readonly TensorBase _source  # a Plan's own
    cdef readonly object _source_span  # the shortest axis on which that is valid, if known

    cdef Indexer for_call(self, Backend backend, object mode, TensorBase source)
    cdef Indexer with_arrays(self, tuple arrays)
    cdef Indexer with_source(self, TensorBase source)
    cdef bint can_address(self, const View* table, int axis) except -1
    cdef int lower(
        self, Lowering* lowering, const View* table, object axes, int position, bint along
    ) except -1
    cdef bint describe_order(self, Access* access) except -1
    cdef TensorBase locate(self, tuple sizes, bint lenient, bint wide)
    cdef int require_ready(self) except -1
    cdef int axis_count(self) except -1


# Its tensors are private, so their contents stay valid.
cdef class PlanBase(Indexer):
    cdef readonly TensorBase _labels  # the bin of each update, or -1; has the index's shape
    cdef readonly TensorBase _offsets
    cdef readonly TensorBase _order   # None if the labels ascend
    cdef readonly TensorBase _grouped_source
    cdef readonly tuple _modes  # the names of those that it was built with
    cdef tuple torch_tensors
    cdef object __weakref__


cdef Indexer read_index(object index, object mode, Backend backend, bint from_end)
cpdef tuple read_sizes(object size, int count)
