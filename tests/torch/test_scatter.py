"""`ctensor.torch` against plain loops, and its gradients against finite differences."""

import gc
import itertools
import subprocess
import sys
import weakref

import numpy as np
import pytest

import ctensor as ct
from tests.torch.support import (
    DST,
    LAYOUTS,
    MARKS,
    NODES,
    SRC,
    WEIGHT_SHAPES,
    assert_same_with_gradients,
    check_derivatives,
    each_layout,
    each_reduce,
    looped,
    torch,
)

# isort: split
from ctensor.torch import propagate, scatter, scatter_softmax

pytestmark = MARKS


@each_reduce
@each_layout
def test_scatter_equals_a_loop_even_with_ties(shape, index_shape, dim, reduce, normal, labels):
    src, index = normal(*shape).detach().round().requires_grad_(), labels(index_shape)
    expected = looped(src, index, dim, 5, reduce)
    assert_same_with_gradients(scatter(src, index, dim, None, 5, reduce), expected, src)
    smallest = expected.detach().narrow(dim, 0, int(index.max()) + 1)
    torch.testing.assert_close(scatter(src.detach(), index, dim, reduce=reduce), smallest)


@each_reduce
@pytest.mark.parametrize(("shape", "index_shape", "dim"), LAYOUTS[2::4])
def test_scatter_passes_gradcheck(shape, index_shape, dim, reduce, normal, labels):
    index = labels(index_shape)
    check_derivatives(lambda src: scatter(src, index, dim, None, 5, reduce), normal(*shape))


@pytest.mark.parametrize("reduce", ["min", "max"])
def test_tied_copies_of_one_value_pass_gradcheck(reduce, normal, place, graph):
    """They move together, so their gradient must be counted once."""
    index = torch.tensor([0, 2, 2, 0, 2, 2], device=place)
    check_derivatives(lambda x: scatter(x.repeat(2, 1), index, 0, reduce=reduce), normal(3, 2))
    check_derivatives(lambda x: propagate(graph, x, reduce=reduce), normal(4, 3))


@pytest.mark.parametrize("reduce", ["min", "max"])
@pytest.mark.parametrize(("dtype", "edges", "width"), [("f4", 9000, 37), ("f8", 200, 1100)])
def test_the_first_extreme_wins_in_a_hub_that_threads_share(
    dtype, edges, width, reduce, rng, threads
):
    dst = rng.choice([1, 2, 4, 5], edges, p=[0.05, 0.7, 0.2, 0.05])
    src, table = rng.integers(-edges, edges, edges), rng.normal(size=(edges, width)).round()
    table[rng.integers(0, edges, 20), 0] = np.nan
    x = torch.tensor(table.astype(dtype), requires_grad=True)
    cases = [
        (src, lambda: propagate(ct.Plan(dst, 7, source=src), x, reduce=reduce)),
        (np.arange(edges), lambda: scatter(x, torch.tensor(dst), 0, None, 7, reduce)),
    ]
    for (rows, call), count in itertools.product(cases, (1, 5)):
        expected, wins = np.zeros((7, width), dtype), np.zeros(table.shape, dtype)
        for node in np.unique(dst):
            senders = rows[dst == node]
            at = senders[getattr(np, f"arg{reduce}")(table[senders], 0)], np.arange(width)
            expected[node] = table[at]
            wins[at] += 1
        threads(count)
        found = call()
        np.testing.assert_array_equal(found.detach(), expected)
        np.testing.assert_array_equal(torch.autograd.grad(found.sum(), x)[0], wins)


def test_a_product_that_leaves_the_range_of_floats_keeps_its_gradient(place):
    values = [1e-200, -1e-200, 1e200, 1e200, 2, 3, 0, 1e200, 1e200, 1e-100]
    src = torch.tensor(values, dtype=torch.float64, device=place, requires_grad=True)
    index = torch.tensor([0, 0, 1, 1, 2, 2, 3, 3, 3, 3], device=place)
    products = scatter(src, index, reduce="mul")
    (found,) = torch.autograd.grad(products.sum(), src)
    expected = [-1e-200, 1e-200, 1e200, 1e200, 3, 2, 1e300, 0, 0, 0]
    np.testing.assert_allclose(found.cpu(), expected, rtol=1e-12)


