from ctensor._indexed.indexer cimport Indexer


cdef class BinsBase(Indexer):
    cdef tuple rules  # a Binning (include/ctensor/binning.h) for each axis, on the sample's device
