"""Running totals by group: the compiled half of `accumulate`.

The values are (outer, updates, inner), and a strip is a few neighbouring columns of them. Where a
strip is cut along the updates, a first pass finds what each part adds, a prefix over the parts
gives each its starting states, and a second pass writes the results. TableScan spares the
parts at either end one of the passes.
"""

cimport cython
from libc.stdint cimport int64_t, uint8_t, uint64_t
from libc.string cimport memchr, memcpy, memset

from ctensor._core.abi cimport (
    BOOL, COMPLEX64, COMPLEX128, FLOAT16, FLOAT64, INT32, INT64, UINT8, UINT64, View, item_size,
)
from ctensor._core.storage cimport Strided
from ctensor._cpu.common.items cimport Bytes1, Bytes2, Bytes4, Bytes8, Bytes16, Item
from ctensor._cpu.common.lanes cimport Lanes
from ctensor._cpu.common.load cimport Items, convert_items
from ctensor._cpu.common.loop cimport BLOCK, LOOKAHEAD, prefetch_at, prefetch_row
from ctensor._cpu.common.segments cimport Piece, Segments
from ctensor._cpu.common.workers cimport (
    Part, Task, Workers, Workspace, divide_up, part_start, workers_for,
)
from ctensor._cpu.groups.indices cimport Indices

import numpy as np


cdef extern from "ctensor/host/running.h" namespace "ct" nogil:
    enum:
        EXACT, SEQUENTIAL

    cdef enum Output:
        STORED, STREAMED, DISCARDED

    cdef struct RunningBlock:
        int64_t rows
        int64_t width
        char* states
        uint64_t bins
        const char* labels
        int64_t label_stride
        bint narrow
        const char* values
        int64_t value_stride
        char* results
        int64_t result_stride
        const uint8_t* wanted
        bint skipna
        char* spare
        Output output

    cdef cppclass RunningLoops:
        int64_t state_size
        int order
        void clear(char* states, int64_t count)
        void follow(const char* earlier, char* later, int64_t count)
        bint advance(RunningBlock block)
        bint advance_pairs(RunningBlock block)
        void carry(char* states, char* pairs, int64_t count)

    RunningLoops running_loops(const char* op, int dtype)
    void finish_streaming()


cdef enum:
    WIDE_ROW = 12               # from here on, rows are copied one by one, and not through offsets
    STREAMED_RESULTS = 1 << 22  # so many stay in no cache, and should not evict the table

# These decide where sums of floats are cut, and so their rounding.
cdef enum:
    STRIP_COLUMNS = 512    # at most BLOCK; short pieces of rows are slow to fetch
    PART_VALUES = 1 << 16  # at least, in a lane or a piece
    MOST_LANES = 64        # over all the strips
    WANTED_LANES = 16      # worth tables so large that a lane has only two updates for each bin
    UPDATES_PER_BIN = 8    # in each lane beyond those

cdef enum Pass:
    FOLDS, WRITES, WRITES_PAIRED

# Some rows of a strip: `count` of them from `first`, or else those that `picks` numbers.
cdef struct Block:
    int64_t outer, column, width
    int64_t first, count
    const int64_t* picks


cdef inline Items row_in(const View* view, Block block, int64_t row) noexcept nogil:
    cdef int64_t update = block.first + row if block.picks == NULL else block.picks[row]
    cdef int64_t start = (
        block.outer * view.strides[0] + update * view.strides[1] + block.column * view.strides[2]
    )
    return Items(view.data + start * item_size(view.dtype), view.dtype, view.strides[2], NULL)


cdef inline bint is_even(const View* view, Block block) noexcept nogil:
    """Whether the block's elements, row by row, are evenly spaced."""
    return block.picks == NULL and (
        block.width == 1 or view.strides[1] == block.width * view.strides[2]
    )


cdef inline bint is_usable(const View* view, Block block, int dtype) noexcept nogil:
    """Whether the reducer's loop can take the block where it is."""
    return view.dtype == dtype and is_even(view, block) and (
        block.width == 1 or view.strides[2] == 1
    )


