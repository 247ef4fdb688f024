import resource
from pathlib import Path

from ctensor._cpu.common.scratch import release_scratch


def succeeds(call, spare):
    """Whether `call()` avoids a MemoryError, with `spare` bytes of address space to grow into."""
    release_scratch(workspaces=True)
    limits = resource.getrlimit(resource.RLIMIT_AS)
    used = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_AS, (used + spare, limits[1]))
    try:
        call()
    except MemoryError:
        return False
    finally:
        resource.setrlimit(resource.RLIMIT_AS, limits)
    return True
