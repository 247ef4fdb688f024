"""Every way to write or read by an integer vector along the first axis, behind one signature."""

import operator
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pytest

import ctensor as ct

COMBINE = {
    "set": lambda old, new: new,
    "sum": np.add,
    "difference": np.subtract,
    "prod": np.multiply,
    "min": np.minimum,
    "max": np.maximum,
}


class Writer(NamedTuple):
    write: Callable  # (target, index, values), with one value or row for each index
    op: str
    assigns: bool = False  # casts as NumPy's assignment does
    serial: bool = False
    keeps_self: bool = True

    def expected(self, target, index, values):
        """What a plain loop makes of the target."""
        result, seen = target.copy(), set()
        for place, value in zip(index, values, strict=True):
            place = int(place) % len(result)
            is_new = not self.keeps_self and place not in seen
            result[place] = value if is_new else COMBINE[self.op](result[place], value)
            seen.add(place)
        return result


def spread(index, table):
    """`index` repeated along the table's rows, as the element-wise spellings want it."""
    return (
        index
        if np.ndim(table) == 1
        else ct.broadcast_to(index[:, None], (len(index), table.shape[1]))
    )


def put(target, index, values):
    if np.ndim(target) == 2:
        width = target.shape[1]
        index = ct.asarray(index)[:, None] * width + ct.arange(
            width, device=ct.asarray(index).device
        )
    ct.put(target, index, values)


def into(op, **options):
    return lambda t, i, v: ct.scatter_into(t, i, v, op, **options)


def along(function, *args, **options):
    return lambda t, i, v: function(t, 0, spread(i, t), v, *args, **options)


def at(ufunc):
    return lambda t, i, v: ufunc.at(t, i, v)


WRITERS = {
    "subscript": Writer(operator.setitem, "set", assigns=True),
    "mixed subscript": Writer(lambda t, i, v: operator.setitem(t, (None, i, ...), v), "set", True),
    "put": Writer(put, "set", assigns=True),
    "put_along_axis": Writer(lambda t, i, v: ct.put_along_axis(t, spread(i, t), v, 0), "set", True),
    **{f"scatter_into {op}": Writer(into(op), op) for op in ("set", "sum", "prod", "min", "max")},
    "scatter_into serial": Writer(into("sum", summation="serial"), "sum", serial=True),
    "scatter_into fastest": Writer(into("sum", summation="fastest"), "sum"),
    "add.at": Writer(at(ct.add), "sum", serial=True),
    "subtract.at": Writer(at(ct.subtract), "difference", serial=True),
    "multiply.at": Writer(at(ct.multiply), "prod", serial=True),
    "minimum.at": Writer(at(ct.minimum), "min", serial=True),
    "maximum.at": Writer(at(ct.maximum), "max", serial=True),
    "np.add.at": Writer(at(np.add), "sum", serial=True),
    "add.at by tuple": Writer(lambda t, i, v: ct.add.at(t, (i, ...), v), "sum", serial=True),
    "scatter_": Writer(along(ct.scatter_), "set"),
    "scatter_ add": Writer(along(ct.scatter_, reduce="add"), "sum"),
    "scatter_ multiply": Writer(along(ct.scatter_, reduce="multiply"), "prod"),
    "scatter_add_": Writer(along(ct.scatter_add_), "sum"),
    **{
        f"scatter_reduce_ {reduce} {keeps}": Writer(
            along(ct.scatter_reduce_, reduce, include_self=keeps),
            reduce.removeprefix("a"),
            keeps_self=keeps,
        )
        for reduce in ("sum", "prod", "amin", "amax")
        for keeps in (True, False)
    },
    "index_add_": Writer(lambda t, i, v: ct.index_add_(t, 0, i, v), "sum"),
    "index_add_ alpha": Writer(lambda t, i, v: ct.index_add_(t, 0, i, v, alpha=-1), "difference"),
    "index_reduce_": Writer(lambda t, i, v: ct.index_reduce_(t, 0, i, v, "amax"), "max"),
    "index_copy_": Writer(lambda t, i, v: ct.index_copy_(t, 0, i, v), "set"),
    "index_put_": Writer(lambda t, i, v: ct.index_put_(t, (i,), v), "set", assigns=True),
    "index_put_ accumulate": Writer(lambda t, i, v: ct.index_put_(t, (i,), v, True), "sum"),
}

# These fit no loop over (index, values), but every refusal holds for them too.
OTHER_INDEXED_WRITES = {
    "index_fill_": lambda t, i, v: ct.index_fill_(t, 0, i, 1),
    "scatter_ value": lambda t, i, v: ct.scatter_(t, 0, i, value=1),
    "scatter_reduce_ mean": along(ct.scatter_reduce_, "mean"),
    "scatter_reduce_ mean False": along(ct.scatter_reduce_, "mean", include_self=False),
}
INDEXED_WRITES = {name: writer.write for name, writer in WRITERS.items()} | OTHER_INDEXED_WRITES
MASKED_WRITES = {
    "masked subscript": lambda t, i, v: operator.setitem(t, np.ones(len(t), bool), 1),
    "masked_fill_": lambda t, i, v: ct.masked_fill_(t, np.ones(len(t), bool), 1),
    "masked_scatter_": lambda t, i, v: ct.masked_scatter_(t, np.arange(len(t)) < len(v), v),
}

READERS = {
    "subscript": operator.getitem,
    "mixed subscript": lambda t, i: t[None, i, ...][0],
    "take": lambda t, i: ct.take(t, i, 0),
    "take method": lambda t, i: t.take(i, axis=0),
    "take_along_axis": lambda t, i: ct.take_along_axis(t, spread(i, t), 0),
    "gather": lambda t, i: t.gather(0, spread(i, t)),
    "index_select": lambda t, i: t.index_select(0, i),
}


def each(argument, table, keep=lambda entry: True):
    """Run a test once for each entry of a table."""
    chosen = {name: entry for name, entry in table.items() if keep(entry)}
    return pytest.mark.parametrize(argument, chosen.values(), ids=chosen)
