from ctensor._array.tensor cimport TensorBase
from ctensor._core.abi cimport MAX_DIMS, Access, Operand, View
from ctensor._core.storage cimport Backend


# An Access being built. Until `finish`, its axes are those of the result, in the result's order.
cdef struct Lowering:
    Access access
    int position    # where the index's axes lie among them
    int index_ndim
    bint along
    int axes[MAX_DIMS]  # the table axis of each index

cdef int read_modes(object mode, int count, int* modes, bint from_end) except -1
cdef TensorBase index_tensor(object index, str what, Backend backend)
cdef tuple index_tensors(object indices, Backend backend)
cdef int broadcast_indices(tuple indices, View* common) except -1
cdef int first_axis(object axes, int position, int ndim) except -1
cdef int begin(
    Lowering* lowering, const View* table, tuple indices, const int* modes, object axes,
    int position, bint along,
) except -1
cdef int attach_stream(Lowering* lowering, TensorBase stream) except -1
cdef int attach_source(Lowering* lowering, TensorBase values, TensorBase source) except -1
cdef int attach_modifier(
    Lowering* lowering, Operand* operand, TensorBase tensor, str what
) except -1
cdef bint reaches_nothing(const Lowering* lowering) noexcept
cdef void finish(Lowering* lowering, bint order_by_stream) noexcept
cdef int raise_if_out_of_bounds(
    const Lowering* lowering, tuple indices, TensorBase where, TensorBase source, bint expected
) except -1
