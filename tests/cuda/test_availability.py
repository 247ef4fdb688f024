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
