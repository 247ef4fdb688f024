"""The class of ctensor's ufuncs, and the Tensor methods that are made from them."""

# mypy: disable-error-code="empty-body"

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from types import EllipsisType
from typing import (
    TYPE_CHECKING,
    Any,
    Generic,
    Literal,
    ParamSpec,
    Protocol,
    TypeAlias,
    TypeVar,
    Unpack,
    cast,
    overload,
)

import numpy as np

from ctensor._api.methods import too_many, without_out
from ctensor._api.wrapping import implemented_by
from ctensor._array.calling.dialect import Translated, dialects, translate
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
from ctensor._array.dispatch import UfuncBase, run
from ctensor._array.foreign import hidden_in
from ctensor._array.tensor import TensorBase, require_writable
from ctensor._indexed.spellings.advanced import SCATTER_UFUNCS, ufunc_at
from ctensor._indexed.spellings.operands import destination

if TYPE_CHECKING:
    from ctensor._tensor import Tensor

# PyTorch lets a caller name the operands. The axes are those of `vecdot`.
SPELLINGS: dict[str, str | int] = {
    "input": 0, "other": 1, "exponent": 1, "values": 1,
    "dim": "axis", "dims": "axis", "keepdim": "keepdims", "keep_dims": "keepdims",
}  # fmt: skip


_Out: TypeAlias = Out | tuple[Out, ...] | EllipsisType
Form = TypeVar("Form", covariant=True)
P = ParamSpec("P")


# The forms of a ufunc. Each states the parameters that it has as a method.
class Unary:
    def __call__(self, *, out: Out = None, **options: Unpack[UfuncOptions]) -> Tensor: ...


class Binary:
    def __call__(
        self, other: ArrayLike, *, out: Out = None, **options: Unpack[UfuncOptions]
    ) -> Tensor: ...


class Power:
    def __call__(
        self, exponent: ArrayLike, *, out: Out = None, **options: Unpack[UfuncOptions]
    ) -> Tensor: ...


class Scaled:
    def __call__(
        self,
        other: ArrayLike,
        *,
        out: Out = None,
        alpha: Scalar = 1,
        **options: Unpack[UfuncOptions],
    ) -> Tensor: ...


class Quotient:
    def __call__(
        self,
        other: ArrayLike,
        *,
        out: Out = None,
        rounding_mode: Literal["floor", "trunc"] | None = None,
        **options: Unpack[UfuncOptions],
    ) -> Tensor: ...


class Product(Binary):
    """As a function, it also takes the axes that it contracts."""


class TwoResults:
    """It returns a pair, and is no method."""


EXTRA_KEYWORDS: dict[type, str] = {Scaled: "alpha", Quotient: "rounding_mode"}


def _forwarded(declaration: Callable[P, Tensor]) -> Translated[P, Tensor]:
    """Replace a declaration with a method that calls the NumPy ufunc's method of that name."""

    def method(self: Ufunc[Any], *args: Any, **keywords: Any) -> Tensor:
        return run(getattr(self.__wrapped__, declaration.__name__), args, keywords)

    method.__name__, method.__doc__ = declaration.__name__, declaration.__doc__
    return implemented_by(dialects(method))(declaration)


