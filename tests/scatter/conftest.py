import pytest

from ctensor._cpu.scatter import choose


@pytest.fixture
def force():
    """Forces one of the CPU's methods on every scatter, until the test ends."""
    yield choose.force
    choose.force()
