"""What the sweep times: each family of calls, and the inputs that it varies, one at a time."""

import enum
import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

import ctensor as ct
from bench.case import resident_zeros

Work = tuple[Callable[[], object], int]  # a call, and how many updates it makes
COUNT = 2 * 10**6  # updates, unless they are what varies; an element of a row counts as one


class Kind(enum.Enum):
    """What may honestly happen to the time per update from one value of an input to the next."""

    SHARED = "a size over which fixed costs are spread: it may fall in proportion"
    TABLE = "a size of the table: it may rise in proportion"
    ALIKE = "the same work in another form: it should stay that of the first value"
    MORE = "more work than the value before: it may rise, but should not fall"


@dataclass(frozen=True)
class Sweep:
    """The values that one input takes, while the others keep their defaults or `fixed`."""

    kind: Kind
    input: str
    values: Sequence[Any]
    fixed: dict[str, Any]
    most: float = math.inf  # for MORE: how many times the work each step is, where that is known


def ladder(low: int, high: int, steps: int = 2) -> list[int]:
    """The integers from `low` to `high`, with `steps` of them to each doubling."""
    powers = range(steps * high.bit_length())
    return sorted({n for k in powers if low <= (n := round(2 ** (k / steps))) <= high})


def counts(most: int = 2**23, **fixed: Any) -> Sweep:
    # Small calls get finer steps, or the fall of their overhead per update could hide a rise.
    return Sweep(Kind.SHARED, "count", ladder(16, 2**16, 4) + ladder(2**16 + 1, most), fixed)


def bins(most: int = 2**23, **fixed: Any) -> Sweep:
    return Sweep(Kind.TABLE, "bins", ladder(2, most), fixed)


def widths(name: str = "width", most: int = 512, **fixed: Any) -> Sweep:
    return Sweep(Kind.SHARED, name, [*range(1, 10), *ladder(10, most)], fixed)


def alike(name: str, *values: Any, **fixed: Any) -> Sweep:
    return Sweep(Kind.ALIKE, name, values, fixed)


def more(name: str, *values: Any, most: float = math.inf, **fixed: Any) -> Sweep:
    return Sweep(Kind.MORE, name, values, fixed, most)


def dtypes(**fixed: Any) -> list[Sweep]:
    return [
        alike("dtype", "float64", "int64", **fixed),
        alike("dtype", "float32", "int32", **fixed),
        more("dtype", "float32", "float64", "complex128", most=2, **fixed),
        more("labels", "int32", "int64", most=2, **fixed),
    ]


def masks(**fixed: Any) -> list[Sweep]:
    return [alike("mask", None, 1.0, **fixed), more("mask", 0.5, 1.0, most=2, **fixed)]


def options(**fixed: Any) -> list[Sweep]:
    return [more("weights", False, True, most=1.5, **fixed), *masks(**fixed)]


@functools.cache
def random_pool(seed: int, size: int) -> np.ndarray:
    return np.random.default_rng(seed).random(size)


def uniform(seed: int, *shape: int) -> np.ndarray:
    """Numbers from 0 to 1, cut from a pool, since drawing them takes longer than most calls."""
    size = int(np.prod(shape))
    return random_pool(seed, 1 << max(size, 2**16).bit_length())[:size].reshape(shape)


def numbers(dtype: str, *shape: int) -> np.ndarray:
    """Values near 1, whose products neither overflow nor become subnormal."""
    values = uniform(1, *shape)
    return (values * 100 if "int" in dtype else values * 1e-4 + (1 - 5e-5)).astype(dtype)


