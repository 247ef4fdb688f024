"""Where the C++ headers are."""

from pathlib import Path


def get_include() -> str:
    """The folder to give a C++17 compiler so that `#include "ctensor/view.h"` works."""
    package = Path(__file__).resolve().parent
    # A wheel carries the headers inside the package; an in-place build has them beside it.
    installed = package / "include"
    return str(installed if installed.is_dir() else package.parent / "include")
