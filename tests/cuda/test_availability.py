"""What a machine without a usable GPU sees. CI runs this on the CPU build and on the CUDA build."""

import os
import signal
import subprocess
import sys

import pytest

import ctensor as ct


def run_without_devices(code):
    environment = {**os.environ, "CUDA_VISIBLE_DEVICES": ""}
    command = [sys.executable, "-c", f"import sys, ctensor as ct\n{code}"]
    return subprocess.run(command, env=environment, capture_output=True, text=True, check=False)


def test_importing_ctensor_leaves_cuda_alone():
    result = run_without_devices("print([m for m in sys.modules if 'binding' in m or 'gpu' in m])")
    assert result.stdout.strip() == "[]"


def test_the_error_says_what_is_missing():
    result = run_without_devices(
        "ct.cuda.empty_cache()\n"
        "print(ct.cuda.is_built(), ct.cuda.is_available(), ct.cuda.device_count())\n"
        "print(int(ct.ones(3).sum()))\n"
        "ct.ones(3).cuda()"
    )
    is_built, *rest = result.stdout.split()
    assert rest == ["False", "0", "3"]
    error = result.stderr.splitlines()[-1]
    assert error.startswith("RuntimeError: cannot use cuda:0")
    assert ("driver" if is_built == "True" else "this build of ctensor has no CUDA path") in error


@pytest.mark.gpu
def test_a_device_that_does_not_exist():
    with pytest.raises(RuntimeError, match="cuda:99: there is no such device"):
        ct.zeros(1, device="cuda:99")


@pytest.mark.gpu
def test_pretend_devices_are_never_reported_as_gpus(request):
    assert ct.cuda.is_available() != request.config.getoption("--pretend-gpu")


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("gpus", "driver", "count", "message"),
    [
        ((75, 89), 13000, 2, "[1.0]"),
        ((103, 130), 13010, 2, "[1.0]"),
        ((90, 70), 13010, 1, "cuda:1: its compute capability is 7.0, and this build"),
        ((110, 110), 13010, 0, "CTENSOR_CUDA_ARCHS=110"),
        ((121, 130), 13000, 1, "PTX from CUDA 13.1, but it supports 13.0"),
        ((90, 90), 12080, 0, "the NVIDIA driver supports CUDA 12.8, which is too old"),
    ],
)
def test_only_what_the_build_can_serve_is_available(
    request, monkeypatch, gpus, driver, count, message
):
    if not request.config.getoption("--pretend-gpu"):
        pytest.skip("needs --pretend-gpu")
    for name, value in zip(("GPU_0", "GPU_1", "DRIVER"), (*gpus, driver), strict=True):
        monkeypatch.setenv(f"PRETEND_{name}", str(value))
    result = run_without_devices(
        "import tests.conftest\n"
        "tests.conftest.load_pretend_binding()\n"
        "sys.modules['ctensor._cuda.binding'].IS_PRETEND = False\n"
        "print(ct.cuda.device_count(), ct.cuda.is_available())\n"
        "print(ct.ones(1).cuda(1).tolist())"
    )
    assert result.stdout.splitlines()[0] == f"{count} {count > 0}"
    assert message in (result.stdout + result.stderr).splitlines()[-1]


def test_the_cpu_is_not_a_cuda_device():
    with pytest.raises(ValueError, match="expected a CUDA device"):
        ct.cuda.synchronize("cpu")


@pytest.mark.gpu
def test_pretend_memory_faults_when_the_host_reads_it(request):
    if not request.config.getoption("--pretend-gpu"):
        pytest.skip("needs --pretend-gpu")
    result = run_without_devices(
        "import ctypes, resource, tests.conftest\n"
        "resource.setrlimit(resource.RLIMIT_CORE, (0, 0))\n"
        "tests.conftest.load_pretend_binding()\n"
        "tensor = ct.ones(3).cuda()\n"
        "print(int(tensor.sum()), flush=True)\n"
        "ctypes.string_at(tensor.data_ptr(), 1)"
    )
    assert (result.stdout.strip(), result.returncode) == ("3", -signal.SIGSEGV)


@pytest.mark.parametrize("seed", [ct.cuda.manual_seed, ct.cuda.manual_seed_all])
def test_one_seed_serves_every_device(device, seed):
    ct.manual_seed(5)
    expected = ct.rand(4).tolist()
    seed(5)
    assert ct.rand(4, device=device).tolist() == expected
