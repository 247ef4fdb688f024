"""Makes NumPy add long runs of float16, float32 and complex64 in double precision.

NumPy sums in pairs only along the innermost axis. Along any other, and in a running sum, it adds
one term after another, so that the mean of two million float32 tenths comes out 1.5% too small.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

SHORT_SUM = 128  # terms that single precision adds to within 1e-5
SLAB = 1 << 16  # elements of a running sum that are widened at a time
WIDE = {"e": np.dtype(float), "f": np.dtype(float), "F": np.dtype(complex)}
RUNNING = ("cumsum", "nancumsum", "cumulative_sum")
NAMES = ("sum", "mean", "var", "std", "nansum", "nanmean", "nanvar", "nanstd", *RUNNING)
FUNCTIONS = {getattr(np, name): name for name in NAMES if hasattr(np, name)}
POSITIONAL = ("axis", "dtype", "out")


def run(function: Callable[..., Any], args: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
    """`function(*args, **keywords)` for one of FUNCTIONS, with NumPy's dtype and errors."""
    name = function.__name__
    a: Any = args[0] if args else keywords.get("a")
    named, options = POSITIONAL[: len(args[1:])], keywords.copy()
    if named:
        options.update(zip(named, args[1:], strict=False))
    is_valid = len(options) == len(named) + len(keywords) and not (named and name in RUNNING[2:])
    dtype = narrow_dtype(a, options) if is_valid and isinstance(a, np.ndarray) else None
    if dtype is None or not drifts(a, options, dtype, name in RUNNING):
        return function(*args, **keywords)
    options.pop("a", None)
    out, wide = options.get("out"), WIDE[dtype.char]
    if (
        out is None
        and name in RUNNING
        and type(a) is np.ndarray
        and options.keys() <= {*POSITIONAL}
    ):
        return running_sum(function, a, options.get("axis"), dtype)

    if name.endswith(("var", "std")) and options.get("dtype") is None:
        dtype = np.finfo(dtype).dtype
    options["dtype"], options["out"] = wide, None if out is None else np.empty_like(out, wide)
    if name in ("nanvar", "nanstd") and a.dtype == np.float16:
        a = a.astype(np.float32)  # they square in the operand's dtype
    leading = [options.pop(key) for key in named]
    result = function(a, *leading, *args[1 + len(named) :], **options)
    if out is not None:
        out[...] = result
        return out
    if result is np.ma.masked:
        return result
    return (result if dtype.kind == "c" else result.real).astype(dtype)


def narrow_dtype(a: np.ndarray, options: dict[str, Any]) -> np.dtype | None:
    """The dtype that NumPy would add in, if that is narrow and the call is an ordinary one."""
    asked, out = options.get("dtype"), options.get("out")
    dtype = a.dtype if asked is None else np.dtype(asked)
    if dtype.char not in WIDE or (
        asked is not None and not np.can_cast(a.dtype, dtype, "same_kind")
    ):
        return None
    if out is not None and not (
        isinstance(out, np.ndarray) and out.dtype.kind == dtype.kind and out.flags.writeable
    ):
        return None
    return dtype if dtype.isnative else dtype.newbyteorder("=")


def drifts(a: np.ndarray, options: dict[str, Any], dtype: np.dtype, running: bool) -> bool:
    """Whether NumPy would add too many terms one after another."""
    axis, count = options.get("axis"), 1
    given = range(a.ndim) if axis is None else axis if isinstance(axis, tuple) else (axis,)
    try:
        axes = [normalize_axis_index(d, a.ndim) for d in given]
    except (TypeError, ValueError):
        return False
    for d in axes:
        count *= a.shape[d]
    if count <= SHORT_SUM or not a.size:
        return False
    if running or "where" in options or dtype != a.dtype or dtype.char == "e":
        return True
    innermost = range(a.ndim - len(axes), a.ndim) if a.flags.c_contiguous else range(len(axes))
    return not (a.flags.forc and a.flags.aligned and sorted(axes) == list(innermost))


def running_sum(
    function: Callable[..., Any], a: np.ndarray, axis: int | None, dtype: np.dtype
) -> np.ndarray:
    """A slab at a time, since NumPy would widen the whole operand and the whole result."""
    wide = WIDE[dtype.char]
    if a.size <= SLAB or isinstance(axis, tuple) or function.__name__ == RUNNING[2]:
        return function(a, axis=axis, dtype=wide).astype(dtype)
    if axis is None:
        a, axis = a.reshape(-1), 0
    result = np.empty_like(a, dtype)
    terms, sums = np.moveaxis(a, axis, 0), np.moveaxis(result, axis, 0)
    length, before = max(SLAB * len(terms) // a.size, SHORT_SUM), None
    for first in range(0, len(terms), length):
        slab = function(terms[first : first + length], axis=0, dtype=wide)
        if before is not None:
            slab += before
        sums[first : first + length], before = slab, slab[-1]
    return result
