"""Linear algebra over the last two axes of tensors. Leading axes are a batch, and broadcast.

Arguments that only tune SciPy (`check_finite`, `overwrite_a`, `overwrite_b`, `lwork`, `driver`) are
accepted and have no effect.
"""

from tensorlib.linalg.decompositions import cholesky, eigh, eigvalsh, lu, lu_factor, qr, svd
from tensorlib.linalg.eigen import eig
from tensorlib.linalg.functions import (
    block_diag,
    expm,
    kron,
    matrix_dot,
    matrix_power,
    solve_continuous_lyapunov,
    solve_discrete_lyapunov,
    solve_sylvester,
    trace,
)
from tensorlib.linalg.least_squares import lstsq
from tensorlib.linalg.norms import norm
from tensorlib.linalg.quadratic import solve_discrete_are, sqrtm
from tensorlib.linalg.schur_form import schur
from tensorlib.linalg.solvers import (
    cho_solve,
    det,
    inv,
    lu_solve,
    pinv,
    pivot_to_permutation,
    slogdet,
    solve,
    solve_triangular,
    tensorinv,
    tensorsolve,
)
from tensorlib.linalg.tridiagonal import tridiagonal_lu_factor, tridiagonal_lu_solve

matrix_inverse = inv

__all__ = [
    "block_diag", "cho_solve", "cholesky", "det", "eig", "eigh", "eigvalsh", "expm", "inv", "kron",
    "lstsq", "lu", "lu_factor", "lu_solve", "matrix_dot", "matrix_inverse", "matrix_power", "norm",
    "pinv", "pivot_to_permutation", "qr", "schur", "slogdet", "solve", "solve_continuous_lyapunov",
    "solve_discrete_are", "solve_discrete_lyapunov", "solve_sylvester", "solve_triangular", "sqrtm",
    "svd", "tensorinv", "tensorsolve", "trace", "tridiagonal_lu_factor", "tridiagonal_lu_solve",
]  # fmt: skip
