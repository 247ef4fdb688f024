"""NumPy's ufuncs, for tensors."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Generic, TypeVar

import numpy as np

from ctensor._base.dispatch import run, run_politely
from ctensor._base.tensor import TensorBase, require_writable
from ctensor._ops.calling.dialect import numpy_keywords
from ctensor._ops.indexing.at import SCATTER_UFUNCS, ufunc_at

if TYPE_CHECKING:
    from ctensor._tensor import Tensor

Result = TypeVar("Result")

# PyTorch lets a caller name the operands.
OPERAND_KEYWORDS = ("input", "other", "exponent")


class Ufunc(Generic[Result]):
    """A NumPy ufunc that accepts any array-like and returns tensors.

    `extended` takes the calls that have the keyword `trigger`, which NumPy does not know.
    """

    def __init__(
        self, ufunc: np.ufunc, trigger: str = "", extended: Callable[..., Result] | None = None
    ) -> None:
        self.__wrapped__ = ufunc
        self.__name__ = self.__qualname__ = ufunc.__name__
        self.__module__ = "ctensor"
        self.__doc__ = f"`numpy.{ufunc.__name__}` for tensors, with the same arguments."
        if extended is not None:
            self.__doc__ += f" {extended.__doc__}"
        self._trigger, self._extended = trigger, extended

    def __call__(self, *args: Any, **keywords: Any) -> Result:
        ufunc = self.__wrapped__
        if keywords:
            args += tuple(keywords.pop(name) for name in OPERAND_KEYWORDS if name in keywords)
            if self._extended is not None and self._trigger in keywords:
                return self._extended(*args, **keywords)
            keywords = numpy_keywords(keywords)
        if len(args) > ufunc.nin and "out" not in keywords:
            outs = args[ufunc.nin :]
            args, keywords["out"] = args[: ufunc.nin], outs + (None,) * (ufunc.nout - len(outs))
        return run(ufunc, args, keywords)

    def reduce(self, *args: Any, **keywords: Any) -> Tensor:
        """Combine the elements along an axis, as `numpy.ufunc.reduce`."""
        return run(self.__wrapped__.reduce, args, numpy_keywords(keywords))

    def accumulate(self, *args: Any, **keywords: Any) -> Tensor:
        """Every partial result of `reduce`, as `numpy.ufunc.accumulate`."""
        return run(self.__wrapped__.accumulate, args, numpy_keywords(keywords))

    def reduceat(self, *args: Any, **keywords: Any) -> Tensor:
        """Reduce the slices between consecutive indices, as `numpy.ufunc.reduceat`."""
        return run(self.__wrapped__.reduceat, args, numpy_keywords(keywords))

    def outer(self, a: Any, b: Any, /, **keywords: Any) -> Result:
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
    elif isinstance(target, np.ndarray) and not target.flags.writeable:
        raise ValueError("the destination is read-only")
    run_politely(ufunc.at, (target, key) if values is None else (target, key, values), {})
