"""Indexed writes. The order is always: parse, validate, resolve overlap, write."""

cimport cython
cimport numpy as cnp

from ctensor._indexed.access cimport (
    Draft, attach_per_update, attach_source, attach_stream, begin, finish, index_tensor,
    index_tensors, raise_if_out_of_bounds, reaches_nothing, read_modes,
)
from ctensor._indexed.grid.binning cimport BinsBase
from ctensor._indexed.casting cimport (
    ARITHMETIC, SELECTS, Op, leaves_range, may_overflow, read_op, read_summation, strict_values,
    value_dtype_for,
)
from ctensor._array.convert cimport (
    cast_for_assignment, duplicate, require_device, snapshot, writable_target,
)
from ctensor._indexed.plan_base cimport PlanBase
from ctensor._array.tensor cimport TensorBase, allocate
from ctensor._array.unshared cimport is_unshareable
from ctensor._core.abi cimport (
    BFLOAT16, BOOL, COMPLEX64, COMPLEX128, FLOAT16, FLOAT32, FLOAT64, FROM_END, MAX_DIMS,
    REPRODUCIBLE, SERIAL, STRICT, UINT16, WRAP, Access, Grouping, Operand, Reduction, Scatter, View,
    product,
)
from ctensor._core.dtype cimport dtype_of
from ctensor._core.layout cimport (
    as_tuple, broadcast_strides, copy_view, count_of, normalize_axis, ranges_meet,
)
from ctensor._cpu.scatter.tally cimport suits_tally
from ctensor._core.overflow cimport report_float_errors, take_float_errors
from ctensor._core.overflow cimport NPY_FPE_OVERFLOW

from functools import partial

import numpy as np

from ctensor._indexed import bounds, excerpts, hints, skipping
from ctensor._array.convert import is_plain, new
from ctensor._array.dispatch import call
from ctensor._array.foreign import target_array
from ctensor._indexed.gather import take
from ctensor._array.views import reshaped, stretched
from ctensor._core.overflow import Deferred

cnp.import_array()


class _Default(str):
    """The default mode, which unlike an explicit "raise" gives way to a Plan's own."""


RAISE = _Default("raise")
cdef object default_mode = RAISE
cdef type ndarray = np.ndarray


@cython.no_gc
@cython.freelist(4)
cdef class Inputs:
    cdef int read_index(self, object index, object mode, object source, object where) except -1:
        """Take an index, a tuple of them, a Plan or Bins, and what broadcasts against it."""
        if source is not None:
            self.source = index_tensor(source, "source", self.backend)
        if where is not None:
            self.where = mask_on(where, self)
        if isinstance(index, PlanBase):
            return adopt_plan(self, index, mode)
        if isinstance(index, BinsBase):
            self.bins, self.mode = index, "drop"
            self.indices = self.bins.coordinates_on(
                self.backend, None if mode is default_mode else mode
            )
            return 0
        self.mode = mode
        self.indices = index_tensors(index if isinstance(index, tuple) else (index,), self.backend)
        return 0

    cdef int detach_from(self, TensorBase target) except -1:
        """Copy whatever may share memory with the target."""
        for k in range(len(self.indices)):
            self.indices[k] = apart(self.indices[k], target)
        self.values, self.weights = apart(self.values, target), apart(self.weights, target)
        self.where, self.source = apart(self.where, target), apart(self.source, target)
        return 0

    cdef bint apply(self, const View* table, Scatter* work, bint allow_negatives) except -1:
        """Run the kernel; False if there was nothing for it to do."""
        cdef Draft draft
        lower(self, &draft, table, allow_negatives)
        cdef int ndim = draft.access.ndim
        if reaches_nothing(&draft):
            require_valid(self, &draft, ndim, False)
            return False
        if draft.access.stream.dtype == BFLOAT16:
            draft.access.stream.dtype = UINT16
        if self.along and table.ndim > 1 and work.summation == REPRODUCIBLE:
            # An expanded index and its contiguous copy lower differently, but must round alike.
            work.summation = SERIAL
        work.trusted = False
        if self.plan is not None:
            self.plan.describe(&draft.access.grouping)
            if self.source is not None:
                draft.access.grouping.source = self.grouped_source.layout.data
            work.trusted = self.source is None or (
                self.source is self.plan._source
                and self.plan._source_span <= draft.access.source.size
            )
        finish(&draft, False)
        if run_kernel(self, &draft.access, work):
            return True
        if self.where is not None and self.where.layout.ndim > draft.index_ndim:
            # Kernels check every index under such a mask, even one whose elements it all skips.
            require_valid(self, &draft, ndim, False)
            accept_any_index(&draft.access)
            if run_kernel(self, &draft.access, work):
                return True
        return require_valid(self, &draft, ndim, True)


