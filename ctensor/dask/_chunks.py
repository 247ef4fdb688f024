"""Lines up the chunks of Dask arrays, and makes arrays of tasks."""

from __future__ import annotations

import itertools
import math
from collections import ChainMap
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from ctensor._array.convert import unmask
from ctensor._array.foreign import is_lazy

if TYPE_CHECKING:
    from dask.array import Array

# A constant, unlike Dask's own split_every, because the shape of the tree decides the rounding.
FAN_IN = 4

Chunks = tuple[tuple[Any, ...], ...]
Block = tuple[int, ...]
Key = tuple[Any, ...]


class Operand(NamedTuple):
    data: Any
    axes: tuple[int, ...] | None  # which axes of the updates it has; None if it is no array


def dask_array() -> Any:
    """The module, imported on first use."""
    try:
        import dask.array
    except ImportError as error:
        raise ImportError('ctensor.dask needs Dask: pip install "dask[array]"') from error
    return dask.array


def plans_queries(array: Array) -> bool:
    return hasattr(array, "expr")


def read_array(data: Any) -> Any:
    """A Dask array, or else an ndarray, which is masked if anything is."""
    da = dask_array()
    if is_lazy(data):
        return da.asarray(data if lazy_zone(data) is None else data.dt.tz_convert(None))
    values, visible = unmask(data)
    return np.asarray(values) if visible is None else np.ma.array(values, mask=~visible)


def lazy_zone(data: Any) -> Any:
    """The time zone of a Dask Series, which `read_array` gives in UTC. Otherwise None."""
    return getattr(getattr(data, "dtype", None), "tz", None)


def read_operand(given: object) -> Any:
    return given if given is None or type(given) in (int, float, complex) else read_array(given)


def in_memory(data: object) -> bool:
    return not isinstance(data, dask_array().Array)


def is_known(*extents: float) -> bool:
    return not math.isnan(sum(extents))


def trailing(data: Any, axes: tuple[int, ...]) -> Operand:
    """`data` on the last of `axes`, where broadcasting puts it."""
    return Operand(data, axes[len(axes) - data.ndim :] if hasattr(data, "ndim") else None)


def unified(operands: list[Operand], ndim: int) -> tuple[list[Operand], Chunks]:
    """The operands as Dask arrays that are cut at the same places, and each axis's chunks."""
    chunks = shared_chunks(operands, ndim)
    return [recut(operand, chunks) for operand in operands], chunks


def shared_chunks(operands: list[Operand], ndim: int) -> Chunks:
    along: list[list[tuple[Any, ...]]] = [[] for _ in range(ndim)]
    for data, axes in operands:
        for own, axis in enumerate(axes or ()):
            if (extent := data.shape[own]) != 1:
                along[axis].append((extent,) if in_memory(data) else data.chunks[own])
    return tuple(map(common_chunks, along))


def common_chunks(each: list[tuple[Any, ...]]) -> tuple[Any, ...]:
    """Chunks that end wherever any of `each` does."""
    known = [is_known(*sizes) for sizes in each]
    if not all(known):
        if any(known) or len(set(map(len, each))) > 1:
            raise ValueError("cannot line up chunks of unknown size; call compute_chunk_sizes()")
        return each[0]
    if len(set(each)) <= 1:
        return each[0] if each else (1,)
    ends = sorted({end for sizes in each for end in itertools.accumulate(sizes, initial=0)})
    return tuple(end - start for start, end in itertools.pairwise(ends)) or (0,)


def recut(operand: Operand, chunks: Chunks) -> Operand:
    """`operand` as a Dask array in `chunks`, but for the axes along which it is broadcast."""
    data, axes = operand
    if axes is None:
        return operand
    wanted = [(1,) if n == 1 else chunks[axis] for n, axis in zip(data.shape, axes, strict=True)]
    if in_memory(data):
        return Operand(dask_array().from_array(data, tuple(wanted)), axes)
    changes = {
        own: sizes
        for own, sizes in enumerate(wanted)
        if is_known(*sizes) and sizes != data.chunks[own]
    }
    return Operand(rechunked(data, changes), axes)


