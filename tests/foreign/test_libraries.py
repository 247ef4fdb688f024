"""Data as netCDF4, astropy, pint, pandas, Arrow, Polars, xarray and Dask really return it."""

import collections

import numpy as np
import pytest

import ctensor as ct
from tests.io.support import round_trip, saved
from tests.support import assert_same

pytestmark = [pytest.mark.peers, pytest.mark.filterwarnings("ignore:The unit of the quantity")]
M = np.ma.array([1, 1e20, 3, 4], mask=[0, 1, 0, 0])
G = [0, 0, 1, 1]
ODD = 2**53 + 1


@pytest.fixture
def climate(tmp_path):
    netcdf = pytest.importorskip("netCDF4")
    with netcdf.Dataset(tmp_path / "a.nc", "w") as file:
        file.createDimension("time", 4)
        file.createDimension("site", 2)
        rain = file.createVariable("rain", "f4", ("time", "site"))
        rain.units = "mm"
        rain[:] = np.ma.masked_equal([[1, 2], [0, 4], [3, 0], [4, 0]], 0)
        file.createVariable("month", "i4", ("time",))[:3] = [0, 0, 1]
    with netcdf.Dataset(tmp_path / "a.nc") as file:
        yield file


@pytest.mark.parametrize("read", [lambda variable: variable[:], lambda variable: variable])
def test_netcdf_fill_values(climate, read):
    rain, month = read(climate["rain"]), read(climate["month"])
    assert_same(ct.aggregate(G, rain, "mean"), np.float32([[1, 3], [3.5, np.nan]]))
    assert ct.aggregate(month, rain, "count").tolist() == [[1, 2], [1, 0]]
    assert ct.scatter_into(ct.zeros(2, 2), month, rain).tolist() == [[1, 6], [3, 0]]
    assert ct.mean(rain, axis=0).tolist() == [8 / 3, 3]
    for lose in ct.flip, ct.sigmoid, lambda x: saved(x, ".npy"):
        with pytest.raises(TypeError, match="masked"):
            lose(rain)


def astropy_masked(module, name, **options):
    return getattr(pytest.importorskip(module), name)(M.data, mask=M.mask, **options)


@pytest.mark.parametrize(
    "make",
    [
        lambda: astropy_masked("astropy.table", "MaskedColumn", unit="m"),
        lambda: astropy_masked("astropy.utils.masked", "Masked"),
        lambda: astropy_masked("astropy.nddata", "NDDataArray"),
        lambda: pytest.importorskip("pint").Quantity(M, "m"),
        lambda: pytest.importorskip("dask.array").from_array(M, chunks=2),
    ],
)
def test_masks_in_other_wrappings(make):
    masked = make()
    assert ct.aggregate(G, masked, "mean").tolist() == [1, 3.5]
    assert ct.index_add(ct.zeros(2), 0, G, masked).tolist() == [1, 7]
    assert ct.shape(masked) == (4,)
    with pytest.raises(TypeError, match="masked"):
        ct.take(masked, [1])


def test_dask_reads_what_every_function_reads(torch):
    lazy = pytest.importorskip("dask.array").from_array
    column = pytest.importorskip("pyarrow").array
    theirs = torch.tensor([1.0, 0, 3, 4])
    for labels, values in (G, lazy(M, chunks=3)), (G, M), (G, theirs), ([0, M[1], 1, 1], M.data):
        assert ct.dask.aggregate(labels, values, size=2).compute().tolist() == [1, 7]
    for values in lazy(M, chunks=3), M, theirs:
        assert ct.dask.deposit((2,), np.array(G, float), values).compute().tolist() == [1, 7]
        assert ct.dask.aggregate(ct.dask.Bins(G, 2, (0, 1)), values).compute().tolist() == [1, 7]
    with pytest.raises(ValueError, match="nulls"):
        ct.dask.aggregate([0, 0], column([ODD, None]), "first", size=1, skipna=True)


@pytest.fixture(params=["astropy", "pint", "column", "xarray"])
def quantity(request):
    if request.param == "column":
        column = pytest.importorskip("astropy.table").Column
        return lambda values, unit: column(np.array(values, float), unit=unit)
    module = pytest.importorskip("astropy.units" if request.param == "astropy" else "pint")
    wrap = pytest.importorskip("xarray").DataArray if request.param == "xarray" else lambda x: x
    return lambda values, unit: wrap(module.Quantity(np.array(values, float), unit))


