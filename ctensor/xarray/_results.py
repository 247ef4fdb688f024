"""Reduces each variable of a DataArray or Dataset, and labels the results as xarray does."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Sequence
from typing import Any

import numpy as np
import xarray as xr

from ctensor.xarray._keys import Key, require_aligned
from ctensor.xarray._variables import (
    WEIGHTED,
    Reduction,
    can_reduce,
    each_block,
    group_statistics,
    is_numeric,
    occupied_groups,
)

# For these, xarray leaves out a Dataset's variables that are not numbers or dates.
OF_NUMBERS = {"sum", "prod", "mean", "var", "std", "median"}


class Grouping:
    """Data, its keys and any weights. `call` is the xarray method that makes the same groups."""

    def __init__(
        self,
        data: xr.DataArray | xr.Dataset,
        keys: Sequence[Key],
        weights: xr.DataArray | None,
        call: str,
        restore_coord_dims: bool,
    ) -> None:
        self.data, self.keys, self.call = data, keys, call
        self.restore_coord_dims = restore_coord_dims
        self.weights = None if weights is None else read_weights(data, weights)
        self.key_dims = list(dict.fromkeys(dim for key in keys for dim in key.codes.dims))
        self.occupied = occupied_groups(keys)

    def refusal(self, what: str, method: str) -> NotImplementedError:
        return NotImplementedError(
            f".ct cannot {what}: call xarray's own .{self.call}(...).{method}(...), without .ct"
        )

    def reduce(
        self, reduction: Reduction, dim: Any, keep_attrs: bool | None, stack: bool = False
    ) -> xr.DataArray | xr.Dataset:
        """The result of one op or, with `stack`, those of several along "statistic"."""
        data, ops = self.data, reduction.ops
        dims = self.reduced_dims(dim, ops[0])
        if self.weights is not None and (unweighted := {"prod", "median", "quantile"} & set(ops)):
            raise NotImplementedError(
                f".ct has no weighted {min(unweighted)}. Leave out `weights`, or for a quantile "
                f"call xarray's own .{self.call}(...).map(...) with .weighted(...).quantile(...)"
            )
        if keep_attrs is None:
            keep_attrs = xr.get_options()["keep_attrs"] is not False
        labels = self.coordinates(dims, reduction, stack)

        is_array = isinstance(data, xr.DataArray)
        given = {data.name: data} if is_array else data.data_vars
        variables = {}
        for name, array in given.items():
            variable = array.variable
            if not is_array and self.is_left_out(name, variable, dims, ops):
                continue
            results = self.reduce_variable(name, variable, dims, reduction)
            if self.occupied is not None:
                results = [result.where(self.occupied) for result in results]
            result = xr.Variable.concat(results, "statistic") if stack else results[0]
            result = result.transpose(*self.ordered(result.dims, variable.dims, ops))
            result.attrs, result.encoding = variable.attrs if keep_attrs else {}, {}
            variables[name] = result

        attrs = dict(data.attrs) if keep_attrs else None
        if not is_array:
            return xr.Dataset(variables, labels, attrs)
        array = xr.DataArray(variables[data.name], labels, name=data.name, attrs=attrs)
        return array.transpose(*array.dims) if self.restore_coord_dims else array

    def reduced_dims(self, dim: Any, op: str) -> list[Hashable]:
        if dim is None or dim is ...:
            dims = [*self.key_dims, *(self.data.dims if dim is ... else ())]
        else:
            dims = [dim] if isinstance(dim, str) or not isinstance(dim, Iterable) else list(dim)
            if unknown := [name for name in dims if name not in {*self.data.dims, *self.key_dims}]:
                raise ValueError(
                    f"cannot reduce over {unknown}: the data has {tuple(self.data.dims)}"
                )
            if left := [name for key in self.keys for name in key.dims if name not in dims]:
                raise self.refusal(f"keep {left[0]!r}, along which the groups lie", op)
            dims = [*self.key_dims, *dims]
        for key in self.keys:
            if key.name in self.data.dims and key.name not in dims:
                raise ValueError(
                    f"the groups are named {key.name!r}, and so is a dimension that is not "
                    "reduced; rename() the key"
                )
        return dims

    def coordinates(
        self, dims: list[Hashable], reduction: Reduction, stack: bool
    ) -> xr.Coordinates:
        labels = self.data.coords.to_dataset().drop_dims(dims, errors="ignore")
        for key in self.keys:
            labels = labels.drop_vars([key.name], errors="ignore").assign_coords(key.coords)
        if stack:
            if "statistic" in labels.variables or "statistic" in self.data.dims:
                raise ValueError("agg adds the dimension 'statistic', so rename the data's own")
            labels = labels.assign_coords(statistic=list(reduction.ops))
        elif reduction.q is not None:
            labels = labels.assign_coords(quantile=reduction.q)
        return labels.coords

    def is_left_out(
        self, name: Hashable, variable: xr.Variable, dims: list[Hashable], ops: tuple[str, ...]
    ) -> bool:
        """Whether xarray drops this variable of a Dataset."""
        if any(name == key.name for key in self.keys) or not isinstance(variable.dtype, np.dtype):
            return True
        is_reduced = not set(dims).isdisjoint(variable.dims)
        return is_reduced and not OF_NUMBERS.isdisjoint(ops) and not is_numeric(variable)

    def reduce_variable(
        self, name: Hashable, variable: xr.Variable, dims: list[Hashable], reduction: Reduction
    ) -> list[xr.Variable]:
        is_grouped = isinstance(self.data, xr.DataArray) or set(variable.dims) & set(self.key_dims)
        spanned = {*variable.dims, *(self.key_dims if is_grouped else ())}
        dims = [dim for dim in dims if dim in spanned]
        if not dims:
            results = [unreduced(variable, op, reduction) for op in reduction.ops]
        elif can_reduce(variable, reduction.ops):
            keys = self.keys if is_grouped else []
            weights = self.weights_along(spanned) if WEIGHTED & set(reduction.ops) else None
            results = group_statistics(variable, keys, dims, reduction, weights)
        else:
            kind = f"{type(variable.data).__name__} of {variable.dtype}"
            what = f"take the {' and '.join(reduction.ops)} of {name!r} ({kind})"
            if isinstance(self.data, xr.Dataset):
                what += f", which .drop_vars({name!r}) leaves out"
            raise self.refusal(what, reduction.ops[0])
        if is_grouped:
            return results
        # As in xarray, every group gets a copy of a variable that does not lie along the keys.
        sizes = {key.name: key.size for key in self.keys}
        return [result.set_dims(sizes | dict(result.sizes)).copy() for result in results]

    def weights_along(self, dims: set[Hashable]) -> xr.Variable | None:
        """The weights of a Dataset's variable, summed over the dimensions that it lacks."""
        if self.weights is None or dims.issuperset(self.weights.dims):
            return self.weights
        if dims.isdisjoint(self.weights.dims):
            return None
        return self.weights.sum([dim for dim in self.weights.dims if dim not in dims], skipna=False)

    def ordered(
        self, dims: Sequence[Hashable], before: Sequence[Hashable], ops: tuple[str, ...]
    ) -> list[Hashable]:
        """A result's dimensions in xarray's order, given those of the variable `before`."""
        names = [key.name for key in self.keys]
        stacked = [dim for dim in dims if dim == "statistic" and dim not in before]
        kept = [dim for dim in before if dim in dims and dim not in names]
        added = [dim for dim in dims if dim not in (*names, *stacked, *kept)]
        along = self.keys[0].codes.dims
        keeps_order = self.call == "resample" and ops in (("first",), ("last",))
        if isinstance(self.data, xr.Dataset) and not (keeps_order and along[0] in before):
            order = [*added, *kept, *names] if len(names) > 1 else [*names, *added, *kept]
        elif len(names) > 1:
            order = [*kept, *added, *names]
        elif len(along) == 1 and along[0] in before:
            place = sum(dim in kept for dim in before[: before.index(along[0])])
            order = [*kept[:place], *names, *kept[place:], *added]
        else:
            order = [*kept, *names, *added]
        return [*stacked, *order]


