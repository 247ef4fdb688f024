"""Gives public objects public paths, which is all that pickles have named since release 0.2.

Release 0.1's pickles name the private modules of that time, so those remain as aliases.
"""

import operator
import sys
from types import ModuleType
from typing import Any

# For each public module, the private ones that stored pickles name, and their packages. Those of
# `_core` that they name still exist: dtype, sizes, storage and threads.
OLD_MODULES = {
    "ctensor": """
        _include _base _base.bounds _base.dispatch _base.exports _base.gather _base.keys
        _base.operators _base.scatter _base.tensor _ops _ops.scatter _ops.scatter.aggregate
        _ops.scatter.plan _ops.indexing _ops.indexing.masks _ops.indexing.methods
        _ops.indexing.numpy_style _ops.indexing.torch_style _ops.math _ops.math.elementwise
        _ops.math.everyday _ops.math.introspection _ops.math.methods _ops.math.products
        _ops.math.protocols _ops.math.reductions _ops.math.sorting _ops.math.ufunc _ops.structure
        _ops.structure.attributes _ops.structure.axes _ops.structure.casting _ops.structure.config
        _ops.structure.creation _ops.structure.einops_backend _ops.structure.grids
        _ops.structure.joining _ops.structure.matrices _ops.structure.memory _ops.structure.methods
        _ops.structure.printing _ops.structure.reshaping _ops.structure.sampling
        _ops.structure.sources _ops.structure.splitting _ops.structure.typed
        _base.convert _base.plan _ops.scatter.bins _ops.scatter.sizes
    """,
    "ctensor.dask": "_graph",
    "ctensor.io": "_api _errors _nesting",
    "ctensor.sparse": "_coo _csr _operators _pattern _rows _scipy _tensor",
}
# The names in those modules that differ from the public ones.
OLD_NAMES = {
    "ctensor": {
        **dict.fromkeys(
            ("Attributes", "ConversionMethods", "Exportable", "FillingMethods", "Indexable",
             "IndexingMethods", "MathMethods", "Operators", "Protocols", "ShapeMethods"), "Tensor"),
        **{name: f"Tensor.{name.removesuffix('_method')}" for name in
           ("bernoulli_", "contiguous", "cpu", "cuda", "expand", "exponential_", "flatten_method",
            "flip_method", "normal_", "random_", "repeat_method", "reshape_method", "resize_",
            "resize_method", "select_method", "set_", "tile_method", "to", "to_device",
            "transpose_method", "type_method", "unfold", "uniform_", "view")},
        "call": "_call",
        "named_results": "_named_results",
        "numpy_method": "Generator.__getattr__",
        "sort_in_place": "Tensor.sort",
        "split_by_size": "Tensor.split",
        # cloudpickle stored the code of `Plan._restore` with each Plan, and that code calls these.
        "copy_of": "_array.convert.copy_of",
        "device_of": "_indexed.request.device_of",
        "locate": "_indexed.plan.stored_labels",
        "read_sizes": "_indexed.indexer.read_sizes",
    },
    "ctensor.sparse": dict.fromkeys(("SparseBase", "SparseTensor"), "CSRTensor.__base__"),
}  # fmt: skip
HEAP_TYPE = 1 << 9  # the flag of a class whose name can be changed, as a compiled one's cannot


def publish(namespace: dict[str, Any], /, **unlisted: Any) -> None:
    """Make a public module the home of its `__all__`, and of the methods of the classes there.

    `unlisted` are not for programs to name, but tracebacks and pickles do, so the names are fixed.
    """
    namespace.update(unlisted)
    home = namespace["__name__"]
    names = [name for name in (*namespace["__all__"], *unlisted) if name in namespace]
    members = {name: namespace[name] for name in names}
    for name, member in members.items():
        if _is_private(member):
            member.__module__ = home
            if members.get(member.__qualname__) is not member:
                member.__name__ = member.__qualname__ = name
    for owner in members.values():
        if isinstance(owner, type) and owner.__module__ in ("ctensor", home):
            _publish_methods(owner)
    _alias_old_modules(home, members)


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
    if isinstance(member, type) and not member.__flags__ & HEAP_TYPE:
        return False
    module = getattr(member, "__module__", None) or ""
    return "._" in module and module[:8] == "ctensor." and hasattr(member, "__qualname__")


def _alias_old_modules(home: str, members: dict[str, Any]) -> None:
    """Python imports a package before its modules, so these are in place when a pickle asks."""
    paths = OLD_NAMES.get(home, {}).items()
    contents = members | {old: operator.attrgetter(new)(sys.modules[home]) for old, new in paths}
    alias = ModuleType(home)
    vars(alias).update(contents)
    for name in OLD_MODULES.get(home, "").split():
        module = sys.modules.setdefault(f"{home}.{name}", alias)
        if module is not alias:  # one of today's modules has the same name
            vars(module).update(contents | vars(module))
