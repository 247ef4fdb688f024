"""Faults that other libraries have had in scatter and gather, on every spelling."""

import contextlib
import threading

import numpy as np
import pytest

import ctensor as ct
from tests.indexing.layouts import on
from tests.indexing.spellings import INDEXED_WRITES, MASKED_WRITES, READERS, WRITERS, each
from tests.support import assert_same, values_of

each_writer = each("writer", WRITERS)
each_reader = each("read", READERS)
each_indexed_write = each("write", INDEXED_WRITES)
WRITES = INDEXED_WRITES | MASKED_WRITES
each_write = each("write", WRITES)
# On an ndarray, the others are NumPy's own.
each_array_write = each(
    "write",
    {name: WRITES[name] for name in WRITES if "subscript" not in name and "np." not in name},
)


def check_write(writer, device, target, index, values):
    tensor = on(device, target)
    writer.write(tensor, on(device, index), on(device, values))
    assert_same(tensor, writer.expected(target, index, values))


@each("writer", WRITERS, lambda writer: writer.op == "set")
@pytest.mark.parametrize("count", [1, 2, 3, 8])
def test_the_last_of_many_rows_wins_whole(rng, device, threads, writer, count):
    index = rng.integers(0, 8, 100_000)
    rows = np.arange(100_000)[:, None] + np.array([0.0, 0.25, 0.5])
    expected = rows[[np.flatnonzero(index == place)[-1] for place in range(8)]]
    threads(count)
    target = on(device, np.zeros((8, 3)))
    writer.write(target, on(device, index), on(device, rows))
    assert_same(target, expected)


@each_indexed_write
@pytest.mark.parametrize("length", [3, 200_000])
def test_a_bad_index_is_named_and_nothing_is_written(device, write, length):
    index = np.arange(length) % 2
    index[-1] = 9
    target = on(device, np.arange(4.0) + 2)
    with pytest.raises(IndexError, match=r"index 9 .*axis 0.*size 4") as refusal:
        write(target, on(device, index), on(device, np.full(length, 3.0)))
    assert str(length - 1) in str(refusal.value)
    assert_same(target, np.arange(4.0) + 2)


@each_reader
def test_a_bad_index_is_named_on_reading(device, read):
    with pytest.raises(IndexError, match=r"index -5 .*axis 0.*size 4"):
        read(on(device, np.zeros(4)), on(device, [0, 1, -5]))


@each_writer
def test_values_that_are_the_target_are_read_first(device, writer):
    start, index = np.arange(4), np.array([3, 2, 1, 0])
    target = on(device, start)
    writer.write(target, on(device, index), target)
    assert_same(target, writer.expected(start, index, start))


@each_writer
def test_two_wrappers_of_one_array_overlap_too(writer):
    array, index = np.arange(4), np.array([3, 2, 1, 0])
    expected = writer.expected(array, index, array)
    writer.write(ct.from_numpy(array), index, ct.from_numpy(array))
    assert_same(array, expected, as_is=True)


@each_writer
def test_an_index_that_is_a_view_of_the_target_is_read_first(device, writer):
    start, values = np.array([1, 2, 3, 0, 5, 4]), np.array([70, -80, 90, 60])
    target = on(device, start)
    writer.write(target, target[:4], on(device, values))
    assert_same(target, writer.expected(start, start[:4], values))


@each_write
def test_an_expanded_target_is_refused(device, write):
    cell = on(device, np.zeros(1))
    with pytest.raises(ValueError, match="share one place"):
        write(cell.expand(4), on(device, [0, 1]), on(device, [1.0, 2.0]))
    assert_same(cell, np.array([0.0]))


@each_indexed_write
def test_the_largest_uint64_is_not_minus_one(device, write):
    target = on(device, np.zeros(4))
    with pytest.raises(IndexError, match=str(2**64 - 1)):
        write(target, on(device, np.array([2**64 - 1], np.uint64)), on(device, [1.0]))
    assert not values_of(target).any()


@each_reader
def test_the_largest_uint64_is_not_read_as_minus_one(device, read):
    with pytest.raises(IndexError, match=str(2**64 - 1)):
        read(on(device, np.zeros(4)), on(device, np.array([2**64 - 1], np.uint64)))


SMALL_INDICES = [np.array([-1], np.int8), np.array([1, 0, 1, 255], np.uint8)]


@each_writer
@pytest.mark.parametrize("index", SMALL_INDICES, ids=["int8", "uint8"])
def test_small_index_types_write_as_integers(device, writer, index):
    check_write(writer, device, np.arange(300.0), index, np.arange(len(index)) + 150.0)


