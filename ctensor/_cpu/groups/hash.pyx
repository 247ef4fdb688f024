"""Numbers distinct rows by hashing: in one shared table if the keys are few, or else by buckets.

Both methods find the first row of each key, and the codes follow from those rows alone. So neither
timing nor the random seed can change them. A row of several words is known by a 64-bit
fingerprint, and is compared with its code's first row afterwards.
"""

cimport cython
from libc.math cimport sqrt
from libc.stdint cimport int64_t, uint8_t, uint16_t, uint32_t, uint64_t
from libc.string cimport memcmp, memset

from ctensor._cpu.common.loop cimport (
    BLOCK, LOOKAHEAD, prefetch, prefetch_at, prefetch_row, unlikely,
)
from ctensor._cpu.common.partition cimport assign_slots, count_keys, prefix_sum
from ctensor._cpu.common.scratch cimport Scratch, borrow_scratch, return_scratch
from ctensor._cpu.common.workers cimport Part, Task, Workers, Workspace, divide_up, workers_for
from ctensor._cpu.groups.indices cimport Codes, code_at, index_t
from ctensor._cpu.groups.radix cimport sort_rows
from ctensor._cpu.groups.rank cimport Bitmap, Marking
from ctensor._cpu.groups.words cimport Field, Rows, load_words, scale_down, scramble

import os

import numpy as np


cdef extern from "ctensor/host/words.h" namespace "ct" nogil:
    uint64_t peek(uint64_t* word)
    uint64_t claim(uint64_t* word, uint64_t value)
    void raise_to(uint64_t* word, uint64_t value)


cdef enum:
    TASK_ROWS = 1 << 15
    UNSAMPLED_ROWS = 1 << 14
    CACHED_CODES = 1 << 17  # a larger table of codes is prefetched
    ATTEMPTS = 8  # each with a new seed, after fingerprints collided

# The shared table.
cdef enum:
    MOST_KEYS = 1 << 20     # beyond this, claims that miss the cache cost more than buckets do
    ROWS_PER_KEY = 8        # likewise with fewer
    FEWEST_SLOTS = 1 << 12
    SPARSE_SLOTS = 1 << 19  # up to here a key gets eight slots, so that few searches take two steps
    LONGEST_PROBE = 512     # a table is full when a search gets this long, at about four fifths

# The buckets.
cdef enum:
    CHUNK = 1 << 15        # rows that a task sorts within its cache; a uint16 numbers them
    BUCKET_ROWS = 1 << 14  # on average, so that a bucket's table stays in cache
    FEWEST_BITS = 6
    MOST_BITS = 11
    RUNS_AHEAD = 3

# Fixed, so that equal calls ask for equal memory, which can then be reused.
cdef uint64_t SAMPLING_SEED = 0xd6e8feb86659fd93

cdef struct Entry:
    uint64_t fingerprint
    uint64_t row  # tells the key's first row, in a form that is zero while the entry is empty


cdef uint64_t fresh_seed() except 0:
    """Results do not depend on it. It is random so that no keys collide time after time."""
    return int.from_bytes(os.urandom(8), "little") | 1


@cython.final
cdef class Sample:
    cdef Rows rows
    cdef uint64_t seed
    cdef uint64_t[::1] fingerprints

    cdef void draw(self, Part part, Workspace space) noexcept nogil:
        cdef int64_t[::1] picks = space.picks[:part.last - part.first], words = space.places
        cdef uint64_t[::1] found = self.fingerprints
        cdef int64_t column, k
        for k in range(picks.shape[0]):
            picks[k] = scale_down(scramble(part.first + k, SAMPLING_SEED), self.rows.count)
        for column in range(self.rows.width):
            load_words(&self.rows.fields[column], 0, &picks[0], picks.shape[0], &words[0])
            for k in range(picks.shape[0]):
                found[part.first + k] = scramble(found[part.first + k] + words[k], self.seed)


