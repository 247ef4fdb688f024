"""Sums, means, variances, extremes and truth tests along any axes, through NumPy's inner loops.

The reduced positions are halved again and again, at the points where NumPy's pairwise sum halves
them, and the halves are combined on the way back. A task takes one subtree for a range of results.
The tree follows from the sizes alone, and so do the bits.
"""

cimport cython
cimport numpy as cnp
from libc.stdint cimport int64_t, uint32_t
from libc.string cimport memcpy, memset
from libcpp.atomic cimport atomic

from ctensor._core.abi cimport (
    BOOL, COMPLEX64, FLOAT16, FLOAT32, FLOAT64, INT64, MAX_DIMS, UINT8, UINT64, View, collapse,
    item_size, offset_of, product,
)
from ctensor._core.dtype cimport code_of, dtype_of, is_complex, is_integer
from ctensor._core.layout cimport count_of, magnitude
from ctensor._core.overflow cimport NPY_FPE_INVALID, report_float_errors, take_float_errors
from ctensor._cpu.common.load cimport Items, convert_items
from ctensor._cpu.common.recycling cimport RECYCLED_FROM, start_recycling, stop_recycling
from ctensor._cpu.common.workers cimport (
    Part, Task, Workers, Workspace, divide_up, part_start, workers_for,
)
from ctensor._cpu.math.elementwise cimport run_broadcast
from ctensor._cpu.math.loops cimport (
    MOST_TASKS, TASK_WORK, Inner, Loop, LoopTable, collect_float_errors, is_builtin, read_view,
)

import numpy as np

from ctensor._cpu.math.loops import LOOP_TABLES

cnp.import_array()

# These fix the order of a sum, or whether it is NumPy's own.
cdef enum:
    REDUCED_FROM = 1 << 16   # elements
    STAGED_BYTES = 16 << 10  # converted or gathered at a time
    SHORT_RUN = 8            # fewer reduced elements than this are not worth a call of a loop
    NARROW_ROW = 16          # nor are fewer results
    LONG_ROW = 64            # results that are worth a call, to save gathering them
    ROWS_IN_TURN = 128       # added one after another; more are added in pairs of halves
    ROWS_IN_PART = 32        # the fewest that get a partial result of their own
    CACHED_RUN = 512         # of each of several columns that share their cache lines

cdef enum Fold:
    SUM, MINIMUM, MAXIMUM, ANY, ALL

# What becomes of the folded values.
cdef enum Finish:
    NOTHING, MEAN, VARIANCE, DEVIATION

# The kept axes or the reduced ones, as one run of positions.
cdef struct Axes:
    int ndim
    int64_t count
    int64_t shape[MAX_DIMS]
    int64_t strides[MAX_DIMS]  # in bytes, the smallest last

# The results that a worker takes through the tree together, and its two buffers.
cdef struct Tile:
    int64_t first, count
    char* gathered
    char* converted

cdef struct Run:
    const char* data
    int64_t step

cdef object EVERYTHING = slice(None)
cdef tuple UFUNCS = (np.add, np.minimum, np.maximum, np.logical_or, np.logical_and)  # by Fold


