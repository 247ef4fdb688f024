"""Tracers, compilers and function transforms follow new inputs, or raise."""

import io
import runpy

import pytest

import ctensor as ct
from tests.torch.support import DST, MARKS, NODES, SRC, torch

# isort: split
from torch.autograd import forward_ad
from torch.func import functionalize, grad, hessian, jacfwd, jacrev, jvp, vmap
from torch.fx.experimental.proxy_tensor import make_fx

import ctensor.torch as ctt

pytestmark = MARKS

PLAN = ct.Plan(DST, NODES, source=SRC, mode="drop")
assert_close = torch.testing.assert_close


def offsets(index):
    return (index[:, None] < torch.arange(5)).sum(0)


# Each takes a matrix of 8 rows or more, and a label below 4 for each row.
CALLS = {
    "sum": lambda x, i: ctt.scatter(x, i, 0, dim_size=4),
    "mean by element": lambda x, i: ctt.scatter_mean(x, torch.stack([i, 3 - i], 1), 0, None, 4),
    "mul": lambda x, i: ctt.scatter_mul(x, i, 0, dim_size=4),
    "max": lambda x, i: ctt.scatter(x, i, 0, dim_size=4, reduce="max"),
    "min into out": lambda x, i: ctt.scatter_min(x, i, 0, x[:4].sin() * i[:4, None])[0],
    "std": lambda x, i: ctt.scatter_std(x, i, 0, dim_size=4),
    "logsumexp": lambda x, i: ctt.scatter_logsumexp(x, i, 0, dim_size=4),
    "softmax": lambda x, i: ctt.scatter_softmax(x, i, 0, 4),
    "log softmax": lambda x, i: ctt.scatter_log_softmax(x, i, 0, dim_size=4),
    "coo": lambda x, i: ctt.gather_coo(ctt.segment_coo(x, i.sort()[0], None, 4), i),
    "csr": lambda x, i: ctt.segment_csr(x, offsets(i), reduce="mean"),
    "take_dot": lambda x, i: ctt.take_dot(x, i, x.flip(0), i - 2),
    "propagate": lambda x, i: ctt.propagate(PLAN, x, x[:8].flip(0), "mean"),
    "propagate max": lambda x, i: ctt.propagate(PLAN, x, reduce="max"),
    "weighted min": lambda x, i: ctt.propagate(PLAN, x, x[:8, 0], "min"),
    "deposit": lambda x, i: ctt.deposit((4, 3), x, x[:, 0] * i, order=3, mode="wrap"),
    "interpolate": lambda x, i: ctt.interpolate(
        x, x[:, 0] + i, order=2, spacing=0.3, mode=("wrap",)
    ),
    "planned softmax": lambda x, i: ctt.scatter_softmax(x[:8], PLAN, 0),
}
each_call = pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)


def everything(x, i):
    return [call(x, i) for call in CALLS.values()]


def inferred(x, i):
    """The index decides the results' sizes."""
    sums, (peaks, places) = ctt.scatter_mean(x, i, 0), ctt.scatter_max(x, i, 0)
    return [sums, peaks * places, ctt.gather_csr(x[:4], offsets(i[1:]))]


class Layer(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x, i):
        return self.function(x, i)


@pytest.fixture
def inputs(rng):
    def make(rows=8, groups=4, batch=()):
        index = torch.from_numpy(rng.integers(0, groups, (*batch, rows)))
        index[..., 0] = groups - 1
        return torch.from_numpy(rng.normal(size=(*batch, rows, 2))), index

    return make


@pytest.fixture(autouse=True)
def fresh_compiler():
    torch.compiler.reset()
    # Recent releases do this by themselves under fullgraph=True.
    with torch._dynamo.config.patch(capture_dynamic_output_shape_ops=torch.__version__ < "2.13"):
        yield


def assert_follows(traced, function, x, i):
    """In its results and their gradients."""
    x = x.requires_grad_()
    results = [list(f(x, i)) for f in (traced, function)]
    assert_close(*results)
    assert_close(*(torch.autograd.grad(sum(y.sin().sum() for y in ys), x) for ys in results))


