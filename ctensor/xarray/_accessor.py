"""What `.ct` offers: xarray's `groupby`, `groupby_bins` and `resample`, and their reductions."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from typing import Any, Generic, NoReturn, TypeVar

import numpy as np
import xarray as xr
from xarray.groupers import BinGrouper, Grouper, Resampler, TimeResampler

from ctensor._indexed.hints import unknown_op
from ctensor.xarray._keys import find_key, find_keys
from ctensor.xarray._results import Grouping
from ctensor.xarray._variables import Reduction

Data = TypeVar("Data", bound="xr.DataArray | xr.Dataset")
Flag = bool | None
OPS = (
    *("sum", "prod", "mean", "var", "std", "min", "max"),
    *("count", "any", "all", "first", "last", "median", "quantile"),
)


class Accessor(Generic[Data]):
    """Compute xarray's group-by reductions with ctensor, by writing `.ct` before the call.

    `import ctensor.xarray` adds `.ct` to every DataArray and Dataset. It offers `groupby`,
    `groupby_bins` and `resample`. Each takes xarray's arguments, and also `weights`.

    >>> import xarray as xr
    >>> import ctensor.xarray
    >>> rain = xr.DataArray([1.0, 5.0, 3.0], {"site": ("time", ["a", "b", "a"])}, "time")
    >>> rain.ct.groupby("site").mean().values
    array([2., 5.])
    """

    def __init__(self, data: Data) -> None:
        self._data = data

    def groupby(
        self,
        group: Any = None,
        *,
        weights: xr.DataArray | None = None,
        squeeze: bool = False,
        restore_coord_dims: bool = False,
        **groupers: Grouper,
    ) -> GroupBy[Data]:
        """Group the data by the values of one or more keys.

        group: a DataArray, a name such as "time.month", or a list of names.
        weights: a DataArray over any of the data's dimensions, for sum, mean, var and std.
        groupers: in place of `group`, xarray's Groupers by name, as in `lat=BinGrouper(edges)`.

        >>> rain = xr.DataArray([1.0, 5.0, 3.0], {"site": ("time", ["a", "b", "a"])}, "time")
        >>> hours = xr.DataArray([3, 1, 1], dims="time")
        >>> rain.ct.groupby("site", weights=hours).mean().values
        array([1.5, 5. ])
        """
        if squeeze is not False:
            raise TypeError(f"squeeze must be False, as in xarray, not {squeeze!r}")
        keys = find_keys(self._data, group, groupers)
        return GroupBy(Grouping(self._data, keys, weights, "groupby", restore_coord_dims))

    def groupby_bins(
        self,
        group: Any,
        bins: Any,
        *,
        weights: xr.DataArray | None = None,
        restore_coord_dims: bool = False,
        **options: Any,
    ) -> GroupBy[Data]:
        """Group the data by the interval in which a variable falls.

        group: a DataArray, or the name of one.
        bins: the number of intervals, or their edges.
        weights: as in `groupby`.
        options: the other arguments of xarray's BinGrouper, such as `right` and `labels`.

        >>> celsius = xr.DataArray([10.0, 26.0, 4.0], {"lat": [-45, 5, 60]}, "lat")
        >>> celsius.ct.groupby_bins("lat", [-90, 0, 90]).mean().values
        array([10., 15.])
        """
        key = find_key(self._data, group, BinGrouper(bins, **options))
        return GroupBy(Grouping(self._data, [key], weights, "groupby_bins", restore_coord_dims))

    def resample(
        self,
        indexer: Mapping[Hashable, Any] | None = None,
        *,
        weights: xr.DataArray | None = None,
        skipna: Flag = None,  # xarray accepts it here, and ignores it
        closed: str | None = None,
        label: str | None = None,
        offset: Any = None,
        origin: Any = "start_day",
        restore_coord_dims: Flag = None,
        **frequencies: Any,
    ) -> GroupBy[Data]:
        """Group the data by periods of time.

        Name one dimension, with a frequency such as `time="D"` or one of xarray's Resamplers.
        `weights` is as in `groupby`, and the other arguments are xarray's.

        >>> rain = xr.DataArray([1, 2, 3, 4], {"time": xr.date_range("2001", periods=4)}, "time")
        >>> rain.ct.resample(time="2D").sum().values
        array([3, 7])
        """
        pairs = [*(indexer or {}).items(), *frequencies.items()]
        if len(pairs) != 1:
            raise ValueError(
                f'resample takes one dimension and its frequency, as in time="D", not {dict(pairs)}'
            )
        name, period = pairs[0]
        if not isinstance(period, Resampler):
            period = TimeResampler(period, closed=closed, label=label, origin=origin, offset=offset)
        key = find_key(self._data, name, period)
        return GroupBy(Grouping(self._data, [key], weights, "resample", bool(restore_coord_dims)))

    def __getattr__(self, name: str) -> NoReturn:
        raise AttributeError(
            f".ct has groupby, groupby_bins and resample: call xarray's own .{name}, without .ct"
        )


class GroupBy(Generic[Data]):
    """Groups that are ready to be reduced. The methods take xarray's arguments."""

    __array_ufunc__ = None  # so that an array on the left of an operator does not loop over it

    def __init__(self, grouping: Grouping) -> None:
        self._grouping = grouping

    def __repr__(self) -> str:
        sizes = ", ".join(f"{key.name}: {key.size}" for key in self._grouping.keys)
        return f"<ctensor.xarray groups ({sizes})>"

    def _reduce(self, op: str, dim: Any, keep_attrs: Flag, unknown: dict, **options: Any) -> Data:
        if unknown:
            raise self._grouping.refusal(f"take {', '.join(unknown)}=", op)
        return self._grouping.reduce(Reduction((op,), **options), dim, keep_attrs)

    def agg(
        self,
        ops: Sequence[str],
        dim: Any = None,
        *,
        skipna: Flag = None,
        ddof: float = 0,
        q: float | None = None,
        keep_attrs: Flag = None,
    ) -> Data:
        """Compute several reductions in one pass, stacked along a first dimension, "statistic".

        ops: the names of the reductions. The result's dtype is one that holds them all.
        ddof: for "var" and "std".
        q: a single number from 0 to 1, for "quantile".

        >>> rain = xr.DataArray([1, 5, 3], {"site": ("time", ["a", "b", "a"])}, "time")
        >>> rain.ct.groupby("site").agg(["min", "max"]).sel(statistic="max").values
        array([3, 5])
        """
        ops = (ops,) if isinstance(ops, str) else tuple(ops)
        for op in ops:
            if op not in OPS:
                raise unknown_op(op, list(OPS))
        if not ops or len(set(ops)) < len(ops):
            raise ValueError(f"agg needs at least one op, and each only once, but got {ops}")
        if (q is None) == ("quantile" in ops) or np.asarray(q).ndim:
            raise ValueError(
                'agg takes a single number `q` if ops has "quantile", and otherwise no `q`, '
                f"but got ops={ops} and q={q!r}"
            )
        reduction = Reduction(ops, skipna, ddof, q=None if q is None else np.asarray(q, float))
        return self._grouping.reduce(reduction, dim, keep_attrs, stack=True)

    def sum(
        self,
        dim: Any = None,
        *,
        skipna: Flag = None,
        min_count: int | None = None,
        keep_attrs: Flag = None,
        **other: Any,
    ) -> Data:
        """Each group's sum, or NaN if it has fewer than `min_count` values."""
        return self._reduce("sum", dim, keep_attrs, other, skipna=skipna, min_count=min_count)

    def prod(
        self,
        dim: Any = None,
        *,
        skipna: Flag = None,
        min_count: int | None = None,
        keep_attrs: Flag = None,
        **other: Any,
    ) -> Data:
        """Each group's product, or NaN if it has fewer than `min_count` values."""
        return self._reduce("prod", dim, keep_attrs, other, skipna=skipna, min_count=min_count)

    def mean(
        self, dim: Any = None, *, skipna: Flag = None, keep_attrs: Flag = None, **other: Any
    ) -> Data:
        """Each group's mean."""
        return self._reduce("mean", dim, keep_attrs, other, skipna=skipna)

    def var(
        self,
        dim: Any = None,
        *,
        skipna: Flag = None,
        ddof: float = 0,
        keep_attrs: Flag = None,
        **other: Any,
    ) -> Data:
        """Each group's variance. It divides by the count, or the total weight, less `ddof`."""
        return self._reduce("var", dim, keep_attrs, other, skipna=skipna, ddof=ddof)

    def std(
        self,
        dim: Any = None,
        *,
        skipna: Flag = None,
        ddof: float = 0,
        keep_attrs: Flag = None,
        **other: Any,
    ) -> Data:
        """The square root of `var`."""
        return self._reduce("std", dim, keep_attrs, other, skipna=skipna, ddof=ddof)

    def min(
        self, dim: Any = None, *, skipna: Flag = None, keep_attrs: Flag = None, **other: Any
    ) -> Data:
        """Each group's lowest value."""
        return self._reduce("min", dim, keep_attrs, other, skipna=skipna)

    def max(
        self, dim: Any = None, *, skipna: Flag = None, keep_attrs: Flag = None, **other: Any
    ) -> Data:
        """Each group's highest value."""
        return self._reduce("max", dim, keep_attrs, other, skipna=skipna)

    def median(
        self, dim: Any = None, *, skipna: Flag = None, keep_attrs: Flag = None, **other: Any
    ) -> Data:
        """Each group's median."""
        return self._reduce("median", dim, keep_attrs, other, skipna=skipna)

    def count(self, dim: Any = None, *, keep_attrs: Flag = None, **other: Any) -> Data:
        """How many values of each group are not missing."""
        return self._reduce("count", dim, keep_attrs, other)

    def any(self, dim: Any = None, *, keep_attrs: Flag = None, **other: Any) -> Data:
        """Whether any value of each group is true."""
        return self._reduce("any", dim, keep_attrs, other)

    def all(self, dim: Any = None, *, keep_attrs: Flag = None, **other: Any) -> Data:
        """Whether every value of each group is true."""
        return self._reduce("all", dim, keep_attrs, other)

    def first(self, skipna: Flag = None, keep_attrs: Flag = None) -> Data:
        """Each group's first value."""
        return self._reduce("first", None, keep_attrs, {}, skipna=skipna)

    def last(self, skipna: Flag = None, keep_attrs: Flag = None) -> Data:
        """Each group's last value."""
        return self._reduce("last", None, keep_attrs, {}, skipna=skipna)

    def quantile(
        self,
        q: Any,
        dim: Any = None,
        *,
        method: str = "linear",
        skipna: Flag = None,
        keep_attrs: Flag = None,
        **other: Any,
    ) -> Data:
        """Each group's quantiles. A sequence `q` adds the dimension "quantile"."""
        if method != "linear":
            raise self._grouping.refusal(f"take method={method!r}", "quantile")
        return self._reduce(
            "quantile", dim, keep_attrs, other, skipna=skipna, q=np.asarray(q, float)
        )

    def __getattr__(self, name: str) -> NoReturn:
        if name.startswith("_"):
            raise AttributeError(name)
        raise AttributeError(str(self._grouping.refusal(f"run {name}", name)))

    def _refuse(self, *others: Any) -> NoReturn:
        raise NotImplementedError(
            ".ct only reduces groups: for arithmetic, indexing or a loop, use xarray's own "
            f".{self._grouping.call}(...), without .ct"
        )

    __add__ = __sub__ = __mul__ = __truediv__ = __lt__ = __le__ = __gt__ = __ge__ = _refuse
    __radd__ = __rsub__ = __rmul__ = __rtruediv__ = __iter__ = __getitem__ = _refuse
