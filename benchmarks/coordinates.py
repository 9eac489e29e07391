"""Hard posteriors with and without automatic coordinates: `python -m benchmarks.coordinates`.

Each fit takes 4 x 1000 draws with the defaults, and compiles its model into an empty cache.
"""

import os
import sys
import tempfile
import time
import warnings

import arviz as az
import numpy as np

import tensorlib as tl
import tensorlib.tensor as pt
from tensorlib import distributions as dist
from tensorlib.model.model import as_joint


def centred_schools(rng: np.random.Generator) -> tl.Model:
    m = tl.Model()
    mu, tau = m.param("mu", dist.Normal(0, 5)), m.param("tau", dist.HalfCauchy(5))
    theta = m.param("theta", dist.Normal(mu, tau), shape=8)
    errors = np.array([15, 10, 16, 11, 9, 11, 10, 18])
    m.observe("y", dist.Normal(theta, errors), [28, 8, -3, 7, -1, 1, 18, 12])
    return m


def nested_counts(rng: np.random.Generator) -> tl.Model:
    """Counts in 400 plots, within 100 fields, within 25 farms."""
    m, plots = tl.Model(), np.arange(400)
    truth, log_rate = np.full(400, 0.5), m.param("intercept", dist.Normal(0, 3))
    for name, size in {"plot": 1, "field": 4, "farm": 16}.items():
        prior = dist.Normal(0, m.param(f"sd_{name}", dist.HalfNormal(1)))
        log_rate = log_rate + m.param(name, prior, shape=400 // size)[plots // size]
        truth += rng.normal(0, 0.4, 400 // size)[plots // size]
    m.observe("y", dist.Poisson(pt.exp(log_rate)), rng.poisson(np.exp(truth)))
    return m


def volatility(rng: np.random.Generator) -> tl.Model:
    returns = np.exp(-4 + np.cumsum(rng.normal(0, 0.05, 1000))) * rng.standard_t(8, 1000)
    m = tl.Model()
    step = m.param("step", dist.Exponential(10))
    h = m.param("h", dist.GaussianRandomWalk(0, step, init_dist=dist.Normal(0, 10)), shape=1000)
    m.observe("y", dist.StudentT(m.param("nu", dist.Gamma(2, 0.1)), sigma=pt.exp(h)), returns)
    return m


def horseshoe(rng: np.random.Generator) -> tl.Model:
    """A logistic regression on 30 correlated columns, of which four matter."""
    x = rng.normal(size=(150, 30)) + 0.5 * rng.normal(size=(150, 1))
    m = tl.Model()
    scales = m.param("local", dist.HalfCauchy(1), shape=30) * m.param("tau", dist.HalfCauchy(0.1))
    slopes = scales * m.param("z", dist.Normal(), shape=30)
    logits = m.param("intercept", dist.Normal(0, 5)) + pt.dot(x, slopes)
    m.observe(
        "y", dist.Bernoulli(logit_p=logits), rng.logistic(size=150) < x[:, :4] @ [2, -1, 1, 1]
    )
    return m


def basis_process(rng: np.random.Generator) -> tl.Model:
    """A Gaussian process on 25 sine functions, non-centred."""
    x, frequencies = rng.uniform(-1, 1, 200), np.pi * np.arange(1, 26) / 3
    m = tl.Model()
    length, height = m.param("length", dist.Gamma(2, 5)), m.param("height", dist.HalfNormal(2))
    spectrum = height * pt.sqrt(2.5 * length) * pt.exp(-0.25 * (length * frequencies) ** 2)
    weights = spectrum * m.param("z", dist.Normal(), shape=25)
    curve = pt.dot(np.sin(frequencies * (x[:, None] + 1.5)) / 1.5**0.5, weights)
    noise = m.param("noise", dist.HalfNormal(1))
    m.observe("y", dist.Normal(curve, noise), rng.normal(np.sin(5 * x), 0.3))
    return m


MODELS = {
    f.__name__: f for f in (centred_schools, nested_counts, volatility, horseshoe, basis_process)
}


def fit(model: tl.Model, reparameterize: bool) -> tuple[float, float, int]:
    """The seconds, the least bulk or tail ESS of any parameter, and the divergences."""
    start = time.perf_counter()
    trace = tl.sample(model, seed=1, progressbar=False, reparameterize=reparameterize)
    seconds, names = time.perf_counter() - start, list(as_joint(model).parameters)
    sizes = [az.ess(trace, var_names=names, method=method) for method in ("bulk", "tail")]
    least = min(float(each[name].min()) for each in sizes for name in names)
    return seconds, least, int(trace["sample_stats"]["diverging"].sum())


def main() -> None:
    warnings.simplefilter("ignore", tl.sampling.SamplingWarning)
    primer = tl.Model()
    primer.param("x", dist.Normal())
    with tempfile.TemporaryDirectory() as folder:
        os.environ["TENSORLIB_CACHE_DIR"] = folder
        fit(primer, False)  # What an installation compiles only once is not counted.
        print(f"{'':16}{'automatic: s, ESS, divergences':>32}{'as written':>26}  ESS a second")
        for name in sys.argv[1:] or MODELS:
            model = MODELS[name](np.random.default_rng(0))
            new, old = fit(model, True), fit(model, False)
            cells = "".join(f"{s:14.1f}{ess:8.0f}{bad:7}" for s, ess, bad in (new, old))
            print(f"{name:16}{cells}{new[1] / new[0] / (old[1] / old[0]):14.1f}x", flush=True)


if __name__ == "__main__":
    main()
