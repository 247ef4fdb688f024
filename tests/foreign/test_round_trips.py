"""Memory that goes back and forth between libraries."""

import subprocess
import sys
import weakref

import numpy as np
import pytest

import ctensor as ct


@pytest.mark.parametrize(
    "export",
    [np.asarray, ct.Tensor.numpy, memoryview, lambda t: np.frombuffer(t.data, t.dtype)[::1]],
)
def test_a_round_trip_comes_back_to_the_same_storage(export):
    whole = tensor = ct.arange(4)
    for _ in range(3):
        tensor = ct.asarray(export(tensor[1:]))
    assert tensor.storage() is whole.storage()
    assert (tensor.tolist(), tensor.storage_offset()) == ([3], 3)


def test_a_read_only_view_comes_back_read_only():
    back = ct.asarray(np.asarray(ct.broadcast_to(ct.zeros(2), (2,))))
    with pytest.raises(ValueError, match="read-only"):
        back[0] = 1


@pytest.mark.parametrize(
    "export", [lambda t: np.frombuffer(t.data), lambda t: np.ndarray(3, buffer=t)]
)
def test_a_consumer_that_keeps_only_the_tensor_keeps_its_memory(export):
    tensor = ct.ones(3)
    storage, array = weakref.ref(tensor.storage()), export(tensor)
    tensor.set_()
    assert storage() is not None
    assert ct.asarray(array).tolist() == [1, 1, 1]


CHAIN = """
import threading, weakref
import numpy as np
import ctensor as ct

def through_dlpack(tensor):
    # NumPy 2.0 imports an array as read-only, and cannot export such a one again.
    return np.asarray(tensor) if np.__version__.startswith("2.0.") else np.from_dlpack(tensor)

def chain():
    for export in through_dlpack, np.lib.stride_tricks.as_strided:
        tensor = ct.zeros(2)
        first = weakref.ref(tensor.storage())
        for _ in range(5000):
            tensor = ct.asarray(export(tensor))
        del tensor
        print(first())

threading.stack_size(256 << 10)
threading.Thread(target=chain).start()
"""


def test_a_long_chain_of_owners_is_released_without_recursion():
    finished = subprocess.run([sys.executable, "-c", CHAIN], capture_output=True, text=True)
    assert (finished.returncode, finished.stdout.split()) == (0, ["None", "None"])
