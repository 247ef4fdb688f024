"""Reads the index of a call, and sends each update to the chunk that holds its source."""

from __future__ import annotations

import math
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from ctensor._array.calling.types import Array
from ctensor._array.foreign import is_lazy
from ctensor._indexed.bounds import on_host
from ctensor._indexed.grid.binning import BinsBase
from ctensor._indexed.grid.bins import Bins as BinsInMemory
from ctensor._indexed.grid.edges import AxisBins
from ctensor._indexed.hints import size_conflict
from ctensor._indexed.indexer import read_sizes
from ctensor._indexed.request import Request, parse_index
from ctensor._indexed.spellings.operands import as_labels
from ctensor._indexed.types import Modes
from ctensor.dask._bins import Bins
from ctensor.dask._chunks import each_chunk, in_memory, read_array, trailing

# A tuple of labels is not combined into one array if broadcasting would add more than so many.
MOST_GROWTH = 1 << 20


class Index(NamedTuple):
    sizes: tuple[int, ...]
    parts: tuple[Any, ...]  # the labels or the coordinates on each axis of the bins
    mode: Modes
    edges: tuple[AxisBins, ...] | None = None
    # If set, the one part is an ndarray of each update's bin in C order, or -1.
    is_located: bool = False
    source: Array | None = None

    @property
    def part_sizes(self) -> tuple[int, ...]:
        return (math.prod(self.sizes),) if self.is_located else self.sizes


def read_index(
    index: Any, size: object, source: Any, mode: Modes, must_locate: bool, may_skip: bool
) -> Index:
    """Labels in memory are located, unless the tasks can do better.

    If the call `may_skip` updates, only a task can tell whether a bad label matters.
    """
    if isinstance(index, Bins) and all(map(in_memory, index._columns)):
        index = BinsInMemory._of_chunk(index._columns, index._axes)
    parts = index if isinstance(index, tuple) else (index,)
    if isinstance(index, Bins) or any(map(is_lazy, (*parts, source))):
        if source is not None:
            raise TypeError("source and its index must both be in memory; compute() them first")
        return lazy_index(index, size, mode)
    request, rows = parse_index(index, size, source, mode)
    must_locate |= rows is not None
    growth = math.prod(request.index_shape) - sum(map(np.size, parts)) if parts[1:] else 0
    if growth > MOST_GROWTH and not must_locate:
        return lazy_index(index, request.sizes, mode)
    try:
        labels = on_host(request.labels()).reshape(request.index_shape)
    except IndexError:
        if must_locate or not may_skip:
            raise
        return lazy_index(index, request.sizes, mode)
    source = None if rows is None else on_host(rows)
    if request.where is not None:  # a label or a source is masked
        labels = np.where(on_host(request.where), labels, -1)
        source = None if source is None else np.where(on_host(request.where), source, 0)
    return Index(request.sizes, (labels,), "drop", is_located=True, source=source)


def lazy_index(index: Any, size: object, mode: Modes) -> Index:
    if isinstance(index, Bins):
        BinsBase._require_mode(mode)
        if size is not None and read_sizes(size, len(index._sizes)) != index._sizes:
            raise size_conflict(size, "Bins", index._sizes)
        return Index(index._sizes, index._columns, "drop", index._axes)
    if size is None:
        raise TypeError(
            "size is required with a lazy index, since inferring it would read every label; "
            "pass the number of bins as size="
        )
    parts = index if isinstance(index, tuple) else (index,)
    arrays = tuple(read_array(part if is_lazy(part) else as_labels(part)) for part in parts)
    return Index(read_sizes(size, len(parts)), arrays, mode)


class Routing:
    """The updates of a request with a source, sorted by the chunk of the values that each reads."""

    def __init__(self, request: Request, values: Any) -> None:
        self.request, axis = request, request.axis
        lengths = values.shape[axis : axis + 1] if in_memory(values) else values.chunks[axis]
        starts, rows = np.cumsum((0, *lengths[:-1])), request.rows()
        assert rows is not None
        owners = np.searchsorted(starts, on_host(rows), "right") - 1
        self.is_in_order = bool((owners[:-1] <= owners[1:]).all())
        self.order = np.argsort(owners, kind="stable")
        self.source = (on_host(rows) - starts[owners])[self.order]  # counted within its chunk
        self.chunks = tuple(np.bincount(owners, minlength=len(lengths)).tolist())

    def sorted(self, data: Any) -> Any:
        """Labels, weights or conditions in that order, with one axis for those of the index."""
        if not hasattr(data, "ndim"):
            return data
        request, ndim = self.request, len(self.request.index_shape)
        first, last = (request.axis, len(request.after)) if data.ndim > ndim else (0, 0)
        axes = tuple(range(first + ndim + last))
        shape = (1,) * (len(axes) - data.ndim) + data.shape
        own = shape[first : first + ndim]
        if self.is_in_order and ndim == 1 and own == request.index_shape:
            return data
        places = np.zeros(min(math.prod(own), 1), int)  # it stays broadcast, if it is
        if math.prod(own) > 1:
            places = np.arange(math.prod(own)).reshape(own)
            places = np.broadcast_to(places, request.index_shape).ravel()[self.order]
        take = partial(flat_take, places, first, ndim, len(axes))
        if in_memory(data):
            return take(data)
        # The query planner can neither reshape nor take, so a task does both.
        operand, kept = trailing(data, axes), (*axes[:first], *axes[first + ndim :])
        new_axes = dict.fromkeys(set(kept) - set(operand.axes or ()), 1) | {len(axes): len(places)}
        result = (*kept[:first], len(axes), *kept[first:])
        return each_chunk(
            take, "sort", result, [operand], data.dtype, new_axes=new_axes, concatenate=True
        )


def flat_take(places: Array, first: int, count: int, ndim: int, block: Any) -> Any:
    """`places` along `count` axes from `first`, as one. `block` is broadcast to `ndim` axes."""
    array = read_array(block)
    shape = (1,) * (ndim - array.ndim) + array.shape
    flat = (*shape[:first], math.prod(shape[first : first + count]), *shape[first + count :])
    return array.reshape(flat).take(places, first)
