# Sorts the keys of one row: a column above, and below it a position that makes each key distinct.

from libc.stdint cimport int64_t, uint64_t
from libcpp.algorithm cimport sort

cdef enum:
    LONGEST_RANKED = 64
    RANKED_TOGETHER = 8


cdef inline void rank_keys(const uint64_t* keys, int64_t count, uint64_t* ordered) noexcept nogil:
    """Put each key after as many others as are smaller. It has no branch to mispredict."""
    cdef int64_t group[<int> RANKED_TOGETHER]
    cdef int64_t ranks[<int> RANKED_TOGETHER]
    cdef int64_t first = 0, at, other
    cdef uint64_t sign = <uint64_t> 1 << 63  # vectors compare signed numbers
    cdef int k
    while first < count:
        for k in range(RANKED_TOGETHER):
            group[k], ranks[k] = keys[first + k] ^ sign, 0
        for at in range(count):
            other = keys[at] ^ sign
            count_smaller(group, other, ranks)
        for k in range(RANKED_TOGETHER):
            ordered[ranks[k] if first + k < count else count] = group[k] ^ sign
        first += RANKED_TOGETHER


cdef extern from * nogil:
    """
    static inline void csr_count_smaller(const int64_t* group, int64_t other, int64_t* ranks) {
    #if defined(__GNUC__)
        typedef int64_t Four __attribute__((vector_size(32), aligned(8)));
        for (int k = 0; k < 2; ++k) ((Four*) ranks)[k] -= ((const Four*) group)[k] > other;
    #else
        for (int k = 0; k < 8; ++k) ranks[k] += group[k] > other;
    #endif
    }
    """
    # For RANKED_TOGETHER keys. Left to itself, the compiler would vectorise the loop around it.
    void count_smaller "csr_count_smaller"(const int64_t* group, int64_t other, int64_t* ranks)


cdef inline const uint64_t* sort_row(uint64_t* keys, int64_t count, uint64_t* spare) noexcept nogil:
    """The keys in order: in place, or in `spare`, which holds LONGEST_RANKED + 1.

    It reads up to RANKED_TOGETHER keys past the last.
    """
    cdef int64_t at
    if count <= LONGEST_RANKED:
        rank_keys(keys, count, spare)
        return spare
    for at in range(1, count):
        if keys[at] < keys[at - 1]:
            sort(keys, keys + count)
            break
    return keys
