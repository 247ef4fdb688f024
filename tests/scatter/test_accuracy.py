"""Sums in single precision stay within 1e-5 of the truth, however many updates a cell gets."""

import contextlib
import threading
import tracemalloc

import numpy as np
import pytest

import ctensor as ct
from ctensor._cpu.common.scratch import release_scratch
from tests.indexing.layouts import on
from tests.support import assert_same, values_of

COUNT = 12_000
SPLITS = [{}, {"lanes": 3}, {"lanes": 0, "crowded": True}]
DIVISIONS = ("slices", "owners", "neighbours", "buckets", "segments")


def labels(rng, pattern):
    """An index and its table's length. Each has cells with too many updates for float32."""
    if pattern == "few cells":
        return rng.integers(0, 5, COUNT), 5
    if pattern == "many busy":
        counts = np.linspace(200, 1000, 20, dtype=int)
        return rng.permutation(np.repeat(np.arange(20) * 997, counts)), 20_000
    size = 2000 if pattern == "skewed" else 25_000
    index = rng.integers(0, size, COUNT)
    index[rng.random(COUNT) < 0.3] = size - 7
    return (np.sort(index) if pattern == "sorted" else index), size


each_pattern = pytest.mark.parametrize(
    "pattern", ["few cells", "many busy", "skewed", "sparse", "sorted"]
)


def assert_accurate(found, start, index, terms):
    """`terms` are the updates, without rounding."""
    wide = np.result_type(start.dtype, np.float64)
    truth, scale = start.astype(wide), abs(start.astype(wide))
    np.add.at(truth, index, terms)
    np.add.at(scale, index, abs(terms))
    found = values_of(ct.asarray(found))
    assert found.dtype == start.dtype
    assert (abs(found - truth) <= 1e-5 * scale).all()


def hard(shape, dtype="f4"):
    """Cells and an update of which a plain loop loses every one."""
    unit = 1 + 1j if dtype == "c8" else 1
    return np.full(shape, 2.0**24 * unit, dtype), 0.99 * unit


@each_pattern
@pytest.mark.parametrize("planned", [False, True])
@pytest.mark.parametrize(("dtype", "row"), [("f4", ()), ("f4", (3,)), ("f4", (20,)), ("c8", (2,))])
def test_every_method_is_accurate_at_any_thread_count(
    rng, force, threads, pattern, planned, dtype, row
):
    index, size = labels(rng, pattern)
    start, term = hard((size, *row), dtype)
    values = (term * rng.uniform(0.9, 1, (len(index), *row))).astype(dtype)
    given = ct.Plan(index, size) if planned else index
    for split in SPLITS:
        results = {}
        for division in DIVISIONS[: 4 + planned]:
            force(division, **split)
            for count in (1, 7):
                threads(count)
                found = ct.scatter_into(start.copy(), given, values)
                first = results.setdefault(division == "segments", found)
                assert found.tobytes() == first.tobytes()
        for found in results.values():
            assert_accurate(found, start, index, values)


@each_pattern
@pytest.mark.parametrize("planned", [False, True])
@pytest.mark.parametrize("summation", ["reproducible", "fastest"])
@pytest.mark.parametrize(("dtype", "row"), [("f4", ()), ("f4", (16,)), ("c8", ())])
def test_weighted_doubles_from_a_source(rng, device, pattern, planned, summation, dtype, row):
    index, size = labels(rng, pattern)
    start, term = hard((size, *row), dtype)
    values, source = term * rng.uniform(0.9, 1, (50, *row)), rng.integers(0, 50, len(index))
    weights, where = rng.uniform(0.9, 1, len(index)), rng.random(len(index)) < 0.95
    terms = (values[source].T * weights).T
    for given, mask in ((values, where), (values.astype(dtype), None)):
        places = ct.Plan(index, size, source=source).to(device) if planned else on(device, index)
        found = ct.scatter_into(
            on(device, start.copy()),
            places,
            on(device, given),
            source=None if planned else on(device, source),
            weights=on(device, weights),
            where=None if mask is None else on(device, mask),
            summation=summation,
        )
        kept = slice(None) if mask is None else mask
        assert_accurate(found, start, index[kept], terms[kept])


