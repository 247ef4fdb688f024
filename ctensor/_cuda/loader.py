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
            "this build of ctensor has no CUDA path; rebuild it with CTENSOR_CUDA=1, and an nvcc "
            "from CUDA 12.5 or later that knows your GPU"
        )
    return importlib.import_module(MODULE)


def obstacle(index: int) -> str | None:
    """Why this build's kernels cannot run on a GPU that the driver finds; None if they can."""
    capability, compiled = binding().capability(index), binding().compiled_capabilities()
    # Machine code also serves the later GPUs of its own major version.
    if any(code // 10 == capability // 10 and code <= capability for code in compiled):
        return None
    rebuild = f"build ctensor with CTENSOR_CUDA_ARCHS={capability}, by an nvcc that knows that GPU"
    if capability < compiled[-1]:
        return (
            f"its compute capability is {capability / 10}, and this build of ctensor has code for "
            f"{', '.join(str(code / 10) for code in compiled)} and later; {rebuild}"
        )
    runtime, driver = binding().versions()
    if driver < runtime:
        return (
            f"for compute capability {capability / 10} the driver must compile PTX from CUDA "
            f"{runtime[0]}.{runtime[1]}, but it supports {driver[0]}.{driver[1]}; update it, or "
            f"{rebuild}"
        )
    return None


def usable_device_count() -> int:
    """The GPUs before the first that cannot be served, so that every number below it works."""
    try:
        count = 0 if binding().IS_PRETEND else int(binding().count_devices())
        return next((index for index in range(count) if obstacle(index)), count)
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
    if reason := obstacle(device.index or 0):
        raise RuntimeError(f"cannot use {device}: {reason}")
    return binding().CudaBackend(device)
