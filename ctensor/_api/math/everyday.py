"""NumPy's helpers for index arithmetic, loops over elements and plain data files. CPU only."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from ctensor._api.creation.sources import model_of
from ctensor._array.calling.arguments import to_be_saved, write_into
from ctensor._array.calling.dialect import dialects
from ctensor._array.calling.lifting import lifted
from ctensor._array.calling.types import ArrayLike, Target
from ctensor._array.convert import cast_for_assignment, same_labels, same_units
from ctensor._array.dispatch import call
from ctensor._array.tensor import TensorBase, is_scalar
from ctensor._indexed.spellings.masks import truth_of

unravel_index = lifted(np.unravel_index)
ravel_multi_index = lifted(np.ravel_multi_index, dims=1)
ix_ = lifted(np.ix_)
extract = lifted(np.extract)
apply_over_axes = lifted(np.apply_over_axes)
array2string = lifted(np.array2string)
ndenumerate = lifted(np.ndenumerate)
nditer = lifted(np.nditer)
fromfile = lifted(np.fromfile)
loadtxt = lifted(np.loadtxt)
genfromtxt = lifted(np.genfromtxt)
savetxt = lifted(np.savetxt)


def _write_archive(
    write: Callable[..., None], file: object, args: tuple[ArrayLike, ...], named: dict[str, Any]
) -> None:
    arrays = [to_be_saved(array, f"'arr_{at}'") for at, array in enumerate(args)]
    call(write, file, *arrays, **{name: to_be_saved(x, repr(name)) for name, x in named.items()})


def savez(file: object, *args: ArrayLike, **named: ArrayLike) -> None:
    """`numpy.savez` for tensors. Unlike `save`, it writes straight into the file."""
    _write_archive(np.savez, file, args, named)


def savez_compressed(file: object, *args: ArrayLike, **named: ArrayLike) -> None:
    """`savez`, with compression."""
    _write_archive(np.savez_compressed, file, args, named)


def _write_where(
    write: Callable[..., None], array: Target, mask: ArrayLike, values: ArrayLike
) -> None:
    same_units(array, values)
    # Inputs that overlap the target act as if copied first, which NumPy does not promise.
    with write_into(array) as target:
        call(write, target, truth_of(mask).copy(), cast_for_assignment(values, target).copy())


@dialects
def putmask(a: Target, /, mask: ArrayLike, values: ArrayLike) -> None:
    """Where `mask` holds, write the element of `values`, repeated, at the same flat position."""
    same_labels(mask, values)
    _write_where(np.putmask, a, mask, values)


def place(arr: Target, mask: ArrayLike, vals: ArrayLike) -> None:
    """Where `mask` holds, write the elements of `vals`, repeated, one after another."""
    _write_where(np.place, arr, mask, vals)


def vectorize(pyfunc: Any = None, *args: Any, **options: Any) -> Any:
    """`numpy.vectorize`, whose result takes and returns tensors."""
    if pyfunc is None:
        return functools.partial(vectorize, **options)
    looped = np.vectorize(pyfunc, *args, **options)
    return functools.update_wrapper(functools.partial(call, looped), pyfunc)


def isscalar(element: object) -> bool:
    """Whether this is a number, or a tensor that stands for one, such as `t[1, 2]` or `t.sum()`."""
    return is_scalar(element) if isinstance(element, TensorBase) else np.isscalar(element)


@dialects
def isfortran(a: ArrayLike) -> bool:
    """Whether the elements lie in column-major order, and not also in row-major order."""
    tensor = model_of(a)
    return tensor.is_contiguous("F") and not tensor.is_contiguous()
