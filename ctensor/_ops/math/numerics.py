"""Differences, histograms, interpolation and NumPy's other everyday numerics."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from ctensor._base.dispatch import call
from ctensor._ops.calling.dialect import any_dialect
from ctensor._ops.calling.lifting import lifted, lifted_any, named_after

if TYPE_CHECKING:
    from ctensor._tensor import Tensor


def _diff(a: Any, n: int = 1, axis: int = -1, *ends: Any, **named_ends: Any) -> Tensor:
    # NumPy makes n passes, even when nothing is left to subtract.
    joined = (a, *ends, *named_ends.values())
    longest = sum(max(np.shape(part), default=1) for part in joined) if n > 1 else 0
    return call(np.diff, a, min(n, longest + 1), axis, *ends, **named_ends)


diff = any_dialect(named_after(np.diff, _diff))
ediff1d = lifted(np.ediff1d)
gradient = lifted_any(np.gradient)
trapezoid = lifted(np.trapezoid)
unwrap = lifted(np.unwrap)
interp = lifted(np.interp)
convolve = lifted(np.convolve)
correlate = lifted(np.correlate)
cov = lifted(np.cov)
corrcoef = lifted(np.corrcoef)
histogram = lifted_any(np.histogram)
histogram2d = lifted_any(np.histogram2d)
histogramdd = lifted_any(np.histogramdd)
histogram_bin_edges = lifted(np.histogram_bin_edges)
polyfit = lifted_any(np.polyfit)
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
