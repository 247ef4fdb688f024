cimport cython
from libc.stdint cimport int64_t, uint8_t, uint64_t
from libcpp.vector cimport vector

from ctensor._cpu.common.workers cimport Workspace


cdef extern from "ctensor/host/words.h" namespace "ct" nogil:
    const int64_t TOP_WORD
    uint64_t scramble(uint64_t word, uint64_t seed)
    uint64_t scale_down(uint64_t fraction, uint64_t count)


# A column, or eight bytes of a column of strings, that gives each row a word.
cdef struct Field:
    const char* data
    int64_t stride  # in bytes
    int kind        # a real dtype, or one of the pieces of strings in words.pyx
    bint may_miss
    int64_t missing  # the word of NaN or NaT

cdef struct Extremes:
    int64_t low, high


@cython.final
cdef class Rows:
    cdef vector[Field] fields
    cdef int64_t count, width
    cdef const uint8_t[::1] masked  # the rows without a key, or None
    cdef bint may_miss              # by the mask or by a field

    cdef int add_field(self, Field field) except -1
    cdef int add_column(self, column, bint dropna) except -1
    cdef void load(
        self, int64_t column, int64_t first, int64_t[::1] words, uint8_t[::1] missing
    ) noexcept nogil
    cdef void combine(
        self, int64_t first, uint64_t seed, int64_t[::1] combined, Workspace space
    ) noexcept nogil


ctypedef void (*Loader)(
    const Field* field, int64_t first, const int64_t* picks, int64_t count, int64_t* words
) noexcept nogil
ctypedef Extremes (*Widener)(Extremes known, const int64_t* words, int64_t count) noexcept nogil

cdef Loader load_words  # of `count` rows from `first`, or of the rows `first + picks[k]`
cdef Widener widened
