"""Which axes of its operands each of NumPy's functions matches, so that labels can be checked.

A function that is not listed is taken to broadcast all of them. The rules have NumPy's parameters.
"""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Callable
from typing import Any

import numpy as np

from ctensor._array.alignment import (
    BARE,
    Labels,
    at_axis,
    followed_by,
    joined,
    require_from_axis,
    without_axis,
)
from ctensor._array.convert import same_labels, same_labels_except

# These match no elements of two operands, or are reached only after our own check.
UNMATCHED = frozenset("""
    append apply_along_axis concatenate convolve correlate delete diff digitize ediff1d
    histogram histogram2d histogram_bin_edges histogramdd insert intersect1d isin ix_ kron meshgrid
    outer pad polyval reduceat savez savez_compressed searchsorted setdiff1d setxor1d union1d
""".split())  # fmt: skip  # noqa: SIM905
# To any other function, a list is one array, whose rows are matched.
SEPARATE_ITEMS = (
    "CClass",
    "RClass",
    "block",
    "concatenate",
    "histogram2d",
    "histogramdd",
    "multi_dot",
)


def require_aligned(name: str, args: tuple[Any, ...], keywords: dict[str, Any]) -> None:
    """Raise ValueError if NumPy's function `name` would match elements whose labels differ."""
    if name in RULES:
        RULES[name](*args, **keywords)
    elif name not in UNMATCHED:
        same_labels(*args, *keywords.values())


def require_product(total: object, a: object, b: object) -> None:
    """Raise unless the labels agree in `total + a @ b`."""
    _matmul(a, b)
    rows, columns = same_labels(a)[:-1], same_labels(b)[1:][-1:]
    is_matrix = np.ndim(b) > 1 if rows else False  # type: ignore[arg-type]
    joined(same_labels(total), followed_by(rows, is_matrix), columns)


def _along(data: object, axis: Any, companion: object) -> None:
    """`companion` has the shape of `data`, or has only the axis or axes that are named."""
    whole, own = same_labels(data), same_labels(companion)
    if axis is not None and len(own) < len(whole):
        whole = tuple(each for d in np.atleast_1d(axis) for each in at_axis(whole, d))
    joined(whole, own)


def _rows(labels: Labels) -> Labels:
    return labels[-2:][:1]


def _matmul(a: object = None, b: object = None, *_: object, **__: object) -> None:
    _dot(a, b)
    joined(same_labels(a)[:-2], same_labels(b)[:-2])


def _dot(a: object = None, b: object = None, *_: object, **__: object) -> None:
    joined(same_labels(a)[-1:], _rows(same_labels(b)))


def _multi_dot(arrays: Any = (), **_: object) -> None:
    for pair in itertools.pairwise(arrays):
        _dot(*pair)


def _inner(a: object = None, b: object = None, *_: object, **__: object) -> None:
    joined(same_labels(a)[-1:], same_labels(b)[-1:])


def _tensordot(a: object = None, b: object = None, axes: Any = 2, **_: object) -> None:
    first, second = axes if np.iterable(axes) else (range(-axes, 0), range(axes))
    for d, e in zip(np.atleast_1d(first), np.atleast_1d(second), strict=False):
        joined(at_axis(same_labels(a), d), at_axis(same_labels(b), e))


def _einsum(first: object = "", *rest: Any, **_: object) -> None:
    if isinstance(first, str):
        terms = first.replace(" ", "").replace("...", ".").partition("->")[0].split(",")
        pairs = list(zip(rest, terms, strict=False))
    else:
        letters = [["." if item is ... else item for item in term] for term in rest[::2]]
        pairs = list(zip((first, *rest[1::2]), letters, strict=False))  # type: ignore[arg-type]
    by_letter: dict[object, list[Labels]] = defaultdict(list)
    for operand, term in pairs:
        labels, start = same_labels(operand), 0
        for letter in term:
            stop = start + (len(labels) - len(term) + 1 if letter == "." else 1)
            by_letter[letter].append(labels[start:stop])
            start = stop
    for each in by_letter.values():
        joined(*each)


