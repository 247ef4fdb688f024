cimport cython

from ctensor._base.keys cimport Indexable


@cython.no_gc
cdef class Exportable(Indexable):
    pass
