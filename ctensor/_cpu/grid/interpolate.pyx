"""Reads a grid at points. A point's result has the same bits whichever method finds it.

On a large grid the points are sorted by tile. Each tile is copied into a padded buffer, its points'
results replace their records, and each chunk then returns those to the points' order. A small grid
is one buffer that all threads read, and sparse points read the grid itself. A wild result (see
grid.h) is then read again, if a node of weight 0 or rounding may have caused it.
"""

from libc.math cimport INFINITY, NAN, fabs
from libc.stdint cimport int64_t, uint8_t, uint32_t
from libc.string cimport memset

from ctensor._core.abi cimport FLOAT32, item_size
from ctensor._core.grid cimport GRID_AXES, OUTSIDE, REFUSED, Transfer, GridCall, Point, part_of
from ctensor._core.threads cimport parallel_for, part_start
from ctensor._cpu.grid.points cimport (
    BATCH, Batch, any_wild, first_refused, list_points, locate_batch, threads_for_cloud,
)
from ctensor._cpu.grid.records cimport (
    Run, Sorted, has_refused, lay_out_sort, list_runs, sort_chunk, sort_points, take_run,
    visit_points,
)
from ctensor._cpu.grid.tiles cimport (
    FEW_POINTS, PASS_CHANNELS, PIECE_POINTS, POINTS_AHEAD, TASKS_PER_THREAD, BufferLayout,
    Constant, Cubic, Line, Linear, Plane, Quadratic, Space, Tiling, axes_t, carve, divide_up,
    fill_buffer, is_sparse, offset_in, read_in_buffer, read_in_grid, read_wild_in_grid, real,
    request_nodes, round_points, tiling_for, window_t,
)
from ctensor._cpu.common.loop cimport load_lines, prefetch_at
from ctensor._cpu.common.scratch cimport Scratch, borrow_scratch, return_scratch
from ctensor._cpu.common.views cimport vector


cdef struct Job:
    Transfer transfer  # one round of points, and one pass's channels
    Tiling tiling
    Sorted sort
    bint direct
    int threads
    int64_t parts           # of the points or of the one buffer, where there is no sort
    uint8_t* refusals       # for each part
    char* buffers           # one for each worker, or one in all
    int64_t* first_pieces   # of each tile, and then their number
    int64_t* piece_tiles


ctypedef void (*Reader)(const Job*, Run, const char*) noexcept nogil
ctypedef void (*Mender)(const Transfer*, int64_t, int64_t) noexcept nogil

cdef extern from "ctensor/host/loop.h" nogil:
    Reader widest "CT_WIDEST"(Reader function)
    Mender widest_mender "CT_WIDEST"(Mender function)


cdef void read_records(
    window_t* window, axes_t* axes, const Tiling* tiling, Run run, const real* buffer
) noexcept nogil:
    cdef BufferLayout layout = tiling.layout
    cdef int64_t width = tiling.record_width, at = 0
    cdef real[::1] records = vector(<real*> run.records, run.count * width)
    while at < records.shape[0]:
        prefetch_at(run.ahead, at, sizeof(real))
        read_in_buffer(window, axes, layout, buffer + offset_in(&records[at]), &records[at])
        at += width


cdef inline void read_reals(
    const Job* job, Run run, const real* buffer, window_t* window
) noexcept nogil:
    if job.transfer.dims == 1:
        read_records(window, <Line*> NULL, &job.tiling, run, buffer)
    elif job.transfer.dims == 2:
        read_records(window, <Plane*> NULL, &job.tiling, run, buffer)
    else:
        read_records(window, <Space*> NULL, &job.tiling, run, buffer)


cdef inline void read_run_as(
    const Job* job, Run run, const char* buffer, window_t* window
) noexcept nogil:
    if job.transfer.dtype == FLOAT32:
        read_reals(job, run, <const float*> buffer, window)
    else:
        read_reals(job, run, <const double*> buffer, window)


cdef void read_point_as(
    const Transfer* transfer, const Point* point, char* row, int64_t stride, window_t* window
) noexcept nogil:
    if transfer.dtype == FLOAT32:
        read_in_grid(window, transfer[0], point[0], <float*> row, stride)
    else:
        read_in_grid(window, transfer[0], point[0], <double*> row, stride)


cdef void read_any(const Job* job, Run run, const char* buffer) noexcept nogil:
    if job.transfer.order == 0:
        read_run_as(job, run, buffer, <Constant*> NULL)
    elif job.transfer.order == 1:
        read_run_as(job, run, buffer, <Linear*> NULL)
    elif job.transfer.order == 2:
        read_run_as(job, run, buffer, <Quadratic*> NULL)
    else:
        read_run_as(job, run, buffer, <Cubic*> NULL)


