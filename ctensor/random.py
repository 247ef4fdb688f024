"""NumPy's `random` module for CPU tensors: the same functions, and the same values from a seed.

The state is ctensor's own, so `numpy.random.seed` does not affect it.
"""

from __future__ import annotations

from typing import Any

from ctensor._ops.structure import sampling as _sampling
from ctensor._ops.structure.sampling import Generator

__all__ = ["Generator", "default_rng", "seed"]


def default_rng(seed: Any = None) -> Generator:
    """A new stream of random numbers; a Generator is returned as it is."""
    return seed if isinstance(seed, Generator) else Generator(seed)


def seed(seed: int | None = None) -> None:
    """Seed every random function that is not given a generator; None draws a fresh seed."""
    _sampling.manual_seed(Generator().initial_seed() if seed is None else seed)


def __getattr__(name: str) -> Any:
    if name.startswith("_") or not hasattr(_sampling.legacy_state(), name):
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return _sampling.returning_tensors(getattr(_sampling.legacy_state(), name))
