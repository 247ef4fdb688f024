"""Helpers shared by the tests of save and load."""

import io
import zipfile
from pathlib import Path

import numpy as np

import ctensor as ct

FIXTURES = Path(__file__).parent / "fixtures"


def saved(obj, extension=".pth", **options):
    stream = io.BytesIO()
    stream.name = f"file{extension}"
    ct.save(obj, stream, **options)
    return stream.getvalue()


def loaded(data, **options):
    return ct.load(io.BytesIO(data), **options)


def round_trip(obj, extension=".pth", **options):
    return loaded(saved(obj, extension), **options)


def members_of(data):
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def zipped(members, compression=zipfile.ZIP_STORED):
    stream = io.BytesIO()
    with zipfile.ZipFile(stream, "w", compression) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return stream.getvalue()


def random_array(rng, shape, dtype):
    values = rng.uniform(0, 100, shape) * rng.integers(0, 2, shape)
    return np.asarray(values * (1 - 2j) if np.dtype(dtype).kind == "c" else values).astype(dtype)


def sparse_samples(device="cpu"):
    """By name: a sparse tensor, and the layout that PyTorch sees (None for a tagged dict)."""

    def ints(values, dtype=np.int64):
        return ct.tensor(np.array(values, dtype), device=device)

    values = ct.tensor([1.5, 0.0, -3.0], device=device)
    rows = ct.tensor([[1.0, 2.0], [3.0, 4.0], [5.0, 6.0]], device=device)
    places = [[0, 2], [1, 0], [0, 2]]

    def csr(columns, pointers=np.int64, indices=np.int64, values=values):
        return ct.CSRTensor(ints([0, 2, 2, 3], pointers), ints(columns, indices), values, (3, 4))

    return {
        "csr": (csr([1, 3, 0]), "csr"),
        "csr int32": (csr([1, 3, 0], np.int32, np.int32), "csr"),
        "csr int16": (csr([1, 3, 0], np.int16, np.int16), None),
        "csr of two widths": (csr([1, 3, 0], np.int64, np.int32), None),
        "csr unsorted": (csr([3, 1, 0]), None),
        "csr repeated": (csr([1, 1, 0]), None),
        "csr uint16": (csr([1, 3, 0], values=ints([1, 2, 3], np.uint16)), None),
        "coo": (ct.COOTensor(ints(places), values, (2, 3)), "coo"),
        "coo int32": (ct.COOTensor(ints(places, np.int32), values, (2, 3)), None),
        "coo vector": (ct.COOTensor(ints([[4], [0], [4]]), values, (5,)), "coo"),
        "coo empty": (ct.COOTensor(ints(np.zeros((0, 2))), values[:0], (2, 3)), "coo"),
        "rows": (ct.RowTensor(ints([3, 0, 3]), rows, (5, 2)), "coo"),
        "rows int16": (ct.RowTensor(ints([3, 0, 3], np.int16), rows, (5, 2)), None),
        "rows of a vector": (ct.RowTensor(ints([3, 0, 3]), values, (5,)), None),
    }
