"""The costs that do not grow with the data: compiling many like terms, and calls across Python.

    terms  CPU seconds for a model with a scalar parameter and an observed variable for each of 20
           and of 200 groups: to compile it, to predict, for the likelihood and to plan the sampler
    calls  microseconds that `Density.value_and_grad`, and a call to a user's op, add to the work

Each model is measured in a fresh process. Those in PyMC need it to be installed.
"""

import argparse
import json
import sys
import tempfile
import time
import timeit
from collections.abc import Callable
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np

import tensorlib as tl
import tensorlib.tensor as pt
from benchmarks.harness import Row, Side, show
from benchmarks.timing import microseconds
from tensorlib import distributions as dist
from tensorlib.graph import Op
from tensorlib.model.model import as_joint, model_of
from tensorlib.sampling.trace import build_trace

FEW, MANY = 20, 200


def means(groups: int) -> Any:
    """Five rows in each group."""
    rng, m = np.random.default_rng(0), tl.Model()
    sigma = m.param("sigma", dist.HalfNormal(1))
    for i in range(groups):
        mu = m.param(f"mu{i}", dist.Normal(0, 1))
        m.observe(f"y{i}", dist.Normal(mu, sigma), rng.normal(size=5))
    return m


def counts(groups: int) -> Any:
    """A hierarchical regression, with groups of different sizes."""
    rng, m = np.random.default_rng(0), tl.Model()
    slope, scale = m.param("slope", dist.Normal(0, 1)), m.param("scale", dist.HalfNormal(1))
    for i, rows in enumerate(rng.integers(2, 30, groups)):
        rate = pt.exp(m.param(f"a{i}", dist.Normal(0, scale)) + slope * rng.normal(size=rows))
        m.observe(f"y{i}", dist.Poisson(rate), rng.poisson(2, rows))
    return m


def pymc_counts(groups: int) -> Any:
    """The same regression in PyMC."""
    import pymc as pm

    rng = np.random.default_rng(0)
    with pm.Model() as m:
        slope, scale = pm.Normal("slope"), pm.HalfNormal("scale")
        for i, rows in enumerate(rng.integers(2, 30, groups)):
            rate = pm.math.exp(pm.Normal(f"a{i}", 0, scale) + slope * rng.normal(size=rows))
            pm.Poisson(f"y{i}", rate, observed=rng.poisson(2, rows))
    return m


MODELS = {f.__name__: f for f in (means, counts, pymc_counts)}


def _stages(model: Any) -> Row:
    row: Row = {}

    def timed(key: str, work: Callable[..., Any], *arguments: Any) -> Any:
        start, result = time.process_time(), work(*arguments)
        row[key] = time.process_time() - start
        return result

    if not isinstance(model, tl.Model):
        model = model_of(timed("translate", as_joint, model))
    density = timed("compile", model.compile)
    points = np.random.default_rng(0).normal(0, 0.1, (1, 100, density.ndim))
    trace = build_trace({"posterior": density.constrain(points)}, {}, {})
    timed("predict", tl.sample_posterior_predictive, model, trace)
    timed("likelihood", tl.compute_log_likelihood, model, trace)
    timed("plan", tl.sampling.plan, model)
    with density.c_callable() as c:
        return row | {"us": microseconds(c.address, c.user_data, density.ndim, rounds=3)}


def measure(name: str) -> Row:
    """The stages for "MODEL:GROUPS". A model of two groups first does the imports."""
    model, groups = ("means:2" if name == "primer" else name).split(":")
    _stages(MODELS[model](2))
    return _stages(MODELS[model](int(groups)))


def terms(names: list[str]) -> None:
    with tempfile.TemporaryDirectory() as folder:
        side = Side([sys.executable, "-m", "benchmarks.fixed_costs", "one"], Path(folder))
        for name in names or [x for x in MODELS if find_spec("pymc") or "pymc" not in x]:
            few, many = (side.run_new(f"{name}:{groups}") for groups in (FEW, MANY))
            show(f"{name}, {FEW}", few)
            show(f"{name}, {MANY}", many)
            show(f"{name}, growth", {key: many[key] / few[key] for key in few})


class Double(Op):
    """A user's op that does next to nothing."""

    itypes = otypes = (pt.dvector,)

    def perform(self, node: Any, inputs: list[Any], output_storage: list[list[Any]]) -> None:
        output_storage[0][0] = 2 * inputs[0]


def _microseconds(call: Callable[..., Any], *arguments: Any) -> float:
    return min(timeit.repeat(lambda: call(*arguments), number=1000, repeat=20)) * 1e3


def calls() -> None:
    from benchmarks.models import MODELS as models

    for name in "eight_schools", "radon":
        density = models[name]().compile()
        with density.c_callable() as c:
            work = microseconds(c.address, c.user_data, density.ndim, rounds=5)
        total = _microseconds(density.value_and_grad, np.zeros(density.ndim))
        show(name, {"value_and_grad_us": total, "from_c_us": work, "overhead_us": total - work})
    x, value, op = pt.dvector("x"), np.ones(3), Double()
    total, plain = (_microseconds(tl.function([x], y), value) for y in (op(x), 2 * x))
    work = _microseconds(op.perform, None, [value], [[None]])
    show("a user's op", {"call_us": total, "overhead_us": total - plain - work})


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("what", choices=["terms", "calls", "one"], metavar="{terms,calls}")
    parser.add_argument("names", nargs="*", metavar="MODEL", help=", ".join(MODELS))
    options = parser.parse_args()
    if options.what == "one":
        print(json.dumps(measure(*options.names)))
    elif options.what == "terms":
        terms(options.names)
    else:
        calls()


if __name__ == "__main__":
    main()
