"""Streams of random numbers, and their seeds."""

from __future__ import annotations

import functools
import itertools
import operator
import os
import threading
from collections.abc import Callable
from types import MethodType
from typing import Any, TypeAlias

import numpy as np

from ctensor._array.calling.arguments import on_host
from ctensor._array.calling.types import ArrayLike
from ctensor._array.dispatch import call

# Quoted, so that numpy.random is not imported.
Seed: TypeAlias = "ArrayLike | Stream | np.random.SeedSequence | np.random.BitGenerator"
Stream: TypeAlias = "Generator | np.random.Generator"


def numpy_method(self: Any, name: str) -> Any:
    """The `__getattr__` of a class that stands for the source of random numbers in `_numpy`."""
    if name.startswith("_"):
        raise AttributeError(name)
    found = getattr(self._numpy, name)
    return MethodType(_drawing(self._numpy.__class__, name), self) if callable(found) else found


@functools.cache
def _drawing(source: type, name: str) -> Callable[..., Any]:
    """One of NumPy's random methods, on tensors. It looks the stream up, as seeds replace it."""

    @functools.wraps(getattr(source, name))
    def draw(self: Any, /, *args: Any, **keywords: Any) -> Any:
        return call(getattr(self._numpy, name), *args, **keywords)

    return draw


class Generator:
    """A stream of random numbers, for `generator=`.

    It also has every method of `numpy.random.Generator`, with tensors for arrays.
    """

    __module__ = "ctensor"

    def __init__(self, seed: Seed | None = None) -> None:
        self._seed: Any = np.random.SeedSequence().entropy if seed is None else on_host(seed)
        self._numpy = np.random.default_rng(self._seed)

    def manual_seed(self, seed: int) -> Generator:
        """Restart the stream from `seed`."""
        seed = operator.index(seed)
        self._seed = seed % 2**64 if seed < 0 else seed
        self._numpy = np.random.default_rng(self._seed)
        return self

    def initial_seed(self) -> Any:
        """The seed that the stream started from."""
        return self._seed

    __getattr__ = numpy_method


# Made on first use, because importing numpy.random is slow. Threads that race all get the first.
_made: dict[str, Any] = {}


def _default_generator() -> Generator:
    return _made.get("default") or _made.setdefault("default", Generator())


def legacy_state() -> np.random.RandomState:
    """The state behind the functions of `ctensor.random`."""
    return _made.get("legacy") or _made.setdefault("legacy", np.random.RandomState())


def manual_seed(seed: int) -> Generator:
    """Seed every random function that is not given a generator. NumPy's state is left alone."""
    global _fork_numbers
    generator = _default_generator().manual_seed(seed)
    _fork_numbers = itertools.count()
    legacy_state().seed(generator.initial_seed() % 2**32)
    return generator


def initial_seed() -> int:
    """The seed that the default stream started from."""
    return _default_generator().initial_seed()


_fork_numbers = itertools.count()  # since the last seed
_forking = threading.local()


def _number_fork() -> None:
    _forking.number = next(_fork_numbers)


def _reseed_child() -> None:
    """Seed a forked child from its parent's seed and its own number. The parent draws nothing."""
    _made.pop("legacy", None)  # another of the parent's threads may have held its lock
    if "default" in _made:
        number = getattr(_forking, "number", os.getpid())  # a fork in C may run only this hook
        sequence = np.random.SeedSequence(initial_seed(), spawn_key=(number,))
        manual_seed(sequence.generate_state(1, np.uint64).item())


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_number_fork, after_in_child=_reseed_child)


def stream_of(generator: Stream | None) -> np.random.Generator:
    if generator is None or isinstance(generator, Generator):
        return (generator or _default_generator())._numpy
    if not isinstance(generator, np.random.Generator):
        raise TypeError(f"expected a Generator of ctensor or NumPy, not {type(generator).__name__}")
    return generator
