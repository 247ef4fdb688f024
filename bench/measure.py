"""The method: check every contender, then time them in turn and take medians."""

import statistics
import time
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from bench import machine
from bench.case import Case, Contender, Row

OURS = "ctensor"
# Long enough for one contender's spinning threads to go to sleep before the next starts.
PAUSE = 0.03
# A peer this many times slower than another on each of its first two runs is not run again.
HOPELESS = 3.0
THREADED_FLOOR = 1.1  # for rows S and G, against the loops threaded by hand


class Disagreement(Exception):
    """ctensor and a peer gave different results."""


@dataclass(frozen=True)
class Result:
    """One row's figures. Times are median seconds per call."""

    name: str
    work: str
    floor: float
    seconds: float
    peers: dict[str, float]
    streaming_seconds: float | None
    extra_bytes: int | None
    threaded: dict[str, float] = field(default_factory=dict)  # the loops threaded by hand

    @property
    def fastest_peer(self) -> str:
        return min(self.peers, key=self.peers.__getitem__)

    @property
    def ratio(self) -> float:
        return self.peers[self.fastest_peer] / self.seconds

    @property
    def threaded_ratio(self) -> float | None:
        return min(self.threaded.values()) / self.seconds if self.threaded else None

    @property
    def meets_floor(self) -> bool:
        races_threads = self.threaded and self.name.startswith(("S", "G"))
        if races_threads and self.threaded_ratio < THREADED_FLOOR:
            return False
        return self.ratio >= self.floor


def as_arrays(result: Any) -> list[np.ndarray]:
    return [np.asarray(part) for part in (result if isinstance(result, tuple) else [result])]


def check(ours: Any, theirs: Any, tolerance: float, who: str) -> None:
    """Raise Disagreement unless the two results match."""
    for left, right in zip(as_arrays(ours), as_arrays(theirs), strict=True):
        if left.shape != right.shape:
            raise Disagreement(f"{who}: shape {right.shape}, but ctensor's is {left.shape}")
        if np.array_equal(left, right):
            continue
        largest = np.abs(right, dtype=float).max(where=np.isfinite(right), initial=0)
        if not (tolerance and np.allclose(left, right, rtol=0, atol=tolerance * largest)):
            raise Disagreement(f"{who}: the values differ from ctensor's")


def alternate(
    calls: Mapping[str, Callable[[], Any]],
    repeat: int,
    pause: float = PAUSE,
    progress: Callable[[str], None] = lambda _: None,
    droppable: Collection[str] = (),
) -> dict[str, float]:
    """Each call's median time over `repeat` rounds."""
    times: dict[str, list[float]] = {name: [] for name in calls}
    running = list(calls)
    for turn in range(repeat):
        # Rotating the order keeps any one from always inheriting the same caches.
        first = turn % len(running)
        for name in running[first:] + running[:first]:
            progress(f"round {turn + 1} of {repeat}: {name}")
            time.sleep(pause)
            times[name].append(machine.seconds(calls[name]))
        if turn == 1 and droppable:
            limit = HOPELESS * min(max(times[name]) for name in droppable)
            running = [n for n in running if n not in droppable or min(times[n]) < limit]
    return {name: statistics.median(each) for name, each in times.items()}


def checked_peers(
    row: Row, case: Case, ours: Any, peers: Collection[str], progress: Callable[[str], None]
) -> dict[str, Callable[[], Any]]:
    """The calls of the chosen peers, each run once, which also compiles it."""
    chosen = [each for each in case.spellings if each.peer in peers]
    if all(each.threaded for each in chosen):  # the row's first peer then stands in
        chosen.append(case.spellings[0])
    calls = {}
    for peer, spelling, make, _ in chosen:
        name = f"{peer} {spelling}"
        progress(f"checking {name}")
        made = make()
        contender = made if isinstance(made, Contender) else Contender(made)
        check(ours, contender.read(contender.run()), case.tolerance, f"{row.name}, {name}")
        calls[name] = contender.run
    return calls


def measure(
    row: Row,
    peers: Collection[str],
    scale: float = 1.0,
    repeat: int = 7,
    pause: float = PAUSE,
    progress: Callable[[str], None] = lambda _: None,
) -> Result:
    """Build a row's arrays, check the contenders against each other, and time them."""
    progress("making the arrays")
    case = row.case(scale)
    first, peak = machine.with_peak_memory(case.ours.run)
    if peak is not None and not case.in_place:
        peak = max(0, peak - case.writes)
    calls = checked_peers(row, case, case.ours.read(first), peers, progress)
    del first
    threaded = {f"{each.peer} {each.name}" for each in case.spellings if each.threaded}
    others = [name for name in calls if name not in threaded]
    times = alternate({OURS: case.ours.run, **calls}, repeat, pause, progress, droppable=others)
    times = {name: each / case.calls for name, each in times.items()}
    return Result(
        row.name,
        row.work,
        row.floor,
        seconds=times[OURS],
        peers={name: times[name] for name in others},
        streaming_seconds=(
            machine.streaming_seconds(case.reads, case.writes) if case.reads else None
        ),
        extra_bytes=peak if case.calls == 1 else None,
        threaded={name: times[name] for name in calls if name in threaded},
    )
