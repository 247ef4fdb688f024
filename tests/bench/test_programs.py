"""Every row and study at a tiny size. Each checks its results against the peers as it runs."""

import json
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest

import ctensor
from bench import beside, cores, math_sizes, peers, report, rows, scaling, sharing, summation, sweep
from bench import chart as chart_labels
from bench.__main__ import main
from bench.measure import Result, measure

QUICK = ["--repeat", "1", "--pause", "1e-6", "--scale", "0.001"]


@pytest.mark.parametrize("row", rows.every_row(), ids=lambda row: row.name)
def test_row_agrees_with_numpy_or_scipy(row):
    if row.needs:
        pytest.skip(f"it runs with the peers, since it needs {row.needs}")
    assert measure(row, ["numpy", "scipy"], scale=0.001, repeat=1, pause=0).ratio > 0


@pytest.mark.peers
def test_rows_agree_with_every_peer(tmp_path):
    installed = set(filter(peers.version, peers.PEERS))
    # In a process of its own, because the benchmark changes JAX's and PyTorch's settings.
    command = [sys.executable, "-m", "bench", *QUICK, "--json", tmp_path / "run.json"]
    subprocess.run(command, cwd=Path(__file__).parents[2], check=True)
    results = json.loads((tmp_path / "run.json").read_text())["results"]
    assert [each["name"] for each in results] == [row.name for row in rows.every_row()]
    raced = {each["name"] for each in results if each["threaded"]}
    assert raced == {row.name for row in rows.select("SGIPA")} - {"I5", "I6"}
    assert {name.split()[0] for each in results for name in each["peers"]} == installed | {
        "ctensor"
    }


def test_saved_run_gives_markdown_and_chart(tmp_path):
    pytest.importorskip("matplotlib")
    saved, table, chart = (str(tmp_path / name) for name in ("a.json", "a.md", "a.svg"))
    assert main(["S4", "G1", "--peers", "numpy", "--json", saved, *QUICK]) == 0
    assert main(["--load", saved, "--markdown", table, "--chart", chart]) == 0
    assert "| G1 | take" in (tmp_path / "a.md").read_text()
    assert chart_labels.JOBS["S4"] in "".join(ElementTree.parse(chart).getroot().itertext())


def test_the_slower_bar_is_the_longer_one_and_names_its_tool():
    peers, threaded = {"numpy add.at": 0.04, "scipy loop": 0.03}, {"numba private tables": 0.02}
    ours, theirs = chart_labels.bars(Result("S4", "", 1, 0.01, peers, None, None, threaded))
    assert ours == ("ctensor: 10 ms (2.0 times as fast)", 0.5)
    assert theirs == ("hand-written Numba loop: 20 ms", 1)
    ours, theirs = chart_labels.bars(Result("S4", "", 1, 0.06, peers, None, None))
    assert (ours.length, theirs) == (1, ("SciPy: 30 ms", 0.5))


def test_a_gain_is_over_the_call_that_the_table_names(tmp_path):
    peers = {"numpy add.at": 0.035, "numba loop": 0.02}
    run = report.Run("a machine", {}, 1, 1, [Result("S3", "", 1, 0.01, peers, None, None)])
    run.save(tmp_path / "a.json")
    arguments = ["--load", str(tmp_path / "a.json"), "--markdown", str(tmp_path / "a.md")]
    assert main([*arguments, "--gains"]) == 0
    _, _, line = (tmp_path / "a.md").read_text("utf-8").splitlines()
    assert line.startswith("| `np.add.at` |")
    assert line.endswith("| 3.5x |")


def test_a_section_of_a_page_is_rewritten_alone(tmp_path):
    page = tmp_path / "page.md"
    page.write_text("before\n<!-- a -->\nstale\n<!-- end -->\n<!-- b -->\nkept\n<!-- end -->\n")
    arguments = ["S1", "--peers", "numpy", *QUICK, "--markdown", str(page), "--section"]
    assert main([*arguments, "a"]) == 0
    written = page.read_text()
    assert written.startswith("before\n<!-- a -->\n")
    assert written.endswith("<!-- end -->\n<!-- b -->\nkept\n<!-- end -->\n")
    assert "| S1 |" in written
    assert "stale" not in written
    with pytest.raises(SystemExit, match="no section 'c'"):
        main([*arguments, "c"])
    assert page.read_text() == written


def test_several_runs_give_each_rows_middle_ratio(tmp_path, capsys):
    def saved(name, scale=1.0, **ratios):
        results = [Result(row, "", 1, 1, {"numpy": ratios[row]}, None, None) for row in ratios]
        report.Run("a machine", {}, scale, 7, results).save(tmp_path / name)
        return f"--load={tmp_path / name}"

    runs = [saved("a", S1=9, G1=2), saved("b", S1=1, G1=4), saved("c", S1=3)]
    assert main([*runs, "--json", str(tmp_path / "middle")]) == 0
    results = report.Run.load(tmp_path / "middle").results
    assert {each.name: each.ratio for each in results} == {"S1": 3, "G1": 2}
    with pytest.raises(SystemExit):
        main([*runs, saved("d", scale=0.8, S1=1)])
    assert "the runs differ" in capsys.readouterr().err
    assert main(["--load", str(tmp_path / "a"), "G1", "--json", str(tmp_path / "one")]) == 0
    assert [each.name for each in report.Run.load(tmp_path / "one").results] == ["G1"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["Z"], "no row is called Z"),
        (["--scale", "0"], "positive"),
        (["--json", "absent/a.json"], "existing folder"),
        (["--load", "absent.json"], "cannot load absent.json"),
    ],
)
def test_bad_arguments(arguments, message, capsys):
    with pytest.raises(SystemExit):
        main(arguments)
    assert message in capsys.readouterr().err


