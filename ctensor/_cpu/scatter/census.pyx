"""Finds the busy places: those that get more than MOST_ADDITIONS updates. It misses none.

The counters must be few beside the updates, whatever the table's size. So a place has a hash that
no other shares, and a first round counts by its top bits alone. Usually no counter goes over the
limit, and that round has only replaced the check of the indices. Otherwise each further round
splits the counters that did by more bits, until they stand for few enough places.
"""

cimport cython
from libc.stdint cimport int32_t, int64_t, uint8_t, uint64_t
from libc.string cimport memset

from ctensor._core.abi cimport BOOL, INT32, INT64, Access, Grouping, product
from ctensor._core.storage cimport Storage, backend_for
from ctensor._cpu.common.lanes cimport Lanes
from ctensor._cpu.common.load cimport Span
from ctensor._cpu.common.loop cimport BLOCK, GROUP, unlikely
from ctensor._cpu.common.resolve cimport SOME_INVALID, next_span, places_of, resolve_places
from ctensor._cpu.common.workers cimport Part, Task, Workers, Workspace, divide_up

import numpy as np

cdef enum:
    ELEMENTS_PER_COUNTER = 48  # at most, in the first round
    CACHED_COUNTERS = 1 << 14  # so many cost next to nothing, if there are as many updates
    UPDATES_PER_COUNTER = 4    # at least, in later rounds
    SPARE = 64                 # counters below 0, for the updates that a round leaves out
    SCANNED_TOGETHER = 128
    TASK = 32 * BLOCK

ctypedef void (*Hasher)(const int64_t*, int64_t, uint64_t, int, int64_t*) noexcept nogil


cdef extern from "ctensor/host/loop.h" nogil:
    Hasher widest "CT_WIDEST"(Hasher function)


cdef inline int bits_for(int64_t count) noexcept:
    """The bits that it takes to number `count` things; at least 1."""
    cdef int bits = 1
    while <uint64_t> 1 << bits < <uint64_t> count:
        bits += 1
    return bits


cdef inline uint64_t inverse_of(uint64_t odd) noexcept:
    """Modulo 2^64. Each step of Newton's method doubles the correct bits."""
    cdef uint64_t inverse = odd
    for _ in range(5):
        inverse *= 2 - odd * inverse
    return inverse


cdef inline uint64_t prefix_of(const int64_t* earlier, int64_t counter, int bits) noexcept:
    """The bits of the hash that a counter stands for, from those of the round before, if any."""
    if earlier == NULL:
        return counter
    return <uint64_t> earlier[counter >> bits] << bits | counter & ((<int64_t> 1 << bits) - 1)


cdef inline bint any_is_over(const uint8_t* counters, int64_t first, int64_t last) noexcept nogil:
    cdef uint8_t most = 0
    cdef int64_t k
    for k in range(first, last):
        most = max(most, counters[k])
    return most > MOST_ADDITIONS


cdef Storage new_array(int64_t count, int dtype):
    return backend_for(None).allocate(count, dtype, False)


cdef void hash_places(
    const int64_t* places, int64_t count, uint64_t multiplier, int bits, int64_t* keys
) noexcept nogil:
    """The top bits of each hash, or -1 for an update that is skipped."""
    cdef int64_t k
    for k in range(count):
        keys[k] = places[k] * multiplier >> (64 - bits) | -(<uint64_t> places[k] >> 63)


cdef Hasher hash_widely = widest(hash_places)


