from collections.abc import Callable
from types import EllipsisType
from typing import TYPE_CHECKING, Any, Generic, Literal, TypeAlias, TypeVar, Unpack, overload

import numpy as np

from ctensor._array.calling.dialect import dialects
from ctensor._array.calling.types import (
    ArrayLike,
    Axes,
    Axis,
    DTypeLike,
    Out,
    Scalar,
    Target,
    UfuncOptions,
)

if TYPE_CHECKING:
    from ctensor._tensor import Tensor

_Form = TypeVar("_Form", covariant=True)
_Result = TypeVar("_Result", covariant=True)
_R = TypeVar("_R")
_Out: TypeAlias = Out | tuple[Out, ...] | EllipsisType
_TwoOperands: TypeAlias = Literal["binary", "scaled", "quotient", "product"]

SPELLINGS: dict[str, str | int]

class Ufunc(Generic[_Form, _Result]):
    __name__: str
    __wrapped__: np.ufunc
    nin: int
    nout: int
    nargs: int
    ntypes: int
    types: list[str]
    identity: bool | float | None
    signature: str | None
    def __init__(
        self, ufunc: np.ufunc, trigger: str = "", extended: Callable[..., Tensor] | None = None
    ) -> None: ...
    @overload
    def __call__(
        self: Ufunc[Literal["unary"], _R],
        input: ArrayLike,
        out: _Out = None,
        **options: Unpack[UfuncOptions],
    ) -> _R: ...
    @overload
    def __call__(
        self: Ufunc[_TwoOperands, _R],
        input: ArrayLike,
        other: ArrayLike,
        out: _Out = None,
        **options: Unpack[UfuncOptions],
    ) -> _R: ...
    @overload
    def __call__(
        self: Ufunc[Literal["binary"], _R],
        input: ArrayLike,
        *,
        exponent: ArrayLike,
        out: _Out = None,
    ) -> _R: ...
    @overload
    def __call__(
        self: Ufunc[Literal["scaled"], _R],
        input: ArrayLike,
        other: ArrayLike,
        *,
        alpha: Scalar,
        out: _Out = None,
    ) -> _R: ...
    @overload
    def __call__(
        self: Ufunc[Literal["quotient"], _R],
        input: ArrayLike,
        other: ArrayLike,
        *,
        rounding_mode: Literal["floor", "trunc"] | None,
        out: _Out = None,
    ) -> _R: ...
    @overload
    def __call__(
        self: Ufunc[Literal["product"], _R],
        input: ArrayLike,
        other: ArrayLike,
        out: _Out = None,
        *,
        axes: list[Axes] = ...,
        axis: Axis = ...,
        dim: Axis = ...,
        keepdims: bool = False,
        **options: Unpack[UfuncOptions],
    ) -> _R: ...
    @dialects
    def reduce(
        self,
        array: ArrayLike,
        axis: Axes | None = 0,
        dtype: DTypeLike | None = None,
        out: _Out = None,
        keepdims: bool = False,
        initial: Scalar | None = ...,
        where: ArrayLike = True,
    ) -> Tensor: ...
    @dialects
    def accumulate(
        self, array: ArrayLike, axis: Axis = 0, dtype: DTypeLike | None = None, out: _Out = None
    ) -> Tensor: ...
    @dialects
    def reduceat(
        self,
        array: ArrayLike,
        indices: ArrayLike,
        axis: Axis = 0,
        dtype: DTypeLike | None = None,
        out: _Out = None,
    ) -> Tensor: ...
    def outer(
        self, a: ArrayLike, b: ArrayLike, /, *, out: _Out = None, **options: Unpack[UfuncOptions]
    ) -> _Result: ...
    def at(self, target: Target, key: object, values: ArrayLike | None = None, /) -> None: ...

def apply_at(ufunc: np.ufunc, target: Any, key: Any, values: Any = None) -> None: ...
