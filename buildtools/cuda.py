"""Decides whether the CUDA extension is built, and compiles its kernels."""

import os
import re
import shlex
import shutil
import subprocess
import sys
import sysconfig
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from setuptools import Extension
from setuptools.errors import CompileError, SetupError

from buildtools.extensions import INCLUDE, extension, translate, with_included_headers

KERNELS = Path("ctensor/_cuda")
PRETEND_RUNTIME = Path("tests/cuda/pretend")
MODULE = "ctensor._cuda.binding"
# Outside the package, so that no wheel can hold it.
PRETEND_MODULE = "tests.cuda.pretend.binding"
OLDEST_RELEASE = (12, 5)
HOST_FLAGS = ["-fPIC", "-fvisibility=hidden", "-ffp-contract=off", "-fno-strict-aliasing"]


def find_nvcc() -> str | None:
    home = os.environ.get("CUDA_HOME")
    places = [f"{home}/bin/nvcc"] if home else ["nvcc", "/usr/local/cuda/bin/nvcc"]
    return next(filter(None, map(shutil.which, places)), None)


def output_of(*command: str) -> str:
    """What a program prints; nothing if it is missing or fails."""
    try:
        return subprocess.run(command, capture_output=True, text=True, check=True).stdout
    except (OSError, subprocess.CalledProcessError):
        return ""


def local_architectures() -> set[int]:
    """The compute capabilities of this machine's GPUs, such as 90; empty without a driver."""
    listing = output_of("nvidia-smi", "--query-gpu=compute_cap", "--format=csv,noheader")
    return {int(name.replace(".", "")) for name in re.findall(r"^\d+\.\d$", listing, re.MULTILINE)}


def wanted_architectures() -> list[int]:
    wanted = os.environ.get("CTENSOR_CUDA_ARCHS")
    if not wanted:
        return sorted({90, *local_architectures()})
    names = re.split(r"[,; ]+", wanted.strip())
    if not all(re.fullmatch(r"\d+\.?\d", name) for name in names):
        raise SetupError(f"CTENSOR_CUDA_ARCHS must be a list such as '80,90', not {wanted!r}")
    return sorted({int(name.replace(".", "")) for name in names})


def architecture_flags() -> list[str]:
    """Machine code for each architecture, and PTX for the newest so that later GPUs run it too."""
    *older, newest = wanted_architectures()
    flags = [f"-gencode=arch=compute_{number},code=sm_{number}" for number in older]
    return [*flags, f"-gencode=arch=compute_{newest},code=[sm_{newest},compute_{newest}]"]


def obstacle() -> str | None:
    """Why the kernels cannot be compiled here; None if they can."""
    nvcc = find_nvcc()
    if nvcc is None or sys.platform != "linux":
        return "the CUDA build needs Linux, and nvcc on PATH or in $CUDA_HOME/bin"
    release = re.search(r"release (\d+)\.(\d+)", output_of(nvcc, "--version"))
    if release is None:
        return f"`{nvcc} --version` names no release"
    if tuple(map(int, release.groups())) < OLDEST_RELEASE:
        oldest = ".".join(map(str, OLDEST_RELEASE))
        return f"{nvcc} is {release[0]}, and ctensor needs {oldest} or later"
    known = set(map(int, re.findall(r"compute_(\d+)", output_of(nvcc, "--list-gpu-arch"))))
    if unknown := [str(number) for number in wanted_architectures() if number not in known]:
        return (
            f"{nvcc} ({release[0]}) does not know compute capability {', '.join(unknown)}; "
            "set CUDA_HOME to a toolkit that does, or choose others with CTENSOR_CUDA_ARCHS"
        )
    return None


