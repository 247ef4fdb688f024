"""What to write here for the names that other libraries give to grouped ops."""

from collections.abc import Collection

RENAMED = {
    "add": "sum", "product": "prod", "mul": "prod", "amin": "min", "amax": "max", "size": "count",
    "len": "count", "average": "mean", "avg": "mean", "n_unique": "nunique", "idxmin": "argmin",
    "idxmax": "argmax", "percentile": "quantile",
}  # fmt: skip
RUNNING = {
    "cumsum": "'sum'",
    "cumprod": "'prod'",
    "cummin": "'min'",
    "cummax": "'max'",
    "cumcount": "'count'",
    "ffill": "'last', skipna=True",
    "bfill": "'last', skipna=True, reverse=True",
}


def unknown_op(op: object, known: Collection[str]) -> ValueError:
    name = op if isinstance(op, str) else getattr(op, "__name__", "")
    bare = name.removeprefix("nan")
    skipping = "" if bare == name else ", skipna=True"
    hint = f"expected one of {', '.join(known)}"
    if bare in RUNNING:
        hint = f"use accumulate(index, values, {RUNNING[bare]}{skipping})"
    elif RENAMED.get(bare, bare) in known:
        hint = f"use op={RENAMED.get(bare, bare)!r}{skipping}"
    return ValueError(f"unknown op {op!r}; {hint}")
