import numpy as np
import pytest

import ctensor as ct
from tests.support import assert_same, supply

pytestmark = pytest.mark.peers

XARRAY_CALLS = [
    lambda d: d + d.T * 2,
    lambda d: np.exp(d),
    lambda d: d.mean("x"),
    lambda d: d.std("y"),
    lambda d: d.sum(),
    lambda d: d.max("x", skipna=False),
    lambda d: d.median("y"),
    lambda d: d.argmax("x"),
    lambda d: d.cumsum("x"),
    lambda d: d.isel(x=[2, 0], y=slice(1, None)),
    lambda d: d.sel(x=20),
    lambda d: d.where(d > 0),
    lambda d: d.where(d > 0).fillna(1).count("x"),
    lambda d: d.clip(0, 1).round(1),
    lambda xr, d: xr.concat([d, d], "z"),
    lambda d: d.stack(z=("x", "y")),
    lambda d: d.stack(z=("x", "y")).unstack(),
    lambda d: d.groupby("kind").mean(),
    lambda d: d.rolling(x=2).mean(),
    lambda d: d.coarsen(y=2).sum(),
    lambda d: d.shift(x=1),
    lambda d: d.roll(y=1),
    lambda d: d.diff("x"),
    lambda d: d.dot(d, dim="y"),
    lambda d: d.weighted(abs(d)).mean("x"),
    lambda d: d.sortby("x", ascending=False),
    lambda d: d.reindex(x=[10, 15]),
    lambda d: d.astype("float32"),
    lambda d: d.quantile(0.5, "x"),
    lambda d: d.pad(y=1),
    lambda d: d.expand_dims(z=2),
    lambda d: d.copy(),
    lambda xr, d: xr.zeros_like(d),
    lambda d: d.data + d,
    lambda d: d.to_dataset(name="a").mean("x").a,
    lambda d: d.integrate("x"),
]


@pytest.fixture
def labelled():
    xr = pytest.importorskip("xarray")
    coords = {"x": [10, 20, 30], "kind": ("x", ["a", "b", "a"])}
    return lambda data: {"xr": xr, "d": xr.DataArray(data, coords, ("x", "y"))}


@pytest.mark.parametrize("call", XARRAY_CALLS)
def test_xarray_keeps_tensors(call, labelled, rng):
    a = rng.normal(size=(3, 4))
    actual, expected = supply(call, **labelled(ct.tensor(a))), supply(call, **labelled(a))
    assert actual.dims == expected.dims
    assert_same(actual.data, expected.data, rtol=1e-12)


def test_xarray_shows_writes_and_converts(labelled):
    t = ct.zeros((3, 4))
    d = labelled(t)["d"]
    d.loc[20] = 7
    d += 1
    assert t[:, 0].tolist() == d.to_pandas()[0].tolist() == [1, 8, 1]
    assert "8." in repr(d)
    assert d.identical(d.copy())


def test_einops_beyond_the_array_api(rng):
    einops = pytest.importorskip("einops")
    ct.register_einops()
    a = rng.normal(size=(2, 3))
    t = ct.tensor(a)
    assert_same(einops.einsum(t, t, "row k, column k -> row column"), a @ a.T, rtol=1e-12)
    assert_same(einops.reduce(t, "h w -> w", "mean"), a.mean(0), rtol=1e-12)
    assert einops.parse_shape(t, "h w") == {"h": 2, "w": 3}
    assert type(einops.asnumpy(t)) is np.ndarray


@pytest.mark.parametrize("module", ["einops.array_api", "einops"])
@pytest.mark.parametrize(
    "use",
    [
        lambda e, x: e.rearrange(x, "b h (w c) -> b c (h w)", c=3),
        lambda e, x: e.rearrange([x, x], "n b h w -> b (n h) w"),
        lambda e, x: e.reduce(x, "b (h 2) w -> b h", "max"),
        lambda e, x: e.repeat(x, "b h w -> b h w c", c=2),
        lambda e, x: e.unpack(*e.pack([x, x[..., 0]], "b h *"), "b h *"),
    ],
)
def test_einops(module, rng, use):
    einops, reference = pytest.importorskip(module), pytest.importorskip("einops")
    if einops is reference:
        ct.register_einops()
    a = rng.normal(size=(2, 4, 6))
    assert_same(use(einops, ct.tensor(a)), use(reference, a), rtol=1e-12)


@pytest.fixture
def frame():
    pd = pytest.importorskip("pandas")
    return pd.DataFrame({"bin": [2, 0, 2], "value": [1.0, 2.0, 4.0]}, index=[7, 8, 9])


def test_pandas_columns_are_inputs(frame):
    assert ct.aggregate(frame["bin"], frame["value"]).tolist() == [2, 0, 5]
    assert ct.scatter_into(ct.ones(3), frame["bin"], frame["value"], "max").tolist() == [2, 1, 4]
    assert ct.bincount(frame["bin"].astype("category").cat.codes).tolist() == [1, 2]
    assert ct.arange(3)[frame["bin"]].tolist() == [2, 0, 2]
    assert ct.arange(3)[frame["value"] > 1].tolist() == [1, 2]
    assert_same(ct.tensor(frame), frame.to_numpy())
    assert_same(ct.asarray(frame["bin"].astype("Int64")), frame["bin"].to_numpy())
    assert_same(ct.sqrt(frame["value"]), np.sqrt([1.0, 2, 4]))
    assert_same(ct.add(ct.ones(3), frame["value"]), np.array([2.0, 3, 5]))
    assert_same(ct.mean(frame["value"]), np.float64(7 / 3), rtol=1e-12)
    assert_same(ct.sum(frame), np.float64(11))
    assert_same(ct.cumsum(frame["bin"]), np.array([2, 2, 4]))


def test_tensors_go_into_pandas(frame):
    t = ct.tensor([1.0, 2.0, 3.0])
    frame["new"] = t
    assert frame["new"].dtype == np.float64
    assert (frame["value"] * t).tolist() == (t * frame["value"]).tolist() == [1, 4, 12]
    assert frame.iloc[ct.tensor([2, 0])].index.tolist() == [9, 7]
    assert type(frame)(ct.ones((2, 2))).dtypes.tolist() == [np.float64] * 2