def test_products_with_zeros_pass_gradcheck(place):
    src = torch.tensor([2.0, 0, 3, 0, 0, 5, 0, 0, 0, 0, 4], dtype=torch.float64, device=place)
    index = torch.tensor([0, 0, 0, 1, 1, 1, 2, 3, 3, 3, 5], device=place)
    check_derivatives(lambda src: scatter(src, index, reduce="mul"), src.requires_grad_())


@pytest.mark.parametrize("reduce", ["sum", "mean", "mul"])
def test_complex_gradients(reduce, normal, graph):
    x, weights = (normal(*shape, dtype=torch.complex128) for shape in ((4, 3), (8,)))
    check_derivatives(lambda x, weights: propagate(graph, x, weights, reduce), x, weights)


@each_reduce
@pytest.mark.parametrize(("shape", "index_shape", "dim"), LAYOUTS[1::4])
def test_out_takes_part(shape, index_shape, dim, reduce, normal, labels):
    src, start = (normal(*each).detach().round().requires_grad_() for each in (shape, (3, 5)))
    index, out = labels(index_shape), start.clone().T
    assert scatter(src, index, dim, out, reduce=reduce) is out
    assert_same_with_gradients(out, looped(src, index, dim, 5, reduce, start.T), src, start)


@each_reduce
def test_a_few_updates_leave_the_rest_of_a_large_out_alone(reduce, normal, labels):
    src, start, index = normal(2, 5), normal(2, 40), labels(5)
    out = start.clone()
    assert scatter(src, index, 1, out, reduce=reduce) is out
    assert_same_with_gradients(out, looped(src, index, 1, 40, reduce, start), src, start)
    out = torch.full((40,), -0.0)  # adding 0 would clear the sign
    for bad in (40, -1):
        with pytest.raises(IndexError, match=f"{bad} at position 1"):
            scatter(torch.ones(2), torch.tensor([0, bad]), out=out, reduce=reduce)
    scatter(torch.ones(2), torch.tensor([0, 0]), out=out, reduce=reduce)
    assert out[1:].signbit().all()


@pytest.mark.parametrize("reduce", ["sum", "mean"])
def test_the_eager_path_has_the_bits_of_the_operators(reduce, rng):
    def pooled(x):
        return scatter(x, index, 1, reduce=reduce)

    x, index = (
        torch.tensor(rng.normal(size=(2, 9000, 9))).float(),
        torch.tensor(rng.integers(0, 30, 9000)),
    )
    expected, pull_back = torch.func.vjp(pooled, x)
    found = pooled(x.requires_grad_())
    assert torch.equal(found, expected)
    assert torch.equal(torch.autograd.grad(found, x, expected)[0], pull_back(expected)[0])


@each_reduce
@pytest.mark.parametrize("dtype", ["uint8", "int32", "int64", "float16", "bfloat16", "float32"])
def test_dtypes_are_kept(dtype, reduce, place, graph):
    src = torch.tensor([1, 2, 4, 3], dtype=getattr(torch, dtype), device=place)
    index = torch.tensor([2, 0, 2, 0], dtype=torch.int32, device=place)
    expected = looped(src.double(), index, 0, 3, reduce).to(src.dtype)
    torch.testing.assert_close(scatter(src, index, reduce=reduce), expected)
    expected = looped(src[SRC].double() * 2, torch.tensor(DST), 0, NODES, reduce).to(src.dtype)
    torch.testing.assert_close(propagate(graph, src, src[1], reduce), expected)


def test_half_precision_sums_do_not_stall(place):
    ones = torch.ones(1024, dtype=torch.bfloat16, device=place)
    assert scatter(ones, ones.long()).tolist() == [0, 1024]


def test_infinities_and_nan_survive_an_extreme(place):
    src, index = torch.tensor([[-np.inf, 1, np.nan], [0, 2, 2]], device=place)
    expected = torch.tensor([-np.inf, 0, np.nan], device=place)
    for tracked in (False, True):
        found = scatter(src.clone().requires_grad_(tracked), index.long(), reduce="max")
        torch.testing.assert_close(found, expected, equal_nan=True)


