import runpy
import sys
from pathlib import Path

import numpy as np
import pytest


def test_the_error_falls_at_second_order(monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["poisson.py", "--levels", "3"])
    runpy.run_path(str(Path(__file__).parents[2] / "examples/poisson.py"), run_name="__main__")
    errors = [float(line.split()[2]) for line in capsys.readouterr().out.splitlines()[1:]]
    assert -np.diff(np.log2(errors)) == pytest.approx([2, 2], abs=0.1)
    assert errors[-1] < 1e-3
