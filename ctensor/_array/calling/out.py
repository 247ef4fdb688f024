"""How a finished result reaches `out=`.

    def inverse(x: ArrayLike, *, out: Out = None) -> Tensor:
        return deliver(call(np.linalg.inv, x), out)

A kernel or a NumPy loop that writes into `out` by itself needs no copy, and so no `deliver`.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, TypeVar, cast

import numpy as np

from ctensor._array import pytorch, views
from ctensor._array.convert import assign, writable_target, write_back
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
    if not isinstance(result, tuple):
        target = _checked(result, out, resize, casting)
        if target.dtype == result.dtype:
            _write(result, out, target)
        else:
            _write_all([(result, out, target)])
        return cast(Result, out)
    if not isinstance(out, tuple | list) or len(out) != len(result):
        raise TypeError(f"out must be a tuple of {len(result)} tensors")
    pairs = list(zip(result, out, strict=True))
    targets = [_checked(part, given, resize, casting) for part, given in pairs]
    _write_all([(*pair, target) for pair, target in zip(pairs, targets, strict=True)])
    return cast(Result, type(result)(*out))


def deliver_each(results: Sequence[Tensor], outs: Sequence[Out]) -> list[Target]:
    """`deliver` for several results, of which any may have an `out`."""
    pairs = list(zip(results, outs, strict=True))
    wanted = [(result, out) for result, out in pairs if out is not None]
    _write_all([(*pair, _checked(*pair, False, "same_kind")) for pair in wanted])
    return [result if out is None else out for result, out in pairs]


def _write_all(writes: Sequence[tuple[Tensor, object, Tensor]]) -> None:
    """Ctrl-C, and a conversion's overflow, are put off until every write is complete."""
    with Deferred(b"cast", when=any(new.dtype != old.dtype for new, _, old in writes)):
        try:
            for write in writes:
                _write(*write)
        except KeyboardInterrupt:
            _write_all(writes)
            raise


def _checked(result: Tensor, out: object, resize: bool, casting: Casting) -> Tensor:
    """A private tensor through which `result` can be written into `out`."""
    if not (isinstance(out, TensorBase | np.ndarray) or pytorch.is_tensor(out)):
        raise TypeError(f"out must be a tensor or an ndarray, not {type(out).__name__}")
    target = writable_target(out)
    may_grow = resize and isinstance(out, TensorBase) and 0 in target.shape
    if target.shape != result.shape and not may_grow:
        raise ValueError(f"out has shape {target.shape}, but the result has shape {result.shape}")
    if not np.can_cast(result.dtype, target.dtype, casting):
        raise TypeError(
            f"cannot cast the result from {result.dtype} to out's dtype, {target.dtype}"
        )
    return target


def _write(result: Tensor, out: Any, target: Tensor) -> None:
    if target.shape == result.shape:
        assign(target, result)
        write_back(out, target)
    else:
        grown = views.resize(target, result.shape)
        assign(grown, result)
        become(out, grown)
