"""Rows M: math that ctensor hands to NumPy must cost what it costs there, within 5%."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

import ctensor as ct
from bench.case import Case, Contender, Row, scaled


def against_numpy(rng: np.random.Generator, scale: float, work: Callable[..., Any]) -> Case:
    a, b = rng.random((2, scaled(10**4, scale), 10**3))
    ours = Contender(partial(work, ct, ct.from_numpy(a), ct.from_numpy(b)))
    case = Case(ours, writes=work(np, a, b).nbytes)
    case.peer("numpy", "ndarray")(lambda: partial(work, np, a, b))
    return case


WORK: dict[str, Callable[..., Any]] = {
    "a + b": lambda xp, a, b: a + b,
    "exp(a)": lambda xp, a, b: xp.exp(a),
    "a < b": lambda xp, a, b: a < b,
    "a.sum()": lambda xp, a, b: a.sum(),
    "a.max(axis=0)": lambda xp, a, b: a.max(axis=0),
    "a.mean(axis=1)": lambda xp, a, b: a.mean(axis=1),
}

ROWS = [
    Row(f"M{n}", f"`{text}` on 10^7, against NumPy alone", 0.95, partial(against_numpy, work=work))
    for n, (text, work) in enumerate(WORK.items(), 1)
]