cdef Reader read_run = widest(read_any)


cdef void read_point(
    const Transfer* transfer, const Point* point, char* row, int64_t stride
) noexcept nogil:
    if transfer.order == 0:
        read_point_as(transfer, point, row, stride, <Constant*> NULL)
    elif transfer.order == 1:
        read_point_as(transfer, point, row, stride, <Linear*> NULL)
    elif transfer.order == 2:
        read_point_as(transfer, point, row, stride, <Quadratic*> NULL)
    else:
        read_point_as(transfer, point, row, stride, <Cubic*> NULL)


cdef inline void mend_point(const Transfer* transfer, const Point* point, real* row) noexcept nogil:
    if transfer.order == 1:
        read_wild_in_grid(<Linear*> NULL, transfer[0], point[0], row)
    elif transfer.order == 2:
        read_wild_in_grid(<Quadratic*> NULL, transfer[0], point[0], row)
    else:
        read_wild_in_grid(<Cubic*> NULL, transfer[0], point[0], row)


cdef inline void mend_batch(
    const Transfer* transfer, Batch* batch, int64_t count, real* rows
) noexcept nogil:
    cdef double[::1] doubts = vector(batch.coordinates, count)
    cdef int64_t stride = transfer.value_stride, step = transfer.value_channel_stride, k, channel
    cdef int64_t doubted = 0
    cdef double far
    cdef Point point
    cdef int a
    memset(batch.coordinates, 0, count * sizeof(double))
    for a in range(GRID_AXES - transfer.dims, GRID_AXES):
        # Closer to a node than this, a weight may be 0, or a product of weights may underflow.
        far = 0.5 - max(transfer.axes[a].slack, 2.0 ** -16)
        for k in range(count):
            doubts[k] = 1 if fabs(batch.fractions[a][k] - 0.5) >= far else doubts[k]
    for channel in range(transfer.channels):
        for k in range(count):
            doubts[k] = 1 if fabs(rows[k * stride + channel * step]) == INFINITY else doubts[k]
    for k in range(count):
        doubted += 1 if doubts[k] else 0
    for k in range(count if doubted else 0):
        if doubts[k] and batch.fates[k] >= 0:
            for a in range(GRID_AXES - transfer.dims, GRID_AXES):
                point.anchors[a] = <int64_t> batch.anchors[a][k]
                point.fractions[a] = batch.fractions[a][k]
            mend_point(transfer, &point, rows + k * stride)


cdef void mend_any(const Transfer* transfer, int64_t first, int64_t count) noexcept nogil:
    cdef int64_t last = first + count, at
    cdef Batch* batch
    if not any_wild(transfer, first, count):
        return
    while first < last:
        count, at = min(<int64_t> BATCH, last - first), first * transfer.value_stride
        if any_wild(transfer, first, count):
            batch = locate_batch(transfer, first, count)
            if transfer.dtype == FLOAT32:
                mend_batch(transfer, batch, count, <float*> transfer.values + at)
            else:
                mend_batch(transfer, batch, count, <double*> transfer.values + at)
        first += count


cdef Mender mend_results = widest_mender(mend_any)


cdef inline void write_skipped(const Transfer* transfer, char* row, bint outside) noexcept nogil:
    cdef int64_t channel
    for channel in range(transfer.channels):
        if transfer.dtype == FLOAT32:
            (<float*> row)[channel * transfer.value_channel_stride] = 0 if outside else NAN
        else:
            (<double*> row)[channel * transfer.value_channel_stride] = 0 if outside else NAN


cdef void direct_task(void* context, int64_t part, int worker) noexcept nogil:
    cdef const Job* job = <const Job*> context
    cdef const Transfer* transfer = &job.transfer
    cdef int64_t batch_index, last = part_start(transfer.count, job.parts, part + 1), first, count, k
    cdef int64_t row_bytes = transfer.value_stride * item_size(transfer.dtype)
    cdef Batch* batch
    cdef char* row
    cdef int64_t start = part_start(transfer.count, job.parts, part)
    for batch_index in range(divide_up(last - start, BATCH)):
        first = start + batch_index * BATCH
        count = min(<int64_t> BATCH, last - first)
        batch = locate_batch(transfer, first, count)
        list_points(transfer, batch, count)
        for k in range(count):
            if k + POINTS_AHEAD < count:
                request_nodes(transfer[0], batch.points[k + POINTS_AHEAD])
            row = transfer.values + (first + k) * row_bytes
            if batch.fates[k] >= 0:
                read_point(transfer, &batch.points[k], row, transfer.value_channel_stride)
            elif batch.fates[k] == REFUSED:
                job.refusals[part] = True
                return
            else:
                write_skipped(transfer, row, batch.fates[k] == OUTSIDE)
        mend_results(transfer, first, count)


