"""Finds the words at given ranks, and counts distinct words.

One column is searched by a quickselect without branches, on one thread or on all. Many short ones
are sorted together by a network whose steps compare whole rows as vectors.
"""

cimport cython
from libc.math cimport sqrt
from libc.stdint cimport INT32_MAX, int32_t, int64_t, uint64_t
from libc.string cimport memcpy
from libcpp.algorithm cimport sort

from ctensor._core.abi cimport FLOAT32
from ctensor._cpu.common.loop cimport GROUP, LOOKAHEAD, prefetch
from ctensor._cpu.common.workers cimport Part, Task, Workers, Workspace, part_start
from ctensor._cpu.groups.indices cimport index_t
from ctensor._cpu.groups.words cimport TOP_WORD, Field, load_words, scale_down, scramble

import numpy as np

cdef enum:
    FEWEST_SAMPLED = 512     # shorter runs choose their pivot among eight words
    SHARED_SAMPLE = 2048
    FEWEST_SHARED = 1 << 15  # fewer words are left to one thread
    MOST_ROUNDS = 48         # after so many poor pivots, a run is sorted
    COMPARED_PAIRWISE = 16
    CACHED_WORDS = 1 << 13


cdef extern from "ctensor/host/loop.h" nogil:
    Filler widest_filler "CT_WIDEST"(Filler function)
    Sorter widest_sorter "CT_WIDEST"(Sorter function)


cdef extern from "ctensor/host/words.h" namespace "ct" nogil:
    int32_t short_word_at(const char* address)
    int64_t full_word(int32_t short_word)
    void order_rows(...)
    void sort_eight(int64_t* words)


cdef inline int64_t divide(int64_t* words, int64_t count, int64_t pivot) noexcept nogil:
    """Move the words below the pivot to the front, and count them."""
    cdef int64_t group[GROUP]
    cdef int64_t below = 0, k = 0, j
    cdef int64_t word
    while k + GROUP <= count:
        for j in range(GROUP):
            group[j] = words[k + j]
        for j in range(GROUP):
            words[k + j] = words[below]
            words[below] = group[j]
            below += group[j] < pivot
        k += GROUP
    for j in range(k, count):
        word = words[j]
        words[j] = words[below]
        words[below] = word
        below += word < pivot
    return below


