"""Text forms of a tensor. NumPy lays the numbers out, under options that are ctensor's own."""

from __future__ import annotations

import contextlib
import itertools
import operator
import sys
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, Literal, TypeAlias

import numpy as np

from ctensor._array.calling.arguments import given, on_host
from ctensor._array.calling.types import Array

if TYPE_CHECKING:
    from ctensor._tensor import Tensor

__all__ = ["get_printoptions", "printoptions", "set_printoptions"]

Profile: TypeAlias = Literal["default", "short", "full"]

DEFAULTS = {"precision": 8, "threshold": 1000, "edgeitems": 3, "linewidth": 75, "suppress": False}
PROFILES = {
    "default": DEFAULTS,
    "short": {**DEFAULTS, "precision": 2, "edgeitems": 2},
    "full": {**DEFAULTS, "threshold": sys.maxsize},
}
IMPLIED_DTYPES = ("bool", "int64", "float64", "complex128")

_options: dict[str, Any] = dict(DEFAULTS)


def set_printoptions(
    precision: int | None = None,
    threshold: float | None = None,
    edgeitems: int | None = None,
    linewidth: int | None = None,
    suppress: bool | None = None,
    *,
    profile: Profile | None = None,
    sci_mode: bool | None = None,
) -> None:
    """Change how tensors print. NumPy's own options are left alone.

    A tensor with more than `threshold` elements shows `edgeitems` at each end of each axis.
    `suppress=True` or `sci_mode=False` avoids exponents for small numbers. `profile` ("default",
    "short" or "full") resets the options first.
    """
    if isinstance(suppress, str):  # PyTorch's fifth argument
        raise TypeError(f"suppress must be True or False; write profile={suppress!r}")
    if profile is not None and profile not in PROFILES:
        raise ValueError(f"profile must be one of {', '.join(PROFILES)}, not {profile!r}")
    chosen: dict[str, Any] = dict(PROFILES[profile]) if profile else {}
    if isinstance(threshold, float):
        threshold = int(min(threshold, sys.maxsize))
    counts = given(
        precision=precision, threshold=threshold, edgeitems=edgeitems, linewidth=linewidth
    )
    for name, count in counts.items():
        chosen[name] = operator.index(count)
        if chosen[name] < 0:
            raise ValueError(f"{name} must not be negative, but is {count}")
    if sci_mode is not None:
        chosen["suppress"] = not sci_mode
    if suppress is not None:
        chosen["suppress"] = bool(suppress)
    _options.update(chosen)


def get_printoptions() -> dict[str, Any]:
    """The current options, as keywords for `set_printoptions`."""
    return dict(_options)


@contextlib.contextmanager
def printoptions(
    precision: int | None = None,
    threshold: float | None = None,
    edgeitems: int | None = None,
    linewidth: int | None = None,
    suppress: bool | None = None,
    *,
    profile: Profile | None = None,
    sci_mode: bool | None = None,
) -> Iterator[dict[str, Any]]:
    """`set_printoptions` for the length of a `with` block."""
    before = get_printoptions()
    set_printoptions(
        precision, threshold, edgeitems, linewidth, suppress, profile=profile, sci_mode=sci_mode
    )
    try:
        yield get_printoptions()
    finally:
        _options.update(before)


def _edges(tensor: Tensor, count: int) -> Array:
    """The `count` items at each end of each axis, with one between them that is never shown."""
    shape = [min(extent, 2 * count + 1) for extent in tensor.shape]
    ends = [
        [slice(None)] if kept == extent else [slice(count + 1), slice(-count - 1, None)]
        for kept, extent in zip(shape, tensor.shape, strict=True)
    ]
    edges = np.empty(shape, tensor.dtype)
    for corner in itertools.product(*ends):
        edges[corner] = on_host(tensor[corner])
    return edges


def _is_abridged(tensor: Tensor) -> bool:
    return tensor.ndim > 0 and tensor.size > _options["threshold"]


def _shown(tensor: Tensor) -> Array:
    values = _edges(tensor, _options["edgeitems"]) if _is_abridged(tensor) else on_host(tensor)
    return values.astype(np.float32) if tensor.dtype.name == "bfloat16" else values


def _lay_out(tensor: Tensor, separator: str, prefix: str = "", suffix: str = "") -> str:
    return np.array2string(
        _shown(tensor),
        max_line_width=_options["linewidth"],
        precision=_options["precision"],
        suppress_small=_options["suppress"],
        threshold=0 if _is_abridged(tensor) else sys.maxsize,
        edgeitems=_options["edgeitems"],
        separator=separator,
        prefix=prefix,
        suffix=suffix,
    )


def to_repr(self: Tensor) -> str:
    """The values, then the shape, dtype and device where the values do not imply them."""
    prefix = "tensor("
    notes = []
    if _is_abridged(self) or (self.size == 0 and self.ndim != 1):
        notes.append(f"shape={self.shape}")
    if self.dtype.name not in IMPLIED_DTYPES or self.size == 0:
        notes.append(f"dtype={self.dtype.name}")
    if self.is_cuda:
        notes.append(f"device='{self.device}'")
    text = prefix + _lay_out(self, ", ", prefix, ")")
    if not notes:
        return text + ")"
    ending = ", ".join(notes) + ")"
    fits = len(text.rpartition("\n")[2]) + len(ending) + 2 <= _options["linewidth"]
    return text + (", " if fits else ",\n" + " " * len(prefix)) + ending


def to_str(self: Tensor) -> str:
    """The values alone, as NumPy prints them."""
    return _lay_out(self, " ") if self.ndim else str(_shown(self)[()])


def to_format(self: Tensor, spec: str) -> str:
    """A 0-d tensor takes the format of a number; any other takes only the empty one."""
    if not spec:
        return to_str(self)
    if self.ndim:
        raise TypeError(f"format {spec!r} needs a 0-d tensor, but the shape is {self.shape}")
    return format(self.item(), spec)
