import re
import subprocess
import sys
from pathlib import Path

import pytest


@pytest.mark.unsanitized
@pytest.mark.skipif(sys.platform != "linux", reason="caps memory through /proc")
def test_mutated_files_load_or_are_refused():
    command = [sys.executable, "-m", "tests.io.fuzz", "--seed", "0", "--runs", "1000"]
    root = Path(__file__).parents[2]
    result = subprocess.run(command, cwd=root, capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stderr
    loaded, refused = map(int, re.findall(r"\d+", result.stdout))
    assert loaded > 20
    assert refused > 500
