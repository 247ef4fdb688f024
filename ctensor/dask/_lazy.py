"""Dask's arrays, imported on first use."""

from __future__ import annotations

from typing import Any

import numpy as np

from ctensor._array.convert import unmask
from ctensor._array.foreign import is_lazy


def dask_array() -> Any:
    try:
        import dask.array
    except ImportError as error:
        raise ImportError('ctensor.dask needs Dask: pip install "dask[array]"') from error
    return dask.array


def as_dask(data: Any) -> Any:
    da = dask_array()
    if is_lazy(data):
        return da.asarray(data)
    values, visible = unmask(data)
    array = np.asarray(values) if visible is None else np.ma.array(values, mask=~visible)
    return da.from_array(array, chunks=-1)