@each_reader
@pytest.mark.parametrize("index", SMALL_INDICES, ids=["int8", "uint8"])
def test_small_index_types_read_as_integers(device, read, index):
    assert_same(read(on(device, np.arange(300)), on(device, index)), index.astype(int) % 300)


@each_writer
@pytest.mark.parametrize(("i", "v"), list(np.ndindex(3, 3)))
def test_broadcast_and_strided_operands_write_as_their_copies(rng, device, writer, i, v):
    start, index, values = np.arange(1, 8), rng.integers(-7, 7, 60), rng.integers(1, 9, 60)
    views = [lambda x: x[::-2], lambda x: x[1::2], lambda x: x[[4] * 30]]
    tensor_views = [*views[:2], lambda x: x[4:5].expand(30)]
    target = on(device, start)
    writer.write(target, tensor_views[i](on(device, index)), tensor_views[v](on(device, values)))
    assert_same(target, writer.expected(start, views[i](index), views[v](values)))


@each_reader
def test_broadcast_and_strided_indices_read_as_their_copies(rng, device, read):
    table, index = rng.random((7, 3)), rng.integers(-7, 7, 60)
    assert_same(read(on(device, table), on(device, index)[::-2]), table[index[::-2]])
    assert_same(read(on(device, table), on(device, index)[:1].expand(5)), table[index[[0] * 5]])


@each_indexed_write
def test_an_empty_index_changes_nothing_but_must_hold_integers(device, write):
    target, nothing = on(device, np.arange(4.0)), on(device, np.zeros(0))
    write(target, on(device, np.zeros(0, int)), nothing)
    with pytest.raises((TypeError, IndexError), match="integer"):
        write(target, nothing, nothing)
    assert_same(target, np.arange(4.0))


# put repeats and cuts its values, so any shape suits it.
@each("writer", WRITERS, lambda writer: writer is not WRITERS["put"])
def test_an_empty_index_still_has_its_values_checked(device, writer):
    index = on(device, np.zeros(0, int))
    with pytest.raises(ValueError, match="shape"):
        writer.write(on(device, np.zeros((4, 3))), index, on(device, np.zeros((0, 2))))
    if not writer.assigns:
        with pytest.raises(TypeError):
            writer.write(on(device, np.zeros(4, int)), index, on(device, np.zeros(0)))


@each_reader
def test_an_empty_index_reads_nothing(device, read):
    table = on(device, np.zeros((4, 3), np.float32))
    assert_same(read(table, on(device, np.zeros(0, int))), np.zeros((0, 3), np.float32))


@pytest.mark.parametrize("mode", ["raise", "wrap", "clip"])
@pytest.mark.parametrize(
    "access",
    [
        lambda t, mode: ct.take(t, [0], mode=mode),
        lambda t, mode: ct.put(t, [0], 1.0, mode=mode),
        lambda t, mode: ct.scatter_into(t, [0], 1.0, mode=mode),
    ],
    ids=["take", "put", "scatter_into"],
)
def test_no_mode_finds_a_place_in_an_empty_axis(device, access, mode):
    with pytest.raises(IndexError, match="size 0"):
        access(on(device, np.zeros(0)), mode)


@pytest.fixture
def far_apart(tmp_path):
    """Four bytes, 2**30 apart in a sparse file."""
    mapped = np.memmap(tmp_path / "sparse", np.int8, "w+", shape=3 * 2**30 + 1)
    yield np.asarray(mapped)[:: 2**30]
    del mapped


@each_writer
def test_an_int32_index_writes_past_2_to_the_31(far_apart, writer):
    far_apart[:] = [1, 2, 3, 4]
    index, values = np.array([3, 2, 3], np.int32), np.array([5, -6, 2], np.int8)
    expected = writer.expected(far_apart, index, values)
    writer.write(ct.from_numpy(far_apart), index, values)
    assert_same(far_apart, expected, as_is=True)


@each_reader
def test_an_int32_index_reads_past_2_to_the_31(far_apart, read):
    far_apart[:] = [1, 2, 3, 4]
    assert read(ct.from_numpy(far_apart), np.array([3, 2], np.int32)).tolist() == [4, 3]


