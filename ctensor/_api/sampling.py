"""Random tensors. NumPy draws the numbers on the host, so a seed gives the same on any device."""

from __future__ import annotations

import functools
import itertools
import math
import operator
import os
import threading
from collections.abc import Callable
from types import MethodType
from typing import TYPE_CHECKING, Any, SupportsIndex, TypeAlias

import numpy as np

from ctensor._api.conversion import asarray, model_of
from ctensor._array.calling.arguments import given, integers, on_host, only_sizes, placement
from ctensor._array.calling.out import deliver
from ctensor._array.calling.types import (
    Array,
    ArrayLike,
    DeviceLike,
    DTypeLike,
    Out,
    Real,
    ShapeLike,
)
from ctensor._array.convert import as_tensor, same_labels, same_units
from ctensor._array.dispatch import call
from ctensor._array.tensor import TensorBase, require_writable
from ctensor._core.dtype import as_dtype

if TYPE_CHECKING:
    from ctensor._tensor import Tensor

__all__ = [
    "Generator", "bernoulli", "initial_seed", "manual_seed", "multinomial", "normal", "rand",
    "rand_like", "randint", "randint_like", "randn", "randn_like", "randperm",
]  # fmt: skip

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
    """Seed every random function that is not given a generator. NumPy's state is left alone.

    A forked child, such as a DataLoader worker, gets its own seed, which `initial_seed()` shows.
    It depends only on this seed and the number of forks since this call, so a seeded program stays
    reproducible. A `Generator` of your own is copied into the child unchanged.
    """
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


# The binary digits of the floats that NumPy cannot draw directly.
NARROW_DIGITS = {"float16": 11, "bfloat16": 8}


def _floats(
    generator: Stream | None, normal: bool, shape: ShapeLike, dtype: DTypeLike | None
) -> Array:
    stream, shape, dtype = stream_of(generator), integers(shape), as_dtype(dtype)
    if dtype.kind == "c":
        parts = _floats(stream, normal, (*shape, 2), np.finfo(dtype).dtype)
        return (parts * math.sqrt(0.5) if normal else parts).view(dtype)[..., 0]
    digits = NARROW_DIGITS.get(dtype.name)
    if dtype.kind != "f" and not digits:
        raise TypeError(f"random floats need a floating or complex dtype, not {dtype}")
    if digits and not normal:
        # Rounding a wider float could give 1.
        return np.asarray(stream.integers(2**digits, size=shape) / 2**digits).astype(dtype)
    draw: Any = stream.standard_normal if normal else stream.random
    return draw(shape, np.float32 if digits else dtype).astype(dtype, copy=False)


def _shape(sizes: tuple[ShapeLike, ...], size: ShapeLike | None) -> ShapeLike:
    return only_sizes(sizes, size) if sizes or size is not None else ()


def rand(
    *sizes: ShapeLike,
    size: ShapeLike | None = None,
    generator: Stream | None = None,
    dtype: DTypeLike | None = None,
    device: DeviceLike | None = None,
    out: Out = None,
    requires_grad: bool = False,
) -> Tensor:
    """Uniform samples from [0, 1), in a shape given as `(2, 3)` or `2, 3`."""
    dtype, device = placement(dtype, device, out, requires_grad)
    values = _floats(generator, False, _shape(sizes, size), dtype)
    return deliver(asarray(values, device=device), out, resize=True)


def randn(
    *sizes: ShapeLike,
    size: ShapeLike | None = None,
    generator: Stream | None = None,
    dtype: DTypeLike | None = None,
    device: DeviceLike | None = None,
    out: Out = None,
    requires_grad: bool = False,
) -> Tensor:
    """Samples from the standard normal distribution, in a shape given as `(2, 3)` or `2, 3`."""
    dtype, device = placement(dtype, device, out, requires_grad)
    values = _floats(generator, True, _shape(sizes, size), dtype)
    return deliver(asarray(values, device=device), out, resize=True)


def randint(
    *args: ShapeLike,
    low: int = 0,
    high: int | None = None,
    size: ShapeLike | None = None,
    generator: Stream | None = None,
    dtype: DTypeLike | None = None,
    device: DeviceLike | None = None,
    out: Out = None,
    requires_grad: bool = False,
) -> Tensor:
    """Uniform integers from [low, high): `randint(high, size)` or `randint(low, high, size)`."""
    dtype, device = placement(dtype, device, out, requires_grad)
    rest: list[Any] = list(args)
    if size is None and rest and hasattr(rest[-1], "__iter__"):
        size = rest.pop()
    if high is None and rest:
        high = rest.pop()
    if size is None or high is None or len(rest) > 1:
        raise TypeError("expected randint(high, size) or randint(low, high, size), size a tuple")
    low, high = operator.index(rest[0] if rest else low), operator.index(high)
    dtype = as_dtype(np.int64 if dtype is None else dtype)
    drawn = dtype if dtype.kind in "biu" else np.int64
    values = stream_of(generator).integers(low, high, integers(size), drawn)
    return deliver(asarray(np.asarray(values), dtype, device=device), out, resize=True)


