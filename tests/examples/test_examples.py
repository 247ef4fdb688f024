"""Each example, run as a script on small input. The scripts check themselves against NumPy."""

import re
import runpy
import sys
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).parents[2] / "examples"

# A unit cube of quadrilaterals, with one unused vertex and each way to write a face.
CUBE = """\
# a cube
o cube
v 0 0 0
v 1 0 0
v 1 1 0
v 0 1 0
v 0 0 1
v 1 0 1
v 1 1 1 0.5 0.5 0.5
v 0 1 1
vn 0 0 1
f 1 4 3 2
f 5/1 6/1 7/1 8/1
f 1//1 2//1 6//1 5//1
f 2/1/1 3/1/1 7/1/1 6/1/1
f -6 -5 -1 -2  # counted from the end
f 1 5 \\
  8 4
v 9 9 9
"""
TRIANGLE = "v 0 0 0\nv 1 0 0\nv 0 1 0\n"


@pytest.fixture
def run(monkeypatch, capsys, tmp_path):
    def run_example(name, *arguments, text=None, encoding="utf-8"):
        if text is not None:
            (tmp_path / "input").write_bytes(text.encode(encoding))
            arguments = (*arguments, tmp_path / "input")
        monkeypatch.setattr(sys, "argv", [name, *map(str, arguments)])
        runpy.run_path(str(EXAMPLES / f"{name}.py"), run_name="__main__")
        output = "".join(capsys.readouterr())
        assert "agrees with NumPy" in output
        return output

    return run_example


def figures(pattern, output):
    return [float(group) for group in re.search(pattern, output).groups()]


def test_deposition_keeps_the_mass(run):
    output = run("deposition", "--particles", 2000, "--side", 8)
    deposited, total = figures(r"mass on the grid: (\S+) of (\S+)", output)
    assert deposited == pytest.approx(total)


def test_the_particle_mesh_run_collapses_and_keeps_its_momentum(run, tmp_path):
    output = run("particle_mesh", "--side", 12, "--steps", 8, "--picture", tmp_path / "a.png")
    mean, highest = figures(r"mean density (\S+), highest (\S+)", output)
    assert (mean, highest > 1.5) == (1, True)
    assert figures(r"momentum changed by (\S+)", output) < [1e-12]
    assert (tmp_path / "a.png").read_bytes().startswith(b"\x89PNG")


def test_pair_forces_keep_the_momentum(run):
    output = run("pair_forces", "--particles", 50, "--steps", 30)
    assert figures(r"total momentum (\S+)", output)[0] < 1e-10


def test_centroids_stay_in_their_voxels(run):
    output = run("voxels", "--points", 3000, "--voxel", 0.25)
    assert 0 < figures(r"at most (\S+) from", output)[0] < 0.25 * 3**0.5


@pytest.mark.peers
@pytest.mark.filterwarnings("ignore:numpy.ndarray size changed")  # on importing netCDF4
def test_climatology_finds_the_seasons(run, tmp_path):
    pytest.importorskip("xarray")
    pytest.importorskip("netCDF4")
    output = run("climatology", "--years", 2, "--picture", tmp_path / "a.png")
    # From the formula of the sample, averaged over the sphere south of 23.5 degrees.
    assert figures(r"(?s)Jan +(\S+).*Jul +(\S+)", output) == pytest.approx([16.2, -4.8], abs=0.3)
    assert (tmp_path / "a.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.peers
@pytest.mark.filterwarnings("ignore:numpy.ndarray size changed")  # on importing netCDF4
def test_swaths_resume_from_a_checkpoint(run, tmp_path):
    pytest.importorskip("netCDF4")
    pytest.importorskip("tqdm")
    picture = tmp_path / "a.png"
    output = run("swaths", "--swaths", 5, "--scans", 100, "--rows", 36, "--picture", picture)
    assert "2 files are in the checkpoint; binning 3 more" in output
    assert "100,000 updates" in output
    assert "5/5" in output
    assert "gives the same bits" in output
    assert figures(r"equator: (\S+) K", output) == pytest.approx([302], abs=0.3)
    assert picture.read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
def test_normals_of_a_cube(run, encoding):
    output = run("vertex_normals", text=CUBE.replace("\n", "\r\n"), encoding=encoding)
    assert "9 vertices (1 unused), 12 triangles\narea 6\n" in output
    assert "normal of vertex 1: [-0.57735, -0.57735, -0.57735]" in output


@pytest.mark.parametrize("name", ["vertex_normals", "pagerank"])
def test_other_encodings_are_refused(run, capsys, name):
    with pytest.raises(SystemExit):
        run(name, text=TRIANGLE, encoding="utf-16")
    assert "'utf-8' codec can't decode" in capsys.readouterr().err


@pytest.mark.parametrize("link", ["{} {}", "{}\t{}", "{}, {}", '"{}";"{}";', "  {}   {}  # a link"])
def test_pagerank_of_a_star(run, link):
    output = run("pagerank", text="\n\n".join(link.format(leaf, "hub") for leaf in "abc"))
    assert "4 nodes, 3 links\nmost linked to: hub, 3 times" in output
    # Each leaf has 1 / (4 + 3 * 0.85), and the hub has the rest.
    assert f"rank {1 - 3 / 6.55:.6f}: hub" in output


def test_pagerank_points_out_a_stray_name(run):
    assert "but 'n/a' is not" in run("pagerank", text="1 2\n" * 9 + "n/a 2\n")


def test_pagerank_options(run):
    output = run("pagerank", "--reverse", "--header", text="cited citing\n7 1\n7 2\n")
    assert "3 nodes, 2 links\nmost linked to: 7, 2 times" in output


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("vertex_normals", TRIANGLE + "f 1 2 4", "line 4: there is no vertex 4"),
        ("vertex_normals", TRIANGLE + "f 0 1 2", "line 4: there is no vertex 0"),
        ("vertex_normals", TRIANGLE + "f 1 2", "line 4: a face needs at least 3"),
        ("vertex_normals", "v 0 nan 0", "line 1: a vertex needs 3 finite"),
        ("vertex_normals", "v 0,5 1 1", "line 1: could not convert"),
        ("vertex_normals", TRIANGLE, "no faces"),
        ("pagerank", "1 2\n3\n", "line 2: expected two names"),
        ("pagerank", "from to\n1 2\n", "--header"),
        ("pagerank", "# nothing\n", "no links"),
    ],
)
def test_bad_files_are_named(run, capsys, name, text, message):
    with pytest.raises(SystemExit):
        run(name, text=text)
    assert message in capsys.readouterr().err
