"""An Aggregator's stored form opens in every later release, and a damaged one does no harm."""

import contextlib
import copy
import pickle
import pickletools

import numpy as np
import pytest

import ctensor as ct
from tests.io.support import FIXTURES, loaded, round_trip, saved
from tests.streams.samples import CASES, LABELS, checkpoint
from tests.streams.support import OPS, assert_results, contents, stream
from tests.support import assert_same

TAG = "__ctensor_aggregator__"


def assert_resumes(restored):
    assert restored["done"] == ["a.nc"]
    assert restored["new"].update(([1], [2])).result().tolist() == [[0, 0, 0], [0, 0, 1]]
    assert restored["bins"].update(ct.Bins([0], [0, 1, 2])).result().tolist() == [1, 1]
    with pytest.raises(ValueError, match="edges"):
        restored["bins"].update(ct.Bins([0], [0, 1, 3]))
    assert restored["totals"]
    for name, totals in restored["totals"].items():
        options, values, operands = CASES[name]
        found = totals.update(LABELS[::-1], values, **operands).result()
        labels = np.concatenate([LABELS, LABELS[::-1]])
        values = np.concatenate([values, values], operands.get("axis", 0))
        operands = {k: np.tile(x, 2) if k == "weights" else x for k, x in operands.items()}
        expected = ct.aggregate(labels, values, size=5, **options, **operands)
        if isinstance(options["op"], str):
            np.testing.assert_array_equal(found, expected)
        elif name.startswith("exact"):
            assert_same(found, expected, bits=True)
        elif name == "dates":
            assert [each.tolist() for each in found] == [each.tolist() for each in expected]
        else:
            assert_results(found, expected)


@pytest.mark.parametrize("path", sorted(FIXTURES.glob("aggregator-*")), ids=lambda path: path.name)
def test_stored_files_still_open(path):
    assert_resumes(ct.load(path) if path.suffix == ".pth" else pickle.loads(path.read_bytes()))


@pytest.mark.parametrize("options", [{}, {"weights_only": False}, {"mmap": True}], ids=str)
def test_a_checkpoint_in_pytorchs_format(tmp_path, options):
    ct.save(checkpoint(CASES), tmp_path / "a.pth")
    assert_resumes(ct.load(tmp_path / "a.pth", **options))


@pytest.mark.parametrize("protocol", range(pickle.HIGHEST_PROTOCOL + 1))
def test_a_pickle_names_nothing_private(protocol):
    data = pickle.dumps(checkpoint(CASES), protocol)
    assert_resumes(pickle.loads(data))
    assert not [text for _, text, _ in pickletools.genops(data) if "ctensor." in str(text)]


def test_one_alone_or_named_twice():
    totals = stream(3, "sum", [([1], [2.5])])
    assert contents(round_trip(totals)) == contents(totals)
    first, second = round_trip([totals, totals])
    assert first is second


@pytest.mark.peers
def test_pytorch_reads_it_as_a_dict_and_writes_it_back(torch, tmp_path):
    ct.save(checkpoint(CASES), tmp_path / "a.pth")
    torch.save(torch.load(tmp_path / "a.pth", weights_only=True), tmp_path / "b.pth")
    assert_resumes(ct.load(tmp_path / "b.pth"))


@pytest.mark.parametrize("extension", [".npy", ".npz", ".safetensors"])
def test_formats_that_hold_only_arrays_refuse_it(tmp_path, extension):
    totals = ct.Aggregator(3)
    for obj in totals, {"totals": totals}:
        with pytest.raises(TypeError, match=r"\.pth|dict"):
            ct.save(obj, tmp_path / f"a{extension}")
    assert not list(tmp_path.iterdir())


def test_the_fields_do_not_depend_on_the_other_ops():
    def fields(ops):
        return stream(9, ops, [([7, 1, 7], [1.0, 2.0, 4.0])]).__getstate__()["states"]

    together = fields(OPS)
    assert {name: x.tolist() for name, x in together["var"].items()} == {
        "mean": [2, 2.5],
        "spread": [0, 4.5],
    }
    for op in OPS:
        np.testing.assert_equal(fields(op)[op], together[op])


def paths_in(node):
    for key, value in node.items():
        yield (key,)
        if isinstance(value, dict):
            yield from ((key, *path) for path in paths_in(value))


def damaged(value):
    yield from (None, -1, 2**70, "float128", "M8", (2**40,), (), {}, [0], np.zeros(3, "O"))
    if isinstance(value, np.ndarray):
        yield from (value[..., :-1], value[..., ::-1], value[None], value.real.astype(np.float16))
        for byte in 0xFF, 0x7F, 0x80:
            yield np.full(value.nbytes, byte, np.uint8).view(value.dtype).reshape(value.shape)


@pytest.mark.parametrize(
    "name", ["floats", "int64", "complex", "weighted", "dates", "exact weighted"]
)
def test_damage_is_refused_or_harmless(name):
    options, values, operands = CASES[name]
    state = ct.Aggregator(5, **options).update(LABELS, values, **operands).__getstate__()
    refused = 0
    with np.errstate(all="ignore"):
        for *parents, key in paths_in(state):
            holder = broken = copy.deepcopy(state)
            for parent in parents:
                holder = holder[parent]
            for damage in damaged(holder[key]):
                holder[key] = damage
                totals = ct.Aggregator.__new__(ct.Aggregator)
                try:
                    totals.__setstate__(broken)
                except (ValueError, TypeError):
                    refused += 1
                    continue
                with contextlib.suppress(ValueError, TypeError, MemoryError, OverflowError):
                    totals.merge(totals).update(LABELS, values, **operands).result()
    assert refused > 200


@pytest.mark.parametrize(
    ("path", "value", "message"),
    [
        (("bins",), np.array([1, 5]), "ascend within the size"),
        (("bins",), np.array([1, 1]), "ascend within the size"),
        (("states", "count", "count"), np.array([1, -1]), "count of count is impossible"),
        (("states", "argmax", "position"), np.array([0, 2]), "position of argmax is impossible"),
        (("states", "argmax", "value"), np.zeros(3), "wrong shape or dtype"),
        (("bins",), np.broadcast_to(np.int64(0), 2**40), "far more data"),
        (("size",), (2**40, 2**40), "size is impossible"),
        ((TAG,), 2, "version 2; a newer ctensor"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_damaged_file_is_refused(monkeypatch, path, value, message):
    totals = stream(5, "argmax", [([1, 3], [1.0, 2.0])])
    holder = state = totals.__getstate__()
    for key in path[:-1]:
        holder = holder[key]
    holder[path[-1]] = ct.zeros(1, dtype=ct.int64).expand(2**40) if np.size(value) > 9 else value
    monkeypatch.setattr(ct.Aggregator, "__getstate__", lambda _: state)
    with pytest.raises(pickle.UnpicklingError, match=message):
        loaded(saved({"totals": totals}))