cdef int64_t estimate_keys(Rows rows, uint64_t seed, Workers workers) except -1:
    """Chao's estimate, from how many keys a random sample holds once and twice. It errs low."""
    cdef int64_t count = <int64_t> (6 * sqrt(<double> rows.count)), start = 0, k
    cdef int64_t seen = 0, once = 0, twice = 0
    cdef Sample sample = Sample()
    drawn = np.zeros(count, np.uint64)
    sample.rows, sample.seed, sample.fingerprints = rows, seed, drawn
    with nogil:
        workers.chunks(<Task> Sample.draw, sample, count, BLOCK)
    drawn.sort()
    for k in range(1, count + 1):
        if k == count or sample.fingerprints[k] != sample.fingerprints[start]:
            seen, once, twice = seen + 1, once + (k - start == 1), twice + (k - start == 2)
            start = k
    return min(seen + once * once // (2 * twice + 1), rows.count)


cdef inline int64_t probe(
    Entry* entries, int64_t capacity, int64_t slot, uint64_t fingerprint
) noexcept nogil:
    """The slot that has this fingerprint, or now gets it; -1 if the table is full."""
    cdef uint64_t held
    for _ in range(LONGEST_PROBE):
        held = peek(&entries[slot].fingerprint)
        if held == 0:
            held = claim(&entries[slot].fingerprint, fingerprint)
        if held == fingerprint:
            return slot
        slot = slot + 1 if slot + 1 < capacity else 0
    return -1


cdef inline void request_slot(
    const Entry* entries, int64_t capacity, uint64_t seed, uint64_t* word, int64_t* slot
) noexcept nogil:
    """Turn a word into its fingerprint, and prefetch the slot at which its search begins."""
    cdef uint64_t fingerprint = scramble(word[0], seed)
    cdef int64_t home = scale_down(fingerprint, capacity)
    word[0], slot[0] = fingerprint, home
    prefetch(entries + home)


cdef inline bint find_slots(
    Entry[::1] entries, Rows rows, int64_t first, int64_t count, uint64_t seed, Workspace space
) noexcept nogil:
    """Insert a block of rows, whose slots go to `space.places`. False if the table is full.

    Their words are in `space.picks`. Later ones are scrambled while this loop waits for the table.
    """
    cdef int64_t* slots = &space.places[0]
    cdef uint64_t* fingerprints = <uint64_t*> &space.picks[0]
    cdef int64_t capacity = entries.shape[0] - 2, slot, k
    cdef uint64_t to_end = rows.count - first, fingerprint
    cdef Field ahead = rows.fields[0]
    for k in range(LOOKAHEAD):
        request_slot(&entries[0], capacity, seed, fingerprints + k, slots + k)
    for k in range(count):
        prefetch_at(ahead.data, first + BLOCK + k, ahead.stride)
        request_slot(
            &entries[0], capacity, seed, fingerprints + k + LOOKAHEAD, slots + k + LOOKAHEAD
        )
        fingerprint, slot = fingerprints[k], slots[k]
        if unlikely(fingerprint == 0):
            slots[k] = slot = capacity + (rows.may_miss and space.wanted[k] != 0)
        elif unlikely(peek(&entries[slot].fingerprint) != fingerprint):
            slots[k] = slot = probe(&entries[0], capacity, slot, fingerprint)
            if slot < 0:
                return False
        if unlikely(peek(&entries[slot].row) < to_end - k):
            raise_to(&entries[slot].row, to_end - k)
    return True


@cython.final
cdef class SharedTable(Marking):
    """An open-addressed table that all threads fill, without locks. It marks the keys' first rows.

    An entry's `row` counts from the key's first row to the end. Two more slots follow the
    `capacity`: one for the fingerprint zero, and one for missing keys.
    """

    cdef Rows rows
    cdef Codes slots  # gets each row's slot, unless it is None
    cdef uint64_t seed
    cdef Entry[::1] entries
    cdef int64_t capacity
    cdef bint is_full

    cdef Bitmap find_firsts(self, Workers workers):
        """None if the keys are too many, as a sample or a full table shows."""
        cdef int64_t rows = self.rows.count, keys = rows
        if rows > UNSAMPLED_ROWS:
            keys = estimate_keys(self.rows, self.seed, workers)
            if keys > min(MOST_KEYS, rows // ROWS_PER_KEY):
                return None
        self.capacity = max(FEWEST_SLOTS, min(max(min(8 * keys, SPARSE_SLOTS), 3 * keys), 2 * rows))
        cdef Scratch memory = borrow_scratch((self.capacity + 2) * sizeof(Entry))
        self.entries = <Entry[:self.capacity + 2]> <Entry*> memory.data
        with nogil:
            workers.chunks(<Task> SharedTable.clear, self, self.capacity + 2, TASK_ROWS)
            workers.chunks(<Task> SharedTable.insert_rows, self, rows, TASK_ROWS)
        firsts = None if self.is_full else self.mark(workers, self.capacity + 1, rows)
        return_scratch(memory)
        return firsts

    cdef void clear(self, Part slots, Workspace space) noexcept nogil:
        memset(&self.entries[slots.first], 0, (slots.last - slots.first) * sizeof(Entry))

    cdef void insert_rows(self, Part part, Workspace space) noexcept nogil:
        cdef int64_t first = part.first
        while first < part.last:
            if self.is_full or not self.insert(first, min(part.last - first, BLOCK), space):
                self.is_full = True
                return
            first += BLOCK

    cdef bint insert(self, int64_t first, int64_t count, Workspace space) noexcept nogil:
        cdef int64_t[::1] words = space.picks[:count]
        cdef uint8_t[::1] missing = space.wanted
        cdef uint64_t seed = self.seed  # the one word whose fingerprint is zero
        cdef int64_t k
        self.rows.combine(first, seed, words, space)
        if self.rows.may_miss:
            for k in range(count):
                words[k] ^= (words[k] ^ seed) & -<int64_t> missing[k]
        cdef bint fits = find_slots(self.entries, self.rows, first, count, seed, space)
        if fits and self.slots is not None:
            self.slots.write(first, space.places[:count])
        return fits

    cdef void read(self, int64_t first, int64_t[::1] numbers, Workspace space) noexcept nogil:
        cdef int64_t rows = self.rows.count, to_end, k
        for k in range(numbers.shape[0]):
            to_end = self.entries[first + k].row
            numbers[k] = rows - to_end if to_end else -1


cdef inline bint holds_another(Entry entry, uint64_t fingerprint) noexcept nogil:
    """One test for both conditions, since whether a key is new cannot be predicted."""
    return min(entry.fingerprint ^ fingerprint, entry.row) != 0


@cython.final
cdef class Buckets:
    """Each chunk of rows is sorted into buckets by the top bits of their fingerprints.

    A bucket's rows are then looked up in order, in a small private table, whose `row` is one more
    than the key's first. A row that repeats a recent one, or has no key, goes to one more bucket
    instead, so that a frequent key does not crowd its own.
    """

    cdef Rows rows
    cdef Codes codes  # gets each row's first row, unless it is None
    cdef uint64_t seed
    cdef int bits
    cdef int64_t count, chunks
    # Sorted within each chunk. A word is at first a fingerprint, and then that key's first row. In
    # the extra bucket it is the place in the chunk of the row that is repeated, or else CHUNK.
    cdef int64_t[::1] words
    cdef uint16_t[::1] origins    # each one's own place in its chunk
    cdef uint16_t[:, ::1] starts  # (chunks, count + 1)
    cdef int64_t[::1] sizes       # of each bucket
    cdef Bitmap firsts
    # These have a row for each worker.
    cdef int64_t[:, ::1] chunk_words
    cdef uint16_t[:, ::1] chunk_buckets
    cdef uint32_t[:, ::1] cursors
    cdef uint64_t[:, ::1] tables

    cdef Bitmap find_firsts(self, Workers workers):
        cdef int64_t rows = self.rows.count
        self.bits, self.chunks = FEWEST_BITS, divide_up(rows, CHUNK)
        while self.bits < MOST_BITS and rows >> self.bits > BUCKET_ROWS:
            self.bits += 1
        self.count, self.firsts = 1 << self.bits, Bitmap(rows)
        cdef Scratch memory = borrow_scratch(10 * rows)
        self.words = <int64_t[:rows]> <int64_t*> memory.data
        self.origins = <uint16_t[:rows]> <uint16_t*> (memory.data + 8 * rows)
        self.starts = np.empty((self.chunks, self.count + 1), np.uint16)
        self.sizes = sizes = np.zeros(self.count, np.int64)
        self.chunk_words = np.empty((workers.count, CHUNK + 1), np.int64)
        self.chunk_buckets = np.empty((workers.count, CHUNK), np.uint16)
        self.cursors = np.empty((workers.count, 2 * self.count), np.uint32)
        with nogil:
            workers.chunks(<Task> Buckets.sort_chunk, self, rows, CHUNK)
            workers.split(<Task> Buckets.measure, self, self.count, workers.count)
        self.tables = np.empty((workers.count, 2 * sizes.max() * 2 + 1), np.uint64)
        with nogil:
            workers.each(<Task> Buckets.look_up, self, self.count)
            workers.chunks(<Task> Buckets.restore_chunk, self, rows, CHUNK)
        return_scratch(memory)
        self.firsts.tally(workers)
        return self.firsts

    cdef void classify(
        self, Part chunk, int64_t[::1] words, uint16_t[::1] buckets, Workspace space
    ) noexcept nogil:
        cdef int64_t[::1] combined = space.picks
        cdef int64_t[::1] recent = space.places, recent_places = space.positions
        cdef uint8_t[::1] missing = space.wanted
        cdef Field ahead = self.rows.fields[0]
        cdef bint may_miss = self.rows.may_miss
        cdef uint64_t seed = self.seed
        cdef int64_t extra = self.count, shift = 64 - self.bits
        cdef int64_t first, count, fingerprint, repeats, slot, place, k
        for k in range(BLOCK):
            recent[k] = k + 1  # no fingerprint that looks here matches it
        first = chunk.first
        while first < chunk.last:
            count = min(chunk.last - first, BLOCK)
            self.rows.combine(first, seed, combined[:count], space)
            for k in range(count):
                prefetch_at(ahead.data, first + BLOCK + k, ahead.stride)
                if k % 8 == 0:  # where the sorted chunk will go
                    prefetch(&self.words[first + k])
                    prefetch(&self.origins[first + k])
                place = first + k - chunk.first
                if may_miss and missing[k]:
                    words[place], buckets[place] = CHUNK, extra
                    continue
                # Selected by masks, since a branch would often be mispredicted.
                fingerprint = scramble(combined[k], seed)
                slot = fingerprint & (BLOCK - 1)
                repeats = -<int64_t> (recent[slot] == fingerprint)
                words[place] = fingerprint & ~repeats | recent_places[slot] & repeats
                buckets[place] = <uint64_t> fingerprint >> shift & ~repeats | extra & repeats
                recent_places[slot] = place & ~repeats | recent_places[slot] & repeats
                recent[slot] = fingerprint
            first += BLOCK

    cdef void sort_chunk(self, Part chunk, Workspace space) noexcept nogil:
        cdef int64_t length = chunk.last - chunk.first, first, count, k
        cdef int64_t[::1] words = self.chunk_words[space.worker]
        cdef uint16_t[::1] buckets = self.chunk_buckets[space.worker, :length]
        cdef uint32_t[::1] cursors = self.cursors[space.worker, :self.count + 1], slots = space.keys
        cdef int64_t[::1] sorted_words = self.words[chunk.first:]
        cdef uint16_t[::1] origins = self.origins[chunk.first:]
        self.classify(chunk, words, buckets, space)
        cursors[:] = 0
        count_keys(buckets, cursors)
        prefix_sum(cursors, 0)
        for k in range(cursors.shape[0]):
            self.starts[chunk.number, k] = cursors[k]
        first = 0
        while first < length:
            count = min(length - first, BLOCK)
            assign_slots(buckets[first:first + count], cursors, slots)
            for k in range(count):
                sorted_words[slots[k]], origins[slots[k]] = words[first + k], first + k
            first += BLOCK

    cdef void measure(self, Part buckets, Workspace space) noexcept nogil:
        cdef int64_t chunk, k
        for chunk in range(self.chunks):
            for k in range(buckets.first, buckets.last):
                self.sizes[k] += self.starts[chunk, k + 1] - self.starts[chunk, k]

    cdef void look_up(self, Part part, Workspace space) noexcept nogil:
        cdef int64_t bucket = part.first, capacity = 2 * self.sizes[bucket]
        cdef Entry* table = <Entry*> &self.tables[space.worker, 0]
        cdef int64_t[::1] words = self.words, homes = space.places
        cdef uint16_t[::1] origins = self.origins
        cdef int64_t bits = self.bits, chunk, base, first, last, count, slot, row, k
        cdef uint64_t fingerprint
        memset(table, 0, capacity * sizeof(Entry))
        for chunk in range(self.chunks):
            self.request_run(chunk + RUNS_AHEAD, bucket)
            base = chunk * CHUNK
            last = base + self.starts[chunk, bucket + 1]
            first = base + self.starts[chunk, bucket]
            while first < last:
                count = min(last - first, BLOCK)
                for k in range(count):
                    homes[k] = scale_down(<uint64_t> words[first + k] << bits, capacity)
                    prefetch(table + homes[k])
                for k in range(count):
                    slot, fingerprint = homes[k], words[first + k]
                    while unlikely(holds_another(table[slot], fingerprint)):
                        slot = slot + 1 if slot + 1 < capacity else 0
                    row = table[slot].row
                    row |= (base + origins[first + k] + 1) & -<int64_t> (row == 0)
                    table[slot] = Entry(fingerprint, row)
                    words[first + k] = row - 1
                first += BLOCK

    cdef inline void request_run(self, int64_t chunk, int64_t bucket) noexcept nogil:
        if chunk >= self.chunks:
            return
        cdef int64_t start = self.starts[chunk, bucket], first = chunk * CHUNK + start
        cdef int64_t count = min(self.starts[chunk, bucket + 1] - start, 64)
        prefetch(&self.starts[min(chunk + RUNS_AHEAD, self.chunks - 1), bucket])
        prefetch_row(<char*> &self.words[0], first, sizeof(int64_t), count * sizeof(int64_t))
        prefetch_row(<char*> &self.origins[0], first, sizeof(uint16_t), count * sizeof(uint16_t))

    cdef void restore_chunk(self, Part chunk, Workspace space) noexcept nogil:
        """Put the first rows back in the chunk's order, and mark the rows that are their own."""
        cdef int64_t[::1] firsts = self.chunk_words[space.worker], words = self.words
        cdef uint16_t[::1] origins = self.origins
        cdef int64_t length = chunk.last - chunk.first, first, k
        cdef int64_t extra = chunk.first + self.starts[chunk.number, self.count]
        cdef uint64_t bits
        firsts[CHUNK] = -1
        for k in range(chunk.first, extra):
            firsts[origins[k]] = words[k]
        for k in range(extra, chunk.last):
            firsts[origins[k]] = firsts[words[k]]
        for first in range(0, length, 64):
            bits = 0
            for k in reversed(range(first, min(first + 64, length))):
                bits = 2 * bits + (firsts[k] == chunk.first + k)
            self.firsts.pairs[2 * ((chunk.first + first) // 64)] = bits
        if self.codes is not None:
            self.codes.write(chunk.first, firsts[:length])


cdef inline void assign_as(
    index_t[::1] final, index_t[::1] codes, const int64_t[::1] firsts, Part keys, int64_t[::1] old
) noexcept nogil:
    cdef int64_t count = keys.last - keys.first, k
    for k in range(count):
        old[k] = codes[firsts[keys.first + k]]
    for k in range(count):
        prefetch(&final[old[min(k + LOOKAHEAD, count - 1)]])
        final[old[k]] = keys.first + k


cdef inline void replace_as(index_t[::1] codes, index_t[::1] final, Part rows) noexcept nogil:
    cdef uint64_t last = final.shape[0] - 1
    cdef int64_t ahead = rows.last - LOOKAHEAD if last > CACHED_CODES else 0, k
    for k in range(rows.first, ahead):
        prefetch_at(<char*> &final[0], codes[k + LOOKAHEAD], sizeof(index_t))
        codes[k] = final[min(<uint64_t> codes[k], last)]
    for k in range(max(rows.first, ahead), rows.last):
        codes[k] = final[min(<uint64_t> codes[k], last)]


@cython.final
cdef class Numbering:
    """Replaces provisional codes, so that the key whose first row is `firsts[k]` has the code k."""

    cdef Rows rows
    cdef Codes codes
    cdef int64_t[::1] firsts
    cdef Codes final  # for each provisional code; its last entry, -1, is for missing keys
    cdef bint collided

    cdef int renumber(self, int64_t provisional, Workers workers) except -1:
        final = np.empty(provisional + 1, np.int32 if self.codes.is_narrow else np.int64)
        final[provisional] = -1
        self.final = Codes(final)
        with nogil:
            workers.chunks(<Task> Numbering.assign, self, self.firsts.shape[0], BLOCK)
            workers.chunks(<Task> Numbering.replace, self, self.rows.count, TASK_ROWS)
        return 0

    cdef void assign(self, Part keys, Workspace space) noexcept nogil:
        if self.codes.is_narrow:
            assign_as(self.final.narrow, self.codes.narrow, self.firsts, keys, space.places)
        else:
            assign_as(self.final.wide, self.codes.wide, self.firsts, keys, space.places)

    cdef void replace(self, Part rows, Workspace space) noexcept nogil:
        if self.codes.is_narrow:
            replace_as(self.codes.narrow, self.final.narrow, rows)
        else:
            replace_as(self.codes.wide, self.final.wide, rows)

    cdef void verify(self, Part part, Workspace space) noexcept nogil:
        """Compare each row with the first row of its code."""
        cdef int64_t[::1] picks = space.picks, words = space.places, expected = space.positions
        cdef int64_t first, count, code, column, k
        for first in range(part.first, part.last, 128):  # both sets of rows stay in cache
            count = min(part.last - first, 128)
            for k in range(count):
                code = code_at(self.codes, first + k)
                picks[k] = first + k if code < 0 else self.firsts[code]
            for column in range(self.rows.width):
                load_words(&self.rows.fields[column], first, NULL, count, &words[0])
                load_words(&self.rows.fields[column], 0, &picks[0], count, &expected[0])
                if memcmp(&words[0], &expected[0], count * sizeof(int64_t)):
                    self.collided = True


cdef Workers workers_to_hash(Rows rows):
    return workers_for(rows.count * (4 + rows.width))


cdef SharedTable new_table(Rows rows, Codes codes):
    cdef SharedTable table = SharedTable()
    table.rows, table.slots, table.seed = rows, codes, fresh_seed()
    return table


cdef Bitmap firsts_by_buckets(Rows rows, Codes codes, Workers workers):
    cdef Buckets buckets = Buckets()
    buckets.rows, buckets.codes, buckets.seed = rows, codes, fresh_seed()
    return buckets.find_firsts(workers)


cdef Numbering number_once(Rows rows, Codes codes, bint sort):
    cdef Workers workers = workers_to_hash(rows)
    cdef SharedTable table = new_table(rows, codes)
    cdef Bitmap firsts = table.find_firsts(workers)
    cdef bint has_slots = firsts is not None
    if not has_slots:
        firsts = firsts_by_buckets(rows, codes, workers)
        firsts.replace_by_ranks(codes, workers)  # that is the order of first appearance
    cdef Numbering numbering = Numbering()
    numbering.rows, numbering.codes, numbering.firsts = rows, codes, firsts.members(workers)
    if sort:
        sort_rows(rows, numbering.firsts)
    if has_slots or sort:
        numbering.renumber(table.capacity + 1 if has_slots else firsts.count, workers)
    if rows.width > 1:
        with nogil:
            workers.chunks(<Task> Numbering.verify, numbering, rows.count, TASK_ROWS)
    return numbering


cdef int64_t[::1] number_by_hashing(Rows rows, Codes codes, bint sort):
    """Write each row's code, or -1, and return the first row of each code."""
    cdef Numbering numbering
    for _ in range(ATTEMPTS):
        numbering = number_once(rows, codes, sort)
        if not numbering.collided:
            return numbering.firsts
    raise ValueError("the keys changed while they were being read")


cdef int64_t count_by_hashing(Rows rows) except -1:
    """How many distinct rows of one word there are, apart from the missing."""
    cdef Workers workers = workers_to_hash(rows)
    cdef Bitmap firsts = new_table(rows, None).find_firsts(workers)
    return (firsts_by_buckets(rows, None, workers) if firsts is None else firsts).count
