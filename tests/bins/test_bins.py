import tracemalloc

import numpy as np
import pytest

import ctensor as ct
from tests.bins.samples import EDGES, awkward_points, bins_by_search, bins_of
from tests.support import assert_same

OPS = (
    *("sum", "prod", "min", "max", "any", "all", "count", "mean", "var", "std", "first", "last"),
    *("argmin", "argmax", "logsumexp"),
)
BOX = [(-2, 2), (-1, 3), (-3, 1.5)]


def cloud(rng, count, sizes=(5, 4, 3), device="cpu"):
    """Bins over points with two decimals, some outside; and their labels, from NumPy's edges."""
    points = rng.standard_normal((count, len(sizes))).round(2)
    box = BOX[: len(sizes)]
    _, edges = np.histogramdd(points[:0], sizes, box)
    labels = tuple(map(bins_by_search, points.T, edges))
    return ct.Bins(ct.tensor(points, device=device), sizes, box), labels


@pytest.mark.parametrize("dtype", [np.float64, np.float32, np.float16])
@pytest.mark.parametrize("name", EDGES)
def test_every_point_falls_where_a_search_puts_it(name, dtype, rng, device):
    edges = EDGES[name]
    x = awkward_points(edges, rng, dtype)
    expected = bins_by_search(x, edges)
    for layout in (ct.tensor(x, device=device), ct.tensor(x[::-1].repeat(3), device=device)[::-3]):
        index = ct.Bins(layout, edges)
        assert_same(bins_of(index), expected)
        counts = np.bincount(expected + 1, minlength=len(edges))[1:]
        assert_same(ct.aggregate(index), counts, device=device)


def test_random_even_edges_are_exact_at_every_edge(rng):
    for _ in range(150):
        low, width = rng.standard_normal() * 10.0 ** rng.integers(-3, 9), 10 ** rng.uniform(-4, 4)
        edges = np.linspace(low, low + width, rng.integers(2, 400))
        x = np.concatenate([np.nextafter(edges, -np.inf), edges, np.nextafter(edges, np.inf)])
        # A point alone among harmless ones must set off the comparison by itself.
        x = np.insert(np.full(64 * 30, low + width / 1001), 256 * np.arange(7), rng.choice(x, 7))
        assert_same(bins_of(ct.Bins(x, edges)), bins_by_search(x, edges))


def test_more_bins_than_the_guess_has_cells(rng):
    index = ct.Bins(x := rng.random(3000).round(5), 1_200_000, (0, 1))
    expected = np.bincount(bins_by_search(x, index.edges[0].numpy()), minlength=index.size)
    assert_same(ct.aggregate(index), expected)


@pytest.mark.parametrize("dtype", [np.int64, np.uint64])
def test_integer_edges_beyond_a_double_are_exact(dtype, device):
    top = np.iinfo(dtype).max
    edges = np.array([5, 2**60, 2**60 + 1, 2**60 + 3, top - 1], dtype)
    x = np.array([0, 5, 2**60 - 1, 2**60, 2**60 + 1, 2**60 + 2, 2**60 + 3, top - 1, top], dtype)
    found = bins_of(ct.Bins(ct.tensor(x, device=device), edges))
    assert found.tolist() == [-1, 0, 0, 1, 2, 2, 3, 3, -1]


@pytest.mark.parametrize("dtype", "i1 i4 i8 u2 u8 >i4".split())  # noqa: SIM905
@pytest.mark.parametrize("count", [20, 70_000])
def test_integer_coordinates_are_not_taken_for_labels(dtype, count, rng, device):
    x, y = rng.integers(0, 12, (2, count)).astype(dtype)
    values = rng.integers(0, 9, count)
    on = [ct.tensor(array, device=device) for array in (x, y, values)]
    expected, _ = np.histogram(x, 12, (0, 24), weights=values)
    index = ct.Bins(on[0], 12, (0, 24))
    assert_same(ct.aggregate(index, on[2]), expected)
    assert_same(
        ct.scatter_into(ct.zeros(12, dtype=ct.int64, device=device), index, on[2]), expected
    )
    expected, _, _ = np.histogram2d(x, y, 12, [(0, 24)] * 2, weights=values)
    assert_same(ct.aggregate(ct.Bins(on[:2], 12, [(0, 24)] * 2), on[2]), expected.astype(int))


