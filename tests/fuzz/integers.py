"""Random models with integer parameters, few enough to enumerate in the graph as written.

What is summed out must give the same total, and draws and sweeps the same joint distribution.
"""

import itertools
import random
from collections import Counter
from unittest import mock

import numpy as np
from scipy import special, stats

import tensorlib as tl
import tensorlib.tensor as pt
from tensorlib import distributions as dist
from tensorlib.discrete.reduction import Reduction
from tensorlib.errors import ParameterError
from tensorlib.model.density import density_of
from tensorlib.model.joint import evaluate
from tensorlib.model.model import as_joint
from tensorlib.sampling.reduced import ReducedTarget
from tensorlib.sampling.sweep import integers
from tensorlib.sampling.target import Target, Wanted
from tests.support import central_differences

DRAWS = 1500
CHANCE = 1e-7  # Of failing a test of fit with the right distribution.


class IntegerModel:
    def __init__(self, seed):
        self.random, self.numpy = random.Random(seed), np.random.default_rng(seed)
        self.model, self.ranges = tl.Model(), {}
        self.theta = self.model.param("theta", dist.Normal(0, 1), shape=3)
        self.integers = []
        for at in range(self.random.choice([1, 1, 2, 3])):
            self.integers.append(self.integer(f"z{at}", 81 // len(self.configurations())))
        for at in range(self.random.choice([0, 1, 1, 2, 2])):
            self.term(f"term{at}")

    def one_of(self, *builders):
        return self.random.choice(builders)()

    def configurations(self):
        each = [range(count) for shape, count in self.ranges.values() for _ in np.ndindex(shape)]
        return list(itertools.product(*each))

    def integer(self, name, room):
        shapes = [(), (1,), (2,), (3,), (4,), (5,), (2, 2), (2, 3), (3, 1)]
        count = self.random.choice([2, 3]) if room >= 3 else 2
        shape = self.random.choice([x for x in shapes if count ** np.prod(x) <= max(room, count)])
        logit = self.theta[0] + self.one_of(lambda: 0, lambda: self.feature(1).sum() / 3)
        weights = pt.special.softmax(self.theta[:count] * logit)
        tops = self.numpy.integers(0, count, shape)
        choices = [
            lambda: dist.Categorical(weights),
            lambda: dist.Binomial(count - 1, logit_p=logit),
            lambda: dist.Binomial(tops, 0.4),
            lambda: dist.DiscreteUniform(tops, count - 1),
            lambda: dist.Truncated(dist.Poisson(pt.exp(logit)), upper=count - 1),
            lambda: dist.Bernoulli(logit_p=logit),
        ]
        if self.integers:
            earlier = self.integers[-1].max()
            choices += [lambda: dist.Binomial(pt.minimum(earlier, count - 1), 0.6)]
        if shape:
            table = pt.special.softmax(pt.outer(self.theta[:count], self.theta[-count:]), axis=-1)
            sparse = np.eye(count) * 0.7 + np.roll(np.eye(count), 1, axis=1) * 0.3
            choices += [lambda: dist.DiscreteMarkovChain(self.random.choice([table, sparse]))] * 2
        self.ranges[name] = shape, count
        return self.model.param(name, self.one_of(*choices), shape=shape)

    def feature(self, depth):
        """A float vector that depends on some integers."""
        if not self.integers:
            return self.theta
        z, theta = self.random.choice(self.integers), self.theta
        flat, size = z.ravel(), int(np.prod(z.type.shape))
        picks = self.numpy.integers(size, size=4)
        simple = [
            lambda: theta[z].ravel(),
            lambda: flat * theta[1],
            lambda: theta[flat[picks]],
            lambda: pt.switch(np.arange(3) < flat[0], theta[0], theta[1]),
            lambda: pt.concatenate([theta, flat.astype("float64")]),
            lambda: pt.set_subtensor(pt.zeros(size + 2)[1:-1], flat),
            lambda: pt.inc_subtensor(pt.zeros(3)[picks % 3], flat[picks]),
            lambda: pt.concatenate([[0.0], pt.eq(flat[1:], flat[:-1]) * theta[2]]),
            lambda: pt.outer(theta, theta)[flat[::-1]].sum(-1),
            lambda: pt.outer(theta, theta)[flat, pt.roll(flat, 1)],
            lambda: (pt.outer(theta, theta)[flat] @ self.numpy.normal(size=(3, 2))).ravel(),
            lambda: self.numpy.normal(size=(2, size)) @ flat,
            lambda: pt.atleast_2d(z).T.cumsum(axis=-1).ravel() * 0.5,
            lambda: theta[: flat[-1]].sum()[None],
            lambda: tl.ifelse(flat[0] > 0, theta, -theta),
            lambda: tl.scan(lambda k, x: x / 2 + k, [flat], [theta[0]], return_updates=False),
        ]
        compound = [
            lambda: pt.tanh(self.feature(depth - 1)),
            lambda: (self.feature(depth - 1)[:, None] + theta).ravel(),
            lambda: self.feature(depth - 1) - self.feature(depth - 1)[0],
            lambda: pt.concatenate([self.feature(depth - 1), self.feature(depth - 1)]),
        ]
        return self.one_of(*simple, *(compound * 2 if depth else ()))

    def term(self, name):
        m, x = self.model, self.feature(1)
        start = as_joint(m).split(as_joint(m).point())
        y = self.numpy.normal(size=evaluate(x, start).shape)
        self.one_of(
            lambda: m.observe(name, dist.Normal(x, 1.5), y),
            lambda: m.observe(name, dist.Normal(0, 1.6 - abs(x)), y / 3),
            lambda: m.observe(name, dist.Poisson(abs(x)), (y > 1).astype(int)),
            lambda: m.observe(
                name, dist.MvNormal(x[:, None] * [1, -1], [[2, 1], [1, 3]]), y[:, None] + [0, 1]
            ),
            lambda: m.potential(name, self.theta[1] * pt.sin(x).sum() / 2 - x.mean()),
            lambda: m.potential(name, self.theta - pt.cos(x).sum() / 3),
            lambda: m.potential(name, pt.switch((x < 1.3).all(), (x * y).sum(), -np.inf)),
            lambda: m.potential(
                name, pt.switch((x > 1.3) | (x < -2), -np.inf, self.theta[0]).sum()
            ),
        )

    def log_weights(self, theta):
        """The log-density as written, for every configuration of the integers."""
        joint = as_joint(self.model)
        logp, found = joint.logp(), []
        for values in self.configurations():
            try:
                found.append(evaluate(logp, joint.split(np.concatenate([theta, values]))))
            except ParameterError:
                found.append(-np.inf)
        return np.nan_to_num(np.array(found), nan=-np.inf, neginf=-np.inf)


def assert_fits(draws, configurations, weights):
    counts = Counter(map(tuple, draws.astype(int).tolist()))
    possible = {key for key, weight in zip(configurations, weights, strict=True) if weight > 0}
    assert counts.keys() <= possible, f"impossible draws: {counts.keys() - possible}"
    seen = np.array([counts[key] for key in configurations])
    tails = stats.binom(len(draws), np.minimum(weights, 1))
    chance = np.minimum(tails.cdf(seen), tails.sf(seen - 1)).min()
    assert chance > CHANCE, f"the counts {seen} do not fit {len(draws) * weights}"


def check_integers(seed, modes):
    case = IntegerModel(seed)
    theta = case.numpy.normal(size=3) * 0.6
    if not np.isfinite(total := special.logsumexp(log_weights := case.log_weights(theta))):
        return
    weights, configurations = np.exp(log_weights - total), case.configurations()
    exact = np.array(configurations)[case.numpy.choice(len(weights), DRAWS, p=weights)]
    points = np.hstack([np.tile(theta, (DRAWS, 1)), exact])
    for mode in modes:
        reduction = Reduction(as_joint(case.model))
        if seed % 3:
            reduction.remove_what_pays()
        with mock.patch.object(integers, "suits_gibbs", return_value=seed % 2):
            target = ReducedTarget(reduction, [], lambda x, m=mode: Target(x, density_of(x, m)))
        is_kept = np.concatenate(
            [np.full(p.size, k not in target.drawn) for k, p in target.joint.parameters.items()]
        )
        positions = points[:, is_kept]
        assert np.array_equal(target.from_model(points[0]), positions[0])

        # The density is the sum over all that agrees with a position.
        agrees = (np.array(configurations) == exact[0])[:, is_kept[3:]].all(axis=1)

        def marginal(theta, agrees=agrees):
            return special.logsumexp(case.log_weights(theta)[agrees])

        logp, gradient = target.density.value_and_grad(positions[0])
        np.testing.assert_allclose(logp, special.logsumexp(log_weights[agrees]), 1e-9, 1e-9)
        direction = case.numpy.normal(size=3)
        slope = central_differences(lambda t, d=direction: marginal(theta + t * d), [0.0], 0)
        np.testing.assert_allclose(gradient[:3] @ direction, slope, 1e-5, 1e-5)
        assert not gradient[3:].any()

        # Exact draws stay exact through a sweep, and through drawing what was removed.
        if sweep := target.sweep:
            tuning = sweep.first_tuning(positions[0])
            seeds = case.numpy.integers(2**52, size=DRAWS)
            positions = np.array(
                [sweep(*pair, tuning) for pair in zip(positions, seeds, strict=True)]
            )
        wanted = Wanted(list(case.ranges), False, np.arange(DRAWS, dtype="uint64") + seed * DRAWS)
        record = target.record(positions, np.zeros(DRAWS), wanted)
        draws = np.hstack([x.reshape(DRAWS, -1) for x in record.posterior.values()])
        assert_fits(draws, configurations, weights)
        np.testing.assert_allclose(
            record.lp[0], log_weights[configurations.index(tuple(draws[0]))], 1e-9, 1e-9
        )