@pytest.mark.parametrize("function", [everything, inferred])
def test_jit_trace_follows_new_values_and_shapes(function, inputs):
    stored = io.BytesIO()
    torch.jit.save(torch.jit.trace(lambda x, i: tuple(function(x, i)), inputs()), stored)
    assert_follows(torch.jit.load(io.BytesIO(stored.getvalue())), function, *inputs(11, 3))


def test_jit_trace_follows_a_size_that_is_a_shape(inputs):
    def pooled(x, i):
        return (ctt.scatter(x, i, 0, dim_size=x.size(0)),)

    assert_follows(torch.jit.trace(pooled, inputs()), pooled, *inputs(11))


@pytest.mark.parametrize(("function", "mode"), [(everything, "real"), (inferred, "symbolic")])
def test_make_fx_follows_new_inputs(function, mode, inputs):
    assert_follows(make_fx(function, tracing_mode=mode)(*inputs()), function, *inputs(groups=3))


@pytest.mark.parametrize("function", [everything, inferred])
@pytest.mark.filterwarnings("ignore:.*(get_attr Node|does not reference an nn.Module)")  # in 2.7
def test_export_follows_new_inputs_after_it_is_stored(function, inputs):
    rows, stored = torch.export.Dim("rows", min=9, max=99), io.BytesIO()
    shapes = {0: rows}, {0: rows}
    torch.export.save(
        torch.export.export(Layer(function), inputs(10), dynamic_shapes=shapes, strict=False),
        stored,
    )
    loaded = torch.export.load(io.BytesIO(stored.getvalue())).module()
    assert_follows(loaded, function, *inputs(12, 3))


@pytest.mark.parametrize("function", [everything, inferred])
def test_one_compiled_graph_follows_new_inputs(function, inputs):
    compiled = torch.compile(function, fullgraph=True, dynamic=True, backend="aot_eager")
    assert_follows(compiled, function, *inputs(10))
    with torch._dynamo.config.patch(error_on_recompile=True):
        assert_follows(compiled, function, *inputs(13, 3))


@pytest.mark.filterwarnings("ignore:The .grad attribute")  # the compiler reads it at a break
def test_a_graph_break_at_an_operator_is_harmless(inputs):
    assert_follows(torch.compile(inferred, backend="aot_eager"), inferred, *inputs())


@pytest.mark.parametrize("backend", ["aot_eager", pytest.param("inductor", marks=pytest.mark.slow)])
def test_a_compiled_layer_takes_a_new_plan_with_its_sorting(backend, rng, monkeypatch):
    def layer(plan, x, scores):
        return ctt.propagate(plan, x * 2, ctt.scatter_softmax(scores, plan, 0)).sin()

    compiled = torch.compile(layer, fullgraph=True, dynamic=True, backend=backend)
    made = []
    monkeypatch.setattr(ctt._plans, "Graph", lambda *a, G=ctt._plans.Graph: made.append(1) or G(*a))
    for step, (nodes, edges) in enumerate([(5, 12), (5, 12), (7, 30)]):
        dst, src = torch.from_numpy(rng.integers(0, nodes, (2, edges)))
        x, scores = (
            torch.tensor(rng.normal(size=shape), requires_grad=True)
            for shape in ((nodes, 3), edges)
        )
        with torch._dynamo.config.patch(error_on_recompile=step > 0):
            found = compiled(ct.Plan(dst, nodes, source=src), x, scores)
        shares = scores.exp() / x.new_zeros(nodes).index_add(0, dst, scores.exp())[dst]
        expected = torch.zeros_like(x).index_add(0, dst, 2 * x[src] * shares[:, None]).sin()
        assert_close(found, expected)
        assert_close(*(torch.autograd.grad(y.sum(), (x, scores)) for y in (found, expected)))
    assert len(made) == 3


