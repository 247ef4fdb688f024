"""Numbers distinct rows through one open-addressed table that all threads fill, without locks.

Which slot a key gets depends on timing, but each slot keeps the first row that has its key, and the
codes follow from those rows alone. A row of several words is known by a 64-bit fingerprint, and is
compared with its code's first row afterwards. Keys that are too many for the table, as a sample or
its filling up shows, are left to partition.pyx.
"""

from libc.math cimport sqrt
from libc.stdint cimport int32_t, int64_t, uint8_t, uint64_t
from libc.string cimport memcmp, memset

from ctensor._core.abi cimport INT32, View
from ctensor._cpu.common.loop cimport BLOCK, LOOKAHEAD, prefetch, prefetch_at, unlikely
from ctensor._cpu.common.scratch cimport Scratch, borrow_scratch, return_scratch, workspace
from ctensor._cpu.groups.hash_buckets cimport count_by_buckets, number_by_buckets
from ctensor._cpu.groups.parts cimport Cut, Part, cut_up, sweep
from ctensor._cpu.groups.radix cimport sort_rows
from ctensor._cpu.groups.rank cimport Bitmap, Marks, mark, new_bitmap
from ctensor._cpu.groups.words cimport (
    Field, Rows, absorb, claim, load_words, note_missing, peek, raise_to, scale_down, scramble,
    set_bits, store_numbers,
)
from ctensor._cpu.common.views cimport vector

import os

import numpy as np

# These affect only speed.
cdef enum:
    UNSAMPLED_ROWS = 1 << 14
    FEWEST_SLOTS = 1 << 12
    MOST_SLOTS = 1 << 19
    ROWS_PER_KEY = 8       # with fewer, claiming slots costs more than sorting into buckets
    CACHED_SLOTS = 1 << 14
    LONGEST_PROBE = 512    # a table is full when a search gets this long, at about four fifths
    ROW_WORK = 4
    ATTEMPTS = 8

# Fixed, so that equal calls ask for equal memory, which can then be reused.
cdef uint64_t SAMPLING_SEED = 0xd6e8feb86659fd93

ctypedef fused code_t:
    int32_t
    int64_t

cdef struct Entry:
    uint64_t fingerprint  # zero while empty
    uint64_t lead         # the count of rows from the key's first to the end; zero while empty

# Slot -1 is for missing keys, and slot `capacity` for the fingerprint zero.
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
    char* names            # the code for each slot, -1 too, in the dtype of `codes`

cdef struct Room:
    uint64_t fingerprints[<int> BLOCK]
    uint64_t words[<int> BLOCK]
    int64_t places[<int> BLOCK + <int> LOOKAHEAD]
    uint8_t missing[<int> BLOCK]


cdef uint64_t fresh_seed() except 0:
    """Results do not depend on it. It is random so that no keys collide time after time."""
    return int.from_bytes(os.urandom(8), "little") | 1


cdef void sample_part(void* context, Part part) noexcept nogil:
    cdef Table t = (<Table*> context)[0]
    cdef Room* room = <Room*> workspace().stage
    cdef int64_t first = part.first, count, column, k
    while first < part.last:
        count = min(BLOCK, part.last - first)
        for k in range(count):
            room.places[k] = scale_down(scramble(first + k, SAMPLING_SEED), t.rows.count)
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
    cdef Entry* entries = (<Table*> context).entries - 1
    memset(entries + part.first, 0, (part.last - part.first) * sizeof(Entry))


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


cdef void find_homes(Table t, int64_t first, int64_t count, Room* room) noexcept nogil:
    """Each row's fingerprint, and the slot at which its search begins."""
    cdef uint64_t[::1] fingerprints = vector(room.fingerprints, count)
    cdef int64_t[::1] places = vector(room.places, count)
    cdef int64_t last = t.rows.width - 1, column, k
    cdef uint64_t fingerprint
    for column in range(t.rows.width):
        load_words(t.rows.fields + column, first, NULL, count, room.words)
        if t.rows.may_miss:
            note_missing(
                t.rows, column, first, vector(room.words, count), vector(room.missing, count)
            )
        if column < last:
            absorb(fingerprints, room.words, column, t.seed)
    for k in range(count if last else 0):
        room.words[k] += fingerprints[k]
    for k in range(count):
        fingerprints[k] = fingerprint = scramble(room.words[k], t.seed)
        places[k] = scale_down(fingerprint, t.capacity) if fingerprint else t.capacity
    for k in range(count if t.rows.may_miss else 0):
        if room.missing[k]:
            fingerprints[k], places[k] = 0, -1


