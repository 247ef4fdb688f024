"""Group-by reductions into a new tensor: parse a request, fold it into states, finalize those.

`fold` reaches the kernels through `Request.run` and `Backend.scatter`. On the CPU, that leads to
_cpu/scatter/run.pyx, then to fold.pyx beside it, and so to the loops of host/fold.h.
"""

cimport cython
cimport numpy as cnp
from libc.stdint cimport int64_t

from ctensor._array.convert cimport require_device, writable_target
from ctensor._array.tensor cimport TensorBase
from ctensor._core.abi cimport SERIAL, Scatter, View, product
from ctensor._core.layout cimport checked_count, count_of, read_extents, set_dense_strides
from ctensor._core.overflow cimport NPY_FPE_OVERFLOW, report_overflow
from ctensor._indexed.aggregation cimport CENTRED, EXTREMES, Aggregation, aggregation_for
from ctensor._indexed.indexer cimport read_index
from ctensor._indexed.request cimport Request, for_groups, is_plain_operand
from ctensor._indexed.states cimport States, new_states

from math import prod

from ctensor._array.calling.out import deliver_each
from ctensor._array.convert import as_tensor
from ctensor._array.times import read_times
from ctensor._core.overflow import Deferred
from ctensor._indexed.foreign_operands import exact_beside_nulls, require_matching_outs
from ctensor._indexed.groups.order_statistics import order_statistics, read_fractions
from ctensor._indexed.indexer import shaped
from ctensor._indexed.ops import FEWEST_COMPACT_CELLS, OPS, ORDERED_OPS, one_per_op, read_ops
from ctensor._indexed.time_aggregate import aggregate_times
from ctensor._indexed.types import RAISE, named_results

cnp.import_array()

# Where a centred summary pays for its larger states and its first values. These change bits.
cdef enum:
    FEWEST_CENTRED_VALUES = 128  # for each cell
    MOST_CENTRED_CELLS = 1 << 17

cdef set ordered_ops = set(ORDERED_OPS)


def aggregate(
    index, values=1, op="sum", *, size=None, axis=0, source=None, weights=None, where=None,
    mode=RAISE, summation="reproducible", fill_value=None, dtype=None, skipna=False, ddof=0,
    min_count=0, q=None, out=None,
):
    """Compute a sum, mean or other statistic of `values` for each group, as a new tensor.

    >>> ct.aggregate([0, 2, 2], [10.0, 1.0, 2.0]).tolist()
    [10.0, 0.0, 3.0]
    >>> stats = ct.aggregate([0, 2, 2], [10.0, 1.0, 2.0], ("count", "mean"))
    >>> stats.count.tolist(), stats.mean.tolist()
    ([1, 0, 2], [10.0, nan, 1.5])

    index: a label for each value, which is the number of its bin, from 0. A tuple of such arrays
        gives a result with an axis for each. It may also be a Plan or Bins. For names, dates or
        large ids, get labels from `factorize` first.
    values: a number or an array. The default of 1 counts the labels.
    op: "sum", "prod", "min", "max", "any", "all", "count", "mean", "var", "std", "first", "last",
        "argmin", "argmax", "logsumexp", "median", "quantile" or "nunique". A tuple of ops returns
        a named tuple, and `fill_value`, `dtype` and `out` may then be tuples too.
    size: the number of bins. By default it comes from `out`, or is the largest label plus one.
        A label that `where` skips counts for that, and a masked label does not.
    axis: the axis of `values` at which the axes of the index start. The other axes are kept.
    source, where, summation: as in `scatter_into`.
    weights: weights for sum, mean, var and std, shaped as in `scatter_into`. Those of var and std
        cannot be negative. In a sum, 0 * inf is NaN. The other three leave out a value of weight
        zero, though its bin does not count as empty.
    mode: what to do with a label outside 0..size-1: "raise", "drop", "wrap" or "clip". The last
        two need `size`. The error for a negative label is an IndexError and a ValueError.
    fill_value: the result for an empty bin. It must fit the result's dtype.
    dtype: the result's dtype. Beside several ops, one dtype does not apply to counts, positions,
        any and all. Integer sums and products wrap; other integers raise OverflowError.
    skipna: whether to leave out NaN values.
    ddof: var and std divide by the count, or the total weight, minus `ddof`.
    min_count: a bin with fewer values counts as empty, except for op "count". If it is above 0,
        an empty sum or product of floats is NaN.
    q: for quantile, a number from 0 to 1. A sequence of them adds a leading axis.
    out: an array to overwrite with the result. Of several, all are written or none.

    Dates and durations have min, max, first, last, count, mean, median, quantile, argmin and
    argmax, and durations also have sum. NaT acts as NaN, and times come back as NumPy arrays.

    A value is skipped if it is masked, or if its label, source, weight or condition is. A variance
    that includes an infinity is NaN. Overflow is reported as in `scatter_into`.
    """
    if may_hold_times(values) and (times := times_in(values)) is not None:
        return aggregate_times(
            aggregate, index, times, op, size=size, axis=axis, source=source, weights=weights,
            where=where, mode=mode, summation=summation, fill_value=fill_value, dtype=dtype,
            skipna=skipna, min_count=min_count, q=q, out=out,
        )
    cdef tuple several = None if isinstance(op, str) else read_ops(op)
    cdef tuple ops = several, outs = None, targets = None
    if out is not None:
        ops = ops or read_ops(op)
        outs = tuple(one_per_op(out, ops, "out", shared=False))
        targets = tuple([None if given is None else writable_target(given) for given in outs])
    if not (is_plain_operand(values) and is_plain_operand(outs)):
        ops = ops or read_ops(op)
        require_matching_outs(ops, outs or [None] * len(ops), values, weights, fill_value)
        values, dtype = exact_beside_nulls(values, ops, skipna, dtype, fill_value, min_count)

    cdef Request request = for_groups(
        index, values, size, axis, source, weights, where, mode, summation,
        targets and without_leading_axes(targets, ops, q),
    )
    out_dtypes = targets and check_targets(request, targets, ops, q)
    if q is not None or has_order_statistic(op, several):
        ops = ops or read_ops(op)
        results = with_order_statistics(
            request, ops, dtype, fill_value, skipna, ddof, min_count, out_dtypes, q
        )
        return deliver(request, results if several else results[0], outs, several)

    cdef Aggregation aggregation = aggregation_of(
        request, several or op, dtype, fill_value, skipna, ddof, min_count, out_dtypes
    )
    cdef States states = fold_fastest(request, aggregation)
    return deliver(request, finalize(request, states, several), outs, several)


