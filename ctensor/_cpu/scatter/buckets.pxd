from libc.stdint cimport int32_t, int64_t, uint16_t, uint32_t

from ctensor._core.abi cimport View
from ctensor._cpu.scatter.tuning cimport STRETCH

cdef enum:
    CHUNK = STRETCH  # the most updates that are sorted together
    MOST_BUCKETS = 1024

# Place p is in bucket ((p + skew) >> low) * multiplier >> high, in 32 bits. Buckets are either
# ranges of places, or cache lines dealt out by a hash.
cdef struct Buckets:
    int64_t count
    uint32_t skew, multiplier
    int low, high

# A Plan's updates, with each chunk sorted by bucket. A bucket has at most 2^16 places.
cdef struct Layout:
    Buckets buckets
    uint16_t* origins  # for each slot of a chunk, the update of that chunk which it holds
    uint16_t* places   # and that update's place within its bucket
    uint16_t* starts   # (chunks, buckets + 1): the slot where each bucket's segment starts

cdef Buckets ranges_for(int64_t places, int64_t place_bytes, int64_t fewest) noexcept nogil
cdef Buckets dealt_lines(int64_t fewest, uint32_t skew) noexcept nogil
cdef void name_buckets(
    const Buckets* buckets, const int64_t* places, int64_t count, int32_t* labels, uint16_t* names
) noexcept nogil
cdef object bucket_layout(const View* labels, int64_t bins)


cdef inline uint32_t bucket_of(Buckets buckets, uint32_t place) noexcept nogil:
    return ((place + buckets.skew) >> buckets.low) * buckets.multiplier >> buckets.high


cdef inline void open_segments(uint32_t[::1] cursors, uint16_t[::1] starts) noexcept nogil:
    """Turn each bucket's count into its first slot."""
    cdef uint32_t total = 0
    cdef int64_t k
    for k in range(cursors.shape[0]):
        starts[k] = total
        total += cursors[k]
        cursors[k] = starts[k]
