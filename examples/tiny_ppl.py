"""A probabilistic programming language in one file, built on tensorlib's public API.

A model is a graph of random draws. To get its posterior, find the draws, put a value in the place
of each, add up their log-densities, and hand that to a sampler. Run this file to fit the eight
schools of Rubin (1981).
"""

import math
from functools import singledispatch

import numpy as np

import tensorlib as tl
import tensorlib.tensor as pt
from tensorlib.graph import graph_replace, rewrite_graph
from tensorlib.graph.traversal import toposort
from tensorlib.tensor.random.basic import ExponentialRV, NormalRV, PoissonRV
from tensorlib.tensor.random.op import RandomVariable
from tensorlib.tensor.random.utils import RandomStream

# Distributions: tensorlib's own draws, and one that it lacks.


class HalfStudentTRV(RandomVariable):
    """Student's t with `df` degrees of freedom and a `scale`, folded to be positive."""

    name = "half_student_t"
    signature = "(),()->()"
    dtype = "floatX"

    @classmethod
    def rng_fn(cls, rng, df, scale, size):
        size = np.broadcast(df, scale).shape if size is None else size
        return scale * np.abs(rng.standard_t(df, size))


half_student_t = HalfStudentTRV()

# The distributions of positive numbers, which are sampled on the log scale.
POSITIVE = (ExponentialRV, HalfStudentTRV)


@singledispatch
def log_density(op, x, *parameters):
    """The log-density of each element of `x`, which lies in the support of `op`."""
    raise NotImplementedError(f"There is no log-density for {op.name}: register one.")


@log_density.register(NormalRV)
def _(op, x, loc, scale):
    return -(((x - loc) / scale) ** 2) / 2 - pt.log(scale) - math.log(2 * math.pi) / 2


@log_density.register(ExponentialRV)
def _(op, x, scale):
    return -x / scale - pt.log(scale)


@log_density.register(PoissonRV)
def _(op, x, rate):
    return pt.xlogy(x, rate) - rate - pt.gammaln(x + 1)


@log_density.register(HalfStudentTRV)
def _(op, x, df, scale):
    constant = pt.gammaln((df + 1) / 2) - pt.gammaln(df / 2) - pt.log(df * math.pi / 4) / 2
    return constant - pt.log(scale) - (df + 1) / 2 * pt.log1p((x / scale) ** 2 / df)


# From a generative graph to a log-density.


def draws_behind(outputs):
    """The random draws that `outputs` are or depend on, each after its own parents."""
    nodes = toposort(outputs)
    return [node.default_output() for node in nodes if isinstance(node.op, RandomVariable)]


def unconstrained(draw):
    """An input that a sampler may move anywhere, the draw's value from it, and the log-Jacobian."""
    if not draw.dtype.startswith("float"):
        raise TypeError(f"{draw} is discrete, so it has no gradient: observe it, or sum it out.")
    free = draw.type(draw.name)
    if isinstance(draw.owner.op, POSITIVE):
        return free, pt.exp(free), free.sum()
    return free, free, 0.0


def joint_log_density(observed):
    """The log-density, its unconstrained inputs, and the value of each draw in terms of those.

    `observed` maps draws to their data. All the other draws behind them are parameters.
    """
    inputs, values, terms = [], {}, []
    for draw in draws_behind(observed):
        if draw in observed:
            values[draw] = pt.as_tensor(observed[draw], dtype=draw.dtype)
        else:
            free, values[draw], log_jacobian = unconstrained(draw)
            inputs.append(free)
            terms.append(log_jacobian)
        op, node = draw.owner.op, draw.owner
        terms.append(log_density(op, draw, *op.dist_params(node)).sum())
    return rewrite_graph(graph_replace(pt.add(*terms), values)), inputs, values


# Inference and simulation.


def sample_posterior(observed, tracked, draws=1000, seed=None, mode=None):
    """Posterior draws of the `tracked` variables by name, with all chains along the first axis."""
    logp, inputs, values = joint_log_density(observed)
    density = tl.Density(logp, inputs, mode)
    posterior = tl.sample(density, draws, seed=seed, progressbar=False)["posterior"]

    # One batched function turns all the unconstrained draws into the values asked for.
    stacks = {x: np.concatenate(posterior[x.name].values) for x in inputs}
    outputs = tl.graph.vectorize_graph(graph_replace(tracked, values, strict=False), stacks)
    return tl.function([], {x.name: y for x, y in zip(tracked, outputs, strict=True)}, mode)()


def sample_prior(tracked, draws=1000, mode=None):
    """Draws of the `tracked` variables from the generative graph itself."""
    simulate = tl.function([], tracked, mode)
    columns = zip(*(simulate() for _ in range(draws)), strict=True)
    return {x.name: np.array(column) for x, column in zip(tracked, columns, strict=True)}


# A hierarchical model.

EFFECTS = np.array([28.0, 8.0, -3.0, 7.0, -1.0, 1.0, 18.0, 12.0])
ERRORS = np.array([15.0, 10.0, 16.0, 11.0, 9.0, 11.0, 10.0, 18.0])


def eight_schools(seed=None):
    """The measured effects, and the variables of interest behind them."""
    stream = RandomStream(seed)
    mu = stream.normal(0, 5, name="mu")
    tau = stream.gen(half_student_t, 4, 5, name="tau")
    theta = (mu + tau * stream.normal(size=8, name="z")).copy("theta")
    return stream.normal(theta, ERRORS, name="y"), [mu, tau, theta]


if __name__ == "__main__":
    y, tracked = eight_schools(seed=1)
    results = {
        "prior": sample_prior(tracked),
        "posterior": sample_posterior({y: EFFECTS}, tracked, seed=1),
    }
    for title, found in results.items():
        for name, x in found.items():
            print(f"{title} {name}: mean {x.mean(0).round(1)}, sd {x.std(0).round(1)}")
