import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest


@pytest.fixture
def at_once(threads):
    def run(*functions):
        start = threading.Barrier(len(functions))

        def call(function):
            start.wait()
            return function()

        with ThreadPoolExecutor(len(functions)) as pool:
            return list(pool.map(call, functions))

    threads(2)
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    yield run
    sys.setswitchinterval(interval)
