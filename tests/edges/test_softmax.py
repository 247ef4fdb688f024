import tracemalloc

import numpy as np
import pytest

import ctensor as ct
from tests.support import assert_same

TOLERANCE = {"float16": 2e-3, "float32": 1e-5, "float64": 1e-13}
FORMS = {
    "labels": lambda labels, size: labels,
    "plan": ct.Plan,
    "plan with source": lambda labels, size: ct.Plan(labels, size, source=labels),
}
each_form = pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
each_log = pytest.mark.parametrize("log", [False, True], ids=["plain", "log"])
each_width = pytest.mark.parametrize("width", [1, 8])  # two scatters, and visiting each group


def looped(labels, values, axis=0, log=False):
    """One group at a time, in float64. Negative labels belong to none."""
    scores = np.moveaxis(values.astype(float), axis, 0)
    result = np.full(scores.shape, -np.inf)
    for label in np.unique(labels[labels >= 0]):
        members = scores[labels == label]
        with np.errstate(invalid="ignore"):
            shifted = members - members.max(0)
            found = shifted - np.log(np.exp(shifted).sum(0))
        result[labels == label] = np.where(members.max(0) == -np.inf, -np.inf, found)
    return np.moveaxis(result if log else np.exp(result), 0, axis).astype(values.dtype)


def check(found, expected, log=False, device=None):
    tolerance = TOLERANCE[expected.dtype.name]
    least = tolerance if log else 2 * np.finfo(expected.dtype).smallest_subnormal
    assert_same(found, expected, rtol=tolerance, atol=float(least), device=device)


def with_hubs(rng):
    """Groups on both sides of a piece's length, long ones side by side, and empty ones."""
    counts = [0, 1024, 1025, 2047, 0, 3, 1100, 1, 1023, 3000, *rng.integers(0, 12, 40), 0]
    return np.repeat(np.arange(len(counts)), counts), len(counts)


@each_log
@each_form
@pytest.mark.parametrize("dtype", TOLERANCE)
@pytest.mark.parametrize(
    ("shape", "axis"),
    [((90,), 0), ((90, 2), 0), ((90, 15), 0), ((90, 2, 70), 0), ((3, 90), -1), ((2, 90, 8), 1)],
)
def test_equals_a_loop(shape, axis, dtype, form, log, device, rng):
    labels, values = rng.integers(0, 14, 90), rng.normal(size=shape).astype(dtype)
    given = ct.tensor(values, device=device)
    index = form(ct.tensor(labels, device=device), 20)
    found = ct.group_softmax(index, given, axis=axis, log=log)
    check(found, looped(labels, values, axis, log), log, device)
    assert_same(given, values)


@each_log
@pytest.mark.parametrize("shuffled", [False, True], ids=["sorted", "shuffled"])
@pytest.mark.parametrize(
    ("dtype", "width"),
    [("float32", 1), ("float32", 5), ("float32", 11), ("float64", 8), ("float64", 6)],
)
def test_hubs(dtype, width, shuffled, log, device, rng):
    labels, size = with_hubs(rng)
    labels = rng.permutation(labels) if shuffled else labels
    values = rng.normal(size=(2, len(labels), width)).astype(dtype)
    values[0, labels == 3] = -np.inf
    values[1, np.flatnonzero(labels == 9)[:2500]] = -np.inf
    values[1, np.flatnonzero(labels == 6)[-1], 0] = np.nan
    plan = ct.Plan(labels, size).to(device)
    found = ct.group_softmax(plan, ct.tensor(values, device=device), axis=1, log=log)
    check(found, looped(labels, values, 1, log), log)


