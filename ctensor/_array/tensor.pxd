cimport cython
cimport numpy as cnp
from libc.stdint cimport int64_t

from ctensor._core.abi cimport View
from ctensor._core.storage cimport Backend, Storage, Strided


cdef extern from *:
    """
    #ifdef Py_GIL_DISABLED
    #define CT_FREE_THREADED 1
    #else
    #define CT_FREE_THREADED 0
    #endif
    """
    const bint FREE_THREADED "CT_FREE_THREADED"


@cython.no_gc
cdef class TensorBase(Strided):
    cdef bint is_scalar     # a 0-d result that stands in for a NumPy scalar: `+=` rebinds
    cdef object host_array  # this view as an ndarray, or None; dropped when the view changes
    cdef list lent          # storages whose bare address was given out through this object
    cdef object __weakref__


cdef enum Operator:
    LT, LE, EQ, NE, GT, GE  # Python's own comparison codes
    ADD, SUB, MUL, TRUEDIV, FLOORDIV, MOD, POW, MATMUL, AND, OR, XOR, LSHIFT, RSHIFT, DIVMOD

# What the class forwards to. `keys` and `operators` depend on it, so they fill this in.
cdef struct Slots:
    object (*read)(TensorBase tensor, object key)
    object (*write)(TensorBase tensor, object key, object value)
    object (*combine)(Operator code, object left, object right)
    object (*update)(Operator code, TensorBase target, object other)
    object (*transform)(object ufunc, TensorBase tensor)

cdef Slots slots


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


cdef inline TensorBase steady(TensorBase tensor):
    """`tensor`, in a form that no other thread can rebind until this one runs Python code."""
    if FREE_THREADED and tensor is not None:
        return alias(tensor)
    return tensor


cdef inline object steady_operand(object value):
    """As `steady`, for what may or may not be a tensor."""
    if FREE_THREADED and isinstance(value, TensorBase):
        return alias(<TensorBase> value)
    return value
