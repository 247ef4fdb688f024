from ctensor._indexed.grid.binning cimport BinsBase
from ctensor._indexed.plan_base cimport PlanBase
from ctensor._array.tensor cimport TensorBase
from ctensor._core.abi cimport Scatter, View
from ctensor._core.storage cimport Backend


# Everything that a scatter reads, as private tensors on the table's device.
cdef class Inputs:
    cdef Backend backend
    cdef list indices
    cdef object axes
    cdef int position
    cdef object mode
    cdef bint along
    cdef PlanBase plan
    cdef BinsBase bins
    cdef TensorBase values
    cdef TensorBase weights
    cdef TensorBase where
    cdef TensorBase source
    cdef TensorBase grouped_source
    cdef bint widens  # a GPU must weigh the values in double precision
    cdef int errors   # the floating-point errors so far, as NumPy numbers them

    cdef int read_index(self, object index, object mode, object source, object where) except -1
    cdef int detach_from(self, TensorBase target) except -1
    cdef bint apply(self, const View* table, Scatter* work, bint allow_negatives) except -1
