"""Differences, interpolation, correlation, polynomials and windows: NumPy's own, on tensors."""

# mypy: disable-error-code="empty-body"

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Literal, overload

import numpy as np

from ctensor._api.wrapping import implemented_by, named_after, on_tensors, wraps_numpy
from ctensor._array.calling.arguments import given
from ctensor._array.calling.dialect import dialects
from ctensor._array.calling.types import ArrayLike, Axes, Axis, DTypeLike
from ctensor._array.dispatch import call

if TYPE_CHECKING:
    from ctensor._tensor import Tensor

__all__ = [
    "bartlett", "blackman", "convolve", "corrcoef", "correlate", "cov", "diff", "ediff1d",
    "gradient", "hamming", "hanning", "histogram_bin_edges", "interp", "kaiser", "polyder",
    "polyfit", "polyint", "polyval", "roots", "trapezoid", "unwrap",
]  # fmt: skip


def _diff(
    a: ArrayLike,
    n: int = 1,
    axis: int = -1,
    prepend: ArrayLike | None = None,
    append: ArrayLike | None = None,
) -> Tensor:
    ends = given(prepend=prepend, append=append)
    # NumPy makes n passes, even when nothing is left to subtract.
    joined: tuple[Any, ...] = (a, *ends.values())
    longest = sum(max(np.shape(part), default=1) for part in joined) if n > 1 else 0
    return call(np.diff, a, min(n, longest + 1), axis, **ends)


def _gradients(
    f: ArrayLike, *steps: ArrayLike, axis: Axes | None, edge_order: int = 1
) -> tuple[Tensor, ...]:
    """PyTorch's `gradient`, which gives a tuple even for one axis."""
    found = call(np.gradient, f, *steps, axis=axis, edge_order=edge_order)
    return tuple(found) if isinstance(found, tuple | list) else (found,)


@implemented_by(dialects(named_after(np.diff, _diff)))
def diff(
    a: ArrayLike,
    n: int = 1,
    axis: Axis = -1,
    prepend: ArrayLike | None = ...,
    append: ArrayLike | None = ...,
) -> Tensor: ...
@implemented_by(dialects(with_dim=_gradients)(on_tensors(np.gradient)))
def gradient(
    f: ArrayLike, *varargs: ArrayLike, axis: Axes | None = None, edge_order: int = 1
) -> Tensor | Any: ...
@wraps_numpy(np.ediff1d)
def ediff1d(
    ary: ArrayLike, to_end: ArrayLike | None = None, to_begin: ArrayLike | None = None
) -> Tensor: ...
@wraps_numpy(np.trapezoid)
def trapezoid(
    y: ArrayLike, x: ArrayLike | None = None, dx: ArrayLike = 1.0, axis: Axis = -1
) -> Tensor: ...
@wraps_numpy(np.unwrap)
def unwrap(
    p: ArrayLike, discont: float | None = None, axis: Axis = -1, *, period: float = ...
) -> Tensor: ...
@wraps_numpy(np.interp)
def interp(
    x: ArrayLike,
    xp: ArrayLike,
    fp: ArrayLike,
    left: ArrayLike | None = None,
    right: ArrayLike | None = None,
    period: float | None = None,
) -> Tensor: ...
@wraps_numpy(np.convolve)
def convolve(
    a: ArrayLike, v: ArrayLike, mode: Literal["full", "same", "valid"] = "full"
) -> Tensor: ...
@wraps_numpy(np.correlate)
def correlate(
    a: ArrayLike, v: ArrayLike, mode: Literal["full", "same", "valid"] = "valid"
) -> Tensor: ...
@wraps_numpy(np.cov)
def cov(
    m: ArrayLike,
    y: ArrayLike | None = None,
    rowvar: bool = True,
    bias: bool = False,
    ddof: int | None = None,
    fweights: ArrayLike | None = None,
    aweights: ArrayLike | None = None,
    *,
    dtype: DTypeLike | None = None,
) -> Tensor: ...
@wraps_numpy(np.corrcoef)
def corrcoef(
    x: ArrayLike, y: ArrayLike | None = None, rowvar: bool = True, *, dtype: DTypeLike | None = None
) -> Tensor: ...
@wraps_numpy(np.histogram_bin_edges)
def histogram_bin_edges(
    a: ArrayLike,
    bins: ArrayLike = 10,
    range: Sequence[float] | Sequence[Sequence[float] | None] | None = None,
    weights: ArrayLike | None = None,
) -> Tensor: ...
@overload
def polyfit(
    x: ArrayLike,
    y: ArrayLike,
    deg: int,
    rcond: float | None = None,
    full: Literal[False] = False,
    w: ArrayLike | None = None,
    cov: Literal[False] = False,
) -> Tensor: ...
@overload
def polyfit(
    x: ArrayLike,
    y: ArrayLike,
    deg: int,
    rcond: float | None = None,
    full: bool = False,
    w: ArrayLike | None = None,
    cov: bool | Literal["unscaled"] = False,
) -> tuple[Tensor, ...]: ...
@wraps_numpy(np.polyfit)
def polyfit(*args: Any, **keywords: Any) -> Any: ...
@wraps_numpy(np.polyval)
def polyval(p: ArrayLike, x: ArrayLike) -> Tensor: ...
@wraps_numpy(np.polyder)
def polyder(p: ArrayLike, m: int = 1) -> Tensor: ...
@wraps_numpy(np.polyint)
def polyint(p: ArrayLike, m: int = 1, k: ArrayLike | None = None) -> Tensor: ...
@wraps_numpy(np.roots)
def roots(p: ArrayLike) -> Tensor: ...
@wraps_numpy(np.bartlett)
def bartlett(M: int) -> Tensor: ...
@wraps_numpy(np.blackman)
def blackman(M: int) -> Tensor: ...
@wraps_numpy(np.hamming)
def hamming(M: int) -> Tensor: ...
@wraps_numpy(np.hanning)
def hanning(M: int) -> Tensor: ...
@wraps_numpy(np.kaiser)
def kaiser(M: int, beta: float) -> Tensor: ...
