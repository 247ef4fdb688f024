"""Indexed writes into a target. The order is always: parse, validate, resolve overlap, write."""

cimport cython
cimport numpy as cnp
from libc.stdint cimport uintptr_t

from ctensor._array.convert cimport cast_for_assignment, duplicate, writable_target
from ctensor._array.tensor cimport TensorBase, allocate
from ctensor._array.unshared cimport is_unshareable
from ctensor._core.abi cimport (
    BOOL, COMPLEX64, COMPLEX128, EXACT_SUMS, FLOAT16, FLOAT32, FLOAT64, INT64, SERIAL, UINT8,
    UINT64, Reduction, Scatter, Spill, View, product,
)
from ctensor._core.dtype cimport dtype_of, is_complex
from ctensor._core.layout cimport count_of, normalize_axis, ranges_meet, read_extents
from ctensor._core.overflow cimport (
    NPY_FPE_OVERFLOW, has_overflowed, report_float_errors, watch_overflow,
)
from ctensor._core.reducers cimport (
    REDUCERS, OccupiedResult, OddResult, SumResult, ValueResult, find_reducer,
)
from ctensor._core.storage cimport Backend, Storage, backend_for
from ctensor._indexed.access cimport Lowering, first_axis, index_tensor
from ctensor._indexed.casting cimport (
    ARITHMETIC, SELECTS, ScatterOp, converted, leaves_range, may_overflow, read_op, strict_values,
    value_dtype_for,
)
from ctensor._indexed.indexer cimport Indexer, read_index
from ctensor._indexed.request cimport Request, for_target, is_plain_operand
from ctensor._indexed.states cimport finish_states, start_states

import numpy as np

from ctensor._array import foreign
from ctensor._array.convert import new
from ctensor._array.dispatch import call
from ctensor._array.views import reshaped, stretched, view_of_storage
from ctensor._core.overflow import Deferred
from ctensor._indexed import bounds, excerpts, hints
from ctensor._indexed.types import RAISE
from ctensor._indexed.foreign_operands import require_matching_units
from ctensor._indexed.gather import take
from ctensor._indexed.indexer import shaped
from ctensor._indexed.ops import FEWEST_COMPACT_CELLS, refuse_inexact
from ctensor._indexed.request import device_of, implied_size

cnp.import_array()

cdef enum:
    EXACT_CELL_COST = 3  # of starting and rounding an exact sum, in copied cells


def scatter_into(
    target, index, values, op="sum", *, axis=0, source=None, weights=None, where=None, mode=RAISE,
    summation="reproducible",
):
    """Add `values` to `target` at `index`, in place, as `np.add.at` does, and return `target`.

    >>> balance = np.zeros(3)
    >>> ct.scatter_into(balance, [0, 2, 2], [10.0, 1.0, 2.0])
    array([10.,  0.,  3.])
    >>> ct.scatter_into(balance, [1, 1], [7.0, 4.0], "max")
    array([10.,  7.,  3.])

    An update is one entry of the index, with the value or row that it brings.

    target: the NumPy array or tensor to change.
    index: where each value goes. It is an array of integers, a tuple with one such array for each
        axis, a Plan or Bins.
    values: a number, or an array that broadcasts to the shape of `target[index]`.
    op: how to combine a value with the target: "sum", "prod", "min", "max", "and", "or" or "set".
        With "set", the last update in the C order of the index wins.
    axis: the axis of `target` that the index refers to. A tuple refers to this axis and the next.
    source: makes update k read `values[source[k]]` along `axis`. Negatives count from the end.
        It is checked even for updates that `mode` drops, so skip padding with `where`.
    weights: multiplies each update. It broadcasts to the shape of the index or, if it has more
        axes than the index, to the shape of `target[index]`.
    where: skips the updates where it is false, and broadcasts as `weights` does. The index of an
        update that is skipped entirely is not checked.
    mode: what to do with an index outside the target: "raise" (negatives count from the end),
        "drop", "wrap" or "clip". A tuple gives one mode for each array of the index.
    summation: "reproducible" gives the same bits on any number of threads, and "exact" also for
        any order of the updates. "serial" matches a plain loop. "fastest" promises no order.

    If an argument is wrong, `target` is unchanged. Overflow is reported after the write, as
    `np.errstate` directs. An update is skipped if any of its arguments is masked.

    Dtypes: integer sums and products wrap. "set", "min" and "max" raise OverflowError for an
    integer that does not fit; with `weights`, also for a product within rounding of the 64-bit
    limits. A bool target holds 0 and 1. Values and weights may be rounded to the target's
    precision, but only their product has to fit its range. "prod" runs in float32 for a float16
    target, and multiplies by float64 values in float64. Of equal values, such as -0.0 and 0.0,
    "min" and "max" keep the earlier. They order complex numbers as NumPy does.
    """
    cdef ScatterOp combiner = read_op(op)
    cdef TensorBase table = read_target(target, values, weights, op)
    cdef int first = normalize_axis(axis, table.layout.ndim)
    cdef Request request = for_target(table, None, first, False, summation)
    request.read_updates(index, values, source, weights, where, mode, combiner, False, True)
    try:
        write(target, request, combiner, False)
    except ValueError:
        if request.source is None and request.index._sizes is None:
            shapes = [labels.shape for labels in request.index.arrays]
            hints.refuse_axis(table.shape, shapes, request.values.shape, first)
        raise
    if request.errors & NPY_FPE_OVERFLOW:
        report_float_errors("scatter_into", NPY_FPE_OVERFLOW)
    return target


