"""A description of this installation, for bug reports."""

import platform

import numpy as np

from ctensor._core.threads import HAS_OPENMP, get_num_threads

__all__ = ["show_config"]


def _version() -> str:
    from importlib import metadata

    try:
        return metadata.version("ctensor")
    except metadata.PackageNotFoundError:
        return "not installed; running from a source tree"


def _cuda() -> str:
    from ctensor import cuda

    if not cuda.is_built():
        return "not built in"
    return f"built in; devices: {cuda.device_count()}"


def show_config() -> None:
    """Print the versions in use, and whether OpenMP and CUDA are built in."""
    facts = {
        "ctensor": _version(),
        "Python": f"{platform.python_version()} on {platform.system()} {platform.machine()}",
        "NumPy": np.__version__,
        "OpenMP": "built in" if HAS_OPENMP else "not built in, so kernels run on one thread",
        "Threads": get_num_threads(),
        "CUDA": _cuda(),
    }
    for name, fact in facts.items():
        print(f"{name}: {fact}")
