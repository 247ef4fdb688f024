"""Chooses a scatter's method, from its sizes and a sample of its index.

Three things decide how sums are split, and so their bits. They follow sizes and data alone:

    lanes          runs of the updates go to private tables, which are merged in order
    segments       a Plan's bins are visited in turn, in place of lanes
    crowded cells  those with many of the updates are summed a stretch at a time (crowd.pyx)

`choose_lanes` settles the first two. `choose_division` then finds the crowded cells, and picks how
the threads divide a lane, or the whole scatter (divide.pyx, buckets.pyx). That changes no bit.
Before all this, run.pyx may give wide rows a Plan, and picks the float32 cells to sum in float64.
"""

from libc.stdint cimport INT32_MAX, INT64_MAX, int64_t, uint8_t, uint64_t
from libc.string cimport memset
from libcpp.algorithm cimport lower_bound, sort, unique, upper_bound

from ctensor._core.abi cimport FASTEST, Access, Grouping, Scatter, item_size
from ctensor._core.reducers cimport EXACT, REDUCERS, SEQUENTIAL
from ctensor._cpu.common.blocks cimport elements_per_update
from ctensor._cpu.common.load cimport Span, moves_within_updates
from ctensor._cpu.common.loop cimport BLOCK, CACHE_LINE
from ctensor._cpu.common.resolve cimport next_span, resolve_places
from ctensor._cpu.common.workers cimport Workers, Workspace, divide_up, part_start, workers_for
from ctensor._cpu.scatter.fold cimport Fold, keeps_positions, place_bytes

# Changing one of these changes the bits of `reproducible` results. None may follow the machine.
cdef enum:
    MAX_LANES = 64
    LANE_WORK = 1 << 15         # elements that make a lane worth starting
    UPDATES_PER_CELL = 4        # in each lane, so that clearing and merging it stay cheap
    UPDATES_PER_WORD = 3        # of the table, for two lanes where nothing else divides well
    WIDE_SLICES = 1024          # slices this large divide well without lanes
    FEW_LANES = 8
    SMALL_LANE_BYTES = 3 << 20  # a larger table gets two lanes, and a smaller one up to FEW_LANES
    MANY_LANES_BYTES = 8 << 20  # the scratch for more

    STRETCH = 1 << 15           # updates whose sum a crowded cell takes in at once
    SAMPLE = 1024               # updates that are looked at to find the crowded cells
    CROWD_ELEMENTS = 1 << 21    # below these, one chain of additions is short enough
    CROWD_UPDATES = 1 << 18
    CROWD_ROW_BYTES = 512       # a wider row is never crowded
    CROWD_LANES = 16            # from here on the lanes share out a crowded cell well enough

    WEIGHTED_ROW_BYTES = 32     # fetching weights at random only pays beside such a row,
    CACHED_WEIGHTS = 1 << 19    # or if they are this few,
    LONG_RUN = 12               # and a bin has this many

# These affect only speed.
cdef enum:
    EXACT_LANES_BYTES = 64 << 20  # the scratch for lanes that round nothing, and follow the threads
    UNCACHED_BYTES = 16 << 20     # a table that stays in no cache
    FEWEST_PER_LINE = 3               # updates for each cache line, for sorting them to pay
    FEWEST_DIVIDED_ELEMENTS = 1 << 18
    FEWEST_DIVIDED_UPDATES = 1 << 14
    SMALLEST_DIVIDED_BYTES = 1 << 17  # threads would share the cache lines of a smaller table
    SHARED_ROW_BYTES = 8192           # a thread's part of a row; less, and prefetches collide
    SHARED_RANGE = 32  # a shorter range of the last axis would share cache lines with the next

    # `study_blocks` reads so many runs of so many updates, and notes their pages in a hashed set.
    SAMPLED_BLOCKS = 6
    SAMPLED_UPDATES = 512
    PAGE = 4096
    PAGE_SET = 1 << 15

# What the choice depends on, apart from the values of the index.
cdef struct Sizes:
    int64_t updates
    int64_t width        # elements in each update
    int64_t cells
    int64_t cell_bytes   # over all the reductions
    int64_t cached_bytes  # CACHED_BYTES, or twice that for exact sums, whose work hides a miss
    int order            # what splitting the updates does to the bits; SEQUENTIAL if it may not
    bint any_bits        # "fastest"
    int64_t free_parts   # into which an update axis that moves the table can be cut; 0 without one
    int64_t slices
    int64_t row_bytes    # of one update's cells in one slice
    int64_t places
    int64_t table_bytes  # of one slice
    bint planned
    bint is_light        # an update is a place and one value, and so sorts quickly

