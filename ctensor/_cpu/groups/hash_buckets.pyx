"""Numbers rows whose distinct keys are too many for one table in cache.

Each chunk of rows is sorted by the top bits of their fingerprints, into buckets. A bucket's rows
are then looked up in order, in a small private table, which tells each the first row with its key.
A row that repeats a recent one joins no bucket, so a frequent key does not crowd its own.
"""

from libc.stdint cimport int64_t, uint8_t, uint16_t, uint32_t, uint64_t
from libc.string cimport memset

from ctensor._core.abi cimport INT32, View
from ctensor._cpu.common.loop cimport BLOCK, GROUP, prefetch, prefetch_at, prefetch_row, unlikely
from ctensor._cpu.common.scratch cimport Scratch, borrow_scratch, return_scratch, workspace
from ctensor._cpu.groups.parts cimport Cut, Part, cut_up, sweep
from ctensor._cpu.groups.rank cimport Bitmap, new_bitmap, replace_by_ranks
from ctensor._cpu.groups.words cimport (
    Rows, absorb, load_words, note_missing, scale_down, store_numbers,
)
from ctensor._cpu.common.views cimport vector

import numpy as np

# These affect only speed.
cdef enum:
    CHUNK = 1 << 15
    BUCKET_ROWS = 1 << 14  # at most, on average, while there are buckets enough
    FEWEST_BITS = 6
    MOST_BITS = 11
    RECENT = 1 << 10
    RUNS_AHEAD = 3

cdef struct Entry:
    uint64_t fingerprint
    int64_t after  # the row after the key's first; zero while empty

cdef struct Buckets:
    const Rows* rows
    uint64_t seed
    int bits
    int64_t count     # one more bucket holds the rows that repeat, or have no key
    int64_t chunks
    # By chunk and bucket: first the fingerprints, then the first rows. In the last bucket, the
    # place in the chunk of the row that is repeated; CHUNK if the key is missing.
    uint64_t* words
    uint16_t* origins  # each one's own place in its chunk
    uint16_t* starts   # (chunks, count + 1)
    char* memory       # for each thread
    int64_t memory_step
    int64_t* sizes     # of each bucket: first its rows, then its keys
    const View* codes
    uint64_t* is_first  # a bit for each row

cdef struct Chunk:
    uint64_t words[<int> CHUNK + 1]
    uint16_t buckets[<int> CHUNK]

cdef struct Room:
    uint64_t words[<int> BLOCK]
    uint8_t missing[<int> BLOCK]
    Entry recent[<int> RECENT]
    uint32_t cursors[(1 << <int> MOST_BITS) + 1]


cdef void classify(
    Buckets b, int64_t first, int64_t count, Chunk* chunk, Room* room
) noexcept nogil:
    """Find the words and the buckets of a chunk's rows."""
    cdef int64_t done = 0, length, column, k
    cdef uint64_t fingerprint, repeats
    cdef const char* ahead = b.rows.fields[0].data
    cdef int64_t stride = b.rows.fields[0].stride
    cdef Entry* recent
    cdef Entry held
    for k in range(RECENT):
        room.recent[k] = Entry(k + 1, 0)  # no fingerprint that looks here matches it
    while done < count:
        length = min(BLOCK, count - done)
        for column in range(b.rows.width):
            load_words(b.rows.fields + column, first + done, NULL, length, room.words)
            if b.rows.may_miss:
                note_missing(
                    b.rows, column, first + done, vector(room.words, length),
                    vector(room.missing, length),
                )
            absorb(vector(chunk.words + done, length), room.words, column, b.seed)
        for k in range(done, done + length):
            prefetch_at(ahead, first + BLOCK + k, stride)
            if b.rows.may_miss and room.missing[k - done]:
                chunk.words[k], chunk.buckets[k] = CHUNK, b.count
                continue
            fingerprint = chunk.words[k]
            recent = room.recent + (fingerprint & (RECENT - 1))
            held = recent[0]
            repeats = -<uint64_t> (held.fingerprint == fingerprint)
            recent[0] = Entry(fingerprint, k ^ ((k ^ held.after) & repeats))
            chunk.words[k] = fingerprint ^ ((fingerprint ^ held.after) & repeats)
            chunk.buckets[k] = (fingerprint >> (64 - b.bits) & ~repeats) | (b.count & repeats)
        done += length


