"""How many threads a call takes: after a fork, beside PyTorch, and under each kind of limit."""

import importlib.util
import os
import sys

import pytest

import ctensor as ct
from ctensor._core.processors import cpu_quota, stack_bytes
from ctensor._core.threads import HAS_OPENMP
from tests.safety.processes import run_code

linux = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc, and forks")
needs_torch = pytest.mark.skipif(not importlib.util.find_spec("torch"), reason="needs PyTorch")

SCATTER = """
    import os
    import numpy as np

    def scatter(count=None):
        import ctensor as ct
        if count:
            ct.set_num_threads(count)
        target = ct.scatter_into(ct.zeros(100), np.arange(1_000_000) % 100, 1.0)
        assert target.tolist() == [10_000] * 100
        return ct.get_num_threads()

    def threads_started_by_a_scatter():
        import ctensor
        before = len(os.listdir("/proc/self/task"))
        scatter()
        return len(os.listdir("/proc/self/task")) - before  # the helpers, and their leader
"""
FORK_POOL = """
    import multiprocessing
    with multiprocessing.get_context("fork").Pool(2) as pool:
        print(pool.map_async(scatter, [4, 4]).get(timeout=120))
"""
TORCH_IN_PARALLEL = """
    import torch
    torch.set_num_threads(3)
    assert torch.ones(2_000_000).exp().log().sum().round() == 2_000_000
"""


@linux
def test_a_fork_pool_scatters_after_the_parent_did():
    assert run_code(SCATTER, "scatter(4)", FORK_POOL).strip() == "[4, 4]"


@linux
@needs_torch
@pytest.mark.peers
@pytest.mark.parametrize("parent", ["import ctensor", "pass"], ids=["parent", "child"])
def test_a_fork_pool_scatters_after_pytorch_wherever_ctensor_is_imported(parent):
    assert run_code(SCATTER, TORCH_IN_PARALLEL, parent, FORK_POOL).strip() == "[4, 4]"


@needs_torch
@pytest.mark.peers
@pytest.mark.parametrize("order", [("ct", "torch"), ("torch", "ct")], ids="-".join)
def test_pytorch_and_ctensor_keep_their_own_thread_counts(order):
    imports = {"ct": "import ctensor as ct", "torch": "import torch"}
    first, second = order
    run_code(
        SCATTER,
        f"""
        {imports[first]}
        before = {first}.get_num_threads()
        {imports[second]}
        assert {first}.get_num_threads() == before
        theirs = torch.get_num_threads()
        assert scatter(theirs + 2) == theirs + 2
        assert torch.get_num_threads() == theirs
        """,
        TORCH_IN_PARALLEL,
        """
        ct.set_num_threads(5)
        assert (scatter(), torch.get_num_threads()) == (5, 3)
        """,
    )


@linux
@pytest.mark.parametrize("count", [1, 3])
def test_omp_num_threads(count):
    report = "print(threads_started_by_a_scatter(), scatter())"
    output = run_code(SCATTER, report, OMP_NUM_THREADS=str(count))
    assert output.split() == [str(count * (count > 1)), str(count)]


@linux
@pytest.mark.parametrize("before", ["pass", "import ctensor"], ids=["at-start", "later"])
def test_an_affinity_mask(before):
    pin = f"os.sched_setaffinity(0, [{min(os.sched_getaffinity(0))}])"
    output = run_code(SCATTER, before, pin, "print(threads_started_by_a_scatter(), scatter())")
    assert output.split() == ["0", "1"]


@pytest.mark.parametrize("chosen", [None, 7])
def test_threadpoolctl(threads, chosen):
    threadpoolctl = pytest.importorskip("threadpoolctl")
    with threadpoolctl.threadpool_limits(4):
        threads(chosen)
        before = ct.get_num_threads()
        with threadpoolctl.threadpool_limits(1):
            assert ct.get_num_threads() == 1
        assert ct.get_num_threads() == before == (chosen or before)


