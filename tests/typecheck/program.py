"""A user's program, for type checkers. Each `type: ignore` marks a mistake that they must catch."""

# pyright: reportUnnecessaryTypeIgnoreComment=true

from typing import Any, assert_type

import numpy as np

import ctensor as ct


def correct() -> None:
    t = assert_type(ct.zeros(2, 3, dtype=ct.float32), ct.Tensor)
    assert_type(t.T, ct.Tensor)
    assert_type(t[1:] + t[0] * 2, ct.Tensor)
    assert_type(t.max(), ct.Tensor)
    assert_type(t.max(dim=1).indices, ct.Tensor)
    assert_type(t.sum(axis=0), ct.Tensor)
    assert_type(t.sum(dim=0, keepdim=True), ct.Tensor)
    assert_type(t.add(t, alpha=2).sin_().clamp_(0, 1).float(), ct.Tensor)
    assert_type(t.new_ones(4).unsqueeze_(0).squeeze(), ct.Tensor)
    assert_type(t.reshape(3, 2).shape, tuple[int, ...])
    assert_type(ct.where(t > 0, t, 0), ct.Tensor)
    assert_type(ct.sort(t), ct.Tensor)
    assert_type(ct.Tensor.from_numpy(np.ones(2)), ct.Tensor)

    plan = ct.Plan([0, 2, 2], 3)
    assert_type(ct.aggregate(plan, [1.0, 2.0, 3.0], "mean"), ct.Tensor)
    assert_type(ct.aggregate(plan, [1.0, 2.0, 3.0], ("sum", "max")).sum, ct.Tensor)
    assert_type(ct.aggregate(plan, np.ones(3), "mean"), ct.Tensor)
    assert_type(ct.aggregate(plan, np.zeros(3, "M8[D]"), "max"), Any)
    assert_type(ct.Aggregator(3, "mean").update(plan, 1.0).result(), ct.Tensor)
    assert_type(ct.Aggregator(3, ("sum", "max")).result(min_count=1).max, ct.Tensor)
    assert_type(ct.scatter_into(t, [0, 1], 1.0, "max", mode="clip"), ct.Tensor)
    assert_type(ct.take(t, [0]), ct.Tensor)
    assert_type(t.to_csr().to_dense(), ct.Tensor)


def with_extras(t: ct.Tensor, labels: Any) -> None:
    assert_type(ct.bfloat16, np.dtype[Any])
    ct.io.save(t.to(ct.bfloat16), "t.pt")
    ct.dask.aggregate(labels, op="count", size=3)


def mistaken(t: ct.Tensor, labels: Any) -> None:
    ct.zeros(3, dtyp=ct.float32)  # type: ignore
    ct.zero(3)  # type: ignore
    t.sum(axs=0)  # type: ignore
    t.add(t, alfa=2)  # type: ignore
    t.add()  # type: ignore
    t.new_zeros(3, dtyp=ct.float32)  # type: ignore
    t.T.summ()  # type: ignore
    ct.aggregate([0, 1], op="smu")  # type: ignore
    ct.scatter_into(t, [0], 1.0, op="mean")  # type: ignore
    ct.Plan([0], 1, mode="warp")  # type: ignore
    ct.io.load("t.pt", map_locaton="cpu")  # type: ignore
    ct.dask.aggregate(labels, op="smu", size=3)  # type: ignore
