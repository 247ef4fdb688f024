"""NumPy's names, against NumPy."""

import numpy as np
import pytest

import ctensor as ct
from ctensor._indexed.grid import histograms
from tests.bins.samples import EDGES, awkward_points
from tests.support import assert_same

REAL_DTYPES = "f8 f4 f2 i1 i4 i8 u1 u8 >f8".split()  # noqa: SIM905


@pytest.fixture
def no_numpy(monkeypatch):
    """Leaving the work to NumPy would pass any comparison with it."""
    monkeypatch.delattr(histograms, "in_numpy")
    monkeypatch.setattr(histograms, "FEWEST_POINTS", 0)


@pytest.fixture(params=[0, 100], ids=["kernels", "numpy"])
def either_way(request, monkeypatch):
    monkeypatch.setattr(histograms, "FEWEST_POINTS", request.param)


def decimals(rng, shape, dtype="f8"):
    """Values of which many lie on edges."""
    values = (
        rng.uniform(0, 100, shape) if np.dtype(dtype).kind in "iu" else rng.uniform(0, 3, shape)
    )
    return values.round(2).astype(dtype)


@pytest.mark.parametrize("dtype", REAL_DTYPES)
@pytest.mark.parametrize(
    ("bins", "range"),
    [
        (10, None),
        (30, (0, 3)),
        (18, (0.1, 1.9)),
        (7, (np.float64(0.3), np.float64(70))),
        (1, (2, 2)),
        ([0, 0.1, 0.7, 2, 50], None),
        (np.arange(0, 90, 3), (5, 6)),
    ],
)
def test_histogram(dtype, bins, range, rng, device, no_numpy):
    x = decimals(rng, 5000, dtype)
    on = x if device == "cpu" else ct.tensor(x, device=device)
    assert_same(ct.histogram(on, bins, range), np.histogram(x, bins, range), device=device)


@pytest.mark.parametrize("bins", ["auto", "fd", "sqrt"])
def test_estimators(bins, rng, no_numpy):
    x = decimals(rng, 3000)
    assert_same(ct.histogram(x, bins), np.histogram(x, bins))
    assert_same(ct.histogram(x, bins, (1, 2)), np.histogram(x, bins, (1, 2)))


@pytest.mark.parametrize("dtype", ["f8", "f4", "i2", "i8", "u4", "c16"])
@pytest.mark.parametrize("bins", [9, [0, 0.5, 0.7, 2]])
@pytest.mark.parametrize("density", [False, True])
def test_weights_and_density(dtype, bins, density, rng, device, no_numpy):
    x, w = decimals(rng, 900), rng.integers(0, 9, 900).astype(dtype)
    on = [ct.tensor(array, device=device) for array in (x, w)]
    wide = w.astype({"i": "i8", "u": "u8"}.get(w.dtype.kind, w.dtype))
    expected = np.histogram(x, bins, None, density, wide)
    assert_same(ct.histogram(on[0], bins, None, density, on[1]), expected, rtol=1e-14)


@pytest.mark.parametrize(
    "view",
    [lambda a: a, lambda a: a.T, lambda a: a[::2, 1:, ::-3], lambda a: a[0, 0, 0], lambda a: a[:0]],
)
def test_histogram_of_any_shape(view, rng, no_numpy):
    x, w = view(decimals(rng, (9, 30, 200))), view(rng.integers(0, 9, (9, 30, 200)))
    assert_same(ct.histogram(x), np.histogram(x))
    assert_same(ct.histogram(x, weights=w), np.histogram(x, weights=w))


def test_timestamps_within_a_range_of_integers(rng, no_numpy):
    start = 1_700_000_000_000_000_001
    x = start + rng.integers(-500, 9500, 9000)
    for bins, range in ((7, (start, start + 9000)), (7, None), (start + np.arange(99), None)):
        assert_same(ct.histogram(x, bins, range), np.histogram(x, bins, range))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("at", [0, 31, 70_000, -1])
def test_the_range_is_found_wherever_its_ends_lie(dtype, at, rng, no_numpy):
    points = rng.random((70_019, 2)).astype(dtype)
    points[at] = -3, 5
    assert_same(ct.histogramdd(points, 2), np.histogramdd(points, 2))
    for bad in (np.nan, np.inf):
        points[at, 1] = bad
        with pytest.raises(ValueError, match="autodetected range"):
            ct.histogram(points[:, 1].copy())


