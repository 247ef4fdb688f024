import pickle
import warnings
import weakref

import numpy as np
import pytest
import scipy.special

import ctensor as ct
from ctensor._indexed.aggregate import aggregation_of, fold, states_for
from ctensor._indexed.request import parse
from tests.scatter.oracle import random_problem
from tests.support import DTYPES, assert_same, values_of

REDUCTIONS = {
    "sum": np.sum,
    "prod": np.prod,
    "min": np.min,
    "max": np.max,
    "any": np.any,
    "all": np.all,
    "count": lambda group: np.int64(group.size),
    "mean": np.mean,
    "var": np.var,
    "std": np.std,
    "first": lambda group: group[0],
    "last": lambda group: group[-1],
    "argmin": np.argmin,
    "argmax": np.argmax,
    "logsumexp": lambda group: scipy.special.logsumexp(group.astype(np.result_type(group, "f8"))),
}
EMPTY = {"sum": 0, "count": 0, "prod": 1, "argmin": -1, "argmax": -1, "logsumexp": -np.inf}
EMPTY |= {"any": False, "all": True}
WEIGHTED = ("sum", "mean", "var", "std")


def reduce_group(op, numbers, group, weights):
    group = group.astype(np.result_type(group, "f8")) if group.dtype.kind in "fc" else group
    if weights is None or op not in WEIGHTED:
        result = REDUCTIONS[op](group)
        return numbers[result] if op.startswith("arg") else result
    if op == "sum":
        return np.sum(group * weights)
    mean = np.average(group, weights=weights)
    variance = np.average(abs(group - mean) ** 2, weights=weights)
    return {"mean": mean, "var": variance, "std": np.sqrt(variance)}[op]


def expected_result(problem, op, skipna, fill):
    sample = np.ones(1, problem.values.dtype)
    if problem.weights is not None and op in WEIGHTED:
        sample = sample * np.ones(1, problem.weights.dtype)
    dtype = np.asarray(REDUCTIONS[op](sample)).dtype
    if op == "logsumexp" and sample.dtype.kind in "fc":
        dtype = sample.dtype
    if fill is None:
        fill = EMPTY.get(op, np.nan if dtype.kind in "fc" else 0)
    result = np.full(problem.shape, fill, dtype)
    cells, groups = np.arange(result.size).reshape(result.shape), {}
    for number, key, value, weight in problem.updates():
        for cell, item in zip(cells[key].flat, np.asarray(value).flat, strict=True):
            if not (skipna and item != item):
                groups.setdefault(cell, []).append((number, item, weight))
    for cell, members in groups.items():
        numbers, group, weights = map(np.array, zip(*members, strict=True))
        with warnings.catch_warnings(action="ignore"):
            weights = None if problem.weights is None else weights
            result.flat[cell] = np.asarray(reduce_group(op, numbers, group, weights)).astype(dtype)
    return result


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
@pytest.mark.parametrize("op", REDUCTIONS)
def test_random_problems_match_numpy(rng, device, op, dtype):
    for _ in range(3):
        problem = random_problem(rng, dtype, weighted=False, negatives=False)
        while np.prod(problem.shape) > 60 or problem.values.ndim == 0:
            problem = random_problem(rng, dtype, weighted=False, negatives=False)
        shape = np.broadcast_shapes(*(index.shape for index in problem.indices))
        companions = rng.choice(list(REDUCTIONS), rng.choice([0, 5]), replace=False).tolist()
        ops = tuple(dict.fromkeys([op, *companions]))
        if set(ops) & set(WEIGHTED) and rng.random() < 0.4:
            problem.weights = np.asarray(rng.integers(1, 4, shape), np.float32)
        if problem.values.dtype.kind in "fc" and rng.random() < 0.5:
            problem.values[rng.random(problem.values.shape) < 0.1] = np.nan
        skipna, fill = rng.random() < 0.5, 1 if rng.random() < 0.3 else None
        index, values, options = problem.arguments(rng, device, planned=rng.random() < 0.4)
        results = ct.aggregate(
            index, values, ops, size=problem.sizes, skipna=skipna, fill_value=fill, **options
        )
        expected = expected_result(problem, op, skipna, fill)
        assert results._fields == ops
        tolerance = 8 * np.finfo(expected.dtype).eps if expected.dtype.kind in "fc" else 0
        assert_same(results[0], expected, rtol=tolerance, atol=1e-7)


