"""Whatever reduces by index skips what is masked. The oracle is a plain loop."""

import itertools
import tracemalloc

import numpy as np
import pytest

import ctensor as ct
from tests.support import assert_same

M = np.ma.array([1, 1e20, 3, 4], mask=[0, 1, 0, 0])
G = [0, 0, 1, 1]
LABELS = np.ma.array([0, 10**15, 1, 1], mask=[0, 1, 0, 0])
BINS = 3


def hide(rng, data, junk):
    """`data` with junk under a mask that hides about a third of it."""
    mask = rng.random(data.shape) < 0.3
    mask.flat[rng.integers(mask.size)] = True
    return np.ma.array(np.where(mask, junk, data), mask=mask)


def looped(shape, axis, index, values, source, weights, where):
    """The weighted sum and the count of each cell."""
    updates = (*shape[:axis], *index.shape, *shape[axis + 1 :])
    sums, counts = np.zeros(shape), np.zeros(shape, np.int64)
    for place in np.ndindex(updates):
        head, k, tail = place[:axis], place[axis : axis + index.ndim], place[axis + index.ndim :]
        weight, wanted = (x[k if x.ndim == index.ndim else place] for x in (weights, where))
        row = k if source is None else (source[k],)
        if any(x is np.ma.masked for x in (index[k], weight, wanted, *row)) or not wanted:
            continue
        if (value := values[(*head, *row, *tail)]) is not np.ma.masked:
            sums[(*head, index[k], *tail)] += weight * value
            counts[(*head, index[k], *tail)] += 1
    return sums, counts


ROLES = ["index", "values", "source", "weights", "where"]


@pytest.mark.parametrize("masked", [*itertools.combinations(ROLES, 1), ROLES], ids="+".join)
@pytest.mark.parametrize("index_shape", [(12,), (3, 4)])
@pytest.mark.parametrize(("before", "after"), [((), ()), ((), (4,)), ((4,), ()), ((2,), (3, 2))])
def test_every_operand_may_be_masked(rng, masked, index_shape, before, after):
    shape, updates, axis = (*before, BINS, *after), (*before, *index_shape, *after), len(before)
    for sourced, each in itertools.product([False, True], [index_shape, updates]):
        given = {
            "index": rng.integers(BINS, size=index_shape),
            "values": rng.integers(9, size=(*before, 5, *after) if sourced else updates) * 1.0,
            "source": rng.integers(-5, 5, size=index_shape) if sourced else None,
            "weights": rng.integers(1, 4, size=each) * 1.0,
            "where": rng.random(each) < 0.8,
        }
        for role in masked:
            if given[role] is not None:
                junk = {"f": np.nan, "i": -999_999, "b": True}[given[role].dtype.kind]
                given[role] = hide(rng, given[role], junk)
        sums, counts = looped(shape, axis, **given)
        assert_same(ct.scatter_into(ct.zeros(shape), axis=axis, **given), sums)
        assert_same(ct.aggregate(size=BINS, axis=axis, **given), sums)
        given["index"] = ct.Plan(given["index"], BINS, source=given.pop("source"))
        assert_same(ct.scatter_into(ct.zeros(shape), axis=axis, **given), sums)
        assert_same(ct.aggregate(op=("sum", "count"), axis=axis, **given), (sums, counts))


@pytest.mark.parametrize(
    ("op", "expected"),
    [("mean", [1, 3.5]), ("max", [1.0, 4]), ("var", [0, 0.25]), ("last", [1.0, 4]),
     ("count", [1, 2]), ("argmax", [0, 3]), ("prod", [1.0, 12])],
)  # fmt: skip
def test_each_kind_of_op(op, expected):
    for labels, values in (G, M), (LABELS, M.data), (G, list(M)), (list(LABELS), M.data):
        assert_same(ct.aggregate(labels, values, op), np.array(expected))


def test_masked_labels_do_not_set_the_size():
    assert ct.aggregate(LABELS).tolist() == ct.bincount(LABELS).tolist() == [1, 2]
    assert ct.Plan(LABELS, None).counts.tolist() == [1, 2]
    assert ct.aggregate((LABELS, LABELS)).tolist() == [[1, 0], [0, 2]]
    nothing = np.ma.masked_all(3, np.uint8)
    assert ct.aggregate(nothing).shape == ct.bincount(nothing).shape == (0,)
    assert ct.Plan(nothing, None).size == 0


def test_a_plan_from_masked_keys():
    plan = ct.Plan.from_keys(LABELS * 7)
    assert plan.keys.tolist() == [0, 7]
    assert ct.aggregate(plan, M.data).tolist() == [1, 7]


