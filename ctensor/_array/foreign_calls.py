"""What becomes of other libraries' arrays in a call that is passed on to NumPy or to PyTorch.

NumPy honours a mask in some functions and drops it in others, and converts the units of only some
libraries. An operand goes on as it is where that is safe, and otherwise as a plain ndarray.
"""

from __future__ import annotations

import functools
import operator
import sys
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from ctensor._array import foreign, matched_axes, nulls, pytorch
from ctensor._array.convert import copy_of, is_plain, same_labels
from ctensor._array.tensor import TensorBase, is_readonly


def _names(text: str) -> frozenset[str]:
    return frozenset(text.split())


# Besides the element-wise ufuncs: the functions that are right for a masked first operand.
HONOUR_MASKS = _names("""
    all amax amin angle any argmax argmin argsort around average cumprod cumsum diff ediff1d fix i0
    iscomplex isneginf isposinf isreal max mean min nan_to_num nanargmax nanargmin nancumprod
    nancumsum nanmax nanmean nanmin nanprod nanstd nansum nanvar prod real_if_close round sort std
    sum trace unique var
""")
# Those that also take further arrays, and the positions in which they honour a mask.
HONOUR_MASKS_AT = {
    "allclose": (0, 1), "clip": (0, 1, 2), "extract": (1,), "gradient": (0,), "isclose": (0, 1),
    "kron": (0, 1), "repeat": (0,), "trapezoid": (0,),
}  # fmt: skip
# astropy's masked arrays bring their own versions of these.
HONOURED_BY_OVERRIDE = _names("""
    accumulate argpartition choose count_nonzero interp lexsort matmul median nanmedian
    nanpercentile nanquantile outer partition percentile ptp quantile reduce where
""")
# The operands of these are multiplied or merely placed side by side, so their units may differ.
MIX_UNITS = _names("""
    compress convolve copysign corrcoef correlate cov cross divide dot einsum extract gradient
    inner kron lexsort lstsq matmul multi_dot multiply outer polyfit savez
    savez_compressed solve tensordot tensorsolve trapezoid vdot vecdot
""")
WEIGHTS = ("weights", "aweights", "fweights", "w")
# These are right even if a column's nulls round its integers.
FIND_NULLS = _names("isfinite isinf isnan")
# These leave nulls out of a total, which can therefore stay an integer.
SKIP_NULLS = {"nansum": False, "nancumsum": False, "nanprod": True, "nancumprod": True}
SUM = _names("cumsum cumulative_sum nancumsum nansum sum trace")
# These take their operands as true or false; the second kind, one of them.
TEST_TRUTH = _names("all any count_nonzero logical_and logical_not logical_or logical_xor")
TEST_CONDITION = dict.fromkeys(_names("compress extract select where"), slice(1))
TEST_CONDITION["piecewise"] = slice(1, 2)
# To these, a list is so many operands. Any other function makes one array of it, without units.
TAKE_SEQUENCES = _names("block choose histogramdd lexsort multi_dot select")
# To these, an angle or a percentage means a pure number.
NEED_PURE_NUMBERS = _names("""
    arccos arccosh arcsin arcsinh arctan arctanh cos cosh exp exp2 expm1 log log10 log1p log2 sin
    sinh tan tanh
""")


def is_foreign(value: object) -> bool:
    """Whether this is an array, but neither a plain ndarray, nor a number, nor a tensor."""
    kind = type(value)
    if kind is np.ndarray or isinstance(value, np.generic) or callable(value):
        return False
    return hasattr(kind, "__array__") and not isinstance(value, TensorBase)


