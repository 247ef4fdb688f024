"""State that threads share, under short calls, which only free-threaded Python interleaves."""

import contextlib
import operator
import sysconfig
import threading
import weakref

import numpy as np
import pytest

import ctensor as ct
from ctensor._cpu.common.recycling import kept_bytes, release_kept
from tests.safety.processes import run_code

FREE_THREADED = bool(sysconfig.get_config_var("Py_GIL_DISABLED"))
ROUNDS = 4000 if FREE_THREADED else 200


@pytest.mark.skipif(not FREE_THREADED, reason="needs free-threaded Python")
def test_importing_every_module_leaves_the_gil_off():
    run_code("""
        import importlib, pkgutil, sys, warnings
        warnings.simplefilter("error", RuntimeWarning)

        # These need another library, or the CUDA binding, which is imported if it was built.
        LEFT_OUT = ("ctensor.dask", "ctensor.torch", "ctensor.xarray", "ctensor._api.gpu")

        def import_all(name):
            module = importlib.import_module(name)
            for found in pkgutil.iter_modules(getattr(module, "__path__", []), f"{name}."):
                if found.name not in LEFT_OUT:
                    import_all(found.name)

        import_all("ctensor")
        assert "ctensor._cpu.sparse.csr" in sys.modules and not sys._is_gil_enabled()
    """)


@pytest.fixture
def while_changing(at_once):
    """Repeats `use` in three threads, while two others repeat `change`. Both get the round."""

    def run(change, use):
        done = threading.Event()

        def changer():
            turn = 0
            while not done.is_set():
                change(turn := turn + 1)

        def user():
            try:
                for turn in range(ROUNDS):
                    use(turn)
            finally:
                done.set()

        at_once(changer, changer, user, user, user)

    return run


SHAPES = [(3,), (2, 5, 4), (500,), (4, 3)]


def marked(turn):
    """A tensor with a storage of its own, whose elements all give their number."""
    shape = SHAPES[turn % len(SHAPES)]
    return ct.as_tensor(np.full(shape, np.prod(shape), np.int64))


def by_interface(tensor):
    class Exporter:
        __array_interface__ = tensor.__array_interface__

    return np.array(Exporter())


# Each reads the tensor once, and so must see one of its states, whole.
READS = {
    "subscript": lambda t: t[::-1],
    "transpose": lambda t: t.T,
    "reshape": lambda t: t.reshape(-1),
    "reinterpret": lambda t: t.view(ct.uint64),
    "clone": lambda t: t.clone(),
    "numpy": lambda t: t.numpy(),
    "tolist": lambda t: t.tolist(),
    "buffer": memoryview,
    "buffer without a format": lambda t: np.full(n := np.ndarray(3, np.int64, t)[2], n),
    "interface": by_interface,
    "dlpack": np.from_dlpack,
    "operator": lambda t: t + 0,
    "reflected operator": lambda t: 1 * t,
    "converting operator": lambda t: t / 1,
    "operator in place": lambda t: operator.imul(t, 1)[...],
    "unary operator": abs,
    "ufunc": lambda t: ct.maximum(t, 0),
    "NumPy's ufunc": lambda t: np.maximum(t, 0),
    "NumPy's function": lambda t: ct.concatenate([t], axis=None),
    "source of set_": lambda t: ct.zeros(1, dtype=ct.int64).set_(t),
}


@pytest.mark.parametrize("read", READS.values(), ids=READS)
def test_a_tensor_that_is_being_rebound_is_read_whole(while_changing, read):
    shared = marked(0)

    def use(_):
        found = np.asarray(read(shared))
        assert found.size in (3, 40, 500, 12)
        assert (found == found.size).all()

    while_changing(lambda turn: shared.set_(marked(turn)), use)


def test_the_attributes_of_a_tensor_that_is_being_rebound(while_changing):
    shared = marked(0)

    def use(_):
        assert shared.shape in SHAPES
        assert shared.numel() in (3, 40, 500, 12)
        assert shared.stride() in [(1,), (20, 4, 1), (3, 1)]
        assert shared.storage().size in (3, 40, 500, 12)
        assert (shared.storage_offset(), shared.is_contiguous(), shared.is_cuda) == (0, True, False)

    while_changing(lambda turn: shared.set_(marked(turn)), use)


@pytest.mark.parametrize("count", [ct.bincount, ct.aggregate], ids=["bincount", "aggregate"])
def test_labels_that_are_being_rebound(while_changing, count):
    shared = marked(0)

    def use(_):
        with contextlib.suppress(IndexError):  # they grew after their largest was found
            counts = count(shared).numpy()
            assert counts.sum() == counts.argmax() == counts.max()

    while_changing(lambda turn: shared.set_(marked(2 * turn)), use)


