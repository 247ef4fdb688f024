from ctensor._core.abi cimport View


cdef extern from "ctensor/host/moves.h" namespace "ct" nogil:
    ctypedef struct Bytes1:
        pass
    ctypedef struct Bytes2:
        pass
    ctypedef struct Bytes4:
        pass
    ctypedef struct Bytes8:
        pass
    ctypedef struct Bytes16:
        pass

    void prefetch_line(const void* address)


ctypedef fused Item:
    Bytes1
    Bytes2
    Bytes4
    Bytes8
    Bytes16


cdef int strided_copy(const View* target, const View* source) except -1
