import numpy as np
import pytest

import ctensor as ct
from tests.indexing.layouts import Layout, on, random_values
from tests.support import assert_same, values_of

REDUCTIONS = ["sum", "prod", "mean", "amax", "amin"]


def random_calls(rng, shape, dtype):
    """Valid calls as (name, args, keywords). Those that overwrite have no duplicate indices."""
    dim = int(rng.integers(-len(shape), len(shape)))
    corner = [int(rng.integers(1, n + 1)) for n in shape]
    distinct = np.argsort(rng.random(corner), dim)
    corner[dim] = int(rng.integers(1, 6))
    index = rng.integers(0, shape[dim], corner)
    src = random_values(rng, [7] * len(shape), dtype) % 5 - np.array(2, dtype)
    yield "gather", (dim, index), {}
    yield "scatter", (dim, distinct, src), {}
    yield "scatter", (), {"dim": dim, "index": index, "value": 3}
    yield "scatter", (dim, index, 2), {"reduce": str(rng.choice(["add", "multiply"]))}
    yield "scatter_add", (dim, index), {"src": src}
    for reduce in REDUCTIONS:
        yield "scatter_reduce", (dim, index, src, reduce), {"include_self": rng.random() < 0.5}

    vector, unique = rng.integers(0, shape[dim], 4), rng.permutation(shape[dim])[:3]
    slices = random_values(rng, shape, dtype)
    yield "index_select", (dim, vector), {}
    yield "take_along_dim", (slices.argsort(dim),), {"dim": dim}
    yield "take_along_dim", (index,), {}
    yield "index_add", (dim, vector, slices.take(vector, dim)), {"alpha": int(rng.integers(-2, 3))}
    for reduce in ("prod", "mean", "amax", "amin"):
        arguments = (dim, vector, slices.take(vector, dim) % 5, reduce)
        yield "index_reduce", arguments, {"include_self": rng.random() < 0.5}
    yield "index_copy", (dim, unique), {"source": slices.take(unique, dim)}
    yield "index_fill", (dim, vector, -1), {}
    pair = tuple(rng.integers(-n, n, 5) for n in shape[:2])
    yield "index_put", (pair, slices[pair]), {"accumulate": True}
    yield "index_put", (pair, np.array(4, dtype)), {}

    mask = rng.random([rng.choice([1, n]) for n in shape[rng.integers(len(shape)) :]]) < 0.5
    yield "masked_select", (mask,), {}
    yield "masked_fill", (mask, 9), {}
    yield "masked_scatter", (mask, slices), {}


def converted(value, convert):
    if isinstance(value, dict):
        return {name: converted(item, convert) for name, item in value.items()}
    if isinstance(value, tuple):
        return tuple(converted(item, convert) for item in value)
    return convert(value) if isinstance(value, np.ndarray) else value


def call_method(array, name, args, keywords, convert):
    return getattr(array, name)(*converted(args, convert), **converted(keywords, convert))


@pytest.mark.peers
@pytest.mark.filterwarnings("ignore:index_reduce.. is in beta")
@pytest.mark.parametrize("dtype", ["i2", "i8", "f4", "f8"])
def test_every_spelling_matches_pytorch(rng, device, dtype, torch):
    def to_torch(array):
        return torch.from_numpy(array.copy())

    for _ in range(25):
        shape = rng.integers(1, 5, rng.integers(1, 4)).tolist()
        case = Layout(rng, shape, dtype, device)
        for name, args, keywords in random_calls(rng, shape, dtype):
            expected = call_method(to_torch(case.array), name, args, keywords, to_torch)
            result = call_method(case.tensor, name, args, keywords, lambda a: on(device, a))
            assert_same(result, expected.numpy())
        case.assert_in_step()


@pytest.mark.peers
@pytest.mark.parametrize(
    ("name", "args"),
    [
        ("gather", (0, np.array(0))),
        ("gather", (-1, np.array([0, 0]))),
        ("index_select", (0, np.array([0]))),
        ("scatter", (0, np.array(0), np.array(3.0))),
        ("scatter_add", (0, np.array([0, 0]), np.array([3.0, 4.0]))),
        ("scatter_reduce", (0, np.array([0, 0]), np.array([3.0, 4.0]), "mean")),
        ("index_add", (0, np.array([0]), np.array(3.0))),
        ("index_fill", (0, np.array(0), 3.0)),
        ("masked_select", (np.array(True),)),
        ("masked_select", (np.array([True, False, True]),)),
        ("masked_fill", (np.array([True, False]), 1.0)),
        ("masked_scatter", (np.array(True), np.array([8.0]))),
    ],
)
def test_0d_tensors_match_pytorch(name, args, torch):
    expected = call_method(torch.tensor(2.0).double(), name, args, {}, torch.from_numpy)
    assert_same(call_method(ct.tensor(2.0), name, args, {}, ct.tensor), expected.numpy())


def test_in_place_forms_write_what_the_copying_forms_return(rng, device):
    for _ in range(15):
        shape = rng.integers(1, 5, rng.integers(1, 4)).tolist()
        for name, args, keywords in random_calls(rng, shape, "f8"):
            if name in ("gather", "index_select", "masked_select", "take_along_dim"):
                continue
            case = Layout(rng, shape, "f8", device)
            expected = values_of(getattr(ct, name)(case.array, *args, **keywords))
            in_place = call_method(case.tensor, name + "_", args, keywords, lambda a: on(device, a))
            assert in_place is case.tensor
            assert getattr(ct, name + "_")(case.array, *args, **keywords) is case.array
            assert_same(case.tensor, expected)
            case.assert_in_step()


