"""Imports the extension on first use, and says what is missing when a GPU cannot be used."""

from __future__ import annotations

import functools
import importlib
import importlib.util
from typing import Any

from ctensor._core.device import device as Device

MODULE = "ctensor._cuda.binding"


@functools.cache
def binding() -> Any:
    """The extension. RuntimeError if this build has none."""
    if importlib.util.find_spec(MODULE) is None:
        raise RuntimeError(
            "this build of ctensor has no CUDA path; rebuild it with nvcc and CTENSOR_CUDA=1"
        )
    return importlib.import_module(MODULE)


def usable_device_count() -> int:
    try:
        return 0 if binding().IS_PRETEND else int(binding().count_devices())
    except RuntimeError:  # no CUDA build, or no driver
        return 0


def open_device(device: Device) -> Any:
    """The Backend of one GPU."""
    try:
        count = binding().count_devices()
    except RuntimeError as error:
        raise RuntimeError(f"cannot use {device}: {error}") from None
    if device.index >= count:
        raise RuntimeError(
            f"cannot use {device}: there is no such device; the driver finds {count}"
        )
    return binding().CudaBackend(device)
