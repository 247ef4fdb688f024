"""Divides a scatter by partitioning its updates into buckets of cells, which threads then take.

Its total work does not grow with the threads, and in a table that no cache holds it costs less than
missing on every update. `Buckets.apply` works in rounds, each as long as the scratch allows:

1. `sort` reads a run of the updates once, without counting them first. Each goes to the next slot
   of its bucket's buffer, and a full buffer is written out as a page.
2. `apply_bucket` folds the bucket's pages in turn, so each cell still gets its updates in order.
"""

cimport cython
from cpython.ref cimport PyObject
from cpython.sequence cimport PySequence_Fast_ITEMS
from libc.stdint cimport int32_t, int64_t, uint8_t, uint32_t, uint64_t
from libc.string cimport memchr, memcpy, memset

from ctensor._core.abi cimport INT32, INT64, UINT32, UINT64, Access, Operand, item_size
from ctensor._cpu.common.blocks cimport Block, Slice, describe_block, slice_at
from ctensor._cpu.common.check cimport are_valid
from ctensor._cpu.common.items cimport Bytes1, Bytes2, Bytes4, Bytes8, Bytes16, Item
from ctensor._cpu.common.load cimport Items, Span, convert_items, moves_within_updates
from ctensor._cpu.common.loop cimport (
    BLOCK, CACHE_LINE, GROUP, load_lines, prefetch_once, prefetch_row, unlikely,
)
from ctensor._cpu.common.resolve cimport SOME_INVALID, next_span, raw_places, resolve_places
from ctensor._cpu.common.workers cimport (
    PARTS_PER_WORKER, Part, Task, Workers, Workspace, divide_up, part_start,
)
from ctensor._cpu.scatter.choose cimport SORTED_BYTES, WIDE_ROW_BYTES
from ctensor._cpu.scatter.crowd cimport Crowd
from ctensor._cpu.scatter.divide cimport Divider
from ctensor._cpu.scatter.fold cimport (
    Fold, Portion, fold_updates, keeps_positions, place_bytes, state_size, updates_of,
)
from ctensor._cpu.scatter.loops cimport Updates

import numpy as np


cdef extern from "ctensor/host/streaming.h" namespace "ct" nogil:
    void stream_out(void* target, const void* bytes)
    void stream_bytes(void* target, const void* source, size_t count)
    void finish_streaming()


cdef enum:
    MOST_BUCKETS = 255       # so that a byte can say whose a page is, or that it is nobody's
    BUCKET_BYTES = 1 << 17   # of a bucket's cells; smaller ones would gain less than they cost
    PRELOADED_BYTES = 2 << 20
    BUFFERS_BYTES = 1 << 20  # of one worker
    PAGE_SLOTS = 512         # that make up for the cost of writing and finding a page
    SHORTEST_PAGE = 128
    PAGE_STEP = 16           # a page starts at a multiple of so many slots
    MOST_STREAMS = 8
    TASK_STRETCHES = 4       # in a task that fills most of its pages
    ENOUGH_PER_LINE = 8      # updates in a round for each cache line; more would gain nothing
    LINE_BITS = 3            # the places of a cache line, if they are 8 bytes each

# Place p is in bucket ((p + skew) >> low) * multiplier >> high, in 32 bits. Buckets are either
# ranges of places, or cache lines assigned by a hash. Skipped updates go to bucket `count`,
# and those of crowded cells to the next.
cdef struct Rule:
    uint32_t count, skew, multiplier
    int low, high

# What a buffer holds of every update. One cache line takes it faster than one for each field would.
cdef struct Head:
    uint64_t word  # the value, if it is a single one of 4 or 8 bytes
    uint64_t tag   # the place, and above it the origin: which update of the round it is

# Where the next span's operands lie, in runs of 8 bytes for each update.
cdef struct Streams:
    int count
    const char* starts[<int> MOST_STREAMS]

# A span on its way into a worker's buffers. The low half of a bucket's cursor is the offset of its
# next head, and the high half a count that turns negative when it has a page's worth.
cdef struct Sorting:
    uint64_t tags[<int> BLOCK]
    uint64_t words[<int> BLOCK]  # if the values are not contiguous
    uint32_t keys[<int> BLOCK]   # each update's bucket
    uint32_t slots[<int> BLOCK]  # and its slot, if other operands must follow its head
    int64_t cursors[<int> MOST_BUCKETS + 2]
    Streams later

