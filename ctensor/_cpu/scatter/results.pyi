from ctensor._core.storage import Strided

def write_results(
    out: Strided,
    values: Strided,
    divisor: Strided | None,
    ddof: float,
    root: bool,
    unsigned_zero: bool,
    tally: Strided | None,
    least: float,
    fill: Strided | None,
) -> bool: ...
