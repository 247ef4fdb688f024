# Sorts the keys of one row: a column above, and below it a position that makes each key distinct.

from libc.stdint cimport int64_t, uint64_t
from libcpp.algorithm cimport sort

cdef enum:
    LONGEST_RANKED = 64
    RANKED_TOGETHER = 8
    ROWS_COMPARED = 16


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


cdef inline void insert_keys(uint64_t* keys, int64_t count) noexcept nogil:
    """Sort in place. It overwrites keys[-1], which stops the insertions without a further test."""
    cdef int64_t at
    cdef uint64_t key, largest = 0
    cdef uint64_t* below
    (keys - 1)[0] = 0
    for at in range(count):
        key = keys[at]
        if key >= largest:
            largest = key
            continue
        keys[at], below = largest, keys + at - 2
        while below[0] > key:
            below[1] = below[0]
            below -= 1
        below[1] = key


cdef inline bint rows_repeat(
    const uint64_t* keys, const int64_t* ends, int64_t rows
) noexcept nogil:
    """Whether, in a sample, most rows rise and fall as the one before, like a regular mesh's."""
    cdef uint64_t course, before = 0
    cdef int64_t row, at, alike = 0, first = rows // 2 + 1, last = min(first + ROWS_COMPARED, rows)
    for row in range(first, last):
        course = 1
        for at in range(ends[row - 1] + 1, min(ends[row], ends[row - 1] + LONGEST_RANKED)):
            course = 2 * course + (keys[at] < keys[at - 1])
        alike += course == before
        before = course
    return 2 * alike > last - first


cdef inline const uint64_t* sort_row(
    uint64_t* keys, int64_t count, bint predictable, uint64_t* spare
) noexcept nogil:
    """The keys in order: in place, or in `spare`, which holds LONGEST_RANKED + 1.

    It may overwrite keys[-1], and read RANKED_TOGETHER keys past the last.
    """
    cdef int64_t at
    if count > LONGEST_RANKED:
        for at in range(1, count):
            if keys[at] < keys[at - 1]:
                sort(keys, keys + count)
                break
    elif predictable:
        insert_keys(keys, count)
    else:
        rank_keys(keys, count, spare)
        return spare
    return keys
