"""Tables whose columns are the coordinates of points."""

from __future__ import annotations

from typing import Any


def split_if_mixed(points: Any) -> Any:
    """A tuple of the columns, if one array of them would round integers to suit a float."""
    kind = type(points)
    if hasattr(kind, "column_names") and hasattr(kind, "schema"):  # Arrow
        names, dtypes = points.column_names, points.schema.types
    elif hasattr(kind, "columns") and hasattr(kind, "dtypes"):  # pandas and Polars
        names, dtypes = points.columns, points.dtypes
    else:
        return points
    return tuple(points[name] for name in names) if len(set(map(str, dtypes))) > 1 else points
