"""Public names that are imported on first use, to keep `import ctensor` quick."""

import importlib
from collections.abc import Callable
from typing import Any

import numpy as np

SUBMODULES = ("dask", "fft", "io", "lib", "linalg", "random", "sparse")
HOMES = {
    "load": "io",
    "save": "io",
    "COOTensor": "sparse",
    "CSRTensor": "sparse",
    "RowTensor": "sparse",
    "SparsePattern": "sparse",
    "from_scipy": "sparse",
}


def bfloat16() -> Any:
    try:
        return np.dtype(importlib.import_module("ml_dtypes").bfloat16)
    except ImportError:
        raise AttributeError(
            "bfloat16 needs the ml_dtypes package: pip install ml_dtypes"
        ) from None


def exports(namespace: dict[str, Any]) -> tuple[Callable[[str], Any], Callable[[], list[str]]]:
    """The package's `__getattr__` and `__dir__`."""

    def find(name: str) -> Any:
        if name in SUBMODULES:
            return importlib.import_module(f"ctensor.{name}")
        if name == "bfloat16":
            return bfloat16()
        if name not in HOMES:
            raise AttributeError(f"module 'ctensor' has no attribute {name!r}")
        namespace[name] = getattr(find(HOMES[name]), name)
        return namespace[name]

    def names() -> list[str]:
        return sorted(
            {*namespace["__all__"], *SUBMODULES, *(n for n in namespace if n[:2] == "__")}
        )

    return find, names
