"""Against `ct.aggregate` on the whole arrays, which has its own tests against NumPy."""

import operator
import sys
import threading

import numpy as np
import pytest

import ctensor as ct
from ctensor._core.threads import SingleThreaded
from ctensor._indexed import ops
from ctensor.dask import _partials
from tests.support import assert_same, values_of

dask = pytest.importorskip("dask")
da = pytest.importorskip("dask.array")

OPS = tuple(ops.OPS)
ORDERED = tuple(ops.ORDERED_OPS)


def chunked(rng, array):
    """Cut at random places, some of which coincide and leave empty chunks."""
    if not isinstance(array, np.ndarray):
        return array
    cuts = [np.sort(rng.integers(0, n + 1, rng.integers(0, 4) * (n > 1))) for n in array.shape]
    chunks = [np.diff([0, *at, n]).tolist() for at, n in zip(cuts, array.shape, strict=True)]
    return da.from_array(array, chunks=tuple(map(tuple, chunks)))


def filtered(array, kept, rows):
    """`array[kept]` in chunks of unknown size, which query planning cannot spell that way."""
    axes = tuple(range(array.ndim))
    lazy = da.from_array(array, (rows, *array.shape[1:])), axes, da.from_array(kept, rows), (0,)
    unknown = {0: lambda _: np.nan}
    return da.blockwise(operator.getitem, axes, *lazy, adjust_chunks=unknown, meta=array[:0])


def compute(lazy):
    return dask.compute(*lazy, scheduler="synchronous")


def check(rng, index, values, ops, **options):
    """With lazy labels, and then with labels in memory and the ops that only those allow."""
    parts = tuple(chunked(rng, part) for part in (index if isinstance(index, tuple) else (index,)))
    compare(rng, parts, index, values, ops, **options)
    more = ("nunique",) if np.iscomplexobj(values) else ORDERED
    options |= {"q": [0.25, 1]} if "quantile" in more else {}
    compare(rng, index, index, values, ops + more, **options)


def compare(rng, given, index, values, ops, **options):
    expected = ct.aggregate(index, values, ops, **options)
    options |= {
        name: chunked(rng, options[name]) for name in ("weights", "where") if name in options
    }
    lazy = ct.dask.aggregate(given, chunked(rng, values), ops, **options)
    assert lazy._fields == ops
    for op, array, found, wanted in zip(ops, lazy, compute(lazy), expected, strict=True):
        assert (array.shape, array.dtype) == (found.shape, found.dtype), op
        error = 200 * np.finfo(found.dtype).eps if found.dtype.kind in "fc" else 0
        assert_same(found, np.asarray(wanted), as_is=True, rtol=error, atol=error)


def sample(rng, shape, dtype):
    """Few distinct values, so that there are ties."""
    values = rng.integers(0, 4, shape).astype(dtype)
    if values.dtype.kind == "c":
        values += 1j * rng.integers(0, 2, shape)
    if values.dtype.kind in "fc":
        values[rng.random(shape) < 0.05] = np.nan
    return values


@pytest.mark.parametrize("dtype", ["?", "i1", "u8", "f4", ">f8", "c16"])
@pytest.mark.parametrize(
    ("index_shape", "values_shape", "axis"),
    [((40,), (40,), 0), ((6, 7), (6, 7), 0), ((9,), (3, 9, 4), -2), ((5, 1), (2, 5, 6), 1)],
)
def test_every_op_in_any_chunks(rng, dtype, index_shape, values_shape, axis):
    index, values = rng.integers(0, 5, index_shape), sample(rng, values_shape, dtype)
    check(rng, index, values, OPS, size=6, axis=axis, skipna=rng.random() < 0.5)


@pytest.mark.parametrize("op", OPS)
def test_one_op_gives_one_array(rng, op):
    index, values = rng.integers(0, 9, 70), rng.random(70)
    lazy = ct.dask.aggregate(da.from_array(index, 3), values, op, size=10)
    assert isinstance(lazy, da.Array)
    assert_same(
        compute([lazy])[0], ct.aggregate(index, values, op, size=10).numpy(), as_is=True, rtol=1e-7
    )


