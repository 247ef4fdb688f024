cimport cython
cimport numpy as cnp

from ctensor._array.tensor cimport TensorBase
from ctensor._core.abi cimport Scatter, View
from ctensor._core.storage cimport Backend
from ctensor._indexed.access cimport Lowering
from ctensor._indexed.casting cimport ScatterOp
from ctensor._indexed.indexer cimport Indexer


@cython.final
@cython.no_gc
cdef class Request:
    cdef Backend backend
    cdef readonly Indexer index
    # Private tensors on the backend's device. All but `values` may be None.
    cdef readonly TensorBase values, weights, where, source
    cdef tuple factors  # with weights: the values and the weights as the caller gave them
    cdef int summation

    cdef TensorBase target  # None if the call makes a new table
    cdef View table         # the target's layout, or the dense one of the result
    cdef readonly int axis  # where the index's axes lie among those of the updates
    cdef tuple axes         # the table's indexed axes, or None if they run on from `axis`
    cdef bint along         # the index has all the table's axes, as in `take_along_axis`
    cdef int bin_ndim       # how many axes of a new table are bins; 0 over a target
    cdef bint is_inferred   # their sizes follow from the largest labels
    cdef object foreign     # a ForeignOperands, if some operand is another library's
    cdef int errors         # the kernels' floating-point errors so far, as NumPy numbers them

    cdef int read_updates(
        self, index, values, source, weights, where, mode, ScatterOp op, bint assigning, bint skips
    ) except -1
    cdef Request over(self, const View* table)
    cdef int lower(self, Lowering* lowering) except -1
    cdef int check_shapes(self) except -1
    cdef bint run(self, Scatter* work) except -1
    cdef Request for_counting(self)
    cdef bint has_table(self, const View* shape) noexcept
    cdef bint is_masked_by_element(self) except -1
    cdef int product_dtype(self) except -2
    cpdef int require_valid(self) except -1
    cpdef int require_room(self, double cell_bytes) except -1


cdef Request for_groups(index, values, size, axis, source, weights, where, mode, summation, targets)
cdef Request for_target(TensorBase table, tuple axes, int position, bint along, summation)
cdef bint is_plain_object(object operand) except -1


cdef inline bint is_plain_operand(object operand) except -1:
    """Whether `operand` can have no mask, null, unit or label."""
    return operand is None or cnp.PyArray_CheckExact(operand) or is_plain_object(operand)
