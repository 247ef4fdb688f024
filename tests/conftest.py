import zlib

import numpy as np
import pytest

import ctensor as ct


def pytest_addoption(parser):
    parser.addoption("--slow", action="store_true", help="also run the tests marked slow")


def pytest_collection_modifyitems(config, items):
    if not config.getoption("--slow"):
        for item in items:
            if "slow" in item.keywords:
                item.add_marker(pytest.mark.skip(reason="needs --slow"))


@pytest.fixture(params=["cpu"])
def device(request):
    """Each device that this build can use."""
    return request.param


@pytest.fixture
def rng(request):
    """A generator seeded by the test's name."""
    return np.random.default_rng(zlib.crc32(request.node.name.encode()))


@pytest.fixture
def threads():
    """`ct.set_num_threads`, undone after the test."""
    yield ct.set_num_threads
    ct.set_num_threads(None)