cdef inline int64_t aim(Wanted wanted, int64_t count, int64_t sampled) noexcept nogil:
    """The pivot's rank in a sample: a little past the target, so that the short side holds it."""
    cdef double fraction = (wanted.ranks[wanted.count // 2] - wanted.passed + 0.5) / count
    cdef double expected = min(fraction, 1 - fraction) * sampled
    cdef int64_t rank = min(<int64_t> (expected + 1 + sqrt(expected)), sampled // 2)
    return rank if fraction < 0.5 else sampled - 1 - rank


cdef inline int64_t word_of_rank(
    int64_t* words, int64_t count, int64_t rank, Workspace space
) noexcept nogil:
    cdef int64_t found
    select_words(words, count, Wanted(&rank, &found, 1, 0), space)
    return found


cdef inline int64_t choose_pivot(
    const int64_t* words, int64_t count, Wanted wanted, Workspace space
) noexcept nogil:
    cdef int64_t few[8]
    cdef int64_t rank = wanted.ranks[wanted.count // 2] - wanted.passed, sampled, step, k
    if count < FEWEST_SAMPLED:
        step = count >> 3
        for k in range(8):
            few[k] = words[k * step + (step >> 1)]
        sort_eight(few)
        if 2 * rank < count:
            return few[1 + (8 * rank > count) + (4 * rank > count) + (8 * rank > 3 * count)]
        rank = count - rank
        return few[6 - (8 * rank > count) - (4 * rank > count) - (8 * rank > 3 * count)]
    sampled = min(<int64_t> sqrt(<double> count), FEWEST_SAMPLED - 1)
    step = count // sampled
    for k in range(sampled):
        space.positions[k] = words[k * step + (step >> 1)]
    return word_of_rank(&space.positions[0], sampled, aim(wanted, count, sampled), space)


cdef inline Wanted split_off(Wanted* wanted, int64_t below) noexcept nogil:
    """Take away, and return, the ranks among the first `below` words."""
    cdef Wanted front = wanted[0]
    front.count = 0
    while front.count < wanted.count and front.ranks[front.count] < front.passed + below:
        front.count += 1
    wanted[0] = Wanted(
        front.ranks + front.count, front.found + front.count, wanted.count - front.count,
        front.passed + below,
    )
    return front


cdef inline void all_equal(Wanted wanted, int64_t word) noexcept nogil:
    cdef int64_t k
    for k in range(wanted.count):
        wanted.found[k] = word


cdef inline void read_off(const int64_t* ascending, Wanted wanted) noexcept nogil:
    cdef int64_t k
    for k in range(wanted.count):
        wanted.found[k] = ascending[wanted.ranks[k] - wanted.passed]


cdef inline int64_t least(const int64_t* words, int64_t count, int64_t flip) noexcept nogil:
    """With a `flip` of -1, the greatest."""
    cdef int64_t found = TOP_WORD
    cdef int64_t k
    for k in range(count):
        found = min(found, words[k] ^ flip)
    return found ^ flip


cdef void select_words(
    int64_t* words, int64_t count, Wanted wanted, Workspace space
) noexcept nogil:
    """Reorders the words. It recurses for the side with fewer ranks, so it stays shallow."""
    cdef int64_t few[8]
    cdef int64_t pivot
    cdef Wanted front
    cdef int64_t below, rank, k
    for _ in range(MOST_ROUNDS):
        if wanted.count == 0:
            return
        if count <= 8:
            for k in range(8):
                few[k] = masked(words[min(k, count - 1)], k < count)
            sort_eight(few)
            read_off(few, wanted)
            return
        rank = wanted.ranks[0] - wanted.passed
        if wanted.count == 1 and (rank == 0 or rank == count - 1):
            wanted.found[0] = least(words, count, -1 if rank else 0)
            return
        pivot = choose_pivot(words, count, wanted, space)
        below = divide(words, count, pivot)
        if below == 0:  # the pivot is the least word, so set its equals aside
            below = count if pivot == TOP_WORD else divide(words, count, pivot + 1)
            all_equal(split_off(&wanted, below), pivot)
        else:
            front = split_off(&wanted, below)
            if front.count > wanted.count:
                if wanted.count:
                    select_words(words + below, count - below, wanted, space)
                wanted, count = front, below
                continue
            if front.count:
                select_words(words, below, front, space)
        words += below
        count -= below
    sort(words, words + count)
    read_off(words, wanted)


@cython.final
cdef class SharedSelection:
    """Every part keeps its own words, and divides them about a pivot that all share."""

    cdef Workers workers
    cdef int64_t[::1] words
    cdef int64_t[::1] firsts, middles, lasts  # what is left of each part, and where that divides
    cdef int64_t pivot

    cdef void divide_part(self, Part part, Workspace space) noexcept nogil:
        cdef int64_t first = self.firsts[part.number], count = self.lasts[part.number] - first
        self.middles[part.number] = first + divide(&self.words[first], count, self.pivot)

    cdef int64_t divide_all(self, int64_t pivot) except -1:
        self.pivot = pivot
        with nogil:
            self.workers.each(<Task> SharedSelection.divide_part, self, self.firsts.shape[0])
        return total_between(self.firsts, self.middles)

    cdef int select(
        self, int64_t[::1] firsts, int64_t[::1] lasts, Wanted wanted, int rounds
    ) except -1:
        if wanted.count == 0:
            return 0
        cdef int64_t count = total_between(firsts, lasts), parts = firsts.shape[0]
        cdef bint is_last = count < FEWEST_SHARED or rounds == 0
        cdef int64_t step = 1 if is_last else count // SHARED_SAMPLE, taken = 0, part, k
        cdef int64_t[::1] sample = np.empty(count // step + parts, np.int64)
        for part in range(parts):
            k = firsts[part]
            while k < lasts[part]:
                sample[taken], taken, k = self.words[k], taken + 1, k + step
        if is_last:
            with nogil:
                select_words(&sample[0], count, wanted, self.workers.own)
            return 0
        cdef int64_t[::1] middles = np.empty(parts, np.int64)
        cdef int64_t rank = aim(wanted, count, taken)
        cdef int64_t pivot = word_of_rank(&sample[0], taken, rank, self.workers.own)
        self.firsts, self.middles, self.lasts = firsts, middles, lasts
        cdef int64_t below = self.divide_all(pivot)
        if below:
            self.select(firsts, middles, split_off(&wanted, below), rounds - 1)
        else:  # the pivot is the least word, so set its equals aside
            below = count if pivot == TOP_WORD else self.divide_all(pivot + 1)
            all_equal(split_off(&wanted, below), pivot)
        return self.select(middles, lasts, wanted, rounds - 1)


cdef int64_t total_between(const int64_t[::1] firsts, const int64_t[::1] lasts) noexcept:
    cdef int64_t total = 0, part
    for part in range(firsts.shape[0]):
        total += lasts[part] - firsts[part]
    return total


cdef int select_together(int64_t[::1] words, Wanted wanted, Workers workers) except -1:
    """As `select_words`, on every thread."""
    cdef SharedSelection selection = SharedSelection()
    cdef int64_t parts = workers.parts_for(words.shape[0]), part
    cdef int64_t[::1] starts = np.empty(parts + 1, np.int64)
    for part in range(parts + 1):
        starts[part] = part_start(words.shape[0], parts, part)
    selection.workers, selection.words = workers, words
    return selection.select(starts[:parts], starts[1:], wanted, MOST_ROUNDS)


cdef int64_t count_distinct(
    const int64_t* words, int64_t count, int64_t* table, uint64_t seed
) noexcept nogil:
    """Distinct words other than TOP_WORD. `table` has space for `2 * count` words."""
    cdef int64_t slots = 2 * count, distinct = 0, word, slot, k, j
    cdef bint is_new
    if count <= COMPARED_PAIRWISE:
        for k in range(count):
            is_new = words[k] != TOP_WORD
            for j in range(k):
                is_new &= words[j] != words[k]
            distinct += is_new
        return distinct
    for k in range(slots):
        table[k] = TOP_WORD
    for k in range(count):
        if count > CACHED_WORDS and k + LOOKAHEAD < count:
            prefetch(table + scale_down(scramble(words[k + LOOKAHEAD], seed), slots))
        word = words[k]
        slot = scale_down(scramble(word, seed), slots)
        while (table[slot] != word) & (table[slot] != TOP_WORD) & (word != TOP_WORD):
            slot = slot + 1 if slot + 1 < slots else 0
        distinct += word < table[slot] and table[slot] == TOP_WORD
        table[slot] = min(word, table[slot])
    return distinct


cdef inline void finish_row(
    Tile* tile, index_t* keys, index_t top, const Field* mask
) noexcept nogil:
    cdef int64_t wanted[<int> TILE_COLUMNS]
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
        load_words(&values, 0, NULL, columns, wide)
        finish_row(tile, wide, <int64_t> TOP_WORD, mask)
        return
    if values.stride == sizeof(float) and columns == TILE_COLUMNS:
        memcpy(narrow, values.data, TILE_COLUMNS * sizeof(float))
        for k in range(TILE_COLUMNS):
            narrow[k] = short_word_at(<char*> (narrow + k))
    else:
        for k in range(columns):
            narrow[k] = short_word_at(values.data + k * values.stride)
    finish_row(tile, narrow, <int32_t> INT32_MAX, mask)


cdef inline void sort_as(Tile* tile, index_t* keys, index_t top) noexcept nogil:
    """Batcher's merge exchange, which takes any number of rows."""
    cdef int64_t rows = tile.rows, half = 1, bit, reach, wanted, distance, row, k
    cdef index_t* upper
    cdef index_t tops[<int> TILE_COLUMNS]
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


cdef void sort_tile(Tile* tile) noexcept nogil:
    if tile.narrow:
        sort_as(tile, <int32_t*> tile.keys, <int32_t> INT32_MAX)
    else:
        sort_as(tile, <int64_t*> tile.keys, <int64_t> TOP_WORD)


fill_row, sort_columns = widest_filler(fill), widest_sorter(sort_tile)


cdef int64_t word_in(const Tile* tile, int64_t row, int64_t column) noexcept nogil:
    if tile.narrow:
        return full_word((<const int32_t*> tile.keys)[row * TILE_COLUMNS + column])
    return (<const int64_t*> tile.keys)[row * TILE_COLUMNS + column]
