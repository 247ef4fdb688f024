"""Measures a scatter and samples its index, for the choice of a method."""

from libc.stdint cimport INT64_MAX, int64_t, uint8_t, uint64_t
from libc.string cimport memset
from libcpp.algorithm cimport lower_bound, sort, upper_bound

from ctensor._core.abi cimport FASTEST, SERIAL, Access, Scatter, product
from ctensor._core.reducers cimport EXACT, REDUCERS, SEQUENTIAL
from ctensor._core.threads cimport part_start
from ctensor._cpu.scatter cimport tuning
from ctensor._cpu.common.load cimport Span
from ctensor._cpu.common.resolve cimport next_span, resolve_places
from ctensor._cpu.common.slices cimport elements_per_update, moves_within_updates
from ctensor._cpu.scatter.apply cimport Job, job_of, state_bytes
from ctensor._cpu.scatter.choose cimport (
    Method, Pattern, Sizes, choose_method, may_crowd, name_of, takes_turns,
)
from ctensor._cpu.scatter.crowd cimport Crowd
from ctensor._cpu.common.scratch cimport workspace
from ctensor._cpu.common.views cimport vector

cdef enum:
    SMALLEST_SAMPLE = 128
    SAMPLED_BLOCKS = 6
    SAMPLED_UPDATES = 512
    PAGE = 4096
    PAGE_SET = 1 << 15
    SHARED_RANGE = 32  # a shorter range of the last axis would share cache lines with the next

cdef Method latest
cdef bint latest_was_crowded = False


def latest_method():
    """That of the last large scatter that did not follow a Plan's order, so that tests can tell."""
    return name_of(latest, latest_was_crowded)