cdef inline bint run_kernel(Inputs inputs, const Access* access, const Scatter* work) except -1:
    take_float_errors()
    if not inputs.backend.scatter(access, work):
        return False
    cdef int errors = take_float_errors()
    # A tally only counts, so its flags are those of guessing the bins.
    if errors and inputs.backend.is_host and not suits_tally(access, work):
        inputs.errors |= errors
    return True


cdef int lower(Inputs inputs, Draft* draft, const View* table, bint allow_negatives) except -1:
    cdef int modes[MAX_DIMS]
    read_modes(inputs.mode, len(inputs.indices), modes, allow_negatives)
    begin(draft, table, inputs.indices, inputs.axes, inputs.position, modes, inputs.along)
    if inputs.bins is not None:
        inputs.bins.attach(draft)
    if inputs.source is None:
        attach_stream(draft, inputs.values)
    else:
        attach_source(draft, inputs.values, inputs.source)
    if inputs.weights is not None:
        attach_modifier(draft, &draft.access.weights, inputs.weights, "weights")
    if inputs.where is not None:
        attach_modifier(draft, &draft.access.where, inputs.where, "where")
    return 0


cdef int attach_modifier(Draft* draft, Operand* operand, TensorBase tensor, str what) except -1:
    """Weights or a mask: one for each update or, with more axes than the index, each element."""
    cdef const Access* access = &draft.access
    if tensor.layout.ndim <= draft.index_ndim:
        return attach_per_update(draft, operand, tensor, what)
    operand.data, operand.dtype = tensor.layout.data, tensor.layout.dtype
    if tensor.layout.ndim > access.ndim or not broadcast_strides(
        &tensor.layout, access.ndim, access.shape, operand.strides
    ):
        raise ValueError(
            f"{what} of shape {tensor.shape} has more axes than the index, but does not broadcast "
            f"to the updates' shape {as_tuple(access.shape, access.ndim)}"
        )
    return 0


cdef int require_valid(Inputs inputs, const Draft* draft, int ndim, bint expected) except -1:
    """Name the first bad index that some wanted element uses. The updates have `ndim` axes."""
    cdef TensorBase where = inputs.where
    if where is not None and where.layout.ndim > draft.index_ndim:
        where = bounds.any_per_update(where, ndim, draft.position, draft.index_ndim)
    return raise_if_out_of_bounds(draft, inputs.indices, where, inputs.source, expected)


cdef void accept_any_index(Access* access) noexcept:
    """Wrapping leaves every valid index as it is."""
    for k in range(access.index_count):
        if access.indices[k].mode in (FROM_END, STRICT):
            access.indices[k].mode = WRAP
    if access.source.operand.data != NULL:
        access.source.mode = WRAP
        access.grouping = Grouping(NULL, NULL, 0, NULL, NULL)  # its source is not wrapped


cdef inline TensorBase apart(TensorBase tensor, TensorBase target):
    if tensor is None or not ranges_meet(&tensor.layout, &target.layout):
        return tensor
    return duplicate(tensor, tensor.layout.dtype, tensor.memory.backend)


cdef TensorBase mask_on(object where, Inputs inputs):
    cdef TensorBase mask = snapshot(where)
    if mask.layout.dtype != BOOL and count_of(&mask.layout):
        raise TypeError(f"where must hold booleans, not {mask.dtype}")
    if not mask.memory.backend.is_host:
        require_device(mask, inputs.backend)
    if mask.memory.backend is inputs.backend:
        return mask
    return duplicate(mask, BOOL, inputs.backend)


