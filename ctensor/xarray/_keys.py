"""The arguments of xarray's `groupby`, as integer codes and the coordinates that they stand for."""

from __future__ import annotations

import copy
from collections.abc import Hashable, Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr
from xarray.groupers import BinGrouper, Grouper, UniqueGrouper

from ctensor._indexed.groups.factorize import factorize


class Key(NamedTuple):
    """One variable that is grouped by. It gives the result one dimension."""

    name: Hashable  # of that dimension
    size: int
    coords: xr.Coordinates
    codes: xr.Variable  # -1 for an element in no group
    dims: tuple[Hashable, ...]  # of the variable. Overlapping seasons give the codes one more.


def find_keys(data: xr.DataArray | xr.Dataset, group: Any, groupers: Mapping) -> list[Key]:
    if (group is None) == (not groupers):
        raise ValueError("groupby takes either `group` or Groupers by keyword, and not both")
    if isinstance(group, xr.DataArray | xr.Variable | str):
        return [find_key(data, group, UniqueGrouper())]
    if isinstance(group, np.ndarray | pd.Index | pd.Series | Grouper):
        raise TypeError(
            f"group must be a DataArray or the name of one, not a {type(group).__name__}. "
            "A Grouper goes by keyword, as in groupby(lat=BinGrouper(edges))."
        )
    if group is not None:
        groupers = group if isinstance(group, Mapping) else dict.fromkeys(group, UniqueGrouper())
    keys = [find_key(data, name, grouper) for name, grouper in groupers.items()]
    if not keys or len({key.name for key in keys}) < len(keys):
        raise ValueError(f"groupby needs one key or more, with distinct names: {list(groupers)}")
    return keys


def find_key(data: xr.DataArray | xr.Dataset, given: Any, grouper: Grouper) -> Key:
    if not isinstance(grouper, Grouper):
        raise TypeError(f"{given}= must be one of xarray's Grouper objects, not {grouper!r}")
    if isinstance(given, xr.DataArray | xr.Variable):
        group = xr.DataArray(given)
        group = group.rename("group" if group.name is None else group.name)
        require_aligned(data, group, "the group")
    else:
        try:
            group = data[given]
        except KeyError:
            names = list(data.variables if isinstance(data, xr.Dataset) else data.coords)
            raise KeyError(f"cannot group by {given!r}; the data has {names}") from None
    if group.size == 0 or group.ndim == 0:
        raise ValueError(f"cannot group by {group.name!r}, which has the shape {group.shape}")

    name, codes, index = encode(group, grouper)
    if isinstance(index, pd.MultiIndex):
        coords = xr.Coordinates.from_pandas_multiindex(index, name)
    elif name in data.dims and name not in data.coords and isinstance(given, Hashable):
        coords = xr.Coordinates()  # a dimension without a coordinate gains none
    else:
        coords = xr.Coordinates({name: xr.Variable([name], index, group.attrs)})
    return Key(name, len(index), coords, codes, group.dims)


def require_aligned(data: xr.DataArray | xr.Dataset, other: xr.DataArray, what: str) -> None:
    try:
        xr.align(data, other, join="exact", copy=False)
    except ValueError as error:
        raise ValueError(
            f"the coordinates of {what} differ from the data's; line them up with "
            f"xarray.align or reindex_like ({error})"
        ) from None


def encode(group: xr.DataArray, grouper: Grouper) -> tuple[Hashable, xr.Variable, pd.Index]:
    """The name of the new dimension, each element's code, and every group's label.

    UniqueGrouper and BinGrouper also list each group's members, a Python integer apiece. So the
    first sees only the distinct values, and for the second we make its own call to pandas.
    """
    is_plain = isinstance(group.data, np.ndarray) and group.dtype.kind in "biufmMSU"
    if is_plain and type(grouper) is BinGrouper:
        options = ("right", "labels", "precision", "include_lowest", "duplicates")
        cut = pd.cut(group.data.ravel(), grouper.bins, **{k: getattr(grouper, k) for k in options})
        if cut.codes.max() < 0:
            raise ValueError(f"no value of {group.name!r} falls in the bins {grouper.bins!r}")
        ignores_labels = isinstance(grouper.bins, pd.IntervalIndex) and grouper.labels is not None
        index = pd.Index(grouper.labels) if ignores_labels else cut.categories
        return f"{group.name}_bins", xr.Variable(group.dims, cut.codes.reshape(group.shape)), index

    if is_plain and type(grouper) is UniqueGrouper:
        places, distinct = factorize(group.data.ravel(), dropna=True)
        if len(distinct) < group.size:
            few = xr.DataArray(np.asarray(distinct), name=group.name)
            encoded = copy.deepcopy(grouper).factorize(few)
            codes = np.append(encoded.codes.data, -1).astype(places.dtype)[np.asarray(places)]
            codes = xr.Variable(group.dims, codes.reshape(group.shape))
            return group.name, codes, encoded.full_index

    encoded = copy.deepcopy(grouper).factorize(group)  # which changes the Grouper
    return encoded.unique_coord.dims[0], encoded.codes.variable, encoded.full_index