def chosen_build() -> str:
    """CTENSOR_CUDA: 1, 0 or host (the tests' pretend devices). Unset, 1 where that can work."""
    choice = os.environ.get("CTENSOR_CUDA", "")
    if choice not in ("", "0", "1", "host"):
        raise SetupError(f"CTENSOR_CUDA must be 0, 1 or host, not {choice!r}")
    if choice in ("0", "host") or not (choice or local_architectures()):
        return choice or "0"
    reason = obstacle()
    if reason is None:
        return "1"
    if choice:
        raise SetupError(f"CTENSOR_CUDA=1, but {reason}")
    print(f"ctensor: building for the CPU only: {reason}", file=sys.stderr)
    return "0"


def cuda_extensions() -> list[Extension]:
    choice = chosen_build()
    if choice == "0":
        return []
    (module,) = translate([extension(KERNELS / "binding.pyx")])
    if choice == "host":
        module.name = PRETEND_MODULE
    return [module]


def add_kernels(module: Extension, folder: Path, jobs: int, inplace: bool) -> None:
    """Compile the kernels that changed into `folder`, and make `module` link them."""
    sources = sorted(KERNELS.glob("*.cu"))
    headers: list[Path] = []
    if module.name == PRETEND_MODULE:
        if not inplace:
            raise SetupError("CTENSOR_CUDA=host is for tests: use `setup.py build_ext --inplace`")
        compiler = shlex.split(os.environ.get("CXX") or sysconfig.get_config_var("CXX"))
        command = [*compiler, "-x", "c++", "-O1", f"-I{PRETEND_RUNTIME}", *HOST_FLAGS]
        command += shlex.split(os.environ.get("CXXFLAGS", ""))
        sources.append(PRETEND_RUNTIME / "runtime.cpp")
        headers = [*PRETEND_RUNTIME.rglob("*.h"), *PRETEND_RUNTIME.rglob("*.cuh")]
    else:
        nvcc = find_nvcc()
        assert nvcc is not None  # `chosen_build` has found it
        # Without FMA contraction, `serial` gives the CPU's bits.
        command = [nvcc, "-O2", "--fmad=false", "--extended-lambda", *architecture_flags()]
        command += ["-Xcompiler", ",".join(HOST_FLAGS), "-Xfatbin=-compress-all"]
        command += ["-diag-suppress=821"]  # exact.h declares functions that only the CPU defines
        command += shlex.split(os.environ.get("NVCCFLAGS", ""))
        module.library_dirs = library_folders(nvcc)
        module.libraries = ["cudart_static", "rt", "dl", "pthread"]
        # PyTorch and CuPy bring their own runtime, whose symbols must not meet ours.
        module.extra_link_args = ["-Wl,--exclude-libs,ALL"]
    command += ["-std=c++17", f"-I{INCLUDE}"]
    folder = folder / module.name
    folder.mkdir(parents=True, exist_ok=True)
    stamp = folder / "command"
    if not stamp.exists() or stamp.read_text(encoding="utf-8") != shlex.join(command):
        stamp.write_text(shlex.join(command), encoding="utf-8")

    def compiled(source: Path) -> str:
        output = folder / f"{source.name}.o"
        inputs = [stamp, *headers, *with_included_headers([str(source)])]
        is_fresh = output.exists() and output.stat().st_mtime >= max(map(os.path.getmtime, inputs))
        if not is_fresh and subprocess.call([*command, "-c", str(source), "-o", str(output)]):
            raise CompileError(f"could not compile {source}")
        return str(output)

    with ThreadPoolExecutor(jobs) as pool:
        module.extra_objects = list(pool.map(compiled, sources))
    module.depends += module.extra_objects


def library_folders(nvcc: str) -> list[str]:
    """Where nvcc itself would look for the CUDA runtime."""
    plan = subprocess.run([nvcc, "--dryrun", "none.cu"], capture_output=True, text=True).stderr
    folders = [Path(name) for name in re.findall(r'"-L([^"]+)"', plan)]
    # NVIDIA's Python packages keep it in lib, where nvcc expects lib64.
    folders += [folder.with_name("lib") for folder in folders if folder.name == "lib64"]
    return sorted({str(folder) for folder in folders if (folder / "libcudart_static.a").exists()})
