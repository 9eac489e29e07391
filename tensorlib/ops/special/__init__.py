"""Special functions: rows of the elementwise table, and formulas for what SciPy lacks."""

from tensorlib.ops.special import bessel, gammas, hypergeometric, incomplete, normal
from tensorlib.ops.special.gammas import digamma, gammaln
from tensorlib.ops.special.normal import erf

__all__ = [
    "bessel",
    "digamma",
    "erf",
    "gammaln",
    "gammas",
    "hypergeometric",
    "incomplete",
    "normal",
]
