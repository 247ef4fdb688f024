"""A CSRTensor in SciPy's solvers, and under SciPy's names."""

import operator

import numpy as np
import pytest
import scipy.sparse as sp
import scipy.sparse.linalg as sla

import ctensor as ct
from tests.sparse.samples import (
    array,
    densified,
    every_format,
    large_triplets,
    peak_memory,
    sample,
    shapes,
    small_numbers,
)
from tests.support import assert_same


def chain(size=30):
    """The assembled, positive definite matrix of a line of elements."""
    nodes = np.arange(size - 1)[:, None] + [0, 1]
    pattern = ct.SparsePattern(nodes[:, :, None], nodes[:, None, :], (size, size))
    return pattern.assemble([[1.5, -1.0], [-1.0, 1.5]])


@pytest.mark.parametrize("solver", [sla.cg, sla.gmres, sla.bicg, sla.minres, sla.lsqr])
@pytest.mark.parametrize("wrap", [np.asarray, ct.asarray])
def test_linear_solvers(rng, solver, wrap):
    matrix, load = chain(), rng.random(30)
    solution = solver(matrix, wrap(load))[0]
    assert np.allclose(solution, np.linalg.solve(array(matrix), load), atol=1e-3)


def test_block_eigensolver(rng):
    matrix = chain()
    found = sla.lobpcg(matrix, rng.random((30, 2)), tol=1e-6, maxiter=500)[0]
    assert np.allclose(sorted(found), np.linalg.eigvalsh(array(matrix))[-2:])


@pytest.mark.parametrize("combine", [operator.matmul, operator.add, operator.sub, operator.mul])
def test_an_operand_from_scipy_is_refused_with_the_remedy(combine):
    matrix = chain()
    with pytest.raises(TypeError, match=r"SciPy's csr_array.*from_scipy"):
        combine(matrix, matrix.to_scipy())


def test_dofs_of_the_wrong_type_are_named():
    with pytest.raises(IndexError, match="or a mask, not slice"):
        chain().zero_rows_columns(slice(2))


def test_least_squares_of_a_complex_rectangle(rng):
    dense, load = small_numbers(rng, (12, 5), complex), small_numbers(rng, 12, complex)
    solution = sla.lsqr(ct.tensor(dense).to_csr(), load, atol=1e-12, btol=1e-12)[0]
    assert np.allclose(solution, np.linalg.lstsq(dense, load)[0])


@pytest.mark.parametrize(("options", "part"), [({}, np.s_[-2:]), ({"sigma": 0.5}, np.s_[:2])])
def test_eigenvalues(options, part):
    matrix = chain(12)
    found = sla.eigsh(matrix, 2, v0=np.arange(12.0), **options)[0]
    assert np.allclose(np.sort(found), np.linalg.eigvalsh(array(matrix))[part])


@pytest.mark.parametrize("dtypes", ["dd", "DD", "Dd", "fD", "id", "?f"])
def test_the_operator_and_its_adjoint(rng, device, dtypes):
    for shape, columns in zip(shapes(rng), [(), (2,), (), (1,), (3,), (6,)], strict=True):
        matrix, dense = sample(rng, "csr", shape, dtypes[0], device)
        y, x = (small_numbers(rng, (extent, *columns), dtypes[1]) for extent in shape)
        forward = matrix.matmat if columns else matrix.matvec
        backward = matrix.rmatmat if columns else matrix.rmatvec
        assert_same(forward(ct.tensor(x, device=device)), dense @ x)
        assert_same(backward(ct.tensor(y, device=device)), dense.conj().T @ y)
        wrapped = sla.aslinearoperator(matrix.cpu())
        assert_same(wrapped @ x, dense @ x, as_is=True)
        assert_same(wrapped.T @ y, dense.T @ y, as_is=True)


def test_the_operator_names_a_wrong_shape():
    matrix = ct.ones(2, 3).to_csr()
    for product, size in (matrix.matvec, 2), (matrix.rmatvec, 3):
        with pytest.raises(ValueError, match=r"\(2, 3\)"):
            product(np.ones(size))


@pytest.mark.parametrize("wrap", [np.asarray, ct.asarray])
@pytest.mark.parametrize(("dtype", "columns"), [("f8", ()), ("f4", (3,)), ("c16", ())])
def test_out_needs_no_allocation(rng, wrap, dtype, columns):
    rows, cols, shape = large_triplets(rng, "banded")
    assembled = ct.SparsePattern(rows, cols, shape).assemble(np.ones(1, dtype))
    x = small_numbers(rng, (shape[1], *columns), dtype)
    for matrix in assembled, assembled.copy():
        given, out = wrap(x), wrap(np.zeros_like(x))
        assert peak_memory(lambda: matrix.matmul(given, out=out)) < 4000  # noqa: B023
        assert_same(ct.asarray(out), matrix.to_scipy() @ x)


