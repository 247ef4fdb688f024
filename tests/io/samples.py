"""The contents of the fixtures, and the script that writes those that are missing.

    python -m tests.io.samples

Files that exist are never rewritten: every release must open what earlier ones wrote.
"""

import pickle
from collections import OrderedDict

import numpy as np

import ctensor as ct
from tests.io.support import FIXTURES, sparse_samples
from tests.support import DTYPES, assert_same

COMPLEX = np.array([1 + 2j, 3 - 4j], np.complex64)
MATRIX = np.array([[0, 1, 0, 2], [0, 0, 0, 0], [3, 0, 0, 4], [0, 5, 6, 0]], np.float32)
BATCH = np.stack([MATRIX, -MATRIX])


def torch_sample(torch):
    base = torch.arange(24.0)
    state = OrderedDict(weight=torch.nn.Parameter(torch.ones(2)))
    state._metadata = {"": {"version": 1}}
    labelled, labelled_parameter = torch.ones(1), torch.nn.Parameter(torch.ones(1))
    labelled.note = labelled_parameter.note = "ignored"
    return {
        "views": [base[2:], (base.view(4, 6).t(), {"deep": base[1::5]}), base[3].expand(2)],
        "state": state,
        "labelled": [labelled, labelled_parameter],
        "lazy": [torch.tensor(COMPLEX).conj(), torch.tensor(COMPLEX).conj().imag],
        "numpy": [np.float32(1.5), np.int64(7), np.True_, np.arange(3.0)],
        "empty": [torch.empty(0), torch.empty(0, 3, dtype=torch.int16), base[24:]],
        "plain": [torch.Size([2, 3]), torch.device("cuda:1"), torch.float16, b"\xff", {1}, 2j],
    }


def check_torch_sample(obj):
    base, one = ct.tensor(np.arange(24, dtype=np.float32)), ct.ones(1, dtype=np.float32)
    expected = {
        "views": [base[2:], (base.view(4, 6).T, {"deep": base[1::5]}), base[3:4].expand(2)],
        "state": OrderedDict(weight=one.expand(2)),
        "labelled": [one, one],
        "lazy": [ct.tensor(COMPLEX.conj()), ct.tensor(-COMPLEX.imag)],
        "numpy": [np.float32(1.5), np.int64(7), np.True_, np.arange(3.0)],
        "empty": [base[:0], ct.zeros((0, 3), dtype=np.int16), base[:0]],
        "plain": [ct.Size([2, 3]), ct.device("cuda:1"), np.dtype(np.float16), b"\xff", {1}, 2j],
    }
    assert_same(obj, expected, as_is=True)
    tail, (transposed, inner), expanded = obj["views"]
    views = [tail, transposed, inner["deep"], expanded]
    layouts = [(view.storage_offset(), view.stride()) for view in views]
    assert layouts == [(2, (1,)), (0, (1, 6)), (1, (5,)), (3, (0,))]
    assert len({view.storage() for view in views}) == 1
    assert obj["state"]._metadata == {"": {"version": 1}}


def torch_sparse_sample(torch):
    matrix, batch = torch.tensor(MATRIX), torch.tensor(BATCH)
    hybrid = batch.permute(1, 2, 0)
    return {
        "coo": matrix.to_sparse(),
        "rows": matrix.to_sparse(1),
        "csr": matrix.to_sparse_csr(),
        "csc": matrix.to_sparse_csc(),
        "bsr": matrix.to_sparse_bsr((2, 2)),
        "bsc": matrix.to_sparse_bsc((1, 2)),
        "batched csr": batch.to_sparse_csr(),
        "batched bsc": batch.to_sparse_bsc((2, 1)),
        "hybrid coo": hybrid.to_sparse(2),
        "hybrid csr": hybrid.to_sparse_csr(dense_dim=1),
        "empty bsr": (matrix * 0).to_sparse_bsr((2, 2)),
    }


def check_torch_sparse_sample(obj):
    dense = {"batched": BATCH, "hybrid": BATCH.transpose(1, 2, 0), "empty": MATRIX * 0}
    assert len(obj) == 11
    for name, sparse in obj.items():
        assert type(sparse) is {"rows": ct.RowTensor, "csr": ct.CSRTensor}.get(name, ct.COOTensor)
        expected = dense.get(name.split()[0], MATRIX)
        assert_same(sparse.to_dense(), expected)


def arrays_by_dtype():
    return {dtype.name: np.array([[0, 1, 2], [3, 4, 100]]).astype(dtype) for dtype in DTYPES}


def flat_sample():
    arrays = arrays_by_dtype()
    return {name: ct.tensor(arrays[name]).T for name in sorted(arrays) if name != "complex128"}


def nested_sample():
    base = ct.arange(12.0)
    return {
        "views": [base, base.view(3, 4).T[1:], base[::-2], base.view(np.uint64)],
        "plain": (ct.Size([2]), ct.device("cuda:1"), ct.Storage([1, 2], np.uint16), None, "é"),
        **{name: sparse for name, (sparse, _) in sparse_samples().items()},
    }


def pickled_sample():
    base, sparse = ct.arange(12.0), sparse_samples()
    return {
        "tensors": [base, base.view(3, 4).T[::-1], base[2], ct.zeros((0, 2), dtype=np.int8)],
        "plain": [
            ct.Storage([1, 2], np.uint16),
            ct.Size([2, 3]),
            ct.device("cuda:1"),
            base.size + 0,
        ],
        "sparse": [sparse[name][0] for name in ("csr int16", "coo", "rows")],
        "plans": [
            ct.Plan([2, 0, 2, 7], 3, mode="drop"),
            ct.Plan([2, 0, 2, 1], 3, source=[3, 3, 0, 1]),
            ct.Plan.from_offsets([0, 1, 1, 4]),
            ct.Plan.from_keys([[5, 1], [0, 9], [5, 1], [0, 2]]),
        ],
    }


def main():
    import torch

    version = ".".join(ct.__version__.split(".")[:2])
    by_dtype = {name: torch.from_numpy(array) for name, array in arrays_by_dtype().items()}
    legacy = {"_use_new_zipfile_serialization": False}
    writers = {
        "torch-zip.pth": lambda path: torch.save(torch_sample(torch), path),
        "torch-legacy.pth": lambda path: torch.save(torch_sample(torch), path, **legacy),
        "torch-sparse.pth": lambda path: torch.save(torch_sparse_sample(torch), path),
        "torch-dtypes.pth": lambda path: torch.save(by_dtype, path),
        "torch-bfloat16.pth": lambda path: torch.save(torch.tensor([1.5, -2]).bfloat16(), path),
        f"ctensor-{version}.pth": lambda path: ct.save(nested_sample(), path),
        f"ctensor-{version}.npy": lambda path: ct.save(flat_sample()["int16"], path),
        f"ctensor-{version}.npz": lambda path: ct.save(flat_sample(), path),
        f"ctensor-{version}.safetensors": lambda path: ct.save(flat_sample(), path),
        f"ctensor-{version}.pickle": lambda path: path.write_bytes(
            pickle.dumps(pickled_sample(), 4)
        ),
    }
    for name, write in writers.items():
        if not (FIXTURES / name).exists():
            write(FIXTURES / name)


if __name__ == "__main__":
    main()
