"""Builds the compiled modules. The project's metadata is in pyproject.toml."""

import sys
from pathlib import Path

from setuptools import setup

sys.path.insert(0, str(Path(__file__).parent))

from buildtools.compiler import BuildExtensions
from buildtools.extensions import cpu_extensions

if __name__ == "__main__":  # Cython's worker processes import this file where they are spawned
    setup(ext_modules=cpu_extensions(), cmdclass={"build_ext": BuildExtensions})