@pytest.mark.parametrize("mode", ["drop", "wrap", "clip"])
def test_modes_with_weights_and_a_mask(rng, mode):
    index, values = rng.integers(-2, 9, (8, 9)), sample(rng, (8, 9, 2), "f8")
    weights, where = rng.random(9) + 0.5, rng.random((8, 1)) < 0.7
    check(rng, index, values, OPS, size=7, mode=mode, weights=weights, where=where, ddof=1)


def test_options(rng):
    index, values = rng.integers(-2, 9, (8, 9)), sample(rng, (8, 9, 2), "f8")
    check(rng, index + 2, values, OPS, size=14, fill_value=1, dtype="f4", skipna=True)
    check(rng, (index, np.arange(9)), values, OPS, size=(3, 10), mode=("wrap", "raise"))
    check(rng, index + 2, 1, ("sum", "count"), size=11, weights=0.5, where=True)
    check(rng, index + 2, np.float32(2), ("sum", "last"), size=11, weights=2, summation="serial")
    check(rng, np.array(1), values, OPS, size=2, axis=1)
    check(rng, index[:0], values[:0], OPS, size=2)
    check(rng, [], [], OPS, size=2)
    check(rng, index, values, OPS, size=0, mode="drop")


def test_min_count_and_a_mask_and_weights_for_each_element(rng):
    index, values = rng.integers(0, 9, 30), sample(rng, (2, 30, 3), "f8")
    where, weights = rng.random(values.shape) < 0.7, rng.random((30, 3))
    check(rng, index, values, OPS, size=9, axis=1, where=where, weights=weights, min_count=2)


def test_masked_labels_and_values_are_skipped():
    index = da.from_array(np.ma.masked_equal([0, 0, 1, 1, 99], 99), 2)
    values = da.from_array(np.ma.masked_equal([1, 1e20, 3, 4, 5], 1e20), 3)
    found = compute(ct.dask.aggregate(index, values, ("mean", "count"), size=2))
    assert [result.tolist() for result in found] == [[1, 3.5], [1, 2]]


def test_ties_between_interleaved_chunks_go_to_the_earlier_position():
    values = da.from_array(np.array([[1.0, -0.0], [0.0, 1.0]]), chunks=(2, 1))
    index = np.zeros((2, 2), int)
    ops = ("min", "max", "var", "sum")
    assert np.signbit(compute(ct.dask.aggregate(index, values, ops, size=1))[0])
    found = compute(ct.dask.aggregate(index, values, ("argmin", "argmax"), size=1))
    assert [result.item() for result in found] == [1, 0]


def test_partial_states_are_wide():
    offset = da.from_array(1e9 + np.array([1.0, 2, 3]), 1)
    large = da.from_array(np.array([2**53, 1, 0]), 1)
    small = da.from_array(np.array([2**24, 1, 1], np.float32), 1)
    lazy = [
        ct.dask.aggregate([0, 0, 0], values, op, size=1)
        for values, op in ((offset, "var"), (large, "sum"), (small, "sum"))
    ]
    assert [result.item() for result in compute(lazy)] == [2 / 3, 2**53 + 1, 2**24 + 2]


def test_chunks_may_be_tensors(rng, device):
    index, values = rng.integers(0, 5, 50), rng.random((50, 2))
    tensors = [
        da.from_array(array, 20).map_blocks(ct.tensor, device=device, meta=ct.tensor(array[:0]))
        for array in (index, values)
    ]
    lazy = ct.dask.aggregate(*tensors, OPS, size=5)
    for found, expected in zip(compute(lazy), ct.aggregate(index, values, OPS), strict=True):
        assert_same(found, expected.numpy(), as_is=True, rtol=1e-7)
    lazy = ct.dask.aggregate(index * 9, tensors[1], ("var", "last", "median"))
    for found, expected in zip(
        compute(lazy), ct.aggregate(index * 9, values, lazy._fields), strict=True
    ):
        assert_same(found, expected.numpy(), as_is=True, rtol=1e-7)
    whole = ct.dask.aggregate(ct.tensor(index), da.from_array(ct.tensor(values), 7), size=5)
    assert_same(compute([whole])[0], ct.aggregate(index, values).numpy(), as_is=True, rtol=1e-7)