cdef void sort_chunks(void* context, Part part) noexcept nogil:
    cdef Buckets b = (<Buckets*> context)[0]
    cdef Chunk* chunk = <Chunk*> (b.memory + part.worker * b.memory_step)
    cdef Room* room = <Room*> workspace().stage
    cdef uint32_t* cursors = room.cursors
    cdef uint32_t group[GROUP]
    cdef int64_t number, first, count, total, at, k, j
    for number in range(part.first, part.last):
        first, total = number * CHUNK, 0
        count = min(CHUNK, b.rows.count - first)
        classify(b, first, count, chunk, room)
        memset(cursors, 0, (b.count + 1) * sizeof(uint32_t))
        for at in range(count // GROUP):
            prefetch(b.words + first + at * GROUP)
            prefetch(b.origins + first + at * GROUP)
            for j in range(GROUP):
                group[j] = chunk.buckets[at * GROUP + j]
            for j in range(GROUP):
                cursors[group[j]] += 1
        for k in range(count - count % GROUP, count):
            cursors[chunk.buckets[k]] += 1
        for k in range(b.count + 1):
            b.starts[number * (b.count + 1) + k] = total
            cursors[k], total = total, total + cursors[k]
        for at in range(count // GROUP):
            k = at * GROUP
            for j in range(GROUP):
                group[j] = chunk.buckets[k + j]
            for j in range(GROUP):
                group[j] = advance(cursors + group[j])
            for j in range(GROUP):
                b.words[first + group[j]], b.origins[first + group[j]] = chunk.words[k + j], k + j
        for k in range(count - count % GROUP, count):
            at = first + advance(cursors + chunk.buckets[k])
            b.words[at], b.origins[at] = chunk.words[k], k


cdef inline uint32_t advance(uint32_t* cursor) noexcept nogil:
    cursor[0] += 1
    return cursor[0] - 1


cdef void measure_buckets(void* context, Part part) noexcept nogil:
    cdef Buckets b = (<Buckets*> context)[0]
    cdef const uint16_t* starts
    cdef int64_t number, k
    for number in range(b.chunks):
        starts = b.starts + number * (b.count + 1)
        for k in range(part.first, part.last):
            b.sizes[k] += starts[k + 1] - starts[k]


cdef inline bint holds_another(const Entry* entry, uint64_t fingerprint) noexcept nogil:
    """One test for both conditions, since whether a key is new cannot be predicted."""
    return min(entry.fingerprint ^ fingerprint, <uint64_t> entry.after) != 0


cdef inline int64_t look_up_run(
    Buckets b, Entry* table, int64_t slots, int64_t chunk_row, int64_t first, int64_t last
) noexcept nogil:
    """Returns how many of its keys are new."""
    cdef int64_t* homes = <int64_t*> workspace().stage
    cdef int64_t fresh = 0, count, slot, after, k
    cdef uint64_t fingerprint
    while first < last:
        count = min(BLOCK, last - first)
        for k in range(count):
            homes[k] = scale_down(b.words[first + k] << b.bits, slots)
            prefetch(table + homes[k])
        for k in range(count):
            slot, fingerprint = homes[k], b.words[first + k]
            while unlikely(holds_another(table + slot, fingerprint)):
                slot = slot + 1 if slot + 1 < slots else 0
            after = table[slot].after
            fresh += after == 0
            after |= (chunk_row + b.origins[first + k] + 1) & -<int64_t> (after == 0)
            table[slot] = Entry(fingerprint, after)
            b.words[first + k] = after - 1
        first += count
    return fresh


cdef void look_up_buckets(void* context, Part part) noexcept nogil:
    cdef Buckets b = (<Buckets*> context)[0]
    cdef Entry* table = <Entry*> (b.memory + part.worker * b.memory_step)
    cdef const uint16_t* starts
    cdef int64_t bucket, slots, keys, number, row
    for bucket in range(part.first, part.last):
        slots, keys = 2 * b.sizes[bucket], 0
        memset(table, 0, slots * sizeof(Entry))
        for number in range(b.chunks):
            row, starts = number * CHUNK, b.starts + number * (b.count + 1) + bucket
            prefetch(starts + min(2 * RUNS_AHEAD, b.chunks - 1 - number) * (b.count + 1))
            if number + RUNS_AHEAD < b.chunks:
                request_run(b, row + RUNS_AHEAD * CHUNK, starts + RUNS_AHEAD * (b.count + 1))
            keys += look_up_run(b, table, slots, row, row + starts[0], row + starts[1])
        b.sizes[bucket] = keys


cdef inline void request_run(Buckets b, int64_t row, const uint16_t* starts) noexcept nogil:
    cdef int64_t count = min(starts[1] - starts[0], 64)
    prefetch_row(<char*> b.words, row + starts[0], sizeof(uint64_t), count * sizeof(uint64_t))
    prefetch_row(<char*> b.origins, row + starts[0], sizeof(uint16_t), count * sizeof(uint16_t))


cdef void restore_chunks(void* context, Part part) noexcept nogil:
    """Write each row's first row as its code, and mark the rows that are their own."""
    cdef Buckets b = (<Buckets*> context)[0]
    cdef int64_t* firsts = <int64_t*> (b.memory + part.worker * b.memory_step)
    cdef int64_t number, row, count, repeats, word, k
    cdef uint64_t bits
    firsts[CHUNK] = -1
    for number in range(part.first, part.last):
        row = number * CHUNK
        count, repeats = min(CHUNK, b.rows.count - row), b.starts[(number + 1) * (b.count + 1) - 1]
        for k in range(row, row + repeats):
            firsts[b.origins[k]] = b.words[k]
        for k in range(row + repeats, row + count):
            firsts[b.origins[k]] = firsts[b.words[k]]
        for word in range((count + 63) // 64):
            bits = 0
            for k in range(min(64 * word + 64, count) - 1, 64 * word - 1, -1):
                bits = 2 * bits + (firsts[k] == row + k)
            b.is_first[row // 64 + word] = bits
        store_numbers(b.codes.data, b.codes.dtype == INT32, row, vector(firsts, count))


cdef int64_t find_firsts(Buckets* b) except -1:
    """Returns the number of keys. The fields before `bits`, and from `codes` on, must be set."""
    cdef int64_t rows = b.rows.count
    b.bits, b.chunks = FEWEST_BITS, (rows - 1) // CHUNK + 1
    while b.bits < MOST_BITS and rows >> b.bits > BUCKET_ROWS:
        b.bits += 1
    b.count = 1 << b.bits
    cdef Cut cut = cut_up(b.chunks, 8 * rows)
    sizes = np.zeros(b.count, np.int64)
    cdef int64_t[::1] size_view = sizes
    cdef uint8_t[:, ::1] memory = np.empty((cut.threads, sizeof(Chunk)), np.uint8)
    cdef Scratch scratch = borrow_scratch(10 * rows + 2 * b.chunks * (b.count + 1))
    b.words, b.origins = <uint64_t*> scratch.data, <uint16_t*> (scratch.data + 8 * rows)
    b.starts, b.sizes = b.origins + rows, &size_view[0]
    b.memory, b.memory_step = <char*> &memory[0, 0], memory.shape[1]
    sweep(sort_chunks, b, cut)
    sweep(measure_buckets, b, cut_up(b.count, b.count * b.chunks))
    if 2 * sizes.max() * sizeof(Entry) > sizeof(Chunk):
        memory = np.empty((cut.threads, 2 * sizes.max() * sizeof(Entry)), np.uint8)
        b.memory, b.memory_step = <char*> &memory[0, 0], memory.shape[1]
    sweep(look_up_buckets, b, Cut(b.count, min(b.count, 4 * cut.parts), cut.threads))
    if b.codes != NULL:
        sweep(restore_chunks, b, cut)
    return_scratch(scratch)
    return sizes.sum()


cdef Bitmap number_by_buckets(const Rows* rows, uint64_t seed, const View* codes):
    """Write codes in order of first appearance, or -1. Returns the set of the keys' first rows."""
    cdef Bitmap firsts = new_bitmap(rows.count, 0, 1)
    cdef Buckets buckets
    buckets.rows, buckets.seed = rows, seed
    buckets.codes, buckets.is_first = codes, firsts.marks.lanes
    find_firsts(&buckets)
    firsts.tally()
    replace_by_ranks(&firsts.marks, codes)
    return firsts


cdef int64_t count_by_buckets(const Rows* rows, uint64_t seed) except -1:
    cdef Buckets buckets
    buckets.rows, buckets.seed = rows, seed
    buckets.codes = NULL
    return find_firsts(&buckets)
