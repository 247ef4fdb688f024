"""A call's memory follows its updates, and it changes no cell that they do not name."""

import threading
import tracemalloc
import warnings

import numpy as np
import pytest

import ctensor as ct
from ctensor._array.dispatch import call
from ctensor._indexed import scatter
from tests.scatter.oracle import small_numbers
from tests.support import assert_same

ROWS, WIDTH = 20_000, 32
INDEX = np.array([7, ROWS - 1, 7, 0, 123, -5])
EVERYWHERE = np.repeat(INDEX[:, None], WIDTH, 1)
VALUES = np.arange(len(INDEX) * WIDTH).reshape(-1, WIDTH) % 5


def table_of(kind, shape=(ROWS, WIDTH)):
    """Small whole numbers, in a dtype or a layout."""
    if kind == "field":
        table = np.zeros(shape, [("flag", "u1"), ("value", "f8")])["value"]
    elif kind == "transposed":
        table = np.zeros(shape[::-1]).T
    else:
        table = np.zeros(shape, kind)
    table[...] = np.arange(shape[-1]) % 3
    return table


def peak_of(work):
    tracemalloc.start()
    try:
        return work(), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def mean_into(table, include_self):
    for row in set(INDEX % ROWS):
        terms = [*VALUES[row == INDEX % ROWS], *[table[row]] * include_self]
        table[row] = np.mean(terms, 0)


def replace_by_largest(table):
    table[INDEX] = 0
    np.maximum.at(table, INDEX, VALUES)


WRITES = {
    "index_add_": (
        lambda t: ct.index_add_(t, 0, INDEX, VALUES),
        lambda t: np.add.at(t, INDEX, VALUES),
    ),
    "at": (lambda t: ct.add.at(t, INDEX, VALUES), lambda t: np.add.at(t, INDEX, VALUES)),
    "scatter_add_": (
        lambda t: ct.scatter_add_(t, 0, EVERYWHERE, VALUES),
        lambda t: np.add.at(t, INDEX, VALUES),
    ),
    "two indices": (
        lambda t: ct.scatter_into(t, (INDEX, -1), 2, mode=("drop", "wrap")),
        lambda t: np.add.at(t, (INDEX[:-1], -1), 2),
    ),
    "masked": (
        lambda t: ct.scatter_into(t, [3, ROWS], 1, where=[np.arange(WIDTH) < 2, [False] * WIDTH]),
        lambda t: np.add.at(t, (3, [0, 1]), 1),
    ),
    "put": (lambda t: ct.put(t, INDEX, 9), lambda t: np.put(t, INDEX, 9)),
    "include_self": (
        lambda t: ct.scatter_reduce_(t, 0, EVERYWHERE, VALUES, "amax", include_self=False),
        replace_by_largest,
    ),
    "mean": (lambda t: ct.index_reduce_(t, 0, INDEX, VALUES, "mean"), lambda t: mean_into(t, True)),
}


@pytest.mark.parametrize("kind", ["f2", ">f2", ">f8", ">c16", "field", "transposed"])
@pytest.mark.parametrize("name", WRITES)
def test_a_few_writes_copy_no_table(name, kind):
    ours, plain = WRITES[name]
    table, expected = table_of(kind), table_of(kind)
    ours(table_of(kind))  # the first call may import numpy.ma
    _, peak = peak_of(lambda: ours(table))
    plain(expected)
    np.testing.assert_allclose(table, expected, 1e-3)
    assert peak < table.size // 4


@pytest.mark.parametrize("kind", [">f8", ">c8", "field", "transposed"])
@pytest.mark.parametrize(
    ("ours", "plain"),
    [
        (lambda t: ct.take(t, INDEX, 0), lambda t: t[INDEX]),
        (lambda t: ct.take(t, INDEX, mode="clip"), lambda t: t.take(INDEX, mode="clip")),
        (lambda t: ct.take(t, -1), lambda t: t[-1, -1]),
        (lambda t: ct.index_select(t, 0, INDEX), lambda t: t[INDEX]),
        (lambda t: ct.gather(t, 0, EVERYWHERE[:, :3]), lambda t: t[INDEX, :3]),
        (lambda t: ct.take_along_axis(t, INDEX, None), lambda t: t.take(INDEX)),
    ],
)
def test_a_few_reads_copy_no_table(rng, ours, plain, kind):
    table = table_of(kind)
    table[INDEX] = rng.integers(0, 99, VALUES.shape)
    found, peak = peak_of(lambda: ours(table))
    assert_same(found, np.asarray(plain(table), table.dtype.newbyteorder("=")))
    assert peak < table.size // 4