# What a sample of the index shows.
cdef struct Pattern:
    bint crowded    # a few cells get many of the updates
    bint scattered  # nearly every update reaches another page than those before it
    double reach    # the share of all updates that fall among the places of consecutive ones
    bint even       # as in a Method

# What `force` asked for.
cdef struct Forced:
    bint active
    int division    # -1 to leave the choice, as for `lanes`
    int64_t lanes
    bint crowded

cdef enum:
    FORCED_STRETCH = 256

cdef Forced forced = Forced(False, -1, -1, False)
DIVISIONS = ("slices", "axis", "owners", "neighbours", "buckets", "segments")


def force(division=None, lanes=None, bint crowded=False):
    """For tests: use a method wherever it is valid, on every thread, however small the input.

    Without arguments, it restores the choice.
    """
    forced.division = -1 if division is None else DIVISIONS.index(division)
    forced.lanes = -1 if lanes is None else min(max(lanes, 0), <int> MAX_LANES)
    forced.crowded = crowded
    forced.active = forced.division >= 0 or forced.lanes >= 0 or crowded


cdef Workers workers_for_scatter(int64_t elements):
    return workers_for(INT64_MAX if forced.active else elements)


cdef inline bint can_split(const Sizes* sizes) noexcept nogil:
    """Whether one cell's updates may be summed in parts, and no axis divides them for free."""
    return sizes.order != SEQUENTIAL and sizes.free_parts == 0


cdef inline bint sorting_pays(int threads, int64_t busy) noexcept nogil:
    """Where only `busy` threads would have work. In a cached table, it is 2 to 3 times as much."""
    return 2 * threads >= 5 * busy


