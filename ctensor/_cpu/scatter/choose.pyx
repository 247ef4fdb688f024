"""Chooses a scatter's method, from numbers alone. docs/architecture.md compares the methods."""

from libc.stdint cimport INT32_MAX, int64_t

from ctensor._core.reducers cimport EXACT, SEQUENTIAL
from ctensor._cpu.scatter cimport tuning
from ctensor._cpu.common.loop cimport CACHE_LINE

cdef tuple DIVISIONS = ("undivided", "axis", "slices", "owners", "neighbours", "buckets")


cdef inline bint can_split(const Sizes* sizes) noexcept nogil:
    return sizes.order != SEQUENTIAL and sizes.free_parts == 0


cdef int64_t lane_count(const Sizes* sizes, int threads) noexcept nogil:
    """0 for none, whatever the threads. Only lanes that cannot change the bits follow them."""
    cdef int64_t elements = sizes.updates * sizes.width, lanes = 2
    if not can_split(sizes) or sizes.width >= tuning.WIDE_SLICES:
        return 0
    cdef int64_t most = min(
        elements // tuning.LANE_WORK, elements // sizes.cells // tuning.UPDATES_PER_CELL
    )
    if most < 2 or sizes.cells > tuning.LARGEST_LANE_BYTES // sizes.cell_bytes:
        return 0
    cdef int64_t lane_bytes = sizes.cells * sizes.cell_bytes
    most = min(most, tuning.MAX_LANES)
    while 2 * lanes <= most and (
        lane_bytes <= tuning.SMALL_LANE_BYTES if lanes < tuning.FEW_LANES
        else 2 * lanes * lane_bytes <= tuning.MANY_LANES_BYTES
    ):
        lanes *= 2
    if sizes.order != EXACT and not sizes.any_bits:
        return lanes
    if sizes.cell_bytes <= tuning.CHEAP_STATE_BYTES or most >= 2 * tuning.FEW_LANES:
        lanes = min(most, tuning.EXACT_LANES_BYTES // lane_bytes)
    return min(lanes, <int64_t> threads)


cdef bint may_crowd(const Sizes* sizes) noexcept nogil:
    """Whether cells that get many of the updates are summed in stretches."""
    return (
        can_split(sizes) and sizes.updates >= tuning.CROWD_UPDATES
        and sizes.updates * sizes.width >= tuning.CROWD_ELEMENTS
        and sizes.width * sizes.cell_bytes <= tuning.CROWD_ROW_BYTES
        and lane_count(sizes, tuning.MAX_LANES) < tuning.CROWD_LANES
    )


cdef inline bint suits_owners(const Sizes* sizes) noexcept nogil:
    """Whether others' updates are nearly free to pass over, or cheap beside an owner's own."""
    return (
        sizes.bare and sizes.row_bytes <= tuning.CHEAP_STATE_BYTES
        or sizes.row_bytes >= tuning.SLOW_ROW_BYTES
    )


cdef bint sorting_saves_misses(const Sizes* sizes, Pattern pattern, int threads) noexcept nogil:
    """Whether buckets pay even on one or two threads."""
    if sizes.slices > 1 or sizes.table_bytes <= tuning.SLOW_TABLE_BYTES:
        return False
    if sizes.table_bytes < tuning.UNCACHED_BYTES and (threads == 1 or suits_owners(sizes)):
        return False
    if sizes.laid_out and not pattern.crowded:
        return True
    cdef int64_t lines = sizes.table_bytes // max(sizes.row_bytes, CACHE_LINE)
    cdef int64_t carried = sizes.row_bytes * (sizes.row_bytes < tuning.MOVED_ROW_BYTES)
    cdef int64_t in_a_round = min(
        sizes.updates // (2 if carried else 1), tuning.ROUND_BYTES // (carried + 4)
    )
    return pattern.scattered and in_a_round >= tuning.FEWEST_PER_LINE * lines


cdef Method choose_method(const Sizes* sizes, Pattern pattern, int threads) noexcept nogil:
    cdef int64_t lanes = lane_count(sizes, threads), busy = max(lanes, 1)
    cdef int each = (threads - 1) // busy + 1
    cdef bint divisible = (
        sizes.updates >= busy * tuning.FEWEST_DIVIDED_UPDATES
        and sizes.updates * sizes.width >= busy * tuning.FEWEST_DIVIDED_ELEMENTS
    )
    cdef bint sortable = (
        divisible and sizes.places <= INT32_MAX
        and (pattern.crowded or sizes.table_bytes >= tuning.SMALLEST_DIVIDED_BYTES)
    )
    cdef int64_t sorting_cost = (
        tuning.NEAR_SORTING_COST if sizes.table_bytes <= tuning.NEAR_BYTES
        else tuning.FAR_SORTING_COST
    )
    if sortable and sorting_saves_misses(sizes, pattern, threads):
        return Method(lanes, BY_BUCKETS, threads)
    if each == 1:
        return Method(lanes, UNDIVIDED, 1)
    if sizes.free_parts >= threads:
        return Method(lanes, BY_AXIS, threads)
    if sizes.slices >= each or sizes.row_bytes >= each * tuning.NARROWEST_TILE_BYTES:
        return Method(lanes, BY_SLICES, each)
    if (
        divisible and not pattern.crowded and threads > (2 * lanes or 1) * sizes.slices
        and 2 * threads * busy * pattern.reach <= 1
    ):
        return Method(lanes, BY_NEIGHBOURS, threads)
    if sortable and threads > sorting_cost * busy * sizes.slices:
        return Method(lanes, BY_BUCKETS, threads)
    if sizes.row_bytes >= tuning.SLOW_ROW_BYTES or sizes.table_bytes > tuning.SLOW_TABLE_BYTES:
        return Method(lanes, BY_OWNERS, each)
    return Method(lanes, BY_SLICES if sizes.slices > 1 else UNDIVIDED, each)


cdef str name_of(Method method, bint crowded):
    return f"{method.lanes} lanes, {DIVISIONS[method.division]}{', crowded' * crowded}"


def method_for(Sizes sizes, Pattern pattern, int threads):
    pattern.crowded &= may_crowd(&sizes)
    return name_of(choose_method(&sizes, pattern, threads), pattern.crowded)
