"""What the system and the environment say about this process's processors."""

import math
import os
import re
import sys
from collections.abc import Iterator


def _read(path: str) -> str:
    try:
        with open(path, encoding="utf-8", errors="surrogateescape") as file:
            return file.read()
    except OSError:  # cgroups are Linux's alone
        return ""


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def environment_count(name: str) -> int | None:
    """An OpenMP variable's count for the outermost level. As in OpenMP, a bad one is ignored."""
    text = os.environ.get(name, "").partition(",")[0].strip()
    return int(text) or None if text.isdecimal() else None


def stack_bytes() -> int:
    """The stack that OpenMP is told to give each thread, or 0. A bare number counts kibibytes."""
    text = os.environ.get("OMP_STACKSIZE", os.environ.get("GOMP_STACKSIZE", ""))
    found = re.fullmatch(r"\s*([0-9]{1,20})\s*([bkmg]?)\s*", text.lower())
    return min(int(found[1]) * 1024 ** "bkmg".index(found[2] or "k"), sys.maxsize) if found else 0


def wait_policy() -> str:
    return os.environ.get("OMP_WAIT_POLICY", "").strip().lower()


def _folder_quota(folder: str) -> int | None:
    version_2 = _read(f"{folder}/cpu.max").split()
    words = version_2 or [_read(f"{folder}/cpu.cfs_{name}_us") for name in ("quota", "period")]
    try:
        quota, period = map(int, words)
    except ValueError:
        return None
    return math.ceil(quota / period) if quota > 0 and period > 0 else None


def _names(path: str) -> list[str]:
    return [name for name in path.split("/") if name]


def _unescaped(field: str) -> str:
    return re.sub(r"\\([0-7]{3})", lambda code: chr(int(code[1], 8)), field)


def _cgroup_folders(process: str) -> Iterator[str]:
    """The folders of the cgroups that hold this process and may limit its processor time."""
    groups = {}  # by the type of file system that shows them
    for controllers, path in re.findall(r"(?m)^\d+:([^:\n]*):(.*)", _read(f"{process}/cgroup")):
        if not controllers or "cpu" in controllers.split(","):
            groups["cgroup" if controllers else "cgroup2"] = _names(path)
    mount = r"(?m)^(?:[^ \n]+ ){3}([^ ]+) ([^ ]+) .* - (cgroup2?) [^ ]* (.*)"
    for root, point, kind, options in re.findall(mount, _read(f"{process}/mountinfo")):
        if kind not in groups or (kind == "cgroup" and "cpu" not in options.split(",")):
            continue
        # A container's mount shows only the part of the hierarchy below `root`.
        top = _names(_unescaped(root))
        above, below = groups[kind][: len(top)], groups[kind][len(top) :]
        if above == top and ".." not in below:
            for depth in range(len(below) + 1):
                yield os.path.join(_unescaped(point), *below[:depth])


def cpu_quota(process: str = "/proc/self") -> int | None:
    """The tightest cgroup quota above this process, in whole processors, if there is one."""
    return min(filter(None, map(_folder_quota, _cgroup_folders(process))), default=None)