def randperm(
    n: SupportsIndex,
    *,
    generator: Stream | None = None,
    dtype: DTypeLike | None = None,
    device: DeviceLike | None = None,
    out: Out = None,
    requires_grad: bool = False,
) -> Tensor:
    """The integers from 0 to `n - 1` in random order."""
    dtype, device = placement(dtype, device, out, requires_grad)
    if operator.index(n) < 0:
        raise ValueError(f"n must not be negative, but is {n}")
    order = stream_of(generator).permutation(operator.index(n))
    values = order if dtype is None else order.astype(as_dtype(dtype))
    if dtype is not None and not np.array_equal(values, order):
        raise OverflowError(f"{values.dtype} cannot hold every integer below {n}")
    return deliver(asarray(values, device=device), out, resize=True)


def _like(input: ArrayLike, **options: object) -> dict[str, Any]:
    """A sampler's keywords for the shape, dtype and device of `input`, unless `options` differ."""
    model = model_of(input)
    return {"size": model.shape, "dtype": model.dtype, "device": model.device, **given(**options)}


def rand_like(
    input: ArrayLike,
    *,
    generator: Stream | None = None,
    dtype: DTypeLike | None = None,
    device: DeviceLike | None = None,
    out: Out = None,
    requires_grad: bool = False,
) -> Tensor:
    """`rand` with the shape, dtype and device of `input`."""
    options = _like(input, dtype=dtype, device=device)
    return rand(**options, generator=generator, out=out, requires_grad=requires_grad)


def randn_like(
    input: ArrayLike,
    *,
    generator: Stream | None = None,
    dtype: DTypeLike | None = None,
    device: DeviceLike | None = None,
    out: Out = None,
    requires_grad: bool = False,
) -> Tensor:
    """`randn` with the shape, dtype and device of `input`."""
    options = _like(input, dtype=dtype, device=device)
    return randn(**options, generator=generator, out=out, requires_grad=requires_grad)


def randint_like(
    input: ArrayLike,
    *bounds: int,
    low: int | None = None,
    high: int | None = None,
    generator: Stream | None = None,
    dtype: DTypeLike | None = None,
    device: DeviceLike | None = None,
    out: Out = None,
    requires_grad: bool = False,
) -> Tensor:
    """`randint` from `high` or `low, high`, with the shape, dtype and device of `input`."""
    options = _like(input, low=low, high=high, dtype=dtype, device=device)
    return randint(*bounds, **options, generator=generator, out=out, requires_grad=requires_grad)


def normal(
    mean: ArrayLike = 0.0,
    std: ArrayLike = 1.0,
    size: ShapeLike | None = None,
    *,
    generator: Stream | None = None,
    dtype: DTypeLike | None = None,
    device: DeviceLike | None = None,
    out: Out = None,
    requires_grad: bool = False,
) -> Tensor:
    """Normal samples, in shape `size` or else in the shape that `mean` and `std` broadcast to."""
    dtype, device = placement(dtype, device, out, requires_grad)
    for model in (mean, std):
        if isinstance(model, TensorBase):
            device = model.device if device is None else device
            dtype = model.dtype if dtype is None and model.dtype.kind in "fc" else dtype
    same_units(mean, std)
    same_labels(mean, std)
    mean, std = np.asarray(on_host(mean)), np.asarray(on_host(std))
    if not np.all(std >= 0):
        raise ValueError("std must not be negative or NaN")
    shape = np.broadcast_shapes(mean.shape, std.shape) if size is None else size
    values = _floats(generator, True, shape, dtype)
    return deliver(asarray(mean + std * values, values.dtype, device=device), out, resize=True)


def _coin_flips(generator: Stream | None, p: ArrayLike, shape: tuple[int, ...]) -> Array:
    chance = np.asarray(on_host(p))
    if not np.all((chance >= 0) & (chance <= 1)):
        raise ValueError("probabilities must be from 0 to 1")
    return np.asarray(stream_of(generator).random(shape) < chance)


def bernoulli(input: ArrayLike, *, generator: Stream | None = None) -> Tensor:
    """Ones with the probabilities in `input`, and otherwise zeros."""
    chance = as_tensor(input)
    return asarray(_coin_flips(generator, chance, chance.shape), chance.dtype, device=chance.device)


def bernoulli_(self: Tensor, p: ArrayLike = 0.5, *, generator: Stream | None = None) -> Tensor:
    """Fill with ones with probability `p`, and otherwise zeros."""
    require_writable(self)
    return self.copy_(_coin_flips(generator, p, self.shape))