@cython.final
cdef class NumpyReduction:
    """One of NumPy's reductions. A call returns its result, or None to leave the call to NumPy.

    It leaves every call that NumPy would refuse, so the errors are NumPy's own.
    """

    cdef Fold fold
    cdef Finish finish
    cdef list parameters  # those after the operand
    cdef object default_axis

    def __init__(self, int fold, int finish, str parameters, default_axis=None):
        self.fold, self.finish = <Fold> fold, <Finish> finish
        self.parameters, self.default_axis = parameters.split(), default_axis

    def __call__(self, tuple args, dict kwargs):
        cdef View source
        if not args or not read_view(args[0], &source) or count_of(&source) < REDUCED_FROM:
            return None
        cdef dict options = dict(zip(self.parameters, args[1:])) if len(args) > 1 else {}
        for name, value in kwargs.items():
            options["ddof" if name == "correction" else name] = value
        if len(options) != len(args) - 1 + len(kwargs):
            return None
        for name in options:
            if name not in self.parameters:
                return None
        cdef uint32_t axes = axis_set(options.get("axis", self.default_axis), source.ndim)
        keepdims, ddof = options.get("keepdims", False), options.get("ddof", 0)
        if not axes or options.get("out") is not None or type(keepdims) is not bool:
            return None
        cdef int dtype = self.result_dtype(source.dtype, options.get("dtype"))
        cdef int64_t count = 1
        cdef int d
        for d in range(source.ndim):
            if source.strides[d] == 0 and source.shape[d] > 1:
                return None
            count *= source.shape[d] if axes >> d & 1 else 1
        if dtype < 0 or type(ddof) not in (int, float) or not -2.0 ** 53 < ddof < count:
            return None
        result = self.compute(&source, axes, dtype, count, ddof)
        if keepdims:
            return result
        return result[tuple([0 if axes >> d & 1 else EVERYTHING for d in range(source.ndim)])]

    cdef int result_dtype(self, int stored, object asked) except -2:
        """The dtype that NumPy reduces in, or -1 to leave the call to it."""
        cdef bint is_whole = stored == BOOL or is_integer(stored)
        cdef int chosen
        if asked is not None:
            dtype = np.dtype(asked)
            if self.fold != SUM or not is_builtin(dtype) or not dtype.isnative:
                return -1
            if not np.can_cast(dtype_of(stored), dtype):
                return -1
            chosen = code_of(dtype)
            if chosen == BOOL or (self.finish != NOTHING and is_integer(chosen)):
                return -1
            return -1 if self.finish > MEAN and is_complex(chosen) else chosen
        if self.fold == ANY or self.fold == ALL:
            return BOOL
        if self.fold != SUM or not is_whole:
            return stored
        if self.finish != NOTHING:
            return FLOAT64
        return UINT64 if stored >= UINT8 else INT64

    cdef object compute(self, const View* source, uint32_t axes, int dtype, int64_t count, ddof):
        """The result, with an extent of 1 for each reduced axis."""
        cdef Fold fold = self.fold
        cdef int working = FLOAT32 if dtype == FLOAT16 and fold == SUM else dtype
        if dtype == BOOL and (fold == MINIMUM or fold == MAXIMUM):
            fold = ALL if fold == MINIMUM else ANY
        result = new_result(source, axes, working)
        cdef int errors = fold_axes(fold, result, source, axes, None)
        if fold == SUM:
            report_float_errors(b"reduce", errors)
        if self.finish != NOTHING:
            divide_in_place(result, count)
        if self.finish > MEAN:  # a second pass, so that there is no temporary
            means, result = result, new_result(source, axes, working)
            errors = fold_axes(SUM, result, source, axes, means)
            # Only a difference can be invalid, and it is nearly always the square that overflows.
            report_float_errors(b"subtract", errors & NPY_FPE_INVALID)
            report_float_errors(b"square", errors & ~NPY_FPE_INVALID)
            if is_complex(working):
                result = apply(np.add, (result.real, result.imag), None)
            divide_in_place(result, count - ddof)
        if self.finish == DEVIATION:
            apply(np.sqrt, (result,), result)
        return result if working == dtype else result.astype(dtype_of(dtype))


cdef uint32_t axis_set(object axes, int ndim) except? 0:
    """A bit for each axis; 0 for no axes, or for invalid ones."""
    cdef uint32_t found = 0, bit
    if axes is None:
        return <uint32_t> ((<int64_t> 1 << ndim) - 1)
    for axis in axes if type(axes) is tuple else (axes,):
        if not (type(axis) is int or isinstance(axis, np.integer)) or not -ndim <= axis < ndim:
            return 0
        bit = <uint32_t> 1 << ((<int> axis + ndim) % ndim)
        if found & bit:
            return 0
        found |= bit
    return found


cdef object apply(ufunc, tuple inputs, out):
    outputs = run_broadcast(LOOP_TABLES[ufunc], inputs, (out,))
    return ufunc(*inputs, out=out) if outputs is None else outputs[0]


cdef int divide_in_place(cnp.ndarray totals, double count) except -1:
    # NumPy divides in double precision. Single gives the same bits if it holds the count.
    cdef int dtype = code_of(totals.descr)
    cdef bint widens = dtype == COMPLEX64 or (dtype == FLOAT32 and <float> count != count)
    apply(np.divide, (totals, np.float64(count) if widens else count), totals)
    return 0


