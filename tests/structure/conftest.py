import pytest

import ctensor as ct


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


@pytest.fixture
def default_dtype():
    """Puts the default float back after the test."""
    yield
    ct.set_default_dtype(ct.float64)
