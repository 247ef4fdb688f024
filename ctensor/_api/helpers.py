"""NumPy's helpers for index arithmetic, loops over elements and plain data files. CPU only."""

# mypy: disable-error-code="empty-body"

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Sequence
from os import PathLike
from typing import IO, TYPE_CHECKING, Any, Literal, TypeAlias, overload

import numpy as np

from ctensor._api.conversion import model_of
from ctensor._api.wrapping import wraps_numpy
from ctensor._array.calling.arguments import to_be_saved, write_into
from ctensor._array.calling.dialect import dialects
from ctensor._array.calling.types import (
    ArrayLike,
    Axes,
    Axis,
    Casting,
    DTypeLike,
    Order,
    ShapeLike,
    Target,
)
from ctensor._array.convert import cast_for_assignment, same_labels, same_units
from ctensor._array.dispatch import call
from ctensor._array.tensor import TensorBase, is_scalar
from ctensor._indexed.spellings.masks import truth_of

if TYPE_CHECKING:
    from ctensor._tensor import Tensor

__all__ = [
    "apply_along_axis", "apply_over_axes", "array2string", "extract", "fromfile", "genfromtxt",
    "isfortran", "isscalar", "ix_", "loadtxt", "ndenumerate", "nditer", "packbits", "place",
    "putmask", "ravel_multi_index", "savetxt", "savez", "savez_compressed", "unpackbits",
    "unravel_index", "vectorize",
]  # fmt: skip

_File: TypeAlias = str | PathLike[str] | IO[Any] | Iterable[str]


@wraps_numpy(np.unravel_index)
def unravel_index(
    indices: ArrayLike, shape: ShapeLike, order: Order = "C"
) -> tuple[Tensor, ...]: ...
@wraps_numpy(np.ravel_multi_index, dims=1)
def ravel_multi_index(
    multi_index: ArrayLike,
    dims: ShapeLike,
    mode: Literal["raise", "wrap", "clip"] | Sequence[str] = "raise",
    order: Order = "C",
) -> Tensor: ...
@wraps_numpy(np.ix_)
def ix_(*args: ArrayLike) -> tuple[Tensor, ...]: ...
@wraps_numpy(np.extract)
def extract(condition: ArrayLike, arr: ArrayLike) -> Tensor: ...
@wraps_numpy(np.packbits)
def packbits(
    a: ArrayLike, /, axis: Axis | None = None, bitorder: Literal["big", "little"] = "big"
) -> Tensor: ...
@wraps_numpy(np.unpackbits)
def unpackbits(
    a: ArrayLike,
    /,
    axis: Axis | None = None,
    count: int | None = None,
    bitorder: Literal["big", "little"] = "big",
) -> Tensor: ...
@wraps_numpy(np.apply_along_axis)
def apply_along_axis(
    func1d: Callable[..., ArrayLike], axis: Axis, arr: ArrayLike, *args: object, **kwargs: object
) -> Tensor: ...
@wraps_numpy(np.apply_over_axes)
def apply_over_axes(func: Callable[..., ArrayLike], a: ArrayLike, axes: Axes) -> Tensor: ...
@wraps_numpy(np.array2string)
def array2string(
    a: ArrayLike,
    max_line_width: int | None = None,
    precision: int | None = None,
    suppress_small: bool | None = None,
    separator: str = " ",
    prefix: str = "",
    *,
    formatter: object = None,
    threshold: int | None = None,
    edgeitems: int | None = None,
    sign: str | None = None,
    floatmode: str | None = None,
    suffix: str = "",
    legacy: str | Literal[False] | None = None,
) -> str: ...
@wraps_numpy(np.ndenumerate)
def ndenumerate(arr: ArrayLike) -> np.ndenumerate[np.generic]: ...
@wraps_numpy(np.nditer)
def nditer(
    op: ArrayLike,
    flags: Sequence[str] | None = None,
    op_flags: object = None,
    op_dtypes: object = None,
    order: Order = "K",
    casting: Casting = "safe",
    op_axes: object = None,
    itershape: ShapeLike | None = None,
    buffersize: int = 0,
) -> np.nditer: ...
@wraps_numpy(np.fromfile)
def fromfile(
    file: _File,
    dtype: DTypeLike | None = None,
    count: int = -1,
    sep: str = "",
    offset: int = 0,
    *,
    like: ArrayLike | None = None,
) -> Tensor: ...


# These two give a tuple or a structured ndarray for some data, hence `Tensor | Any`.
@wraps_numpy(np.loadtxt)
def loadtxt(
    fname: _File,
    dtype: DTypeLike | None = ...,
    comments: str | Sequence[str] = "#",
    delimiter: str | None = None,
    converters: object = None,
    skiprows: int = 0,
    usecols: int | Sequence[int] | None = None,
    unpack: bool = False,
    ndmin: int = 0,
    encoding: str | None = None,
    max_rows: int | None = None,
    *,
    quotechar: str | None = None,
    like: ArrayLike | None = None,
) -> Tensor | Any: ...
@wraps_numpy(np.genfromtxt)
def genfromtxt(
    fname: _File,
    dtype: DTypeLike | None = ...,
    comments: str | Sequence[str] = "#",
    delimiter: str | int | Sequence[int] | None = None,
    skip_header: int = 0,
    skip_footer: int = 0,
    converters: object = None,
    missing_values: object = None,
    filling_values: object = None,
    usecols: int | Sequence[int] | None = None,
    names: object = None,
    excludelist: object = None,
    deletechars: str = ...,
    replace_space: str = "_",
    autostrip: bool = False,
    case_sensitive: object = True,
    defaultfmt: str = "f%i",
    unpack: bool | None = None,
    usemask: bool = False,
    loose: bool = True,
    invalid_raise: bool = True,
    max_rows: int | None = None,
    encoding: str | None = None,
    *,
    ndmin: int = 0,
    like: ArrayLike | None = None,
) -> Tensor | Any: ...
@wraps_numpy(np.savetxt)
def savetxt(
    fname: _File,
    X: ArrayLike,
    fmt: str | Sequence[str] = "%.18e",
    delimiter: str = " ",
    newline: str = "\n",
    header: str = "",
    footer: str = "",
    comments: str | Sequence[str] = "# ",
    encoding: str | None = None,
) -> None: ...


def _write_archive(
    write: Callable[..., None], file: _File, args: tuple[ArrayLike, ...], named: dict[str, Any]
) -> None:
    arrays = [to_be_saved(array, f"'arr_{at}'") for at, array in enumerate(args)]
    call(write, file, *arrays, **{name: to_be_saved(x, repr(name)) for name, x in named.items()})


def savez(file: _File, *args: ArrayLike, **named: ArrayLike) -> None:
    """`numpy.savez` for tensors. Unlike `save`, it writes straight into the file."""
    _write_archive(np.savez, file, args, named)


def savez_compressed(file: _File, *args: ArrayLike, **named: ArrayLike) -> None:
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


@overload
def vectorize(
    pyfunc: None = None, *args: object, **options: object
) -> Callable[[Callable[..., object]], Callable[..., Tensor]]: ...
@overload
def vectorize(
    pyfunc: Callable[..., object], *args: object, **options: object
) -> Callable[..., Tensor]: ...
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
