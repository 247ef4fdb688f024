"""Cells that get so many of the updates that one thread would be left to add them all.

Such a cell is summed a fixed stretch of the updates at a time, and the partial sums are merged in
order. On few threads that costs nothing: the cell is set aside before each stretch. On many, each
stretch has a small table of its own. The bits are the same.
"""

from libc.stdint cimport int64_t, uint8_t, uint32_t
from libc.string cimport memset
from libcpp.algorithm cimport swap_ranges

from ctensor._core.abi cimport Scatter
from ctensor._core.reducers cimport REDUCERS
from ctensor._cpu.common.load cimport Span
from ctensor._cpu.common.producer cimport Block
from ctensor._cpu.common.resolve cimport Places
from ctensor._cpu.common.slices cimport Slice, slice_at
from ctensor._cpu.common.loop cimport CACHE_LINE, GROUP
from ctensor._cpu.scatter.apply cimport Job, Share, apply_block, apply_share, state_bytes
from ctensor._cpu.scatter.leaves cimport leaves_of
from ctensor._cpu.common.scratch cimport workspace
from ctensor._cpu.scatter.tuning cimport STRETCH
from ctensor._cpu.common.views cimport vector


cdef inline int64_t size_of(const Scatter* work, int r) noexcept nogil:
    return REDUCERS[work.reductions[r].reducer].state_size


cdef inline char* cell_at(
    const Job* job, const Share* share, const Slice* piece, int r, int64_t place
) noexcept nogil:
    cdef int64_t offset = job.places.origin + piece.table_offset + place * job.places.stride
    return share.cells[r] + offset * size_of(job.work, r)


cdef void exchange(
    const Job* job, const Share* share, const Crowd* crowd, bint merging
) noexcept nogil:
    """Swap the share's crowded cells for identities, or take those back and merge them in."""
    cdef Slice piece = slice_at(job.access, &job.slices, share.first_slice)
    cdef char* aside = workspace().stage
    cdef char* cell
    cdef int64_t size, step, column, k
    cdef int reducer, r
    for r in range(job.work.reduction_count):
        reducer, size = job.work.reductions[r].reducer, size_of(job.work, r)
        step = job.slices.table_step * size
        if not merging:
            leaves_of(reducer).reset(aside, crowd.count * piece.width)
        for k in range(crowd.count):
            if share.first_place <= crowd.places[k] < share.last_place:
                cell = cell_at(job, share, &piece, r, crowd.places[k])
                for column in range(piece.width):
                    swap_ranges(aside + column * size, aside + (column + 1) * size, cell)
                    cell += step
                if merging:
                    leaves_of(reducer).merge(cell - piece.width * step, step, aside, piece.width)
            aside += piece.width * size
        aside += -<size_t> aside % CACHE_LINE


cdef bint apply_in_stretches(const Job* job, const Share* share, const Crowd* crowd) noexcept nogil:
    """`apply_share`, for a crowd that may be empty."""
    if crowd.count == 0:
        return apply_share(job, share)
    cdef Share part = share[0]
    cdef int64_t number
    cdef bint valid = True
    for number in range(share.first_slice, share.last_slice):
        part.first_slice, part.last_slice = number, number + 1
        part.last_update = share.first_update
        while part.last_update < share.last_update:
            part.first_update = part.last_update
            part.last_update = min(part.first_update + STRETCH, share.last_update)
            exchange(job, &part, crowd, False)
            valid &= apply_share(job, &part)
            exchange(job, &part, crowd, True)
    return valid


cdef inline int64_t table_cells(const Job* job, const Crowd* crowd) noexcept nogil:
    """The other updates go to GROUP spare rows. Rounding up gives each table its own lines."""
    return ((crowd.count + GROUP) * job.slices.tile - 1) // CACHE_LINE * CACHE_LINE + CACHE_LINE


cdef int64_t annex_bytes(const Job* job, const Crowd* crowd) noexcept nogil:
    """For each stretch."""
    return table_cells(job, crowd) * state_bytes(job.work)


cdef inline uint32_t hash_of(uint32_t multiplier, int64_t place) noexcept nogil:
    return <uint32_t> place * multiplier >> (32 - HASH_BITS)