@pytest.mark.parametrize(
    "combine",
    [
        lambda a, b: ct.index_add(a, 0, [0], b),
        lambda a, b: ct.scatter_reduce(a, 0, [0], b, "sum"),
        lambda a, b: ct.concatenate([a, b]).sum(),
        lambda a, b: ct.sum([a, b]),
        lambda a, b: ct.addmv(a, np.ones((1, 1)), b),
    ],
)
def test_units_that_differ_are_refused_and_equal_ones_are_not(quantity, combine):
    assert np.asarray(combine(quantity([2], "m"), quantity([1], "m"))).item() == 3
    with pytest.raises(TypeError, match="units differ"):
        combine(quantity([2], "m"), quantity([1], "km"))


def test_a_product_must_have_the_unit_of_what_it_is_added_to():
    quantity = pytest.importorskip("pint").Quantity
    area, metre, kilometre = (quantity(np.ones(1), unit) for unit in ("m**2", "m", "km"))
    assert ct.addcmul(area, metre, metre).tolist() == ct.addcdiv(metre, area, metre).tolist() == [2]
    for mix in (
        lambda: ct.addcmul(area, metre, kilometre),
        lambda: ct.addcdiv(metre, area, kilometre),
    ):
        with pytest.raises(TypeError, match="units differ"):
            mix()


def test_units_that_need_not_agree(quantity):
    lengths, masses = quantity([1, 3], "km"), quantity([3, 1], "kg")
    assert ct.aggregate([0, 0], lengths, "mean", weights=masses).tolist() == [1.5]
    assert ct.scatter_into(ct.zeros(1), [0, 0], lengths).tolist() == [4]
    assert np.asarray(ct.multiply(lengths, masses)).tolist() == [3, 3]
    assert np.asarray(ct.dot(lengths, masses)) == 6


@pytest.mark.parametrize(
    "write",
    [
        lambda target, values: ct.add.at(target, [0], values),
        lambda target, values: ct.add.at(target[None], (0, [0]), values),
        lambda target, values: ct.scatter_into(target, [0], values),
        lambda target, values: ct.index_add_(target, 0, [0], values),
        lambda target, values: ct.aggregate([0], values, out=target),
        lambda target, values: ct.take(values, [0], out=target),
        lambda target, values: ct.index_select(values, 0, [0], out=target),
        lambda target, values: ct.concatenate([values], out=target),
        lambda target, values: ct.put(target, [0], values),
        lambda target, values: ct.copyto(target, values),
        lambda target, values: ct.deposit(target, [0.0], values),
    ],
)
def test_a_kilometre_is_not_written_as_a_metre(write):
    units = pytest.importorskip("astropy.units")
    target = np.zeros(1) * units.m
    with pytest.raises(TypeError, match="units differ"):
        write(target, [1.0] * units.km)
    assert target[0] == 0 * units.m
    write(target, [1.0] * units.m)
    assert target[0] == 1 * units.m


def test_weights_and_products_count_towards_the_unit():
    units = pytest.importorskip("astropy.units")
    work = np.zeros(1) * units.J
    ct.scatter_into(work, [0], [2.0] * units.N, weights=[3.0] * units.m)
    assert work[0] == 6 * units.J
    with pytest.raises(TypeError, match="would change the target's unit"):
        ct.multiply.at(work, [0], [2.0] * units.J)
    with pytest.raises(TypeError, match="units differ"):
        ct.interpolate(np.ones(3), [1.0] * units.km, spacing=1000 * units.m)


@pytest.mark.parametrize("module", ["astropy.units", "pint"])
def test_degrees_are_an_angle(module):
    angle = pytest.importorskip(module).Quantity(np.array([90.0]), "degree")
    assert np.asarray(ct.sin(angle)).tolist() == [1]


def pandas_column(values, dtype=None):
    pandas = pytest.importorskip("pandas")
    return pandas.Series(pandas.array(values), [*"zyx"][: len(values)], dtype)


def arrow_column(values):
    return pytest.importorskip("pyarrow").array(values)


COLUMNS = [
    pandas_column,
    arrow_column,
    lambda values: pandas_column(values).array,
    lambda values: pandas_column(values).convert_dtypes(dtype_backend="pyarrow"),
    lambda values: pytest.importorskip("pyarrow").chunked_array([values]),
    lambda values: pytest.importorskip("polars").Series(values),
    lambda values: pandas_column(values).to_frame(),
    lambda values: pytest.importorskip("pyarrow").table({"a": values}),
    lambda values: pytest.importorskip("polars").DataFrame({"a": values}),
]