cdef void sort_axes(int* order, const View* view) noexcept:
    """List the axes from the largest stride to the smallest."""
    cdef int at
    for d in range(view.ndim):
        at = d
        while at and magnitude(view.strides[order[at - 1]]) < magnitude(view.strides[d]):
            order[at] = order[at - 1]
            at -= 1
        order[at] = d


cdef cnp.ndarray new_result(const View* source, uint32_t axes, int dtype):
    """A dense array in the source's memory order, with an extent of 1 for each of `axes`."""
    cdef int order[MAX_DIMS]
    cdef cnp.npy_intp shape[MAX_DIMS]
    cdef cnp.npy_intp strides[MAX_DIMS]
    cdef int64_t size = item_size(dtype)
    cdef int k, d
    sort_axes(order, source)
    for k in reversed(range(source.ndim)):
        d = order[k]
        shape[d], strides[d] = 1 if axes >> d & 1 else source.shape[d], size
        size *= shape[d]
    previous = start_recycling() if size >= RECYCLED_FROM else None
    try:
        return cnp.PyArray_New(
            cnp.ndarray, source.ndim, shape, dtype_of(dtype).type_num, strides, NULL, 0, 0, None
        )
    finally:
        stop_recycling(previous)


cdef Inner binary_loop(ufunc, int dtype) except *:
    cdef int kinds[2]
    kinds[0] = kinds[1] = dtype
    cdef Loop loop = (<LoopTable> LOOP_TABLES[ufunc]).loop_for(kinds)
    if loop is None:
        raise RuntimeError(f"NumPy lists no loop of {ufunc.__name__} for {dtype_of(dtype)}")
    return loop.inner


cdef int fold_axes(
    Fold fold, cnp.ndarray result, const View* source, uint32_t axes, cnp.ndarray centers
) except -1:
    """Fold a non-empty view into a `new_result`, and return the floating-point flags.

    Given `centers`, which lie as the results do, each value is replaced by the square of its
    distance from its center. A complex value's parts are squared separately.
    """
    cdef TreeFold tree = TreeFold.__new__(TreeFold)
    cdef int dtype = code_of(result.descr), real = dtype
    tree.fold, tree.data, tree.results = fold, source.data, cnp.PyArray_BYTES(result)
    tree.source_dtype, tree.dtype = source.dtype, dtype
    tree.source_size, tree.size, tree.components = item_size(source.dtype), item_size(dtype), 1
    tree.fold_loop = binary_loop(UFUNCS[<int> fold], dtype)
    tree.errors.store(0)
    tree.settled.store(0)
    if is_complex(dtype):
        tree.components, real = 2, FLOAT32 if dtype == COMPLEX64 else FLOAT64
    if dtype == BOOL:
        tree.not_equal = binary_loop(np.not_equal, source.dtype)
    if centers is not None:
        tree.centers = cnp.PyArray_BYTES(centers)
        tree.subtract = binary_loop(np.subtract, dtype)
        tree.multiply = binary_loop(np.multiply, real)
    describe(&tree.kept, source, ~axes)
    describe(&tree.reduced, source, axes)
    cdef Workers workers = workers_for(tree.divide_work())
    if tree.can_settle() and tree.settle_at_once(workers.own):
        return 0
    cdef int64_t span = tree.reduced.count
    while span > tree.leaf:
        span = span // 2 + 8
        tree.level_bytes += STAGED_BYTES
    cdef cnp.npy_intp size = (
        workers.count * tree.level_bytes + (tree.parts - 1) * tree.kept.count * tree.size
    )
    cdef cnp.ndarray scratch = cnp.PyArray_EMPTY(1, &size, cnp.NPY_UINT8, False)
    tree.levels = cnp.PyArray_BYTES(scratch)
    tree.partials = tree.levels + workers.count * tree.level_bytes
    with nogil:
        workers.each(<Task> TreeFold.fold_part, tree, tree.groups * tree.parts)
        if tree.parts > 1:
            workers.split(<Task> TreeFold.merge_parts, tree, tree.kept.count, tree.groups)
    return tree.errors.load()