cdef object times_in(object values):
    """`read_times`. An op in the place of the values also comes this way, and is refused."""
    if isinstance(values, str):
        raise TypeError(
            f"values must hold numbers, not the string {values!r}; write "
            f"aggregate(index, values, {values!r}), or aggregate(index) to count"
        )
    return read_times(values)


cdef inline bint may_hold_times(object values) except -1:
    """A quick test that rules out the usual numbers. NaN may begin a list of dates."""
    if cnp.PyArray_Check(values):
        return not cnp.PyArray_ISNUMBER(values)
    if type(values) is list and values:
        values = values[0]
    return not isinstance(values, (TensorBase, int, float)) or (
        type(values) is float and values != values
    )


@cython.nonecheck(True)
cpdef Aggregation aggregation_of(
    Request request, op, dtype, fill_value, skipna, ddof, min_count, out_dtypes
):
    """What these options of `aggregate` compute from operands with the request's dtypes."""
    cdef int weights = -1 if request.weights is None else request.weights.layout.dtype
    return aggregation_for(
        op, request.values.layout.dtype, weights, request.product_dtype(), dtype, fill_value,
        skipna, ddof, min_count, out_dtypes, request.summation,
    )


@cython.nonecheck(True)
cpdef States states_for(Request request, Aggregation aggregation):
    """Fresh states for the request's table."""
    request.require_room(aggregation.cell_bytes)
    cdef int after_ndim = request.table.ndim - request.axis - request.bin_ndim
    return new_states(aggregation, request.backend, &request.table, request.axis, after_ndim)


cdef States fold_fastest(Request request, Aggregation aggregation):
    """Fold into fresh states that serve only this call, with the reducers that suit its shape."""
    cdef States centred
    cdef int last = request.axis + request.bin_ndim
    cdef int64_t before = product(request.table.shape, request.axis)
    cdef int64_t after = product(request.table.shape + last, request.table.ndim - last)
    cdef bint masked = request.is_masked_by_element()
    cdef int64_t cells = count_of(&request.table)
    # A few bins gain from updates that store nothing.
    if aggregation.only_extremes and request.backend.is_host and not masked and (
        aggregation.skip_nan or before == after == 1 and cells >= 64
    ):
        return fold(request, states_for(request, aggregation.variant(EXTREMES)))
    aggregation = aggregation.for_rows(before, after, masked)
    if aggregation.spills and cells >= FEWEST_COMPACT_CELLS:
        aggregation = aggregation.for_one_call()
    elif aggregation.has_summary and request.backend.is_host and request.summation != SERIAL and (
        cells <= MOST_CENTRED_CELLS
        and FEWEST_CENTRED_VALUES * cells <= before * prod(request.index_shape)
    ):
        centred = fold(request, states_for(request, aggregation.variant(CENTRED)))
        if not centred.overflowed:  # its squares can overflow where a variance does not
            return centred
    return fold(request, states_for(request, aggregation))


@cython.nonecheck(True)
cpdef States fold(Request request, States states, int64_t first_position=0):
    """Apply the request's updates to `states`, after any that they hold, and return them.

    If a label is invalid, this raises, and the states keep the updates that they had. Only states
    whose Aggregation `spills` can be left half updated, by a MemoryError.
    On the CPU, the updates' positions count from `first_position`.
    """
    cdef Scatter work
    if not fits(request, states):
        raise ValueError(f"updates for a table of shape {request.shape} do not fit these states")
    states.describe(&work)
    work.negate, work.first_position, request.errors = False, first_position, 0
    if request.run(&work):
        states.is_fresh = False
        if states.exact is not None:  # the processor's flag also shows sums that only spilled
            request.errors = 0
            states.overflowed |= <bint> states.exact.finish()
    if request.errors & NPY_FPE_OVERFLOW and states.aggregation.reports_overflow:
        states.overflowed = True
    if states.bin_counts is not None:
        fold(request.for_counting(), states.bin_counts)
    return states


