cimport cython
from libc.stdint cimport int64_t, uint64_t

from ctensor._core.abi cimport View
from ctensor._cpu.groups.words cimport Rows


cdef struct Marks:
    uint64_t* lanes  # a bitmap for each thread, or one for all
    int64_t lane_count
    int64_t word_count
    bint shared
    uint64_t* pairs  # after the tally: 64 presence bits, and how many are set before them
    int64_t* totals  # for each part of the tally


@cython.final
cdef class Bitmap:
    cdef Marks marks
    cdef int64_t count
    cdef uint64_t[:, ::1] lanes, pairs

    cdef int64_t tally(self) except -1
    cdef int64_t[::1] members(self)

cdef Bitmap new_bitmap(int64_t span, int64_t expected, int threads)
cdef void mark(const Marks* marks, int worker, int64_t[::1] places) noexcept nogil
cdef int replace_by_ranks(const Marks* marks, const View* codes) except -1


cdef struct Packing:
    const Rows* rows
    uint64_t* lows   # for each field; while measuring, for each part and field
    uint64_t* highs
    const View* codes
    const Marks* marks
    const View* keys  # a vector for each field


@cython.final
cdef class NarrowKeys:
    cdef Packing packing
    cdef uint64_t[:, :, ::1] extremes
    cdef Bitmap bitmap

    cdef int write(self, const View* keys) except -1

cdef NarrowKeys rank_narrow(const Rows* rows, const View* codes)
