"""Ufuncs as Tensor methods, and the parameters that each form of them has."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Literal, Protocol, TypeVar, Unpack, overload

from ctensor._array.calling.deriving import too_many, without_out
from ctensor._array.calling.types import ArrayLike, Out, Scalar, UfuncOptions

if TYPE_CHECKING:
    from ctensor._tensor import Tensor

Form = TypeVar("Form", covariant=True)


class Method(Protocol[Form]):
    @overload
    def __get__(self, instance: None, owner: type, /) -> Callable[..., Tensor]: ...
    @overload
    def __get__(self, instance: object, owner: type | None = None, /) -> Form: ...


class Unary(Protocol):
    def __call__(self, *, out: Out = None, **options: Unpack[UfuncOptions]) -> Tensor: ...


class Binary(Protocol):
    def __call__(
        self, other: ArrayLike, *, out: Out = None, **options: Unpack[UfuncOptions]
    ) -> Tensor: ...


class Power(Protocol):
    def __call__(
        self, exponent: ArrayLike, *, out: Out = None, **options: Unpack[UfuncOptions]
    ) -> Tensor: ...


class Scaled(Protocol):
    def __call__(
        self,
        other: ArrayLike,
        *,
        out: Out = None,
        alpha: Scalar = 1,
        **options: Unpack[UfuncOptions],
    ) -> Tensor: ...


class Quotient(Protocol):
    def __call__(
        self,
        other: ArrayLike,
        *,
        out: Out = None,
        rounding_mode: Literal["floor", "trunc"] | None = None,
        **options: Unpack[UfuncOptions],
    ) -> Tensor: ...


FORMS: dict[str, type] = {
    "add": Scaled, "subtract": Scaled, "divide": Quotient, "power": Power, "float_power": Power,
}  # fmt: skip


@functools.cache
def _signature(form: type, in_place: bool) -> inspect.Signature:
    return (without_out if in_place else inspect.signature)(vars(form)["__call__"])


def method_of(ufunc: Any, *, in_place: bool = False) -> Any:
    """`ufunc` with the tensor as its first operand, and with `in_place` as its `out` too.

    ndarray lacks these methods, so they are PyTorch's, and take no `out` by position.
    """
    others = ufunc.__wrapped__.nin - 1

    def plain(self: Tensor, /, *args: Any, **keywords: Any) -> Tensor:
        if len(args) > others:
            raise too_many(method.__name__, others, advice)
        return ufunc(self, *args, **keywords)

    def overwriting(self: Tensor, /, *args: Any, **keywords: Any) -> Tensor:
        if len(args) > others:
            raise too_many(method.__name__, others, advice)
        return ufunc(self, *args, out=self, **keywords)

    method, name = overwriting if in_place else plain, ufunc.__name__
    form = FORMS.get(name, Binary if others else Unary)
    advice = "; to scale the operand, write alpha=" if form is Scaled else ""
    vars(method)["__signature__"] = _signature(form, in_place)
    effect = "in place; returns this tensor" if in_place else "of this tensor"
    method.__doc__ = f"`ctensor.{name}` {effect}."
    return method
