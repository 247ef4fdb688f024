import warnings

import numpy as np
import pytest

import ctensor as ct
from tests.support import DTYPES, assert_same

REAL = [dtype for dtype in DTYPES if dtype.kind != "c"]
OPS = ("median", "quantile", "nunique")
# Older NumPy rounds a scalar q to the values' dtype, so it is asked for one that float16 holds.
ROUNDS_Q = np.quantile(np.repeat(np.float16([0, 1000]), [38, 63]), 0.3701) != 10
Q = 0.375 if ROUNDS_Q else 0.37


def quantile(floats, q):
    """NumPy's, except that an infinite neighbour counts only with a weight, and then prevails."""
    found = np.quantile(floats, q)
    lower, upper = (np.quantile(floats, q, method=side) for side in ("lower", "higher"))
    beside_infinity = np.where(lower == upper, lower, lower + upper)
    return np.where(np.isnan(found), beside_infinity, found).astype(found.dtype)


def per_group(labels, values, size, q, *, where=True, skipna=False):
    """NumPy's median, quantile and count of distinct values, for each group of a vector."""
    kept = where & (labels >= 0) & ~(skipna & (values != values))
    order = np.flatnonzero(kept)[np.argsort(labels[kept], kind="stable")]
    groups = np.split(values[order], np.bincount(labels[kept], minlength=size).cumsum()[:-1])
    real = values.dtype if values.dtype.kind == "f" else np.dtype(float)
    groups = [
        (group, group.astype(real) if len(group) else np.full(1, np.nan, real)) for group in groups
    ]
    with warnings.catch_warnings(action="ignore"):
        return (
            np.array([np.median(floats) for _, floats in groups]),
            np.stack([quantile(floats, q) for _, floats in groups], -1),
            np.array([len(np.unique(group)) for group, _ in groups]),
        )


def awkward(rng, count, dtype=float):
    values = np.where(rng.random(count) < 0.5, rng.normal(0, 30, count), rng.integers(-3, 3, count))
    if np.dtype(dtype).kind != "f":
        return values.astype(int).astype(dtype)
    special = rng.choice([np.nan, np.inf, -np.inf, -0.0], count)
    return np.where(rng.random(count) < 0.03, special, values).astype(dtype)


@pytest.mark.parametrize("dtype", REAL, ids=str)
@pytest.mark.parametrize(("q", "skipna"), [(Q, True), ([0.9, 0, 0.5, 1, 0.9, 0.123], False)])
@pytest.mark.parametrize("planned", [False, True])
def test_every_dtype_has_numpys_bits(rng, dtype, q, skipna, planned):
    labels, values = np.minimum(rng.geometric(0.12, 600), 39), awkward(rng, 600, dtype)
    values = values >> 12 if dtype == np.uint64 else values  # so that the oracle's floats are exact
    if planned:
        labels = np.sort(labels)
    found = ct.aggregate(
        ct.Plan(labels, 41) if planned else labels, values, OPS, size=41, q=q, skipna=skipna
    )
    assert_same(found, per_group(labels, values, 41, q, skipna=skipna))