cdef Items items_in(const View* view, Block block, int64_t[::1] offsets) noexcept nogil:
    """The block's elements, row by row. `offsets` receives their places if those are uneven."""
    cdef int64_t down = view.strides[1], along = view.strides[2], start, row, k
    cdef int64_t origin = block.outer * view.strides[0] + block.first * down + block.column * along
    cdef const char* data = view.data + origin * item_size(view.dtype)
    if block.width == 1:
        return Items(data, view.dtype, down, block.picks)
    if is_even(view, block):
        return Items(data, view.dtype, along, NULL)
    for row in range(block.count):
        start = (row if block.picks == NULL else block.picks[row]) * down
        for k in range(block.width):
            offsets[row * block.width + k] = start + k * along
    return Items(data, view.dtype, 1, &offsets[0])


cdef inline bint goes_by_rows(const View* view, Block block) noexcept nogil:
    return block.width >= WIDE_ROW and not is_even(view, block)


cdef inline void request_rows(const View* view, Block block) noexcept nogil:
    cdef int64_t row
    if goes_by_rows(view, block) and view.strides[2] == 1:
        for row in range(block.count):
            prefetch_row(row_in(view, block, row).data, 0, 0, block.width * item_size(view.dtype))


cdef void load(
    const View* view, Block block, int dtype, char* buffer, Workspace space
) noexcept nogil:
    """Copy the block into a dense buffer, as `dtype`."""
    cdef int64_t row_bytes = block.width * item_size(dtype), row
    if goes_by_rows(view, block):
        request_rows(view, block)
        for row in range(block.count):
            convert_items(row_in(view, block, row), block.width, dtype, buffer + row * row_bytes, 1)
    else:
        convert_items(
            items_in(view, block, space.value_offsets), block.count * block.width, dtype, buffer, 1
        )


cdef inline void place_as(Item* out, const char* items, Items where, int64_t count) noexcept nogil:
    cdef int64_t k
    for k in range(count):
        prefetch_at(
            where.data, where.offsets[min(k + LOOKAHEAD, count - 1)], where.stride * sizeof(Item)
        )
        out[where.offsets[k] * where.stride] = (<const Item*> items)[k]


cdef void store(const View* view, Block block, Items results, Workspace space) noexcept nogil:
    """The reverse of `load`. It may overwrite `space.values`."""
    cdef int dtype = UINT8 if view.dtype == BOOL else view.dtype
    cdef int64_t size = item_size(dtype), count = block.count * block.width, row
    cdef Items target
    if goes_by_rows(view, block):
        for row in range(block.count):
            target = row_in(view, block, row)
            convert_items(results, block.width, dtype, <char*> target.data, target.stride)
            results.data += block.width * item_size(results.dtype)
        return
    target = items_in(view, block, space.value_offsets)
    if target.offsets == NULL:
        convert_items(results, count, dtype, <char*> target.data, target.stride)
        return
    if dtype != results.dtype:
        convert_items(results, count, dtype, <char*> &space.values[0], 1)
        results.data = <char*> &space.values[0]
    if size == 8:
        place_as(<Bytes8*> target.data, results.data, target, count)
    elif size == 4:
        place_as(<Bytes4*> target.data, results.data, target, count)
    elif size == 2:
        place_as(<Bytes2*> target.data, results.data, target, count)
    elif size == 1:
        place_as(<Bytes1*> target.data, results.data, target, count)
    else:
        place_as(<Bytes16*> target.data, results.data, target, count)


