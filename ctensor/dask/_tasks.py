"""What runs on a worker: one pass over a chunk, a merge of partial states, and the finish.

Dask may run a task again, so none changes its inputs. It already runs one task on each core, so
none starts threads.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ctensor._array.calling.types import DType
from ctensor._array.convert import as_tensor, copy_of
from ctensor._array.views import view_of_storage
from ctensor._core.threads import SingleThreaded
from ctensor._indexed.bounds import common_shape, on_host
from ctensor._indexed.grid.bins import Bins, read_sample
from ctensor._indexed.grid.edges import AxisBins
from ctensor._indexed.lineup import line_up
from ctensor._indexed.merge import merge
from ctensor._indexed.ops import INT64
from ctensor._indexed.recipe import Recipe
from ctensor._indexed.reduce import operand, reduce
from ctensor._indexed.sizes import device_of, require_room
from ctensor._indexed.skipping import skip_masked
from ctensor._indexed.states import Reducer
from ctensor._indexed.types import Modes

# One reducer's states: the result's shape, then the 8-byte words of a state.
Table = NDArray[np.int64]
# One for each reducer. It is no list, since Dask nests the blocks that it hands over in those.
Tables = tuple[Table, ...]


class Job(NamedTuple):
    """Everything about a call but its data."""

    recipe: Recipe
    values_dtype: DType
    sizes: tuple[int, ...]
    axis: int
    mode: Modes
    summation: str
    bins: tuple[AxisBins, ...] | None = None  # if the index holds coordinates
    # The whole index's shape, if positions in it are needed.
    index_shape: tuple[int, ...] | None = None
    # Whether the chunks, in order, are consecutive runs of the flattened index.
    consecutive: bool = True


def reduce_chunk(job: Job, values: Any, weights: Any, where: Any, *rest: Any) -> Tables:
    """`rest` is the chunk of each index, and then where it starts along each axis, if known."""
    index, starts = rest[: len(job.sizes)], rest[len(job.sizes) :]
    origin = tuple(start.item() for start in starts)
    try:
        with SingleThreaded():
            return fold(job, index, values, weights, where, origin)
    except IndexError as error:
        start = f" that starts at {origin[0] if len(origin) == 1 else origin}" if origin else ""
        error.add_note(f"The position counts within the chunk{start}.")
        raise


def fold(
    job: Job, index: Any, values: Any, weights: Any, where: Any, origin: tuple[int, ...]
) -> Tables:
    device = device_of(values, weights, where, *index)
    if job.bins:
        columns, shown, _ = read_sample(index)
        index = Bins._over(list(map(as_tensor, columns)), job.bins, shown)
    index, values, _, weights, where, _ = skip_masked(
        index, values, None, weights, where, trailing=None, axis=job.axis
    )
    data = operand(values, device)
    if not np.can_cast(data.dtype, job.values_dtype):
        raise TypeError(f"values declares {job.values_dtype}, but has a chunk of {data.dtype}")
    index, axis, before, after = line_up(index, data, job.axis, None)
    shape = (*before, *job.sizes, *after)
    require_room(math.prod(shape) * job.recipe.cell_bytes(), job.sizes, False, device)
    storages = reduce(
        shape,
        index,
        axis,
        data,
        job.recipe.reducers,
        mode=job.mode,
        summation=job.summation,
        source=None,
        weights=None if weights is None else operand(weights, device),
        where=where,
        skip_nan=job.recipe.skip_nan,
    )
    tables = []
    for reducer, storage in zip(job.recipe.reducers, storages, strict=True):
        words = on_host(view_of_storage(storage, INT64, 0, (len(storage),), (1,)))
        table = words.reshape(*shape, reducer.size // INT64.itemsize)
        if job.index_shape and "position" in reducer.fields:
            chunk = common_shape(index._coordinates if job.bins else index)
            renumber(positions(reducer, table), chunk, origin, job.index_shape)
        tables.append(table)
    return tuple(tables)


def positions(reducer: Reducer, table: Table) -> NDArray[np.int64]:
    _, offset = reducer.fields["position"]
    return table[..., offset // INT64.itemsize]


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


def flattened(blocks: Any) -> list[Any]:
    return (
        [leaf for item in blocks for leaf in flattened(item)] if type(blocks) is list else [blocks]
    )


def merge_blocks(
    merge: Callable[..., object], blocks: Any, computing_meta: bool = False, **_: object
) -> object:
    """A step of Dask's `reduction`."""
    first, *others = flattened(blocks)
    return merge(first, *others) if others and not computing_meta else first


def merge_partials(job: Job, first: Tables, *others: Tables) -> Tables:
    merged = tuple(np.array(table, order="C") for table in first)
    for other in others:
        for reducer, table, later in zip(job.recipe.reducers, merged, other, strict=True):
            if not job.consecutive and "position" in reducer.fields:
                # The chunks interleave, so which state is the later one differs from bin to bin.
                swap = (positions(reducer, later) < positions(reducer, table))[..., None]
                later, table[...] = np.where(swap, table, later), np.where(swap, later, table)
            words = np.require(later, requirements=["C", "ALIGNED"]).ravel()
            merge(reducer.name, reducer.dtype, table.ravel(), words)
    return merged


def finish(job: Job, blocks: Any) -> list[NDArray[Any]]:
    (tables,) = flattened(blocks)
    with SingleThreaded():
        storages = [copy_of(as_tensor(table.ravel())).storage() for table in tables]
        return [result.numpy() for result in job.recipe.finish(storages, tables[0].shape[:-1])]
