"""Results as terminal lines, Markdown and JSON."""

import json
import shutil
import statistics
import sys
from collections.abc import Collection, Iterable, Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path

from bench.measure import Result

# The rows of each geometric mean, by the start of their names.
MEANS = {
    "S, G and I1 to I4": ("S", "G", "I1", "I2", "I3", "I4"),
    "P": ("P",),
    "D, H, K, Q and N": ("D", "H", "K", "Q", "N"),
}
COLUMNS = (
    *("Row", "ctensor", "Fastest peer", "Its time", "Ratio", "Floor"),
    *("Threaded", "Streaming", "Extra"),
)
TERMINAL_ONLY = ("Its time", "Floor", "Streaming")
LINE = "{:<4} {:>9}  {:<28} {:>9} {:>6} {:>5} {:>8} {:>9} {:>9}"


@dataclass
class Run:
    """A run's settings and results."""

    machine: str
    versions: dict[str, str | None]  # None for a peer that is not installed
    scale: float
    repeat: int
    results: list[Result] = field(default_factory=list)

    def setting(self) -> str:
        present = [f"{peer} {version}" for peer, version in self.versions.items() if version]
        missing = [peer for peer, version in self.versions.items() if not version]
        text = f"{self.machine}. Scale {self.scale:g}, median of {self.repeat}."
        text += f" Peers: {', '.join(present) or 'none'}."
        return text + (f" Not installed: {', '.join(missing)}." if missing else "")

    def summary(self) -> list[str]:
        lines = []
        for label, starts in MEANS.items():
            ratios = [each.ratio for each in self.results if each.name.startswith(starts)]
            if len(ratios) > 1:
                mean = statistics.geometric_mean(ratios)
                lines.append(f"Geometric mean of {len(ratios)} {label} rows: {mean:.2f}")
        raced = [each for each in self.results if each.threaded and each.name[0] in "SG"]
        if len(raced) > 1:
            mean = statistics.geometric_mean(each.threaded_ratio for each in raced)
            lines.append(
                f"Geometric mean of {len(raced)} S and G rows, against threads: {mean:.2f}"
            )
        return lines

    def misses(self) -> str:
        below = [each.name for each in self.results if not each.meets_floor]
        return f"Below the floor: {', '.join(below) or 'none'}"

    def markdown(self) -> str:
        """For the manual, which gives no floors."""
        rows = ([each.name, each.work, *cells(each)[1:]] for each in self.results)
        table = markdown_table([COLUMNS[0], "Work", *COLUMNS[1:]], rows, without=TERMINAL_ONLY)
        summary = "\n".join(f"- {line}" for line in self.summary())
        return f"{self.setting()}\n\n{table}\n\n{summary}\n"

    def save(self, path: Path) -> None:
        record = asdict(self)
        for fields, each in zip(record["results"], self.results, strict=True):
            fields.update(
                fastest_peer=each.fastest_peer, ratio=each.ratio, threaded_ratio=each.threaded_ratio
            )
        path.write_text(json.dumps(record, indent=1) + "\n", encoding="utf-8")

    @classmethod
    def load(cls, path: Path) -> "Run":
        record = json.loads(path.read_text(encoding="utf-8"))
        results = [
            Result(**{name: fields[name] for name in Result.__dataclass_fields__})
            for fields in record.pop("results")
        ]
        return cls(**record, results=results)


def middle(runs: Sequence[Run]) -> Run:
    """Each row from the run that gave its median ratio, or the lower of the middle two."""
    if len({run.setting() for run in runs}) > 1:
        raise ValueError("the runs differ in machine, peers, scale or repeats")
    by_name: dict[str, list[Result]] = {}
    for run in runs:
        for result in run.results:
            by_name.setdefault(result.name, []).append(result)
    ranked = [sorted(results, key=lambda each: each.ratio) for results in by_name.values()]
    return replace(runs[0], results=[results[(len(results) - 1) // 2] for results in ranked])


def duration(seconds: float | None) -> str:
    if seconds is None:
        return "-"
    for unit, size in (("s", 1.0), ("ms", 1e-3), ("us", 1e-6)):
        if seconds >= 0.9995 * size:
            return f"{seconds / size:.3g} {unit}"
    return f"{seconds * 1e9:.0f} ns"


def megabytes(size: int | None) -> str:
    return "-" if size is None else f"{size / 1e6:.1f} MB"


def cells(result: Result) -> list[str]:
    """A result's entries under COLUMNS."""
    return [
        result.name,
        duration(result.seconds),
        result.fastest_peer,
        duration(result.peers[result.fastest_peer]),
        f"{result.ratio:.2f}",
        f"{result.floor:g}",
        f"{result.threaded_ratio:.2f}" if result.threaded else "-",
        duration(result.streaming_seconds),
        megabytes(result.extra_bytes),
    ]


def markdown_table(
    header: Sequence[str], rows: Iterable[Sequence[str]], without: Collection[str] = ()
) -> str:
    """`without` names the columns, such as goals and verdicts, that only the terminal shows."""
    kept = [k for k, name in enumerate(header) if name not in without]
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join(f"| {' | '.join(line[k] for k in kept)} |" for line in lines)


def show_progress(text: str) -> None:
    """Overwrite the terminal's last line; empty text erases it. A log gets only finished rows."""
    if sys.stderr.isatty():
        width = shutil.get_terminal_size().columns - 1
        print(f"\r{text:<{width}.{width}}\r", end="", file=sys.stderr, flush=True)
