"""Random scatter problems, and the plain loops that say what they should give."""

from dataclasses import dataclass

import numpy as np

import ctensor as ct

INTEGERS = ["i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8"]


def disguise(rng, array, device="cpu"):
    """A tensor equal to `array`, with shuffled, stepped and reversed strides."""
    order = rng.permutation(array.ndim) if rng.random() < 0.4 else np.arange(array.ndim)
    steps = [int(rng.choice([1, 1, 1, 2, -1, -3])) for _ in order]
    shape = [array.shape[axis] * abs(step) for axis, step in zip(order, steps, strict=True)]
    view = ct.zeros(tuple(shape), dtype=array.dtype, device=device)
    view = view[(*(slice(None, None, step) for step in steps), ...)]
    view = view.permute(tuple(np.argsort(order).tolist()))
    view[...] = ct.tensor(array, device=device)
    return view


def small_numbers(rng, shape, dtype):
    """Whole numbers, so that sums are exact in any order."""
    dtype = np.dtype(dtype)
    if dtype.kind == "b":
        return rng.random(shape) < np.full(shape, 0.5)
    values = np.asarray(rng.integers(0 if dtype.kind == "u" else -2, 3, shape), dtype)
    return (
        np.asarray(values + 1j * rng.integers(-1, 2, shape), dtype) if dtype.kind == "c" else values
    )


def resolve(label, size, mode):
    label = int(label)
    if mode == "drop":
        return label if 0 <= label < size else None
    return min(max(label, 0), size - 1) if mode == "clip" else label % size


@dataclass
class Problem:
    before: tuple
    sizes: tuple
    after: tuple
    indices: tuple
    modes: tuple
    values: np.ndarray
    source: np.ndarray | None
    weights: np.ndarray | None
    where: np.ndarray | None

    @property
    def shape(self):
        return self.before + self.sizes + self.after

    def updates(self):
        """(number, key into the table, value, weight) for each update that is applied."""
        shape = np.broadcast_shapes(*(index.shape for index in self.indices))
        lead = (slice(None),) * len(self.before)
        indices = [np.broadcast_to(index, shape) for index in self.indices]
        for number, at in enumerate(np.ndindex(shape)):
            place = [
                resolve(index[at], size, mode)
                for index, size, mode in zip(indices, self.sizes, self.modes, strict=True)
            ]
            if None in place or (self.where is not None and not self.where[at]):
                continue
            if self.source is None:
                value = np.broadcast_to(self.values, self.before + shape + self.after)[lead + at]
            else:
                value = self.values[(*lead, self.source[at])]
            weight = None if self.weights is None else self.weights[at]
            yield number, (*lead, *place, ...), value, weight

    def arguments(self, rng, device, planned=False):
        """The index, the values and the keywords, as disguised tensors."""
        index = tuple(disguise(rng, index, device) for index in self.indices)
        options = {"axis": len(self.before), "mode": self.modes}
        for name in ("source", "weights", "where"):
            if getattr(self, name) is not None:
                options[name] = disguise(rng, getattr(self, name), device)
        if planned:
            source = options.pop("source", None) if rng.random() < 0.7 else None
            index = ct.Plan(index, self.sizes, source=source, mode=options.pop("mode"))
        return index, disguise(rng, self.values, device), options


def random_problem(rng, dtype, weighted=True, negatives=True):
    def extents(most, low=1):
        return tuple(rng.integers(low, 5, rng.integers(0, most + 1)).tolist())

    before, after, sizes = extents(1), extents(2), (int(rng.integers(1, 7)), *extents(1))
    shape = (int(rng.choice([0, 1, 5, 12, 40])), *extents(1)) if rng.random() < 0.95 else ()
    modes = tuple(str(rng.choice(["raise", "raise", "drop", "wrap", "clip"])) for _ in sizes)
    indices = []
    for size, mode in zip(sizes, modes, strict=True):
        kind = np.dtype(rng.choice(INTEGERS))
        reach = size if mode == "raise" else 3 * size
        signed = kind.kind == "i" and (negatives or mode != "raise")
        own = shape[1:] if indices and rng.random() < 0.3 else shape
        index = np.asarray(rng.integers(-reach * signed, reach, own), kind)
        indices.append(np.sort(index, axis=None).reshape(own) if rng.random() < 0.3 else index)
    source = np.asarray(rng.integers(-6, 6, shape)) if rng.random() < 0.25 else None
    middle = (6,) if source is not None else tuple(n if rng.random() < 0.85 else 1 for n in shape)
    return Problem(
        before,
        sizes,
        after,
        tuple(indices),
        modes,
        small_numbers(rng, before + middle + after, dtype),
        source,
        small_numbers(rng, shape, dtype) if weighted and rng.random() < 0.3 else None,
        np.asarray(rng.random(shape) < 0.7) if rng.random() < 0.25 else None,
    )
