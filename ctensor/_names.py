"""Public objects report public paths, and the private paths in release 0.1's pickles still load."""

import functools
import operator
import sys
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

# A pickle may name any of these modules, whether or not it still exists.
OLD_MODULES = {
    f"ctensor.{package}{module}"
    for package, modules in {
        "": "_base _include _ops",
        "_base.": "bounds dispatch exports gather keys operators scatter tensor",
        "_core.": "dtype sizes storage threads",
        "_ops.": "indexing math scatter structure",
        "_ops.indexing.": "masks methods numpy_style torch_style",
        "_ops.math.": "elementwise everyday introspection methods products protocols reductions "
        "sorting",
        "_ops.scatter.": "aggregate plan",
        "_ops.structure.": "attributes axes casting config creation einops_backend grids joining "
        "matrices memory methods printing reshaping sampling sources splitting typed",
        "dask.": "_graph",
        "io.": "_api _errors _nesting",
        "sparse.": "_coo _csr _operators _pattern _rows _scipy _tensor",
    }.items()
    for module in modules.split()
}
# What the names in them are called in public, where that differs.
OLD_NAMES = {
    **dict.fromkeys(
        ("Attributes", "ConversionMethods", "Exportable", "FillingMethods", "Indexable",
         "IndexingMethods", "MathMethods", "Operators", "Protocols", "ShapeMethods"), "Tensor"),
    **{name: f"Tensor.{name.removesuffix('_method')}" for name in
       ("bernoulli_", "contiguous", "cpu", "cuda", "expand", "exponential_", "flatten_method",
        "flip_method", "normal_", "random_", "repeat_method", "reshape_method", "resize_",
        "resize_method", "select_method", "set_", "tile_method", "to", "to_device",
        "transpose_method", "type_method", "unfold", "uniform_", "view")},
    "SparseBase": "CSRTensor.__base__",
    "SparseTensor": "CSRTensor.__base__",
    "call": "_call",
    "named_results": "_named_results",
    "numpy_method": "Generator.__getattr__",
    "sort_in_place": "Tensor.sort",
    "split_by_size": "Tensor.split",
}  # fmt: skip


def publish(namespace: dict[str, Any], /, **unlisted: Any) -> None:
    """Make a public module the home of its `__all__`, and of the methods of the classes there.

    `unlisted` are not for programs to name, but tracebacks and pickles do, so the names are fixed.
    """
    namespace.update(unlisted)
    home = namespace["__name__"]
    members: dict[str, Any] = {
        name: namespace.get(name) for name in (*namespace["__all__"], *unlisted)
    }
    for name, member in members.items():
        if _is_private(member):
            member.__module__ = home
            if members.get(member.__qualname__) is not member:
                member.__name__ = member.__qualname__ = name
    for owner in members.values():
        if isinstance(owner, type) and owner.__module__.startswith("ctensor"):
            _publish_methods(owner)
    for old in OLD_MODULES & sys.modules.keys():
        _forward(sys.modules[old])


def _publish_methods(owner: type) -> None:
    home, prefix = owner.__module__, f"{owner.__name__}."
    methods: dict[str, Any] = {}
    for base in reversed(owner.__mro__):
        if base.__module__ != "builtins":
            methods |= vars(base)
    for name, member in methods.items():
        method = member.__func__ if type(member) in (classmethod, staticmethod) else member
        if _is_private(method) and not isinstance(method, type):
            method.__module__, method.__name__, method.__qualname__ = home, name, prefix + name


def _is_private(member: object) -> bool:
    module = getattr(member, "__module__", None) or ""
    return "._" in module and module[:8] == "ctensor." and hasattr(member, "__qualname__")


def _forward(module: ModuleType) -> None:
    vars(module).setdefault("__getattr__", functools.partial(_successor, module.__name__))


def _successor(module: str, name: str) -> Any:
    if name.startswith("__"):
        raise AttributeError(f"module {module!r} has no attribute {name!r}")
    return operator.attrgetter(OLD_NAMES.get(name, name))(sys.modules[module.partition("._")[0]])


class _GoneModules:
    """The last finder that Python asks, so it sees only the modules that no longer exist."""

    def find_spec(self, name: str, *_: object) -> ModuleSpec | None:
        return ModuleSpec(name, self, is_package=True) if name in OLD_MODULES else None  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    exec_module = staticmethod(_forward)


sys.meta_path.append(_GoneModules())
