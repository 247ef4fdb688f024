"""What the machine is, how fast it streams memory, and how much of it a call takes."""

import contextlib
import ctypes
import os
import platform
import re
import statistics
import sys
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np

import ctensor as ct

STATUS = Path("/proc/self/status")


def core_count() -> int:
    """The cores that this process may use."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def describe() -> str:
    """The processor, the thread count and the Python version, in one line."""
    name = platform.processor() or platform.machine()
    with contextlib.suppress(OSError, IndexError):
        name = re.findall(r"model name\s*: (.+)", Path("/proc/cpuinfo").read_text())[0]
    policy = os.environ.get("OMP_WAIT_POLICY")
    parts = [name, f"{core_count()} cores", f"ctensor on {ct.get_num_threads()}", platform.system()]
    parts += [f"Python {platform.python_version()}"] + [f"OMP_WAIT_POLICY={policy}"] * bool(policy)
    return ", ".join(parts)


def seconds(call: Callable[[], Any]) -> float:
    """The time of one call. Its result is freed off the clock."""
    start = time.perf_counter()
    result = call()
    elapsed = time.perf_counter() - start
    del result
    return elapsed


def best_seconds(call: Callable[[], Any], total: float, least: int = 1) -> float:
    """The best time among at least `least` calls, which go on for `total` seconds."""
    end, times = time.perf_counter() + total, []
    while len(times) < least or time.perf_counter() < end:
        times.append(seconds(call))
    return min(times)


def on_threads(count: int, call: Callable[[], Any], after: int | None = None) -> Any:
    """`call()` on `count` threads. The count is then set to `after`, where None is the default."""
    ct.set_num_threads(count)
    try:
        return call()
    finally:
        ct.set_num_threads(after)


def streaming_seconds(reads: Sequence[np.ndarray], writes: int) -> float:
    """The time to read `reads` once and write `writes` bytes once, in order, on every core."""
    cores = core_count()
    inputs = [np.array_split(array.ravel("K").view(np.uint8), cores) for array in reads]
    outputs = np.array_split(np.ones(writes, np.uint8), cores)

    def stream(core: int) -> None:
        for parts in inputs:
            parts[core].max(initial=0)
        outputs[core].fill(0)

    with ThreadPoolExecutor(cores) as pool:
        times = [seconds(lambda: list(pool.map(stream, range(cores)))) for _ in range(5)]
    return statistics.median(times)


def _status_bytes(field: str) -> int:
    return 1024 * int(re.findall(rf"{field}:\s*(\d+)", STATUS.read_text())[0])


def with_peak_memory(call: Callable[[], Any]) -> tuple[Any, int | None]:
    """`call()`, and how far it raised the process's resident memory (None except on Linux).

    The operating system is asked, because Python's tracing misses `malloc` and `mmap`.
    """
    if sys.platform != "linux" or not STATUS.exists():
        return call(), None
    # Imported here, since workers load this module beside builds that keep it elsewhere.
    from ctensor._cpu.common.scratch import release_scratch

    # Otherwise the call could reuse pages that are still resident, and seem to need none.
    release_scratch()
    with contextlib.suppress(AttributeError):
        ctypes.CDLL(None).malloc_trim(0)
    before = _status_bytes("VmRSS")
    try:
        Path("/proc/self/clear_refs").write_text("5")  # resets the high-water mark
    except OSError:
        result, peak = _with_sampled_peak(call)
    else:
        result, peak = call(), _status_bytes("VmHWM")
    return result, max(0, peak - before)


def _with_sampled_peak(call: Callable[[], Any]) -> tuple[Any, int]:
    done = threading.Event()

    def watch() -> int:
        peak = 0
        while not done.wait(0.0005):
            peak = max(peak, _status_bytes("VmRSS"))
        return max(peak, _status_bytes("VmRSS"))

    with ThreadPoolExecutor(1) as pool:
        peak = pool.submit(watch)
        try:
            result = call()
        finally:
            done.set()
    return result, peak.result()
