"""Rules for PyTensor's linear algebra. They see single matrices: `Blockwise` adds the batches."""

from typing import Any

from tensorlib import linalg
from tensorlib import tensor as pt
from tensorlib.bridge.translate import RULES, Site, rule
from tensorlib.graph.basic import Variable
from tensorlib.linalg.matrices import as_floats
from tensorlib.linalg.tridiagonal import factorise_diagonals
from tensorlib.ops.scan import loop
from tensorlib.ops.shape import iota, length, lengths

RULES.update(
    BlockDiagonal=lambda site, *blocks: linalg.block_diag(*blocks),
    Cholesky=lambda site, a: linalg.cholesky(a, site.op.lower),
    CholeskySolve=lambda site, c, b: linalg.cho_solve((c, site.op.lower), b, b_ndim=b.ndim),
    Det=lambda site, a: linalg.det(a),
    Eig=lambda site, a: linalg.eig(a),
    Eigh=lambda site, a, b=None: linalg.eigh(a, b, site.op.lower),
    Eigvalsh=lambda site, a, b=None: linalg.eigvalsh(a, b, site.op.lower),
    Expm=lambda site, a: linalg.expm(a),
    LU=lambda site, a: linalg.lu(a, site.op.permute_l, p_indices=site.op.p_indices),
    LUFactor=lambda site, a: linalg.lu_factor(a),
    LUFactorTridiagonal=lambda site, *diagonals: factorise_diagonals(*as_floats(*diagonals)),
    Lstsq=lambda site, a, b, rcond: linalg.lstsq(a, b, rcond),
    MatrixInverse=lambda site, a: linalg.inv(a),
    MatrixPinv=lambda site, a: linalg.pinv(a, site.op.hermitian),
    Schur=lambda site, a: linalg.schur(a, site.op.output, site.op.sort),
    SLogDet=lambda site, a: linalg.slogdet(a),
    Solve=lambda site, a, b: linalg.solve(
        a, b, lower=site.op.lower, assume_a=site.op.assume_a, b_ndim=b.ndim
    ),
    SolveDiscreteARE=lambda site, *matrices: linalg.solve_discrete_are(*matrices),
    SolveLUFactorTridiagonal=lambda site, *operands: linalg.tridiagonal_lu_solve(
        operands[:-1], operands[-1], b_ndim=site.op.b_ndim, transposed=site.op.transposed
    ),
    SolveSylvester=lambda site, a, b, q: linalg.solve_sylvester(a, b, q),
    SolveTriangular=lambda site, a, b: linalg.solve_triangular(
        a, b, lower=site.op.lower, unit_diagonal=site.op.unit_diagonal, b_ndim=b.ndim
    ),
    Sqrtm=lambda site, a: linalg.sqrtm(a),
    SVD=lambda site, a: linalg.svd(a, site.op.full_matrices, site.op.compute_uv),
)


@rule("QR")
def _qr(site: Site, a: Variable) -> Any:
    if site.op.pivoting or site.op.mode == "raw":
        return NotImplemented
    return linalg.qr(a, site.op.mode)


@rule("PivotToPermutations")
def _permutation(site: Site, pivots: Variable) -> Variable:
    """LAPACK's pivots say which row each one in turn was exchanged with."""

    def exchange(carries: list[Variable], slices: list[Variable]) -> Any:
        (order,), (row, other) = carries, slices
        return [pt.set_subtensor(pt.set_subtensor(order[row], order[other])[other], order[row])], []

    rows = iota(count := length(pivots, 0))
    (order,), _ = loop(exchange, count, [rows], [rows, pivots])
    return order if site.op.inverse else pt.argsort(order)


@rule("TensorInv")
def _tensor_inverse(site: Site, a: Variable) -> Variable:
    shape, at = lengths(a), site.op.ind
    square = pt.join_dims(pt.join_dims(a, at), 0, at)
    return linalg.inv(square).reshape([*shape[at:], *shape[:at]])


@rule("TensorSolve")
def _tensor_solve(site: Site, a: Variable, b: Variable) -> Variable:
    last = [axis % a.ndim for axis in site.op.axes or ()]
    a = a.transpose([*(axis for axis in range(a.ndim) if axis not in last), *last])
    square = pt.join_dims(pt.join_dims(a, b.ndim), 0, b.ndim)
    return linalg.solve(square, b.ravel()).reshape(lengths(a)[b.ndim :])
