from collections.abc import Callable, Iterable, Sequence
from os import PathLike
from typing import IO, TYPE_CHECKING, Any, Literal, TypeAlias, overload

import numpy as np

from ctensor._array.calling.dialect import dialects
from ctensor._array.calling.types import (
    ArrayLike,
    Axes,
    Casting,
    DTypeLike,
    Order,
    ShapeLike,
    Target,
)

if TYPE_CHECKING:
    from ctensor._tensor import Tensor

_File: TypeAlias = str | PathLike[str] | IO[Any] | Iterable[str]

# `Tensor | Any` marks a result that the data can turn into a tuple or a structured ndarray.

@dialects
def unravel_index(
    indices: ArrayLike, shape: ShapeLike, order: Order = "C"
) -> tuple[Tensor, ...]: ...
@dialects
def ravel_multi_index(
    multi_index: ArrayLike,
    dims: ShapeLike,
    mode: Literal["raise", "wrap", "clip"] | Sequence[str] = "raise",
    order: Order = "C",
) -> Tensor: ...
@dialects
def ix_(*args: ArrayLike) -> tuple[Tensor, ...]: ...
@dialects
def extract(condition: ArrayLike, arr: ArrayLike) -> Tensor: ...
@dialects
def apply_over_axes(func: Callable[..., ArrayLike], a: ArrayLike, axes: Axes) -> Tensor: ...
@dialects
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
@dialects
def ndenumerate(arr: ArrayLike) -> np.ndenumerate[np.generic]: ...
@dialects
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
@dialects
def fromfile(
    file: _File,
    dtype: DTypeLike | None = None,
    count: int = -1,
    sep: str = "",
    offset: int = 0,
    *,
    like: ArrayLike | None = None,
) -> Tensor: ...
@dialects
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
@dialects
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
@dialects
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
def savez(file: _File, *args: ArrayLike, **named: ArrayLike) -> None: ...
def savez_compressed(file: _File, *args: ArrayLike, **named: ArrayLike) -> None: ...
@dialects
def putmask(a: Target, /, mask: ArrayLike, values: ArrayLike) -> None: ...
def place(arr: Target, mask: ArrayLike, vals: ArrayLike) -> None: ...
@overload
def vectorize(
    pyfunc: None = None, *args: object, **options: object
) -> Callable[[Callable[..., object]], Callable[..., Tensor]]: ...
@overload
def vectorize(
    pyfunc: Callable[..., object], *args: object, **options: object
) -> Callable[..., Tensor]: ...
def isscalar(element: object) -> bool: ...
@dialects
def isfortran(a: ArrayLike) -> bool: ...