def scatter(
    target, indices, axes, int position, values, op, *, mode=RAISE, summation="reproducible",
    weights=None, where=None, source=None, bint along=False, bint assigning=False,
    bint negate=False, ufunc=None,
):
    """Mirrors `gather`. `assigning` casts as NumPy's assignment does, and `negate` subtracts.

    "set" refuses masked operands, and other ops skip them. Overflow is reported after the write.
    For the `at` of a `ufunc`, so is any error of arithmetic.
    """
    cdef ScatterOp combiner = read_op(op)
    cdef TensorBase table = read_target(target, values, weights, op)
    if negate and (op != "sum" or table.layout.dtype == BOOL):
        raise TypeError(f"cannot subtract with op {op!r} from a target of {table.dtype}")
    position = first_axis(axes, position, table.layout.ndim)
    axes = tuple(axes) if isinstance(axes, (tuple, list)) else None
    cdef Request request = for_target(table, axes, position, along, summation)
    request.read_updates(
        tuple(indices), values, source, weights, where, mode, combiner, assigning, op != "set"
    )
    write(target, request, combiner, negate)
    if ufunc is None or combiner.effect != ARITHMETIC:
        request.errors &= NPY_FPE_OVERFLOW
    if request.errors:
        name = b"scatter" if ufunc is None else ufunc.__name__.encode()
        report_float_errors(name, request.errors)


def sum_by_label(TensorBase labels not None, weights, minlength, where):
    """`bincount`, for a private tensor of integers, and weights that are None or have a shape."""
    cdef View layout
    cdef Backend backend = labels.memory.backend
    if labels.layout.ndim != 1:
        raise ValueError(f"bincount needs a 1-D tensor, not one of shape {labels.shape}")
    if minlength < 0:
        raise ValueError(f"minlength must not be negative, but is {minlength}")
    size = max(minlength, implied_size(labels if where is None else labels[where]))
    layout.ndim = read_extents((size,), layout.shape, "shape")
    if weights is None or labels.layout.shape[0] == 0:
        layout.dtype, weights, summation = INT64, 1, "reproducible"
    elif (shape := getattr(weights, "shape", ())) != labels.shape:
        raise ValueError(f"weights has shape {shape}, but x has {labels.shape}")
    else:
        layout.dtype, backend, summation = FLOAT64, backend_for(device_of(weights)), "serial"
    cdef TensorBase sums = allocate(backend, &layout, True, False)
    cdef ScatterOp op = read_op("sum")
    cdef Request request = for_target(sums, None, 0, False, summation)
    request.read_updates(labels, weights, None, None, where, bounds.STRICT, op, False, True)
    write(sums, request, op, False)
    report_float_errors("scatter", request.errors & NPY_FPE_OVERFLOW)
    return sums


def parse_scatter(target, indices, axes, int position, values, op, bint along):
    """The Request of a `scatter` with these arguments, for a write that takes several steps."""
    cdef TensorBase table = read_target(target, values, None, op)
    cdef Request request = for_target(table, tuple(axes), position, along, "reproducible")
    request.read_updates(tuple(indices), values, None, None, None, RAISE, read_op(op), False, True)
    return request