@pytest.mark.parametrize("pattern", ["many busy", "skewed", "sorted"])
@pytest.mark.parametrize("dtype", ["f4", "c8"])
@pytest.mark.parametrize("sourced", [False, True])
@pytest.mark.parametrize("row", [(2, 17), (5, 4)])
def test_a_plan_with_a_weight_for_each_head(rng, force, threads, pattern, dtype, sourced, row):
    force("segments")
    threads(3)
    index, _ = labels(rng, pattern)
    index = np.unique(index[-6000:], return_inverse=True)[1].reshape(2, -1)
    start, term = hard((index.max() + 1, *row), dtype)
    values = (term * rng.uniform(0.9, 1, (index.size, *row))).astype(dtype)
    source = rng.integers(0, index.size, index.shape) if sourced else None
    updates = values[source] if sourced else values.reshape(*index.shape, *row)
    plan, given = ct.Plan(index, len(start), source=source), values if sourced else updates
    weights, where = rng.uniform(0.9, 1, (*index.shape, row[0], 1)), rng.random(index.shape) < 0.9
    found = ct.scatter_into(start.copy(), plan, given, weights=weights)
    assert_accurate(found, start, index, updates * weights)
    found = ct.scatter_into(start.copy(), index, updates, weights=weights)
    assert_accurate(found, start, index, updates * weights)
    found = ct.scatter_into(start.copy()[:, ::-1], plan, given, where=where)
    assert_accurate(found, start, index[where], updates[where])