@each_reduce
@pytest.mark.parametrize("shape", [(0, 3), (4, 0)])
def test_nothing_to_scatter(shape, reduce, normal, labels, device):
    src, index = normal(*shape), labels(shape[0])
    plan = ct.Plan([9] * shape[0], 5, source=[0] * shape[0], mode="clip").to(device)
    for found in (scatter(src, index, 0, None, 5, reduce), propagate(plan, src, reduce=reduce)):
        torch.testing.assert_close(found, src.new_full((5, shape[1]), reduce == "mul"))
        assert torch.autograd.grad(found.sum(), src)[0].shape == shape
    assert scatter_softmax(src, index, 0).shape == shape


@each_layout
def test_softmax(shape, index_shape, dim, normal, labels):
    src, index = normal(*shape), labels(index_shape)
    lined = (1,) * (dim % src.ndim if index.ndim == 1 else 0) + index_shape
    spread = index.view(lined + (1,) * (src.ndim - len(lined))).expand(shape)
    expected = src.exp() / looped(src.exp(), index, dim, 5, "sum").gather(dim, spread)
    assert_same_with_gradients(scatter_softmax(src + 800, index, dim), expected, src)
    check_derivatives(lambda src: scatter_softmax(src, index, dim, 5), src)


@each_reduce
def test_a_plan_stands_in_for_the_index(reduce, normal, graph):
    src = normal(8, 2)
    expected = looped(src, torch.tensor(DST), 0, NODES, reduce)
    assert_same_with_gradients(scatter(src, graph, 0, reduce=reduce), expected, src)


@each_reduce
@pytest.mark.parametrize("weight_shape", WEIGHT_SHAPES, ids=str)
def test_propagate_equals_a_loop(weight_shape, reduce, normal, graph):
    x = normal(4, 2, 3)
    inputs, messages = [x], x[SRC]
    if weight_shape is not None:
        inputs.append(normal(*weight_shape))
        messages = messages * (inputs[1].view(8, 1, 1) if weight_shape == (8,) else inputs[1])
    expected = looped(messages, torch.tensor(DST), 0, NODES, reduce)
    assert_same_with_gradients(propagate(graph, *inputs, reduce=reduce), expected, *inputs)
    with torch.no_grad():
        torch.testing.assert_close(propagate(graph, *inputs, reduce=reduce), expected)


@each_reduce
def test_attention_passes_gradcheck(reduce, normal, graph):
    def layer(x, scores):
        return propagate(graph, x, scatter_softmax(scores, graph, 0)[..., None], reduce)

    check_derivatives(layer, normal(4, 2, 3), normal(8, 2))


def test_a_plan_of_any_shape_on_tables_of_any_length(normal, device):
    rows, columns, source = [[0, 1], [1, 1]], [[2, 0], [2, 2]], [[-1, 0], [1, -1]]
    plan = ct.Plan((rows, columns), (2, 3), source=source).to(device)
    for length in (2, 4):
        x, weights = normal(length, 3), normal(2)
        messages = x[[-1, 0, 1, -1]] * weights.repeat(2)[:, None]
        expected = looped(messages, torch.tensor([2, 3, 5, 5]), 0, 6, "sum").view(2, 3, 3)
        assert_same_with_gradients(propagate(plan, x, weights), expected, x, weights)


def test_results_may_change_in_place_and_so_may_the_index(normal, labels, graph):
    src, index = normal(4, 2), labels(4)
    results = scatter(src, index, 0).mul_(2), propagate(graph, src).mul_(3)
    index.fill_(99)
    (gradient,) = torch.autograd.grad(sum(result.sum() for result in results), src)
    assert gradient[:, 0].tolist() == [5, 8, 8, 8]


def test_gradients_do_not_keep_a_plan_alive():
    plan, x = ct.Plan([1, 0], 2, source=[0, 1]), torch.ones(2, requires_grad=True)
    propagate(plan, x, scatter_softmax(x, plan)).sum().backward()
    watched = weakref.ref(plan)
    del plan
    gc.collect()
    assert watched() is None