def numpy_arguments(
    function: Callable[..., Any], args: tuple[Any, ...], keywords: dict[str, Any]
) -> tuple[tuple[Any, ...], dict[str, Any]]:
    """The arguments with which NumPy's `function` loses nothing. Raises if there are none."""
    name = getattr(function, "__name__", "")
    owner = getattr(function, "__self__", None)
    operation = getattr(owner, "__name__", name)  # add.outer: add
    if name == "__getitem__":  # of r_ or c_
        name = type(owner).__name__
    matched_axes.require_aligned(name, args, keywords)
    tested = args if operation in TEST_TRUTH else args[TEST_CONDITION.get(name, slice(0))]
    nulls.require_truth_values((tested, keywords.get("where")))
    if keywords.get("dtype") is not None and name not in SKIP_NULLS:
        nulls.require_room(args, np.dtype(keywords["dtype"]))
    if name == "where" and len(args) == 3:
        args = _choices(*args)
    outs = [out for out in _leaves(keywords.get("out")) if out is not None]
    inputs = {key: value for key, value in keywords.items() if key != "out"}
    converts_units = _numpy_converts_units(function, (*args, *inputs.values(), *outs))
    if not converts_units:
        _require_same_units(operation, args, keywords)
    passed_masks = []

    def prepare(value: Any, position: int | None) -> Any:
        if isinstance(value, list | tuple):
            if name not in matched_axes.SEPARATE_ITEMS:
                same_labels(value)  # raises if the rows' labels differ
            items = [prepare(item, None) for item in value]
            return items if isinstance(value, list) else tuple(items)
        if not is_foreign(value):
            return value
        if name in NEED_PURE_NUMBERS and hasattr(type(value), "to_base_units"):
            value = value.to_base_units() if value.dimensionless else value
        if nulls.has_any(value):
            return _without_nulls(value, name, is_alone=position == 0)
        array, hidden = foreign.split(value)
        if hidden is None:
            has_unit = foreign.unit_of(value) is not None
            return value if has_unit and converts_units else _unmasked(value, array)
        outs_hold_masks = all(isinstance(out, np.ndarray) and hasattr(out, "mask") for out in outs)
        if not (outs_hold_masks and _honours_mask(function, value, position, args, inputs)):
            raise foreign.masked_error(value)
        passed_masks.append(hidden)
        return value if isinstance(value, np.ndarray) else np.ma.array(array, mask=hidden)

    operands = tuple(prepare(value, position) for position, value in enumerate(args))
    named = {key: prepare(value, None) for key, value in inputs.items()}
    if "out" in keywords:
        sets_mask = bool(passed_masks) or _is_element_wise(function)
        named["out"] = _target(keywords["out"], sets_mask)
    return operands, named


def _without_nulls(column: object, name: str, is_alone: bool) -> foreign.Array:
    """The values of a column or a frame for NumPy's function `name`. Most take NaN for a null."""
    values, missing = foreign.split(column, mask_nulls=True)
    if missing is None:
        return values
    if name in SKIP_NULLS and is_alone:
        return np.where(missing, SKIP_NULLS[name], values)
    if name in SUM:
        nulls.require_exact_sums(values, missing)
    return nulls.with_nan(values, missing, may_round=name in FIND_NULLS)


def _honours_mask(
    function: Any,
    masked: Any,
    position: int | None,
    args: tuple[Any, ...],
    keywords: dict[str, Any],
) -> bool:
    name = getattr(function, "__name__", "")
    if position is None:
        return name == "average" and masked is keywords.get("weights")
    if _overrides_numpy(masked) and name in (*HONOURED_BY_OVERRIDE, "unique"):
        return name != "unique"
    if _is_element_wise(function) or position in HONOUR_MASKS_AT.get(name, ()):
        return True
    # A further array would be weights, values to join on, or a target: all of which lose the mask.
    others = [*args[1:], *(value for key, value in keywords.items() if key != "where")]
    ends = args[3:] if name == "diff" else args[1:] if name == "ediff1d" else ()
    joins = bool(ends) or not keywords.keys().isdisjoint(
        ("prepend", "append", "to_end", "to_begin")
    )
    has_others = any(np.ndim(x) for x in others if not isinstance(x, tuple | type | np.dtype))
    return position == 0 and name in HONOUR_MASKS and not (joins or has_others)


def operand(value: Any, ufunc: np.ufunc, in_place: bool) -> Any:
    """The other side of an operator. A library that has its own operators may take over."""
    keeps_masks = _is_element_wise(ufunc) and not in_place
    if isinstance(value, np.ndarray):
        if not keeps_masks and foreign.hidden_in(value) is not None:
            raise foreign.masked_error(value)
        return value
    kind = type(value)
    takes_over = hasattr(kind, "__array_ufunc__") or hasattr(kind, "__array_priority__")
    takes_over = takes_over and not pytorch.is_tensor(value)
    # In place, the tensor stays what it is, unless the other library has a unit to convert.
    if takes_over and (not in_place or foreign.unit_of(value) is not None):
        return value
    if not any(map(is_foreign, _leaves(value))):
        return value
    array, hidden = foreign.split(value)
    return array if hidden is None else operand(np.ma.array(array, mask=hidden), ufunc, in_place)


def require_product_units(total: object, left: object, right: object, *, in_numpy: bool) -> None:
    """Raise unless `left * right` has the unit of `total`, or will be converted `in_numpy`."""
    if is_plain(total):
        return
    units = [foreign.unit_of(x) for x in (total, left, right)]
    quantities = [x for x in (total, left, right) if foreign.unit_of(x) is not None]
    if units[0] is None or (in_numpy and all(map(_overrides_numpy, quantities))):
        return
    factors = [unit for unit in units[1:] if unit is not None]
    if factors and (product := functools.reduce(operator.mul, factors)) != units[0]:
        raise foreign.units_error(units[0], product)


