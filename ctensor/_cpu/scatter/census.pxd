cimport cython
from libc.stdint cimport int32_t, int64_t, uint8_t, uint64_t

from ctensor._core.abi cimport Access, Grouping
from ctensor._core.storage cimport Storage
from ctensor._cpu.common.lanes cimport Lanes
from ctensor._cpu.common.load cimport Span
from ctensor._cpu.common.resolve cimport Places
from ctensor._cpu.common.workers cimport Part, Workers, Workspace


cdef extern from "ctensor/accuracy.h" namespace "ct" nogil:
    enum:
        MOST_ADDITIONS


cdef enum:
    FEWEST_BITS = 4  # that a round takes, unless fewer are left
    MOST_ROUNDS = 64 // FEWEST_BITS + 1

cdef struct Round:
    int known, bits         # of the hash: those that earlier rounds took, and those it takes
    const int32_t* numbers  # of each counter among those that went over the limit, or -1


@cython.final
cdef class Census(Lanes):
    cdef const Access* access
    cdef Workers workers
    cdef Places places
    cdef int64_t updates
    cdef int hash_bits, known_bits
    cdef uint64_t multiplier
    cdef Round rounds[<int> MOST_ROUNDS]
    cdef int round_count
    cdef tuple memory        # keeps the rounds' numbers
    # The current round.
    cdef int64_t size        # counters in a lane
    cdef uint8_t* only_lane  # if a workspace holds it; otherwise NULL
    cdef bint stops_early, any_over
    cdef int64_t over        # how many counters went over the limit
    cdef Storage prefixes    # the known bits of the hashes that each of those stands for
    # What `list_places` makes.
    cdef Storage rows        # for each update, its place's position in the list; negative if none
    cdef Storage unlisted    # for each update, whether it has a place that is not listed; or None

    cdef int start(self, const Access* access, Workers workers, bint stops_early) except -1
    cdef int narrow_down(self, int64_t most_places) except -1
    cdef int64_t[::1] list_places(self, bint marks_unlisted)

    cdef Round* add_round(self, int bits) noexcept
    cdef int run_round(self, int64_t groups, int bits) except -1
    cdef int number_counters(self) except -1
    cdef uint8_t* counters(self, int64_t lane) noexcept nogil
    cdef int64_t* find_counters(self, Span span, Workspace space) noexcept nogil
    cdef void write_rows(self, Part part, Workspace space) noexcept nogil


cdef int64_t[::1] find_busy_bins(const Grouping* plan, int64_t bins, Workers workers)