SHAPES = {
    "random": lambda r, n: r.normal(size=n),
    "awkward": awkward,
    "ascending": lambda r, n: np.arange(n) / 3,
    "organ pipe": lambda r, n: np.abs(np.arange(n) - n // 2),
    "periodic": lambda r, n: np.arange(n) % 64,
    "two values": lambda r, n: r.integers(0, 2, n),
    "the largest integer": lambda r, n: np.full(n, 2**63 - 1),
}


@pytest.mark.parametrize("name", SHAPES)
@pytest.mark.parametrize(("masked", "count"), [(False, 3), (True, 1), (True, 4)])
def test_a_huge_group_among_small_ones(rng, threads, name, masked, count):
    threads(count)
    labels = np.where(rng.random(220_000) < 0.8, 2, rng.integers(-1, 6, 220_000))
    values, q = SHAPES[name](rng, len(labels)), np.linspace(0, 1, 12)
    where = rng.random(len(labels)) < 0.9 if masked else None
    found = ct.aggregate(labels, values, OPS, size=7, q=q, mode="drop", skipna=True, where=where)
    assert_same(found, per_group(labels, values, 7, q, where=where is None or where, skipna=True))


@pytest.mark.parametrize("axis", [0, 1, -1])
@pytest.mark.parametrize("masked", ["no", "updates", "elements", "values"])
def test_any_axis_and_mask(rng, axis, masked):
    cube = awkward(rng, 6 * 7 * 8, np.float32).reshape(8, 6, 7).transpose(1, 2, 0)[::-1]
    labels = rng.integers(0, 3, cube.shape[axis])
    where = {"no": None, "updates": labels != labels[0]}.get(masked, rng.random(cube.shape) < 0.7)
    given = (np.ma.array(cube, mask=~where), None) if masked == "values" else (cube, where)
    found = ct.aggregate(labels, given[0], OPS, size=4, axis=axis, q=[0.2, 0.6], where=given[1])
    lines = np.moveaxis(cube, axis, -1)
    wanted = np.moveaxis(where, axis, -1) if np.ndim(where) == 3 else where is None or where
    wanted = np.broadcast_to(wanted, lines.shape)
    for at in np.ndindex(lines.shape[:2]):
        expected = per_group(labels, lines[at], 4, [0.2, 0.6], where=wanted[at])
        assert_same(
            [part.movedim(axis % 3 - 3, -1)[(..., *at, slice(None))] for part in found], expected
        )


@pytest.mark.parametrize(
    ("shape", "bins"),
    [((2, 140_000, 2), 1), ((2, 4500, 70), 2), ((3, 900, 70), 400), ((1, 40, 600), 3)],
)
def test_large_cubes_are_shared_out(rng, threads, shape, bins):
    threads(3)
    cube, labels = rng.random(shape), np.arange(shape[1]) * 7 % bins
    expected = np.stack([np.median(cube[:, labels == b], 1) for b in range(bins)], 1)
    assert_same(ct.aggregate(labels, cube, "median", axis=1), expected)


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.float16, np.int64, bool])
@pytest.mark.parametrize(("step", "masked", "skipna"), [(1, False, True), (-2, True, False)])
def test_short_groups_of_wide_rows(rng, dtype, step, masked, skipna):
    sizes = [0, 1, 2, 3, 7, 33, 100, 300]
    labels = rng.permutation(np.repeat(np.arange(len(sizes)), sizes))
    rows = awkward(rng, len(labels) * 102, dtype).reshape(-1, 102)[:, ::step][:, :51]
    where = rng.random(rows.shape) < (0.7 if masked else 1)
    options = {"q": [0.1, 0.95], "skipna": skipna, "where": where if masked else None}
    found = ct.aggregate(labels, rows, ("median", "quantile"), **options)
    for at in (0, 17, 31, 32, 50):
        expected = per_group(labels, rows[:, at], 8, [0.1, 0.95], where=where[:, at], skipna=skipna)
        assert_same([part[..., at] for part in found], expected[:2])


def test_every_kind_of_index(rng):
    x, y, values = rng.random((3, 400))
    rows, columns = (x * 3).astype(np.int8), (y * 4).astype(np.uint64)
    expected = per_group(rows * 4 + columns.astype(int), values, 12, 0.5)[0].reshape(3, 4)
    bins = ct.Bins(np.stack([x, y], 1), (3, 4), [(0, 1), (0, 1)])
    for index in ((rows, columns), ct.Plan((rows, columns), (3, 4)), bins, ct.Plan(bins)):
        assert_same(ct.aggregate(index, values, "median"), expected)
    wrapped = ct.aggregate((rows - 3, columns + 4), values, "median", size=(3, 4), mode="wrap")
    assert_same(wrapped, expected)
    batch = ct.aggregate((np.arange(2)[:, None], [[0, 0, 1], [1, 1, 1]]), [[1, 2, 3]], "median")
    assert_same(batch, np.array([[1.5, 3], [np.nan, 2]]))


def test_a_source_picks_the_rows(rng):
    labels, source, x = rng.integers(0, 5, 90), rng.integers(-9, 9, 90), rng.random((9, 3))
    expected = ct.aggregate(labels, x[source], "median")
    assert_same(ct.aggregate(labels, x, "median", source=source), expected)
    assert_same(ct.aggregate(ct.Plan(labels, 5, source=source), x, "median"), expected)
    padded = ct.aggregate([0, 7], x, "median", size=1, source=[2, 99], where=[True, False])
    assert_same(padded, x[2:3])


def test_they_mix_with_other_ops_and_options():
    labels, values = [0, 0, 0, 1, 3], np.array([1, 5, np.nan, 7, np.nan], np.float32)
    out = np.zeros((2, 4)), None, np.zeros(4, np.int8), None, None
    found = ct.aggregate(
        labels, values, ("quantile", "sum", "nunique", "median", "count"), q=[0, 0.25], out=out,
        skipna=True, min_count=2, fill_value=(-1, None, -2, None, None), weights=[2, 1, 1, 1, 1],
    )  # fmt: skip
    assert found.quantile is out[0]
    assert found.quantile.tolist() == [[1, -1, -1, -1], [2, -1, -1, -1]]
    assert found.nunique.tolist() == [2, -2, -2, -2]
    assert found.count.tolist() == [2, 1, 0, 0]
    assert_same(found.sum, np.array([7, np.nan, np.nan, np.nan]))
    assert_same(found.median, np.array([3, np.nan, np.nan, np.nan], np.float32))


