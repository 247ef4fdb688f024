"""Adds points to a grid. The order of the additions follows the sizes and the data alone.

Points are sorted by tile. Each tile adds its own in a padded buffer, which joins the grid when
the tile's colour has its turn. A crowded tile is split into pieces, whose buffers are filled
beforehand and summed in order. A small grid is one such tile, and its points need no sort.
Wild values (see grid.h) count as 0 in all of that, and are added afterwards, one at a time.
"""

from libc.stdint cimport int64_t, uint32_t, uint8_t
from libc.string cimport memchr, memset

from ctensor._core.abi cimport FLOAT32, item_size
from ctensor._core.grid cimport Transfer, GridCall, Point, part_of
from ctensor._core.threads cimport parallel_for, part_start
from ctensor._cpu.grid.points cimport (
    BATCH, Batch, any_wild, first_refused, list_points, load_tame_values, locate_batch,
    threads_for_cloud,
)
from ctensor._cpu.grid.records cimport (
    Run, Sorted, has_refused, lay_out_sort, list_runs, sort_chunk, sort_points, take_run,
    visit_points,
)
from ctensor._cpu.grid.tiles cimport (
    FEW_POINTS, PASS_CHANNELS, PIECE_POINTS, POINTS_AHEAD, TASKS_PER_THREAD, BufferLayout,
    Constant, Cubic, Line, Linear, Plane, Quadratic, Space, Tiling, add_buffer, axes_t, carve,
    colour_of, divide_up, is_sparse, offset_in, real, request_nodes, round_points,
    spread_in_buffer, spread_in_grid, spread_wild_in_grid, tiling_for, window_t,
)
from ctensor._cpu.common.loop cimport prefetch_at
from ctensor._core.overflow cimport take_float_errors
from ctensor._core.overflow cimport NPY_FPE_OVERFLOW
from ctensor._cpu.common.scratch cimport Scratch, borrow_scratch, return_scratch, workspace
from ctensor._cpu.common.views cimport vector

cdef enum:
    COLOURS = 27
    USUAL_COLOURS = 8
    FOLDED_BYTES = 4096  # of a buffer, by one task


cdef struct Job:
    Transfer transfer  # one round of points, and one pass's channels
    Tiling tiling
    Sorted sort
    int threads
    int64_t piece_points
    double shared_values[<int> PASS_CHANNELS]  # in the grid's dtype, where records carry none
    # Whether every buffer is filled beforehand, since a colour has too few tiles for the threads.
    bint fills_all
    char* own_buffers       # one for each worker
    char* piece_buffers
    int64_t* first_pieces   # of each tile, and then their number
    int64_t* piece_tiles
    int64_t* crowded        # the tiles with several pieces
    uint8_t* refusals       # for each piece of an unsorted grid
    uint8_t* colours
    int64_t* coloured       # the occupied tiles, by colour
    const int64_t* turn     # those of the present colour


ctypedef void (*Spreader)(const Job*, Run, char*) noexcept nogil

cdef extern from "ctensor/host/loop.h" nogil:
    Spreader widest "CT_WIDEST"(Spreader function)


cdef void spread_records(
    window_t* window, axes_t* axes, const Job* job, Run run, real* buffer
) noexcept nogil:
    cdef BufferLayout layout = job.tiling.layout
    cdef int64_t width = job.tiling.record_width, at = 0
    cdef const real[::1] records = vector(<const real*> run.records, run.count * width)
    cdef const real* values = <const real*> job.shared_values
    cdef int64_t value_step = 0, last = (run.count - 1) * width
    cdef uint32_t offset = offset_in(&records[0])
    cdef real* nodes
    if job.tiling.carried:
        values, value_step = &records[1 + job.transfer.dims], width
    while at <= last:
        prefetch_at(run.ahead, at, sizeof(real))
        nodes = buffer + offset
        # Read before the stores, so that the next ones have their addresses early.
        offset = offset_in(&records[min(at + width, last)])
        spread_in_buffer(window, axes, layout, nodes, &records[at], values)
        at += width
        values += value_step


