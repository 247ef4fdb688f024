"""pandas' and xarray's labels must agree wherever elements are paired, and nowhere else."""

import numpy as np
import pytest

import ctensor as ct
from tests.foreign.calls import agree, contents

pytestmark = pytest.mark.peers


@pytest.fixture
def trips():
    columns = {"k": [0, 1, 1, 2], "x": [0.5, 1.5, 2.5, 0.25], "v": [8.0, 1.0, 4.0, 2.0]}
    return pytest.importorskip("pandas").DataFrame(columns, index=[*"abcd"])


@pytest.fixture
def field():
    axes = {"lat": [-30, 0, 30], "lon": [0, 120, 240]}
    return pytest.importorskip("xarray").DataArray(np.arange(9.0).reshape(3, 3) ** 2, axes)


def assigned(key, values):
    target = ct.zeros(3)
    target[key] = values
    return target


@pytest.mark.parametrize(
    "pair",
    [
        lambda k, x, v: ct.aggregate(k, v),
        lambda k, x, v: ct.aggregate(k, v, "median"),
        lambda k, x, v: ct.aggregate(k, weights=v),
        lambda k, x, v: ct.aggregate(k, where=v > 3),
        lambda k, x, v: ct.aggregate((k, v.astype(int))),
        lambda k, x, v: ct.aggregate(k, [x, v], axis=1),
        lambda k, x, v: ct.aggregate(ct.Plan(k), v),
        lambda k, x, v: ct.aggregate(ct.Plan.from_keys(k), v),
        lambda k, x, v: ct.aggregate(ct.Bins(x, 2), v),
        lambda k, x, v: ct.aggregate(ct.Plan(ct.Bins((x, k), 2)), v),
        lambda k, x, v: ct.scatter_into(ct.zeros(3), ct.Plan(k), v),
        lambda k, x, v: ct.accumulate(k, v),
        lambda k, x, v: ct.group_softmax(k, v),
        lambda k, x, v: ct.factorize(k, v),
        lambda k, x, v: ct.SparsePattern(k, k, (3, 3)).assemble(v),
        lambda k, x, v: ct.RowTensor(k, v, (3,)),
        lambda k, x, v: ct.dask.aggregate(k, v, size=3).compute(),
        lambda k, x, v: ct.dask.aggregate(ct.dask.Bins(x, 2, (0, 3)), v).compute(),
        lambda k, x, v: ct.dask.deposit((4,), x, v).compute(),
        lambda k, x, v: ct.interpolate(np.eye(9), (x, v)),
        lambda k, x, v: assigned(k, v),
        lambda k, x, v: ct.stack([x, v]),
        lambda k, x, v: ct.vstack([x, v]),
        lambda k, x, v: ct.dstack([x, v]),
        lambda k, x, v: ct.column_stack([x, v]),
        lambda k, x, v: ct.tensor([x, v]),
        lambda k, x, v: ct.block([[x], [v]]),
        lambda k, x, v: ct.c_[x, v],
        lambda k, x, v: ct.einsum("i,i", x, v),
        lambda k, x, v: ct.einsum(x, [0], v, [0]),
        lambda k, x, v: ct.polyfit(x, v, 1),
        lambda k, x, v: ct.corrcoef(x, v),
    ],
)
def test_a_sorted_series_is_refused(trips, pair):
    expected = contents(pair(*(trips[name].to_numpy() for name in "kxv")))
    assert agree(contents(pair(trips.k, trips.x, trips.v)), expected)
    with pytest.raises(ValueError, match=r"indexes differ.*a\.align\(b\).*to_numpy"):
        pair(trips.k, trips.x, trips.v.sort_values())


@pytest.mark.parametrize(
    "combine",
    [
        lambda a, b: ct.concatenate([a, b]),
        lambda a, b: ct.hstack([a, b]),
        lambda a, b: ct.append(a, b),
        lambda a, b: ct.block([a, b]),
        lambda a, b: ct.block([[a, b], [b, a]]),
        lambda a, b: ct.r_[a, b],
        lambda a, b: ct.take(a, b.astype(int) % 4),
        lambda a, b: ct.aggregate(b.astype(int), a, source=b.astype(int) % 4),
        lambda a, b: ct.einsum("i,j", a, b),
        lambda a, b: ct.interp(b, a, a),
        lambda a, b: ct.quantile(a, b / 8),
        ct.outer,
        ct.add.outer,
        ct.isin,
        ct.meshgrid,
        ct.convolve,
    ],
)
def test_operands_that_are_not_paired_may_differ(trips, combine):
    a, b = trips.x, trips.v.sort_values()
    assert agree(contents(combine(a, b)), contents(combine(a.to_numpy(), b.to_numpy())))


