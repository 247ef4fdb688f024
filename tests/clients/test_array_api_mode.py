import os
import subprocess
import sys
from pathlib import Path

import pytest


@pytest.mark.peers
def test_scipy_and_scikit_learn_compute_with_tensors():
    # SciPy reads the switch when it is first imported, so these tests need a process of their own.
    cases = Path(__file__).with_name("array_api_mode.py")
    result = subprocess.run(
        [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", str(cases)],
        env={**os.environ, "SCIPY_ARRAY_API": "1"},
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stdout + result.stderr
