"""How a finished result reaches `out=`.

    def inverse(x: ArrayLike, *, out: Out = None) -> Tensor:
        return deliver(call(np.linalg.inv, x), out)

A kernel or a NumPy loop that writes into `out` by itself needs no copy, and so no `deliver`.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, TypeVar, cast

import numpy as np

from ctensor._array import pytorch, views
from ctensor._array.convert import cast_for_assignment, writable_target, write_together
from ctensor._array.tensor import TensorBase, become
from ctensor._core.overflow import Deferred

if TYPE_CHECKING:
    from ctensor._array.calling.types import Casting, Out, OutPair, Target
    from ctensor._tensor import Tensor

Result = TypeVar("Result", bound="Tensor | tuple[Tensor, ...]")


def deliver(
    result: Result, out: Out | OutPair, *, resize: bool = False, casting: Casting = "same_kind"
) -> Result:
    """`result` if `out` is None; otherwise `out`, a tensor or an ndarray, once it holds the result.

    A named tuple of results goes to a tuple of targets, all checked before any is written. With
    `resize`, an empty tensor takes the result's shape, as in PyTorch.
    """
    if out is None:
        return result
    if isinstance(result, tuple):
        if not isinstance(out, tuple | list) or len(out) != len(result):
            raise TypeError(f"out must be a tuple of {len(result)} tensors")
        _write(list(zip(result, out, strict=True)), casting)
        return cast(Result, type(result)(*out))
    if resize and isinstance(out, TensorBase) and 0 in out.shape and out.shape != result.shape:
        grown = views.resize(writable_target(out), result.shape)
        _write([(result, grown)], casting)
        become(out, grown)
    else:
        _write([(result, out)], casting)
    return cast(Result, out)


def deliver_each(results: Sequence[Tensor], outs: Sequence[Out]) -> list[Target]:
    """`deliver` for several results, of which any may have an `out`."""
    pairs = list(zip(results, outs, strict=True))
    _write([(result, out) for result, out in pairs if out is not None], "same_kind")
    return [result if out is None else out for result, out in pairs]


def _write(pairs: Sequence[tuple[Tensor, object]], casting: Casting) -> None:
    """Check and convert every result first, and report an overflow only once all are written."""
    writes = [(_target(result, out, casting), result, out) for result, out in pairs]
    if all(target.dtype == result.dtype for target, result, _ in writes):
        write_together(writes)
        return
    with Deferred(b"cast"):
        write_together([(to, cast_for_assignment(result, to), out) for to, result, out in writes])


def _target(result: Tensor, out: object, casting: Casting) -> Tensor:
    """A private tensor through which `result` can be written into `out`."""
    if not (isinstance(out, TensorBase | np.ndarray) or pytorch.is_tensor(out)):
        raise TypeError(f"out must be a tensor or an ndarray, not {type(out).__name__}")
    target = writable_target(out)
    if target.shape != result.shape:
        raise ValueError(f"out has shape {target.shape}, but the result has shape {result.shape}")
    if not np.can_cast(result.dtype, target.dtype, casting):
        raise TypeError(
            f"cannot cast the result from {result.dtype} to out's dtype, {target.dtype}"
        )
    return target
