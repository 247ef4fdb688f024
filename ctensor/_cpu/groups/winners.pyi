from ctensor._core.storage import Strided

def winning_rows(
    offsets: Strided, rows: Strided | None, table: Strided, winners: Strided, highest: bool
) -> None: ...
