from libc.stdint cimport int64_t

from ctensor._core.abi cimport Access
from ctensor._cpu.common.workers cimport Workers, Workspace
from ctensor._cpu.scatter.fold cimport Fold

# Changing one of these changes the bits of `reproducible` results.
cdef enum:
    CACHED_BYTES = 12 << 20  # the largest table that gains from the last-level cache
    HOT_BIN = 8              # a bin with more than one in this many updates would hold up a Plan

cdef enum:
    MOST_CROWDED = 128
    CROWD_BYTES = 22 << 10  # of their states, which are set aside in the rest of the stage
    WIDE_ROW_BYTES = 128    # such a row reads almost as fast at random as in order
    SORTED_BYTES = 64 << 20  # at a time, or twice that for a Plan

# How threads divide the updates of one lane, or of a scatter without lanes. Each way keeps every
# cell's updates in order, so the choice may follow the thread count.
cdef enum Division:
    BY_SLICES, BY_AXIS, BY_OWNERS, BY_NEIGHBOURS, BY_BUCKETS, BY_SEGMENTS

cdef struct Method:
    int64_t lanes        # 0 for none
    Division division
    int threads          # for each lane
    bint even            # equal ranges of the places would get about as many updates each
    int64_t stretch      # updates whose sum a crowded cell takes in at once
    int64_t crowd_count
    int64_t crowd[<int> MOST_CROWDED]  # the crowded places, rising

cdef Workers workers_for_scatter(int64_t elements)
cdef void choose_lanes(Method* method, const Fold* fold, int threads) noexcept nogil
cdef void choose_division(Method* method, const Fold* fold, int threads, Workspace space) noexcept
cdef int64_t free_parts(const Access* access, int axis) noexcept nogil
cdef int64_t sample_places(
    const Fold* fold, int64_t first, int64_t last, Workspace space
) noexcept nogil
