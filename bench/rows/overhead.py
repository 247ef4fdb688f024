"""Rows I5, I6, O and X1: the cost of one call on a small array."""

import timeit
from functools import partial
from typing import Any

import numpy as np

import ctensor as ct
from bench.case import Case, Contender, Row, scaled
from bench.peers import load_torch


def repeated(statement: str, calls: int, result: str, **names: Any) -> Contender:
    """`statement` in a bare loop: a lambda around it would cost as much as it does."""
    timer = timeit.Timer(statement, globals=names)
    return Contender(partial(timer.timeit, calls), lambda _: eval(result, names))


def expression(rng: np.random.Generator, scale: float, text: str) -> Case:
    calls, array = scaled(50_000, scale), rng.random((4, 4))
    on = partial(repeated, text, calls, text)
    case = Case(on(t=ct.from_numpy(array)), calls=calls)
    case.peer("numpy", "ndarray")(lambda: on(t=array))
    case.peer("torch", "Tensor")(lambda: on(t=load_torch(array)[1]))
    return case


def small_scatter(rng: np.random.Generator, scale: float) -> Case:
    calls, index, values = scaled(20_000, scale), rng.integers(0, 100, 10), rng.random(10)
    using = partial(repeated, "scatter(a, i, v)", calls, "a", i=index, v=values)
    case = Case(using(scatter=ct.scatter_into, a=np.zeros(100)), calls=calls, tolerance=1e-9)
    case.peer("numpy", "add.at")(lambda: using(scatter=np.add.at, a=np.zeros(100)))
    return case


def small_sum(count: int, rng: np.random.Generator, scale: float) -> Case:
    calls = scaled(10**7 // count, scale)
    index, values = rng.integers(0, 100, count), rng.random(count)
    using = partial(repeated, "add(i, v)", calls, "add(i, v)", i=index, v=values)
    case = Case(using(add=ct.aggregate), calls=calls, tolerance=1e-12)
    case.peer("numpy", "bincount")(lambda: using(add=np.bincount))
    return case


ROWS = [
    Row("I5", "`t[1:3]` on 4 x 4", 0.8, partial(expression, text="t[1:3]")),
    Row("I6", "`t + t` on 4 x 4", 0.5, partial(expression, text="t + t")),
    Row("O1", "10 updates, against `np.add.at` alone", 0.7, small_scatter),
    Row("O2", "sum of 1,000 values, against `np.bincount` alone", 0.7, partial(small_sum, 1000)),
    Row("X1a", "O2 with 10^4 values", 0.6, partial(small_sum, 10**4)),
    Row("X1b", "O2 with 3 x 10^4 values", 0.9, partial(small_sum, 3 * 10**4)),
]
