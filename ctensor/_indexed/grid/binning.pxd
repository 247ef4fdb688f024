from ctensor._indexed.access cimport Draft
from ctensor._core.storage cimport Backend


cdef class BinsBase:
    cdef tuple columns  # private tensors of one shape: the coordinates on each axis
    cdef tuple rules    # a Binning (include/ctensor/binning.h) for each, on their device
    cdef readonly tuple _sizes

    cdef list coordinates_on(self, Backend backend, object mode)
    cdef list labels_by_axis(self)
    cdef int attach(self, Draft* draft) except -1
