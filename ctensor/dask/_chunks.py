"""Lines up the chunks of Dask arrays, and merges per-chunk results in a fixed tree."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable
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


class Operand(NamedTuple):
    name: str
    data: Any
    axes: tuple[int, ...] | None  # which axes of the updates it has; None if it is no array


def dask_array() -> Any:
    """The module, imported on first use."""
    try:
        import dask.array
    except ImportError as error:
        raise ImportError('ctensor.dask needs Dask: pip install "dask[array]"') from error
    return dask.array


def as_dask(data: Any) -> Any:
    da = dask_array()
    if is_lazy(data):
        return da.asarray(data)
    values, visible = unmask(data)
    array = np.asarray(values) if visible is None else np.ma.array(values, mask=~visible)
    return da.from_array(array, chunks=-1)


def as_dask_operand(given: object) -> Any:
    return given if given is None or type(given) in (int, float, complex) else as_dask(given)


def trailing(name: str, data: Any, axes: tuple[int, ...]) -> Operand:
    """`data` on the last of `axes`, where broadcasting puts it."""
    if not hasattr(data, "ndim"):
        return Operand(name, data, None)
    if data.ndim > len(axes):
        raise ValueError(f"{name} of shape {data.shape} has more dimensions than the updates")
    return Operand(name, data, axes[len(axes) - data.ndim :])


def pairs(operands: list[Operand]) -> list[Any]:
    """The arguments of `blockwise`."""
    return [item for _, data, axes in operands for item in (data, axes)]


def unified(operands: list[Operand], ndim: int) -> tuple[list[Operand], Chunks]:
    """The operands cut at the same places, and their chunks along each axis."""
    along: list[list[tuple[Any, ...]]] = [[] for _ in range(ndim)]
    for _, data, axes in operands:
        for own, axis in enumerate(axes or ()):
            if data.shape[own] != 1:
                along[axis].append(data.chunks[own])
    chunks = tuple(map(common_chunks, along))

    def recut(operand: Operand) -> Operand:
        _, data, axes = operand
        wanted = {
            own: (1,) if data.shape[own] == 1 else chunks[axis]
            for own, axis in enumerate(axes or ())
            if not math.isnan(data.shape[own])
        }
        changes = {own: sizes for own, sizes in wanted.items() if sizes != data.chunks[own]}
        return operand._replace(data=data.rechunk(changes)) if changes else operand

    return list(map(recut, operands)), chunks


def common_chunks(each: list[tuple[Any, ...]]) -> tuple[Any, ...]:
    """Chunks that end wherever any of `each` does."""
    unknown = [math.isnan(sum(sizes)) for sizes in each]
    if any(unknown):
        if not all(unknown) or len(set(map(len, each))) > 1:
            raise ValueError("cannot line up chunks of unknown size; call compute_chunk_sizes()")
        return each[0]
    if len(set(each)) <= 1:
        return each[0] if each else (1,)
    ends = sorted({end for sizes in each for end in itertools.accumulate(sizes, initial=0)})
    return tuple(end - start for start, end in itertools.pairwise(ends)) or (0,)


def merged(partials: Array, axes: tuple[int, ...], merge: Callable[..., object]) -> Array:
    """One block along `axes`, from `merge(*blocks)` over a tree that only the chunks decide."""
    cut = [axis for axis in axes if partials.numblocks[axis] > 1]
    if not cut:
        return partials
    step = partial(merge_blocks, merge)
    result: Array = dask_array().reduction(
        partials,
        step,
        step,
        axis=tuple(cut),
        keepdims=True,
        dtype=object,
        split_every=dict.fromkeys(cut, FAN_IN if len(cut) == 1 else 2),
        name="merge",
        concatenate=False,
        meta=np.empty((0,) * partials.ndim, object),
    )
    return result


def merge_blocks(
    merge: Callable[..., object], blocks: Any, computing_meta: bool = False, **_: object
) -> object:
    """A step of Dask's `reduction`."""
    first, *others = flattened(blocks)
    return merge(first, *others) if others and not computing_meta else first


def flattened(blocks: Any) -> list[Any]:
    return (
        [leaf for item in blocks for leaf in flattened(item)] if type(blocks) is list else [blocks]
    )
