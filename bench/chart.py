"""A bar chart of each row's ratio against its floor."""

import textwrap
from pathlib import Path

from bench.report import Run

MET, MISSED, INK = "#2a7ab9", "#d9822b", "#222222"


def draw(run: Run, path: Path) -> None:
    """Write the chart to `path`, in the format that its extension names."""
    import matplotlib
    from matplotlib.figure import Figure

    results = run.results
    places = range(len(results))
    figure = Figure(figsize=(9.5, 1.5 + 0.23 * len(results)), layout="constrained")
    axes = figure.subplots()
    colours = [MET if each.meets_floor else MISSED for each in results]
    axes.barh(places, [each.ratio for each in results], 0.7, color=colours)
    axes.plot([each.floor for each in results], places, "|", color=INK, mew=2, label="floor")
    axes.axvline(1, color=INK, linewidth=0.8, linestyle=":", label="fastest peer")
    for place, each in enumerate(results):
        label = f"  {each.ratio:.1f}x {each.fastest_peer.split()[0]}"
        axes.text(max(each.ratio, each.floor), place, label, va="center", fontsize=8)
    labels = [f"{each.name}  {each.work.replace('`', '')}" for each in results]
    axes.set_yticks(places, labels, fontsize=8)
    axes.set_ylim(len(results) - 0.4, -0.6)
    axes.set_xlim(0, 1.25 * max(max(each.ratio, each.floor) for each in results))
    axes.set_xlabel("The fastest peer's time divided by ctensor's")
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(loc="upper right", fontsize=8, frameon=False)
    figure.supxlabel(textwrap.fill(run.setting(), 150), fontsize=7)
    # Text stays text and nothing random is written, so the file is small and diffs well.
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "ctensor"}):
        figure.savefig(path, metadata={"Date": None} if path.suffix == ".svg" else None)
