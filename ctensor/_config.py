"""Facts about this installation."""

import os  # not pathlib, which would add a fifth to the import time

import numpy as np

from ctensor._core.threads import HAS_OPENMP, get_num_threads
from ctensor._cuda import loader
from ctensor._version import __version__


def get_include() -> str:
    """The folder to give a C++17 compiler so that `#include "ctensor/view.h"` works."""
    package = os.path.dirname(os.path.realpath(__file__))
    # A wheel carries the headers inside the package; an in-place build has them beside it.
    installed = os.path.join(package, "include")
    if os.path.isdir(installed):
        return installed
    return os.path.join(os.path.dirname(package), "include")


def _cuda() -> str:
    try:
        binding = loader.binding()
    except RuntimeError:
        return "not built in"
    try:
        return f"built in; devices: {binding.count_devices()}"
    except RuntimeError as error:
        return f"built in; devices: 0 ({error})"


def show_config() -> None:
    """Print the versions in use, and whether OpenMP and CUDA are built in."""
    import platform

    facts = {
        "ctensor": __version__,
        "Python": f"{platform.python_version()} on {platform.system()} {platform.machine()}",
        "NumPy": np.__version__,
        "OpenMP": "built in" if HAS_OPENMP else "not built in; kernels run on C++ threads",
        "Threads": get_num_threads(),
        "CUDA": _cuda(),
    }
    for name, fact in facts.items():
        print(f"{name}: {fact}")