def test_an_index_may_be_smaller_than_the_tensor_and_negative(device):
    tensor = on(device, np.arange(12).reshape(3, 4))
    assert_same(tensor.gather(1, [[-1, 0], [2, 2]]), np.array([[3, 0], [6, 6]]))
    result = tensor.scatter(0, [[-1, 1]], on(device, [[50, 60, 70], [0, 0, 0]]))
    assert_same(result, np.array([[0, 1, 2, 3], [4, 60, 6, 7], [50, 9, 10, 11]]))


def test_gather_takes_mindspores_order(device):
    assert_same(
        ct.gather(on(device, [[1, 2], [3, 4]]), [1, 1, 0], 1), np.array([[2, 2, 1], [4, 4, 3]])
    )


@pytest.mark.parametrize(
    ("dtype", "include_self", "expected"),
    [("f4", True, [2.0, -1.5, 9]), ("f4", False, [2.5, -7, 9]), ("i4", True, [2, -2, 9])],
)
def test_mean(device, dtype, include_self, expected):
    tensor, src = on(device, np.array([1, 4, 9], dtype)), on(device, np.array([2, -7, 3], dtype))
    tensor.scatter_reduce_(0, [0, 1, 0], src, "mean", include_self=include_self)
    assert_same(tensor, np.array(expected, dtype))


@pytest.mark.parametrize(("dtype", "value"), [("u1", 200), ("f2", 60000), ("u8", 2**62 + 1)])
def test_a_mean_does_not_overflow_on_the_way(device, dtype, value):
    tensor, src = on(device, np.full(1, value, dtype)), on(device, np.full(2, value, dtype))
    assert_same(tensor.scatter_reduce(0, [0, 0], src, "mean"), np.full(1, value, dtype))


def test_a_mean_leaves_untouched_infinities_alone():
    result = ct.scatter_reduce([complex(np.inf, 1), 2], 0, [1], [4j], "mean")
    assert_same(result, np.array([complex(np.inf, 1), 1 + 2j]))


def test_out_receives_the_result(device):
    tensor, out = on(device, [1.0, 2.0]), on(device, [0.0, 0.0])
    assert ct.gather(tensor, 0, [1, 0], out=out) is out
    assert_same(out, np.array([2.0, 1.0]))
    assert ct.index_add(tensor, 0, [1], on(device, [5.0]), out=out) is out
    assert_same(out, np.array([1.0, 7.0]))
    with pytest.raises(ValueError, match="out has shape"):
        ct.masked_select(tensor, [True, False], out=out)


@pytest.mark.parametrize(
    ("name", "args", "keywords", "error", "cause"),
    [
        ("gather", (0, [0]), {}, ValueError, "dimension"),
        ("gather", (0, [[0] * 4]), {}, ValueError, "shape"),
        ("gather", (2, [[0]]), {}, IndexError, "axis 2"),
        ("gather", (0, [[True]]), {}, TypeError, "integers"),
        ("scatter_", (0, [[0, 1]], [[1]]), {}, ValueError, "does not cover"),
        ("scatter_", (0, [[0]]), {}, TypeError, "one of src and value"),
        ("scatter_", (0, [[0]], 1), {"reduce": "sum"}, ValueError, "reduce must be"),
        ("scatter_", (0, [[0]], 300), {}, OverflowError, "300"),
        ("scatter_reduce_", (0, [[0]], [[1]], "max"), {}, ValueError, "amax"),
        (
            "scatter_reduce_",
            (0, [[0]], [[300]], "amax"),
            {"include_self": False},
            OverflowError,
            "300",
        ),
        ("index_select", (0, [[0]]), {}, IndexError, "vector"),
        ("index_add_", (0, [0], [1, 2, 3]), {}, ValueError, "must have shape"),
        ("index_add_", (0, [0], [[1, 2, 3]]), {"alpha": 0.5}, TypeError, "int8"),
        ("index_add_", (0, [0], [[1, 2, 3]]), {"alpha": [2]}, TypeError, "scalar"),
        ("index_fill_", (0, [0], [1, 2, 3]), {}, ValueError, "scalar"),
        ("index_put_", (np.array([0]), 1), {}, TypeError, "tuple"),
        ("masked_fill_", ([1, 0, 1], 2), {}, TypeError, "bool"),
        ("masked_fill_", ([True, False], 2), {}, ValueError, "broadcast"),
        ("masked_scatter_", ([True, False, True], [1, 2, 3]), {}, ValueError, "selects 4"),
    ],
)
def test_refusals_name_the_cause_and_change_nothing(name, args, keywords, error, cause):
    tensor = ct.ones((2, 3), dtype=np.int8)
    with pytest.raises(error, match=cause):
        getattr(tensor, name)(*args, **keywords)
    assert_same(tensor, np.ones((2, 3), np.int8))


@pytest.mark.parametrize(("shape", "dim"), [((3, 4), 1), ((4, 0), 0), ((4,), 0)])
def test_index_reduce_names_a_bad_index_as_index_add_does(device, shape, dim):
    target = ct.zeros(shape, device=device)
    with pytest.raises(IndexError, match=f"index 9 at position 2 is out of bounds for axis {dim}"):
        target.index_reduce_(dim, [0, 1, 9, 2], ct.ones(shape, device=device), "amax")
