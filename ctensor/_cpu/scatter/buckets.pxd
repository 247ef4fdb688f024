from libc.stdint cimport int32_t, int64_t, uint16_t

from ctensor._core.abi cimport View

cdef enum:
    CHUNK = 1 << 15
    MOST_BINS = 1 << 26
    MOST_BUCKETS = MOST_BINS >> 16

cdef struct Buckets:
    int64_t chunks
    int64_t count
    int shift          # a label's bucket is label >> shift
    uint16_t* origins  # for each slot of a chunk, the update of that chunk which it holds
    uint16_t* places   # and that update's bin within its bucket
    uint16_t* starts   # (chunks, count + 1): the slot where each bucket's segment starts

cdef Buckets buckets_for(int64_t updates, int64_t bins, int64_t cell_bytes) noexcept nogil
cdef void sort_chunk(
    const Buckets* buckets, int64_t chunk, const int32_t* labels, int64_t count, uint16_t* origins
) noexcept nogil
cdef object bucket_layout(const View* labels, int64_t bins)