@pytest.mark.parametrize("backend", ["aot_eager", pytest.param("inductor", marks=pytest.mark.slow)])
def test_a_compiled_call_refuses_a_bad_index_and_leaves_out_alone(backend):
    compiled = torch.compile(ctt.scatter_add, fullgraph=True, backend=backend)
    out = torch.ones(3)
    compiled(torch.ones(2), torch.tensor([0, 2]), 0, out)
    for bad in (3, -1):
        with pytest.raises(IndexError, match=f"{bad} at position 1"):
            compiled(torch.ones(2), torch.tensor([0, bad]), 0, out)
    assert out.tolist() == [2, 1, 2]


@each_call
def test_functionalize_and_vmap(call, inputs):
    xs, labels = inputs(batch=(3,))
    assert_close(functionalize(call)(xs[0], labels[0]), call(xs[0], labels[0]))
    expected = torch.stack([call(x, i) for x, i in zip(xs, labels, strict=True)])
    assert_close(vmap(call, (2, 1))(xs.movedim(0, 2), labels.T), expected)
    assert_close(vmap(call, (0, None))(xs, labels[1])[1], expected[1])
    assert_close(vmap(call, (None, 0))(xs[2], labels)[2], expected[2])


def test_vmap_needs_the_size_of_a_batched_index(inputs):
    with pytest.raises(ValueError, match="pass dim_size"):
        vmap(lambda x, i: ctt.scatter(x, i, 0))(*inputs(batch=(3,)))


@each_call
def test_every_order_of_modes_gives_the_same_derivatives(call, inputs):
    def loss(x):
        return call(x, i).sin().sum()

    x, i = inputs()
    expected = torch.autograd.functional.jacobian(lambda x: call(x, i), x)
    for jacobian in (jacrev, jacfwd):
        assert_close(jacobian(call)(x, i), expected)
    expected = torch.autograd.functional.hessian(loss, x)
    for second in (hessian(loss), jacfwd(jacfwd(loss)), jacrev(jacfwd(loss)), jacrev(grad(loss))):
        assert_close(second(x), expected)
    assert_close(grad(lambda xs: vmap(loss)(xs).sum())(x[None])[0], grad(loss)(x))


def test_a_tangent_survives_tracing_and_compiling(inputs):
    def peaks(x):
        return ctt.scatter(x, i, 0, dim_size=4, reduce="max")

    def both(x):
        return jvp(peaks, (x,), (x,))[1], grad(lambda x: peaks(x).sum())(x)

    x, i = inputs()
    with forward_ad.dual_level(), torch.no_grad():
        found = make_fx(peaks)(x)(forward_ad.make_dual(x, 2 * x))
        assert_close(forward_ad.unpack_dual(found).tangent, 2 * peaks(x))
    assert_close(torch.compile(both, fullgraph=True, backend="aot_eager")(x), both(x))


def test_autograds_zero_tensors_are_read(inputs):
    x, i = inputs()
    assert torch.autograd.gradgradcheck(lambda x: ctt.scatter(x, i, 0).abs(), x.requires_grad_())


def test_a_plan_first_used_for_inference_can_train():
    plan, x = ct.Plan([1, 0], 2, source=[0, 0]), torch.ones(2, requires_grad=True)
    with torch.inference_mode():
        assert ctt.propagate(plan, x).tolist() == [1, 1]
    assert torch.autograd.grad(ctt.propagate(plan, x).sum(), x)[0].tolist() == [2, 0]


def samples():
    x, w = (torch.linspace(1, 2, 12).view(4, 3).requires_grad_() for _ in range(2))
    i, like = torch.tensor([0, 2, 2, 1]), torch.empty(5, 0)
    groups = x, i, like, 0, "labels"
    placement = [1, 0, 0], torch.tensor(0), torch.tensor(0.7), 3, "wrap"
    return {
        "sum": groups,
        "prod": groups,
        "count": groups,
        "gather": (x, torch.tensor([0, 1, 1, 4, 5]), like, 0, "offsets"),
        "softmax": (*groups, True),
        "extreme": (*groups, None, "max"),
        "winners": (x, i, like, 0, "dropping", i.flip(0), "min", w),
        "deposit": (x[:, 0].detach().requires_grad_(), w, *placement, torch.empty(3, 4, 5, 0)),
        "interpolate": (x.detach().view(2, 2, 3).requires_grad_(), w, *placement, True),
        "reach": (i, "labels"),
        "send": (x, w, i, i.flip(0), True, like, False),
        "dots": (x, w, i, i.flip(0), False, [-1]),
    }