def test_kept_memory_goes_to_one_caller_at_a_time(at_once):
    index = np.arange(20_000) % 100

    def work(number):
        ones = ct.ones(17_000 + 1500 * (number % 2))
        for _ in range(ROUNDS // 10):
            results = [ones * number for _ in range(5)]  # these recycle memory
            sums = ct.scatter_into(np.zeros(100), index, number)  # this borrows the scratch buffer
            assert (sums == 200 * number).all()
            assert all(result.numpy()[-1] == number for result in results)

    at_once(*[lambda number=number: work(number) for number in range(8)])
    release_kept()
    assert kept_bytes() == 0


def test_every_thread_releases_its_chains_of_owners(at_once):
    def work():
        roots = []
        for _ in range(ROUNDS // 10):
            link = np.zeros(2)
            roots.append(weakref.ref(link))
            for _ in range(20):
                link = np.from_dlpack(ct.as_tensor(link))
        return roots

    roots = [root for found in at_once(*[work] * 6) for root in found]
    assert not any(root() is not None for root in roots)


def test_settings_that_are_being_changed(while_changing):
    def change(turn):
        ct.set_num_threads([None, 3][turn % 2])
        ct.set_default_dtype([ct.float32, ct.float64][turn % 2])

    def use(_):
        assert ct.get_num_threads() >= 1
        assert ct.zeros(1).dtype in (ct.float32, ct.float64)

    try:
        while_changing(change, use)
    finally:
        ct.set_default_dtype(ct.float64)


def test_lists_that_are_being_changed(while_changing):
    shape, modes, index = [2, 3], ["clip", "clip"], ([9], [9])

    def change(turn):
        shape[:], modes[:] = [2, 3][: turn % 3], ["clip", "clip"][: turn % 3]

    def use(_):
        with contextlib.suppress(IndexError, ValueError):
            assert ct.scatter_into(ct.zeros(2, 2), index, 1.0, mode=modes)[1, 1] == 1
        with contextlib.suppress(IndexError, ValueError):
            assert ct.arange(6).reshape(shape).tolist() == [[0, 1, 2], [3, 4, 5]]

    while_changing(change, use)


def test_a_mode_that_empties_its_own_list():
    class Emptying(str):
        def __hash__(self):
            modes.clear()
            return super().__hash__()

    modes = [Emptying("clip"), "clip"]
    assert ct.scatter_into(ct.zeros(2, 2), ([9], [9]), 1.0, mode=modes)[1, 1] == 1


def test_threads_that_share_first_uses():
    run_code("""
        import io, sys, threading
        from concurrent.futures import ThreadPoolExecutor
        import numpy as np
        import ctensor as ct

        def saved():
            ct.save({"a": ct.ones(2)}, file := io.BytesIO())
            return ct.load(io.BytesIO(file.getvalue()))["a"].sum()

        LAZY = [
            saved,
            lambda: ct.sparse.COOTensor([[0, 0]], [2.0], (1, 1)).sum(),
            lambda: ct.CSRTensor([0, 1], [0], [2.0], (1, 1)).sum(),
            lambda: ct.linalg.norm(ct.ones(4)),
            lambda: ct.fft.fft(ct.ones(2))[0],
            lambda: ct.random.randint(2, 3),
        ]
        start, plan = threading.Barrier(len(LAZY)), ct.Plan([0, 0, 1], 2)

        def work(number):
            start.wait()
            try:
                assert [use() for use in LAZY[number:] + LAZY[:number]] == [2] * len(LAZY)
            finally:
                start.wait()
            assert plan.order.tolist() == [0, 1, 2]
            for name in "add multiply maximum subtract less hypot".split():
                for dtype in "bhilBHILfd":
                    x = np.arange(3, dtype=dtype)
                    expected = getattr(np, name)(x, x).tolist()
                    assert getattr(ct, name)(ct.tensor(x), ct.tensor(x)).tolist() == expected

        sys.setswitchinterval(1e-5)
        with ThreadPoolExecutor(len(LAZY)) as pool:
            list(pool.map(work, range(len(LAZY))))
    """)


def test_a_seed_survives_another_threads_first_use_of_the_generator():
    run_code("""
        import sys, threading
        import numpy as np
        import ctensor as ct

        def first_use():
            start.wait()
            ct.initial_seed()

        sys.setswitchinterval(1e-5)
        start = threading.Barrier(6)
        others = [threading.Thread(target=first_use) for _ in range(5)]
        for thread in others:
            thread.start()
        start.wait()
        ct.manual_seed(7)
        for thread in others:
            thread.join()
        assert ct.initial_seed() == 7
    """)