@cython.final
cdef class Scan:
    """The operands, and the step that both methods take on each block."""

    cdef View values, mask, out
    cdef bint has_mask, skipna, streams
    cdef int dtype  # of the reducer's values
    cdef RunningLoops loops
    cdef int64_t width, across, strips  # `across` strips lie side by side

    def __cinit__(
        self, Strided values not None, Strided mask, Strided out not None, op, bint skipna
    ):
        cdef int dtype = out.layout.dtype
        cdef int64_t inner = values.layout.shape[2]
        self.values, self.out, self.has_mask = values.layout, out.layout, mask is not None
        if self.has_mask:
            self.mask = mask.layout
        self.skipna = skipna and dtype >= FLOAT16
        self.dtype = INT64 if dtype <= INT64 else UINT64 if dtype <= UINT64 else FLOAT64
        if dtype >= COMPLEX64:
            self.dtype = COMPLEX128
        self.loops = running_loops(op.encode(), self.dtype)
        self.width = divide_up(inner, divide_up(inner, STRIP_COLUMNS))
        self.across = divide_up(inner, self.width)
        self.strips = values.layout.shape[0] * self.across

    cdef Block strip(self, int64_t number) noexcept nogil:
        cdef int64_t column = number % self.across * self.width
        cdef int64_t width = min(self.width, self.values.shape[2] - column)
        return Block(number // self.across, column, width, 0, 0, NULL)

    cdef bint advance(
        self, Block block, Pass does, char* states, int64_t bins, Items labels, Workspace space
    ) noexcept nogil:
        """Update a row of `states` for each row of the block. True if a label is out of bounds."""
        cdef RunningBlock step = RunningBlock(
            block.count, block.width, states, bins, labels.data, labels.stride,
            labels.dtype == INT32, <char*> &space.values[0], 1, <char*> &space.weights[0], 1, NULL,
            self.skipna, <char*> &space.values[0], DISCARDED if does == FOLDS else STORED,
        )
        cdef Items items
        if is_usable(&self.values, block, self.dtype):
            items = items_in(&self.values, block, space.value_offsets)
            step.values, step.value_stride = items.data, items.stride
        else:
            load(&self.values, block, self.dtype, <char*> &space.values[0], space)
        if self.has_mask:
            load(&self.mask, block, UINT8, <char*> &space.wanted[0], space)
            if memchr(&space.wanted[0], 0, block.count * block.width):
                step.wanted = &space.wanted[0]
        cdef bint is_buffered = does != FOLDS and not is_usable(&self.out, block, self.dtype)
        if is_buffered:
            request_rows(&self.out, block)
        elif does != FOLDS:
            items = items_in(&self.out, block, space.value_offsets)
            step.results, step.result_stride = <char*> items.data, items.stride
            step.output = STREAMED if self.streams else STORED
        cdef bint dropped = (
            self.loops.advance_pairs(step) if does == WRITES_PAIRED else self.loops.advance(step)
        )
        if is_buffered:
            store(&self.out, block, Items(step.results, self.dtype, 1, NULL), space)
        return dropped


@cython.final
cdef class TableScan(Lanes):
    """Keeps tables of all the bins.

    One task writes the results of a strip's first lanes, one after another, while others fold the
    middle lanes. These are written in the second pass, beside a chain of the last lanes. How long
    the chains are changes no bit. Each of a strip's tasks has a table; without middle lanes, each
    worker has. Tables of pairs for the workers come last.
    """

    cdef Scan scan
    cdef View labels
    cdef int64_t bins, cells, tables
    cdef int64_t lanes, chained, tasks  # in each strip
    cdef bint dropped

    cdef int64_t table_bytes(self, int64_t lane) noexcept nogil:
        return self.cells * self.scan.loops.state_size * (1 if lane < self.tables else 2)

    cdef void first_pass(self, Part part, Workspace space) noexcept nogil:
        cdef int64_t task, strip, step
        cdef char* states
        for task in range(part.first, part.last):
            strip, step = task // self.tasks, task % self.tasks
            states = <char*> self.table(task if self.tasks > 1 else space.worker)
            self.scan.loops.clear(states, self.cells)
            if step:
                self.run_lane(strip, self.chained + step - 1, FOLDS, states, space)
            else:
                self.run_chain(strip, 0, states, space)

    cdef void merge(self, int64_t lane, Part cells) noexcept nogil:
        cdef int64_t offset = cells.first * self.scan.loops.state_size
        if lane < self.tables and lane % self.tasks:
            self.scan.loops.follow(
                <char*> self.table(lane - 1) + offset, <char*> self.table(lane) + offset,
                cells.last - cells.first,
            )

    cdef void second_pass(self, Part task, Workspace space) noexcept nogil:
        cdef int64_t strip = task.first // self.tasks, step = task.first % self.tasks
        cdef char* states = <char*> self.table(task.first - 1 + (0 if step else self.tasks))
        if step:
            self.run_lane(strip, self.chained + step - 1, WRITES, states, space)
        else:
            self.run_chain(strip, self.lanes - self.chained, states, space)

    cdef void run_chain(
        self, int64_t strip, int64_t first, char* states, Workspace space
    ) noexcept nogil:
        cdef int64_t lane
        cdef char* pairs
        for lane in range(first, first + self.chained):
            if 0 < lane < self.lanes - 1:
                pairs = <char*> self.table(self.tables + space.worker)
                if lane == max(first, 1):
                    self.scan.loops.clear(pairs, 2 * self.cells)
                    self.scan.loops.carry(states, pairs, self.cells)
                self.run_lane(strip, lane, WRITES_PAIRED, pairs, space)
                self.scan.loops.carry(states, pairs, self.cells)
            else:
                self.run_lane(strip, lane, WRITES, states, space)

    cdef void run_lane(
        self, int64_t strip, int64_t lane, Pass does, char* states, Workspace space
    ) noexcept nogil:
        cdef Block block = self.scan.strip(strip)
        cdef int64_t updates = self.scan.values.shape[1]
        cdef int64_t last = part_start(updates, self.lanes, lane + 1)
        cdef int64_t stride = self.labels.strides[0], size = item_size(self.labels.dtype)
        cdef Items labels
        block.first = part_start(updates, self.lanes, lane)
        while block.first < last:
            block.count = min(BLOCK // block.width, last - block.first)
            labels = Items(
                self.labels.data + block.first * stride * size, self.labels.dtype, stride, NULL
            )
            if self.scan.advance(block, does, states, self.bins, labels, space):
                if not self.dropped:  # write it only once, since every worker reads that line
                    self.dropped = True
            block.first += block.count
        finish_streaming()


cdef int64_t count_lanes(Scan scan, int64_t bins) noexcept:
    cdef int64_t updates = scan.values.shape[1], per_bin = updates // (bins + 1), lanes = 1
    cdef int64_t most = min(
        MOST_LANES // scan.strips, updates * scan.width // PART_VALUES,
        max(per_bin // UPDATES_PER_BIN, min(per_bin // 2, WANTED_LANES)),
    )
    while 2 * lanes <= most:
        lanes *= 2
    return lanes


def scan_by_table(
    values, mask, out, op, skipna, Strided labels not None, int64_t bins, bint splits
):
    """Returns whether some label, int32 or int64, was outside the bins.

    `values`, `mask` and `out` are private, not empty, and have one shape. `op` is sum, prod, min,
    max or last. Unless it `splits` the updates, the bits are those of a plain loop.
    """
    cdef Scan scan = Scan(values, mask, out, op, skipna)
    cdef Workers workers = workers_for(2 * scan.strips * scan.values.shape[1] * scan.width)
    cdef TableScan kernel = TableScan()
    kernel.scan, kernel.labels, kernel.bins = scan, labels.layout, bins
    kernel.cells = (bins + 1) * scan.width
    scan.streams = scan.strips * scan.values.shape[1] >= STREAMED_RESULTS
    cdef int64_t lanes = count_lanes(scan, bins) if splits and scan.loops.order != SEQUENTIAL else 1
    cdef int64_t threads = divide_up(workers.count, scan.strips)  # for each strip
    if scan.loops.order == EXACT:  # chains of one lane, which need no pairs
        lanes = min(lanes, threads + 1)
    kernel.lanes, kernel.chained, kernel.tasks = lanes, lanes, 1
    if lanes > 2 and threads > 1:
        kernel.chained = max((lanes + 1) // (threads + 1), 1)
        kernel.tasks += lanes - 2 * kernel.chained
    cdef int64_t tasks = scan.strips * kernel.tasks
    workers.count = min(workers.count, tasks)
    kernel.tables = tasks if kernel.tasks > 1 else workers.count
    kernel.allocate(kernel.tables + (workers.count if lanes > 2 and kernel.chained > 1 else 0))
    with nogil:
        workers.split(<Task> TableScan.first_pass, kernel, tasks, min(tasks, 64 * workers.count))
        if kernel.tasks > 1:
            kernel.merge_all(workers, kernel.cells)
            workers.each(<Task> TableScan.second_pass, kernel, tasks)
    kernel.release()
    return kernel.dropped


@cython.final
cdef class SortedScan(Segments):
    """Follows a Plan's order, and keeps states only for the bins of one block."""

    cdef Scan scan
    cdef Indices order
    cdef Pass does
    cdef uint8_t[:, :, ::1] carries  # (strips, pieces, bytes): the states of a bin that goes on

    cdef void visit(self, int64_t strip, Piece piece, Workspace space) noexcept nogil:
        cdef char* states = <char*> &space.stage[0]
        cdef int64_t size = self.carries.shape[2]
        if self.does == FOLDS and not piece.ends_inside:
            return
        self.scan.loops.clear(states, self.scan.width)
        if self.does == FOLDS:
            piece.first_group = piece.last_group - 1
            piece.first = max(piece.first, self.offsets[piece.first_group])
        elif piece.starts_inside:
            memcpy(states, &self.carries[strip, piece.number - 1, 0], size)
        self.run_piece(self.scan.strip(strip), piece, states, space)
        if self.does == FOLDS:
            memcpy(&self.carries[strip, piece.number, 0], states, size)

    cdef void run_piece(
        self, Block block, Piece piece, char* states, Workspace space
    ) noexcept nogil:
        """The first row of `states` is that of the bin under way, on entry and on return."""
        cdef const int64_t* boundary = self.offsets + piece.first_group + 1
        cdef int64_t[::1] labels = space.places
        cdef int64_t row_bytes = block.width * self.scan.loops.state_size, first = piece.first
        cdef Items places = Items(<char*> &labels[0], INT64, 1, NULL)
        cdef int64_t label, k
        while first < piece.last:
            block.count, label = min(BLOCK // block.width, piece.last - first), 0
            memset(&labels[0], 0, block.count * sizeof(int64_t))
            while boundary[0] < first + block.count:
                labels[boundary[0] - first] = 1
                boundary += 1
            for k in range(block.count):
                label += labels[k]
                labels[k] = label
            self.scan.loops.clear(states + row_bytes, label * block.width)
            if self.order.size:
                self.order.read(first, space.picks[:block.count])
                block.picks = &space.picks[0]
            else:
                block.first = first
            self.scan.advance(block, self.does, states, label + 1, places, space)
            if label:
                memcpy(states, states + label * row_bytes, row_bytes)
            first += block.count

    cdef void join_carries(self) noexcept nogil:
        """Make each carry include those of the earlier pieces of its bin."""
        cdef int64_t number, strip
        cdef Piece piece
        for number in range(1, self.pieces):
            piece = self.piece(number)
            if piece.starts_inside and piece.last < self.offsets[piece.first_group + 1]:
                for strip in range(self.scan.strips):
                    self.scan.loops.follow(
                        <char*> &self.carries[strip, number - 1, 0],
                        <char*> &self.carries[strip, number, 0], self.scan.width,
                    )


def scan_in_order(
    values, mask, out, op, skipna, const int64_t[::1] offsets not None, order, bint splits
):
    """As `scan_by_table`, through a Plan's sort. Dropped updates are not written."""
    cdef SortedScan kernel = SortedScan()
    cdef Scan scan = Scan(values, mask, out, op, skipna)
    cdef int64_t bins = offsets.shape[0] - 1
    cdef Workers workers = workers_for(4 * scan.strips * offsets[bins] * scan.width)
    splits = scan.loops.order == EXACT or (splits and scan.loops.order != SEQUENTIAL)
    kernel.scan, kernel.order, kernel.does = scan, Indices(order), FOLDS
    kernel.cut(&offsets[0], bins, PART_VALUES // scan.width, splits)
    kernel.carries = np.empty(
        (scan.strips, kernel.pieces if splits else 0, scan.width * scan.loops.state_size), np.uint8
    )
    with nogil:
        if splits and kernel.pieces > 1:
            kernel.visit_all(workers, scan.strips)
            kernel.join_carries()
        kernel.does = WRITES
        kernel.visit_all(workers, scan.strips)