@pytest.mark.parametrize("kind", ["f2", ">f8", "transposed"])
@pytest.mark.parametrize(
    "refused",
    [
        lambda t: ct.scatter_into(t, [0, ROWS], 1),
        lambda t: ct.take(t, [0, ROWS], 0),
        lambda t: ct.take(t, [0, t.size]),
        lambda t: ct.put(t, [0, t.size], 1),
        lambda t: ct.index_reduce_(t, 0, [0, ROWS], VALUES[:2], "mean"),
    ],
)
def test_a_bad_index_is_named_and_changes_nothing(refused, kind):
    table = table_of(kind)
    with pytest.raises(IndexError, match=r"index (\d+) at position 1 .* axis 0 with size \1"):
        refused(table)
    assert np.array_equal(table, table_of(kind))


@pytest.mark.parametrize("updates", [5, 400_000])
def test_a_plan_writes_into_a_view_with_ghost_cells(rng, device, updates):
    grid, expected = ct.zeros(502, 502, device=device), np.zeros((502, 502))
    index = tuple(rng.integers(0, 500, (2, updates)))
    plan = ct.Plan(index, (500, 500)).to(device)
    ct.scatter_into(grid[1:-1, 1:-1], plan, 0.0)  # a first call may import modules
    _, peak = peak_of(lambda: ct.scatter_into(grid[1:-1, 1:-1], plan, 1.0))
    np.add.at(expected[1:-1, 1:-1], index, 1)
    assert_same(grid, expected)
    assert updates > 5 or peak < grid.size // 4


@pytest.mark.parametrize("updates", [5, 400_000])
def test_a_plan_gathers_from_a_view_with_ghost_cells(rng, device, updates):
    cells = rng.random((502, 502, 2))
    index = rng.integers(0, 500, (2, updates))
    index[0, 0] = -1
    plan = ct.Plan(tuple(index), (500, 500), mode="drop").to(device)
    view = ct.tensor(cells, device=device)[1:-1, 1:-1]
    found, peak = peak_of(lambda: plan.gather(view, fill_value=7))
    expected = cells[1:-1, 1:-1][tuple(index)]
    expected[0] = 7
    assert_same(found, expected)
    assert updates > 5 or peak < view.size // 4


@pytest.mark.parametrize("planned", [False, True])
@pytest.mark.parametrize(("dtype", "op"), [("i4", "max"), ("u1", "set"), ("?", "sum")])
def test_only_the_rows_that_a_source_names_are_read(monkeypatch, dtype, op, planned):
    values, index, source = np.arange(1_000_000), [0, 2, 1], [5, 0, 77]
    values[1] = 2**40
    places = ct.Plan(index, 3, source=source) if planned else index
    scanned = []

    def counting(function, *operands):
        scanned.extend(operand.size for operand in operands)
        return call(function, *operands)

    monkeypatch.setattr(scatter, "call", counting)
    table = np.zeros(3, dtype)
    _, peak = peak_of(lambda: ct.scatter_into(table, places, values, op, source=source))
    assert_same(ct.tensor(table), np.array([5, 77, 0]).astype(dtype))
    assert peak < values.size // 4 and max(scanned, default=0) <= len(source)
    if op != "sum":
        assert scanned
        with pytest.raises(OverflowError, match=str(2**40)):
            ct.scatter_into(table, index, values, op, source=[0, 1, 2])


@pytest.mark.parametrize("kind", ["i8", ">f4", "tensor"])
def test_a_broadcast_row_is_converted_once(rng, kind):
    table, index = ct.zeros(50, WIDTH), rng.integers(0, 40, ROWS)
    row = np.arange(WIDTH, dtype="i2" if kind == "tensor" else kind)
    rows = np.broadcast_to(row, (ROWS, WIDTH))
    rows = ct.asarray(rows) if kind == "tensor" else rows
    _, peak = peak_of(lambda: table.__setitem__(index, rows))
    assert_same(table, np.where(np.arange(50)[:, None] < 40, row, 0.0).astype(float))
    assert peak < ROWS * WIDTH // 4
    with pytest.raises(ValueError, match="broadcast"):
        table[index[:5]] = rows


@pytest.mark.parametrize("updates", [3, 3000])
@pytest.mark.parametrize("axis", [0, 1, 2])
def test_float16_sums_round_once_along_any_axis(rng, device, axis, updates):
    expected = small_numbers(rng, np.roll((3000, 2, 3), axis), "f4")
    table = ct.tensor(expected, ct.float16, device=device)
    index = rng.integers(-2, 2, updates)
    ct.scatter_into(table, index, 2.0**-10, axis=axis)
    np.add.at(expected, (*[slice(None)] * axis, index), 2.0**-10)
    assert_same(table, expected.astype("f2"))


@pytest.mark.parametrize("planned", [False, True])
def test_source_rows_of_the_target_are_read_before_any_is_written(rng, device, planned):
    expected = small_numbers(rng, (ROWS, WIDTH), "f8")
    table, index, source = ct.tensor(expected, device=device), [1, 2, 2], [2, 1, -1]
    places = ct.Plan(index, ROWS, source=source).to(device) if planned else index
    _, peak = peak_of(lambda: ct.scatter_into(table, places, table, source=source))
    np.add.at(expected, index, expected[source])
    assert_same(table, expected)
    assert peak < table.size // 4
    with pytest.raises(IndexError, match=f"source {ROWS} at position 1"):
        ct.scatter_into(table, [0, 1], table, source=[0, ROWS])


