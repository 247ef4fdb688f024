# The one way in which kernels get their updates: a block at a time, with the places checked.

from libc.stdint cimport int64_t

from ctensor._core.abi cimport Access
from ctensor._cpu.common.load cimport Items, Span, items_of


# Updates sorted by place: the run of place p ends at update ends[p] of the whole sequence, in which
# the block starts at `start`, within the run of `place`.
cdef struct Runs:
    const int64_t* ends
    int64_t place
    int64_t start

cdef struct Block:
    Span span
    const char* places   # may be the caller's own index, so a kernel checks each one that it uses
    int place_size       # int64, int32 or uint16
    int64_t readable     # how many places may be looked at, for prefetching; 0 turns it off
    bint owning          # the kernel must pass over places outside the producer's range
    Runs runs            # stand in for the places, unless `ends` is NULL
    Items stream         # of the first slice
    Items weights        # `data` is NULL without any

# An implementation embeds this as its first member. Its blocks lie in the thread's Workspace.
cdef struct Producer:
    void (*produce)(Producer* self) noexcept nogil  # describes the block at `next`, and advances
    const Access* access
    int64_t first, next, last        # in its own sequence of updates
    int64_t first_place, last_place  # only these are wanted
    bint prefetching
    bint stalled  # the kernel stopped at a place that it could not use as it was
    bint failed   # some index was invalid; its update is left out
    Block block


cdef inline void set_up(
    Producer* producer, const Access* access, int64_t first, int64_t last, int64_t first_place,
    int64_t last_place, bint prefetching,
) noexcept nogil:
    producer.access, producer.first, producer.next, producer.last = access, first, first, last
    producer.first_place, producer.last_place = first_place, last_place
    producer.prefetching, producer.stalled, producer.failed = prefetching, False, False
    producer.block.owning = False
    producer.block.runs.ends = NULL
    producer.block.weights.data = NULL


cdef inline const Block* next_block(Producer* producer) noexcept nogil:
    """NULL after the last one; the blocks then start again, for the next slice."""
    if producer.next >= producer.last:
        producer.next = producer.first
        return NULL
    producer.produce(producer)
    return &producer.block


cdef inline void report_handled(Producer* producer, int64_t count) noexcept nogil:
    """What the kernel left of the block comes again in the next one."""
    producer.stalled = count < producer.block.span.count
    producer.next -= producer.block.span.count - count


cdef inline Items source_items(const Access* access, const int64_t* rows) noexcept nogil:
    return Items(access.stream.data, access.stream.dtype, access.source.stride, rows)


cdef inline void find_weights(Producer* producer, int64_t* buffer) noexcept nogil:
    cdef const Access* access = producer.access
    if access.weights.data != NULL:
        producer.block.weights = items_of(
            access, access.weights.data, access.weights.dtype, access.weights.strides,
            producer.block.span, buffer,
        )
