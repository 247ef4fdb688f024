from ctensor._core.storage import Strided

def normalize(
    labels: Strided, values: Strided, peaks: Strided | None, totals: Strided | None, result: Strided
) -> None: ...
