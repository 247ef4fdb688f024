# Elements as plain bytes.

cdef extern from "ctensor/host/moves.h" namespace "ct" nogil:
    ctypedef struct Bytes1:
        char bytes[1]
    ctypedef struct Bytes2:
        char bytes[2]
    ctypedef struct Bytes4:
        char bytes[4]
    ctypedef struct Bytes8:
        char bytes[8]
    ctypedef struct Bytes16:
        char bytes[16]


# Items that only move are specialised by size.
ctypedef fused Item:
    Bytes1
    Bytes2
    Bytes4
    Bytes8
    Bytes16