class Updates:
    """The operands that the indexed families share.

    An update is a row of `width` values, or a column of as many `series` along the last axis.
    `hot` is the share of labels that name one bin, and `mask` the share that `where` keeps.
    """

    def __init__(
        self,
        count: int,
        bins: int,
        width: int | None = None,
        series: int | None = None,
        axis: int = 0,
        dtype: str = "float64",
        labels: str = "int64",
        hot: float = 0,
        ascending: bool = False,
        planned: bool = False,
        weights: bool = False,
        mask: float | None = None,
        **keywords: Any,
    ) -> None:
        width, axis = (series, -1) if series else (width, axis)
        length = max(1, count // (width or 1))

        def shape(along: int) -> tuple[int, ...]:
            return (along,) if width is None else (width, along) if axis else (along, width)

        index = (uniform(0, length) * bins).astype(labels)
        if hot:
            index[uniform(2, length) < hot] = bins // 3
        if ascending:
            index.sort()
        self.index = ct.Plan(index, bins) if planned else index
        self.values, self.table_shape = numbers(dtype, *shape(length)), shape(bins)
        self.size = {} if planned else {"size": bins}
        self.keywords = {"axis": axis, **keywords}
        if weights:
            self.keywords["weights"] = uniform(3, length).astype(dtype)
        if mask is not None:
            self.keywords["where"] = uniform(4, length) < mask


def scatter(**inputs: Any) -> Work:
    u = Updates(**inputs)
    table = resident_zeros(u.table_shape, u.values.dtype)
    return partial(ct.scatter_into, table, u.index, u.values, **u.keywords), u.values.size


def grouped(function: Callable[..., Any], **inputs: Any) -> Work:
    u = Updates(**inputs)
    return partial(function, u.index, u.values, **u.size, **u.keywords), u.values.size


def take(**inputs: Any) -> Work:
    u = Updates(**inputs)
    table = numbers(u.values.dtype.name, *u.table_shape)
    return partial(ct.take, table, u.index, **u.keywords), u.values.size


def plan(call: str = "scatter", **inputs: Any) -> Work:
    if call == "scatter":
        return scatter(planned=True, **inputs)
    if call == "aggregate":
        return grouped(ct.aggregate, planned=True, **inputs)
    u = Updates(**inputs)
    build = partial(ct.Plan, u.index, inputs["bins"])
    if call == "build":
        return build, u.values.size
    return partial(build().gather, numbers("float64", *u.table_shape)), u.values.size


def binned(
    count: int,
    bins: int,
    axes: int = 1,
    even: bool = True,
    dtype: str = "float64",
    constant: float | None = 1,
    op: Any = None,
) -> Work:
    """Add `constant` into Bins, or a value for each point if it is None; or aggregate by `op`."""
    side = max(1, round(bins ** (1 / axes)))
    points = [uniform(5 + axis, count).astype(dtype) for axis in range(axes)]
    if even:
        index = ct.Bins(points, side, [(0, 1)] * axes)
    else:
        index = ct.Bins(points, [np.linspace(0, 1, side + 1) ** 1.5] * axes)
    values = numbers("float64", count) if constant is None else constant
    if op:
        return partial(ct.aggregate, index, values, op), count
    return partial(ct.scatter_into, resident_zeros((side,) * axes), index, values), count


def deposit(
    count: int,
    bins: int,
    axes: int = 3,
    width: int | None = None,
    dtype: str = "float32",
    constant: float | None = None,
    call: str = "deposit",
    **keywords: Any,
) -> Work:
    """`bins` is the number of nodes, and `width` that of the channels."""
    side, channels = max(4, round(bins ** (1 / axes))), (width,) if width else ()
    length = max(1, count // (width or 1))
    positions = (uniform(0, length, axes) * (side - 1)).astype(dtype)
    grid, keywords = resident_zeros((side,) * axes + channels, dtype), {"mode": "wrap", **keywords}
    if call == "interpolate":
        return partial(ct.interpolate, grid, positions, **keywords), length * (width or 1)
    values = numbers(dtype, length, *channels) if constant is None else constant
    return partial(ct.deposit, grid, positions, values, **keywords), length * (width or 1)


def product(
    count: int,
    bins: int,
    per_row: int = 10,
    width: int | None = None,
    dtype: str = "float64",
    labels: str = "int32",
    form: str = "a @ x",
) -> Work:
    """`a` has `bins` columns, and `per_row` entries at random in each row."""
    entries, columns = max(1, count // (width or 1)), (width,) if width else ()
    starts = np.append(np.arange(0, entries, per_row), entries).astype(labels)
    indices, height = (uniform(0, entries) * bins).astype(labels), len(starts) - 1
    a = ct.CSRTensor(starts, indices, numbers(dtype, len(indices)), (height, bins))
    x, y = (ct.from_numpy(numbers(dtype, length, *columns)) for length in (bins, height))
    return eval(f"lambda: {form}", {"a": a, "x": x, "y": y}), len(indices) * (width or 1)


@dataclass(frozen=True)
class Family:
    """`make` takes `count`, `bins` and whatever else a sweep names."""

    make: Callable[..., Work]
    sweeps: Sequence[Sweep]
    count: int = COUNT
    bins: int = 1000


SMALL, MEDIUM, LARGE = 100, 10**5, 2 * 10**6  # bins: in the first cache, in the last, and beyond
SERIES = {"bins": 12, "dtype": "float32"}
TUPLES = [
    ("min", ("min", "max"), ("var", "min", "max"), ("mean", "var", "min", "max")),
    ("var", ("var", "min"), ("var", "min", "max"), ("count", "var", "min", "max", "argmax")),
    ("sum", ("sum", "count"), ("sum", "count", "max"), ("sum", "count", "max", "last")),
    ("mean", ("mean", "std"), ("mean", "std", "count")),
]

FAMILIES = {
    "scatter": Family(
        scatter,
        [
            *(counts(bins=size) for size in (SMALL, MEDIUM, LARGE)),
            counts(op="max"),
            counts(width=3, bins=MEDIUM),
            *(bins(), bins(count=10**4), bins(op="max"), bins(2**21, width=3)),
            bins(summation="serial"),
            *(widths(), widths(dtype="float32", bins=10**4), widths(op="max"), widths("series")),
            *(alike("axis", 0, -1, width=width) for width in (2, 16, 256)),
            *(more("hot", share, 0, bins=size) for share in (0.5, 1) for size in (SMALL, LARGE)),
            *(more("ascending", True, False, bins=size) for size in (SMALL, LARGE)),
            *(
                sweep
                for fixed in ({}, {"bins": LARGE}, {"width": 16}, {"count": 1000})
                for sweep in (
                    alike("op", "sum", "prod", "min", "max", "set", **fixed),
                    *dtypes(**fixed),
                    *options(**fixed),
                )
            ),
        ],
    ),
    "aggregate": Family(
        partial(grouped, ct.aggregate),
        [
            *(counts(bins=SMALL), counts(bins=MEDIUM), counts(2**22, op="mean")),
            *(counts(2**22, op=("var", "min")), counts(2**20, op="median", bins=SMALL)),
            *(bins(2**22, op=op) for op in ("sum", "mean", "var", "argmax")),
            *(widths(op=op) for op in ("mean", "var")),
            *(widths("series", op=op, skipna=True, **SERIES) for op in ("mean", "max")),
            *(alike("axis", 0, -1, width=width, op="mean") for width in (2, 16, 256)),
            *(
                sweep
                for fixed in ({}, {"bins": MEDIUM}, {"width": 16}, {"series": 200, **SERIES})
                for sweep in (
                    alike("op", "sum", "prod", "min", "max", "first", "last", **fixed),
                    alike("op", "argmax", "argmin", **fixed),
                    more("op", "count", "sum", "mean", "var", "std", "logsumexp", **fixed),
                    more("op", "max", "argmax", **fixed),
                    *(more("op", *ops, **fixed) for ops in TUPLES),
                    alike("skipna", False, True, op="mean", **fixed),
                    *options(op="mean", **fixed),
                )
            ),
            *(sweep for op in ("sum", "mean") for sweep in dtypes(op=op)),
        ],
    ),
    "take": Family(
        take,
        [
            *(counts(), counts(bins=LARGE), bins(), bins(count=10**4)),
            *(widths(), widths(dtype="float32", bins=10**4), widths("series")),
            *(alike("axis", 0, -1, width=width) for width in (2, 16, 256)),
            more("mode", "raise", "clip", "wrap"),
            *dtypes(),
        ],
    ),
    "accumulate": Family(
        partial(grouped, ct.accumulate),
        [
            *(counts(2**22), counts(2**22, bins=MEDIUM), bins(2**22), bins(count=10**4)),
            *(widths(), widths("series", **SERIES)),
            *(alike("axis", 0, -1, width=width) for width in (2, 16, 256)),
            alike("op", "sum", "prod", "min", "max", "count", "last"),
            alike("reverse", False, True),
            alike("planned", False, True),
            *masks(),
            *dtypes(),
        ],
    ),
    "softmax": Family(
        partial(grouped, ct.group_softmax),
        [
            *(counts(2**21), counts(2**21, bins=MEDIUM), bins(2**22), bins(count=10**4)),
            *(widths(dtype="float32"), widths(dtype="float32", planned=True)),
            widths("series", **SERIES),
            *(alike("axis", 0, -1, width=width) for width in (2, 16, 256)),
            alike("log", False, True),
            more("planned", True, False),
            more("dtype", "float32", "float64"),
        ],
        count=COUNT // 4,
    ),
    "plan": Family(
        plan,
        [
            *(counts(2**22), counts(2**22, bins=LARGE), counts(2**22, call="build")),
            *(bins(2**22), bins(2**22, ascending=True), bins(2**22, call="build")),
            *(bins(2**22, call="gather"), bins(2**22, call="aggregate", op="var")),
            *(widths(dtype="float32", bins=10**4), widths("series")),
            alike("op", "sum", "prod", "min", "max", "set"),
            alike("op", "sum", "prod", "min", "max", "set", width=16),
            *(sweep for fixed in ({}, {"width": 16}) for sweep in options(**fixed)),
            *dtypes(),
        ],
        count=COUNT // 2,
    ),
    "bins": Family(
        binned,
        [
            *(counts(), counts(2**22, constant=None), counts(2**22, axes=2, bins=MEDIUM)),
            *(bins(2**20), bins(2**22, axes=2, constant=None), bins(2**16, even=False)),
            *(alike("constant", 1, 2, 0.5, bins=size) for size in (SMALL, MEDIUM)),
            *(alike("constant", 1, 2, 0.5, axes=2, bins=size) for size in (MEDIUM, LARGE)),
            *(alike("constant", 1, 2, op="sum", axes=axes, bins=MEDIUM) for axes in (1, 2)),
            more("constant", 2, None),
            more("axes", 1, 2, 3),
            more("even", True, False),
            more("dtype", "float32", "float64"),
            *(more("op", *ops, constant=None) for ops in TUPLES),
        ],
    ),
    "deposit": Family(
        deposit,
        [
            *(counts(2**21), counts(2**21, bins=LARGE), counts(2**21, call="interpolate")),
            *(bins(), bins(axes=2), bins(call="interpolate")),
            *(widths(most=64), widths(most=64, call="interpolate")),
            *(
                sweep
                for call in ("deposit", "interpolate")
                for sweep in (
                    more("order", 0, 1, 2, 3, call=call),
                    more("axes", 1, 2, 3, call=call),
                    more("dtype", "float32", "float64", call=call),
                    alike("mode", "wrap", "raise", "clip", "drop", call=call),
                )
            ),
            alike("constant", 1, 2, None),
        ],
        count=COUNT // 4,
        bins=32**3,
    ),
    "sparse": Family(
        product,
        [
            *(
                sweep
                for form in ("a @ x", "a.T @ y")
                for sweep in (
                    *(counts(2**22, form=form), bins(2**22, form=form)),
                    *(widths(most=128, form=form), widths("per_row", form=form)),
                    *dtypes(form=form),
                )
            ),
            alike("form", "a @ x", "a @ abs(x)"),
            alike("form", "a.T @ y", "a.T @ abs(y)", "y @ a"),
            more("form", "a @ x", "a.T @ y"),
        ],
        bins=10**4,
    ),
}
