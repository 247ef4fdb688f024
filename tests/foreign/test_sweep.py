"""Every public function and method, with another library's array in each position in turn."""

import collections
import functools

import numpy as np
import pytest

from tests.foreign import checks
from tests.foreign.calls import calls_of, names, public_callables, quietly

# These conversions are explicit: they drop units and gradients, and make NaN of masked elements.
EXPLICIT = names("""
    BoolTensor ByteTensor CharTensor DoubleTensor FloatTensor HalfTensor IntTensor LongTensor
    ShortTensor Tensor Tensor.new Tensor.new_tensor array as_tensor asanyarray asarray
    ascontiguousarray asfortranarray from_dlpack from_numpy tensor
""")
# A change of unit does more than scale their results, and rightly so.
NOT_SCALED = names("""
    around array2string cbrt cov deposit dist interpolate ldexp lerp lerp_ logit pinv pinverse rint
    sqrt addcdiv addcmul addcdiv_ addcmul_ addmm_ addmv_ baddbmm_
""")
# Shifting two operands of these happens to give the same numbers, though no elements are paired.
SEEM_MATCHED = {
    *names("correlate gather index_select interpolate logit searchsorted"),
    *names("take take_along_axis take_along_dim"),
    "aggregate(i i source=i), operand 1",
    "Aggregator.update(i i source=i), operand 1",
    "compress(i [vvv]), operand 0",
    "scatter_into(v (i) v source=i), operand 2",
    *(f"{name}(v 0 i v), operand 0" for name in ("index_add", "scatter_add")),
    *(f"{name}(v 0 i v 'sum'), operand 0" for name in ("index_reduce", "scatter_reduce")),
}
# NaN could be stored there, as True, but a null is refused.
STORED_AS_BOOLEANS = [
    *(f"full_like([bb] [vv]), operand {at}" for at in (2, 3)),
    *(f"{name}(b v v), operand 2" for name in ("place", "putmask")),
]


@functools.cache
def all_calls():
    return {name: calls_of(*pair) for name, pair in public_callables().items()}


def sweep(check, *options, skip=(), at_least):
    """Fail on any wrong outcome, or if fewer than `at_least` were right."""
    wrong, tally = [], collections.Counter()
    with quietly():
        for name, calls in all_calls().items():
            if name in EXPLICIT or name in skip or name.rpartition(".")[2] in skip:
                continue
            for call in calls:
                for at, verdict in check(call, *options):
                    tally[verdict] += 1
                    place = f"{name}({call}), operand {at}"
                    if verdict not in (checks.RIGHT, checks.REFUSED) and place not in skip:
                        wrong.append(f"{place}: {verdict:.80}")
    assert not wrong, "\n".join(wrong)
    assert tally[checks.RIGHT] >= at_least


def test_every_function_is_reached():
    methods = {name for name, (_, is_method) in public_callables().items() if is_method}
    assert [name for name, calls in all_calls().items() if not calls and name not in methods] == []


def test_hidden_values_never_matter():
    sweep(checks.hidden_values_do_not_matter, np.ma.array, at_least=900)


@pytest.mark.slow
def test_an_array_with_nothing_masked_is_ordinary():
    sweep(checks.acts_as_an_ndarray, lambda x: np.ma.array(x, mask=False), at_least=3000)


@pytest.mark.peers
@pytest.mark.slow
def test_astropys_masks():
    masked = pytest.importorskip("astropy.utils.masked").Masked
    check = checks.hidden_values_do_not_matter
    sweep(check, masked, lambda x: x.ndim and x.dtype == float, at_least=400)


def parameter_of(torch, array):
    return torch.nn.Parameter(torch.tensor(array), requires_grad=array.dtype.kind in "fc")


@pytest.mark.peers
def test_pytorchs_parameters_are_read_under_no_grad(torch):
    with torch.no_grad():
        sweep(checks.acts_as_an_ndarray, functools.partial(parameter_of, torch), at_least=3000)


@pytest.mark.peers
def test_no_gradient_is_dropped(torch):
    operators = [f"operator.{name}" for name in names("add sub mul truediv matmul pow lt")]
    explicit = names("detach fftfreq rfftfreq exponential_ uniform_")
    parameter = functools.partial(parameter_of, torch)
    sweep(checks.gradients_are_not_dropped, parameter, skip={*operators, *explicit}, at_least=50)


@pytest.mark.peers
def test_labels_must_agree():
    pandas = pytest.importorskip("pandas")

    def labelled(array, step=1):
        axes = [np.arange(extent)[::step] for extent in array.shape]
        return (pandas.Series if array.ndim == 1 else pandas.DataFrame)(array, *axes)

    sweep(checks.labels_must_agree, labelled, skip=SEEM_MATCHED, at_least=1000)


@pytest.mark.peers
def test_nulls_are_nan():
    """The functions that are skipped by name take a target, or an `eps`."""
    arrow, missing = pytest.importorskip("pyarrow"), np.array([False, True, False])
    sweep(
        checks.acts_as_an_ndarray,
        lambda x: arrow.array(x, mask=missing),
        lambda x: x.shape == (3,) and x.dtype == float,
        lambda x: np.where(missing, np.nan, x),
        skip={*names("logit logit_ nan_to_num index_add_ scatter_add_"), *STORED_AS_BOOLEANS},
        at_least=900,
    )


@pytest.mark.peers
def test_no_function_loses_the_null_of_a_dictionary_column():
    """`np.asarray` gives such a null the last category."""
    arrow = pytest.importorskip("pyarrow")

    def plain(array):
        return arrow.array(array, mask=np.array([False, True, False]))

    def encoded(array):
        return arrow.chunked_array([plain(array).dictionary_encode()])

    sweep(checks.encodings_agree, encoded, plain, at_least=1000)


@pytest.mark.peers
def test_nulls_round_no_integer():
    sweep(checks.integers_are_not_rounded, pytest.importorskip("pyarrow").array, at_least=10)


@pytest.mark.peers
@pytest.mark.parametrize("module", ["astropy.units", pytest.param("pint", marks=pytest.mark.slow)])
def test_units_are_not_mixed(module):
    quantity = pytest.importorskip(module).Quantity
    sweep(checks.units_are_not_mixed, quantity, skip=NOT_SCALED, at_least=100)
