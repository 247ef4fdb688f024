"""Copies between strided views of one dtype.

The axes are sorted into the target's memory order and merged. The last one gives the columns of a
plane. Its rows are the axis along which the source is densest if the copy transposes, and otherwise
the axis before. Planes are cut into tiles, and a task is a run of tiles.
"""

cimport cython
from libc.stdint cimport int64_t
from libc.string cimport memcpy
from libcpp.algorithm cimport swap

from ctensor._core.abi cimport MAX_DIMS, View, collapse, item_size, product
from ctensor._core.layout cimport count_of, magnitude
from ctensor._cpu.common.items cimport Bytes1, Bytes2, Bytes4, Bytes8, Bytes16, Item
from ctensor._cpu.common.loop cimport CACHE_LINE, prefetch
from ctensor._cpu.common.workers cimport Part, Task, Workers, Workspace, divide_up, workers_for


cdef extern from "ctensor/host/moves.h" namespace "ct" nogil:
    void transpose_square[T](T* target, int64_t target_step, T* source, int64_t source_step)


cdef enum:
    VECTOR_BYTES = 16  # a row of transpose_square
    # A transposing tile stays in the cache, and reads the source in runs of this length.
    RUN_BYTES = 512
    TILE_BYTES = 64 << 10  # with a vector of padding for each row, it must fit a worker's stage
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

cdef struct Tiling:
    char* target
    char* source
    int64_t size  # of an item
    int ndim      # at least 2; the last two axes are the plane
    int64_t shape[MAX_DIMS]
    int64_t target_strides[MAX_DIMS]
    int64_t source_strides[MAX_DIMS]
    int64_t tile_rows, tile_columns
    int64_t grid[MAX_DIMS]  # tiles along each axis
    int64_t tiles


@cython.final
@cython.no_gc
cdef class Copy:
    cdef const Tiling* tiling

    cdef void run(self, Part part, Workspace space) noexcept nogil:
        copy_by_size(self.tiling, part, <char*> &space.stage[0])