def test_chunks_of_unknown_size(rng):
    index, values = rng.integers(0, 5, 50), rng.random(50)
    lazy = [filtered(array, values > 0.5, 8) for array in (index, values)]
    ops = ("mean", "first", "last")
    expected = ct.aggregate(index, values, ops, where=values > 0.5)
    assert_same(
        compute(ct.dask.aggregate(*lazy, ops, size=5)),
        tuple(map(values_of, expected)),
        as_is=True,
        rtol=1e-7,
    )
    with pytest.raises(ValueError, match="compute_chunk_sizes"):
        ct.dask.aggregate(*lazy, "argmax", size=5)
    with pytest.raises(ValueError, match="compute_chunk_sizes"):
        ct.dask.aggregate(lazy[0], values, size=5)


def test_nothing_runs_until_asked_and_then_each_chunk_once():
    reads = []

    def read(block_id):
        reads.append(block_id)
        return np.arange(4)

    index = da.map_blocks(read, chunks=((4,) * 6,), meta=np.empty(0, int))
    lazy = ct.dask.aggregate(index, index, ("sum", "argmax"), size=4)
    assert not reads
    assert [result.tolist() for result in compute(lazy)] == [[0, 6, 12, 18], [0, 1, 2, 3]]
    assert len(reads) == 6


def test_calls_share_keys_only_if_they_are_the_same():
    index, values = da.zeros(4, dtype=int, chunks=2), da.arange(4.0, chunks=2)
    lazy = [ct.dask.aggregate(index, values, "var", size=1, ddof=ddof) for ddof in (0, 1, 0)]
    assert lazy[0].name == lazy[2].name
    assert [result.item() for result in compute(lazy)] == [5 / 4, 5 / 3, 5 / 4]


def test_the_bits_depend_only_on_the_chunks(rng):
    index = da.from_array(rng.integers(0, 3, 20_000), 600)
    values = da.from_array(rng.standard_normal(20_000), 600)
    outcomes = set()
    for scheduler, split_every in (("synchronous", 2), ("threads", 16)):
        with dask.config.set(split_every=split_every, scheduler=scheduler, num_workers=5):
            found = dask.compute(*ct.dask.aggregate(index, values, OPS, size=3))
        outcomes.add(b"".join(result.tobytes() for result in found))
    assert len(outcomes) == 1


def test_a_task_takes_one_thread_and_other_threads_keep_theirs(threads, monkeypatch):
    threads(3)
    expected, inside, outside, fold = ct.get_num_threads(), [], [], _partials.fold

    def counting(*arguments, **options):
        inside.append(ct.get_num_threads())
        other = threading.Thread(target=lambda: outside.append(ct.get_num_threads()))
        other.start()
        other.join()
        return fold(*arguments, **options)

    lazy = ct.dask.aggregate(da.arange(4, chunks=2), size=4)
    monkeypatch.setattr(_partials, "fold", counting)
    compute([lazy])
    assert (inside, outside) == ([1, 1], [expected, expected])
    with pytest.raises(KeyError), SingleThreaded():
        raise KeyError
    assert ct.get_num_threads() == expected


