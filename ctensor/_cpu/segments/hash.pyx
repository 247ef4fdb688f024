"""Numbers distinct rows through one open-addressed table that all threads fill, without locks.

Which slot a key gets depends on timing, but each slot keeps the first row that has its key, and the
codes follow from those rows alone. A row of several words is known by a 64-bit fingerprint, and is
compared with its code's first row afterwards.
"""

from libc.math cimport sqrt
from libc.stdint cimport int32_t, int64_t, uint8_t, uint64_t
from libc.string cimport memcmp, memset

from ctensor._core.abi cimport INT32, View
from ctensor._cpu.loop cimport BLOCK, LOOKAHEAD, prefetch, prefetch_at, unlikely
from ctensor._cpu.scratch cimport Scratch, borrow_scratch, return_scratch, workspace
from ctensor._cpu.segments.parts cimport Cut, Part, cut_up, sweep
from ctensor._cpu.segments.radix cimport sort_rows
from ctensor._cpu.segments.rank cimport Bitmap, Marks, mark, new_bitmap
from ctensor._cpu.segments.words cimport (
    Field, Rows, claim, load_words, note_missing, peek, raise_to, scale_down, scramble, set_bits,
    store_numbers,
)
from ctensor._cpu.views cimport vector

import os

import numpy as np

# These affect only speed.
cdef enum:
    UNSAMPLED_ROWS = 1 << 14
    FEWEST_SLOTS = 1 << 12
    ROOMY_SLOTS = 1 << 19  # a table this small is kept emptier, so that few look-ups go on
    CACHED_SLOTS = 1 << 14
    LONGEST_PROBE = 512    # a table is full when a search gets this long, at about four fifths
    ROW_WORK = 4
    ATTEMPTS = 8

ctypedef fused code_t:
    int32_t
    int64_t

cdef struct Entry:
    uint64_t fingerprint  # zero while empty
    uint64_t lead         # the count of rows from the key's first to the end; zero while empty

# After `capacity` slots come one for the fingerprint zero, and one for missing keys.
cdef struct Table:
    const Rows* rows
    Entry* entries
    int64_t capacity
    uint64_t seed
    const View* codes  # NULL if only the keys are counted
    uint64_t stop
    int64_t* tallies   # for each part
    const Marks* marks
    const int64_t* firsts  # the first row of each code
    uint64_t* sample

cdef struct Room:
    uint64_t fingerprints[<int> BLOCK]
    uint64_t words[<int> BLOCK]
    int64_t places[<int> BLOCK + <int> LOOKAHEAD]
    uint8_t missing[<int> BLOCK]


cdef uint64_t fresh_seed() except 0:
    """Results do not depend on it. It is random so that no keys collide time after time."""
    return int.from_bytes(os.urandom(8), "little") | 1


cdef inline void absorb(
    uint64_t[::1] fingerprints, const uint64_t* words, int64_t column, uint64_t seed
) noexcept nogil:
    cdef int64_t k
    for k in range(fingerprints.shape[0]):
        fingerprints[k] = scramble(words[k] + (fingerprints[k] if column else 0), seed)


cdef void sample_part(void* context, Part part) noexcept nogil:
    cdef Table t = (<Table*> context)[0]
    cdef Room* room = <Room*> workspace().stage
    cdef int64_t first = part.first, count, column, k
    while first < part.last:
        count = min(BLOCK, part.last - first)
        for k in range(count):
            room.places[k] = scale_down(scramble(scramble(first + k, t.seed), t.seed), t.rows.count)
        for column in range(t.rows.width):
            load_words(t.rows.fields + column, 0, room.places, count, room.words)
            absorb(vector(t.sample + first, count), room.words, column, t.seed)
        first += count


