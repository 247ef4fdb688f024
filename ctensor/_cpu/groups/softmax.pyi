from ctensor._core.storage import Strided

def softmax_by_group(
    offsets: Strided, order: Strided | None, values: Strided, result: Strided, log: bool
) -> None: ...