def test_the_columns_of_frames(trips):
    table = trips[["x", "v"]]
    assert ct.aggregate(trips.k, table).tolist() == table.groupby(trips.k).sum().values.tolist()
    assert ct.subtract(table, table.mean()).tolist() == (table - table.mean()).values.tolist()
    assert ct.column_stack([table, trips.k]).shape == (4, 3)
    assert ct.sum(trips.v.to_frame("unit")) == 15
    for mix in ct.add, lambda a, b: ct.concatenate([a, b]), lambda a, b: ct.matmul(a, b.T):
        with pytest.raises(ValueError, match="indexes differ"):
            mix(table, table[["v", "x"]])


def test_axes_of_frames_that_are_not_paired(trips):
    table, plain = trips[["x", "v"]], trips[["x", "v"]].to_numpy()
    assert ct.c_[trips.k, table].shape == ct.block([[table, trips[["k"]]]]).shape == (4, 3)
    assert ct.r_[table[:2], table[2:]].tolist() == plain.tolist()
    assert ct.vecdot(table, trips.v, axis=0).tolist() == (trips.v @ table).tolist()
    assert ct.multiply(table, trips[["v"]]).tolist() == (plain * plain[:, 1:]).tolist()
    with pytest.raises(ValueError, match="indexes differ"):
        ct.block([[table, trips[["k"]][::-1]]])


def test_indexes_are_equal_by_value(trips):
    sums = trips.groupby("k").v.sum()
    assert ct.divide(sums, trips.convert_dtypes().groupby("k").v.count()).tolist() == [8, 2.5, 2]


def test_adding_a_column_in_place_keeps_the_tensor(trips):
    total = same = ct.ones(4)
    total += trips.v
    assert total is same and total.tolist() == [9, 2, 5, 3]


def test_dimensions_line_up_by_name(field):
    regions, area = (field > 10).astype(int), np.cos(np.deg2rad(field.lat))
    for mistake in (
        lambda: ct.aggregate(regions, field, weights=area),
        lambda: ct.aggregate(regions.T, field),
        lambda: ct.aggregate(regions.isel(lat=1), field),
        lambda: ct.multiply(field, area),
        lambda: ct.average(field, 1, area),
    ):
        with pytest.raises(ValueError, match=r"'l..' would meet 'l..'.*xarray.broadcast"):
            mistake()
    found = ct.aggregate(regions, field, weights=area.broadcast_like(field))
    np.testing.assert_allclose(found, (field * area).groupby(regions.rename("region")).sum())
    np.testing.assert_allclose(ct.average(field, 0, area), field.weighted(area).mean("lat"))
    by_longitude = regions.isel(lat=1, drop=True).rename("region")
    assert ct.aggregate(by_longitude, field, axis=1).tolist() == (
        field.groupby(by_longitude).sum().transpose("lat", ...).values.tolist()
    )


def test_coordinates_must_be_equal(field):
    with pytest.raises(ValueError, match=r"coordinates along 'lat' differ.*xarray.align"):
        ct.add(field, field[::-1])
    with pytest.raises(ValueError, match="coordinates along 'lon' differ"):
        ct.add(field, field[0].to_series()[::-1])
    assert ct.subtract(field, field.mean("lon", keepdims=True))[0].tolist() == pytest.approx(
        [-5 / 3, -2 / 3, 7 / 3]
    )
    assert not ct.subtract(field, field.assign_attrs(units="km")).any()


def test_a_refused_call_writes_nothing(trips):
    target = np.zeros(3)
    with pytest.raises(ValueError, match="indexes differ"):
        ct.add.at(target, trips.k, trips.v[::-1])
    assert not target.any()