cdef int adopt_plan(Inputs inputs, PlanBase plan, object mode) except -1:
    if plan._labels is None:
        raise ValueError("the Plan was never initialised")
    require_device(plan._labels, inputs.backend)
    if mode is not default_mode:
        modes = tuple(mode) if isinstance(mode, (tuple, list)) else (mode,) * len(plan._modes)
        if modes != plan._modes:
            raise ValueError(f"mode {mode!r} conflicts with the Plan's own, {plan.mode!r}")
    inputs.plan, inputs.indices, inputs.mode = plan, [plan._labels], "drop"
    if inputs.source is not None:
        inputs.source = stretched(inputs.source, plan._labels.shape)
    if plan._source is not None:
        if inputs.source is not None and not call(np.array_equal, inputs.source, plan._source):
            raise ValueError("source conflicts with the Plan's own")
        inputs.source, inputs.grouped_source = plan._source, plan._grouped_source
    elif inputs.source is not None:
        # A private copy: the check of one form must hold for the other.
        inputs.source = duplicate(inputs.source, inputs.source.layout.dtype, inputs.backend)
        inputs.grouped_source = (
            inputs.source if plan._order is None else take(inputs.source, plan._order)
        )
    return 0


cdef inline bint plain(object operand) except -1:
    """Whether `operand` can have neither a mask nor a unit. The usual kinds need no call."""
    if operand is None or type(operand) is ndarray or isinstance(operand, (TensorBase, float, int)):
        return True
    if type(operand) is tuple and len(<tuple> operand) == 1:
        return plain((<tuple> operand)[0])
    return isinstance(operand, PlanBase) or is_plain(operand) or skipping.is_prepared(operand)


cdef inline bint all_plain(target, index, values, source, weights, where) except -1:
    return (
        plain(target) and plain(index) and plain(values)
        and plain(source) and plain(weights) and plain(where)
    )


def scatter_into(
    target, index, values, op="sum", *, axis=0, source=None, weights=None, where=None, mode=RAISE,
    summation="reproducible",
):
    """Combine `values` into `target` at `index`, in place, and return `target`.

    A call that is refused changes nothing, and `target` is never left half written. Overflow is
    reported once the write is complete, as `np.errstate` directs.

    target: a Tensor or an ndarray.
    index: integers of any shape, a tuple of them for consecutive axes from `axis`, a Plan or Bins.
    values: broadcasts to the shape that reading those places would give.
    op: "set" (the last write wins), "sum", "prod", "min", "max", "and" or "or".
    source: if given, update k reads `values[source[k]]` along `axis`.
    weights, where: they multiply and skip updates. They broadcast against `index` or, if they have
        more axes than it, against the updates.
    mode: "raise" (negatives count from the end), "drop", "wrap" or "clip"; or one for each index.
    summation: "reproducible" gives the same bits at any thread count, "serial" the bits of a plain
        loop, and "fastest" any order.

    An update is skipped if its label, value, source, weight or condition is masked.
    """
    cells = target
    if not all_plain(target, index, values, source, weights, where):
        cells, index, values, source, weights, where = skipping.for_scatter(
            partial(scatter_into, axis=axis, mode=mode), target,
            skipping.Updates(index, values, source, weights, where), op, axis, skips=True,
        )
    cdef TensorBase table = table_of(cells)
    cdef Inputs inputs = Inputs.__new__(Inputs)
    cdef Op combiner = read_op(op)
    cdef int order = read_summation(summation)
    inputs.backend = table.memory.backend
    inputs.axes = normalize_axis(axis, table.layout.ndim)
    try:
        inputs.read_index(index, mode, source, where)
    except TypeError:
        hints.refuse_keys(index)
        raise
    read_values(inputs, table, values, weights, combiner)
    axis = inputs.axes
    try:
        write(cells, table, inputs, combiner, order, False)
    except ValueError:
        if inputs.source is None and inputs.plan is None:
            shapes = [part.shape for part in inputs.indices]
            hints.refuse_axis(table.shape, shapes, inputs.values.shape, axis)
        raise
    if inputs.errors & NPY_FPE_OVERFLOW:
        report_float_errors("scatter_into", NPY_FPE_OVERFLOW)
    return target


