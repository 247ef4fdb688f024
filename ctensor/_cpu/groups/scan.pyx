"""Running totals by group: the compiled half of `accumulate`.

The values are (outer, updates, inner). A strip is a few neighbouring columns of them, and it is cut
along the updates into lanes. A first pass finds what each lane adds, a prefix over the lanes gives
each its starting states, and a second pass writes the results. With few bins a lane keeps a table
of them all; with many, it follows a Plan's order and keeps only the bins under way.
"""

from libc.stdint cimport INT64_MAX, int32_t, int64_t, uint8_t, uint64_t
from libc.string cimport memcpy, memset
from libcpp.algorithm cimport upper_bound

from ctensor._core.abi cimport (
    BOOL, COMPLEX64, COMPLEX128, FLOAT16, FLOAT64, INT32, INT64, UINT8, UINT64, View, item_size,
)
from ctensor._core.storage cimport Strided
from ctensor._core.threads cimport part_start
from ctensor._cpu.common.load cimport Items, convert_items
from ctensor._cpu.common.loop cimport BLOCK, LOOKAHEAD, Complex128, prefetch_at
from ctensor._cpu.common.scratch cimport Scratch, borrow_scratch, return_scratch, workspace
from ctensor._cpu.groups.parts cimport Cut, Part, cut_up, sweep
from ctensor._cpu.groups.running cimport (
    CLEAR, FOLLOW, LEAST, PRODUCT, RUSH, SCAN, SUM, Action, Step, Stream, perform,
)
from ctensor._cpu.groups.words cimport peek, set_bits
from ctensor._cpu.common.items cimport Bytes1, Bytes2, Bytes4, Bytes8, Bytes16, Item
from ctensor._cpu.common.views cimport vector

import numpy as np


cdef extern from "ctensor/host/streaming.h" namespace "ct" nogil:
    void stream_out(void* target, const void* bytes)
    void finish_streaming()


# This affects only speed: so many results stay in no cache, and should not evict the table.
cdef enum:
    STREAMED_RESULTS = 1 << 22

# These decide where sums of floats are cut, and so their rounding.
cdef enum:
    STRIP_COLUMNS = 64
    MOST_LANES = 64        # over all the strips
    LANE_VALUES = 1 << 16  # at least, in a lane
    WANTED_LANES = 16      # worth tables so large that a lane has only two updates for each bin
    UPDATES_PER_BIN = 8    # otherwise
    SMALL_TABLE = 1 << 16

ctypedef fused label_t:
    int32_t
    int64_t

cdef struct Job:
    const View* values
    const View* mask  # or NULL
    const View* out
    int wide          # the dtype of the states
    bint skipna
    int op
    int64_t state_bytes
    int64_t width     # of a strip
    int64_t across    # strips side by side
    int64_t lanes
    bint writing      # whether this is the second pass
    char* starts      # (strips, lanes): the states with which each lane begins
    int64_t start_bytes
    int64_t bins
    const View* labels
    uint64_t dropped
    const View* order  # NULL for 0, 1, 2, ...
    const int64_t* offsets
    const int64_t* cuts  # for each lane and the end: its place in the order
    char* runs           # for each thread: the states of a block's bins

cdef struct Strip:
    int64_t outer
    int64_t column
    int64_t width

cdef struct Room:
    int64_t places[<int> BLOCK + 1]
    int64_t picks[<int> BLOCK]
    int64_t offsets[<int> BLOCK]
    Complex128 values[<int> BLOCK]
    Complex128 results[<int> BLOCK]
    uint8_t skips[<int> BLOCK]
    uint8_t wanted[<int> BLOCK]


cdef inline int64_t on_states(
    const Job* job, Action action, char* states, int64_t count, const char* earlier
) noexcept nogil:
    cdef Step step
    memset(&step, 0, sizeof(Step))
    step.action, step.states, step.count, step.earlier = action, states, count, earlier
    return perform(job.op, job.wide, &step)


