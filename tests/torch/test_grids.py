"""`deposit` and `interpolate` against dense weights in plain PyTorch, and finite differences."""

import math

import numpy as np
import pytest

from tests.torch.support import MARKS, assert_same_with_gradients, check_derivatives, torch

# isort: split
from ctensor.torch import deposit, interpolate

pytestmark = MARKS

SIDES, ORIGIN, SPACING = (6, 5, 7), (0.5, -1, 0.25), (0.3, -0.7, 2)


def window(distance, order):
    """The B-spline, as a sum of truncated powers."""
    shifted = [distance + (order + 1) / 2 - k for k in range(order + 2)]
    terms = [
        (-1) ** k * math.comb(order + 1, k) * x**order * (x > 0) for k, x in enumerate(shifted)
    ]
    return sum(terms) / math.factorial(order)


def weights_of(points, order):
    """Of each point on each node of a periodic grid: (points, nodes)."""
    weights = points.new_ones(len(points), 1)
    for x, side, origin, spacing in zip(points.T, SIDES, ORIGIN, SPACING, strict=False):
        distance = (x[:, None] - origin) / spacing - torch.arange(side, device=x.device)
        along = window((distance + side / 2) % side - side / 2, order)
        weights = (weights[:, :, None] * along[:, None]).flatten(1)
    return weights


@pytest.mark.parametrize("order", [0, 1, 2, 3])
@pytest.mark.parametrize(("dims", "channels"), [(1, ()), (2, (2, 3)), (3, ())])
def test_values_and_two_derivatives(dims, channels, order, normal):
    shape = (*SIDES[:dims], *channels)
    points, values, grid = normal(9, dims), normal(9, *channels), normal(*shape)
    how = {"order": order, "origin": ORIGIN[:dims], "spacing": SPACING[:dims], "mode": "wrap"}
    weights = weights_of(points, order)
    expected = (weights.T @ values.view(9, -1)).view(shape)
    assert_same_with_gradients(deposit(shape, points, values, **how), expected, points, values)
    expected = (weights @ grid.view(weights.size(1), -1)).view(values.shape)
    assert_same_with_gradients(interpolate(grid, points, **how), expected, points, grid)
    check_derivatives(lambda p, v: deposit(shape, p, v, **how), points, values)
    check_derivatives(lambda p, g: interpolate(g, p, **how), points, grid)


@pytest.mark.parametrize("mode", ["clip", "drop", ("wrap", "drop")])
@pytest.mark.parametrize("dtype", [torch.float64, torch.complex128], ids=str)
@pytest.mark.parametrize("value_shape", [(), (2,), (6, 1)], ids=str)
def test_edges_complex_values_and_broadcasting(mode, dtype, value_shape, normal):
    def there_and_back(x, y, values):
        grid = deposit((3, 4, 2), (x, y), values, order=2, mode=mode)
        return interpolate(grid, (y, x), order=3, mode=mode)

    check_derivatives(there_and_back, normal(6), normal(6), normal(*value_shape, dtype=dtype))


def test_forces_can_be_trained(normal):
    """The loss holds a derivative by the positions, and is differentiated by the potential."""
    points, potential = normal(9, 2), normal(6, 5)
    how = {"order": 3, "origin": ORIGIN[:2], "spacing": SPACING[:2], "mode": "wrap"}
    energies = interpolate(potential, points, **how), weights_of(points, 3) @ potential.flatten()
    forces = [torch.autograd.grad(e.sum(), points, create_graph=True)[0] for e in energies]
    assert_same_with_gradients(*forces, points, potential)


def test_a_dropped_point_has_no_gradient(place):
    points = torch.tensor([0.5, math.nan, 9], device=place, requires_grad=True)
    values = torch.ones(3, device=place, requires_grad=True)
    grid = deposit(2, points, values, mode="drop")
    found = torch.autograd.grad(grid[1], (points, values))
    assert [each.tolist() for each in (grid, *found)] == [[0.5, 0.5], [1, 0, 0], [0.5, 0, 0]]


def test_points_on_the_outer_nodes_have_a_slope(place):
    points = torch.tensor([0.0, 2], device=place, requires_grad=True)
    found = interpolate(torch.tensor([1, 2, 5], device=place), points)
    assert (found.tolist(), torch.autograd.grad(found.sum(), points)[0].tolist()) == (
        [1, 5],
        [1, 3],
    )


def test_dtypes(place):
    points = torch.tensor([0.25, 1], dtype=torch.float64, device=place)
    assert deposit(2, points).tolist() == [0.75, 1.25]
    assert deposit(2, points, 2j).tolist() == [1.5j, 2.5j]
    assert deposit(np.array([2]), points, np.float32(2), origin=np.int8(0)).tolist() == [1.5, 2.5]
    assert deposit(2, points, spacing=torch.tensor(2).bfloat16()).tolist() == [1.375, 0.625]
    assert deposit(2, points[:0]).tolist() == [0, 0]
    cases = [
        (deposit(2, points), torch.float64),
        (deposit(2, points.long(), 0.5), torch.float32),
        (deposit(2, points, points.bfloat16()), torch.bfloat16),
        (interpolate(points.half(), points), torch.float16),
        (interpolate(points.long(), points.float()), torch.float32),
    ]
    assert [found.dtype for found, _ in cases] == [dtype for _, dtype in cases]


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda p: deposit((2, 2), p * 3), IndexError, "point 0, at .* outside the grid"),
        (lambda p: deposit(2, p), ValueError, r"do not fit a grid of shape \(2,\)"),
        (lambda p: deposit((2, 2), p, p[1]), ValueError, "do not broadcast"),
        (lambda p: deposit((2, 2), p, [1, 2, 3]), TypeError, "values must be a PyTorch tensor"),
        (lambda p: deposit((2, 2), p[None]), ValueError, "positions must have shape"),
        (lambda p: deposit((2, 2), ()), ValueError, "positions must have shape"),
        (lambda p: deposit((2, 2), (p[0], p[:, 0])), ValueError, "positions must have shape"),
        (lambda p: deposit(p, p), TypeError, r"write grid \+ deposit\(grid.shape"),
        (lambda p: deposit((2, 2), list(p.T)), TypeError, "a tuple with a tensor for each axis"),
        (lambda p: deposit((2, 2), p, order="cubic"), TypeError, r"3 \(cubic\), not 'cubic'"),
        (lambda p: deposit((2, -2), p), ValueError, "a side of the grid cannot be negative"),
        (lambda p: deposit((2, 2), p, mode=None), TypeError, "mode must be a string"),
        (lambda p: deposit((2, 2), p, origin=np.ma.masked_all(2)), TypeError, "origin must be"),
        (lambda p: interpolate(p, p.numpy()), TypeError, "positions must be a PyTorch tensor"),
        (lambda p: interpolate(p[0], p), ValueError, "do not fit a grid"),
        (lambda p: interpolate(p, p, order=4), ValueError, "order must be"),
        (lambda p: interpolate(p, p, mode="edge"), ValueError, "mode must be"),
        (lambda p: interpolate(p, p, spacing=p[0].requires_grad_()), TypeError, "by spacing"),
        (
            lambda p: torch.func.jvp(lambda o: interpolate(p, p, origin=o), (p[0],), (p[0],)),
            TypeError,
            "no derivative by origin",
        ),
    ],
)
def test_errors_name_their_cause(call, error, message):
    with pytest.raises(error, match=message):
        call(torch.ones(3, 2))
