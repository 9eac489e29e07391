"""The eleven benchmark models, written as a user writes them."""

from typing import Any

import numpy as np

import tensorlib as tl
import tensorlib.tensor as pt
from benchmarks.datasets import Data, geo_mix, load, retail_mix
from tensorlib import distributions as dist
from tensorlib.distributions import transforms
from tensorlib.linalg import cholesky
from tensorlib.signal import convolve1d


def primer() -> tl.Model:
    """It fills a new cache with what every model needs, as on an installation in use."""
    m = tl.Model()
    mu, sigma = m.param("mu", dist.Normal(0, 1)), m.param("sigma", dist.HalfNormal(1))
    m.observe("y", dist.Normal(mu, sigma), [0.3, -1.0, 2.0])
    return m


def eight_schools() -> tl.Model:
    d, m = load("eight_schools"), tl.Model()
    mu = m.param("mu", dist.Normal(0, 5))
    tau = m.param("tau", dist.HalfCauchy(5))
    z = m.param("z", dist.Normal(0, 1), shape=8)
    theta = m.track("theta", mu + tau * z)
    m.observe("y", dist.Normal(theta, d["sigma"]), d["y"])
    return m


def radon() -> tl.Model:
    d = load("radon")
    m = tl.Model(coords={"county": np.arange(d["J"])})
    county = d["county_idx"] - 1

    def by_county(name: str) -> Any:
        mu = m.param(f"mu_{name}", dist.Normal(0, 10))
        sigma = m.param(f"sigma_{name}", dist.HalfNormal(1))
        return mu + sigma * m.param(f"z_{name}", dist.Normal(0, 1), dims="county")

    mu = by_county("a")[county] + by_county("b")[county] * d["floor_measure"]
    m.observe("y", dist.Normal(mu, m.param("sigma", dist.HalfNormal(1))), d["log_radon"])
    return m


def wells() -> tl.Model:
    d, m = load("wells"), tl.Model()
    x = np.column_stack([d["dist"] / 100, d["arsenic"], d["educ"] / 4])
    alpha = m.param("alpha", dist.Flat())
    beta = m.param("beta", dist.Flat(), shape=3)
    m.observe("y", dist.Bernoulli(logit_p=alpha + pt.dot(x, beta)), d["switched"])
    return m


def irt() -> tl.Model:
    d, m = load("irt"), tl.Model()
    items, people = d["y"].shape
    scale = m.param("scale", dist.HalfCauchy(2), shape=3)
    theta = m.param("theta", dist.Normal(0, scale[0]), shape=people)
    a = m.param("a", dist.LogNormal(0, scale[1]), shape=items)
    b = m.param("b", dist.Normal(m.param("mu_b", dist.Normal(0, 5)), scale[2]), shape=items)
    m.observe("y", dist.Bernoulli(logit_p=a[:, None] * (theta - b[:, None])), d["y"])
    return m


def diamonds() -> tl.Model:
    d, m = load("diamonds"), tl.Model()
    x = d["X"][:, 1:] - d["X"][:, 1:].mean(axis=0)
    b = m.param("b", dist.Normal(0, 1), shape=24)
    intercept = m.param("Intercept", dist.StudentT(nu=3, mu=8, sigma=10))
    sigma = m.param("sigma", dist.HalfStudentT(nu=3, sigma=10))
    m.observe("y", dist.Normal(intercept + pt.dot(x, b), sigma), d["Y"])
    return m


def mixture() -> tl.Model:
    d, m = load("mixture"), tl.Model()
    mu = m.param("mu", dist.Normal(0, 2), shape=2, transform=transforms.ordered, initval=[-1, 1])
    sigma = m.param("sigma", dist.HalfNormal(2), shape=2)
    theta = m.param("theta", dist.Beta(5, 5))
    m.observe("y", dist.NormalMixture(pt.stack([theta, 1 - theta]), mu, sigma), d["y"])
    return m


def gp_poisson() -> tl.Model:
    d, m = load("gp_poisson"), tl.Model()
    rho = m.param("rho", dist.Gamma(25, 4))
    alpha = m.param("alpha", dist.HalfNormal(2))
    z = m.param("z", dist.Normal(0, 1), shape=11)
    gaps = np.subtract.outer(d["x"], d["x"]).astype(float)
    cov = alpha**2 * pt.exp(-0.5 * (gaps / rho) ** 2) + 1e-10 * np.eye(11)
    f = m.track("f", cholesky(cov) @ z)
    m.observe("k", dist.Poisson(pt.exp(f)), d["k"])
    return m


