"""Importing this module adds the accessor `.ct` to xarray's DataArray and Dataset."""

import xarray as _xr

from ctensor.xarray._accessor import Accessor as _Accessor

__all__: list[str] = []

_xr.register_dataarray_accessor("ct")(_Accessor)
_xr.register_dataset_accessor("ct")(_Accessor)
