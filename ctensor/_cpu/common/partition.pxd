from libc.stdint cimport int32_t, int64_t, uint16_t, uint32_t, uint64_t

from ctensor._core.storage cimport Strided
from ctensor._cpu.common.loop cimport GROUP
from ctensor._cpu.common.workers cimport Part, Workers, Workspace

ctypedef fused key_t:
    uint16_t
    uint32_t

ctypedef fused slot_t:
    uint32_t
    int64_t

# Keys that come straight from a vector of integers: `min((number - low) >> shift, last)`, unsigned.
# They are found while counting, which hides the wait for memory and saves about a sixth of a sort.
cdef struct Digits:
    const char* numbers
    int64_t stride  # in elements
    bint narrow     # int32, or else int64
    uint64_t low
    int shift
    uint64_t last


cdef class Partition:
    cdef Digits digits            # the keys, if it has numbers; otherwise `read_keys` gives them
    cdef int64_t items, buckets
    cdef int64_t[::1] starts      # each bucket's first slot, and then `items`
    cdef int64_t[:, ::1] cursors  # (parts, buckets): each part's counts, and then its next slots
    cdef bint failed

    cdef bint read_keys(self, int64_t first, uint32_t[::1] keys, Workspace space) noexcept nogil
    cdef bint move(self, int64_t first, const int64_t[::1] slots, Workspace space) noexcept nogil

    cdef bint count(self, Workers workers, int64_t items, int64_t buckets) except -1
    cdef bint spread(self, Workers workers) except -1

    cdef void count_part(self, Part part, Workspace space) noexcept nogil
    cdef void total_buckets(self, Part buckets, Workspace space) noexcept nogil
    cdef void open_buckets(self, Part buckets, Workspace space) noexcept nogil
    cdef void spread_part(self, Part part, Workspace space) noexcept nogil


cdef Digits digits_of(Strided numbers, int shift, uint64_t last) noexcept


cdef inline int64_t number_at(Digits digits, int64_t k) noexcept nogil:
    if digits.narrow:
        return (<const int32_t*> digits.numbers)[k * digits.stride]
    return (<const int64_t*> digits.numbers)[k * digits.stride]


# The three steps, for Digits and for keys. A task that sorts a chunk in its own cache calls them.

cdef void count_digits(
    Digits digits, int64_t first, int64_t last, int64_t[::1] counts
) noexcept nogil
cdef void assign_digit_slots(
    Digits digits, int64_t first, int64_t[::1] cursors, int64_t[::1] slots
) noexcept nogil


cdef inline void count_keys(const key_t[::1] keys, slot_t[::1] counts) noexcept nogil:
    """Add each key's occurrences to `counts`."""
    cdef size_t group[GROUP]
    cdef Py_ssize_t k = 0, j
    while k + GROUP <= keys.shape[0]:
        for j in range(GROUP):
            group[j] = keys[k + j]
        for j in range(GROUP):
            counts[group[j]] += 1
        k += GROUP
    for j in range(k, keys.shape[0]):
        counts[keys[j]] += 1


cdef inline int64_t prefix_sum(slot_t[::1] counts, int64_t start) noexcept nogil:
    """Replace each count by `start` plus the counts before it. Returns where the last one ends."""
    cdef Py_ssize_t k
    cdef int64_t count
    for k in range(counts.shape[0]):
        count, counts[k] = counts[k], <slot_t> start
        start += count
    return start


cdef inline void assign_slots(
    const key_t[::1] keys, slot_t[::1] cursors, slot_t[::1] slots
) noexcept nogil:
    """Give each key the next slot of its bucket, and advance that bucket's cursor."""
    cdef size_t group[GROUP]
    cdef Py_ssize_t k = 0, j
    cdef slot_t slot
    while k + GROUP <= keys.shape[0]:
        for j in range(GROUP):
            group[j] = keys[k + j]
        for j in range(GROUP):
            slot = cursors[group[j]]
            slots[k + j], cursors[group[j]] = slot, slot + 1
        k += GROUP
    for j in range(k, keys.shape[0]):
        slot = cursors[keys[j]]
        cursors[keys[j]] = slot + 1
        slots[j] = slot
