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
HOST_FLAGS = ["-fPIC", "-fvisibility=hidden", "-ffp-contract=off", "-fno-strict-aliasing"]


def find_nvcc() -> str | None:
    home = os.environ.get("CUDA_HOME")
    places = [f"{home}/bin/nvcc"] if home else ["nvcc", "/usr/local/cuda/bin/nvcc"]
    return next(filter(None, map(shutil.which, places)), None)


def local_architectures() -> list[str]:
    """The compute capabilities of this machine's GPUs, such as "90"; empty without a driver."""
    query = ["nvidia-smi", "--query-gpu=compute_cap", "--format=csv,noheader"]
    try:
        listing = subprocess.run(query, capture_output=True, text=True, check=True).stdout
    except (OSError, subprocess.CalledProcessError):
        return []
    return [major + minor for major, minor in re.findall(r"^(\d+)\.(\d)$", listing, re.MULTILINE)]


def architecture_flags() -> list[str]:
    """Machine code for each architecture, and PTX for the newest so that later GPUs run it too."""
    wanted = os.environ.get("CTENSOR_CUDA_ARCHS")
    names = re.split(r"[,; ]+", wanted.strip()) if wanted else ["90", *local_architectures()]
    if not all(re.fullmatch(r"\d+\.?\d", name) for name in names):
        raise SetupError(f"CTENSOR_CUDA_ARCHS must be a list such as '80,90', not {wanted!r}")
    *older, newest = sorted({int(name.replace(".", "")) for name in names})
    flags = [f"-gencode=arch=compute_{number},code=sm_{number}" for number in older]
    return [*flags, f"-gencode=arch=compute_{newest},code=[sm_{newest},compute_{newest}]"]


def cuda_extensions() -> list[Extension]:
    """What CTENSOR_CUDA asks for: 1, 0, host (the tests' pretend devices) or, unset, what fits."""
    choice = os.environ.get("CTENSOR_CUDA", "")
    if choice not in ("", "0", "1", "host"):
        raise SetupError(f"CTENSOR_CUDA must be 0, 1 or host, not {choice!r}")
    fits = not choice and sys.platform == "linux" and find_nvcc() and local_architectures()
    if choice not in ("1", "host") and not fits:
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
        if nvcc is None or sys.platform != "linux":
            raise SetupError("the CUDA build needs Linux, and nvcc on PATH or in $CUDA_HOME/bin")
        # Without FMA contraction, `serial` gives the CPU's bits.
        command = [nvcc, "-O2", "--fmad=false", "--extended-lambda", *architecture_flags()]
        command += ["-Xcompiler", ",".join(HOST_FLAGS), "-Xfatbin=-compress-all"]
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