@each("writer", WRITERS, lambda writer: writer.op in ("min", "max"))
def test_extremes_of_one_sign_infinities_and_nan(device, writer):
    sign = 1 if writer.op == "max" else -1
    values = sign * np.array([-5, -3, -4, -np.inf, -np.inf, 1, np.nan, 2])
    target = on(device, np.full(3, sign * -np.inf))
    writer.write(target, on(device, [0, 0, 0, 1, 1, 2, 2, 2]), on(device, values))
    assert_same(target, sign * np.array([-3, -np.inf, np.nan]))


@each("writer", WRITERS, lambda writer: writer.op in ("sum", "difference"))
def test_float16_sums_stall_only_when_serial(device, writer):
    target = on(device, np.zeros(1, np.float16))
    writer.write(target, on(device, np.zeros(4096, int)), on(device, np.ones(4096, np.float16)))
    assert abs(values_of(target)[0]) == (2048 if writer.serial else 4096)


@each_writer
def test_floats_enter_an_integer_target_only_by_assignment(device, writer):
    target = on(device, np.full(2, 7, np.int32))
    with contextlib.nullcontext() if writer.assigns else pytest.raises(TypeError, match="int32"):
        writer.write(target, on(device, [0]), on(device, [0.6]))
    assert values_of(target).tolist() == [0 if writer.assigns else 7, 7]


@pytest.fixture(params=["flag", "bytes", "mmap"])
def read_only(request, tmp_path):
    if request.param == "flag":
        array = np.zeros(4)
        array.flags.writeable = False
        return array
    if request.param == "bytes":
        return np.frombuffer(bytes(32))
    np.save(tmp_path / "zeros.npy", np.zeros(4))
    return np.load(tmp_path / "zeros.npy", mmap_mode="r")


@each_write
def test_a_read_only_tensor_is_refused(read_only, write):
    with pytest.raises(ValueError, match="read-only"):
        write(ct.from_numpy(read_only), np.array([0, 1]), np.array([1.0, 2.0]))
    assert not read_only.any()


@each_array_write
def test_a_read_only_array_is_refused(read_only, write):
    with pytest.raises(ValueError, match="read-only"):
        write(read_only, np.array([0, 1]), np.array([1.0, 2.0]))
    assert not read_only.any()


def unshareable_arrays():
    """Pairs of a vector that no tensor can view and the bytes that it lies in."""
    swapped = np.zeros(5, np.dtype("f8").newbyteorder())
    raw = np.zeros(41, np.uint8)
    records = np.ones(5, [("tag", "u1"), ("value", "f8")])
    return [(swapped, swapped), (raw[1:].view("f8"), raw), (records["value"], records)]


@each_array_write
def test_swapped_unaligned_and_field_arrays_are_written_in_place(write):
    index, values = np.array([3, 0, 3]), np.array([2.0, -5.0, 7.0])
    tensor = ct.tensor(np.arange(5.0))
    write(tensor, index, values)
    for (target, owner), (twin, expected) in zip(
        unshareable_arrays(), unshareable_arrays(), strict=True
    ):
        target[:], twin[:] = np.arange(5.0), values_of(tensor)
        write(target, index, values)
        assert_same(owner, expected, as_is=True, bits=True)


@each_array_write
def test_a_list_is_no_target(write):
    with pytest.raises(TypeError, match="list"):
        write([0.0, 0.0], np.array([0]), np.array([1.0]))


@contextlib.contextmanager
def rewritten_index(length):
    """An index into 8 elements, some of whose entries another thread keeps moving far outside."""
    index, done = np.arange(length) % 8, threading.Event()

    def rewrite():
        while not done.is_set():
            for value in (2**40, 3, 3, 3, -(2**40), 8, 5, 5, 5):
                index[length // 2 :] = value

    thread = threading.Thread(target=rewrite)
    thread.start()
    try:
        yield index
    finally:
        done.set()
        thread.join()


@each_indexed_write
def test_an_index_rewritten_meanwhile_never_writes_out_of_bounds(write):
    guarded, values = np.full(24, 5.0), np.ones(100_000)
    with rewritten_index(len(values)) as index:
        for _ in range(4):
            with contextlib.suppress(IndexError):
                write(ct.from_numpy(guarded[8:16]), index, values)
    assert (guarded[:8] == 5).all()
    assert (guarded[16:] == 5).all()


@each_reader
def test_an_index_rewritten_meanwhile_never_reads_out_of_bounds(read):
    guarded = np.repeat([-1.0, 1.0, -1.0], 8)
    with rewritten_index(100_000) as index:
        for _ in range(10):
            with contextlib.suppress(IndexError):
                assert (values_of(read(ct.from_numpy(guarded[8:16]), index)) == 1).all()
