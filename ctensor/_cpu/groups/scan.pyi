from ctensor._core.storage import Strided
from ctensor._cpu.groups.running import Running

def suits_table(values: Strided, op: Running, bins: int) -> bool: ...
def scan_by_table(
    values: Strided,
    mask: Strided | None,
    out: Strided,
    op: Running,
    skipna: bool,
    labels: Strided,
    bins: int,
) -> bool: ...
def scan_in_order(
    values: Strided,
    mask: Strided | None,
    out: Strided,
    op: Running,
    skipna: bool,
    offsets: Strided,
    order: Strided | None,
) -> None: ...