@pytest.mark.parametrize("study", scaling.STUDIES)
def test_scaling_study(study, tmp_path):
    assert scaling.main([study, *QUICK, "--markdown", str(tmp_path / "a.md")]) == 0
    assert (tmp_path / "a.md").read_text().count("|\n") >= 6


def test_verdicts_reach_the_terminal_but_not_the_manual(tmp_path, capsys):
    assert scaling.main(["plan", *QUICK, "--markdown", str(tmp_path / "a.md")]) == 0
    assert "Limits exceeded" in capsys.readouterr().out
    assert "| Bytes per update and bin |\n" in (tmp_path / "a.md").read_text()


def test_thread_sweep(tmp_path, capsys):
    arguments = ["S1", "variants", "--threads", "1", "3", "--markdown", str(tmp_path / "a.md")]
    assert cores.main([*arguments, *QUICK]) == 0
    lines = (tmp_path / "a.md").read_text().splitlines()
    projected = " Projected on 16 |" if cores.HAS_PROFILE else ""
    assert f"| Work | 1 thread | 3 threads | Ceiling on 16 |{projected}" in lines
    assert ("CTENSOR_PROFILE=1" in capsys.readouterr().err) != cores.HAS_PROFILE
    assert sum(line.startswith("|") for line in lines) == 3 + len(cores.VARIANTS)


def test_processor_time_at_each_thread_count(tmp_path):
    arguments = ["variants", "--kinds", "sum", "--totals", "--markdown", str(tmp_path / "a.md")]
    assert cores.main([*arguments, *QUICK]) == 0
    text = (tmp_path / "a.md").read_text()
    assert "| 16 threads | 64 threads | Ceiling on 16 |" in text
    assert text.count("| sum, 10^7 updates") == len(cores.SIZES)


@pytest.mark.parametrize("family", sweep.FAMILIES)
def test_every_input_of_the_sweep_runs(family, tmp_path):
    arguments = [family, "--scale=1e-4", "--repeat=1", "-v", "--markdown", str(tmp_path / "a.md")]
    assert sweep.main(arguments) == 0
    assert "| Verdict |" in (tmp_path / "a.md").read_text()


@pytest.fixture
def other_build(tmp_path):
    """A folder with a stand-in for ctensor, and with a `bench` that no worker may import."""

    def make(aggregate):
        for package, source in [
            ("ctensor", f"import numpy as np\naggregate = {aggregate}\n"),
            ("bench", "raise ImportError"),
        ]:
            (tmp_path / package).mkdir()
            (tmp_path / package / "__init__.py").write_text(source)
        return str(tmp_path)

    return make


def test_beside_a_build_that_agrees(tmp_path, monkeypatch):
    monkeypatch.setattr(beside, "RETRIES", ())
    folder = str(Path(ctensor.__file__).parents[1])
    assert beside.main([folder, "X1", "T3", *QUICK, "--markdown", str(tmp_path / "a.md")]) == 0
    text = (tmp_path / "a.md").read_text()
    assert all(part in text for part in ("| X1a |", "| X1b |", "| T3 |", "mean of 2 X rows"))


@pytest.mark.parametrize(
    ("aggregate", "message"),
    [("lambda i, v: 2 * np.bincount(i, v)", "the values differ"), ("None", "ended with status 1")],
)
def test_beside_a_build_that_fails(other_build, aggregate, message, capsys):
    assert beside.main([other_build(aggregate), "O2", *QUICK]) == 1
    printed = capsys.readouterr().out
    assert message in printed
    assert "Failed: O2." in printed


def test_every_expression_agrees_with_numpy_and_gets_a_line(tmp_path):
    quick = ["--repeat=1", "--pause=1e-6", "--scale=0.01", "--sizes", "1000", "10000000"]
    assert math_sizes.main([*quick, "--markdown", str(tmp_path / "a.md")]) == 0
    table = (tmp_path / "a.md").read_text()
    assert all(f"| `{text}` |" in table for text in math_sizes.EXPRESSIONS + math_sizes.SMALL_CALLS)


def test_every_summation_gets_a_cost(tmp_path):
    assert summation.main([*QUICK, "--markdown", str(tmp_path / "a.md")]) == 0
    assert "| var with weights" in (tmp_path / "a.md").read_text()


def test_shared_cores(tmp_path):
    arguments = ["T2", "T3", "--seconds=0.01", "--repeat=1", "--scale=0.01", "--no-torch"]
    assert sharing.main([*arguments, "--markdown", str(tmp_path / "a.md")]) == 0
    assert "| conjugate gradients" in (tmp_path / "a.md").read_text()
