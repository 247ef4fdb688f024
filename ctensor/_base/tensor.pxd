cimport cython
cimport numpy as cnp
from libc.stdint cimport int64_t

from ctensor._core.abi cimport View
from ctensor._core.storage cimport Backend, Storage, Strided


@cython.no_gc
cdef class TensorBase(Strided):
    cdef bint is_scalar     # a 0-d result that stands in for a NumPy scalar: `+=` rebinds
    cdef object host_array  # this view as an ndarray, or None; dropped when the view changes
    cdef list lent          # storages whose bare address was given out through this object
    cdef object __weakref__


cdef TensorBase new_tensor(Storage memory, const View* layout, bint readonly)
cdef TensorBase alias(TensorBase tensor)
cdef int rebind(TensorBase tensor, TensorBase source) except -1
cdef TensorBase allocate(Backend backend, View* layout, bint zeroed, bint fortran)
cdef cnp.ndarray new_array(TensorBase tensor)
cdef TensorBase share_array(cnp.ndarray array)
cdef int64_t offset_in_storage(TensorBase tensor) noexcept
cpdef cnp.ndarray host(TensorBase tensor)
cpdef int require_writable(TensorBase tensor) except -1
cpdef TensorBase seal_scalar(TensorBase tensor)