@cython.final
cdef class Census(Lanes):
    """Call `start`, and then `narrow_down` and `list_places` as long as `any_over` holds."""

    cdef int start(self, const Access* access, Workers workers, bint stops_early) except -1:
        """The first round, which sets `failed` for an invalid index.

        If it `stops_early`, a counter that goes over the limit ends both the census and the check.
        """
        self.access, self.workers, self.stops_early = access, workers, stops_early
        self.places, self.updates = places_of(access), product(access.shape, access.update_ndim)
        self.hash_bits = bits_for(self.places.limit)
        cdef int64_t counters = product(access.shape, access.ndim) // ELEMENTS_PER_COUNTER
        cdef int bits = bits_for(min(max(counters, CACHED_COUNTERS), self.updates))
        # Multiplying by an odd number permutes the places, and the golden ratio spreads them best.
        cdef int unused = 64 - self.hash_bits
        cdef uint64_t factor = 0x9E3779B97F4A7C15ULL >> unused | 1
        self.multiplier = (factor if bits < self.hash_bits else 1) << unused
        return self.run_round(1, bits)

    cdef int narrow_down(self, int64_t most_places) except -1:
        """Run rounds until the counters over the limit stand for one place each, or for so many."""
        while (
            self.any_over and not self.failed and self.known_bits < self.hash_bits
            and self.over > most_places >> (self.hash_bits - self.known_bits)
        ):
            self.run_round(
                self.over,
                max(bits_for(self.updates // UPDATES_PER_COUNTER // self.over) - 1, FEWEST_BITS),
            )
        return 0

    cdef int64_t[::1] list_places(self, bint marks_unlisted):
        """The places of the counters over the limit. Any that no update has may be invalid."""
        cdef int bits = self.add_round(self.hash_bits).bits, unused = 64 - self.hash_bits
        cdef const int64_t* prefixes = <const int64_t*> self.prefixes.data
        cdef uint64_t inverse = inverse_of(self.multiplier >> unused) << unused
        cdef int64_t[::1] listed = np.empty(self.over << bits, np.int64)
        cdef int64_t k
        for k in range(listed.shape[0]):
            listed[k] = prefix_of(prefixes, k, bits) * inverse >> unused
        self.rows = new_array(self.updates, INT32)
        self.unlisted = new_array(self.updates, BOOL) if marks_unlisted else None
        with nogil:
            self.workers.chunks(<Task> Census.write_rows, self, self.updates, TASK)
        return listed

    cdef Round* add_round(self, int bits) noexcept:
        cdef Round* round = &self.rounds[self.round_count]
        round.known, round.bits = self.known_bits, min(bits, self.hash_bits - self.known_bits)
        self.known_bits += round.bits
        self.round_count += 1
        return round

    cdef int run_round(self, int64_t groups, int bits) except -1:
        cdef Workspace own = self.workers.own
        self.size, self.any_over = groups << self.add_round(bits).bits, False
        self.only_lane = NULL
        if self.updates <= TASK and self.table_bytes(0) <= own.stage.shape[0]:
            self.only_lane = &own.stage[0]  # setting up lanes would take as long as counting
            self.failed = not self.fold(Part(0, 0, self.updates), own)
            self.finish(Part(0, 0, self.size), own)
            return self.number_counters()
        self.allocate(min(self.workers.count, divide_up(self.updates, TASK)))
        with nogil:
            self.fold_all(self.workers, self.updates)
            self.merge_all(self.workers, self.size)
        self.number_counters()
        self.release()
        return 0

    cdef int number_counters(self) except -1:
        if self.stops_early or not self.any_over:
            return 0
        cdef Round* round = &self.rounds[self.round_count - 1]
        cdef const uint8_t* counters = self.counters(0)
        cdef Storage array = new_array(SPARE + self.size, INT32)
        cdef Storage prefixes = new_array(min(self.size, self.updates // MOST_ADDITIONS), INT64)
        cdef const int64_t* earlier = NULL
        if self.prefixes is not None:
            earlier = <const int64_t*> self.prefixes.data
        cdef int32_t* numbers = <int32_t*> array.data + SPARE
        cdef int64_t over = 0, first = 0, last, k
        memset(numbers - SPARE, -1, (SPARE + self.size) * sizeof(int32_t))
        while first < self.size:
            last = min(first + SCANNED_TOGETHER, self.size)
            for k in range(first, last if any_is_over(counters, first, last) else first):
                if counters[k] > MOST_ADDITIONS:
                    (<int64_t*> prefixes.data)[over] = prefix_of(earlier, k, round.bits)
                    numbers[k] = over
                    over += 1
            first = last
        round.numbers, self.over, self.prefixes = numbers, over, prefixes
        self.memory = (self.memory, array)
        return 0

    cdef int64_t table_bytes(self, int64_t lane) noexcept nogil:
        return SPARE + self.size

    cdef uint8_t* counters(self, int64_t lane) noexcept nogil:
        return (self.table(lane) if self.only_lane == NULL else self.only_lane) + SPARE

    cdef int64_t* find_counters(self, Span span, Workspace space) noexcept nogil:
        """Resolve the places, and return each one's counter in the latest round."""
        cdef int64_t* places = &space.places[0]
        cdef int64_t* keys = &space.positions[0]
        cdef uint64_t multiplier = self.multiplier
        cdef const int32_t* numbers
        cdef Round round = self.rounds[0]
        cdef int64_t* digits = &space.value_offsets[0]
        cdef int64_t group, size, k
        cdef int number
        if resolve_places(self.access, &self.places, span, space) == SOME_INVALID:
            self.failed = True
        cdef int64_t* latest = places  # if each place has its own counter from the start
        if round.bits < self.hash_bits:
            hash_widely(places, span.count, multiplier, round.bits, keys)
            latest = keys
        for number in range(1, self.round_count):
            numbers, round = round.numbers, self.rounds[number]
            size = <int64_t> 1 << round.bits
            if round.bits == 0:
                for k in range(span.count):
                    keys[k] = numbers[latest[k]]
                return keys
            hash_widely(places, span.count, multiplier << round.known, round.bits, digits)
            for k in range(span.count):  # a group of -1 gets a spare counter, without a branch
                group = numbers[keys[k]]
                keys[k] = group * size | digits[k] | (group >> 63 & -SPARE)
        return latest

    cdef bint fold(self, Part lane, Workspace space) noexcept nogil:
        cdef uint8_t* counters = self.counters(lane.number)
        cdef int64_t* keys
        cdef int64_t group[GROUP]
        cdef int64_t count, k, j
        cdef Span span
        memset(counters - SPARE, 0, self.table_bytes(lane.number))
        while lane.first < lane.last:
            span = next_span(self.access, lane.first, lane.last)
            keys, count, k = self.find_counters(span, space), span.count, 0
            for j in range(GROUP):  # fill up the last group
                keys[count + j] = -1
            while k < count:
                for j in range(GROUP):
                    group[j] = keys[k + j]
                for j in range(GROUP):
                    counters[group[j]] += 1
                    if unlikely(counters[group[j]] == 0):  # stay over the limit
                        counters[group[j]] = MOST_ADDITIONS + 1
                k += GROUP
            if self.stops_early and keys[0] >= 0 and counters[keys[0]] > MOST_ADDITIONS:
                break
            lane.first += count
        return not self.failed

    cdef void merge(self, int64_t lane, Part cells) noexcept nogil:
        cdef uint8_t* totals = self.counters(0)
        cdef const uint8_t* counters = self.counters(lane)
        cdef int64_t k
        for k in range(cells.first, cells.last):
            totals[k] += min(counters[k], <uint8_t> ~totals[k])

    cdef void finish(self, Part cells, Workspace space) noexcept nogil:
        if any_is_over(self.counters(0), cells.first, cells.last):
            self.any_over = True

    cdef void write_rows(self, Part part, Workspace space) noexcept nogil:
        cdef const int64_t* places = &space.places[0]
        cdef const int64_t* keys
        cdef int32_t* rows
        cdef uint8_t* unlisted
        cdef int64_t k
        cdef Span span
        while part.first < part.last:
            span = next_span(self.access, part.first, part.last)
            keys, rows = self.find_counters(span, space), <int32_t*> self.rows.data + span.first
            for k in range(span.count):
                rows[k] = keys[k] | keys[k] >> 63
            if self.unlisted is not None:
                unlisted = <uint8_t*> self.unlisted.data + span.first
                for k in range(span.count):
                    unlisted[k] = <uint64_t> (keys[k] & ~places[k]) >> 63
            part.first += span.count


@cython.final
cdef class BusyBins:
    cdef const int64_t* offsets
    cdef int64_t[::1] found  # for every MOST_ADDITIONS updates, a busy bin that starts there, or -1

    cdef void scan(self, Part bins, Workspace space) noexcept nogil:
        cdef const int64_t* offsets = self.offsets
        cdef int64_t bin
        for bin in range(bins.first, bins.last):
            if offsets[bin + 1] - offsets[bin] > MOST_ADDITIONS:
                self.found[offsets[bin] // MOST_ADDITIONS] = bin


cdef int64_t[::1] find_busy_bins(const Grouping* plan, int64_t bins, Workers workers):
    """A Plan has its counts already. The bins ascend."""
    cdef BusyBins kernel = BusyBins.__new__(BusyBins)
    cdef int64_t[::1] found = np.empty(plan.offsets[bins] // MOST_ADDITIONS + 1, np.int64)
    cdef int64_t count = 0, k
    found[:] = -1
    kernel.offsets, kernel.found = plan.offsets, found
    with nogil:
        workers.chunks(<Task> BusyBins.scan, kernel, bins, TASK)
    for k in range(found.shape[0]):
        found[count] = found[k]
        count += found[k] >= 0
    return found[:count]