@pytest.mark.parametrize("sizes", [(7,), (5, 4, 3)])
@pytest.mark.parametrize("trailing", [(), (3,)])
def test_every_op_agrees_with_labels(sizes, trailing, rng, device):
    index, labels = cloud(rng, 3000, sizes, device)
    values = ct.tensor(1 + rng.standard_normal((3000, *trailing)) / 9, device=device)
    options = {
        "weights": ct.tensor(rng.random(3000), device=device),
        "where": rng.random(3000) < 0.8,
    }
    expected = ct.aggregate(labels, values, OPS, size=sizes, mode="drop", **options)
    for given in (index, ct.Plan(index, index.size)):
        assert_same(ct.aggregate(given, values, OPS, **options), expected, rtol=1e-11)


def test_running_totals_and_order_statistics(rng):
    index, labels = cloud(rng, 900, (5, 4))
    values, options = rng.integers(0, 50, 900), {"size": (5, 4), "mode": "drop"}
    assert_same(ct.accumulate(index, values), ct.accumulate(labels, values, **options))
    ops = ("median", "nunique", "max")
    assert_same(ct.aggregate(index, values, ops), ct.aggregate(labels, values, ops, **options))


def test_kept_axes_and_a_source(rng, device):
    index, labels = cloud(rng, 500, (5, 4), device)
    values = ct.tensor(rng.integers(0, 9, (2, 40, 3)), device=device)
    options = {"axis": 1, "source": rng.integers(0, 40, 500)}
    expected = ct.aggregate(labels, values, size=(5, 4), mode="drop", **options)
    assert_same(ct.aggregate(index, values, **options), expected)
    with pytest.raises(IndexError, match="source 40 "):
        ct.aggregate(index, values, axis=1, source=np.full(500, 40))


@pytest.mark.parametrize("op", ["set", "sum", "prod", "min", "max", "and", "or"])
@pytest.mark.parametrize(
    "view",
    [lambda t: t[:5, :4, :3].clone(), lambda t: t[5:0:-1, 1:5, ::2], lambda t: t.T[:5, :4, :3]],
)
def test_scatter_into_any_layout(op, view, rng, device):
    index, labels = cloud(rng, 2000, device=device)
    start = rng.integers(0, 9, (6, 6, 6))
    for values in (1, ct.tensor(rng.integers(0, 9, 2000), device=device)):
        found, expected = (view(ct.tensor(start, device=device)) for _ in range(2))
        ct.scatter_into(found, index, values, op)
        assert_same(found, ct.scatter_into(expected, labels, values, op, mode="drop"))


@pytest.mark.parametrize("sizes", [(50,), (700, 800), (130, 140, 150)])
def test_large_calls_give_the_same_bits_on_any_threads(sizes, rng, threads):
    index, labels = cloud(rng, 600_000, sizes)
    values = rng.standard_normal(600_000)
    inside = np.min(labels, axis=0) >= 0
    flat = np.ravel_multi_index([label[inside] for label in labels], sizes)
    counts, sums = (np.bincount(flat, w, np.prod(sizes)) for w in (None, values[inside]))
    results = []
    for count in (1, 2, 7):
        threads(count)
        assert_same(ct.aggregate(index, op="count"), counts.reshape(sizes))
        assert_same(ct.aggregate(index, values, summation="serial"), sums.reshape(sizes))
        results.append(ct.aggregate(index, values))
        assert_same(results[-1], results[0], bits=True)
    assert_same(results[0], sums.reshape(sizes), atol=1e-9)