cdef inline void spread_reals(
    const Job* job, Run run, real* buffer, window_t* window
) noexcept nogil:
    if job.transfer.dims == 1:
        spread_records(window, <Line*> NULL, job, run, buffer)
    elif job.transfer.dims == 2:
        spread_records(window, <Plane*> NULL, job, run, buffer)
    else:
        spread_records(window, <Space*> NULL, job, run, buffer)


cdef inline void spread_run(const Job* job, Run run, char* buffer, window_t* window) noexcept nogil:
    if job.transfer.dtype == FLOAT32:
        spread_reals(job, run, <float*> buffer, window)
    else:
        spread_reals(job, run, <double*> buffer, window)


cdef void spread_point(
    const Transfer* transfer, const Point* point, const char* values, window_t* window
) noexcept nogil:
    if transfer.dtype == FLOAT32:
        spread_in_grid(window, transfer[0], point[0], <const float*> values)
    else:
        spread_in_grid(window, transfer[0], point[0], <const double*> values)


cdef void spread_any(const Job* job, Run run, char* buffer) noexcept nogil:
    if job.transfer.order == 0:
        spread_run(job, run, buffer, <Constant*> NULL)
    elif job.transfer.order == 1:
        spread_run(job, run, buffer, <Linear*> NULL)
    elif job.transfer.order == 2:
        spread_run(job, run, buffer, <Quadratic*> NULL)
    else:
        spread_run(job, run, buffer, <Cubic*> NULL)


cdef Spreader add_run = widest(spread_any)


cdef void add_point(const Transfer* transfer, const Point* point, const char* values) noexcept nogil:
    if transfer.order == 0:
        spread_point(transfer, point, values, <Constant*> NULL)
    elif transfer.order == 1:
        spread_point(transfer, point, values, <Linear*> NULL)
    elif transfer.order == 2:
        spread_point(transfer, point, values, <Quadratic*> NULL)
    else:
        spread_point(transfer, point, values, <Cubic*> NULL)


cdef void spread_wild(
    const Transfer* transfer, const Point* point, int64_t at, window_t* window
) noexcept nogil:
    if transfer.dtype == FLOAT32:
        spread_wild_in_grid(window, transfer[0], point[0], at, <float*> transfer.grid)
    else:
        spread_wild_in_grid(window, transfer[0], point[0], at, <double*> transfer.grid)


cdef void add_wild_point(const Transfer* transfer, const Point* point, int64_t at) noexcept nogil:
    if transfer.order == 0:
        spread_wild(transfer, point, at, <Constant*> NULL)
    elif transfer.order == 1:
        spread_wild(transfer, point, at, <Linear*> NULL)
    elif transfer.order == 2:
        spread_wild(transfer, point, at, <Quadratic*> NULL)
    else:
        spread_wild(transfer, point, at, <Cubic*> NULL)


cdef void add_wild_values(const Transfer* transfer) noexcept nogil:
    cdef int64_t batch_index, first, count, k
    cdef Batch* batch
    for batch_index in range(divide_up(transfer.count, BATCH)):
        first = batch_index * BATCH
        count = min(<int64_t> BATCH, transfer.count - first)
        if not any_wild(transfer, first, count):
            continue
        batch = locate_batch(transfer, first, count)
        list_points(transfer, batch, count)
        for k in range(count):
            if batch.fates[k] >= 0:
                add_wild_point(transfer, &batch.points[k], first + k)


cdef void add_directly(const Transfer* transfer) noexcept nogil:
    cdef double values[<int> PASS_CHANNELS]
    cdef int64_t batch_index, first, count, k
    cdef Batch* batch
    for batch_index in range(divide_up(transfer.count, BATCH)):
        first = batch_index * BATCH
        count = min(<int64_t> BATCH, transfer.count - first)
        batch = locate_batch(transfer, first, count)
        list_points(transfer, batch, count)
        for k in range(count):
            if k + POINTS_AHEAD < count:
                request_nodes(transfer[0], batch.points[k + POINTS_AHEAD])
            if batch.fates[k] >= 0:
                load_tame_values(transfer, first + k, <char*> values)
                add_point(transfer, &batch.points[k], <const char*> values)
    add_wild_values(transfer)


