"""What is raised for a bad file, or a missing extra."""

from __future__ import annotations

import importlib
import pickle
from collections.abc import Iterator
from contextlib import contextmanager
from types import ModuleType

FROM_CALLER = "This was raised while applying map_location."


class BadFileError(ValueError, pickle.UnpicklingError):
    """A file is damaged, or holds something that may not or cannot be loaded."""


def corrupt(cause: str) -> BadFileError:
    return BadFileError(f"the file is truncated or corrupt: {cause}")


@contextmanager
def parsing(part: str) -> Iterator[None]:
    """Report whatever a parser trips over as damage to `part` of the file."""
    try:
        yield
    except (BadFileError, ImportError, OSError, MemoryError):
        raise
    except Exception as error:
        if FROM_CALLER in getattr(error, "__notes__", ()):
            raise
        raise corrupt(f"cannot read {part}: {str(error)[:300]}") from error


def import_extra(name: str, purpose: str) -> ModuleType:
    try:
        return importlib.import_module(name)
    except ImportError as error:
        package = name.partition(".")[0]
        raise ImportError(
            f"{purpose} needs the {package} package: pip install {package}", name=package
        ) from error
