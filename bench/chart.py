"""The README's chart: whole jobs, beside the fastest other tool for each."""

from pathlib import Path
from typing import NamedTuple

from bench.measure import Result
from bench.report import Run, duration

OURS, THEIRS, INK = "#2a7ab9", "#b8bec4", "#222222"
JOBS = {
    "D2": "Deposit 10 million particles on a grid",
    "D4": "Interpolate a field at 10 million points",
    "H2": "Bin 10 million points in two dimensions",
    "K2": "Sum 10 million rows by 64-bit id",
    "Q1": "Take the medians of 10,000 groups",
    "C1": "Assemble a finite-element matrix",
    "L1": "Solve by conjugate gradients",
    "N4": "Train a graph network for one step",
    "S4": "Add 10 million values into a large array",
}
TOOLS = {
    "numpy": "NumPy",
    "numba": "hand-written Numba loop",
    "torch": "PyTorch",
    "jax": "JAX",
    "scipy": "SciPy",
    "polars": "Polars",
    "duckdb": "DuckDB",
    "fast_histogram": "fast-histogram",
    "boost_histogram": "boost-histogram",
}


class Bar(NamedTuple):
    label: str
    length: float  # the slower of a job's two bars has a length of 1


def bars(job: Result) -> tuple[Bar, Bar]:
    """Ours, and that of the fastest peer, with the loops threaded by hand among the peers."""
    name, seconds = min((job.peers | job.threaded).items(), key=lambda peer: peer[1])
    tool, longest = name.split()[0], max(seconds, job.seconds)
    ours = f"ctensor: {duration(job.seconds)} ({seconds / job.seconds:.1f} times as fast)"
    theirs = f"{TOOLS.get(tool, tool)}: {duration(seconds)}"
    return Bar(ours, job.seconds / longest), Bar(theirs, seconds / longest)


def draw(run: Run, path: Path) -> None:
    """Write the chart to `path`, in the format that its extension names."""
    import matplotlib
    from matplotlib.figure import Figure

    timed = {each.name: each for each in run.results}
    jobs = {label: timed[name] for name, label in JOBS.items() if name in timed}
    figure = Figure(figsize=(8.5, 0.8 + 0.44 * len(jobs)), layout="constrained")
    axes = figure.subplots()
    for place, job in enumerate(jobs.values()):
        for shift, colour, bar in zip((-0.2, 0.2), (OURS, THEIRS), bars(job), strict=True):
            axes.barh(place + shift, bar.length, 0.38, color=colour)
            axes.text(bar.length + 0.015, place + shift, bar.label, va="center", size=8.5, c=INK)
    axes.set_yticks(range(len(jobs)), list(jobs), fontsize=9)
    axes.set_ylim(len(jobs) - 0.4, -0.6)
    axes.set_xlim(0, 1.85)
    axes.tick_params(left=False, bottom=False, labelbottom=False)
    axes.spines[["top", "right", "bottom"]].set_visible(False)
    hardware = ", ".join(run.machine.split(", ")[:2])
    figure.suptitle("Time beside the fastest other tool that we tried: shorter is faster", size=11)
    figure.supxlabel(f"Each job has its own scale. Measured on {hardware}.", fontsize=8.5)
    # Text stays text and nothing random is written, so the file is small and diffs well.
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "ctensor"}):
        figure.savefig(path, metadata={"Date": None} if path.suffix == ".svg" else None)
