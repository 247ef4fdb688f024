"""Each layer of the package imports only from its own and from lower ones."""

import ast
import importlib.util
import re
from pathlib import Path

import pytest

import ctensor as ct

PACKAGE = Path(ct.__file__).parent
MAY_IMPORT = {
    "_version": set(),
    "_core": {"_core"},
    "_cpu": {"_core", "_cpu"},
    "_cuda": {"_core", "_cuda"},
    "_base": {"_core", "_cpu", "_cuda", "_base"},
    "_ops": {"_version", "_core", "_cpu", "_cuda", "_base", "_ops"},
}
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


def forbidden_imports(name, text):
    path = Path(name)
    if path.suffix != ".py":
        text = "\n".join(f"{source}import {names}" for source, names in CYTHON_IMPORT.findall(text))
    names = imports_under(ast.parse(text), ".".join(("ctensor", *path.parent.parts)))
    layers = {[*name.split("."), "__init__"][1] for name in names if re.match(r"ctensor\b", name)}
    return layers - MAY_IMPORT[path.parts[0]]


@pytest.mark.parametrize("layer", [name for name in MAY_IMPORT if (PACKAGE / name).is_dir()])
def test_imports_point_downward(layer):
    found = {
        path.name: forbidden_imports(path.relative_to(PACKAGE), path.read_text("utf-8"))
        for path in (PACKAGE / layer).rglob("*")
        if path.suffix in (".py", ".pyx", ".pxd", ".pxi")
    }
    assert found
    assert {name: layers for name, layers in found.items() if layers} == {}


@pytest.mark.parametrize(
    ("name", "text", "expected"),
    [
        ("_core/a.pyx", "from ctensor._cpu.b cimport (\n    c,\n)\ncdef int d", {"_cpu"}),
        ("_cuda/a.pxd", "from ctensor cimport _core, _cpu", {"_cpu"}),
        ("_cpu/a.pyx", "cdef f():\n    import ctensor._base.b as b  # late", {"_base"}),
        ("_ops/a/b.py", "def f():\n    from ...io import load", {"io"}),
        ("_ops/a.py", "import ctensor", {"__init__"}),
        ("_ops/a.py", "if TYPE_CHECKING:\n    from ctensor._tensor import Tensor", set()),
    ],
)
def test_an_upward_import_is_found(name, text, expected):
    assert forbidden_imports(name, text) == expected


def test_the_headers_need_no_python():
    headers = list(Path(ct.get_include()).rglob("*.h"))
    assert headers
    for header in headers:
        assert not re.search(r"#include [<\"](Python\.h|numpy/)", header.read_text("utf-8"))
