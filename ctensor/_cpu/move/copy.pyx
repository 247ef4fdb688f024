"""Copies between strided views of one dtype.

The axes are sorted into the target's memory order and merged. The last one gives the columns of a
plane. Its rows are the axis along which the source is densest if the copy transposes, and otherwise
the axis before. Planes are cut into tiles, and a task is a run of tiles.
"""

from libc.stdint cimport int64_t
from libc.string cimport memcpy

from ctensor._core.abi cimport MAX_DIMS, View, collapse, item_size, product
from ctensor._core.layout cimport count_of, magnitude
from ctensor._core.threads cimport parallel_for, part_start, threads_for
from ctensor._cpu.common.loop cimport CACHE_LINE, prefetch
from ctensor._cpu.common.scratch cimport STAGE_BYTES, workspace
from ctensor._cpu.common.items cimport Bytes1, Bytes2, Bytes4, Bytes8, Bytes16, Item
from ctensor._cpu.common.views cimport matrix, vector


cdef extern from "ctensor/host/moves.h" namespace "ct" nogil:
    void transpose_square[T](T* target, int64_t target_step, T* source, int64_t source_step)


cdef enum:
    VECTOR_BYTES = 16  # a row of transpose_square
    # A transposing tile stays in the cache, and reads the source in runs of this length.
    RUN_BYTES = 512
    TILE_BYTES = STAGE_BYTES - RUN_BYTES * VECTOR_BYTES  # the stage pads each row with a vector
    # The runs are too short for the processor to predict, so they are fetched this many ahead.
    RUNS_AHEAD = 8
    # Threads that fill one fresh huge page wait for each other.
    TASK_BYTES = 1 << 21
    # Below this many elements, a row is not worth a loop of its own.
    SHORT_ROW = 8
    # Smaller copies keep the GIL.
    RELEASE_BYTES = 1 << 15

# Steps between rows and between columns, in elements.
cdef struct Steps:
    int64_t row, column

cdef struct Copy:
    char* target
    char* source
    int64_t size  # of an item
    int ndim      # at least 2; the last two axes are the plane
    int64_t shape[MAX_DIMS]
    int64_t target_strides[MAX_DIMS]
    int64_t source_strides[MAX_DIMS]
    int64_t tile_rows, tile_columns
    int64_t grid[MAX_DIMS]  # tiles along each axis
    int64_t tiles, tasks


