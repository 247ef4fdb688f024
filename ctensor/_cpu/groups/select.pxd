from libc.stdint cimport int64_t, uint64_t


# Positions in sorted order, distinct and ascending, and where the words found at them go.
cdef struct Wanted:
    const int64_t* ranks
    uint64_t* found
    int64_t count
    int64_t passed  # words that lie before those being searched

cdef void select_words(uint64_t* words, int64_t count, Wanted wanted) noexcept nogil
cdef int select_together(uint64_t[::1] words, Wanted wanted) except -1
cdef int64_t count_distinct(uint64_t[::1] words, uint64_t* table, uint64_t seed) noexcept nogil