@pytest.mark.parametrize(
    ("changes", "error", "cause"),
    [
        ({"size": None}, TypeError, "size is required.*size="),
        ({"size": (2, 2)}, ValueError, "one entry"),
        ({"op": "median"}, ValueError, "median"),
        ({"mode": "skip"}, ValueError, "skip"),
        ({"summation": "any"}, ValueError, "summation"),
        ({"index": np.zeros(4)}, TypeError, "integers"),
        ({"index": ct.Plan([0, 1, 0, 1], 3)}, ValueError, "Plan"),
        ({"index": [0, 1, 0, 2]}, IndexError, "index 2 at position 3"),
        ({"source": np.arange(4)}, TypeError, "in memory"),
        ({"index": [0, 1], "source": [0, 4]}, IndexError, "source 4"),
        ({"index": [0, 1, 0, 1], "op": "quantile"}, TypeError, "needs q"),
        ({"q": 0.5}, ValueError, "q applies"),
        ({"values": np.ones(5)}, ValueError, r"values of shape \(5,\)"),
        ({"axis": 1}, ValueError, "axis"),
        ({"weights": np.ones(3)}, ValueError, r"weights of shape \(3,\)"),
        ({"weights": np.ones((4, 4))}, ValueError, "weights of shape"),
        (
            {"index": [0], "values": 1, "where": np.ones(4, bool)},
            ValueError,
            r"where of shape \(4,\)",
        ),
        ({"where": np.ones(4)}, TypeError, "booleans"),
        ({"op": "count", "fill_value": 0.5}, ValueError, "fill_value"),
    ],
)
def test_bad_arguments_raise_at_once(changes, error, cause):
    call = {"index": da.zeros(4, dtype=int, chunks=2), "values": np.ones(4), "size": 2}
    with pytest.raises(error, match=cause):
        ct.dask.aggregate(**call | changes)


def test_bad_data_raises_when_computed():
    with pytest.raises(IndexError, match=r"(?s)index 9 at position 1 .*chunk that starts at 2"):
        compute([ct.dask.aggregate(da.from_array(np.array([0, 1, 0, 9]), 2), size=2)])
    halves = da.ones(2, dtype=int).map_blocks(lambda chunk: chunk / 2, dtype=int)
    with pytest.raises(TypeError, match="declares int64"):
        compute([ct.dask.aggregate([0, 0], halves, size=1)])


def test_a_bad_label_that_is_skipped_does_not_matter():
    wanted = da.from_array(np.array([True, False, True]), 1)
    assert compute([ct.dask.aggregate([0, 9, 1], size=2, where=wanted)])[0].tolist() == [1, 1]
    with pytest.raises(IndexError, match="index 9"):
        compute([ct.dask.aggregate([0, 1, 9], size=2, where=wanted)])


@pytest.mark.parametrize("lazy_labels", [False, True])
@pytest.mark.parametrize("row", [(), (3,)])
def test_a_product_does_not_overflow_between_chunks(lazy_labels, row):
    factors = np.multiply.outer([1e-200, 1e-100, 1e200, 1e200, 1e-100, 1], np.ones(row))
    labels = da.zeros(6, dtype=int, chunks=2) if lazy_labels else np.zeros(6, int)
    (found,) = compute([ct.dask.aggregate(labels, da.from_array(factors, 2), "prod", size=1)])
    assert_same(found, np.ones((1, *row)), as_is=True, rtol=1e-14)


def test_float32_sums_do_not_drift():
    tenths = da.full((200_000, 2), 0.1, dtype=np.float32, chunks=(7_000, 2))
    (found,) = compute([ct.dask.aggregate(np.zeros(200_000, int), tenths)])
    assert_same(found, np.full((1, 2), 20_000, np.float32), as_is=True, rtol=1e-6)


@pytest.mark.parametrize("skipna", [False, True])
@pytest.mark.parametrize("dtype", ["M8[ns]", "m8[s]"])
def test_dates_and_durations(rng, dtype, skipna):
    index, values = rng.integers(0, 5, 40), (2**55 + rng.integers(0, 9, (40, 2))).astype(dtype)
    values[rng.random(values.shape) < 0.05] = "NaT"
    ops = ("min", "max", "mean", "first", "last", "count", "argmax", *["sum"] * (dtype[0] == "m"))
    options = {"size": 6, "skipna": skipna, "fill_value": np.array(7, dtype)[()]}
    compare(rng, chunked(rng, index), index, values, ops, **options)
    compare(rng, index, index, values, ("count", "median", "quantile"), q=0.3, **options)
    with pytest.raises(TypeError, match="not defined"):
        ct.dask.aggregate(index, chunked(rng, values), "var")


