"""Cells that get so many of the updates that one thread would be left to add them all.

Such a cell is summed a fixed stretch of the updates at a time, and the partial sums are merged in
order. On few threads that costs nothing: the cell is set aside before each stretch. On many, each
stretch has a small table of its own. The bits are the same.
"""

cimport cython
from libc.stdint cimport int64_t, uint8_t, uint32_t
from libc.string cimport memset
from libcpp.algorithm cimport swap_ranges

from ctensor._core.abi cimport MAX_REDUCTIONS
from ctensor._cpu.common.blocks cimport Slice, slice_at
from ctensor._cpu.common.loop cimport BLOCK, CACHE_LINE
from ctensor._cpu.common.workers cimport Workspace, divide_up
from ctensor._cpu.scatter.choose cimport Method
from ctensor._cpu.scatter.fold cimport (
    FOLD_STAGE_BYTES, Fold, Portion, fold_portion, fold_updates, state_size,
)
from ctensor._cpu.scatter.loops cimport FoldLoops, Updates, loops_of

import numpy as np

cdef enum:
    HASH_BITS = 12


cdef bint fold_in_stretches(
    const Fold* fold, const Method* method, Portion portion, Workspace space
) noexcept nogil:
    """`fold_portion`, but a crowded cell is set aside before each stretch and merged after it."""
    if method.crowd_count == 0:
        return fold_portion(fold, &portion, space)
    cdef Portion stretch = portion
    cdef int64_t number
    cdef bint valid = True
    for number in range(portion.first_slice, portion.last_slice):
        stretch.first_slice, stretch.last_slice, stretch.last = number, number + 1, portion.first
        while stretch.last < portion.last:
            stretch.first = stretch.last
            stretch.last = min(stretch.first + method.stretch, portion.last)
            exchange_crowd(fold, method, &stretch, False, space)
            valid &= fold_portion(fold, &stretch, space)
            exchange_crowd(fold, method, &stretch, True, space)
    return valid


cdef void exchange_crowd(
    const Fold* fold, const Method* method, const Portion* stretch, bint merging, Workspace space
) noexcept nogil:
    """Swap the crowded cells for identities, or swap them back and merge in what came since."""
    cdef Slice piece = slice_at(fold.access, &fold.slices, stretch.first_slice)
    cdef char* aside = <char*> &space.stage[FOLD_STAGE_BYTES]
    cdef int64_t origin = fold.places.origin + piece.table_offset, step = fold.slices.table_step
    cdef int64_t size, column, k
    cdef const FoldLoops* loops
    cdef char* row
    cdef int r
    for r in range(fold.work.reduction_count):
        loops, size = loops_of(fold.work.reductions[r].reducer), state_size(fold.work, r)
        if not merging:
            loops.reset(aside, NULL, method.crowd_count * piece.width)
        for k in range(method.crowd_count):
            if stretch.first_place <= method.crowd[k] < stretch.last_place:
                row = stretch.cells[r] + (origin + method.crowd[k] * fold.places.stride) * size
                for column in range(piece.width):
                    swap_ranges(
                        aside + column * size, aside + (column + 1) * size,
                        row + column * step * size,
                    )
                if merging:
                    loops.merge_named(row, step, aside, piece.width, fold.work.spill)
            aside += piece.width * size
        aside += -<size_t> aside % CACHE_LINE


@cython.final
cdef class Crowd:
    """A small table of the crowded cells for each stretch of a round of buckets."""

    cdef int64_t set_up(self, const Fold* fold, const Method* method) except -1:
        """Returns the bytes of one table."""
        cdef int64_t cells = method.crowd_count * fold.slices.tile, k = 0
        cdef int r
        self.fold, self.method, self.multiplier = fold, method, 1
        for r in range(fold.work.reduction_count):
            self.starts[r + 1] = self.starts[r] + CACHE_LINE * divide_up(
                cells * state_size(fold.work, r), CACHE_LINE
            )
        self.numbers = np.zeros(1 << HASH_BITS, np.uint8)
        while k < method.crowd_count:  # about one multiplier in eight suits the largest crowd
            self.multiplier = self.multiplier * 0x2C9277B5U + 0x9E3779B8U
            for k in range(method.crowd_count):
                self.numbers[hash_of(self.multiplier, method.crowd[k])] = k
            k = 0
            while (
                k < method.crowd_count
                and self.numbers[hash_of(self.multiplier, method.crowd[k])] == k
            ):
                k += 1
        self.members = np.empty(1 << HASH_BITS, np.uint32)
        for k in range(1 << HASH_BITS):
            self.members[k] = method.crowd[self.numbers[k]]
        return self.starts[fold.work.reduction_count]

    cdef char* states(self, int64_t stretch, int reduction) noexcept nogil:
        return <char*> &self.tables[stretch, self.starts[reduction]]

    cdef void clear(self, int64_t stretch) noexcept nogil:
        cdef int r
        for r in range(self.fold.work.reduction_count):
            loops_of(self.fold.work.reductions[r].reducer).reset(
                self.states(stretch, r), NULL, self.method.crowd_count * self.fold.slices.tile
            )

    cdef void mark(
        self, const uint32_t* places, uint32_t* keys, int64_t count, uint32_t key
    ) noexcept nogil:
        """Replace the key of each crowded update."""
        cdef const uint32_t* members = &self.members[0]
        cdef uint32_t multiplier = self.multiplier
        cdef uint32_t found[<int> BLOCK]
        cdef int64_t k
        for k in range(count):  # apart, so that the next loop vectorises
            found[k] = members[hash_of(multiplier, places[k])]
        for k in range(count):
            keys[k] ^= (keys[k] ^ key) & -(found[k] == places[k])

    cdef void apply(self, int64_t stretch, Updates* updates, Workspace space) noexcept nogil:
        """Apply updates whose places are all crowded ones, in 32 bits."""
        cdef const uint32_t* places = <const uint32_t*> updates.places
        cdef uint32_t* rows = &space.keys[0]
        cdef const uint8_t* numbers = &self.numbers[0]
        cdef uint32_t multiplier = self.multiplier
        cdef char* cells[<int> MAX_REDUCTIONS]
        cdef int64_t k
        cdef int r
        if self.method.crowd_count == 1:
            memset(rows, 0, updates.count * sizeof(uint32_t))
        else:
            for k in range(updates.count):
                rows[k] = numbers[hash_of(multiplier, places[k])]
        updates.places = <char*> rows
        updates.origin, updates.stride, updates.step = 0, self.fold.slices.tile, 1
        updates.limit, updates.readable = self.method.crowd_count, 0
        for r in range(self.fold.work.reduction_count):
            cells[r] = self.states(stretch, r)
        fold_updates(self.fold, updates, cells, space)

    cdef void merge(self, int64_t stretch, char** cells, const Slice* piece) noexcept nogil:
        cdef const Fold* fold = self.fold
        cdef int64_t origin = fold.places.origin + piece.table_offset, size, k
        cdef int r
        for r in range(fold.work.reduction_count):
            size = state_size(fold.work, r)
            for k in range(self.method.crowd_count):
                loops_of(fold.work.reductions[r].reducer).merge_named(
                    cells[r] + (origin + self.method.crowd[k] * fold.places.stride) * size,
                    fold.slices.table_step, self.states(stretch, r) + k * fold.slices.tile * size,
                    piece.width, fold.work.spill,
                )


cdef inline uint32_t hash_of(uint32_t multiplier, int64_t place) noexcept nogil:
    return <uint32_t> place * multiplier >> (32 - HASH_BITS)