@pytest.mark.parametrize("count", [1, 3])
def test_counts_beyond_sixteen_bits(count, threads):
    threads(count)
    expected = np.array([2**16, 0, 5 * 2**16 + 3, 2**16 - 1])
    index = ct.Bins(np.repeat([0.5, 1.5, 2.5, 3.5, 9], [*expected, 2**18]), 4, (0, 4))
    assert_same(ct.aggregate(index), expected)
    assert_same(ct.aggregate(index, 1.0), expected * 1.0)
    assert_same(ct.aggregate(index, 2), expected * 2)
    assert_same(ct.scatter_into(ct.full((4,), -7), index, 1), expected - 7)
    assert_same(ct.scatter_into(ct.full((4,), 0.5), index, 1), expected + 0.5)


def test_edges_and_size(rng, device):
    points = rng.random((50, 2)).astype(np.float32)
    on = ct.tensor(points, device=device)
    index = ct.Bins(on, (3, [0, 0.5, 1]))
    assert index.size == (3, 2)
    assert_same(index.edges, np.histogramdd(points, (3, [0, 0.5, 1]))[1], device=device)
    assert repr(index) == f"Bins(points=50, size=(3, 2), device='{device}')"
    x = points[:, 0]
    assert ct.Bins(on[:, 0], 4).size == 4
    assert_same(ct.Bins(on[:, 0], 4, (0.1, 0.7)).edges, [np.histogram(x, 4, (0.1, 0.7))[1]])
    assert_same(ct.Bins(on[:, 0], [4], [(0.1, 0.7)]).edges, np.histogramdd(x, 4, [(0.1, 0.7)])[1])
    assert_same(ct.Bins(x, "fd").edges, [np.histogram_bin_edges(x, "fd")])


def test_the_sample_is_read_in_place_and_the_edges_are_not():
    x, edges = np.array([0.5, 0.5, 1.5]), np.array([0.0, 1, 2])
    index = ct.Bins(x, edges)
    x[0], edges[1], index.edges[0][1] = 1.5, 2, 2
    assert ct.aggregate(index).tolist() == [1, 2]
    assert index.edges[0].tolist() == [0, 1, 2]


def test_a_target_that_is_the_sample():
    x = np.arange(3000.0)[::-1].copy()
    ct.scatter_into(x, ct.Bins(x, 3000, (0, 3000)), 5000.0)
    assert x.tolist() == list(range(7999, 4999, -1))


def test_no_labels_are_built(rng, threads):
    threads(2)
    points, values = rng.random((10**6, 3), np.float32), rng.random(10**6)
    tracemalloc.start()
    ct.histogramdd(points, 8)
    ct.aggregate(ct.Bins(points, 8), values, ("mean", "max"))
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 2 * 10**6


@pytest.mark.parametrize("dtype", ["f2", ">f8"])
def test_a_few_points_do_not_copy_a_large_target(dtype):
    target = np.zeros((1000, 1000), dtype)
    index = ct.Bins([[0.5, 7.5, -1, 7.9], [3.5, 999.5, 2, 1000]], 1000, [(0, 1000)] * 2)
    tracemalloc.start()
    ct.scatter_into(target, index, [1, 2, 4, 8])
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert (target[0, 3], target[7, 999], np.count_nonzero(target)) == (1, 10, 2)
    assert peak < 10**5


def test_masked_values_are_skipped():
    index, values = ct.Bins([0, 0, 1, 1], 2), np.ma.masked_equal([1, 99, 3, 4], 99)
    assert ct.aggregate(index, values, "mean").tolist() == [1, 3.5]
    assert ct.scatter_into(np.zeros(2), index, values).tolist() == [1, 7]


def test_nothing_to_bin(device):
    empty = ct.Bins(ct.zeros((0, 2), device=device), 2)
    assert_same(ct.aggregate(empty), np.zeros((2, 2), int))
    assert_same(ct.Plan(empty).counts, np.zeros((2, 2), int))
    no_bins = ct.Bins([ct.ones(3, device=device)], [[1.0]])
    assert_same(ct.aggregate(no_bins), np.zeros(0, int))
    assert bins_of(no_bins).tolist() == [-1] * 3