class Ufunc(UfuncBase, Generic[Form]):
    """A NumPy ufunc that accepts any array-like and returns tensors.

    `form` states its parameters, and `extended` takes the calls that have PyTorch's own keyword.
    """

    nin: int
    nout: int
    nargs: int
    ntypes: int
    types: list[str]
    identity: bool | float | None
    signature: str | None

    def __init__(
        self, ufunc: np.ufunc, form: type[Form], extended: Callable[..., Tensor] | None = None
    ) -> None:
        super().__init__(ufunc)
        self.__wrapped__ = ufunc
        self.__name__ = self.__qualname__ = ufunc.__name__
        self.__module__ = "ctensor"
        operands = "x" if ufunc.nin == 1 else "x1, x2"
        self.__doc__ = (
            f"{ufunc.__name__}({operands}, /, out=None, **options)\n\n"
            f"`numpy.{ufunc.__name__}` for tensors, with the same arguments."
        )
        if extended is not None:
            self.__doc__ += f" {extended.__doc__}"
        self._form, self._extended = form, extended

    if TYPE_CHECKING:  # the compiled base takes the call

        @overload
        def __call__(
            self: Ufunc[Unary],
            input: ArrayLike,
            out: _Out = None,
            **options: Unpack[UfuncOptions],
        ) -> Tensor: ...
        @overload
        def __call__(
            self: Ufunc[Binary | Power | Scaled | Quotient | Product],
            input: ArrayLike,
            other: ArrayLike,
            out: _Out = None,
            **options: Unpack[UfuncOptions],
        ) -> Tensor: ...
        @overload
        def __call__(
            self: Ufunc[Power],
            input: ArrayLike,
            *,
            exponent: ArrayLike,
            out: _Out = None,
        ) -> Tensor: ...
        @overload
        def __call__(
            self: Ufunc[Scaled],
            input: ArrayLike,
            other: ArrayLike,
            *,
            alpha: Scalar,
            out: _Out = None,
        ) -> Tensor: ...
        @overload
        def __call__(
            self: Ufunc[Quotient],
            input: ArrayLike,
            other: ArrayLike,
            *,
            rounding_mode: Literal["floor", "trunc"] | None,
            out: _Out = None,
        ) -> Tensor: ...
        @overload
        def __call__(
            self: Ufunc[Product],
            input: ArrayLike,
            other: ArrayLike,
            out: _Out = None,
            *,
            axes: list[Axes] = ...,
            axis: Axis = ...,
            dim: Axis = ...,
            keepdims: bool = False,
            **options: Unpack[UfuncOptions],
        ) -> Tensor: ...
        @overload
        def __call__(
            self: Ufunc[TwoResults], *args: object, **options: object
        ) -> tuple[Tensor, Tensor]: ...
        def __call__(self, *args: Any, **keywords: Any) -> Any: ...

    def _call(self, args: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
        ufunc = self.__wrapped__
        if keywords:
            args = translate(SPELLINGS, args, keywords)
            if self._extended is not None and EXTRA_KEYWORDS[self._form] in keywords:
                return self._extended(*args, **keywords)
        if len(args) > ufunc.nin and "out" not in keywords:
            outs = args[ufunc.nin :]
            args, keywords["out"] = args[: ufunc.nin], outs + (None,) * (ufunc.nout - len(outs))
        return run(ufunc, args, keywords)

    @_forwarded
    def reduce(
        self,
        array: ArrayLike,
        axis: Axes | None = 0,
        dtype: DTypeLike | None = None,
        out: _Out = None,
        keepdims: bool = False,
        initial: Scalar | None = ...,
        where: ArrayLike = True,
    ) -> Tensor:
        """Combine the elements along an axis, as `numpy.ufunc.reduce`."""

    @_forwarded
    def accumulate(
        self, array: ArrayLike, axis: Axis = 0, dtype: DTypeLike | None = None, out: _Out = None
    ) -> Tensor:
        """Every partial result of `reduce`, as `numpy.ufunc.accumulate`."""

    @_forwarded
    def reduceat(
        self,
        array: ArrayLike,
        indices: ArrayLike,
        axis: Axis = 0,
        dtype: DTypeLike | None = None,
        out: _Out = None,
    ) -> Tensor:
        """Reduce the slices between consecutive indices, as `numpy.ufunc.reduceat`."""

    def outer(self, a: ArrayLike, b: ArrayLike, /, **keywords: Any) -> Tensor | Any:
        """Combine every element of `a` with every element of `b`."""
        return run(self.__wrapped__.outer, (a, b), keywords)

    def at(self, target: Target, key: object, values: ArrayLike | None = None, /) -> None:
        """Update `target[key]` in place, once for each time that an index occurs."""
        apply_at(self.__wrapped__, target, key, values)

    if not TYPE_CHECKING:

        def __getattr__(self, name):
            if name.startswith("_"):
                raise AttributeError(name)
            return getattr(self.__wrapped__, name)  # nin, nout, identity, types and so on

    def __reduce__(self) -> str:
        return self.__name__

    def __repr__(self) -> str:
        return f"<ctensor ufunc {self.__name__!r}>"


def apply_at(ufunc: np.ufunc, target: Any, key: Any, values: Any = None) -> None:
    """`ufunc.at`, on the scatter kernels where they have the operation."""
    if ufunc in SCATTER_UFUNCS and values is not None:
        ufunc_at(ufunc, target, key, values)
        return
    # NumPy's own `at` writes even into read-only memory.
    if isinstance(target, TensorBase):
        require_writable(target)
    else:
        target = destination(target)
        target = target if hidden_in(target) is None else np.asarray(target)  # masked cells stay so
    run(ufunc.at, (target, key) if values is None else (target, key, values), {})


class Method(Protocol[Form]):
    @overload
    def __get__(self, instance: None, owner: type, /) -> Callable[..., Tensor]: ...
    @overload
    def __get__(self, instance: object, owner: type | None = None, /) -> Form: ...


@functools.cache
def _signature(declaration: Callable[..., Any], in_place: bool) -> inspect.Signature:
    return (without_out if in_place else inspect.signature)(declaration)


def method_of(
    ufunc: Ufunc[Form], instead: Callable[..., Tensor] | None = None, *, in_place: bool = False
) -> Method[Form]:
    """`ufunc` with the tensor as its first operand, and with `in_place` as its `out` too.

    ndarray lacks these methods, so they are PyTorch's, and take no `out` by position. Where
    PyTorch also takes other dtypes, the method calls `instead`, and has its docstring.
    """
    others = ufunc.nin - 1
    function: Callable[..., Tensor] = instead or cast(Any, ufunc)
    advice = "; to scale the operand, write alpha=" if ufunc._form is Scaled else ""

    def method(self: Tensor, /, *args: Any, **keywords: Any) -> Tensor:
        if len(args) > others:
            raise too_many(method.__name__, others, advice)
        if in_place:
            return function(self, *args, out=self, **keywords)
        return function(self, *args, **keywords)

    vars(method)["__signature__"] = _signature(ufunc._form.__call__, in_place)
    effect = "in place; returns this tensor" if in_place else "of this tensor"
    method.__doc__ = f"`ctensor.{ufunc.__name__}` {effect}."
    if instead is not None:
        ending = " It works in place, and returns this tensor." if in_place else ""
        method.__doc__ = f"{instead.__doc__}{ending}"
    return cast(Method[Form], method)


def method_pair(
    ufunc: Ufunc[Form], instead: Callable[..., Tensor] | None = None
) -> tuple[Method[Form], Method[Form]]:
    """A method such as `add`, and its in-place twin `add_`."""
    return method_of(ufunc, instead), method_of(ufunc, instead, in_place=True)
