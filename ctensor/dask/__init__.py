"""Group-by reductions over Dask arrays, for data that is larger than memory or than one machine."""

from ctensor import _names
from ctensor.dask._aggregate import aggregate
from ctensor.dask._bins import Bins
from ctensor.dask._deposit import deposit

__all__ = ["Bins", "aggregate", "deposit"]

_names.publish(globals())