cdef inline bint insert_block(
    Table t, int64_t first, int64_t count, Room* room, bint prefetching
) noexcept nogil:
    """Turns `room.places` from homes into slots. False if the table is full."""
    cdef uint64_t[::1] fingerprints = vector(room.fingerprints, count)
    cdef int64_t[::1] places = vector(room.places, count + LOOKAHEAD)
    cdef Field ahead = t.rows.fields[0]
    cdef uint64_t lead = t.rows.count - first
    cdef int64_t place, k
    for k in range(LOOKAHEAD if prefetching else 0):
        places[count + k] = 0
        prefetch(t.entries + places[k])
    for k in range(count):
        prefetch_at(ahead.data, first + BLOCK + k, ahead.stride)
        place = places[k]
        if prefetching:
            prefetch(t.entries + places[k + LOOKAHEAD])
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
    cdef bint fits
    while first < part.last and not peek(&t.stop):
        count = min(BLOCK, part.last - first)
        find_homes(t[0], first, count, room)
        if t.capacity <= CACHED_SLOTS:
            fits = insert_block(t[0], first, count, room, False)
        else:
            fits = insert_block(t[0], first, count, room, True)
        if not fits:
            set_bits(&t.stop, 1)
            break
        if t.codes != NULL:
            store_numbers(t.codes.data, t.codes.dtype == INT32, first, vector(room.places, count))
        first += count


cdef Scratch fill(Table* t):
    """Insert every row, and return the table's memory. None if the keys are too many for it."""
    cdef int64_t rows = t.rows.count
    t.seed, t.stop = fresh_seed(), 0
    cdef int64_t keys = estimate_keys(t)
    if keys > MOST_SLOTS // 3 or (rows > UNSAMPLED_ROWS and keys > rows // ROWS_PER_KEY):
        return None
    t.capacity = min(max(FEWEST_SLOTS, min(8 * keys, 2 * rows)), MOST_SLOTS)
    cdef Scratch memory = borrow_scratch((t.capacity + 2) * sizeof(Entry))
    t.entries = <Entry*> memory.data + 1
    sweep(clear_part, t, cut_up(t.capacity + 2, 2 * t.capacity))
    sweep(insert_part, t, cut_up(rows, rows * (ROW_WORK + t.rows.width)))
    if not t.stop:
        return memory
    t.stop = 0
    return_scratch(memory)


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


cdef inline void name_as(const code_t* slots, const Table* t, Part part) noexcept nogil:
    cdef code_t* names = <code_t*> t.names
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
    cdef const code_t* names = <code_t*> t.names
    cdef int64_t prefetched = part.last - LOOKAHEAD if t.capacity > 8 * CACHED_SLOTS else 0, k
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


cdef Bitmap firsts_in_table(Table* t):
    cdef Cut cut = cut_up(t.capacity + 1, 2 * t.capacity)
    cdef Bitmap bitmap = new_bitmap(t.rows.count, t.capacity // 4, cut.threads)
    t.marks = &bitmap.marks
    sweep(mark_firsts, t, cut)
    bitmap.tally()
    return bitmap


cdef int64_t[::1] number_once(Table* t, bint sort):
    cdef Scratch memory = fill(t)
    cdef int64_t rows = t.rows.count
    cdef bint is_shared = memory is not None
    cdef Bitmap bitmap = (
        firsts_in_table(t) if is_shared else number_by_buckets(t.rows, t.seed, t.codes)
    )
    cdef int64_t[::1] firsts = bitmap.members()
    t.firsts = &firsts[0]
    if sort:
        sort_rows(t.rows, firsts)
    if sort and not is_shared:
        memory, t.capacity = borrow_scratch((bitmap.count + 1) * sizeof(int64_t)), bitmap.count
    if memory is not None:
        t.names = memory.data + sizeof(int64_t)
        memset(memory.data, 0xff, sizeof(int64_t))
        sweep(name_slots, t, cut_up(bitmap.count, 2 * ROW_WORK * bitmap.count))
        sweep(rename_rows, t, cut_up(rows, rows))
        return_scratch(memory)
    if t.rows.width > 1:
        sweep(verify, t, cut_up(rows, 2 * rows * t.rows.width))
    return firsts


cdef int64_t[::1] number_by_hashing(const Rows* rows, const View* codes, bint sort):
    """Write each row's code, or -1, and return the first row of each code.

    `codes` is a dense vector of INT32 or INT64.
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
    if memory is None:
        return count_by_buckets(rows, table.seed)
    cdef Cut cut = cut_up(table.capacity + 1, 2 * table.capacity)
    counts = np.empty(cut.parts, np.int64)
    cdef int64_t[::1] tallies = counts
    table.tallies = &tallies[0]
    sweep(count_part, &table, cut)
    return_scratch(memory)
    return counts.sum()
