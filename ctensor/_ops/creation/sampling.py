"""Random tensors. NumPy draws the numbers on the host, so a seed gives the same on any device."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from ctensor._base.convert import as_tensor
from ctensor._base.dispatch import call
from ctensor._base.tensor import TensorBase, require_writable
from ctensor._core.dtype import as_dtype
from ctensor._ops.calling.arguments import (
    ArrayLike,
    Device,
    DTypeLike,
    ShapeLike,
    constructor,
    integers,
    on_host,
    only_sizes,
)
from ctensor._ops.creation.sources import asarray

if TYPE_CHECKING:
    from ctensor._tensor import Tensor


def returning_tensors(draw: Callable[..., Any]) -> Callable[..., Any]:
    """One of NumPy's random methods, taking and returning tensors."""

    @functools.wraps(draw)
    def on_tensors(*args: Any, **keywords: Any) -> Any:
        return call(draw, *args, **keywords)

    return on_tensors


def numpy_method(self: Any, name: str) -> Any:
    """The `__getattr__` of a class that stands for the source of random numbers in `_numpy`."""
    if name.startswith("_"):
        raise AttributeError(name)
    found = getattr(self._numpy, name)
    return returning_tensors(found) if callable(found) else found


class Generator:
    """A stream of random numbers, for `generator=`.

    It also has every method of `numpy.random.Generator`, with tensors for arrays.
    """

    __module__ = "ctensor"

    def __init__(self, seed: Any = None) -> None:
        self._seed = np.random.SeedSequence().entropy if seed is None else on_host(seed)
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


# Both are made on first use, because importing numpy.random is slow.
@functools.cache
def _default_generator() -> Generator:
    return Generator()


@functools.cache
def legacy_state() -> np.random.RandomState:
    """The state behind the functions of `ctensor.random`."""
    return np.random.RandomState()


def manual_seed(seed: int) -> Generator:
    """Seed every random function that is not given a generator. NumPy's state is left alone."""
    generator = _default_generator().manual_seed(seed)
    legacy_state().seed(generator.initial_seed() % 2**32)
    return generator


def initial_seed() -> int:
    """The seed that the default stream started from."""
    return _default_generator().initial_seed()


def _stream(generator: Any) -> np.random.Generator:
    if generator is None or isinstance(generator, Generator):
        return (generator or _default_generator())._numpy
    if not isinstance(generator, np.random.Generator):
        raise TypeError(f"expected a Generator of ctensor or NumPy, not {type(generator).__name__}")
    return generator


# The binary digits of the floats that NumPy cannot draw directly.
NARROW_DIGITS = {"float16": 11, "bfloat16": 8}


def _floats(generator: Any, normal: bool, shape: ShapeLike, dtype: DTypeLike) -> np.ndarray:
    stream, shape, dtype = _stream(generator), integers(shape), as_dtype(dtype)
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


def _float_sampler(name: str, normal: bool, summary: str) -> Callable[..., Tensor]:
    def sample(
        *sizes: Any,
        size: ShapeLike = None,
        generator: Any = None,
        dtype: DTypeLike = None,
        device: Device = None,
    ) -> Tensor:
        shape = only_sizes(sizes, size) if sizes or size is not None else ()
        return asarray(_floats(generator, normal, shape, dtype), device=device)

    sample.__name__ = sample.__qualname__ = name
    sample.__doc__ = f"{summary}, in a shape given as `(2, 3)` or `2, 3`."
    return constructor(sample)


rand = _float_sampler("rand", False, "Uniform samples from [0, 1)")
randn = _float_sampler("randn", True, "Samples from the standard normal distribution")


@constructor
def randint(
    *args: Any,
    low: int = 0,
    high: int | None = None,
    size: ShapeLike = None,
    generator: Any = None,
    dtype: DTypeLike = None,
    device: Device = None,
) -> Tensor:
    """Uniform integers from [low, high): `randint(high, size)` or `randint(low, high, size)`."""
    given = list(args)
    if size is None and given and hasattr(given[-1], "__iter__"):
        size = given.pop()
    if high is None and given:
        high = given.pop()
    if size is None or high is None or len(given) > 1:
        raise TypeError("expected randint(high, size) or randint(low, high, size), size a tuple")
    low, high = operator.index(given[0] if given else low), operator.index(high)
    dtype = as_dtype(np.int64 if dtype is None else dtype)
    drawn = dtype if dtype.kind in "biu" else np.int64
    values = _stream(generator).integers(low, high, integers(size), drawn)
    return asarray(np.asarray(values), dtype, device=device)


@constructor
def randperm(
    n: int, *, generator: Any = None, dtype: DTypeLike = None, device: Device = None
) -> Tensor:
    """The integers from 0 to `n - 1` in random order."""
    if operator.index(n) < 0:
        raise ValueError(f"n must not be negative, but is {n}")
    order = _stream(generator).permutation(operator.index(n))
    values = order if dtype is None else order.astype(as_dtype(dtype))
    if dtype is not None and not np.array_equal(values, order):
        raise OverflowError(f"{values.dtype} cannot hold every integer below {n}")
    return asarray(values, device=device)


