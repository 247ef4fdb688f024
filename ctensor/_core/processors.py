"""What the system and the environment say about this process's processors."""

import math
import os
import re
import sys


def _read(path: str) -> str:
    try:
        with open(path, encoding="utf-8", errors="replace") as file:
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


def cpu_quota(root: str = "/sys/fs/cgroup", membership: str = "/proc/self/cgroup") -> int | None:
    """The tightest cgroup quota above this process, in whole processors, if there is one."""
    quotas = []
    for line in _read(membership).splitlines():
        controllers, _, path = line.partition(":")[2].partition(":")
        if controllers and "cpu" not in controllers.split(","):
            continue
        names = [name for name in path.split("/") if name]
        for depth in range(len(names) + 1):
            quotas.append(_folder_quota(os.path.join(root, controllers, *names[:depth])))
    return min(filter(None, quotas), default=None)
