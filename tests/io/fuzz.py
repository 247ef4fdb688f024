"""Loads mutations of the fixtures, under caps on time and memory.

    python -m tests.io.fuzz --seed 1 --runs 100000

A load must succeed, or raise one of the documented errors.
"""

import argparse
import faulthandler
import os
import random
import resource
import tempfile
import warnings
from collections import Counter
from pathlib import Path

import ctensor as ct
from tests.io.support import FIXTURES, members_of, saved, zipped

SECONDS_PER_LOAD = 20
SPARE_BYTES = 256 << 20
EDGES = [0, 1, 0x7F, 0xFF, 0x7FFF, 2**31 - 1, 2**32 - 1, 2**40, 2**63 - 1, 2**64 - 1]


def mutate(data, rng):
    data = bytearray(data)
    for _ in range(rng.choice([1, 1, 1, 2, 5])):
        at, other = rng.randrange(len(data) + 1), rng.randrange(len(data) + 1)
        width = rng.choice([1, 1, 2, 4, 8, 40])
        match rng.randrange(7):
            case 0 | 1:
                data[at : at + 1] = bytes([rng.randrange(256)])
            case 2:
                data[at : at + width] = rng.choice(EDGES).to_bytes(40, "little")[:width]
            case 3:
                data[at : at + width] = data[other : other + width]
            case 4:
                data[at : at + width] = data[other : other + width] * rng.choice([0, 2, 200])
            case _:
                # A small integer or a memo reference, so that the pickle still parses.
                found = data.find(rng.choice([b"K", b"h"]), at)
                data[found + 1 : found + 2] = bytes([rng.choice([0, 1, 2, 3, rng.randrange(256)])])
    return bytes(data)


def mutant(data, rng):
    """Mostly, an archive gets true checksums for a mutated member, so that it is parsed."""
    if not data.startswith(b"PK") or rng.random() < 0.3:
        return mutate(data, rng)
    members = members_of(data)
    name = rng.choice([name for name in members if name.endswith((".pkl", ".npy"))])
    name = rng.choice(list(members)) if rng.random() < 0.2 else name
    return zipped(members | {name: mutate(members[name], rng)}, rng.choice([0, 0, 0, 8]))


def cap_memory():
    pages = int(Path("/proc/self/statm").read_text().split()[0])
    limit = pages * os.sysconf("SC_PAGE_SIZE") + SPARE_BYTES
    resource.setrlimit(resource.RLIMIT_AS, (limit, limit))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--runs", type=int, default=10_000)
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    ct.set_num_threads(1)
    paths = [path for path in sorted(FIXTURES.glob("*-*")) if path.suffix != ".pickle"]
    seeds = [path.read_bytes() for path in paths]
    objects = [ct.load(path, "cpu") for path in paths]
    # In a small file, more mutations get past the first error.
    seeds += [saved(part) for obj in objects if isinstance(obj, dict) for part in obj.values()][::4]
    cap_memory()
    outcomes = Counter()
    with tempfile.TemporaryDirectory() as folder:
        for run in range(options.runs):
            rng = random.Random(f"{options.seed} {run}")
            path = Path(folder, f"seed {options.seed} run {run}")
            path.write_bytes(mutant(rng.choice(seeds), rng))
            faulthandler.dump_traceback_later(SECONDS_PER_LOAD, exit=True)
            try:
                ct.load(path, "cpu", mmap=rng.random() < 0.2)
                outcomes["loaded"] += 1
            except ValueError:
                outcomes["refused"] += 1
            except BaseException as error:
                error.add_note(path.name)
                raise
            path.unlink()
    faulthandler.cancel_dump_traceback_later()
    print(outcomes["loaded"], "loaded,", outcomes["refused"], "refused")


if __name__ == "__main__":
    main()
