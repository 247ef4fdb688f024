"""Divides a scatter by partitioning its updates into buckets of cells, which threads then take.

Its total work does not grow with the threads, and in a table that no cache holds it costs less than
missing on every update. `Buckets.apply` works in rounds, each as long as the scratch allows:

1. `sort` sorts each chunk of consecutive updates by bucket, stably. A sorted chunk is a row of
   slots, and a bucket's slots in it are a segment. If a Plan has sorted its labels already
   (BucketLayout), `reorder` only moves the values and weights.
2. `apply_bucket` folds the bucket's segment of every chunk in turn, so each cell still gets its
   updates in their order.
"""

cimport cython
from cpython.ref cimport PyObject
from cpython.sequence cimport PySequence_Fast_ITEMS
from libc.stdint cimport int32_t, int64_t, uint8_t, uint16_t, uint32_t

from ctensor._core.abi cimport INT32, Access, Operand, View, item_size
from ctensor._cpu.common.blocks cimport Block, Slice, describe_block, slice_at
from ctensor._cpu.common.items cimport Bytes1, Bytes2, Bytes4, Bytes8, Bytes16, Item
from ctensor._cpu.common.load cimport Items, Span, moves_within_updates
from ctensor._cpu.common.loop cimport (
    BLOCK, CACHE_LINE, GROUP, STREAM_AHEAD, load_lines, prefetch_at, prefetch_far, prefetch_once,
    prefetch_row,
)
from ctensor._cpu.common.partition cimport assign_slots, count_keys, prefix_sum
from ctensor._cpu.common.resolve cimport SOME_INVALID, next_span, resolve_places
from ctensor._cpu.common.workers cimport (
    PARTS_PER_WORKER, Part, Task, Workers, Workspace, divide_up, workers_for,
)
from ctensor._cpu.scatter.choose cimport WIDE_ROW_BYTES
from ctensor._cpu.scatter.crowd cimport Crowd
from ctensor._cpu.scatter.divide cimport Divider
from ctensor._cpu.scatter.fold cimport (
    Fold, Portion, fold_updates, keeps_positions, place_bytes, state_size, updates_of,
)
from ctensor._cpu.scatter.loops cimport Updates

import numpy as np


cdef extern from "ctensor/host/streaming.h" namespace "ct" nogil:
    void stream_out(void* target, const void* bytes)
    void finish_streaming()


cdef enum:
    MOST_BUCKETS = 1024
    BUCKET_BYTES = 1 << 19  # of a bucket's cells, which should fit a core's own cache
    CHUNK_BYTES = 1 << 19   # of a sorted chunk, likewise
    SMALLEST_CHUNK = 1 << 12
    ROUND_BYTES = 64 << 20  # of a round's sorted chunks
    ENOUGH_PER_LINE = 8     # updates in a round for each cache line; more would gain nothing
    LINE_BITS = 3           # the places of a cache line, if they are 8 bytes each
    SEGMENT_AHEAD = 2048    # the most bytes of a segment's array that are requested early
    PLANNED_CHUNK = 1 << 15  # so that a slot's number fits 16 bits
    FEWEST_PLANNED_BINS = 1 << 21

# Place p is in bucket ((p + skew) >> low) * multiplier >> high, in 32 bits. Buckets are either
# ranges of places, or cache lines assigned by a hash. Skipped updates go to bucket `count`.
cdef struct Rule:
    uint32_t count, skew, multiplier
    int low, high

ctypedef void (*BucketFinder)(Rule, const int64_t[::1], int32_t[::1], uint16_t[::1]) noexcept nogil


cdef extern from "ctensor/host/loop.h" nogil:
    BucketFinder widest "CT_WIDEST"(BucketFinder function)


