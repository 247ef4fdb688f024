"""The scatter, group, grid and PyTorch functions each have an example in their docstring."""

import doctest
import importlib
import operator

import numpy as np
import pytest

import ctensor as ct

NAMES = [
    *("scatter_into", "aggregate", "take"),
    *("Plan", "Plan.from_keys", "Plan.from_offsets", "Plan.gather"),
    *("Aggregator", "Aggregator.update", "Aggregator.merge", "Aggregator.result"),
    *("factorize", "accumulate", "group_softmax", "take_dot"),
    *("deposit", "interpolate", "Bins", "histogram", "histogram2d", "histogramdd", "digitize"),
]


def run_example(owner, name, **modules):
    text = operator.attrgetter(name)(owner).__doc__
    test = doctest.DocTestParser().get_doctest(text, {"np": np, "ct": ct, **modules}, name, name, 0)
    assert any(example.want for example in test.examples), f"{name} shows no example with output"
    report, flags = [], doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE
    runner = doctest.DocTestRunner(verbose=False, optionflags=flags)
    assert not runner.run(test, out=report.append).failed, "".join(report)


@pytest.mark.parametrize("name", NAMES)
def test_example_runs_as_shown(name):
    run_example(ct, name)


@pytest.mark.parametrize("name", ["aggregate", "deposit", "Bins"])
def test_dask_example_runs_as_shown(name):
    da = pytest.importorskip("dask.array")
    run_example(importlib.import_module("ctensor.dask"), name, da=da)


@pytest.mark.peers
def test_torch_examples_run_as_shown():
    torch = pytest.importorskip("torch")
    ctt = importlib.import_module("ctensor.torch")
    for name in ctt.__all__:
        run_example(ctt, name, torch=torch, ctt=ctt)