def garch() -> tl.Model:
    d, m = load("garch"), tl.Model()
    mu = m.param("mu", dist.Flat())
    alpha0 = m.param("alpha0", dist.HalfFlat())
    alpha1 = m.param("alpha1", dist.Uniform(0, 1))
    beta1 = m.param("beta1", dist.Uniform(0, 1 - alpha1))
    m.potential("flat_on_the_triangle", pt.log(1 - alpha1))
    first = pt.constant(float(d["sigma1"]) ** 2, dtype="float64")
    rest = tl.scan(
        lambda y, var, mu, a0, a1, b1: a0 + a1 * (y - mu) ** 2 + b1 * var,
        sequences=[pt.constant(d["y"][:-1])],
        outputs_info=[first],
        non_sequences=[mu, alpha0, alpha1, beta1],
        return_updates=False,
    )
    m.observe("y", dist.Normal(mu, pt.sqrt(pt.concatenate([first[None], rest]))), d["y"])
    return m


def hmm() -> tl.Model:
    d, m = load("hmm"), tl.Model()
    rows = [m.param(name, dist.Dirichlet(np.ones(2))) for name in ("theta1", "theta2")]
    means = np.array([3.0, 10.0])
    mu = m.param("mu", dist.Normal(means, 1), transform=transforms.ordered, initval=means)
    emission = dist.logp(dist.Normal(mu, 1), d["y"][:, None])
    forward = tl.scan(
        lambda e, prev, log_move: pt.logsumexp(prev[:, None] + log_move, axis=0) + e,
        sequences=[emission[1:]],
        outputs_info=[emission[0]],
        non_sequences=[pt.log(pt.stack(rows))],
        return_updates=False,
    )
    m.potential("y", pt.logsumexp(forward[-1]))
    return m


def adstock(spend: Any, retention: Any, lags: int) -> Any:
    """Geometric carry-over of `spend` (..., channel, week), one retention rate a channel."""
    weights = retention[:, None] ** np.arange(lags)
    weights = weights / weights.sum(axis=-1, keepdims=True)
    return convolve1d(spend, weights, mode="full")[..., : spend.shape[-1]]


def saturate(x: Any) -> Any:
    return (1 - pt.exp(-x)) / (1 + pt.exp(-x))


def mmm_retail() -> tl.Model:
    d = retail_mix()
    return media_mix(tl.Model(coords=mix_coords(d)), **d)


def mix_coords(d: Data) -> dict[str, range]:
    return {"channel": range(len(d["spend"])), "control": range(d["controls"].shape[1])}


def media_mix(m: tl.Model, spend: Any, controls: Any, sales: Any) -> tl.Model:
    retention = m.param("retention", dist.Beta(1, 3), dims="channel")
    lam = m.param("lam", dist.Gamma(3, 1), dims="channel")
    beta = m.param("beta", dist.HalfNormal(0.5), dims="channel")
    gamma = m.param("gamma", dist.Normal(0, 0.5), dims="control")
    carried = adstock(spend, retention, lags=12)
    media = (beta[:, None] * saturate(lam[:, None] * carried)).sum(axis=0)
    mu = m.param("intercept", dist.Normal(0, 1)) + media + pt.dot(controls, gamma)
    m.observe("y", dist.Normal(mu, m.param("sigma", dist.HalfNormal(0.5))), sales)
    return m


def mmm_geo(geos: int = 40, channels: int = 6, weeks: int = 156) -> tl.Model:
    """A geo-level model on simulated data, for scale."""
    (spend, sales), m = geo_mix(geos, channels, weeks), tl.Model()
    retention = m.param("retention", dist.Beta(1, 3), shape=channels)
    lam = m.param("lam", dist.Gamma(3, 1), shape=channels)
    centre = m.param("centre", dist.Normal(-1, 1), shape=channels)
    spread = m.param("spread", dist.HalfNormal(0.5), shape=channels)
    beta = pt.exp(centre + spread * m.param("z", dist.Normal(0, 1), shape=(geos, channels)))
    media = (beta[..., None] * saturate(lam[:, None] * adstock(spend, retention, 8))).sum(axis=1)
    mu = m.param("intercept", dist.Normal(1, 1), shape=geos)[:, None] + media
    m.observe("y", dist.Normal(mu, m.param("sigma", dist.HalfNormal(0.5))), sales)
    return m


# These diverge at the default of 0.8, with nutpie too.
TARGET_ACCEPT = {"mmm_retail": 0.95, "gp_poisson": 0.99}

MODELS = {
    f.__name__: f
    for f in (
        mmm_retail,
        mmm_geo,
        eight_schools,
        radon,
        wells,
        irt,
        diamonds,
        mixture,
        gp_poisson,
        garch,
        hmm,
    )
}
