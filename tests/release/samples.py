"""What a user might have pickled. `python -m tests.release.samples` pins the installed version."""

import io
import json
import pickle
from pathlib import Path

import numpy as np

import ctensor as ct
from tests.release import surface

FIXTURES = Path(__file__).parent / "fixtures"
VERSIONS = ["0.1", "0.2"]
VALUES = [1, 10, 100, 1000]


def plans():
    return {
        "plain": ct.Plan([2, 0, 2, 1], 3),
        "sorted": ct.Plan([0, 0, 1, 2], 3),
        "drop": ct.Plan([2, 0, 2, 7], 3, mode="drop"),
        "wrap": ct.Plan([2, -3, 5, 7], 3, mode="wrap"),
        "clip": ct.Plan([2, -3, 5, 1], 3, mode="clip"),
        "grid": ct.Plan(([0, 1, 1, 5], [1, 0, 3, 0]), (2, 2), mode=("drop", "wrap")),
        "source": ct.Plan([2, 0, 2, 1], 3, source=[3, 3, 0, 1]),
        "offsets": ct.Plan.from_offsets([0, 1, 1, 4]),
        "keys": ct.Plan.from_keys(np.array([2**63, 7, 2**63, 0], np.uint64)),
        "key rows": ct.Plan.from_keys([[5, 1], [0, 9], [5, 1], [0, 2]]),
    }


def raised_by(function, *args):
    try:
        function(*args)
    except Exception as error:
        return error
    raise AssertionError("nothing was raised")


def errors():
    deep = ct.zeros(1)
    for _ in range(5000):
        deep = [deep]
    return {
        "negative label": raised_by(ct.aggregate, [0, -1]),
        "bad file": raised_by(ct.load, io.BytesIO(b"PK\3\4 and no more")),
        "nesting": raised_by(ct.save, deep, io.BytesIO()),
    }


def results():
    return {
        "named": ct.aggregate([0, 1, 1], [1.0, 2.0, 4.0], ("sum", "mean", "count")),
        "pair": ct.tensor([[1, 5], [7, 2]]).max(dim=1),
        "pattern": ct.SparsePattern([0, 1, 0], [1, 0, 1], (2, 2)),
        "generator": ct.Generator().manual_seed(7),
        "flat": ct.arange(3).flat,
        "default mode": ct.aggregate.__kwdefaults__["mode"],
    }


def results_since_0_2():
    """Objects that 0.1 did not have, or did not return."""
    points = np.array([[0.5, 0.5], [1.5, 0.5], [9.0, 0.5], [0.5, 0.5]])
    matrix = ct.tensor([[0, 2.0], [3, 0], [0, 4]]).to_csr()
    return {
        "binned plan": ct.Plan(ct.Bins(points, (2, 1), [(0, 2), (0, 1)])),
        "masked plan": ct.Plan(np.ma.array([1, 7, 0, 1], mask=[0, 1, 0, 0])),
        "ordered": ct.aggregate([0, 1, 1], [1.0, 2.0, 4.0], ("median", "nunique")),
        "factorized": ct.factorize([7, 5, 7], ["b", "a", "b"]),
        "histogram": ct.histogram([0.5, 1.5, 1.75], 2, (0, 2)),
        "extremes": ct.aminmax(ct.tensor([3, 1, 2])),
        "unique": ct.unique_counts(ct.tensor([3, 1, 3])),
        "transposed": matrix.T,
    }


def public_objects():
    """A pickle of each public function, class, method and constant that has one."""
    pickles = {}
    for path, member in surface.members().items():
        try:
            data = pickle.dumps(member, 4)
            pickle.loads(data)
        except (pickle.PicklingError, AttributeError, TypeError):
            continue
        if b"ctensor" in data:
            pickles[path] = data
    return pickles


def main():
    version = ".".join(ct.__version__.split(".")[:2])
    rows = (
        f"{json.dumps(path)}: {json.dumps(surface.parameters(member))}"
        for path, member in surface.members().items()
    )
    groups = {"plans": plans(), "errors": errors(), "results": results() | results_since_0_2()}
    pickles = {
        group: {name: pickle.dumps(item, 4) for name, item in items.items()}
        for group, items in groups.items()
    }
    # Mode "x": what a release wrote is never written again.
    with open(FIXTURES / f"surface-{version}.json", "x", encoding="utf-8") as file:
        file.write("{\n" + ",\n".join(rows) + "\n}\n")
    with open(FIXTURES / f"pickles-{version}.pickle", "xb") as file:
        pickle.dump(pickles | {"public": public_objects()}, file, 4)


if __name__ == "__main__":
    main()
