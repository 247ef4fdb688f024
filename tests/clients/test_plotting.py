import numpy as np
import pytest

import ctensor as ct

pytestmark = pytest.mark.peers


def pixels(draw, v, m):
    canvas = pytest.importorskip("matplotlib.backends.backend_agg").FigureCanvasAgg(
        pytest.importorskip("matplotlib.figure").Figure(figsize=(2, 2), dpi=50)
    )
    eval(draw, {"axes": canvas.figure.subplots(), "v": v, "m": m})
    canvas.draw()
    return np.array(canvas.buffer_rgba())


@pytest.mark.parametrize(
    "draw",
    [
        "axes.plot(v, m)",
        "axes.scatter(v, v * v, c=v, s=abs(v) * 9)",
        "axes.imshow(m.T, vmax=m.max())",
        "axes.hist(v, bins=3)",
        "axes.bar(v, m[:, 0])",
        "axes.errorbar(v, v, yerr=abs(v))",
        "axes.contourf(m)",
        "axes.axhline(v.mean()), axes.set_xlim(v.min(), v.max())",
    ],
)
def test_matplotlib_draws_a_tensor_as_it_draws_an_ndarray(draw, rng):
    v, m = rng.normal(size=6), rng.normal(size=(6, 3))
    np.testing.assert_array_equal(pixels(draw, ct.tensor(v), ct.tensor(m)), pixels(draw, v, m))
