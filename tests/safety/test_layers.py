"""Each layer of the package reaches only its own and lower ones, by import or by name."""

import ast
import importlib.util
import re
from pathlib import Path

import pytest

import ctensor as ct

PACKAGE = Path(ct.__file__).parent
# From the bottom up. Layers on one line do not import each other.
LEVELS = [
    {"_version", "_names"},
    {"_core"},
    {"_cpu", "_cuda"},
    {"_array"},
    {"_indexed"},
    {"_api"},
    {"_config", "cuda", "fft", "lib", "linalg", "random", "sparse"},
    {"_tensor"},
    {"dask", "io", "torch"},
    {"xarray"},
    {"__init__"},
]
LEVEL = {layer: at for at, layers in enumerate(LEVELS) for layer in layers}
# Stubs count too. Unless one imports Tensor under TYPE_CHECKING, mypy reads that class before the
# functions that it binds, and its methods lose their types.
SOURCES = [
    path.relative_to(PACKAGE).as_posix()
    for path in sorted(PACKAGE.rglob("*"))
    if path.suffix in (".py", ".pyi", ".pyx", ".pxd", ".pxi")
]
NAME_IN_STRING = re.compile(r"""["']ctensor\.(\w+)[\w.]*["']""")
# A look-up of the package itself, or of a name that is relative or computed, may reach anything.
OPEN_LOOKUP = re.compile(
    r"""(import_module|__import__|modules|modules\.get)[(\[]\s*f?["'](ctensor["']|ctensor\.\{|\.)"""
)
CYTHON_IMPORT = re.compile(
    r"^[ ]*((?:from [\w.]+ )?)c?import (\([^)]*\)|[\w., ]+)(?:#.*)?$", flags=re.MULTILINE
)


def imports_under(node, package):
    """Full names, leaving out what only a type checker imports."""
    if isinstance(node, ast.Import):
        yield from (alias.name for alias in node.names)
    elif isinstance(node, ast.ImportFrom):
        module = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
        yield from (f"{module}.{alias.name}" for alias in node.names)
    for_types = isinstance(node, ast.If) and ast.unparse(node.test).endswith("TYPE_CHECKING")
    for child in node.orelse if for_types else ast.iter_child_nodes(node):
        yield from imports_under(child, package)


def imports_of(name, text):
    path = Path(name)
    if path.suffix not in (".py", ".pyi"):
        text = "\n".join(f"{source}import {names}" for source, names in CYTHON_IMPORT.findall(text))
    return list(imports_under(ast.parse(text), ".".join(("ctensor", *path.parent.parts))))


def forbidden_imports(name, text):
    layers = set(NAME_IN_STRING.findall(text)) & LEVEL.keys()
    if name == "_names.py":  # its tables name the packages that call it
        layers.clear()
    if OPEN_LOOKUP.search(text):
        layers.add("__init__")
    for found in imports_of(name, text):
        package, layer, *_ = *found.split("."), "__init__"
        if package == "ctensor":
            layers.add(layer if layer in LEVEL else "__init__")
    own = Path(name).parts[0].removesuffix(".py")
    level = LEVEL[own]  # a new top-level module needs its place in LEVELS
    return {layer for layer in layers - {own} if LEVEL[layer] >= level}


def test_imports_point_downward():
    found = {name: forbidden_imports(name, (PACKAGE / name).read_text("utf-8")) for name in SOURCES}
    assert {name: layers for name, layers in found.items() if layers} == {}


def kernel_imports(name, text):
    """What a file imports from `_cpu`, other than its backend."""
    found = [module.split(".") for module in imports_of(name, text)]
    in_cpu = [parts for parts in found if parts[:2] == ["ctensor", "_cpu"]]
    return [".".join(parts) for parts in in_cpu if parts[2:3] != ["backend"]]


def test_the_cpus_kernels_are_reached_through_its_backend():
    outside = [name for name in SOURCES if not name.startswith("_cpu/")]
    found = {name: kernel_imports(name, (PACKAGE / name).read_text("utf-8")) for name in outside}
    assert {name: modules for name, modules in found.items() if modules} == {}


@pytest.mark.parametrize(
    ("name", "text", "count"),
    [
        ("_array/a.pyx", "from ctensor._cpu.backend cimport CpuBackend", 0),
        ("sparse/a.py", "from ctensor._cpu import backend", 0),
        ("_array/a.pxd", "from ctensor._cpu.math.loops cimport Loop", 1),
        ("sparse/a.py", "def f():\n    from ctensor._cpu import backend, sparse", 1),
        ("_indexed/a.pyi", "from ctensor import _cpu", 1),
    ],
)
def test_an_import_of_a_kernel_is_found(name, text, count):
    assert len(kernel_imports(name, text)) == count


@pytest.mark.parametrize(
    ("name", "text", "expected"),
    [
        ("_core/a.pyx", "from ctensor._cpu.b cimport (\n    c,\n)\ncdef int d", {"_cpu"}),
        ("_cuda/a.pxd", "from ctensor cimport _core, _cpu", {"_cpu"}),
        ("_cpu/a.pyx", "cdef f():\n    import ctensor._array.b as b  # late", {"_array"}),
        ("_api/a/b.py", "def f():\n    from ...io import load", {"io"}),
        ("_api/a.py", "import ctensor", {"__init__"}),
        ("_api/a.py", "if TYPE_CHECKING:\n    from ctensor._tensor import Tensor", set()),
        ("_api/a.py", "importlib.import_module('ctensor.sparse')", {"sparse"}),
        ("_api/a.py", "importlib.import_module(f'ctensor.{name}')", {"__init__"}),
        ("_api/a.py", "sys.modules['ctensor'].cuda", {"__init__"}),
        ("_array/a.pyx", "MODULE = 'ctensor._api.gpu'", {"_api"}),
        ("_api/a.py", "__module__ = 'ctensor'; name = 'ctensor.Storage'", set()),
        ("sparse/a.py", "from ctensor import io, zeros", {"io", "__init__"}),
        ("fft.py", "from ctensor._tensor import Tensor", {"_tensor"}),
    ],
)
def test_an_upward_import_is_found(name, text, expected):
    assert forbidden_imports(name, text) == expected


def test_the_headers_need_no_python():
    headers = list(Path(ct.get_include()).rglob("*.h"))
    assert headers
    for header in headers:
        assert not re.search(r"#include [<\"](Python\.h|numpy/)", header.read_text("utf-8"))