@pytest.mark.parametrize("dtype", [np.float32, np.int16, np.int64])
def test_masked_points_are_skipped_and_set_no_edge(dtype):
    x = np.ma.array([0, 1000, 4, 1], dtype, mask=[0, 1, 0, 0])
    y = np.ma.array([0, 1, 2, 1000], dtype, mask=[0, 0, 0, 1])
    assert ct.aggregate(ct.Bins(x, 2), [1, 2, 4, 8]).tolist() == [9, 4]
    for sample in ((x, y), np.ma.column_stack([x, y])):
        index = ct.Bins(sample, 2)
        assert [edges.tolist() for edges in index.edges] == [[0, 2, 4], [0, 1, 2]]
        assert ct.aggregate(index, [1, 2, 4, 8]).tolist() == [[1, 0], [0, 4]]


def test_masked_integers_beyond_a_double():
    x = np.ma.array([2**60, 2**60, 2**60 + 1], mask=[0, 1, 0])
    assert ct.aggregate(ct.Bins(x, 2**60 + np.arange(3))).tolist() == [1, 1]


X = np.array([0.5, 1.5, 1.5])


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: ct.Bins(X, [2, 3, 0]), ValueError, "monotonic"),
        (lambda: ct.Bins((X, X), [3, [1, 0, 2]]), ValueError, r"bins\[1\].*monotonic"),
        (lambda: ct.Bins(X, [0, np.nan, 2]), ValueError, "NaN"),
        (lambda: ct.Bins(X, []), ValueError, "empty"),
        (lambda: ct.Bins(X, 0), ValueError, "positive"),
        (lambda: ct.Bins(X, 2.5), TypeError, "integer"),
        (lambda: ct.Bins(X, 2, (1, 0)), ValueError, "larger"),
        (lambda: ct.Bins([1, np.nan]), ValueError, "not finite"),
        (lambda: ct.Bins((X, X[:2])), ValueError, "one length"),
        (lambda: ct.Bins((X, X), [2, 2, 2]), ValueError, "dimension of bins"),
        (lambda: ct.Bins((X, X), 2, [(0, 1)]), ValueError, "one entry per dimension"),
        (lambda: ct.Bins((X, X), [0, 1, 2]), ValueError, "bins has length 3, .* 2 coordinates"),
        (lambda: ct.Bins((X, X), 2, [(0, 1)] * 3), ValueError, "range has length 3"),
        (lambda: ct.Bins((X, X), "auto"), ValueError, "bins is 'auto'"),
        (lambda: ct.Bins((X, X), 2, (0, 1)), TypeError, r"pair for each axis, not \[0, 1\]"),
        (lambda: ct.Bins(X, 2, (0, 1, 2)), ValueError, "pair for each axis"),
        (lambda: ct.Bins([1, np.inf]), ValueError, "give range or bin edges"),
        (lambda: ct.scatter_into(np.zeros(3), ct.Bins(X), 1), ValueError, r"zeros\(bins.size\)"),
        (lambda: ct.Bins(np.zeros((2, 2, 2))), ValueError, r"\(n, d\)"),
        (lambda: ct.Bins(np.zeros((2, 33)), 1), ValueError, "1 to 32"),
        (lambda: ct.Bins(X * 1j), TypeError, "real"),
        (lambda: ct.Bins(["a"]), TypeError, "real"),
        (lambda: ct.aggregate(ct.Bins(X), [1, 2]), ValueError, "shape"),
        (lambda: ct.aggregate(ct.Bins(X), size=3), ValueError, "conflicts"),
        (lambda: ct.aggregate(ct.Bins(X), mode="clip"), ValueError, "conflicts"),
        (lambda: ct.take(X, ct.Bins(X)), TypeError, "no labels"),
        (lambda: ct.Plan(ct.Bins(X), 3), ValueError, "conflicts"),
        (lambda: ct.Plan(ct.Bins(X), mode="raise"), ValueError, "conflicts"),
        (lambda: ct.scatter_into(np.zeros(9), ct.Bins(X), 1), ValueError, "conflicts"),
        (lambda: ct.scatter_into(np.zeros(2), ct.Bins((X, X), 2), 1), IndexError, "too many"),
        (lambda: ct.aggregate(ct.Bins((X, X, X), 10**5)), MemoryError, "^size .* GiB"),
        (lambda: ct.Bins(X, closed="both"), ValueError, "'left' or 'right'"),
    ],
)
def test_bad_input_is_named(call, error, message):
    with pytest.raises(error, match=message):
        call()


