"""Well-conditioned matrix problems, each built from any matrices `x` and an identity."""

import tensorlib.tensor as pt
from tensorlib import linalg
from tensorlib.scan import scan_checkpoints


def contraction(x):
    """A square matrix that is not symmetric, with a norm below 1."""
    product = x @ pt.cos(x).mT
    return product / (1 + abs(product).sum((-2, -1), keepdims=True))


def schur_product(x, eye):
    """The identity keeps the eigenvalues apart, and `sort` has them on both of its sides."""
    form, vectors = linalg.schur(contraction(x) + eye * (3 * eye.cumsum(1).sum(0) - 5), sort="rhp")
    return vectors @ form @ form @ vectors.mT


def spectral_radius(x, eye):
    return abs(linalg.eig(contraction(x) + 3 * eye * eye.cumsum(1).sum(0))[0]).max(-1)


def checkpointed(x, eye):
    rows = pt.moveaxis(x, -1, 0)
    start = rows.sum(0).zeros_like()
    return scan_checkpoints(lambda row, y: pt.sin(y / 2 + row), rows, start, save_every_N=3)[0]


CHOICES = [
    lambda x, eye: linalg.sqrtm(contraction(x) + 2 * eye),
    lambda x, eye: linalg.sqrtm(x @ x.mT + 4 * eye),
    lambda x, eye: linalg.solve_discrete_are(contraction(x), contraction(x).mT, eye, eye),
    lambda x, eye: linalg.lstsq((contraction(x) + 2 * eye)[..., 1:], x)[0],
    lambda x, eye: linalg.solve(contraction(x) + 2 * eye, x, assume_a="tridiagonal", b_ndim=2),
    schur_product,
    spectral_radius,
    checkpointed,
]