@pytest.mark.parametrize("bins", [7, 5000, 900_000])
@pytest.mark.parametrize("planned", [False, True])
def test_large_results_do_not_depend_on_threads(rng, device, threads, bins, planned):
    index = (
        np.sort(rng.integers(0, bins, 200_000)) if bins == 5000 else rng.integers(0, bins, 200_000)
    )
    values = rng.integers(-50, 50, index.size) / 7
    given = ct.Plan(ct.tensor(index, device=device), bins) if planned else index
    outcomes = set()
    for count in (1, 2, 3, 8):
        threads(count)
        data = ct.tensor(values, device=device)
        found = ct.aggregate(given, data, tuple(REDUCTIONS), size=bins)
        outcomes.add(b"".join(values_of(result).tobytes() for result in found))
    assert len(outcomes) == 1
    for label in index[:: index.size // 5]:
        members = np.flatnonzero(index == label)
        for op, result in found._asdict().items():
            with np.errstate(all="ignore"):
                expected = reduce_group(op, members, values[members], None)
            if op != "prod":
                assert_same(result[int(label)], expected, rtol=1e-7, atol=1e-9)


def test_accumulation_is_wide(device):
    one = ct.ones(1, dtype=ct.float32, device=device).expand(20_000_000)
    assert ct.aggregate(ct.zeros(1, dtype=ct.int8, device=device), one).tolist() == [2e7]
    large = ct.tensor([2**53, 1], device=device)
    assert ct.aggregate([0, 0], large).tolist() == [2**53 + 1]
    assert ct.aggregate([0], large[:1] + 1, ("sum", "max")).max.tolist() == [2**53 + 1]
    assert ct.aggregate([0] * 4096, ct.ones(4096, dtype=ct.float16, device=device)).tolist() == [
        4096
    ]


@pytest.mark.parametrize("ops", [("var",), ("var", "min", "max")])
def test_variance_survives_an_offset(rng, device, ops):
    values = ct.tensor(1e9 + np.array([1.0, 2, 3]), device=device)
    assert ct.aggregate([0, 0, 0], values, ops).var.item() == 2 / 3
    assert ct.aggregate([0, 0, 0], values, ops, ddof=1).var.item() == 1
    assert np.isnan(ct.aggregate([0], values[:1], ops, ddof=1).var.item())
    assert ct.aggregate([0, 0], ct.full(2, 1e300, device=device), ops).var.item() == 0
    many = 1e9 + rng.standard_normal(300_000)
    found = ct.aggregate(np.zeros(many.size, int), ct.tensor(many, device=device), ops)
    assert_same(found.var[0], many.var(), rtol=1e-6)


def test_logsumexp_at_the_extremes(device):
    values = [
        1000,
        1000,
        -1000,
        -1000,
        -np.inf,
        -np.inf,
        np.inf,
        np.inf,
        -np.inf,
        3,
        np.nan,
        np.inf,
    ]
    found = ct.aggregate(np.arange(12) // 2, ct.tensor(values, device=device), "logsumexp", size=7)
    expected = [1000 + np.log(2), np.log(2) - 1000, -np.inf, np.inf, 3, np.nan, -np.inf]
    assert_same(found, np.array(expected), rtol=1e-7)


def test_only_infinities_are_still_found(device):
    values = ct.tensor([-np.inf, -np.inf], device=device)
    found = ct.aggregate([1, 1], values, ("max", "argmax", "var", "min", "mean"))
    assert_same(found.max, np.array([np.nan, -np.inf]))
    assert found.argmax.tolist() == [-1, 0]


def test_defaults_count_and_infer_the_size(device):
    index = ct.tensor([[3, 0], [3, 3]], device=device)
    assert ct.aggregate(index).tolist() == [1, 0, 0, 3]
    assert ct.aggregate(index[:0]).shape == (0,)
    assert ct.aggregate((index[0], index[1])).shape == (4, 4)
    weights = ct.full(2, 0.5, dtype=ct.float32, device=device)
    assert ct.aggregate(index, weights=weights).dtype == np.float32
    assert not np.signbit(values_of(ct.aggregate(index, 1.0))).any()


def test_zero_weights_leave_a_bin_occupied(device):
    values = ct.tensor([1.0, 5.0, 7.0], device=device)
    found = ct.aggregate(
        [0, 1, 1], values, ("mean", "var"), weights=[0, 0, 2], size=3, fill_value=9
    )
    assert_same(found.mean, np.array([np.nan, 7, 9]))
    assert_same(found.var, np.array([np.nan, 0, 9]))


def test_out_is_overwritten_and_sets_the_size():
    out = np.full(4, 9, ">f4")
    assert ct.aggregate([1, 1], [0.5, 2], out=out) is out
    assert out.tolist() == [0, 2.5, 0, 0]
    assert ct.aggregate([0, 0, 1, 1], out, out=out).tolist() == [2.5, 0, 0, 0]
    with pytest.raises(IndexError):
        ct.aggregate([0, 4], 1.0, out=out)
    with pytest.raises(ValueError, match="out has shape"):
        ct.aggregate([0], 1.0, ("sum", "max"), out=(out, np.zeros(3)))
    assert out.tolist() == [2.5, 0, 0, 0]


def test_dtype_applies_to_the_value_ops():
    found = ct.aggregate([0, 0], [2**62, 2**62], ("sum", "count"), dtype="f8")
    assert (found.sum.tolist(), found.count.dtype) == ([2.0**63], np.int64)


def test_a_negative_python_integer_keeps_its_sign_beside_unsigned_operands():
    small = np.array([1, 2], np.uint8)
    assert ct.aggregate([0, 0], small, weights=-1).tolist() == [-3]
    assert ct.aggregate([0, 0], -1000, weights=small).tolist() == [-3000]
    assert ct.aggregate([0, 0], small.astype("f2"), weights=-1).dtype == np.float16


@pytest.mark.parametrize(
    ("op", "value"), [("max", 300), ("first", -3), ("count", 1), ("argmin", 1)]
)
@pytest.mark.parametrize(("dtype", "to_out"), [("u1", False), (None, True), ("i8", True)])
def test_only_sums_and_products_wrap_in_a_narrow_result(op, value, dtype, to_out):
    labels, out = np.ones(300, int), np.full(2, 9, np.uint8)
    with pytest.raises(OverflowError, match="does not fit in uint8"):
        ct.aggregate(labels, value, op, dtype=dtype, out=out if to_out else None)
    assert out.tolist() == [9, 9]
    assert ct.aggregate([1], 1, op, dtype="u1", fill_value=7).tolist() == [7, int(op != "argmin")]
    assert ct.aggregate(labels, 1, dtype="u1").tolist() == [0, 300 % 256]


def test_an_out_narrower_than_dtype_is_written_whole_or_not_at_all():
    outs = (np.zeros(1), np.zeros(1, np.float16))
    with pytest.warns(RuntimeWarning, match="overflow"):
        ct.aggregate([0], [1e9], ("sum", "max"), dtype="f8", out=outs)
    assert [out.tolist() for out in outs] == [[1e9], [np.inf]]
    with pytest.raises(OverflowError, match="fill_value 300"):
        ct.aggregate([1], 1, dtype="i8", out=np.zeros(2, np.int8), fill_value=300)


def test_named_results_pickle():
    found = pickle.loads(pickle.dumps(ct.aggregate([0, 0], [1, 3], ("min", "mean"))))
    assert (found.min.tolist(), found.mean.tolist()) == ([1], [2.0])


@pytest.mark.parametrize(
    ("arguments", "options", "error", "message"),
    [
        (([0, -1],), {}, IndexError, "-1 at position 1 .* cannot be negative"),
        (([-3],), {}, ValueError, "cannot be negative"),
        (([0, 5],), {"size": 5}, IndexError, "index 5 at position 1"),
        (([2**50],), {}, MemoryError, f"label {2**50}"),
        ((np.array([2**64 - 1], "u8"),), {}, MemoryError, f"label {2**64 - 1}"),
        (([0],), {"size": 2**70}, MemoryError, "size"),
        (([0],), {"size": -1}, ValueError, "negative"),
        (([0],), {"size": 2.0}, TypeError, "size must be an integer"),
        (([0],), {"size": (2, 2)}, ValueError, "each of the 1 indices"),
        (([0],), {"mode": "wrap"}, ValueError, "needs size"),
        (([0], 1, "middle"), {}, ValueError, "unknown op 'middle'"),
        (([0], 1, ("sum", "sum")), {}, ValueError, "only once"),
        (([0], 1, "max"), {"weights": [1]}, ValueError, "weights apply to"),
        (([0], 1, "var"), {"weights": [1j]}, TypeError, "must be real"),
        (([0], 1, "var"), {"ddof": "1"}, TypeError, "ddof"),
        (([0], 1), {"fill_value": np.nan}, ValueError, "does not fit"),
        (([0], 1), {"fill_value": 0.5}, ValueError, "does not fit"),
        (([0], 1.0), {"fill_value": 1j}, ValueError, "does not fit"),
        (([0], np.uint8(1), "max"), {"fill_value": -1}, OverflowError, "does not fit"),
        (([0], np.float16(1)), {"fill_value": 1e9}, OverflowError, "does not fit"),
        (([0], 0.5), {"dtype": "i8"}, TypeError, "as int64"),
        (([[0]], [1.0]), {}, ValueError, "needs 2 axes"),
        (([0, 1], [1.0, 2, 3]), {}, ValueError, "do not broadcast"),
        (([0], [1.0]), {"axis": 1}, np.exceptions.AxisError, "axis 1"),
    ],
)
def test_bad_input_is_named(arguments, options, error, message):
    with pytest.raises(error, match=message):
        ct.aggregate(*arguments, **options)


@pytest.mark.parametrize("count", [40, 60_000])
@pytest.mark.parametrize("row", [(), (3,)])
def test_states_take_updates_in_batches(rng, row, count):
    ops = ("sum", "count", "mean", "max", "first", "last")
    index, values = rng.integers(0, 6, count), rng.integers(-9, 9, (count, *row)).astype(float)
    parts = [slice(0), slice(count // 3), slice(count // 3, None)]
    batches = [parse(index[part], values[part], size=7) for part in parts]
    aggregation = aggregation_of(batches[0], ops, None, None, False, 0, 0, None)
    states = states_for(batches[0], aggregation.for_rows(1, values[0].size, False))
    for batch in batches:
        fold(batch, states)
        with pytest.raises(IndexError, match="index 7 at position"):
            fold(parse(np.append(index[1:], 7), values, size=7), states)
    with pytest.raises(ValueError, match="do not fit"):
        fold(parse(index, values, size=8), states)
    whole = ct.aggregate(index, values, ops, size=7)
    for found, expected in zip(states.finalize(), whole, strict=True):
        assert_same(found, expected.numpy())


def test_a_call_lets_go_of_its_operands():
    index, values, target = np.array([0, 1]), np.ones(2), np.zeros(2)
    values.flags.writeable = False
    watched = [weakref.ref(array) for array in (index, values, target)]
    ct.aggregate(index, values)
    ct.scatter_into(target, index, values)
    del index, values, target
    assert [reference() for reference in watched] == [None] * 3
    later = [ct.from_numpy(np.zeros(3, np.int8)) for _ in range(8)]
    for tensor in later:
        tensor[...] = 1
        assert tensor.storage().tolist() == [1, 1, 1]


@pytest.mark.parametrize("keep", [lambda tensor: tensor, lambda tensor: tensor[:]])
def test_an_operand_outlives_its_request(keep):
    index, values = np.array([0, 1]), np.array([5.0, 6.0])
    request = parse(index, values)
    kept = keep(request.values)
    del request
    ct.aggregate(index, -values)
    assert kept.tolist() == kept.storage().tolist() == [5, 6]