@each_reduce
@pytest.mark.parametrize(
    ("index", "options", "error", "message"),
    [
        ([0, 3], {}, IndexError, "3 at position 1 .* size 3"),
        ([0, -1], {}, IndexError, "cannot be negative"),
        ([[0, 1], [7, 0]], {}, IndexError, r"7 at position \(1, 0\) .* size 3"),
        ([0, 1, 2], {}, ValueError, r"index of shape \(3,\) does not broadcast"),
        ([0.0, 1.0], {}, TypeError, "must hold integers"),
        ([0, 1], {"dim": 2}, IndexError, "dim: axis 2 is out of bounds"),
        ([0, 1], {"dim": 1}, ValueError, r"out has shape \(3, 2\)"),
    ],
)
def test_bad_input_leaves_out_alone(index, options, error, message, reduce, place):
    src, out = torch.ones((2, 2), device=place), torch.full((3, 2), 5.0, device=place)
    index = torch.tensor(index, device=place)
    with pytest.raises(error, match=message):
        scatter(src, index, **{"dim": 0, **options}, out=out, reduce=reduce)
    assert (out == 5).all()


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda x, i, p: scatter(x, i, 0, reduce="prod"), ValueError, "unknown reduce 'prod'"),
        (lambda x, i, p: scatter(x, i, 0, None, 4.0), TypeError, "dim_size must be an integer"),
        (lambda x, i, p: scatter(x, i, 0, None, -i[1]), ValueError, "dim_size cannot be negative"),
        (lambda x, i, p: scatter(x.numpy(), i), TypeError, "src must be a PyTorch tensor"),
        (lambda x, i, p: scatter(x.to("meta"), i), TypeError, "on the CPU or a CUDA device"),
        (lambda x, i, p: scatter(x, i, 0, x.double()), TypeError, "out holds .*64.*; use src.to"),
        (lambda x, i, p: scatter(x, i << 58, 0), MemoryError, "implies size"),
        (lambda x, i, p: scatter(x * 1j, i, 0, reduce="max"), TypeError, "not defined"),
        (lambda x, i, p: scatter(x, p, 0), ValueError, "does not match src"),
        (lambda x, i, p: scatter_softmax(i, i), ValueError, "floating-point .* use src.float"),
        (lambda x, i, p: scatter(x, i), ValueError, "along dim 1; pass dim=0"),
        (lambda x, i, p: scatter(x, i[:3], 0), ValueError, "it needs 4 entries"),
        (lambda x, i, p: scatter(x, ct.Plan(i, 4)), ValueError, "pass dim=0 to combine rows"),
        (lambda x, i, p: scatter(x, ct.Plan(i, 4), 0, None, 5), ValueError, "dim_size is 5, but"),
        (lambda x, i, p: scatter(x, 0, i, x), TypeError, r"the order is \(src, index, dim\)"),
        (lambda x, i, p: scatter(x, i, 0, 4), TypeError, "not 4; pass dim or dim_size by name"),
        (lambda x, i, p: scatter(x, [0, 1]), TypeError, r"pass torch.as_tensor\(index\)"),
        (lambda x, i, p: scatter(ct.ones(4), i), TypeError, r"pass torch.from_dlpack\(src\)"),
        (lambda x, i, p: scatter(x, i - 1, 0), IndexError, "negative; remove those"),
        (lambda x, i, p: scatter(x, i - 1, 0, reduce="max"), IndexError, "negative; remove those"),
        (lambda x, i, p: scatter(x, i - 1, 0, x.repeat(9, 1)), IndexError, "; remove those"),
        (lambda x, i, p: propagate(p, x, "max"), TypeError, "write reduce='max'"),
        (lambda x, i, p: propagate(x, p), TypeError, "plan must be a Plan"),
        (lambda x, i, p: propagate(i, x), TypeError, "plan must be a Plan"),
        (lambda x, i, p: propagate(ct.Plan(i, 4), x), ValueError, "no source"),
        (lambda x, i, p: propagate(p, x[:3]), IndexError, "source 3 at position 3 .* size 3"),
        (lambda x, i, p: propagate(p, x, x), ValueError, r"weights of shape \(4, 2\) must"),
        (lambda x, i, p: propagate(p, x, x[:3, 0]), ValueError, r"shape \(3,\) must .* edges"),
        (lambda x, i, p: propagate(p, x, x[:3, 0], "max"), ValueError, r"shape \(3,\) must"),
        (lambda x, i, p: propagate(p, x, x[:3, 0], "mul"), ValueError, r"shape \(3,\) must"),
        (
            lambda x, i, p: propagate(ct.Plan([[0, 1]], 4, source=[[1, 2]]), x, x[:3, 0]),
            ValueError,
            r"shape \(3,\) must broadcast to the edges, \(1, 2\)",
        ),
        (lambda x, i, p: scatter(x, i > 1, 0), TypeError, "convert it to integers$"),
        (lambda x, i, p: scatter(x, i > 1, 0, dim_size=2), TypeError, "convert it to integers$"),
        (lambda x, i, p: scatter(x, i > 1, 0, x.repeat(9, 1)), TypeError, "to integers$"),
    ],
)
def test_errors_name_their_cause(call, error, message):
    with pytest.raises(error, match=message):
        call(torch.ones(4, 2), torch.arange(4), ct.Plan(DST, NODES, source=SRC, mode="drop"))