def scatter(
    target, indices, axes, int position, values, op, *, mode="raise", summation="reproducible",
    weights=None, where=None, source=None, bint along=False, bint assigning=False,
    bint negate=False, ufunc=None,
):
    """Mirrors `gather`. `assigning` casts as NumPy's assignment does, and `negate` subtracts.

    Overflow is reported after the write. For the `at` of a `ufunc`, so is any error of arithmetic.
    """
    if not all_plain(target, indices, values, source, weights, where):
        target, indices, values, source, weights, where = skipping.for_scatter(
            partial(scatter, axes=axes, position=position, mode=mode, along=along), target,
            skipping.Updates(tuple(indices), values, source, weights, where), op,
            None if along else position if isinstance(axes, (tuple, list)) else axes,
            skips=op != "set",
        )
    cdef TensorBase table = table_of(target)
    cdef Inputs inputs = Inputs.__new__(Inputs)
    cdef Op combiner = read_op(op)
    cdef int order = read_summation(summation)
    if negate and (op != "sum" or table.layout.dtype == BOOL):
        raise TypeError(f"cannot subtract with op {op!r} from a target of {table.dtype}")
    inputs.backend = table.memory.backend
    inputs.axes, inputs.position, inputs.along = axes, position, along
    inputs.read_index(tuple(indices), mode, source, where)
    if assigning:
        values = cast_for_assignment(values, table)
    read_values(inputs, table, values, weights, combiner)
    write(target, table, inputs, combiner, order, negate)
    if ufunc is None or combiner.kind != ARITHMETIC:
        inputs.errors &= NPY_FPE_OVERFLOW
    if inputs.errors:
        name = b"scatter" if ufunc is None else ufunc.__name__.encode()
        report_float_errors(name, inputs.errors)


cdef TensorBase table_of(object target):
    """The target as a private tensor; for an ndarray that none can share, its shape and dtype."""
    if not is_unshareable(target):
        return writable_target(target)
    array = target_array(target)
    writable_target(array.squeeze()[..., None].view(np.uint8))
    return stretched(new((), array.dtype.newbyteorder("=")), array.shape)


cdef int read_values(Inputs inputs, TensorBase table, values, weights, Op op) except -1:
    inputs.values = strict_values(values, table, op, "values")
    if weights is not None:
        if table.layout.dtype == BFLOAT16:
            raise TypeError("weights are not defined for bfloat16")
        inputs.weights = strict_values(weights, table, op, "weights")
        if not inputs.backend.is_host and table.layout.dtype in (FLOAT16, FLOAT32, COMPLEX64):
            inputs.widens = needs_doubles(inputs, table, weights, op)
    return 0


cdef bint needs_doubles(Inputs inputs, TensorBase table, weights, Op op) except -1:
    """A GPU's kernels convert a value and its weight before they multiply them."""
    cdef int dtype = table.layout.dtype
    if dtype == FLOAT16 and op.kind == ARITHMETIC:
        dtype = FLOAT32
    factors = weights if type(weights) is float else inputs.weights  # a number is still on the host
    return leaves_range(factors, dtype) or leaves_range(inputs.values, dtype)


cdef int write(
    object target, TensorBase table, Inputs inputs, Op op, int summation, bint negate
) except -1:
    cdef int dtype = table.layout.dtype
    cdef TensorBase merged = table if inputs.plan is None else as_planned(table, inputs)
    if is_unshareable(target):
        return combine_apart(target_array(target), merged, dtype, inputs, op, summation, negate)
    if merged is not None:
        return combine(merged, inputs, op, summation, negate)
    merged = as_planned(stretched(new((), table.dtype), table.shape), inputs)
    return combine_apart(table, merged, dtype, inputs, op, summation, negate)


cdef TensorBase as_planned(TensorBase table, Inputs inputs):
    """A Plan numbers its bins in one sequence: a view in which its axes are one, or None."""
    cdef int axis = inputs.axes
    sizes, shape = inputs.plan._sizes, table.shape
    if shape[axis : axis + len(sizes)] != sizes:
        raise ValueError(
            f"the Plan has size {inputs.plan.size}, which conflicts with a target of shape {shape} "
            f"at axis {axis}"
        )
    if len(sizes) == 1:
        return table
    bins = len(inputs.plan._offsets) - 1
    return reshaped(table, (*shape[:axis], bins, *shape[axis + len(sizes) :]))


