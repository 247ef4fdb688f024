"""NVIDIA GPUs: whether there are any, waiting for them, and their memory pools.

Importing this module neither loads the CUDA extension nor starts the driver.
"""

from __future__ import annotations

from typing import Any

from ctensor._api.sampling import manual_seed as _manual_seed
from ctensor._array import dispatch as _dispatch
from ctensor._core import storage as _storage
from ctensor._core.device import DeviceLike as _DeviceLike
from ctensor._cuda import loader as _loader

__all__ = [
    "device_count",
    "empty_cache",
    "get_device_name",
    "is_available",
    "is_built",
    "manual_seed",
    "manual_seed_all",
    "mem_get_info",
    "memory_allocated",
    "memory_reserved",
    "synchronize",
]


def is_built() -> bool:
    """Whether this build of ctensor has the CUDA path, usable here or not."""
    try:
        return not _loader.binding().IS_PRETEND
    except RuntimeError:
        return False


def device_count() -> int:
    """The number of GPUs that can be used: 0 without the CUDA build, a driver or a device.

    The count stops at the first GPU that this build, or the driver, cannot serve.
    """
    return _loader.usable_device_count()


def is_available() -> bool:
    """Whether there is a GPU to use. If not, `Tensor.cuda()` says why."""
    return device_count() > 0


def get_device_name(device: _DeviceLike | None = None) -> str:
    """The model of a GPU. Here and below, the default device is "cuda:0"."""
    return str(_backend(device).name())


def synchronize(device: _DeviceLike | None = None) -> None:
    """Wait until all work on a GPU, on every stream, is done."""
    _backend(device).synchronize()


def memory_allocated(device: _DeviceLike | None = None) -> int:
    """The bytes that tensors and plans hold in ctensor's pool on a GPU."""
    return int(_backend(device).memory_usage()["allocated"])


def memory_reserved(device: _DeviceLike | None = None) -> int:
    """The bytes that ctensor's pool has taken from a GPU, in use or kept for reuse."""
    return int(_backend(device).memory_usage()["reserved"])


def mem_get_info(device: _DeviceLike | None = None) -> tuple[int, int]:
    """The free and the total bytes of a GPU, counting every program."""
    usage = _backend(device).memory_usage()
    return usage["free"], usage["total"]


def empty_cache(device: _DeviceLike | None = None) -> None:
    """Give the pool's unused memory back to a GPU, so that other libraries can have it."""
    if device is not None or is_available():
        _backend(device).trim()


def manual_seed(seed: int) -> None:
    """As `ctensor.manual_seed`: one generator serves every device."""
    _manual_seed(seed)


manual_seed_all = manual_seed


def __dir__() -> list[str]:
    return list(__all__)


def _backend(device: _DeviceLike | None) -> Any:
    backend = _storage.backend_for("cuda" if device is None else device)
    if backend.is_host:
        raise ValueError(f"expected a CUDA device, not {backend.device}")
    return backend


def _run(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    from ctensor._api.gpu.table import run

    return run(function, args, kwargs)


_storage.register_backend("cuda", _loader.open_device)
_dispatch.register_device_runner(_run)
