"""Checks for the few arguments that would make NumPy crash the process.

Each guard takes a call's arguments, with ndarrays for tensors. It raises, or returns positional
arguments that are safe and mean the same.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

Arguments = tuple[Any, ...]
Guard = Callable[[Arguments, dict[str, Any]], Arguments]


def _argument(args: Arguments, kwargs: dict[str, Any], position: int, name: str) -> Any:
    return args[position] if position < len(args) else kwargs.get(name)


def _comparison(args: Arguments, kwargs: dict[str, Any]) -> Arguments:
    """A Python integer beyond the other operand's range compares as an infinity does."""
    if not kwargs or len(args) < 2 or "signature" in kwargs:
        return args
    safe = list(args)
    for number, other in ((0, 1), (1, 0)):
        if type(args[number]) is int and type(args[other]) is not int:
            dtype = np.asarray(args[other]).dtype
            if (
                dtype.kind in "iu"
                and not np.iinfo(dtype).min <= args[number] <= np.iinfo(dtype).max
            ):
                safe[number] = math.inf if args[number] > 0 else -math.inf
    return tuple(safe)


def _scan(out_position: int, args: Arguments, kwargs: dict[str, Any]) -> Arguments:
    out = _argument(args, kwargs, out_position, "out")
    for target in out if isinstance(out, tuple) else (out,):
        if isinstance(target, np.ndarray) and target.ndim == 0:
            raise ValueError("out is 0-d, but the result has at least one dimension")
    return args


def _repeat(args: Arguments, kwargs: dict[str, Any]) -> Arguments:
    """NumPy's count of the result's elements can wrap around."""
    shape = np.shape(_argument(args, kwargs, 0, "a")) or (1,)
    counts, axis = (
        np.asarray(_argument(args, kwargs, 1, "repeats")),
        _argument(args, kwargs, 2, "axis"),
    )
    length = math.prod(shape) if axis is None else shape[normalize_axis_index(axis, len(shape))]
    if counts.dtype.kind in "iuf":
        total = float(counts.sum(dtype=np.float64)) * (length if counts.size == 1 else 1)
        _require_possible_size(total)
    return args


def _tile(args: Arguments, kwargs: dict[str, Any]) -> Arguments:
    """NumPy tiles by repeating."""
    counts = np.asarray(_argument(args, kwargs, 1, "reps"))
    if counts.dtype.kind in "iu":
        size = int(np.size(_argument(args, kwargs, 0, "A")))
        _require_possible_size(size * math.prod(count or 1 for count in counts.ravel().tolist()))
    return args


def _require_possible_size(total: float) -> None:
    if total >= 2**62:
        raise ValueError("the repeats add up to more elements than an array can have")


def _guards() -> dict[object, Guard]:
    comparisons = (np.equal, np.not_equal, np.less, np.less_equal, np.greater, np.greater_equal)
    guards: dict[object, Guard] = dict.fromkeys(comparisons, _comparison)
    guards[np.repeat], guards[np.tile] = _repeat, _tile
    for name in (
        "cumsum",
        "cumprod",
        "nancumsum",
        "nancumprod",
        "cumulative_sum",
        "cumulative_prod",
    ):
        if hasattr(np, name):  # the last two came with NumPy 2.1
            guards[getattr(np, name)] = partial(_scan, 3)
    for ufunc in vars(np).values():
        if isinstance(ufunc, np.ufunc):
            guards[ufunc.accumulate], guards[ufunc.reduceat] = partial(_scan, 3), partial(_scan, 4)
    return guards


GUARDS = _guards()