def _choices(condition: Any, *choices: Any) -> tuple[Any, ...]:
    """The operands of `where`, less the masks whose elements it does not choose."""
    if foreign.hidden_in(condition) is not None:
        return condition, *choices
    chosen = foreign.read(condition).astype(bool)
    kept = []
    for choice, wanted in zip(choices, (chosen, ~chosen), strict=True):
        hidden = foreign.hidden_in(choice)
        is_unused = hidden is not None and not (hidden & wanted).any()
        kept.append(np.asarray(choice) if is_unused and not _overrides_numpy(choice) else choice)
    return condition, *kept


def _unmasked(value: Any, array: foreign.Array) -> Any:
    """A subclass such as `np.matrix` keeps its own rules; one that only carries a mask does not."""
    return value if isinstance(value, np.ndarray) and not hasattr(value, "mask") else array


def _target(out: Any, sets_mask: bool) -> Any:
    if type(out) is tuple:
        return tuple(_target(item, sets_mask) for item in out)
    if pytorch.is_tensor(out):
        return pytorch.writable_values_of(out)
    if not sets_mask and foreign.hidden_in(out) is not None:
        raise foreign.hidden_target_error()
    return out


def _leaves(value: Any) -> Iterator[Any]:
    if isinstance(value, list | tuple):
        for item in value:
            yield from _leaves(item)
    else:
        yield value


def _is_element_wise(function: object) -> bool:
    return isinstance(function, np.ufunc | np.vectorize) and function.signature is None


def _overrides_numpy(array: object) -> bool:
    """Whether this ndarray has its own versions of NumPy's functions, as astropy's have."""
    inherited = np.ndarray.__array_function__
    return isinstance(array, np.ndarray) and type(array).__array_function__ is not inherited


def _numpy_converts_units(function: Any, operands: tuple[Any, ...]) -> bool:
    """Whether NumPy will leave the call to every operand that has a unit."""
    ufunc = getattr(function, "__self__", function)
    if not (isinstance(ufunc, np.ufunc) or hasattr(function, "_implementation")):
        return False
    if function.__name__ in TAKE_SEQUENCES:
        operands = tuple(_leaves(operands))
    elif function.__name__.startswith("histogram"):  # a range is a pair of operands
        operands = (operands[0], *_leaves(operands[1:]))
    return all(_overrides_numpy(x) for x in operands if foreign.unit_of(x) is not None)


def _require_same_units(name: str, args: tuple[Any, ...], keywords: dict[str, Any]) -> None:
    if name in ("histogram2d", "histogramdd"):
        limits = (
            args[2 if name == "histogram2d" else 1 :][:2],
            keywords.get("bins"),
            keywords.get("range"),
        )
        if all(foreign.unit_of(limit) is None for limit in _leaves(limits)):
            return
    elif name in MIX_UNITS:
        return
    if name in ("where", "select"):  # the condition is not compared with the choices
        args = args[1:]
    named = {key: value for key, value in keywords.items() if key not in WEIGHTS}
    if name == "interp":
        ordinates = [named.pop(key, None) for key in ("fp", "left", "right")]
        foreign.same_units(*args[2:5], *ordinates)
        args = args[:2] + args[5:]
    foreign.same_units(*args, *named.values())


def take_over(function: Callable[..., Any], args: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
    """`function` called with PyTorch's tensors in place of ours, so that it keeps its graph."""
    torch = sys.modules["torch"]
    given = (*args, *keywords.values())
    # Autograd keeps operands for its backward pass, and would not notice if ctensor changed them.
    must_copy = any(pytorch.is_tensor(value) and pytorch.is_recording(value) for value in given)
    args = _for_pytorch(args, must_copy)
    if getattr(function, "__name__", "") in ("matmul", "__matmul__") and len(args) == 2:
        # PyTorch promotes in every operator but this one, and its default float is not ours.
        dtype = torch.promote_types(args[0].dtype, args[1].dtype)
        args = tuple(operand.to(dtype) for operand in args)
    named = {name: _for_pytorch(value, must_copy) for name, value in keywords.items()}
    return function(*args, **named)


def _for_pytorch(value: Any, must_copy: bool) -> Any:
    if type(value) in (tuple, list):
        return type(value)(_for_pytorch(item, must_copy) for item in value)
    if type(value) is slice:
        bounds = value.start, value.stop, value.step
        return slice(*(None if x is None else operator.index(x) for x in bounds))
    if not isinstance(value, TensorBase):
        return value
    shareable = min(value.stride(), default=0) >= 0 and not is_readonly(value) and not must_copy
    return sys.modules["torch"].from_dlpack(value if shareable else copy_of(value))
