"""NumPy's `random` module for CPU tensors: the same functions, and the same values from a seed.

The state is ctensor's own, so `numpy.random.seed` does not affect it. A forked child gets a state
of its own.
"""

from __future__ import annotations

import functools as _functools
from typing import Any, Final

import numpy as _np

from ctensor._api import sampling as _sampling
from ctensor._api.sampling import Generator, manual_seed
from ctensor._array.calling.arguments import on_host as _on_host
from ctensor._array.dispatch import call as _call

__all__ = ["Generator", "RandomState", "default_rng", "manual_seed", "seed"]


class RandomState:
    """`numpy.random.RandomState`, with tensors for arrays."""

    def __init__(self, seed: _sampling.Seed | None = None) -> None:
        self._numpy = _np.random.RandomState(_on_host(seed))

    __getattr__: Final = _sampling.numpy_method


def default_rng(seed: _sampling.Seed | None = None) -> Generator:
    """A new stream of random numbers; a Generator is returned as it is."""
    return seed if isinstance(seed, Generator) else Generator(seed)


def seed(seed: int | None = None) -> None:
    """Seed every random function that is not given a generator; None draws a fresh seed."""
    _sampling.manual_seed(Generator().initial_seed() if seed is None else seed)


def __getattr__(name: str) -> Any:
    if name.startswith("_") or not hasattr(_np.random.RandomState, name):
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

    @_functools.wraps(getattr(_sampling.legacy_state(), name))
    def draw(*args: Any, **keywords: Any) -> Any:
        return _call(getattr(_sampling.legacy_state(), name), *args, **keywords)

    draw.__module__, draw.__qualname__ = __name__, name  # where a pickle will look for it
    return globals().setdefault(name, draw)


def __dir__() -> list[str]:
    return [*{*__all__, *(name for name in dir(_np.random.RandomState) if name[0] != "_")}]