cdef int64_t lane_count(const Sizes* sizes, int threads) noexcept nogil:
    """0 for none, whatever the threads. Only lanes that cannot change the bits follow them."""
    cdef int64_t elements = sizes.updates * sizes.width, lanes = 2
    if not can_split(sizes) or sizes.width >= WIDE_SLICES or elements < 2 * LANE_WORK:
        return 0
    cdef int64_t per_cell = elements // sizes.cells
    cdef int64_t most = min(elements // LANE_WORK, per_cell // UPDATES_PER_CELL, MAX_LANES)
    if sizes.width * sizes.cell_bytes < CACHE_LINE and (
        per_cell >= UPDATES_PER_WORD * divide_up(sizes.cell_bytes, 8)
    ):
        most = max(most, 2)
    if most < 2 or sizes.cells > sizes.cached_bytes // sizes.cell_bytes:
        return 0
    cdef int64_t lane_bytes = sizes.cells * sizes.cell_bytes
    # A power of two divides evenly among the usual thread counts.
    while 2 * lanes <= most and (
        lane_bytes <= SMALL_LANE_BYTES if lanes < FEW_LANES
        else 2 * lanes * lane_bytes <= MANY_LANES_BYTES
    ):
        lanes *= 2
    if sizes.order != EXACT and not sizes.any_bits:
        return lanes
    if sizes.cell_bytes <= 8:  # beside sorting, even a lane with few updates for each cell is cheap
        most = min(elements // LANE_WORK, 2 * per_cell // 3, MAX_LANES)
    if sizes.cell_bytes <= 8 or most >= 2 * FEW_LANES:  # larger states are slow to clear and merge
        lanes = min(most, EXACT_LANES_BYTES // lane_bytes)
    if (
        sorting_pays(threads, lanes) and sizes.slices == 1 and lane_bytes >= SMALLEST_DIVIDED_BYTES
        and elements >= 2 * FEWEST_DIVIDED_ELEMENTS
    ):
        return 2  # more would only shorten the rounds
    return min(lanes, <int64_t> threads)


cdef bint may_crowd(const Sizes* sizes) noexcept nogil:
    """Whether cells that get many of the updates are summed in stretches."""
    if not can_split(sizes) or sizes.width * sizes.cell_bytes > CROWD_ROW_BYTES:
        return False
    return forced.crowded or (
        sizes.updates >= CROWD_UPDATES and sizes.updates * sizes.width >= CROWD_ELEMENTS
        and lane_count(sizes, MAX_LANES) < CROWD_LANES
    )


cdef bint sorting_saves_misses(const Sizes* sizes, Pattern pattern, int threads) noexcept nogil:
    """Whether buckets pay even on one or two threads."""
    cdef int64_t most_bytes = max(sizes.cached_bytes, UNCACHED_BYTES * (threads == 1))
    if sizes.slices > 1 or sizes.table_bytes <= most_bytes:
        return False
    cdef int64_t lines = sizes.table_bytes // max(sizes.row_bytes, CACHE_LINE)
    cdef int64_t moved_bytes = sizes.row_bytes if sizes.row_bytes < WIDE_ROW_BYTES else 0
    if moved_bytes >= CACHE_LINE and sizes.width >= 8:  # moving such a row costs more than a miss
        return False
    cdef int64_t in_a_round = min(
        sizes.updates // (2 if moved_bytes and not sizes.planned else 1),
        (SORTED_BYTES << sizes.planned) // (moved_bytes + 4),
    )
    return pattern.scattered and in_a_round >= FEWEST_PER_LINE * lines


cdef Division division_for(
    const Sizes* sizes, Pattern pattern, int64_t lanes, int threads
) noexcept nogil:
    """The first division that suits, from the cheapest on. BY_SLICES may leave threads idle."""
    cdef int64_t tables = max(lanes, 1), threads_each = divide_up(threads, tables)
    cdef bint divisible = (
        sizes.updates >= tables * FEWEST_DIVIDED_UPDATES
        and sizes.updates * sizes.width >= tables * FEWEST_DIVIDED_ELEMENTS
    )
    cdef bint sortable = (
        divisible and sizes.places <= INT32_MAX
        and (pattern.crowded or sizes.table_bytes >= SMALLEST_DIVIDED_BYTES)
    )
    if sortable and sorting_saves_misses(sizes, pattern, threads):
        return BY_BUCKETS
    if threads_each == 1:
        return BY_SLICES
    if sizes.free_parts >= threads:
        return BY_AXIS
    if (
        sizes.slices >= threads_each or sizes.row_bytes >= threads_each * SHARED_ROW_BYTES
        or sizes.places < threads_each and sizes.row_bytes >= SHARED_ROW_BYTES // 4
    ):
        return BY_SLICES
    # Neighbours pay if most runs of updates fall within one owner's range.
    if (
        divisible and not pattern.crowded and threads > (2 * lanes or 1) * sizes.slices
        and 2 * threads * tables * pattern.reach <= 1
    ):
        return BY_NEIGHBOURS
    cdef bint sorts_early = sizes.is_light and lanes == 0 and not pattern.crowded
    if sortable and (
        sorting_pays(threads, tables * sizes.slices)
        or sizes.slices == 1 and sizes.table_bytes > CACHED_BYTES // (3 if sorts_early else 1)
        and (pattern.crowded or pattern.scattered and sizes.row_bytes < CACHE_LINE)
    ):
        return BY_BUCKETS
    # Each owner reads the whole index, which pays only if an update is slow.
    if sizes.row_bytes >= CACHE_LINE + (sizes.width == 1) or sizes.table_bytes > CACHED_BYTES:
        return BY_OWNERS
    return BY_SLICES


cdef int64_t free_parts(const Access* access, int axis) noexcept nogil:
    """Into how many ranges an update axis can be cut that reach different cells, or 0."""
    if access.table.strides[axis] == 0:
        return 0
    return max(1, access.shape[axis] // (SHARED_RANGE if axis == access.update_ndim - 1 else 1))


cdef Sizes sizes_of(const Fold* fold) noexcept nogil:
    cdef const Access* access = fold.access
    cdef const Scatter* work = fold.work
    cdef Sizes sizes
    cdef int k
    sizes.updates, sizes.cell_bytes = fold.updates, fold.cell_bytes
    sizes.cells = sizes.width = elements_per_update(access)
    for k in range(access.index_count):
        sizes.cells *= access.indices[k].size
    sizes.order, sizes.any_bits, sizes.free_parts = EXACT, work.summation == FASTEST, 0
    sizes.cached_bytes = CACHED_BYTES
    for k in range(work.reduction_count):
        sizes.order = max(sizes.order, REDUCERS[work.reductions[k].reducer].order)
        if REDUCERS[work.reductions[k].reducer].spills:
            sizes.cached_bytes = 2 * CACHED_BYTES
    if work.in_order and sizes.order != EXACT:
        sizes.order = SEQUENTIAL
    for k in range(access.update_ndim):
        sizes.free_parts = max(sizes.free_parts, free_parts(access, k))
    sizes.slices, sizes.places = fold.slices.count, fold.places.limit
    sizes.row_bytes = fold.slices.tile * sizes.cell_bytes
    sizes.table_bytes = sizes.places * place_bytes(fold)
    sizes.planned = access.grouping.offsets != NULL
    sizes.is_light = sizes.width == 1 and access.weights.data == access.where.data == NULL and not (
        fold.has_gaps or keeps_positions(work)
    )
    return sizes


cdef bint has_hot_bin(const int64_t* offsets, int64_t bins) noexcept nogil:
    """Such a bin covers one of HOT_BIN - 1 evenly spaced positions, so only those are tried."""
    cdef int64_t total = offsets[bins], part, end
    for part in range(1, HOT_BIN):
        end = upper_bound(offsets, offsets + bins + 1, total // HOT_BIN * part) - offsets
        if offsets[end] - offsets[end - 1] > total // HOT_BIN:
            return True
    return False


cdef bint suits_segments(const Access* access, bint has_lanes, bint may_crowd) noexcept nogil:
    """Whether to visit the updates in the Plan's order.

    That suits sorted labels, whose values stream; `source`, whose values are fetched at random
    anyway; and wide rows.
    """
    cdef const Grouping* plan = &access.grouping
    cdef int64_t bins = access.indices[0].size, updates = plan.offsets[bins]
    cdef int64_t row_bytes = elements_per_update(access) * item_size(access.stream.dtype)
    # Many short slices would each pay for finding their bins.
    if updates < BLOCK or ((has_lanes or may_crowd) and has_hot_bin(plan.offsets, bins)):
        return False
    if plan.order == NULL:
        return True
    if plan.source != NULL:
        return updates >= bins and (
            access.weights.data == NULL or row_bytes >= WEIGHTED_ROW_BYTES
            or LONG_RUN * bins <= updates <= CACHED_WEIGHTS
        )
    return (
        not has_lanes and updates >= 2 * bins and row_bytes >= WIDE_ROW_BYTES
        and access.ndim == access.update_ndim + 1 and access.stream.strides[access.ndim - 1] == 1
    )


cdef void choose_lanes(Method* method, const Fold* fold, int threads) noexcept nogil:
    """The first step: set `lanes`, or choose BY_SEGMENTS, which needs no second step."""
    cdef Sizes sizes = sizes_of(fold)
    method.lanes, method.division, method.threads = lane_count(&sizes, threads), BY_SLICES, threads
    if forced.lanes >= 0 and can_split(&sizes):
        method.lanes = forced.lanes
    if fold.access.grouping.offsets != NULL and (
        forced.division == BY_SEGMENTS if forced.active
        else suits_segments(fold.access, method.lanes != 0, may_crowd(&sizes))
    ):
        method.lanes, method.division = 0, BY_SEGMENTS


cdef void choose_division(Method* method, const Fold* fold, int threads, Workspace space) noexcept:
    """The second step, for the layout of the table that the updates will go to."""
    method.division, method.threads, method.crowd_count = BY_SLICES, 1, 0
    if threads == 1 and fold.updates < FEWEST_DIVIDED_UPDATES and not forced.active:
        return
    cdef const Access* access = fold.access
    cdef Sizes sizes = sizes_of(fold)
    cdef Pattern pattern = Pattern(False, False, 1, False)
    # Stretches rewrite a crowded row whole, but another thread may own the cells that a mask skips.
    cdef bint crowds = may_crowd(&sizes) and (
        fold.work.fresh_cells != 0 or not moves_within_updates(access, &access.where)
    )
    if threads == 1 and sizes.table_bytes <= UNCACHED_BYTES and not (crowds or forced.active):
        return
    # The index is sampled only if some pattern in it could change the choice.
    cdef bint order_matters = forced.active or division_for(
        &sizes, Pattern(False, True, 0, True), method.lanes, threads
    ) in (BY_NEIGHBOURS, BY_BUCKETS)
    cdef int64_t count = 0
    if crowds or order_matters:
        count = sample_places(fold, 0, sizes.updates, space)
    if crowds:
        find_crowd(method, space.places, count, sizes.width * sizes.cell_bytes)
        pattern.crowded = method.crowd_count > 0
    if count and (order_matters or pattern.crowded):
        study_blocks(fold, count, &pattern, space)
    method.division = division_for(&sizes, pattern, method.lanes, threads)
    method.threads, method.even = divide_up(threads, max(method.lanes, 1)), pattern.even
    method.stretch = STRETCH
    if forced.active:
        force_division(method, &sizes, pattern)


cdef void force_division(Method* method, const Sizes* sizes, Pattern pattern) noexcept nogil:
    if forced.crowded:
        method.stretch = FORCED_STRETCH
    if 0 <= forced.division < BY_SEGMENTS and not (
        forced.division == BY_AXIS and sizes.free_parts < method.threads
        or forced.division == BY_NEIGHBOURS and pattern.crowded
        or forced.division == BY_BUCKETS and sizes.places > INT32_MAX
    ):
        method.division = <Division> forced.division
        if sizes.updates < CROWD_UPDATES:
            method.stretch = FORCED_STRETCH


cdef int64_t sample_places(
    const Fold* fold, int64_t first, int64_t last, Workspace space
) noexcept nogil:
    """Leave a sorted sample of these updates' places in `space.places`, and return its length."""
    cdef int64_t[::1] picks = space.picks, sample = space.places
    cdef int64_t updates = last - first, count = min(updates, SAMPLE), kept = 0, k
    if updates < CROWD_UPDATES:
        count = min(count, 128 + updates // 1024)
    cdef uint64_t jitter = 0  # even steps would see one value of a periodic index
    for k in range(count):
        jitter = jitter * 6364136223846793005ULL + 1442695040888963407ULL
        picks[k] = first + part_start(updates, count, k)
        picks[k] += <int64_t> (jitter >> 33) % (updates // count)
    if count:
        resolve_places(fold.access, &fold.places, Span(0, count, &picks[0]), space)
    for k in range(count):
        sample[kept] = sample[k]
        kept += sample[k] >= 0
    sort(&sample[0], &sample[0] + kept)
    return kept


cdef void find_crowd(
    Method* method, const int64_t[::1] sample, int64_t count, int64_t row_bytes
) noexcept nogil:
    """List the places with `hits` of the sorted sample: so many that all such places fit."""
    cdef int64_t hits = divide_up(SAMPLE, min(CROWD_BYTES // row_bytes, MOST_CROWDED)), k
    for k in range(count - hits + 1):
        if sample[k] == sample[k + hits - 1] and (k == 0 or sample[k - 1] < sample[k]):
            method.crowd[method.crowd_count] = sample[k]
            method.crowd_count += 1


cdef bint is_spread(int64_t[::1] sample, int64_t count, int64_t places) noexcept nogil:
    """Whether no eighth of the places has over a quarter of those in a sorted sample."""
    cdef int64_t k
    count = unique(&sample[0], &sample[0] + count) - &sample[0]
    for k in range(count - count // 4):
        if sample[k + count // 4] - sample[k] < places // 8:
            return False
    return count > 0


cdef void study_blocks(
    const Fold* fold, int64_t count, Pattern* pattern, Workspace space
) noexcept nogil:
    """How far apart the places of consecutive updates lie, beside a sample of `count` places."""
    cdef int64_t[::1] places = space.places, sample = space.value_offsets
    cdef uint8_t[::1] seen = space.stage
    cdef const int64_t* start = &sample[0]
    cdef int64_t reaches[SAMPLED_BLOCKS]
    cdef int64_t size = place_bytes(fold), pages = 0, total = 0
    cdef int64_t block, first, lowest, highest, page, k
    cdef Span span
    for k in range(count):
        sample[k] = places[k]
    for block in range(SAMPLED_BLOCKS):
        first = min(part_start(fold.updates, SAMPLED_BLOCKS, block), fold.updates - 1)
        span = next_span(fold.access, first, min(first + SAMPLED_UPDATES, fold.updates))
        resolve_places(fold.access, &fold.places, span, space)
        memset(&seen[0], 0, PAGE_SET)
        lowest, highest, total = INT64_MAX, -1, total + span.count
        for k in range(span.count):
            if places[k] >= 0:
                lowest, highest = min(lowest, places[k]), max(highest, places[k])
                page = places[k] * size // PAGE % PAGE_SET
                pages += not seen[page]
                seen[page] = 1
        reaches[block] = (
            upper_bound(start, start + count, highest) - lower_bound(start, start + count, lowest)
        )
    sort(&reaches[0], &reaches[0] + SAMPLED_BLOCKS)
    pattern.scattered = 4 * pages >= 3 * total
    # One block may straddle a seam, such as a periodic boundary.
    pattern.reach = <double> reaches[SAMPLED_BLOCKS - 2] / count
    pattern.even = pattern.scattered or (
        pattern.reach > 0.5 and is_spread(sample, count, fold.places.limit)
    )