@cython.final
@cython.no_gc
cdef class TreeFold:
    cdef Fold fold
    cdef const char* data
    cdef Axes kept, reduced
    cdef int source_dtype, dtype
    cdef int64_t source_size, size  # of an item, as stored and as combined
    cdef int64_t components         # real numbers in an item
    cdef Inner fold_loop, subtract, multiply, not_equal
    cdef const char* centers        # or NULL
    cdef bint by_result             # a loop runs over one result's values, not across results
    cdef int64_t tile               # results that go through the tree together
    cdef int64_t leaf               # the most positions that are not halved
    cdef int64_t groups, parts      # tasks for the results, and for the positions
    cdef char* results              # of the first part, and in the end of all
    cdef char* partials             # the results of each other part
    cdef char* levels               # for each worker, a tile of totals for each level of the tree
    cdef int64_t level_bytes        # of one worker
    cdef atomic[int] errors, settled

    cdef int64_t divide_work(self) noexcept:
        """Choose the tiles, the tree and the tasks. Returns the amount of work."""
        cdef int64_t staged = STAGED_BYTES // max(self.size, self.source_size)
        cdef int64_t work = self.kept.count * self.reduced.count
        cdef int64_t least_part = ROWS_IN_PART, group = 1  # positions and results, in a task
        cdef bint in_place = self.dtype == self.source_dtype and self.centers == NULL
        self.by_result = suits_by_result(&self.kept, &self.reduced)
        self.tile, self.leaf = staged, ROWS_IN_TURN
        if not self.by_result:
            group = self.tile
        elif self.kept.count > 1 and (
            magnitude(run_step(&self.kept)) < magnitude(self.reduced.strides[0])
        ):  # a few columns, which share their cache lines
            self.tile = group = NARROW_ROW
            self.leaf = least_part = CACHED_RUN
        else:
            self.leaf = self.reduced.count if in_place and self.reduced.ndim == 1 else staged
            least_part = CACHED_RUN
        if in_place and self.kept.count == 1 and self.reduced.ndim == 1:
            # One long loop that only reads. All but a float sum run at the speed of the cache.
            work //= 1 if self.fold == SUM and self.size >= 4 else max(1, 16 // self.size)
        cdef int64_t tasks = max(1, min(work // TASK_WORK, MOST_TASKS))
        self.groups, self.parts = min(tasks, divide_up(self.kept.count, group)), 1
        while 2 * self.parts <= min(tasks // self.groups, self.reduced.count // least_part):
            self.parts *= 2
        return work

    cdef bint settle_at_once(self, Workspace space) noexcept nogil:
        """Whether the first few values decide `any` or `all`, so that no thread need wake."""
        cdef char* stage = <char*> &space.stage[0]
        cdef Tile tile = Tile(0, 1, stage, stage + <int> STAGED_BYTES)
        self.fold_leaf(&tile, 0, CACHED_RUN, self.results)
        return self.results[0] == (self.fold == ANY)

    cdef void fold_part(self, Part task, Workspace space) noexcept nogil:
        """One subtree, for one group of results."""
        cdef int64_t group = task.number // self.parts, part = task.number % self.parts
        cdef int64_t start = 0, stop = self.reduced.count, bit = self.parts // 2
        cdef int64_t end = part_start(self.kept.count, self.groups, group + 1)
        cdef char* levels = self.levels + space.worker * self.level_bytes
        cdef char* stage = <char*> &space.stage[0]
        cdef Tile tile = Tile(
            part_start(self.kept.count, self.groups, group), 0, stage, stage + <int> STAGED_BYTES
        )
        if self.settled.load():
            self.totals_of(part, 0)[0] = self.fold == ANY
            return
        while bit:
            if part & bit:
                start = self.middle(start, stop)
            else:
                stop = self.middle(start, stop)
            bit //= 2
        take_float_errors()
        while tile.first < end:
            tile.count = min(self.tile, end - tile.first)
            if not self.by_result and run_length(&self.kept) >= LONG_ROW:
                tile.count = min(tile.count, rest_of_run(&self.kept, tile.first))
            self.fold_tree(&tile, start, stop, self.totals_of(part, tile.first), levels)
            tile.first += tile.count
        collect_float_errors(&self.errors)
        if self.can_settle() and self.totals_of(part, 0)[0] == (self.fold == ANY):
            self.settled.store(1)

    cdef void merge_parts(self, Part group, Workspace _space) noexcept nogil:
        """The top of the tree, above the parts' subtrees."""
        cdef int64_t gap = 1, part
        take_float_errors()
        while gap < self.parts:
            part = 0
            while part < self.parts:
                self.combine(
                    self.totals_of(part, group.first),
                    Run(self.totals_of(part + gap, group.first), self.size),
                    group.last - group.first,
                )
                part += 2 * gap
            gap *= 2
        collect_float_errors(&self.errors)

    cdef void convert(self, Run run, int64_t count, char* target) noexcept nogil:
        cdef double zero[2]
        if self.dtype == BOOL:
            zero[0] = zero[1] = 0
            call_binary(self.not_equal, run.data, run.step, <char*> zero, 0, target, 1, count)
        else:
            convert_items(
                Items(run.data, self.source_dtype, run.step // self.source_size, NULL), count,
                self.dtype, target, 1,
            )

    cdef inline Run fetch(
        self, const Tile* tile, const char* base, const Axes* axes, int64_t first,
        int64_t count, Run centers,
    ) noexcept nogil:
        """The values at some positions, ready to combine: where they lie if possible."""
        cdef Run run = Run(base + locate(axes, first), run_step(axes))
        cdef int64_t width
        if count > rest_of_run(axes, first):
            gather(tile.gathered, base, axes, first, count, self.source_size)
            run = Run(tile.gathered, self.source_size)
        if self.dtype != self.source_dtype:
            self.convert(run, count, tile.converted)
            run = Run(tile.converted, self.size)
        if self.centers != NULL:
            call_binary(
                self.subtract, run.data, run.step, centers.data, centers.step, tile.converted,
                self.size, count,
            )
            run, width = Run(tile.converted, self.size), self.size // self.components
            call_binary(
                self.multiply, run.data, width, run.data, width, tile.converted, width,
                count * self.components,
            )
        return run

    cdef inline Run centers_at(self, int64_t result, int64_t step) noexcept nogil:
        cdef Run run = Run(self.centers, step)
        if self.centers != NULL:
            run.data += result * self.size
        return run

    cdef inline void combine(self, char* totals, Run run, int64_t count) noexcept nogil:
        call_binary(self.fold_loop, totals, self.size, run.data, run.step, totals, self.size, count)

    cdef void fold_leaf(
        self, const Tile* tile, int64_t start, int64_t stop, char* totals
    ) noexcept nogil:
        cdef bint has_identity = self.fold != MINIMUM and self.fold != MAXIMUM
        cdef int64_t k, count
        cdef char* total
        cdef Run run
        if has_identity:
            memset(totals, self.fold == ALL, tile.count * self.size)
        if not self.by_result:
            for k in range(start, stop):
                run = self.fetch(
                    tile, self.data + locate(&self.reduced, k), &self.kept, tile.first, tile.count,
                    self.centers_at(tile.first, self.size),
                )
                if has_identity or k > start:
                    self.combine(totals, run, tile.count)
                else:
                    pack(totals, run, tile.count, self.size)
            return
        for k in range(tile.count):
            total, count = totals + k * self.size, stop - start
            run = self.fetch(
                tile, self.data + locate(&self.kept, tile.first + k), &self.reduced, start, count,
                self.centers_at(tile.first + k, 0),
            )
            if not has_identity:
                pack(total, run, 1, self.size)
                run.data, count = run.data + run.step, count - 1
            # To a loop, an output that stands still and is also the first input means a reduction.
            call_binary(self.fold_loop, total, 0, run.data, run.step, total, 0, count)

    cdef inline int64_t middle(self, int64_t start, int64_t stop) noexcept nogil:
        """NumPy's pairwise sum gives the first half a multiple of eight real numbers."""
        cdef int64_t half = (stop - start) * self.components // 2
        return start + (half - half % 8) // self.components

    cdef void fold_tree(
        self, const Tile* tile, int64_t start, int64_t stop, char* totals, char* spare
    ) noexcept nogil:
        if stop - start <= self.leaf:
            self.fold_leaf(tile, start, stop, totals)
            return
        cdef int64_t split = self.middle(start, stop)
        self.fold_tree(tile, start, split, totals, spare)
        self.fold_tree(tile, split, stop, spare, spare + self.tile * self.size)
        self.combine(totals, Run(spare, self.size), tile.count)

    cdef inline char* totals_of(self, int64_t part, int64_t result) noexcept nogil:
        if part == 0:
            return self.results + result * self.size
        return self.partials + ((part - 1) * self.kept.count + result) * self.size

    cdef inline bint can_settle(self) noexcept nogil:
        """Whether a single value can decide the whole call."""
        return self.kept.count == 1 and (self.fold == ANY or self.fold == ALL)


cdef bint suits_by_result(const Axes* kept, const Axes* reduced) noexcept:
    """Loops follow the smallest stride, unless its axis is too short to repay a call."""
    if kept.count == 1:
        return True
    if reduced.count < SHORT_RUN:
        return False
    return run_length(kept) < NARROW_ROW or magnitude(run_step(reduced)) < magnitude(run_step(kept))


cdef inline void call_binary(
    Inner inner, const char* left, int64_t left_step, const char* right, int64_t right_step,
    char* out, int64_t out_step, cnp.npy_intp count,
) noexcept nogil:
    cdef char* data[3]
    cdef cnp.npy_intp steps[3]
    data[0], data[1], data[2] = <char*> left, <char*> right, out
    steps[0], steps[1], steps[2] = left_step, right_step, out_step
    inner.function(data, &count, steps, inner.extra)


cdef void describe(Axes* axes, const View* source, uint32_t chosen) noexcept:
    cdef int order[MAX_DIMS]
    cdef int64_t* strides = axes.strides
    cdef int ndim = 0
    sort_axes(order, source)
    for k in range(source.ndim):
        if chosen >> order[k] & 1:
            axes.shape[ndim] = source.shape[order[k]]
            strides[ndim] = source.strides[order[k]] * item_size(source.dtype)
            ndim += 1
    axes.ndim = collapse(axes.shape, &strides, 1, 0, ndim, 0)
    if axes.ndim == 0:
        axes.ndim, axes.shape[0], strides[0] = 1, 1, 0
    axes.count = product(axes.shape, axes.ndim)


cdef inline int64_t run_length(const Axes* axes) noexcept nogil:
    return axes.shape[axes.ndim - 1]


cdef inline int64_t run_step(const Axes* axes) noexcept nogil:
    return axes.strides[axes.ndim - 1]


cdef inline int64_t rest_of_run(const Axes* axes, int64_t position) noexcept nogil:
    return run_length(axes) - (position if axes.ndim == 1 else position % run_length(axes))


cdef inline int64_t locate(const Axes* axes, int64_t position) noexcept nogil:
    return offset_of(position, axes.ndim, axes.shape, axes.strides)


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
    char* target, const char* base, const Axes* axes, int64_t first, int64_t count, int64_t size
) noexcept nogil:
    cdef int64_t place[MAX_DIMS]
    cdef int64_t offset = locate(axes, first), length
    cdef int last = axes.ndim - 1, d
    for d in reversed(range(axes.ndim)):
        place[d] = first % axes.shape[d]
        first //= axes.shape[d]
    while count:
        length = min(count, axes.shape[last] - place[last])
        pack(target, Run(base + offset, axes.strides[last]), length, size)
        target += length * size
        count -= length
        offset -= place[last] * axes.strides[last]
        place[last] = 0
        for d in reversed(range(last)):
            place[d] += 1
            offset += axes.strides[d]
            if place[d] < axes.shape[d]:
                break
            offset -= place[d] * axes.strides[d]
            place[d] = 0


cdef str WITH_DTYPE = "axis dtype out keepdims", WITHOUT_DTYPE = "axis out keepdims"
REDUCTIONS = {
    np.sum: NumpyReduction(SUM, NOTHING, WITH_DTYPE),
    np.mean: NumpyReduction(SUM, MEAN, WITH_DTYPE),
    np.var: NumpyReduction(SUM, VARIANCE, "axis dtype out ddof keepdims"),
    np.std: NumpyReduction(SUM, DEVIATION, "axis dtype out ddof keepdims"),
    np.any: NumpyReduction(ANY, NOTHING, WITHOUT_DTYPE),
    np.all: NumpyReduction(ALL, NOTHING, WITHOUT_DTYPE),
    **dict.fromkeys([np.min, np.amin], NumpyReduction(MINIMUM, NOTHING, WITHOUT_DTYPE)),
    **dict.fromkeys([np.max, np.amax], NumpyReduction(MAXIMUM, NOTHING, WITHOUT_DTYPE)),
    **{
        ufunc.reduce: NumpyReduction(fold, NOTHING, WITH_DTYPE, default_axis=0)
        for fold, ufunc in enumerate(UFUNCS)
    },
}