cdef Rule ranges_for(int64_t places, int64_t size, int64_t fewest) noexcept nogil:
    """Cache-sized ranges of places that take `size` bytes each, or smaller to make `fewest`."""
    cdef int shift = 0
    while (places - 1) >> shift >= MOST_BUCKETS or (
        (size << shift < BUCKET_BYTES or (places - 1) >> shift >= MOST_BUCKETS // 2)
        and places >> (shift + 1) >= fewest
    ):
        shift += 1
    return Rule(((places - 1) >> shift) + 1, 0, 1, shift, 0)


cdef Rule hashed_lines(int64_t fewest) noexcept nogil:
    """Spreads neighbouring cache lines over the buckets, which balances a skewed index."""
    cdef int bits = 1
    while 1 << bits < min(fewest, MOST_BUCKETS):
        bits += 1
    return Rule(1 << bits, 0, 0x9E3779B1U, LINE_BITS, 32 - bits)


cdef void find_buckets(
    Rule rule, const int64_t[::1] places, int32_t[::1] narrow, uint16_t[::1] keys
) noexcept nogil:
    """Narrow the places to 32 bits, and write each one's bucket."""
    cdef uint32_t bucket
    cdef int64_t k
    for k in range(keys.shape[0]):
        narrow[k] = places[k]
    for k in range(keys.shape[0]):
        bucket = ((<uint32_t> narrow[k] + rule.skew) >> rule.low) * rule.multiplier >> rule.high
        keys[k] = min(bucket | <uint32_t> (narrow[k] >> 31), rule.count)


cdef BucketFinder find_buckets_widely = widest(find_buckets)


cdef inline void spread_items(
    Item* target, Items given, int64_t width, int64_t step, const uint32_t[::1] slots
) noexcept nogil:
    cdef const Item* data = <const Item*> given.data
    cdef int64_t count = slots.shape[0], row_bytes = width * sizeof(Item), k = 0, j, column
    cdef int64_t group[GROUP]
    cdef const Item* row
    while given.offsets == NULL and k + GROUP <= count:
        for j in range((GROUP * row_bytes - 1) // CACHE_LINE + 1):
            prefetch_once(<const char*> (data + k * given.stride), STREAM_AHEAD + j * CACHE_LINE)
        for j in range(GROUP):
            group[j] = slots[k + j]
        for j in range(GROUP):
            for column in range(width):
                target[group[j] * width + column] = data[(k + j) * given.stride + column * step]
        k += GROUP
    for j in range(k, count):
        row = data + (j if given.offsets == NULL else given.offsets[j]) * given.stride
        for column in range(width):
            target[slots[j] * width + column] = row[column * step]


cdef inline void spread_as(
    Item* target, Items given, int64_t width, int64_t step, const uint32_t[::1] slots
) noexcept nogil:
    if width == 1:  # the same call, compiled for the usual widths
        spread_items(target, given, 1, 0, slots)
    elif width == 3:
        spread_items(target, given, 3, step, slots)
    else:
        spread_items(target, given, width, step, slots)


cdef void spread(
    void* target, Items given, int64_t width, int64_t step, const uint32_t[::1] slots
) noexcept nogil:
    """Copy rows to their slots."""
    cdef int64_t size = item_size(given.dtype)
    if size == 1:
        spread_as(<Bytes1*> target, given, width, step, slots)
    elif size == 2:
        spread_as(<Bytes2*> target, given, width, step, slots)
    elif size == 4:
        spread_as(<Bytes4*> target, given, width, step, slots)
    elif size == 8:
        spread_as(<Bytes8*> target, given, width, step, slots)
    else:
        spread_as(<Bytes16*> target, given, width, step, slots)


cdef inline void collect_as(
    Item* target, const Item* data, int64_t stride, int64_t width, int64_t step,
    const uint16_t* origins, int64_t count,
) noexcept nogil:
    cdef Item group[GROUP]
    cdef int64_t k = 0, j, column
    while width == stride == 1 and sizeof(Item) >= 4 and k + GROUP <= count:
        prefetch_far(<const char*> data, PLANNED_CHUNK + k, sizeof(Item))
        for j in range(GROUP):
            group[j] = data[origins[k + j]]
        for j in range(GROUP * <int> sizeof(Item) // 16):
            stream_out(<char*> (target + k) + 16 * j, <char*> &group[0] + 16 * j)
        k += GROUP
    finish_streaming()
    for j in range(k, count):
        prefetch_far(<const char*> data, PLANNED_CHUNK + j, stride * sizeof(Item))
        for column in range(width):
            target[j * width + column] = data[origins[j] * stride + column * step]


cdef void collect(
    void* target, const Operand* given, int64_t offset, int64_t width, int64_t step,
    const uint16_t* origins, int64_t count,
) noexcept nogil:
    """The inverse of `spread`: slot k gets row origins[k], counted from `offset` elements in."""
    cdef int64_t size = item_size(given.dtype), stride = given.strides[0]
    cdef const char* data = given.data + offset * size
    if size == 1:
        collect_as(<Bytes1*> target, <Bytes1*> data, stride, width, step, origins, count)
    elif size == 2:
        collect_as(<Bytes2*> target, <Bytes2*> data, stride, width, step, origins, count)
    elif size == 4:
        collect_as(<Bytes4*> target, <Bytes4*> data, stride, width, step, origins, count)
    elif size == 8:
        collect_as(<Bytes8*> target, <Bytes8*> data, stride, width, step, origins, count)
    else:
        collect_as(<Bytes16*> target, <Bytes16*> data, stride, width, step, origins, count)


cdef inline void stream_lines(void* target, const void* source, int64_t size) noexcept nogil:
    """Copy whole cache lines past the caches."""
    cdef int64_t k
    for k in range(divide_up(size, CACHE_LINE) * (CACHE_LINE // 16)):
        stream_out(<char*> target + 16 * k, <char*> source + 16 * k)


cdef int64_t array_bytes(int64_t rows, int64_t length, dtype) except -1:
    """A row has whole cache lines, and one more so that equal rows do not share cache sets."""
    return rows * (divide_up(length * np.dtype(dtype).itemsize, CACHE_LINE) + 1) * CACHE_LINE


cdef inline int64_t lines_of(const Fold* fold) noexcept nogil:
    """How many cache lines one slice's table has, counting only the first of a longer row."""
    return fold.places.limit * min(place_bytes(fold), CACHE_LINE) // CACHE_LINE


cdef inline void prefetch_start(const void* data, int64_t size) noexcept nogil:
    if size > 0:
        prefetch_row(<const char*> data, 0, 0, min(size, SEGMENT_AHEAD) + 1)


@cython.final
cdef class Sorter:
    """One worker's memory for sorting a chunk."""

    cdef int32_t[::1] unsorted  # each update's place
    cdef uint16_t[::1] keys     # and its bucket
    cdef uint32_t[::1] cursors  # each bucket's next slot
    # The sorted chunk, as a row of the arrays in Buckets.
    cdef uint8_t[::1] values, weights
    cdef int32_t[::1] places
    cdef uint16_t[::1] origins


@cython.final
cdef class BucketLayout:
    """A Plan's labels, with each chunk already sorted. A scatter then only reorders its values."""

    cdef Rule rule
    cdef const int32_t* labels
    cdef int32_t[:, ::1] places
    cdef uint16_t[:, ::1] origins, starts

    @property
    def address(self):
        return <size_t> <PyObject*> self

    @property
    def nbytes(self):
        return self.places.nbytes + self.origins.nbytes + self.starts.nbytes

    cdef void sort(self, Part chunk, Workspace space) noexcept nogil:
        cdef int64_t[::1] cursors = space.places[:self.rule.count + 1], slots = space.positions
        cdef int32_t* places = &self.places[chunk.number, 0]
        cdef uint16_t* origins = &self.origins[chunk.number, 0]
        cdef uint32_t[::1] keys
        cdef int64_t block, first, k
        for k in range(cursors.shape[0]):
            cursors[k] = 0
        for block in range(divide_up(chunk.last - chunk.first, BLOCK)):
            first = chunk.first + block * BLOCK
            keys = space.keys[:min(chunk.last - first, BLOCK)]
            self.read_keys(first, keys)
            count_keys(keys, cursors)
        prefix_sum(cursors, 0)
        for k in range(cursors.shape[0]):
            self.starts[chunk.number, k] = cursors[k]
        for block in range(divide_up(chunk.last - chunk.first, BLOCK)):
            first = chunk.first + block * BLOCK
            keys = space.keys[:min(chunk.last - first, BLOCK)]
            self.read_keys(first, keys)
            assign_slots(keys, cursors, slots)
            for k in range(keys.shape[0]):
                places[slots[k]], origins[slots[k]] = self.labels[first + k], block * BLOCK + k

    cdef void read_keys(self, int64_t first, uint32_t[::1] keys) noexcept nogil:
        cdef const int32_t* labels = self.labels + first
        cdef Rule rule = self.rule
        cdef int64_t k
        for k in range(keys.shape[0]):
            keys[k] = min(<uint32_t> labels[k] >> rule.low, rule.count)


cdef object bucket_layout(const View* labels, int64_t bins):
    """`Backend.arrange`."""
    cdef int64_t updates = labels.shape[0], chunks = divide_up(updates, PLANNED_CHUNK)
    # With fewer updates, most of the table's cache lines would be swept in for nothing.
    if labels.dtype != INT32 or not (
        FEWEST_PLANNED_BINS <= bins <= min(MOST_BUCKETS << 16, 4 * updates)
    ):
        return None
    cdef BucketLayout layout = BucketLayout.__new__(BucketLayout)
    cdef Workers workers = workers_for(updates)
    layout.rule, layout.labels = ranges_for(bins, sizeof(double), 1), <const int32_t*> labels.data
    layout.places = np.empty((chunks, PLANNED_CHUNK), np.int32)
    layout.origins = np.empty((chunks, PLANNED_CHUNK), np.uint16)
    layout.starts = np.empty((chunks, layout.rule.count + 1), np.uint16)
    with nogil:
        workers.chunks(<Task> BucketLayout.sort, layout, updates, PLANNED_CHUNK)
    return layout


@cython.final
cdef class Buckets(Divider):
    cdef Rule rule
    cdef int64_t chunk_length        # updates in a chunk
    cdef int64_t most_chunks         # in a round
    cdef int64_t task_length         # updates that one task sorts: a chunk, or a crowd's stretch
    cdef bint is_hashed              # the rule is `hashed_lines`
    cdef bint preloads               # a bucket's cells are all brought into the cache first
    cdef bint moves_operands         # values and weights are sorted too, not found by their origins
    cdef int64_t value_bytes, weight_bytes, origin_bytes  # in each slot
    cdef int64_t crowd_bytes         # of one stretch's table
    # A row for each sorted chunk. An origin says which update of the chunk a slot holds, and a
    # start where a bucket's segment begins. With a layout, the last three are its own.
    cdef uint8_t[:, ::1] values, weights
    cdef int32_t[:, ::1] places
    cdef uint16_t[:, ::1] origins, starts
    cdef BucketLayout layout
    cdef list sorters
    cdef PyObject** sorter_of        # by worker
    cdef Crowd crowd
    # The current round.
    cdef int64_t first, last, chunks
    cdef int64_t first_row           # of its chunks in a layout's arrays; otherwise 0
    cdef Slice piece

    cdef int64_t set_up(self, int64_t updates, Workers workers) except -1:
        cdef const Fold* fold = &self.fold
        cdef int64_t threads = workers.count, fewest = PARTS_PER_WORKER * threads
        self.choose_payload()
        if self.method.laid_out and self.moves_operands:
            self.layout = <BucketLayout> fold.access.grouping.layout
        self.size_rounds(updates, threads)
        # Ranges would leave a few threads to do the work, unless the updates are scattered.
        self.is_hashed = self.layout is None and not self.method.scattered
        if self.is_hashed:
            self.rule = hashed_lines(fewest)
        elif self.layout is None:
            self.rule = ranges_for(fold.places.limit, place_bytes(fold), fewest)
        else:
            self.rule = self.layout.rule
        # That pays if the cells are dense, fit the cache, and get an update for each line.
        self.preloads = (
            self.moves_operands and not self.is_hashed
            and self.most_chunks * self.chunk_length >= lines_of(fold)
            and place_bytes(fold) << self.rule.low <= 2 * BUCKET_BYTES
            and fold.places.stride == (fold.slices.tile if fold.places.is_index else 1)
            and (fold.slices.tile == 1 or fold.slices.table_step == 1)
        )
        if self.method.crowd_count:
            self.crowd = Crowd.__new__(Crowd)
            self.crowd_bytes = self.crowd.set_up(fold, &self.method)
        self.sorters = [Sorter.__new__(Sorter) for _ in range(threads)]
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
            self.origin_bytes = sizeof(uint16_t)

    cdef void size_rounds(self, int64_t updates, int64_t threads) noexcept:
        """Choose the lengths of a chunk and a task, and cut the updates into equal rounds."""
        cdef int64_t slot_bytes = self.value_bytes + self.weight_bytes, budget = 2 * ROUND_BYTES
        cdef int64_t fewest = PARTS_PER_WORKER * threads
        self.chunk_length = PLANNED_CHUNK
        if self.layout is None:
            slot_bytes += sizeof(int32_t) + self.origin_bytes
            self.chunk_length, budget = self.method.stretch, ROUND_BYTES
            while self.chunk_length > SMALLEST_CHUNK and (
                self.chunk_length * slot_bytes > CHUNK_BYTES
                or 2 * threads * self.chunk_length > updates
            ):
                self.chunk_length //= 2
        self.task_length = self.method.stretch if self.method.crowd_count else self.chunk_length
        cdef int64_t tasks = divide_up(updates, self.task_length)
        cdef int64_t most = max(ENOUGH_PER_LINE * lines_of(&self.fold) // self.task_length, fewest)
        most = max(1, min(most, budget // (self.task_length * max(slot_bytes, 1))))
        if self.layout is None and self.value_bytes and tasks > fewest:
            # The scratch stays smaller than the values.
            most = min(most, divide_up(tasks, 2 if self.value_bytes > 4 else 3))
        tasks = divide_up(tasks, divide_up(tasks, most))
        self.most_chunks = tasks * self.task_length // self.chunk_length

    cdef dict scratch_arrays(self):
        """The rows, length and dtype of each array in the scratch, by name."""
        cdef int64_t chunks = self.most_chunks, threads = len(self.sorters)
        cdef int64_t slots = self.chunk_length if self.layout is None else 0  # that need sorting
        cdef int64_t origins = slots if self.origin_bytes else 0
        cdef int64_t stretches = chunks * self.chunk_length // self.task_length
        return {
            "values": (chunks, self.chunk_length * self.value_bytes, np.uint8),
            "weights": (chunks, self.chunk_length * self.weight_bytes, np.uint8),
            "places": (chunks, slots, np.int32),
            "origins": (chunks, origins, np.uint16),
            "starts": (chunks, self.rule.count + 1, np.uint16),
            "crowd tables": (stretches, self.crowd_bytes, np.uint8),
            "sorter values": (threads, slots * self.value_bytes, np.uint8),
            "sorter weights": (threads, slots * self.weight_bytes, np.uint8),
            "sorter places": (threads, slots, np.int32),
            "sorter origins": (threads, origins, np.uint16),
            "unsorted places": (threads, slots, np.int32),
            "keys": (threads, slots, np.uint16),
            "cursors": (threads, self.rule.count + 1, np.uint32),
        }

    cdef int take_scratch(self, memory) except -1:
        cdef Sorter sorter
        arrays = {}
        for name, (rows, length, dtype) in self.scratch_arrays().items():
            size = array_bytes(rows, length, dtype)
            arrays[name], memory = memory[:size].view(dtype).reshape(rows, -1), memory[size:]
        self.values, self.weights = arrays["values"], arrays["weights"]
        if self.layout is None:
            self.places, self.origins = arrays["places"], arrays["origins"]
            self.starts = arrays["starts"]
        else:
            self.places, self.origins = self.layout.places, self.layout.origins
            self.starts = self.layout.starts
        if self.crowd is not None:
            self.crowd.tables = arrays["crowd tables"]
        for k, sorter in enumerate(self.sorters):
            sorter.values, sorter.weights = arrays["sorter values"][k], arrays["sorter weights"][k]
            sorter.places, sorter.origins = arrays["sorter places"][k], arrays["sorter origins"][k]
            sorter.unsorted = arrays["unsorted places"][k]
            sorter.keys, sorter.cursors = arrays["keys"][k], arrays["cursors"][k]
        return 0

    cdef void apply(self, Portion portion, Workers workers) noexcept nogil:
        cdef int64_t number
        self.portion = portion
        if self.is_hashed:  # so that no cache line belongs to two buckets
            self.rule.skew = <size_t> portion.cells[0] // state_size(self.fold.work, 0)
            self.rule.skew = (self.rule.skew + self.fold.places.origin) % (1 << LINE_BITS)
        for number in range(portion.first_slice, portion.last_slice):
            self.piece = slice_at(self.fold.access, &self.fold.slices, number)
            self.last = portion.first
            while self.last < portion.last:
                self.first = self.last
                self.last = min(self.first + self.most_chunks * self.chunk_length, portion.last)
                self.chunks = divide_up(self.last - self.first, self.chunk_length)
                if self.layout is None:
                    workers.chunks(
                        <Task> Buckets.sort, self, self.last - self.first, self.task_length
                    )
                else:
                    self.first_row = self.first // self.chunk_length
                    workers.each(<Task> Buckets.reorder, self, self.chunks)
                workers.each(<Task> Buckets.apply_bucket, self, self.rule.count + 1)

    cdef inline int64_t start_of(self, int64_t chunk) noexcept nogil:
        """The number of the first update in a chunk of the current round."""
        return self.first + chunk * self.chunk_length

    cdef void reorder(self, Part part, Workspace space) noexcept nogil:
        """`sort`, where a Plan knows the order."""
        cdef const Access* access = self.fold.access
        cdef int64_t row = self.first_row + part.number, first = row * self.chunk_length
        cdef int64_t kept = self.starts[row, self.rule.count]
        if self.value_bytes:
            collect(
                &self.values[part.number, 0], &access.stream,
                self.piece.stream_offset + first * access.stream.strides[0], self.piece.width,
                self.fold.slices.stream_step, &self.origins[row, 0], kept,
            )
        if self.weight_bytes:
            collect(
                &self.weights[part.number, 0], &access.weights, first * access.weights.strides[0],
                1, 0, &self.origins[row, 0], kept,
            )

    cdef void sort(self, Part part, Workspace space) noexcept nogil:
        """The updates of crowded cells go to their stretch's table instead."""
        cdef int64_t length = self.chunk_length, chunk
        if self.crowd is not None:
            self.crowd.clear(part.number)
        for chunk in range(part.first // length, divide_up(part.last, length)):
            self.count_chunk(chunk, part.number, <Sorter> self.sorter_of[space.worker], space)
            self.spread_chunk(chunk, <Sorter> self.sorter_of[space.worker], space)

    cdef void count_chunk(
        self, int64_t chunk, int64_t stretch, Sorter sorter, Workspace space
    ) noexcept nogil:
        """Note each update's place and bucket, and find where each bucket's segment starts."""
        cdef const Access* access = self.fold.access
        cdef uint32_t[::1] cursors = sorter.cursors[:self.rule.count + 1]
        cdef uint16_t[::1] keys
        cdef int64_t first = self.start_of(chunk), done = 0, k
        cdef int64_t last = min(first + self.chunk_length, self.last)
        cdef Span span
        for k in range(cursors.shape[0]):
            cursors[k] = 0
        while first + done < last:
            span = next_span(access, first + done, last)
            if resolve_places(access, &self.fold.places, span, space) == SOME_INVALID:
                self.failed = True
            if self.crowd is not None:
                self.crowd.divert(stretch, span, &self.piece, space)
            keys = sorter.keys[done : done + span.count]
            find_buckets_widely(self.rule, space.places, sorter.unsorted[done:], keys)
            count_keys(keys, cursors)
            done += span.count
        prefix_sum(cursors, 0)
        for k in range(cursors.shape[0]):
            self.starts[chunk, k] = cursors[k]

    cdef void spread_chunk(self, int64_t chunk, Sorter sorter, Workspace space) noexcept nogil:
        """Sort in the worker's own memory, and then stream the result out past the caches.

        Writing straight over lines that another core had read made this three times as slow.
        """
        cdef const Access* access = self.fold.access
        cdef int64_t first = self.start_of(chunk), done = 0, k
        cdef int64_t last = min(first + self.chunk_length, self.last)
        cdef uint16_t[::1] origins = sorter.origins
        cdef uint32_t[::1] slots
        cdef Items places
        cdef Block block
        cdef Span span
        while first + done < last:
            span = next_span(access, first + done, last)
            slots = space.keys[:span.count]
            assign_slots(sorter.keys[done : done + span.count], sorter.cursors, slots)
            places = Items(<char*> &sorter.unsorted[done], INT32, 1, NULL)
            spread(&sorter.places[0], places, 1, 0, slots)
            if self.value_bytes or self.weight_bytes:
                describe_block(&block, access, span, space)
            if self.value_bytes:
                block.stream.data += self.piece.stream_offset * item_size(block.stream.dtype)
                spread(
                    &sorter.values[0], block.stream, self.piece.width, self.fold.slices.stream_step,
                    slots,
                )
            if self.weight_bytes:
                spread(&sorter.weights[0], block.weights, 1, 0, slots)
            for k in range(span.count if self.origin_bytes else 0):
                origins[slots[k]] = done + k
            done += span.count
        cdef int64_t kept = self.starts[chunk, self.rule.count]
        stream_lines(&self.values[chunk, 0], &sorter.values[0], kept * self.value_bytes)
        stream_lines(&self.weights[chunk, 0], &sorter.weights[0], kept * self.weight_bytes)
        stream_lines(&self.places[chunk, 0], &sorter.places[0], kept * sizeof(int32_t))
        stream_lines(&self.origins[chunk, 0], &origins[0], kept * self.origin_bytes)
        finish_streaming()

    cdef void apply_bucket(self, Part bucket, Workspace space) noexcept nogil:
        """The task after the last bucket merges the crowded cells' tables."""
        cdef int64_t stretch
        if bucket.number < self.rule.count and self.moves_operands:
            self.apply_moved(bucket.number, space)
        elif bucket.number < self.rule.count:
            self.apply_fetched(bucket.number, space)
        elif self.crowd is not None:
            for stretch in range(divide_up(self.last - self.first, self.task_length)):
                self.crowd.merge(stretch, self.portion.cells, &self.piece)

    cdef void preload(self, int64_t bucket) noexcept nogil:
        cdef const Fold* fold = &self.fold
        cdef int64_t first = bucket << self.rule.low, size
        cdef int64_t count = min(<int64_t> 1 << self.rule.low, fold.places.limit - first)
        cdef int64_t start = fold.places.origin + self.piece.table_offset
        cdef int r
        for r in range(fold.work.reduction_count):
            size = state_size(fold.work, r)
            load_lines(
                self.portion.cells[r] + (start + first * fold.places.stride) * size,
                count * fold.places.stride * size,
            )

    cdef void apply_moved(self, int64_t bucket, Workspace space) noexcept nogil:
        """Apply each of the bucket's segments where it lies."""
        cdef const Access* access = self.fold.access
        cdef int64_t[::1] picks = space.picks
        cdef int64_t row_bytes = self.piece.width * item_size(access.stream.dtype)
        cdef int64_t chunk, row, slot, last, k
        cdef Block block
        block.span = Span(0, 0, NULL)
        block.places = NULL
        if self.origin_bytes:
            block.span.picks = &picks[0]
        block.place_size, block.readable = sizeof(int32_t), 0
        block.stream = Items(access.stream.data, access.stream.dtype, 0, NULL)
        block.weights = Items(NULL, access.weights.dtype if self.weight_bytes else 0, 1, NULL)
        cdef Updates updates = updates_of(&self.fold, &block, &self.piece, space)
        if self.value_bytes:
            updates.values.stride, updates.values.step = self.piece.width, 1
        if self.preloads:
            self.preload(bucket)
        for chunk in range(self.chunks):
            row = self.first_row + chunk
            slot, last = self.starts[row, bucket], self.starts[row, bucket + 1]
            self.look_ahead(chunk, bucket, &updates)
            while slot < last:
                updates.count = min(last - slot, BLOCK)
                updates.readable = 0 if self.preloads else updates.count
                updates.places = <char*> &self.places[row, slot]
                if self.value_bytes:
                    updates.values.data = <char*> &self.values[chunk, slot * row_bytes]
                if self.weight_bytes:
                    updates.weights.data = <char*> &self.weights[chunk, slot * self.weight_bytes]
                for k in range(updates.count if self.origin_bytes else 0):
                    picks[k] = self.start_of(chunk) + self.origins[row, slot + k]
                fold_updates(&self.fold, &updates, self.portion.cells, space)
                slot += updates.count

    cdef inline void look_ahead(
        self, int64_t chunk, int64_t bucket, Updates* updates
    ) noexcept nogil:
        """Request the segment after the next. Segments are too short for the hardware to follow.

        A burst of requests would be partly dropped, so the loops make those that they can.
        """
        updates.places_ahead = updates.values_ahead = 0
        if chunk + 2 >= self.chunks:
            return
        cdef int64_t row = self.first_row + chunk, size = self.value_bytes
        cdef int64_t done = 0  # slots that the loops will request
        cdef int64_t now = self.starts[row, bucket], slot = self.starts[row + 2, bucket]
        cdef int64_t count = self.starts[row + 2, bucket + 1] - slot
        if self.fold.slices.tile <= 4 and not (self.fold.converts or self.fold.has_gaps):
            updates.places_ahead = 2 * self.places.strides[0] + (slot - now) * sizeof(int32_t)
            updates.values_ahead = 2 * self.values.strides[0] + (slot - now) * size
            done = min((self.starts[row, bucket + 1] - now) // GROUP * GROUP, count)
        prefetch_start(&self.values[chunk + 2, (slot + done) * size], (count - done) * size)
        prefetch_start(&self.places[row + 2, slot + done], (count - done) * sizeof(int32_t))
        size = self.weight_bytes
        prefetch_start(&self.weights[chunk + 2, slot * size], count * size)
        if self.origin_bytes:
            prefetch_start(&self.origins[row + 2, slot], count * self.origin_bytes)
        prefetch_at(<char*> &self.starts[row, bucket], 8, self.starts.strides[0])

    cdef void apply_fetched(self, int64_t bucket, Workspace space) noexcept nogil:
        """Collect the bucket's segments into whole blocks, whose operands stay where they are."""
        cdef int64_t[::1] places = space.places, picks = space.picks
        cdef int64_t count = 0, chunk, slot
        for chunk in range(self.chunks):
            for slot in range(self.starts[chunk, bucket], self.starts[chunk, bucket + 1]):
                places[count] = self.places[chunk, slot]
                picks[count] = self.start_of(chunk) + self.origins[chunk, slot]
                count += 1
                if count == BLOCK:
                    self.apply_picked(count, space)
                    count = 0
        if count:
            self.apply_picked(count, space)

    cdef void apply_picked(self, int64_t count, Workspace space) noexcept nogil:
        cdef Block block
        describe_block(&block, self.fold.access, Span(0, count, &space.picks[0]), space)
        cdef Updates updates = updates_of(&self.fold, &block, &self.piece, space)
        updates.readable, updates.places_ahead, updates.values_ahead = count, 0, 0
        fold_updates(&self.fold, &updates, self.portion.cells, space)


cdef Divider new_buckets():
    return Buckets.__new__(Buckets)
