"""The regularised incomplete gamma and beta functions, their logarithms and their inverses.

Each formula computes the logarithm of the tail on the far side of the mean, where its expansion
converges, and takes the other as the complement. Relative errors are near 1e-13, but grow to
1e-16 / a in the upper tail of a tiny shape `a`.
"""

from functools import partial
from math import inf, nan
from typing import Any

from tensorlib.graph.basic import Variable
from tensorlib.ops.scalar import absorbing_mul, eq, exp, log, log1mexp, minimum, switch
from tensorlib.ops.special.formula import Formula, continued_fraction, scipy_row, series
from tensorlib.ops.special.gammas import gamma_log_density


def _either_tail(computed: Variable, is_empty: Variable, is_wanted: Variable) -> Variable:
    computed = minimum(computed, 0)
    tail = switch(is_empty, -inf, computed)
    return switch(is_wanted, tail, switch(is_empty, 0, log1mexp(computed)))


def _gamma_term(n: Variable, term: Variable, a: Variable, x: Variable) -> Any:
    term = term * (x / (a + n))
    return [term], [term], False


def _gamma_level(n: Variable, a: Variable, gap: Variable) -> tuple[Variable, Variable]:
    return n * (a - n), gap + (2 * n + 1)


def log_gamma_tail(a: Variable, x: Variable, upper: Any) -> Variable:
    """By the series DLMF 8.7.1 below `a + 1`, and by Legendre's continued fraction above."""
    is_valid = (a >= 0) & (x >= 0) & (a + x > 0) & (minimum(a, x) < inf)
    is_empty = eq(minimum(a, x), 0) | eq(a + x, inf)
    is_above, is_needed = (x > a + 1) | eq(a, 0), is_valid & ~is_empty
    (below,) = series(_gamma_term, [1], [1], [a, x], is_needed & ~is_above)
    above = continued_fraction(_gamma_level, x - a + 1, [a, x - a], is_needed & is_above)
    computed = gamma_log_density(a, x, of_log=True) + log(switch(is_above, above, below / a))
    return switch(is_valid, _either_tail(computed, is_empty, eq(is_above, upper)), nan)


def beta_log_density(
    a: Variable, b: Variable, x: Variable, y: Variable, of_logit: bool = False
) -> Variable:
    """At `x = 1 - y`, as a ratio of gamma densities, which stay accurate for large shapes."""
    n = a + b
    parts = gamma_log_density(a, n * x, of_logit) + gamma_log_density(b, n * y, of_logit)
    ratio = parts - gamma_log_density(n, n, of_logit)
    return ratio if of_logit else ratio + log(n)


def _beta_level(
    n: Variable, a: Variable, b: Variable, x: Variable, offset: Variable
) -> tuple[Variable, Variable]:
    width = a + (2 * n - 1)
    shared = n * (b - n) * x / width
    numerator = (a + (n - 1)) * (a + b + (n - 1)) * x * shared / width
    return numerator, n + shared + (a + n) * (offset + n * (2 - x)) / (width + 2)


def log_beta_tail(a: Variable, b: Variable, x: Variable, y: Variable) -> Variable:
    """Below `x = 1 - y`, by the continued fraction of DiDonato and Morris (1992, equation 40)."""
    is_valid = (minimum(a, b) > 0) & (minimum(x, y) >= 0) & (a + b < inf)
    is_empty, is_below = eq(minimum(x, y), 0), x * (b + 1) < y * (a + 1)
    power = beta_log_density(a, b, x, y, of_logit=True)
    a, b, x, y = (switch(is_below, *pair) for pair in [(a, b), (b, a), (x, y), (y, x)])
    offset = a * y - b * x + 1
    fraction = continued_fraction(
        _beta_level, a * offset / (a + 1), [a, b, x, offset], is_valid & ~is_empty
    )
    return switch(is_valid, _either_tail(power + log(fraction), is_empty, is_below), nan)


def _log_betainc(a: Variable, b: Variable, x: Variable) -> Variable:
    return log_beta_tail(a, b, x, 1 - x)


class _Tail:
    """The partial derivatives of a tail probability, of its logarithm and of its inverse.

    All take the shapes and then the point. They follow from the density, and from the derivatives
    of the logarithm in the shapes.
    """

    def __init__(self, name: str, function: Any, log_density: Any, sign: int) -> None:
        self.log = Formula(name, function, self.of_log)
        self.log_density, self.sign = log_density, sign

    def _in_shapes(self, *operands: Variable) -> list[Variable]:
        return [self.log.derivative(i)(*operands) for i in range(len(operands) - 1)]

    def of_log(self, out: Variable, *operands: Variable) -> list[Variable]:
        # Where the tail is empty so may the density be, but their ratio has a limit.
        ratio = switch(
            eq(out, -inf), 1 if self.sign < 0 else inf, exp(self.log_density(*operands) - out)
        )
        return [*self._in_shapes(*operands), self.sign * ratio]

    def of_probability(self, out: Variable, *operands: Variable) -> list[Variable]:
        slopes = [out * slope for slope in self._in_shapes(*operands)]
        return [*slopes, self.sign * exp(self.log_density(*operands))]

    def of_inverse(self, out: Variable, *operands: Variable) -> list[Variable]:
        *shapes, p = operands
        in_p = self.sign * exp(-self.log_density(*shapes, out))
        return [*(absorbing_mul(-p * slope, in_p) for slope in self._in_shapes(*shapes, out)), in_p]


def _beta_log_density(a: Variable, b: Variable, x: Variable) -> Variable:
    return beta_log_density(a, b, x, 1 - x)


_lower = _Tail("log_gammainc", partial(log_gamma_tail, upper=False), gamma_log_density, 1)
_upper = _Tail("log_gammaincc", partial(log_gamma_tail, upper=True), gamma_log_density, -1)
_beta = _Tail("log_betainc", _log_betainc, _beta_log_density, 1)

log_gammainc, log_gammaincc, log_betainc = _lower.log, _upper.log, _beta.log
gammainc = scipy_row("gammainc", 2, _lower.of_probability)
gammaincc = scipy_row("gammaincc", 2, _upper.of_probability)
betainc = scipy_row("betainc", 3, _beta.of_probability)
gammaincinv = scipy_row("gammaincinv", 2, _lower.of_inverse)
gammainccinv = scipy_row("gammainccinv", 2, _upper.of_inverse)
betaincinv = scipy_row("betaincinv", 3, _beta.of_inverse)