@pytest.mark.parametrize("name", samples())
def test_opcheck(name):
    assert set(samples()) == set(torch.ops.ctensor) - {"name"}
    torch.library.opcheck(getattr(torch.ops.ctensor, name).default, samples()[name])


def test_bits_ignore_both_thread_counts(rng, threads):
    edges, nodes = 40_001, 3001
    dst, src = torch.from_numpy(rng.integers(0, nodes, (2, edges)))
    plan, x = ct.Plan(dst, nodes, source=src), torch.tensor(rng.normal(size=(edges, 5))).float()

    def forces(x):
        """On particles that share one charge, which is learned."""
        points = x[:, 1].detach().requires_grad_()
        density = ctt.deposit(9, points, x[0, 0], order=2, mode="wrap")
        return torch.autograd.grad(density, points, x[:9, 2], create_graph=True)[0]

    calls = [
        *(lambda x, r=r: ctt.scatter(x, dst, 0, reduce=r) for r in ("sum", "mean", "mul", "max")),
        *(lambda x, f=f: f(x, dst, 0) for f in (ctt.scatter_softmax, ctt.scatter_log_softmax)),
        *(lambda x, f=f: f(x, dst, 0) for f in (ctt.scatter_std, ctt.scatter_logsumexp)),
        *(lambda x, r=r: ctt.propagate(plan, x, x[0, 0], r) for r in ("sum", "mul", "max")),
        lambda x: ctt.propagate(plan, x, x),
        lambda x: ctt.deposit((9, 9, 5), x[:, :2], x[0], order=2, mode="wrap"),
        lambda x: ctt.interpolate(x[:9], x[:, 0], mode="wrap"),
        lambda x: ctt.take_dot(x, dst, x[:, :1], src),
        lambda x: ctt.scatter_mul(torch.complex(x, x.flip(0)), dst, 0),
        lambda x: ctt.scatter_mul(torch.complex(x, x.flip(0)) * 1e-4, dst, 0),  # underflows
        lambda x: ctt.scatter_mul(x.cfloat(), torch.arange(edges), 0, torch.complex(x, x.flip(1))),
        lambda x: ctt.scatter_mean(torch.complex(x, x.flip(0)), dst, 0),
        forces,
    ]

    def bits(count):
        threads(count), torch.set_num_threads(count)
        results = [call(x.requires_grad_()) for call in calls]
        return results, [torch.autograd.grad(y, x, y.detach()) for y in results]

    before = torch.get_num_threads()
    try:
        assert_close(bits(1), bits(3), rtol=0, atol=0, equal_nan=True)
    finally:
        torch.set_num_threads(before)


def test_an_old_pytorch_is_refused(monkeypatch):
    monkeypatch.setattr(torch, "__version__", "2.6.0+cpu")
    with pytest.raises(ImportError, match=r"needs PyTorch 2\.7 or later, not 2\.6\.0\+cpu"):
        runpy.run_path(ctt._internals.__file__)


@pytest.mark.parametrize(
    "name",
    [
        "_C._AutoDispatchBelowAutograd",
        "_C._dispatch_keys",
        "_C._dispatch_tls_local_include_set",
        "_C.DispatchKeySet",
        "_functorch.utils.enable_single_level_autograd_function",
        "autograd.forward_ad._set_fwd_grad_enabled",
    ],
)
def test_a_pytorch_with_other_internals_is_refused(name, monkeypatch):
    monkeypatch.delattr(f"torch.{name}")
    with pytest.raises(ImportError, match=f"internals have changed .*{name.split('.')[-1]}"):
        runpy.run_path(ctt._internals.__file__)
