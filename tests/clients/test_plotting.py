import numpy as np
import pytest

import ctensor as ct
from tests.support import assert_same

pytestmark = pytest.mark.peers


def pixels(draw, v, m):
    canvas = pytest.importorskip("matplotlib.backends.backend_agg").FigureCanvasAgg(
        pytest.importorskip("matplotlib.figure").Figure(figsize=(2, 2), dpi=50)
    )
    draw(canvas.figure.subplots(), v, m)
    canvas.draw()
    return np.array(canvas.buffer_rgba())


@pytest.mark.parametrize(
    "draw",
    [
        lambda axes, v, m: axes.plot(v, m),
        lambda axes, v, m: axes.scatter(v, v * v, c=v, s=abs(v) * 9),
        lambda axes, v, m: axes.imshow(m.T, vmax=m.max()),
        lambda axes, v, m: axes.hist(v, bins=3),
        lambda axes, v, m: axes.bar(v, m[:, 0]),
        lambda axes, v, m: axes.errorbar(v, v, yerr=abs(v)),
        lambda axes, v, m: axes.contourf(m),
        lambda axes, v, m: (axes.axhline(v.mean()), axes.set_xlim(v.min(), v.max())),
    ],
)
def test_matplotlib_draws_a_tensor_as_it_draws_an_ndarray(draw, rng):
    v, m = rng.normal(size=6), rng.normal(size=(6, 3))
    assert_same(pixels(draw, ct.tensor(v), ct.tensor(m)), pixels(draw, v, m), as_is=True)
