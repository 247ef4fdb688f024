"""What other libraries attach to a request's operands: masks, nulls, units and axis labels.

The data is read in place. Masks and nulls join `where`; units and labels must agree.
"""

from __future__ import annotations

import functools
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from ctensor._array import alignment, foreign, nulls
from ctensor._array.convert import as_tensor, same_labels, unmask
from ctensor._array.foreign import Array, Mask
from ctensor._indexed.bounds import on_host
from ctensor._indexed.indexer import Indexer
from ctensor._indexed.ops import one_per_op

if TYPE_CHECKING:
    from ctensor._tensor import Tensor

KEEP_THE_UNIT = ("min", "max", "mean", "std", "first", "last", "median", "quantile")
PICK_A_VALUE = ("min", "max", "first", "last")
TOTALS = ("sum", "prod")


class ForeignOperands:
    """A request's five operands, split into their `data` and what is attached to it.

    A null among the labels, sources or conditions counts as masked. Unless the call `skips` masked
    updates, it refuses them.
    """

    def __init__(
        self, index: Any, values: Any, source: Any, weights: Any, where: Any, skips: bool
    ) -> None:
        def split(operand: Any, with_nulls: bool = False) -> tuple[Any, Mask | None]:
            if isinstance(operand, Indexer):  # it dealt with any masks when it was built
                return operand, None
            data, visible = unmask(operand, nulls=with_nulls)
            if visible is not None and not skips:
                raise foreign.masked_error(operand)
            return data, visible

        self.labels = labels_of_updates(index, values, source, weights, where)
        parts = [split(part, True) for part in (index if isinstance(index, tuple) else (index,))]
        index = tuple(part for part, _ in parts) if isinstance(index, tuple) else parts[0][0]
        # Each mask is True where its operand is visible, or is None if all of it is.
        self.index_masks = [mask for _, mask in parts]
        self.labelled = both(self.index_masks)
        # An assignment converts the values itself, since their nulls must suit its dtype.
        values, self.values_mask = split(values) if skips else (values, None)
        source, self.source_mask = split(source, True)
        weights, self.weights_mask = split(weights)
        self.where, self.where_mask = split(where, True)
        self.data = index, values, source, weights, self.where

    def line_up(self, index_ndim: int, trailing: int, source: Tensor | None) -> Any:
        """Check the labels, and return a `where` that also leaves out whatever is masked.

        The updates have `trailing` axes after those of the index.
        """
        require_aligned(self.labels, index_ndim, trailing, has_source=source is not None)
        visible, modifiers = self.values_mask, [self.weights_mask, self.where_mask]
        per_update = [self.labelled, self.source_mask]
        if all(mask is None for mask in (visible, *modifiers, *per_update)):
            return self.where
        if visible is not None and source is not None:
            visible = _of_rows(visible, source, index_ndim, trailing)
        per_element = [visible]
        for mask in (*modifiers, None if self.where is None else _booleans(self.where)):
            is_per_element = mask is not None and mask.ndim > index_ndim
            (per_element if is_per_element else per_update).append(mask)
        updates, elements = both(per_update), both(per_element)
        if elements is None:
            return updates
        if updates is not None:
            elements = elements & updates[(..., *[None] * trailing)]
        return np.array(elements, copy=None, ndmin=index_ndim + trailing)

    def visible(self, arrays: Sequence[Tensor]) -> list[Tensor]:
        """For each array of labels, one whose largest is the largest that is not masked."""
        return [
            labels if mask is None else _largest_visible(labels, mask)
            for labels, mask in zip(arrays, self.index_masks, strict=True)
        ]


def labels_of_updates(index: object, *others: object) -> list[alignment.Labels]:
    return [
        same_labels(*index if isinstance(index, tuple) else (index,)),
        *map(same_labels, others),
    ]


def require_aligned(
    labels: list[alignment.Labels], index_ndim: int, trailing: int, has_source: bool
) -> None:
    """Raise if the labels of a request's five operands disagree on some axis of the updates."""
    if sum(map(bool, labels)) < 2:
        return
    index, values, source, *modifiers = labels
    if has_source and (row := len(values) - trailing - 1) >= 0:  # `source` stands for that axis
        values = values[:row] + (alignment.BARE,) * index_ndim + values[row + 1 :]
    per_update = [index, source, *(each for each in modifiers if len(each) <= index_ndim)]
    per_element = [values, *(each for each in modifiers if len(each) > index_ndim)]
    alignment.joined(alignment.followed_by(alignment.joined(*per_update), trailing), *per_element)


