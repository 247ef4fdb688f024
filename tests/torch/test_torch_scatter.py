"""The rest of torch_scatter's functions, against plain PyTorch."""

import math

import numpy as np
import pytest

import ctensor as ct
from tests.torch.support import (
    DST,
    MARKS,
    assert_same_with_gradients,
    check_derivatives,
    each_layout,
    looped,
    torch,
)

# isort: split
import ctensor.torch as ctt

pytestmark = MARKS

each_segment_reduce = pytest.mark.parametrize("reduce", ["sum", "add", "mean", "min", "max"])
# The shape of src, and indptr. The last three leave some members out.
SEGMENTS = [
    ((7,), [0, 2, 2, 7]),
    ((7, 9), [0, 0, 3, 7, 7]),
    ((2, 7, 3), [[0, 2, 2, 7]]),
    ((2, 7), [[0, 2, 2, 7], [0, 4, 6, 7]]),
    ((7, 9), [1, 3, 3, 6]),
    ((2, 7, 3), [[1, 2, 2, 7], [0, 4, 6, 6]]),
    ((7,), [3]),
]
each_segments = pytest.mark.parametrize(("shape", "offsets"), SEGMENTS)


def spread_over(src, index, dim):
    lined = (1,) * (dim % src.ndim if index.ndim == 1 else 0) + index.shape
    return index.view(lined + (1,) * (src.ndim - len(lined))).expand(src.shape)


def by_group(function, src, index, dim, size):
    """`function` of the vector of each group's members."""
    rows, labels = (x.movedim(dim, -1) for x in (src, spread_over(src, index, dim)))
    found = [
        function(rows[at][labels[at] == group])
        for at in np.ndindex(rows.shape[:-1])
        for group in range(size)
    ]
    return torch.stack(found).view(*rows.shape[:-1], size).movedim(-1, dim)


def first_positions(src, index, dim, size, which):
    count = src.size(dim)
    places = spread_over(src, torch.arange(count, device=src.device), dim)
    index = spread_over(src, index, dim)
    best = looped(src, index, dim, size, which)
    wins = (index >= 0) & (src == best.gather(dim, index.clamp(min=0)))
    start = torch.full_like(best, count, dtype=torch.int64)
    return start.scatter_reduce(dim, index.clamp(min=0), places.where(wins, count), "amin")


def labels_of(indptr, count):
    """-1 outside the segments."""
    places = torch.arange(count, device=indptr.device)
    labels = (indptr[..., None, :] <= places[:, None]).sum(-1) - 1
    return labels.where(labels < indptr.size(-1) - 1, -1)


@pytest.mark.parametrize("reduce", ["sum", "add", "mul", "mean"])
def test_named_scatters(reduce, normal, labels):
    src, index, start = normal(2, 7), labels(7), normal(2, 5).detach()
    function = getattr(ctt, f"scatter_{reduce}")
    torch.testing.assert_close(function(src, index, dim_size=5), looped(src, index, 1, 5, reduce))
    expected = looped(src, index, 1, 5, reduce, start)
    torch.testing.assert_close(function(src, index, 1, start.clone()), expected)


@pytest.mark.parametrize("which", ["min", "max"])
@pytest.mark.parametrize("dtype", [torch.float64, torch.int32], ids=str)
@each_layout
def test_extremes_come_with_their_first_positions(
    shape, index_shape, dim, dtype, which, normal, labels
):
    src, index = normal(*shape).detach().round().to(dtype), labels(index_shape)
    found, places = getattr(ctt, f"scatter_{which}")(src, index, dim, dim_size=5)
    torch.testing.assert_close(found, looped(src, index, dim, 5, which))
    torch.testing.assert_close(places, first_positions(src, index, dim, 5, which))


def test_positions_of_wide_rows_and_where_out_holds(normal, labels):
    src, index = normal(7, 9).detach().round().requires_grad_(), labels(7)
    found, places = ctt.scatter_max(src, index, 0, dim_size=5)
    expected = first_positions(src, index, 0, 5, "max")
    torch.testing.assert_close(places, expected)
    places.zero_()  # the caller owns them
    assert_same_with_gradients(found, looped(src, index, 0, 5, "max"), src)
    out = torch.zeros_like(found)
    result, places = ctt.scatter_max(src, index, 0, out)
    assert result is out
    torch.testing.assert_close((out, places), (found.clamp(min=0), expected.where(found > 0, 7)))