cdef bint names_few(Inputs inputs, Draft* draft, TensorBase table, TensorBase among) except -1:
    """Whether it pays to pick out the cells of `among` that the updates name. If so, they exist."""
    lower(inputs, draft, &table.layout, True)
    if not excerpts.are_few(
        product(draft.access.shape + draft.position, draft.index_ndim),
        product(draft.access.shape, draft.access.ndim), count_of(&among.layout),
    ):
        return False
    require_valid(inputs, draft, draft.access.ndim, False)
    if inputs.bins is not None:
        inputs.indices = index_tensors(inputs.bins.labels_by_axis(), inputs.backend)
        inputs.bins = None
    return True


cdef int combine_apart(
    object target, TensorBase table, int dtype, Inputs inputs, Op op, int summation, bint negate
) except -1:
    """Work on a copy in `dtype`. `table` has the target's shape, with a Plan's axes as one."""
    cdef Draft draft
    cdef int count = len(inputs.indices)
    shape = table.shape
    if names_few(inputs, &draft, table, table):
        axes = tuple([draft.axes[k] for k in range(count)])
        modes = inputs.mode if isinstance(inputs.mode, (tuple, list)) else [inputs.mode] * count
        if inputs.along:
            excerpt, codes = excerpts.named_along(
                target, dtype_of(dtype), inputs.indices[0], axes[0], modes[0]
            )
        else:
            positions = bounds.flat_positions(inputs.indices, [shape[at] for at in axes], modes)
            axes += tuple(range(axes[0] + 1, axes[0] + 1 + target.ndim - table.layout.ndim))
            excerpt, codes = excerpts.named(
                target, dtype_of(dtype), positions, axes, draft.position
            )
        inputs.indices, inputs.mode = index_tensors((codes,), inputs.backend), "drop"
        inputs.axes, inputs.along, inputs.plan = draft.position, False, None
        shape = excerpt.cells.shape
    else:
        excerpt = excerpts.whole(target, dtype_of(dtype))
    cdef TensorBase result = duplicate(excerpt.cells, dtype, inputs.backend)
    combine(reshaped(result, shape), inputs, op, summation, negate)
    with Deferred() as conversion:
        write_changes(excerpt, result)
    if conversion.overflowed:
        inputs.errors |= NPY_FPE_OVERFLOW
    return 0


def write_changes(excerpt, TensorBase result not None):
    """Give an Excerpt's target the cells in which the dense `result` differs from it."""
    if count_of(&result.layout) == 0:
        return
    target, changed = excerpt.target, excerpt.changes(result)
    if not isinstance(target, TensorBase):
        excerpt.write_to_array(result, changed)
        return
    result = cast_for_assignment(result, target)
    if excerpt.axes:
        scatter(
            target, excerpt.places, excerpt.axes, excerpt.position, result, "set", where=changed
        )
    else:
        shape = [extent for extent in target.shape if extent != 1]
        scatter(
            reshaped(target, [1, *shape]), (0,), 0, 0, reshaped(result, shape), "set",
            where=reshaped(changed, shape),
        )


cdef int pick_source_rows(TensorBase table, Inputs inputs) except -1:
    """Read the rows now if they are few, so that the values need no copy apart from the target."""
    cdef Draft draft
    if not names_few(inputs, &draft, table, inputs.values):
        return 0
    cdef int trailing = draft.access.ndim - draft.position - draft.index_ndim
    rows = duplicate(inputs.source, inputs.source.layout.dtype, inputs.backend)
    axis = inputs.values.layout.ndim - trailing - 1
    inputs.values = take(inputs.values, reshaped(rows, -1), axis, mode="wrap")
    numbers = np.arange(count_of(&inputs.source.layout)).reshape(inputs.source.shape)
    inputs.source, inputs.plan = index_tensor(numbers, "source", inputs.backend), None
    return 0