@pytest.mark.parametrize(("labels", "values"), [(G, M), (LABELS, M.data)], ids=["values", "labels"])
@pytest.mark.parametrize(
    "add",
    [
        lambda t, i, v: ct.add.at(t, i, v),
        lambda t, i, v: np.add.at(t, i, v),
        lambda t, i, v: ct.add.at(t[None], (slice(None), i), v),
        lambda t, i, v: t.index_add_(0, i, v),
        lambda t, i, v: t.scatter_add_(0, i, v),
        lambda t, i, v: t.scatter_reduce_(0, i, v, "sum"),
        lambda t, i, v: t.scatter_reduce_(0, i, v, "sum", include_self=False),
        lambda t, i, v: t.index_reduce_(0, i, v, "sum"),
        lambda t, i, v: t.index_put_((i,), v, accumulate=True),
        lambda t, i, v: t.copy_(ct.bincount(i, v)),
    ],
)
def test_the_familiar_spellings_skip_too(add, labels, values):
    target = ct.zeros(2)
    add(target, labels, values)
    assert target.tolist() == [1, 7]


def test_pytorchs_mean_counts_only_what_is_visible():
    for reduce in ct.scatter_reduce, ct.index_reduce:
        for labels, values in ([0, 2, 1, 1], M), (LABELS, M.data):
            means = reduce(ct.full(3, 9.0), 0, labels, values, "mean", include_self=False)
            assert means.tolist() == [1, 3.5, 9]
            assert reduce(ct.full(3, 5.0), 0, labels, values, "mean").tolist() == [3, 4, 5]


@pytest.mark.parametrize(("labels", "values"), [(G, M), (LABELS, M.data)], ids=["values", "labels"])
def test_order_statistics_running_totals_and_grids(labels, values):
    assert ct.aggregate(labels, values, "median").tolist() == [1, 3.5]
    assert ct.aggregate(labels, values, "quantile", q=1).tolist() == [1, 4]
    assert ct.aggregate(labels, values, "nunique").tolist() == [1, 2]
    assert np.isnan(ct.aggregate(labels, values, min_count=2)).tolist() == [True, False]
    assert ct.accumulate(labels, values)[[0, 2, 3]].tolist() == [1, 3, 7]
    assert ct.group_softmax(labels, values)[:2].tolist() == [1, 0]
    assert ct.deposit(ct.zeros(2), labels * np.ones(4), values).tolist() == [1, 7]
    assert ct.aggregate(ct.Bins(labels, 2), values).tolist() == [1, 7]
    assert ct.histogram(labels, 2, weights=values)[0].tolist() == [1, 7]


def test_an_array_with_nothing_masked_gives_tensors():
    for function in ct.sqrt, ct.cumsum, ct.flip, ct.sort:
        assert_same(function(M[2:]), function(M.data[2:]))


def test_a_bad_index_is_still_named():
    target = ct.zeros(2)
    with pytest.raises(IndexError, match="9"):
        ct.scatter_into(target, [0, 0, 9, 1], M)
    with pytest.raises(IndexError, match="5"):
        ct.scatter_into(target, [0, 1], M, source=[0, 5])
    assert target.tolist() == [0, 0]


def test_no_filled_copy_is_made():
    values = np.ma.masked_less(np.arange(400_000.0).reshape(-1, 100), 150)
    labels = np.arange(len(values)) % 2
    ct.aggregate(labels, values, "mean")
    tracemalloc.start()
    ct.aggregate(labels, values, "mean")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < values.nbytes / 4


def test_a_masked_target():
    target = M.copy()
    ct.scatter_into(target, [0, 1], 1.0)
    ct.add.at(target, [2], 1.0)
    ct.scatter_into(target, [3], 9.0, "set")
    assert target.tolist() == [2, None, 4, 9]
    for write in (
        lambda: ct.scatter_into(target, [0, 1], 0.0, "set"),
        lambda: ct.put(target, [0, 1], 0.0),
        lambda: ct.aggregate([0], out=target),
        lambda: ct.cumsum(np.ones(4), out=target),
    ):
        with pytest.raises(TypeError, match="mask would hide"):
            write()
    assert target.tolist() == [2, None, 4, 9]


