"""Masks, nulls, units, labels and edges keep their meaning from batch to batch."""

import copy

import numpy as np
import pytest

import ctensor as ct
from tests.streams.support import assert_results, stream


def assert_refused(totals, error, message, *batch, **options):
    """By `update` and by `merge`, also after a checkpoint."""
    other = ct.Aggregator(totals._options.size, totals._options.op).update(*batch, **options)
    for target in totals, copy.copy(totals):
        with pytest.raises(error, match=message):
            target.update(*batch, **options)
        with pytest.raises(error, match=message):
            target.merge(other)


@pytest.mark.parametrize("size", [2, 10**6])
def test_masked_updates_are_skipped_but_numbered(size):
    totals = ct.Aggregator(size, ("sum", "argmax"))
    totals.update(np.ma.array([0, -7], mask=[0, 1]), [1.0, 50.0])
    totals.update([0, 0], np.ma.array([2**63 - 1, 2], mask=[1, 0]))
    assert [each[0] for each in totals.result()] == [3, 3]


def test_bins_must_keep_their_edges():
    totals = stream(2, "sum", [(ct.Bins([0.5, 1.5], 2, (0, 2)),), (ct.Bins([1], [0, 1, 2]),)])
    assert totals.result().tolist() == [1, 2]
    assert_refused(totals, ValueError, "edges of the bins", ct.Bins([0.5, 1.5], 2))


def test_plans_must_keep_their_keys():
    totals = stream(2, "sum", [(ct.Plan.from_keys([7, 9]),), (ct.Plan.from_keys([9, 7, 9]),)])
    assert totals.result().tolist() == [2, 3]
    assert_refused(totals, ValueError, "keys of the bins", ct.Plan.from_keys([7, 8]))


@pytest.mark.peers
@pytest.mark.filterwarnings("ignore:The unit of the quantity is stripped")
@pytest.mark.parametrize("module", ["astropy.units", "pint"])
def test_units_must_agree(module):
    quantity = pytest.importorskip(module).Quantity
    metres, seconds = (quantity(np.ones(1), unit) for unit in ("m", "s"))
    totals = ct.Aggregator(2, "mean").update([0], [3.0]).update([0], metres, weights=seconds)
    assert totals.result()[0] == 2
    assert_refused(totals, TypeError, "units differ", [0], metres.to("km"))
    assert_refused(totals, TypeError, "units differ", [0], metres, weights=seconds.to("ms"))
    with pytest.raises(TypeError, match="units differ"):
        totals.result(fill_value=quantity(1.0, "km"))


@pytest.mark.peers
def test_the_labels_of_kept_axes_must_agree():
    pandas, xarray = pytest.importorskip("pandas"), pytest.importorskip("xarray")
    frame = pandas.DataFrame({"a": [1, 2], "b": [3, 4]})
    totals = stream(1, "sum", [([0, 0], frame), ([0], frame[1:])])
    assert totals.result().tolist() == [[5, 11]]
    assert_refused(totals, ValueError, "labels along axis -1", [0, 0], frame[["b", "a"]])

    field = xarray.DataArray(np.ones((2, 2, 1)), {"y": [1, 2]}, ("y", "x", "time"))
    totals = ct.Aggregator(1).update([0], field, axis=2)
    totals.update([0], field.assign_coords(y=[1.0, 2.0]), axis=2)
    assert_refused(totals, ValueError, "labels along axis 0", [0], field[::-1], axis=2)
    assert_refused(
        totals, ValueError, "dimension of axis 0", [0], field.transpose("x", "y", ...), axis=2
    )


@pytest.mark.peers
@pytest.mark.parametrize("skipna", [False, True])
@pytest.mark.parametrize("ops", [("sum", "count", "min"), ("max",), ("sum",)], ids=str)
@pytest.mark.parametrize("options", [{}, {"min_count": 1}], ids=str)
def test_nulls(ops, skipna, options):
    arrow = pytest.importorskip("pyarrow")
    labels, values = [0, 1, 0, 2, 1, 0], arrow.array([1, 2, 3, None, None, 4])
    batches = [(labels[k : k + 2], values[k : k + 2]) for k in (0, 2, 4)]
    found = copy.copy(stream(3, ops, batches, skipna=skipna)).result(**options)
    assert_results(found, ct.aggregate(labels, values, ops, skipna=skipna, **options))


@pytest.mark.peers
def test_nulls_round_no_integer():
    arrow, large = pytest.importorskip("pyarrow"), 2**60 + 1
    batches = [([0], arrow.array([large])), ([0, 0], arrow.array([2, None]))]
    assert stream(1, "sum", batches, skipna=True).result().item() == large + 2
    with pytest.raises(ValueError, match="round"):
        stream(1, "sum", batches)
    totals = stream(1, "max", batches, skipna=True)
    with pytest.raises(ValueError, match="dtype=int64"):
        totals.result()
    assert totals.result(dtype=np.int64).item() == large


@pytest.mark.peers
@pytest.mark.parametrize("zone", ["Europe/Paris", "+05:30", "dateutil/Asia/Tokyo"])
def test_a_time_zone_is_kept(zone):
    pandas = pytest.importorskip("pandas")
    dates = pandas.date_range("2020-03-28", periods=3, tz=zone)
    totals = stream(1, "max", [([0, 0], dates[:2])])
    (found,) = copy.copy(totals).update([0], dates[2:]).result()
    assert found == dates[2]
    assert copy.copy(totals).result()[0].isoformat() == dates[1].isoformat()
    with pytest.raises(TypeError, match="zone"):
        totals.update([0], dates[2:].tz_localize(None))
