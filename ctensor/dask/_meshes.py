"""The tasks of a deposit: what a chunk of points adds to the grid, and the sums of such parts."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ctensor._array.calling.types import Array, DType
from ctensor._array.convert import new
from ctensor._core.threads import SingleThreaded
from ctensor._indexed.aggregate import aggregation_of
from ctensor._indexed.bounds import on_host
from ctensor._indexed.grid import transfer
from ctensor._indexed.grid.geometry import Geometry
from ctensor._indexed.grid.staging import computable
from ctensor._indexed.grid.transfer import GridSummation
from ctensor._indexed.request import Request, device_of, parse
from ctensor.dask._partials import Merger, Partial, compacted, partial_of

# A part lists its nodes if the grid has so many times as many. Otherwise it is the whole grid.
SPARSENESS = 8


class Patch(NamedTuple):
    """What some points add to a grid, whose nodes and channels are numbered in C order."""

    cells: Array | slice
    sums: Array


@dataclass(frozen=True)
class Mesh:
    shape: tuple[int, ...]
    dtype: DType
    geometry: Geometry
    summation: GridSummation

    def deposit(self, columns: tuple[Any, ...], values: Any) -> Any:
        grid = new(self.shape, computable(self.dtype), device_of(values, *columns), zeroed=True)
        transfer.deposit(grid, columns, values, summation=self.summation, **self.geometry._asdict())
        sums = on_host(grid).ravel()
        if SPARSENESS * np.count_nonzero(sums) > len(sums):
            return Patch(slice(None), sums)
        cells = np.flatnonzero(sums)
        return Patch(cells, sums[cells])

    def merge(self, *parts: Any) -> Any:
        count = math.prod(self.shape)
        if SPARSENESS * sum(len(part.sums) for part in parts) > count:
            return self.summed(parts)
        with SingleThreaded():
            cells, codes = compacted(np.concatenate([part.cells for part in parts]))
        sums = np.zeros(len(cells), parts[0].sums.dtype)
        np.add.at(sums, codes, np.concatenate([part.sums for part in parts]))
        return Patch(cells, sums)

    def summed(self, parts: tuple[Patch, ...]) -> Patch:
        total = np.zeros(math.prod(self.shape), parts[0].sums.dtype)
        for cells, sums in parts:
            total[cells] += sums
        return Patch(slice(None), total)

    def finish(self, *parts: Any) -> Array:
        return np.asarray(self.summed(parts).sums.reshape(self.shape), self.dtype)


class ExactMesh(Mesh):
    """Its parts are the exact states of real cells: a complex node is two."""

    def request(self, cells: Array, terms: Array) -> Request:
        count = math.prod(self.shape) * (1 + (self.dtype.kind == "c"))
        return parse(cells, terms, size=count, summation="exact")

    @property
    def merger(self) -> Merger:
        request = self.request(np.empty(0, int), np.empty(0))
        real = np.finfo(self.dtype).dtype if self.dtype.kind == "c" else self.dtype
        aggregation = aggregation_of(request, "sum", real, None, False, 0, 0, None)
        return Merger(aggregation, range(request.bins))

    def deposit(self, columns: tuple[Any, ...], values: Any) -> Partial:
        cells, terms = transfer.exact_terms(self.shape, columns, values, **self.geometry._asdict())
        return partial_of(self.request(cells, terms), self.merger.aggregation)

    def merge(self, *parts: Partial) -> Partial:
        return self.merger(*parts)

    def finish(self, *parts: Partial) -> Array:
        (cells,) = self.merger.results((), (), *parts)
        return cells.view(self.dtype).reshape(self.shape)