def unreduced(variable: xr.Variable, op: str, reduction: Reduction) -> xr.Variable:
    """What xarray makes of a variable that has none of the reduced dimensions."""
    if op in ("first", "last") or (op in OF_NUMBERS and variable.dtype.kind not in "biufc"):
        return variable
    options: dict[str, Any] = {} if op in ("count", "any", "all") else {"skipna": reduction.skipna}
    if op in ("var", "std"):
        options["ddof"] = reduction.ddof
    elif op == "quantile":
        options["q"] = reduction.q
    return getattr(xr.Dataset({"data": variable}), op)(dim=[], **options).variables["data"]


def read_weights(data: xr.DataArray | xr.Dataset, weights: xr.DataArray) -> xr.Variable:
    if not isinstance(weights, xr.DataArray):
        raise TypeError(
            f"weights must be a DataArray, to line up by name, not a {type(weights).__name__}"
        )
    if unknown := [dim for dim in weights.dims if dim not in data.dims]:
        raise ValueError(f"the weights have the dimensions {unknown}, which the data lacks")
    require_aligned(data, weights, "the weights")
    if weights.dtype.kind not in "biufc":
        raise TypeError(
            f"weights must be numbers, not {weights.dtype}; "
            'for durations, pass weights / np.timedelta64(1, "D")'
        )
    return each_block(without_gaps, weights.variable, weights.dtype)


def without_gaps(weights: np.ndarray) -> np.ndarray:
    if np.isnan(weights).any():
        raise ValueError("the weights have missing values: pass weights.fillna(0)")
    return weights
