"""What users pickle and store. `write.py` keeps these as the fixtures of a release."""

import importlib
import pkgutil

import numpy as np

import tensorlib as tl
import tensorlib.tensor as pt
from tensorlib import distributions as dist
from tensorlib.pickling.names import REGISTRY
from tensorlib.random import RandomStream

X = np.array([0.3, 1.2, 0.7, 2.0])
MATRIX = np.eye(4) * 3 + np.outer(X, X)
Y = np.array([0.9, 2.1, 1.6, 4.4])
GROUPS = np.array([0, 1, 1, 0])


def graph():
    x = pt.dvector("x")
    inner = x.type()
    decayed = tl.scan(lambda new, old: old / 2 + new, x, pt.zeros(()), return_updates=False)
    return x, [
        tl.OpFromGraph([inner], [pt.logsumexp(inner)])(x),
        decayed,
        tl.ifelse(x[0] > 0, x[[3, 0]], x[:2]),
        tl.linalg.solve(MATRIX, x),
        tl.signal.convolve1d(x, x[:2], "valid"),
        tl.grad(pt.gammainc(x, 1.0).sum(), x),
    ]


def function():
    x, calls = pt.dvector("x"), tl.shared(0, "calls")
    noise = RandomStream(7).normal(size=4)
    return tl.function([tl.In(x, value=X)], [x * calls, noise], updates={calls: calls + 1})


def model():
    m = tl.Model(coords={"row": list("abcd")})
    slope = m.param("slope", dist.MvNormal(np.zeros(4), cov=MATRIX), dims="row")
    noise = m.param("noise", dist.Truncated(dist.Normal(1, 2), lower=0))
    mean = m.track("mean", slope * m.data("x", X, dims="row"), dims="row")
    m.observe("y", dist.Mixture([0.4, 0.6], [dist.Normal(mean, noise), dist.Laplace(0, 1)]), X)
    return m


def stable_names():
    """Every name that a pickle of the versioned form could hold, but for those that need PyMC."""
    for module in pkgutil.walk_packages(tl.__path__, "tensorlib."):
        if module.name.split(".")[1] not in ("bridge", "link", "native"):
            importlib.import_module(module.name)
    # Only the compiler's private copy of a graph has the ops of the other modules.
    others = ("bridge", "link", "native", "rewrite.lowering", "rewrite.simplifier")
    prefixes = tuple(f"tensorlib.{name}" for name in others)
    return sorted(name for name, x in REGISTRY.items() if not x.__module__.startswith(prefixes))


def sample_regression(store):
    """A short run on a model whose posterior is normal, into a new store or an existing one."""
    m = tl.Model(coords={"row": list("abcd"), "term": ["intercept", "slope"]})
    beta = m.param("beta", dist.Normal(0, 2), dims="term")
    mean = m.track("mean", beta[0] + beta[1] * m.data("x", X, dims="row"), dims="row")
    m.observe("y", dist.Normal(mean, 0.5), Y, dims="row")
    return tl.sample(m, 200, 200, 2, seed=1, progressbar=False, log_likelihood=True, store=store)


def from_pymc():
    """A translated model, and its density, which opens without PyMC."""
    import pymc as pm

    from tensorlib import bridge

    with pm.Model(coords={"row": list("abcd"), "group": ["u", "v"]}) as theirs:
        x = pm.Data("x", X, dims="row")
        scale = pm.HalfNormal("scale", 2)
        slope = pm.Normal("slope", 0, scale, dims="group")
        share = pm.Beta("share", 2, 3)
        mean = pm.Deterministic("mean", share * slope[GROUPS] * x, dims="row")
        pm.Potential("tilt", -share)
        pm.StudentT("y", nu=4, mu=mean, sigma=0.5, observed=Y, dims="row")
    translated = bridge.from_pymc(theirs)
    return {"model": translated, "density": translated.compile()}