cdef int64_t estimate_keys(Table* t) except -1:
    """Chao's estimate, from how many keys a random sample holds once and twice. It errs low."""
    if t.rows.count <= UNSAMPLED_ROWS:
        return t.rows.count
    cdef int64_t count = <int64_t> (6 * sqrt(<double> t.rows.count)), start = 0, k
    cdef int64_t seen = 0, once = 0, twice = 0
    drawn = np.empty(count, np.uint64)
    cdef uint64_t[::1] sample = drawn
    t.sample = &sample[0]
    sweep(sample_part, t, cut_up(count, 32 * count * t.rows.width))
    drawn.sort()
    for k in range(1, count + 1):
        if k == count or sample[k] != sample[start]:
            seen, once, twice = seen + 1, once + (k - start == 1), twice + (k - start == 2)
            start = k
    return min(seen + once * once // (2 * twice + 1), t.rows.count)


cdef void clear_part(void* context, Part part) noexcept nogil:
    memset((<Table*> context).entries + part.first, 0, (part.last - part.first) * sizeof(Entry))


cdef inline int64_t probe(
    Entry* entries, int64_t capacity, int64_t place, uint64_t fingerprint
) noexcept nogil:
    """The slot that has this fingerprint, or now gets it; -1 if the table is full."""
    cdef uint64_t held
    for _ in range(LONGEST_PROBE):
        held = peek(&entries[place].fingerprint)
        if held == 0:
            held = claim(&entries[place].fingerprint, fingerprint)
        if held == fingerprint:
            return place
        place = place + 1 if place + 1 < capacity else 0
    return -1


cdef bint insert_block(Table t, int64_t first, int64_t count, Room* room) noexcept nogil:
    """Leaves each row's slot in `room.places`. False if the table is full."""
    cdef uint64_t[::1] fingerprints = vector(room.fingerprints, count)
    cdef int64_t[::1] places = vector(room.places, count + LOOKAHEAD)
    cdef Field ahead = t.rows.fields[0]
    cdef uint64_t lead = t.rows.count - first
    cdef bint prefetching = t.capacity > CACHED_SLOTS
    cdef int64_t column, place, k
    for column in range(t.rows.width):
        load_words(t.rows.fields + column, first, NULL, count, room.words)
        if t.rows.may_miss:
            note_missing(
                t.rows, column, first, vector(room.words, count), vector(room.missing, count)
            )
        absorb(fingerprints, room.words, column, t.seed)
    for k in range(count):
        places[k] = scale_down(fingerprints[k], t.capacity) if fingerprints[k] else t.capacity
    for k in range(count if t.rows.may_miss else 0):
        if room.missing[k]:
            fingerprints[k], places[k] = 0, t.capacity + 1
    for k in range(LOOKAHEAD):
        places[count + k] = 0
        prefetch(t.entries + places[k])
    for k in range(count):
        prefetch_at(ahead.data, first + BLOCK + k, ahead.stride)
        if prefetching:
            prefetch(t.entries + places[k + LOOKAHEAD])
        place = places[k]
        if unlikely(peek(&t.entries[place].fingerprint) != fingerprints[k]):
            places[k] = place = probe(t.entries, t.capacity, place, fingerprints[k])
            if place < 0:
                return False
        if unlikely(peek(&t.entries[place].lead) < lead - k):
            raise_to(&t.entries[place].lead, lead - k)
    return True


cdef void insert_part(void* context, Part part) noexcept nogil:
    cdef Table* t = <Table*> context
    cdef Room* room = <Room*> workspace().stage
    cdef int64_t first = part.first, count
    while first < part.last and not peek(&t.stop):
        count = min(BLOCK, part.last - first)
        if not insert_block(t[0], first, count, room):
            set_bits(&t.stop, 1)
            break
        if t.codes != NULL:
            store_numbers(t.codes.data, t.codes.dtype == INT32, first, vector(room.places, count))
        first += count
    t.tallies[part.number] = first - part.first


cdef Scratch fill(Table* t):
    """Insert every row, and return the table's memory. A table that fills up is begun again."""
    cdef int64_t rows = t.rows.count, most = rows + rows // 2 + FEWEST_SLOTS, keys
    cdef Cut cut = cut_up(rows, rows * (ROW_WORK + t.rows.width))
    done = np.empty(cut.parts, np.int64)
    cdef int64_t[::1] tallies = done
    cdef Scratch memory
    t.seed, t.tallies = fresh_seed(), &tallies[0]
    keys = estimate_keys(t)
    while True:
        t.capacity = min(max(FEWEST_SLOTS, min(8 * keys, ROOMY_SLOTS), 9 * keys // 4), most)
        memory = borrow_scratch((t.capacity + 2) * sizeof(Entry))
        t.entries, t.stop = <Entry*> memory.data, 0
        sweep(clear_part, t, cut_up(t.capacity + 2, 2 * t.capacity))
        sweep(insert_part, t, cut)
        if not t.stop:
            return memory
        # As if new keys kept coming at the same rate.
        keys = min(<object> t.capacity * rows // (int(done.sum()) + 1), rows)
        t.seed, memory = fresh_seed(), None


cdef void mark_firsts(void* context, Part part) noexcept nogil:
    cdef Table t = (<Table*> context)[0]
    cdef int64_t* firsts = (<Room*> workspace().stage).places
    cdef int64_t rows = t.rows.count, first = part.first, last, count, k
    cdef uint64_t lead
    while first < part.last:
        last, count = min(first + BLOCK, part.last), 0
        for k in range(first, last):
            lead = t.entries[k].lead
            firsts[count] = rows - lead
            count += lead != 0
        mark(t.marks, part.worker, vector(firsts, count))
        first = last


cdef void count_part(void* context, Part part) noexcept nogil:
    cdef const Table* t = <Table*> context
    cdef int64_t count = 0, k
    for k in range(part.first, part.last):
        count += t.entries[k].lead != 0
    t.tallies[part.number] = count


# Once the first rows are known, the table's memory becomes a vector of each slot's code.
cdef inline void name_as(const code_t* slots, const Table* t, Part part) noexcept nogil:
    cdef code_t* names = <code_t*> t.entries
    cdef int64_t* places = (<Room*> workspace().stage).places
    cdef int64_t first = part.first, count, k
    while first < part.last:
        count = min(BLOCK, part.last - first)
        for k in range(count):
            places[k] = slots[t.firsts[first + k]]
        for k in range(count):
            prefetch(names + places[min(k + LOOKAHEAD, count - 1)])
            names[places[k]] = first + k
        first += count


cdef void name_slots(void* context, Part part) noexcept nogil:
    cdef const Table* t = <Table*> context
    if t.codes.dtype == INT32:
        name_as(<const int32_t*> t.codes.data, t, part)
    else:
        name_as(<const int64_t*> t.codes.data, t, part)


cdef inline void rename_as(code_t* codes, const Table* t, Part part) noexcept nogil:
    cdef const code_t* names = <code_t*> t.entries
    cdef int64_t prefetched = part.last - LOOKAHEAD if t.capacity > ROOMY_SLOTS else 0, k
    for k in range(part.first, prefetched):
        prefetch(names + codes[k + LOOKAHEAD])
        codes[k] = names[codes[k]]
    for k in range(max(part.first, prefetched), part.last):
        codes[k] = names[codes[k]]


cdef void rename_rows(void* context, Part part) noexcept nogil:
    cdef const Table* t = <Table*> context
    if t.codes.dtype == INT32:
        rename_as(<int32_t*> t.codes.data, t, part)
    else:
        rename_as(<int64_t*> t.codes.data, t, part)


cdef void verify(void* context, Part part) noexcept nogil:
    """Sets `stop` if a row differs from the first row of its code."""
    cdef Table* t = <Table*> context
    cdef Room* room = <Room*> workspace().stage
    cdef bint narrow = t.codes.dtype == INT32
    cdef const char* codes = t.codes.data
    cdef int64_t first = part.first, count, code, column, k
    while first < part.last:
        count = min(BLOCK // 8, part.last - first)  # both sets of rows stay in the nearest cache
        for k in range(first, first + count):
            code = (<const int32_t*> codes)[k] if narrow else (<const int64_t*> codes)[k]
            room.places[k - first] = k if code < 0 else t.firsts[code]
        for column in range(t.rows.width):
            load_words(t.rows.fields + column, first, NULL, count, room.words)
            load_words(t.rows.fields + column, 0, room.places, count, room.fingerprints)
            if memcmp(room.words, room.fingerprints, count * sizeof(uint64_t)):
                set_bits(&t.stop, 1)
        first += count


cdef int64_t[::1] number_once(Table* t, bint sort):
    cdef Scratch memory = fill(t)
    cdef int64_t rows = t.rows.count
    cdef Cut cut = cut_up(t.capacity + 1, 2 * t.capacity)
    cdef Bitmap bitmap = new_bitmap(rows, t.capacity // 2, cut.threads)
    t.marks = &bitmap.marks
    sweep(mark_firsts, t, cut)
    cdef int64_t keys = bitmap.tally()
    cdef int64_t[::1] firsts = bitmap.members()
    if sort:
        sort_rows(t.rows, firsts)
    t.firsts = &firsts[0]
    sweep(name_slots, t, cut_up(keys, 2 * ROW_WORK * keys))
    if t.codes.dtype == INT32:
        (<int32_t*> t.entries)[t.capacity + 1] = -1
    else:
        (<int64_t*> t.entries)[t.capacity + 1] = -1
    sweep(rename_rows, t, cut_up(rows, rows))
    return_scratch(memory)
    if t.rows.width > 1:
        sweep(verify, t, cut_up(rows, 2 * rows * t.rows.width))
    return firsts


cdef int64_t[::1] number_by_hashing(const Rows* rows, const View* codes, bint sort):
    """Write each row's code, or -1, and return the first row of each code.

    `codes` is a dense vector, of INT32 only if that holds twice the row count.
    """
    cdef Table table
    cdef int64_t[::1] firsts
    table.rows, table.codes = rows, codes
    for _ in range(ATTEMPTS):
        firsts = number_once(&table, sort)
        if not table.stop:
            return firsts
    raise ValueError("the keys changed while they were being read")


cdef int64_t count_by_hashing(const Rows* rows) except -1:
    """How many distinct rows of one word there are, apart from the missing."""
    cdef Table table
    table.rows = rows
    table.codes = NULL
    cdef Scratch memory = fill(&table)
    cdef Cut cut = cut_up(table.capacity + 1, 2 * table.capacity)
    counts = np.empty(cut.parts, np.int64)
    cdef int64_t[::1] tallies = counts
    table.tallies = &tallies[0]
    sweep(count_part, &table, cut)
    return_scratch(memory)
    return counts.sum()