SPELLINGS = {
    "index_add": lambda t, i, v: ct.index_add(t, 0, i, v),
    "scatter_reduce": lambda t, i, v: ct.scatter_reduce(
        t[:, None], 0, i[:, None], v[:, None], "sum"
    ),
    "scatter_add": lambda t, i, v: ct.scatter_add(t, 0, i, v),
    "scatter_add of rows": lambda t, i, v: ct.scatter_add(t[None], 1, i[None], v[None]),
    "put_": lambda t, i, v: t.put_(i, v, accumulate=True),
    "index_put_": lambda t, i, v: t.index_put_((i,), v, accumulate=True),
    "two indices": lambda t, i, v: ct.scatter_into(t.reshape(-1, 5), (i // 5, i % 5), v),
    "reversed": lambda t, i, v: ct.scatter_into(t[::-1], -1 - i, v)[::-1],
    "series": lambda t, i, v: ct.scatter_into(ct.stack([t] * 9), i, ct.stack([v] * 9), axis=1)[8],
    "bins": lambda t, i, v: ct.scatter_into(t, ct.Bins(i + 0.5, len(t), (0, len(t))), v),
    "counted bins": lambda t, i, v: ct.scatter_into(t, ct.Bins(i + 0.5, len(t), (0, len(t))), 0.99),
}


@each_pattern
@pytest.mark.parametrize("name", SPELLINGS)
def test_every_spelling(rng, device, name, pattern):
    index, size = labels(rng, pattern)
    start, term = hard(size)
    values = np.full(len(index), term, "f4")
    found = SPELLINGS[name](*(ct.tensor(x, device=device) for x in (start, index, values)))
    assert_accurate(found.reshape(-1), start, index, values)


@pytest.mark.parametrize("summation", ["reproducible", "fastest"])
@pytest.mark.parametrize("size", [1, 300, 10**5])
@pytest.mark.parametrize("count", [160, 161, 169, 192, 193, 257, 5000])
def test_counts_around_the_longest_plain_sum(device, count, size, summation):
    start, index = hard(size)[0], np.full(count, size - 1)
    found = ct.scatter_into(on(device, start.copy()), on(device, index), 1, summation=summation)
    assert_accurate(found, start, index, np.ones(count))


@pytest.mark.parametrize("size", [10**5, 10**6, 10**7])
def test_a_busy_cell_that_no_sample_would_notice(rng, threads, size):
    index, values = rng.integers(0, size, 10**6), np.ones(10**6, "f4")
    index[rng.choice(10**6, 180, replace=False)] = 12_345
    start, results = hard(size)[0], []
    for count in (1, 5):
        threads(count)
        results.append(ct.scatter_into(start.copy(), index, values))
    assert results[0].tobytes() == results[1].tobytes()
    assert abs(results[0][12_345] - 2.0**24 - (index == 12_345).sum()) <= 1


@pytest.mark.parametrize("dtype", ["f4", "c8"])
@pytest.mark.parametrize("busy", [1, 40])
@pytest.mark.parametrize("shape", [(300_001,), (601, 499)])
def test_busy_cells_of_a_sparse_view_leave_the_rest_alone(rng, dtype, busy, shape):
    memory, term = hard((*shape[:-1], 2 * shape[-1]), dtype)
    table, start = memory[..., ::-2], memory.copy()
    index = tuple(rng.integers(0, size, 40_000) for size in shape)
    for part in index:
        part[::2] = np.resize(part[1 : 2 * busy : 2], 20_000)
    terms = np.full(40_000, 0.99j if dtype == "c8" else term)  # real parts get only zeros
    ct.scatter_into(table, index, terms)
    assert_accurate(table.copy(), start[..., ::-2], index, terms)
    start[..., ::-2][index] = table[index]
    assert memory.tobytes() == start.tobytes()


@pytest.mark.parametrize("size", [10, 300, 5000])
def test_a_repeated_row_of_indices_rounds_as_its_copy_does(rng, device, size):
    index, start, values = (
        rng.integers(0, size, 1500),
        rng.random((5, size), "f4"),
        rng.random((5, 1500), "f4"),
    )
    index[:200] = 3
    expanded = ct.tensor(index, device=device).expand(5, -1)
    found = [
        ct.scatter_add(on(device, start), 1, given, on(device, values))
        for given in (expanded, expanded.contiguous())
    ]
    assert_same(found[0], values_of(found[1]), bits=True)
    assert_accurate(found[0], start, (slice(None), index), values)


def test_tenths_and_batches_of_ones():
    tenths = ct.scatter_into(np.zeros(1, "f4"), np.zeros(2 * 10**6, int), np.float32(0.1))
    assert tenths[0] == np.float32(2 * 10**6 * float(np.float32(0.1)))
    total = np.full(1, 16 * 10**6, "f4")
    for _ in range(80):
        ct.scatter_into(total, np.zeros(50_000, int), np.ones(50_000, "f4"))
    assert total[0] == 20_000_000


@pytest.mark.parametrize("size", [2, 10**6])
def test_float16_is_rounded_once(device, size):
    table, values = ct.zeros(size, dtype=ct.float16, device=device), np.full(500_000, 0.1, "f2")
    ct.scatter_into(table, on(device, np.ones(len(values), int)), on(device, values))
    assert table[1].item() == np.float16(values.sum(dtype=float))


@each_pattern
def test_serial_keeps_a_plain_loops_bits(rng, device, pattern):
    index, size = labels(rng, pattern)
    expected, values = np.zeros(size, "f4"), rng.random(len(index), "f4")
    found = on(device, expected.copy())
    ct.scatter_into(found, on(device, index), on(device, values), summation="serial")
    np.add.at(expected, index, values)
    assert_same(found, expected, bits=True)


@each_pattern
def test_an_expanded_index_rounds_as_its_copy_does(rng, device, pattern):
    index, size = labels(rng, pattern)
    start, values = rng.random((size, 4), "f4"), rng.random((len(index), 4), "f4")
    expanded = ct.tensor(index, device=device)[:, None].expand(-1, 4)
    found = [
        ct.scatter_add(on(device, start), 0, given, on(device, values))
        for given in (expanded, expanded.contiguous())
    ]
    assert_same(found[0], values_of(found[1]), bits=True)
    assert_accurate(found[0], start, index, values)


@each_pattern
@pytest.mark.parametrize("planned", [False, True])
def test_cells_that_a_mask_skips_keep_their_bits(rng, pattern, planned):
    index, size = labels(rng, pattern)
    start, term = hard((size, 20))
    start.view("u4")[:, 3] = 0x7F800001  # arithmetic would quieten this NaN
    where = (rng.random((len(index), 20)) < 0.9) & (np.arange(20) != 3)
    given = ct.Plan(index, size) if planned else index
    found = ct.scatter_into(start.copy(), given, term, where=where)
    assert (found.view("u4")[:, 3] == 0x7F800001).all()
    found[:, 3] = start[:, 3] = 0
    assert_accurate(found, start, index, term * where)


@each_pattern
@pytest.mark.parametrize("row", [(), (20,)])
def test_a_bad_index_changes_nothing_and_may_be_dropped(rng, device, pattern, row):
    index, size = labels(rng, pattern)
    start, term = hard((size, *row))
    index[-3], table = size, on(device, start.copy())
    with pytest.raises(IndexError, match=f"position {len(index) - 3}"):
        ct.scatter_into(table, on(device, index), term)
    assert_same(table, start)
    index[::7] = -1
    ct.scatter_into(table, on(device, index), term, mode="drop")
    assert_accurate(table, start, index[(index >= 0) & (index < size)], np.float64(term))


@each_pattern
def test_only_a_sum_that_does_not_fit_overflows(rng, pattern):
    index, size = labels(rng, pattern)
    with np.errstate(over="raise"):
        ct.scatter_into(np.zeros(size, "f4"), index, 1e34)
        with pytest.raises(FloatingPointError):
            ct.scatter_into(np.zeros(size, "f4"), index, 1e36)


@pytest.mark.parametrize("row", [(), (20,)])
def test_an_index_that_changes_meanwhile_stays_inside_the_table(rng, threads, row):
    threads(3)
    size, count = 200_000 // (row or (1,))[0], 70_000
    memory, done = np.zeros((size + 2, *row), "f4"), threading.Event()
    versions = [np.where(rng.random(count) < 0.5, k, rng.integers(0, size, count)) for k in (0, 9)]
    index = versions[0].copy()

    def rewrite():
        while not done.is_set():
            index[:], index[count // 2] = versions[0], size
            index[:] = versions[1]

    writer = threading.Thread(target=rewrite)
    writer.start()
    try:
        for _ in range(40):
            with contextlib.suppress(IndexError):
                ct.scatter_into(memory[1:-1], index, 1)
            ct.scatter_into(memory[1:-1], index, 1, mode="drop")
    finally:
        done.set()
        writer.join()
    assert memory.any() and not memory[[0, -1]].any()


@pytest.mark.parametrize("row", [(), (20,)])
def test_memory_follows_the_updates(rng, row):
    table = np.zeros((10**7 // (row or (1,))[0], *row), "f4")
    index = rng.integers(0, len(table), 3000)
    index[::2] = 5
    ct.scatter_into(table, index, 0.1)
    release_scratch()
    tracemalloc.start()
    try:
        ct.scatter_into(table, index, 0.1)
        assert tracemalloc.get_traced_memory()[1] < 100 * len(index)
    finally:
        tracemalloc.stop()
    np.testing.assert_allclose(table[5], 0.2 * (index == 5).sum(), 1e-6)


@pytest.mark.parametrize("row", [(), (4,)])
def test_the_calls_that_make_their_own_result(device, row):
    count, tenth = 20_000, float(np.float32(0.1))
    index, values = on(device, np.zeros(count, int)), on(device, np.full((count, *row), 0.1, "f4"))
    flat, first = values.reshape(1, -1), on(device, np.zeros(1, int))
    for found, expected in [
        (ct.aggregate(index, values), count * tenth),
        (ct.aggregate(index, values, summation="fastest"), count * tenth),
        (ct.aggregate(ct.Plan(index, 1), values, "mean"), tenth),
        (ct.accumulate(index.cpu(), values.cpu())[-1], count * tenth),
        (ct.bincount(index, flat[0, :count]), count * tenth),
        (ct.take_dot(flat, first, flat, first), flat.size * tenth**2),
    ]:
        np.testing.assert_allclose(values_of(found), expected, 1e-5)
    scores = np.full((count, *row), -2.3, "f4")
    scores[0] = 0
    shares = np.exp(scores.astype(float))
    found = ct.group_softmax(index, on(device, scores))
    np.testing.assert_allclose(values_of(found), shares / shares.sum(0), 1e-5)