cdef void open_annex(Annex* annex, const Job* job, const Crowd* crowd, char* tables) noexcept nogil:
    """The places are distinct, and fit in 32 bits."""
    cdef int64_t k = 0
    annex.job, annex.crowd, annex.tables, annex.multiplier = job[0], crowd, tables, 1
    annex.job.places = Places(0, job.slices.tile, crowd.count + GROUP, True)
    annex.job.slices.table_step, annex.job.large = 1, False
    while k < crowd.count:  # about one multiplier in eight gives the largest crowd no collision
        annex.multiplier = annex.multiplier * 0x2C9277B5U + 0x9E3779B8U
        memset(annex.numbers, 0, sizeof(annex.numbers))
        for k in range(crowd.count):
            annex.numbers[hash_of(annex.multiplier, crowd.places[k])] = k
        k = 0
        while k < crowd.count and annex.numbers[hash_of(annex.multiplier, crowd.places[k])] == k:
            k += 1


cdef Share share_of(const Annex* annex, int64_t stretch) noexcept nogil:
    cdef Share share
    cdef char* table = annex.tables + stretch * annex_bytes(&annex.job, annex.crowd)
    cdef int r
    share.first_place, share.last_place = 0, annex.job.places.limit
    for r in range(annex.job.work.reduction_count):
        share.cells[r] = table
        table += table_cells(&annex.job, annex.crowd) * size_of(annex.job.work, r)
    return share


cdef void clear_stretch(const Annex* annex, int64_t stretch) noexcept nogil:
    cdef Share share = share_of(annex, stretch)
    cdef int64_t cells = annex.crowd.count * annex.job.slices.tile, size
    cdef int r
    for r in range(annex.job.work.reduction_count):
        leaves_of(annex.job.work.reductions[r].reducer).reset(share.cells[r], cells)
        # The spare rows hold NaN, which no update can make overflow.
        size = size_of(annex.job.work, r)
        memset(share.cells[r] + cells * size, 0xFF, GROUP * annex.job.slices.tile * size)


cdef Span find_crowded(
    const Annex* annex, Span span, int64_t[::1] places, bint all_kept
) noexcept nogil:
    """Mark the crowded places skipped, and return the updates to `divert`.

    The other updates go along, to spare rows, unless some are skipped: those must not be computed.
    """
    cdef int64_t[::1] rows = vector(workspace().positions, span.count)
    cdef int64_t[::1] picks = vector(workspace().picks, span.count)
    cdef const uint8_t[::1] numbers = vector(annex.numbers, 1 << HASH_BITS)
    cdef const int64_t[::1] crowded = vector(annex.crowd.places, annex.crowd.count)
    cdef uint32_t multiplier = annex.multiplier
    cdef int64_t count = 0, number, spare, hit, k
    for k in range(rows.shape[0]):
        number, spare = numbers[hash_of(multiplier, places[k])], crowded.shape[0] + (k & GROUP - 1)
        hit = -<int64_t> (crowded[number] == places[k])
        rows[k] = spare ^ (spare ^ number) & hit
        places[k] |= hit
    if all_kept:
        return span
    for k in range(rows.shape[0]):
        number = rows[k]
        rows[count], picks[count] = number, span.first + k
        count += number < crowded.shape[0]
    return Span(0, count, &picks[0])


cdef void divert(const Annex* annex, int64_t stretch, Slice piece, Block* block) noexcept nogil:
    """Apply the updates that `find_crowded` returned to the stretch's table."""
    cdef Share share = share_of(annex, stretch)
    block.places, block.place_size = <char*> workspace().positions, sizeof(int64_t)
    block.readable = piece.table_offset = 0
    apply_block(&annex.job, &share, &piece, block)


cdef void merge_annex(
    const Annex* annex, int64_t stretches, const Job* job, const Share* share, const Slice* piece
) noexcept nogil:
    cdef int64_t stretch, size, k
    cdef Share partial
    cdef int r
    for stretch in range(stretches):
        partial = share_of(annex, stretch)
        for r in range(job.work.reduction_count):
            size = size_of(job.work, r)
            for k in range(annex.crowd.count):
                leaves_of(job.work.reductions[r].reducer).merge(
                    cell_at(job, share, piece, r, annex.crowd.places[k]),
                    job.slices.table_step * size, partial.cells[r] + k * job.slices.tile * size,
                    piece.width,
                )