cdef struct Page:
    uint32_t first, count  # slots

ctypedef fused word_t:
    uint32_t
    uint64_t

ctypedef fused index_t:
    int32_t
    int64_t

ctypedef bint (*BucketFinder)(Rule, Items, uint64_t, int64_t, Sorting*) noexcept nogil
ctypedef int64_t (*Placer)(Sorting*, char*, const void*, int64_t, int64_t, bint) noexcept nogil


cdef extern from "ctensor/host/loop.h" nogil:
    BucketFinder widest "CT_WIDEST"(BucketFinder function)


cdef Rule ranges_for(int64_t places, int64_t count) noexcept nogil:
    cdef int low = LINE_BITS
    while places >> low >= 1 << 16:
        low += 1
    return Rule(count, 0, (count << 24) // ((places >> low) + 2), low, 24)


cdef Rule hashed_lines(int64_t most) noexcept nogil:
    """Spreads neighbouring cache lines over the buckets, which balances a skewed index."""
    cdef int bits = 1
    while 2 << bits <= most:
        bits += 1
    return Rule(1 << bits, 0, 0x9E3779B1U, LINE_BITS, 32 - bits)


cdef inline bint find_buckets_as(
    Rule rule, const index_t* places, uint64_t limit, int64_t count, Sorting* at
) noexcept nogil:
    cdef uint64_t signs = 0, place
    cdef uint32_t bucket
    cdef int64_t k
    for k in range(count):
        place = <int64_t> places[k]  # once, since another thread may rewrite it
        at.tags[k] = place
        signs |= place | (limit - 1 - place)
        bucket = ((<uint32_t> place + rule.skew) >> rule.low) * rule.multiplier >> rule.high
        at.keys[k] = min(bucket | <uint32_t> (<int32_t> place >> 31), rule.count)
    return not signs >> 63


cdef bint find_buckets(
    Rule rule, Items places, uint64_t limit, int64_t count, Sorting* at
) noexcept nogil:
    """Set the tags and the keys. Returns whether every place is below the limit."""
    if places.dtype == INT32:
        return find_buckets_as(rule, <const int32_t*> places.data, limit, count, at)
    return find_buckets_as(rule, <const int64_t*> places.data, limit, count, at)


cdef int LOW_HALF = 0 if np.little_endian else 4  # where it starts in a word
cdef BucketFinder find_buckets_widely = widest(find_buckets)


cdef inline bint place_group(
    Sorting* at, char* heads, const word_t* words, int64_t k, int64_t count, bint notes_slots
) noexcept nogil:
    """Returns whether some bucket now has a page's worth."""
    cdef uint64_t group[GROUP]
    cdef uint64_t signs = 0, cursor
    cdef int64_t j
    for j in range(count):
        group[j] = at.keys[k + j]
    for j in range(count):
        cursor = at.cursors[group[j]] + (0x100000000ULL + sizeof(Head))
        at.cursors[group[j]] = cursor
        signs |= cursor
        group[j] = <uint32_t> cursor
    for j in range(count):
        (<Head*> (heads + group[j]) - 1)[0] = Head(words[k + j], at.tags[k + j])
    for j in range(count if notes_slots else 0):
        at.slots[k + j] = group[j] // sizeof(Head) - 1
    return signs >> 63


cdef inline int64_t place_groups(
    Sorting* at, char* heads, const word_t* words, int64_t k, int64_t count, bint notes_slots
) noexcept nogil:
    cdef int number
    while k + GROUP <= count:
        prefetch_once(at.later.starts[0], 8 * k)  # memory would otherwise be idle in this loop
        prefetch_once(at.later.starts[1], 8 * k)
        for number in range(2, at.later.count):
            prefetch_once(at.later.starts[number], 8 * k)
        if unlikely(place_group(at, heads, words, k, GROUP, notes_slots)):
            return k + GROUP
        k += GROUP
    place_group(at, heads, words, k, count - k, notes_slots)
    return count


cdef int64_t place_heads(
    Sorting* at, char* heads, const word_t* words, int64_t first, int64_t count, bint notes_slots
) noexcept nogil:
    """Returns where it stopped: at the end, or after a group that completed a page."""
    if notes_slots:
        return place_groups(at, heads, words, first, count, True)
    return place_groups(at, heads, words, first, count, False)


cdef inline void spread_items(
    Item* target, Items given, int64_t width, int64_t step, const uint32_t* slots, Part some
) noexcept nogil:
    cdef const Item* data = <const Item*> given.data
    cdef int64_t k = some.first, j, column
    cdef int64_t group[GROUP]
    cdef const Item* row
    while given.offsets == NULL and k + GROUP <= some.last:
        for j in range(GROUP):
            group[j] = slots[k + j]
        for j in range(GROUP):
            for column in range(width):
                target[group[j] * width + column] = data[(k + j) * given.stride + column * step]
        k += GROUP
    for j in range(k, some.last):
        row = data + (j if given.offsets == NULL else given.offsets[j]) * given.stride
        for column in range(width):
            target[slots[j] * width + column] = row[column * step]


cdef inline void spread_as(
    Item* target, Items given, int64_t width, int64_t step, const uint32_t* slots, Part some
) noexcept nogil:
    if width == 1:  # the same call, compiled for the usual widths
        spread_items(target, given, 1, 0, slots, some)
    elif width == 3:
        spread_items(target, given, 3, step, slots, some)
    else:
        spread_items(target, given, width, step, slots, some)


cdef void spread(
    void* target, Items given, int64_t width, int64_t step, const uint32_t* slots, Part some
) noexcept nogil:
    """Copy some rows to their slots."""
    cdef int64_t size = item_size(given.dtype)
    if size == 1:
        spread_as(<Bytes1*> target, given, width, step, slots, some)
    elif size == 2:
        spread_as(<Bytes2*> target, given, width, step, slots, some)
    elif size == 4:
        spread_as(<Bytes4*> target, given, width, step, slots, some)
    elif size == 8:
        spread_as(<Bytes8*> target, given, width, step, slots, some)
    else:
        spread_as(<Bytes16*> target, given, width, step, slots, some)


cdef inline void stream_field(word_t* target, const uint64_t* field, int shift) noexcept nogil:
    """Write one field of PAGE_STEP heads past the caches."""
    cdef word_t packed[4]
    cdef int64_t length = 16 // sizeof(word_t), k, j
    for k in range(PAGE_STEP // length):
        for j in range(length):
            packed[j] = field[2 * (k * length + j)] >> shift
        stream_out(target + k * length, packed)


cdef inline void move_back(
    uint8_t* buffers, int64_t size, int64_t start, int64_t distance
) noexcept nogil:
    memcpy(buffers + start * size, buffers + (start + distance) * size, GROUP * size)


cdef int64_t array_bytes(int64_t rows, int64_t length, dtype) except -1:
    """A row has whole cache lines, and one more so that equal rows do not share cache sets."""
    return rows * (divide_up(length * np.dtype(dtype).itemsize, CACHE_LINE) + 1) * CACHE_LINE


cdef inline int64_t lines_in(const Fold* fold, int64_t places) noexcept nogil:
    """How many cache lines they take in one slice, counting only the first of a longer row."""
    return places * min(place_bytes(fold), CACHE_LINE) // CACHE_LINE


cdef inline void prefetch_slots(const void* array, Page page, int64_t size) noexcept nogil:
    if page.count and size:
        prefetch_row(<const char*> array, page.first, size, page.count * size)


cdef void add_streams(
    Streams* streams, const Operand* operand, int64_t first, int64_t offset
) noexcept nogil:
    """Enough to cover its items for a block, unless they lie far apart."""
    cdef int64_t size = item_size(operand.dtype), step = operand.strides[0] * size, k
    cdef size_t start = <size_t> operand.data + offset * size + first * step
    if 0 < step <= 8 * (MOST_STREAMS - streams.count):
        for k in range(divide_up(step, 8)):
            streams.starts[streams.count] = <const char*> (start + k * 8 * BLOCK)
            streams.count += 1


@cython.final
cdef class Sorter:
    """One worker's buffers, a bucket's after the other's."""

    cdef uint8_t[::1] heads, values, weights
    cdef Sorting at
    cdef int64_t stretch  # of the crowded updates in the buffers
    cdef int64_t next_page, next_slot  # of the round's, for the task at hand


@cython.final
cdef class Buckets(Divider):
    cdef Rule rule
    cdef bint is_dense               # a bucket's cells are one run of memory, of short rows
    cdef bint moves_operands         # values and weights are sorted too, not found by their origins
    cdef int64_t value_bytes, weight_bytes, origin_bytes  # in each slot
    cdef int64_t word_bytes          # `value_bytes` if the heads hold the values, and otherwise 0
    cdef Placer place                # a pointer, since inlined it would run out of registers
    cdef int64_t crowd_bytes         # of one stretch's table
    cdef int64_t tasks, task_length  # in a round, and the updates that one sorts
    cdef int64_t page_length, task_pages, task_slots  # the most that there may be
    # The sorted round.
    cdef uint8_t[::1] values, weights
    cdef uint32_t[::1] places, origins
    cdef uint8_t[::1] owners         # each page's bucket
    cdef Page* pages
    cdef list sorters
    cdef PyObject** sorter_of        # by worker
    cdef Crowd crowd
    cdef int64_t first, last
    cdef Slice piece

    cdef int64_t set_up(self, int64_t updates, Workers workers) except -1:
        cdef const Fold* fold = &self.fold
        self.choose_payload()
        self.size_rounds(updates, workers.count)
        self.size_pages(workers.count)
        self.is_dense = (
            self.method.even and self.moves_operands
            and fold.places.stride == (fold.slices.tile if fold.places.is_index else 1)
            and (fold.slices.tile == 1 or fold.slices.table_step == 1)
        )
        if self.method.crowd_count:
            self.crowd = Crowd.__new__(Crowd)
            self.crowd_bytes = self.crowd.set_up(fold, &self.method)
        self.sorters = [Sorter.__new__(Sorter) for _ in range(workers.count)]
        self.sorter_of = PySequence_Fast_ITEMS(self.sorters)
        return sum([
            array_bytes(rows, length, dtype)
            for rows, length, dtype in self.scratch_arrays().values()
        ])

    cdef void choose_payload(self) noexcept:
        """Decide what a slot holds beside its place. Wide rows are not worth moving."""
        cdef const Access* access = self.fold.access
        cdef int64_t row_bytes = self.fold.slices.tile * item_size(access.stream.dtype)
        cdef bint values_differ = access.source.operand.data != NULL
        for d in range(access.update_ndim):
            values_differ |= access.stream.strides[d] != 0
        self.moves_operands = row_bytes < WIDE_ROW_BYTES and not (
            moves_within_updates(access, &access.weights)
            or moves_within_updates(access, &access.where)
        )
        self.value_bytes = row_bytes if self.moves_operands and values_differ else 0
        if self.moves_operands and access.weights.data != NULL:
            self.weight_bytes = item_size(access.weights.dtype)
        if keeps_positions(self.fold.work) or not self.moves_operands:
            self.origin_bytes = sizeof(uint32_t)
        if self.fold.slices.tile == 1 and self.value_bytes in (4, 8):
            self.word_bytes = self.value_bytes
        self.place = <Placer> place_heads[uint64_t]
        if self.word_bytes == 4:
            self.place = <Placer> place_heads[uint32_t]

    cdef void size_rounds(self, int64_t updates, int64_t threads) noexcept:
        """Cut the updates into equal rounds, and those into tasks."""
        cdef const Fold* fold = &self.fold
        cdef int64_t long_task = TASK_STRETCHES * self.method.stretch
        cdef int64_t slot_bytes = self.value_bytes + self.weight_bytes + self.origin_bytes + 4
        cdef bint planned = fold.access.grouping.offsets != NULL
        cdef int64_t length = min(
            max(
                ENOUGH_PER_LINE * lines_in(fold, fold.places.limit),
                PARTS_PER_WORKER * threads * long_task,
            ),
            (SORTED_BYTES << planned) // slot_bytes * 15 // 16,  # last pages are rounded up
        )
        if self.value_bytes and not planned:  # the scratch stays smaller than the values
            length = min(length, max(
                divide_up(fold.updates, 2 if self.value_bytes > 4 else 3), threads * long_task
            ))
        length = divide_up(updates, divide_up(updates, length))
        self.tasks = threads * max(min(length // (threads * long_task), PARTS_PER_WORKER), 1)
        cdef int64_t unit = self.method.stretch if self.method.crowd_count else GROUP
        self.task_length = divide_up(length, self.tasks * unit) * unit
        self.tasks = divide_up(length, self.task_length)

    cdef void size_pages(self, int64_t threads) noexcept:
        """Choose the buckets, and a page's length. A task should fill each buffer several times."""
        cdef int64_t places = self.fold.places.limit
        cdef int64_t room = BUFFERS_BYTES // (
            sizeof(Head) + self.value_bytes - self.word_bytes + self.weight_bytes
        )
        cdef int64_t slots = min(room, self.task_length // 6)
        cdef int64_t count = min(
            max(
                min(places * place_bytes(&self.fold) // BUCKET_BYTES, slots // PAGE_SLOTS),
                PARTS_PER_WORKER * threads,
            ),
            room // SHORTEST_PAGE, MOST_BUCKETS,
        )
        self.rule = ranges_for(places, count) if self.method.even else hashed_lines(count)
        self.page_length = max(slots // (self.rule.count + 2), SHORTEST_PAGE)
        self.page_length = min(self.page_length // PAGE_STEP * PAGE_STEP, BLOCK)
        self.task_pages = self.task_length // self.page_length + self.rule.count
        self.task_slots = CACHE_LINE * divide_up(
            self.task_length + self.rule.count * PAGE_STEP, CACHE_LINE
        )

    cdef inline int64_t buffer_start(self, int64_t bucket) noexcept nogil:
        """Each has room for a page and a group. An odd number of cache lines uses every set."""
        return bucket * (self.page_length + GROUP + 4)

    cdef dict scratch_arrays(self):
        """The rows, length and dtype of each array in the scratch, by name."""
        cdef int64_t slots = self.tasks * self.task_slots, threads = len(self.sorters)
        cdef int64_t buffered = self.buffer_start(self.rule.count + 2)
        cdef int64_t stretches = divide_up(self.tasks * self.task_length, self.method.stretch)
        return {
            "values": (1, slots * self.value_bytes, np.uint8),
            "weights": (1, slots * self.weight_bytes, np.uint8),
            "places": (1, slots, np.uint32),
            "origins": (1, slots if self.origin_bytes else 0, np.uint32),
            "owners": (1, self.tasks * self.task_pages, np.uint8),
            "pages": (1, self.tasks * self.task_pages * sizeof(Page), np.uint8),
            "crowd tables": (stretches, self.crowd_bytes, np.uint8),
            "heads": (threads, buffered * sizeof(Head), np.uint8),
            "sorter values": (threads, buffered * (self.value_bytes - self.word_bytes), np.uint8),
            "sorter weights": (threads, buffered * self.weight_bytes, np.uint8),
        }

    cdef int take_scratch(self, memory) except -1:
        cdef Sorter sorter
        arrays = {}
        for name, (rows, length, dtype) in self.scratch_arrays().items():
            size = array_bytes(rows, length, dtype)
            arrays[name], memory = memory[:size].view(dtype).reshape(rows, -1), memory[size:]
        cdef uint8_t[::1] pages = arrays["pages"][0]
        self.values, self.weights = arrays["values"][0], arrays["weights"][0]
        self.places, self.origins = arrays["places"][0], arrays["origins"][0]
        self.owners, self.pages = arrays["owners"][0], <Page*> &pages[0]
        if self.crowd is not None:
            self.crowd.tables = arrays["crowd tables"]
        for k, sorter in enumerate(self.sorters):
            sorter.values, sorter.weights = arrays["sorter values"][k], arrays["sorter weights"][k]
            sorter.heads = arrays["heads"][k]
        return 0

    cdef void apply(self, Portion portion, Workers workers) noexcept nogil:
        cdef int64_t number
        self.portion = portion
        # So that no cache line belongs to two buckets.
        self.rule.skew = <size_t> portion.cells[0] // state_size(self.fold.work, 0)
        self.rule.skew = (self.rule.skew + self.fold.places.origin) % (1 << LINE_BITS)
        for number in range(portion.first_slice, portion.last_slice):
            self.piece = slice_at(self.fold.access, &self.fold.slices, number)
            self.last = portion.first
            while self.last < portion.last:
                self.first = self.last
                self.last = min(self.first + self.tasks * self.task_length, portion.last)
                memset(&self.owners[0], MOST_BUCKETS, self.owners.shape[0])
                workers.chunks(<Task> Buckets.sort, self, self.last - self.first, self.task_length)
                if self.checks and self.failed:
                    return
                workers.each(<Task> Buckets.apply_bucket, self, self.rule.count + 1)
                self.checks = False

    cdef void sort(self, Part task, Workspace space) noexcept nogil:
        """If it `checks`, each task of the first round takes a share of the later ones."""
        cdef int64_t later = self.portion.last - self.last
        cdef int64_t tasks = divide_up(self.last - self.first, self.task_length)
        self.sort_with(<Sorter> self.sorter_of[space.worker], task, space)
        if self.checks and not are_valid(
            self.fold.access, True, self.last + part_start(later, tasks, task.number),
            self.last + part_start(later, tasks, task.number + 1), space,
        ):
            self.failed = True

    cdef void sort_with(self, Sorter sorter, Part task, Workspace space) noexcept nogil:
        cdef const Access* access = self.fold.access
        cdef int64_t done = task.first, stretch = self.method.stretch, length, bucket
        cdef Span span
        sorter.next_page = task.number * self.task_pages
        sorter.next_slot = task.number * self.task_slots
        for bucket in range(self.rule.count + 2):
            sorter.at.cursors[bucket] = ((<int64_t> 1 << 31) - self.page_length) << 32
            sorter.at.cursors[bucket] += self.buffer_start(bucket) * sizeof(Head)
        while done < task.last:
            if self.crowd is not None and done % stretch == 0:
                self.write_page(sorter, self.rule.count + 1, space)
                sorter.stretch = done // stretch
                self.crowd.clear(sorter.stretch)
            length = min(task.last - done, stretch - done % stretch, BLOCK)
            span = next_span(access, self.first + done, self.first + done + length)
            self.find_streams(&sorter.at.later, span.first + span.count)
            self.find_keys(&sorter.at, span, space)
            self.sort_span(sorter, span, space)
            done += span.count
        for bucket in range(self.rule.count + 2):
            self.write_page(sorter, bucket, space)
        finish_streaming()

    cdef void find_streams(self, Streams* streams, int64_t first) noexcept nogil:
        """Where the operands lie from this update on."""
        cdef const Access* access = self.fold.access
        cdef int k
        streams.count = 0
        streams.starts[0] = streams.starts[1] = <const char*> self.pages  # any cached memory
        if access.update_ndim > 1:
            return
        for k in range(access.index_count):
            add_streams(streams, &access.indices[k].operand, first, 0)
        if self.weight_bytes:
            add_streams(streams, &access.weights, first, 0)
        if self.value_bytes and access.source.operand.data == NULL:
            add_streams(streams, &access.stream, first, self.piece.stream_offset)

    cdef void find_keys(self, Sorting* at, Span span, Workspace space) noexcept nogil:
        cdef const Access* access = self.fold.access
        cdef const char* raw = raw_places(access, &self.fold.places)
        cdef int dtype = access.indices[0].operand.dtype
        cdef int64_t limit = self.fold.places.limit
        if raw == NULL or not find_buckets_widely(
            self.rule, Items(raw + span.first * item_size(dtype), dtype, 1, NULL), limit,
            span.count, at,
        ):
            if resolve_places(access, &self.fold.places, span, space) == SOME_INVALID:
                self.failed = True
            find_buckets_widely(
                self.rule, Items(<char*> &space.places[0], INT64, 1, NULL), limit, span.count, at
            )
        if self.crowd is not None:
            self.crowd.mark(at.tags, at.keys, span.count, self.rule.count + 1)

    cdef void sort_span(self, Sorter sorter, Span span, Workspace space) noexcept nogil:
        cdef Sorting* at = &sorter.at
        cdef bint spreads_values = self.value_bytes > self.word_bytes
        cdef const void* words = at.tags  # if there are none, any will do
        cdef Part some = Part(0, 0, 0)
        cdef int64_t origin = span.first - self.first, k
        cdef Block block
        for k in range(span.count if self.origin_bytes else 0):
            at.tags[k] |= (origin + k) << 32
        if self.value_bytes or self.weight_bytes:
            describe_block(&block, self.fold.access, span, space)
            block.stream.data += self.piece.stream_offset * item_size(block.stream.dtype)
        if self.word_bytes:
            words = block.stream.data
            if block.stream.stride != 1 or block.stream.offsets != NULL:
                block.stream.dtype = UINT32 if self.word_bytes == 4 else UINT64
                words = at.words
                convert_items(block.stream, span.count, block.stream.dtype, <char*> words, 1)
        while some.last < span.count:
            some.first = some.last
            some.last = self.place(
                at, <char*> &sorter.heads[0], words, some.first, span.count,
                spreads_values or self.weight_bytes != 0,
            )
            if spreads_values:
                spread(
                    &sorter.values[0], block.stream, self.piece.width, self.fold.slices.stream_step,
                    at.slots, some,
                )
            if self.weight_bytes:
                spread(&sorter.weights[0], block.weights, 1, 0, at.slots, some)
            for k in range(max(some.last - GROUP, some.first), some.last):
                if at.cursors[at.keys[k]] < 0:
                    self.write_page(sorter, at.keys[k], space)

    cdef void write_page(self, Sorter sorter, int64_t bucket, Workspace space) noexcept nogil:
        """Take up to a page from a buffer, and move the rest to its start."""
        cdef int64_t start = self.buffer_start(bucket)
        cdef int64_t held = <uint32_t> sorter.at.cursors[bucket] // sizeof(Head) - start
        cdef int64_t count = min(held, self.page_length)
        if count and bucket < self.rule.count:
            self.owners[sorter.next_page] = bucket
            self.pages[sorter.next_page] = Page(sorter.next_slot, count)
            self.stream_slots(sorter, start, divide_up(count, PAGE_STEP) * PAGE_STEP)
            sorter.next_page += 1
        elif count and bucket > self.rule.count:
            self.apply_crowded(sorter, start, count, space)
        sorter.at.cursors[bucket] -= count * (0x100000000ULL + sizeof(Head))
        if held > count:
            move_back(&sorter.heads[0], sizeof(Head), start, count)
            move_back(&sorter.values[0], 0 if self.word_bytes else self.row_bytes(), start, count)
            move_back(&sorter.weights[0], self.weight_bytes, start, count)

    cdef void apply_crowded(
        self, Sorter sorter, int64_t start, int64_t count, Workspace space
    ) noexcept nogil:
        """They go from the buffer to their stretch's table."""
        cdef const Head* heads = <Head*> &sorter.heads[0] + start
        cdef int64_t* picks = &space.picks[0]
        cdef int64_t first = self.first, k
        for k in range(count if self.origin_bytes else 0):
            picks[k] = first + (heads[k].tag >> 32)
        cdef Updates updates = self.updates_for(
            count, &sorter.values[0 if self.word_bytes else start * self.row_bytes()],
            &sorter.weights[start * self.weight_bytes], space,
        )
        if self.word_bytes:
            updates.values.data = <const char*> &heads.word + LOW_HALF * (self.word_bytes == 4)
            updates.values.stride = sizeof(Head) // self.word_bytes
        self.crowd.apply(sorter.stretch, &updates, &heads.tag, space)

    cdef void stream_slots(self, Sorter sorter, int64_t start, int64_t count) noexcept nogil:
        """Past the caches: writing over lines that another core has read is far slower."""
        cdef int64_t slot = sorter.next_slot, size = self.weight_bytes, word_bytes = self.word_bytes
        cdef const Head* heads = <Head*> &sorter.heads[0] + start
        cdef uint8_t* values = &self.values[slot * self.row_bytes()]
        cdef uint32_t* places = &self.places[slot]
        cdef uint32_t* origins = &self.origins[slot] if self.origin_bytes else NULL
        cdef int64_t k = 0
        sorter.next_slot += count
        stream_bytes(&self.weights[slot * size], &sorter.weights[start * size], count * size)
        size = 0 if word_bytes else self.row_bytes()
        stream_bytes(values, &sorter.values[start * size], count * size)
        while k < count:
            if word_bytes == 8:
                stream_field(<uint64_t*> values + k, &heads[k].word, 0)
            elif word_bytes == 4:
                stream_field(<uint32_t*> values + k, &heads[k].word, 0)
            stream_field(places + k, &heads[k].tag, 0)
            if origins != NULL:
                stream_field(origins + k, &heads[k].tag, 32)
            k += PAGE_STEP

    cdef inline int64_t row_bytes(self) noexcept nogil:
        """`value_bytes`, or less in a narrow last slice."""
        return min(self.value_bytes, self.piece.width * item_size(self.fold.access.stream.dtype))

    cdef inline Page next_page(self, int64_t bucket, int64_t* number) noexcept nogil:
        """The bucket's first page from `number` on, which then moves past it; or an empty one."""
        cdef const uint8_t* owners = &self.owners[0]
        cdef const uint8_t* found = <const uint8_t*> memchr(
            owners + number[0], bucket, self.owners.shape[0] - number[0]
        )
        if found == NULL:
            return Page(0, 0)
        number[0] = found - owners + 1
        return self.pages[found - owners]

    cdef void apply_bucket(self, Part bucket, Workspace space) noexcept nogil:
        """The task after the last bucket merges the crowded cells' tables."""
        cdef int64_t stretch
        if bucket.number < self.rule.count:
            self.apply_pages(bucket.number, space)
        elif self.crowd is not None:
            for stretch in range(divide_up(self.last - self.first, self.method.stretch)):
                self.crowd.merge(stretch, self.portion.cells, &self.piece)

    cdef inline int64_t first_place(self, int64_t bucket) noexcept nogil:
        cdef int64_t place = divide_up(bucket << self.rule.high, self.rule.multiplier)
        return min(max((place << self.rule.low) - self.rule.skew, 0), self.fold.places.limit)

    cdef bint preload(self, int64_t bucket) noexcept nogil:
        """Bring in all of a bucket's cells, if they fit a cache and get an update for each line."""
        cdef const Fold* fold = &self.fold
        cdef int64_t first = self.first_place(bucket), count = self.first_place(bucket + 1) - first
        cdef int64_t start = fold.places.origin + self.piece.table_offset, number = 0, size
        cdef int64_t lacking = lines_in(fold, count)
        cdef int r
        if count * place_bytes(fold) > PRELOADED_BYTES:
            return False
        while lacking > 0:
            size = self.next_page(bucket, &number).count
            if size == 0:
                return False
            lacking -= size
        for r in range(fold.work.reduction_count):
            size = state_size(fold.work, r)
            load_lines(
                self.portion.cells[r] + (start + first * fold.places.stride) * size,
                count * fold.places.stride * size,
            )
        return True

    cdef Updates updates_for(
        self, int64_t count, const void* values, const void* weights, Workspace space
    ) noexcept nogil:
        """All but the places of some slots, whose origins are in `space.picks`."""
        cdef const Access* access = self.fold.access
        cdef Block block
        block.span = Span(0, count, &space.picks[0])
        if not self.origin_bytes:
            block.span.picks = NULL
        if not self.moves_operands:
            describe_block(&block, access, block.span, space)
        else:
            block.stream = Items(access.stream.data, access.stream.dtype, 0, NULL)
            block.weights = Items(NULL, 0, 1, NULL)
        if self.weight_bytes:
            block.weights = Items(<const char*> weights, access.weights.dtype, 1, NULL)
        block.places = NULL
        block.place_size, block.readable = sizeof(int32_t), 0
        cdef Updates updates = updates_of(&self.fold, &block, &self.piece, space)
        updates.places_ahead = updates.values_ahead = 0
        if self.value_bytes:
            updates.values.data = <const char*> values
            updates.values.stride, updates.values.step = self.piece.width, 1
        return updates

    cdef void apply_pages(self, int64_t bucket, Workspace space) noexcept nogil:
        cdef int64_t* picks = &space.picks[0]
        cdef int64_t number = 0, first = self.first, k
        cdef bint is_cached = self.is_dense and self.preload(bucket)
        cdef Page page = self.next_page(bucket, &number), following
        cdef Updates updates
        while page.count:
            following = self.next_page(bucket, &number)
            for k in range(page.count if self.origin_bytes else 0):
                picks[k] = first + self.origins[page.first + k]
            updates = self.updates_for(
                page.count, &self.values[page.first * self.row_bytes()],
                &self.weights[page.first * self.weight_bytes], space,
            )
            updates.places = <char*> &self.places[page.first]
            updates.readable = 0 if is_cached else page.count
            self.look_ahead(page, following, &updates)
            fold_updates(&self.fold, &updates, self.portion.cells, space)
            page = following

    cdef inline void look_ahead(self, Page page, Page following, Updates* updates) noexcept nogil:
        """Request the following page. Pages are too short for the hardware to follow.

        A burst of requests would be partly dropped, so the loops make those that they can.
        """
        cdef int64_t distance = <int64_t> following.first - page.first, done
        prefetch_slots(&self.origins[0], following, self.origin_bytes)
        if self.weight_bytes != self.value_bytes:  # or else they are as far ahead as the values
            prefetch_slots(&self.weights[0], following, self.weight_bytes)
        if following.count and self.fold.slices.tile <= 4 and self.value_bytes and not (
            self.fold.converts or self.fold.has_gaps
        ):
            updates.places_ahead = distance * sizeof(int32_t)
            updates.values_ahead = distance * self.row_bytes()
            done = min(page.count // GROUP * GROUP, following.count)
            following = Page(following.first + done, following.count - done)
        prefetch_slots(&self.values[0], following, self.row_bytes())
        prefetch_slots(&self.places[0], following, sizeof(int32_t))


cdef Divider new_buckets():
    return Buckets.__new__(Buckets)