@pytest.mark.parametrize("first", ["ctensor", "threadpoolctl"])
def test_threadpoolctl_limits_a_count_chosen_after_its_import(first):
    pytest.importorskip("threadpoolctl")
    output = run_code(
        f"""
        import {first}, threadpoolctl, ctensor as ct
        ct.set_num_threads(8)
        for limit in (2, 5):
            with threadpoolctl.threadpool_limits(limit):
                print(ct.get_num_threads())
        print(ct.get_num_threads())
        """,
        OMP_NUM_THREADS="2",
    )
    assert output.split() == ["2", "5", "8"]


@pytest.mark.skipif(not HAS_OPENMP, reason="threadpoolctl reaches such a build through OpenMP")
def test_threadpoolctl_limits_the_default_count_when_imported_last():
    pytest.importorskip("threadpoolctl")
    output = run_code(
        """
        import ctensor as ct, threadpoolctl
        with threadpoolctl.threadpool_limits(2):
            print(ct.get_num_threads())
        print(ct.get_num_threads())
        """,
        OMP_NUM_THREADS="4",
    )
    assert output.split() == ["2", "4"]


def test_importing_installs_no_import_hook():
    run_code(
        """
        import sys, numpy
        before = list(sys.meta_path), list(sys.path_hooks)
        import ctensor
        assert (sys.meta_path, sys.path_hooks) == before
        """
    )


def test_a_count_chosen_under_a_raised_openmp_limit_holds_in_other_threads():
    pytest.importorskip("threadpoolctl")
    output = run_code(
        """
        import concurrent.futures, threadpoolctl
        import ctensor as ct
        threadpoolctl.threadpool_limits(12, user_api="openmp")
        ct.set_num_threads(8)
        with concurrent.futures.ThreadPoolExecutor(1) as pool:
            print(ct.get_num_threads(), pool.submit(ct.get_num_threads).result())
        """,
        OMP_NUM_THREADS="1",
    )
    assert output == "8 8\n"


@pytest.mark.parametrize(
    ("text", "expected"),
    [("1G", 1 << 30), (" 10 m ", 10 << 20), ("64", 64 << 10), ("99B", 99), ("", 0), ("-1", 0)],
)
def test_omp_stacksize_is_read(monkeypatch, text, expected):
    monkeypatch.setenv("OMP_STACKSIZE", text)
    assert stack_bytes() == expected


def test_omp_thread_limit_caps_a_chosen_count():
    assert run_code(SCATTER, "print(scatter(), scatter(4))", OMP_THREAD_LIMIT="1") == "1 1\n"


@linux
@pytest.mark.parametrize("binding", [{"OMP_PROC_BIND": "true"}, {"OMP_PLACES": "cores"}], ids=str)
def test_bound_threads_use_every_core(binding):
    report = """
        count = scatter()
        masks = [os.sched_getaffinity(int(task)) for task in os.listdir("/proc/self/task")]
        print(count, min(count, len(set().union(*masks))))
    """
    unbound = run_code(SCATTER, report)
    assert run_code(SCATTER, report, OPENBLAS_NUM_THREADS="1", **binding) == unbound


@linux
def test_a_forkserver_worker_uses_every_core():
    output = run_code(
        """
        import multiprocessing
        import ctensor as ct
        with multiprocessing.get_context("forkserver").Pool(1) as pool:
            print(pool.apply(ct.get_num_threads) == ct.get_num_threads())
        """
    )
    assert output == "True\n"


def test_the_environment_is_left_as_it_was():
    run_code(SCATTER, "before = dict(os.environ)", "scatter(3)", "assert os.environ == before")


