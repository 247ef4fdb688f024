import tracemalloc

import numpy as np
import pytest

import ctensor as ct
from tests.support import DTYPES, assert_same


def whole_numbers(rng, shape, dtype="float64"):
    """Small enough that every order of summing them is exact."""
    parts = rng.integers(0 if np.dtype(dtype).kind in "bu" else -3, 4, (2, *shape))
    return (parts[0] + 1j * parts[1] if np.dtype(dtype).kind == "c" else parts[0]).astype(dtype)


def check(a, i, b, j, device):
    tables = [ct.tensor(table, device=device) for table in (a, b)]
    found = ct.take_dot(tables[0], i, tables[1], j)
    assert_same(found, (a[i] * b[j]).sum(-1), device=device)


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
@pytest.mark.parametrize("width", [1, 3, 8, 16, 29, 64])
def test_every_dtype(dtype, width, device, rng):
    a, b = whole_numbers(rng, (7, width), dtype), whole_numbers(rng, (5, width), dtype)
    check(a, rng.integers(-7, 7, 40), b, rng.integers(-5, 5, 40), device)


@pytest.mark.parametrize(
    ("a", "i", "b", "j"),
    [
        ((6, 4, 8), (2500,), (6, 4, 8), (2500,)),
        ((6, 2, 3, 5), (4, 3), (6, 2, 1, 5), (3,)),
        ((6, 1, 9), (4, 1), (6, 3, 1), (1, 5)),
        ((6, 5003), (3,), (6, 5003), ()),
        ((6, 4), (), (6, 4), ()),
        ((6, 4), (0,), (6, 4), (0,)),
        ((6, 0), (3,), (6, 0), (3,)),
        ((6, 0, 2), (3,), (6, 0, 2), (3,)),
    ],
)
def test_shapes_broadcast(a, i, b, j, device, rng):
    a, b = whole_numbers(rng, a, "float32"), whole_numbers(rng, b, "int16")
    check(a, rng.integers(0, 6, i), b, rng.integers(0, 6, j), device)


@pytest.mark.parametrize("index_dtype", ["i1", "i4", "u4", "u8"])
@pytest.mark.parametrize(
    "view",
    [
        lambda x: x[::-1, ::-1],
        lambda x: x[:, :, 1:9],
        lambda x: x[:, :, :9],
        lambda x: x[::2, :, ::2],
        lambda x: x.T,
    ],
)
def test_views(view, index_dtype, device, rng):
    table, (i, j) = whole_numbers(rng, (12, 3, 16)), rng.integers(0, 6, (9, 2), index_dtype).T
    ours = view(ct.tensor(table, device=device))
    assert_same(ct.take_dot(ours, i, ours, j), (view(table)[i] * view(table)[j]).sum(-1))


def test_narrow_integers_do_not_wrap(device):
    table = ct.tensor([[100, 100]], dtype=ct.int8, device=device)
    assert_same(ct.take_dot(table, [0], table, [0]), np.array([20_000]))


def test_long_float32_rows_keep_their_digits(device):
    table = ct.full((1, 300_000), 0.1, dtype=ct.float32, device=device)
    assert_same(ct.take_dot(table, [0], table, [0]), np.float32([3000]), rtol=5e-6)


def test_bits_depend_on_neither_threads_nor_alignment(threads, device, rng):
    table, (i, j) = rng.normal(size=(50, 41)).astype("f4"), rng.integers(0, 50, (2, 6000))
    shifted = ct.tensor(table, device=device)[:, 1:]
    results = []
    for count, a in ((1, shifted), (2, shifted.clone()), (7, shifted)):
        threads(count)
        results.append(ct.take_dot(a, i, a, j))
    assert_same(results[1:], [results[0]] * 2, bits=True)
    assert_same(results[0], (table[i, 1:] * table[j, 1:]).sum(-1), atol=1e-4)


@pytest.mark.parametrize(
    ("a", "i", "b", "j", "error", "message"),
    [
        (
            (3, 2),
            [0, 3],
            (4, 2),
            [0, 3],
            IndexError,
            "i's index 3 at position 1 .* axis 0 of a with size 3",
        ),
        ((3, 2), [0, 1], (4, 2), [-5, 0], IndexError, "j's index -5 at position 0 .* axis 0 of b"),
        ((3, 2), np.uint64([2**64 - 1]), (4, 2), [0], IndexError, "i's index 18446744073709551615"),
        ((0, 2), [0], (4, 2), [0], IndexError, "size 0"),
        ((3, 0), [7], (4, 0), [0], IndexError, "i's index 7"),
        ((3, 2), [0, 1], (4, 2), [0, 1, 2], ValueError, r"i and j have shapes \(2,\) and \(3,\)"),
        ((3, 2), [0], (4, 3), [0], ValueError, "rows of a and b"),
        ((3,), [0], (3,), [0], ValueError, r"at least two.*shape \(rows, width\)"),
        ((3, 2), [0], (3, 2, 2), [0], ValueError, "same number of axes"),
        ((3, 2), [0.5], (3, 2), [0], TypeError, "i must hold integers.*order of the arguments"),
    ],
)
def test_bad_input(a, i, b, j, error, message, device):
    with pytest.raises(error, match=message):
        ct.take_dot(ct.ones(a, device=device), i, ct.ones(b, device=device), j)


def test_masked_tables_are_refused():
    table = np.ma.masked_equal([[1.0, 2.0]], 2)
    with pytest.raises(TypeError, match="masked"):
        ct.take_dot(table, [0], table, [0])


@pytest.mark.gpu
def test_devices_must_match():
    with pytest.raises(ValueError, match="different devices"):
        ct.take_dot(ct.ones((2, 2), device="cuda"), [0], ct.ones((2, 2)), [0])


@pytest.mark.unsanitized
def test_gathers_no_rows(rng):
    table, (i, j) = np.ones((100, 64)), rng.integers(0, 100, (2, 50_000))
    tracemalloc.start()
    ct.take_dot(table, i, table, j)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2 * i.nbytes


@pytest.mark.parametrize(
    ("row", "dtype", "dtypes"),
    [
        ((1, 512), "f8", ("i8", "i4")),
        ((16, 32), "f8", ("i2", "u8")),
        ((1, 1024), "f4", ("i4", "i8")),
        ((2, 512), "f4", ("i8", "i8")),
    ],
)
def test_edges_between_tables_beyond_the_caches(rng, threads, row, dtype, dtypes):
    """They are sorted into tiles first, which few edges at a time are not."""
    threads(3)
    a, b = (np.broadcast_to(rng.random((n, 1, row[1]), dtype), (n, *row)) for n in (4500, 4100))
    i, j = rng.integers(-4500, 4500, 40_000, dtypes[0]), rng.integers(0, 4100, 40_000, dtypes[1])
    found = np.asarray(ct.take_dot(a, i, b, j))
    parts = [ct.take_dot(a, i[k : k + 8000], b, j[k : k + 8000]) for k in range(0, 40_000, 8000)]
    assert_same(found, np.concatenate([np.asarray(part) for part in parts]), as_is=True, bits=True)
    expected = (a[i[::50]] * b[j[::50]]).sum(-1)
    assert_same(found[::50], expected, as_is=True, rtol=1e-12 if dtype == "f8" else 1e-5)
    j[-3] = 4100
    with pytest.raises(IndexError, match="j's index 4100 at position 39997"):
        ct.take_dot(a, i, b, j)
