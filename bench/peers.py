"""The peers, each imported only when a selected row needs it."""

import importlib.metadata
from collections.abc import Callable
from typing import Any

import numpy as np

from bench.case import Contender
from bench.machine import core_count

PEERS = (
    *("numpy", "numba", "torch", "jax", "numpy_groupies", "scipy", "abacusutils", "fast_histogram"),
    *("boost_histogram", "pandas", "polars", "duckdb", "numbagg", "flox"),
)
UNCHECKED = "promise_in_bounds"  # JAX's fastest indexing mode


def version(peer: str) -> str | None:
    """The installed version of `peer`, or None."""
    try:
        return importlib.metadata.version(peer)
    except importlib.metadata.PackageNotFoundError:
        return None


def load_torch(*arrays: np.ndarray) -> tuple[Any, ...]:
    """PyTorch on every core, followed by a zero-copy tensor for each of `arrays`."""
    import torch

    torch.set_num_threads(core_count())
    return (torch, *map(torch.from_numpy, arrays))


def load_jax() -> Any:
    """JAX on the CPU, with 64-bit types."""
    import jax

    jax.config.update("jax_enable_x64", True)
    jax.config.update("jax_platforms", "cpu")
    return jax


def jitted(function: Callable[..., Any], *arrays: np.ndarray) -> Contender:
    """`function` compiled by JAX, over arrays that it holds already."""
    jax = load_jax()
    compiled, held = jax.jit(function), jax.device_put(arrays)
    return Contender(lambda: jax.block_until_ready(compiled(*held)))


def jitted_in_place(
    function: Callable[..., Any], target: np.ndarray, *arrays: np.ndarray
) -> Contender:
    """As `jitted`, but the target is donated, which lets XLA update it without a copy."""
    jax = load_jax()
    compiled, held = jax.jit(function, donate_argnums=0), jax.device_put(arrays)
    state = jax.numpy.array(target)

    def run() -> Any:
        nonlocal state
        state = compiled(state, *held).block_until_ready()
        return state

    # A copy, because a NumPy view of the buffer would prevent its donation.
    return Contender(run, lambda result: np.array(jax.numpy.copy(result)))


def updating(target: Any, function: Callable[..., Any], *arguments: Any) -> Contender:
    """`function(target, *arguments)`, whose result is what it leaves in `target`."""
    return Contender(lambda: function(target, *arguments), lambda _: target)


def filling(shape: Any, dtype: Any, loop: Callable[..., Any], *arguments: Any) -> Contender:
    """`loop(out, *arguments)` on a new array from NumPy, whose huge pages Numba's own lack."""

    def run() -> np.ndarray:
        out = np.empty(shape, dtype)
        loop(out, *arguments)
        return out

    return Contender(run)