@pytest.mark.parametrize("dtype", ["M8[ns]", "m8[s]"])
@pytest.mark.parametrize("shape", [(), (8, 5), (8, 1), (3, 8, 5, 2)])
@pytest.mark.parametrize("kind", [int, float])
def test_weighted_dates_keep_every_tick(rng, dtype, shape, kind):
    index = rng.integers(0, 5, (8, 5))
    values = (2**55 + 1000 * rng.integers(0, 9, (3, 8, 5, 2))).astype(dtype)
    values[rng.random(values.shape) < 0.05] = "NaT"
    weights = rng.integers(1, 4, shape).astype(kind)
    weights = np.ma.masked_equal(weights, 3) if shape else kind(weights)
    ops = ("argmax", "mean", "median", "last", *["sum"] * (dtype[0] == "m" and kind is int))
    options = {"size": 6, "axis": 1, "weights": weights, "skipna": True}
    compare(rng, index, index, values, ops, **options)
    with pytest.raises(NotImplementedError, match="weighted mean of times"):
        ct.dask.aggregate(chunked(rng, index), values, "mean", **options)


def test_weighted_dates_with_a_source(rng):
    index, source = rng.integers(0, 5, 30), rng.integers(0, 9, 30)
    values, weights = rng.integers(0, 999, (9, 2)).astype("M8[s]"), rng.integers(1, 4, 30)
    compare(rng, index, index, values, ("mean", "min"), source=source, weights=weights)


def test_a_finer_unit_is_that_of_the_arithmetic():
    days = da.from_array(np.array([0, 1], "M8[D]"), 1)
    for found in compute(ct.dask.aggregate([0, 0], days, ("mean", "median"), dtype="M8[h]")):
        assert found == np.datetime64("1970-01-01T12")


def test_dates_keep_their_zone():
    pd = pytest.importorskip("pandas")
    dates = pd.date_range("2020-03-28", periods=4, tz="Europe/Oslo")
    labels, ops = da.from_array(np.array([0, 0, 2, 2]), 3), ("max", "count")
    lazy = ct.dask.aggregate(labels, dates, ops, size=3, fill_value=dates[0])
    latest, counts = compute(lazy)
    assert lazy.max.dtype == object
    assert list(map(str, latest)) == list(map(str, dates[[1, 0, 3]]))
    assert counts.tolist() == [2, 0, 2]
    with pytest.raises(TypeError, match="zone"):
        ct.dask.aggregate(labels, dates, "max", size=3, fill_value=np.datetime64("2020"))


@pytest.mark.peers
def test_a_dask_series_keeps_its_zone():
    dd, pd = pytest.importorskip("dask.dataframe"), pytest.importorskip("pandas")
    dates = pd.date_range("2020-03-28", periods=5, tz="Europe/Oslo")
    lazy = dd.from_pandas(pd.Series(dates), 2)
    (earliest,) = compute([ct.dask.aggregate(ct.dask.Bins(lazy, [dates[::2]]), lazy, "min")])
    assert list(map(str, earliest)) == list(map(str, dates[[0, 2]]))


@pytest.mark.parametrize("size", [(30,), (300,), (3000,), (30_000,), (20, 15)])
def test_parts_with_all_the_bins_meet_parts_with_few(rng, size):
    bins = np.r_[rng.integers(0, np.prod(size), 1500), np.zeros(500, int)]
    index, values = np.unravel_index(np.roll(bins, 200), size), rng.random(2000)
    lazy = tuple(da.from_array(part, 200) for part in index)
    compare(rng, lazy, index, values, ("sum",), size=size)
    compare(rng, lazy, index, values, ("argmax", "var", "last"), size=size)
    at_once = ct.dask.aggregate(tuple(map(da.from_array, index)), size=size)
    assert_same(at_once.compute(), ct.aggregate(index, size=size).numpy(), as_is=True)


def test_a_missing_dask_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "dask.array", None)
    with pytest.raises(ImportError, match="pip install"):
        ct.dask.aggregate([0], size=1)
