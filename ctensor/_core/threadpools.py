"""Lets threadpoolctl limit our threads, whichever of the two is imported first.

Importing threadpoolctl changes the environment, so that is left to the user.
"""

import sys
from collections.abc import Callable, Sequence
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from types import ModuleType

from ctensor._version import __version__

NAME = "threadpoolctl"


def offer_control(size: Callable[[], int], limit: Callable[[int], None]) -> None:
    def register(module: ModuleType) -> None:
        if not hasattr(module, "register"):  # before version 3.2
            return

        class Controller(module.LibController):  # type: ignore[name-defined]
            user_api, internal_api = "openmp", "ctensor"
            filename_prefixes, check_symbols = ("threads.",), ("PyInit_threads",)
            get_num_threads, set_num_threads = staticmethod(size), staticmethod(limit)

            def get_version(self) -> str:
                return __version__

        module.register(Controller)

    class Loader(SourceFileLoader):
        def exec_module(self, module: ModuleType) -> None:
            super().exec_module(module)
            register(module)

    class Finder:
        def find_spec(
            self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
        ) -> ModuleSpec | None:
            spec = PathFinder.find_spec(name, path) if name == NAME else None
            if spec is None or type(spec.loader) is not SourceFileLoader:
                return None
            spec.loader = Loader(name, spec.loader.path)
            return spec

    if module := sys.modules.get(NAME):
        register(module)
    else:
        sys.meta_path.insert(0, Finder())
