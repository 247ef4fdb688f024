"""The example and the manual's PyTorch code, which the other runners leave out."""

import re
import runpy
import sys

import pytest

from tests.test_docs import ROOT, run_page

pytestmark = pytest.mark.peers


@pytest.fixture
def train(torch, monkeypatch, capsys):
    def run_example(*arguments):
        monkeypatch.setattr(sys, "argv", ["graph_network", *map(str, arguments)])
        runpy.run_path(str(ROOT / "examples/graph_network.py"), run_name="__main__")
        return capsys.readouterr().out

    yield run_example
    torch.set_default_dtype(torch.float32)


@pytest.mark.parametrize("place", ["cpu", pytest.param("cuda", marks=pytest.mark.hardware)])
def test_the_network_learns_as_in_plain_pytorch(place, train):
    output = train("--nodes", 200, "--epochs", 20, "--device", place)
    first, last = map(float, re.search(r"from (\S+) to (\S+)", output).groups())
    assert last < first / 2
    assert "agrees with PyTorch" in output


def test_the_network_reads_a_list_of_links(train, tmp_path, capsys):
    (tmp_path / "links").write_text("# cited, citing\n35\t1033\n\n35 7\n7\tb\n")
    assert "4 nodes, 3 links" in train(tmp_path / "links", "--epochs", 2)
    (tmp_path / "links").write_text("1 2 3\n")
    with pytest.raises(SystemExit):
        train(tmp_path / "links")
    assert "two names on each line" in capsys.readouterr().err


def test_the_manual(torch):
    page = (ROOT / "docs/graphs.md").read_text("utf-8")
    run_page(page.replace("python notest", "python"), "graphs.md")
