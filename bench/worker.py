"""A child process that runs this benchmark's code on a chosen build of ctensor."""

import json
import subprocess
import sys
from pathlib import Path
from typing import Any

import ctensor as ct

ROOT = Path(__file__).parents[1]
OUR_BUILD = Path(ct.__file__).parents[1]
# The other build's folder may hold its own `bench`, so it leaves the path before ours is imported.
START = """
import sys, {first}
sys.path.insert(0, {build!r})
import ctensor
sys.path[0] = {root!r}
import {module}
{module}.serve(*{arguments!r})
"""


class WorkerFailed(Exception):
    """A worker ended without an answer. Its own traceback is on the standard error."""


class Worker:
    """Runs `module.serve(*arguments)`, which reads lines and answers each through `reply`.

    `build` is the folder that holds the ctensor package, and `first` is imported before it.
    """

    def __init__(self, build: Path, module: str, *arguments: Any, first: str = "numpy") -> None:
        self.build = build
        code = START.format(
            first=first, build=str(build), root=str(ROOT), module=module, arguments=arguments
        )
        pipe = subprocess.PIPE
        self.process = subprocess.Popen(
            [sys.executable, "-c", code], stdin=pipe, stdout=pipe, text=True
        )

    def send(self, message: object = "") -> None:
        print(message, file=self.process.stdin, flush=True)

    def receive(self) -> Any:
        if line := self.process.stdout.readline():
            return json.loads(line)
        raise WorkerFailed(f"the worker for {self.build} ended with status {self.process.wait()}")

    def __enter__(self) -> "Worker":
        return self

    def __exit__(self, *_: object) -> None:
        self.process.communicate()


def reply(answer: Any) -> None:
    print(json.dumps(answer), flush=True)