cdef void add_record(const void* context, const Point* point, char* record) noexcept nogil:
    cdef const Job* job = <const Job*> context
    if job.tiling.carried:
        add_point(&job.transfer, point, record + (1 + job.transfer.dims) * item_size(job.transfer.dtype))
    else:
        add_point(&job.transfer, point, <const char*> job.shared_values)


cdef void add_sparse_tile(const Job* job, int64_t tile, int worker) noexcept nogil:
    cdef Run* runs = job.sort.runs + worker * job.sort.chunks
    visit_points(&job.sort, tile, runs, list_runs(&job.sort, tile, 0, 1, runs), add_record, job)


cdef void fill_piece(
    const Job* job, int64_t tile, int64_t piece, int64_t pieces, char* buffer, int worker
) noexcept nogil:
    cdef Run* runs = job.sort.runs + worker * job.sort.chunks
    cdef int64_t count = list_runs(&job.sort, tile, piece, pieces, runs), r
    memset(buffer, 0, job.tiling.buffer_bytes)
    for r in range(count):
        add_run(job, take_run(&job.tiling, runs, r, count), buffer)


cdef inline char* buffer_of(const Job* job, int64_t piece) noexcept nogil:
    return job.piece_buffers + piece * job.tiling.buffer_bytes


cdef void piece_task(void* context, int64_t piece, int worker) noexcept nogil:
    cdef const Job* job = <const Job*> context
    cdef int64_t tile = job.piece_tiles[piece], first = job.first_pieces[tile]
    cdef int64_t pieces = job.first_pieces[tile + 1] - first
    fill_piece(job, tile, piece - first, pieces, buffer_of(job, piece), worker)


cdef void unsorted_task(void* context, int64_t piece, int worker) noexcept nogil:
    cdef const Job* job = <const Job*> context
    cdef const Sorted* sort = &job.sort
    cdef int64_t first = part_start(job.transfer.count, job.first_pieces[1], piece)
    cdef int64_t last = part_start(job.transfer.count, job.first_pieces[1], piece + 1)
    cdef const uint32_t* starts = sort.starts + worker * sort.row_length
    cdef char* records = sort.records + worker * sort.chunk_points * job.tiling.record_bytes
    memset(buffer_of(job, piece), 0, job.tiling.buffer_bytes)
    job.refusals[piece] = False
    while first < last and not job.refusals[piece]:
        sort_chunk(sort, first, min(sort.chunk_points, last - first), worker, worker)
        if has_refused(sort, worker):
            job.refusals[piece] = True
        elif starts[1]:
            add_run(job, Run(records, starts[1], records), buffer_of(job, piece))
        first += sort.chunk_points


cdef inline void fold(real* cells, int64_t count, int64_t pieces, int64_t step) noexcept nogil:
    """Sum the pieces into the first, in double precision."""
    cdef double[::1] sums = vector(<double*> workspace().stage, count)
    cdef int64_t piece, k
    memset(&sums[0], 0, count * sizeof(double))
    for piece in range(pieces):
        for k in range(count):
            sums[k] += cells[piece * step + k]
    for k in range(count):
        cells[k] = <real> sums[k]


