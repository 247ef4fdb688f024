"""Random histories of views, rebinding, exports, writes and deletion against a NumPy model.

The model of a storage is a vector of values, and that of a tensor is the position of each of its
elements in such a vector. It knows nothing of strides.
"""

import operator
from dataclasses import dataclass

import numpy as np
import pytest

import ctensor as ct
from tests.interop.test_exports import EXPORTS
from tests.shape.layouts import moving_strides, outcome, random_basic_key, random_shape_of
from tests.support import assert_same

DLPACK_WRITES = np.from_dlpack(np.zeros(1)).flags.writeable


@dataclass(eq=False)
class Tracked:
    actual: object
    memory: np.ndarray
    positions: np.ndarray

    @property
    def expected(self):
        return np.asarray(self.memory[self.positions])

    @property
    def overlaps_itself(self):
        return np.unique(self.positions).size < self.positions.size


class History:
    def __init__(self, rng, device):
        self.rng, self.device = rng, device
        self.tensors, self.exports = [], []
        self.refusals = 0

    def pick(self, items):
        return items[self.rng.integers(len(items))]

    def refused(self, error, action, *args):
        self.refusals += 1
        with pytest.raises(error):
            action(*args)

    def adopt(self, tensor, values):
        memory = values.flatten()
        self.tensors.append(Tracked(tensor, memory, np.arange(memory.size).reshape(values.shape)))

    def create(self, _):
        values = self.rng.integers(100, size=self.rng.integers(1, 5, self.rng.integers(1, 4)))
        self.adopt(ct.tensor(values, device=self.device), values)

    def clone(self, x):
        self.adopt(x.actual.copy(), x.expected)

    def slice(self, x):
        key = random_basic_key(self.rng, x.positions.shape)
        key += () if ... in key else (...,)
        positions = outcome(operator.getitem, x.positions, key)
        if positions is IndexError:
            self.refused(IndexError, operator.getitem, x.actual, key)
        elif positions.ndim < 6:
            self.tensors.append(Tracked(x.actual[key], x.memory, positions))

    def permute(self, x):
        axes = self.rng.permutation(x.positions.ndim)
        self.tensors.append(Tracked(x.actual.permute(axes), x.memory, x.positions.transpose(axes)))

    def reshape(self, x):
        shape = random_shape_of(self.rng, x.positions.size)
        result = x.actual.reshape(shape)
        if result.storage() is x.actual.storage():
            self.tensors.append(Tracked(result, x.memory, x.positions.reshape(shape)))
        else:
            self.adopt(result, x.expected.reshape(shape))

    def set_(self, x):
        source, ndim = self.pick(self.tensors), self.rng.integers(4)
        shape, strides = self.rng.integers(1, 4, ndim), self.rng.integers(-2, 5, ndim)
        offset = self.rng.integers(source.memory.size + 1)
        positions = np.asarray(offset + np.tensordot(strides, np.indices(shape), 1))
        arguments = (source.actual.storage(), offset, shape, strides)
        if positions.min() < 0 or positions.max() >= source.memory.size:
            self.refused(ValueError, x.actual.set_, *arguments)
        else:
            x.actual.set_(*arguments)
            x.memory, x.positions = source.memory, positions

    def resize_(self, x):
        shape = self.rng.integers(5, size=self.rng.integers(1, 4))
        if np.any(np.diff(x.positions.ravel()) != 1):
            self.refused(ValueError, x.actual.resize_, shape)
            return
        start = x.positions.flat[0] if x.positions.size else x.actual.storage_offset()
        x.actual.resize_(shape)
        if start + shape.prod() > x.memory.size:
            padding = np.zeros(start + shape.prod() - x.memory.size, x.memory.dtype)
            x.memory, start = np.concatenate([x.memory[start:], padding]), 0
        x.positions = start + np.arange(shape.prod()).reshape(shape)

    def export(self, x):
        if self.device == "cpu":
            export = self.pick(list(EXPORTS.values()))
            if export is np.from_dlpack and min(moving_strides(x.actual), default=0) < 0:
                export = np.asarray  # DLPack refuses negative strides
            exported = export(x.actual)
            self.exports.append(Tracked(exported, x.memory, x.positions))

    def write_through_an_export(self, _):
        # NumPy 2.0 makes whatever it takes through DLPack read-only.
        if writable := [x for x in self.exports if DLPACK_WRITES or x.actual.flags.writeable]:
            x, value = self.pick(writable), self.rng.integers(100)
            x.actual[...] = x.memory[x.positions] = value

    def assign(self, x):
        shape = x.positions.shape
        source = self.pick([other for other in self.tensors if other.positions.shape == shape])
        if x.overlaps_itself:
            self.refused(ValueError, x.actual.copy_, source.actual)
        else:
            x.actual.copy_(source.actual)
            x.memory[x.positions] = source.expected

    def scatter(self, x):
        if x.positions.ndim == 0 or x.positions.size == 0:
            return
        rows, op = len(x.positions), self.pick(["set", "sum", "min", "max"])
        source = self.pick([y for y in self.tensors if y.positions.shape == x.positions.shape])
        index = self.rng.integers(-rows, rows + (self.rng.random() < 0.3), rows)
        arguments = (x.actual, index, source.actual, op)
        if x.overlaps_itself or index.max() == rows:
            errors = (ValueError, IndexError) if x.overlaps_itself else IndexError
            self.refused(errors, ct.scatter_into, *arguments)
            return
        ct.scatter_into(*arguments)
        combine = {"set": lambda _, new: new, "sum": np.add, "min": np.minimum, "max": np.maximum}
        for row, values in zip(index, source.expected, strict=True):
            x.memory[x.positions[row]] = combine[op](x.memory[x.positions[row]], values)

    def delete(self, _):
        for items, most in ((self.tensors, 5), (self.exports, 3)):
            while len(items) > self.rng.integers(most + 1):
                del items[self.rng.integers(len(items))]
        # Whatever was freed too early is likely to be handed out again here, and overwritten.
        for count in (1, 2, 3, 4, 6, 8, 9, 12, 16):
            np.full(count, -1)

    def step(self):
        if not self.tensors:
            self.create(None)
        actions = [
            *(self.create, self.clone, self.slice, self.slice, self.permute, self.reshape),
            *(self.set_, self.resize_, self.export, self.write_through_an_export),
            *(self.assign, self.scatter, self.scatter, self.delete),
        ]
        self.pick(actions)(self.pick(self.tensors))

    def check(self):
        for x in self.tensors:
            assert_same(x.actual, x.expected)
            assert len(x.actual.storage()) == x.memory.size
            for y in self.tensors:
                assert (x.actual.storage() is y.actual.storage()) == (x.memory is y.memory)
        for x in self.exports:
            assert_same(x.actual, x.expected, as_is=True)


@pytest.mark.parametrize("seed", range(8))
def test_random_history(seed, device):
    history = History(np.random.default_rng(seed), device)
    for _ in range(600):
        history.step()
        history.check()
    assert history.refusals > 10