def uniform_(
    self: Tensor, a: Real = 0.0, b: Real = 1.0, *, generator: Stream | None = None
) -> Tensor:
    """Fill with uniform samples from [a, b)."""
    require_writable(self)
    low, high = float(a), float(b)
    if not low <= high:
        raise ValueError(f"the range [{a}, {b}) is reversed")
    values = _floats(generator, False, self.shape, self.dtype)
    corner = complex(low, low) if values.dtype.kind == "c" else low
    values = np.asarray(corner + (high - low) * values).astype(self.dtype, copy=False)
    if values.dtype.kind != "c":
        values[values >= high] = low  # rounding can reach the open end
    return self.copy_(values)


def normal_(
    self: Tensor, mean: Real = 0.0, std: Real = 1.0, *, generator: Stream | None = None
) -> Tensor:
    """Fill with normal samples."""
    require_writable(self)
    return self.copy_(normal(mean, std, self.shape, generator=generator, dtype=self.dtype))


def exponential_(self: Tensor, lambd: Real = 1.0, *, generator: Stream | None = None) -> Tensor:
    """Fill with exponential samples of rate `lambd`."""
    require_writable(self)
    if not lambd > 0:
        raise ValueError(f"the rate must be positive, not {lambd}")
    if "float" not in self.dtype.name:
        raise TypeError(f"exponential samples need a floating dtype, not {self.dtype}")
    return self.copy_(stream_of(generator).exponential(1 / float(lambd), self.shape))


def _draw_freely(rows: Array, count: int, stream: np.random.Generator) -> Array:
    """A binary search of every row's running total at once."""
    totals = rows.cumsum(axis=1)
    totals /= totals[:, -1:]
    points, width = stream.random((len(rows), count)), rows.shape[1]
    starts = np.arange(0, rows.size, width)[:, None]
    found = np.repeat(starts, count, axis=1)
    while width > 1:
        half = width // 2
        found += half * (totals.take(found + (half - 1)) <= points)
        width -= half
    found -= starts
    return found


def _draw_distinct(rows: Array, count: int, stream: np.random.Generator) -> Array:
    """Each position waits an exponential time at its own rate, and the first to arrive win."""
    if np.count_nonzero(rows, axis=1).min() < count:
        raise ValueError("cannot take a larger sample than a row's non-zero weights")
    with np.errstate(all="ignore"):  # logarithms keep a tiny weight ahead of a zero one
        times = np.log(stream.standard_exponential(rows.shape)) - np.log(rows)
    if rows.shape[1] <= 4 * count:
        return np.ascontiguousarray(times.argsort(axis=1)[:, :count])
    first = times.argpartition(count - 1, axis=1)[:, :count]
    return np.take_along_axis(first, np.take_along_axis(times, first, 1).argsort(axis=1), 1)


def multinomial(
    input: ArrayLike,
    num_samples: int,
    replacement: bool = False,
    *,
    generator: Stream | None = None,
) -> Tensor:
    """Positions drawn from a vector of weights, or from each row of a matrix of them."""
    tensor = as_tensor(input)
    if tensor.ndim not in (1, 2):
        raise ValueError(f"the weights must be a vector or a matrix, not of shape {tensor.shape}")
    rows = np.atleast_2d(on_host(tensor)).astype(np.float64, casting="same_kind")
    if not (np.all(np.isfinite(rows) & (rows >= 0)) and rows.any(axis=1).all()):
        raise ValueError("the weights must be finite, not negative, and not all zero")
    stream, count = stream_of(generator), operator.index(num_samples)
    if count < 0:
        raise ValueError(f"num_samples cannot be negative, but is {count}")
    rows /= rows.max(axis=1, keepdims=True, initial=0)  # so that no sum can overflow
    if len(rows) == 1:
        draws = stream.choice(rows.size, (1, count), replacement, rows[0] / rows.sum())
    elif rows.size == 0 or count == 0:
        draws = np.empty((len(rows), count), np.int64)
    elif replacement or count == 1:
        draws = _draw_freely(rows, count, stream)
    else:
        draws = _draw_distinct(rows, count, stream)
    return asarray(draws if tensor.ndim == 2 else draws[0], device=tensor.device)


def random_(self: Tensor, *bounds: int, generator: Stream | None = None) -> Tensor:
    """Fill with uniform integers below `high`, from `low, high`, or up to the dtype's limit."""
    require_writable(self)
    if not bounds:
        if self.dtype.kind in "biu":
            bounds = (2 if self.dtype.kind == "b" else np.iinfo(self.dtype).max + 1,)
        else:
            bounds = (2 ** (NARROW_DIGITS.get(self.dtype.name) or np.finfo(self.dtype).nmant + 1),)
    return self.copy_(randint_like(self, *bounds, generator=generator))