cdef int64_t free_parts(const Access* access, int axis) noexcept nogil:
    """Into how many ranges an update axis can be cut that reach different cells, or 0."""
    if access.table.strides[axis] == 0:
        return 0
    return max(1, access.shape[axis] // (SHARED_RANGE if axis == access.update_ndim - 1 else 1))


cdef int64_t place_bytes(const Job* job) noexcept nogil:
    return state_bytes(job.work) * (job.slices.tile if job.places.is_index else 1)


cdef Sizes sizes_of(const Job* job) noexcept nogil:
    cdef const Access* access = job.access
    cdef const Scatter* work = job.work
    cdef Sizes sizes
    cdef int k
    sizes.updates = product(access.shape, access.update_ndim)
    sizes.cells = sizes.width = elements_per_update(access)
    for k in range(access.index_count):
        sizes.cells *= access.indices[k].size
    sizes.cell_bytes, sizes.order, sizes.free_parts = state_bytes(work), EXACT, 0
    for k in range(work.reduction_count):
        sizes.order = max(sizes.order, REDUCERS[work.reductions[k].reducer].order)
    if work.summation == SERIAL and sizes.order != EXACT:
        sizes.order = SEQUENTIAL
    sizes.any_bits = work.summation == FASTEST
    for k in range(access.update_ndim):
        sizes.free_parts = max(sizes.free_parts, free_parts(access, k))
    sizes.slices, sizes.places = job.slices.count, job.places.limit
    sizes.row_bytes = job.slices.tile * sizes.cell_bytes
    sizes.table_bytes = sizes.places * place_bytes(job)
    sizes.bare = (
        access.weights.data == NULL and access.source.operand.data == NULL
        and not job.by_element and work.summation != SERIAL
    )
    sizes.laid_out = (
        access.grouping.layout != NULL and access.update_ndim == 1 and access.where.data == NULL
        and access.source.operand.data == NULL
    )
    return sizes


cdef int64_t sample_places(const Job* job, int64_t first, int64_t last) noexcept nogil:
    """Leave a sorted sample of these updates' places in the workspace, and return its length."""
    cdef int64_t updates = last - first
    cdef int64_t count = min(updates, tuning.CROWD_SAMPLE), kept = 0, start, k
    if updates < tuning.CROWD_UPDATES:
        count = min(count, SMALLEST_SAMPLE + updates // 1024)
    if count == 0:
        return 0
    cdef int64_t[::1] picks = vector(workspace().picks, count)
    cdef int64_t[::1] sample = vector(workspace().places, count)
    cdef uint64_t jitter = 0  # even steps would see one value of a periodic index
    for k in range(count):
        jitter = jitter * 6364136223846793005ULL + 1442695040888963407ULL
        start = part_start(updates, count, k)
        picks[k] = first + start + <int64_t> (jitter >> 33) % (updates // count)
    resolve_places(job.access, &job.places, Span(0, count, &picks[0]), sample)
    for k in range(count):
        sample[kept] = sample[k]
        kept += sample[k] >= 0
    sort(&sample[0], &sample[0] + kept)
    return kept


cdef void cut_evenly(
    const Job* job, int64_t first, int64_t last, int64_t parts, int64_t* edges
) noexcept nogil:
    """Cut the places at a sample's quantiles, so that skewed indices still spread evenly."""
    cdef int64_t count = sample_places(job, first, last), k
    cdef const int64_t[::1] sample = vector(workspace().places, count)
    edges[0], edges[parts] = 0, job.places.limit
    for k in range(1, parts):
        edges[k] = sample[count * k // parts] if count else job.places.limit


cdef void find_crowd(const int64_t[::1] sample, Crowd* crowd) noexcept nogil:
    cdef int64_t k
    for k in range(sample.shape[0] - tuning.CROWD_HITS + 1):
        if sample[k] == sample[k + tuning.CROWD_HITS - 1] and (k == 0 or sample[k - 1] < sample[k]):
            crowd.places[crowd.count] = sample[k]
            crowd.count += 1


cdef void study_blocks(
    const Job* job, const Sizes* sizes, const int64_t[::1] sample, Pattern* pattern
) noexcept nogil:
    """How far apart the places of consecutive updates lie."""
    cdef int64_t[::1] places = vector(workspace().stream_offsets, SAMPLED_UPDATES)
    cdef uint8_t[::1] seen = vector(<uint8_t*> workspace().stage, PAGE_SET)
    cdef const int64_t* start = &sample[0]
    cdef const int64_t* end = start + sample.shape[0]
    cdef int64_t reaches[SAMPLED_BLOCKS]
    cdef int64_t size = place_bytes(job), pages = 0, total = 0
    cdef int64_t block, first, lowest, highest, page, k
    cdef Span span
    for block in range(SAMPLED_BLOCKS):
        first = part_start(sizes.updates, SAMPLED_BLOCKS, block)
        span = next_span(job.access, first, min(first + SAMPLED_UPDATES, sizes.updates))
        resolve_places(job.access, &job.places, span, places)
        memset(&seen[0], 0, PAGE_SET)
        lowest, highest, total = INT64_MAX, -1, total + span.count
        for k in range(span.count):
            if places[k] >= 0:
                lowest, highest = min(lowest, places[k]), max(highest, places[k])
                page = places[k] * size // PAGE % PAGE_SET
                pages += not seen[page]
                seen[page] = 1
        reaches[block] = upper_bound(start, end, highest) - lower_bound(start, end, lowest)
    sort(&reaches[0], &reaches[0] + SAMPLED_BLOCKS)
    pattern.scattered = 4 * pages >= 3 * total
    # One block may straddle a seam, such as a periodic boundary.
    pattern.reach = <double> reaches[SAMPLED_BLOCKS - 2] / sample.shape[0]


cdef int set_course(
    Course* course, const Access* access, const Scatter* work, int threads
) except -1:
    global latest, latest_was_crowded
    course.job, course.crowd.count = job_of(access, work, INT64_MAX), 0
    cdef Sizes sizes = sizes_of(&course.job)
    cdef Pattern pattern = Pattern(False, False, 1)
    # Stretches rewrite a crowded row whole, but another thread may own the cells that a mask skips.
    cdef bint crowding = may_crowd(&sizes) and (
        work.fresh_cells != 0 or not moves_within_updates(access, &access.where)
    )
    cdef bint matters = takes_turns(choose_method(&sizes, Pattern(False, True, 0), threads))
    cdef int64_t count = sample_places(&course.job, 0, sizes.updates) if crowding or matters else 0
    if count and crowding:
        find_crowd(vector(workspace().places, count), &course.crowd)
        pattern.crowded = course.crowd.count > 0
    if count and matters:
        study_blocks(&course.job, &sizes, vector(workspace().places, count), &pattern)
    course.method = choose_method(&sizes, pattern, threads)
    latest, latest_was_crowded = course.method, pattern.crowded
    return 0