def _solve(a: object = None, b: object = None, *_: object, **__: object) -> None:
    joined(_rows(same_labels(a)), _rows(same_labels(b)))


def _tensorsolve(a: object = None, b: object = None, *_: object, **__: object) -> None:
    joined(same_labels(a)[: len(same_labels(b))], same_labels(b))


def _polyfit(x: object = None, y: object = None, *rest: object, w: object = None, **_: Any) -> None:
    joined(*(same_labels(operand)[:1] for operand in (x, y, *rest, w)))


def _cov(m: object = None, y: object = None, *rest: object, **keywords: object) -> None:
    """The observations are matched, and the variables are not."""
    last = rest[0] if rest else keywords.get("rowvar", True)
    operands = m, y, *rest, *keywords.values()
    joined(*(at_axis(same_labels(operand), -1 if last else 0) for operand in operands))


def _interp(x: object = None, xp: object = None, fp: object = None, *_: Any, **__: Any) -> None:
    same_labels(xp, fp)


def _average(a: object = None, axis: Any = None, weights: Any = None, *_: Any, **__: Any) -> None:
    _along(a, axis, weights)


def _quantile(a: object = None, q: Any = None, axis: Any = None, *_: Any, **keywords: Any) -> None:
    _along(a, axis, keywords.get("weights"))


def _trapezoid(y: object = None, x: Any = None, dx: Any = 1, axis: Any = -1, **_: Any) -> None:
    _along(y, axis, x)


def _repeat(a: object = None, repeats: object = None, axis: Any = None, **_: object) -> None:
    _along(a, axis, repeats)


def _gradient(f: object = None, *coordinates: object, axis: Any = None, **_: object) -> None:
    axes = range(len(coordinates)) if axis is None else np.atleast_1d(axis)
    for d, vector in zip(axes, coordinates, strict=False):
        _along(f, d, vector)


def _vecdot(a: object = None, b: object = None, *_: object, axis: int = -1, **__: object) -> None:
    joined(at_axis(same_labels(a), axis), at_axis(same_labels(b), axis))
    same_labels_except(axis, a, b)


def _block(arrays: object = None) -> tuple[Labels, int]:
    """The labels of a block, and the depth of its lists. Each depth joins one more axis."""
    if not isinstance(arrays, list) or not arrays:
        return same_labels(arrays), 0
    parts, depths = zip(*map(_block, arrays), strict=True)
    axis = -max(depths) - 1
    if len(parts) == 1:
        return parts[0], -axis
    padded = [(BARE,) * (-axis - len(labels)) + labels for labels in parts]
    kept = joined(*(without_axis(labels, axis) for labels in padded))
    before = len(kept) + axis + 1
    return (*kept[:before], BARE, *kept[before:]), -axis


def _rows_of(key: object) -> None:
    """`r_`. With a directive, the operands are turned in ways that are not followed here."""
    if isinstance(key, tuple) and not any(isinstance(item, str) for item in key):
        same_labels_except(0, *key)


def _columns_of(key: object) -> None:
    """`c_`, in which a vector is a column."""
    if isinstance(key, tuple) and not any(isinstance(item, str) for item in key):
        joined(*(labels[:-1] or labels for labels in map(same_labels, key)))


def _at(a: object = None, indices: object = None, b: object = None) -> None:
    require_from_axis(0, b, indices)


RULES: dict[str, Callable[..., object]] = {
    "CClass": _columns_of,
    "RClass": _rows_of,
    "at": _at,
    "average": _average,
    "block": _block,
    "corrcoef": _cov,
    "cov": _cov,
    "dot": _dot,
    "einsum": _einsum,
    "gradient": _gradient,
    "inner": _inner,
    "interp": _interp,
    "lstsq": _solve,
    "matmul": _matmul,
    "multi_dot": _multi_dot,
    "polyfit": _polyfit,
    "repeat": _repeat,
    "solve": _solve,
    "tensordot": _tensordot,
    "tensorsolve": _tensorsolve,
    "trapezoid": _trapezoid,
    "vecdot": _vecdot,
    **dict.fromkeys(("nanpercentile", "nanquantile", "percentile", "quantile"), _quantile),
}
