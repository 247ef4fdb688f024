"""Each kernel gives the bits that were recorded, on every machine.

After a change that is meant to alter rounding, record them again. The diff shows which changed.

    python -m tests.machines.test_same_bits
"""

import hashlib
import json
from pathlib import Path

import numpy as np

import ctensor as ct
from tests.machines.cases import CASES
from tests.machines.inputs import Inputs

RECORD = Path(__file__).with_name("digests.json")


def arrays_in(result):
    if isinstance(result, ct.CSRTensor):
        result = result.indptr, result.indices, result.values
    if isinstance(result, list | tuple):
        return [array for part in result for array in arrays_in(part)]
    return [np.array(result, order="C", ndmin=1)]


def digest_of(result):
    digest = hashlib.sha256()
    for array in arrays_in(result):
        digest.update(f"{array.dtype.str} {array.shape}".encode())
        if array.dtype.kind in "fc":
            array = array.view(array.real.dtype)
            array[np.isnan(array)] = np.nan  # processors choose its sign and payload
        digest.update(array.tobytes())
    return digest.hexdigest()[:16]


def run(name):
    with np.errstate(all="ignore"):
        return digest_of(CASES[name](Inputs(name)))


def test_the_bits_are_as_recorded():
    recorded = json.loads(RECORD.read_text("utf-8"))
    changed = [name for name in CASES if run(name) != recorded.get(name)]
    assert not changed, f"{changed} give other bits. If that is meant, run: python -m {__name__}"


def test_a_digest_sees_every_bit_but_those_of_a_nan():
    values = [0.0, -0.0, 1.0, np.nextafter(1, 2), np.nan]
    assert len({digest_of(np.array([value, 1])) for value in values}) == len(values)
    assert digest_of(np.array([np.nan])) == digest_of(-np.array([np.nan]))


if __name__ == "__main__":
    digests = {name: run(name) for name in CASES}
    RECORD.write_text(json.dumps(digests, indent=0) + "\n", "utf-8", newline="\n")