def _like(sample: Callable[..., Tensor], input: ArrayLike, *bounds: int, **options: Any) -> Tensor:
    model = as_tensor(input)
    given = {name: value for name, value in options.items() if value is not None}
    return sample(*bounds, model.shape, **{"dtype": model.dtype, "device": model.device, **given})


def rand_like(input: ArrayLike, **options: Any) -> Tensor:
    """`rand` with the shape, dtype and device of `input`."""
    return _like(rand, input, **options)


def randn_like(input: ArrayLike, **options: Any) -> Tensor:
    """`randn` with the shape, dtype and device of `input`."""
    return _like(randn, input, **options)


def randint_like(input: ArrayLike, *bounds: int, **options: Any) -> Tensor:
    """`randint` from `high` or `low, high`, with the shape, dtype and device of `input`."""
    return _like(randint, input, *bounds, **options)


@constructor
def normal(
    mean: ArrayLike = 0.0,
    std: ArrayLike = 1.0,
    size: ShapeLike = None,
    *,
    generator: Any = None,
    dtype: DTypeLike = None,
    device: Device = None,
) -> Tensor:
    """Normal samples, in shape `size` or else in the shape that `mean` and `std` broadcast to."""
    for model in (mean, std):
        if isinstance(model, TensorBase):
            device = model.device if device is None else device
            dtype = model.dtype if dtype is None and model.dtype.kind in "fc" else dtype
    mean, std = np.asarray(on_host(mean)), np.asarray(on_host(std))
    if not np.all(std >= 0):
        raise ValueError("std must not be negative or NaN")
    shape = np.broadcast_shapes(mean.shape, std.shape) if size is None else size
    values = _floats(generator, True, shape, dtype)
    return asarray(mean + std * values, values.dtype, device=device)


def _coin_flips(generator: Any, p: ArrayLike, shape: ShapeLike) -> np.ndarray:
    chance = np.asarray(on_host(p))
    if not np.all((chance >= 0) & (chance <= 1)):
        raise ValueError("probabilities must be from 0 to 1")
    return np.asarray(_stream(generator).random(shape) < chance)


def bernoulli(input: ArrayLike, *, generator: Any = None) -> Tensor:
    """Ones with the probabilities in `input`, and otherwise zeros."""
    chance = as_tensor(input)
    return asarray(_coin_flips(generator, chance, chance.shape), chance.dtype, device=chance.device)


def bernoulli_(self: Tensor, p: ArrayLike = 0.5, *, generator: Any = None) -> Tensor:
    """Fill with ones with probability `p`, and otherwise zeros."""
    require_writable(self)
    return self.copy_(_coin_flips(generator, p, self.shape))


def uniform_(self: Tensor, a: float = 0.0, b: float = 1.0, *, generator: Any = None) -> Tensor:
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


def normal_(self: Tensor, mean: float = 0.0, std: float = 1.0, *, generator: Any = None) -> Tensor:
    """Fill with normal samples."""
    require_writable(self)
    return self.copy_(normal(mean, std, self.shape, generator=generator, dtype=self.dtype))


def exponential_(self: Tensor, lambd: float = 1.0, *, generator: Any = None) -> Tensor:
    """Fill with exponential samples of rate `lambd`."""
    require_writable(self)
    if not lambd > 0:
        raise ValueError(f"the rate must be positive, not {lambd}")
    if "float" not in self.dtype.name:
        raise TypeError(f"exponential samples need a floating dtype, not {self.dtype}")
    return self.copy_(_stream(generator).exponential(1 / float(lambd), self.shape))


def multinomial(
    input: ArrayLike, num_samples: int, replacement: bool = False, *, generator: Any = None
) -> Tensor:
    """Positions drawn from a vector of weights, or from each row of a matrix of them."""
    tensor = as_tensor(input)
    if tensor.ndim not in (1, 2):
        raise ValueError(f"the weights must be a vector or a matrix, not of shape {tensor.shape}")
    rows = np.atleast_2d(on_host(tensor)).astype(np.float64, casting="same_kind")
    if not (np.all(np.isfinite(rows) & (rows >= 0)) and rows.any(axis=1).all()):
        raise ValueError("the weights must be finite, not negative, and not all zero")
    stream = _stream(generator)
    draws = np.empty((len(rows), operator.index(num_samples)), np.int64)
    for drawn, row in zip(draws, rows, strict=True):
        row /= row.max()  # so that the sum cannot overflow
        drawn[:] = stream.choice(len(row), len(drawn), replacement, row / row.sum())
    return asarray(draws if tensor.ndim == 2 else draws[0], device=tensor.device)


def random_(self: Tensor, *bounds: int, generator: Any = None) -> Tensor:
    """Fill with uniform integers below `high`, from `low, high`, or up to the dtype's limit."""
    require_writable(self)
    if not bounds:
        if self.dtype.kind in "biu":
            bounds = (2 if self.dtype.kind == "b" else np.iinfo(self.dtype).max + 1,)
        else:
            bounds = (2 ** (NARROW_DIGITS.get(self.dtype.name) or np.finfo(self.dtype).nmant + 1),)
    return self.copy_(randint_like(self, *bounds, generator=generator))