@pytest.mark.parametrize("dtype", ["f8", "f4", "i4"])
@pytest.mark.parametrize(
    ("bins", "range"),
    [(4, None), ((3, 30, 2), [(0, 3), (0, 3), None]), ([[0, 1, 50], 6, [0.1, 0.2, 90]], None)],
)
@pytest.mark.parametrize("density", [False, True])
def test_histogramdd(dtype, bins, range, density, rng, device, no_numpy):
    points, w = decimals(rng, (5000, 3), dtype), rng.integers(0, 9, 5000)
    on, weights = ct.tensor(points, device=device), ct.tensor(w, device=device)
    expected = np.histogramdd(points, bins, range, density)
    assert_same(ct.histogramdd(on, bins, range, density), expected, device=device)
    expected = np.histogramdd(points, bins, range, density, w)
    assert_same(ct.histogramdd(list(on.T), bins, range, density, weights), expected)


@pytest.mark.parametrize("bins", [5, (3, 4), [0, 1, 2], ([0, 1, 3], 7), np.array([2, 3])])
@pytest.mark.parametrize("dtypes", [("f8", "f8"), ("f4", "f8"), ("i8", "f4"), ("u1", "f4")])
def test_histogram2d(bins, dtypes, rng, no_numpy):
    x, y = (decimals(rng, 700, dtype) for dtype in dtypes)
    assert_same(ct.histogram2d(x, y, bins), np.histogram2d(x, y, bins))


@pytest.mark.parametrize("right", [False, True])
@pytest.mark.parametrize("step", [1, -1])
@pytest.mark.parametrize("name", EDGES)
def test_digitize(name, step, right, rng, device, no_numpy):
    edges = EDGES[name][::step]
    for dtype in (np.float64, np.float32):
        x = np.tile(awkward_points(EDGES[name], rng, dtype), (2, 1)).T
        found = ct.digitize(ct.tensor(x, device=device), edges, right)
        assert_same(found, np.digitize(x, edges, right), device=device)


@pytest.mark.parametrize("right", [False, True])
@pytest.mark.parametrize("dtype", [np.int64, np.uint64])
def test_digitize_integers_beyond_a_double(dtype, right, no_numpy):
    extent = np.iinfo(dtype)
    edges = np.array([extent.min, 2**60, 2**60 + 1, extent.max], dtype)
    x = np.tile(np.concatenate([edges - 1, edges, edges + 1]), 200)
    assert_same(ct.digitize(x, edges, right), np.digitize(x, edges, right))


@pytest.mark.parametrize(
    "call",
    [
        lambda x: np.histogram(x, 5, (x.min(), x.max())),
        lambda x: np.histogram(a=x, bins=3),
        lambda x: np.histogram2d(x, x[::-1], bins=4),
        lambda x: np.histogramdd((x, x), density=True),
        lambda x: np.digitize(x, [1, 2], right=True),
    ],
)
def test_numpys_own_functions_run_on_these_kernels(call, rng, device, no_numpy, monkeypatch):
    x, used = decimals(rng, 3000), []
    monkeypatch.setattr(histograms, "has_units", lambda *operands: used.append(operands))
    assert_same(call(ct.tensor(x, device=device)), call(x), device=device)
    assert used


X = np.array([0.5, 1.5, 1.5, 4])


@pytest.mark.parametrize(
    "call",
    [
        lambda xp: xp.histogram([]),
        lambda xp: xp.histogram([1, 2, 1], [1]),
        lambda xp: xp.histogram(X, [0, 1, np.nan]),
        lambda xp: xp.histogram(X.astype(object), [0, 1, 5]),
        lambda xp: xp.histogram(X.astype("i8").astype("M8[D]"), np.array([0, 1, 5], "M8[D]"))[0],
        lambda xp: xp.histogram(X, range(4)),
        lambda xp: xp.histogramdd([[1, 2, 3], [4, 4, 5]], 2),
        lambda xp: xp.histogramdd([1, 2, 3], 2),
        lambda xp: xp.histogramdd(np.zeros((0, 2)), 2),
        lambda xp: xp.histogramdd(np.eye(2, dtype=bool), 2, weights=[True, False]),
        lambda xp: xp.digitize(1.5, [1, 2]),
        lambda xp: xp.digitize(X, []),
        lambda xp: xp.digitize(X, [1]),
    ],
)
def test_unusual_arguments(call, either_way):
    assert_same(call(ct), call(np))


def test_booleans_warn_as_in_numpy(either_way):
    with pytest.warns(RuntimeWarning, match="Converting input from bool"):
        assert_same(ct.histogram([True, False, True], 2), np.histogram([True, False, True], 2))


