"""Each of the CPU's methods, forced on small inputs, against a plain loop."""

import concurrent.futures
import threading
import zlib

import numpy as np
import pytest

import ctensor as ct
from tests.scatter.oracle import random_problem, small_numbers
from tests.support import assert_same

BINS, COUNT = 1500, 9003
DIVISIONS = ("slices", "owners", "neighbours", "buckets")
PATTERNS = ("random", "narrow", "sorted", "mesh", "crowded")
UFUNCS = {
    "sum": np.add,
    "prod": np.multiply,
    "min": np.minimum,
    "max": np.maximum,
    "and": np.bitwise_and,
    "or": np.bitwise_or,
}
# These decide how sums are split. Within each, every division must give the same bits.
each_split = pytest.mark.parametrize(
    "split",
    [{"lanes": lanes, "crowded": crowded} for lanes in (0, 3) for crowded in (False, True)],
    ids=["in order", "stretches", "lanes", "lanes and stretches"],
)


def labels(rng, pattern, bins=BINS, count=COUNT):
    index = rng.integers(0, bins, count)
    if pattern == "sorted":
        return np.sort(index)
    if pattern == "mesh":  # local, with a periodic seam
        return (np.arange(count) * bins // count + index % 30 - 15) % bins
    if pattern == "crowded":
        return np.where(rng.random(count) < 0.8, index[index % 5], index)
    if pattern == "narrow":
        return bins // 2 + index % (bins // 8)
    return index


@pytest.fixture
def divided(threads, force):
    """The result of a call, which has the same bits for every division and thread count."""

    def run(call, divisions=DIVISIONS, **split):
        results = []
        for division in divisions:
            force(division, **split)
            for count in (1, 2, 7):
                threads(count)
                results.append(np.array(call()))
        for result in results[1:]:
            assert_same(result, results[0], as_is=True, bits=True)
        return results[0]

    return run


@pytest.mark.parametrize("pattern", PATTERNS)
@pytest.mark.parametrize("dtype", ["u1", "i8", "f2", "f4", "f8", "c16"])
def test_serial_scatters_have_a_plain_loops_bits(rng, divided, pattern, dtype):
    index = labels(rng, pattern).astype(np.int32)
    is_integer = np.dtype(dtype).kind in "iu"
    values = (rng.random(2 * COUNT) * (99 if is_integer else 0.1)).astype(dtype)[::-2]
    plan = ct.Plan(index, BINS)
    for op in ["set", *UFUNCS] if is_integer else ["set", "sum", "prod", "min", "max"]:
        expected = np.ones(BINS, dtype)
        if op == "set":
            expected[index] = values
        else:
            with np.errstate(under="ignore"):
                UFUNCS[op].at(expected, index, values)
        for given, divisions in ((index, DIVISIONS), (plan, ["segments"])):

            def call(op=op, given=given):
                return ct.scatter_into(np.ones(BINS, dtype), given, values, op, summation="serial")

            assert_same(divided(call, divisions, lanes=3), expected, as_is=True, bits=True)


@each_split
@pytest.mark.parametrize("pattern", PATTERNS)
def test_weighted_sums_under_a_mask(rng, divided, pattern, split):
    index, where = labels(rng, pattern), rng.random(COUNT) < 0.9
    values, weights = rng.random(COUNT), rng.random(COUNT, np.float32)
    options = {"weights": weights, "where": where}
    result = divided(lambda: ct.scatter_into(np.ones(BINS), index, values, **options), **split)
    np.testing.assert_allclose(result, 1 + np.bincount(index, values * weights * where, BINS))


@pytest.mark.parametrize("odd_one", [0, 1, 1023, 4000, COUNT - 1])
@pytest.mark.parametrize("index_dtype", ["i4", "i8"])
@pytest.mark.parametrize(("cells", "given"), [("f8", "f8"), ("f8", "i8"), ("i4", "i4")])
def test_buckets_meet_an_odd_index_amid_plain_ones(
    rng, divided, cells, given, index_dtype, odd_one
):
    index = labels(rng, "random").astype(index_dtype)
    values = (1000 * rng.standard_normal(COUNT)).astype(given)

    def scattered(**options):
        def call():
            target = np.ones(BINS, cells)
            return ct.scatter_into(target, index, values, summation="serial", **options)

        return divided(call, ["buckets"])

    index[odd_one], expected = -3, np.ones(BINS, cells)
    np.add.at(expected, index, values)
    assert_same(scattered(), expected, as_is=True, bits=True)
    index[odd_one], expected = BINS, np.ones(BINS + 1, cells)
    np.add.at(expected, index, values)
    assert_same(scattered(mode="drop"), expected[:-1], as_is=True, bits=True)
    target = np.ones(BINS, cells)
    with pytest.raises(IndexError, match=f"at position {odd_one} "):
        ct.subtract.at(target, index, values)
    assert (target == 1).all()


def test_lanes_and_stretches_split_a_sum_where_they_say(rng, divided):
    index, values = np.zeros(1024, int), rng.standard_normal(1024)
    for split, parts in (({"lanes": 0}, 1), ({"lanes": 2}, 2), ({"lanes": 0, "crowded": True}, 4)):
        expected = np.cumsum(np.cumsum(values.reshape(parts, -1), 1)[:, -1])[-1:]
        found = divided(lambda: ct.scatter_into(np.zeros(1), index, values), **split)
        assert_same(found, expected, as_is=True, bits=True)


STATISTICS = {
    "count": len,
    "sum": np.sum,
    "mean": np.mean,
    "var": np.var,
    "min": np.min,
    "max": np.max,
    "first": lambda group: group[0],
    "last": lambda group: group[-1],
    "any": np.any,
    "logsumexp": lambda group: np.log(np.exp(group).sum()),
}


@each_split
@pytest.mark.parametrize("pattern", ["random", "mesh", "crowded"])
@pytest.mark.parametrize(("dtype", "skipna"), [("i8", False), ("f4", False), ("f8", True)])
def test_positions_and_several_ops(rng, divided, pattern, dtype, skipna, split):
    index, values = labels(rng, pattern, 200), rng.integers(0, 9, COUNT).astype(dtype)
    if skipna:
        values[rng.random(COUNT) < 0.3] = np.nan
    groups = [np.flatnonzero((index == label) & (values == values)) for label in range(200)]
    expected = [
        [statistic(values[group].astype(float)) for group in groups]
        for statistic in STATISTICS.values()
    ]
    expected.append([group[np.argmax(values[group])] for group in groups])
    ops = (*STATISTICS, "argmax")

    def call(given):
        return [each.numpy() for each in ct.aggregate(given, values, ops, size=200, skipna=skipna)]

    plan = ct.Plan(index, 200)
    np.testing.assert_allclose(divided(lambda: call(index), **split), expected, 1e-6)
    np.testing.assert_allclose(divided(lambda: call(plan), ["segments"]), expected, 1e-6)


@each_split
@pytest.mark.parametrize("pattern", ["random", "crowded"])
@pytest.mark.parametrize("width", [3, 20])
@pytest.mark.parametrize("layout", ["rows", "columns", "ghosts", "source", "each element"])
def test_rows(rng, divided, pattern, width, layout, split):
    index, rows, options = labels(rng, pattern), rng.random((COUNT, width)), {}
    given = np.asfortranarray(rows) if layout == "columns" else rows
    if layout == "source":
        options["source"] = rng.integers(0, COUNT, COUNT)
        rows = rows[options["source"]]
    if layout == "each element":
        options["where"] = rng.random(rows.shape) < 0.5
        rows = rows * options["where"]

    def call():
        table = np.zeros((BINS, width), order="F" if layout == "columns" else "C")
        if layout == "ghosts":
            table = np.zeros((BINS + 2, 2 * width + 2))[-2:0:-1, 1:-1:2]
        return ct.scatter_into(table, index, given, **options)

    expected = [np.bincount(index, column, BINS) for column in rows.T]
    np.testing.assert_allclose(divided(call, **split).T, expected)


@each_split
@pytest.mark.parametrize("series", [2, 9, 19])
@pytest.mark.parametrize("op", ["count", "sum", "mean", "var", "max", "last"])
def test_series_skip_nan(rng, divided, op, series, split):
    index, values = np.arange(1300) // 30 % 12, rng.random((series, 1300))
    values[values < 0.2] = np.nan
    expected = [
        [STATISTICS[op](row[(index == label) & (row == row)]) for label in range(12)]
        for row in values
    ]
    found = divided(lambda: ct.aggregate(index, values, op, axis=-1, skipna=True), **split)
    np.testing.assert_allclose(found, expected)


@each_split
def test_any_layout_mode_and_operand(rng, threads, force, split):
    threads(3)
    for division in (*DIVISIONS, "segments") * 30:
        problem = random_problem(rng, "f8", negatives=division != "segments")
        expected = small_numbers(rng, problem.shape, "f8")
        target = ct.tensor(expected)
        index, values, options = problem.arguments(rng, "cpu", planned=division == "segments")
        for _, key, value, weight in problem.updates():
            expected[key] += value * (1 if weight is None else weight)
        force(division, **split)
        assert_same(ct.scatter_into(target, index, values, **options), expected)
        force()


@pytest.mark.parametrize("axis", [0, 1])
def test_an_element_wise_index(rng, divided, axis):
    index, values = rng.integers(0, 40, (40, 250)), rng.standard_normal((40, 250))
    key = list(np.indices(index.shape))
    key[axis] = index
    expected = np.zeros(index.shape)
    np.add.at(expected, tuple(key), values)
    found = divided(
        lambda: ct.scatter_add(np.zeros(index.shape), axis, index, values), ["axis", *DIVISIONS]
    )
    assert_same(found, expected, as_is=True, bits=True)


@each_split
@pytest.mark.parametrize("pattern", PATTERNS)
def test_a_bad_index_changes_nothing(rng, threads, force, pattern, split):
    index, target = labels(rng, pattern), np.zeros(BINS)
    index[-5] = BINS
    threads(7)
    for division in DIVISIONS:
        force(division, **split)
        with pytest.raises(IndexError, match=str(BINS)):
            ct.scatter_into(target, index, 1.0)
        with pytest.raises(IndexError, match=str(BINS)):
            ct.aggregate(index, 1.0, size=BINS)
    assert not target.any()


@pytest.mark.parametrize("count", [1, 2])
@pytest.mark.parametrize("width", [1, 20])
def test_buckets_check_every_round_before_the_first_writes(rng, threads, force, count, width):
    threads(count)
    force("buckets", lanes=0)
    index, values = labels(rng, "random", count=30_001), rng.random((30_001, width))
    target = np.zeros((BINS, width))
    for position in (0, *rng.integers(0, len(index), 20), len(index) - 1):
        spoiled = index.copy()
        spoiled[position] = BINS
        with pytest.raises(IndexError, match=f"position {position} "):
            ct.scatter_into(target, spoiled, values)
    assert not target.any()
    ct.scatter_into(target, spoiled, values, where=spoiled < BINS)
    assert_same(target[:, 0], np.bincount(index[:-1], values[:-1, 0]), as_is=True, bits=True)


def test_buckets_lose_no_update_beside_an_index_that_is_rewritten(threads, force):
    threads(1)
    force("buckets", lanes=0)
    index, done = np.arange(512) % 8, threading.Event()
    turns = np.tile([-1, 0], 1 << 17)
    first = np.lib.stride_tricks.as_strided(index, turns.shape, (0,))

    def rewrite():
        while not done.is_set():
            first[...] = turns

    writer = threading.Thread(target=rewrite)
    writer.start()
    try:
        for _ in range(50):  # and each row reads the index anew
            counts = ct.scatter_into(np.zeros((2000, 8)), index, 1.0, axis=1, mode="drop")
            assert (counts[:, 1:] == 64).all()
    finally:
        done.set()
        writer.join()


@each_split
@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("dtype", ["i2", "f4", "f8", "c8", "c16"])
def test_buckets_move_crowded_values_of_any_size(rng, divided, dtype, weighted, split):
    index, values = labels(rng, "crowded"), rng.integers(-99, 99, COUNT).astype(dtype)
    weights = rng.integers(1, 5, COUNT).astype("f4") if weighted else None
    found = divided(
        lambda: ct.scatter_into(np.zeros(BINS, "c16"), index, values, weights=weights),
        ["buckets"],
        **split,
    )
    terms = values.real * weights if weighted else values.real
    assert_same(found, np.bincount(index, terms, BINS).astype("c16"), as_is=True)


@pytest.mark.parametrize("dtype", ["u1", "i8", "f4", "f8", "c16"])
@pytest.mark.parametrize("bins", [3, 20_000])
def test_one_value_for_every_binned_point(rng, threads, dtype, bins):
    points = rng.uniform(-0.1, 1.1, 300_001)
    counts = np.histogram(points, bins, (0, 1))[0]
    for count in (1, 3):
        threads(count)
        found = ct.scatter_into(np.ones(bins, dtype), ct.Bins(points, bins, (0, 1)), 3)
        assert_same(found, (1 + 3 * counts).astype(dtype), as_is=True)


def test_what_rounds_never_follows_the_threads(rng, threads):
    for _ in range(12):
        bins, width = int(10 ** rng.uniform(0, 6)), int(rng.choice([1, 1, 3, 8]))
        count = int(10 ** rng.uniform(5, 6.4)) // width
        index, values = labels(rng, "crowded", bins, count), rng.random((count, width), np.float32)
        found = set()
        for team in (1, 3, 16):
            threads(team)
            found.add(ct.scatter_into(np.zeros((bins, width), "f4"), index, values).tobytes())
        assert len(found) == 1


@pytest.mark.parametrize("dtype", ["i8", "f8"])
def test_lanes_leave_other_threads_cells_alone(rng, force, dtype):
    force(lanes=2)
    table, half = np.zeros(8000, dtype), rng.integers(0, 4000, 70_000)

    def add(start):
        index = half + start
        for _ in range(300):
            ct.scatter_into(table, index, 1)

    with concurrent.futures.ThreadPoolExecutor(2) as pool:
        list(pool.map(add, [0, 4000]))
    assert_same(
        table, np.tile(300 * np.bincount(half, minlength=4000), 2).astype(dtype), as_is=True
    )


def test_runs_leave_the_cells_of_empty_bins_alone(threads):
    table, even = np.zeros(4000), np.repeat(np.arange(0, 4000, 2), 20)
    values = np.ones(len(even))

    def add(plan):
        for _ in range(3000):
            ct.scatter_into(table, plan, values)

    threads(1)
    with concurrent.futures.ThreadPoolExecutor(2) as pool:
        list(pool.map(add, [ct.Plan(even, 4000), ct.Plan(even + 1, 4000)]))
    assert_same(table, np.full(4000, 60_000.0), as_is=True)


def test_a_crowded_row_keeps_what_others_add_to_its_masked_cells(rng, threads, force):
    force(lanes=0, crowded=True)
    table, index = np.zeros((3000, 2)), labels(rng, "crowded", 3000, 200_000)

    def add(column):
        where = np.tile(np.arange(2) == column, (len(index), 1))
        for _ in range(8):
            ct.scatter_into(table, index, 1.0, where=where)

    threads(1)
    with concurrent.futures.ThreadPoolExecutor(2) as pool:
        list(pool.map(add, [0, 1]))
    counts = np.bincount(index, minlength=len(table))
    assert_same(table.T, np.tile(8.0 * counts, (2, 1)), as_is=True)


def test_a_variance_of_special_values_has_the_same_bits_in_runs_and_out_of_them(rng, threads):
    bins, count = 40_000, 600_000
    plan = ct.Plan(np.sort((rng.random(count) ** 2 * bins).astype(np.int64)), 3 * bins)
    values = rng.choice([np.nan, -np.nan, np.inf, -np.inf, 1.0, 2.0], count)
    found = set()
    for number in (1, 2, 16):
        threads(number)
        found.add(ct.aggregate(plan, values, ("min", "max", "mean", "var")).var.numpy().tobytes())
    assert len(found) == 1


def noise(count, salt):
    """Integers below 2^32 that no change to NumPy's generators can alter."""
    mixed = (np.arange(count, dtype=np.uint64) + salt) * np.uint64(0x9E3779B97F4A7C15)
    mixed ^= mixed >> 29
    return (mixed * np.uint64(0xBF58476D1CE4E5B9) >> 32).astype(np.int64)


CHECKSUMS = {
    (1000, "sum", False): 3109620658,
    (200_000, "sum", False): 1991635804,
    (200_000, "sum", True): 3369559752,
    (2_500_000, "sum", True): 1622505406,
    (30_000, "var", False): 2341508748,
}


@pytest.mark.parametrize(("bins", "op", "crowded"), CHECKSUMS)
def test_every_build_and_thread_count_gives_the_stored_bits(threads, bins, op, crowded):
    index, values = noise(2_200_003, 1) % bins, noise(2_200_003, 1 << 40) / 3
    if crowded:
        index[::3] %= 4
    found = set()
    for count in (1, 2, 5, 64):
        threads(count)
        found.add(zlib.crc32(ct.aggregate(index, values, op, size=bins).numpy().tobytes()))
    assert found == {CHECKSUMS[bins, op, crowded]}
