"""The Tensor methods for indexing whose arguments differ from the functions'."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, cast, overload

from ctensor._array.calling.dialect import dialects
from ctensor._array.calling.types import ArrayLike, Out
from ctensor._array.convert import as_tensor, same_labels
from ctensor._indexed import indexed
from ctensor._indexed.spellings import masks, numpy_style
from ctensor._indexed.spellings.operands import destination, flat
from ctensor._indexed.types import TakeMode

if TYPE_CHECKING:
    from ctensor._tensor import Tensor


@dialects(index="indices")
def take(
    self: Tensor,
    indices: ArrayLike,
    axis: int | None = None,
    out: Out = None,
    mode: TakeMode = "raise",
) -> Tensor:
    """The slices along `axis` that `indices` names; with `axis=None`, elements in C order."""
    return indexed.take(self, indices, axis, cast("Tensor", out), mode)


@overload
def put(self: Tensor, indices: ArrayLike, values: ArrayLike, mode: TakeMode = "raise") -> None: ...
@overload
def put(self: Tensor, indices: ArrayLike, values: ArrayLike, *, accumulate: bool) -> Tensor: ...
@overload
def put(
    self: Tensor, *, index: ArrayLike, source: ArrayLike, accumulate: bool = False
) -> Tensor: ...
def put(
    self: Tensor,
    indices: ArrayLike | None = None,
    values: ArrayLike | None = None,
    mode: TakeMode = "raise",
    *,
    index: ArrayLike | None = None,
    source: ArrayLike | None = None,
    accumulate: bool | None = None,
) -> Tensor | None:
    """Assign `values`, repeated or cut to length, to the C-order positions `indices`.

    With `index=`, `source=` or `accumulate=` it is PyTorch's, which returns a copy.
    """
    either: Callable[..., Tensor | None] = numpy_style.put
    return either(self, indices, values, mode, index=index, source=source, accumulate=accumulate)


def put_(self: Tensor, index: ArrayLike, source: ArrayLike, accumulate: bool = False) -> Tensor:
    """Write, or add, one element of `source` at each of the C-order positions `index`."""
    same_labels(index, source)
    places, values = flat(numpy_style.as_numbers(index)), flat(as_tensor(source))
    if len(places) != len(values):
        raise ValueError(f"got {len(places)} positions, but {len(values)} values")
    numpy_style.put_flat(destination(self), places, values, "raise", accumulate)
    return self


def compress(
    self: Tensor, condition: ArrayLike, axis: int | None = None, out: Out = None
) -> Tensor:
    """The slices along `axis` whose entry in the vector `condition` is true."""
    return masks.compress(condition, self, axis, out)
