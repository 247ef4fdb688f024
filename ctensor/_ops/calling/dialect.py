"""PyTorch's and MindSpore's spellings of arguments, translated to NumPy's in one place."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, TypeVar

Result = TypeVar("Result")

KEYWORDS = {
    "dim": "axis",
    "dims": "axis",
    "keepdim": "keepdims",
    "keep_dims": "keepdims",
}


def numpy_keywords(keywords: dict[str, Any]) -> dict[str, Any]:
    """`keywords` under their NumPy names."""
    translated: dict[str, Any] = {}
    for name, value in keywords.items():
        numpy_name = KEYWORDS.get(name, name)
        if numpy_name != name and (numpy_name in keywords or numpy_name in translated):
            raise TypeError(f"got both {name}= and {numpy_name}=, which mean the same")
        translated[numpy_name] = value
    return translated


def any_dialect(
    function: Callable[..., Result], with_dim: Callable[..., Any] | None = None
) -> Callable[..., Result]:
    """Let a function with NumPy's keywords take the other spellings too.

    Where `dim=` changes the meaning, `with_dim` handles such calls; it also gets NumPy's keywords.
    """

    @functools.wraps(function)
    def translate(*args: Any, **keywords: Any) -> Result:
        if not keywords:
            return function(*args)
        chosen = with_dim if with_dim is not None and "dim" in keywords else function
        if "input" in keywords and not args:
            args = (keywords.pop("input"),)
        return chosen(*args, **numpy_keywords(keywords))

    return translate


def sizes(arguments: tuple[Any, ...]) -> Any:
    """A shape or a list of axes, given either as one argument or as separate ones."""
    return arguments[0] if len(arguments) == 1 else arguments
