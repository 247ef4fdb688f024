"""The numerics that are NumPy's own, on tensors. Their types are in the stub."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from ctensor._array.calling.arguments import given
from ctensor._array.calling.dialect import dialects, flag_at
from ctensor._array.calling.lifting import at_top_level, lifted, named_after, on_tensors
from ctensor._array.calling.types import ArrayLike, Axes
from ctensor._array.dispatch import call

if TYPE_CHECKING:
    from ctensor._tensor import Tensor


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


# Differences, histograms, polynomials and windows
diff = dialects(named_after(np.diff, _diff))
ediff1d = lifted(np.ediff1d)
gradient = dialects(with_dim=_gradients)(on_tensors(np.gradient))
trapezoid = lifted(np.trapezoid)
unwrap = lifted(np.unwrap)
interp = lifted(np.interp)
convolve = lifted(np.convolve)
correlate = lifted(np.correlate)
cov = lifted(np.cov)
corrcoef = lifted(np.corrcoef)
histogram_bin_edges = lifted(np.histogram_bin_edges)
polyfit = lifted(np.polyfit)
polyval = lifted(np.polyval)
polyder = lifted(np.polyder)
polyint = lifted(np.polyint)
roots = lifted(np.roots)
bartlett = lifted(np.bartlett)
blackman = lifted(np.blackman)
hamming = lifted(np.hamming)
hanning = lifted(np.hanning)
kaiser = lifted(np.kaiser)
apply_along_axis = lifted(np.apply_along_axis)
packbits = lifted(np.packbits)
unpackbits = lifted(np.unpackbits)

# Element by element
round = around = lifted(np.round)
angle = lifted(np.angle)
sinc = lifted(np.sinc)
i0 = lifted(np.i0)
nan_to_num = flag_at(1, "copy", "nan")(lifted(np.nan_to_num))
isposinf = lifted(np.isposinf)
isneginf = lifted(np.isneginf)
isreal = lifted(np.isreal)
iscomplex = lifted(np.iscomplex)
isclose = lifted(np.isclose, other="b")
real_if_close = lifted(np.real_if_close)
piecewise = lifted(np.piecewise)
choose = lifted(np.choose)
allclose = lifted(np.allclose, other="b")
array_equiv = lifted(np.array_equiv)

# Products
dot = lifted(np.dot, other="b")
vdot = lifted(np.vdot, other=1)
inner = lifted(np.inner, other=1)
outer = ger = lifted(np.outer, vec2="b")
kron = lifted(np.kron, other="b")
cross = lifted(np.cross, other="b")
trace = lifted(np.trace)
tensordot = lifted(np.tensordot, axis="axes")
det = at_top_level(lifted(np.linalg.det))
slogdet = at_top_level(lifted(np.linalg.slogdet))
matrix_power = at_top_level(lifted(np.linalg.matrix_power))
