"""Differences, histograms, interpolation and NumPy's other everyday numerics."""

import numpy as np

from ctensor._ops.math.lifting import lifted, lifted_any

__all__ = [
    "convolve", "corrcoef", "correlate", "cov", "diff", "ediff1d", "gradient", "histogram",
    "histogram2d", "histogram_bin_edges", "histogramdd", "interp", "packbits", "polyfit", "polyval",
    "trapezoid", "unpackbits", "unwrap",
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
packbits = lifted(np.packbits)
unpackbits = lifted(np.unpackbits)
