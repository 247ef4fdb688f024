"""What runs on a worker: one pass over a chunk, a merge of partial states, and the finish.

Dask may run a task again, so none changes its inputs. It already runs one task on each core, so
none starts threads.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ctensor._array.calling.types import DType
from ctensor._array.convert import as_tensor
from ctensor._core.overflow import report_overflow
from ctensor._core.threads import SingleThreaded
from ctensor._indexed.aggregate import fold, states_for
from ctensor._indexed.grid.bins import Bins
from ctensor._indexed.grid.edges import AxisBins
from ctensor._indexed.grid.samples import read_sample
from ctensor._indexed.request import parse
from ctensor._indexed.states import Aggregation, States
from ctensor._indexed.types import Modes
from ctensor.dask._chunks import flattened

# What `States.to_arrays` gives. It is no list, since Dask nests the blocks that it hands over in
# those.
Tables = tuple[NDArray[np.int64], ...]


class Shared(NamedTuple):
    """What the tasks of one call have in common: everything but the data."""

    aggregation: Aggregation
    values_dtype: DType
    sizes: tuple[int, ...]
    axis: int
    mode: Modes
    summation: str
    bins: tuple[AxisBins, ...] | None  # if the index holds coordinates
    index_shape: tuple[int, ...] | None  # the whole index's, if positions in it are needed
    interleaved: bool  # the chunks are not consecutive runs of the flattened index


def reduce_chunk(shared: Shared, values: Any, weights: Any, where: Any, *rest: Any) -> Tables:
    """`rest` is the chunk of each index, and then where it starts along each axis, if known."""
    index: Any = rest[: len(shared.sizes)]
    origin = tuple(start.item() for start in rest[len(shared.sizes) :])
    try:
        with SingleThreaded():
            if shared.bins:
                columns, shown, _ = read_sample(index)
                index = Bins._over(list(map(as_tensor, columns)), shared.bins, shown)
            request = parse(
                index,
                values,
                size=shared.sizes,
                axis=shared.axis,
                weights=weights,
                where=where,
                mode=shared.mode,
                summation=shared.summation,
            )
            if not np.can_cast(found := request.values.dtype, shared.values_dtype):
                raise TypeError(
                    f"values declares {shared.values_dtype}, but has a chunk of {found}"
                )
            tables = as_tables(fold(request, states_for(request, shared.aggregation)))
    except IndexError as error:
        start = f" that starts at {origin[0] if len(origin) == 1 else origin}" if origin else ""
        error.add_note(f"The position counts within the chunk{start}.")
        raise
    for positions in shared.aggregation.positions(tables):
        if shared.index_shape and positions is not None:
            renumber(positions, request.index_shape, origin, shared.index_shape)
    return tables


def as_tables(states: States) -> Tables:
    if states.overflowed:
        report_overflow(b"aggregate")
    return states.to_arrays()


def renumber(
    found: NDArray[np.int64],
    chunk: tuple[int, ...],
    origin: tuple[int, ...],
    whole: tuple[int, ...],
) -> None:
    """Turn flat positions in a chunk into flat positions in the whole index."""
    occupied = found >= 0
    if occupied.any():
        local = np.unravel_index(found[occupied], chunk)
        moved = tuple(place + start for place, start in zip(local, origin, strict=True))
        found[occupied] = np.ravel_multi_index(moved, whole)


def merge_partials(shared: Shared, *partials: Tables) -> Tables:
    aggregation = shared.aggregation
    first, *others = by_position(aggregation, partials) if shared.interleaved else partials
    with SingleThreaded():
        states = aggregation.from_arrays(first)
        for later in others:
            states.merge(aggregation.from_arrays(later))
        return as_tables(states)


def by_position(aggregation: Aggregation, partials: tuple[Tables, ...]) -> list[Tables]:
    """Sort each cell's states by their positions, since its earliest may be in any chunk."""
    stacks = [np.stack(tables) for tables in zip(*partials, strict=True)]
    for at, positions in enumerate(aggregation.positions(stacks)):
        if positions is not None:
            order = np.argsort(positions, axis=0, kind="stable")
            stacks[at] = np.take_along_axis(stacks[at], order[..., None], 0)
    return list(zip(*stacks, strict=True))


def finish(shared: Shared, blocks: Any) -> list[NDArray[Any]]:
    (tables,) = flattened(blocks)
    with SingleThreaded():
        states = shared.aggregation.from_arrays(tables)
        results = [result.numpy() for result in states.finalize()]
    if states.overflowed:
        report_overflow(b"aggregate")
    return results
