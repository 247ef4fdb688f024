from libc.stdint cimport int64_t

from ctensor._array.tensor cimport TensorBase
from ctensor._core.abi cimport MAX_DIMS, Access, Operand, View
from ctensor._core.storage cimport Backend


# An Access being built. Until `finish`, its axes are those of the result, in the result's order.
cdef struct Draft:
    Access access
    int position    # where the index's axes lie among them
    int index_ndim
    bint along
    int axes[MAX_DIMS]  # the table axis of each index

cdef int read_modes(object mode, int count, int* modes, bint allow_negatives) except -1
cdef TensorBase index_tensor(object index, str what, Backend backend)
cdef list index_tensors(object indices, Backend backend)
cdef int begin(
    Draft* draft, const View* table, list indices, object axes, int position, const int* modes,
    bint along,
) except -1
cdef int attach_stream(Draft* draft, TensorBase stream) except -1
cdef int attach_source(Draft* draft, TensorBase values, TensorBase source) except -1
cdef int attach_per_update(Draft* draft, Operand* operand, TensorBase tensor, str what) except -1
cdef bint reaches_nothing(const Draft* draft) noexcept
cdef void finish(Draft* draft, bint order_by_stream) noexcept
cdef int raise_if_out_of_bounds(
    const Draft* draft, list indices, TensorBase where, TensorBase source, bint expected
) except -1