def scatter_again(Request request not None, cells, values, op):
    """Combine other values into another table, at the places of a request."""
    cdef ScatterOp combiner = read_op(op)
    cdef TensorBase table = writable_target(cells)
    request = request.over(&table.layout)
    request.target, request.values = table, strict_values(values, table, combiner, "values")
    write(table, request, combiner, False)
    report_float_errors("scatter", request.errors & NPY_FPE_OVERFLOW)


cdef TensorBase read_target(target, values, weights, op):
    """The target as a private tensor; for an ndarray that none can share, its shape and dtype."""
    if not is_plain_operand(target):
        require_matching_units(target, values, weights, op)
        if foreign.hidden_in(target) is not None:
            target = np.asarray(target)
    if not is_unshareable(target):
        return writable_target(target)
    array = np.asarray(target)
    writable_target(array.squeeze()[..., None].view(np.uint8))
    return stretched(new((), array.dtype.newbyteorder("=")), array.shape)


cdef int write(target, Request request, ScatterOp op, bint negate) except -1:
    cdef TensorBase table = request.target
    cdef int dtype = table.layout.dtype
    if op.name == "set" and not is_plain_operand(target):
        require_no_hidden_cell(request, foreign.hidden_in(target))
    if request.summation == EXACT_SUMS and op.effect == ARITHMETIC:
        refuse_inexact(op.name)
        if FLOAT16 <= dtype <= COMPLEX128:
            target = np.asarray(target) if is_unshareable(target) else table
            return add_exactly(target, request, negate)
    cdef bint checks_fit = op.effect == SELECTS and dtype < FLOAT16 and (
        request.weights is not None or may_overflow(request.values.layout.dtype, dtype)
    )
    if request.source is not None and (
        checks_fit or dtype == BOOL or ranges_meet(&request.values.layout, &table.layout)
    ):
        pick_source_rows(request)  # each of those would read or copy all the values
    if checks_fit:
        require_values_fit(request)
    if dtype == BOOL:
        request.values = converted(request.values, BOOL)
        request.weights = converted(request.weights, BOOL)
    cdef int cell_dtype = cell_dtype_for(request, op)
    cdef int reducer = reducer_for(request, op, cell_dtype)
    if is_unshareable(target):
        return write_through_states(np.asarray(target), request, reducer, cell_dtype, negate)
    if (
        cell_dtype != dtype or not REDUCERS[reducer].in_cell
        or not request.index.can_address(&request.table, request.axis)
    ):
        return write_through_states(table, request, reducer, cell_dtype, negate)
    detach_from(request, table)
    return update_cells(request, table.layout.data, reducer, negate)


cdef int cell_dtype_for(Request request, ScatterOp op) except -1:
    """The dtype of the cells that the reducer sees: the target's, unless that is too narrow."""
    cdef int dtype = request.table.dtype
    if op.effect == ARITHMETIC and request.summation == SERIAL:
        return dtype
    if dtype == FLOAT16 and op.effect == ARITHMETIC:
        dtype = FLOAT32
    # A GPU's kernels convert a value and its weight before they multiply them.
    if (
        request.weights is not None and not request.backend.is_host
        and dtype in (FLOAT16, FLOAT32, COMPLEX64)
        and (leaves_range(request.weights, dtype) or leaves_range(request.values, dtype))
    ):
        return COMPLEX128 if dtype == COMPLEX64 else FLOAT64
    return dtype


cdef int reducer_for(Request request, ScatterOp op, int dtype) except -1:
    cdef int values = request.values.layout.dtype
    cdef int weights = values if request.weights is None else request.weights.layout.dtype
    cdef int step = value_dtype_for(dtype, values, weights, op, request.summation)
    return op.reducer(dtype, step, request.summation)


cdef int update_cells(
    Request request, char* cells, int reducer, bint negate, Spill* spill=NULL
) except -1:
    cdef Scatter work
    work.reductions[0] = Reduction(reducer, request.weights is not None, cells)
    work.reduction_count, work.fresh_cells, work.first_position = 1, 0, 0
    work.skip_nan, work.negate, work.spill = False, negate, spill
    request.run(&work)
    return 0


cdef int detach_from(Request request, TensorBase table) except -1:
    """Copy whatever may share memory with the table."""
    cdef Indexer index = request.index
    for labels in index.arrays:
        if ranges_meet(&(<TensorBase> labels).layout, &table.layout):
            request.index = index.with_arrays(tuple([apart(part, table) for part in index.arrays]))
            break
    request.values, request.weights = apart(request.values, table), apart(request.weights, table)
    request.where, request.source = apart(request.where, table), apart(request.source, table)
    return 0


