"""Sorts many short columns at once, with a network whose steps compare whole rows as vectors.

For groups of a few hundred values this beats selecting from each, whose branches mispredict.
"""

from libc.stdint cimport INT32_MAX, INT64_MAX, int32_t, int64_t, uint64_t
from libc.string cimport memcpy

from ctensor._core.abi cimport FLOAT32
from ctensor._cpu.groups.words cimport SIGN_BIT, Field, load_words

ctypedef void (*Filler)(Tile*, int64_t, Field, const Field*) noexcept nogil
ctypedef void (*Sorter)(Tile*) noexcept nogil


cdef extern from "ctensor/host/loop.h" nogil:
    Filler widest_filler "CT_WIDEST"(Filler function)
    Sorter widest_sorter "CT_WIDEST"(Sorter function)


cdef extern from "ctensor/host/words.h" namespace "ct" nogil:
    int32_t short_word_at(const char* address)
    uint64_t widened(int32_t short_word)
    void order_rows(...)


ctypedef fused key_t:
    int32_t
    int64_t


cdef inline void finish_row(Tile* tile, key_t* keys, key_t top, const Field* mask) noexcept nogil:
    cdef uint64_t wanted[<int> TILE_COLUMNS]
    cdef int64_t columns = tile.columns, k
    if mask != NULL:
        load_words(mask, 0, NULL, columns, wanted)
        for k in range(columns):
            keys[k] = keys[k] if wanted[k] else top
            tile.masked[k] += 1 - wanted[k]
    for k in range(columns, TILE_COLUMNS):
        keys[k] = 0


cdef void fill(Tile* tile, int64_t row, Field values, const Field* mask) noexcept nogil:
    cdef int32_t* narrow = <int32_t*> tile.keys + row * TILE_COLUMNS
    cdef int64_t* wide = <int64_t*> tile.keys + row * TILE_COLUMNS
    cdef int64_t columns = tile.columns, k
    if values.kind != FLOAT32:
        load_words(&values, 0, NULL, columns, <uint64_t*> wide)
        for k in range(columns):
            wide[k] ^= SIGN_BIT  # vector units compare only signed integers
        finish_row(tile, wide, <int64_t> INT64_MAX, mask)
        return
    if values.stride == sizeof(float) and columns == TILE_COLUMNS:
        memcpy(narrow, values.data, TILE_COLUMNS * sizeof(float))
        for k in range(TILE_COLUMNS):
            narrow[k] = short_word_at(<char*> (narrow + k))
    else:
        for k in range(columns):
            narrow[k] = short_word_at(values.data + k * values.stride)
    finish_row(tile, narrow, <int32_t> INT32_MAX, mask)


cdef inline void sort_as(Tile* tile, key_t* keys, key_t top) noexcept nogil:
    """Batcher's merge exchange, which takes any number of rows."""
    cdef int64_t rows = tile.rows, half = 1, bit, reach, wanted, distance, row, k
    cdef key_t* upper
    cdef key_t tops[<int> TILE_COLUMNS]
    for k in range(TILE_COLUMNS):
        tops[k] = 0
    for row in range(rows):
        for k in range(TILE_COLUMNS):
            tops[k] += keys[row * TILE_COLUMNS + k] == top
    for k in range(TILE_COLUMNS):
        tile.tops[k] = tops[k]
    while 2 * half < rows:
        half *= 2
    bit = half
    while bit:
        reach, wanted, distance = half, 0, bit
        while distance:
            row = wanted
            while row + distance < rows:  # over the rows whose `bit` is as `wanted`
                upper = keys + row * TILE_COLUMNS
                order_rows(upper, upper + distance * TILE_COLUMNS, <int> TILE_COLUMNS)
                row += 1 + (((row + 1) & bit) ^ wanted)
            reach, wanted, distance = reach // 2, bit, reach - bit
        bit //= 2


cdef void sort(Tile* tile) noexcept nogil:
    if tile.narrow:
        sort_as(tile, <int32_t*> tile.keys, <int32_t> INT32_MAX)
    else:
        sort_as(tile, <int64_t*> tile.keys, <int64_t> INT64_MAX)


cdef Filler filler = widest_filler(fill)
cdef Sorter sorter = widest_sorter(sort)


cdef void fill_row(Tile* tile, int64_t row, Field values, const Field* mask) noexcept nogil:
    """The fields run along the row. It adds to `tile.masked`."""
    filler(tile, row, values, mask)


cdef void sort_columns(Tile* tile) noexcept nogil:
    """It also counts `tile.tops`."""
    sorter(tile)


cdef uint64_t word_in(const Tile* tile, int64_t row, int64_t column) noexcept nogil:
    if tile.narrow:
        return widened((<const int32_t*> tile.keys)[row * TILE_COLUMNS + column])
    return (<const int64_t*> tile.keys)[row * TILE_COLUMNS + column] ^ SIGN_BIT
