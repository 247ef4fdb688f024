import sys

import pytest

import ctensor as ct
from tests.safety.processes import run_code, run_python


@pytest.mark.unsanitized
@pytest.mark.skipif(sys.platform != "linux", reason="other systems do not enforce RLIMIT_AS")
def test_a_failed_allocation_is_a_memory_error_and_changes_nothing():
    # These keep glibc from serving a request out of address space that it already holds.
    malloc = {"MALLOC_MMAP_THRESHOLD_": "65536", "MALLOC_ARENA_MAX": "1"}
    output = run_python("-m", "tests.safety.starved", **malloc)
    failures = dict(line.split(": ") for line in output.splitlines())
    assert failures
    assert [name for name, count in failures.items() if count == "0"] == []


@pytest.mark.unsanitized
@pytest.mark.skipif(sys.platform != "linux", reason="other systems do not enforce RLIMIT_AS")
def test_a_new_thread_with_no_room_for_its_own_memory_gets_a_memory_error():
    malloc = {"MALLOC_MMAP_THRESHOLD_": "65536", "MALLOC_ARENA_MAX": "1"}
    assert run_python("-m", "tests.safety.starved_threads", **malloc) == "done\n"


@pytest.mark.parametrize(
    "call",
    [
        lambda t: t.resize_(2**50),
        lambda t: ct.zeros(2**50),
        lambda t: t[:1].expand(2**50).clone(),
        lambda t: ct.take(t, ct.tensor([0]).expand(2**50)),
        lambda t: ct.aggregate([2**50], t[:1]),
        lambda t: ct.Plan([0], 2**50),
    ],
    ids=["resize_", "zeros", "clone", "take", "aggregate", "Plan"],
)
def test_more_than_any_machine_has(call):
    tensor = ct.arange(3.0)
    with pytest.raises(MemoryError):
        call(tensor)
    assert tensor.tolist() == [0, 1, 2]


@pytest.mark.unsanitized
@pytest.mark.skipif(sys.platform != "linux", reason="other systems do not enforce RLIMIT_AS")
def test_a_call_goes_on_without_the_threads_that_cannot_start():
    output = run_code("""
        import resource, numpy as np, ctensor as ct
        index, target = np.arange(10**6) % 100, ct.zeros(100)
        ct.set_num_threads(16)
        used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_AS, (used + 2**21, -1))
        print(set(ct.scatter_into(target, index, 1.0).tolist()))
    """)
    assert output.strip() == "{10000.0}"


@pytest.mark.unsanitized
@pytest.mark.skipif(sys.platform != "linux", reason="other systems do not enforce RLIMIT_AS")
def test_idle_threads_end_while_there_is_no_memory():
    code = """
        import ctypes, resource, time, numpy as np, ctensor as ct
        index, target = np.arange(10**6) % 100, ct.zeros(100)
        ct.set_num_threads(2)
        ct.scatter_into(target, index, 1.0)
        malloc, limits = ctypes.CDLL(None).malloc, resource.getrlimit(resource.RLIMIT_AS)
        malloc.restype = ctypes.c_void_p
        used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_AS, (used, limits[1]))
        for size in (4096, 256, 64, 32, 16):
            while malloc(size):
                pass
        time.sleep(9)  # they end within 8 s
        resource.setrlimit(resource.RLIMIT_AS, limits)
        print(set(ct.scatter_into(target, index, 1.0).tolist()))
    """
    assert run_code(code, MALLOC_ARENA_MAX="1").strip() == "{20000.0}"
