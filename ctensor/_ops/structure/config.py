"""A description of this installation, for bug reports."""

import sys

import numpy as np

from ctensor._core.threads import HAS_OPENMP, get_num_threads

__all__ = ["show_config"]


def _cuda() -> str:
    from ctensor import cuda

    if not cuda.is_built():
        return "not built in"
    return f"built in; devices: {cuda.device_count()}"


def show_config() -> None:
    """Print the versions in use, and whether OpenMP and CUDA are built in."""
    import platform

    facts = {
        "ctensor": sys.modules["ctensor"].__version__,
        "Python": f"{platform.python_version()} on {platform.system()} {platform.machine()}",
        "NumPy": np.__version__,
        "OpenMP": "built in" if HAS_OPENMP else "not built in, so kernels run on one thread",
        "Threads": get_num_threads(),
        "CUDA": _cuda(),
    }
    for name, fact in facts.items():
        print(f"{name}: {fact}")
