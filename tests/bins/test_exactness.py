"""Where NumPy's own arithmetic would lose a weight, or put a point in the wrong bin."""

import bisect
import itertools
import pickle

import numpy as np
import pytest

import ctensor as ct
from tests.bins.samples import bins_by_search, bins_of
from tests.support import assert_same

START = 1_700_000_000_123_456_789
few_and_many = pytest.mark.parametrize("copies", [1, 2100])


def exact_bins(x, edges):
    """Python compares an integer with a float exactly."""
    edges = edges.tolist()
    return np.array(
        [
            bisect.bisect(edges[:-1], point) - 1 if edges[0] <= point <= edges[-1] else -1
            for point in x.tolist()
        ]
    )


@few_and_many
@pytest.mark.parametrize(
    ("dtype", "edges_dtype"), [("i8", "i8"), ("u8", "i8"), ("i8", "u8"), ("u8", ">u8")]
)
def test_integer_edges_are_exact_beside_any_axis(device, dtype, edges_dtype, copies):
    t = np.tile(START + np.arange(-1, 8), copies).astype(dtype)
    edges = (START + np.arange(0, 7, 2)).astype(edges_dtype)
    counts = np.array([2, 2, 3]) * copies
    times, x = ct.tensor(t, device=device), ct.ones(len(t), device=device)
    assert_same(ct.aggregate(ct.Bins((times, x), (edges, 1))), counts[:, None])
    assert_same(ct.histogram2d(x, times, (1, edges))[0], counts[None] * 1.0)
    assert_same(ct.histogram(times, edges)[0], counts)
    for right, step in itertools.product((False, True), (1, -1)):
        expected = np.digitize(t - START + 1, (edges - START + 1)[::step], right)
        assert_same(ct.digitize(times, edges[::step], right), expected)


@pytest.mark.parametrize("dtype", ["i8", "u8"])
@pytest.mark.parametrize(
    "edges",
    [
        1.7e18 + 1e9 * np.arange(4),
        np.array([-np.inf, -7, 0.5, 1.7e18, np.inf]),
        np.array([-(2**62), -5, 1_700_000_000 * 10**9 + 1]),
        np.array([-1e18, 3.25, 3.5]),
        np.array([-3e19, -2e19]),
        np.array([1.7e18]),
    ],
    ids=str,
)
def test_bins_never_round_an_integer(dtype, edges):
    near = [int(edge) + step for edge in edges if abs(edge) < 2**63 for step in (-1, 0, 1)]
    x = np.array(
        [0, 0, 2**63 - 1, *(point for point in near if point >= 0 or dtype == "i8")], dtype
    )
    expected = exact_bins(x, edges)
    assert_same(bins_of(ct.Bins(x, [edges])), expected)
    expected[0] = -1
    assert_same(bins_of(ct.Bins(np.ma.array(x, mask=np.arange(len(x)) == 0), [edges])), expected)


