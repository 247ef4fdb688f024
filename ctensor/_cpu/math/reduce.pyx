"""Reductions along any axes, through NumPy's inner loops.

The reduced positions are halved again and again, at the points where NumPy's pairwise sum halves
them, and the halves are combined on the way back. A task takes one subtree for a range of results.
The tree follows from the sizes alone, and so do the bits.
"""

from libc.stdint cimport int64_t, uint32_t
from libc.string cimport memcpy, memset
from libcpp.atomic cimport atomic

from ctensor._core.abi cimport (
    BOOL, COMPLEX64, FLOAT32, FLOAT64, MAX_DIMS, View, collapse, item_size, offset_of, product,
)
from ctensor._core.dtype cimport dtype_of, is_complex
from ctensor._core.layout cimport magnitude
from ctensor._core.threads cimport parallel_for, part_start, threads_for
from ctensor._cpu.common.load cimport Items, convert_items
from ctensor._core.overflow cimport take_float_errors
from ctensor._cpu.math.loops cimport Inner, Loop, call_binary, collect_float_errors, family_of
from ctensor._cpu.math.tuning cimport (
    CACHED_RUN, LONG_ROW, MOST_TASKS, NARROW_ROW, ROWS_IN_PART, ROWS_IN_TURN, SHORT_RUN,
    STAGED_BYTES, TASK_WORK,
)
from ctensor._cpu.common.scratch cimport Scratch, borrow_scratch, return_scratch

import numpy as np


# The kept axes or the reduced ones, as one run of positions.
cdef struct Space:
    int ndim
    int64_t count
    int64_t shape[MAX_DIMS]
    int64_t strides[MAX_DIMS]  # in bytes, the smallest last

cdef struct Job:
    Fold fold
    const char* data
    Space kept, reduced
    int source_dtype, dtype
    int64_t source_size, size  # of an item, as stored and as combined
    int64_t components         # real numbers in an item
    Inner combine, subtract, multiply, not_equal
    const char* centers        # if not NULL, the squared distances from these are reduced
    bint by_result             # a loop runs over one result's values, rather than across results
    int64_t tile               # results that go through the tree together
    int64_t leaf               # the most positions that are not halved
    int64_t groups, parts      # tasks for the results, and for the positions
    char* results
    char* partials             # the results of each part but the first
    char* buffers
    int64_t buffer_bytes       # for each thread
    atomic[int] errors, settled

# What one thread is working on.
cdef struct Tile:
    int64_t first, count
    char* gathered
    char* converted

cdef struct Run:
    const char* data
    int64_t step

cdef dict UFUNCS = {
    SUM: np.add, MINIMUM: np.minimum, MAXIMUM: np.maximum, ANY: np.logical_or, ALL: np.logical_and,
}


cdef void sort_axes(int* order, const View* view) noexcept:
    """List the axes from the largest stride to the smallest."""
    cdef int at
    for d in range(view.ndim):
        at = d
        while at and magnitude(view.strides[order[at - 1]]) < magnitude(view.strides[d]):
            order[at] = order[at - 1]
            at -= 1
        order[at] = d


cdef void lay_out_result(View* result, const View* source, uint32_t axes) noexcept:
    """The shape, with 1 for each of `axes`, and dense strides in the order of the source's."""
    cdef int order[MAX_DIMS]
    cdef int64_t stride = 1
    sort_axes(order, source)
    result.ndim = source.ndim
    for k in reversed(range(source.ndim)):
        result.shape[order[k]] = 1 if axes >> order[k] & 1 else source.shape[order[k]]
        result.strides[order[k]] = stride
        stride *= result.shape[order[k]]


cdef void describe(Space* space, const View* source, uint32_t axes) noexcept:
    cdef int order[MAX_DIMS]
    cdef int64_t* strides = space.strides
    cdef int ndim = 0
    sort_axes(order, source)
    for k in range(source.ndim):
        if axes >> order[k] & 1:
            space.shape[ndim] = source.shape[order[k]]
            strides[ndim] = source.strides[order[k]] * item_size(source.dtype)
            ndim += 1
    space.ndim = collapse(space.shape, &strides, 1, 0, ndim, 0)
    if space.ndim == 0:
        space.ndim, space.shape[0], strides[0] = 1, 1, 0
    space.count = product(space.shape, space.ndim)


cdef inline int64_t run_length(const Space* space) noexcept nogil:
    return space.shape[space.ndim - 1]


