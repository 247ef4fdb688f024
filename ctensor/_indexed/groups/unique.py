"""`np.unique` with an index, an inverse or counts, through the kernels of `factorize`."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from ctensor._array.convert import as_tensor, is_plain
from ctensor._array.tensor import TensorBase, host
from ctensor._indexed.aggregate import aggregate
from ctensor._indexed.groups.factorize import number_columns, number_matrix
from ctensor._indexed.indexer import shaped

if TYPE_CHECKING:
    from ctensor._tensor import Tensor

FEWEST_HASHED = 4096  # NumPy sorts fewer elements sooner


def unique_by_codes(
    x: object, index: bool, inverse: bool, counts: bool, axis: object, equal_nan: bool
) -> tuple[Tensor, ...] | None:
    """What `np.unique` returns, or None if it should answer itself."""
    if not (index or inverse or counts) or not isinstance(x, TensorBase | np.ndarray):
        return None
    if not is_plain(x) or x.dtype.kind not in "biuf" or x.dtype.itemsize > 8:
        return None
    tensor = as_tensor(x)
    if tensor.is_cuda or tensor.numel() < FEWEST_HASHED:
        return None
    if axis is None:
        codes, (keys,) = number_columns([host(shaped(tensor, -1))], True, False, wide=inverse)
    elif type(axis) is int and axis == 0 and tensor.ndim == 2 and tensor.dtype.kind != "f":
        codes, keys = number_matrix(host(tensor), bool(inverse))
    else:
        return None
    if not equal_nan and keys.dtype.kind == "f" and np.isnan(keys[-1]):
        return None
    results = [as_tensor(keys)]
    if index:
        results.append(aggregate(codes, 0, "argmin", size=len(keys)))
    if inverse:
        results.append(as_tensor(codes.reshape(tensor.shape) if axis is None else codes))
    if counts:
        results.append(aggregate(codes, op="count", size=len(keys)))
    return tuple(results)
