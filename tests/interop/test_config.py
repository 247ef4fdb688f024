"""What the build says about itself."""

import numpy as np

import ctensor as ct
from ctensor._core.threads import HAS_OPENMP


def test_show_config(capsys):
    ct.show_config()
    facts = dict(line.split(": ", 1) for line in capsys.readouterr().out.splitlines())
    assert facts["NumPy"] == np.__version__
    assert facts["Threads"] == str(ct.get_num_threads())
    assert facts["CUDA"].startswith("built in") == ct.cuda.is_built()
    assert facts["OpenMP"].startswith("built in") == HAS_OPENMP
