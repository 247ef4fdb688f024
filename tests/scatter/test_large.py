"""Problems large enough for each parallel algorithm, against NumPy and across thread counts."""

import tracemalloc

import numpy as np
import pytest
import scipy.sparse

import ctensor as ct
from tests.scatter.oracle import disguise
from tests.support import assert_same, values_of

# (extents before, bins, extents after, updates)
SHAPES = {
    "few bins": ((), 50, (), 300_000),
    "two lanes": ((), 30_000, (), 300_000),
    "more bins than updates": ((), 1_700_000, (), 400_000),
    "beyond the caches": ((), 2_200_000, (), 600_000),
    "short rows": ((), 700, (3,), 60_000),
    "short rows, many bins": ((), 600_000, (3,), 90_000),
    "long rows": ((), 3000, (40,), 8000),
    "very long rows": ((), 3, (3000,), 70),
    "last axis": ((9,), 40, (), 20_000),
    "short last axis": ((30_000,), 3, (), 5),
    "middle axis": ((3,), 2000, (2, 5), 6000),
}


def labels(rng, pattern, bins, count):
    uniform = rng.integers(0, bins, count)
    if pattern == "hot":
        return np.where(rng.random(count) < 0.9, bins // 2, uniform)
    return np.sort(uniform) if pattern == "sorted" else uniform


@pytest.mark.parametrize("pattern", ["uniform", "sorted", "hot"])
@pytest.mark.parametrize("name", SHAPES)
@pytest.mark.parametrize("planned", [False, True])
def test_sums(rng, device, threads, name, pattern, planned):
    before, bins, after, count = SHAPES[name]
    index = labels(rng, pattern, bins, count)
    values = rng.standard_normal((*before, count, *after))
    start = rng.standard_normal((*before, bins, *after))
    expected = start.copy()
    np.add.at(expected, (*(slice(None),) * len(before), index), values)
    data, axis = ct.tensor(values, device=device), len(before)
    given = ct.Plan(ct.tensor(index, device=device), bins) if planned else index
    results = set()
    for count in (1, 2, 3, 8):
        threads(count)
        for summation in ("reproducible", "serial"):
            target = ct.tensor(start, device=device)
            ct.scatter_into(target, given, data, axis=axis, summation=summation)
            if summation == "serial":
                assert_same(target, expected, bits=True)
            else:
                results.add(values_of(target).tobytes())
    assert len(results) == 1
    assert_same(np.frombuffer(results.pop()), expected.ravel(), as_is=True, rtol=1e-7, atol=1e-8)


@pytest.mark.parametrize("name", SHAPES)
def test_every_option_at_once(rng, device, threads, name):
    threads(3)
    before, bins, after, count = SHAPES[name]
    lead = (slice(None),) * len(before)
    index = rng.integers(-bins // 8 - 1, bins + 2, count).astype(np.int32)
    source, where = rng.integers(-99, 99, count), rng.random(count) < 0.8
    weights = rng.integers(-3, 4, count).astype(np.float32)
    values = rng.integers(-9, 9, (*before, 99, *after)).astype(np.int16)
    kept = where & (index >= 0) & (index < bins)
    expected = np.zeros((*before, bins, *after))
    products = values[(*lead, source[kept])] * weights[kept].reshape(-1, *(1,) * len(after))
    np.add.at(expected, (*lead, index[kept]), products)
    index, source, where, weights, values = (
        disguise(rng, array, device) for array in (index, source, where, weights, values)
    )
    plain = {"source": source, "mode": "drop"}
    for given, options in ((index, plain), (ct.Plan(index, bins, **plain), {})):
        target = disguise(rng, np.zeros_like(expected), device)
        ct.scatter_into(
            target, given, values, axis=len(before), weights=weights, where=where, **options
        )
        assert_same(target, expected)


@pytest.mark.parametrize("op", ["set", "max"])
@pytest.mark.parametrize("name", SHAPES)
def test_picking_ops_with_negative_indices(rng, device, threads, name, op):
    threads(3)
    before, bins, after, count = SHAPES[name]
    lead = (slice(None),) * len(before)
    index = rng.integers(0, bins, count)
    index[rng.random(count) < 0.001] -= bins
    values = rng.standard_normal((*before, count, *after)).astype(np.float32)
    expected = np.zeros((*before, bins, *after), np.float32)
    target = ct.tensor(expected, device=device)
    if op == "max":
        np.maximum.at(expected, (*lead, index), values)
    else:
        written, from_end = np.unique(index[::-1] % bins, return_index=True)
        expected[(*lead, written)] = values[(*lead, count - 1 - from_end)]
    ct.scatter_into(target, index, ct.tensor(values, device=device), op, axis=len(before))
    assert_same(target, expected)


@pytest.mark.parametrize("summation", ["reproducible", "serial", "fastest"])
@pytest.mark.parametrize("name", SHAPES)
def test_one_late_bad_index_changes_nothing(rng, device, threads, name, summation):
    threads(3)
    before, bins, after, count = SHAPES[name]
    index = rng.integers(0, bins, count)
    index[-2] = bins
    target = ct.zeros((*before, bins, *after), device=device)
    with pytest.raises(IndexError, match=f"index {bins} at position {count - 2} "):
        ct.scatter_into(target, index, 1.0, axis=len(before), summation=summation)
    assert not values_of(target).any()


@pytest.mark.parametrize("side", [30, 1500])
def test_grid_with_ghost_cells(rng, device, threads, side):
    threads(3)
    rows, columns = rng.integers(-side, 2 * side, (2, 150_000, 2))
    mass = rng.standard_normal((150_000, 1))
    expected = np.zeros((side + 2, side + 2))
    np.add.at(expected[1:-1, -2:0:-1], (rows % side, columns.clip(0, side - 1)), mass)
    grid, dense = ct.zeros(expected.shape, device=device), ct.zeros((side, side), device=device)
    for target in (grid[1:-1, -2:0:-1], dense):
        ct.scatter_into(
            target, (rows, columns), ct.tensor(mass, device=device), mode=("wrap", "clip")
        )
    assert_same(grid, expected, rtol=1e-7, atol=1e-10)
    assert_same(grid[1:-1, -2:0:-1], values_of(dense))


@pytest.mark.parametrize("name", SHAPES)
def test_take(rng, device, threads, name):
    threads(3)
    before, bins, after, count = SHAPES[name]
    table = rng.integers(0, 100, (*before, bins, *after)).astype(rng.choice(["i1", "f4", "c16"]))
    index = rng.integers(0, bins, count)
    index[rng.random(count) < 0.001] -= bins
    expected = np.take(table, index, len(before))
    assert_same(ct.take(ct.tensor(table, device=device), index, len(before)), expected)
    out = disguise(rng, np.zeros_like(expected), device)
    ct.take(disguise(rng, table, device), disguise(rng, index, device), len(before), out)
    assert_same(out, expected)


def test_element_wise_gather_from_a_table_beyond_the_caches(rng, device, threads):
    threads(3)
    table = rng.random((2000, 1100))
    index = rng.integers(-2000, 2000, (1001, 1100))
    data = ct.tensor(table, device=device)[:, ::-1]
    assert_same(ct.gather(data, 0, index), np.take_along_axis(table[:, ::-1], index, 0))
    index[-1, -1] = 2000
    with pytest.raises(IndexError, match="index 2000"):
        ct.gather(data, 0, index)


@pytest.mark.parametrize(("dtype", "labels"), [("f4", "i8"), ("c16", "i4"), ("i4", "i4")])
@pytest.mark.parametrize("count", [1, 8])
def test_element_wise_gather_by_strips_of_columns(rng, threads, count, dtype, labels):
    threads(count)
    table = rng.integers(0, 30_000, (4100, 200), np.int16).astype(dtype)[::-1, :181]
    index = rng.integers(-4100, 4100, (2101, 170), labels)[:, 3:]
    expected = np.take_along_axis(table[:, :167], index, 0)
    assert_same(ct.gather(table, 0, index), expected)
    index[-1, -1] = 4100
    with pytest.raises(IndexError, match="index 4100"):
        ct.gather(table, 0, index)


@pytest.mark.parametrize("shift", [0, 1])
@pytest.mark.parametrize(
    ("dtype", "row"),
    [(dtype, ()) for dtype in ("i2", "f4", "f8", "c16")]
    + [("f4", (12,)), ("f8", (3,)), ("f4", (17,)), ("f4", (64,)), ("i2", (34,)), ("i2", (35,))],
)
def test_a_result_beyond_the_caches(rng, threads, dtype, row, shift):
    threads(3)
    table = rng.integers(0, 30_000, (1000, *row)).astype(dtype)
    index = rng.integers(0, 1000, (33 << 20) // table[0].nbytes + 3, np.int32)
    index[::100_001] -= 1000
    expected = table[index]
    memory = np.zeros(expected.size + 2, dtype)
    ct.take(table, index, 0, out=memory[shift : shift + expected.size].reshape(expected.shape))
    assert_same(memory, np.pad(expected.ravel(), (shift, 2 - shift)), as_is=True)


@pytest.mark.parametrize("busy", [0, 400])
def test_wide_rows_into_a_table_beyond_the_caches(rng, threads, busy):
    """Such rows are sorted first. The sums are of whole numbers, and so exact in any order."""
    bins, count, width = 3100, 9400, 1024
    index, source = rng.integers(-bins, bins, count), rng.integers(-50, 50, count)
    index[rng.integers(0, count, busy)] = 7
    rows = rng.integers(-9, 9, (50, width)).astype("f4")
    weights, where = rng.integers(-3, 4, count).astype("f4"), rng.random(count) < 0.9
    values = rows[source]

    def sums(factors):
        places = index % bins, np.arange(count)
        return scipy.sparse.csr_array((factors.astype("f4"), places), (bins, count)) @ values

    def scattered(*operands, **options):
        return ct.scatter_into(ct.zeros((bins, width), dtype="f4"), *operands, **options)

    threads(3)
    assert_same(scattered(index, values, weights=weights), sums(weights))
    assert_same(scattered(np.where(where, index, bins), values, where=where), sums(where))
    assert_same(scattered(index, rows, source=source, mode="drop"), sums(index >= 0))
    expanded = np.broadcast_to(index[:, None], values.shape)
    target = ct.zeros((bins, width), dtype="f4").scatter_add_(0, expanded, values)
    assert_same(target, sums(np.ones(count)))
    last = np.zeros((bins, width), "f4")
    last[index] = values
    assert_same(scattered(index, values, "set"), last)
    highest = np.full((bins, 8), -9, "f4")
    np.maximum.at(highest, index, values[:, :8])
    found = ct.aggregate(index % bins, values, "max", size=bins, fill_value=-9)
    assert_same(found[:, :8], highest)
    index[-2], before = bins, values_of(target).copy()
    with pytest.raises(IndexError, match=f"index {bins} at position {count - 2} "):
        ct.scatter_into(target, index, values, "set")
    assert_same(target, before)


@pytest.mark.parametrize("dtype", ["f4", "f8", "c8"])
def test_planned_scatter_beyond_the_caches(rng, device, threads, dtype):
    threads(3)
    index = rng.integers(-100_000, 4_300_000, 1_200_000)
    index[1000:40_000] = 77
    values = rng.standard_normal(index.size).astype(dtype)
    expected = np.zeros(4_200_000, np.result_type(dtype, "f4"))
    kept = (index >= 0) & (index < expected.size)
    np.add.at(expected, index[kept], values[kept])
    plan = ct.Plan(ct.tensor(index, device=device), expected.size, mode="drop")
    data = ct.tensor(values, device=device)
    target = ct.zeros(expected.size, dtype=dtype, device=device)
    assert_same(ct.scatter_into(target, plan, data, summation="serial"), expected)
    assert_same(ct.aggregate(plan, data), expected, rtol=1e-4, atol=1e-5)


def test_planned_sum_over_a_source_beyond_the_caches(rng, device, threads):
    dst, src = rng.integers(0, 3000, 60_000), rng.integers(-70_000, 70_000, 60_000)
    weights, where = rng.random(60_000), rng.random(60_000) < 0.9
    x = rng.random((70_000, 32))
    expected = scipy.sparse.coo_array((weights * where, (dst, src % 70_000)), (3000, 70_000)) @ x
    plan = ct.Plan(ct.tensor(dst, device=device), 3000, source=src)
    x, weights = ct.tensor(x, device=device), ct.tensor(weights, device=device)
    results = set()
    for count in (1, 3):
        threads(count)
        results.add(values_of(ct.aggregate(plan, x, weights=weights, where=where)).tobytes())
    assert len(results) == 1
    assert_same(np.frombuffer(results.pop()), expected.ravel(), as_is=True, rtol=1e-7)


@pytest.mark.parametrize("planned", [False, True])
def test_source_needs_no_temporary(rng, planned):
    dst, src = rng.integers(0, 2000, (2, 100_000))
    weights, x = rng.random(100_000, np.float32), rng.random((2000, 64), np.float32)
    index, options = (ct.Plan(dst, 2000, source=src), {}) if planned else (dst, {"source": src})
    out = np.zeros_like(x)
    tracemalloc.start()
    ct.scatter_into(out, index, x, weights=weights, **options)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 100_000 * 64 * 4 / 4
    assert_same(out[7], (weights[dst == 7, None] * x[src[dst == 7]]).sum(0), as_is=True, rtol=1e-5)


@pytest.mark.parametrize("repeated", [(0,), (1,), (2,), (0, 2), (1, 2), (0, 1, 2)])
def test_every_entry_of_an_expanded_index_is_checked(rng, repeated):
    shape = (70, 90, 8)
    given = rng.integers(0, 8, [1 if d in repeated else n for d, n in enumerate(shape)])
    index, values = np.broadcast_to(given, shape), rng.integers(0, 9, shape)
    target, expected = ct.zeros(shape, dtype=np.int64), np.zeros(shape, np.int64)
    rows, columns, _ = np.indices(shape, sparse=True)
    np.add.at(expected, (rows, columns, index), values)
    np.testing.assert_array_equal(target.scatter_add_(2, index, values), expected)
    for position in (0, given.size // 2, -1):
        kept, given.flat[position] = given.flat[position], 8
        with pytest.raises(IndexError, match="index 8"):
            target.scatter_add_(2, index, values)
        given.flat[position] = kept
    np.testing.assert_array_equal(target, expected)