cdef inline TensorBase apart(TensorBase tensor, TensorBase table):
    if tensor is None or not ranges_meet(&tensor.layout, &table.layout):
        return tensor
    return duplicate(tensor, tensor.layout.dtype, tensor.memory.backend)


cdef int write_through_states(
    target, Request request, int reducer, int cell_dtype, bint negate
) except -1:
    """Start states from the cells that the updates name, fold into those, and write them back.

    This serves every reducer whose state is not the target's own cell, and every target that a
    kernel cannot address.
    """
    cdef Request inner
    excerpt, inner = excerpt_for(target, request)
    cdef TensorBase cells = excerpt.read(dtype_of(cell_dtype)), started = cells
    if not REDUCERS[reducer].in_cell:
        table = start_states(reducer, cells)
        started = view_of_storage(table, table.dtype, 0, len(table))
    cdef TensorBase states = duplicate(started, started.layout.dtype, request.backend)
    inner = inner.over(&cells.layout)
    update_cells(inner, states.layout.data, reducer, negate)
    request.errors |= inner.errors
    if count_of(&cells.layout) == 0:
        return 0

    changed = excerpts.differences(started, states, cells.shape)
    if not REDUCERS[reducer].in_cell:
        watch_overflow()
        states = finish_states(reducer, ValueResult, states.memory, &cells.layout)
        request.errors |= NPY_FPE_OVERFLOW if has_overflowed() else 0
    with Deferred() as conversion:
        write_cells(excerpt, states, changed)
    request.errors |= NPY_FPE_OVERFLOW if conversion.overflowed else 0
    return 0


cdef int add_exactly(target, Request request, bint negate) except -1:
    """`write_through_states` for exact sums, whose states tell which cells were named."""
    cdef Request inner
    cdef int dtype = request.table.dtype, wide = COMPLEX128 if is_complex(dtype) else FLOAT64
    cdef int values = request.values.layout.dtype
    # float64 would round these. Their reducers have the state of a plain sum.
    cdef bint are_long = values in (INT64, UINT64) and request.weights is None and not negate
    excerpt, inner = excerpt_for(target, request)
    cdef TensorBase cells = excerpt.read(dtype_of(wide))
    cdef bint is_large = count_of(&cells.layout) >= FEWEST_COMPACT_CELLS
    name = "exact compact sum" if is_large and wide == FLOAT64 and not are_long else "exact sum"
    cdef int reducer = find_reducer(name, wide, wide, -1)
    cdef Storage states = start_states(reducer, cells)
    if are_long:
        reducer = find_reducer("exact sum", wide if wide == COMPLEX128 else values, values, -1)
    tables = request.backend.exact_tables({states: reducer})
    cdef uintptr_t spill = tables.start()
    update_cells(inner.over(&cells.layout), states.data, reducer, negate, <Spill*> spill)
    cdef bint overflowed = tables.finish()
    if count_of(&cells.layout) == 0:
        return 0

    cdef View layout = cells.layout
    cells, layout.dtype = None, UINT8
    named = finish_states(reducer, OccupiedResult, states, &layout).view(bool)
    layout.dtype = dtype
    watch_overflow()
    cells = finish_states(reducer, SumResult if dtype == wide else OddResult, states, &layout)
    overflowed |= has_overflowed()
    write_cells(excerpt, cells, named)
    request.errors |= NPY_FPE_OVERFLOW if overflowed else 0
    return 0


cdef bint updates_are_few(Request request, TensorBase among, int cell_cost=1) except -1:
    """Whether it pays to pick out the elements of `among` that the updates name."""
    cdef Lowering lowering
    request.lower(&lowering)
    return excerpts.are_few(
        product(lowering.access.shape + lowering.position, lowering.index_ndim),
        product(lowering.access.shape, lowering.access.ndim),
        <object> count_of(&among.layout) * cell_cost,
    )