cdef inline void restore_order(
    const Job* job, int64_t first, int64_t count, int64_t slot, real* values
) noexcept nogil:
    cdef const Sorted* sort = &job.sort
    cdef int64_t width = job.tiling.record_width, channels = job.transfer.channels, k, channel
    cdef int64_t stride = job.transfer.value_stride, channel_stride = job.transfer.value_channel_stride
    cdef const uint32_t[::1] ranks = vector(sort.ranks + slot * sort.chunk_points, count)
    cdef const uint32_t* skipped = sort.starts + slot * sort.row_length + job.tiling.tiles
    cdef real[::1] records = vector(
        <real*> sort.records + slot * sort.chunk_points * width, count * width
    )
    cdef const real* record
    cdef real* row
    for k in range(skipped[0] * width, count * width):
        records[k] = 0 if k < skipped[1] * width else NAN
    if channels == 1:
        for k in range(count):
            values[(first + k) * stride] = records[ranks[k] * width]
        return
    for k in range(count):
        record, row = &records[ranks[k] * width], values + (first + k) * stride
        row[0], row[channel_stride] = record[0], record[1]
        if channels > 2:
            row[2 * channel_stride] = record[2]
        for channel in range(3, channels):
            row[channel * channel_stride] = record[channel]


cdef void write_results(const Job* job, int64_t first, int64_t count, int64_t slot) noexcept nogil:
    if job.transfer.dtype == FLOAT32:
        restore_order(job, first, count, slot, <float*> job.transfer.values)
    else:
        restore_order(job, first, count, slot, <double*> job.transfer.values)
    mend_results(&job.transfer, first, count)


cdef void copy_task(void* context, int64_t part, int worker) noexcept nogil:
    cdef const Job* job = <const Job*> context
    fill_buffer(&job.transfer, &job.tiling, 0, job.buffers, part, job.parts)


cdef void unsorted_task(void* context, int64_t part, int worker) noexcept nogil:
    cdef const Job* job = <const Job*> context
    cdef const Sorted* sort = &job.sort
    cdef int64_t first = part_start(job.transfer.count, job.parts, part), count
    cdef int64_t last = part_start(job.transfer.count, job.parts, part + 1)
    cdef char* records = sort.records + worker * sort.chunk_points * job.tiling.record_bytes
    while first < last:
        count = min(sort.chunk_points, last - first)
        sort_chunk(sort, first, count, worker, worker)
        if has_refused(sort, worker):
            job.refusals[part] = True
            return
        read_run(job, Run(records, sort.starts[worker * sort.row_length + 1], records), job.buffers)
        write_results(job, first, count, worker)
        first += count


cdef void read_record(const void* context, const Point* point, char* record) noexcept nogil:
    read_point(&(<const Job*> context).transfer, point, record, 1)


cdef void piece_task(void* context, int64_t piece, int worker) noexcept nogil:
    cdef const Job* job = <const Job*> context
    cdef int64_t tile = job.piece_tiles[piece], first = job.first_pieces[tile], r
    cdef Run* runs = job.sort.runs + worker * job.sort.chunks
    cdef int64_t pieces = job.first_pieces[tile + 1] - first
    cdef int64_t count = list_runs(&job.sort, tile, piece - first, pieces, runs)
    cdef char* buffer = job.buffers + worker * job.tiling.buffer_bytes
    if is_sparse(&job.tiling, job.sort.totals[tile]):
        visit_points(&job.sort, tile, runs, count, read_record, job)
        return
    fill_buffer(&job.transfer, &job.tiling, tile, buffer, 0, 1)
    for r in range(count):
        read_run(job, take_run(&job.tiling, runs, r, count), buffer)


cdef void result_task(void* context, int64_t chunk, int worker) noexcept nogil:
    cdef const Job* job = <const Job*> context
    cdef int64_t first = chunk * job.sort.chunk_points, record_bytes = job.tiling.record_bytes
    cdef int64_t count = min(job.sort.chunk_points, job.transfer.count - first)
    load_lines(job.sort.records + first * record_bytes, count * record_bytes)
    write_results(job, first, count, chunk)