cdef inline int64_t run_step(const Space* space) noexcept nogil:
    return space.strides[space.ndim - 1]


cdef inline int64_t rest_of_run(const Space* space, int64_t position) noexcept nogil:
    return run_length(space) - (position if space.ndim == 1 else position % run_length(space))


cdef inline int64_t locate(const Space* space, int64_t position) noexcept nogil:
    return offset_of(position, space.ndim, space.shape, space.strides)


cdef inline void copy_items(char* target, Run run, int64_t count, int64_t size) noexcept nogil:
    cdef int64_t k
    for k in range(count):
        memcpy(target + k * size, run.data + k * run.step, size)


cdef inline void pack(char* target, Run run, int64_t count, int64_t size) noexcept nogil:
    if run.step == size and count >= SHORT_RUN:
        memcpy(target, run.data, count * size)
    elif size == 8:  # each constant size gets a loop of plain moves
        copy_items(target, run, count, 8)
    elif size == 4:
        copy_items(target, run, count, 4)
    elif size == 1:
        copy_items(target, run, count, 1)
    elif size == 2:
        copy_items(target, run, count, 2)
    else:
        copy_items(target, run, count, 16)


cdef void gather(
    char* target, const char* base, const Space* space, int64_t first, int64_t count, int64_t size
) noexcept nogil:
    cdef int64_t place[MAX_DIMS]
    cdef int64_t offset = locate(space, first), length
    cdef int last = space.ndim - 1, d
    for d in reversed(range(space.ndim)):
        place[d] = first % space.shape[d]
        first //= space.shape[d]
    while count:
        length = min(count, space.shape[last] - place[last])
        pack(target, Run(base + offset, space.strides[last]), length, size)
        target += length * size
        count -= length
        offset -= place[last] * space.strides[last]
        place[last] = 0
        for d in reversed(range(last)):
            place[d] += 1
            offset += space.strides[d]
            if place[d] < space.shape[d]:
                break
            offset -= place[d] * space.strides[d]
            place[d] = 0


