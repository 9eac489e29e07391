"""What users pickle. After a release, `python -m tests.stored.objects NAME` keeps its pickles."""

import gzip
import importlib
import pickle
import pkgutil
import sys
from pathlib import Path

import numpy as np

import tensorlib as tl
import tensorlib.tensor as pt
from tensorlib import distributions as dist
from tensorlib.graph.op import Op
from tensorlib.ops.elemwise import FUNCTIONS
from tensorlib.random import RandomStream

X = np.array([0.3, 1.2, 0.7, 2.0])
MATRIX = np.eye(4) * 3 + np.outer(X, X)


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


def names():
    """Every class and function that a pickle of other objects could refer to."""
    for module in pkgutil.walk_packages(tl.__path__, "tensorlib."):
        if module.name.split(".")[1] not in ("bridge", "link", "native", "rewrite", "sampling"):
            for value in vars(importlib.import_module(module.name)).values():
                is_part = "distributions" in module.name or "model" in module.name
                if (isinstance(value, type) and (is_part or issubclass(value, Op))) or isinstance(
                    value, Op
                ):
                    yield value
    yield from FUNCTIONS.values()


if __name__ == "__main__":
    called = function()
    called()
    objects = {"graph": graph(), "function": called, "model": model(), "density": model().compile()}
    objects["names"] = [x for x in names() if x.__module__.startswith("tensorlib.")]
    content = pickle.dumps({name: pickle.dumps(x, 4) for name, x in objects.items()}, 4)
    Path(__file__).with_name(f"{sys.argv[1]}.pickle.gz").write_bytes(gzip.compress(content))
