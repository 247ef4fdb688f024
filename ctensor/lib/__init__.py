"""The part of `numpy.lib` that NumPy code and xarray look for."""

from ctensor.lib import stride_tricks

__all__ = ["stride_tricks"]
