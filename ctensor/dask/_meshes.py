"""The tasks of a deposit: what a chunk of points adds to the grid, and the sums of such parts."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ctensor._array.calling.types import Array, DType
from ctensor._array.convert import new
from ctensor._array.views import stretched
from ctensor._core.device import CPU
from ctensor._core.threads import SingleThreaded
from ctensor._indexed.aggregate import aggregate, aggregation_of
from ctensor._indexed.bounds import on_host
from ctensor._indexed.grid import transfer
from ctensor._indexed.grid.geometry import Geometry
from ctensor._indexed.grid.staging import computable, part_dtype
from ctensor._indexed.grid.transfer import GridSummation
from ctensor._indexed.request import Request, device_of, parse
from ctensor.dask._partials import Merger, Partial, compacted, partial_of

# A part lists its cells if the grid has so many times as many. Otherwise it is the whole grid.
SPARSENESS = 8


class Patch(NamedTuple):
    """What some points add to a grid."""

    cells: Array | slice
    sums: Array


@dataclass(frozen=True)
class Mesh:
    """Its cells are the grid's real numbers in C order, so a complex node is two."""

    shape: tuple[int, ...]
    dtype: DType
    geometry: Geometry
    summation: GridSummation

    @property
    def cell_count(self) -> int:
        return math.prod(self.shape) * (1 + (self.dtype.kind == "c"))

    def terms(self, columns: tuple[Any, ...], values: Any) -> tuple[Array, Array]:
        """Cells, and the unrounded terms that the points add to them. No grid is made."""
        grid = stretched(new((), self.dtype, device_of(values, *columns)), self.shape)
        placement: Any = self.geometry._asdict()
        cells, terms, are_real = transfer.terms_for(grid, columns, values, placement)
        return 2 * cells if are_real and self.dtype.kind == "c" else cells, terms

    def deposit(self, columns: tuple[Any, ...], values: Any) -> Any:
        device, dims = device_of(values, *columns), len(columns)
        reached = len(columns[0]) * (self.geometry.order + 1) ** dims
        if device == CPU and SPARSENESS * reached < math.prod(self.shape[:dims]):
            return joined(*self.terms(columns, values))
        grid = new(self.shape, computable(self.dtype), device, zeroed=True)
        transfer.deposit(grid, columns, values, summation=self.summation, **self.geometry._asdict())
        sums = on_host(grid).ravel().view(self.cell_dtype)
        if SPARSENESS * np.count_nonzero(sums) > len(sums):
            return Patch(slice(None), sums)
        cells = np.flatnonzero(sums)
        return Patch(cells, sums[cells])

    @property
    def cell_dtype(self) -> DType:
        return part_dtype(computable(self.dtype))

    def merge(self, *parts: Any) -> Any:
        if SPARSENESS * sum(len(part.sums) for part in parts) > self.cell_count:
            return Patch(slice(None), self.summed(parts))
        with SingleThreaded():
            return joined(*map(np.concatenate, zip(*parts, strict=True)))

    def summed(self, parts: tuple[Patch, ...]) -> Array:
        total = np.zeros(self.cell_count, self.cell_dtype)
        for cells, sums in parts:
            total[cells] += sums
        return total

    def finish(self, *parts: Any) -> Array:
        nodes = self.summed(parts).view(computable(self.dtype))
        return np.asarray(nodes.reshape(self.shape), self.dtype)


def joined(cells: Array, terms: Array) -> Patch:
    distinct, codes = compacted(cells)
    return Patch(distinct, aggregate(codes, terms, size=len(distinct), dtype=np.float64).numpy())


class ExactMesh(Mesh):
    """Its parts are exact states, so that a cell is rounded only at the end."""

    def request(self, cells: Array, terms: Array) -> Request:
        return parse(cells, terms, size=self.cell_count, summation="exact")

    @property
    def merger(self) -> Merger:
        request, dtype = self.request(np.empty(0, int), np.empty(0)), part_dtype(self.dtype)
        aggregation = aggregation_of(request, "sum", dtype, None, False, 0, 0, None)
        return Merger(aggregation, range(self.cell_count))

    def deposit(self, columns: tuple[Any, ...], values: Any) -> Partial:
        return partial_of(self.request(*self.terms(columns, values)), self.merger.aggregation)

    def merge(self, *parts: Partial) -> Partial:
        return self.merger(*parts)

    def finish(self, *parts: Partial) -> Array:
        (cells,) = self.merger.results((), (), *parts)
        return cells.view(self.dtype).reshape(self.shape)
