"""The examples and the benchmark that need PyTorch."""

import re
import runpy
import sys

import numpy as np
import pytest

from bench import torch_sizes
from tests.test_docs import ROOT

pytestmark = pytest.mark.peers


@pytest.fixture
def run(torch, monkeypatch, capsys):
    def run_example(name, *arguments):
        monkeypatch.setattr(sys, "argv", [name, *map(str, arguments)])
        runpy.run_path(str(ROOT / f"examples/{name}.py"), run_name="__main__")
        return capsys.readouterr().out

    yield run_example
    torch.set_default_dtype(torch.float32)


@pytest.mark.parametrize("place", ["cpu", pytest.param("cuda", marks=pytest.mark.hardware)])
def test_the_network_learns_as_in_plain_pytorch(place, run):
    output = run("graph_network", "--nodes", 200, "--epochs", 20, "--device", place)
    first, last = map(float, re.search(r"from (\S+) to (\S+)", output).groups())
    assert last < first / 2
    assert "agrees with PyTorch" in output


def test_the_network_reads_a_list_of_links(run, tmp_path, capsys):
    (tmp_path / "links").write_text("# cited, citing\n35\t1033\n\n35 7\n7\tb\n")
    assert "4 nodes, 3 links" in run("graph_network", tmp_path / "links", "--epochs", 2)
    (tmp_path / "links").write_text("1 2 3\n")
    with pytest.raises(SystemExit):
        run("graph_network", tmp_path / "links")
    assert "two names on each line" in capsys.readouterr().err


def test_particles_gather_where_the_target_is_dense(run, tmp_path, capsys):
    image = pytest.importorskip("matplotlib.image")
    picture, target = tmp_path / "particles.png", tmp_path / "target.png"
    small = "--particles", 500, "--side", 16, "--steps", 60, "--picture", picture
    image.imsave(target, np.tri(12, 20), cmap="gray")
    for arguments, nodes in (((), "16 x 16"), ((target,), "12 x 20")):
        output = run("fit_density", *small, *arguments)
        first, last = map(float, re.search(r"from (\S+) to (\S+)", output).groups())
        assert last < first / 100
        assert f"{nodes} nodes" in output and "agrees with PyTorch" in output
    assert picture.read_bytes().startswith(b"\x89PNG")
    image.imsave(target, np.ones((4, 4)))
    with pytest.raises(SystemExit):
        run("fit_density", target)
    assert "the image is blank" in capsys.readouterr().err


def test_the_table_of_sizes_checks_and_times_every_race(torch, tmp_path):
    quick = ["--repeat=1", "--pause=1e-6", "--scale=0.01", "--sizes", "30000", "100000"]
    assert torch_sizes.main([*quick, "--markdown", str(tmp_path / "a.md")]) == 0
    assert len(re.findall(r"\| [\d.]+ \| [\d.]+ \|\n", (tmp_path / "a.md").read_text())) == 5