cdef inline Strip strip_at(const Job* job, int64_t number) noexcept nogil:
    cdef int64_t column = number % job.across * job.width
    return Strip(number // job.across, column, min(job.width, job.values.shape[2] - column))


cdef Items block_of(
    const View* view, Strip strip, int64_t first, const int64_t* picks, int64_t rows, Room* room
) noexcept nogil:
    """The elements of some rows of a strip, row by row: those from `first`, or else `picks`."""
    cdef int64_t down = view.strides[1], along = view.strides[2], start, row, k
    cdef int64_t origin = strip.outer * view.strides[0] + strip.column * along
    cdef const char* data = view.data + (origin + first * down) * item_size(view.dtype)
    if strip.width == 1:
        return Items(data, view.dtype, down, picks)
    if picks == NULL and down == strip.width * along:
        return Items(data, view.dtype, along, NULL)
    for row in range(rows):
        start = (row if picks == NULL else picks[row]) * down
        for k in range(strip.width):
            room.offsets[row * strip.width + k] = start + k * along
    return Items(data, view.dtype, 1, &room.offsets[0])


cdef inline void place_as(Item* out, const Item* items, Items where, int64_t count) noexcept nogil:
    cdef int64_t k
    for k in range(count):
        prefetch_at(
            where.data, where.offsets[min(k + LOOKAHEAD, count - 1)], where.stride * sizeof(Item)
        )
        out[where.offsets[k] * where.stride] = items[k]


cdef void store(Items target, int wide, int64_t count, Room* room) noexcept nogil:
    """Write `room.results`."""
    cdef Items results = Items(<char*> room.results, wide, 1, NULL)
    cdef int dtype = UINT8 if target.dtype == BOOL else target.dtype
    cdef int64_t size = item_size(dtype)
    if target.offsets == NULL:
        convert_items(results, count, dtype, <char*> target.data, target.stride)
        return
    if dtype != wide:
        convert_items(results, count, dtype, <char*> room.values, 1)
        results.data = <char*> room.values
    if size == 8:
        place_as(<Bytes8*> target.data, <const Bytes8*> results.data, target, count)
    elif size == 4:
        place_as(<Bytes4*> target.data, <const Bytes4*> results.data, target, count)
    elif size == 2:
        place_as(<Bytes2*> target.data, <const Bytes2*> results.data, target, count)
    elif size == 1:
        place_as(<Bytes1*> target.data, <const Bytes1*> results.data, target, count)
    else:
        place_as(<Bytes16*> target.data, <const Bytes16*> results.data, target, count)


cdef inline bint is_ready(Items items, int wide) noexcept nogil:
    return items.offsets == NULL and items.stride == 1 and items.dtype == wide


cdef void find_skips(const Job* job, Step* step, int64_t spare, Room* room) noexcept nogil:
    """Flag the values that are dropped, masked (by `room.wanted`), or NaN under `skipna`."""
    cdef const double* parts = <const double*> step.values
    cdef int64_t count = step.count, k
    for k in range(count):
        room.skips[k] = room.places[k] >= spare
    for k in range(0 if job.mask == NULL else count):
        room.skips[k] |= room.wanted[k] == 0
    for k in range(count if job.skipna and job.wide == FLOAT64 else 0):
        room.skips[k] |= parts[k] != parts[k]
    for k in range(count if job.skipna and job.wide == COMPLEX128 else 0):
        room.skips[k] |= (parts[2 * k] != parts[2 * k]) | (parts[2 * k + 1] != parts[2 * k + 1])
    step.skips = room.skips


cdef void scan_rows(
    const Job* job, Strip strip, int64_t first, const int64_t* picks, int64_t rows, char* states,
    int64_t dropped_bin, Stream labels,
) noexcept nogil:
    """Advance the bins in `room.places`. `dropped_bin`, unless negative, stays empty."""
    cdef Room* room = <Room*> workspace().stage
    cdef int64_t count = rows * strip.width, size = item_size(job.values.dtype), start, row, k
    for row in range(rows - 1 if strip.width > 1 else -1, -1, -1):
        start = room.places[row] * strip.width
        for k in range(strip.width):
            room.places[row * strip.width + k] = start + k
    cdef Step step
    memset(&step, 0, sizeof(Step))
    step.action, step.states, step.count = SCAN, states, count
    step.places, step.results = &room.places[0], <char*> room.results
    cdef Items items = block_of(job.values, strip, first, picks, rows, room)
    step.values, step.coming[0], step.coming[1] = items.data, labels, labels
    if items.offsets == NULL:
        step.coming[1] = Stream(items.data + count * items.stride * size, items.stride * size)
    if not is_ready(items, job.wide):
        convert_items(items, count, job.wide, <char*> room.values, 1)
        step.values = <char*> room.values
    if job.mask != NULL:
        items = block_of(job.mask, strip, first, picks, rows, room)
        convert_items(items, count, UINT8, <char*> room.wanted, 1)
    if dropped_bin >= 0 or job.mask != NULL or job.skipna:
        find_skips(job, &step, dropped_bin * strip.width if dropped_bin >= 0 else INT64_MAX, room)
    if job.writing:
        items = block_of(job.out, strip, first, picks, rows, room)
        if is_ready(items, job.wide):
            step.results = <char*> items.data
    perform(job.op, job.wide, &step)
    if job.writing and not is_ready(items, job.wide):
        store(items, job.wide, count, room)


cdef inline void stream_bytes(char* target, const char* source, int64_t size) noexcept nogil:
    cdef int64_t at = min(<int64_t> (-<size_t> target % 16), size)
    memcpy(target, source, at)
    while at + 16 <= size:
        stream_out(target + at, source + at)
        at += 16
    memcpy(target + at, source + at, size - at)


cdef int64_t rush_rows(
    const Job* job, Strip strip, int64_t first, int64_t rows, char* states
) noexcept nogil:
    """As `scan_rows`, for one column's sums without skips. Returns how many rows it took."""
    cdef Room* room = <Room*> workspace().stage
    cdef Items items = block_of(job.values, strip, first, NULL, rows, room)
    cdef int64_t size = item_size(job.labels.dtype)
    cdef Step step
    memset(&step, 0, sizeof(Step))
    step.action, step.states, step.count, step.bins = RUSH, states, rows, job.bins
    step.places, step.coming[0].step = <const int64_t*> (job.labels.data + first * size), size
    step.values = items.data
    if not is_ready(items, job.wide):
        convert_items(items, rows, job.wide, <char*> room.values, 1)
        step.values = <char*> room.values
    if not job.writing:
        return perform(job.op, job.wide, &step)
    items = block_of(job.out, strip, first, NULL, rows, room)
    cdef bint is_direct = is_ready(items, job.wide)
    cdef bint streams = is_direct and job.values.shape[1] >= STREAMED_RESULTS
    step.results = <char*> items.data if is_direct and not streams else <char*> room.results
    rows = perform(job.op, job.wide, &step)
    if streams:
        stream_bytes(<char*> items.data, step.results, rows * item_size(job.wide))
    elif not is_direct:
        store(items, job.wide, rows, room)
    return rows


cdef inline bint read_labels(
    const label_t* labels, int64_t stride, uint64_t bins, int64_t[::1] places
) noexcept nogil:
    """Labels outside the bins become `bins`. Returns whether there were any."""
    cdef uint64_t signs = 0
    cdef int64_t k
    if stride == 1:
        for k in range(places.shape[0]):
            places[k] = labels[k]
    else:
        for k in range(places.shape[0]):
            places[k] = labels[k * stride]
    # The copy is what gets checked, since another thread may be rewriting the caller's index.
    for k in range(places.shape[0]):
        signs |= places[k] | (bins - 1 - places[k])
    for k in range(places.shape[0] if signs >> 63 else 0):
        places[k] = min(<uint64_t> places[k], bins)
    return signs >> 63


cdef void table_part(void* context, Part part) noexcept nogil:
    """Each item is a lane of a strip. In the first pass it finds the next lane's start."""
    cdef Job* job = <Job*> context
    cdef int64_t* places = (<Room*> workspace().stage).places
    cdef int64_t updates = job.values.shape[1], stride = job.labels.strides[0]
    cdef int64_t step = stride * item_size(job.labels.dtype), item, lane, first, last, rows, taken
    cdef const char* labels
    cdef char* states
    cdef Strip strip
    cdef bint is_plain = job.op == SUM and job.width == stride == 1 and job.mask == NULL
    cdef bint drops = False
    is_plain &= not job.skipna
    for item in range(part.first, part.last):
        strip, lane = strip_at(job, item // job.lanes), item % job.lanes
        first, last = part_start(updates, job.lanes, lane), part_start(updates, job.lanes, lane + 1)
        if job.lanes == 1:
            states = job.starts + part.worker * job.start_bytes
        elif job.writing or lane + 1 < job.lanes:
            states = job.starts + (item + (not job.writing)) * job.start_bytes
        else:
            states, last = job.starts + (item - lane) * job.start_bytes, first
        if job.lanes == 1 or not job.writing:
            on_states(job, CLEAR, states, (job.bins + 1) * job.width, NULL)
        while first < last:
            rows = min(BLOCK // strip.width, last - first)
            taken = rush_rows(job, strip, first, rows, states) if is_plain and not drops else 0
            first += taken
            if taken == rows:
                continue
            rows, labels = rows - taken, job.labels.data + first * step
            if job.labels.dtype == INT32:
                drops = read_labels(<const int32_t*> labels, stride, job.bins, vector(places, rows))
            else:
                drops = read_labels(<const int64_t*> labels, stride, job.bins, vector(places, rows))
            if drops and not peek(&job.dropped):
                set_bits(&job.dropped, 1)
            scan_rows(
                job, strip, first, NULL, rows, states, job.bins if drops else -1,
                Stream(labels + rows * step, step),
            )
            first += rows
    finish_streaming()


cdef void prefix_part(void* context, Part cells) noexcept nogil:
    cdef const Job* job = <Job*> context
    cdef int64_t item
    cdef char* states
    for item in range(job.values.shape[0] * job.across * job.lanes):
        states = job.starts + item * job.start_bytes + cells.first * job.state_bytes
        if item % job.lanes > 1:
            on_states(job, FOLLOW, states, cells.last - cells.first, states - job.start_bytes)


cdef inline int64_t bin_at(const Job* job, int64_t place) noexcept nogil:
    cdef const int64_t* offsets = job.offsets  # Cython 3.1 finds no overload for a const member
    return upper_bound(offsets, offsets + job.bins + 1, place) - offsets - 1


cdef void follow_order(
    const Job* job, Strip strip, int64_t first, int64_t last, char* states
) noexcept nogil:
    """The first row of `states` is that of the bin under way, on entry and on return."""
    cdef Room* room = <Room*> workspace().stage
    cdef const int64_t* boundary = job.offsets + bin_at(job, first) + 1
    cdef int64_t row_bytes = strip.width * job.state_bytes, rows, runs, k
    cdef Stream idle = Stream(states, 0)
    cdef char* picks = <char*> room.picks
    cdef const char* order
    while first < last:
        rows, runs = min(BLOCK // strip.width, last - first), 0
        memset(room.places, 0, rows * sizeof(int64_t))
        while boundary[0] < first + rows:
            room.places[boundary[0] - first] = 1
            boundary += 1
        for k in range(rows):
            runs += room.places[k]
            room.places[k] = runs
        on_states(job, CLEAR, states + row_bytes, runs * strip.width, NULL)
        if job.order == NULL:
            scan_rows(job, strip, first, NULL, rows, states, -1, idle)
        else:
            order = job.order.data + first * item_size(job.order.dtype)
            convert_items(Items(order, job.order.dtype, 1, NULL), rows, INT64, picks, 1)
            scan_rows(job, strip, 0, room.picks, rows, states, -1, idle)
        if runs:
            memcpy(states, states + runs * row_bytes, row_bytes)
        first += rows


cdef void order_part(void* context, Part part) noexcept nogil:
    cdef const Job* job = <Job*> context
    cdef char* states = job.runs + part.worker * (BLOCK + STRIP_COLUMNS) * job.state_bytes
    cdef int64_t item, lane, first, last
    cdef Strip strip
    for item in range(part.first, part.last):
        strip, lane = strip_at(job, item // job.lanes), item % job.lanes
        first, last = job.cuts[lane], job.cuts[lane + 1]
        on_states(job, CLEAR, states, job.width, NULL)
        if job.writing:
            if job.offsets[bin_at(job, first)] < first:
                memcpy(states, job.starts + item * job.start_bytes, job.start_bytes)
            follow_order(job, strip, first, last, states)
        elif job.offsets[bin_at(job, last)] < last:  # the lane ends within a bin
            follow_order(job, strip, max(first, job.offsets[bin_at(job, last)]), last, states)
            memcpy(job.starts + (item + 1) * job.start_bytes, states, job.start_bytes)


cdef int64_t describe(
    Job* job, Strided values, Strided mask, Strided out, int op, bint skipna
) except -1:
    """Returns the number of strips."""
    cdef int dtype = out.layout.dtype
    cdef int64_t inner = values.layout.shape[2]
    memset(job, 0, sizeof(Job))
    job.values, job.out, job.op = &values.layout, &out.layout, op
    if mask is not None:
        job.mask = &mask.layout
    job.wide = INT64 if dtype <= INT64 else UINT64 if dtype <= UINT64 else FLOAT64
    if dtype >= COMPLEX64:
        job.wide = COMPLEX128
    job.skipna = skipna and dtype >= FLOAT16
    job.across = (inner - 1) // STRIP_COLUMNS + 1
    job.width = (inner - 1) // job.across + 1
    job.across = (inner - 1) // job.width + 1
    job.state_bytes = on_states(job, CLEAR, NULL, 0, NULL)
    return values.layout.shape[0] * job.across


cdef Cut cut_lanes(const Job* job, int64_t strips, int64_t work) except *:
    cdef Cut cut = cut_up(strips * job.lanes, work)
    cut.parts = min(cut.count, MOST_LANES * cut.threads)
    return cut


def suits_table(Strided values not None, int op, int64_t bins):
    """Whether to call `scan_by_table`. It follows from sizes alone, since the rounding differs."""
    cdef int64_t updates = values.layout.shape[1]
    cdef int64_t columns = values.layout.shape[0] * values.layout.shape[2]
    if op == PRODUCT and values.layout.dtype >= FLOAT16 and updates * columns >= 2 * LANE_VALUES:
        return False
    return bins <= updates // (2 * WANTED_LANES) or (
        bins <= SMALL_TABLE // columns and updates * columns < 2 * LANE_VALUES
    )


def scan_by_table(
    Strided values not None, Strided mask, Strided out not None, int op, bint skipna,
    Strided labels not None, int64_t bins,
):
    """Returns whether some label, int32 or int64, was outside the bins.

    `values`, `mask` and `out` are private, not empty, and have one shape.
    """
    cdef Job job
    cdef int64_t strips = describe(&job, values, mask, out, op, skipna)
    cdef int64_t updates = values.layout.shape[1], per_bin = updates // (bins + 1)
    cdef int64_t work = 2 * strips * updates * job.width
    cdef int64_t most = min(
        MOST_LANES // strips, updates * job.width // LANE_VALUES,
        max(per_bin // UPDATES_PER_BIN, min(per_bin // 2, WANTED_LANES)),
    )
    if cut_up(strips, work).threads == 1 and (op >= LEAST or job.wide <= UINT64):
        most = 1  # the results are exact, wherever the cuts are
    job.labels, job.bins, job.lanes = &labels.layout, bins, 1
    while 2 * job.lanes <= most:
        job.lanes *= 2
    cdef Cut cut = cut_lanes(&job, strips, work)
    cdef int64_t cells = (bins + 1) * job.width
    job.start_bytes = (cells * job.state_bytes | 127) + 1
    cdef Scratch tables = borrow_scratch(
        job.start_bytes * (cut.count if job.lanes > 1 else cut.threads)
    )
    job.starts = tables.data
    if job.lanes > 1:
        sweep(table_part, &job, cut)
        sweep(prefix_part, &job, cut_up(cells, cells * cut.count))
    job.writing = True
    sweep(table_part, &job, cut)
    return_scratch(tables)
    return job.dropped != 0


def scan_in_order(
    Strided values not None, Strided mask, Strided out not None, int op, bint skipna,
    Strided offsets not None, Strided order,
):
    """Through a Plan's sort, which must keep some update. It does not write those it dropped."""
    cdef Job job
    cdef int64_t strips = describe(&job, values, mask, out, op, skipna)
    job.offsets, job.bins = <const int64_t*> offsets.layout.data, offsets.layout.shape[0] - 1
    if order is not None:
        job.order = &order.layout
    cdef int64_t kept = job.offsets[job.bins], length = LANE_VALUES // job.width, lane, strip, bin
    cdef char* states
    # A product from the middle of a bin could overflow where the whole does not.
    cdef bint may_cut = op != PRODUCT or job.wide <= UINT64
    job.lanes, job.start_bytes = (kept - 1) // length + 1, job.width * job.state_bytes
    cdef int64_t[::1] cuts = np.empty(job.lanes + 1, np.int64)
    cuts[job.lanes] = kept
    for lane in range(job.lanes):
        bin = bin_at(&job, lane * length)
        is_long = job.offsets[bin + 1] - job.offsets[bin] > length
        cuts[lane] = lane * length if may_cut and is_long else job.offsets[bin]
    cdef Cut cut = cut_lanes(&job, strips, 4 * strips * kept * job.width)
    cdef int64_t run_bytes = cut.threads * (BLOCK + STRIP_COLUMNS) * job.state_bytes
    cdef Scratch memory = borrow_scratch(run_bytes + cut.count * job.start_bytes)
    job.cuts, job.runs, job.starts = &cuts[0], memory.data, memory.data + run_bytes
    if job.lanes > 1:
        sweep(order_part, &job, cut)
    for lane in range(2, job.lanes):
        if job.offsets[bin_at(&job, cuts[lane])] < cuts[lane - 1]:
            for strip in range(strips):
                states = job.starts + (strip * job.lanes + lane) * job.start_bytes
                on_states(&job, FOLLOW, states, job.width, states - job.start_bytes)
    job.writing = True
    sweep(order_part, &job, cut)
    return_scratch(memory)
