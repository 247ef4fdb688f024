"""Masked operands of a scatter: their data is read in place, and their masks join `where`."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np

from ctensor._array import alignment, foreign
from ctensor._array.convert import as_tensor, same_labels, unmask
from ctensor._array.foreign import Array, Mask
from ctensor._indexed.access import as_index
from ctensor._indexed.bounds import on_host

KEEP_THE_UNIT = ("min", "max", "mean", "std", "first", "last", "median", "quantile")


class Updates(NamedTuple):
    """A scatter's operands."""

    labels: Any
    values: Any
    source: Any
    weights: Any
    where: Any
    # To infer a size from, if labels were masked: for each index, its largest visible label.
    largest: tuple[Any, ...] | None = None


def is_prepared(index: object) -> bool:
    """Whether this is a Plan or Bins, which dealt with any masks when it was built."""
    return hasattr(type(index), "_sizes")


def indexed_axes(index: Any) -> int:
    if is_prepared(index):
        return len(index._sizes)
    return len(index) if isinstance(index, tuple) else 1


def skip_masked(
    index: Any,
    values: Any,
    source: Any,
    weights: Any,
    where: Any,
    *,
    trailing: int | None,
    axis: int = 0,
) -> Updates:
    """The operands' data, with a `where` that leaves out whatever any of them masks.

    A null among the labels, sources or conditions counts as masked. Raises if the operands carry
    pandas' or xarray's labels, and those disagree.

    `trailing` counts the updates' axes after the index's. If None, they are those that `values`
    has after the index's, which begin at `axis`.
    """
    labels = labels_of_updates(index, values, source, weights, where)
    per_label: list[Mask | None] = []
    largest = None
    if not is_prepared(index):
        parts = index if isinstance(index, tuple) else (index,)
        pairs = [unmask(part, nulls=True) for part in parts]
        per_label = [visible for _, visible in pairs]
        index = tuple(part for part, _ in pairs) if isinstance(index, tuple) else pairs[0][0]
        if any(visible is not None for visible in per_label):
            largest = tuple(largest_label(*pair) for pair in pairs)
    (values, visible), (weights, weighed) = unmask(values), unmask(weights)
    (source, sourced), (where, decided) = unmask(source, nulls=True), unmask(where, nulls=True)
    is_masked = any(mask is not None for mask in (visible, sourced, weighed, decided, *per_label))
    if not is_masked and sum(map(bool, labels)) < 2:
        return Updates(index, values, source, weights, where)

    index_ndim = _index_ndim(index)
    rows = getattr(index, "_source", None) if source is None else source
    if trailing is None:
        ndim = np.ndim(values)
        covered = index_ndim if rows is None else 1
        trailing = max(ndim - axis % ndim - covered, 0) if ndim else 0
    require_aligned(labels, index_ndim, trailing, has_source=rows is not None)
    if not is_masked:
        return Updates(index, values, source, weights, where)
    if visible is not None and rows is not None:
        visible = _of_rows(visible, rows, index_ndim, trailing)
    per_label.append(sourced)
    per_element = [visible]
    for mask in weighed, decided, None if where is None else _booleans(where):
        (per_element if np.ndim(mask) > index_ndim else per_label).append(mask)  # type: ignore[arg-type]
    where = both(per_label)
    if (elements := both(per_element)) is not None:
        if where is not None:
            elements = both([elements, where[(..., *[None] * trailing)]])
        where = np.array(elements, copy=None, ndmin=index_ndim + trailing)
    return Updates(index, values, source, weights, where, largest)


def labels_of_updates(index: object, *others: object) -> list[alignment.Labels]:
    return [
        same_labels(*index if isinstance(index, tuple) else (index,)),
        *map(same_labels, others),
    ]


def require_aligned(
    labels: list[alignment.Labels], index_ndim: int, trailing: int, has_source: bool
) -> None:
    """Raise if the labels of a scatter's five operands disagree on some axis of the updates."""
    index, values, source, *modifiers = labels
    if has_source and (row := len(values) - trailing - 1) >= 0:  # `source` stands for that axis
        values = values[:row] + (alignment.BARE,) * index_ndim + values[row + 1 :]
    per_label = [index, source, *(each for each in modifiers if len(each) <= index_ndim)]
    per_element = [values, *(each for each in modifiers if len(each) > index_ndim)]
    alignment.joined(alignment.followed_by(alignment.joined(*per_label), trailing), *per_element)


def both(masks: Iterable[Mask | None]) -> Mask | None:
    """Where all the masks that are not None hold; None if none is left."""
    given = [mask for mask in masks if mask is not None]
    return np.asarray(functools.reduce(np.logical_and, given)) if given else None


def largest_label(labels: Any, visible: Mask | None) -> Any:
    """An index with the same largest label as the visible part of `labels`."""
    tensor = as_index(labels)
    if visible is None:
        return tensor
    if not visible.any():
        return as_tensor(np.empty(0, tensor.dtype))
    return as_tensor(np.max(labels, where=visible, initial=np.iinfo(tensor.dtype).min))


def _index_ndim(index: Any) -> int:
    if hasattr(index, "_coordinates"):
        return int(index._coordinates[0].ndim)
    if is_prepared(index):
        return len(index.shape)
    parts = index if isinstance(index, tuple) else (index,)
    return max((as_index(part).ndim for part in parts), default=0)


def _booleans(where: Any) -> Mask:
    mask = on_host(as_tensor(where))
    if mask.dtype != bool and mask.size:
        raise TypeError(f"where must hold booleans, not {mask.dtype}")
    return mask


def _of_rows(visible: Mask, source: Any, index_ndim: int, trailing: int) -> Mask | None:
    """The mask of the values that `source` picks. The kernel will name a bad source."""
    rows: Array = np.array(on_host(as_index(source, "source")), copy=None, ndmin=index_ndim)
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


def for_scatter(
    rerun: Callable[..., object],
    target: Any,
    given: Updates,
    op: str,
    position: int | None,
    *,
    skips: bool,
) -> tuple[Any, ...]:
    """A scatter's target, index, values, source, weights and where, for its default conversions.

    The index's axes begin at `position` among the updates'; None says that there are no others.
    Unless the scatter `skips`, those conversions will refuse a masked operand.
    """
    require_matching_units(target, given.values, given.weights, op)
    hidden = foreign.hidden_in(target)
    if skips:
        ndim = getattr(target, "ndim", 1) or 1
        after = 0 if position is None else ndim - position % ndim - indexed_axes(given.labels)
        given = skip_masked(*given[:5], trailing=max(after, 0))
    if hidden is None:
        return target, *given[:5]
    # Combining a value into a masked cell leaves it masked, but setting it should not.
    if op == "set":
        written, marks = np.zeros_like(hidden), np.broadcast_to(True, np.shape(given.values))
        rerun(written, given.labels, values=marks, op=op, source=given.source, where=given.where)
        if (written & hidden).any():
            raise foreign.hidden_target_error()
    return np.asarray(target), *given[:5]


def require_matching_outs(
    ops: Iterable[str], outs: Iterable[object], values: object, weights: object, fill_value: object
) -> None:
    """Raise unless what stands for an aggregate of `values` is in their unit."""
    for op, out in zip(ops, outs, strict=True):
        if op == "sum":
            require_matching_units(out, values, weights, op)
        elif op in KEEP_THE_UNIT:
            foreign.same_units(values, out, None if isinstance(fill_value, tuple) else fill_value)