cdef int strided_copy(const View* target, const View* source) except -1:
    """Copy between disjoint, non-empty views of one shape."""
    cdef Copy copy
    cdef int64_t count = count_of(target)
    cdef int threads
    copy.size = item_size(target.dtype)
    if count == 1:
        memcpy(target.data, source.data, copy.size)
        return 0
    order_axes(&copy, target, source)
    cut_tiles(&copy)
    cdef int64_t byte_count = count * copy.size
    if byte_count < RELEASE_BYTES:
        copy.tasks = 1
        run_task(&copy, 0, 0)
        return 0
    threads = threads_for(byte_count // 8)
    copy.tasks = min(copy.tiles, max(threads, byte_count // TASK_BYTES))
    with nogil:
        parallel_for(run_task, &copy, copy.tasks, threads)
    return 0


cdef void order_axes(Copy* copy, const View* target, const View* source) noexcept nogil:
    """Walk the target forwards through memory, along as few axes as possible, but two or more."""
    cdef int64_t* strides[2]
    cdef int d, place
    copy.target, copy.source = target.data, source.data
    for d in range(target.ndim):
        place = d
        while place and copy.target_strides[place - 1] < magnitude(target.strides[d]):
            move_axis(copy, place, place - 1)
            place -= 1
        copy.shape[place] = target.shape[d]
        copy.target_strides[place] = target.strides[d]
        copy.source_strides[place] = source.strides[d]
        if target.strides[d] < 0:
            reverse_axis(copy, place)
    strides[0], strides[1] = copy.target_strides, copy.source_strides
    copy.ndim = collapse(copy.shape, strides, 2, 0, target.ndim, 0)
    if copy.ndim == 1:
        move_axis(copy, 1, 0)
        copy.shape[0], copy.target_strides[0], copy.source_strides[0] = 1, 0, 0
        copy.ndim = 2


cdef inline void move_axis(Copy* copy, int to, int axis) noexcept nogil:
    copy.shape[to] = copy.shape[axis]
    copy.target_strides[to] = copy.target_strides[axis]
    copy.source_strides[to] = copy.source_strides[axis]


cdef inline void reverse_axis(Copy* copy, int axis) noexcept nogil:
    copy.target += (copy.shape[axis] - 1) * copy.target_strides[axis] * copy.size
    copy.source += (copy.shape[axis] - 1) * copy.source_strides[axis] * copy.size
    copy.target_strides[axis] *= -1
    copy.source_strides[axis] *= -1


cdef void cut_tiles(Copy* copy) noexcept nogil:
    cdef int columns = copy.ndim - 1, rows = copy.ndim - 2, densest = columns, d
    cdef int64_t area = TILE_BYTES // copy.size
    for d in range(rows, -1, -1):
        if 0 < magnitude(copy.source_strides[d]) < magnitude(copy.source_strides[densest]):
            densest = d
    if densest == columns:
        area *= 8  # nothing is read twice, and memcpy likes long runs
        copy.tile_columns = min(copy.shape[columns], area)
    else:
        rotate_axis(copy, densest, rows)
        if copy.source_strides[rows] < 0:
            reverse_axis(copy, rows)
        copy.tile_rows = min(copy.shape[rows], RUN_BYTES // copy.size)
        copy.tile_columns = min(copy.shape[columns], area // copy.tile_rows)
    copy.tile_rows = min(copy.shape[rows], area // copy.tile_columns)
    # Whole squares leave ragged edges only at the plane's own.
    if VECTOR_BYTES < copy.tile_rows < copy.shape[rows]:
        copy.tile_rows -= copy.tile_rows % VECTOR_BYTES
    if VECTOR_BYTES < copy.tile_columns < copy.shape[columns]:
        copy.tile_columns -= copy.tile_columns % VECTOR_BYTES
    for d in range(rows):
        copy.grid[d] = copy.shape[d]
    copy.grid[rows] = (copy.shape[rows] - 1) // copy.tile_rows + 1
    copy.grid[columns] = (copy.shape[columns] - 1) // copy.tile_columns + 1
    copy.tiles = product(copy.grid, copy.ndim)


cdef void rotate_axis(Copy* copy, int axis, int to) noexcept nogil:
    """Move `axis` inwards to `to`, keeping the order of the others."""
    cdef int64_t extent = copy.shape[axis]
    cdef int64_t target_stride = copy.target_strides[axis]
    cdef int64_t source_stride = copy.source_strides[axis]
    cdef int d
    for d in range(axis, to):
        move_axis(copy, d, d + 1)
    copy.shape[to] = extent
    copy.target_strides[to] = target_stride
    copy.source_strides[to] = source_stride


cdef void run_task(void* context, int64_t task, int worker) noexcept nogil:
    cdef Copy* copy = <Copy*> context
    if copy.size == 1:
        copy_tiles(<Bytes1*> copy.target, <Bytes1*> copy.source, copy, task)
    elif copy.size == 2:
        copy_tiles(<Bytes2*> copy.target, <Bytes2*> copy.source, copy, task)
    elif copy.size == 4:
        copy_tiles(<Bytes4*> copy.target, <Bytes4*> copy.source, copy, task)
    elif copy.size == 8:
        copy_tiles(<Bytes8*> copy.target, <Bytes8*> copy.source, copy, task)
    else:
        copy_tiles(<Bytes16*> copy.target, <Bytes16*> copy.source, copy, task)


cdef void copy_tiles(Item* target, Item* source, const Copy* copy, int64_t task) noexcept nogil:
    cdef int64_t place[MAX_DIMS]  # the current tile, within the grid
    cdef int columns = copy.ndim - 1, rows = copy.ndim - 2, d
    cdef Steps to = Steps(copy.target_strides[rows], copy.target_strides[columns])
    cdef Steps of = Steps(copy.source_strides[rows], copy.source_strides[columns])
    cdef int64_t first = part_start(copy.tiles, copy.tasks, task), left = first, _
    cdef int64_t row, column, target_offset, source_offset
    for d in range(columns, -1, -1):
        place[d] = left % copy.grid[d]
        left //= copy.grid[d]
    for _ in range(first, part_start(copy.tiles, copy.tasks, task + 1)):
        row, column = place[rows] * copy.tile_rows, place[columns] * copy.tile_columns
        target_offset = row * to.row + column * to.column
        source_offset = row * of.row + column * of.column
        for d in range(rows):
            target_offset += place[d] * copy.target_strides[d]
            source_offset += place[d] * copy.source_strides[d]
        copy_tile(
            target + target_offset, to, source + source_offset, of,
            min(copy.tile_rows, copy.shape[rows] - row),
            min(copy.tile_columns, copy.shape[columns] - column),
        )
        d = columns
        while d and place[d] + 1 == copy.grid[d]:
            place[d] = 0
            d -= 1
        place[d] += 1


cdef inline void copy_tile(
    Item* target, Steps to, Item* source, Steps of, int64_t rows, int64_t columns
) noexcept nogil:
    cdef int64_t side = VECTOR_BYTES // sizeof(Item)
    # These strides are among those for which cut_tiles keeps a tile within TILE_BYTES.
    if to.column == 1 and of.row == 1 and magnitude(of.column) > 1 and min(rows, columns) >= side:
        transpose_tile(target, to.row, source, of.column, rows, columns)
    else:
        copy_plainly(target, to, source, of, rows, columns)


cdef void copy_plainly(
    Item* target_data, Steps to, Item* source_data, Steps of, int64_t rows, int64_t columns
) noexcept nogil:
    cdef Item[:, :] target = matrix(target_data, rows, columns, to.row, to.column)
    cdef const Item[:, :] source = matrix(source_data, rows, columns, of.row, of.column)
    cdef int64_t row, k
    if rows == 0 or columns == 0:
        return
    if columns >= SHORT_ROW:
        for row in range(rows):
            copy_run(&target[row, 0], to.column, &source[row, 0], of.column, columns)
    elif rows >= SHORT_ROW and magnitude(of.row) * sizeof(Item) < CACHE_LINE:
        for k in range(columns):
            copy_run(&target[0, k], to.row, &source[0, k], of.row, rows)
    else:
        for row in range(rows):
            for k in range(columns):
                target[row, k] = source[row, k]


cdef inline void copy_run(
    Item* target_data, int64_t target_step, const Item* source_data, int64_t source_step,
    int64_t count,
) noexcept nogil:
    cdef Item[:] target = vector(target_data, count, target_step)
    cdef const Item[:] source = vector(source_data, count, source_step)
    cdef Item[::1] dense = vector(target_data, count)
    cdef Item value
    cdef int64_t start = 0, k
    if target_step == 1 and source_step == 1:
        memcpy(target_data, source_data, count * sizeof(Item))
    elif target_step == 1 and source_step == 0:
        value = source[0]
        for k in range(count):
            dense[k] = value
    else:
        while start + 4 <= count:
            for k in range(4):
                target[start + k] = source[start + k]
            start += 4
        for k in range(start, count):
            target[k] = source[k]


cdef void transpose_tile(
    Item* target, int64_t target_step, Item* source, int64_t source_step,
    int64_t rows, int64_t columns,
) noexcept nogil:
    """Rows that lie a power of two apart evict each other, so they are gathered in a stage."""
    cdef int64_t stage_step = columns + VECTOR_BYTES // sizeof(Item), row
    if (
        rows * magnitude(target_step) * sizeof(Item) <= TILE_BYTES or rows > RUN_BYTES
        or workspace() == NULL
    ):
        transpose(target, target_step, source, source_step, rows, columns)
        return
    cdef Item* stage = <Item*> workspace().stage
    transpose(stage, stage_step, source, source_step, rows, columns)
    for row in range(rows):
        memcpy(target + row * target_step, stage + row * stage_step, columns * sizeof(Item))


cdef void transpose(
    Item* target, int64_t target_step, Item* source, int64_t source_step,
    int64_t rows, int64_t columns,
) noexcept nogil:
    cdef int64_t side = VECTOR_BYTES // sizeof(Item), line = CACHE_LINE // sizeof(Item)
    cdef int64_t whole_rows = rows - rows % side, whole_columns = columns - columns % side
    cdef int64_t row, column = 0, k
    cdef Steps to = Steps(target_step, 1), of = Steps(1, source_step)
    while column < whole_columns:
        row = 0
        while row < whole_rows:
            if row % line == 0:
                for k in range(side):
                    prefetch(source + (column + RUNS_AHEAD + k) * source_step + row)
            transpose_square(
                target + row * target_step + column, target_step,
                source + column * source_step + row, source_step,
            )
            row += side
        column += side
    copy_plainly(target + column, to, source + column * source_step, of, rows, columns - column)
    copy_plainly(
        target + whole_rows * target_step, to, source + whole_rows, of, rows - whole_rows, column
    )
