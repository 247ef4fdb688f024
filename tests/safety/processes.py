"""Fresh interpreters, for what cannot be undone or could hang."""

import os
import subprocess
import sys
import textwrap
from pathlib import Path

import ctensor as ct

PATHS = [str(Path(ct.__file__).parents[1]), str(Path(__file__).parents[2])]


def run_python(*arguments, **variables):
    """The output of a process that must succeed. It inherits no thread limit."""
    inherited = {name: value for name, value in os.environ.items() if "NUM_THREADS" not in name}
    done = subprocess.run(
        [sys.executable, *arguments],
        env=inherited | {"PYTHONPATH": os.pathsep.join(PATHS)} | variables,
        capture_output=True,
        text=True,
        timeout=600,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def run_code(*pieces, **variables):
    return run_python("-c", "\n".join(map(textwrap.dedent, pieces)), **variables)