@pytest.mark.parametrize(
    ("values", "op", "options", "expected"),
    [
        (np.array([-128, 127], np.int8), "quantile", {"q": 0.25}, -64.25),
        (np.array([2**63 - 1, 2**63 - 2, 0]), "nunique", {"where": [True, True, False]}, 2),
        (np.array([2**64 - 1, 1], np.uint64), "nunique", {"where": [False, True]}, 1),
        (np.array([2**64 - 1, 1], np.uint64), "nunique", {"skipna": True}, 2),
        ([0.0, -0.0, np.nan, -np.nan], "nunique", {}, 2),
        ([1j, 1j, 1, complex(np.nan, 1), complex(1, np.nan)], "nunique", {}, 3),
        ([1, np.inf], "quantile", {"q": 1}, np.inf),
        ([1, np.inf, np.inf], "median", {}, np.inf),
        ([5e-324, 1e-323, 2e-323], "median", {}, 1e-323),
    ],
)
def test_corners(values, op, options, expected):
    assert ct.aggregate([0] * len(values), values, op, **options).tolist() == [expected]


@pytest.mark.parametrize(("count", "width", "size"), [(0, 2, 3), (3, 0, 3), (0, 2, 0)])
def test_nothing_to_group(count, width, size):
    found = ct.aggregate(np.zeros(count, int), np.zeros((count, width)), OPS, size=size, q=[])
    shape = size, width
    assert_same(found, (np.full(shape, np.nan), np.zeros((0, *shape)), np.zeros(shape, np.int64)))


@pytest.mark.peers
def test_against_pandas(rng):
    pd = pytest.importorskip("pandas")
    labels, values = rng.integers(0, 300, 5000), awkward(rng, 5000)
    values[np.isinf(values)] = np.nan
    groups = pd.Series(values).groupby(labels)
    expected = groups.median(), groups.quantile(0.8), groups.nunique()
    found = ct.aggregate(labels, values, OPS, q=0.8, skipna=True)
    assert_same(found, [column.to_numpy() for column in expected], rtol=1e-12)


@pytest.mark.parametrize(
    ("op", "options", "error", "message"),
    [
        ("quantile", {}, TypeError, "needs q"),
        ("quantile", {"q": 90}, ValueError, "divide a percentile by 100"),
        ("quantile", {"q": [0.5, np.nan]}, ValueError, "from 0 to 1"),
        ("quantile", {"q": "a"}, TypeError, "real numbers"),
        ("sum", {"q": 0.5}, ValueError, "q applies to quantile"),
        ("median", {"weights": [1, 2]}, ValueError, "weights apply"),
        ("median", {"values": [1j, 2]}, TypeError, "real values"),
        ("median", {"index": [0, 2]}, IndexError, "index 2 at position 1"),
        ("median", {"index": [0, -1], "where": [False, True]}, ValueError, "negative"),
        ("median", {"where": [1, 0]}, TypeError, "booleans"),
        ("median", {"where": [True] * 3}, ValueError, "where of shape"),
        ("median", {"source": [0, 2]}, IndexError, "source 2"),
        ("median", {"dtype": int}, TypeError, "cannot give"),
        ("median", {"mode": "nearest"}, ValueError, "unknown mode"),
        ("median", {"summation": "kahan"}, ValueError, "unknown summation"),
        ("median", {"size": 3}, ValueError, "out has shape"),
        ("median", {"index": ct.Plan([0, 1], 2), "mode": "drop"}, ValueError, "conflicts"),
        ("nunique", {"fill_value": 0.5, "dtype": int}, ValueError, "does not fit"),
    ],
)
def test_bad_input_is_named_and_writes_nothing(op, options, error, message):
    out = np.full(2, 9.0)
    with pytest.raises(error, match=message):
        ct.aggregate(**{"index": [0, 1], "values": [1.0, 2.0], "op": op, "out": out} | options)
    assert out.tolist() == [9, 9]


@pytest.mark.gpu
@pytest.mark.parametrize(
    "run",
    [
        lambda t: ct.aggregate(t, t, "median"),
        lambda t: ct.aggregate([0, 1], t, ("sum", "nunique")),
        lambda t: ct.aggregate(ct.Plan(t, 2), 1, "quantile", q=0.5),
        lambda t: ct.accumulate(t),
        lambda t: ct.factorize(t),
    ],
)
def test_a_gpu_refuses(run):
    with pytest.raises(NotImplementedError, match="does not run on a GPU"):
        run(ct.tensor([0, 1], device="cuda:0"))


@pytest.mark.peers
@pytest.mark.parametrize("op", ["median", ("sum", "nunique")])
def test_dask_refuses(op):
    da = pytest.importorskip("dask.array")
    with pytest.raises(NotImplementedError, match="does not run under Dask"):
        ct.dask.aggregate(da.zeros(4, dtype=int), da.ones(4), op, size=1)
