"""Differences, histograms, interpolation and NumPy's other everyday numerics."""

import numpy as np

from ctensor._ops.math.lifting import lifted, lifted_any

__all__ = [
    "apply_along_axis", "bartlett", "blackman", "convolve", "corrcoef", "correlate", "cov", "diff",
    "ediff1d", "gradient", "hamming", "hanning", "histogram", "histogram2d", "histogram_bin_edges",
    "histogramdd", "interp", "kaiser", "packbits", "polyder", "polyfit", "polyint", "polyval",
    "roots", "trapezoid", "unpackbits", "unwrap",
]  # fmt: skip

diff = lifted(np.diff)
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
