cimport numpy as cnp


cdef inline bint is_unshareable(object data) noexcept:
    """Whether `data` is an ndarray whose items are byte-swapped, unaligned or unevenly spaced."""
    if not cnp.PyArray_Check(data):
        return False
    cdef cnp.ndarray array = <cnp.ndarray> data
    if not cnp.PyArray_ISBEHAVED_RO(array):
        return True
    for d in range(cnp.PyArray_NDIM(array)):
        if cnp.PyArray_STRIDE(array, d) & (cnp.PyArray_ITEMSIZE(array) - 1):
            return True
    return False
