"""No module of `sparse` needs itself at run time: not by a late import, and not by a string."""

import ast
import graphlib
from pathlib import Path

import pytest

import ctensor.sparse

PACKAGE = "ctensor.sparse"


def names_under(node):
    if isinstance(node, ast.Import):
        yield from (alias.name for alias in node.names)
    elif isinstance(node, ast.ImportFrom):
        module = f"{PACKAGE}.{node.module or ''}".rstrip(".") if node.level else node.module
        yield from (f"{module}.{alias.name}" for alias in node.names)
    elif isinstance(node, ast.Constant) and isinstance(node.value, str):
        yield node.value
    for_types = isinstance(node, ast.If) and ast.unparse(node.test) == "TYPE_CHECKING"
    for child in node.orelse if for_types else ast.iter_child_nodes(node):
        yield from names_under(child)


def import_order(sources):
    def needs(text):
        for name in names_under(ast.parse(text)):
            if f"{name}.".startswith(f"{PACKAGE}."):
                module = [*name.split("."), ""][2]
                yield module if module in sources else "__init__"

    graph = {module: set(needs(text)) for module, text in sources.items()}
    return list(graphlib.TopologicalSorter(graph).static_order())


def test_there_is_no_circle():
    paths = Path(ctensor.sparse.__file__).parent.glob("*.py")
    assert import_order({path.stem: path.read_text("utf-8") for path in paths})[-1] == "__init__"


@pytest.mark.parametrize(
    "way_back",
    [
        "def f():\n    from ctensor.sparse._a import A",
        "def f():\n    from . import _a",
        "def f():\n    from ctensor.sparse import A",
        "import_module('ctensor.sparse._a')",
    ],
)
def test_a_circle_is_found(way_back):
    sources = {"__init__": "from ._a import A", "_a": "import ctensor.sparse._b", "_b": way_back}
    with pytest.raises(graphlib.CycleError):
        import_order(sources)
