"""The threads themselves: small stacks, little memory, floating-point modes and many callers."""

import concurrent.futures
import sys

import numpy as np
import pytest

import ctensor as ct
from tests.safety.processes import run_code
from tests.support import assert_same

linux = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")

EVERY_METHOD = """
    import numpy as np
    import ctensor as ct

    def work():
        rng = np.random.default_rng(0)
        ct.set_num_threads(5)
        for bins, width in [(10, 1), (100_000, 1), (2_200_000, 1), (20_000, 3), (9_000, 40)]:
            index = rng.integers(0, bins, 400_000 // width)
            values = np.ones((len(index), width))
            for way in (index, ct.Plan(index, bins)):
                table = ct.scatter_into(np.zeros((bins, width)), way, values)
                assert table.sum() == values.size
                ct.aggregate(way, values, ("var", "argmax"), size=bins)
            assert ct.take(table, index, 0).T.contiguous().shape == (width, len(index))
        values = np.ones(200_003, np.float32)
        for power, dtype, axes in [(1, "f8", 1), (2, "f4", 1), (1, "i4", 3), (2, "f8", 2)]:
            edges = np.linspace(0, 10, 11) ** power
            columns = tuple(rng.integers(0, 10, (axes, len(values))).astype(dtype))
            index = ct.Bins(columns, [edges] * axes)
            assert ct.aggregate(index).sum() == ct.aggregate(index, values).sum() == len(values)
            ct.aggregate(index, values, ("var", "argmax"))
        for bins in (10, 100_000, 2_200_000):
            index = rng.integers(0, bins, len(values)) // rng.choice([1, bins], len(values))
            assert ct.scatter_into(np.zeros(bins, np.float32), index, values).sum() == len(values)
        print("done")
"""


@pytest.mark.unsanitized
def test_small_stacks():
    in_a_thread = """
        import platform, sys, threading
        # Arm allows no less, and Python 3.14 keeps 32 KiB of any stack for itself.
        smallest = platform.machine() == "x86_64" and sys.version_info < (3, 14)
        threading.stack_size(64 << 10 if smallest else 128 << 10)
        threading.Thread(target=work).start()
    """
    assert run_code(EVERY_METHOD, in_a_thread, OMP_STACKSIZE="64K") == "done\n"


@linux
@pytest.mark.unsanitized
@pytest.mark.parametrize("megabytes", [4, 12, 30, 90, 200])
def test_threads_that_find_no_room_are_done_without(megabytes):
    output = run_code(
        f"""
        import resource
        import numpy as np
        import ctensor as ct
        ct.set_num_threads(32)
        index, table = np.arange(2_000_000) % 100, np.zeros(100)
        ct.scatter_into(table, index[:70_000], 1.0)
        with open("/proc/self/statm") as file:
            used = int(file.read().split()[0]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_AS, (used + ({megabytes} << 20), -1))
        print(ct.scatter_into(table, index, 1.0)[0])
        """
    )
    assert output == "20700.0\n"


@linux
@pytest.mark.unsanitized
def test_large_stacks_that_find_no_room_are_done_without():
    output = run_code(
        """
        import resource
        import numpy as np
        import ctensor as ct
        ct.set_num_threads(8)
        with open("/proc/self/statm") as file:
            used = int(file.read().split()[0]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_AS, (used + (2 << 30), -1))
        print(ct.scatter_into(np.zeros(100), np.arange(2_000_000) % 100, 1.0)[0])
        """,
        OMP_STACKSIZE="1G",
    )
    assert output == "20000.0\n"


@pytest.mark.peers
def test_helpers_take_the_callers_floating_point_mode(torch, threads):
    index, tiny = np.arange(4_000_000) % 7, np.full(4_000_000, 1e-38, np.float32)
    threads(4)
    assert ct.scatter_into(np.zeros(7, np.float32), index, tiny).all()
    if not torch.set_flush_denormal(True):
        pytest.skip("this processor cannot flush denormals")
    try:
        sums = [ct.scatter_into(np.zeros(7, np.float32), index, tiny) for _ in range(10)]
    finally:
        torch.set_flush_denormal(False)
    assert not np.any(sums)
    assert ct.scatter_into(np.zeros(7, np.float32), index, tiny).all()


def test_many_callers_with_changing_counts_share_the_threads(rng, threads):
    index, values = rng.integers(0, 50, 300_000), rng.integers(0, 9, 300_000)

    def call(turn):
        threads(turn % 9 + 1)
        return ct.aggregate(index, values)

    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        results = list(pool.map(call, range(200)))
    assert_same(ct.stack(results), np.tile(np.bincount(index, values).astype(np.int64), (200, 1)))


@linux
@pytest.mark.slow
def test_idle_threads_end_and_come_back():
    run_code(
        """
        import os, time
        import numpy as np
        import ctensor as ct
        ct.set_num_threads(3)
        alone = len(os.listdir("/proc/self/task"))
        for _ in range(2):
            assert ct.aggregate(np.arange(1_000_000) % 2).tolist() == [500_000] * 2
            assert len(os.listdir("/proc/self/task")) > alone
            time.sleep(10)
            assert len(os.listdir("/proc/self/task")) == alone
        """
    )
