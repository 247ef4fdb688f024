"""The benchmark's own machinery. No test here depends on how fast anything is."""

import mmap
import sys
import threading
from argparse import Namespace

import numpy as np
import pytest

from bench import beside, families, machine, measure, rows, sweep
from bench.case import Case, Contender, Row
from bench.report import Run, duration


def row_with(**peers):
    def build(rng, scale):
        case = Case(Contender(lambda: np.arange(3.0)), tolerance=1e-9)
        for name, make in peers.items():
            case.peer(name, "call")(make)
        return case

    return Row("S1", "work", 1.0, build)


@pytest.mark.parametrize("wrong", [[0, 1, 2.001], [0, 1, np.nan], [0, 1, np.inf], [[0, 1, 2]]])
def test_a_different_result_stops_the_row(wrong):
    with pytest.raises(measure.Disagreement, match="S1, numpy call"):
        measure.measure(row_with(numpy=lambda: lambda: wrong), ["numpy"], pause=0)


def test_a_peer_that_is_not_chosen_is_not_loaded():
    row = row_with(torch=lambda: pytest.fail("loaded"), numpy=lambda: lambda: [0, 1, 2])
    assert list(measure.measure(row, ["numpy"], pause=0).peers) == ["numpy call"]


def test_medians_and_only_hopeless_peers_are_dropped(monkeypatch):
    monkeypatch.setattr(machine, "seconds", lambda call: call())
    times = {
        "ours": iter([90, 90, 70, 60, 50]),
        "fast": iter([1, 2, 3, 4, 5]),
        "once slow": iter([99, 2, 1, 1, 1]),
        "hopeless": iter([20, 30]),
    }
    calls = {name: each.__next__ for name, each in times.items()}
    medians = measure.alternate(calls, 5, pause=0, droppable=set(calls) - {"ours"})
    assert medians == {"ours": 70, "fast": 3, "once slow": 1, "hopeless": 25}


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_peak_memory_sees_a_mapping_that_is_gone_again():
    def scratch():
        with mmap.mmap(-1, 40_000_000) as pages:
            for at in range(0, len(pages), mmap.PAGESIZE):
                pages[at] = 1
            threading.Event().wait(0.02)

    assert machine.with_peak_memory(scratch)[1] > 35_000_000
    assert machine.with_peak_memory(lambda: None)[1] < 20_000_000


def test_report(tmp_path):
    run = Run("a machine", {"numpy": "2.0", "jax": None}, 1.0, 3)
    run.results += [
        measure.Result("S1", "sums", 3.0, 0.5, {"a": 4.0, "b": 1.0}, 0.002, 3_000_000, {"c": 2.0}),
        measure.Result("G1", "takes", 1.0, 0.5, {"a": 4.0}, None, None, {"c": 1.0, "d": 9.0}),
        measure.Result("I5", "slices", 0.8, 1.0, {"a": 1.0}, None, None),
    ]
    text = run.markdown()
    assert "| S1 | sums | 500 ms | b | 2.00 | 4.00 | 3.0 MB |" in text
    assert "Geometric mean of 2 S, G and I1 to I4 rows: 4.00" in text
    assert "Geometric mean of 2 S and G rows, against threads: 2.83" in text
    assert run.misses() == "Below the floor: S1"
    assert "Not installed: jax." in text
    run.save(tmp_path / "run.json")
    assert Run.load(tmp_path / "run.json") == run


def test_durations_never_use_exponents():
    assert [duration(each) for each in (0.9999, 0.0123, 1.5e-7)] == ["1 s", "12.3 ms", "150 ns"]


def test_rows_are_chosen_by_name_or_letter():
    assert [row.name for row in rows.select(["g", "S1"])] == ["S1", "G1", "G2", "G3", "G4"]
    assert [row.name for row in rows.select(["x1", "X2b"])] == ["X1a", "X1b", "X2b"]
    with pytest.raises(ValueError, match="no row is called S99"):
        rows.select(["S99"])


def test_a_threaded_loop_has_its_own_ratio_and_floor():
    def result(name):
        return measure.Result(name, "", 1.5, 1.0, {"serial": 2.0}, None, None, {"threads": 1.0})

    assert (result("S1").ratio, result("S1").threaded_ratio) == (2, 1)
    assert not result("S1").meets_floor
    assert result("A1").meets_floor


@pytest.fixture
def jumps(monkeypatch):
    """The jumps along a sweep, where a call takes `seconds(value)` for as many updates as count."""
    monkeypatch.setattr(machine, "best_seconds", lambda call, total, least: call())

    def search(along, seconds):
        def make(**inputs):
            return lambda: seconds(inputs[along.input]), inputs["count"]

        options = Namespace(scale=1, repeat=3, threads=None)
        found = sweep.Search(families.Family(make, [], count=1), along, options).jumps()
        return [(*jump.values, jump.verdict) for jump in found]

    return search


@pytest.mark.parametrize("threshold", [20, 1000, 8192, 3_000_000])
@pytest.mark.parametrize("factor", [1.7, 0.55])
def test_the_sweep_finds_a_threshold_under_any_overhead(jumps, threshold, factor):
    found = jumps(families.counts(), lambda n: (5000 + n) * (factor if n > threshold else 1))
    ((low, high, verdict),) = found
    assert low <= threshold < high <= max(low + 1, 1.03 * low)
    assert verdict == "cliff"


def test_overhead_and_slopes_are_not_cliffs(jumps):
    assert jumps(families.counts(), lambda n: 5000 + n) == []
    assert jumps(families.bins(), lambda n: 1 + 20 * n**2 / (n**2 + 1e10)) == []
    assert jumps(families.widths(), lambda width: 1 + 8 / width) == [(1, 2, "overhead")]


def test_more_work_is_told_from_a_cliff(jumps):
    seconds = {"a": 1, "b": 2, "c": 1.2, "d": 9}.get
    assert jumps(families.more("op", *"abcd", most=2), seconds) == [
        ("a", "b", "more work"),
        ("b", "c", "cliff"),
        ("c", "d", "cliff"),
    ]
    assert jumps(families.alike("op", *"abc"), seconds) == [("a", "b", "cliff")]


@pytest.mark.parametrize("slow_calls", [2, 6])
def test_the_sweep_does_not_report_noise(jumps, slow_calls):
    noise = [9] * slow_calls
    along = families.alike("op", "a", "b")
    assert jumps(along, lambda op: noise.pop() if op == "b" and noise else 1) == []


def test_a_group_that_loses_over_5_percent_is_named():
    names = {"S1": 1.0, "G1": 1.2, "P1": 1.0, "P2": 1.05}
    done = [
        beside.Comparison(rows.select([name])[0], [slow, 9], [1, 1]) for name, slow in names.items()
    ]
    lines, losers = beside.means(done)
    assert lines[0].startswith("Geometric mean of 2 S, G and I1 to I4 rows: 0.91")
    assert "the mean of S and G rows" in losers
    assert "the mean of P rows" not in losers
