"""The accessor's docstrings have examples that run as shown."""

import importlib

import pytest

from tests.test_docstrings import run_example
from tests.xarray.cubes import xr

pytestmark = pytest.mark.peers


@pytest.mark.parametrize(
    "name",
    ["Accessor", "Accessor.groupby", "Accessor.groupby_bins", "Accessor.resample", "GroupBy.agg"],
)
def test_example_runs_as_shown(name):
    run_example(importlib.import_module("ctensor.xarray._accessor"), name, xr=xr)
