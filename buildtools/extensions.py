"""Finds the Cython modules and translates those that changed."""

import os
import re
from pathlib import Path

import Cython
import numpy as np
from Cython.Build import cythonize
from setuptools import Extension

INCLUDE = Path("include")
# Cython's output follows its own version and NumPy's declarations, but it compares only dates.
GENERATED = Path("build/cython", f"{Cython.__version__}-numpy-{np.__version__}")
CPU_LAYERS = ("_core", "_cpu", "_array", "_indexed")
# Holds the memoryview support that Cython would otherwise compile into every module.
SHARED_MODULE = Path("ctensor/_core/cython_support.cpp")
DIRECTIVES = {
    "language_level": 3,
    "boundscheck": False,
    "wraparound": False,
    "initializedcheck": False,
    "cdivision": True,
    "auto_pickle": False,
    "freethreading_compatible": True,
}


def with_included_headers(files: list[str]) -> list[str]:
    """Add every project header that `files` include, directly or not."""
    found = {Path(file) for file in files}
    pending = list(found)
    while pending:
        text = pending.pop().read_text(encoding="utf-8")
        for name in re.findall(r'^#include "(ctensor/.+)"', text, re.MULTILINE):
            if INCLUDE / name not in found:
                found.add(INCLUDE / name)
                pending.append(INCLUDE / name)
    return sorted(path.as_posix() for path in found)


def module_name(source: Path) -> str:
    return ".".join(source.with_suffix("").parts)


def extension(source: Path) -> Extension:
    return Extension(
        module_name(source),
        [source.as_posix()],
        include_dirs=[str(INCLUDE), np.get_include()],
        define_macros=[
            ("NPY_NO_DEPRECATED_API", "NPY_2_0_API_VERSION"),
            ("NPY_TARGET_VERSION", "NPY_2_0_API_VERSION"),  # NumPy 2.0 hides its API by default
        ],
        language="c++",
    )


def translate(extensions: list[Extension]) -> list[Extension]:
    translated: list[Extension] = cythonize(
        extensions,
        build_dir=str(GENERATED),
        include_path=[".", str(GENERATED)],
        compiler_directives=DIRECTIVES,
        shared_utility_qualified_name=module_name(SHARED_MODULE),
        nthreads=os.cpu_count() or 1,
    )
    for module in translated:
        headers = [file for file in module.depends if Path(file).parts[0] == INCLUDE.name]
        module.depends = with_included_headers(headers)
    return translated


def cpu_extensions() -> list[Extension]:
    sources = [path for layer in CPU_LAYERS for path in Path("ctensor", layer).rglob("*.pyx")]
    shared = Extension(module_name(SHARED_MODULE), [SHARED_MODULE.as_posix()])
    return translate([shared, *map(extension, sorted(sources))])
