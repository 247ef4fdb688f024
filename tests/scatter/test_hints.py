import numpy as np
import pytest

import ctensor as ct

DAYS = np.array(["2024-01-01", "2024-01-02"], "M8[D]")
CUBE = np.ones((3, 4, 2))
GROUPINGS = {
    "sum": ct.aggregate,
    "median": lambda index, values=1: ct.aggregate(index, values, "median"),
    "accumulate": ct.accumulate,
    "Plan": lambda index: ct.Plan(index, 2),
}
KEYED = GROUPINGS | {
    "from_keys": ct.Plan.from_keys,
    "scatter_into": lambda index: ct.scatter_into(np.zeros(2), index, 1),
}


@pytest.mark.parametrize(
    ("op", "hint"),
    [
        ("nanmean", "op='mean', skipna=True"),
        ("nanmedian", "op='median', skipna=True"),
        (np.nanmax, "op='max', skipna=True"),
        ("size", "op='count'"),
        ("nancumsum", r"accumulate\(index, values, 'sum', skipna=True\)"),
        ("bfill", "reverse=True"),
        ("nanonsense", "expected one of sum"),
    ],
)
def test_other_libraries_ops_are_translated(op, hint):
    with pytest.raises(ValueError, match=hint):
        ct.aggregate([0], [1.0], op)


@pytest.mark.parametrize("name", GROUPINGS)
def test_a_missing_label_suggests_drop(name):
    with pytest.raises(IndexError, match='mode="drop"'):
        GROUPINGS[name]([0, -1])


@pytest.mark.parametrize("name", KEYED)
@pytest.mark.parametrize(
    ("keys", "hint"),
    [
        (np.array([0.5, 1.5]), "factorize.*Bins"),
        (ct.tensor([0.5, 1.5]), "factorize.*Bins"),
        (DAYS, "factorize"),
        (["a", "b"], "factorize"),
        (np.array(["a", None]), "factorize"),
    ],
)
def test_keys_suggest_factorize(name, keys, hint):
    with pytest.raises(TypeError, match=hint):
        KEYED[name](keys)


@pytest.mark.parametrize(
    "run",
    [
        lambda: ct.aggregate([0, 1], CUBE),
        lambda: ct.aggregate(ct.Plan([0, 1], 2), CUBE, "median", axis=1),
        lambda: ct.accumulate([0, 1], CUBE),
        lambda: ct.scatter_into(np.zeros((3, 4, 9)), [0, 1], CUBE),
    ],
)
def test_a_shape_that_fits_elsewhere_names_the_axis(run):
    with pytest.raises(ValueError, match="axis=2"):
        run()


def test_a_shape_that_fits_nowhere_names_none():
    with pytest.raises(ValueError, match=r"shape \(5,\)$"):
        ct.aggregate([0] * 5, CUBE)


@pytest.mark.parametrize("read", [ct.take, lambda x, plan: x.take(plan, axis=0)])
def test_reading_through_a_plan_suggests_gather(read):
    with pytest.raises(TypeError, match=r"plan\.gather"):
        read(ct.ones(2), ct.Plan([0, 1], 2))


@pytest.mark.parametrize(
    ("arguments", "error", "hint"),
    [
        (([0], 1, "add"), ValueError, "use op='sum'"),
        (([0], 1, np.maximum), ValueError, "use op='max'"),
        (([0], 1, "mean"), ValueError, r"aggregate\(index, values, 'mean'\)"),
        (([0], 1, "nansum"), ValueError, "where=~np.isnan"),
        ((0, [0], [1.0]), ValueError, "axis= is a keyword"),
        (([0.0], 1), TypeError, r"astype\(int\)"),
        (((slice(None), [0]), 1), TypeError, "not slice.*pass axis="),
        (([0, 1, 1], [1, 2, 3]), ValueError, r"values\[\.\.\., None\]"),
        (([[0, 1]] * 3, [1, 2, 3]), ValueError, r"tuple\(index\.T\)"),
    ],
)
def test_a_mistaken_scatter_says_what_to_write(arguments, error, hint):
    with pytest.raises(error, match=hint):
        ct.scatter_into(np.zeros((4, 2)), *arguments)


@pytest.mark.parametrize(
    ("run", "error", "hint"),
    [
        (lambda: ct.aggregate([0], "mean"), TypeError, r"aggregate\(index, values, 'mean'\)"),
        (lambda: ct.aggregate([1], [1], "max", fill_value=np.nan), ValueError, "to floats"),
        (lambda: ct.aggregate([1], out=[0, 0]), ValueError, "has 2; a list"),
        (lambda: ct.Aggregator(1).merge([1.0]), TypeError, r"update\(index, values\)"),
    ],
)
def test_a_mistaken_aggregate_says_what_to_write(run, error, hint):
    with pytest.raises(error, match=hint):
        run()


@pytest.mark.parametrize("call", ["sum", "accumulate", "Plan", "scatter_into"])
@pytest.mark.parametrize("index", [None, (None,)])
def test_none_is_named_as_an_index(call, index):
    with pytest.raises(TypeError, match="index must hold integers, not None"):
        KEYED[call](index)


@pytest.mark.parametrize(
    ("run", "hint"),
    [
        (lambda: ct.accumulate([0], [1.0], out=[0.0]), "cannot write into list: out="),
        (lambda: ct.interpolate(np.ones(4), [1.0], out=[0.0]), "cannot write into list: out="),
        (lambda: ct.take([1.0], [0], out=[0.0]), "cannot write into list: out="),
        (lambda: ct.accumulate([0, 0], DAYS, "max"), r"datetime64\[D\]; pass values.astype"),
        (lambda: ct.accumulate([0, 0], DAYS - DAYS), r"timedelta64\[D\]; pass values.astype"),
        (lambda: ct.take_dot(CUBE, [0], CUBE, None), "j must hold integers, not None"),
        (lambda: ct.take_dot(CUBE, [True], CUBE, [0]), "convert it to integers; the order"),
    ],
)
def test_an_argument_of_the_wrong_type_is_named(run, hint):
    with pytest.raises(TypeError, match=hint):
        run()


def test_several_axes_are_given_by_the_first():
    with pytest.raises(TypeError, match=r"not \(1, 2\): give the first of the axes"):
        ct.aggregate(np.zeros((3, 4), int), np.ones((2, 3, 4)), axis=(1, 2))
