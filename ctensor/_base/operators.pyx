"""Python's operators."""

cimport cython

from ctensor._base.exports cimport Exportable


@cython.no_gc
cdef class Operators(Exportable):
    pass