@each_form
@each_width
def test_bits_do_not_depend_on_the_threads(form, width, threads, rng):
    labels = np.minimum(rng.zipf(1.3, 200_000 // width), 500)
    values = rng.normal(size=(len(labels), width))
    results = []
    for count in (1, 2, 7):
        threads(count)
        results.append(ct.group_softmax(form(labels, 501), values))
    assert_same(results[1:], [results[0]] * 2, bits=True)
    check(results[0], looped(labels, values))


@each_log
@each_width
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_extreme_scores(dtype, width, log, device):
    top, inf = np.finfo(dtype).max, np.inf
    groups = [[1e4, 1e4 - 1], [-1e4, -1e4], [-inf, -inf], [-inf, 2], [np.nan, 1], [inf, 1]]
    groups += [[top, top], [-top, -top], [-top, -inf], [0, -2000]]
    values = np.array(groups, dtype).reshape(-1, 1).repeat(width, 1)
    labels = np.arange(len(values)) // 2
    found = ct.group_softmax(labels, ct.tensor(values, device=device), log=log)
    check(found, looped(labels, values, log=log), log)


@pytest.mark.parametrize(("dtype", "lowest"), [("float32", -115), ("float64", -760)])
def test_the_exponential_is_right_down_to_the_subnormals(dtype, lowest):
    scores = np.linspace(0, lowest, 20_001).astype(dtype)
    found = ct.group_softmax([0, 0], np.stack([scores, 0 * scores]))[0]
    exact = np.exp(scores.astype(np.longdouble))
    limits = np.finfo(dtype)
    expected = (exact / (1 + exact)).astype(dtype)
    assert_same(found, expected, rtol=3 * float(limits.eps), atol=float(limits.smallest_subnormal))


@each_log
@each_width
def test_dropped_and_masked_members_get_nothing(width, log, device, rng):
    labels, values = rng.integers(-1, 4, 40), rng.normal(size=(40, width))
    expected, given = looped(labels, values, log=log), ct.tensor(values, device=device)
    plan = ct.Plan(labels, 4, mode="drop").to(device)
    check(ct.group_softmax(plan, given, log=log), expected, log)
    check(ct.group_softmax(np.ma.masked_less(labels, 0), given, log=log), expected, log)
    nowhere = ct.Plan(labels, 0, mode="drop").to(device)
    check(ct.group_softmax(nowhere, given, log=log), looped(labels - 9, values, log=log), log)


@pytest.mark.parametrize("label", [2**58, 2**60, 2**62 - 1])
def test_huge_labels_need_no_huge_table(label, device):
    labels = ct.tensor([label, 0, label], device=device)
    assert_same(ct.group_softmax(labels, [3, 9, 3]), np.array([0.5, 1, 0.5]), device=device)


def test_bins_stand_in_for_labels():
    bins = ct.Bins([0.2, 1.5, 0.7, 9], 2, (0, 2))
    assert_same(ct.group_softmax(bins, [4, 1, 4, 2]), np.array([0.5, 1, 0.5, 0]))


def test_masked_values_are_left_out():
    values = np.ma.array([1, 99, 1, 5], mask=[0, 1, 0, 1])
    assert_same(ct.group_softmax([0, 0, 0, 1], values), np.array([0.5, 0, 0.5, 0]))


@each_log
@each_width
def test_views_and_other_index_shapes(width, log, device, rng):
    rows, columns = rng.integers(0, 2, (5, 1)), rng.integers(0, 3, (5, 6))
    values = rng.normal(size=(width, 6, 5))
    flat = looped((rows * 3 + columns).ravel(), values.T.reshape(30, width), log=log)
    given = ct.tensor(values, device=device)
    for index in ((rows, columns), ct.Plan((rows, columns), (2, 3)).to(device)):
        check(ct.group_softmax(index, given.T, log=log), flat.reshape(5, 6, width), log)
    assert_same(given, values)


def test_integers_scalars_and_nothing(device):
    labels = ct.tensor([2, 0, 2], device=device)
    assert_same(ct.group_softmax(labels, [3, 9, 3]), np.array([0.5, 1, 0.5]), device=device)
    assert_same(ct.group_softmax(labels, 7), np.array([0.5, 1, 0.5]))
    assert_same(ct.group_softmax(labels[:0], ct.ones((0, 4), device=device)), np.ones((0, 4)))
    assert_same(ct.group_softmax(labels, ct.ones((3, 0), device=device)), np.ones((3, 0)))


@pytest.mark.parametrize(
    ("index", "values", "options", "error", "message"),
    [
        ([0, 5], [1, 2], {"size": 3}, IndexError, "5 at position 1 .* size 3"),
        ([0, -1], [1, 2], {}, IndexError, "cannot be negative"),
        ([0, 1], [1, 2, 3], {}, ValueError, r"values of shape \(3,\) .* index of shape \(2,\)"),
        ([0.0, 1.0], [1, 2], {}, TypeError, "must hold integers"),
        ([0, 1], [1j, 2], {}, TypeError, "real values, not complex128"),
        ([0, 1], [1, 2], {"axis": 1}, ValueError, "axis 1 is out of bounds"),
        ([0, 2**63 - 2], [1, 2], {}, MemoryError, "from_keys"),
    ],
)
def test_bad_input(index, values, options, error, message, device):
    with pytest.raises(error, match=message):
        ct.group_softmax(index, ct.tensor(values, device=device), **options)


def test_a_plan_has_its_own_shape_and_size():
    with pytest.raises(ValueError, match=r"\(2,\) do not broadcast, .* index of shape \(1,\)"):
        ct.group_softmax(ct.Plan([0], 2), [1, 2])
    with pytest.raises(ValueError, match="conflicts with the Plan's own"):
        ct.group_softmax(ct.Plan([0, 1], 2), [1, 2], size=3)


@pytest.mark.unsanitized
@each_form
@pytest.mark.parametrize("order", "CF")
def test_needs_little_beyond_its_result(form, order, rng):
    index = form(rng.integers(0, 100, 20_000), 100)
    values = np.ones((20_000, 32), order=order)
    tracemalloc.start()
    ct.group_softmax(index, values)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1.3 * values.nbytes
