"""docs/api.md lists the public names and no others, and each of them has a docstring."""

import numbers
import re
from pathlib import Path

import pytest

from tests.release.surface import owners, public_names

PAGE = (Path(__file__).parent.parent / "docs/api.md").read_text("utf-8")


def listed_names(path):
    """The code spans in the tables under each heading that names `path`. `a[_]` is two names."""
    names = set()
    for section in re.split(r"^#+ ", PAGE, flags=re.MULTILINE):
        heading, *lines = section.splitlines() or [""]
        if path in (re.findall(r"`(.+?)`", heading) or ["ct"]):
            rows = "\n".join(line for line in lines if line.startswith("|"))
            for name, in_place in re.findall(r"`(\w+)(\[_\])?[^`]*`", rows):
                names |= {name, f"{name}_"} if in_place else {name}
    return names


OWNERS = owners()
each_owner = pytest.mark.parametrize("path", OWNERS)


@each_owner
def test_the_reference_lists_exactly_the_public_names(path):
    listed, owner = listed_names(path), OWNERS[path]
    assert sorted(public_names(owner) - listed) == []
    assert sorted(name for name in listed if not hasattr(owner, name)) == []


@each_owner
def test_every_public_name_has_a_docstring(path):
    members = {name: getattr(OWNERS[path], name) for name in public_names(OWNERS[path])}
    undocumented = [
        name
        for name, member in (members | {path: OWNERS[path]}).items()
        if not isinstance(member, numbers.Number | None) and not (member.__doc__ or "").strip()
    ]
    assert undocumented == []


def test_modules_and_classes_are_found_at_every_depth():
    assert {"ct.Tensor", "ct.CSRTensor", "ct.dask", "ct.lib.stride_tricks"} <= set(OWNERS)
