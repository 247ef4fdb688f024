"""What deposits and interpolation share: the sort of points by tile, and the walk over each tile.

Points are sorted, not their updates, so the scratch does not grow with the stencil. Each becomes a
record (see stencils.h) that holds all that a tile's loop needs. Each chunk of points is sorted on
its own, within a cache, which reads the positions only once. A tile's points are then one run of
records from each chunk. A tile with many points is cut into equal pieces, and one with few does
without a buffer.
"""

from libc.stdint cimport int64_t, uint32_t, uint64_t
from libc.string cimport memcpy, memset

from ctensor._core.abi cimport FLOAT32, item_size
from ctensor._core.grid cimport GRID_AXES, REFUSED, GridAxis, part_of, unpack_fraction
from ctensor._cpu.common.loop cimport CACHE_LINE, GROUP, prefetch_far, prefetch_row
from ctensor._cpu.common.partition cimport assign_slots, count_keys, prefix_sum
from ctensor._cpu.common.scratch cimport borrow_scratch, return_scratch
from ctensor._cpu.common.workers cimport Task, divide_up, part_start, workers_for
from ctensor._cpu.grid.points cimport (
    BATCH, EXTRA_BUCKETS, REFUSED_BUCKET, Stream, batch_in, load_values, locate_points,
    place_points,
)
from ctensor._cpu.grid.tiles cimport (
    CHANNEL_GROUP, PASS_CHANNELS, ListedPoint, corner_of, real, tiling_for,
)

import numpy as np

# The bits of a real.
ctypedef fused word_t:
    uint32_t
    uint64_t

ctypedef void (*Stager)(const Transfer*, const Batch*, int64_t, char*, uint32_t*) noexcept nogil

cdef extern from "ctensor/host/loop.h" nogil:
    Stager widest "CT_WIDEST"(Stager function)

cdef extern from "ctensor/host/stencils.h" namespace "ct" nogil:
    uint32_t offset_in(...)

# These decide the order of a deposit's additions, and so its bits.
cdef enum:
    FEW_POINTS = 256          # cost less than setting up a sort
    ROUND_BYTES = 256 << 20   # of scratch, or the grid's size if that is more
    PIECE_POINTS = 1 << 15    # a tile with more is split, so that it can occupy several threads
    VISIT_POINTS = 1 << 12    # the least that a task takes, and the chunk if there is one tile
    CHUNK_POINTS = 1 << 13    # whose records fit the second-level cache
    # With many tiles, a chunk grows to RUN_POINTS for each, or twice that in a deposit. Beyond
    # twice CHUNK_POINTS, it grows only while that leaves FEWEST_CHUNKS for the threads.
    RUN_POINTS = 32
    FEWEST_CHUNKS = 64
    # Points that arrive in order would each wait for the last one's cursor, and later for its
    # nodes. So a tile has this many cursors, which take the points in turn.
    CURSORS = 4

cdef enum:
    TOTALLED_TILES = 64  # by one task
    POSITIONS_AHEAD = 512
    RUNS_AHEAD = 2
    RECORDS_AHEAD = 96


cdef inline void interleave(
    const Batch* batch, int dims, int64_t count, word_t* heads
) noexcept nogil:
    cdef const word_t* x = <const word_t*> batch.rounded[0]
    cdef const word_t* y = <const word_t*> batch.rounded[1]
    cdef const word_t* z = <const word_t*> batch.rounded[2]
    cdef int64_t k
    if dims == 1:
        for k in range(count):
            heads[2 * k], heads[2 * k + 1] = batch.offsets[k], z[k]
    elif dims == 2:
        for k in range(count):
            heads[3 * k], heads[3 * k + 1], heads[3 * k + 2] = batch.offsets[k], y[k], z[k]
    else:
        for k in range(count):
            heads[4 * k], heads[4 * k + 1] = batch.offsets[k], x[k]
            heads[4 * k + 2], heads[4 * k + 3] = y[k], z[k]


