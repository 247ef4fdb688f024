"""The operands of an aggregation in matching chunks, and how a task reads one chunk of them."""

from __future__ import annotations

import itertools
import math
from collections.abc import Container
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ctensor._array.calling.types import DType
from ctensor._array.times import read_times
from ctensor._indexed.grid.bins import Bins
from ctensor._indexed.grid.edges import AxisBins
from ctensor._indexed.request import Request, parse
from ctensor._indexed.time_ops import TimeOps
from ctensor._indexed.types import Modes
from ctensor.dask._chunks import (
    Block,
    Chunks,
    Operand,
    is_known,
    recut,
    shared_chunks,
    trailing,
    unified,
)
from ctensor.dask._index import Index, Routing
from ctensor.dask._layout import Touches


class Options(NamedTuple):
    """A call's ops, and what decides their results."""

    ops: tuple[str, ...]
    dtypes: tuple[DType, ...]
    fills: tuple[Any, ...]
    skipna: bool
    ddof: float
    min_count: int
    q: Any

    def only(self, known: Container[str]) -> Options:
        wanted = [op in known for op in self.ops]
        own: list[Any] = [tuple(itertools.compress(each, wanted)) for each in self[:3]]
        ops, dtypes, fills = own
        return Options(ops, dtypes, fills, self.skipna, self.ddof, self.min_count, self.q)


@dataclass(frozen=True)
class Reader:
    """What the tasks of one call need to make a Request of their blocks."""

    dtype: DType  # of the values, as they declare it
    sizes: tuple[int, ...]
    axis: int
    mode: Modes
    summation: str
    edges: tuple[AxisBins, ...] | None  # if the index holds coordinates
    times: TimeOps | None  # if the values are dates or durations

    def __call__(self, values: Any, weights: Any, where: Any, source: Any, *parts: Any) -> Request:
        index: Any = parts
        if self.edges:
            index = Bins._of_chunk(parts, self.edges)
        if self.times and (times := read_times(values)):
            values = self.times.ticks(times)
        shared: dict[str, Any] = {"size": self.sizes, "axis": self.axis, "source": source}
        shared |= {"mode": self.mode, "summation": self.summation}
        request = parse(index, values, weights=weights, where=where, **shared)
        if self.times and weights is not None:  # ticks take none, but a masked one hides its update
            request = parse(index, values, where=request.where, **shared)
        if not np.can_cast(found := request.values.dtype, self.dtype):
            raise TypeError(f"values declares {self.dtype}, but has a chunk of {found}")
        return request


class Updates:
    """Operands that are cut alike. Those `before` and `after` the `indexed` axes are kept.

    `request` has the operands' shapes and dtypes, and has checked them.
    """

    def __init__(
        self, request: Request, index: Index, values: Any, weights: Any, where: Any
    ) -> None:
        self.request, self.index, self.routing = request, index, None
        parts, source, ndim = index.parts, None, len(request.index_shape)
        if index.source is not None:
            if not is_known(*values.shape):
                raise ValueError("source needs known chunk sizes; call compute_chunk_sizes() first")
            self.routing = Routing(request, values)
            weights, where, *labels = map(self.routing.sorted, (weights, where, *parts))
            parts, source, ndim = tuple(labels), self.routing.source, 1
        self.labels, self.weights = parts[0], weights
        self.axes = tuple(range(request.axis + ndim + len(request.after)))
        self.indexed = self.axes[request.axis : request.axis + ndim]
        operands = [trailing(values, self.axes)]
        operands += [
            trailing(data, self.axes if getattr(data, "ndim", 0) > ndim else self.indexed)
            for data in (weights, where, source, *parts)
        ]
        if self.routing is None:
            self.operands, self.chunks = unified(operands, len(self.axes))
        else:
            self.operands, self.chunks = routed(operands, request.axis, self.routing.chunks)
        self.before = self.chunks[: request.axis]
        self.index_chunks = self.chunks[request.axis : request.axis + ndim]
        self.after = self.chunks[request.axis + ndim :]

    @property
    def is_interleaved(self) -> bool:
        """Whether the chunks are not consecutive runs of the flattened index."""
        if self.routing is not None:
            return not self.routing.is_in_order
        return any(len(sizes) > 1 for sizes in self.index_chunks[1:])

    @property
    def row(self) -> int:
        """The most cells that a chunk of the result has for one bin, if that is known."""
        return math.prod(max(sizes) for sizes in (*self.before, *self.after) if is_known(*sizes))

    def reader(self, summation: str, times: TimeOps | None) -> Reader:
        dtype, axis, index = self.request.values.dtype, self.request.axis, self.index
        return Reader(dtype, index.part_sizes, axis, index.mode, summation, index.edges, times)

    def touches(self) -> Touches:
        """For labels that are located."""
        return Touches(self.labels, self.index.sizes, self.index_chunks)


def routed(operands: list[Operand], axis: int, lengths: Block) -> tuple[list[Operand], Chunks]:
    """As `unified`, if each chunk of the values along `axis` serves so many updates."""
    (values, axes), *others = operands
    assert axes is not None
    apart = tuple(len(axes) if each == axis else each for each in axes)
    operands = [Operand(values, apart), *others]
    *chunks, rows = shared_chunks(operands, len(axes) + 1)
    chunks[axis] = lengths
    cut = [recut(each, (*chunks, rows)) for each in operands]
    return [Operand(cut[0].data, axes), *cut[1:]], tuple(chunks)
