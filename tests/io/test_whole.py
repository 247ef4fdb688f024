"""An array that `save` accepts loads whole. Any other is refused, with advice that works."""

import importlib

import numpy as np
import pytest
import scipy.sparse as sp

import ctensor as ct
from tests.io.support import loaded, round_trip, saved
from tests.support import assert_same

EXTENSIONS = [".pth", ".npy", ".npz", ".safetensors"]
HIDDEN = np.array([[0, 1, 0], [0, 0, 1]], bool)
RECORDS = np.array([(1, 2.0)], [("a", "i4"), ("b", "f8")])


def wrapped(value, extension):
    return value if extension == ".npy" else {"x": value}


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("dtype", ["?", "i1", ">i8", "f2", "f8", "c8", "U3", "M8[D]", "m8[5ms]"])
def test_a_masked_array_loads_by_default(dtype, order):
    data = np.arange(6).reshape(2, 3).astype(dtype, order=order)
    masked = np.ma.array(data, mask=HIDDEN)
    with np.errstate(all="ignore"):
        assert masked.fill_value is not None  # from now on NumPy pickles it
    for array in masked, np.ma.array(data, mask=HIDDEN, fill_value=data[0, 0]):
        found = round_trip({"m": array})["m"]
        assert (type(found), found.dtype) == (np.ma.MaskedArray, data.dtype)
        assert found.data.tolist() == data.tolist()
        assert found.mask.tolist() == HIDDEN.tolist()
    assert found.fill_value == data[0, 0]


@pytest.mark.parametrize("dtype", ["M8[ns]", ">M8[Y]", "m8[25s]", "g"])
def test_dates_and_long_doubles_load_by_default(dtype):
    array = np.arange(3).astype(dtype)
    whole, item, kind = round_trip([array, array[1], array.dtype])
    assert (whole.dtype.name, item, kind) == (array.dtype.name, array[1], array.dtype)
    assert (whole == array).all()


def table():
    columns = {"x": [1.0, 2.0] * importlib.import_module("astropy.units").m}
    return importlib.import_module("astropy.table").Table(columns)


@pytest.mark.peers
@pytest.mark.parametrize("extension", EXTENSIONS)
@pytest.mark.parametrize(
    ("library", "make", "message"),
    [
        ("astropy.units", lambda u: [1.0, 2.0] * u.km, "unit 'km'"),
        ("astropy.table", lambda _: table(), "unit 'm'"),
        ("astropy.table", lambda _: table()["x"], "unit 'm'"),
        ("pint", lambda pint: pint.Quantity(np.ones(2), "km"), "unit 'kilometer'"),
        ("astropy.utils.masked", lambda m: m.Masked(np.ones((2, 3)), HIDDEN), "mask"),
        ("numpy", lambda _: np.array([1, None]), "convert it"),
        ("numpy", lambda _: np.ma.array(RECORDS, mask=True), "mask"),
        ("numpy", lambda _: sp.eye_array(2), "from_scipy"),
    ],
)
def test_what_no_format_holds(tmp_path, extension, library, make, message):
    value, path = make(pytest.importorskip(library)), tmp_path / f"a{extension}"
    path.write_bytes(b"old")
    with pytest.raises(TypeError, match=message) as caught:
        ct.save(wrapped(value, extension), path)
    assert "save it as" not in str(caught.value)
    assert [file.read_bytes() for file in tmp_path.iterdir()] == [b"old"]


@pytest.mark.peers
@pytest.mark.parametrize("save", [ct.savez, ct.savez_compressed])
def test_numpys_archives_refuse_units_too(tmp_path, save):
    length = [1.0] * pytest.importorskip("astropy.units").km
    with pytest.raises(TypeError, match="unit 'km' of 'x'"):
        save(tmp_path / "a.npz", x=length)
    assert list(tmp_path.iterdir()) == []


@pytest.mark.peers
@pytest.mark.parametrize(
    ("library", "name"), [("pandas", "Series"), ("polars", "Series"), ("xarray", "DataArray")]
)
def test_labelled_arrays_are_not_pickled(library, name):
    column = getattr(pytest.importorskip(library), name)([1.0, 2.0])
    with pytest.raises(TypeError, match="plain ndarrays"):
        saved([column])


def test_records_go_to_numpys_formats():
    with pytest.raises(TypeError, match=r"save it as \.npy"):
        saved(RECORDS)
    assert round_trip(RECORDS, ".npy").tolist() == RECORDS.tolist()


def test_a_header_that_is_too_long_to_load():
    outcomes = set()
    for length in range(9_850, 10_000, 8):
        records = np.zeros(1, [("x" * length, "i1")])
        try:
            data = saved(records, ".npy")
        except ValueError as error:
            outcomes.add(str(error)[:29])
        else:
            outcomes.add(loaded(data).dtype == records.dtype)
    assert outcomes == {True, "the dtype has too many fields"}


@pytest.mark.parametrize("make", [lambda x: {x: 1}, lambda x: [{x}], lambda x: {(1, x): 1}])
def test_tensors_as_keys(make):
    with pytest.raises(TypeError, match=r"item\(\)"):
        saved(make(ct.ones(2).sum()))


@pytest.mark.peers
@pytest.mark.parametrize("extension", EXTENSIONS)
def test_a_tensor_that_requires_grad(torch, extension):
    weights = torch.ones(2, dtype=torch.float64, requires_grad=True) * 3
    found = round_trip(wrapped(weights, extension), extension)
    assert_same(found if extension == ".npy" else found["x"], np.full(2, 3.0))


@pytest.mark.peers
def test_other_explicit_reads_of_a_tensor_that_requires_grad(torch, tmp_path):
    weights, expected = torch.ones(2, requires_grad=True), np.ones(2, np.float32)
    ct.savez(tmp_path / "a.npz", x=weights)
    assert_same(ct.load(tmp_path / "a.npz")["x"], expected)
    assert_same(round_trip([weights, weights], ".npy")[1], expected)
    assert_same(ct.detach(weights), expected)
    assert_same(ct.ones(2).type_as(weights), expected)
