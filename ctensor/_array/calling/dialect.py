"""PyTorch's and MindSpore's spellings of arguments, translated in one place.

Write a function or method with its true signature, and decorate it:

    @dialects
    def tril(m: ArrayLike, k: int = 0) -> Tensor: ...

`input=` and `a=` now reach the first parameter, `dim=` and `dims=` reach `axis` (or `axes`), and
`keepdim=` and `keep_dims=` reach `keepdims`. A keyword that the function has is never renamed, so
one that needs to tell `dims=` from `axis=` declares both. Other spellings are data, and may name
positional-only parameters:

    @dialects(other="b", shifts="shift")

Older NumPy gives its compiled functions no signature, so theirs are given by position: `other=1`.

To show such a spelling to `help()` and to type checkers, also declare it keyword-only, with the
default None. It is still renamed, so the body never reads it.

Where `dim=` changes the meaning, `@dialects(with_dim=function)` sends such calls to `function`,
with the same translated keywords.

Type checkers see the true signature, also as a method (`tril = matrices.tril` in a class). They let
any call pass that has one of the keywords in `Translated`. If the function has overloads, decorate
only the implementation, and spell out the foreign forms among the overloads.
"""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Concatenate, ParamSpec, Protocol, Self, TypeVar, overload

import numpy as np

if TYPE_CHECKING:
    from ctensor._array.calling.types import ArrayLike, Axes

P = ParamSpec("P")
Rest = ParamSpec("Rest")
R = TypeVar("R")
R_co = TypeVar("R_co", covariant=True)

# What NumPy and PyTorch call a function's first argument.
OPERAND_NAMES = ("input", "a", "array", "arrays", "m", "tensor", "tensors", "val")
# Each foreign keyword stands for the first of these that the function has.
SYNONYMS = {
    "dim": ("axis", "axes"),
    "dims": ("axis", "axes"),
    "keepdim": ("keepdims",),
    "keep_dims": ("keepdims", "keepdim"),
}


class Translated(Protocol[P, R_co]):
    """A function that takes its own parameters, or the other dialects' names for them."""

    __name__: str
    __qualname__: str

    @overload
    def __call__(self, *args: P.args, **keywords: P.kwargs) -> R_co: ...
    @overload
    def __call__(self, *, input: ArrayLike, **keywords: object) -> R_co: ...
    @overload
    def __call__(self, *, tensors: Sequence[ArrayLike], **keywords: object) -> R_co: ...
    @overload
    def __call__(self, *args: object, other: ArrayLike, **keywords: object) -> R_co: ...
    @overload
    def __call__(self, *args: object, dim: Axes | None, **keywords: object) -> R_co: ...
    @overload
    def __call__(self, *args: object, dims: Axes | None, **keywords: object) -> R_co: ...
    @overload
    def __call__(self, *args: object, keepdim: bool, **keywords: object) -> R_co: ...
    @overload
    def __call__(self, *args: object, keep_dims: bool, **keywords: object) -> R_co: ...

    @overload
    def __get__(self, instance: None, owner: type, /) -> Self: ...
    @overload
    def __get__(
        self: Translated[Concatenate[Any, Rest], R], instance: object, owner: type | None = None, /
    ) -> Translated[Rest, R]: ...


class Decorator(Protocol):
    """`dialects`, once it has its options."""

    def __call__(self, function: Callable[P, R], /) -> Translated[P, R]: ...


@overload
def dialects(function: Callable[P, R], /) -> Translated[P, R]: ...
@overload
def dialects(
    *, with_dim: Callable[..., object] | None = None, **renames: str | int
) -> Decorator: ...
def dialects(
    function: Callable[..., object] | None = None,
    /,
    *,
    with_dim: Callable[..., object] | None = None,
    **renames: str | int,
) -> object:
    """Let a function take the other dialects' keywords. See the top of this module."""
    if function is None:
        return functools.partial(dialects, with_dim=with_dim, **renames)
    table: dict[str, str | int] | None = None  # reading every signature would slow the import
    inner = inspect.unwrap(function)
    declared = renames.keys() & (getattr(inner, "__kwdefaults__", None) or {})

    @functools.wraps(function)
    def translating(*args: object, **keywords: object) -> object:
        nonlocal table
        if not keywords:
            return function(*args)
        if table is None:
            table = _spellings(function, renames)
        if table.keys().isdisjoint(keywords):
            return function(*args, **keywords)
        for foreign in declared & keywords.keys():  # None counts as absent under either name
            own, value = str(renames[foreign]), keywords.pop(foreign)
            if value is None:
                continue
            at = inner.__code__.co_varnames.index(own)
            if at < len(args) and args[at] is None:
                args = (*args[:at], value, *args[at + 1 :])
            else:
                keywords[own if keywords.get(own) is None else foreign] = value
        chosen = with_dim if with_dim is not None and "dim" in keywords else function
        return chosen(*translate(table, args, keywords), **keywords)

    return translating


def translate(
    table: Mapping[str, str | int], args: tuple[object, ...], keywords: dict[str, Any]
) -> tuple[object, ...]:
    """Rename `keywords` in place, and return `args` with those that `table` gives a position."""
    for foreign, own in table.items():
        if foreign not in keywords:
            continue
        if isinstance(own, int):
            if own == len(args):  # otherwise the function itself refuses the keyword
                args = (*args, keywords.pop(foreign))
        elif own in keywords:
            raise TypeError(f"got both {foreign}= and {own}=, which mean the same")
        else:
            keywords[own] = keywords.pop(foreign)
    return args


def _spellings(
    function: Callable[..., object], renames: dict[str, str | int]
) -> dict[str, str | int]:
    """The name or position that each foreign keyword has in `function`, positions in order."""
    try:
        parameters = list(inspect.signature(function).parameters.values())
    except ValueError:  # compiled functions of older NumPy have no signature
        parameters = []
    named = {p.name for p in parameters if p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY)}
    places: dict[str | int, int] = {
        p.name: at for at, p in enumerate(parameters) if p.kind is p.POSITIONAL_ONLY
    }
    table: dict[str, str | int] = dict.fromkeys(OPERAND_NAMES, 0)
    for foreign, names in SYNONYMS.items():
        table[foreign] = next((name for name in names if name in named), names[0])
    table |= {foreign: places.get(own, own) for foreign, own in renames.items()}
    ordered = sorted(table.items(), key=lambda entry: entry[1] if type(entry[1]) is int else -1)
    return {foreign: own for foreign, own in ordered if foreign not in named - renames.keys()}


def flag_at(position: int, flag: str, pytorchs: str) -> Callable[[Callable[P, R]], Callable[P, R]]:
    """Refuse all but a boolean at the position of NumPy's `flag`, where PyTorch has another."""

    def decorate(function: Callable[P, R]) -> Callable[P, R]:
        @functools.wraps(function)
        def checking(*args: P.args, **keywords: P.kwargs) -> R:
            if len(args) > position and not isinstance(args[position], bool | np.bool_):
                raise TypeError(
                    f"argument {position + 1} of {function.__name__}() is the flag `{flag}`, as in "
                    f"NumPy, and must be True or False; for PyTorch's meaning, write {pytorchs}="
                )
            return function(*args, **keywords)

        return checking

    return decorate


def sizes(arguments: tuple[Any, ...]) -> Any:
    """A shape or a list of axes, given either as one argument or as separate ones."""
    return arguments[0] if len(arguments) == 1 else arguments
