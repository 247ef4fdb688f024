"""Casts, and moves between devices."""

import numpy as np
import pytest

import ctensor as ct
from tests.support import DTYPES, assert_same, check_each, supply, values_of


def test_casts_match_numpy(device):
    def check(case):
        source, target = case
        array = np.array([[0, 1, 2], [3, 100, 127]]).astype(source).T
        tensor = ct.tensor(array, device=device)
        assert_same(tensor.astype(target), array.astype(target))
        assert_same(tensor.to(target), array.astype(target))

    check_each(check, [(a, b) for a in DTYPES for b in DTYPES if a.kind != "c" or b.kind in "cb"])


@pytest.mark.parametrize("source", DTYPES, ids=str)
def test_a_cast_to_the_same_dtype_copies_only_if_asked(source, device):
    array = np.array([[0, 1, 2], [3, 100, 127]]).astype(source).T
    tensor = ct.tensor(array, device=device)
    assert tensor.tolist() == array.tolist()
    assert tensor.astype(source, copy=False) is tensor.to(source) is tensor.to(device) is tensor
    assert not ct.shares_memory(tensor.astype(source), tensor)
    assert not ct.shares_memory(tensor.to(source, False, True), tensor)


@pytest.mark.parametrize(
    "move",
    [
        lambda t, device: t.to(device, ct.int8),
        lambda t, model: t.to(model),
        lambda t, model: t.type_as(model),
        lambda t, device: t.to("int8").to_device(ct.device(device)),
        lambda t, device: ct.astype(t, ct.int8, device=device),
    ],
)
def test_to_reads_devices_dtypes_and_tensors(move, device):
    moved = supply(move, t=ct.ones(2), device=device, model=ct.zeros(1, ct.int8, device=device))
    assert_same(moved, np.ones(2, np.int8), device=device)


def test_a_casting_rule_is_obeyed(device):
    with pytest.raises(TypeError, match="safe"):
        ct.zeros(1, ct.int8, device=device).astype(ct.uint8, casting="safe")


def test_bfloat16_is_indexed_cast_and_printed(device):
    bfloat16 = pytest.importorskip("ml_dtypes").bfloat16
    tensor = ct.tensor([[1.5, 2], [3, 4]], bfloat16, device)
    tensor[1, 0] = -1
    assert values_of(tensor.T).dtype == bfloat16
    assert tensor.float().bfloat16().tolist() == [[1.5, 2], [-1, 4]]
    assert repr(tensor[0].cpu()) == "tensor([1.5, 2. ], dtype=bfloat16)"
    assert (float(tensor[0, 0]), str(tensor[1, 1])) == (1.5, "4.0")
    assert tensor.is_floating_point()
    assert ct.tensor([tensor[1, 1], tensor[0, 0]]).tolist() == [4, 1.5]
    assert ct.cat([tensor, tensor]).dtype == ct.tensor([tensor[0], tensor[1]]).dtype == bfloat16
