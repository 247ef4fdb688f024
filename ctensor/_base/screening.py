"""What becomes of other libraries' arrays in a call that is passed on to NumPy.

NumPy honours a mask in some functions and drops it in others, and converts the units of only some
libraries. An operand goes on as it is where that is safe, and otherwise as a plain ndarray.
"""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from ctensor._base import foreign, pytorch
from ctensor._base.tensor import TensorBase


def _numpy(names: str) -> frozenset[str]:
    return frozenset(names.split())


# Besides element-wise ufuncs, these give the right result for a masked first operand.
HONOUR_MASKS = _numpy("""
    all amax amin angle any argmax argmin argsort around array2string average clip cumprod cumsum
    diff ediff1d fix gradient imag iscomplex isclose isneginf isposinf isreal max mean min
    nan_to_num nanargmax nanargmin nancumprod nancumsum nanmax nanmean nanmin nanprod nanstd nansum
    nanvar prod real real_if_close repeat round sinc sort std sum trace trapezoid unique var
""")
# The operands of these are multiplied or merely placed side by side, so their units may differ.
MIX_UNITS = _numpy("""
    convolve corrcoef correlate cov cross divide dot einsum extract gradient histogram2d
    histogramdd inner kron lexsort lstsq matmul multi_dot multiply outer polyfit savez
    savez_compressed solve tensordot tensorsolve trapezoid vdot vecdot copysign
""")
WEIGHTS = ("weights", "aweights", "fweights", "w")
# An angle or a percentage means a pure number to these.
NEED_PURE_NUMBERS = _numpy("""
    arccos arccosh arcsin arcsinh arctan arctanh cos cosh exp exp2 expm1 log log10 log1p log2 sin
    sinh tan tanh
""")


def is_foreign(value: object) -> bool:
    """Whether this is an array, but neither a plain ndarray, nor a number, nor a tensor."""
    kind = type(value)
    if kind is np.ndarray or isinstance(value, np.generic) or callable(value):
        return False
    return hasattr(kind, "__array__") and not isinstance(value, TensorBase)


def screened(
    function: Callable[..., Any], args: tuple[Any, ...], keywords: dict[str, Any]
) -> tuple[tuple[Any, ...], dict[str, Any]]:
    """The arguments with which NumPy's `function` loses nothing. Raises if there are none."""
    name = getattr(function, "__name__", "")
    is_ufunc = isinstance(function, np.ufunc)
    owner = getattr(function, "__self__", None)
    asks_operands = is_ufunc or isinstance(owner, np.ufunc) or hasattr(function, "_implementation")
    outs = [out for out in _leaves(keywords.get("out")) if out is not None]
    quantities = [x for x in _leaves((args, *keywords.values())) if foreign.unit_of(x) is not None]
    converts_units = asks_operands and all(map(_overrides_numpy, quantities))
    if not converts_units:
        _require_same_units(name, args, keywords)

    if name == "where" and len(args) == 3:
        args = _choices(*args)

    def screen(value: Any, may_be_masked: bool) -> Any:
        if isinstance(value, list | tuple):
            items = [screen(item, False) for item in value]
            return items if isinstance(value, list) else tuple(items)
        if not is_foreign(value):
            return value
        if name in NEED_PURE_NUMBERS and getattr(type(value), "to_base_units", None):
            value = value.to_base_units() if value.dimensionless else value
        array, hidden = foreign.split(value)
        has_unit = isinstance(value, np.ndarray) and foreign.unit_of(value) is not None
        if hidden is None:
            return value if has_unit and converts_units else _unmasked(value, array)
        if not all(hasattr(out, "mask") for out in outs):
            raise foreign.masked_error(value)
        if _overrides_numpy(value) and asks_operands:
            return value
        if not (may_be_masked and (name in HONOUR_MASKS or _is_element_wise(function))):
            raise foreign.masked_error(value)
        return value if isinstance(value, np.ndarray) else np.ma.array(array, mask=hidden)

    if not _is_element_wise(function) and foreign.hidden_in(args[0] if args else None) is None:
        for out in filter(is_foreign, outs):
            foreign.target_array(out)  # refuses a mask that the call would leave as it is
    args = tuple(screen(value, is_ufunc or at == 0) for at, value in enumerate(args))
    return args, {
        key: _target(value) if key == "out" else screen(value, False)
        for key, value in keywords.items()
    }


def operand(value: Any, ufunc: np.ufunc, in_place: bool) -> Any:
    """The other side of an operator. A library that has its own operators may take over."""
    keeps_masks = _is_element_wise(ufunc) and not in_place
    if isinstance(value, np.ndarray):
        if not keeps_masks and foreign.hidden_in(value) is not None:
            raise foreign.masked_error(value)
        return value
    kind = type(value)
    takes_over = hasattr(kind, "__array_ufunc__") or hasattr(kind, "__array_priority__")
    if takes_over and not pytorch.is_tensor(value):
        return value
    if not any(map(is_foreign, _leaves(value))):
        return value
    array, hidden = foreign.split(value)
    return array if hidden is None else operand(np.ma.array(array, mask=hidden), ufunc, in_place)


def result_for(other: Any, result: Any) -> Any:
    """PyTorch takes an operator over, as pandas does, unless that would suggest a gradient."""
    if not pytorch.is_tensor(other) or other.requires_grad:
        return result
    share = sys.modules["torch"].from_dlpack
    return tuple(map(share, result)) if type(result) is tuple else share(result)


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


def _target(out: Any) -> Any:
    if type(out) is tuple:
        return tuple(map(_target, out))
    return pytorch.writable_values_of(out) if pytorch.is_tensor(out) else out


def _leaves(value: Any) -> Iterator[Any]:
    if isinstance(value, list | tuple):
        for item in value:
            yield from _leaves(item)
    else:
        yield value


def _is_element_wise(function: object) -> bool:
    return isinstance(function, np.ufunc) and function.signature is None


def _overrides_numpy(array: object) -> bool:
    """Whether this ndarray has its own versions of NumPy's functions, as astropy's have."""
    inherited = np.ndarray.__array_function__
    return isinstance(array, np.ndarray) and type(array).__array_function__ is not inherited


def _require_same_units(name: str, args: tuple[Any, ...], keywords: dict[str, Any]) -> None:
    if name in MIX_UNITS:
        return
    named = {key: value for key, value in keywords.items() if key not in WEIGHTS}
    if name == "interp":
        ordinates = [named.pop(key, None) for key in ("fp", "left", "right")]
        foreign.same_units(*args[2:5], *ordinates)
        args = args[:2] + args[5:]
    foreign.same_units(*args, *named.values())
