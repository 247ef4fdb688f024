"""Where the C++ headers are."""

import os  # not pathlib, which would add a fifth to the import time


def get_include() -> str:
    """The folder to give a C++17 compiler so that `#include "ctensor/view.h"` works."""
    package = os.path.dirname(os.path.realpath(__file__))
    # A wheel carries the headers inside the package; an in-place build has them beside it.
    installed = os.path.join(package, "include")
    if os.path.isdir(installed):
        return installed
    return os.path.join(os.path.dirname(package), "include")