@each_layout
def test_composites(shape, index_shape, dim, normal, labels):
    src, index = normal(*shape), labels(index_shape)

    def expected(function, fewest):
        return by_group(
            lambda x: function(x) if len(x) >= fewest else x[:0].sum(), src, index, dim, 5
        )

    totals = expected(lambda x: x.logsumexp(0), 1)
    logs = src - totals.gather(dim, spread_over(src, index, dim))
    cases = [
        (lambda x: ctt.scatter_logsumexp(x, index, dim, dim_size=5), totals),
        (lambda x: ctt.scatter_log_softmax(x + 800, index, dim), logs),
        (lambda x: ctt.scatter_std(x + 800, index, dim, dim_size=5), expected(torch.std, 2)),
        (
            lambda x: ctt.scatter_std(x, index, dim, None, 5, False),
            expected(lambda x: x.std(correction=0), 2),
        ),
    ]
    for function, right in cases:
        assert_same_with_gradients(function(src), right, src)


@pytest.mark.parametrize("name", ["scatter_logsumexp", "scatter_log_softmax", "scatter_std"])
def test_composites_pass_gradcheck_over_a_plan_that_drops_an_edge(name, normal, graph):
    def finite(x):
        return getattr(ctt, name)(x, graph, 0).nan_to_num(neginf=0)

    src = normal(8, 2)
    check_derivatives(finite, src)
    src = src.detach().index_fill(0, torch.tensor(DST.index(-1)).to(src.device), math.nan)
    assert torch.autograd.grad(finite(src.requires_grad_()).sum(), src)[0].isfinite().all()


def test_logsumexp_of_infinities_and_into_out(place):
    inf = math.inf
    src = torch.tensor([-inf, -inf, inf, 1, 1000, 1000, -inf, 2], device=place, requires_grad=True)
    index = torch.tensor([0, 0, 1, 1, 2, 2, 4, 4], device=place)
    found = ctt.scatter_logsumexp(src, index)
    expected = torch.tensor([-inf, inf, 1000 + math.log(2), 0, 2], device=place)
    torch.testing.assert_close(found, expected)
    (gradient,) = torch.autograd.grad(found[[0, 2, 4]].sum(), src)
    assert gradient[[0, 1, 4, 5, 6, 7]].tolist() == [0, 0, 0.5, 0.5, 0, 1]
    start = torch.tensor([3, 3, 2000, -500, 2.0], device=place)
    out, expected[3] = start.clone(), -inf
    assert ctt.scatter_logsumexp(src, index, out=out) is out
    torch.testing.assert_close(out, torch.logaddexp(start, expected))


def test_std_of_integers_and_into_out(place):
    src, index = torch.tensor([[1, 3, 5, 7], [0, 0, 0, 1]], device=place)
    assert ctt.scatter_std(src, index).tolist() == [2, 0]
    out = torch.tensor([10.0, 4], device=place)
    assert ctt.scatter_std(src.float(), index, out=out) is out
    assert out.tolist() == [3, 2]


@each_segment_reduce
@each_segments
def test_segments(shape, offsets, reduce, normal, place):
    src = normal(*shape).detach().round().requires_grad_()
    indptr = torch.tensor(offsets, device=place)
    dim, size, index = indptr.ndim - 1, indptr.size(-1) - 1, labels_of(indptr, 7)
    if size == 0:
        assert ctt.segment_csr(src, indptr, reduce=reduce).shape == (0,)
        return
    expected = looped(src, index, dim, size, reduce)
    out = torch.full_like(expected, 9)
    assert ctt.segment_csr(src, indptr, out, reduce) is out
    results = [out, getattr(ctt, f"segment_{reduce}_csr")(src, indptr)]
    if index.min() >= 0:
        results.append(getattr(ctt, f"segment_{reduce}_coo")(src, index, dim_size=size))
        start = torch.ones_like(expected)
        combined = ctt.segment_coo(src, index, start.clone(), reduce=reduce)
        torch.testing.assert_close(combined, looped(src, index, dim, size, reduce, start))
    for found in results:
        if isinstance(found, tuple):
            found, places = found
            torch.testing.assert_close(places, first_positions(src, index, dim, size, reduce))
        assert_same_with_gradients(found, expected, src)


