"""The benchmark's rows. Each module here lists its own in `ROWS`."""

import importlib
import pkgutil
from collections.abc import Iterable

from bench.case import Row

LETTERS = "SGIPACDHKQNLERWOMX"  # in the order of the report


def stem(row: Row) -> str:
    """The row's name without the letter of its case: X1 for X1a."""
    return row.name.rstrip("ab")


def every_row() -> list[Row]:
    names = [module.name for module in pkgutil.iter_modules(__path__)]
    found = [row for name in names for row in importlib.import_module(f"{__name__}.{name}").ROWS]
    return sorted(found, key=lambda row: (LETTERS.index(row.name[0]), int(stem(row)[1:]), row.name))


def select(names: Iterable[str]) -> list[Row]:
    """The rows with these names or initial letters; all of them if there are no names."""
    rows, wanted = every_row(), {name.upper() for name in names}
    keys = [{row.name.upper(), stem(row), row.name[0]} for row in rows]
    if unknown := wanted.difference(*keys):
        known = " ".join(row.name for row in rows)
        raise ValueError(f"no row is called {', '.join(sorted(unknown))}; the rows are {known}")
    return [row for row, own in zip(rows, keys, strict=True) if not wanted or wanted & own]
