"""NumPy's ufuncs, for tensors."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from ctensor._array.calling.dialect import dialects, translate
from ctensor._array.dispatch import UfuncBase, run
from ctensor._array.foreign import hidden_in
from ctensor._array.tensor import TensorBase, require_writable
from ctensor._indexed.spellings.at import SCATTER_UFUNCS, ufunc_at
from ctensor._indexed.spellings.operands import destination

if TYPE_CHECKING:
    from ctensor._tensor import Tensor

# PyTorch lets a caller name the operands. The axes are those of `vecdot`.
SPELLINGS: dict[str, str | int] = {
    "input": 0, "other": 1, "exponent": 1, "values": 1,
    "dim": "axis", "dims": "axis", "keepdim": "keepdims", "keep_dims": "keepdims",
}  # fmt: skip


class Ufunc(UfuncBase):
    """A NumPy ufunc that accepts any array-like and returns tensors.

    `extended` takes the calls that have the keyword `trigger`, which NumPy does not know.
    """

    def __init__(
        self, ufunc: np.ufunc, trigger: str = "", extended: Callable[..., Tensor] | None = None
    ) -> None:
        super().__init__(ufunc)
        self.__wrapped__ = ufunc
        self.__name__ = self.__qualname__ = ufunc.__name__
        self.__module__ = "ctensor"
        operands = "x" if ufunc.nin == 1 else "x1, x2"
        self.__doc__ = (
            f"{ufunc.__name__}({operands}, /, out=None, **options)\n\n"
            f"`numpy.{ufunc.__name__}` for tensors, with the same arguments."
        )
        if extended is not None:
            self.__doc__ += f" {extended.__doc__}"
        self._trigger, self._extended = trigger, extended

    def _call(self, args: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
        ufunc = self.__wrapped__
        if keywords:
            args = translate(SPELLINGS, args, keywords)
            if self._extended is not None and self._trigger in keywords:
                return self._extended(*args, **keywords)
        if len(args) > ufunc.nin and "out" not in keywords:
            outs = args[ufunc.nin :]
            args, keywords["out"] = args[: ufunc.nin], outs + (None,) * (ufunc.nout - len(outs))
        return run(ufunc, args, keywords)

    @dialects
    def reduce(self, *args: Any, **keywords: Any) -> Tensor:
        """Combine the elements along an axis, as `numpy.ufunc.reduce`."""
        return run(self.__wrapped__.reduce, args, keywords)

    @dialects
    def accumulate(self, *args: Any, **keywords: Any) -> Tensor:
        """Every partial result of `reduce`, as `numpy.ufunc.accumulate`."""
        return run(self.__wrapped__.accumulate, args, keywords)

    @dialects
    def reduceat(self, *args: Any, **keywords: Any) -> Tensor:
        """Reduce the slices between consecutive indices, as `numpy.ufunc.reduceat`."""
        return run(self.__wrapped__.reduceat, args, keywords)

    def outer(self, a: Any, b: Any, /, **keywords: Any) -> Any:
        """Combine every element of `a` with every element of `b`."""
        return run(self.__wrapped__.outer, (a, b), keywords)

    def at(self, target: Any, key: Any, values: Any = None, /) -> None:
        """Update `target[key]` in place, once for each time that an index occurs."""
        apply_at(self.__wrapped__, target, key, values)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self.__wrapped__, name)  # nin, nout, identity, types and so on

    def __reduce__(self) -> str:
        return self.__name__

    def __repr__(self) -> str:
        return f"<ctensor ufunc {self.__name__!r}>"


def apply_at(ufunc: np.ufunc, target: Any, key: Any, values: Any = None) -> None:
    """`ufunc.at`, on the scatter kernels where they have the operation."""
    if ufunc in SCATTER_UFUNCS and values is not None:
        ufunc_at(ufunc, target, key, values)
        return
    # NumPy's own `at` writes even into read-only memory.
    if isinstance(target, TensorBase):
        require_writable(target)
    else:
        target = destination(target)
        target = target if hidden_in(target) is None else np.asarray(target)  # masked cells stay so
    run(ufunc.at, (target, key) if values is None else (target, key, values), {})