@pytest.mark.gpu
def test_nothing_crosses_between_devices():
    with pytest.raises(ValueError, match="different devices"):
        ct.Bins((ct.tensor(X), ct.tensor(X, device="cuda")))
    with pytest.raises(ValueError, match="different devices"):
        ct.aggregate(ct.Bins(X), ct.tensor(X, device="cuda"))


def test_more_axes_than_a_gpu_locates_at_once(rng, device):
    points = rng.random((400, 6))
    found = ct.aggregate(ct.Bins(ct.tensor(points, device=device), 2), 1.0)
    assert_same(found, np.histogramdd(points, 2)[0])


def test_bfloat16_coordinates():
    x = np.array([0.5, 1, 2.5, 7], pytest.importorskip("ml_dtypes").bfloat16)
    assert ct.aggregate(ct.Bins(x, [0, 1, 3])).tolist() == [1, 2]


@pytest.mark.parametrize(
    "dtypes", ["f8", "f4", "u1", "f4 f4", "f8 f8", "f4 i8", "f8 f8 f8", "f8 " * 4]
)
@pytest.mark.parametrize("side", [3, 60])
def test_counts_on_even_axes(rng, threads, dtypes, side):
    """Enough points to be tallied, some on edges or outside, and half a group at the end."""
    threads(3)
    dtypes = dtypes.split()
    side = min(side, 20) if len(dtypes) == 4 else side
    edges = np.linspace(2, 32, side + 1)
    rows = rng.uniform(0, 34, (220_004, len(dtypes)))
    rows[::3] = rng.choice(edges, rows[::3].shape)
    rows = rows.astype(dtypes[0])
    strided = [
        column.astype(dtype, copy=False) for column, dtype in zip(rows.T, dtypes, strict=True)
    ]
    labels = np.array([bins_by_search(column, edges) for column in strided])
    expected = np.zeros([side] * len(dtypes), np.int64)
    np.add.at(expected, tuple(labels[:, labels.min(0) >= 0]), 1)
    for columns in (strided, [column.copy() for column in strided]):
        index = ct.Bins(tuple(columns), [edges] * len(dtypes))
        assert_same(ct.aggregate(index), expected)
        assert_same(ct.aggregate(index, np.ones(len(rows))), expected * 1.0)


@pytest.mark.parametrize("nudged", [0, 1, 5, 10])
@pytest.mark.parametrize("side", [-np.inf, np.inf])
def test_integers_beside_an_edge_that_is_slightly_off(nudged, side):
    edges = np.arange(-30.0, 71, 10)
    edges[nudged] = np.nextafter(edges[nudged], side)
    for x in (np.arange(-40, 80), *np.arange(-30, 71, 10)[:, None].repeat(8, 1)):
        assert_same(bins_of(ct.Bins(x, edges)), bins_by_search(x, edges))


@pytest.mark.parametrize("count", [2**20 - 8, 2**20 - 7, 2**21 + 5])
@pytest.mark.parametrize("ends", [(0, 1), (-3e6, 1e6 / 3)])
def test_a_great_many_even_bins_are_exact_at_every_edge(rng, device, count, ends):
    edges = np.linspace(*ends, count + 1)
    far = ends[0] + (ends[1] - ends[0]) / count * np.outer([-1, 1], 2.0 ** np.arange(70)).ravel()
    x = np.concatenate([awkward_points(edges[::5], rng), far, edges[-9:]])
    for points in x, np.clip(np.nan_to_num(x), -4e6, 4e6).astype(np.int32):
        index = ct.Bins(ct.tensor(points, device=device), edges)
        assert_same(bins_of(index), bins_by_search(points, edges))