@pytest.mark.parametrize("has_range", [False, True])
@pytest.mark.parametrize("shift", [0, 100, 200])
def test_a_count_of_bins_keeps_both_ends_of_the_times(rng, has_range, shift):
    t = START + shift + np.r_[0, 9000, rng.integers(300, 8700, 500)]
    span = (int(t[0]), int(t[1])) if has_range else None
    for index in (ct.Bins(t, 7, span), ct.Bins((t, t * 0.0), (7, 1), (span, None))):
        expected = np.minimum((t - t[0]) * 7 // 9000, 6)
        assert_same(bins_of(index), expected)


@pytest.mark.peers
@pytest.mark.parametrize("maker", ["pandas.DataFrame", "polars.DataFrame", "pyarrow.table"])
def test_a_frame_of_times_and_floats_stays_exact(maker):
    library, name = maker.split(".")
    frame = getattr(pytest.importorskip(library), name)({"t": START + np.arange(6), "x": [0.0] * 6})
    bins = START + np.arange(0, 7, 2), [0, 1]
    grid = ct.deposit(np.zeros((3, 1)), frame, order=0, origin=(START + 1, 0), spacing=(2, 1))
    for counts in (ct.aggregate(ct.Bins(frame, bins)), ct.histogramdd(frame, bins)[0], grid):
        assert counts.tolist() == [[2]] * 3


def test_dask_bins_keep_times_exact():
    da = pytest.importorskip("dask.array")
    sample = da.from_array(START + np.arange(6), 4), da.ones(6, chunks=4)
    lazy = ct.dask.aggregate(ct.dask.Bins(sample, (START + np.arange(0, 7, 2), [0, 2])))
    assert lazy.compute(scheduler="sync").tolist() == [[2]] * 3


@pytest.mark.parametrize("count", [1500, 5000])
def test_float16_points_go_by_the_edges(rng, count):
    x = rng.random(count).astype(np.float16)
    counts, edges = ct.histogram(x, 900, (0.01, 0.99))
    assert_same(counts, np.bincount(bins_by_search(x, edges.numpy()) + 1, minlength=901)[1:])


@few_and_many
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("span", [(0.1, 0.7), (0.7, 1.1)])
def test_a_range_of_mixed_types_keeps_what_lies_within_it(dtype, span, copies):
    ends = np.array([*span, *np.float32(span)], dtype)
    x = np.tile(np.r_[ends, np.nextafter(ends, -9), np.nextafter(ends, 9)], copies)
    for first, last in itertools.permutations((float, np.float32, np.float64), 2):
        low, high = first(span[0]), last(span[1])
        kept = x[(x >= low) & (x <= high)]
        expected = [np.sum(kept < np.mean(span)), np.sum(kept > np.mean(span))]
        assert ct.histogram(x, 2, (low, high))[0].tolist() == expected


@pytest.mark.parametrize(
    "span", [(2**63 + 1, 2**63 + 90_001), (-1, 2**63 + 70_001), (2.0**63, 2**63 + 90_001)]
)
def test_uint64_within_a_range_is_numpys(rng, span):
    x = np.uint64(2**63 - 5000) + rng.integers(0, 100_000, 5000).astype("u8")
    kept = x[(x >= span[0]) & (x <= span[1])]
    counts, edges = ct.histogram(x, 5, span)
    inner = edges.numpy()[1:-1]
    assert_same(counts, np.bincount(np.searchsorted(inner, kept * 1.0, "right"), minlength=5))


@pytest.mark.parametrize("bins", [2, [0, 1, 2]])
@pytest.mark.parametrize(
    ("weight", "total"),
    [
        (np.uint8(200), np.uint64(200_000)),
        (np.int8(-100), np.int64(-100_000)),
        (np.int32(2**30), np.int64(1000 * 2**30)),
        (np.int64(2**53 + 1), np.int64(1000 * (2**53 + 1))),
        (np.True_, np.int64(1000)),
    ],
)
def test_integer_weights_are_summed_in_64_bits(device, bins, weight, total):
    x, weights = ct.zeros(1000, device=device), ct.tensor(np.full(1000, weight), device=device)
    expected = np.array([total, 0], total.dtype)
    assert_same(ct.histogram(x, bins, (0, 2), weights=weights)[0], expected, device=device)
    assert_same(ct.histogram(x, bins, (0, 2), True, weights)[0], np.array([1.0, 0]))
    assert_same(ct.histogramdd(x, [bins], [(0, 2)], weights=weights)[0], expected * 1.0, rtol=1e-13)
    assert_same(ct.bincount(x.astype(int), weights, 2), expected * 1.0, rtol=1e-13)


@pytest.mark.parametrize("dtype", ["M8[s]", "m8[D]", object, np.longdouble])
@pytest.mark.parametrize(
    ("weights", "sums"),
    [
        (np.array([1e20, 3, 4, 9]), np.array([1e20, 7])),
        (np.array([np.nan, 3, 4, 9], "f4"), np.array([np.nan, 7], "f4")),
        (np.array([1, 200, 200, 9], "u1"), np.array([1, 400], "u8")),
        (np.array([1e30, 3, 4, 9], np.longdouble), np.array([1e30, 7], np.longdouble)),
    ],
)
def test_each_bin_has_a_sum_of_its_own(dtype, weights, sums):
    x, edges = np.array([0, 2, 4, 5]).astype(dtype), np.array([0, 2, 4]).astype(dtype)
    counts, found = ct.histogram(x, edges, weights=weights)
    assert_same(np.asarray(counts), sums, as_is=True)
    assert np.array_equal(found, edges)


@pytest.mark.parametrize("weights", [None, np.ones(5)])
def test_nan_among_objects_is_in_no_bin(weights):
    x = np.array([0.5, np.nan, 1.5, np.nan, 0.5], object)
    for bins in ([0, 1, 2], 2):
        assert ct.histogram(x, bins, weights=weights)[0].tolist() == [2, 1]
    assert ct.histogram(x.astype(float), np.array([0, 1, 2], object))[0].tolist() == [2, 1]
    assert ct.histogram2d(x, x, [0, 1, 2], weights=weights)[0].tolist() == [[2, 0], [0, 1]]
    for right, step in itertools.product((False, True), (1, -1)):
        edges = [0, 1, 2][::step]
        assert_same(ct.digitize(x, edges, right), np.digitize(x.astype(float), edges, right))


def test_nat_is_in_no_bin():
    days = np.array([0, "NaT", 2], "m8[D]")
    counts, _ = ct.histogram(days, np.array([0, 24, 48], "m8[h]"), weights=[1, 2, 4])
    assert counts.tolist() == [1, 4]


@pytest.mark.parametrize("dtype", [np.float16, np.float32])
def test_sums_that_overflow_follow_errstate(dtype):
    weights = np.full(2, np.finfo(dtype).max)
    with pytest.warns(RuntimeWarning, match="overflow"):
        assert ct.histogram([0, 0], 1, weights=weights)[0].tolist() == [np.inf]
    with np.errstate(over="raise"):
        with pytest.raises(FloatingPointError):
            ct.histogram([0, 0], 1, weights=weights)
        assert ct.histogram([0, 0], 1, density=True, weights=weights)[0].tolist() == [1]


@pytest.mark.peers
@pytest.mark.parametrize("density", [False, True])
def test_quantities_keep_their_units_and_small_weights(density):
    u = pytest.importorskip("astropy.units")
    x, edges = [0.5, 1.5] * u.km, [0, 1000, 2000] * u.m
    for weights in ([1e20, 7], [1e20, 7] * u.kg):
        counts, _ = ct.histogram(x, edges, density=density, weights=weights)
        assert np.asarray(counts).tolist() == ([1, 7 / 1e20] if density else [1e20, 7])
    for a, bins, span in ((x, edges, None), (x, 2, None), (x, 2, edges[::2]), (x.value, 2, None)):
        arguments = a, bins, span, density, [3, 7] * u.kg
        for found, expected in zip(ct.histogram(*arguments), np.histogram(*arguments), strict=True):
            assert found.unit == expected.unit
            assert found.value.tolist() == expected.value.tolist()


@pytest.mark.peers
def test_columns_of_a_table_have_a_unit_each():
    table = pytest.importorskip("astropy.table")
    data = {"time": START + np.arange(4), "x": [0.0, 1, 2, 3], "flux": [1e20, 0, 3, 4]}
    rows = table.Table(data, units={"time": "ns", "x": "m", "flux": "Jy"})
    time, x, flux = rows.itercols()
    assert ct.histogram(x, 2, weights=flux)[0].tolist() == [1e20, 7]
    assert ct.histogram(x, 2, weights=flux.quantity)[0].tolist() == [1e20, 7]
    edges = table.Column(START + np.array([0, 2, 4]), unit="ns")
    assert ct.histogram(time, edges, weights=flux)[0].tolist() == [1e20, 7]
    assert ct.histogram2d(time, x, (edges, 1), weights=flux)[0].tolist() == [[1e20], [7]]
    for call in (
        lambda: ct.histogram(x, edges),
        lambda: ct.histogram2d(time, x, edges),
        lambda: ct.histogramdd((time, x), (1, edges)),
        lambda: ct.digitize(x, edges),
    ):
        with pytest.raises(TypeError, match="units differ"):
            call()


def test_edges_that_no_double_holds_stay_exact():
    edges = [START + k * 10**6 for k in range(5)]
    times = np.array([edge + offset for edge in edges[:-1] for offset in (0, 10**6 - 1)])
    for bins in ct.Bins(times, 4, (edges[0], edges[-1])), ct.Bins([times], [4], [edges[::4]]):
        assert ct.aggregate(bins).tolist() == [2] * 4
    catching_all = ct.Bins(times, [-np.inf, *edges, np.inf])
    assert ct.aggregate(catching_all).tolist() == [0, 2, 2, 2, 2, 0]


@few_and_many
def test_long_double_edges(copies):
    x, edges = np.tile([0.5, 1.5, 2.5], copies), np.array([1, 2], np.longdouble)
    if edges.itemsize == 8:  # NumPy refuses wider ones
        assert_same(ct.digitize(x, edges), np.tile([0, 1, 2], copies))
    assert ct.histogram(x, edges)[0].tolist() == [copies]


@pytest.mark.parametrize("closed", ["left", "right"])
@pytest.mark.parametrize("dtype", ["i8", "u8"])
def test_bins_that_start_beyond_the_dtype_leave_the_others_exact(dtype, closed):
    low, top = int(np.iinfo(dtype).min), int(np.iinfo(dtype).max)
    points = [low, low + 1, START - 1, START, START + 1, top - 1, top]
    choices = [-np.inf, low, START, top - 1, top, float(top), 1e20, np.inf]
    search = bisect.bisect if closed == "left" else bisect.bisect_left
    for edges in itertools.chain(*(itertools.combinations(choices, n) for n in (2, 3, 4))):
        if len(set(map(float, edges))) < len(edges):
            continue  # NumPy, which judges the edges, finds them equal
        expected = [
            search(edges[1:-1], point) if edges[0] <= point <= edges[-1] else -1 for point in points
        ]
        bins = ct.Bins(np.array(points, dtype), list(edges), closed=closed)
        for each in (bins, pickle.loads(pickle.dumps(bins))):
            assert bins_of(each).tolist() == expected, edges
