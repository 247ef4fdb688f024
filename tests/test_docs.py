"""Runs the examples in the README and the manual.

The `python` and `pycon` blocks of a page run in order, in one namespace and an empty folder.
A block fenced as `python notest` is skipped.
"""

import doctest
import re
from pathlib import Path

import pytest

import ctensor as ct

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
FENCED = re.compile(r"^( *)```([^\n`]*)\n(.*?)^\1```", re.MULTILINE | re.DOTALL)
PEER_IMPORT = re.compile(r"(?:import|from) (pandas|polars|pyarrow|torch\w*|xarray)\b")


def examples(text):
    """The language, the first line's number from 0, and the code of each block that is to run."""
    for block in FENCED.finditer(text):
        indent, language, code = block.groups()
        if language.strip() in ("python", "pycon"):
            line = text.count("\n", 0, block.start(3))
            yield language.strip(), line, re.sub(f"^{indent}", "", code, flags=re.MULTILINE)


def run_page(text, name):
    namespace = {"__name__": "__main__"}
    runner = doctest.DocTestRunner(
        verbose=False, optionflags=doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE
    )
    for language, line, code in examples(text):
        if language == "python":
            exec(compile("\n" * line + code, name, "exec"), namespace)
            continue
        report = []
        session = doctest.DocTestParser().get_doctest(code, namespace, name, name, line)
        failed = runner.run(session, out=report.append, clear_globs=False).failed
        assert not failed, "".join(report)
        namespace = session.globs


@pytest.fixture
def sandbox(tmp_path, monkeypatch, threads):
    """An empty working folder, and the library's settings put back afterwards."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MPLBACKEND", "agg")  # no window
    default = ct.get_default_dtype()
    with ct.printoptions():
        yield
    ct.set_default_dtype(default)


def pages_with_examples():
    for page in PAGES:
        if code := "".join(block for *_, block in examples(page.read_text("utf-8"))):
            peers = PEER_IMPORT.findall(code)
            yield pytest.param(page, peers, id=page.name, marks=pytest.mark.peers if peers else ())


@pytest.mark.parametrize(("page", "peers"), list(pages_with_examples()))
def test_examples_run_as_shown(page, peers, sandbox):
    for name in peers:
        pytest.importorskip(name)
    run_page(page.read_text("utf-8"), str(page))


@pytest.mark.skipif(not (ROOT / "include").exists(), reason="needs the source tree")
@pytest.mark.parametrize("page", ["architecture.md", "contributing.md"])
def test_the_files_that_a_guide_names_exist(page):
    text = (ROOT / "docs" / page).read_text("utf-8")
    names = set(re.findall(r"`([\w/]+\.(?:pyx|pxd|pyi|py|h))`", text))
    folders = [ROOT, ROOT / "ctensor", ROOT / "include" / "ctensor"]
    assert len(names) > 10
    assert {name for name in names if not any((at / name).exists() for at in folders)} == set()


def test_wrong_examples_are_caught_and_marked_ones_skipped():
    setup = "```python\nx = 1\n```\n```python notest\nx = 5\n```\n"
    run_page(setup + "- item\n  ```pycon\n  >>> x + 1\n  2\n  ```\n", "page")
    with pytest.raises(AssertionError, match="Expected"):
        run_page(setup + "```pycon\n>>> x + 1\n3\n```\n", "page")
    with pytest.raises(NameError):
        run_page("```python\ny\n```\n", "page")
