import pickle

import numpy as np
import pytest
from scipy import stats

import ctensor as ct
from tests.support import assert_same, values_of


@pytest.fixture(autouse=True)
def seeded():
    ct.manual_seed(0)


def test_a_seed_fixes_the_values_on_every_device(device):
    def draw(**options):
        return [
            ct.rand(2, 3, **options),
            ct.randn((4,), **options),
            ct.randint(9, (5,), **options),
            ct.randperm(7, **options),
        ]

    first = [tensor.numpy() for tensor in draw()]
    assert not np.array_equal(ct.rand(2, 3).numpy(), first[0])
    assert_same(draw(device=device, generator=ct.Generator().manual_seed(0)), first)
    assert ct.manual_seed(0).initial_seed() == ct.initial_seed() == 0
    assert_same(draw(device=device), first)


@pytest.mark.parametrize("dtype", ["f2", "f4", "f8"])
@pytest.mark.parametrize(
    ("draw", "distribution"),
    [
        (lambda blank: ct.rand_like(blank), stats.uniform()),
        (lambda blank: ct.randn_like(blank), stats.norm()),
        (lambda blank: blank.clone().uniform_(-1, 3), stats.uniform(-1, 4)),
        (lambda blank: blank.clone()[::-2].normal_(5, 2), stats.norm(5, 2)),
        (lambda blank: ct.normal(ct.ones_like(blank), 3), stats.norm(1, 3)),
    ],
)
def test_distributions(dtype, device, draw, distribution):
    blank = ct.empty(4000, dtype, device=device)
    tensor = draw(blank)
    assert (tensor.dtype, tensor.device) == (dtype, device)
    assert stats.kstest(values_of(tensor).astype(float), distribution.cdf).pvalue > 1e-4


def test_narrow_floats_never_reach_the_open_end():
    assert ct.rand(50_000, dtype=ct.float16).numpy().max() == 1 - 2**-11
    assert ct.empty(50_000, ct.float16).uniform_(1, 2).numpy().max() == 2 - 2**-10


def test_complex_normals_have_unit_variance():
    assert ct.randn(20_000, dtype=ct.complex64).numpy().var() == pytest.approx(1, abs=0.05)


@pytest.mark.parametrize(
    "draw",
    [
        lambda: ct.randint(2, 5, (100,)),
        lambda: ct.randint(2, 5, size=100),
        lambda: ct.randint(low=2, high=5, size=(100,), dtype=ct.float32),
        lambda: ct.randint_like(ct.zeros(100, ct.int8), 2, 5),
        lambda: ct.zeros(100).random_(2, 5),
    ],
)
def test_integers(draw):
    assert set(draw().tolist()) == {2, 3, 4}


def test_whole_ranges_and_0d_draws():
    assert set(ct.zeros(5000, ct.int8).random_().tolist()) == set(range(128))
    assert sorted(ct.randperm(50).tolist()) == list(range(50))
    assert ct.rand().shape == ct.randint(3, ()).shape == ct.zeros(()).normal_().shape == ()


def test_bernoulli():
    assert ct.bernoulli([0.0, 1.0]).tolist() == [0, 1]
    assert ct.zeros(10_000).bernoulli_(0.2).numpy().mean() == pytest.approx(0.2, abs=0.02)


@pytest.mark.parametrize(
    ("draw", "error", "cause"),
    [
        (lambda: ct.rand(2, dtype=ct.int32), TypeError, "floating"),
        (lambda: ct.rand(2, generator=3), TypeError, "Generator"),
        (lambda: ct.randint(2, 5), TypeError, "size"),
        (lambda: ct.randint(5, 2, (1,)), ValueError, "high"),
        (lambda: ct.randperm(300, dtype=ct.uint8), OverflowError, "uint8"),
        (lambda: ct.zeros(2).normal_(0, -1), ValueError, "std"),
        (lambda: ct.zeros(2).uniform_(1, 0), ValueError, "reversed"),
        (lambda: ct.bernoulli([1.5]), ValueError, "probabilities"),
    ],
)
def test_bad_arguments(draw, error, cause):
    with pytest.raises(error, match=cause):
        draw()


def test_the_random_module_gives_numpys_values_and_leaves_its_state_alone():
    before = np.random.get_state()[1].copy()
    ct.random.seed(7)
    legacy = np.random.RandomState(7)
    assert_same(ct.random.rand(2, 3), legacy.rand(2, 3))
    assert_same(ct.random.randint(0, 9, 5), legacy.randint(0, 9, 5))
    assert_same(np.random.get_state()[1], before, as_is=True)
    ours, theirs = ct.random.default_rng(3), np.random.default_rng(3)
    assert_same(ours.normal(ct.arange(3), 2), theirs.normal(np.arange(3), 2))
    tensor, array = ct.arange(12).view(6, 2), np.arange(12).reshape(6, 2)
    pickle.loads(pickle.dumps(ours)).shuffle(tensor)
    theirs.shuffle(array)
    assert_same(tensor, array)
