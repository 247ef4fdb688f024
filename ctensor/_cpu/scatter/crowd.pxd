from libc.stdint cimport int64_t, uint8_t, uint32_t

from ctensor._cpu.common.load cimport Span
from ctensor._cpu.common.producer cimport Block
from ctensor._cpu.common.slices cimport Slice
from ctensor._cpu.scatter.apply cimport Job, Share
from ctensor._cpu.scatter.tuning cimport CROWD_HITS, CROWD_SAMPLE

cdef enum:
    MOST_CROWDED = CROWD_SAMPLE // CROWD_HITS
    HASH_BITS = 12

cdef struct Crowd:
    int64_t count
    int64_t places[<int> MOST_CROWDED]

# The crowded cells of one slice, with a small table of them for each stretch of a round.
cdef struct Annex:
    Job job  # addresses such a table
    const Crowd* crowd
    char* tables
    uint32_t multiplier
    uint8_t numbers[1 << <int> HASH_BITS]  # where in the crowd a place with this hash would be

cdef bint apply_in_stretches(const Job* job, const Share* share, const Crowd* crowd) noexcept nogil
cdef int64_t annex_bytes(const Job* job, const Crowd* crowd) noexcept nogil
cdef void open_annex(Annex* annex, const Job* job, const Crowd* crowd, char* tables) noexcept nogil
cdef void clear_stretch(const Annex* annex, int64_t stretch) noexcept nogil
cdef Span find_crowded(
    const Annex* annex, Span span, int64_t[::1] places, bint all_kept
) noexcept nogil
cdef void divert(const Annex* annex, int64_t stretch, Slice piece, Block* block) noexcept nogil
cdef void merge_annex(
    const Annex* annex, int64_t stretches, const Job* job, const Share* share, const Slice* piece
) noexcept nogil