@pytest.mark.parametrize(("shape", "offsets"), SEGMENTS[:-1])
def test_gathers(shape, offsets, normal, place):
    indptr = torch.tensor(offsets, device=place)
    dim, index = indptr.ndim - 1, labels_of(indptr, 7)
    table = normal(*shape[:dim], indptr.size(-1) - 1, *shape[dim + 1 :])
    out = torch.full(shape, 9.0).to(table.detach())
    spread = spread_over(out, index, dim)
    taken = table.gather(dim, spread.clamp(min=0))
    assert_same_with_gradients(ctt.gather_coo(table, index.clamp(min=0)), taken, table)
    expected = taken.where(spread >= 0, 0).narrow(dim, 0, int(indptr.max()))
    assert_same_with_gradients(ctt.gather_csr(table, indptr), expected, table)
    assert ctt.gather_csr(table, indptr, out) is out
    assert_same_with_gradients(out, taken.where(spread >= 0, 9), table)
    check_derivatives(lambda x: ctt.segment_csr(ctt.gather_csr(x, indptr) ** 2, indptr), table)


def test_an_unsorted_index_is_sorted_first(normal, labels):
    src, index = normal(30, 2), labels(30)
    expected = looped(src, index, 0, 4, "sum")
    assert_same_with_gradients(ctt.segment_coo(src, index, dim_size=4), expected, src)


@each_segment_reduce
def test_no_segments(reduce, normal, place):
    src, nothing = normal(0, 3), torch.zeros(0, dtype=torch.int64, device=place)
    for found in (
        ctt.segment_csr(src, nothing, reduce=reduce),
        ctt.segment_coo(src, nothing, reduce=reduce),
        ctt.gather_csr(src, nothing),
        ctt.gather_coo(src, nothing),
    ):
        assert found.shape == torch.autograd.grad(found.sum(), src)[0].shape == (0, 3)


@pytest.mark.parametrize(
    ("name", "index", "error", "message"),
    [
        ("segment_csr", [0, 2, 1, 3], IndexError, "decrease, but falls at position 2, from 2 to 1"),
        ("segment_max_csr", [0, 1, 2, 4], IndexError, "indptr 4 at position 3"),
        ("segment_mean_csr", [-1, 1, 2, 3], IndexError, "indptr -1 at position 0"),
        ("segment_csr", [0, 3], ValueError, r"shape \(2,\) does not bound 3 segments; it needs 4"),
        ("segment_csr", [0.0, 1, 2, 3], TypeError, "indptr must hold integers"),
        ("segment_csr", [[[0, 1, 2, 3]]], ValueError, "indptr needs from 1 to 2 axes"),
        ("gather_csr", [0, 1, 2, 4], IndexError, "indptr 4 at position 3"),
        ("segment_coo", [0, 1, 3], IndexError, "3 at position 2 .* size 3"),
        ("segment_min_coo", [-1, 1, 2], IndexError, "cannot be negative"),
        ("gather_coo", [0, 1, 3], IndexError, "3 at position 2 .* size 3"),
        ("gather_coo", [-1, 1, 2], IndexError, "cannot be negative"),
        ("gather_coo", [0, 1], ValueError, "out has length 3 along dim 0, but needs 2"),
    ],
)
def test_a_bad_index_leaves_out_alone(name, index, error, message, place):
    src, out = torch.ones((3, 2), device=place), torch.full((3, 2), 5.0, device=place)
    with pytest.raises(error, match=message):
        getattr(ctt, name)(src, torch.tensor(index, device=place), out)
    assert (out == 5).all()


@pytest.mark.parametrize("reduce", ["sum", "max"])
def test_operands_can_still_be_resized(reduce):
    """Reversible networks and sharded training free a tensor's storage, and fill it again later."""
    src, index = torch.ones(3, requires_grad=True), torch.tensor([0, 1, 1])
    found, pull = ctt.scatter(src, index, reduce=reduce), torch.ones(2)
    torch.autograd.grad(found, src, pull)
    for tensor in (src, pull):
        tensor.untyped_storage().resize_(0)
    with pytest.raises(ValueError, match="has been freed"):
        ctt.scatter(src, index, reduce=reduce)
    assert index.resize_(1000)[:3].tolist() == [0, 1, 1]


