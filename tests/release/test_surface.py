"""A call that a release accepted still binds, with the same defaults."""

import json

import numpy as np
import pytest

from tests.release import samples, surface

RELEASED = {
    version: json.loads((samples.FIXTURES / f"surface-{version}.json").read_text("utf-8"))
    for version in samples.VERSIONS
}
BY_POSITION = ("POSITIONAL_ONLY", "POSITIONAL_OR_KEYWORD")
BY_NAME = ("POSITIONAL_OR_KEYWORD", "KEYWORD_ONLY")


def breaks(before, now):
    """What a caller of `before` could write and `now` refuses, or reads differently.

    A catch-all names no parameter, so it may give way to the real ones.
    """
    positional = [entry for entry in now if entry[1] in BY_POSITION]
    named = {entry[0]: entry for entry in now if entry[1] in BY_NAME}
    kinds = {kind for _, kind, _ in now}
    for at, (name, kind, default) in enumerate(before):
        heirs = []
        if kind in BY_POSITION and (at < len(positional) or "VAR_POSITIONAL" not in kinds):
            heirs.append(positional[at] if at < len(positional) else None)
        if kind in BY_NAME and name != "self" and (name in named or "VAR_KEYWORD" not in kinds):
            heirs.append(named.get(name))
        if None in heirs or heirs[1:] not in ([], heirs[:1]):
            yield f"{name} is gone or has moved"
        elif heirs and default is not None and heirs[0][2] != default:
            yield f"{name} has another default"
    if not any(kind.startswith("VAR") for _, kind, _ in before):
        known = {name for name, _, _ in before}
        for name, kind, default in now[len(before) :]:
            if default is None and not kind.startswith("VAR") and name not in known:
                yield f"{name} is new and required"


# Since 0.3, a method that ndarray lacks takes PyTorch's arguments. The release notes say so.
CHANGED = {
    "ct.Tensor.broadcast_to": ["array is gone or has moved", "subok is gone or has moved"],
    "ct.Tensor.norm": ["dtype is gone or has moved"],
    "ct.Tensor.unique": ["return_index is gone or has moved"],
}


def still_promised(path, before):
    """Such a method takes `out` only by name."""
    owner, _, name = path.rpartition(".")
    if owner != "ct.Tensor" or hasattr(np.ndarray, name):
        return before
    return [[key, "KEYWORD_ONLY" if key == "out" else kind, value] for key, kind, value in before]


@pytest.mark.parametrize("version", RELEASED)
def test_names_and_parameters_stay(version):
    found = []
    for path, before in RELEASED[version].items():
        member = surface.find(path)
        if before is not None:
            causes = breaks(still_promised(path, before), surface.parameters(member))
            found += [f"{path}: {cause}" for cause in causes if cause not in CHANGED.get(path, ())]
    assert found == []


@pytest.mark.parametrize(
    ("now", "expected"),
    [
        (lambda x, axis=0, *, out=None, more=1: 0, []),
        (lambda x, axis=0: 0, ["out is gone or has moved"]),
        (lambda a, axis=0, *, out=None: 0, ["x is gone or has moved"]),
        (lambda x, *, axis=0, out=None: 0, ["axis is gone or has moved"]),
        (lambda x, axis=1, *, out=None: 0, ["axis has another default"]),
        (lambda x, axis=0, *, out=None, more: 0, ["more is new and required"]),
    ],
)
def test_a_break_is_found(now, expected):
    before = surface.parameters(lambda x, axis=0, *, out=None: 0)
    assert list(breaks(before, surface.parameters(now))) == expected
