"""What a row of the benchmark is made of."""

import importlib.util
import zlib
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np


@dataclass(frozen=True)
class Contender:
    """One way to do a row's work. Only `run` is timed."""

    run: Callable[[], Any]
    # Turns what the first `run` returned into an array, or a tuple of them, for the check.
    read: Callable[[Any], Any] = lambda result: result


Maker = Callable[[], Contender | Callable[[], Any]]


class Spelling(NamedTuple):
    """One peer's way to write a row's call. Loops `threaded` by hand get a ratio of their own."""

    peer: str
    name: str
    make: Maker
    threaded: bool


@dataclass
class Case:
    """A row's arrays, ctensor's call on them, and each peer's spellings of that call."""

    ours: Contender
    reads: tuple[np.ndarray, ...] = ()  # for the streaming time
    writes: int = 0  # bytes, for the streaming time
    in_place: bool = False  # if not, the `writes` bytes are a new result and not extra memory
    calls: int = 1  # how many calls one `run` makes
    tolerance: float = 0.0  # allowed difference from a peer, relative to the largest value
    spellings: list[Spelling] = field(default_factory=list)

    def peer(self, name: str, spelling: str, threaded: bool = False) -> Callable[[Maker], Maker]:
        """Register a function that imports the peer, prepares, and returns the call to time."""

        def register(make: Maker) -> Maker:
            self.spellings.append(Spelling(name, spelling, make, threaded))
            return make

        return register


@dataclass(frozen=True)
class Row:
    """A named workload. `build` takes a seeded generator and the factor that scales its sizes."""

    name: str
    work: str
    floor: float
    build: Callable[[np.random.Generator, float], Case]
    needs: str | None = None  # a library without which the row cannot run, or has no peer

    @property
    def is_available(self) -> bool:
        return not self.needs or importlib.util.find_spec(self.needs) is not None

    def case(self, scale: float) -> Case:
        """The same arrays in every run and process."""
        return self.build(np.random.default_rng(zlib.crc32(self.name.encode())), scale)


def scaled(size: int, scale: float, axes: int = 1) -> int:
    """`size` times `scale`, the factor being shared between `axes` equal axes."""
    return max(2, round(size * scale ** (1 / axes)))


def resident_zeros(shape: int | tuple[int, ...], dtype: Any = np.float64) -> np.ndarray:
    """Zeros whose pages exist already, so that touching them is not counted as extra memory."""
    return np.full(shape, 0, dtype)