@cython.nonecheck(True)
cpdef tuple excerpt_for(target, Request request):
    """An Excerpt of the target that has every named cell, and a request that addresses it."""
    cdef int cell_cost = EXACT_CELL_COST if request.summation == EXACT_SUMS else 1
    if not updates_are_few(request, request.target, cell_cost):
        return excerpts.Excerpt(target), request
    request.require_valid()
    cdef Indexer index = request.index
    axes = request.axes or range(request.axis, request.axis + index.axis_count())
    axes = tuple([normalize_axis(axis, request.table.ndim) for axis in axes])
    if request.along:
        arrays = bounds.index_per_axis(index.arrays[0], axes[0])
        index = read_index(arrays, RAISE, request.backend, True)
        index.modes[<int> axes[0]] = request.index.modes[0]
        axes = tuple(range(request.table.ndim))
    positions = index.locate(tuple([target.shape[axis] for axis in axes]), True, False)
    excerpt, codes = excerpts.named(target, bounds.on_host(positions), axes, request.axis)
    cdef Request inner = request.over(&request.table)
    inner.index = read_index(codes, "drop", request.backend, True)
    inner.axes, inner.along = None, False
    return excerpt, inner


def write_changes(excerpt, TensorBase before not None, TensorBase after not None):
    """Write an Excerpt's cells to its target, where the dense `after` differs from `before`."""
    if count_of(&after.layout):
        write_cells(excerpt, after, excerpts.differences(before, after, after.shape))


cdef write_cells(excerpt, TensorBase cells, changed):
    target = excerpt.target
    if not isinstance(target, TensorBase):
        excerpt.write_to_array(cells, changed)
        return
    cells = cast_for_assignment(cells, target)
    if excerpt.axes:
        scatter(target, excerpt.places, excerpt.axes, excerpt.position, cells, "set", where=changed)
    else:
        shape = [extent for extent in target.shape if extent != 1]
        scatter(
            reshaped(target, [1, *shape]), (0,), 0, 0, reshaped(cells, shape), "set",
            where=reshaped(changed, shape),
        )


cdef int pick_source_rows(Request request) except -1:
    """If the updates read few rows of the values, put those rows in their place."""
    if not updates_are_few(request, request.values):
        return 0
    request.require_valid()
    cdef int trailing = request.table.ndim - request.axis - request.index.axis_count()
    axis = request.values.layout.ndim - trailing - 1
    request.values = take(request.values, shaped(request.source, -1), axis, mode="wrap")
    numbers = np.arange(count_of(&request.source.layout)).reshape(request.source.shape)
    request.source = index_tensor(numbers, "source", request.backend)
    request.index = request.index.with_source(request.source)
    return 0


cdef int require_no_hidden_cell(Request request, hidden) except -1:
    """Combining a value into a masked cell leaves it masked, but setting it should not."""
    if hidden is None:
        return 0
    cdef TensorBase written = new(hidden.shape, bool, zeroed=True)
    cdef Request marking = request.over(&written.layout)
    marking.values = stretched(writable_target(np.ones((), bool)), request.values.shape)
    marking.weights = None
    update_cells(marking, written.layout.data, reducer_for(marking, read_op("set"), BOOL), False)
    if (written.numpy() & hidden).any():
        raise foreign.hidden_target_error()
    return 0


cdef int require_values_fit(Request request) except -1:
    """Raise OverflowError if an update that is applied brings an integer that does not fit."""
    dtype = request.target.dtype
    lowest, highest = (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    reach = extremes(request.values)
    if request.weights is not None:
        reach = [value * weight for value in reach for weight in extremes(request.weights)]
    if lowest <= min(reach) and max(reach) <= highest:
        return 0
    excerpt, inner = excerpt_for(request.target, request)
    for op in ("min", "max"):
        applied = applied_extreme(inner, excerpt.shape, op)
        # Products were rounded to float64, so those at the 64-bit limits get no benefit of doubt.
        margin = 0 if request.weights is None else abs(applied) >> 50
        if not lowest + margin <= applied <= highest - margin:
            raise OverflowError(f"value {applied} does not fit in a target of {dtype}")
    return 0


cdef applied_extreme(Request request, shape, str op):
    """The lowest or highest value that the scatter would apply, found by a trial run on zeros."""
    # A product of integers could wrap back into range.
    cdef int dtype = request.values.layout.dtype if request.weights is None else FLOAT64
    cdef TensorBase cells = new(shape, dtype_of(dtype), request.backend.device, zeroed=True)
    cdef Request trial = request.over(&cells.layout)
    trial.summation = SERIAL
    update_cells(trial, cells.layout.data, read_op(op).reducer(dtype, dtype, SERIAL), False)
    return extremes(cells)[op == "max"]


cdef list extremes(TensorBase tensor):
    if count_of(&tensor.layout) == 0:
        return [0, 0]
    return [int(call(np.min, tensor)), int(call(np.max, tensor))]