cdef bint read_sorted(Job* job) noexcept nogil:
    cdef int64_t tile, piece, pieces, listed = 0
    if not sort_points(&job.sort, job.threads):
        return False
    for tile in range(job.tiling.tiles):
        job.first_pieces[tile], pieces = listed, divide_up(job.sort.totals[tile], PIECE_POINTS)
        for piece in range(listed, listed + pieces):
            job.piece_tiles[piece] = tile
        listed += pieces
    job.first_pieces[job.tiling.tiles] = listed
    parallel_for(piece_task, job, listed, job.threads)
    parallel_for(result_task, job, job.sort.chunks, job.threads)
    return True


cdef bint read_round(Job* job) noexcept nogil:
    """False if a point is refused."""
    cdef int64_t part
    if not job.direct and job.tiling.tiles > 1:
        return read_sorted(job)
    memset(job.refusals, 0, job.parts)
    if job.direct:
        parallel_for(direct_task, job, job.parts, job.threads)
    else:
        parallel_for(copy_task, job, job.parts, job.threads)
        parallel_for(unsorted_task, job, job.parts, job.threads)
    for part in range(job.parts):
        if job.refusals[part]:
            return False
    return True


cdef int64_t lay_out(Job* job, int64_t points, char* base) noexcept nogil:
    """Place the job's scratch, for rounds of `points`, and return its size."""
    cdef int64_t used = 0, tiles = job.tiling.tiles, pieces = tiles + points // PIECE_POINTS
    job.refusals = <uint8_t*> carve(base, &used, job.parts)
    if job.direct:
        return used
    job.sort.transfer, job.sort.tiling = &job.transfer, &job.tiling
    lay_out_sort(&job.sort, points, True, job.threads, base, &used)
    job.buffers = carve(base, &used, job.tiling.buffer_bytes * (job.threads if tiles > 1 else 1))
    job.first_pieces = <int64_t*> carve(base, &used, (tiles + 1) * sizeof(int64_t))
    job.piece_tiles = <int64_t*> carve(base, &used, pieces * sizeof(int64_t))
    return used


cdef int64_t plan_pass(Job* job, const Transfer* transfer, int64_t channel) noexcept nogil:
    """Prepare for the channels from `channel` on, and return the points of a round."""
    job.transfer = part_of(transfer[0], 0, transfer.count, channel, PASS_CHANNELS)
    job.tiling = tiling_for(&job.transfer, False)
    job.direct = transfer.count <= max(<int64_t> FEW_POINTS, job.tiling.tiles) or is_sparse(
        &job.tiling, transfer.count // job.tiling.tiles
    )
    if job.direct or job.tiling.tiles == 1:
        return transfer.count
    return round_points(&job.transfer, job.tiling.record_bytes + sizeof(uint32_t))


def interpolate(GridCall call not None, bint fresh):
    """Write the values and return -1, or return a refused point.

    The values are then unchanged, unless they are `fresh`.
    """
    cdef const Transfer* transfer = &call.transfer
    cdef Job job
    cdef int64_t pass_index, channel, points, first, refused, byte_count = 0
    cdef bint written = True
    if transfer.value_dtype != transfer.dtype:
        raise TypeError("the values must have the grid's dtype")
    if transfer.count == 0 or transfer.channels == 0:
        return first_refused(transfer)
    if not fresh:
        refused = first_refused(transfer)
        if refused >= 0:
            return refused
    job.threads = threads_for_cloud(transfer)
    job.parts = 1 if job.threads == 1 else job.threads * TASKS_PER_THREAD
    for pass_index in range(divide_up(transfer.channels, PASS_CHANNELS)):
        channel = pass_index * PASS_CHANNELS
        points = plan_pass(&job, transfer, channel)
        byte_count = max(byte_count, lay_out(&job, points, NULL))
    cdef Scratch scratch = borrow_scratch(byte_count)
    with nogil:
        for pass_index in range(divide_up(transfer.channels, PASS_CHANNELS)):
            channel = pass_index * PASS_CHANNELS
            points, first = plan_pass(&job, transfer, channel), 0
            lay_out(&job, points, scratch.data)
            while written and first < transfer.count:
                job.transfer = part_of(transfer[0], first, points, channel, PASS_CHANNELS)
                written = read_round(&job)
                first += points
    return_scratch(scratch)
    return -1 if written else max(first_refused(transfer), 0)