cdef void stage_batch(
    const Transfer* transfer, const Batch* batch, int64_t count, char* heads, uint32_t* keys
) noexcept nogil:
    cdef int k
    for k in range(<int> count):
        keys[k] = batch.buckets[k] * CURSORS + (k & (CURSORS - 1))
    if transfer.dtype == FLOAT32:
        interleave(batch, transfer.dims, count, <uint32_t*> heads)
    else:
        interleave(batch, transfer.dims, count, <uint64_t*> heads)


cdef Stager widest_stage_batch = widest(stage_batch)


cdef inline void write_record(
    word_t* record, const word_t* head, int words, const word_t* values, int64_t count
) noexcept nogil:
    cdef int64_t group
    memcpy(record, head, words * sizeof(word_t))
    if count == 1:
        record[words] = values[0]
    for group in range(count // CHANNEL_GROUP):
        memcpy(
            record + words + group * CHANNEL_GROUP, values + group * CHANNEL_GROUP,
            CHANNEL_GROUP * sizeof(word_t),
        )


cdef inline void spread_records(
    word_t* records, int64_t width, const uint32_t* slots, int64_t count, const word_t* heads,
    int words, const word_t* values, int64_t each,
) noexcept nogil:
    """Join heads of `words` to `each` values. Constants for those two make the copies short."""
    cdef word_t* group[GROUP]
    cdef int64_t k = 0, j
    while k + GROUP <= count:
        for j in range(GROUP):
            group[j] = records + slots[k + j] * width
        for j in range(GROUP):
            write_record(group[j], heads + (k + j) * words, words, values + (k + j) * each, each)
        k += GROUP
    for j in range(k, count):
        write_record(records + slots[j] * width, heads + j * words, words, values + j * each, each)


cdef inline void spread_heads(
    const Tiling* tiling, word_t* records, const uint32_t* slots, int64_t count,
    const word_t* heads, int words, const word_t* values,
) noexcept nogil:
    cdef int64_t width = tiling.layout.width, each = tiling.record_values
    if each == 0:
        spread_records(records, width, slots, count, heads, words, values, 0)
    elif each == 1:
        spread_records(records, width, slots, count, heads, words, values, 1)
    else:
        spread_records(records, width, slots, count, heads, words, values, each)


cdef void write_records(
    const Tiling* tiling, int dims, word_t* records, const uint32_t* slots, int64_t count,
    const char* heads, const Batch* batch,
) noexcept nogil:
    cdef const word_t* values = <const word_t*> batch.values
    if dims == 1:
        spread_heads(tiling, records, slots, count, <const word_t*> heads, 2, values)
    elif dims == 2:
        spread_heads(tiling, records, slots, count, <const word_t*> heads, 3, values)
    else:
        spread_heads(tiling, records, slots, count, <const word_t*> heads, 4, values)


cdef inline void decode_record(
    const Tiling* tiling, int dims, const int64_t* corner, real* record, ListedPoint* listed
) noexcept nogil:
    cdef uint32_t offset = offset_in(record), step
    cdef int a
    for a in range(GRID_AXES - dims, GRID_AXES):
        step = tiling.layout.steps[a]
        listed.point.anchors[a] = corner[a] + offset // step
        listed.point.fractions[a] = record[1 + a - (GRID_AXES - dims)]
        if real is float and tiling.record_values:
            listed.point.fractions[a] = unpack_fraction(<float> listed.point.fractions[a])
        offset %= step
    listed.number = 0
    listed.row = <char*> (record + 1 + dims if tiling.record_values else record)


cdef inline void request_later(Run* run, Run later, int64_t size) noexcept nogil:
    """Choose the records to request during `run`. A burst of requests would mostly be dropped."""
    cdef uint32_t wanted = min(later.count, <int64_t> RECORDS_AHEAD) * size + CACHE_LINE
    cdef uint32_t covered = 0
    if run.count > 2 * RECORDS_AHEAD:
        run.ahead, run.pace = run.records + RECORDS_AHEAD * size, size
    else:
        run.ahead = later.records
        run.pace = min(wanted // <uint32_t> run.count + 1, max(size, <int64_t> CACHE_LINE))
        covered = run.pace * run.count
    if wanted > covered:
        prefetch_row(later.records, covered, 1, wanted - covered)


cdef void list_streams(
    const Transfer* transfer, const Tiling* tiling, int64_t first, const char* records,
    const uint32_t* slots, Batch* batch,
) noexcept nogil:
    """List a chunk's records, its values or slots, and its later positions."""
    cdef const GridAxis* axis
    cdef int64_t step = transfer.value_stride * item_size(transfer.value_dtype)
    cdef size_t start = <size_t> records - first * tiling.record_bytes
    cdef int count = 2, a
    batch.streams[0] = Stream(start, tiling.record_bytes if tiling.tiles > 1 else 0)
    batch.streams[1] = Stream(<size_t> transfer.values, step)
    if not tiling.record_values:
        batch.streams[1] = Stream(<size_t> slots + 4 * (POSITIONS_AHEAD - first), 4)
    for a in range(GRID_AXES - transfer.dims, GRID_AXES):
        axis = &transfer.axes[a]
        step = axis.position_stride * item_size(axis.position_dtype)
        start = <size_t> axis.positions + POSITIONS_AHEAD * step
        if start - batch.streams[count - 1].start >= CACHE_LINE:  # a matrix's columns are one
            batch.streams[count] = Stream(start, step)
            count += 1
    batch.stream_count, batch.requested = count, first


cdef Rows take_rows(int64_t* used, int64_t count, int64_t row_bytes) noexcept:
    """A row is an odd number of pairs of cache lines, so that rows neither share nor evict any."""
    cdef Rows rows = Rows(used[0], (divide_up(row_bytes, 2 * CACHE_LINE) | 1) * 2 * CACHE_LINE // 4)
    used[0] += count * rows.step
    return rows


cdef class TiledPoints(Segments):
    """Takes the points in rounds and the channels in passes, so that the scratch has a limit."""

    cdef void run_round(self) noexcept nogil:
        """Deposit or interpolate `transfer`, or set `refused`."""

    cdef void visit_piece(self, int64_t tile, int64_t piece, Workspace space) noexcept nogil:
        """The task of `visit_pieces`."""

    cdef void apply_run(self, const Run* run, char* buffer) noexcept nogil:
        """Work on a run of records in their tile's buffer."""

    cdef void apply_points(self, Batch* batch, int64_t count) noexcept nogil:
        """Work on some of a sparse tile's records, listed in `batch.points`, in the grid itself."""

    cdef void finish_chunk(self, int64_t row, Part points, Workspace space) noexcept nogil:
        """If there is one tile, this follows `apply_run` before the row is used again."""

    cdef int prepare(self, const Transfer* transfer, bint depositing, int64_t cell_bytes) except -1:
        """Choose the workers, the tiles and the sizes. Only the workers follow the thread count."""
        cdef int64_t count = transfer.count, channels = max(transfer.channels, 1)
        cdef double work = channels * transfer.outputs / 4.0
        if depositing and transfer.outputs > 1:
            raise ValueError("a deposit takes one derivative")
        for _ in range(transfer.dims):
            work *= transfer.order + 1
        self.workers = workers_for(<int64_t> min(count * (transfer.dims + work), 2.0 ** 62))
        self.whole, self.depositing = transfer[0], depositing
        self.passes = divide_up(transfer.channels, PASS_CHANNELS)
        # Passes differ by at most one channel, so that the widest one's layout suits them all.
        self.transfer = part_of(self.whole, 0, count, 0, divide_up(channels, max(self.passes, 1)))
        self.tiling = tiling_for(&self.transfer, depositing, cell_bytes)
        cdef int64_t tiles = self.tiling.tiles
        self.direct = (
            count <= max(<int64_t> FEW_POINTS, tiles) or self.passes == 0
            or transfer.patch_stride != 0
            # A direct deposit has one thread, so it leaves sparse points to their tiles.
            or (count // tiles < self.tiling.sparse_points and (tiles == 1 or not depositing))
        )
        self.round_points = count
        if not self.direct:
            self.choose_lengths()
        return 0

    cdef void choose_lengths(self) noexcept:
        """Of a piece, a round and a chunk."""
        cdef int64_t tiles = self.tiling.tiles, count = self.whole.count, longest
        cdef int64_t point_bytes = self.tiling.record_bytes + (0 if self.depositing else 4)
        cdef double grid_bytes = self.transfer.channels * item_size(self.whole.dtype)
        self.piece_points = max(<int64_t> PIECE_POINTS, self.tiling.buffer_nodes)
        self.chunk_points = min(<int64_t> VISIT_POINTS, count)
        if tiles == 1 and not self.depositing:  # its pieces share one buffer, and cost nothing
            self.piece_points = VISIT_POINTS
            return
        if tiles == 1:  # each piece has a buffer, and no records are kept
            point_bytes = divide_up(self.tiling.buffer_bytes, self.piece_points)
        # Every round sweeps the grid, so a large grid has long ones.
        for a in range(GRID_AXES):
            grid_bytes *= self.whole.axes[a].size
        longest = <int64_t> min(max(<double> ROUND_BYTES, grid_bytes) / point_bytes, 2.0 ** 31)
        self.round_points = divide_up(count, divide_up(count, longest))
        if tiles > 1:
            longest = RUN_POINTS * tiles * (2 if self.depositing else 1)
            longest = min(longest, max(self.round_points // FEWEST_CHUNKS, 2 * CHUNK_POINTS))
            self.chunk_points = min(max(longest, tiles, <int64_t> CHUNK_POINTS), self.round_points)

    cdef int allocate(self, int64_t buffers, int64_t lists, int64_t list_length) except -1:
        """Lay out all the scratch, before anything is written."""
        cdef int64_t tiles = self.tiling.tiles, points = self.chunk_points
        cdef int64_t workers = self.workers.count, buckets = tiles + EXTRA_BUCKETS, used = 0
        cdef int64_t rows = workers if tiles == 1 else divide_up(self.round_points, points)
        self.buffers = take_rows(&used, buffers, self.tiling.buffer_bytes)
        self.records = take_rows(&used, rows, points * self.tiling.record_bytes)
        self.starts = take_rows(&used, rows, 4 * (buckets + 1))
        self.slots = take_rows(&used, workers if self.depositing else rows, 4 * points)
        self.cursors = take_rows(&used, workers, 4 * buckets * CURSORS)
        self.heads = take_rows(&used, workers, points * self.tiling.head_bytes)
        self.lists = take_rows(&used, lists, 4 * list_length)
        self.scratch = borrow_scratch(4 * used)
        self.words = <uint32_t[:used]> <uint32_t*> self.scratch.data
        self.tile_starts = np.empty(tiles + 1, np.int64)
        return 0

    cdef int64_t run(self, bint checks_first) except -2:
        """Do every round. Returns the first refused point, or -1.

        A round stops at a refused point. With `checks_first`, none starts if there is one.
        """
        cdef int64_t count = self.whole.count, channels = self.whole.channels, refused = -1
        cdef int64_t number, first, channel, taken
        with nogil:
            if checks_first or self.passes == 0:
                self.workers.split(
                    <Task> TiledPoints.check_part, self, count, self.workers.parts_for(count)
                )
            for number in range(self.passes):
                first, channel = 0, part_start(channels, self.passes, number)
                taken = part_start(channels, self.passes, number + 1) - channel
                self.first_channel, self.tiling.layout.channels = channel, taken
                while first < count and not self.refused:
                    self.transfer = part_of(self.whole, first, self.round_points, channel, taken)
                    self.run_round()
                    first += self.round_points
            if self.refused:  # another thread may have mended the point since
                refused = max(self.first_refused(0, count, self.workers.own), 0)
        if self.scratch is not None:
            return_scratch(self.scratch)
        return refused

    cdef bint sort(self) noexcept nogil:
        """Sort the round's points, and set `tile_starts`. False if one is refused.

        A single tile needs no sort, and `apply_piece` makes its records as it goes.
        """
        if self.tiling.tiles == 1:
            self.tile_starts[0], self.tile_starts[1] = 0, self.transfer.count
            return True
        self.workers.chunks(
            <Task> TiledPoints.sort_chunk, self, self.transfer.count, self.chunk_points
        )
        self.workers.chunks(<Task> TiledPoints.total_tiles, self, self.tiling.tiles, TOTALLED_TILES)
        self.tile_starts[self.tiling.tiles] = 0
        prefix_sum(self.tile_starts, 0)
        return not self.refused

    cdef void visit_pieces(self) noexcept nogil:
        """Call `visit_piece` for each piece of each tile that has points, in parallel."""
        self.cut(&self.tile_starts[0], self.tiling.tiles, VISIT_POINTS, True)
        self.visit_all(self.workers, 1)

    cdef void apply_piece(
        self, int64_t tile, int64_t piece, char* buffer, Workspace space
    ) noexcept nogil:
        """Apply one of a tile's equal pieces to `buffer`, or to the grid itself if that is NULL."""
        cdef int64_t first = part_start(self.points_in(tile), self.pieces_in(tile), piece)
        cdef int64_t last = part_start(self.points_in(tile), self.pieces_in(tile), piece + 1)
        cdef Part points
        cdef Run run
        if self.tiling.tiles == 1:
            while first < last and not self.refused:
                points = Part(space.worker, first, min(first + self.chunk_points, last))
                self.sort_chunk(points, space)
                run = self.run_in(space.worker, 0)
                if run.count:
                    self.apply_run(&run, buffer)
                self.finish_chunk(space.worker, points, space)
                first = points.last
            return

        cdef int64_t chunks = divide_up(self.transfer.count, self.chunk_points), chunk, k
        cdef int64_t size = self.tiling.record_bytes, seen = 0, listed = 0, low, high
        cdef int64_t corner[GRID_AXES]
        cdef Batch* batch = batch_in(space)
        cdef int dims = self.transfer.dims
        cdef const char* starts = self.address(self.starts, 0) + 4 * tile
        cdef char* record
        cdef ListedPoint* point
        corner_of(&self.tiling, tile, corner)
        for chunk in range(chunks):
            prefetch_far(starts, chunk + 16, 4 * self.starts.step)
            run = self.run_in(chunk, tile)
            low, high = max(first - seen, 0), min(last - seen, run.count)
            seen += run.count
            if low >= high:
                continue
            run.records, run.count = run.records + low * size, high - low
            request_later(&run, self.run_in(min(chunk + RUNS_AHEAD, chunks - 1), tile), size)
            if buffer != NULL:
                self.apply_run(&run, buffer)
            for k in range(run.count if buffer == NULL else 0):
                record, point = run.records + k * size, &batch.points[listed]
                if self.transfer.dtype == FLOAT32:
                    decode_record(&self.tiling, dims, corner, <float*> record, point)
                else:
                    decode_record(&self.tiling, dims, corner, <double*> record, point)
                listed += 1
                if listed == BATCH:
                    self.apply_points(batch, listed)
                    listed = 0
            if seen >= last:
                break
        self.apply_points(batch, listed)

    cdef int64_t points_in(self, int64_t tile) noexcept nogil:
        return self.tile_starts[tile + 1] - self.tile_starts[tile]

    cdef int64_t pieces_in(self, int64_t tile) noexcept nogil:
        return divide_up(self.points_in(tile), self.piece_points)

    cdef uint32_t[::1] row(self, Rows rows, int64_t number, int64_t length) noexcept nogil:
        return self.words[row_start(rows, number) : row_start(rows, number) + length]

    cdef char* address(self, Rows rows, int64_t number) noexcept nogil:
        return <char*> &self.words[row_start(rows, number)]

    cdef char* buffer(self, int64_t number) noexcept nogil:
        return self.address(self.buffers, number)

    cdef int64_t first_refused(self, int64_t first, int64_t last, Workspace space) noexcept nogil:
        cdef Batch* batch = batch_in(space)
        cdef int64_t count, k
        while first < last:
            count = min(<int64_t> BATCH, last - first)
            locate_points(&self.whole, first, count, batch)
            for k in range(count):
                if batch.status[k] == REFUSED:
                    return first + k
            first += count
        return -1

    cdef void check_part(self, Part points, Workspace space) noexcept nogil:
        if self.first_refused(points.first, points.last, space) >= 0:
            self.refused = True

    cdef void sort_chunk(self, Part chunk, Workspace space) noexcept nogil:
        """Turn at least one point into the records of row `chunk.number`, sorted by bucket."""
        cdef const Transfer* transfer = &self.transfer
        cdef const Tiling* tiling = &self.tiling
        cdef int64_t count = chunk.last - chunk.first, buckets = tiling.tiles + EXTRA_BUCKETS
        cdef int64_t head_bytes = tiling.head_bytes, at = 0, size, k
        cdef int64_t worker = space.worker, slot_row = worker if self.depositing else chunk.number
        cdef uint32_t[::1] slots = self.row(self.slots, slot_row, count)
        cdef uint32_t[::1] cursors = self.row(self.cursors, worker, buckets * CURSORS)
        cdef uint32_t[::1] starts = self.row(self.starts, chunk.number, buckets + 1)
        cdef char* heads = self.address(self.heads, worker)
        cdef char* records = self.address(self.records, chunk.number)
        cdef Batch* batch = batch_in(space)
        cdef bint inside = True, all_inside = True

        list_streams(transfer, tiling, chunk.first, records, &slots[0], batch)
        batch.is_far = False
        memset(&cursors[0], 0, cursors.shape[0] * sizeof(uint32_t))
        while at < count:
            size = min(<int64_t> BATCH, count - at)
            inside = place_points(transfer, tiling, chunk.first + at, size, batch, inside)
            all_inside &= inside
            widest_stage_batch(transfer, batch, size, heads + at * head_bytes, &slots[at])
            if tiling.tiles > 1:
                count_keys(slots[at : at + size], cursors)
            at += size

        if tiling.tiles == 1 and all_inside:  # one bucket has them all, in their own order
            for k in range(count):
                slots[k] = k
            for k in range(buckets + 1):
                starts[k] = count if k else 0
            if head_bytes == tiling.record_bytes:
                memcpy(records, heads, count * head_bytes)
                return
        else:
            if tiling.tiles == 1:
                count_keys(slots, cursors)
            starts[buckets] = prefix_sum(cursors, 0)
            for k in range(buckets):
                starts[k] = cursors[k * CURSORS]
            assign_slots(slots, cursors, slots)
        if starts[tiling.tiles + REFUSED_BUCKET] < count:
            self.refused = True

        at = 0
        while at < count:
            size = min(<int64_t> BATCH, count - at)
            if self.depositing and load_values(
                transfer, chunk.first + at, size, tiling.record_values, batch
            ):
                self.non_finite = True
            if transfer.dtype == FLOAT32:
                write_records(
                    tiling, transfer.dims, <uint32_t*> records, &slots[at], size, heads, batch
                )
            else:
                write_records(
                    tiling, transfer.dims, <uint64_t*> records, &slots[at], size, heads, batch
                )
            at, heads = at + size, heads + size * head_bytes

    cdef void total_tiles(self, Part tiles, Workspace space) noexcept nogil:
        cdef int64_t[::1] totals = self.tile_starts
        cdef const uint32_t[::1] words = self.words
        cdef int64_t count = tiles.last - tiles.first, row_bytes = 4 * self.starts.step
        cdef int64_t chunk, row, tile
        memset(&totals[tiles.first], 0, count * sizeof(int64_t))
        for chunk in range(divide_up(self.transfer.count, self.chunk_points)):
            row = row_start(self.starts, chunk)
            prefetch_row(<const char*> &words[row + tiles.first], 4, row_bytes, 4 * count)
            for tile in range(tiles.first, tiles.last):
                totals[tile] += words[row + tile + 1] - words[row + tile]

    cdef void visit(self, int64_t column, Piece piece, Workspace space) noexcept nogil:
        """A tile's piece falls to the engine's piece in which it begins, and may be longer."""
        cdef int64_t tile, first, last, number
        for tile in range(piece.first_group, piece.last_group):
            first = max(piece.first - self.tile_starts[tile], 0)
            last = min(piece.last - self.tile_starts[tile], self.points_in(tile))
            for number in range(
                divide_up(first, self.piece_points), divide_up(last, self.piece_points)
            ):
                self.visit_piece(tile, number, space)

    cdef Run run_in(self, int64_t row, int64_t tile) noexcept nogil:
        cdef int64_t at = row_start(self.starts, row) + tile, first = self.words[at]
        cdef char* records = <char*> &self.words[row_start(self.records, row)]
        records += first * self.tiling.record_bytes
        return Run(records, self.words[at + 1] - first, records, 0)
