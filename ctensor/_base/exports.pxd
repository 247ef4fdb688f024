from ctensor._base.keys cimport Indexable


cdef class Exportable(Indexable):
    pass