@cython.nonecheck(True)
cdef bint fits(Request request, States states) except -1:
    """Whether they have one device and one table, whose bins may lie along different axes."""
    return states.backend is request.backend and (
        request.has_table(&states.layout)
        or (request.before, request.bins, request.after)
        == (states.before, states.bins, states.after)
    )


def relabelled(Request request not None, labels, int64_t count):
    """The request with one label for each update, in `count` bins. Other labels are dropped."""
    cdef View table
    cdef tuple shape = (*request.before, count, *request.after)
    table.data = NULL
    table.dtype = request.table.dtype
    table.ndim = read_extents(shape, table.shape, "size")
    checked_count(&table)
    set_dense_strides(&table, False)
    cdef Request other = request.over(&table)
    labels = shaped(as_tensor(labels), request.index_shape)
    other.index = read_index(labels, "drop", request.backend, False)
    other.bin_ndim, other.factors = 1, request.factors
    return other


cdef object finalize(Request request, States states, tuple several):
    """A list of results for `several` ops, or else the one. Overflow goes to `request.errors`."""
    results = states.finalize_one() if several is None else states.finalize()
    request.errors = NPY_FPE_OVERFLOW if states.overflowed else 0
    return results


cdef object deliver(Request request, results, tuple outs, tuple several):
    """Write what `finalize` gave to any `outs`, then report overflow, and return the results."""
    if outs is not None:
        results = deliver_each(results, outs) if several else deliver_each([results], outs)[0]
    if request.errors & NPY_FPE_OVERFLOW:
        report_overflow(b"aggregate")
    return results if several is None else named_results(several, *results)


cdef inline bint has_order_statistic(op, tuple several) except -1:
    return op in ordered_ops if several is None else not ordered_ops.isdisjoint(several)


cdef list with_order_statistics(
    Request request, tuple ops, dtype, fill_value, skipna, ddof, min_count, out_dtypes, q
):
    """The results of `ops`, of which some need all of a group's values at once."""
    request.check_shapes()
    if q is not None and "quantile" not in ops:
        raise ValueError(f"q applies to quantile, not to {', '.join(ops)}")
    if request.weights is not None and not any([op in OPS and OPS[op].weighted for op in ops]):
        raise ValueError(f"weights apply to sum, mean, var and std, not to {', '.join(ops)}")
    dtypes = one_per_op(dtype, ops, "dtype")
    if len(ops) > 1 and not isinstance(dtype, (tuple, list)):
        dtypes = [dtype if follows_values(op) else None for op in ops]
    fills, stored = one_per_op(fill_value, ops, "fill_value"), one_per_op(out_dtypes, ops, "out")
    options = list(zip(ops, dtypes, fills, stored))

    names, dtypes, fills, stored = zip(*[each for each in options if each[0] in ordered_ops])
    with Deferred() as conversion:
        found = order_statistics(request, names, dtypes, fills, stored, skipna, min_count, q)
    results = dict(zip(names, found))
    if len(names) < len(ops):
        names, dtypes, fills, stored = zip(*[each for each in options if each[0] in OPS])
        aggregation = aggregation_of(request, names, dtypes, fills, skipna, ddof, min_count, stored)
        states = fold_fastest(request, aggregation)
        results.update(zip(names, finalize(request, states, names)))
    request.errors |= NPY_FPE_OVERFLOW if conversion.overflowed else 0
    return [results[op] for op in ops]


cdef bint follows_values(op) except -1:
    """Whether a `dtype` that several ops share applies to this one."""
    return callable(OPS[op].dtype) if op in OPS else op != "nunique"


cdef tuple leading_shape(op, q):
    """The axes that a result has before those of the table."""
    return read_fractions(q).values.shape if op == "quantile" else ()


cdef tuple without_leading_axes(tuple targets, tuple ops, q):
    """Views of the targets that have the table's shape, which can stand in for `size`."""
    views = []
    for target, op in zip(targets, ops):
        axes = len(leading_shape(op, q))
        if target is not None and target.ndim >= axes and 0 not in target.shape[:axes]:
            views.append(target[(*[0] * axes, ...)] if axes else target)
    return tuple(views)


cdef tuple check_targets(Request request, tuple targets, tuple ops, q):
    """Raise unless each target can take its result. Returns their dtypes."""
    for target, op in zip(targets, ops):
        if target is not None:
            require_device(<TensorBase> target, request.backend)
            shape = (*leading_shape(op, q), *request.shape)
            if target.shape != shape:
                raise ValueError(f"out has shape {target.shape}, but the result has shape {shape}")
    return tuple([None if target is None else target.dtype for target in targets])
