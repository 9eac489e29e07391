"""Linear algebra over the last two axes of tensors. Leading axes are a batch, and broadcast."""

from tensorlib.linalg.decompositions import cholesky, eigh, eigvalsh, lu, lu_factor, qr, svd
from tensorlib.linalg.solvers import cho_solve, det, inv, lu_solve, pinv, slogdet, solve, solve_triangular

__all__ = "cholesky eigh eigvalsh lu lu_factor qr svd cho_solve det inv lu_solve pinv slogdet solve solve_triangular".split()
