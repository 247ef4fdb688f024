"""Which NumPy function runs as what on a GPU. The rest raise: none falls back to the host."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from ctensor._api.gpu import arranging, elementwise, reductions
from ctensor._array.devices import unsupported
from ctensor._array.tensor import TensorBase
from ctensor._array.views import same_view

BY_NAME: dict[str, Callable[..., Any]] = {
    "all": partial(reductions.truth, True),
    "allclose": arranging.allclose,
    "any": partial(reductions.truth, False),
    "argmax": partial(reductions.position_of, "argmax"),
    "argmin": partial(reductions.position_of, "argmin"),
    "array_equal": arranging.array_equal,
    "clip": elementwise.clip,
    "concatenate": arranging.concatenate,
    "count_nonzero": reductions.count_nonzero,
    "cumsum": reductions.cumsum,
    "cumulative_sum": reductions.cumulative_sum,
    "diff": arranging.diff,
    "divmod": elementwise.divide_with_remainder,
    "flatnonzero": arranging.flatnonzero,
    "isclose": elementwise.isclose,
    "max": partial(reductions.extreme, "max"),
    "mean": reductions.mean,
    "min": partial(reductions.extreme, "min"),
    "nonzero": arranging.nonzero,
    "prod": reductions.product,
    "repeat": arranging.repeat,
    "round": elementwise.round_to,
    "searchsorted": arranging.searchsorted,
    "stack": arranging.stack,
    "std": partial(reductions.spread, True),
    "sum": reductions.total,
    "trace": arranging.trace,
    "var": partial(reductions.spread, False),
    "where": arranging.where,
}
SYNONYMS = {"amax": "max", "amin": "min", "around": "round"}
# NumPy 2.0 lacks cumulative_sum.
FUNCTIONS = {
    getattr(np, name): BY_NAME[SYNONYMS.get(name, name)]
    for name in [*BY_NAME, *SYNONYMS]
    if hasattr(np, name)
}


def private(value: Any, originals: dict[int, tuple[Any, Any]]) -> Any:
    """`value` with views that no other thread can rebind between a check and a kernel."""
    if type(value) in (list, tuple):
        return type(value)(
            private(item, originals) if isinstance(item, TensorBase) else item for item in value
        )
    if not isinstance(value, TensorBase):
        return value
    view = same_view(value)
    originals[id(view)] = view, value
    return view


def run(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """`function(*args, **kwargs)`, where some argument is on a GPU."""
    if isinstance(function, np.ufunc) and elementwise.runs(function):
        implementation: Any = partial(elementwise.apply_ufunc, function)
    else:
        implementation = FUNCTIONS.get(function)
    if implementation is None:
        owner = getattr(function, "__self__", None)
        prefix = f"{owner.__name__}." if isinstance(owner, np.ufunc) else ""
        raise unsupported(prefix + getattr(function, "__name__", repr(function)))
    originals: dict[int, tuple[Any, Any]] = {}
    result = implementation(
        *[private(value, originals) for value in args],
        **{name: private(value, originals) for name, value in kwargs.items()},
    )
    return originals[id(result)][1] if id(result) in originals else result  # `out`, as given
