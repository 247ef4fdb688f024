"""An Aggregator's stored form opens in every later release, and a damaged one does no harm."""

import contextlib
import copy
import hashlib
import pickle
import pickletools
import struct
from fractions import Fraction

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
        elif values.dtype.kind in "mM":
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


def documented_fields(op, values, weights, is_exact):
    """By the tables in docs/files.md, for values and weights of these dtypes."""
    if op not in ("sum", "mean", "var", "std"):
        weights = None
    kind = np.result_type(values, bool if weights is None else weights).kind
    wide = {"b": "i8", "i": "i8", "u": "u8", "f": "f8", "c": "c16"}[kind]
    floats, weight = "c16" if kind == "c" else "f8", {} if weights is None else {"weight": "f8"}
    is_whole = kind in "biu" and weights is None
    if op == "float sum" or (op == "sum" and kind in "fc"):
        wide, op, weight = floats, "sum", {}
    elif op == "sum":
        return {"sum": wide} | ({"wraps": "i8"} if is_whole else {})
    if is_exact and op in ("sum", "mean", "var", "std"):
        names = ["real", *["imag"] * (kind == "c"), *weight, *["squares"] * (op in ("var", "std"))]
        return {f"{x} {y}": z for x in names for y, z in [("terms", "f8"), ("digits", "i8")]}
    scaled = {"mantissa": floats, "exponent": "i8"}
    spread = {"mean": floats, "spread": "f8"} | ({"origin": wide} if is_whole else weight)
    return {
        "count": {"count": "i8"},
        "sum": {"sum": wide},
        "mean": {"sum": wide, "wraps": "i8"} if is_whole else {"sum": floats} | weight,
        **dict.fromkeys(("var", "std"), spread),
        "prod": {"product": wide} if is_whole else scaled,
        "float prod": scaled,
        **{name: {"value": wide} for name in ("min", "max", "first", "last")},
        **{name: {"value": wide, "position": "i8"} for name in ("argmin", "argmax")},
        **{name: {"seen": "i8"} for name in ("any", "all")},
        "logsumexp": {"peak": "f8", "sum": floats},
    }[op]


@pytest.mark.parametrize("summation", ["reproducible", "exact"])
@pytest.mark.parametrize("weights", [None, "u1", "f4"])
@pytest.mark.parametrize("dtype", ["?", "i2", "u8", "f4", "c8"])
def test_the_fields_are_those_in_the_manual(dtype, weights, summation):
    is_exact = summation == "exact"
    ops = [op for op in OPS if not (is_exact and op in ("prod", "logsumexp"))]
    keys = {*ops, *["float prod"] * ("prod" in ops and dtype[0] in "?iu")}
    keys |= {"float sum"} if weights == "u1" and dtype[0] in "?iu" else set()
    expected = {key: documented_fields(key, dtype, weights, is_exact) for key in keys}
    for shape in (1,), (1, 3):
        totals = ct.Aggregator(2, ops, summation=summation)
        totals.update([1], np.ones(shape, dtype), weights=weights and np.ones(1, weights))
        states = totals.__getstate__()["states"]
        found = {key: {x: y.dtype.str[1:] for x, y in states[key].items()} for key in states}
        assert found == expected


def test_a_form_that_was_written_from_the_manual():
    terms = [2.0**900, 0.1, -(2.0**900), 5e-324, -3e200, *[0.0] * 9, 3e200, -1 / 3]
    edges = hashlib.sha256(b"32:" + struct.pack("<4d", 0, 1, 2, 3)).hexdigest()
    totals = ct.Aggregator.__new__(ct.Aggregator)
    totals.__setstate__({
        TAG: 1, "size": (3,), "op": ("sum", "argmax"), "mode": None, "skipna": False, "ddof": 0.0,
        "summation": "exact", "updates": 20, "bins": np.int64([1]),
        "batches": {
            "before": (), "after": (), "values": "float64", "weights": None, "product": None,
            "nulls": False, "times": None, "zone": None, "marks": {"edges of the bins": edges},
        },
        "states": {
            "count": {"count": np.int64([17])},
            "sum": {"real terms": np.array([terms]), "real digits": np.int64([[0, -1, 2**50]])},
            "argmax": {"value": np.array([2.0**900]), "position": np.int64([4])},
        },
    })  # fmt: skip
    exact = sum(map(Fraction, terms)) + Fraction(1, 4)
    totals.update(ct.Bins([2.5, 1.5], 3, (0, 3)), [7.0, -float(exact)])
    total, position = totals.result()
    assert total.tolist() == [0, float(exact - Fraction(float(exact))), 7]
    assert position.tolist() == [-1, 4, 20]


@pytest.mark.parametrize(
    ("edges", "data"),
    [
        (np.float32([-0.0, 1.5]), struct.pack("<2d", 0, 1.5)),
        (np.array([1, 2**53 + 1]), b"1\x009007199254740993"),
        (np.array(["2020-01-01T00", "2020-01-01T06"], "M8[s]"), b"2020-01-01\x002020-01-01T06:00"),
        (np.array([1, 2], "m8[s]"), b"1 seconds\x002 seconds"),
    ],
    ids=["floats", "large integers", "dates", "durations"],
)
def test_digests_never_change(edges, data):
    marks = ct.Aggregator(1).update(ct.Bins(edges, edges)).__getstate__()["batches"]["marks"]
    assert marks == {"edges of the bins": hashlib.sha256(b"%d:" % len(data) + data).hexdigest()}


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
        (("updates",), 1, "more occupied bins than updates"),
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


@pytest.mark.parametrize("wraps", [3, -3, 2**63 - 1])
def test_a_sum_cannot_have_wrapped_more_often_than_it_was_updated(wraps):
    state = ct.Aggregator(1, "mean").update([0, 0], [2**62, 2**62]).__getstate__()
    state["states"]["mean"]["wraps"] = np.array([wraps])
    with pytest.raises(ValueError, match="wraps of mean is impossible"):
        ct.Aggregator.__new__(ct.Aggregator).__setstate__(state)
