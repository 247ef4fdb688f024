"""The README's chart: whole jobs, beside the fastest other tool for each."""

from pathlib import Path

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
    "numba": "Numba",
    "torch": "PyTorch",
    "jax": "JAX",
    "scipy": "SciPy",
    "polars": "Polars",
    "duckdb": "DuckDB",
    "fast_histogram": "fast-histogram",
    "boost_histogram": "boost-histogram",
}


def draw(run: Run, path: Path) -> None:
    """Write the chart to `path`, in the format that its extension names."""
    import matplotlib
    from matplotlib.figure import Figure

    timed = {each.name: each for each in run.results}
    jobs = {label: timed[name] for name, label in JOBS.items() if name in timed}
    figure = Figure(figsize=(8.5, 0.7 + 0.4 * len(jobs)), layout="constrained")
    axes = figure.subplots()
    for place, job in enumerate(jobs.values()):
        peer = job.fastest_peer.split()[0]
        ours = f"ctensor, {duration(job.seconds)}: {job.ratio:.1f} times as fast"
        theirs = f"{TOOLS.get(peer, peer)}, {duration(job.peers[job.fastest_peer])}"
        for shift, speed, colour, label in [
            (-0.2, job.ratio, OURS, ours),
            (0.2, 1, THEIRS, theirs),
        ]:
            axes.barh(place + shift, speed, 0.38, color=colour)
            axes.text(speed, place + shift, f"  {label}", va="center", fontsize=8, color=INK)
    axes.set_yticks(range(len(jobs)), list(jobs), fontsize=9)
    axes.set_ylim(len(jobs) - 0.4, -0.6)
    axes.set_xlim(0, 1.6 * max([1, *(job.ratio for job in jobs.values())]))
    axes.tick_params(left=False, bottom=False, labelbottom=False)
    axes.spines[["top", "right", "bottom"]].set_visible(False)
    hardware = ", ".join(run.machine.split(", ")[:2])
    figure.supxlabel(f"Speed beside the fastest other tool that we tried ({hardware})", fontsize=9)
    # Text stays text and nothing random is written, so the file is small and diffs well.
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "ctensor"}):
        figure.savefig(path, metadata={"Date": None} if path.suffix == ".svg" else None)
