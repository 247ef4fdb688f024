"""Keeps SciPy's in-place methods from damaging the tensor whose arrays a SciPy array shares."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

# These move entries within the arrays, which would leave the tensor invalid, or valid and wrong.
RESTRUCTURING = ("eliminate_zeros", "resize")
# These write values, which the tensor is meant to see.
WRITING = ("__imul__", "__itruediv__", "__setitem__", "setdiag")
ARRAYS = ("data", "indices", "indptr")


def guarded(matrix: Any) -> Any:
    """`matrix`, which from now on takes its own arrays before it would write where it must not."""
    frozen = not matrix.data.flags.writeable
    if frozen or matrix.format == "csr":
        matrix.__class__ = guarded_class(matrix.__class__, RESTRUCTURING + WRITING * frozen)
    return matrix


@functools.cache
def guarded_class(plain: Any, methods: tuple[str, ...]) -> type:
    def after_copying(name: str) -> Callable[..., Any]:
        @functools.wraps(getattr(plain, name))
        def method(self: Any, *args: Any, **options: Any) -> Any:
            vars(self).update({key: vars(self)[key].copy() for key in ARRAYS if key in vars(self)})
            self.__class__ = plain
            return getattr(self, name)(*args, **options)

        return method

    members = {name: after_copying(name) for name in methods if hasattr(plain, name)}
    # SciPy makes its results by calling an operand's class. They, and pickles, are plain.
    members["__new__"] = lambda _, *args, **options: plain(*args, **options)
    members["__reduce_ex__"] = lambda self, _: (plain, (self.shape,), vars(self))
    return type(plain.__name__, (plain,), {**members, "__slots__": (), "__module__": __name__})
