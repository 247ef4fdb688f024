"""Which build is chosen, with stand-ins for nvcc and nvidia-smi."""

import sys

import pytest

cuda = pytest.importorskip("buildtools.cuda", reason="a wheel's tests have no build tools")
pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the CUDA build needs Linux")

NVCC = """
case $1 in
    --version) echo "Cuda compilation tools, release {release}, V{release}.88" ;;
    --list-gpu-arch) printf 'compute_%s\\n' 75 80 86 90 ;;
    *) exit 1 ;;
esac
"""


@pytest.fixture
def machine(tmp_path, monkeypatch):
    """Sets up a machine with this release of nvcc and this GPU; None leaves either out."""
    (tmp_path / "bin").mkdir()
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))
    monkeypatch.setenv("CUDA_HOME", str(tmp_path))
    for name in "CTENSOR_CUDA", "CTENSOR_CUDA_ARCHS":
        monkeypatch.delenv(name, raising=False)

    def install(release, gpu):
        scripts = {
            "nvcc": release and NVCC.format(release=release),
            "nvidia-smi": gpu and f"echo {gpu}",
        }
        for name, script in scripts.items():
            if script:
                (tmp_path / "bin" / name).write_text(f"#!/bin/sh\n{script}\n", encoding="utf-8")
                (tmp_path / "bin" / name).chmod(0o755)

    return install


@pytest.mark.parametrize(
    ("release", "gpu", "reason"),
    [
        ("11.8", "8.0", "release 11.8, and ctensor needs 12.5"),
        ("12.4", "8.0", "release 12.4, and ctensor needs 12.5"),
        ("12.6", "12.0", "does not know compute capability 120"),
        ("13.0", "6.1", "does not know compute capability 61"),
        ("unknown", "8.0", "names no release"),
        (None, "8.0", "nvcc on PATH"),
    ],
)
def test_an_nvcc_that_cannot_serve(machine, monkeypatch, capsys, release, gpu, reason):
    machine(release, gpu)
    assert cuda.cuda_extensions() == []
    said = capsys.readouterr().err
    assert "for the CPU only" in said and reason in said
    monkeypatch.setenv("CTENSOR_CUDA", "1")
    with pytest.raises(cuda.SetupError, match=reason):
        cuda.cuda_extensions()


@pytest.mark.parametrize(
    ("release", "gpu", "choice", "expected"),
    [
        ("12.5", "8.6", "", "1"),
        ("12.10", "8.6", "", "1"),
        ("13.0", "8.6", "0", "0"),
        ("13.0", None, "", "0"),
        ("13.0", None, "1", "1"),
        (None, None, "host", "host"),
    ],
)
def test_other_choices_are_silent(machine, monkeypatch, capsys, release, gpu, choice, expected):
    machine(release, gpu)
    monkeypatch.setenv("CTENSOR_CUDA", choice)
    assert (cuda.chosen_build(), capsys.readouterr().err) == (expected, "")


def test_named_architectures_replace_the_local_ones(machine, monkeypatch):
    machine("12.6", "12.0")
    monkeypatch.setenv("CTENSOR_CUDA_ARCHS", "90,7.5")
    assert cuda.chosen_build() == "1"
    assert cuda.architecture_flags() == [
        "-gencode=arch=compute_75,code=sm_75",
        "-gencode=arch=compute_90,code=[sm_90,compute_90]",
    ]