@pytest.mark.parametrize(
    "call",
    [
        lambda xp: xp.histogram(X, 0),
        lambda xp: xp.histogram(X, 2.5),
        lambda xp: xp.histogram(X, "best"),
        lambda xp: xp.histogram(X, "auto", weights=X),
        lambda xp: xp.histogram(X, [2, 1]),
        lambda xp: xp.histogram(X, [[1, 2]]),
        lambda xp: xp.histogram(X, 2, (1, 0)),
        lambda xp: xp.histogram(X, 2, (0, np.inf)),
        pytest.param(
            lambda xp: xp.histogram(X, 99, (1, 1 + 1e-15)),
            marks=pytest.mark.skipif(
                np.lib.NumpyVersion(np.__version__) < "2.2.0", reason="NumPy allowed empty bins"
            ),
        ),
        lambda xp: xp.histogram([1, np.nan]),
        lambda xp: xp.histogram(X, weights=X[:1]),
        lambda xp: xp.histogramdd((X, X), (2, 0)),
        lambda xp: xp.histogramdd((X, X), (2, 2.5)),
        lambda xp: xp.histogramdd((X, X), (2, [1, 0])),
        lambda xp: xp.histogramdd((X, X), (2, 2, 2)),
        lambda xp: xp.histogramdd((X, X), 2, [(0, 1)]),
        lambda xp: xp.histogramdd((X, X), weights=X[:1]),
        lambda xp: xp.histogramdd((X, X), weights=X * 1j),
        lambda xp: xp.histogram2d(X, X[:2]),
        lambda xp: xp.histogram2d(X, X, [3]),
        lambda xp: xp.digitize(X, [1, 3, 2]),
        lambda xp: xp.digitize(X, [[1, 2]]),
        lambda xp: xp.digitize(X * 1j, [1, 2]),
    ],
)
def test_errors_are_numpys(call, either_way):
    with pytest.raises((TypeError, ValueError)) as expected:
        call(np)
    with pytest.raises(expected.type) as found:
        call(ct)
    assert str(found.value) == str(expected.value)


def test_masked_points_and_weights_are_skipped(either_way):
    x = np.ma.array([0, 1e20, 4, 1, 3], mask=[0, 1, 0, 0, 0])
    w = np.ma.array([1, 2, 4, 8, 1e20], mask=[0, 0, 0, 0, 1])
    assert_same(ct.histogram(x, 2), np.histogram([0.0, 4, 1, 3], 2))
    assert_same(ct.histogram(x, 2, weights=w), np.histogram([0.0, 4, 1], 2, weights=[1.0, 4, 8]))
    assert_same(ct.histogram2d(x, w, 2), np.histogram2d([0.0, 4, 1], [1.0, 4, 8], 2))
    with pytest.raises(TypeError, match="masked"):
        ct.digitize(x, [1, 2])


@pytest.mark.peers
def test_units_are_converted_or_refused():
    u = pytest.importorskip("astropy.units")
    assert ct.histogram(X * u.km, [0, 1000, 5000] * u.m)[0].tolist() == [1, 3]
    with pytest.raises(TypeError, match="units differ"):
        ct.Bins(X * u.km, [0, 1000, 5000] * u.m)
    index = ct.Bins((X * u.km, X * u.s), [[0, 1, 5] * u.km, 1])
    assert ct.aggregate(index).tolist() == [[1], [3]]


@pytest.mark.peers
@pytest.mark.parametrize("mask", [[0, 1, 0, 0], [0, 0, 0, 0]])
@pytest.mark.parametrize("kind", ["column", "quantity"])
def test_masked_quantities_are_skipped(kind, mask):
    table = pytest.importorskip("astropy.table")
    from astropy.units import km
    from astropy.utils.masked import Masked

    def measured(data, mask=mask):
        if kind == "column":
            return table.MaskedColumn(data, mask=mask, unit=km)
        return Masked(data * km, mask)

    x, y, kept = np.array([0.0, 9, 4, 1]), np.array([1.0, 2, 3, 4]), np.logical_not(mask)
    rows = measured(np.c_[x, y], np.c_[mask, [0] * 4])
    joint = np.histogram2d(x[kept], y[kept], 2)
    for found, expected in (
        (ct.histogram(measured(x), 2), np.histogram(x[kept], 2)),
        (ct.histogram(x, 2, weights=measured(y)), np.histogram(x[kept], 2, weights=y[kept])),
        (ct.histogram2d(measured(x), y * km, 2), joint),
        (ct.histogramdd([measured(x), y * km], 2), joint),
        (ct.histogramdd(rows, 2), joint),
    ):
        assert_same(ct.asarray(found[0]), expected[0])