def both(masks: Iterable[Mask | None]) -> Mask | None:
    """Where all the masks that are not None hold; None if none is left."""
    given = [mask for mask in masks if mask is not None]
    return np.asarray(functools.reduce(np.logical_and, given)) if given else None


def _largest_visible(labels: Tensor, visible: Mask) -> Tensor:
    array = on_host(labels)
    visible = np.broadcast_to(visible, array.shape)
    if not visible.any():
        return as_tensor(np.empty(0, array.dtype))
    return as_tensor(np.max(array, where=visible, initial=np.iinfo(array.dtype).min))


def _booleans(where: Any) -> Mask:
    mask = on_host(as_tensor(where))
    if mask.dtype != bool and mask.size:
        raise TypeError(f"where must hold booleans, not {mask.dtype}")
    return mask.astype(bool, copy=False)


def _of_rows(visible: Mask, source: Tensor, index_ndim: int, trailing: int) -> Mask | None:
    """The mask of the values that `source` picks. The kernel will name a bad source."""
    rows: Array = np.array(on_host(source), copy=None, ndmin=index_ndim)
    axis = visible.ndim - trailing - 1
    if axis < 0:
        return None
    picked = np.asarray(visible.take(rows.astype(np.int64, copy=False) % visible.shape[axis], axis))
    invalid = (rows >= visible.shape[axis]) | (rows < -visible.shape[axis])
    return picked | invalid[(..., *[None] * trailing)] if invalid.any() else picked


def require_matching_units(target: object, values: object, weights: object, op: object) -> None:
    """Raise unless the updates are in the unit that `op` needs to leave the target's true."""
    unit, brought, factor = map(foreign.unit_of, (target, values, weights))
    if factor is not None:
        brought = None if brought is None else brought * factor
    if unit is None or brought is None:
        return
    if op == "prod" and brought != unit / unit:
        raise TypeError(f"multiplying by '{brought}' would change the target's unit, '{unit}'")
    if op != "prod" and brought != unit:
        raise foreign.units_error(unit, brought)


def require_matching_outs(
    ops: Iterable[str], outs: Iterable[object], values: object, weights: object, fill_value: object
) -> None:
    """Raise unless what stands for an aggregate of `values` is in their unit."""
    for op, out in zip(ops, outs, strict=True):
        if op == "sum":
            require_matching_units(out, values, weights, op)
        elif op in KEEP_THE_UNIT:
            foreign.same_units(values, out, None if isinstance(fill_value, tuple) else fill_value)


def exact_beside_nulls(
    values: Any,
    ops: tuple[str, ...],
    skipna: bool,
    dtype: Any = None,
    fill_value: Any = None,
    min_count: int = 0,
) -> tuple[Any, Any]:
    """The values and the `dtype` argument with which to go on.

    Nulls that are skipped become a mask, so that sums stay integers. A result that may have to be
    NaN is given as floats, unless a dtype is asked for: the minimum of only nulls is not 0.
    """
    if foreign.is_lazy(values) or not nulls.has_any(values):
        return values, dtype
    if not skipna and ("any" in ops or "all" in ops):
        nulls.require_truth_values(values)
    exact, missing = foreign.split(values, mask_nulls=True)
    if missing is None:
        return exact, dtype
    fills, asked = one_per_op(fill_value, ops, "fill_value"), one_per_op(dtype, ops, "dtype")
    as_floats = [
        op
        for op, fill, kind in zip(ops, fills, asked, strict=True)
        if kind is None and may_give_nan(op, fill, min_count)
    ]
    if not skipna:
        as_floats = list(ops)
    if "sum" in as_floats:
        nulls.require_exact_sums(exact, missing)
    if len(as_floats) == len(ops):
        return nulls.with_nan(exact, missing), dtype
    if as_floats:
        nulls.require_exact(exact[~missing])
        dtype = [
            np.float64 if op in as_floats else kind for op, kind in zip(ops, asked, strict=True)
        ]
    return np.ma.array(exact, mask=missing), dtype


def may_give_nan(op: str, fill_value: Any, min_count: int) -> bool:
    if op in TOTALS:
        return bool(min_count) or np.asarray(fill_value).dtype.kind == "f"
    return op in PICK_A_VALUE
