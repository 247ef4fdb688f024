"""Time save and load of 1 GB as .pth. A ratio is PyTorch's time divided by ctensor's."""

import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

import ctensor as ct
from bench import machine, peers
from bench.measure import OURS, PAUSE, alternate, check
from bench.options import timing_parser, write_markdown
from bench.report import duration, markdown_table, megabytes, show_progress

BYTES = 10**9
TENSOR_COUNTS = (1, 250)
EXTRA_MEMORY_LIMIT = 0.1
COLUMNS = ("Work", "ctensor", "PyTorch", "Ratio", "Extra memory", "Target")


@dataclass(frozen=True)
class Figures:
    """One operation's median times, and the memory it took beyond the tensors that it returned."""

    work: str
    seconds: dict[str, float]
    extra_bytes: int | None
    data_bytes: int
    races: bool  # Mapping only has to leave the data unread.

    @property
    def ratio(self) -> float | None:
        return self.seconds["torch"] / self.seconds[OURS] if "torch" in self.seconds else None

    @property
    def meets_target(self) -> bool:
        slower = self.races and self.ratio is not None and self.ratio < 1
        return not slower and (self.extra_bytes or 0) < EXTRA_MEMORY_LIMIT * self.data_bytes

    def cells(self) -> list[str]:
        times = [duration(self.seconds.get(name)) for name in (OURS, "torch")]
        ratio = "-" if self.ratio is None else f"{self.ratio:.2f}"
        verdict = "met" if self.meets_target else "missed"
        return [self.work, *times, ratio, megabytes(self.extra_bytes), verdict]


def measure_files(
    folder: Path, count: int, scale: float = 1.0, repeat: int = 5, pause: float = PAUSE
) -> Iterator[Figures]:
    """Save, load and map a state dict of `count` float32 tensors, through the page cache."""
    rng = np.random.default_rng(count)
    length = max(1, int(BYTES * scale) // 4 // count)
    arrays = {f"layer{number}": rng.random(length, np.float32) for number in range(count)}
    size = 4 * length * count
    libraries: dict[str, Any] = {OURS: ct}
    if peers.version("torch"):
        libraries["torch"] = peers.load_torch()[0]
    states = {
        name: {key: library.from_numpy(array) for key, array in arrays.items()}
        for name, library in libraries.items()
    }
    paths = {name: folder / f"{name}.pth" for name in libraries}

    def figures(work: str, run: Callable[[str], Any], returned: int = 0) -> Figures:
        calls = {name: lambda name=name: run(name) for name in libraries}
        peak = machine.with_peak_memory(calls[OURS])[1]
        times = alternate(calls, repeat, pause, lambda text: show_progress(f"{work}: {text}"))
        show_progress("")
        extra = None if peak is None else max(0, peak - returned)
        label = f"{work}, {count} x {megabytes(4 * length)}"
        return Figures(label, times, extra, size, races=work != "mmap")

    def save(name: str) -> Remover:
        # Each save makes a new file. Replacing one would time the disk, as the system then flushes.
        libraries[name].save(states[name], paths[name])
        return Remover(paths[name])

    yield figures("save", save)
    for name, library in libraries.items():
        library.save(states[name], paths[name])
    # Each library is checked on the other's file.
    for reader, writer in zip(libraries, reversed(libraries), strict=True):
        state = libraries[reader].load(paths[writer])
        check(tuple(state.values()), tuple(arrays.values()), 0, f"{reader} reading {writer}'s file")
        del state
    yield figures("load", lambda name: libraries[name].load(paths[name]), returned=size)
    yield figures("mmap", lambda name: libraries[name].load(paths[name], mmap=True))
    for path in paths.values():
        path.unlink()


@dataclass
class Remover:
    """Removes a file when freed, which happens off the clock."""

    path: Path

    def __del__(self) -> None:
        self.path.unlink(missing_ok=True)


def main(arguments: Sequence[str] | None = None) -> int:
    parser = timing_parser("python -m bench.files", __doc__, repeat=5)
    add = parser.add_argument
    add("--folder", type=Path, help="where to write the files (default: the temporary folder)")
    add("--tensors", type=int, nargs="+", default=TENSOR_COUNTS, help="how many share the 1 GB")
    add("--strict", action="store_true", help="exit with 1 if a target is missed")
    options = parser.parse_args(arguments)
    if min(options.tensors) < 1 or (options.folder and not options.folder.is_dir()):
        parser.error("--tensors must be positive, and --folder must exist")
    setting = f"{machine.describe()}. PyTorch: {peers.version('torch') or 'not installed'}."
    line = "{:<24} {:>9} {:>9} {:>6} {:>13} {:>7}"
    print(setting, line.format(*COLUMNS), sep="\n", flush=True)
    results = []
    with tempfile.TemporaryDirectory(dir=options.folder) as folder:
        for count in options.tensors:
            timing = options.scale, options.repeat, options.pause
            for result in measure_files(Path(folder), count, *timing):
                print(line.format(*result.cells()), flush=True)
                results.append(result)
    table = markdown_table(COLUMNS, [result.cells() for result in results], without=["Target"])
    write_markdown(options, f"{setting}\n\n{table}\n")
    return int(options.strict and not all(result.meets_target for result in results))


if __name__ == "__main__":
    sys.exit(main())
