import numpy as np
import pytest

import ctensor as ct
from tests.scatter.oracle import INTEGERS, disguise, random_problem, small_numbers
from tests.support import DTYPES, assert_same, values_of

STEPS = {
    "set": lambda held, value: value,
    "sum": np.add,
    "prod": np.multiply,
    "min": np.minimum,
    "max": np.maximum,
    "and": np.bitwise_and,
    "or": np.bitwise_or,
}
DEFINED = [
    (op, dtype)
    for op in STEPS
    for dtype in map(str, DTYPES)
    if op not in ("and", "or") or np.dtype(dtype).kind in "biu"
]


@pytest.mark.parametrize(("op", "dtype"), DEFINED)
def test_random_problems_match_a_loop(rng, device, op, dtype):
    for _ in range(12):
        planned = rng.random() < 0.4
        problem = random_problem(rng, dtype, negatives=not planned)
        expected = small_numbers(rng, problem.shape, dtype)
        target = disguise(rng, expected, device)
        with np.errstate(all="ignore"):
            for _, key, value, weight in problem.updates():
                expected[key] = STEPS[op](
                    expected[key], value if weight is None else value * weight
                )
        index, values, options = problem.arguments(rng, device, planned)
        exact_in_any_order = op != "prod" or expected.dtype.kind in "biu"
        if not exact_in_any_order and not np.isfinite(expected).all():
            continue
        summation = (
            rng.choice(["reproducible", "serial", "fastest"]) if exact_in_any_order else "serial"
        )
        assert ct.scatter_into(target, index, values, op, summation=summation, **options) is target
        if op == "prod" and expected.dtype.kind == "c":  # NumPy may fuse a complex product's steps
            assert_same(target, expected, rtol=1e-5)
        else:
            assert_same(target, expected)


@pytest.mark.parametrize("op", ["sum", "prod"])
@pytest.mark.parametrize("target_dtype", ["f2", "f4", "f8"])
@pytest.mark.parametrize("value_dtype", ["i1", "i8", "f2", "f4", "f8"])
def test_serial_has_the_bits_of_ufunc_at(rng, device, op, target_dtype, value_dtype):
    index = rng.integers(0, 300, 3000)
    values = rng.uniform(0.6, 1.7, 3000).astype(value_dtype)
    expected = rng.random(300).astype(target_dtype)
    target = ct.tensor(expected, device=device)
    STEPS[op].at(expected, index, values)
    ct.scatter_into(target, index, ct.tensor(values, device=device), op, summation="serial")
    assert_same(target, expected, bits=True)


@pytest.mark.parametrize("op", ["sum", "prod"])
@pytest.mark.parametrize("dtypes", ["f2 f2 f2", "f2 i1 f2", "f2 f2 f4", "f4 f2 f2", "f4 f8 f4"])
def test_serial_weighs_in_the_promoted_dtype(rng, device, op, dtypes):
    expected, values, weights = (rng.uniform(1, 1.2, 600).astype(name) for name in dtypes.split())
    index, promoted = rng.integers(0, 300, 600), np.result_type(expected, values, weights)
    target, data, factors = (ct.tensor(x, device=device) for x in (expected, values, weights))
    STEPS[op].at(expected, index, values.astype(promoted) * weights.astype(promoted))
    ct.scatter_into(target, index, data, op, weights=factors, summation="serial")
    assert_same(target, expected, bits=True)


def test_float16_rounds_as_numpy(device):
    halves = np.arange(0x7C01, dtype=np.uint16).view(np.float16).astype(np.float64)
    middles = np.append((halves[:-2] + halves[1:-1]) / 2, [65520.0, 1e9])
    values = np.concatenate(
        [halves, middles, np.nextafter(middles, 0), np.nextafter(middles, 1e99)]
    )
    values = np.concatenate([values, -values, [np.nan]])
    target = ct.zeros(values.size, dtype=ct.float16, device=device)
    with np.errstate(over="ignore"):
        ct.scatter_into(target, np.arange(values.size), ct.tensor(values, device=device), "set")
        assert_same(target, values.astype(np.float16), bits=True)