cdef void fold_task(void* context, int64_t task, int worker) noexcept nogil:
    cdef const Job* job = <const Job*> context
    cdef int64_t whole = job.tiling.buffer_bytes, slices = divide_up(whole, FOLDED_BYTES)
    cdef int64_t tile = job.crowded[task // slices], start = task % slices * FOLDED_BYTES
    cdef int64_t pieces = job.first_pieces[tile + 1] - job.first_pieces[tile]
    cdef int64_t size = min(<int64_t> FOLDED_BYTES, whole - start)
    cdef char* cells = buffer_of(job, job.first_pieces[tile]) + start
    if job.transfer.dtype == FLOAT32:
        fold(<float*> cells, size // 4, pieces, whole // 4)
    else:
        fold(<double*> cells, size // 8, pieces, whole // 8)


cdef void fold_crowded(Job* job, int64_t count) noexcept nogil:
    cdef int64_t slices = divide_up(job.tiling.buffer_bytes, FOLDED_BYTES)
    parallel_for(fold_task, job, count * slices, job.threads)


cdef void tile_task(void* context, int64_t task, int worker) noexcept nogil:
    cdef const Job* job = <const Job*> context
    cdef int64_t tile = job.turn[task]
    cdef char* buffer = job.own_buffers + worker * job.tiling.buffer_bytes
    if job.first_pieces[tile + 1] > job.first_pieces[tile]:
        add_buffer(&job.transfer, &job.tiling, tile, buffer_of(job, job.first_pieces[tile]))
    elif is_sparse(&job.tiling, job.sort.totals[tile]):
        add_sparse_tile(job, tile, worker)
    else:
        fill_piece(job, tile, 0, 1, buffer, worker)
        add_buffer(&job.transfer, &job.tiling, tile, buffer)


cdef void fill_beforehand(Job* job) noexcept nogil:
    cdef const int64_t[::1] totals = vector(job.sort.totals, job.tiling.tiles)
    cdef int64_t tile, pieces, piece, listed = 0, crowded = 0
    for tile in range(totals.shape[0]):
        job.first_pieces[tile], pieces = listed, 0
        if totals[tile] > job.piece_points:
            pieces = divide_up(totals[tile], job.piece_points)
            job.crowded[crowded] = tile
            crowded += 1
        elif job.fills_all and totals[tile] and not is_sparse(&job.tiling, totals[tile]):
            pieces = 1
        for piece in range(listed, listed + pieces):
            job.piece_tiles[piece] = tile
        listed += pieces
    job.first_pieces[totals.shape[0]] = listed
    parallel_for(piece_task, job, listed, job.threads)
    fold_crowded(job, crowded)


cdef void join_by_colour(Job* job) noexcept nogil:
    cdef const int64_t[::1] totals = vector(job.sort.totals, job.tiling.tiles)
    cdef int64_t ends[COLOURS + 1]
    cdef int64_t tile, first = 0
    cdef int colour
    memset(ends, 0, sizeof(ends))
    for tile in range(totals.shape[0]):
        if totals[tile]:
            job.colours[tile] = colour_of(&job.transfer, &job.tiling, tile)
            ends[job.colours[tile] + 1] += 1
    for colour in range(COLOURS):
        ends[colour + 1] += ends[colour]
    for tile in range(totals.shape[0]):
        if totals[tile]:
            job.coloured[ends[job.colours[tile]]] = tile
            ends[job.colours[tile]] += 1
    for colour in range(COLOURS):
        job.turn = job.coloured + first
        parallel_for(tile_task, job, ends[colour] - first, job.threads)
        first = ends[colour]


cdef bint add_tame_values(Job* job) noexcept nogil:
    """False, with the grid unchanged, if a point is refused."""
    cdef int64_t pieces = divide_up(job.transfer.count, job.piece_points), piece
    if job.tiling.tiles > 1:
        if not sort_points(&job.sort, job.threads):
            return False
        fill_beforehand(job)
        join_by_colour(job)
        return True
    job.first_pieces[0], job.first_pieces[1], job.crowded[0] = 0, pieces, 0
    parallel_for(unsorted_task, job, pieces, job.threads)
    for piece in range(pieces):
        if job.refusals[piece]:
            return False
    fold_crowded(job, pieces > 1)
    add_buffer(&job.transfer, &job.tiling, 0, job.piece_buffers)
    return True


cdef bint add_round(Job* job) noexcept nogil:
    memset(job.sort.tamed, False, job.threads)
    if not add_tame_values(job):
        return False
    if memchr(job.sort.tamed, True, job.threads) != NULL or any_wild(&job.transfer, 0, 1):
        add_wild_values(&job.transfer)
    return True


cdef int64_t lay_out(Job* job, int64_t points, char* base) noexcept nogil:
    """Place the job's scratch, for rounds of `points`, and return its size."""
    cdef int64_t used = 0, tiles = job.tiling.tiles, size = job.tiling.buffer_bytes
    cdef int64_t whole_pieces = points // job.piece_points
    cdef int64_t pieces = whole_pieces + (tiles if job.fills_all else min(tiles, whole_pieces + 1))
    job.sort.transfer, job.sort.tiling = &job.transfer, &job.tiling
    lay_out_sort(&job.sort, points, False, job.threads, base, &used)
    job.own_buffers = carve(base, &used, job.threads * size if tiles > 1 else 0)
    job.piece_buffers = carve(base, &used, pieces * size)
    job.first_pieces = <int64_t*> carve(base, &used, (tiles + 1) * sizeof(int64_t))
    job.piece_tiles = <int64_t*> carve(base, &used, pieces * sizeof(int64_t))
    job.crowded = <int64_t*> carve(base, &used, pieces * sizeof(int64_t))
    job.refusals = <uint8_t*> carve(base, &used, pieces)
    job.colours = <uint8_t*> carve(base, &used, tiles)
    job.coloured = <int64_t*> carve(base, &used, tiles * sizeof(int64_t))
    return used


cdef int64_t plan_pass(Job* job, const Transfer* transfer, int64_t channel) noexcept nogil:
    """Prepare for the channels from `channel` on. Returns a round's points, or 0 to go directly."""
    job.transfer = part_of(transfer[0], 0, transfer.count, channel, PASS_CHANNELS)
    job.tiling = tiling_for(&job.transfer, True)
    cdef const Tiling* tiling = &job.tiling
    if transfer.count <= max(<int64_t> FEW_POINTS, tiling.tiles) or (
        tiling.tiles == 1 and is_sparse(tiling, transfer.count)
    ):
        return 0
    job.piece_points = max(<int64_t> PIECE_POINTS, tiling.buffer_nodes)
    job.fills_all = job.threads > 1 and (
        tiling.tiles < USUAL_COLOURS * TASKS_PER_THREAD * job.threads
    )
    load_tame_values(&job.transfer, 0, <char*> job.shared_values)
    if tiling.tiles > 1:
        return round_points(&job.transfer, tiling.record_bytes)
    return round_points(&job.transfer, divide_up(tiling.buffer_bytes, job.piece_points))


def deposit(GridCall call not None, bint reproducible):
    """Add the values to the grid, or change nothing if a point is refused.

    Returns that point or -1, and whether some arithmetic overflowed: perhaps only a coordinate's.
    """
    cdef const Transfer* transfer = &call.transfer
    cdef Job job
    cdef int64_t pass_index, channel, points = 0, first, refused, byte_count = 0
    cdef bint added = True, overflowed
    if transfer.count == 0 or transfer.channels == 0:
        return first_refused(transfer), False
    job.threads = threads_for_cloud(transfer)
    for pass_index in range(divide_up(transfer.channels, PASS_CHANNELS)):
        channel = pass_index * PASS_CHANNELS
        points = plan_pass(&job, transfer, channel)
        byte_count = max(byte_count, lay_out(&job, points, NULL) if points else 0)
    # A single round meets every point before it writes.
    if points < transfer.count or transfer.channels > PASS_CHANNELS:
        refused = first_refused(transfer)
        if refused >= 0:
            return refused, False
    cdef Scratch scratch = borrow_scratch(byte_count)
    with nogil:
        take_float_errors()
        for pass_index in range(divide_up(transfer.channels, PASS_CHANNELS)):
            channel = pass_index * PASS_CHANNELS
            points = plan_pass(&job, transfer, channel)
            if points == 0:
                add_directly(&job.transfer)
                continue
            lay_out(&job, points, scratch.data)
            first = 0
            while added and first < transfer.count:
                job.transfer = part_of(transfer[0], first, points, channel, PASS_CHANNELS)
                added = add_round(&job)
                first += points
        overflowed = take_float_errors() & NPY_FPE_OVERFLOW
    return_scratch(scratch)
    return -1 if added else max(first_refused(transfer), 0), overflowed
