from libc.stdint cimport int64_t, uint64_t

from ctensor._core.abi cimport FLOAT32
from ctensor._cpu.common.workers cimport Workers, Workspace
from ctensor._cpu.groups.words cimport TOP_WORD, Field


# Positions in sorted order, distinct and ascending, and where the words found at them go.
cdef struct Wanted:
    const int64_t* ranks
    int64_t* found
    int64_t count
    int64_t passed  # words that lie before those being searched

cdef void select_words(int64_t* words, int64_t count, Wanted wanted, Workspace space) noexcept nogil
cdef int select_together(int64_t[::1] words, Wanted wanted, Workers workers) except -1
cdef int64_t count_distinct(
    const int64_t* words, int64_t count, int64_t* table, uint64_t seed
) noexcept nogil


cdef inline int64_t masked(int64_t word, int64_t is_wanted) noexcept nogil:
    """TOP_WORD if `is_wanted` is 0, and `word` if it is 1, without a branch."""
    return word ^ ((word ^ TOP_WORD) & (is_wanted - 1))


cdef enum:
    TILE_COLUMNS = 32

# Row k holds one value of each of TILE_COLUMNS cells: as words or, for float32, as half words.
cdef struct Tile:
    char* keys
    bint narrow
    int64_t rows
    int64_t columns
    int64_t masked[<int> TILE_COLUMNS]
    int64_t tops[<int> TILE_COLUMNS]  # values that are masked, or have the word TOP_WORD


cdef inline bint suits_network(int dtype, int64_t rows, int64_t columns) noexcept nogil:
    """Whether sorting a whole tile is faster than selecting from each of its columns."""
    if dtype == FLOAT32:
        return rows <= 1024 and 4 * columns >= TILE_COLUMNS
    return rows <= 256 and 2 * columns >= TILE_COLUMNS


ctypedef void (*Filler)(Tile* tile, int64_t row, Field values, const Field* mask) noexcept nogil
ctypedef void (*Sorter)(Tile* tile) noexcept nogil

cdef Filler fill_row      # the fields run along the row; it adds to `tile.masked`
cdef Sorter sort_columns  # it also counts `tile.tops`
cdef int64_t word_in(const Tile* tile, int64_t row, int64_t column) noexcept nogil
