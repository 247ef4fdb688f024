"""What Linux says about this process's processors. Elsewhere the files are simply missing."""

import math
import os

FORKED_WITHOUT_EXEC = 0x40


def _read(path: str) -> str:
    try:
        with open(path, encoding="utf-8", errors="replace") as file:
            return file.read()
    except OSError:
        return ""


def was_forked() -> bool:
    """Whether this process is a fork of another, even one made before ctensor was imported."""
    fields = _read("/proc/self/stat").rpartition(")")[2].split()
    return len(fields) > 6 and bool(int(fields[6]) & FORKED_WITHOUT_EXEC)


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