cdef int combine(TensorBase table, Inputs inputs, Op op, int summation, bint negate) except -1:
    cdef int dtype = table.layout.dtype
    cdef Draft draft
    if inputs.widens and not (op.kind == ARITHMETIC and summation == SERIAL):
        inputs.widens, dtype = False, COMPLEX128 if dtype == COMPLEX64 else FLOAT64
        return combine_apart(table, table, dtype, inputs, op, summation, negate)
    if dtype == FLOAT16 and op.kind == ARITHMETIC and summation != SERIAL:
        return combine_apart(table, table, FLOAT32, inputs, op, summation, negate)
    if inputs.source is not None and ranges_meet(&inputs.values.layout, &table.layout):
        pick_source_rows(table, inputs)
    if op.kind == SELECTS and dtype < FLOAT16 and may_not_fit(table, inputs):
        if names_few(inputs, &draft, table, table):
            return combine_apart(table, table, dtype, inputs, op, summation, negate)
        require_values_fit(table, inputs)
    if dtype == BOOL:
        inputs.values, inputs.weights = as_booleans(inputs.values), as_booleans(inputs.weights)
    cdef int values = inputs.values.layout.dtype
    cdef int weights = values if inputs.weights is None else inputs.weights.layout.dtype
    cdef int reducer = op.reducers[dtype][value_dtype_for(dtype, values, weights, op, summation)]
    if reducer < 0:
        raise TypeError(f"op {op.name!r} is not defined for a target of {table.dtype}")
    inputs.detach_from(table)
    return reduce_into(table, inputs, reducer, summation, negate)


cdef int reduce_into(
    TensorBase table, Inputs inputs, int reducer, int summation, bint negate
) except -1:
    cdef Scatter work
    work.reductions[0] = Reduction(reducer, inputs.weights is not None, table.layout.data)
    work.reduction_count, work.fresh_cells = 1, 0
    work.summation, work.skip_nan, work.negate = summation, False, negate
    inputs.apply(&table.layout, &work, True)
    return 0


cdef TensorBase as_booleans(TensorBase tensor):
    if tensor is None or tensor.layout.dtype == BOOL:
        return tensor
    return duplicate(tensor, BOOL, tensor.memory.backend)


cdef tuple limits_of(TensorBase table):
    if table.layout.dtype == BOOL:
        return 0, 1
    return np.iinfo(table.dtype).min, np.iinfo(table.dtype).max


cdef bint may_not_fit(TensorBase table, Inputs inputs) except -1:
    if inputs.weights is None and not may_overflow(inputs.values.layout.dtype, table.layout.dtype):
        return False
    lowest, highest = limits_of(table)
    reach = extremes(inputs.values)
    if inputs.weights is not None:
        reach = [value * weight for value in reach for weight in extremes(inputs.weights)]
    return min(reach) < lowest or highest < max(reach)


cdef int require_values_fit(TensorBase table, Inputs inputs) except -1:
    """Raise OverflowError if an update that is applied brings an integer that does not fit."""
    lowest, highest = limits_of(table)
    for upper in (False, True):
        applied = applied_extreme(table, inputs, upper)
        # Products were rounded to float64, so those at the 64-bit limits get no benefit of doubt.
        margin = 0 if inputs.weights is None else abs(applied) >> 50
        if not lowest + margin <= applied <= highest - margin:
            raise OverflowError(f"value {applied} does not fit in a target of {table.dtype}")
    return 0


cdef list extremes(TensorBase tensor):
    if count_of(&tensor.layout) == 0:
        return [0, 0]
    return [int(call(np.min, tensor)), int(call(np.max, tensor))]


cdef applied_extreme(TensorBase table, Inputs inputs, bint upper):
    """The lowest or highest value that the scatter would apply, found by a trial run on zeros."""
    cdef View layout
    copy_view(&layout, &table.layout)
    layout.dtype = inputs.values.layout.dtype
    if inputs.weights is not None:
        layout.dtype = FLOAT64  # a product of integers could wrap back into range
    cdef TensorBase trial = allocate(inputs.backend, &layout, True, False)
    cdef Op op = read_op("max" if upper else "min")
    reduce_into(trial, inputs, op.reducers[layout.dtype][layout.dtype], SERIAL, False)
    return extremes(trial)[upper]