def test_values_that_may_not_fit_need_no_trial_table(device):
    table = ct.zeros(1_000_000, dtype=ct.int8, device=device)
    _, peak = peak_of(lambda: ct.scatter_into(table, [4, -1], [5, 300], "max", mode="drop"))
    assert peak < table.size // 4
    with pytest.raises(OverflowError, match="300"):
        ct.scatter_into(table, [4, -1], [9, 300], "max")
    assert (table[4].item(), table[-1].item()) == (5, 0)


@pytest.mark.parametrize("kind", ["f8", ">f8", "sliced"])
def test_a_mask_writes_and_reads_without_coordinates(rng, kind):
    shape = (8, 30, 31, 33)
    table = ct.zeros(8, 30, 32, 66)[:, :, 1:, ::-2] if kind == "sliced" else np.zeros(shape, kind)
    mask = rng.random(shape) < 0.5
    _, peak = peak_of(lambda: ct.masked_fill_(table, mask, 2))
    assert np.array_equal(table, mask * 2)
    assert peak < mask.size
    numbers = np.arange(mask.size, dtype=float)
    ct.masked_scatter_(table, mask, numbers)
    assert_same(ct.masked_select(table, mask), numbers[: mask.sum()])


@pytest.mark.parametrize("updates", [4, 20_000])
@pytest.mark.parametrize("kind", ["f2", ">f8", ">i8", "field"])
def test_threads_may_write_disjoint_cells(kind, updates):
    table, rounds = table_of(kind, (40_000,)), 30
    table[...] = 0

    def work(parity):
        for _ in range(rounds):
            ct.scatter_into(table, np.arange(updates) * 2 + parity, 1)

    workers = [threading.Thread(target=work, args=(parity,)) for parity in (0, 1)]
    for worker in workers:
        worker.start()
    for worker in workers:
        worker.join()
    assert (table[: 2 * updates] == rounds).all() and not table[2 * updates :].any()


@pytest.mark.parametrize("dtype", ["f2", "f4", "f8", ">f8", "c16"])
@pytest.mark.parametrize("ufunc", ["add", "subtract", "multiply"])
def test_at_reports_overflow_after_writing(ufunc, dtype):
    largest = np.finfo(dtype).max
    table = np.array([largest, 1], dtype)
    value = np.array(-largest if ufunc == "subtract" else largest, dtype)
    with np.errstate(over="raise"), pytest.raises(FloatingPointError, match="overflow"):
        getattr(ct, ufunc).at(table, [0], value)
    assert np.isinf(table[0])


def test_at_follows_errstate_on_every_thread(threads):
    threads(4)
    table, index = ct.zeros(4_000_000), np.arange(4_000_000)
    with np.errstate(all="raise"):
        ct.multiply.at(table, np.random.default_rng(0).permutation(index), 1e308)
        ct.add.at(table, index, 1e308)
    table[:-1] = 0
    with pytest.warns(RuntimeWarning, match="overflow"):
        ct.add.at(table, index, 1e308)
    with np.errstate(invalid="raise"), pytest.raises(FloatingPointError, match="invalid"):
        ct.add.at(table, [-1], -np.inf)
    with warnings.catch_warnings(action="error"), np.errstate(all="ignore"):
        ct.add.at(table, [0], 1e308)


@pytest.mark.parametrize(("count", "replacement"), [(1, False), (3, True), (3, False)])
@pytest.mark.parametrize("padding", [0, 20])
def test_multinomial_draws_from_many_rows_at_once(rng, count, replacement, padding):
    weights = np.array([0, 1, 0, 2, 5, 0] + [0] * padding)
    draws = ct.multinomial(np.tile(weights, (20_000, 1)), count, replacement, generator=rng).numpy()
    shares = np.bincount(draws[:, 0], minlength=len(weights)) / len(draws)
    np.testing.assert_allclose(shares, weights / 8, 0.08)
    if count == 3 and not replacement:
        assert (np.sort(draws) == [1, 3, 4]).all()
        with pytest.raises(ValueError, match="larger sample"):
            ct.multinomial([weights, weights], 4)


@pytest.mark.parametrize("rows", [2, ROWS])
def test_a_mean_into_a_target_skips_masked_values(rows):
    source = np.ma.array([[1.0, 9e9], [3.0, 9e9], [9e9, 9e9]], mask=[[0, 1], [0, 1], [1, 1]])
    table = ct.index_reduce_(
        np.full((rows, 2), 7.0), 0, [1, 1, 1], source, "mean", include_self=False
    )
    assert table[:2].tolist() == [[7, 7], [2, 7]]