@pytest.mark.parametrize("target_dtype", INTEGERS)
@pytest.mark.parametrize("value_dtype", INTEGERS)
@pytest.mark.parametrize("limit", ["min", "max"])
def test_integers_wrap_in_sums_but_must_fit_when_picked(device, target_dtype, value_dtype, limit):
    fits = np.iinfo(target_dtype)
    value = getattr(np.iinfo(value_dtype), limit)
    values = ct.tensor(np.array([1, value], value_dtype), device=device)
    target = ct.zeros(2, dtype=target_dtype, device=device)
    if fits.min <= value <= fits.max:
        assert ct.scatter_into(target, [0, 1], values, "set").tolist() == [1, value]
        return
    for op in ("set", "min", "max"):
        with pytest.raises(OverflowError, match=str(value)):
            ct.scatter_into(target, [0, 1], values, op)
    assert target.tolist() == [0, 0]
    assert ct.scatter_into(target, [0, 2], values, "set", mode="drop").tolist() == [1, 0]
    wrapped = (value - fits.min) % 2**fits.bits + fits.min
    assert ct.scatter_into(target, [0, 1], values).tolist() == [2, wrapped]


def test_values_that_only_just_overflow(device):
    target = ct.zeros(2, dtype=ct.int64, device=device)
    with pytest.raises(OverflowError):
        ct.scatter_into(target, [0], [(2**63 + 1) // 3], "set", weights=[-3])
    assert (
        ct.scatter_into(target, [0, 1], [2**40, 1], "set", weights=[1, 2**40]).tolist()
        == [2**40] * 2
    )
    with pytest.raises(OverflowError):
        ct.scatter_into(target.astype(ct.uint8), [0, 1], [np.int64(-1), np.uint64(1)], "max")


def test_rounding_to_zero_is_no_error():
    target = np.zeros(2, np.float16)
    with np.errstate(all="raise"):
        ct.scatter_into(target, [0, 1], [1e-9, 1])
    assert target.tolist() == [0, 1]


def test_a_byte_swapped_target_of_32_dimensions():
    assert ct.scatter_into(np.zeros((1,) * 32, ">f8"), [0], 2).item() == 2


def test_take_has_one_axis():
    with pytest.raises(TypeError):
        ct.take(np.zeros((2, 3)), [0], axis=(1,))


def test_python_integers_of_any_size(device):
    target = ct.zeros(2, dtype=ct.int64, device=device)
    assert ct.scatter_into(target, [0, 1], [2**70 + 5, -1]).tolist() == [5, -1]
    assert ct.scatter_into(target, [0, 1], [2**63, -1]).tolist() == [5 - 2**63, -2]
    with pytest.raises(OverflowError):
        ct.scatter_into(target, [0], 2**70, "set")
    assert ct.scatter_into(ct.zeros(1, device=device), [0], 2**70).tolist() == [2.0**70]
    with pytest.raises(IndexError, match=str(2**70)):
        ct.scatter_into(target, [0, 2**70], 1)


@pytest.mark.parametrize("op", ["min", "max"])
@pytest.mark.parametrize("dtype", ["f2", "f4", "f8"])
@pytest.mark.parametrize("count", [3, 200_000])
def test_the_earlier_zero_stays(device, op, dtype, count):
    values = np.zeros(count, dtype)
    values[0] = -0.0
    target = ct.tensor(np.array([np.inf if op == "min" else -np.inf], dtype), device=device)
    ct.scatter_into(target, np.zeros(count, int), ct.tensor(values, device=device), op)
    assert_same(target, values[:1], bits=True)


def test_untouched_cells_keep_their_bits(device):
    target = ct.tensor([1.0, -0.0], device=device)
    ct.scatter_into(target, np.zeros(200_000, int), 1.0)
    assert_same(target, np.array([200_001.0, -0.0]), bits=True)


def test_where_hides_a_bad_index(device):
    target = ct.zeros(3, device=device)
    ct.scatter_into(target, [0, 99, 2], 1.0, where=[True, False, True])
    assert target.tolist() == [1, 0, 1]
    with pytest.raises(IndexError, match=r"index 7 at position 2 .* axis 0 with size 3"):
        ct.scatter_into(target, [0, 99, 7], 1.0, where=[True, False, True])


@pytest.mark.parametrize(
    ("arguments", "options", "error", "message"),
    [
        (([0], 1.0, "mean"), {}, ValueError, "unknown op 'mean'"),
        (([0], 1.0, None), {}, ValueError, "unknown op"),
        (([0], 1, "or"), {}, TypeError, "'or' is not defined .* float64"),
        (([0], 1j), {}, TypeError, "complex128 values"),
        (([0], "a"), {}, TypeError, "dtype"),
        (([0], None), {}, TypeError, "dtype"),
        (([0.0], 1.0), {}, TypeError, "integers, not float64"),
        (([True], 1.0), {}, TypeError, "where="),
        ((None, 1.0), {}, TypeError, "not None"),
        (((), 1.0), {}, IndexError, "1 to 32"),
        ((([0], [0], [0]), 1.0), {}, IndexError, "too many"),
        ((([0, 1], [0, 1, 2]), 1.0), {}, IndexError, "do not broadcast"),
        (
            (([0, 1], [[0], [3]]), 1.0),
            {},
            IndexError,
            r"3 at position \(1, 0\) .* axis 1 with size 3",
        ),
        (([0, 1], [1.0, 2.0]), {}, ValueError, r"\(2,\) do not broadcast .* \(2, 3\)"),
        (([0], 1.0), {"axis": 2}, np.exceptions.AxisError, "axis 2"),
        (([0], 1.0), {"mode": "skip"}, ValueError, "unknown mode 'skip'"),
        (([0], 1.0), {"mode": "strict"}, ValueError, "unknown mode 'strict'"),
        (([0], 1.0), {"mode": ("wrap", "wrap")}, ValueError, "2 entries for 1"),
        (([0], 1.0), {"summation": "kahan"}, ValueError, "unknown summation"),
        (([0], 1.0), {"weights": [1.0, 2.0]}, ValueError, "weights of shape"),
        (([0], 1.0), {"weights": [1j]}, TypeError, "complex128 weights"),
        (([0], 1.0), {"where": [1]}, TypeError, "booleans"),
        (([0], 1.0), {"source": [0]}, ValueError, "with source"),
        (([0, 1], [[1.0] * 3]), {"source": [0, 1]}, IndexError, "source 1 at position 1"),
    ],
)
def test_bad_input_is_named_and_changes_nothing(device, arguments, options, error, message):
    target = ct.zeros((4, 3), device=device)
    with pytest.raises(error, match=message):
        ct.scatter_into(target, *arguments, **options)
    assert not values_of(target).any()


def test_a_list_is_no_target():
    with pytest.raises(TypeError, match="Tensor or an ndarray"):
        ct.scatter_into([0.0], [0], 1.0)


@pytest.mark.parametrize("name", ["source", "weights", "where"])
def test_every_input_may_overlap_the_target(device, name):
    start = np.array([True, False, True, True]) if name == "where" else np.array([3, 2, 1, 0])
    target = ct.tensor(start, device=device)
    values = ct.tensor(start[::-1] == 0 if name == "where" else start + 1, device=device)
    expected = ct.scatter_into(
        target.clone(), [1, 2, 3, 0], values, "set", **{name: target.clone()}
    )
    ct.scatter_into(target, [1, 2, 3, 0], values, "set", **{name: target})
    assert target.tolist() == expected.tolist()


def test_windows_that_overlap_are_refused_but_interleaved_strides_are_not(device):
    base = ct.zeros(20, device=device)
    with pytest.raises(ValueError, match="share one place"):
        ct.scatter_into(base.as_strided((3, 3), (4, 2)), [0], 1.0)
    ct.scatter_into(base.as_strided((3, 2), (2, 3)), [0, 2], 1.0)
    assert np.flatnonzero(values_of(base)).tolist() == [0, 3, 4, 7]