@pytest.mark.parametrize("column", COLUMNS)
def test_nulls(column):
    def first(values):
        return ct.aggregate([0, 0], column(values), "first", skipna=True).item()

    assert first([ODD, 1]) == ODD
    assert [first([None, x]) for x in (3, 2.5, True, 2**60)] == [3, 2.5, 1, 2**60]
    for values in [1, None], [1.0, None], [True, None]:
        assert_same(ct.ravel(column(values)).astype(float), np.array([1, np.nan]))
        assert_same(ct.tensor(column(values)).ravel().astype(float), np.array([1, np.nan]))
    for use in first, lambda x: ct.nanmax(column(x)), lambda x: saved(column(x), ".npy"):
        with pytest.raises(ValueError, match=f"cannot hold -{ODD}"):
            use([-ODD, None])


@pytest.mark.parametrize("column", COLUMNS[:6])
def test_large_ids_beside_nulls_can_be_counted(column):
    ids = column([ODD, None, ODD - 1])
    found = ct.aggregate([0, 0, 0], ids, ("count", "nunique", "argmin", "std"), skipna=True)
    assert [each.item() for each in found] == [2, 2, 2, 0.5]
    assert ct.isnan(ids).tolist() == [False, True, False]


@pytest.mark.parametrize(
    ("rows", "shape"),
    [
        (lambda x: [[x, None], [1, 2]], 2),
        (lambda x: [[x, 1], None, [1, 2]], 2),
        (lambda x: [[[x, 1], None], [[1, 2], [3, 4]]], (2, 2)),
        (lambda x: [{"a": x, "b": 1}, {"a": None, "b": 2}], None),
        (lambda x: [{"a": x, "b": 1}, {"a": 2, "b": None}], None),
    ],
)
def test_nulls_in_nested_columns_round_no_integer(rows, shape):
    polars = pytest.importorskip("polars")
    dtype = shape and polars.Array(polars.Int64, shape)
    assert ct.nanmax(polars.Series(rows(ODD - 1), dtype=dtype)).item() == ODD - 1
    with pytest.raises(ValueError, match=f"cannot hold {ODD}"):
        ct.nanmax(polars.Series(rows(ODD), dtype=dtype))


def test_a_null_row_of_integers_is_skipped_in_a_count():
    polars = pytest.importorskip("polars")
    rows = polars.Series([[ODD, 1], None, [ODD - 1, 1]], dtype=polars.Array(polars.Int64, 2))
    assert ct.aggregate([0, 0, 0], rows, "nunique", skipna=True).tolist() == [[2, 1]]


def test_short_integers_beside_nulls_have_exact_sums():
    polars = pytest.importorskip("polars")
    column = polars.Series([30001] * 1001 + [None], dtype=polars.Int16)
    for values in column, column.to_frame():
        assert ct.aggregate(np.zeros(1002, int), values, skipna=True).item() == 30001 * 1001


def test_masks_and_files(tmp_path):
    for save in ct.savez, ct.savez_compressed, ct.savetxt:
        with pytest.raises(TypeError, match="masked"):
            save(tmp_path / "a.npz", M)
    assert list(tmp_path.iterdir()) == []
    assert round_trip(M, weights_only=False).tolist() == [1, None, 3, 4]
    for extension in ".pth", ".npz", ".safetensors":
        assert_same(round_trip({"x": M[2:]}, extension)["x"], M.data[2:])


@pytest.mark.parametrize(
    "name",
    "sum mean min max prod std var nanmean nanstd nansum nanmax average".split(),  # noqa: SIM905
)
def test_reductions_leave_masked_values_out(name):
    assert float(getattr(ct, name)(M)) == pytest.approx(getattr(np, name)(M.compressed()))


def test_an_average_would_count_the_weights_of_masked_values():
    with pytest.raises(TypeError, match="masked"):
        ct.average(M, weights=np.ones(4))
    assert float(ct.average(np.array([8.0, 1e9, 0, 0]), weights=M)) == 1


def test_numpy_finds_tensors_in_any_sequence():
    metres = pytest.importorskip("astropy.units").m
    joined = np.concatenate(collections.deque([ct.ones(1), M]))
    assert_same(joined, np.concatenate([np.ones(1), M]), as_is=True)
    assert np.concatenate(collections.deque([ct.zeros(1), [2] * metres])).value.tolist() == [0, 2]


def test_one_percent_is_not_the_largest_quantile():
    units = pytest.importorskip("astropy.units")
    with pytest.raises(TypeError, match="bare fraction"):
        ct.aggregate(G, G, "quantile", q=1 * units.percent)
    assert ct.aggregate(G, G, "quantile", q=0.5 * units.one).tolist() == [0, 1]
