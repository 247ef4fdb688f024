"""Walking plain containers, within the limit on nesting."""

from __future__ import annotations

from collections import Counter, OrderedDict
from collections.abc import Callable
from operator import is_
from typing import Any

MAX_NESTING = 100
DICTS = (dict, OrderedDict, Counter)
CONTAINERS = frozenset({list, tuple, set, frozenset, *DICTS})
ATOMS = frozenset({type(None), bool, int, float, complex, str})
TOO_DEEP = f"containers are nested more than {MAX_NESTING} deep, or one contains itself"


class NestingError(ValueError):
    def __init__(self, message: str = TOO_DEEP) -> None:
        super().__init__(message)


def replace_leaves(root: Any, convert: Callable[[Any], Any], *, limited: bool = True) -> Any:
    """`root` with `convert(x)` in place of each `x`, entering the containers that it returns as is.

    Nothing is modified, and only containers that change are copied. Each object is visited once,
    so what was shared stays shared. Unless `limited`, whatever lies too deep is left as it is.
    """
    return _Walk(convert, limited).visit(root, 0)[0]


class _Walk:
    def __init__(self, convert: Callable[[Any], Any], limited: bool) -> None:
        self._convert, self._limited = convert, limited
        # By id: the replacement, its levels of nesting, and the original, which keeps the id taken.
        self._seen: dict[int, tuple[Any, int, Any]] = {}

    def visit(self, node: Any, depth: int) -> tuple[Any, int]:
        if id(node) in self._seen:
            result, height, _ = self._seen[id(node)]
        else:
            result, height = self._convert(node), 0
            if result is node and type(node) in CONTAINERS:
                height = MAX_NESTING + 1
                # This is what a path back to this container finds.
                self._seen[id(node)] = node, height, node
                if depth < MAX_NESTING:
                    result, height = self._enter(node, depth)
            self._seen[id(node)] = result, height, node
        if self._limited and depth + height > MAX_NESTING:
            raise NestingError
        return result, height

    def _enter(self, node: Any, depth: int) -> tuple[Any, int]:
        attributes = getattr(node, "__dict__", {})  # A state dict has `_metadata`.
        old = [*node, *node.values(), *attributes.values()] if type(node) in DICTS else list(node)
        new, tallest = old.copy(), 0
        for position, child in enumerate(old):
            if type(child) not in ATOMS:
                new[position], height = self.visit(child, depth + 1)
                tallest = max(tallest, height)
        if all(map(is_, old, new)):
            return node, tallest + 1
        if type(node) not in DICTS:
            return type(node)(new), tallest + 1
        count, copy = len(node), type(node)()
        for key, value in zip(new[:count], new[count : 2 * count], strict=True):
            copy[key] = value
        if attributes:
            vars(copy).update(zip(attributes, new[2 * count :], strict=True))
        return copy, tallest + 1
