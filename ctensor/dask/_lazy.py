"""Dask's arrays, imported on first use."""

from __future__ import annotations

from typing import Any

import numpy as np


def dask_array() -> Any:
    try:
        import dask.array
    except ImportError as error:
        raise ImportError('ctensor.dask needs Dask: pip install "dask[array]"') from error
    return dask.array


def as_dask(data: Any) -> Any:
    da = dask_array()
    if hasattr(data, "__dask_graph__"):
        return da.asarray(data)
    return da.from_array(np.asanyarray(data), chunks=-1)