cdef int strided_copy(const View* target, const View* source) except -1:
    """Copy between disjoint, non-empty views of one shape."""
    cdef Tiling tiling
    tiling.size = item_size(target.dtype)
    cdef int64_t byte_count = count_of(target) * tiling.size
    if byte_count == tiling.size:
        memcpy(target.data, source.data, byte_count)
        return 0
    order_axes(&tiling, target, source)
    cut_tiles(&tiling)
    if byte_count < RELEASE_BYTES:
        copy_by_size(&tiling, Part(0, 0, tiling.tiles), NULL)
        return 0
    cdef Workers workers = workers_for(byte_count // 8)
    cdef int64_t tasks = min(tiling.tiles, max(workers.count, byte_count // TASK_BYTES))
    cdef Copy kernel = Copy.__new__(Copy)
    kernel.tiling = &tiling
    with nogil:
        workers.split(<Task> Copy.run, kernel, tiling.tiles, tasks)
    return 0


cdef void order_axes(Tiling* copy, const View* target, const View* source) noexcept nogil:
    """Walk the target forwards through memory, along as few axes as possible, but two or more."""
    cdef int64_t* strides[2]
    cdef int d, place
    copy.target, copy.source = target.data, source.data
    for d in range(target.ndim):
        copy.shape[d] = target.shape[d]
        copy.target_strides[d], copy.source_strides[d] = target.strides[d], source.strides[d]
        if target.strides[d] < 0:
            reverse_axis(copy, d)
        place = d
        while place and copy.target_strides[place - 1] < copy.target_strides[place]:
            swap_axes(copy, place, place - 1)
            place -= 1
    strides[0], strides[1] = copy.target_strides, copy.source_strides
    copy.ndim = collapse(copy.shape, strides, 2, 0, target.ndim, 0)
    if copy.ndim == 1:
        copy.shape[1], copy.target_strides[1], copy.source_strides[1] = 1, 0, 0
        swap_axes(copy, 0, 1)
        copy.ndim = 2


cdef inline void swap_axes(Tiling* copy, int a, int b) noexcept nogil:
    swap(copy.shape[a], copy.shape[b])
    swap(copy.target_strides[a], copy.target_strides[b])
    swap(copy.source_strides[a], copy.source_strides[b])


cdef inline void reverse_axis(Tiling* copy, int axis) noexcept nogil:
    copy.target += (copy.shape[axis] - 1) * copy.target_strides[axis] * copy.size
    copy.source += (copy.shape[axis] - 1) * copy.source_strides[axis] * copy.size
    copy.target_strides[axis] *= -1
    copy.source_strides[axis] *= -1


cdef void cut_tiles(Tiling* copy) noexcept nogil:
    cdef int columns = copy.ndim - 1, rows = copy.ndim - 2, densest = columns, d
    cdef int64_t area = TILE_BYTES // copy.size
    for d in range(rows, -1, -1):
        if 0 < magnitude(copy.source_strides[d]) < magnitude(copy.source_strides[densest]):
            densest = d
    if densest == columns:
        area *= 8  # nothing is read twice, and memcpy likes long runs
        copy.tile_columns = min(copy.shape[columns], area)
    else:
        for d in range(densest, rows):  # the other axes keep their order
            swap_axes(copy, d, d + 1)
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
    copy.grid[rows] = divide_up(copy.shape[rows], copy.tile_rows)
    copy.grid[columns] = divide_up(copy.shape[columns], copy.tile_columns)
    copy.tiles = product(copy.grid, copy.ndim)


cdef void copy_by_size(const Tiling* copy, Part part, char* stage) noexcept nogil:
    """Copy a run of tiles. `stage` is a buffer for transposing, or NULL."""
    if copy.size == 1:
        copy_tiles(copy, part, <Bytes1*> stage)
    elif copy.size == 2:
        copy_tiles(copy, part, <Bytes2*> stage)
    elif copy.size == 4:
        copy_tiles(copy, part, <Bytes4*> stage)
    elif copy.size == 8:
        copy_tiles(copy, part, <Bytes8*> stage)
    else:
        copy_tiles(copy, part, <Bytes16*> stage)


cdef void copy_tiles(const Tiling* copy, Part part, Item* stage) noexcept nogil:
    cdef int64_t place[MAX_DIMS]  # the current tile, within the grid
    cdef int columns = copy.ndim - 1, rows = copy.ndim - 2, d
    cdef Steps to = Steps(copy.target_strides[rows], copy.target_strides[columns])
    cdef Steps of = Steps(copy.source_strides[rows], copy.source_strides[columns])
    cdef int64_t left = part.first, _
    cdef int64_t row, column, target_offset, source_offset
    for d in range(columns, -1, -1):
        place[d] = left % copy.grid[d]
        left //= copy.grid[d]
    for _ in range(part.first, part.last):
        row, column = place[rows] * copy.tile_rows, place[columns] * copy.tile_columns
        target_offset = row * to.row + column * to.column
        source_offset = row * of.row + column * of.column
        for d in range(rows):
            target_offset += place[d] * copy.target_strides[d]
            source_offset += place[d] * copy.source_strides[d]
        copy_tile(
            <Item*> copy.target + target_offset, to, <Item*> copy.source + source_offset, of,
            min(copy.tile_rows, copy.shape[rows] - row),
            min(copy.tile_columns, copy.shape[columns] - column), stage,
        )
        d = columns
        while d and place[d] + 1 == copy.grid[d]:
            place[d] = 0
            d -= 1
        place[d] += 1


cdef inline void copy_tile(
    Item* target, Steps to, Item* source, Steps of, int64_t rows, int64_t columns, Item* stage
) noexcept nogil:
    cdef int64_t side = VECTOR_BYTES // sizeof(Item), stage_step = columns + side, row
    # These strides are among those for which cut_tiles keeps a tile within TILE_BYTES.
    if to.column != 1 or of.row != 1 or magnitude(of.column) <= 1 or min(rows, columns) < side:
        copy_plainly(target, to, source, of, rows, columns)
    elif stage == NULL or rows > RUN_BYTES or rows * magnitude(to.row) * sizeof(Item) <= TILE_BYTES:
        transpose(target, to.row, source, of.column, rows, columns)
    else:  # rows that lie a power of two apart evict each other, so they are gathered first
        transpose(stage, stage_step, source, of.column, rows, columns)
        for row in range(rows):
            memcpy(target + row * to.row, stage + row * stage_step, columns * sizeof(Item))


cdef void copy_plainly(
    Item* target, Steps to, Item* source, Steps of, int64_t rows, int64_t columns
) noexcept nogil:
    cdef int64_t row, k
    if rows == 0 or columns == 0:
        return
    if columns >= SHORT_ROW:
        for row in range(rows):
            copy_run(target + row * to.row, to.column, source + row * of.row, of.column, columns)
    elif rows >= SHORT_ROW and magnitude(of.row) * sizeof(Item) < CACHE_LINE:
        for k in range(columns):
            copy_run(target + k * to.column, to.row, source + k * of.column, of.row, rows)
    else:
        for row in range(rows):
            for k in range(columns):
                target[row * to.row + k * to.column] = source[row * of.row + k * of.column]


cdef inline void copy_run(
    Item* target, int64_t target_step, const Item* source, int64_t source_step, int64_t count
) noexcept nogil:
    cdef Item value
    cdef int64_t start = 0, k
    if target_step == 1 and source_step == 1:
        memcpy(target, source, count * sizeof(Item))
    elif target_step == 1 and source_step == 0:
        value, start = source[0], min(count, 16 + count % 16)
        for k in range(start):
            target[k] = value
        for k in range((count - start) // 16):  # the compiler makes no vectors of single items
            memcpy(target + start + 16 * k, target, 16 * sizeof(Item))
    else:
        while start + 4 <= count:
            for k in range(4):
                target[(start + k) * target_step] = source[(start + k) * source_step]
            start += 4
        for k in range(start, count):
            target[k * target_step] = source[k * source_step]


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
