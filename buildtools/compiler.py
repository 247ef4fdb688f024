"""Compiler flags and OpenMP detection."""

import os
import platform
import sys
import tempfile
from pathlib import Path

from setuptools import Extension
from setuptools.command.build_ext import build_ext
from setuptools.errors import CompileError, LinkError

from buildtools import cuda

# The one module that contains a parallel loop.
OPENMP_MODULE = "ctensor._core.threads"
OPENMP_PROBE = "#include <omp.h>\nint main() { return omp_get_max_threads() < 1; }\n"
# The modules that a small call spends its time in get these flags, if the compiler takes them. On
# x86, GCC otherwise clears and copies structs with `rep` instructions, which take 30 ns to start.
SMALL_CALL_MODULES = (
    *("_core.", "_array.", "_indexed."),
    *("_cpu.backend", "_cpu.common.blocks", "_cpu.scatter.fold", "_cpu.scatter.run"),
)
SMALL_CALL_FLAGS = ["-mstringop-strategy=libcall", "-fno-plt"]


class BuildExtensions(build_ext):
    def finalize_options(self) -> None:
        super().finalize_options()
        self.parallel = self.parallel or os.cpu_count()
        self.for_source_tree = bool(self.inplace)  # setuptools clears `inplace` while it builds

    def run(self) -> None:
        self.remove_stale_cuda_modules()
        super().run()

    def remove_stale_cuda_modules(self) -> None:
        """An earlier build's module would otherwise end up in a wheel that did not ask for it."""
        wanted = {module.name for module in self.extensions}
        for name in {cuda.MODULE, cuda.PRETEND_MODULE} - wanted:
            Path(self.build_lib, self.get_ext_filename(name)).unlink(missing_ok=True)
        if self.inplace and os.environ.get("CTENSOR_CUDA") == "0":
            Path(self.get_ext_filename(cuda.MODULE)).unlink(missing_ok=True)

    def build_extensions(self) -> None:
        msvc = self.compiler.compiler_type == "msvc"
        openmp = self.openmp_flags(msvc)
        if not openmp:
            print("ctensor: building without OpenMP; kernels will use C++ threads", file=sys.stderr)
        profile = ["-DCT_PROFILE=1"] if os.environ.get("CTENSOR_PROFILE") == "1" else []
        is_x86 = platform.machine() == "x86_64"  # elsewhere the probe would only print an error
        for_small_calls = [flag for flag in SMALL_CALL_FLAGS if is_x86 and self.accepts(flag)]
        for module in self.extensions:
            module.extra_compile_args = self.compile_flags(msvc, module.name)
            if module.name.removeprefix("ctensor.").startswith(SMALL_CALL_MODULES):
                module.extra_compile_args += for_small_calls
            if module.name == OPENMP_MODULE:
                module.extra_compile_args += openmp + profile
                module.extra_link_args = [] if msvc else [*openmp, "-pthread"]
                self.forget_if_flags_changed(module.name, openmp + profile)
        # The largest take longest, and would otherwise finish alone.
        self.extensions.sort(key=lambda module: -os.path.getsize(module.sources[0]))
        super().build_extensions()

    def build_extension(self, module: Extension) -> None:
        if module.name in (cuda.MODULE, cuda.PRETEND_MODULE):
            cuda.add_kernels(module, Path(self.build_temp), self.parallel, self.for_source_tree)
        super().build_extension(module)

    @staticmethod
    def compile_flags(msvc: bool, module: str) -> list[str]:
        if msvc:
            # Otherwise locking a std::mutex crashes with an msvcp140.dll older than the compiler.
            old_mutex = "/D_DISABLE_CONSTEXPR_MUTEX_CONSTRUCTOR"
            return ["/std:c++17", "/O2", "/fp:precise", "/Zc:preprocessor", "/bigobj", old_mutex]
        # Without FMA contraction, a sum's bits do not depend on the processor.
        level = "-O3" if "._cpu." in module else "-O2"
        if "-fsanitize" in os.environ.get("CXX", ""):
            level = "-O1"  # instrumented, the scatter's loops take ten minutes to optimise further
        flags = ["-std=c++17", level, "-g0", "-ffp-contract=off", "-fno-strict-aliasing"]
        if module == "ctensor._cpu.grid.points":
            flags.append("-fno-trapping-math")  # changes no value, and lets GCC vectorise `floor`
        return flags

    def accepts(self, flag: str) -> bool:
        with tempfile.TemporaryDirectory() as folder:
            probe = Path(folder, "optional_flag.cpp")
            probe.write_text("int main() {}\n", encoding="utf-8")
            try:
                self.compiler.compile([str(probe)], folder, extra_postargs=["-Werror", flag])
            except CompileError:
                return False
        return True

    def openmp_flags(self, msvc: bool) -> list[str]:
        """The flags that enable OpenMP, or none. CTENSOR_OPENMP=1 demands it and 0 omits it."""
        wanted = os.environ.get("CTENSOR_OPENMP")
        if wanted == "0":
            return []
        flags = ["/openmp"] if msvc else ["-fopenmp"]
        with tempfile.TemporaryDirectory() as folder:
            probe = Path(folder, "probe.cpp")
            probe.write_text(OPENMP_PROBE, encoding="utf-8")
            try:
                objects = self.compiler.compile([str(probe)], folder, extra_postargs=flags)
                self.compiler.link_executable(
                    objects, "probe", folder, extra_postargs=[] if msvc else flags
                )
            except (CompileError, LinkError):
                if wanted == "1":
                    raise
                return []
        return flags

    def forget_if_flags_changed(self, module: str, flags: list[str]) -> None:
        """setuptools compares only dates, so a module built with other flags must go."""
        stamp = Path(self.build_temp, f"{module}.flags")
        if not stamp.exists() or stamp.read_text(encoding="utf-8") != repr(flags):
            Path(self.get_ext_fullpath(module)).unlink(missing_ok=True)
            stamp.parent.mkdir(parents=True, exist_ok=True)
            stamp.write_text(repr(flags), encoding="utf-8")
