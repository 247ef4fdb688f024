from libc.stdint cimport int64_t, uint64_t

from ctensor._core.abi cimport FLOAT32
from ctensor._cpu.groups.words cimport Field

cdef enum:
    TILE_COLUMNS = 32

# Row k holds one value of each of TILE_COLUMNS cells: as words or, for float32, in half the room.
cdef struct Tile:
    char* keys
    bint narrow
    int64_t rows
    int64_t columns
    int64_t masked[<int> TILE_COLUMNS]
    int64_t tops[<int> TILE_COLUMNS]  # values that are masked, or have the word TOP_WORD


cdef inline bint suits_network(int dtype, int64_t rows, int64_t columns) noexcept nogil:
    """This affects only speed."""
    if dtype == FLOAT32:
        return rows <= 1024 and 4 * columns >= TILE_COLUMNS
    return rows <= 256 and 2 * columns >= TILE_COLUMNS


cdef void fill_row(Tile* tile, int64_t row, Field values, const Field* mask) noexcept nogil
cdef void sort_columns(Tile* tile) noexcept nogil
cdef uint64_t word_in(const Tile* tile, int64_t row, int64_t column) noexcept nogil
