"""The benchmark's rows. Each module here lists its own in `ROWS`."""

import importlib
import pkgutil
from collections.abc import Sequence

from bench.case import Row

LETTERS = "SGIPACDHKQNLOM"  # in the order of the report


def every_row() -> list[Row]:
    names = [module.name for module in pkgutil.iter_modules(__path__)]
    found = [row for name in names for row in importlib.import_module(f"{__name__}.{name}").ROWS]
    return sorted(found, key=lambda row: (LETTERS.index(row.name[0]), int(row.name[1:])))


def select(names: Sequence[str]) -> list[Row]:
    """The rows with these names or initial letters; all of them if there are no names."""
    rows, wanted = every_row(), {name.upper() for name in names}
    if unknown := wanted - {key for row in rows for key in (row.name, row.name[0])}:
        known = " ".join(row.name for row in rows)
        raise ValueError(f"no row is called {', '.join(sorted(unknown))}; the rows are {known}")
    return [row for row in rows if not wanted or wanted & {row.name, row.name[0]}]
