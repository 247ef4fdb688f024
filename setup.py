"""Builds the compiled modules. The project's metadata is in pyproject.toml."""

import sys
from pathlib import Path

from setuptools import setup

sys.path.insert(0, str(Path(__file__).parent))

from buildtools.compiler import BuildExtensions
from buildtools.cuda import cuda_extensions
from buildtools.extensions import cpu_extensions
from buildtools.headers import BuildPackage

if __name__ == "__main__":  # Cython's worker processes import this file where they are spawned
    setup(
        ext_modules=cuda_extensions() + cpu_extensions(),
        cmdclass={"build_ext": BuildExtensions, "build_py": BuildPackage},
    )