@pytest.mark.parametrize(
    "pick",
    [
        lambda i: ct.take(M, i),
        lambda i: ct.gather(M, 0, i),
        lambda i: ct.index_select(M, 0, i),
        lambda i: ct.take_along_axis(M, i),
        lambda i: ct.compress(np.isin(range(4), i), M),
        lambda i: ct.masked_select(M, np.isin(range(4), i)),
        lambda i: ct.where(np.isin(range(4), i), M, 0)[i],
        lambda i: ct.masked_fill(M, ~np.isin(range(4), i), 0)[i],
    ],
)
def test_a_read_refuses_only_the_masked_elements(pick):
    assert pick([0, 2]).tolist() == [1, 3]
    with pytest.raises(TypeError, match="masked"):
        pick([0, 1])


@pytest.mark.parametrize(
    "use",
    [
        lambda t: t.__setitem__(slice(None), M),
        lambda t: t.__setitem__([0, 1, 2, 3], M),
        lambda t: t.__setitem__(LABELS, 1),
        lambda t: t.__setitem__(M > 0, 1),
        lambda t: t.__setitem__(0, np.ma.masked),
        lambda t: t.__iadd__(M),
        lambda t: t @ M,
        lambda t: t[LABELS],
        lambda t: t[[0, np.ma.masked]],
        lambda t: ct.add(t, M, out=t),
        lambda t: ct.sum([M, M]),
    ],
)
def test_what_cannot_honour_a_mask_raises(use):
    target = ct.zeros(4)
    with pytest.raises(TypeError, match="masked"):
        use(target)
    assert not target.any()


def test_element_wise_math_keeps_the_mask():
    assert ct.negative(M).tolist() == ct.vectorize(lambda x: -x)(M).tolist() == [-1, None, -3, -4]


CONVERSIONS = [
    ct.asarray, ct.array, ct.tensor, ct.as_tensor, ct.Tensor, ct.DoubleTensor, ct.from_dlpack,
    ct.ascontiguousarray, ct.asfortranarray, ct.zeros(1).new_tensor, lambda x: ct.tensor([x])[0],
    lambda x: ct.tensor(list(x)),
]  # fmt: skip


@pytest.mark.parametrize("convert", CONVERSIONS)
@pytest.mark.parametrize("dtype", [float, int])
def test_explicit_conversions_make_nan_of_masked_elements(convert, dtype):
    masked = np.ma.array([1, 2**53 + 1], dtype, mask=[0, 1])
    assert_same(convert(masked), np.array([1, np.nan]))
    assert masked.data[1] >= 2**53


def test_conversions_that_cannot_hold_nan_are_refused():
    ids = np.ma.array([2**53 + 1, 0], mask=[0, 1])
    for convert, cause in [
        (ct.asarray, f"cannot hold {2**53 + 1}"),
        (lambda x: ct.tensor([x]), f"cannot hold {2**53 + 1}"),
        (lambda x: ct.asarray(x, np.int64), "int64 has no NaN"),
        (lambda x: ct.tensor(x, bool), "bool has no NaN"),
        (ct.LongTensor, "int64 has no NaN"),
        (lambda x: ct.asarray(x, copy=False), "must become NaN"),
        (lambda x: ct.from_dlpack(x, copy=False), "must become NaN"),
        (ct.from_numpy, "must become NaN"),
        (ct.Storage, "holds no mask"),
    ]:
        with pytest.raises(ValueError, match=cause):
            convert(ids)
    assert_same(ct.asarray(ids, np.float32), np.float32([2**53, np.nan]))
    assert_same(ct.asarray(np.ma.array([1, 2], np.float32, mask=[1, 0])), np.float32([np.nan, 2]))


def test_an_array_with_nothing_masked_is_shared():
    data = np.ma.array([1, 2], mask=False)
    for convert in ct.asarray, ct.from_numpy, lambda x: ct.asarray(x, copy=False):
        assert np.shares_memory(convert(data).numpy(), data.data)


def test_a_mask_changes_no_shape_or_dtype():
    ids = np.ma.array([2**53 + 1, 0], mask=[0, 1])
    assert_same(ct.zeros_like(ids), np.zeros(2, np.int64))
    assert (ct.shape(ids), ct.is_floating_point(ids), ct.isfortran(ids)) == ((2,), False, False)


def test_a_list_that_contains_itself_twice_is_refused():
    endless = []
    endless += [endless, endless]
    for use in (
        lambda: ct.aggregate([0, 1], endless),
        lambda: ct.bincount([0, 1], endless),
        lambda: ct.zeros(2, dtype=int).copy_(endless),
        lambda: ct.tensor(endless),
    ):
        with pytest.raises(ValueError, match="contains itself"):
            use()