@every_format
def test_out_may_be_strided_wider_or_an_operand(rng, form):
    matrix, dense = sample(rng, form, (4, 4))
    x = small_numbers(rng, 4)
    expected = dense @ x
    for out in np.ones(8)[::2], np.ones(4, complex), np.ones(4, ">f8"), x:
        assert matrix.matmul(x, out=out) is out
        assert out.tolist() == expected.tolist()


def test_out_may_be_the_values():
    matrix = ct.CSRTensor([0, 0, 2], [0, 1], [2.0, 3.0], (2, 2))
    assert array(matrix.matmul(np.ones(2), out=matrix.values)).tolist() == [0, 5]


def test_a_refused_product_leaves_out_alone():
    matrix, x, out = chain().copy(), np.ones(30), np.full(30, 7.0)
    for target, error, message in [
        (out[:29], ValueError, "shape"),
        (out.view(np.int64), TypeError, "cast"),
        (np.broadcast_to(out, 30), ValueError, "read-only"),
        ([0.0] * 30, TypeError, "out must be"),
    ]:
        with pytest.raises(error, match=message):
            matrix.matmul(x, out=target)
    with pytest.raises(TypeError, match="takes no out"):
        matrix.matmul(matrix, out=out)
    matrix.indices[-1] = 30
    with pytest.raises(ValueError, match="column index 30"):
        matrix.matmul(x, out=out)
    assert (out == 7).all()


@every_format
def test_scipys_names(rng, form):
    tensor, dense = sample(rng, form, (4, 5))
    assert_same(tensor.toarray(), dense, as_is=True)
    assert tensor.toarray(order="F").flags.f_contiguous
    out = np.ones((4, 5))
    assert tensor.toarray(out=out) is out and (out == dense).all()
    for result, kind in (tensor.tocsr(True), ct.CSRTensor), (tensor.tocoo(True), ct.COOTensor):
        assert type(result) is kind
        assert_same(densified(result), dense)
        assert not np.shares_memory(result.data, tensor.data)
    for other in dense, dense[:1], dense[:, :1]:
        assert_same(densified(tensor.multiply(other)), dense * other)
        assert_same(densified(tensor.multiply(ct.tensor(other).to_csr())), dense * other)
    tensor.data *= 2
    assert_same(densified(tensor), 2 * dense)


@pytest.mark.filterwarnings("ignore::scipy.sparse.SparseEfficiencyWarning")
@pytest.mark.parametrize("parts", ["assembled", "writable", "int16", "read-only"])
@pytest.mark.parametrize(
    "change",
    [
        lambda m: m.eliminate_zeros(),
        lambda m: m.T.eliminate_zeros(),
        lambda m: sp.csr_matrix(m).eliminate_zeros(),
        lambda m: m.resize(4, 3),
        lambda m: operator.setitem(m, (0, 4), 9),
        lambda m: m.setdiag(9),
        lambda m: operator.imul(m, 2),
    ],
)
def test_scipys_in_place_methods_work_and_spare_the_tensor(parts, change):
    matrix = chain(5).zero_rows_columns([1])
    if parts != "assembled":
        *structure, values = (array(part).copy() for part in matrix.to_tuple()[:3])
        values.flags.writeable = parts != "read-only"
        structure = [part.astype("i2" if parts == "int16" else "i4") for part in structure]
        matrix = ct.CSRTensor(*structure, values, (5, 5))
    before = array(matrix)
    change(matrix.to_scipy())
    assert_same(densified(matrix), before)


def test_scipy_factorises_the_copy():
    matrix = chain()
    assert np.allclose(matrix @ sla.spsolve(matrix.to_scipy(), np.ones(30)), 1)


@pytest.mark.peers
@pytest.mark.parametrize("conditions", ["zeroed", "condensed"])
def test_a_scikit_fem_problem(conditions):
    skfem = pytest.importorskip("skfem")
    from skfem.models.poisson import laplace, unit_load

    basis = skfem.Basis(skfem.MeshTri.init_circle(3), skfem.ElementTriP2())
    load, edge = unit_load.assemble(basis), basis.get_dofs().flatten()
    known = np.zeros(basis.N)
    known[edge] = basis.doflocs[0, edge]
    expected = skfem.solve(*skfem.condense(laplace.assemble(basis), load, known, D=edge))

    triplets = laplace.elemental(basis)
    matrix = ct.SparsePattern(*triplets.indices, triplets.shape).assemble(triplets.data)
    load = load - matrix @ known
    if conditions == "zeroed":
        load[edge] = known[edge]
        solution, status = sla.cg(matrix.zero_rows_columns(edge), load, rtol=1e-12)
    else:
        free, solution = basis.complement_dofs(edge), known.copy()
        solution[free], status = sla.cg(matrix[free][:, free], load[free], rtol=1e-12)
    assert status == 0
    assert np.allclose(solution, expected, rtol=0, atol=1e-9)
