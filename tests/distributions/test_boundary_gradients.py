"""Gradients where a parameter is at an end of its range, against one-sided differences."""

import numpy as np
import pytest
from scipy import stats

import tensorlib as tl
import tensorlib.tensor as pt
from tensorlib import distributions as dist
from tests.support import assert_close

COUNTS, POSITIVE = [0, 1, 2, 3], [0.3, 0.8, 1.5]


def shares(v):
    return pt.stack([v, 0.25 * (1 - v), 0.75 * (1 - v)])


# A family as a function of one number, the ends of that number's range, and values to score.
# fmt: off
CASES = {
    "Bernoulli": (dist.Bernoulli, [0, 1], [0, 1]),
    "Binomial": (lambda v: dist.Binomial(3, v), [0, 1], COUNTS),
    "Poisson": (dist.Poisson, [0], COUNTS),
    "NegativeBinomial-mu": (lambda v: dist.NegativeBinomial(v, 2.5), [0], COUNTS),
    "NegativeBinomial-p": (lambda v: dist.NegativeBinomial(p=v, n=2.5), [1], COUNTS),
    "Geometric": (dist.Geometric, [1], COUNTS),
    "Categorical": (lambda v: dist.Categorical(shares(v)), [0, 1], COUNTS),
    "Categorical-rows": (lambda v: dist.Categorical(pt.stack([shares(v)] * 4)), [0, 1], COUNTS),
    "Multinomial": (lambda v: dist.Multinomial(3, shares(v)), [0, 1], [[0, 1, 2], [3, 0, 0]]),
    "VonMises": (lambda v: dist.VonMises(0.4, v), [0], [-2, 0.7]),
    "Rice-nu": (lambda v: dist.Rice(v, 1.3), [0], POSITIVE),
    "Rice-b": (lambda v: dist.Rice(b=v, sigma=1.3), [0], POSITIVE),
    "Wald": (lambda v: dist.Wald(1, 2, alpha=v), [0], POSITIVE),
    "Triangular": (lambda v: dist.Triangular(0, 1, v), [0, 1], [0.3, 0.8]),
    "SkewNormal": (dist.SkewNormal, [0], [-1, 0, 0.5]),
    "AR": (lambda v: dist.AR(pt.stack([v, 0.2])), [0, 1], [[0.1, -0.4, 1, 2]]),
    "GARCH11": (lambda v: dist.GARCH11(1, v, v, 2), [0, 1], [[0.1, -0.4, 1, 2]]),
    "NormalMixture": (lambda v: dist.NormalMixture(shares(v), [-1, 0.5, 2]), [0, 1], POSITIVE),
    "Mixture": (lambda v: dist.Mixture([v, 1 - v], [dist.Uniform(), dist.Exponential(1)]),
                [0, 1], POSITIVE),
    "ZeroInflated-psi": (lambda v: dist.ZeroInflatedPoisson(v, 2), [0, 1], COUNTS),
    "ZeroInflated-mu": (lambda v: dist.ZeroInflatedPoisson(0.6, v), [0], COUNTS),
    "ZeroInflated-p": (lambda v: dist.ZeroInflatedBinomial(0.6, 3, v), [0, 1], COUNTS),
    "HurdlePoisson": (lambda v: dist.HurdlePoisson(v, 2), [0, 1], COUNTS),
    "HurdleGamma": (lambda v: dist.HurdleGamma(v, 2, 1), [0, 1], [0, *POSITIVE]),
    "Truncated": (lambda v: dist.Truncated(dist.Binomial(5, v), upper=2), [0], COUNTS),
    "Censored": (lambda v: dist.Censored(dist.Poisson(v), lower=1), [0], COUNTS),
}
# fmt: on


def check_slopes(names, functions, mode):
    v, outputs = pt.dscalar("v"), []
    for name in names:
        build, _, x = CASES[name]
        d = build(v)
        for function in functions:
            # Impossible values have no slope to check.
            terms = function(d, np.array(x, float))
            outputs.append((name, terms, tl.grad(pt.switch(pt.isinf(terms), 0, terms).sum(), v)))
    for end in 0, 1:
        chosen = [row for row in outputs if end in CASES[row[0]][1]]
        if not chosen:
            continue
        compiled = tl.function([v], [x for _, *pair in chosen for x in pair], mode=mode)
        step = -1e-5 if end else 1e-5
        at, near, far = (compiled(end + k * step) for k in range(3))
        for k, (name, *_) in enumerate(chosen):
            is_possible = np.isfinite(at[2 * k])
            first, second, third = (
                np.asarray(x[2 * k])[is_possible].sum() for x in (at, near, far)
            )
            expected = (4 * second - 3 * first - third) / (2 * step)
            assert at[2 * k + 1] == pytest.approx(expected, rel=1e-5, abs=1e-6), (name, end, k)


def test_slopes_of_densities(mode):
    check_slopes(CASES, [dist.logp], mode)


@pytest.mark.parametrize("name", [name for name, (*_, x) in CASES.items() if np.ndim(x) == 1])
def test_slopes_of_tails(name):
    check_slopes([name], [dist.logcdf, dist.logccdf], "FAST_COMPILE")


def test_first_and_second_derivatives_in_a_mixture_weight_of_zero(mode):
    w, weights, centres = pt.dvector("w"), np.array([0.0, 0.3, 0.7]), np.array([-1.0, 0.5, 2.0])
    slope = tl.grad(dist.logp(dist.NormalMixture(w, centres, 1), 0.2), w)
    found = tl.function([w], [slope, tl.grad(slope[0], w)], mode=mode)(weights)
    ratios = stats.norm.pdf(0.2, centres) / (stats.norm.pdf(0.2, centres) @ weights)
    assert_close(found, [ratios, -ratios[0] * ratios])


def test_a_component_without_weight_does_not_drown_the_others(mode):
    w = pt.dvector("w")
    logp = dist.logp(dist.NormalMixture(w, [60, 0], 1), 60)
    assert_close(tl.function([w], logp, mode=mode)([0, 1]), stats.norm.logpdf(60))


def test_a_zero_keeps_its_chance_where_a_written_out_link_rounds_to_one():
    z = pt.dscalar("z")
    logp = dist.logp(dist.ZeroInflatedPoisson(pt.exp(z) / (pt.exp(z) + 1), 1300.0), 0)
    np.testing.assert_allclose(tl.function([z], [logp, tl.grad(logp, z)])(100.0), [-100, -1])