@pytest.mark.gpu
@pytest.mark.parametrize("call", [lambda p, x: scatter(x, p, 0, reduce="max"), propagate])
def test_a_plan_on_another_device_is_refused(call, monkeypatch):
    if not torch.cuda.is_available():
        monkeypatch.setattr(torch, "from_dlpack", lambda x: torch.empty(x.shape, device="meta"))
    plan = ct.Plan([0, 1], 2, source=[1, 0]).to("cuda")
    with pytest.raises(
        ValueError, match=r"the Plan is on (cuda:0|meta), but the values are on cpu"
    ):
        call(plan, torch.ones(2, 8, requires_grad=True))


def test_importing_ctensor_leaves_pytorch_out():
    program = "import sys; from ctensor import *; assert 'torch' not in sys.modules"
    subprocess.run([sys.executable, "-c", program], check=True)


@pytest.mark.hardware
def test_devices_must_match():
    x, index = torch.ones(2, device="cuda"), torch.arange(2)
    with pytest.raises(ValueError, match="index is on cpu"):
        scatter(x, index)
    with pytest.raises(ValueError, match="the Plan is on cpu"):
        propagate(ct.Plan(index, 2, source=index), x)


@pytest.mark.hardware
@pytest.mark.parametrize("reduce", ["sum", "max"])
def test_a_side_stream_sees_finished_work(reduce):
    """Inputs are written late, and their memory is reused at once. Both must be ordered."""
    generator = torch.Generator().manual_seed(0)
    nodes, edges = 20_000, 2_000_000
    dst, src = torch.randint(nodes, (2, edges), generator=generator).cuda()
    plan = ct.Plan(ct.from_dlpack(dst), nodes, source=ct.from_dlpack(src))
    shapes = (nodes, 4, 8), (edges, 4)
    given = [torch.randn(shape, generator=generator).cuda() for shape in shapes]

    def step():
        inputs = [torch.full_like(each, torch.nan) for each in given]
        torch.cuda._sleep(10**8)
        x, scores = (
            each.copy_(values).requires_grad_() for each, values in zip(inputs, given, strict=True)
        )
        found = propagate(plan, x * 2, scatter_softmax(scores * 2, dst, 0)[..., None], reduce)
        for each in given:
            torch.full_like(each, torch.nan)
        loss = found.square().sum() + scatter(scores * 2, dst, 0, reduce=reduce).sum()
        return [each.cpu() for each in (found.detach(), *torch.autograd.grad(loss, (x, scores)))]

    expected = step()
    assert not any(each.isnan().any() for each in expected)
    for stream in itertools.repeat(torch.cuda.Stream(), 3):
        with torch.cuda.stream(stream):
            torch.testing.assert_close(step(), expected, rtol=0, atol=0)


@pytest.mark.parametrize(
    "dtype", [torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64, torch.uint64]
)
def test_an_integer_mean_does_not_wrap(place, device, dtype):
    top = torch.iinfo(dtype).max
    values = torch.tensor([top, top - 1, top - 3], dtype=dtype, device=place)
    index = torch.zeros(3, dtype=torch.int64, device=place)
    plan = ct.Plan([0, 0, 0], 1, source=[0, 1, 2]).to(device)
    for mean in (
        scatter(values, index, reduce="mean"),
        scatter(values, index, out=values.new_zeros(1), reduce="mean"),
        propagate(plan, values, reduce="mean"),
        propagate(plan, values, torch.ones(3, device=place).to(dtype), "mean"),
    ):
        assert (mean.dtype, mean.tolist()) == (dtype, [top - 2])