cdef void convert(const Job* job, Run run, int64_t count, char* target) noexcept nogil:
    cdef double zero[2]
    if job.dtype == BOOL:
        zero[0] = zero[1] = 0
        call_binary(job.not_equal, run.data, run.step, <char*> zero, 0, target, 1, count)
    else:
        convert_items(
            Items(run.data, job.source_dtype, run.step // job.source_size, NULL), count, job.dtype,
            target, 1,
        )


cdef inline Run fetch(
    const Job* job, const Tile* tile, const char* base, const Space* space, int64_t first,
    int64_t count, Run centers,
) noexcept nogil:
    """The values at some positions, ready to combine: where they lie if possible."""
    cdef Run run = Run(base + locate(space, first), run_step(space))
    cdef int64_t width
    if count > rest_of_run(space, first):
        gather(tile.gathered, base, space, first, count, job.source_size)
        run = Run(tile.gathered, job.source_size)
    if job.dtype != job.source_dtype:
        convert(job, run, count, tile.converted)
        run = Run(tile.converted, job.size)
    if job.centers != NULL:
        call_binary(
            job.subtract, run.data, run.step, centers.data, centers.step, tile.converted,
            job.size, count,
        )
        run, width = Run(tile.converted, job.size), job.size // job.components
        call_binary(
            job.multiply, run.data, width, run.data, width, tile.converted, width,
            count * job.components,
        )
    return run


cdef inline Run centers_at(const Job* job, int64_t result, int64_t step) noexcept nogil:
    cdef Run run = Run(job.centers, step)
    if job.centers != NULL:
        run.data += result * job.size
    return run


cdef inline void combine(const Job* job, char* totals, Run run, int64_t count) noexcept nogil:
    call_binary(job.combine, totals, job.size, run.data, run.step, totals, job.size, count)


cdef void fold_leaf(
    const Job* job, const Tile* tile, int64_t start, int64_t stop, char* totals
) noexcept nogil:
    cdef bint has_identity = job.fold != MINIMUM and job.fold != MAXIMUM
    cdef int64_t k, count
    cdef char* total
    cdef Run run
    if has_identity:
        memset(totals, job.fold == ALL, tile.count * job.size)
    if not job.by_result:
        for k in range(start, stop):
            run = fetch(
                job, tile, job.data + locate(&job.reduced, k), &job.kept, tile.first, tile.count,
                centers_at(job, tile.first, job.size),
            )
            if has_identity or k > start:
                combine(job, totals, run, tile.count)
            else:
                pack(totals, run, tile.count, job.size)
        return
    for k in range(tile.count):
        total, count = totals + k * job.size, stop - start
        run = fetch(
            job, tile, job.data + locate(&job.kept, tile.first + k), &job.reduced, start, count,
            centers_at(job, tile.first + k, 0),
        )
        if not has_identity:
            pack(total, run, 1, job.size)
            run.data, count = run.data + run.step, count - 1
        # To a loop, an output that stands still and is also the first input means a reduction.
        call_binary(job.combine, total, 0, run.data, run.step, total, 0, count)


cdef inline int64_t middle(const Job* job, int64_t start, int64_t stop) noexcept nogil:
    """NumPy's pairwise sum gives the first half a multiple of eight real numbers."""
    cdef int64_t half = (stop - start) * job.components // 2
    return start + (half - half % 8) // job.components


cdef void fold_tree(
    const Job* job, const Tile* tile, int64_t start, int64_t stop, char* totals, char* spare
) noexcept nogil:
    if stop - start <= job.leaf:
        fold_leaf(job, tile, start, stop, totals)
        return
    cdef int64_t split = middle(job, start, stop)
    fold_tree(job, tile, start, split, totals, spare)
    fold_tree(job, tile, split, stop, spare, spare + job.tile * job.size)
    combine(job, totals, Run(spare, job.size), tile.count)


cdef inline char* totals_of(const Job* job, int64_t part, int64_t result) noexcept nogil:
    if part == 0:
        return job.results + result * job.size
    return job.partials + ((part - 1) * job.kept.count + result) * job.size


cdef inline bint can_settle(const Job* job) noexcept nogil:
    """Whether a single value can decide the whole call."""
    return job.kept.count == 1 and (job.fold == ANY or job.fold == ALL)


cdef void fold_part(void* context, int64_t task, int worker) noexcept nogil:
    cdef Job* job = <Job*> context
    cdef int64_t group = task // job.parts, part = task % job.parts
    cdef int64_t start = 0, stop = job.reduced.count, bit = job.parts // 2
    cdef int64_t end = part_start(job.kept.count, job.groups, group + 1)
    cdef char* buffer = job.buffers + worker * job.buffer_bytes
    cdef Tile tile = Tile(
        part_start(job.kept.count, job.groups, group), 0, buffer, buffer + <int> STAGED_BYTES
    )
    if job.settled.load():
        totals_of(job, part, 0)[0] = job.fold == ANY
        return
    while bit:
        if part & bit:
            start = middle(job, start, stop)
        else:
            stop = middle(job, start, stop)
        bit //= 2
    take_float_errors()
    while tile.first < end:
        tile.count = min(job.tile, end - tile.first)
        if not job.by_result and run_length(&job.kept) >= LONG_ROW:
            tile.count = min(tile.count, rest_of_run(&job.kept, tile.first))
        fold_tree(
            job, &tile, start, stop, totals_of(job, part, tile.first), buffer + 2 * STAGED_BYTES
        )
        tile.first += tile.count
    collect_float_errors(&job.errors)
    if can_settle(job) and totals_of(job, part, 0)[0] == (job.fold == ANY):
        job.settled.store(1)


cdef void fold_start(Job* job) noexcept nogil:
    """See whether the first few values settle the call."""
    cdef Tile tile = Tile(0, 1, job.buffers, job.buffers + <int> STAGED_BYTES)
    fold_leaf(job, &tile, 0, CACHED_RUN, job.results)
    job.settled.store(job.results[0] == (job.fold == ANY))


cdef void merge_parts(void* context, int64_t group, int _worker) noexcept nogil:
    cdef Job* job = <Job*> context
    cdef int64_t first = part_start(job.kept.count, job.groups, group)
    cdef int64_t count = part_start(job.kept.count, job.groups, group + 1) - first
    cdef int64_t gap = 1, part
    take_float_errors()
    while gap < job.parts:
        part = 0
        while part < job.parts:
            combine(
                job, totals_of(job, part, first), Run(totals_of(job, part + gap, first), job.size),
                count,
            )
            part += 2 * gap
        gap *= 2
    collect_float_errors(&job.errors)


cdef bint suits_by_result(const Space* kept, const Space* reduced) noexcept:
    """Loops follow the smallest stride, unless its axis is too short to repay a call."""
    if kept.count == 1:
        return True
    if reduced.count < SHORT_RUN:
        return False
    return run_length(kept) < NARROW_ROW or magnitude(run_step(reduced)) < magnitude(run_step(kept))


cdef int64_t divide_work(Job* job) noexcept:
    """Choose the tiles, the tree and the tasks. Returns the amount of work."""
    cdef int64_t staged = STAGED_BYTES // max(job.size, job.source_size)
    cdef int64_t work = job.kept.count * job.reduced.count, least_part = ROWS_IN_PART, group = 1
    cdef bint in_place = job.dtype == job.source_dtype and job.centers == NULL
    job.by_result = suits_by_result(&job.kept, &job.reduced)
    job.tile, job.leaf = staged, ROWS_IN_TURN
    if not job.by_result:
        group = job.tile
    elif job.kept.count > 1 and magnitude(run_step(&job.kept)) < magnitude(job.reduced.strides[0]):
        job.tile = group = NARROW_ROW
        job.leaf = least_part = CACHED_RUN
    else:
        job.leaf = job.reduced.count if in_place and job.reduced.ndim == 1 else staged
        least_part = CACHED_RUN
    if in_place and job.kept.count == 1 and job.reduced.ndim == 1:
        # One long loop, which only reads. All but a sum of floats run at the speed of the cache.
        work //= 1 if job.fold == SUM and job.size >= 4 else max(1, 16 // job.size)
    cdef int64_t tasks = max(1, min(work // TASK_WORK, MOST_TASKS))
    job.groups, job.parts = min(tasks, (job.kept.count + group - 1) // group), 1
    while 2 * job.parts * job.groups <= tasks and job.reduced.count >= 2 * job.parts * least_part:
        job.parts *= 2
    return work


cdef Inner binary_loop(ufunc, int dtype) except *:
    cdef int kinds[2]
    kinds[0] = kinds[1] = dtype
    cdef Loop loop = family_of(ufunc).loop_for(kinds)
    if loop is None:
        raise RuntimeError(f"NumPy lists no loop of {ufunc.__name__} for {dtype_of(dtype)}")
    return loop.inner


cdef int reduce_axes(
    Fold fold, const View* result, const View* source, uint32_t axes, const char* centers
) except -1:
    """Reduce a non-empty view over a bit set of axes, and return the floating-point flags.

    `result` has the layout of `lay_out_result`, and the dtype to compute in. Given `centers`, which
    lie as the results do, each value is replaced by the square of its distance from its center; a
    complex one's parts are squared separately.
    """
    cdef Job job
    cdef int dtype = result.dtype, real = dtype
    job.fold, job.data, job.results, job.centers = fold, source.data, result.data, centers
    job.source_size, job.size, job.components = item_size(source.dtype), item_size(dtype), 1
    job.combine = binary_loop(UFUNCS[fold], dtype)
    job.source_dtype, job.dtype = source.dtype, dtype
    job.errors.store(0)
    job.settled.store(0)
    if is_complex(dtype):
        job.components, real = 2, FLOAT32 if dtype == COMPLEX64 else FLOAT64
    if dtype == BOOL:
        job.not_equal = binary_loop(np.not_equal, source.dtype)
    if centers != NULL:
        job.subtract, job.multiply = binary_loop(np.subtract, dtype), binary_loop(np.multiply, real)
    describe(&job.kept, source, ~axes)
    describe(&job.reduced, source, axes)
    cdef int threads = threads_for(divide_work(&job))
    cdef int64_t partial_count = (job.parts - 1) * job.kept.count, span = job.reduced.count
    cdef int merging_threads = threads_for(partial_count)
    job.buffer_bytes = 2 * STAGED_BYTES
    while span > job.leaf:  # a level of the tree keeps one tile of totals
        span = span // 2 + 8
        job.buffer_bytes += STAGED_BYTES
    cdef Scratch scratch = borrow_scratch(threads * job.buffer_bytes + partial_count * job.size)
    job.buffers, job.partials = scratch.data, scratch.data + threads * job.buffer_bytes
    with nogil:
        if can_settle(&job) and job.parts > 1:  # often at once, and then no thread need wake
            fold_start(&job)
        if not job.settled.load():
            parallel_for(fold_part, &job, job.groups * job.parts, threads)
            if job.parts > 1:
                parallel_for(merge_parts, &job, job.groups, merging_threads)
    return_scratch(scratch)
    return job.errors.load()