@pytest.mark.parametrize("reduce", ["sum", "max"])
def test_recycled_results_and_gradients_do_not_share_memory(reduce):
    src, index = torch.ones(2**14, 64, requires_grad=True), torch.arange(2**14)
    results = [ctt.scatter(src * k, index, 0, reduce=reduce) for k in (1, 2)]
    gradients = [torch.autograd.grad(y, src, y.detach())[0] for y in results]
    assert [each.unique().tolist() for each in results + gradients] == [[1], [2], [1], [4]]


@pytest.mark.parametrize("reduce", ["sum", "mean"])
def test_eager_segments_have_the_bits_of_the_operators(reduce, rng):
    def pooled(x):
        return ctt.segment_csr(x, torch.tensor([0, 0, 7, 8000, 9000]), reduce=reduce)

    x = torch.tensor(rng.normal(size=(9000, 9))).float()
    expected, pull_back = torch.func.vjp(pooled, x)
    with torch.inference_mode():
        assert torch.equal(pooled(x.clone()), expected)
    found = pooled(x.requires_grad_())
    assert torch.equal(found, expected)
    assert torch.equal(torch.autograd.grad(found, x, expected)[0], pull_back(expected)[0])
    for bad in ([0, 9, 8, 9000], [-1, 9000], [0, 9001]):
        with pytest.raises(IndexError, match="indptr"):
            ctt.segment_csr(x, torch.tensor(bad), reduce=reduce)


def test_overflow_is_silent_as_in_pytorch():
    src, index = torch.full((2,), 3e38), torch.tensor([0, 0])
    with np.errstate(over="raise"):
        assert [ctt.scatter(src, index, reduce=r).item() for r in ("sum", "mul")] == [math.inf] * 2


def test_a_long_float32_sum_keeps_its_digits():
    tenths, zeros = torch.full((2 * 10**6,), 0.1), torch.zeros(2 * 10**6, dtype=torch.int64)
    plan = ct.Plan(zeros, 1, source=zeros)
    for found in (
        ctt.scatter(tenths, zeros),
        ctt.scatter(tenths.view(-1, 2), zeros.view(-1, 2), 0).sum(),
        ctt.segment_csr(tenths, torch.tensor([0, len(tenths)])),
        ctt.propagate(plan, tenths),
    ):
        assert found.item() == pytest.approx(2e5, rel=1e-5)


@pytest.mark.parametrize(
    ("a_shape", "b_shape"),
    [((4, 3), (5, 3)), ((4, 2, 3), (5, 1, 3)), ((4, 1, 3), (5, 2, 1)), ((4, 9, 1), (5, 9, 1))],
)
@pytest.mark.parametrize("dtype", [torch.float64, torch.complex128], ids=str)
def test_take_dot(a_shape, b_shape, dtype, normal, place):
    a, b = normal(*a_shape, dtype=dtype), normal(*b_shape, dtype=dtype)
    i, j = torch.tensor([[0], [-1], [0]], device=place), torch.tensor([4, -2], device=place)
    assert_same_with_gradients(ctt.take_dot(a, i, b, j), (a[i] * b[j]).sum(-1), a, b)
    check_derivatives(lambda a, b: ctt.take_dot(a, i, b, j), a, b)


def test_take_dot_of_other_dtypes_and_bad_input(place):
    a, i = torch.tensor([[100, 100], [1, 2]], device=place), torch.tensor([0, 1], device=place)
    assert ctt.take_dot(a.char(), i, a.char(), i).tolist() == [20000, 5]
    assert ctt.take_dot(a.bfloat16(), i, a, i[1]).dtype == torch.bfloat16
    assert ctt.take_dot(a, i[:0], a, i[:0]).shape == (0,)
    with pytest.raises(IndexError, match="j's index 2 at position 1"):
        ctt.take_dot(a, i, a, i + 1)
    with pytest.raises(ValueError, match=r"i and j have shapes \(2,\) and \(4,\)"):
        ctt.take_dot(a, i, a, i.repeat(2))
    with pytest.raises(TypeError, match=r"not bool; .* convert it to integers$"):
        ctt.take_dot(a, i.bool(), a, i)
    with pytest.raises(ValueError, match="the rows of a and b"):
        ctt.take_dot(a, i, a.repeat(1, 2), i)