def rechunked(array: Array, changes: dict[int, Any]) -> Array:
    # The query planner would choose peer-to-peer, or several steps, yet can do neither.
    options: Any = {"method": "tasks", "threshold": math.inf} if plans_queries(array) else {}
    found: Array = array.rechunk(changes, **options) if changes else array
    return found


def starts_of(chunks: Chunks, axes: Sequence[int]) -> list[Operand]:
    """For each of `axes`, an operand that tells a chunk where it starts, if that is known."""
    if not all(is_known(*chunks[axis]) for axis in axes):
        return []
    from_array = dask_array().from_array
    return [Operand(from_array(np.cumsum((0, *chunks[d][:-1])), 1), (d,)) for d in axes]


def each_chunk(
    task: Callable[..., object],
    name: str,
    axes: tuple[int, ...],
    operands: Sequence[Operand],
    dtype: Any = object,
    **options: Any,
) -> Array:
    """`task` of the blocks at each place. Blocks of `object` dtype may be any Python object."""
    pairs = itertools.chain.from_iterable(operands)
    meta = np.empty((0,) * len(axes), dtype)
    found: Array = dask_array().blockwise(
        task, axes, *pairs, align_arrays=False, token=name, meta=meta, **options
    )
    return found


def blocks_of(chunks: Chunks) -> Iterator[Block]:
    """Every block's place, in C order."""
    return itertools.product(*(range(len(sizes)) for sizes in chunks))


def shape_of(chunks: Chunks, block: Block) -> Block:
    return tuple(sizes[at] for sizes, at in zip(chunks, block, strict=True))


def keys_of(array: Array) -> Callable[[Block], Key]:
    """A function that gives a block's key. An axis of one block is broadcast."""
    key: Any = array.__dask_keys__()
    counts = array.numblocks
    while isinstance(key, list):
        key = key[0]
    return lambda block: (key[0], *(at % n for at, n in zip(block, counts, strict=True)))


class Graph:
    """Tasks that are written one by one, for a result whose chunks each need different inputs.

    `parameters` must hold whatever the tasks depend on, beside the `inputs` and the `chunks`.
    """

    def __init__(
        self, name: str, inputs: list[Any], chunks: Chunks, dtype: Any, *parameters: object
    ) -> None:
        from dask.base import tokenize

        self.token = tokenize(name, [array.name for array in inputs], chunks, *parameters)
        self.inputs = inputs
        self.tasks: dict[Any, Any] = {}
        # An array whose graph `to_array` replaces, as `persist` does. That is the one public way
        # to an array of one's own tasks that also works under query planning. Its own task
        # never runs, and only makes its keys unique.
        axes = tuple(range(len(chunks)))
        blank = Operand(dask_array().empty(tuple(map(sum, chunks)), chunks=chunks), axes)
        self.outline = each_chunk(partial(str, self.token), name, axes, [blank], dtype)
        self.key_of = keys_of(self.outline)

    def add(self, name: str, task: Callable[..., object], *keys: Key) -> Key:
        """An intermediate task."""
        key = f"{name}-{self.token}", len(self.tasks)
        self.tasks[key] = task, *keys
        return key

    def tree(self, merge: Callable[..., object], keys: list[Key], most: int = FAN_IN) -> list[Key]:
        """At `most` so many keys, from merging neighbours."""
        while len(keys) > most:
            groups = [keys[at : at + FAN_IN] for at in range(0, len(keys), FAN_IN)]
            keys = [self.add("merge", merge, *each) if each[1:] else each[0] for each in groups]
        return keys

    def set_block(self, block: Block, task: Callable[..., object], *keys: Key) -> None:
        self.tasks[self.key_of(block)] = task, *keys

    def to_array(self) -> Array:
        from dask.highlevelgraph import HighLevelGraph

        graph: Any
        if plans_queries(self.outline):
            graph = NamedTasks(self.tasks, *(array.__dask_graph__() for array in self.inputs))
            graph.name = self.token
        else:
            graph = HighLevelGraph.from_collections(self.outline.name, self.tasks, self.inputs)
        rebuild, arguments = self.outline.__dask_postpersist__()
        array: Array = rebuild(graph, *arguments)
        return array


class NamedTasks(ChainMap[Key, Any]):
    """Spares the query planner from hashing every task, and all the data in them."""

    name: str

    def __dask_tokenize__(self) -> str:
        return self.name