def pretend_process(folder, membership, mounts, quotas):
    """Write what /proc/self and the cgroup mounts would hold. Quotas count processors."""
    lines = ["22 1 8:1 / / rw,relatime shared:1 - ext4 /dev/sda1 rw"]
    for root, name, options in mounts:
        point = str(folder / name).replace("\\", "\\134").replace(" ", "\\040")
        kind = "cgroup" if options else "cgroup2"
        lines.append(f"31 22 0:27 {root} {point} rw shared:9 - {kind} none rw,{options}")
    files = {"cgroup": membership, "mountinfo": "\n".join(lines)}
    for name, quota in quotas.items():
        if name.startswith("two"):
            files[f"{name}/cpu.max"] = f"{int(quota * 1000) if quota else 'max'} 1000"
        else:
            files[f"{name}/cpu.cfs_quota_us"] = str(int(quota * 1000) if quota else -1)
            files[f"{name}/cpu.cfs_period_us"] = "1000"
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text + "\n", encoding="utf-8")
    return str(folder)


TWO = ("/", "two", "")
ONE = ("/", "cpu,cpuacct", "cpu,cpuacct")
CGROUPS = {
    "whole": ("0::/", [TWO], {"two": 2}, 2),
    "rounded up": ("0::/", [TWO], {"two": 1.5}, 2),
    "a fraction": ("0::/", [TWO], {"two": 0.1}, 1),
    "unlimited": ("0::/", [TWO], {"two": None}, None),
    "a tighter parent": ("0::/a/b", [TWO], {"two/a": 3, "two/a/b": 8}, 3),
    "a sibling": ("0::/a", [TWO], {"two/b": 1}, None),
    "a colon in a name": ("0::/a:b", [TWO], {"two/a:b": 3}, 3),
    "outside the namespace": ("0::/../b", [TWO], {"two": 1}, None),
    "v1": ("5:memory:/\n4:cpu,cpuacct:/a", [ONE], {"cpu,cpuacct/a": 0.05}, 1),
    "v1 unlimited": ("4:cpu,cpuacct:/a", [ONE], {"cpu,cpuacct/a": None}, None),
    "v1 in the other order": ("4:cpuacct,cpu:/a", [ONE], {"cpu,cpuacct/a": 3}, 3),
    "v1 anywhere": ("4:net_cls,cpu:/a", [("/", "a place", "cpu,net_cls")], {"a place/a": 3}, 3),
    "v1 nested": ("4:cpu:/a/b/c", [("/", "m", "cpu")], {"m/a": 2, "m/a/b": None, "m/a/b/c": 6}, 2),
    "v1 in a container": ("4:cpu:/pod/a/b", [("/pod/a", "m", "cpu")], {"m": 4, "m/b": 3}, 3),
    "another container's mount": ("4:cpu:/pod/a", [("/pod/b", "m", "cpu")], {"m": 4}, None),
    "cpuset is not cpu": (
        "3:cpu:/a\n2:cpuset:/b\n1:cpuacct:/b",
        [("/", "m", "cpu"), ("/", "n", "cpuset")],
        {"m/a": 5, "m/b": 1, "n/a": 1},
        5,
    ),
    "both versions": ("4:cpu,cpuacct:/a\n0::/b", [TWO, ONE], {"cpu,cpuacct/a": 3}, 3),
    "not mounted": ("0::/", [], {}, None),
    "no cgroups": ("", [TWO], {"two": 1}, None),
}


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux has cgroups")
@pytest.mark.parametrize("case", CGROUPS.values(), ids=CGROUPS)
def test_cgroup_quotas_are_read(tmp_path, case):
    assert cpu_quota(pretend_process(tmp_path, *case[:-1])) == case[-1]


@linux
def test_a_cgroup_quota_limits_the_threads(tmp_path):
    process = pretend_process(tmp_path, "0::/", [TWO], {"two": 1})
    # The quota is read during the import, so the module that reads it is put in place first.
    point_at_the_folder = f"""
        import functools, runpy, sys, types
        found = runpy.run_path({sys.modules[cpu_quota.__module__].__file__!r})
        sys.modules["ctensor._core.processors"] = types.SimpleNamespace(**found)
        sys.modules["ctensor._core.processors"].cpu_quota = functools.partial(
            found["cpu_quota"], {process!r}
        )
    """
    report = "print(threads_started_by_a_scatter(), scatter())"
    assert run_code(SCATTER, point_at_the_folder, report).split() == ["0", "1"]
