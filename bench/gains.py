"""The README's table: from the call that a reader uses today to ours, with the gain."""

from typing import NamedTuple

from bench.report import Run, markdown_table


class Switch(NamedTuple):
    theirs: str
    ours: str
    page: str
    work: str
    row: str
    peer: str  # the fastest spelling whose name holds this counts


SWITCHES = [
    Switch(
        "`np.add.at`", "`ct.scatter_into`", "scatter",
        "10 million values into a million cells", "S3", "numpy add.at",
    ),
    Switch(
        "`np.histogramdd`", "`ct.histogramdd`", "histograms",
        "10 million points into 128³ bins", "H3", "numpy histogramdd",
    ),
    Switch(
        "pandas' `groupby`", "`ct.factorize`, `ct.aggregate`", "group-by",
        "sums of 10 million rows by 100,000 ids", "K2", "pandas groupby",
    ),
    Switch(
        "xarray's `groupby`", "`data.ct.groupby`", "xarray",
        "monthly means of 3,650 daily maps", "W4", "xarray",
    ),
    Switch(
        "torch_scatter, which sums by `scatter_add_`", "`ctensor.torch.scatter`", "torch-scatter",
        "10,000 rows of 64, with the gradient", "N5b", "torch scatter_add_",
    ),
    Switch(
        "`index_add_` of `x[src] * w`", "`ctensor.torch.propagate`", "graphs",
        "a training step on 2 million edges", "N4", "torch index_add_",
    ),
    Switch(
        "a deposit loop in Numba, on one core", "`ct.deposit`", "grids",
        "2 million particles on a 128³ grid", "D1", "numba loop",
    ),
]  # fmt: skip


def table(run: Run) -> str:
    """Calls that the run did not time are left out."""
    timed = {each.name: each for each in run.results}
    lines = []
    for switch in (each for each in SWITCHES if each.row in timed):
        result = timed[switch.row]
        if times := [seconds for name, seconds in result.peers.items() if switch.peer in name]:
            ours = f"[{switch.ours}](docs/{switch.page}.md)"
            gain = min(times) / result.seconds
            lines.append([switch.theirs, ours, switch.work, f"{gain:.{int(gain < 10)}f}x"])
    return markdown_table(["If you use", "Use", "Timed on", "Speed-up"], lines) + "\n"
